"""Runs a kernel on both kinds of data and judges what it returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from ckgen.checking import scans
from ckgen.checking.arrays import Array, Bytes, view
from ckgen.checking.checksum import Checksums
from ckgen.checking.contraction import Contraction
from ckgen.checking.data import Data, Kind, make_data
from ckgen.checking.memory import require_memory
from ckgen.checking.values import Values, sample_grid
from ckgen.checking.verdict import Fault, Method, Verdict
from ckgen.errors import InputError

Run = Callable[[dict[str, Bytes]], Bytes]
"""Takes the bytes of every tensor, the result's too, runs the kernel, and returns the result's bytes."""

FULL_PRODUCTS = 1 << 30
FULL_ELEMENTS = 1 << 22


class Checker:
    """Checks any number of kernels for one problem. Data and references are made once, when first needed."""

    def __init__(self, problem: Contraction, *, method: Method | None = None, seed: int = 0) -> None:
        size = problem.tensors[problem.result].size
        small = size <= FULL_ELEMENTS and size * problem.terms <= FULL_PRODUCTS
        self.problem = problem
        self.method = method or (Method.FULL if small else Method.SAMPLED)
        self._seed = seed
        self._trials: dict[Kind, _Trial] = {}

    def buffers(self, kind: Kind = Kind.REALS) -> dict[str, Bytes]:
        """The read-only bytes that `run` gets.

        An operand is the same object every time, so its upload can be cached. The result is a new object, because it
        must be uploaded before every run.
        """
        buffers = dict(self._trial(kind).data.buffers)
        buffers[self.problem.result] = buffers[self.problem.result].view()
        return buffers

    def check(self, run: Run) -> Verdict:
        """Calls `run` once for each kind of data, and stops at the first fault."""
        for kind in Kind:
            if fault := self._trial(kind).judge(run(self.buffers(kind))):
                return Verdict(False, f"{fault.cause} ({kind})", fault.coordinate, self.method)
        size = self.problem.tensors[self.problem.result].size
        message = f"all {size:,} elements are right on integer and real data"
        if self.method is Method.SAMPLED:
            samples = self._trial(Kind.REALS).values.count
            message = (
                f"checksums of all {size:,} elements are right on integer data, and {samples:,} samples on real data"
            )
        return Verdict(True, message, None, self.method)

    def _trial(self, kind: Kind) -> _Trial:
        if kind not in self._trials:
            require_memory(self.problem)
            other = next((trial.data for trial in self._trials.values()), None)
            data = make_data(self.problem, kind, self._seed, other)
            self._trials[kind] = _Trial(self.problem, data, self.method, self._seed)
        return self._trials[kind]


class _Trial:
    """One kind of data and its references."""

    def __init__(self, problem: Contraction, data: Data, method: Method, seed: int) -> None:
        self.problem, self.data = problem, data
        self.tensors = {name: self._split(name, buffer) for name, buffer in self.data.buffers.items()}
        self.random = np.random.default_rng([seed, list(Kind).index(data.kind), 1])
        self.sampled = method is Method.SAMPLED and self.tensors[problem.result].size > 0
        self.summed = self.sampled and data.kind is Kind.INTEGERS
        if self.summed and not self.data.separable:
            raise InputError(
                f"alpha {problem.alpha:g} and beta {problem.beta:g} are too extreme for checksums in "
                f"{problem.tensors[problem.result].dtype}; check with values nearer 1, or a smaller batch"
            )

    @cached_property
    def values(self) -> Values:
        grid = sample_grid(self.problem, self.random) if self.sampled else {}
        return Values(self.problem, self.data, self.tensors, grid)

    @cached_property
    def checksums(self) -> Checksums:
        return Checksums(self.problem, self.data, self.tensors, self.random)

    def judge(self, returned: Bytes) -> Fault | None:
        name = self.problem.result
        tensor = self.problem.tensors[name]
        buffer = np.ascontiguousarray(returned).reshape(-1).view(np.uint8)
        if buffer.size != tensor.span_bytes:
            return Fault(f"the run returned {buffer.size:,} bytes, but {name} spans {tensor.span_bytes:,}")
        if fault := scans.written_gaps(name, tensor, buffer) or scans.not_finite(name, tensor, buffer):
            return fault
        result = self._split(name, buffer)
        fault = self.values.compare(result)
        if fault and scans.all_zeros(result):
            return replace(fault, cause=f"the result is all zeros: {fault.cause}")
        return fault or (self._checksum_fault(result) if self.summed else None)

    def _checksum_fault(self, result: Array) -> Fault | None:
        if not (wrong := self.checksums.count_wrong(result)):
            return None
        cause = f"{wrong:,} of {self.checksums.count:,} checksums differ"
        grid = {axis: np.array([index]) for axis, index in self.checksums.locate(result).items()}
        found = Values(self.problem, self.data, self.tensors, grid).compare(result)
        return replace(found, cause=f"{cause}; {found.cause}") if found else Fault(cause)

    def _split(self, name: str, buffer: Bytes) -> Array:
        return view(buffer, self.problem.tensors[name]).reshape(tuple(self.problem.axes[name].values()))
