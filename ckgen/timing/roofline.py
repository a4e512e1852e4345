"""The least time that a problem can take."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ckgen.dtypes import FP16, FP32
from ckgen.lang.operator import Operator
from ckgen.operators.convolution.problem import Convolution
from ckgen.targets import TARGETS
from ckgen.targets.hopper import MEMORY_RATES
from ckgen.targets.target import Target


@dataclass(frozen=True)
class Ceilings:
    """Operations and bytes a second."""

    half_flops: float
    tf32_flops: float
    fp32_flops: float
    bandwidth: float

    @staticmethod
    def of(target: Target, gpu_name: str = "") -> Ceilings:
        """Matrix instructions run at the clock of a dense GEMM; fp32 draws less power, and runs at the top clock."""
        rates, units = target.rates, target.compute_units
        fp32 = 2 * units * rates.multiply_adds_of(FP32) * rates.clock_hz
        half = 2 * units * rates.multiply_adds_of(FP16) * rates.dense_clock_hz
        tf32 = 2 * units * rates.multiply_adds_of(FP32, tf32=True) * rates.dense_clock_hz
        own = (rate for card, rate in MEMORY_RATES.items() if card in gpu_name)
        return Ceilings(half, max(tf32, fp32), fp32, next(own, rates.memory.bytes_per_second))


H100 = Ceilings.of(TARGETS["sm_90"])


def floor_microseconds(problem: Operator, ceilings: Ceilings = H100) -> float:
    """The longer of the arithmetic and of moving each tensor through memory once."""
    rate = ceilings.half_flops
    if problem.dtype == FP32:
        rate = ceilings.tf32_flops if problem.tf32 else ceilings.fp32_flops
    return 1e6 * max(problem.flops / rate, least_bytes(problem) / ceilings.bandwidth)


def least_bytes(problem: Operator) -> int:
    if not isinstance(problem, Convolution):
        moved = (problem.tensors[name] for name in (*problem.operands, *problem.results))
        return sum(tensor.size * tensor.dtype.bytes for tensor in moved)
    elements = {name: tensor.size for name, tensor in problem.tensors.items()}
    if "x" in problem.factors:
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
    return math.prod(_pixels_along(*axis) for axis in axes)


def _pixels_along(length: int, taps: int, outputs: int, stride: int, dilation: int, pad: int) -> int:
    """Taps and outputs play the same part, so the loop takes whichever are fewer, and a slice the others."""
    (few, few_apart), (many, many_apart) = sorted([(taps, dilation), (outputs, stride)])
    is_read = np.zeros(length, bool)
    for start in range(-pad, few * few_apart - pad, few_apart):
        is_read[max(start, start % many_apart) : max(0, start + many * many_apart) : many_apart] = True
    return int(np.count_nonzero(is_read))
