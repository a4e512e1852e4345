"""The default choice: a cost model that ranks instances for a problem without running anything."""

from __future__ import annotations

import math

from ckgen.config.instance import Instance
from ckgen.descriptors.views import GemmBatch
from ckgen.generator.planning import arranged, count_tiles
from ckgen.ir.expr import bounds
from ckgen.ir.functions import ceil_div
from ckgen.targets import Target

# In multiply-adds of one SIMD. The first three are fitted to ResNet-50's timings on an H200; packing is estimated.
_LOAD_COST = 32
_STORE_COST = 160
_PARTIAL_SUM_COST = 1200
_PACKED_ELEMENT_COST = 2.5
_LAUNCH_COST = 2e6
_SIMDS = 4


def modelled_cost(gemms: GemmBatch, instance: Instance, target: Target, uses_tma: bool) -> float:
    """The work of the busiest SIMD. Only its order matters."""
    gemms, packing = arranged(gemms, instance, uses_tma)
    rows, columns, depth = instance.tile
    counts, _ = count_tiles(gemms, instance, target, uses_tma)
    splits, batches, along_m, along_n = (bounds(counts[axis])[1] for axis in ("split", "batch", "m", "n"))
    low, high = bounds(ceil_div(gemms.any().a.length("k"), depth))
    steps = max(1, (low + high) / 2 / splits)
    tile = steps * depth * (rows * columns + _LOAD_COST * (rows + columns))
    tile += (_PARTIAL_SUM_COST if splits > 1 else _STORE_COST) * rows * columns
    waves = _SIMDS if uses_tma else min(_SIMDS, instance.waves[0] * instance.waves[1])
    rounds = ceil_div(splits * batches * along_m * along_n * waves, target.compute_units * _SIMDS)
    packing_cost = _LAUNCH_COST + _PACKED_ELEMENT_COST * math.prod(packing.lengths.values()) if packing else 0
    return float(rounds * tile / waves + packing_cost)
