"""Packed sequences: the rows of one time step after those of the one before, longest sequence first."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ckgen.errors import InputError

MOST_ROWS = 2**30
"""Keeps a row, plus a tile's overhang, within the 32 bits of a launch's argument and of TMA's coordinates."""


class Rows(NamedTuple):
    offset: int
    batch: int

    @property
    def slice(self) -> slice:
        return slice(self.offset, self.offset + self.batch)


@dataclass(frozen=True)
class Sequences:
    batch_sizes: tuple[int, ...]

    def __post_init__(self) -> None:
        if not self.batch_sizes or min(self.batch_sizes) < 1:
            raise InputError("batch_sizes needs a time step or more, each with at least 1 sequence")
        if self.total > MOST_ROWS:
            raise InputError(f"batch_sizes add up to {self.total:,}, past the limit of {MOST_ROWS:,}; split the batch")
        for step, (before, after) in enumerate(itertools.pairwise(self.batch_sizes), 1):
            if after > before:
                raise InputError(
                    f"batch_sizes grows from {before} to {after} at step {step}; sort the sequences, longest first"
                )

    @property
    def steps(self) -> int:
        return len(self.batch_sizes)

    @property
    def batch(self) -> int:
        return self.batch_sizes[0]

    @property
    def total(self) -> int:
        return self._offsets[-1]

    def rows(self, step: int, direction: int = 0) -> Rows:
        """Direction 1 counts its steps from the end of time. A step out of range has no rows."""
        if not 0 <= step < self.steps:
            return Rows(0, 0)
        time = self.steps - 1 - step if direction else step
        return Rows(self._offsets[time], self.batch_sizes[time])

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *itertools.accumulate(self.batch_sizes)]
