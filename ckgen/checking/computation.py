"""Checking an operator that is no single sum of products: every element of every result, against its reference."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import numpy as np

from ckgen.checking import scans
from ckgen.checking.arrays import Array, Bytes, view, widen
from ckgen.checking.bounds import ulp
from ckgen.checking.data import Kind, draw_around, poisoned
from ckgen.checking.estimates import Estimate
from ckgen.checking.verdict import Fault
from ckgen.dtypes import TensorType


@runtime_checkable
class Computation(Protocol):
    @property
    def tensors(self) -> Mapping[str, TensorType]: ...

    @property
    def operands(self) -> tuple[str, ...]:
        """Those whose old values are read. A result that is accumulated is among them."""

    @property
    def results(self) -> tuple[str, ...]: ...

    def data_range(self, name: str) -> tuple[float, float]:
        """The centre and radius of an operand's test values."""

    def sharpen(self, name: str, values: Array) -> None:
        """May change them."""

    def reference(self, operands: Mapping[str, Array], computed: Mapping[str, Array]) -> Mapping[str, Estimate]:
        """Where one result is made from another, it starts from the `computed` one, so that errors do not pile up."""


class ComputationTrial:
    """One kind of data."""

    def __init__(self, problem: Computation, kind: Kind, seed: int) -> None:
        random = np.random.default_rng([seed, list(Kind).index(kind)])
        self._problem = problem
        self.buffers = {
            name: draw_around(tensor, kind, *problem.data_range(name), random, is_result=name in problem.results)
            if name in problem.operands
            else poisoned(tensor)
            for name, tensor in problem.tensors.items()
        }
        for name in problem.operands:
            problem.sharpen(name, view(self.buffers[name], problem.tensors[name]))

    def judge(self, returned: Mapping[str, Bytes]) -> Fault | None:
        problem, tensors = self._problem, self._problem.tensors
        for name in problem.results:
            if fault := scans.spoiled(name, tensors[name], returned[name]):
                return fault
        computed = {name: view(returned[name], tensors[name]) for name in problem.results}
        operands = {name: view(self.buffers[name], tensors[name]) for name in problem.operands}
        references = problem.reference(operands, computed)
        for name in problem.results:
            got, expected = widen(computed[name]), references[name]
            bound = expected.error + ulp(expected.value, tensors[name].dtype)
            if (wrong := ~(abs(got - expected.value) <= bound)).any():
                first = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
                return Fault(
                    f"wrong value in {np.count_nonzero(wrong):,} of {wrong.size:,} elements, first at "
                    f"{name}{list(first)}: got {got[first]:.9g}, expected {expected.value[first]:.9g}, "
                    f"bound {bound[first]:.3g}",
                    first,
                )
        return None
