"""The command line. Exit status: 0 if all went well, 1 if a check failed, 2 for bad input."""

from __future__ import annotations

import importlib
import sys
from typing import Annotated

import typer

from ckgen.cli.report import BAD_INPUT, complain
from ckgen.errors import CkgenError

_MODULES = {name: name for name in ("check", "generate", "banks", "sweep", "inspect", "tune", "bench")}
_MODULES |= {"instances": "listings", "doctor": "listings"}


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"ckgen {version('ckgen')}")
        raise typer.Exit


def _ckgen(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Generate convolution kernels from Python tile programs, compile them, and check them against numpy."""


def main() -> None:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_ckgen)
    # Importing every command would take as long as compiling a kernel.
    for name in [word for word in sys.argv[1:2] if word in _MODULES] or _MODULES:
        app.command()(getattr(importlib.import_module(f"ckgen.cli.{_MODULES[name]}"), name))
    try:
        app(prog_name="ckgen")
    except CkgenError as error:
        complain(str(error))
        raise SystemExit(BAD_INPUT) from None
