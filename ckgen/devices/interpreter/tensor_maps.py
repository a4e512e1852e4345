"""What TMA reads and writes for a tensor map, by PTX's description and within the limits of cuda.h."""

from __future__ import annotations

import math

import numpy as np

from ckgen.devices.interpreter.lanes import Array, Misstep, first
from ckgen.devices.interpreter.memory import Cells, global_cells
from ckgen.devices.tensor_map import TensorMap

CHUNK = 16
"""Bytes that TMA and the swizzle move together."""
_IM2COL_BITS = {1: 16, 2: 8, 3: 5}


def broken_limit(one: TensorMap) -> str | None:
    """Why cuTensorMapEncodeTiled or cuTensorMapEncodeIm2col would refuse the map, if it would."""
    rank, size = len(one.lengths), one.dtype.bytes
    if not (3 if one.is_im2col else 1) <= rank <= 5:
        return f"it has {rank} dimensions; a tiled map has 1 to 5 and an im2col map 3 to 5"
    counts = len(one.strides), len(one.element_strides), len(one.box), len(one.lower), len(one.upper)
    if counts != ((rank, rank, 2, rank - 2, rank - 2) if one.is_im2col else (rank, rank, rank, 0, 0)):
        return f"its strides, box or corners do not suit {rank} dimensions"
    row = one.box[0] * size
    box_limits = (256, 1024) if one.is_im2col else (256,) * rank
    corner = 1 << (_IM2COL_BITS.get(rank - 2, 1) - 1)
    rules = {
        f"its address {one.address:#x} is no multiple of 16": one.address % CHUNK == 0,
        f"its lengths {one.lengths} must be 1 to 2**32": all(1 <= length <= 2**32 for length in one.lengths),
        f"its strides {one.strides} must be 1, then multiples of 16 bytes below 2**40": one.strides[0] == 1
        and all(0 <= stride * size < 2**40 and stride * size % CHUNK == 0 for stride in one.strides[1:]),
        f"its box {one.box} must be at least 1 and at most {box_limits}": all(
            1 <= length <= limit for length, limit in zip(one.box, box_limits, strict=True)
        ),
        f"its element strides {one.element_strides} must be 1 to 8": all(1 <= s <= 8 for s in one.element_strides),
        f"its swizzle {one.swizzle} is none of 0, 32, 64 and 128": one.swizzle in (0, 32, 64, 128),
        f"its rows of {row} bytes must be a multiple of 16 and fit the swizzle": row % CHUNK == 0
        and row <= (one.swizzle or row),
        f"its corners {one.lower} and {one.upper} must be {-corner} to {corner - 1}": all(
            -corner <= value < corner for value in one.lower + one.upper
        ),
        f"its corners {one.lower} and {one.upper} leave no pixel": all(
            length + upper > lower for length, lower, upper in zip(one.lengths[1:], one.lower, one.upper, strict=False)
        ),
    }
    return next((reason for reason, holds in rules.items() if not holds), None)


def box_bytes(one: TensorMap) -> int:
    rows = one.box[1] if one.is_im2col else math.prod(_tiled_counts(one))
    return rows * one.box[0] * one.dtype.bytes


def swizzled(addresses: Array, swizzle: int) -> Array:
    """Where LDS keeps these bytes: the number of the 128-byte line is XORed into that of the 16-byte chunk."""
    return addresses ^ (addresses >> 3 & swizzle - CHUNK) if swizzle else addresses


