"""Running the command line in this process."""

import sys
from typing import NamedTuple

import pytest

from ckgen.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


def invoke(capsys, *words):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["ckgen", *map(str, words)])
        main()
    return Result(stop.value.code or 0, *capsys.readouterr())
