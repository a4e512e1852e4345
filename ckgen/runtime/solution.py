"""A solution: one instance, generated for one problem and target."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from ckgen.blocks.plan import KernelPlan
from ckgen.blocks.tma_plan import BOX_WIDTH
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
from ckgen.operators.convolution.blocking import promising_blockings
from ckgen.operators.convolution.gemms import convolution_gemms
from ckgen.operators.convolution.geometry import runtime_geometry, shape_values, static_geometry
from ckgen.operators.convolution.problem import Convolution, Direction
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
    # Ranked before the options are applied, so that with a given tile the name still belongs to a similar one.
    gemms, ranked = gemms_of(problem), []
    for instance in filter(suits, defaults):
        tma = uses_tma(instance)
        for changes in _arrangements(problem, target, tma, keys):
            one = replace(instance, **changes)
            other_tile = "tile" in keys and one.tile != wanted.tile
            ranked.append(((other_tile, not tma, modelled_cost(gemms, one, target, tma)), one))
    ranked.sort(key=lambda pair: pair[0])
    yield from (with_options(instance, options) for instance in [one for _, one in ranked] or [Instance()])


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
