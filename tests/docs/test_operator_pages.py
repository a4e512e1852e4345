"""The examples on the pages about operators do what the text says."""

import shlex
import sys
from types import ModuleType

import pytest

from ckgen.inputs.operations import OPERATIONS
from tests.cli.invoking import invoke
from tests.docs.pages import blocks


def test_the_functions():
    names = {}
    for block in blocks("docs/operators.md", "python"):
        exec(block, names)
    assert names["dweights"].shape == (names["net"].weight_count,)


@pytest.mark.parametrize(("change", "status"), [(("", ""), 0), (("square + 1e-6)", "square + 0.01)"), 1)])
def test_adding_an_operator(capsys, monkeypatch, change, status):
    [source], [command] = (blocks("docs/adding-an-operator.md", language) for language in ("python", "sh"))
    monkeypatch.setitem(sys.modules, "rms_norm", module := ModuleType("rms_norm"))
    exec(source.replace(*change), vars(module))
    monkeypatch.setitem(OPERATIONS, "rms_norm", module.RmsNorm)
    assert invoke(capsys, *shlex.split(command)[1:]).status == status
