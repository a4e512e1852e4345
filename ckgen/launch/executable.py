"""A compiled solution on a device: binding addresses to parameters, and launching."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from ckgen.codegen.solution import Solution
from ckgen.devices.base import Device, Gpu, KernelCall, Module
from ckgen.devices.script import Script
from ckgen.devices.tensor_map import TensorMap
from ckgen.ir.expr import Expr
from ckgen.ir.functions import evaluate
from ckgen.ir.memory import WORKSPACE, Buffer, TensorMapParameter
from ckgen.ir.program import IntParameter, Launch, Parameter
from ckgen.toolchain import Binary, compile_source

Addresses = tuple[int, ...]
"""Of the problem's tensors in their order, and then of the workspace."""
_modules: WeakKeyDictionary[Gpu, dict[bytes, Module]] = WeakKeyDictionary()
"""A GPU keeps code for good, since a graph may use it. So the same code must not be loaded call after call."""


class _Bound(Protocol):
    """What a GPU's module makes of launches that will be repeated."""

    def __call__(self, addresses: Addresses, stream: int) -> None: ...

    def add_to(self, script: Script, numbers: Sequence[int]) -> bool: ...


def compile_solution(solution: Solution, compiler: str | None = None) -> Binary:
    return compile_source(solution.source, solution.program.target.name, compiler)


class Executable:
    def __init__(self, solution: Solution, binary: Binary, device: Device) -> None:
        self.solution, self.device, self.binary = solution, device, binary
        self.module = _load(solution, binary, device)
        self._launches = [launch for launch in solution.program.launches if solution.value(launch.kernel.workgroups)]
        self._bound: _Bound | None = None

    def of_part(self, part: Solution) -> Executable:
        """Some of the same kernels, as the program of a problem of their own."""
        return Executable(part, self.binary, self.device)

    def calls(self, addresses: Mapping[str, int], workspace: int) -> list[KernelCall]:
        """`addresses` has one for each of the problem's tensors."""
        owners, target = {**addresses, WORKSPACE: workspace}, self.solution.program.target
        return [
            KernelCall(
                launch.kernel.name,
                (self.solution.value(launch.kernel.workgroups), 1, 1),
                launch.kernel.threads,
                tuple(self._argument(parameter, owners, launch.values) for parameter in launch.kernel.parameters),
                dynamic_lds_bytes=target.dynamic_lds_bytes(launch.kernel.lds_bytes),
                overlaps_previous=target.overlaps_launches,
            )
            for launch in self._launches
        ]

    def launch(self, addresses: Mapping[str, int], workspace: int, stream: int = 0) -> None:
        for call in self.calls(addresses, workspace):
            self.module.launch(call, stream)

    def launch_again(self, addresses: Addresses, stream: int) -> None:
        """`launch`, with the least work on the host."""
        if self._bound is None:
            owners = [*self.solution.problem.tensors, WORKSPACE]
            tensors, workspace = dict(zip(owners, addresses, strict=True)), addresses[-1]
            if not hasattr(self.module, "bind"):
                self.launch(tensors, workspace, stream)
                return
            places = (_places(self.solution, launch, owners) for launch in self._launches)
            self._bound = self.module.bind(list(zip(self.calls(tensors, workspace), places, strict=True)))
        self._bound(addresses, stream)

    def add_to(self, script: Script, numbers: Sequence[int]) -> bool:
        """Adds what `launch_again` has done, with `numbers` for its addresses. False if that cannot be done."""
        return self._bound is not None and self._bound.add_to(script, numbers)

    def _argument(self, parameter: Parameter, owners: Mapping[str, int], values: Mapping[Expr, int]) -> Any:
        if isinstance(parameter, Buffer):
            return np.uint64(owners[parameter.owner] + self.solution.value(parameter.start))
        if isinstance(parameter, TensorMapParameter):
            buffer = parameter.buffer
            shape = {key: value for key, value in vars(parameter).items() if key not in ("name", "buffer")}
            shape |= {key: tuple(map(self.solution.value, shape[key])) for key in ("lengths", "strides", "upper")}
            return TensorMap(owners[buffer.owner] + self.solution.value(buffer.start), buffer.dtype, **shape)
        if isinstance(parameter, IntParameter):
            value = evaluate(parameter.value, values) if values else self.solution.value(parameter.value)
            return np.uint32(value % 2**32).view(np.int32)
        return np.float32(getattr(self.solution.problem, parameter.name))


def _load(solution: Solution, binary: Binary, device: Device) -> Any:
    if load_program := getattr(device, "load_program", None):  # It cannot run machine code, and interprets the IR.
        return load_program(solution.program)
    if not isinstance(device, Gpu):
        return device.load(binary)
    loaded = _modules.setdefault(device, {})
    if binary.code not in loaded:
        loaded[binary.code] = device.load(binary)
    return loaded[binary.code]


def _places(solution: Solution, launch: Launch, owners: list[str]) -> dict[int, tuple[int, int]]:
    """For each argument that holds an address: which of the `owners` it lies in, and how far."""
    buffers = (
        parameter.buffer if isinstance(parameter, TensorMapParameter) else parameter
        for parameter in launch.kernel.parameters
    )
    return {
        i: (owners.index(buffer.owner), solution.value(buffer.start))
        for i, buffer in enumerate(buffers)
        if isinstance(buffer, Buffer)
    }
