import json
import re
from xml.etree import ElementTree

import pytest

from tests.cli.invoking import invoke


def reports(capsys, *words):
    status, out, err = invoke(capsys, "banks", "--target", "gfx942", "--json", *words)
    assert status == 0, err
    return [json.loads(line) for line in out.splitlines()]


def test_cks_layouts_side_by_side(capsys):
    status, out, _ = invoke(capsys, "banks", "--target", "gfx942", "--compare", "ck_*")
    rows = {cells[0]: cells[1:] for cells in (re.split(r"  +", line) for line in out.splitlines())}
    assert status == 0
    assert rows["on gfx942"] == ["ck_packed", "ck_row_padding", "ck_k1_2", "ck_period_padding"]
    assert rows["A write"] == ["ds_write_b64 16x", "ds_write_b64 16x", "ds_write_b128 2x", "ds_write_b64 1x"]
    assert rows["B write"] == ["ds_write_b32 32x", "ds_write_b32 16x", "ds_write_b128 2x", "ds_write_b32 2x"]


def test_a_conflict_is_mapped_unasked(capsys):
    _, out, _ = invoke(capsys, "banks", "--target", "gfx942", "--instance", "ck_period_padding", "--graph")
    assert re.search(r"^0-31 +0 +\. +1 +\. .*\n +conflict +16 +\. +17 ", out, re.MULTILINE)
    assert "lanes 0,16 meet on bank 0" in out
    assert out.count("the worst wave") == 1
    assert "(k: 32) -> (k0: 4, k1: 8)" in out


def test_json_names_the_lanes_that_meet(capsys):
    [report] = reports(capsys, "--instance", "ck_period_padding", "--graph", "--trace")
    assert report["accesses"][2]["meetings"][0] == {"group": 0, "bank": 0, "lanes": [0, 16], "ways": 2}
    assert report["traced"] == report["predicted"]
    assert report["traced"]["ds_write_b32"]["conflict_cycles"] > 0
    assert report["graphs"]["B in LDS"]["nodes"]["memory"]["kind"] == "memory"


def test_flags_apply_to_the_usual_problem(capsys):
    [report] = reports(capsys, "--direction", "data", "--dtype", "bf16")
    assert (report["direction"], report["name"][:4]) == ("backward_data", "bf16")


def test_pictures(capsys, tmp_path):
    pytest.importorskip("matplotlib")
    maps, graph = tmp_path / "new" / "maps.svg", tmp_path / "graph.PNG"
    reports(capsys, "--instance", "ck_packed", "--map", "b_write", "--plot", maps, "--plot-graph", graph)
    titles = [text for text in ElementTree.parse(maps).getroot().itertext() if "ds_" in text]
    assert titles == ["B write: ds_write_b32, 32x"]
    assert graph.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--map", "a_wirte"], "did you mean a_write"),
        (["--compare", "ck_pakced"], "did you mean ck_packed"),
        (["--plot", "maps.jpg"], "must end in .svg or .png"),
        (["--set", "a.k1=3"], "k1 = 3 is impossible"),
        (["--target", "sm_90", "--trace"], "only AMD machine code"),
    ],
)
def test_bad_input(capsys, words, message):
    status, _, err = invoke(capsys, "banks", *words)
    assert status == 2
    assert message in err


def test_the_gemm_of_a_default_that_packs_and_copies_is_the_one_shown(capsys):
    layer = "--input", "32,64,56,56", "--weight", "64,64,3,3", "--layout", "nchw", "--direction", "data"
    [report] = reports(capsys, "--target", "sm_90", *layer)
    assert report["instance"].startswith("tma_")
    assert report["lds_bytes"] > 48 * 1024


def test_tma_stores_read_no_patch_with_threads(capsys):
    layer = "--input", "2,64,8,8", "--weight", "64,64,1,1", "--direction", "data", "--set", "c.tma=1"
    [report] = reports(capsys, "--target", "sm_90", *layer)
    assert [one["name"] for one in report["accesses"]] == ["epilogue write"]
