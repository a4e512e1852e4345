"""The host's time for a warm `ConvPlan.execute`, launches included. Needs an NVIDIA GPU and PyTorch.

    python benchmarks/plan_overhead.py

Each figure is the median over bursts of calls. The GPU drains between bursts, so no launch waits for a full queue.
"""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

import ckgen

BURSTS, CALLS = 41, 100
SETS = 1000
"""More sets of addresses than any cache of launches would hold."""
CASES = [
    ("backward_data", {}),
    ("backward_weight", {}),
    ("backward_weight", {"instance": "tile_64x64x32"}),
    ("backward_weight", {"options": {"reduction": "atomic"}, "deterministic": False}),
]


def microseconds(call: Callable[..., object], arguments: Sequence[Sequence[Any]]) -> float:
    turns, samples = itertools.cycle(arguments), []
    for _ in range(BURSTS):
        burst = list(itertools.islice(turns, CALLS))
        torch.cuda.synchronize()
        start = time.perf_counter()
        for one in burst:
            call(*one)
        samples.append(1e6 * (time.perf_counter() - start) / CALLS)
    return statistics.median(samples)


def channels_last(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float16, device="cuda").contiguous(memory_format=torch.channels_last)


def measure(plan: ckgen.ConvPlan, sets: list[list[torch.Tensor]]) -> list[float]:
    spaces = [torch.empty(plan.workspace_bytes, dtype=torch.uint8, device="cuda") for _ in range(7)]
    tensors = [(*one, space) for one, space in zip(sets, itertools.cycle(spaces), strict=False)]
    raw = [(*(t.data_ptr() for t in one[:3]), (one[3].data_ptr(), one[3].nbytes)) for one in tensors]

    def execute(x: Any, w: Any, y: Any, workspace: Any) -> None:
        plan.execute(x, w, y, workspace=workspace)

    return [microseconds(execute, arguments) for arguments in (tensors[:1], tensors, raw[:1], raw)]


def main() -> None:
    shapes = (8, 128, 14, 14), (128, 128, 3, 3), (8, 128, 14, 14)
    sets = [[channels_last(*shape) for shape in shapes] for _ in range(SETS)]
    print(f"host microseconds a call, on {torch.cuda.get_device_name()}")
    print(f"{'':<62}{'tensors':>9}{'changing':>9}{'raw':>9}{'changing':>9}")
    for direction, keywords in CASES:
        plan = ckgen.ConvPlan(direction, *sets[0], padding=1, **keywords)
        assert plan.solution is not None
        label = f"{direction} {plan.solution.instance} {plan.solution.options or ''}"
        print(f"{label:<62}", *(f"{figure:8.1f}" for figure in measure(plan, sets)))

    def cudnn(x: Any, w: Any, y: Any) -> None:
        geometry = (1, 1), (1, 1), (1, 1), False, (0, 0), 1
        torch.ops.aten.convolution_backward(y, x, w, None, *geometry, (False, True, False))

    print(f"{'backward_weight by cuDNN through PyTorch, which allocates':<62} {'':8} {microseconds(cudnn, sets):8.1f}")


if __name__ == "__main__":
    main()
