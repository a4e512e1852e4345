"""Running a problem's kernels on PyTorch's tensors. The host often sets the pace, so a call does little."""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ckgen.api.building import Policy, builder_for
from ckgen.api.size_classes import Problem
from ckgen.api.slots import torch_stream
from ckgen.devices.script import Script
from ckgen.dtypes import WIDEST_ACCESS, TensorType
from ckgen.launch.arrays import Argument, run_on_arrays
from ckgen.launch.executable import Executable

MOST_KEPT = 4096

# What torch.compile's own code calls. The public functions take the host several microseconds longer.
_empty_on_gpu = torch._C._dynamo.guards._empty_strided_cuda
_current_gpu = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)


class Launcher:
    """Allocates the results and the workspace, and launches on the current stream. `gpu` is `None` for CPU tensors."""

    def __init__(self, problem: Problem, gpu: int | None, policy: Policy) -> None:
        self.problem, self._gpu, builder = problem, gpu, builder_for(gpu)
        self._built = solution, binary = builder.finish(problem, policy, 0 if gpu is None else torch_stream()(gpu))
        results = [problem.tensors[name] for name in problem.results]
        self._results = [(tensor.shape, tensor.strides, getattr(torch, tensor.dtype.numpy_name)) for tensor in results]
        self.workspace_bytes = solution.workspace_bytes
        self._workspace = self.workspace_bytes and ((self.workspace_bytes,), (1,), torch.uint8)
        self._names = [*problem.operands, *problem.results]
        self._in_order = operator.itemgetter(*map(self._names.index, problem.tensors), -1)
        if gpu is not None:
            self._executable, self._stream = Executable(solution, binary, builder.device), torch_stream()

    def run(self, *operands: Tensor) -> list[Tensor]:
        """The problem's results. The operands must have the problem's strides; see `lies_as`."""
        gpu = self._gpu
        if gpu is None or gpu != _current_gpu():
            return self._run_elsewhere(operands)
        results, addresses, all_bits = [], [], 0
        for tensor in operands:
            addresses.append(address := tensor.data_ptr())
            all_bits |= address
        if all_bits % WIDEST_ACCESS:
            return self.run(*(tensor.clone() if tensor.data_ptr() % WIDEST_ACCESS else tensor for tensor in operands))
        for description in self._results:
            results.append(tensor := _empty_on_gpu(*description))
            addresses.append(tensor.data_ptr())
        if self._workspace:
            workspace = _empty_on_gpu(*self._workspace)
            addresses.append(workspace.data_ptr())
        self._executable.launch_again(self._in_order(addresses), self._stream(gpu))
        return results

    def add_to(self, script: Script, numbers: Sequence[int]) -> bool:
        """Adds the launches of an earlier `run`. `numbers` are those of the operands, the results and the workspace."""
        return self._gpu is not None and self._executable.add_to(script, self._in_order(numbers))

    def _run_elsewhere(self, operands: Sequence[Tensor]) -> list[Tensor]:
        if self._gpu is not None:
            with torch.cuda.device(self._gpu):
                return self.run(*operands)
        results = [operands[0].new_empty_strided(shape, strides) for shape, strides, _ in self._results]
        self._run_on_host([*operands, *results])
        return results

    def _run_on_host(self, tensors: Sequence[Tensor]) -> None:
        results = self.problem.results
        arguments = {
            name: Argument.of(name, _as_array(tensor, self.problem.tensors[name]), written=name in results)
            for name, tensor in zip(self._names, tensors, strict=True)
        }
        run_on_arrays(*self._built, arguments)


@functools.lru_cache(maxsize=MOST_KEPT)
def launcher_for(problem: Problem, gpu: int | None, policy: Policy) -> Launcher:
    return Launcher(problem, gpu, policy)


def gpu_of(tensor: Tensor) -> int | None:
    return int(tensor.get_device()) if tensor.is_cuda else None


def lies_as(tensor: Tensor, wanted: TensorType) -> bool:
    strides = zip(wanted.shape, tensor.stride(), wanted.strides, strict=True)
    return tensor.shape == wanted.shape and all(length == 1 or stride == other for length, stride, other in strides)


def laid_out(tensor: Tensor, wanted: TensorType) -> Tensor:
    """`tensor`, or a copy that lies as wanted. So a layer needs one kernel, however its gradient arrives."""
    if lies_as(tensor, wanted):
        return tensor
    copy = tensor.new_empty_strided(wanted.shape, wanted.strides)
    start_of(copy if tensor.shape == wanted.shape else copy.zero_(), tensor.shape).copy_(tensor)
    return copy


def start_of(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return tensor if tensor.shape == shape else tensor[tuple(map(slice, shape))]


def _as_array(tensor: Tensor, kind: TensorType) -> Any:
    """By address, since `Tensor.numpy` has no bf16, and forbids ever resizing the tensor."""
    memory = (ctypes.c_char * kind.span_bytes).from_address(tensor.data_ptr())
    strides = [stride * kind.dtype.bytes for stride in kind.strides]
    return np.ndarray(kind.shape, kind.dtype.numpy, memoryview(memory), strides=strides)
