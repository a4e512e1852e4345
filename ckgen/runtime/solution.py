"""A solution: one instance, generated for one problem and target."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from ckgen.blocks.plan import KernelPlan
from ckgen.blocks.tma_plan import padded_to_boxes
from ckgen.config.instance import Instance
from ckgen.config.instance_files import shipped_instances, tuned_choices
from ckgen.config.options import option_named, with_options
from ckgen.descriptors.views import GemmBatch
from ckgen.emit.hip import print_hip
from ckgen.errors import InputError, NotApplicableError
from ckgen.generator.pipeline_files import load_pipeline
from ckgen.generator.tracing import plan_for, trace_program
from ckgen.ir.expr import Expr, Index
from ckgen.ir.functions import evaluate
from ckgen.ir.program import Program
from ckgen.operators.convolution.gemms import convolution_gemms
from ckgen.operators.convolution.geometry import runtime_geometry, shape_values, static_geometry
from ckgen.operators.convolution.problem import Convolution
from ckgen.runtime.ranking import modelled_cost
from ckgen.targets import Target

Result = TypeVar("Result")


@dataclass(frozen=True)
class Solution:
    problem: Convolution
    plan: KernelPlan = field(repr=False)
    program: Program = field(repr=False)

    @property
    def instance(self) -> Instance:
        return self.plan.instance

    @property
    def deterministic(self) -> bool:
        """Whether the same inputs always give the same bits."""
        return self.instance.reduction == "ordered"

    @cached_property
    def source(self) -> str:
        return print_hip(self.program)

    @cached_property
    def _shapes(self) -> dict[Expr, int]:
        values = shape_values(self.problem)
        return {shape: values[shape.name] for shape in self.program.shapes}

    def value(self, expression: Index) -> int:
        """What a host expression of the program comes to for this problem."""
        return int(evaluate(expression, self._shapes))

    @property
    def workspace_bytes(self) -> int:
        return self.value(self.program.workspace_bytes)


def gemms_of(problem: Convolution, shapes: str = "static") -> GemmBatch:
    """The same object for a recent problem, so that what was found out about its views is kept."""
    return _gemms_of(problem, shapes)


@functools.lru_cache(maxsize=16)
def _gemms_of(problem: Convolution, shapes: str) -> GemmBatch:
    return convolution_gemms(problem, (runtime_geometry if shapes == "runtime" else static_geometry)(problem))


def solve(problem: Convolution, target: Target, instance: Instance) -> Solution:
    """Raises `InputError` if the instance is impossible, and `NotApplicableError` if it cannot serve this problem."""
    plan = plan_for(gemms_of(problem, instance.shapes), instance, target)
    solution = Solution(problem, plan, trace_program(plan))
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
    return _first(functools.partial(solve, problem, target), default_instances(problem, target, options or {}))


def choose_plan(problem: Convolution, target: Target) -> KernelPlan:
    """The plan of the default choice, without the cost of tracing it."""
    return _first(lambda one: plan_for(gemms_of(problem), one, target), default_instances(problem, target, {}))


def _first(attempt: Callable[[Instance], Result], instances: Iterable[Instance]) -> Result:
    refusals: list[InputError] = []
    for instance in instances:
        try:
            return attempt(instance)
        except InputError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def default_instances(problem: Convolution, target: Target, options: Mapping[str, Any]) -> Iterator[Instance]:
    """The shipped tuned choice, if any, then the target's default instances by modelled cost; all with `options`."""
    wanted = with_options(Instance(), options)
    keys = set(map(option_named, options))
    defaults = [entry.instance for entry in shipped_instances().values() if target.name in entry.default_on]

    def uses_tma(instance: Instance) -> bool:
        return load_pipeline(instance.pipeline).copies == "tma"

    def suits(instance: Instance) -> bool:
        if "pipeline" in keys or any(key.startswith(("a.", "b.")) for key in keys) or wanted.shapes == "runtime":
            return uses_tma(instance) == uses_tma(wanted)
        return True

    tuned = tuned_choices(target.name).get((problem.direction, shape_key(problem)))
    if tuned and suits(tuned):
        yield with_options(tuned, options)
    plain = gemms_of(problem)
    gemms = {False: plain, True: plain if target.is_amd else padded_to_boxes(plain)}

    def rank(instance: Instance) -> tuple[bool, float]:
        return not uses_tma(instance), modelled_cost(gemms[uses_tma(instance)], instance, target, uses_tma(instance))

    # Ranked before the options are applied, so that with a given tile the name still belongs to a similar one.
    ranked = sorted(filter(suits, defaults), key=lambda one: ("tile" in keys and one.tile != wanted.tile, rank(one)))
    yield from (with_options(instance, options) for instance in ranked or [Instance()])


def shape_key(problem: Convolution) -> str:
    """The key of tuned choices: the problem's name, with fp16 and bf16 alike."""
    return problem.name.replace(problem.dtype.name, f"b{8 * problem.dtype.bytes}", 1)
