"""What checking and timing a kernel give."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ckgen.checking.solutions import Check
from ckgen.checking.verdict import Verdict
from ckgen.codegen.solution import Solution
from ckgen.config.options import as_text, options_of, printable
from ckgen.devices.base import Gpu
from ckgen.inputs import Case, driver_line
from ckgen.reports import Report
from ckgen.timing.benchmark import Timing
from ckgen.timing.peers import peer_fields, peer_of
from ckgen.timing.roofline import Ceilings, floor_microseconds

_ROW = "{:<44} {:<16} {:<24} {:>7} {:>9} {:>9} {:>6} {:>9}"
TIMES_HEADING = _ROW.format("problem", "direction", "instance", "kernels", "ckgen", "peer", "ratio", "floor")


def describe(case: Case, solution: Solution) -> dict[str, Any]:
    """The fields that every command's JSON starts with."""
    return {
        "problem": driver_line(case.problem),
        "direction": str(case.problem.direction),
        "name": case.problem.name,
        "origin": case.origin,
        "repeats": case.repeats,
        "target": solution.target.name,
        "compute_units": solution.target.advertised_units,
        "instance": solution.choice.name if solution.has_options else "plain",
        "options": printable(options_of(solution.choice)) if solution.has_options else {},
    }


@dataclass(frozen=True, repr=False)
class Checked(Report, Check):
    """The outcome of `Kernel.check`. It is true if the kernel passed."""

    about: Mapping[str, Any]
    flags: tuple[str, ...]

    @property
    def rerun(self) -> str:
        """A command that repeats the check."""
        return shlex.join(["ckgen", "check", self.about["problem"], *self.flags])

    def as_json(self) -> dict[str, Any]:
        how = {
            "sampled": self.sampled,
            "changed_options": self.changed_options,
            "source": self.source and str(self.source),
        }
        return {**self.about, "device": self.device, **self.summary, **how, "rerun": self.rerun}

    def __str__(self) -> str:
        about = self.about
        repeats = f" (asked for {about['repeats']} times)" * (about["repeats"] > 1)
        lines = [
            f"{'PASS' if self.passed else 'FAIL'} {about['direction']} {about['name']}{repeats}: "
            f"{about['instance']} for {about['target']} on {self.device}",
            self.message,
        ]
        if self.changed_options:
            default, checked = (
                " ".join(f"--set {key}={as_text(values[which])}" for key, values in self.changed_options.items())
                for which in ("default", "checked")
            )
            lines.append(f"checked with {checked}, as one workgroup is too long to run here; to wait, add {default}")
        lines += [f"source: {self.source}"] if self.source else []
        return "\n     ".join(lines if self.passed else [*lines, f"rerun: {self.rerun}"])


@dataclass(frozen=True, repr=False)
class Timed(Report):
    """The outcome of `Kernel.bench`. A kernel that fails its check is not timed."""

    about: Mapping[str, Any]
    device: str
    verdict: Verdict
    launches: int
    microseconds: float | None
    peer: str
    peer_microseconds: float | None
    floor_microseconds: float | None
    timed_by: str | None
    why_no_peer: str | None

    @staticmethod
    def of(solution: Solution, about: Mapping[str, Any], gpu: Gpu, timing: Timing) -> Timed:
        problem, launches = solution.problem, len(solution.program.launches)
        floor = floor_microseconds(problem, Ceilings.of(solution.target, gpu.name))
        peer, found = peer_of(problem, solution.target.runtime), timing.comparison
        times = timing.microseconds, peer, found.peer_microseconds, floor
        return Timed(about, gpu.name, timing.verdict, launches, *times, found.timed_by, found.why_no_peer)

    @property
    def ratio(self) -> float | None:
        """The peer's time over ckgen's."""
        return self.microseconds and self.peer_microseconds and self.peer_microseconds / self.microseconds

    def as_json(self) -> dict[str, Any]:
        times = {
            "microseconds": self.microseconds,
            "timed_by": self.timed_by,
            "peer": self.peer,
            **peer_fields(self.peer, self.peer_microseconds),
            "why_no_peer": self.why_no_peer,
        }
        times |= {"ratio": self.ratio, "floor_microseconds": self.floor_microseconds}
        return {**self.about, "device": self.device, **self.verdict.summary, "kernels": self.launches, **times}

    @property
    def row(self) -> str:
        figures = (self.microseconds, 1), (self.peer_microseconds, 1), (self.ratio, 2), (self.floor_microseconds, 1)
        cells = ("-" if value is None else f"{value:.{digits}f}" for value, digits in figures)
        row = _ROW.format(*(self.about[key] for key in ("name", "direction", "instance")), self.launches, *cells)
        return row if self.verdict else f"{row}\n  FAIL: {self.verdict.message}"

    def __str__(self) -> str:
        return f"{TIMES_HEADING}\n{self.row}" + f"\n  no peer: {self.why_no_peer}" * bool(self.why_no_peer)
