"""Every box of a plan, read through the interpreter's model of TMA, against the view's descriptor."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ckgen.blocks.tma_plan import BOX_WIDTH, padded_to_boxes, plan_tma
from ckgen.devices.interpreter.tensor_maps import box_bytes, box_rows, broken_limit
from ckgen.devices.tensor_map import TensorMap
from ckgen.errors import NotApplicableError
from ckgen.operators.convolution.problem import Direction
from ckgen.runtime.solution import gemms_of
from ckgen.testing import convolutions
from tests.operators.convolution.problems import layer

FRIENDLY = {"dtypes": ["fp16"], "batches": (1, 2, 3), "misaligned": False, "scaled": False, "fp32_results": False}


def check_boxes(plan, gemm, name, tile):
    """A box holds the view's elements, and zeros along K wherever the view has none.

    In rows whose results are all masked it may hold anything.
    """
    view = getattr(gemm, name)
    shape = {key: value for key, value in vars(plan.tensor_map).items() if key not in ("name", "buffer")}
    tensor_map = TensorMap(0, view.buffer.dtype, **shape)
    assert broken_limit(tensor_map) is None
    assert tensor_map.span_bytes <= view.buffer.bytes
    assert box_bytes(tensor_map) == plan.box_bytes
    inner, outer = plan.inner_axis, plan.outer_axis
    if not view.length("k"):
        return
    reach = -(-view.length("k") // tile["k"]) * tile["k"] if inner == "k" else view.length(inner)
    grid = np.meshgrid(np.arange(0, reach, BOX_WIDTH), np.arange(0, view.length(outer), tile[outer]))
    first = {inner: grid[0].ravel(), outer: grid[1].ravel()}
    digits = view.digits(inner, first[inner]) | view.digits(outer, first[outer])
    coordinates, taps = (
        np.array([one + 0 * first[inner] for one in part], np.int64).reshape(-1, len(first[inner])).T
        for part in plan.coordinates(view, digits)
    )
    rows, row_is_inside = box_rows(tensor_map, coordinates, taps)
    along = coordinates[:, :1, None] + np.arange(BOX_WIDTH)
    is_inside = row_is_inside[:, :, None] & (along >= 0) & (along < tensor_map.lengths[0])
    found = np.where(is_inside, 2 * (rows[:, :, None] + along), -1)

    place = {
        inner: first[inner][:, None, None] + np.arange(BOX_WIDTH),
        outer: first[outer][:, None, None] + np.arange(tile[outer])[:, None],
    }
    offset, valid = view.locate(place)
    other = "n" if view.row_axis == "m" else "m"
    matters = gemm.c.locate({view.row_axis: place[view.row_axis][..., None], other: np.array([0])}).valid[..., 0]
    assert ((found == np.where(valid, offset, -1)) | ~matters).all(), "a box differs from the view"


def check_problem(problem, lengths, damage=lambda plan: plan):
    """The plans that were accepted."""
    gemms, tile, accepted = padded_to_boxes(gemms_of(problem)), dict(zip("mnk", lengths, strict=True)), []
    for name in "ab":
        try:
            accepted.append(plan_tma(name, getattr(gemms.any(), name), tile))
        except NotApplicableError:
            continue
        for batch in range(gemms.count):
            check_boxes(damage(accepted[-1]), gemms.at(batch), name, tile)
    return accepted


TILES = st.sampled_from([(64, 64, 64), (128, 64, 64), (64, 128, 128), (64, 40, 64), (128, 192, 32)])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_accepted_boxes_agree_with_the_descriptor(rank):
    kinds = []

    @settings(max_examples=60)
    @given(
        convolutions(ranks=[rank], channels=(64, 8, 72), groups=(1, 2), layouts=["channels_last"], **FRIENDLY), TILES
    )
    def check(problem, tile):
        kinds.extend(bool(plan.pixels) for plan in check_problem(problem, tile))

    check()
    assert min(kinds.count(True), kinds.count(False)) >= 10, "too few im2col or tiled maps were tried"


@settings(max_examples=100)
@given(convolutions(ranks=(1, 2), channels=(1, 8, 64), groups=(1, 2), **FRIENDLY | {"batches": (1, 8)}), TILES)
def test_other_layouts_are_refused_or_right(problem, tile):
    check_problem(problem, tile)


def test_corners_in_the_wrong_order_are_found():
    def exchanged(plan):
        tensor_map = plan.tensor_map
        return replace(plan, tensor_map=replace(tensor_map, upper=tensor_map.upper[::-1]))

    problem = layer(Direction.FORWARD, c=64, k=64, image=(5, 8), stride=2)
    assert len(check_problem(problem, (64, 64, 64))) == 2
    with pytest.raises(AssertionError, match="a box differs"):
        check_problem(problem, (64, 64, 64), exchanged)
