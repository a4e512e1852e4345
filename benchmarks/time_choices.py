"""Times the default choice of each convolution, and others, in one pass that keeps all cores compiling. Needs a GPU.

    python benchmarks/time_choices.py shapes.txt --likeliest 6 --others 10 -o times.jsonl    # for the cost model
    python benchmarks/time_choices.py shapes.txt --peer -o times.jsonl                       # untuned, beside cuDNN
    python benchmarks/time_choices.py shapes.txt --peer --tuned -o times.jsonl               # shipped choices first

Before it is timed, a choice must overwrite a result of NaN with the peer's result, within rounding; without --peer,
with the first choice's. That takes a hundredth of the time of `ckgen bench`, whose check is the stricter one.
"""

import argparse
import faulthandler
import itertools
import json
import math
import multiprocessing
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ckgen.codegen.solution import Solution, solve
from ckgen.config.instance import Choice
from ckgen.config.options import as_words, with_options
from ckgen.devices import open_gpu, target_for
from ckgen.errors import InputError
from ckgen.inputs import driver_line, read_problems
from ckgen.launch.executable import Executable, compile_solution
from ckgen.operators.convolution.problem import Convolution
from ckgen.search.cost import cost_of
from ckgen.search.parallel import cores
from ckgen.search.ranking import applies, ranked_choices
from ckgen.search.tiles import uses_tma
from ckgen.search.tuning.candidates import as_shipped, variants_of
from ckgen.targets import Target
from ckgen.timing import Bench, floor_microseconds
from ckgen.timing.benchmark import contender
from ckgen.timing.peers import best_engines, import_torch, peer_call
from ckgen.timing.roofline import Ceilings
from ckgen.toolchain import Binary

TOLERANCE = 2**-6
"""Of the largest result. Both sides round to as few as 8 bits."""
HOPELESS, MOST_RANKED = 2.0, 120
STUCK_SECONDS = 25


@dataclass(frozen=True)
class Job:
    problem: Convolution
    likeliest: int = 1
    others: int = 0
    peer: bool = False
    tuned: bool = False
    given: tuple[Choice, ...] = ()
    """In place of those that the ranking gives."""


