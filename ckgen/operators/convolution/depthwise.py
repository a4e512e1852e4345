"""Depthwise convolution without a GEMM, in which all but one column of each product would be zeros.

A thread takes a few channels of a strip of pixels along the width. For one row of the filter it loads the pixels that
the strip meets, once, and uses each for every tap of that row. Neighbouring threads take neighbouring channels, and
the cache serves the rows and halos that threads share.

    direction                 a thread has                       and loops over
    forward, backward data    a strip of the result              the filter's rows
    backward weight           a row of the filter, for a split   the split's strips of dy
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ckgen.blocks.place import Place
from ckgen.config.instance import Instance
from ckgen.config.options import as_text, options_of
from ckgen.descriptors import Freeze, Pad
from ckgen.descriptors.tensor import Tensor
from ckgen.descriptors.transforms import to_digits
from ckgen.descriptors.views import View
from ckgen.dtypes import FP32
from ckgen.errors import InputError, NotApplicableError
from ckgen.generator.matrix_steps import Matrix, each_element, sum_columns
from ckgen.generator.steps import Steps
from ckgen.ir.expr import AnyIndex, Index
from ckgen.ir.functions import ceil_div, equal, inside, minimum
from ckgen.ir.trace import Trace, comment, keep, let, loop, registers, unrolled, update, when
from ckgen.ir.values import FloatParameter, Registers, Splat, Value
from ckgen.operators.convolution.geometry import Geometry, static_geometry
from ckgen.operators.convolution.problem import Convolution, Sizes
from ckgen.targets import Target

THREADS = 128
_OPTIONS = ("direct", "split_k", "occupancy")
_MOST_SUMS, _USUAL_SUMS = 256, 56
_LONGEST_SPAN = 96
_MOST_PARTIAL_BYTES = 48 << 20
_RESIDENT_THREADS = 384
"""On a compute unit, at up to 168 registers each."""
_LONGEST_SPLIT = 256
"""Strips. More splits cost little once the input is this much larger than their sums."""


def is_depthwise(problem: Convolution) -> bool:
    return problem.in_channels == problem.out_channels == problem.groups


@dataclass(frozen=True)
class Depthwise:
    problem: Convolution
    pixels: int
    channels: int
    splits: int = 1

    @staticmethod
    def planned(problem: Convolution, instance: Instance, target: Target) -> Depthwise:
        assert instance.direct
        if others := [key for key in options_of(instance) if key not in _OPTIONS]:
            raise InputError(f"{others[0]} describes a GEMM, and direct has none; leave one of them out")
        if not is_depthwise(problem):
            raise NotApplicableError("direct needs one channel and one filter in each group; leave it out")
        plan = Depthwise(problem, *instance.direct)
        if reason := plan._refusal():
            raise NotApplicableError(f"direct = {as_text(instance.direct)} does not apply: {reason}")
        if problem.result != "w":
            if (instance.split_k or 1) > 1:
                raise NotApplicableError("with direct, split_k applies only to backward weight; leave it out")
            return plan
        filling = min(target.compute_units * _RESIDENT_THREADS // plan.threads, plan.strips // 2)
        fitting = _MOST_PARTIAL_BYTES // (problem.w.size * FP32.bytes)
        wanted = instance.split_k or max(1, min(fitting, max(filling, ceil_div(plan.strips, _LONGEST_SPLIT))))
        return replace(plan, splits=max(1, ceil_div(plan.strips, replace(plan, splits=wanted).strips_of_a_split)))

    @staticmethod
    def promising(problem: Convolution) -> list[tuple[int, int]]:
        """Values of the option `direct`, by the modelled number of instructions."""
        plans = (Depthwise(problem, pixels, channels) for pixels in range(1, 17) for channels in (8, 4, 2, 1))
        fitting = [one for one in plans if not one._refusal() and one._held * one.channels <= _USUAL_SUMS]
        return [(one.pixels, one.channels) for one in sorted(fitting, key=Depthwise._instructions)]

    @property
    def lengths(self) -> Sizes:
        """The digits of a thread's number, slowest first."""
        vectors = self.problem.groups // self.channels
        if self.problem.result == "w":
            return self.splits, *self.problem.taps[:-1], vectors
        return *self.strip_lengths, vectors

    @property
    def threads(self) -> int:
        return math.prod(self.lengths)

    @property
    def strip_lengths(self) -> Sizes:
        """Images, the spatial lengths before the width, and strips across it."""
        *outer, width = self._own_lengths
        return self.problem.batch, *outer, ceil_div(width, self.pixels)

    @property
    def strips(self) -> int:
        return math.prod(self.strip_lengths)

    @property
    def strips_of_a_split(self) -> int:
        return max(1, int(ceil_div(self.strips, self.splits)))

    def add_steps(self, steps: Steps, name: str, occupancy: int | None) -> None:
        """The weight, or each split's share of its gradient, lies in the workspace in fp32, tap by tap."""
        problem, workgroups, taps = self.problem, ceil_div(self.threads, THREADS), math.prod(self.problem.taps)
        weight = View(self._geometry.buffers["w"], self._geometry.descriptors["w"], {"n": (*self._tap_names, "k")})
        matrix = Matrix(self.splits, problem.w.size, FP32)
        copies = steps.scratch("by_tap", FP32, (matrix.rows, matrix.columns))
        flat, by_tap = copies.view("mn"), copies.split(1, (taps, problem.groups))
        if problem.result == "w":
            steps.kernel(name, workgroups, THREADS, lambda trace: self._weight_gradient(trace, by_tap), occupancy)
            finish = functools.partial(self._store, weight)
            sum_columns(steps, f"{name}_sum", matrix, lambda place: [place.read(flat)], [finish])
        elif workgroups:
            each_element(steps, f"{name}_pack", matrix, lambda place: place.write(flat, place.read(weight)))
            steps.kernel(name, workgroups, THREADS, lambda trace: self._convolve(trace, by_tap), occupancy)

    def _convolve(self, trace: Trace, packed: Tensor) -> None:
        problem, length = self.problem, self.problem.taps[-1]
        for image, *outer, strip, vector in self._thread(trace, ("image", *self._row_names, "strip", "vector")):
            sums, channel = self._zeros(self.pixels), vector * self.channels
            for row in loop(math.prod(problem.taps[:-1]), name="filter_row"):
                there, meets = self._rows_met(outer, to_digits(row, problem.taps[:-1]) if outer else [])
                with when(meets):
                    weights = registers("weights", FP32, self.channels, length)
                    for tap in unrolled(length, "tap"):
                        update(
                            weights[tap], Place(row * length + tap, channel, self.channels).read(packed.view(".mn", 0))
                        )
                    met = self._load_span(image, there, strip, channel)
                    for pixel in unrolled(self.pixels, "pixel"):
                        for tap, source in self._sources(pixel):
                            update(sums[pixel], sums[pixel] + met[source] * weights[tap])
            comment("epilogue")
            for pixel in unrolled(self.pixels, "pixel"):
                place = Place(strip * self.pixels + pixel, channel, self.channels)
                self._store(self._row(problem.result, image, outer), place, sums[pixel])

    def _weight_gradient(self, trace: Trace, partial_sums: Tensor) -> None:
        problem, length, share = self.problem, self.problem.taps[-1], self.strips_of_a_split
        for split, *taps, vector in self._thread(trace, ("split", *self._tap_names[:-1], "vector")):
            sums, channel = self._zeros(length), vector * self.channels
            for turn in loop(share, name="turn") if self.strips else ():
                number = let("number", split * share + turn)
                digits = to_digits(minimum(number, self.strips - 1), self.strip_lengths)
                image, *outer, strip = map(let, ("image", *self._row_names, "strip"), digits)
                there, meets = self._rows_met(outer, taps)
                meets = meets & (number < self.strips)
                with when(meets):
                    met = self._load_span(image, there, strip, channel)
                    for pixel in unrolled(self.pixels, "pixel"):
                        place = Place(strip * self.pixels + pixel, channel, self.channels)
                        dy = keep("gradient", place.read(self._row("y", image, outer)))
                        with when(place.m < problem.output[-1]):  # zero times an infinity in x would not be zero
                            for tap, source in self._sources(pixel):
                                update(sums[tap], sums[tap] + met[source] * dy)
            comment("epilogue")
            row: Index = 0
            for digit, count in zip(taps, problem.taps, strict=False):
                row = row * count + digit
            for tap in unrolled(length, "tap"):
                Place(row * length + tap, channel, self.channels).write(partial_sums.view(".mn", split), sums[tap])

    def _thread(self, trace: Trace, names: Sequence[str]) -> Iterator[list[Index]]:
        index = let("index", trace.workgroup * THREADS + trace.thread)
        with when(index < self.threads):
            digits = to_digits(minimum(index, self.threads - 1), self.lengths)
            yield [let(name, digit) for name, digit in zip(names, digits, strict=True)]

    def _zeros(self, count: int) -> Registers:
        sums = registers("sums", FP32, self.channels, count)
        for i in unrolled(count, "i"):
            update(sums[i], Splat(0.0, self.channels))
        return sums

    def _rows_met(self, outer: Sequence[Index], taps: Sequence[Index]) -> tuple[list[Index], AnyIndex]:
        """The row of the other tensor that a row meets through a row of the filter, and whether there is one."""
        there, meets = [], True
        for axis, own, tap in zip(self._geometry.axes, outer, taps, strict=False):
            if self.problem.result == "x":
                distance = let(f"{axis.output}_by_stride", own + axis.pad_before - tap * axis.dilation)
                position, length = let(axis.output, distance // axis.stride), axis.outputs
                meets = meets & equal(distance % axis.stride, 0)
            else:
                position, length = (
                    let(axis.input, own * axis.stride + tap * axis.dilation - axis.pad_before),
                    axis.inputs,
                )
            there.append(position)
            meets = meets & inside(position, length)
        return there, meets

    def _load_span(self, image: Index, outer: Sequence[Index], strip: Index, channel: Index) -> Registers:
        span, stride, backward = self._span, self.problem.window.stride[-1], self.problem.result == "x"
        first = strip * (self.pixels // stride if backward else self.pixels * stride) + span.start
        view, margin = self._row("y" if backward else "x", image, outer), max(0, -span.start)
        padded = replace(view, descriptor=view.descriptor.transform(Pad(view.axes["m"][0], margin, 0)))
        met = registers("met", FP32, self.channels, len(span))
        for i in unrolled(len(span), "i"):
            update(met[i], Place(first + margin + i, channel, self.channels).read(padded))
        return met

    def _sources(self, pixel: Index) -> Iterator[tuple[Index, Index]]:
        """A loop over the taps along the width that meet a pixel of the strip, with their places in the span."""
        stride, dilation, padding = self._window
        for tap in unrolled(self.problem.taps[-1], "tap"):
            if self.problem.result != "x":
                yield tap, pixel * stride + tap * dilation
                continue
            distance = pixel + padding - tap * dilation
            with when(equal(distance % stride, 0)):
                yield tap, distance // stride - self._span.start

    def _row(self, name: str, image: Index, outer: Sequence[Index]) -> View:
        descriptor = self._geometry.descriptors[name]
        images, channel, *slower, width = descriptor.lengths
        fixed = map(Freeze, (images, *slower), (image, *outer))
        return View(self._geometry.buffers[name], descriptor.transform(*fixed), {"m": (width,), "n": (channel,)})

    def _store(self, view: View, place: Place, sums: Value) -> None:
        value = sums * FloatParameter("alpha") if self.problem.alpha != 1 else sums
        place.write(view, value + place.read(view) * FloatParameter("beta") if self.problem.beta else value)

    @functools.cached_property
    def _geometry(self) -> Geometry:
        return static_geometry(self.problem)

    @property
    def _tap_names(self) -> tuple[str, ...]:
        return tuple(axis.tap for axis in self._geometry.axes)

    @property
    def _row_names(self) -> tuple[str, ...]:
        return tuple(axis.input if self.problem.result == "x" else axis.output for axis in self._geometry.axes[:-1])

    @property
    def _own_lengths(self) -> Sizes:
        """Of the tensor that is cut into strips."""
        return self.problem.image if self.problem.result == "x" else self.problem.output

    @property
    def _window(self) -> tuple[int, int, int]:
        window = self.problem.window
        return window.stride[-1], window.dilation[-1], window.pad_before[-1]

    @property
    def _span(self) -> range:
        """The pixels of the other tensor that the first strip meets."""
        stride, dilation, padding = self._window
        reach = (self.problem.taps[-1] - 1) * dilation
        if self.problem.result == "x":
            first = ceil_div(padding - reach, stride)
            return range(first, max(first, (self.pixels - 1 + padding) // stride) + 1)
        return range(-padding, (self.pixels - 1) * stride + reach - padding + 1)

    @property
    def _held(self) -> int:
        """Sums or weights for each channel, whichever are more."""
        return max(self.pixels, self.problem.taps[-1])

    def _refusal(self) -> str | None:
        stride = self._window[0]
        if self.channels not in (1, 2, 4, 8) or self.problem.groups % self.channels:
            return f"its channels must be 1, 2, 4 or 8, and divide {self.problem.groups}"
        if self.problem.result == "x" and self.pixels % stride:
            return f"its pixels must be a multiple of the stride, {stride}"
        if len(self._span) > _LONGEST_SPAN or self._held * self.channels > _MOST_SUMS:
            return f"a thread would hold {len(self._span) + self._held} pixels and taps; use fewer, or a GEMM"
        return None

    def _instructions(self) -> float:
        """For one row of one channel, and one row of the filter."""
        products = self.pixels * self.problem.taps[-1] / (self._window[0] if self.problem.result == "x" else 1)
        loads = len(self._span) + (self.pixels if self.problem.result == "w" else self.problem.taps[-1])
        return self.strip_lengths[-1] * (products + loads + (2 * loads + 20) / self.channels)
