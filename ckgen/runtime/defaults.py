"""The instances that a convolution gets when none is named, the likeliest first."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ckgen.config.instance import Instance
from ckgen.config.instance_files import tuned_choices
from ckgen.config.options import option_named, with_options
from ckgen.descriptors.halo import SlidingWindow
from ckgen.descriptors.views import Blocking
from ckgen.dtypes import FP32
from ckgen.errors import InputError
from ckgen.generator.arranging import arranged, blocked
from ckgen.generator.tma_staging import plan_operands
from ckgen.operators.convolution.depthwise_plan import Depthwise, is_depthwise
from ckgen.operators.convolution.problem import Convolution
from ckgen.runtime.cost import copy_microseconds, modelled_cost
from ckgen.runtime.forms import Form, forms_in_place, forms_on_copies, plain_form, relayouts
from ckgen.runtime.ranking import by_cost, default_tiles, first_that_applies, fitted_to, suits, uses_tma
from ckgen.runtime.solution import GemmSolution, Solution, gemms_of, planned, relaid_by, solve, solve_as_gemm
from ckgen.targets import Target

_STRIPS_TRIED = 8
_FORM_OPTIONS = ("relayout", "transpose", "halo", "merge_groups", "fold", "pack_b")
_OPTIONS_OF_ANY_FORM = {"pipeline", "tile", "waves", "mfma", "occupancy", "stages", "relayout"}


def choose(
    problem: Convolution, target: Target, options: Mapping[str, Any] | None = None, *, tuned: bool = True
) -> Solution:
    """The first of `default_instances` that applies."""
    instances = default_instances(problem, target, options or {}, tuned=tuned)
    return first_that_applies(functools.partial(solve, problem, target), instances)


def choose_gemm(problem: Convolution, target: Target, options: Mapping[str, Any]) -> GemmSolution:
    return first_that_applies(
        functools.partial(solve_as_gemm, problem, target), gemm_instances(problem, target, options)
    )


def choose_instance(problem: Convolution, target: Target) -> Instance:
    """That of the default choice, without the cost of tracing it."""
    return first_that_applies(functools.partial(planned, problem, target), default_instances(problem, target, {}))


def default_instances(
    problem: Convolution, target: Target, options: Mapping[str, Any], *, tuned: bool = True
) -> Iterator[Instance]:
    """The shipped tuned choice, if any, then the target's default instances by modelled cost; all with `options`."""
    if (asked := with_options(Instance("direct"), options)).direct:
        yield asked
        return
    yield from _tuned(problem, target, options) if tuned else ()
    if not options and is_depthwise(problem) and problem.groups > 1:
        yield from _direct_instances(problem)
    yield from _ranked(problem, target, options, may_copy=not options)


def gemm_instances(problem: Convolution, target: Target, options: Mapping[str, Any]) -> Iterator[Instance]:
    """Those that run one GEMM on the tensors where they lie."""
    yield from (one for one in _tuned(problem, target, options) if not (one.direct or one.relayout))
    yield from _ranked(problem, target, options, may_copy=False)


def cost_of(problem: Convolution, instance: Instance, target: Target) -> float:
    """A direct kernel, where there is one, multiplies no zeros."""
    if instance.direct:
        return 0
    if not instance.relayout:
        return modelled_cost(gemms_of(problem), instance, target, uses_tma(instance))
    relaid = relaid_by(problem, instance)
    copies = sum(copy_microseconds(relaid.copied[name].span_bytes) for name in relaid.copies_in + relaid.copies_out)
    return modelled_cost(gemms_of(relaid.inner), instance, target, uses_tma(instance)) + copies


def _tuned(problem: Convolution, target: Target, options: Mapping[str, Any]) -> list[Instance]:
    """They were timed channels last. Options that are meant for a plain GEMM do not fit one of another form."""
    tuned = tuned_choices(target.name).get((problem.direction, shape_key(problem)))
    if not tuned or any(tensor.strides[1] != 1 for tensor in (problem.x, problem.y)):
        return []
    is_special = tuned.direct or tuned.relayout or tuned.halo or tuned.multicast or tuned.c.tma
    return [] if (options and is_special) or not suits(tuned, options) else [with_options(tuned, options)]


def _direct_instances(problem: Convolution) -> list[Instance]:
    """Neighbouring threads take neighbouring channels, so a large layer is worth copying channels last."""
    is_scattered = any(tensor.strides[1] != 1 for tensor in (problem.x, problem.y))
    relayout = relayouts(problem)[0] if is_scattered and "channels_last" in relayouts(problem) else None
    return [Instance("direct", direct=one, relayout=relayout) for one in Depthwise.promising(problem)[:_STRIPS_TRIED]]


def _ranked(problem: Convolution, target: Target, options: Mapping[str, Any], may_copy: bool) -> Iterator[Instance]:
    """Threads never beat TMA where it applies."""
    for tma in (True, False):
        if tiles := default_tiles(target, options, tma):
            forms = _forms(problem, options, tma, may_copy)
            weighs_halo = not set(map(option_named, options)) - {"pipeline", "occupancy", "relayout"}
            found = [one for form in forms for one in _in_form(problem, target, tiles, form, weighs_halo)]
            # With no form left, the plain one says why.
            found = found or [replace(tiles[0], **plain_form(problem, tma))] * bool(options)
            yield from by_cost(found, lambda one: cost_of(problem, one, target), options)


def _forms(problem: Convolution, options: Mapping[str, Any], tma: bool, may_copy: bool) -> list[Form]:
    """Most options leave only the plain form, or the one that they describe."""
    keys, asked = set(map(option_named, options)), with_options(Instance(), options)
    if tma and problem.dtype == FP32 and not problem.tf32:
        return []
    if keys - _OPTIONS_OF_ANY_FORM:
        return [plain_form(problem, tma) | {key: getattr(asked, key) for key in _FORM_OPTIONS if key in keys}]
    if asked.relayout:
        return list(forms_on_copies(problem, asked.relayout, tma))
    kinds = relayouts(problem) if may_copy and tma else []
    return forms_in_place(problem, tma) + [form for kind in kinds for form in forms_on_copies(problem, kind, tma)]


def _in_form(
    problem: Convolution, target: Target, tiles: list[Instance], form: Form, weighs_halo: bool
) -> list[Instance]:
    """None if the form does not apply, which for TMA one small tile shows."""
    first = replace(tiles[0], **form)
    with suppress(InputError):
        if not uses_tma(first):
            cost_of(problem, first, target)
            return [replace(one, **form) for one in tiles]
        inner = relaid_by(problem, first).inner if first.relayout else problem
        gemms = blocked(gemms_of(inner), Blocking(first.merge_groups, first.fold))
        # With the batch last, a tile's columns must divide the channels.
        columns = 16 if problem.sums_batch_first or first.relayout == "batch_last" else 64
        *_, small = fitted_to(gemms, replace(first, tile=(64, columns, 64), waves=(1, 1), halo=None))
        plan_operands(arranged(gemms_of(inner), small, uses_tma=True), small)
        has_window = SlidingWindow.of(gemms) and not first.transpose and not (first.pack_b and problem.result == "w")
        if first.halo and not has_window:
            return []
        forms = [form, form | {"halo": True}] if has_window and weighs_halo else [form]
        return [each for one in forms for tile in tiles for each in fitted_to(gemms, replace(tile, **one))]
    return []


def shape_key(problem: Convolution) -> str:
    """The key of tuned choices: the problem's name, with fp16 and bf16 alike."""
    return problem.name.replace(problem.dtype.name, f"b{8 * problem.dtype.bytes}", 1)
