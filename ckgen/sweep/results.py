"""What a sweep found."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ckgen.analysis.accesses import LdsAccess
from ckgen.config.instance import Instance
from ckgen.operators.convolution.problem import Convolution
from ckgen.targets import Target


@dataclass(frozen=True)
class Candidate:
    """Cycles are modelled, for one K step of a workgroup. The fields from `loop_instructions` on need compiling."""

    instance: Instance
    accesses: tuple[LdsAccess, ...]
    load_cycles: int
    steps: int
    """Of all workgroups together, which makes different tiles comparable."""
    lds_bytes: int
    is_start: bool = False
    loop_instructions: int | None = None
    address_instructions: int | None = None
    registers: int | None = None
    scratch_bytes: int | None = None
    occupancy: int | None = None
    passed: bool | None = None
    message: str | None = None
    method: str | None = None
    device: str | None = None
    microseconds: float | None = None

    @property
    def lds_cycles(self) -> int:
        """Each instruction's issue or bank cycles, whichever are more."""
        return sum(access.cost for access in self.accesses)

    @property
    def issue_cycles(self) -> int:
        return sum(access.issue_cycles for access in self.accesses)

    @property
    def bank_cycles(self) -> int:
        return sum(access.cycles for access in self.accesses)

    @property
    def conflict_cycles(self) -> int:
        return sum(access.conflict_cycles for access in self.accesses)

    @property
    def rank(self) -> tuple[float, ...]:
        return (
            {True: 0, None: 1, False: 2}[self.passed],
            self.microseconds or math.inf,
            bool(self.scratch_bytes),
            self.steps * (self.lds_cycles + self.load_cycles),
            self.steps * self.conflict_cycles,
            self.steps * (self.loop_instructions or 0),
            -(self.occupancy or 0),
            self.lds_bytes,
            self.registers or 0,
        )


@dataclass(frozen=True)
class Refusal:
    what: str
    """`A` or `B` for an operand's choices, `shared` for combinations of the other options, or `candidate`."""
    count: int
    reason: str
    """The first of its kind."""


@dataclass(frozen=True)
class Sweep:
    problem: Convolution
    target: Target
    candidates: tuple[Candidate, ...]
    """The few that are worth showing, best first."""
    valid: int
    """All candidates: pairs of a choice for A and one for B that fit in LDS together."""
    scored: tuple[int, int]
    """Valid choices for A and for B."""
    refusals: tuple[Refusal, ...]
    scoring_seconds: float
    checked_batch: int
    resumed_jobs: int

    @property
    def winner(self) -> Candidate | None:
        """The best that passed its check; if none was compiled, the best by the model."""
        if self.candidates and (self.candidates[0].passed or all(one.passed is None for one in self.candidates)):
            return self.candidates[0]
        return None
