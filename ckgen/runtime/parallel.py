"""Running independent jobs on all cores."""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from ckgen.errors import UnavailableError

Job = TypeVar("Job")
Result = TypeVar("Result")

_BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(function: Callable[[Job], Result], jobs: Sequence[Job], processes: int) -> Iterator[Result]:
    """Like `map`. Workers are spawned, because a GPU's driver does not survive a fork."""
    processes = min(processes, len(jobs))
    if processes < 2:
        yield from map(function, jobs)
        return
    unset = [name for name in _BLAS_THREADS if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, str(max(1, cores() // processes))))
    # Ctrl-C reaches the workers too, and should end them without a traceback each.
    context, quiet = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_DFL)
    pool = ProcessPoolExecutor(processes, context, initializer=signal.signal, initargs=quiet)
    try:
        yield from pool.map(function, jobs)
    except BrokenProcessPool:
        raise UnavailableError("a worker process died, perhaps for lack of memory; try --jobs 1") from None
    finally:
        pool.shutdown(cancel_futures=True)
        for name in unset:
            del os.environ[name]
