"""Runs docs/tutorial-layouts.md. To renew its pictures, copy them from this test's temporary folder."""

import csv
import re
import shlex
from pathlib import Path

import pytest

from ckgen.devices import present_gpus
from tests.cli.invoking import invoke

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "tutorial-layouts.md").read_text()


def assert_shown_in_order(shown, output):
    lines = (" ".join(line.split()) for line in output.splitlines())
    for line in shown:
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        assert any(re.fullmatch(pattern, printed) for printed in lines), f"{line!r} is not in:\n{output}"


def test_the_commands_print_what_the_page_shows(capsys, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    if any(gpu.target == "gfx942" for gpu in present_gpus()):
        pytest.skip("with a gfx942 GPU the sweep ranks by measured time")
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"`(\w+\.toml)`:\n\n```toml\n(.*?)```", PAGE, re.DOTALL):
        Path(name).write_text(text)
    commands = re.findall(r"^\$ ckgen (.*)\n((?:[^$`\n].*\n)+)", PAGE, re.MULTILINE)
    assert len(commands) == PAGE.count("$ ckgen") == 6
    for command, shown in commands:
        result = invoke(capsys, *shlex.split(command))
        assert result.status == 0, result.err
        assert_shown_in_order(shown.splitlines(), result.out)

    pictures = sorted(re.findall(r"\]\(images/(.*)\)", PAGE))
    assert pictures == sorted(path.name for path in tmp_path.glob("*.png"))
    assert all((DOCS / "images" / name).is_file() for name in pictures)

    winner, *others = csv.DictReader(Path("sweep.csv").read_text().splitlines())
    (padded,) = [row for row in others if row["is_start"] == "True"]
    most_added = int(re.search(r"at most (\d+)\s+instructions longer", PAGE)[1])
    assert int(winner["loop_instructions"]) <= int(padded["loop_instructions"]) + most_added
    tied = [int(row["loop_instructions"]) for row in others if row["lds_cycles"] == winner["lds_cycles"]]
    assert min(tied) > int(winner["loop_instructions"])