def choices_for(job: Job, target: Target) -> Iterator[Choice]:
    """The likeliest, the best of each kind of kernel, and then random ones, some with an option changed."""
    ranked = ranked_choices(job.problem, target, tuned=job.tuned)
    if job.given or not job.others:
        yield from job.given or ranked
        return
    chance, kinds = random.Random(driver_line(job.problem)), {}
    usable = (choice for choice in ranked if not choice.algorithm.direct and applies(job.problem, target, choice))
    choices = list(itertools.islice(usable, MOST_RANKED))
    yield from choices[: job.likeliest]
    for choice in choices:
        kinds.setdefault((choice.algorithm, uses_tma(choice.instance), choice.instance.halo), choice)
    yield from list(kinds.values())[: job.others // 2]
    least = min(costs := [cost_of(job.problem, target, choice) for choice in choices])
    hopeful = [choice for choice, cost in zip(choices, costs, strict=True) if cost <= HOPELESS * least + 3]
    for choice in chance.sample(hopeful, len(hopeful)):
        yield choice
        if chance.random() < 0.6:
            base = chance.choice(choices[:3])
            yield with_options(base, chance.choice(variants_of(job.problem, base, target, True) or [{}]))


def compiled(job: Job, target: Target) -> list[tuple[Solution, Binary]]:
    found: dict[Choice, tuple[Solution, Binary]] = {}
    for choice in choices_for(job, target):
        if choice not in found:
            with suppress(InputError):
                solution = solve(job.problem, target, choice)
                found[choice] = solution.only_launches(), compile_solution(solution)
        if len(found) == job.likeliest + job.others:
            break
    return list(found.values())


def timed(job: Job, built: Sequence[tuple[Solution, Binary]]) -> dict[str, Any]:
    torch, problem, gpu = import_torch(), job.problem, open_gpu(built[0][1].target)
    bench = Bench(problem)
    tensors, result = bench.sets[0], problem.results[0]
    workspace = torch.empty(max(solution.workspace_bytes for solution, _ in built), dtype=torch.uint8, device="cuda")
    expected, contenders, rows = None, {}, []
    if job.peer:
        with best_engines(problem):
            expected = peer_call(problem, tensors)()[result].float()
    faulthandler.dump_traceback_later(STUCK_SECONDS, exit=True)  # Only now: the peer's search can take longer.
    for number, (solution, binary) in enumerate(built):
        run = contender(Executable(solution, binary, gpu), workspace.data_ptr())
        tensors[result].fill_(math.nan)
        run({name: tensor.data_ptr() for name, tensor in tensors.items()}, torch.cuda.current_stream().cuda_stream)
        expected = tensors[result].to(torch.float32, copy=True) if expected is None else expected
        error = float((tensors[result] - expected).abs().max() / expected.abs().max())
        instance, options = as_shipped(solution.choice)
        rows.append({"instance": instance, "options": as_words(options), "error": error})
        if error <= TOLERANCE:
            contenders[str(number)] = run
    times = bench.compare(contenders, rounds=2, replays=3 if job.peer else 2, peer=job.peer)
    faulthandler.cancel_dump_traceback_later()
    return {
        "device": gpu.name,
        "floor_us": floor_microseconds(problem, Ceilings.of(built[0][0].target, gpu.name)),
        "peer_us": times.get(bench.peer),
        "choices": [row | {"us": times.get(str(number))} for number, row in enumerate(rows)],
    }


def _job_and_kernels(work: tuple[Job, Target]) -> tuple[Job, list[tuple[Solution, Binary]] | str]:
    try:
        return work[0], compiled(*work)
    except Exception as error:
        return work[0], repr(error)


def _warm_up() -> None:
    import_torch().zeros(1, device="cuda")


def run(jobs: Sequence[Job], seconds: float) -> Iterator[dict[str, Any]]:
    """A kernel's fault spoils its process, so timing has one of its own, which is then replaced."""
    deadline, spawn, target = time.monotonic() + seconds, multiprocessing.get_context("spawn"), target_for(None)
    timer = ProcessPoolExecutor(1, spawn)
    timer.submit(_warm_up)
    with spawn.Pool(max(1, cores() - 1)) as pool:
        results = pool.imap(_job_and_kernels, zip(jobs, itertools.repeat(target)))
        with suppress(StopIteration, multiprocessing.TimeoutError):
            while (left := deadline - time.monotonic()) > 0:
                job, built = results.next(left)
                row: dict[str, Any] = {"line": driver_line(job.problem.without_epilogue()), "name": job.problem.name}
                row["direction"] = job.problem.direction
                try:
                    row |= {"failed": built} if isinstance(built, str) else timer.submit(timed, job, built).result()
                except Exception as error:
                    row["failed"] = repr(error)
                    if isinstance(error, BrokenExecutor) or "CUDA" in repr(error):
                        timer = ProcessPoolExecutor(1, spawn)
                yield row
    timer.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--likeliest", type=int, default=1)
    parser.add_argument("--others", type=int, default=0)
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--tuned", action="store_true")
    parser.add_argument("--seconds", type=float, default=3600)
    given = parser.parse_args()
    problems = [case.problem for case in read_problems(given.files).cases]
    jobs = [Job(problem, given.likeliest, given.others, given.peer, given.tuned) for problem in problems]
    ratios, failures = [], 0
    with given.output.open("w") as output:
        for row in run(jobs, given.seconds):
            print(json.dumps(row), file=output, flush=True)
            if "failed" in row or not all(choice["us"] for choice in row["choices"]):
                failures += 1
            elif given.peer:
                ratios.append(row["peer_us"] / row["choices"][0]["us"])
    print(f"{failures} of {len(jobs)} cases failed")
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"the peer's time over ckgen's in {len(ratios)} cases: mean {mean:.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
