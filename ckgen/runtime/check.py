"""Checking a solution on a device against the reference."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from ckgen.checking import Checker
from ckgen.errors import KernelFault
from ckgen.runtime.executable import Executable
from ckgen.runtime.host_run import HostRunner
from ckgen.runtime.placement import workgroups_at


@dataclass(frozen=True)
class Outcome:
    passed: bool
    message: str
    method: str


def check(executable: Executable, checker: Checker, runner: HostRunner) -> Outcome:
    try:
        verdict = checker.check(functools.partial(runner.run, executable))
    except KernelFault as fault:
        return Outcome(False, str(fault), checker.method)
    message = verdict.message
    if verdict.coordinate is not None:
        first, *others = workgroups_at(executable.solution, verdict.coordinate)
        message += f"; computed by workgroup {first}" + (f" and {len(others)} more, which split K" if others else "")
    return Outcome(verdict.passed, message, verdict.method)
