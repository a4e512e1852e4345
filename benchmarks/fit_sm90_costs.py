"""Fits the constants of sm_90's cost model to the timings in sm90_timings.csv.gz, and prints them. Needs no GPU.

    python benchmarks/fit_sm90_costs.py
    python benchmarks/fit_sm90_costs.py --add times.jsonl    # from time_choices.py
    python benchmarks/fit_sm90_costs.py --recount            # after a change to what the model counts

A row is a card, a problem, a choice and its time, and then what the model counts of them, which spares a fit the
planning. The fit is by least squares on logarithms, with each card's own memory rate. It cares most for a problem's
fastest choices, and for how those differ.
"""

import argparse
import csv
import functools
import gzip
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import astuple, fields, replace
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from ckgen.codegen.arranging import arranged
from ckgen.codegen.solution import listed_steps
from ckgen.config.instance_files import shipped_instances
from ckgen.config.options import parse_settings, with_options
from ckgen.inputs import read_problems
from ckgen.search.hopper_cost import Constants, Staging, copy_microseconds, gemm_microseconds
from ckgen.search.hopper_work import CopyWork, GemmWork, copy_work, gemm_work
from ckgen.search.tiles import uses_tma
from ckgen.targets import TARGETS
from ckgen.targets.hopper import MEMORY_RATES

Row = dict[str, str]

TIMINGS = Path(__file__).with_name("sm90_timings.csv.gz")
TARGET = TARGETS["sm_90"]
MEASURED = ("card", "line", "instance", "options", "microseconds")
STAGING = Staging(1, 1, 1, load=3, loaded_line=0.3, latency=600, step_overlap=2, exposure=0.3, store=5, stored_line=1)
START = Constants(
    *[STAGING] * 3,
    **dict.fromkeys((field.name for field in fields(Constants)[3:]), 1.0)
    | {
        "spill": 3,
        "gapped_load": 3,
        "ragged_store": 3,
        "tail": 0.5,
        "tma_byte": 0.01,
        "first_byte": 0.01,
        "epilogue_hiding": 0.3,
        "imbalance": 0.5,
    }
    | {"split_sector_bytes": 32, "l2_share": 0.3, "memory_overlap": 2, "copy_access": 4, "gapped_access": 4},
)
SHARED_ERROR = 0.75
"""How much of the error that all of a problem's choices share is forgiven, as it changes no choice."""
PULL_TO_START, OUTLIER = 0.03, 0.05
FOLDS = 4


@functools.cache
def problem_of(line: str):
    return read_problems([line]).cases[0].problem


def counted(row: Row) -> Row:
    """The row's measurement, with what today's model counts of it."""
    choice = with_options(shipped_instances()[row["instance"]].choice, parse_settings(row["options"].split()))
    steps, tma = listed_steps(problem_of(row["line"]), TARGET, choice.algorithm), uses_tma(choice.instance)
    work = gemm_work(arranged(steps.batches[0], choice.algorithm, choice.instance, tma), choice.instance, TARGET, tma)
    counts = vars(work) | vars(copy_work(steps.copies, TARGET))
    return {key: row[key] for key in MEASURED} | {key: f"{count:.4g}" for key, count in counts.items()}


def read_timings() -> list[Row]:
    return list(csv.DictReader(io.StringIO(gzip.decompress(TIMINGS.read_bytes()).decode()))) if TIMINGS.exists() else []


def write_timings(rows: Sequence[Row]) -> None:
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    TIMINGS.write_bytes(gzip.compress(text.getvalue().encode(), mtime=0))


def timed_gemms(path: Path) -> Iterator[Row]:
    for case in map(json.loads, path.read_text().splitlines()):
        for choice in case.get("choices", ()):
            if choice["us"] and choice["instance"] != "direct":
                yield choice | {
                    "card": case["device"].split()[1],
                    "line": case["line"],
                    "microseconds": f"{choice['us']:.4g}",
                }


class Timings:
    def __init__(self, rows: Sequence[Row]) -> None:
        def column(name: str) -> np.ndarray:
            return np.array([float(row[name]) for row in rows])

        self.gemms, self.copies = (kind(*(column(f.name) for f in fields(kind))) for kind in (GemmWork, CopyWork))
        self.times = column("microseconds")
        self.problems = np.unique([row["card"] + row["line"] for row in rows], return_inverse=True)[1]
        memory = replace(TARGET.rates.memory, bytes_per_second=np.array([MEMORY_RATES[row["card"]] for row in rows]))
        self.target = replace(TARGET, rates=replace(TARGET.rates, memory=memory))
        self.best = self.times[self.choices(self.times)]

    def modelled(self, constants: Constants) -> np.ndarray:
        copying = copy_microseconds(self.copies, self.target, constants)
        return gemm_microseconds(self.gemms, self.target, constants) + copying

    def choices(self, costs: np.ndarray) -> np.ndarray:
        """The row that is cheapest for each problem."""
        order = np.lexsort((costs, self.problems))
        return order[np.unique(self.problems[order], return_index=True)[1]]

    def losses(self, constants: Constants) -> np.ndarray:
        """For each problem, the time of the model's choice over that of the fastest that was timed."""
        return self.times[self.choices(self.modelled(constants))] / self.best

    def fit(self, used: np.ndarray | bool = True) -> Constants:
        weights = used * self.best[self.problems] / self.times
        start = np.log(flattened(START))

        def constants(logarithms: np.ndarray) -> Constants:
            values, count = np.exp(logarithms).tolist(), len(fields(Staging))
            return Constants(*(Staging(*values[n * count :][:count]) for n in range(3)), *values[3 * count :])

        def residuals(logarithms: np.ndarray) -> np.ndarray:
            errors = np.log(self.modelled(constants(logarithms)) / self.times)
            shared = np.bincount(self.problems, errors * weights) / (np.bincount(self.problems, weights) + 1e-9)
            own = (errors - SHARED_ERROR * shared[self.problems]) * weights
            return np.concatenate([own, PULL_TO_START * (logarithms - start)])

        found = least_squares(residuals, start, bounds=(start - 5, start + 2.3), loss="soft_l1", f_scale=OUTLIER)
        return constants(found.x)


def flattened(constants: Constants) -> np.ndarray:
    return np.hstack(astuple(constants))


def as_source(value: Constants | Staging | float) -> str:
    if isinstance(value, float):
        return f"{float(f'{value:.3g}')}"
    return f"{type(value).__name__}({', '.join(f'{name}={as_source(part)}' for name, part in vars(value).items())})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--add", type=Path, nargs="+", default=[])
    parser.add_argument("--recount", action="store_true")
    arguments, rows = parser.parse_args(), read_timings()
    if arguments.add or arguments.recount:
        write_timings(
            rows := list(map(counted, [*rows, *(row for path in arguments.add for row in timed_gemms(path))]))
        )
    timings = Timings(rows)
    print(f"FITTED = {as_source(fitted := timings.fit())}")
    held_out = np.concatenate(
        [timings.losses(timings.fit(timings.problems % FOLDS != fold))[fold::FOLDS] for fold in range(FOLDS)]
    )
    error = np.median(abs(timings.modelled(fitted) / timings.times - 1))
    print(f"{len(rows)} timings of {len(timings.best)} problems; the median error is {error:.1%}")
    for name, losses in (("fitted", timings.losses(fitted)), ("held out", held_out)):
        mean = np.exp(np.log(losses).mean()) - 1
        print(f"{name}: the choice loses {mean:.1%} on the fastest, and over 10% in {np.mean(losses > 1.1):.0%}")


if __name__ == "__main__":
    main()
