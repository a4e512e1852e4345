"""Convolutions as implicit GEMMs, one for each group.

    direction        M                N                K                A    B    C
    forward          batch x pixels   filters          taps x channels  x    w    y
    backward weight  filters          taps x channels  batch x pixels   dy   x    dw
    backward data    batch x pixels   channels         taps x filters   dy   w    dx

Backward data has one GEMM for each stride phase as well. A phase is the pixels of dx that have the same remainder by
the stride. Only some taps reach them, perhaps none, and no other phase writes them, so it needs no atomics.
"""

from __future__ import annotations

from dataclasses import dataclass

from ckgen.descriptors import Descriptor, Embed, Freeze, Pad, Transform, Unmerge
from ckgen.descriptors.transforms import product, to_digits
from ckgen.descriptors.views import Gemm, GemmBatch, View
from ckgen.ir.expr import Index
from ckgen.ir.functions import ceil_div, equal, gcd, maximum, modular_inverse, select
from ckgen.ir.trace import named
from ckgen.ir.values import FloatParameter
from ckgen.operators.convolution.geometry import Axis, Geometry
from ckgen.operators.convolution.problem import Convolution, Direction


def convolution_gemms(problem: Convolution, geometry: Geometry) -> GemmBatch:
    scales = (
        FloatParameter("alpha") if problem.alpha != 1 else None,
        FloatParameter("beta") if problem.beta != 0 else None,
    )
    views = {
        Direction.FORWARD: _forward,
        Direction.BACKWARD_WEIGHT: _backward_weight,
        Direction.BACKWARD_DATA: _backward_data,
    }[problem.direction]
    phases = product([axis.stride for axis in geometry.axes]) if problem.direction is Direction.BACKWARD_DATA else 1
    return GemmBatch(
        f"conv_{problem.direction}",
        geometry.groups * phases,
        lambda batch: Gemm(*views(geometry, batch), *scales),
        (geometry.description,),
        problem.tf32,
        problem.direction is Direction.BACKWARD_WEIGHT,
        geometry.shapes,
        geometry.requirements,
    )


def _in_group(geometry: Geometry, tensor: str, group: Index) -> Descriptor:
    name, length = ("c", geometry.channels) if tensor == "x" else ("k", geometry.filters)
    return geometry.descriptors[tensor].transform(
        Unmerge(name, {"g": geometry.groups, name: length}), Freeze("g", group)
    )


def _windows(geometry: Geometry, group: Index) -> Descriptor:
    """x by output pixel and tap."""
    x = _in_group(geometry, "x", group)
    for axis in geometry.axes:
        x = x.transform(
            Pad(axis.input, axis.pad_before, axis.pad_after),
            Embed(axis.input, {axis.output: (axis.outputs, axis.stride), axis.tap: (axis.taps, axis.dilation)}),
        )
    return x


def _forward(geometry: Geometry, group: Index) -> tuple[View, View, View]:
    m, n, k = ("n", *(axis.output for axis in geometry.axes)), ("k",), (*(axis.tap for axis in geometry.axes), "c")
    return (
        View(geometry.buffers["x"], _windows(geometry, group), {"m": m, "k": k}),
        View(geometry.buffers["w"], _in_group(geometry, "w", group), {"n": n, "k": k}),
        View(geometry.buffers["y"], _in_group(geometry, "y", group), {"m": m, "n": n}),
    )


def _backward_weight(geometry: Geometry, group: Index) -> tuple[View, View, View]:
    m, n, k = ("k",), (*(axis.tap for axis in geometry.axes), "c"), ("n", *(axis.output for axis in geometry.axes))
    return (
        View(geometry.buffers["y"], _in_group(geometry, "y", group), {"m": m, "k": k}),
        View(geometry.buffers["x"], _windows(geometry, group), {"n": n, "k": k}),
        View(geometry.buffers["w"], _in_group(geometry, "w", group), {"m": m, "n": n}),
    )


def _backward_data(geometry: Geometry, batch: Index) -> tuple[View, View, View]:
    group, *remainders = to_digits(batch, [geometry.groups, *(axis.stride for axis in geometry.axes)])
    dx, w, dy = (_in_group(geometry, tensor, named("group", group)) for tensor in "xwy")
    for axis, remainder in zip(geometry.axes, remainders, strict=True):
        phase = _Phase.of(axis, named(f"{axis.input}_phase", remainder))
        dx, w, dy = dx.transform(*phase.dx), w.transform(*phase.w), dy.transform(*phase.dy)
    m, n, k = ("n", *(axis.input for axis in geometry.axes)), ("c",), (*(axis.tap for axis in geometry.axes), "k")
    return (
        View(geometry.buffers["y"], dy, {"m": m, "k": k}),
        View(geometry.buffers["w"], w, {"n": n, "k": k}),
        View(geometry.buffers["x"], dx, {"m": m, "n": n}),
    )


@dataclass(frozen=True)
class _Phase:
    """Along one axis, the transforms that leave a phase's pixels and the taps that reach them."""

    dx: tuple[Transform, ...]
    w: tuple[Transform, ...]
    dy: tuple[Transform, ...]

    @staticmethod
    def of(axis: Axis, remainder: Index) -> _Phase:
        # Tap t reaches pixel i from output (i + pad - t * dilation) / stride, if that is a whole number.
        stride, dilation, padding = axis.stride, axis.dilation, axis.pad_before
        common = named(f"{axis.tap}_gcd", gcd(stride, dilation))
        tap_step = named(f"{axis.tap}_step", maximum(1, stride // common))
        output_step = named(f"{axis.output}_step", maximum(1, dilation // common))
        inverse = named(f"{axis.output}_step_inverse", modular_inverse(output_step, tap_step))
        shifted = remainder + padding
        first_tap = named(f"first_{axis.tap}", shifted // common % tap_step * inverse % tap_step)
        taps = select(equal(shifted % common, 0), _whole_steps(axis.taps - first_tap + tap_step - 1, tap_step), 0)
        taps = named(f"{axis.tap}_taps", taps)
        ahead = _whole_steps(shifted + (tap_step - first_tap) * dilation, stride)  # of the tap before the first
        first_output = named(f"first_{axis.output}", ahead - output_step)
        pixels = named(f"{axis.input}_of_a_phase", ceil_div(axis.inputs, stride))
        margin = axis.taps * dilation + axis.inputs + padding + stride
        return _Phase(
            (
                Pad(axis.input, 0, pixels * stride - axis.inputs),
                Embed(axis.input, {axis.input: (pixels, stride)}, remainder),
            ),
            (Embed(axis.tap, {axis.tap: (taps, tap_step)}, first_tap),),
            (
                Pad(axis.output, margin, margin),
                Embed(axis.output, {axis.input: (pixels, 1), axis.tap: (taps, -output_step)}, margin + first_output),
            ),
        )


def _whole_steps(distance: Index, step: Index) -> Index:
    """`distance` is never negative, which its range cannot show if the step arrives at run time."""
    steps: Index = distance // step if isinstance(step, int) else maximum(0, distance) // step
    return steps
