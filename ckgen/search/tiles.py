"""The default instances that suit one batch of GEMMs, fitted to it and ordered by modelled cost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Final

from ckgen.codegen.arranging import arranged, possible_widths
from ckgen.codegen.halo import SlidingWindow
from ckgen.codegen.pipeline_files import load_pipeline
from ckgen.codegen.planning import LEAST_K_PER_SPLIT, count_tiles
from ckgen.codegen.tma_staging import check_math, plan_operands
from ckgen.config.instance import Algorithm, Choice, Instance
from ckgen.config.instance_files import shipped_instances
from ckgen.errors import InputError
from ckgen.ir.expr import bounds
from ckgen.ir.functions import ceil_div
from ckgen.lang.epilogue import has_ragged_rows
from ckgen.lang.views import GemmBatch
from ckgen.targets.target import Target

PHASE_BY_PHASE: Final = ("split", "batch", "m", "n")
COLUMN_BY_COLUMN: Final = ("split", "n", "batch", "m")
_FEW_SPLITS, _WELL_FILLED = 4, 0.85
_WRITE_BOUND_DEPTH = 128
"""Up to this K, a tile spends its time on storing the result."""
_MOST_SUMS_OF_A_WAVE = 96 * 32
_POOR_WITH_FMAS = (64, 64), (64, 192)
"""In true fp32 on an H100, these took up to twice their modelled time."""
_LEAST_FITTED_COLUMNS = 64
_COLUMN_UNITS = {True: 16, False: 32}
"""By whether B runs along K. If it does not, N is made of boxes, and TMA is slow on those under 64 bytes."""
_HALO_COLUMNS = 192
"""Instances with so many columns to a warpgroup, or several warpgroups along N, are cut to fit a halo's taps."""


def uses_tma(instance: Instance) -> bool:
    return load_pipeline(instance.pipeline).copies == "tma"


def default_instances(target: Target, tma: bool) -> list[Instance]:
    defaults = (entry.choice.instance for entry in shipped_instances().values() if target.name in entry.default_on)
    return [instance for instance in defaults if uses_tma(instance) == tma]


def fitted_instances(
    gemms: GemmBatch, algorithm: Algorithm, instances: Sequence[Instance], target: Target
) -> list[Instance]:
    """`instances`, which all use TMA or all do not, adapted to `gemms`. Raises `InputError` if TMA cannot copy them."""
    tma = uses_tma(instances[0])
    # Phases differ in length, so a persistent workgroup must not get the same one every time.
    if tma and not isinstance(gemms.any().a.length("k"), int):
        instances = [replace(instance, tile_order=PHASE_BY_PHASE) for instance in instances]
    elif algorithm.transpose:
        instances = [replace(instance, tile_order=COLUMN_BY_COLUMN) for instance in instances]
    if not tma:
        dtype = gemms.any().a.buffer.dtype
        is_software = next(
            mma.is_software for mma in target.instructions if mma.dtype == dtype and mma.tf32 <= gemms.tf32
        )
        if is_software and target.has_tma:
            instances = [instance for instance in instances if instance.tile[:2] not in _POOR_WITH_FMAS] or instances
        return list(map(_for_own_fmas, instances) if is_software else instances)
    check_math(gemms)
    if algorithm.transpose and has_ragged_rows(gemms.any().c) and _depth(gemms) <= _WRITE_BOUND_DEPTH:
        # Neighbouring tiles share sectors. Persistent workgroups drift apart, so that the halves miss each other in L2.
        instances = [replace(instance, persistent=(instance.occupancy or 1) == 1) for instance in instances]
    *_, smallest = _in_whole_boxes(gemms, replace(instances[0], tile=(64, 16, 64), waves=(1, 1)))
    plan_operands(arranged(gemms, algorithm, smallest, uses_tma=True), smallest)
    window = SlidingWindow.of(gemms)
    if window and not algorithm.transpose and not (algorithm.pack_b and window.axis != "k"):
        instances = [*instances, *(replace(instance, halo=True) for instance in instances)]
    return [fitted for instance in instances for fitted in _in_whole_boxes(gemms, instance)]


def with_narrower_tiles(
    gemms: GemmBatch, algorithm: Algorithm, instances: Sequence[Instance], target: Target
) -> list[Instance]:
    """TMA instances, and each with the least N that needs no further round of tiles, which shortens every round."""
    found = {(instance.tile, instance.waves, instance.occupancy, instance.halo): instance for instance in instances}
    for instance in instances:
        (rows, columns, depth), is_plain = instance.tile, instance.waves[1] == 1 and not instance.halo
        if is_plain and columns > _LEAST_FITTED_COLUMNS and not instance.occupancy:
            with suppress(InputError):
                gemms_to_tile = arranged(gemms, algorithm, instance, uses_tma=True).gemms
                tile = rows, min(columns, _least_columns(gemms_to_tile, instance, target)), depth
                found.setdefault((tile, instance.waves, None, None), replace(instance, tile=tile))
    return list(found.values())


