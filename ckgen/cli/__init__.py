"""The command line. Exit status: 0 if all went well, 1 if a check failed, 2 for bad input."""

from __future__ import annotations

import importlib.metadata
from typing import Annotated

import typer

from ckgen.cli.banks import banks
from ckgen.cli.bench import bench
from ckgen.cli.check import check
from ckgen.cli.generate import generate
from ckgen.cli.inspect import inspect
from ckgen.cli.listings import doctor, instances
from ckgen.cli.report import BAD_INPUT, complain
from ckgen.cli.sweep import sweep
from ckgen.cli.tune import tune
from ckgen.errors import CkgenError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (check, generate, banks, sweep, inspect, tune, bench, instances, doctor):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ckgen {importlib.metadata.version('ckgen')}")
        raise typer.Exit


@app.callback()
def _ckgen(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Generate convolution kernels from Python tile programs, compile them, and check them against numpy."""


def main() -> None:
    try:
        app(prog_name="ckgen")
    except CkgenError as error:
        complain(str(error))
        raise SystemExit(BAD_INPUT) from None
