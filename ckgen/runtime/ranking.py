"""The default choice: a cost model that ranks instances for a problem without running anything."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ckgen.config.instance import Instance
from ckgen.config.instance_files import shipped_instances
from ckgen.config.options import option_named, with_options
from ckgen.descriptors.views import GemmBatch
from ckgen.errors import InputError
from ckgen.generator.arranging import arranged
from ckgen.generator.pipeline_files import load_pipeline
from ckgen.generator.planning import count_tiles
from ckgen.ir.expr import bounds
from ckgen.ir.functions import ceil_div
from ckgen.targets import Target

Result = TypeVar("Result")

# In multiply-adds of one SIMD. Loads and stores are fitted to timings on an H100 and an H200; packing is estimated.
_LOAD_COST = 32
_TMA_LOAD_COST = 48
_TMA_LEAST_COST = 64
"""Of an element: a small tile waits for the L2 cache, however fast it multiplies."""
_STORE_COST = 160
_PARTIAL_SUM_COST = 1200
_PACKED_ELEMENT_COST = 2.5
_LAUNCH_COST = 2e6
_SIMDS = 4


def modelled_cost(gemms: GemmBatch, instance: Instance, target: Target, uses_tma: bool) -> float:
    """The work of the busiest SIMD. Only its order matters."""
    arrangement = arranged(gemms, instance, uses_tma)
    gemms, packing = arrangement.gemms, arrangement.packing
    rows, columns, depth = instance.tile
    counts, _ = count_tiles(gemms, instance, target, uses_tma)
    splits, batches, along_m, along_n = (bounds(counts[axis])[1] for axis in ("split", "batch", "m", "n"))
    low, high = bounds(ceil_div(gemms.any().a.length("k"), depth))
    steps = max(1, (low + high) / 2 / splits)
    products, loads = rows * columns, rows + columns
    step = (
        max(products, _TMA_LEAST_COST * loads) + _TMA_LOAD_COST * loads if uses_tma else products + _LOAD_COST * loads
    )
    tile = steps * depth * step
    tile += (_PARTIAL_SUM_COST if splits > 1 else _STORE_COST) * rows * columns
    waves = _SIMDS if uses_tma else min(_SIMDS, instance.waves[0] * instance.waves[1])
    rounds = ceil_div(splits * batches * along_m * along_n * waves, target.compute_units * _SIMDS)
    packing_cost = _LAUNCH_COST + _PACKED_ELEMENT_COST * math.prod(packing.lengths.values()) if packing else 0
    return float(rounds * tile / waves + packing_cost)


def uses_tma(instance: Instance) -> bool:
    return load_pipeline(instance.pipeline).copies == "tma"


def suits(instance: Instance, options: Mapping[str, Any]) -> bool:
    """Some options are only for threads' copies, or only for TMA."""
    if not options:
        return True
    wanted, keys = with_options(Instance(), options), set(map(option_named, options))
    if "pipeline" in keys or any(key.startswith(("a.", "b.")) for key in keys) or wanted.shapes == "runtime":
        return uses_tma(instance) == uses_tma(wanted)
    return True


def ranked_defaults(
    gemms: GemmBatch,
    target: Target,
    options: Mapping[str, Any],
    arrangements: Callable[[bool], Sequence[Mapping[str, Any]]] = lambda tma: [{}],
) -> Iterator[Instance]:
    """The target's default instances, in each of the `arrangements` for TMA or for threads, and then with `options`."""
    tile = with_options(Instance(), options).tile if "tile" in map(option_named, options) else None
    arrangements = functools.cache(arrangements)
    defaults = (entry.instance for entry in shipped_instances().values() if target.name in entry.default_on)
    found = [
        replace(one, **changes) for one in defaults if suits(one, options) for changes in arrangements(uses_tma(one))
    ]

    # Ranked before the options are applied, so that with a given tile the name still belongs to a similar one.
    def rank(one: Instance) -> tuple[bool, bool, float]:
        return tile not in (None, one.tile), not uses_tma(one), modelled_cost(gemms, one, target, uses_tma(one))

    return (with_options(one, options) for one in sorted(found, key=rank) or [Instance()])


def first_that_applies(attempt: Callable[[Instance], Result], instances: Iterable[Instance]) -> Result:
    refusals: list[InputError] = []
    for instance in instances:
        try:
            return attempt(instance)
        except InputError as refusal:
            refusals.append(refusal)
    raise refusals[0]
