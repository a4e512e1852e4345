"""The default choice: every algorithm and instance that accepts the user's options, the likeliest first.

Kernels without a GEMM come first, as they multiply no zeros. Among the others, the cost model decides.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from ckgen.codegen.arranging import arranged
from ckgen.codegen.solution import gemm_options, listed_steps, planned
from ckgen.codegen.tracing import plan_for
from ckgen.config.instance import Algorithm, Choice, Instance, OperandOptions
from ckgen.config.instance_files import tuned_choices
from ckgen.config.options import TILING, constraints, options_of, with_options
from ckgen.dtypes import FP32
from ckgen.errors import InputError, PipelineError
from ckgen.lang.operator import Operator
from ckgen.lang.views import GemmBatch
from ckgen.operators.convolution.problem import Convolution
from ckgen.search import amd_algorithms, amd_tiles
from ckgen.search.cost import cost_of, gemm_cost
from ckgen.search.tiles import (
    default_instances,
    fitted_instances,
    uses_tma,
    with_async_copies,
    with_narrower_tiles,
    with_pairs,
    with_splits,
)
from ckgen.targets.target import Target

Result = TypeVar("Result")

_AT_ANY_SIZE: dict[str, Any] = {"simplify": False, "by_pixel": False}
_WORTH_TRANSPOSING = Algorithm(), Algorithm(simplify=True)
_PAIRED = 8
"""So many of the cheapest choices are also ranked with multicast."""


def ranked_choices(
    problem: Operator, target: Target, options: Mapping[str, Any] = {}, *, tuned: bool = True
) -> Iterator[Choice]:
    """The shipped tuned choice, if any, and then the default instances; all with `options`. Some may not apply."""
    ranking, seen = _Ranking(problem, target, constraints(options)), set()
    for choice in itertools.chain(ranking.tuned() if tuned else (), ranking.by_cost()):
        if choice not in seen:
            seen.add(choice)
            yield choice
    if not seen:
        if ranking.refusals:
            raise ranking.refusals[0]
        yield ranking.asked  # planning it gives the reason


def first_that_applies(attempt: Callable[[Choice], Result], choices: Iterable[Choice]) -> Result:
    refusals: list[InputError] = []
    for choice in choices:
        try:
            return attempt(choice)
        except PipelineError:
            raise
        except InputError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def applies(problem: Operator, target: Target, choice: Choice) -> bool:
    try:
        planned(problem, target, choice)
    except InputError:
        return False
    return True


def tuned_choice(problem: Operator, target: Target) -> Choice | None:
    """The shipped choice for the problem's shape. Those were timed channels last."""
    problem = problem.without_epilogue()
    if isinstance(problem, Convolution) and problem.x.strides[1] == problem.y.strides[1] == 1:
        return tuned_choices(target.name).get((problem.direction, shape_key(problem)))
    return None


def shape_key(problem: Operator) -> str:
    """The key of tuned choices: the problem's name, with fp16 and bf16 alike."""
    return problem.without_epilogue().name.replace(problem.dtype.name, f"b{8 * problem.dtype.bytes}", 1)


def keeps(choice: Choice, problem: Operator, options: Mapping[str, Any]) -> bool:
    """Whether `choice` already is all that `options` ask for."""
    options = constraints(options)
    return accepts(choice, problem, options) and options_of(with_options(choice, options)) == options_of(choice)


def accepts(choice: Choice, problem: Operator, options: Mapping[str, Any]) -> bool:
    """Whether `options` make sense for this kind of kernel: direct, with TMA, or with threads' copies."""
    if not options:
        return True
    asked, changed = with_options(Choice(), options), with_options(choice, options)
    # merge_groups = 1 is the documented way to keep an infinity from spreading, so it rules out all added zeros.
    is_strict = "merge_groups" in options and asked.algorithm.merge_groups == 1 and not problem.adds_zeros(asked)
    if is_strict and problem.adds_zeros(choice):
        return False
    if choice.algorithm.direct:
        return not options.keys() & TILING and not gemm_options(changed)
    tma, instance = uses_tma(choice.instance), changed.instance
    if tma != uses_tma(instance):
        return False
    if tma:
        return instance.a == instance.b == OperandOptions() and changed.algorithm.shapes != "runtime"
    return not (instance.halo or instance.multicast or instance.c.tma)


