"""The instances that a convolution gets when none is named, the likeliest first."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ckgen.config.instance import Instance
from ckgen.config.instance_files import tuned_choices
from ckgen.config.options import option_named, with_options
from ckgen.operators.convolution.blocking import promising_blockings
from ckgen.operators.convolution.depthwise_plan import Depthwise, is_depthwise
from ckgen.operators.convolution.problem import Convolution, Direction
from ckgen.operators.convolution.relayout import Relaid
from ckgen.runtime.ranking import first_that_applies, ranked_defaults, suits
from ckgen.runtime.solution import GemmSolution, Solution, gemms_of, planned, solve, solve_as_gemm
from ckgen.targets import Target

PHASE_BY_PHASE = ("split", "batch", "m", "n")
_STRIPS_TRIED = 8


def choose(problem: Convolution, target: Target, options: Mapping[str, Any] | None = None) -> Solution:
    """The first of `default_instances` that applies."""
    return first_that_applies(
        functools.partial(solve, problem, target), default_instances(problem, target, options or {})
    )


def choose_gemm(problem: Convolution, target: Target, options: Mapping[str, Any]) -> GemmSolution:
    return first_that_applies(
        functools.partial(solve_as_gemm, problem, target), gemm_instances(problem, target, options)
    )


def choose_instance(problem: Convolution, target: Target) -> Instance:
    """That of the default choice, without the cost of tracing it."""
    return first_that_applies(functools.partial(planned, problem, target), default_instances(problem, target, {}))


def default_instances(problem: Convolution, target: Target, options: Mapping[str, Any]) -> Iterator[Instance]:
    """The shipped tuned choice, if any, then the target's default instances by modelled cost; all with `options`."""
    if (asked := with_options(Instance("direct"), options)).direct:
        yield asked
        return
    if asked.relayout:
        yield from relaid_instances(problem, target, options)
        return
    if not options:
        yield from _tuned(problem, target)
        strips = Depthwise.promising(problem) if is_depthwise(problem) and problem.groups > 1 else []
        yield from (Instance("direct", direct=one) for one in strips[:_STRIPS_TRIED])
    yield from gemm_instances(problem, target, options)


def gemm_instances(problem: Convolution, target: Target, options: Mapping[str, Any]) -> Iterator[Instance]:
    keys = set(map(option_named, options))
    yield from (
        with_options(one, options)
        for one in _tuned(problem, target)
        if not (one.direct or one.relayout) and suits(one, options)
    )
    yield from ranked_defaults(
        gemms_of(problem), target, options, lambda tma: _arrangements(problem, target, tma, keys)
    )


def relaid_instances(problem: Convolution, target: Target, options: Mapping[str, Any]) -> Iterator[Instance]:
    others = {key: value for key, value in options.items() if option_named(key) != "relayout"}
    return (replace(one, relayout='channels_last') for one in gemm_instances(Relaid.of(problem, 'channels_last').inner, target, others))


def _tuned(problem: Convolution, target: Target) -> list[Instance]:
    tuned = tuned_choices(target.name).get((problem.direction, shape_key(problem)))
    return [tuned] if tuned else []


def _arrangements(problem: Convolution, target: Target, uses_tma: bool, keys: set[str]) -> list[dict[str, Any]]:
    """The ways to cut the problem into GEMMs that are worth ranking. Most options, the `keys`, leave the plain one."""
    plain: dict[str, Any] = {}
    strides = problem.window.stride
    if uses_tma and problem.direction is Direction.BACKWARD_DATA and any(map(operator.mod, problem.taps, strides)):
        # Phases differ in length, so a persistent workgroup must not get the same one every time.
        plain["tile_order"] = PHASE_BY_PHASE
    if keys - {"pipeline", "tile", "waves", "mfma", "occupancy", "stages"}:
        return [plain]
    found = [plain, *(plain | dict(one) for one in promising_blockings(problem, 64 if uses_tma else 32))]
    # TMA cannot take odd or scattered channels; a copy is worth it if it is no larger than the tensor.
    name = "x" if problem.result == "w" else "w"
    is_awkward = problem.w.shape[1] % 8 != 0 or problem.tensors[name].strides[1] != 1
    if uses_tma and is_awkward and (name == "w" or all(map(operator.le, problem.taps, strides))):
        found.append(plain | {"pack_b": True})
    return found


def shape_key(problem: Convolution) -> str:
    """The key of tuned choices: the problem's name, with fp16 and bf16 alike."""
    return problem.name.replace(problem.dtype.name, f"b{8 * problem.dtype.bytes}", 1)
