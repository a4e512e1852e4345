"""A compiled solution on a device: binding addresses to parameters, and launching."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ckgen.devices.base import Device, KernelCall
from ckgen.devices.tensor_map import TensorMap
from ckgen.ir.memory import Buffer, TensorMapParameter
from ckgen.ir.program import PACKED, WORKSPACE, IntParameter, Parameter
from ckgen.operators.convolution.geometry import buffer_names
from ckgen.runtime.solution import Solution
from ckgen.toolchain import Binary, compile_source


def compile_solution(solution: Solution, compiler: str | None = None) -> Binary:
    return compile_source(solution.source, solution.program.target.name, compiler)


class Executable:
    def __init__(self, solution: Solution, binary: Binary, device: Device) -> None:
        self.solution, self.device = solution, device
        # A device that cannot run machine code interprets the program instead.
        load_program = getattr(device, "load_program", None)
        self.module = load_program(solution.program) if load_program else device.load(binary)
        self._bound: Callable[[tuple[int, ...], int], None] | None = None

    def calls(self, addresses: Mapping[str, int], workspace: int) -> list[KernelCall]:
        """`addresses` has one for each of the problem's tensors."""
        solution, is_amd = self.solution, self.solution.program.target.is_amd
        buffers = {buffer: addresses[name] for name, buffer in buffer_names(solution.problem).items()}
        buffers[WORKSPACE] = buffers[PACKED] = workspace
        return [
            KernelCall(
                kernel.name,
                (solution.value(kernel.workgroups), 1, 1),
                kernel.threads,
                tuple(self._argument(parameter, buffers) for parameter in kernel.parameters),
                dynamic_lds_bytes=0 if is_amd else kernel.lds_bytes,
                overlaps_previous=number > 0 and not is_amd,
            )
            for number, kernel in enumerate(solution.program.kernels)
            if solution.value(kernel.workgroups)
        ]

    def launch(self, addresses: Mapping[str, int], workspace: int, stream: int = 0) -> None:
        for call in self.calls(addresses, workspace):
            self.module.launch(call, stream)

    def launch_again(self, addresses: tuple[int, int, int, int], stream: int) -> None:
        """`launch` for the addresses of x, w, y and the workspace, with the least work on the host."""
        if self._bound is None:
            tensors, workspace = dict(zip("xwy", addresses, strict=False)), addresses[-1]
            if not hasattr(self.module, "bind"):
                self.launch(tensors, workspace, stream)
                return
            self._bound = self.module.bind([(call, self._places(call)) for call in self.calls(tensors, workspace)])
        self._bound(addresses, stream)

    def _places(self, call: KernelCall) -> dict[int, int]:
        """For each argument that holds an address, which of `launch_again`'s."""
        names = buffer_names(self.solution.problem)
        places = {names["x"]: 0, names["w"]: 1, names["y"]: 2, WORKSPACE: 3, PACKED: 3}
        kernel = next(one for one in self.solution.program.kernels if one.name == call.kernel)
        buffers = (one.buffer if isinstance(one, TensorMapParameter) else one for one in kernel.parameters)
        return {number: places[one.name] for number, one in enumerate(buffers) if isinstance(one, Buffer)}

    def _argument(self, parameter: Parameter, buffers: Mapping[str, int]) -> Any:
        if isinstance(parameter, Buffer):
            return np.uint64(buffers[parameter.name])
        if isinstance(parameter, TensorMapParameter):
            shape = {key: value for key, value in vars(parameter).items() if key not in ("name", "buffer")}
            return TensorMap(buffers[parameter.buffer.name], parameter.buffer.dtype, **shape)
        if isinstance(parameter, IntParameter):
            return np.uint32(self.solution.value(parameter.value) % 2**32).view(np.int32)
        return np.float32(getattr(self.solution.problem, parameter.name))
