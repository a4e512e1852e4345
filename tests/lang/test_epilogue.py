"""The shape of the patches through which results leave."""

from dataclasses import replace

import pytest

import ckgen
from ckgen.analysis.accesses import lds_accesses
from ckgen.operators.functions import BiasActivation


def channels_first(size, instance, **keywords):
    shapes = (2, 48, size, size), (72, 48, 1, 1)
    layer = ckgen.convolution(*shapes, direction="forward", layout="channels_first", **keywords)
    return ckgen.generate(
        layer, target="sm_90", instance=instance, options={"transpose": True, "relayout": "channels_last"}
    )


@pytest.mark.parametrize(
    ("size", "instance", "shape"),
    [
        (11, "tma_128x256", (8, 256)),
        (14, "tma_128x128_x2", (8, 128)),
        (11, "tma_192x192", (16, 64)),
        (12, "tma_128x256", (16, 64)),
    ],
)
def test_rows_that_start_within_a_sector_leave_in_long_stretches(size, instance, shape):
    kernel = channels_first(size, instance)
    epilogue = kernel._solution.plan.epilogue
    assert (epilogue.rows, epilogue.columns) == shape
    assert kernel.check().passed


def test_each_half_of_a_fragment_gets_its_own_rows_bias():
    assert channels_first(11, "tma_128x128_x2", epilogue=BiasActivation(bias=True)).check().passed


@pytest.mark.parametrize(
    ("direction", "keywords", "filters", "beta", "vector"),
    [
        ("backward_data", {"stride": 2}, 64, 0, 8),
        ("forward", {"epilogue": BiasActivation(bias=True)}, 76, 0, 4),
        ("forward", {}, 70, 0.5, 2),
    ],
)
def test_a_result_that_runs_along_m_turns_in_lds_without_conflicts(direction, keywords, filters, beta, vector):
    layer = ckgen.convolution((2, 72, 9, 7), (filters, 72, 1, 1), direction=direction, **keywords)
    layer = replace(layer, beta=beta)
    kernel = ckgen.generate(layer, target="sm_90", instance="tma_128x144", options={"transpose": True})
    epilogue = kernel._solution.plan.epilogue
    assert (epilogue.axis, epilogue.vector) == ("m", vector)
    assert kernel.check().passed
    if not beta:
        assert [access.conflict_cycles for access in lds_accesses(kernel._solution.plan)] == [0, 0]