def box_rows(one: TensorMap, coordinates: Array, taps: Array) -> tuple[Array, Array]:
    """For boxes x rows: the offset in elements of the row's position 0, and whether the row is in the tensor."""
    if coordinates.shape[1] != len(one.lengths) or taps.shape[1] != len(one.lower):
        raise Misstep(f"the tensor map takes {len(one.lengths)} coordinates and {len(one.lower)} im2col offsets")
    if (wrong := (coordinates < -(2**31)) | (coordinates >= 2**31)).any():
        raise Misstep(f"the coordinate {coordinates[first(wrong)]} does not fit 32 bits", first(wrong)[0])
    if (wrong := coordinates[:, 0] * one.dtype.bytes % CHUNK != 0).any():
        [box] = first(wrong)
        raise Misstep(f"misaligned box: it starts at element {coordinates[box, 0]}, not on a multiple of 16 bytes", box)
    positions = _im2col_positions(one, coordinates, taps) if one.is_im2col else _tiled_positions(one, coordinates)
    offsets, valid = np.zeros((len(coordinates), 1), np.int64), np.ones((len(coordinates), 1), bool)
    for position, length, stride in zip(positions, one.lengths[1:], one.strides[1:], strict=True):
        offsets, valid = offsets + position * stride, valid & (position >= 0) & (position < length)
    return offsets, valid


def read_boxes(one: TensorMap, data: Cells, coordinates: Array, taps: Array) -> Array:
    """Bytes by boxes x rows x row length, before the swizzle. `data` is the tensor's bytes, in whole chunks."""
    size = one.dtype.bytes
    offsets, valid = box_rows(one, coordinates, taps)
    along = coordinates[:, :1] * size + np.arange(one.box[0] * size)
    inside = (along >= 0) & (along < one.lengths[0] * size)
    chunks = (offsets * size // CHUNK)[:, :, None] + along[:, None, ::CHUNK] // CHUNK
    boxes: Array = global_cells(data, CHUNK).take(chunks, mode="clip").view(np.uint8).reshape(*offsets.shape, -1)
    boxes[~valid] = 0
    if not inside.all():
        boxes *= inside[:, None, :]
    return boxes


def box_elements(one: TensorMap, coordinates: Array) -> tuple[Array, Array]:
    """For boxes x rows x row length of a tiled map: each element's offset, and whether it is in the tensor."""
    offsets, valid = box_rows(one, coordinates, coordinates[:, :0])
    along = coordinates[:, None, :1] + np.arange(one.box[0])
    return offsets[:, :, None] + along, valid[:, :, None] & (along >= 0) & (along < one.lengths[0])


def _tiled_counts(one: TensorMap) -> list[int]:
    return [-(-length // step) for length, step in zip(one.box[1:], one.element_strides[1:], strict=True)]


def _tiled_positions(one: TensorMap, coordinates: Array) -> list[Array]:
    counts = _tiled_counts(one)
    row, positions = np.arange(math.prod(counts)), []
    for dimension, count in enumerate(counts, 1):
        positions.append(coordinates[:, dimension, None] + row % count * one.element_strides[dimension])
        row = row // count
    return positions


def _im2col_positions(one: TensorMap, coordinates: Array, taps: Array) -> list[Array]:
    """An odometer: a dimension that steps past its upper corner returns to the lower one, and moves the next."""
    limit = 1 << _IM2COL_BITS[len(one.lower)]
    if (wrong := (taps < 0) | (taps >= limit)).any():
        raise Misstep(f"the im2col offset {taps[first(wrong)]} must be 0 to {limit - 1}", first(wrong)[0])
    moves, positions = np.arange(one.box[1])[None, :], []
    for place, (lower, upper) in enumerate(zip(one.lower, one.upper, strict=True)):
        start, step = coordinates[:, place + 1, None], one.element_strides[place + 1]
        last = one.lengths[place + 1] - 1 + upper
        if (wrong := (start < lower) | (start > last)).any():
            raise Misstep(
                f"the box starts at {start[first(wrong)]} in dimension {place + 1}, outside the im2col map's corners "
                f"of {lower} to {last}",
                first(wrong)[0],
            )
        beyond = moves - ((last - start) // step + 1)
        laps, rest = np.divmod(beyond, (last - lower) // step + 1)
        positions.append(np.where(beyond < 0, start + moves * step, lower + rest * step) + taps[:, place, None])
        moves = np.where(beyond < 0, 0, laps + 1)
    return [*positions, coordinates[:, -1:] + moves * one.element_strides[-1]]
