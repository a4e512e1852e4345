"""A solution: one instance, generated for one convolution and target."""

from __future__ import annotations

import functools
import operator
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ckgen.blocks.plan import KernelPlan
from ckgen.blocks.tma_plan import BOX_WIDTH
from ckgen.config.instance import Instance
from ckgen.config.instance_files import tuned_choices
from ckgen.config.options import checked_name, option_named, with_options
from ckgen.descriptors.views import GemmBatch
from ckgen.errors import NotApplicableError
from ckgen.generator.steps import Steps
from ckgen.generator.tracing import heading, plan_for, trace_program
from ckgen.ir.expr import Expr
from ckgen.operators.convolution.blocking import promising_blockings
from ckgen.operators.convolution.depthwise import Depthwise, is_depthwise
from ckgen.operators.convolution.gemms import convolution_gemms
from ckgen.operators.convolution.geometry import runtime_geometry, shape_values, static_geometry
from ckgen.operators.convolution.problem import Convolution, Direction
from ckgen.operators.convolution.relayout import add_relaid_steps, relaid
from ckgen.runtime.generated import Generated
from ckgen.runtime.ranking import first_that_applies, ranked_defaults, suits
from ckgen.targets import Target

PHASE_BY_PHASE = ("split", "batch", "m", "n")
_STRIPS_TRIED = 8


@dataclass(frozen=True)
class Solution(Generated):
    problem: Convolution
    instance: Instance

    @property
    def instances(self) -> tuple[Instance, ...]:
        return (self.instance,)

    @property
    def deterministic(self) -> bool:
        """Whether the same inputs always give the same bits."""
        return self.instance.reduction == "ordered"

    @property
    @abstractmethod
    def splits(self) -> int: ...


@dataclass(frozen=True)
class DirectSolution(Solution):
    direct: Depthwise

    @property
    def splits(self) -> int:
        return self.direct.splits


@dataclass(frozen=True)
class RelaidSolution(Solution):
    inner: KernelPlan = field(repr=False)

    @property
    def splits(self) -> int:
        return self.value(self.inner.tile_map.counts["split"])


@dataclass(frozen=True)
class GemmSolution(Solution):
    plan: KernelPlan = field(repr=False)

    @property
    def splits(self) -> int:
        return self.value(self.plan.tile_map.counts["split"])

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
    if not instance.direct:
        return (_solve_relaid if instance.relayout else solve_as_gemm)(problem, target, instance)
    direct, steps = Depthwise.planned(problem, instance, target), Steps(target)
    direct.add_steps(steps, f"conv_{problem.direction}_{checked_name(instance.name)}", instance.occupancy)
    program = steps.program(heading(instance, target), f"Depthwise convolution, {problem.direction}: {problem.name}")
    return DirectSolution(problem, program, instance, direct)


def _solve_relaid(problem: Convolution, target: Target, instance: Instance) -> RelaidSolution:
    if instance.shapes == "runtime":
        raise NotApplicableError("relayout is specialised to a shape; leave it out, or use shapes=static")
    if relaid(problem) == problem or not problem.batch:
        raise NotApplicableError("relayout does not apply: no tensor needs a copy; leave it out")
    steps = Steps(target, lambda gemms: plan_for(gemms, replace(instance, relayout=None), target))
    add_relaid_steps(problem, steps)
    return RelaidSolution(problem, steps.program(heading(instance, target)), instance, *steps.plans)


def relaid_instances(problem: Convolution, target: Target, options: Mapping[str, Any]) -> Iterator[Instance]:
    others = {key: value for key, value in options.items() if option_named(key) != "relayout"}
    return (replace(one, relayout=True) for one in gemm_instances(relaid(problem), target, others))


def solve_as_gemm(problem: Convolution, target: Target, instance: Instance) -> GemmSolution:
    plan = plan_for(gemms_of(problem, instance.shapes), instance, target)
    solution = GemmSolution(problem, trace_program(plan), instance, plan)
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


def choose_gemm(problem: Convolution, target: Target, options: Mapping[str, Any]) -> GemmSolution:
    return first_that_applies(
        functools.partial(solve_as_gemm, problem, target), gemm_instances(problem, target, options)
    )


def choose_instance(problem: Convolution, target: Target) -> Instance:
    """That of the default choice, without the cost of tracing it."""
    return first_that_applies(functools.partial(planned, problem, target), default_instances(problem, target, {}))


def planned(problem: Convolution, target: Target, instance: Instance) -> Instance:
    """Raises `InputError` where `solve` would before it traces."""
    if instance.direct:
        Depthwise.planned(problem, instance, target)
    elif instance.relayout:
        planned(relaid(problem), target, replace(instance, relayout=None))
    else:
        plan_for(gemms_of(problem, instance.shapes), instance, target)
    return instance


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