def _least_columns(gemms: GemmBatch, instance: Instance, target: Target) -> int:
    counts, places = count_tiles(gemms, instance, target, uses_tma=True)
    along_n, others = (max(1, bounds(n)[1]) for n in (counts["n"], counts["split"] * counts["batch"] * counts["m"]))
    along_n = ceil_div(along_n * others, places) * places // others
    b = gemms.any().b
    unit = _COLUMN_UNITS[b.is_contiguous("k")]
    return max(_LEAST_FITTED_COLUMNS, ceil_div(bounds(b.length("n"))[1], along_n * unit) * unit)


def with_pairs(choices: Sequence[Choice]) -> list[Choice]:
    """With each operand shared by a pair of workgroups. That has paid only where each has a multiprocessor alone."""
    alone = (choice for choice in choices if uses_tma(choice.instance) and not choice.instance.occupancy)
    return [choice.tiled(multicast=shared) for choice in alone for shared in "ab"]


def with_async_copies(gemms: GemmBatch, instances: Sequence[Instance]) -> Iterator[Instance]:
    """Each instance, after the same with copies straight to LDS. Where those apply, an H100 ran up to 1.4x as fast."""
    is_worthwhile = gemms.any().a.buffer.dtype.bytes == 2 and _depth(gemms) >= _WRITE_BOUND_DEPTH and not gemms.shapes
    for instance in instances:
        yield from [replace(instance, pipeline="multistage")] * is_worthwhile
        yield instance


def _depth(gemms: GemmBatch) -> int:
    return bounds(gemms.any().a.length("k"))[1]


def with_splits(
    gemms: GemmBatch, algorithm: Algorithm, instances: Sequence[Instance], target: Target
) -> Iterator[Instance]:
    """Each instance, and then the same with other splits of K that may pay: to fill the GPU, or to spare a kernel."""
    for instance in instances:
        yield instance
        with suppress(InputError):
            arrangement = arranged(gemms, algorithm, instance, uses_tma(instance))
            # A sampled check cannot follow a split through a packed weight.
            if not gemms.shapes and (gemms.splits_k or not arrangement.packing):
                yield from (replace(instance, split_k=n) for n in _other_splits(arrangement.gemms, instance, target))


def _other_splits(gemms: GemmBatch, instance: Instance, target: Target) -> list[int]:
    counts, places = count_tiles(gemms, instance, target, uses_tma(instance))
    usual, tiles = bounds(counts["split"])[1], max(1, bounds(counts["batch"] * counts["m"] * counts["n"])[1])
    most = _depth(gemms) // LEAST_K_PER_SPLIT
    others = {1} if usual <= _FEW_SPLITS else set()
    if tiles * usual < _WELL_FILLED * places:
        others |= {min(most, rounds * places // tiles) for rounds in ((2, 3) if gemms.splits_k else (1,))}
    if gemms.splits_k and target.has_tma and not uses_tma(instance):  # More small workgroups fit than are usual.
        others |= {min(most, 2 * usual), min(most, 4 * usual)}
    return sorted(others - {0, usual})


def _for_own_fmas(instance: Instance) -> Instance:
    """Shallower and with more waves, as a lane then holds its rows of A and B beside its sums."""
    (rows, columns, _), (along_m, along_n) = instance.tile, instance.waves
    if rows * columns > _MOST_SUMS_OF_A_WAVE * along_m * along_n:
        return replace(instance, tile=(rows, columns, 8), waves=(along_m, 2 * along_n), occupancy=2)
    return replace(instance, tile=(rows, columns, 16))


def _in_whole_boxes(gemms: GemmBatch, instance: Instance) -> Iterator[Instance]:
    """A TMA instance with the depths, or for a halo the tiles, that make whole boxes of these GEMMs."""
    (rows, columns, _), a, groups = instance.tile, gemms.any().a, instance.waves[1]
    widest, *narrower = possible_widths(gemms)
    window = SlidingWindow.of(gemms) if instance.halo else None
    view, axis = (getattr(gemms.any(), window.operand), window.axis) if window else (a, "k")
    *_, channels = (bounds(length)[1] for length in view.dimensions(axis).values())
    widths = [widest]
    for width in narrower if view.is_contiguous(axis) else ():
        # A halo's stage holds every tap of B, so there a narrow box also buys stages.
        if -channels % width < -channels % widths[-1] or (window and axis == "k" and window.taps * width >= widest):
            widths.append(width)
    for width in widths:
        if not window or axis == "k":
            tile = rows, columns, width * (window.taps if window else 1)
            yield instance if tile == instance.tile else replace(instance, tile=tile)
        elif columns == _HALO_COLUMNS or groups > 1:
            yield replace(instance, tile=(rows, groups * window.taps * width, instance.tile[2]))
