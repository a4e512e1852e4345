"""Which workgroups compute an element of the result."""

from __future__ import annotations

import numpy as np

from ckgen.blocks.plan import TmaStaging
from ckgen.blocks.tile_map import TileMap
from ckgen.blocks.tma_plan import padded_to_boxes
from ckgen.descriptors.views import GemmBatch
from ckgen.ir.expr import bounds
from ckgen.runtime.solution import Solution, gemms_of


def concrete_gemms(solution: Solution) -> GemmBatch:
    """The solution's GEMMs with this problem's lengths, even if its kernels take them at run time."""
    gemms = gemms_of(solution.problem)
    return padded_to_boxes(gemms) if isinstance(solution.plan.staging, TmaStaging) else gemms


def concrete_tile_map(solution: Solution) -> TileMap:
    tile_map = solution.plan.tile_map
    counts = {axis: solution.value(count) for axis, count in tile_map.counts.items()}
    return TileMap(counts, tile_map.order, tile_map.group)


def gemm_position(solution: Solution, coordinate: tuple[int, ...]) -> tuple[int, int, int]:
    """The batch, M and N of the result's element at `coordinate`."""
    gemms = concrete_gemms(solution)
    for batch in range(solution.value(gemms.count)):
        view = gemms.at(batch).c
        wanted = dict(zip(view.descriptor.tensor_lengths, coordinate, strict=True))
        zero = dict.fromkeys(view.descriptor.lengths, 0)
        origin = view.descriptor.tensor_index(zero)[0]
        found = {}
        for axis in "mn":
            # Each axis moves its own dimensions of the tensor, so the two can be searched apart.
            positions = np.arange(bounds(view.length(axis))[1])
            index, valid = view.descriptor.tensor_index(zero | view.digits(axis, positions))
            matches = np.broadcast_to(valid, positions.shape)
            for name, values in index.items():
                if np.any(values != origin[name]):
                    matches = matches & (values == wanted[name])
            found[axis] = int(matches.argmax())
        digits = view.digits("m", found["m"]) | view.digits("n", found["n"])
        if view.descriptor.tensor_index(zero | digits) == (wanted, True):
            return batch, found["m"], found["n"]
    raise ValueError(f"{coordinate} is not in the result")


def workgroups_at(solution: Solution, coordinate: tuple[int, ...]) -> list[int]:
    """Several, if K is split."""
    batch, m, n = gemm_position(solution, coordinate)
    tile_map, (rows, columns, _) = concrete_tile_map(solution), solution.instance.tile
    indices = np.arange(solution.value(tile_map.tiles))
    tile = tile_map.tile(indices)
    chosen = (tile["batch"] == batch) & (tile["m"] == m // rows) & (tile["n"] == n // columns)
    workgroups = indices[np.broadcast_to(chosen, indices.shape)] % solution.value(solution.plan.workgroups)
    return sorted(set(workgroups.tolist()))
