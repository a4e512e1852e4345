"""A convolution on channels-last copies of the tensors that wide loads and TMA cannot take as they lie."""

from __future__ import annotations

from dataclasses import replace

from ckgen.descriptors.views import View
from ckgen.dtypes import WIDEST_ACCESS, TensorType
from ckgen.generator.copying import copy_matrix
from ckgen.generator.steps import Steps
from ckgen.ir.functions import ceil_div
from ckgen.operators.convolution.gemms import convolution_gemms
from ckgen.operators.convolution.geometry import Geometry, static_geometry
from ckgen.operators.convolution.problem import Convolution, Layout


def relaid(problem: Convolution) -> Convolution:
    """The problem that the GEMM sees. A weight's gradient is small, and is written in place."""
    tensors = dict(problem.tensors)
    for name, tensor in problem.tensors.items():
        vector, (outer, channels, *spatial) = WIDEST_ACCESS // tensor.dtype.bytes, tensor.shape
        strides = [s for axis, s in enumerate(tensor.strides) if axis != 1 and tensor.shape[axis] > 1]
        is_scattered = channels > 1 and tensor.strides[1] != 1
        is_misaligned = tensor.alignment < WIDEST_ACCESS or any(stride % vector for stride in strides)
        if tensor.size and (
            is_scattered or is_misaligned if name in problem.operands else is_scattered and name != "w"
        ):
            padded = outer, ceil_div(channels, vector) * vector, *spatial
            packed = TensorType.packed(tensor.dtype, padded, Layout.CHANNELS_LAST.order(len(padded)))
            tensors[name] = replace(packed, shape=tensor.shape)
    return replace(problem, x=tensors["x"], w=tensors["w"], y=tensors["y"])


def add_relaid_steps(problem: Convolution, steps: Steps) -> None:
    inner, theirs = relaid(problem), static_geometry(problem)
    copies = {
        name: replace(steps.scratch(f"{theirs.buffers[name].name}_copy", one.dtype, (one.span,)), type=one).buffer
        for name, one in inner.tensors.items()
        if one != problem.tensors[name]
    }
    ours = replace(static_geometry(inner), buffers={**theirs.buffers, **copies})
    for name in copies:
        if name in problem.operands or problem.beta:
            copy_matrix(steps, f"copy_in_{name}", _by_pixel(theirs, name), _by_pixel(ours, name))
    steps.gemm(convolution_gemms(inner, ours))
    if (name := problem.result) in copies:
        copy_matrix(steps, f"copy_out_{name}", _by_pixel(ours, name), _by_pixel(theirs, name))


def _by_pixel(geometry: Geometry, name: str) -> View:
    outer, channel, *spatial = geometry.descriptors[name].lengths
    return View(geometry.buffers[name], geometry.descriptors[name], {"m": (outer, *spatial), "n": (channel,)})
