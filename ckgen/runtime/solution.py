"""A solution: one instance, generated for one convolution and target."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ckgen.blocks.plan import KernelPlan
from ckgen.blocks.tma_plan import BOX_WIDTH
from ckgen.config.instance import Instance
from ckgen.config.instance_files import tuned_choices
from ckgen.config.options import option_named, with_options
from ckgen.descriptors.views import GemmBatch
from ckgen.errors import NotApplicableError
from ckgen.generator.tracing import plan_for, trace_program
from ckgen.ir.expr import Expr
from ckgen.operators.convolution.blocking import promising_blockings
from ckgen.operators.convolution.gemms import convolution_gemms
from ckgen.operators.convolution.geometry import runtime_geometry, shape_values, static_geometry
from ckgen.operators.convolution.problem import Convolution, Direction
from ckgen.runtime.generated import Generated
from ckgen.runtime.ranking import first_that_applies, ranked_defaults, suits
from ckgen.targets import Target


@dataclass(frozen=True)
class Solution(Generated):
    problem: Convolution
    plan: KernelPlan = field(repr=False)

    @property
    def instance(self) -> Instance:
        return self.plan.instance

    @property
    def instances(self) -> tuple[Instance, ...]:
        return (self.instance,)

    @property
    def deterministic(self) -> bool:
        """Whether the same inputs always give the same bits."""
        return self.instance.reduction == "ordered"

    @cached_property
    def shapes(self) -> Mapping[Expr, int]:
        values = shape_values(self.problem)
        return {shape: values[shape.name] for shape in self.program.shapes}


def gemms_of(problem: Convolution, shapes: str = "static") -> GemmBatch:
    """The same object for a recent problem, so that what was found out about its views is kept."""
    return _gemms_of(problem, shapes)


@functools.lru_cache(maxsize=16)
def _gemms_of(problem: Convolution, shapes: str) -> GemmBatch:
    return convolution_gemms(problem, (runtime_geometry if shapes == "runtime" else static_geometry)(problem))


def solve(problem: Convolution, target: Target, instance: Instance) -> Solution:
    """Raises `InputError` if the instance is impossible, and `NotApplicableError` if it cannot serve this problem."""
    plan = plan_for(gemms_of(problem, instance.shapes), instance, target)
    solution = Solution(problem, trace_program(plan), plan)
    for shape in solution.program.shapes:
        if (value := solution.value(shape)) % shape.multiple or not shape.low <= value <= shape.high:
            needed = f"a multiple of {shape.multiple}" if shape.multiple > 1 else f"from {shape.low} to {shape.high}"
            raise NotApplicableError(
                f"shapes = runtime needs {shape.name} to be {needed}, not {value}; use shapes=static"
            )
    for requirement in solution.program.requirements:
        if not solution.value(requirement.condition):
            raise NotApplicableError(f"with shapes = runtime, {requirement.reason}; use shapes=static")
    return solution


def choose(problem: Convolution, target: Target, options: Mapping[str, Any] | None = None) -> Solution:
    """The first of `default_instances` that applies."""
    return first_that_applies(
        functools.partial(solve, problem, target), default_instances(problem, target, options or {})
    )


def choose_plan(problem: Convolution, target: Target) -> KernelPlan:
    """The plan of the default choice, without the cost of tracing it."""
    return first_that_applies(
        lambda one: plan_for(gemms_of(problem), one, target), default_instances(problem, target, {})
    )


def default_instances(problem: Convolution, target: Target, options: Mapping[str, Any]) -> Iterator[Instance]:
    """The shipped tuned choice, if any, then the target's default instances by modelled cost; all with `options`."""
    keys = set(map(option_named, options))
    tuned = tuned_choices(target.name).get((problem.direction, shape_key(problem)))
    if tuned and suits(tuned, options):
        yield with_options(tuned, options)
    yield from ranked_defaults(
        gemms_of(problem), target, options, lambda tma: _arrangements(problem, target, tma, keys)
    )


def _arrangements(problem: Convolution, target: Target, uses_tma: bool, keys: set[str]) -> list[dict[str, Any]]:
    """The ways to cut the problem into GEMMs that are worth ranking. Most options, the `keys`, leave the plain one."""
    plain: dict[str, Any] = {}
    strides = problem.window.stride
    if uses_tma and problem.direction is Direction.BACKWARD_DATA and max(strides) > 1:
        # Phases differ in length, so a persistent workgroup must not get the same one every time.
        plain["tile_order"] = ("split", "batch", "m", "n")
    if keys - {"pipeline", "tile", "waves", "mfma", "occupancy", "stages"}:
        return [plain]
    found = [plain, *(plain | dict(one) for one in promising_blockings(problem, BOX_WIDTH if uses_tma else 32))]
    # TMA cannot take odd or scattered channels; a copy is worth it if it is no larger than the tensor.
    name = "x" if problem.result == "w" else "w"
    is_awkward = problem.w.shape[1] % 8 != 0 or problem.tensors[name].strides[1] != 1
    if uses_tma and is_awkward and (name == "w" or all(map(operator.le, problem.taps, strides))):
        found.append(plain | {"pack_b": True})
    return found


def shape_key(problem: Convolution) -> str:
    """The key of tuned choices: the problem's name, with fp16 and bf16 alike."""
    return problem.name.replace(problem.dtype.name, f"b{8 * problem.dtype.bytes}", 1)
