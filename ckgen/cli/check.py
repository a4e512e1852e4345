"""`ckgen check`"""

from __future__ import annotations

import json
import shlex
import sys
from typing import Any

from ckgen.checking import Checker
from ckgen.checking.memory import bytes_needed, machine_bytes
from ckgen.cli.options import Jobs, Json, Work, takes_work
from ckgen.cli.report import about, complain, describe, with_progress
from ckgen.devices import open_device
from ckgen.devices.base import OutOfMemoryError
from ckgen.errors import InputError
from ckgen.inputs import Case
from ckgen.runtime import check as checks
from ckgen.runtime.executable import Executable, compile_solution
from ckgen.runtime.host_run import HostRunner
from ckgen.runtime.parallel import cores, in_order
from ckgen.runtime.request import Request

_MOST_PROCESSES = 16


@takes_work()
def check(work: Work, as_json: Json = False, jobs: Jobs = None) -> None:
    """Generate, compile and run each case, and compare its result with a float64 reference."""
    pairs = work.pairs
    fitting = int(min(_MOST_PROCESSES, machine_bytes() / 2 / max(1, *(bytes_needed(c.problem) for c in work.cases))))
    passed = failed = refused = 0
    for report in with_progress(in_order(check_case, pairs, jobs or min(cores(), fitting)), len(pairs), "checking"):
        if isinstance(report, str):
            complain(report)
            refused += 1
            continue
        passed, failed = passed + report["passed"], failed + (not report["passed"])
        print(json.dumps(report) if as_json else as_lines(report), flush=True)
    if passed + failed:
        print(f"{passed} passed, {failed} failed" + f", {refused} refused" * bool(refused), file=sys.stderr)
    work.finish(failed=bool(failed), refused=bool(refused))


def check_case(pair: tuple[Case, Request]) -> dict[str, Any] | str:
    """The report, or why the case was refused."""
    case, request = pair
    try:
        solution = request.solve(case.problem)
        binary = compile_solution(solution, request.compiler)
        device = open_device(request.target.name)
        with HostRunner(device) as runner:
            outcome = checks.check(Executable(solution, binary, device), Checker(case.problem), runner)
    except (InputError, OutOfMemoryError) as error:
        return about(case, error)
    report = describe(case, solution) | {"device": device.name, **vars(outcome)}
    report["source"] = binary.source_path and str(binary.source_path)
    report["rerun"] = shlex.join(["ckgen", "check", report["problem"], *request.flags()])
    return report


def as_lines(report: dict[str, Any]) -> str:
    repeats = f" (asked for {report['repeats']} times)" if report["repeats"] > 1 else ""
    lines = [
        f"{'PASS' if report['passed'] else 'FAIL'} {report['direction']} {report['name']}{repeats}: "
        f"{report['instance']} for {report['target']} on {report['device']}",
        report["message"],
    ]
    lines += [f"source: {report['source']}"] if report["source"] else []
    lines += [] if report["passed"] else [f"rerun: {report['rerun']}"]
    return "\n     ".join(lines)
