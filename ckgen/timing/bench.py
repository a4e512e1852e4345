"""Times kernels beside cuDNN, on the same tensors, as replays of CUDA graphs."""

from __future__ import annotations

import functools
import math
import statistics
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ckgen.devices.base import OutOfMemoryError
from ckgen.errors import InputError, NotApplicableError, UnavailableError
from ckgen.operators.convolution.problem import Convolution
from ckgen.timing.cudnn import CUDNN, best_engines, cudnn_refusal, import_torch, run_cudnn

Contender = Callable[[dict[str, int], int], None]
"""Puts one whole call on a raw stream, given the addresses of "x", "w" and "y". It must not wait or allocate."""

_ROTATION_BYTES = 200e6
"""Four times an H100's L2 cache."""
_MOST_SETS = 16
_PASSES = 2


def set_count(problem: Convolution) -> int:
    """How many sets of tensors the calls rotate through, so that none finds its data in the cache."""
    size = sum(tensor.span_bytes for tensor in problem.tensors.values())
    return max(2, min(_MOST_SETS, math.ceil(_ROTATION_BYTES / size)))


def random_tensors(problem: Convolution, generator: Any) -> dict[str, Any]:
    """x, w and y with the problem's strides, on the generator's device. Zeros would run faster than real data."""
    torch = import_torch()
    return {
        name: torch.randn(
            tensor.span, dtype=getattr(torch, tensor.dtype.numpy_name), device=generator.device, generator=generator
        ).as_strided(tensor.shape, tensor.strides)
        for name, tensor in problem.tensors.items()
    }


class Bench:
    def __init__(self, problem: Convolution) -> None:
        self._torch = torch = import_torch()
        if not torch.cuda.is_available():
            raise UnavailableError(
                f"timing needs a GPU, and PyTorch {torch.__version__} sees none; `ckgen check` works without one"
            )
        self.problem = problem
        torch.cuda.empty_cache()  # Contenders allocate through the driver, which cannot use what PyTorch hoards.
        generator = torch.Generator("cuda").manual_seed(0)
        with self._memory_errors():
            self.sets = [random_tensors(problem, generator) for _ in range(set_count(problem))]
        self._stream = torch.cuda.Stream()

    def compare(
        self, contenders: Mapping[str, Contender], rounds: int = 3, *, replays: int = 5, cudnn: bool = True
    ) -> dict[str, float]:
        """Median microseconds a call, for each contender and, unless left out, for "cudnn".

        Each round gives every contender `replays` timed replays in turn, so that a drifting clock favours none.
        """
        if min(rounds, replays) < 1:
            raise InputError(f"{rounds} rounds of {replays} replays time nothing; use at least 1 of each")
        if CUDNN in contenders:
            raise InputError(f"the name {CUDNN} is taken by cuDNN itself; call the contender something else")
        if cudnn and (reason := cudnn_refusal(self.problem)):
            raise NotApplicableError(f"{reason}; time this problem without cuDNN")
        self._torch.cuda.synchronize()
        with self._memory_errors(), self._torch.cuda.stream(self._stream):
            graphs = {name: self._capture(name, functools.partial(self._run, run)) for name, run in contenders.items()}
            if cudnn:
                with best_engines(self.problem):
                    graphs[CUDNN] = self._capture(CUDNN, functools.partial(run_cudnn, self.problem))
            samples: dict[str, list[float]] = {name: [] for name in graphs}
            for turn in range(rounds):
                for name in reversed(graphs) if turn % 2 else graphs:
                    samples[name] += [self._replay(graphs[name]) for _ in range(1 + replays)][1:]
        return {name: statistics.median(times) for name, times in samples.items()}

    def _run(self, contender: Contender, tensors: Mapping[str, Any]) -> None:
        contender({name: tensor.data_ptr() for name, tensor in tensors.items()}, self._stream.cuda_stream)

    def _capture(self, name: str, call: Callable[[Mapping[str, Any]], object]) -> Any:
        """A graph of every call twice. The graph keeps the memory that the calls allocate."""
        for tensors in self.sets:
            call(tensors)  # Loading, and cuDNN's search, stay out of the graph.
        self._stream.synchronize()
        graph = self._torch.cuda.CUDAGraph()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            graph.capture_begin(capture_error_mode="thread_local")  # Other threads may be loading the next kernels.
            try:
                # Held until the end, so that cuDNN's results rotate through memory as the contenders' do.
                results = [call(tensors) for tensors in self.sets * _PASSES]
            except BaseException:
                with suppress(RuntimeError):
                    graph.capture_end()
                raise
            graph.capture_end()
        del results
        if any("is empty" in str(warning.message) for warning in caught):
            raise InputError(f"{name} launched nothing on the stream that it was given, so there is nothing to time")
        return graph

    def _replay(self, graph: Any) -> float:
        start, stop = (self._torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return 1e3 * float(start.elapsed_time(stop)) / (_PASSES * len(self.sets))

    @contextmanager
    def _memory_errors(self) -> Iterator[None]:
        try:
            yield
        except self._torch.cuda.OutOfMemoryError:
            raise OutOfMemoryError(
                f"the GPU has no room to time {self.problem.name} on {set_count(self.problem)} sets of tensors; "
                "use a smaller batch"
            ) from None