class _Ranking:
    def __init__(self, problem: Operator, target: Target, options: Mapping[str, Any]) -> None:
        self._problem, self._target, self._options = problem, target, options
        self.asked = with_options(Choice(), options)
        self.refusals: list[InputError] = []
        self._is_free = self.asked == Choice() and not options.keys() & TILING
        """Whether nothing is asked for. Only then is a choice varied in ways that an option might clash with."""

    def tuned(self) -> Iterator[Choice]:
        choice = tuned_choice(self._problem, self._target)
        if choice and self._accepts(choice) and self._narrowed(choice.algorithm) == choice.algorithm:
            yield with_options(choice, self._options)

    def by_cost(self) -> Iterator[Choice]:
        if self.asked.algorithm.shapes == "images":  # Costs need lengths, so these are ranked for the problem's own.
            others = {key: value for key, value in self._options.items() if key != "shapes"}
            for choice in ranked_choices(self._problem, self._target, _AT_ANY_SIZE | others, tuned=False):
                yield with_options(choice, dict.fromkeys(_AT_ANY_SIZE) | dict(self._options))
            return
        # An option may suit none of the promising algorithms, and then the plain one serves.
        found: list[Choice] = []
        cost = functools.cache(self._cost)
        for is_plain, tma in itertools.product((False, True) if self._options else (False,), (True, False)):
            algorithms = [Algorithm()] if is_plain else self._problem.algorithms(self.asked.algorithm, tma)
            for algorithm in self._worth_a_cost(algorithms, tma):
                if algorithm.direct:
                    yield from self._accepted([Choice((Instance("direct"),), algorithm)])
                    continue
                # Fitting instances takes time, so what this algorithm cannot beat goes ahead of it.
                hoped = self._hoped(algorithm) if found else 0
                yield from self._in_order([choice for choice in found if hoped and cost(choice) < hoped], cost)
                try:
                    batches = listed_steps(self._problem, self._target, algorithm).batches
                    if len(batches) == 1:
                        found += self._candidates(batches[0], algorithm, tma)
                    elif tma:
                        yield from self._for_each_gemm(batches, algorithm)
                except InputError as refusal:
                    self.refusals.append(refusal)
            if not tma:
                found += with_pairs(sorted(found, key=cost)[:_PAIRED]) if self._is_free else []
                yield from self._in_order(found, cost)
                found = []

    def _cost(self, choice: Choice) -> float:
        """Threads go before TMA only where they save the time of a launch. Less is within the model's error."""
        margin = 0 if uses_tma(choice.instance) else self._target.rates.launch_microseconds
        return cost_of(self._problem, self._target, choice) + margin

    def _hoped(self, algorithm: Algorithm) -> float:
        is_known = self._target.timing and not self._options
        return amd_algorithms.hopeful_microseconds(self._problem, self._target, algorithm) if is_known else 0

    def _worth_a_cost(self, algorithms: Iterable[Algorithm], tma: bool) -> list[Algorithm]:
        if not tma:
            algorithms = amd_algorithms.with_fewer_merged_groups(self._problem, self._target, algorithms)
        narrowed = list(dict.fromkeys(map(self._narrowed, algorithms)))
        if amd_algorithms.loses_by_sliding(self._problem, self._target):
            narrowed.sort(key=lambda algorithm: (not algorithm.direct, bool(algorithm.slide)))
        if tma and self._is_free and isinstance(self._problem, Convolution) and self._problem.result != "w":
            # A tile can fit N more closely than M, so the pixels may do better there.
            narrowed += [replace(found, transpose=True) for found in narrowed if found in _WORTH_TRANSPOSING]
        if tma or self.asked.algorithm.relayout:
            return narrowed
        if not self._target.has_tma:
            narrowed = amd_algorithms.without_poor_folds(self._problem, self._target, narrowed)
            return sorted(narrowed, key=self._hoped) if len(narrowed) > 1 else narrowed
        # On sm_90 a relayout pays only for TMA, or beside the slow products of true fp32.
        may_pay = self._problem.dtype == FP32 and not self._problem.tf32
        return [algorithm for algorithm in narrowed if may_pay or algorithm.direct or not algorithm.relayout]

    def _candidates(self, gemms: GemmBatch, algorithm: Algorithm, tma: bool) -> list[Choice]:
        instances = default_instances(self._target, tma)
        if not instances or not self._accepts(Choice((instances[0],), algorithm)):
            return []
        fitted = fitted_instances(gemms, algorithm, instances, self._target)
        if self._target.timing:
            asked = {key: value for key, value in vars(self.asked.instance).items() if key in self._options}
            arrangement = arranged(gemms, algorithm, replace(fitted[0], halo=self.asked.instance.halo), tma)
            fitted = amd_tiles.fitted_instances(arrangement, fitted, self._target, asked)
        elif "split_k" not in self._options:
            if tma and self._is_free:
                fitted = with_narrower_tiles(gemms, algorithm, fitted, self._target)
            fitted = list(with_splits(gemms, algorithm, fitted, self._target))
        if self._target.has_tma and not tma and self._is_free:
            fitted = list(with_async_copies(gemms, fitted))
        choices = [Choice((instance,), algorithm) for instance in fitted]
        choices = [choice for choice in choices if bool(choice.instance.halo) >= bool(self.asked.instance.halo)]
        first = choices[0].instance if choices else replace(instances[0], halo=True)
        arranged(gemms, algorithm, first, tma)  # refuses what no tile can mend
        return choices

    def _for_each_gemm(self, batches: Sequence[GemmBatch], algorithm: Algorithm) -> Iterator[Choice]:
        """Every GEMM on its best instance, then every one on its second best, and so on."""
        if not batches:
            yield replace(self.asked, algorithm=algorithm)
        for instances in zip(*(self._applicable(gemms, algorithm) for gemms in batches), strict=False):
            yield Choice(instances, algorithm)

    def _applicable(self, gemms: GemmBatch, algorithm: Algorithm) -> Iterator[Instance]:
        def cost(choice: Choice) -> float:
            return gemm_cost(gemms, algorithm, choice.instance, self._target)

        for tma in (True, False):
            found = []
            with suppress(InputError):
                found = self._candidates(gemms, algorithm, tma)
            for choice in self._in_order(found, cost):
                try:
                    yield plan_for(gemms, algorithm, choice.instance, self._target).instance
                except InputError as refusal:
                    self.refusals.append(refusal)

    def _in_order(self, choices: Iterable[Choice], cost: Callable[[Choice], float]) -> Iterator[Choice]:
        """Ranked before the options are applied, so that with a given tile the name still belongs to a similar one."""
        tile = self.asked.instance.tile if "tile" in self._options else None
        return self._accepted(
            sorted(choices, key=lambda choice: (tile not in (None, choice.instance.tile), cost(choice)))
        )

    def _accepted(self, choices: Iterable[Choice]) -> Iterator[Choice]:
        return (with_options(choice, self._options) for choice in choices if self._accepts(choice))

    def _accepts(self, choice: Choice) -> bool:
        return accepts(choice, self._problem, self._options)

    def _narrowed(self, algorithm: Algorithm) -> Algorithm:
        asked = {key: value for key, value in vars(self.asked.algorithm).items() if key in self._options}
        changed = {key: value for key, value in asked.items() if value or getattr(algorithm, key)}
        return replace(algorithm, **changed)
