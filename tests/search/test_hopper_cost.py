"""The constants of sm_90's cost model are what the committed script fits to the committed timings."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import ckgen
from ckgen.search.hopper_cost import FITTED

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "fit_sm90_costs.py"


@pytest.fixture(scope="module")
def script():
    pytest.importorskip("scipy")
    return runpy.run_path(str(SCRIPT))


def test_the_script_gives_the_constants(script):
    timings = script["Timings"](script["read_timings"]())
    np.testing.assert_allclose(script["flattened"](timings.fit()), script["flattened"](FITTED), rtol=0.02)
    assert np.exp(np.log(timings.losses(FITTED)).mean()) < 1.045


def test_the_stored_counts_are_todays(script):
    """If not, run the script with --recount."""
    for row in script["read_timings"]()[::199]:
        assert script["counted"](row) == row


def default_options(input, weight, direction, **keywords):
    layer = ckgen.convolution(input, weight, direction=direction, dtype="bf16", **keywords)
    options = ckgen.generate(layer, target="sm_90").options
    assert ckgen.generate(layer, target="sm_90", options=options).options == options
    return options


def test_pixels_lie_along_n_where_tiles_along_m_would_leave_multiprocessors_idle():
    options = default_options((16, 576, 16, 16), (2048, 576, 1, 1), "backward_data")
    assert (options["transpose"], options["tile"]) == (True, (192, 96, 64))


def test_a_tile_is_cut_to_the_filters_and_not_so_narrow_that_wgmma_waits_for_lds():
    options = default_options((112, 192, 35, 35), (224, 192, 3, 3), "forward", padding=1)
    assert options["tile"][1] in (112, 224)


def test_pairs_share_an_operand_where_l2_would_set_the_pace():
    assert "multicast" in default_options((144, 2048, 8, 8), (448, 2048, 1, 1), "backward_weight")
