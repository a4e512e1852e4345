"""`ckgen generate`"""

from __future__ import annotations

import json
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ckgen.cli.options import Json, Work, takes_work
from ckgen.cli.report import about, complain, describe, with_progress
from ckgen.config.instance_files import shipped_instances
from ckgen.config.options import with_options
from ckgen.dtypes import FP16
from ckgen.emit.text import print_ir
from ckgen.errors import InputError
from ckgen.inputs import Case
from ckgen.operators.convolution.problem import Convolution, Direction, Window
from ckgen.runtime.executable import compile_solution
from ckgen.runtime.request import Request
from ckgen.runtime.solution import Solution


@takes_work(needs_problem=False)
def generate(
    work: Work,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write into.")],
    ir: Annotated[bool, typer.Option("--ir", help="Also write the traced IR.")] = False,
    assembly: Annotated[bool, typer.Option("--assembly", "--asm", help="Also write the AMD listing, or PTX.")] = False,
    code_object: Annotated[bool, typer.Option("--code-object", help="Also write the .hsaco or .cubin.")] = False,
    as_json: Json = False,
) -> None:
    """Write each case's HIP source. With no problem, write the fp16 backward weight that takes shapes at run time."""
    pairs = work.pairs or [(_any_backward_weight(), request) for request in _run_time_requests(work.requests)]
    refused = False
    for case, request in with_progress(pairs, len(pairs), "generating"):
        try:
            solution = request.solve(case.problem)
        except InputError as error:
            complain(about(case, error))
            refused = True
            continue
        files = {"hip": solution.source.encode()} | ({"ir": print_ir(solution.program).encode()} if ir else {})
        if assembly or code_object:
            binary, is_amd = compile_solution(solution, request.compiler), request.target.is_amd
            files |= {"s" if is_amd else "ptx": binary.assembly.encode()} if assembly else {}
            files |= {"hsaco" if is_amd else "cubin": binary.code} if code_object else {}
        paths = [str(_write(output / f"{_stem(solution)}.{suffix}", data)) for suffix, data in files.items()]
        print(json.dumps(describe(case, solution) | {"files": paths}) if as_json else "\n".join(paths), flush=True)
    work.finish(refused=refused)


def _stem(solution: Solution) -> str:
    """Ends in a digest, so that kernels which differ only in layout or options do not overwrite each other."""
    problem = solution.problem
    shape = problem.dtype.name if solution.program.shapes else problem.name
    digest = zlib.crc32(solution.source.encode())
    return f"{problem.direction}_{shape}_{solution.instance.name}_{solution.program.target}"[:200] + f"_{digest:08x}"


def _write(path: Path, data: bytes) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise InputError(
            f"cannot write into {path.parent}: {error.strerror}; give -o a folder that you can write"
        ) from None
    return path


def _run_time_requests(requests: list[Request]) -> list[Request]:
    if requests[0].instance is None:
        shipped = (entry.instance for entry in shipped_instances().values())
        requests = [replace(requests[0], instance=one) for one in shipped if one.shapes == "runtime"]
    for request in requests:
        assert request.instance is not None
        if with_options(request.instance, dict(request.options)).shapes != "runtime":
            raise InputError(
                f"instance {request.instance.name} is specialised to a shape, and no problem was given; "
                "name one, or add --set shapes=runtime"
            )
    return requests


def _any_backward_weight() -> Case:
    """A run-time-shaped kernel takes only the rank, type and direction from its problem."""
    window = Window((1, 1), (1, 1), (0, 0), (0, 0))
    problem = Convolution.packed(
        Direction.BACKWARD_WEIGHT,
        FP16,
        batch=1,
        in_channels=8,
        out_channels=8,
        image=(1, 1),
        taps=(1, 1),
        window=window,
    )
    return Case(problem, "run-time shapes")
