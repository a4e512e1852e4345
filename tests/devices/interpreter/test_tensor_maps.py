"""The model of TMA against plain numpy slicing."""

from dataclasses import replace

import numpy as np
import pytest

from ckgen.devices.interpreter.lanes import Misstep
from ckgen.devices.interpreter.tensor_maps import broken_limit, read_boxes, swizzled
from ckgen.devices.tensor_map import TensorMap
from ckgen.dtypes import FP16

IMAGES = np.arange(1, 1 + 2 * 4 * 7 * 16, dtype=np.uint16).reshape(2, 4, 7, 16)
TILED = TensorMap(0, FP16, (13, 7, 4, 2), (1, 16, 112, 448), (16, 3, 4, 1), (1, 1, 2, 1))
# A filter of 2 rows and 3 columns, with a stride of 2 and a padding of 1 along the width only.
IM2COL = replace(
    TILED, lengths=(16, 7, 4, 2), box=(16, 20), element_strides=(1, 2, 1, 1), lower=(-1, 0), upper=(-1, -1)
)


def box(tensor_map, coordinates, taps=()):
    data = IMAGES.reshape(-1).view(np.uint8)
    return read_boxes(tensor_map, data, np.array([coordinates]), np.array([taps], int))[0].view(np.uint16)


def test_a_tiled_box_is_a_slice_with_zeros_outside():
    padded = np.pad(IMAGES[..., :13], ((0, 0), (0, 9), (1, 0), (0, 16)))
    assert (box(TILED, (8, -1, 3, 1)) == padded[1, 3:7:2, 0:3, 8:24].reshape(-1, 16)).all()


@pytest.mark.parametrize(("column", "row"), [(0, 0), (2, 1), (1, 0)])
def test_an_im2col_box_runs_on_across_rows_and_images(column, row):
    padded = np.pad(IMAGES, ((0, 1), (0, 0), (1, 1), (0, 0)))
    pixels = padded[:, row : row + 3, column : column + 7 : 2].reshape(-1, 16)
    assert (box(IM2COL, (0, 3, 1, 0), (column, row)) == pixels[6:26]).all()


def test_the_swizzle_permutes_each_line_by_its_number():
    chunks = swizzled(np.arange(0, 2048, 16), 128).reshape(16, 8)
    assert (chunks == np.arange(16)[:, None] * 128 + (np.arange(8) ^ np.arange(16)[:, None] % 8) * 16).all()


@pytest.mark.parametrize(
    ("good", "changes", "reason"),
    [
        (TILED, {"address": 8}, "address"),
        (TILED, {"lengths": (13, 0, 4, 2)}, "lengths"),
        (TILED, {"lengths": (1,) * 6}, "6 dimensions"),
        (TILED, {"strides": (1, 12, 112, 448)}, "multiples of 16"),
        (TILED, {"box": (16, 257, 1, 1)}, "at most"),
        (TILED, {"box": (12, 1, 1, 1)}, "rows of 24 bytes"),
        (TILED, {"box": (128, 1, 1, 1), "swizzle": 128}, "fit the swizzle"),
        (TILED, {"element_strides": (1, 9, 1, 1)}, "1 to 8"),
        (IM2COL, {"box": (16, 1025)}, "at most"),
        (IM2COL, {"upper": (128, 0)}, "-128 to 127"),
        (IM2COL, {"upper": (0, -4)}, "no pixel"),
    ],
)
def test_the_drivers_limits_are_enforced(good, changes, reason):
    assert broken_limit(good) is None
    assert reason in broken_limit(replace(good, **changes))


@pytest.mark.parametrize(
    ("coordinates", "taps", "cause"),
    [((4, 0, 0, 0), (0, 0), "misaligned box"), ((0, 6, 0, 0), (0, 0), "corners"), ((0, 1, 0, 0), (-1, 0), "0 to 255")],
)
def test_an_illegal_load_is_a_fault(coordinates, taps, cause):
    with pytest.raises(Misstep, match=cause):
        box(IM2COL, coordinates, taps)
