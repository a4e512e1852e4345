"""The default choice: a cost model that ranks instances for a problem without running anything."""

from __future__ import annotations

from ckgen.config.instance import Instance
from ckgen.descriptors.views import GemmBatch
from ckgen.generator.planning import count_tiles
from ckgen.ir.expr import bounds
from ckgen.ir.functions import ceil_div
from ckgen.targets import Target

# In multiply-adds: what it costs to bring in one operand element, and to write one result.
_LOAD_COST = 48
_STORE_COST = 160
_SIMDS = 4


def modelled_cost(gemms: GemmBatch, instance: Instance, target: Target, uses_tma: bool) -> float:
    """The work of the busiest SIMD. Only its order matters."""
    rows, columns, depth = instance.tile
    counts, _ = count_tiles(gemms, instance, target, uses_tma)
    splits, batches, along_m, along_n = (bounds(counts[axis])[1] for axis in ("split", "batch", "m", "n"))
    low, high = bounds(ceil_div(gemms.any().a.length("k"), depth))
    steps = max(1, (low + high) / 2 / splits)
    tile = steps * depth * (rows * columns + _LOAD_COST * (rows + columns)) + _STORE_COST * rows * columns
    waves = _SIMDS if uses_tma else min(_SIMDS, instance.waves[0] * instance.waves[1])
    return float(ceil_div(splits * batches * along_m * along_n * waves, target.compute_units * _SIMDS) * tile / waves)
