"""The least time that a problem can take."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ckgen.dtypes import FP32
from ckgen.operators.convolution.problem import Convolution
from ckgen.operators.problem import Problem


@dataclass(frozen=True)
class Ceilings:
    """Operations and bytes a second."""

    half_flops: float
    tf32_flops: float
    fp32_flops: float
    bandwidth: float


H100 = Ceilings(half_flops=798e12, tf32_flops=399e12, fp32_flops=67e12, bandwidth=3.0e12)
"""16 bits and bandwidth are measured. TF32 is taken as half the 16-bit rate, and fp32 from the data sheet."""


def floor_microseconds(problem: Problem, ceilings: Ceilings = H100) -> float:
    """The longer of the arithmetic and of moving each tensor through memory once."""
    rate = ceilings.half_flops
    if problem.dtype == FP32:
        rate = ceilings.tf32_flops if getattr(problem, "tf32", False) else ceilings.fp32_flops
    return 1e6 * max(problem.flops / rate, least_bytes(problem) / ceilings.bandwidth)


def least_bytes(problem: Problem) -> int:
    if not isinstance(problem, Convolution):
        moved = (problem.tensors[name] for name in (*problem.operands, *problem.results))
        return sum(tensor.size * tensor.dtype.bytes for tensor in moved)
    elements = {name: tensor.size for name, tensor in problem.tensors.items()}
    if "x" in problem.operands:
        elements["x"] = problem.batch * problem.in_channels * _pixels_read(problem)
    if problem.beta:
        elements[problem.result] *= 2
    return sum(count * problem.tensors[name].dtype.bytes for name, count in elements.items())


def _pixels_read(problem: Convolution) -> int:
    """A stride longer than the filter skips pixels."""
    window = problem.window
    axes = zip(
        problem.image, problem.taps, problem.output, window.stride, window.dilation, window.pad_before, strict=True
    )
    return math.prod(
        len({o * stride + t * dilation - pad for o in range(outputs) for t in range(taps)}.intersection(range(length)))
        for length, taps, outputs, stride, dilation, pad in axes
    )
