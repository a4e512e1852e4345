"""What sm_90's cost model counts of a GEMM or a copy. Nothing here is fitted."""

from __future__ import annotations

import functools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from ckgen.codegen.arranging import Arrangement
from ckgen.codegen.planning import count_tiles
from ckgen.codegen.tma_staging import MOST_STAGES
from ckgen.config.instance import Instance
from ckgen.dtypes import FP32, WIDEST_ACCESS
from ckgen.ir.expr import Index, bounds, multiple_of, variables_of
from ckgen.ir.functions import ceil_div, evaluate
from ckgen.lang.epilogue import RAGGED_ROW_BYTES, has_ragged_rows, stores_along_m
from ckgen.lang.packing import Packing
from ckgen.lang.views import GemmBatch, View
from ckgen.lang.wgmma import WARPGROUP_WAVES, WGMMA_ROWS
from ckgen.targets import Target
from ckgen.targets.hopper import LINE_BYTES, REGISTER_FILE, RESERVED_LDS, SECTOR_BYTES

_MOST_GEMMS_COUNTED = 4096
_PATCH_ROWS = WGMMA_ROWS // WARPGROUP_WAVES


@dataclass(frozen=True)
class GemmWork:
    """Each field is a number, or in a fit an array of them."""

    uses_tma: float
    uses_fmas: float
    """Whether the products are each lane's own FMAs, as in true fp32."""
    tiles: float
    waves: float
    occupancy: float
    stages: float
    steps: float
    """Those of an average tile."""
    longest_steps: float

    # One step of one tile
    product_cycles: float
    read_lds_bytes: float
    loads: float
    """TMA's boxes, or the waves' instructions."""
    gapped_loads: float
    """Those of the waves' instructions whose elements lie apart."""
    loaded_bytes: float
    loaded_rows: float
    loaded_lines: float
    ragged_rows: float
    """Those of TMA's rows that pass the last channel, and are filled up with zeros."""
    unaligned_rows: float
    """Those of operands whose rows may start within a sector."""
    spills: float
    """The waves' registers beyond those that an instance's `occupancy` leaves, roughly."""
    shared_bytes: float
    """What a paired workgroup loads for this one."""

    # One tile's epilogue
    stores: float
    ragged_stores: float
    """Those of the stores that come from the wide patches of a result whose rows start anywhere."""
    turned: float
    """The waves' stores of single elements to LDS, where results are transposed there."""
    stored_lines: float
    stores_by_tma: float

    # The whole call
    read_bytes: float
    written_bytes: float
    split_sectors: float
    """Sectors of the result of which a store covers only a part, so that the rest must come from memory."""
    partial_bytes: float
    packed_bytes: float
    pack_accesses: float


@dataclass(frozen=True)
class CopyWork:
    """The sums over a call's copies between layouts."""

    copies: float = 0
    copied_bytes: float = 0
    """Those that are read and written, with what lies between them in a line."""
    copy_accesses: float = 0
    gapped_accesses: float = 0
    """Those of the accesses whose elements lie apart."""


@dataclass(frozen=True)
class _Walk:
    """How a view's elements lie in memory, along the axis on which they lie closest."""

    axis: str
    step: int
    run: int
    """How many follow each other at that step."""
    alignment: int
    vector: int
    channels: int = 1
    """The length of the tensor's own fastest dimension."""

    @staticmethod
    def of(view: View) -> _Walk:
        origin = view.locate_digits({}).offset

        def step_along(name: str) -> int:
            return max(1, *map(abs, bounds(view.locate_digits({name: 1}).offset - origin)))

        walks = []
        for axis in view.axes:
            *slower, (name, length) = view.dimensions(axis).items()
            step, run = step_along(name), max(1, bounds(length)[1])
            while slower and step_along(slower[-1][0]) == step * run:
                run *= max(1, bounds(slower.pop()[1])[1])
            walks.append((run == 1, step, -run, axis))
        _, step, run, axis = min(walks)
        steps = (step_along(name) for other in view.axes for name in view.dimensions(other))
        alignment = math.gcd(LINE_BYTES, multiple_of(origin), *(far for far in steps if far >= -run * step))
        lengths, strides = view.descriptor.tensor_lengths, view.descriptor.tensor_strides
        channels = max([1, *(bounds(lengths[name])[1] for name in lengths if bounds(strides[name]) == (1, 1))])
        return _Walk(axis, step, -run, alignment, view.widest_vector(axis), channels)

    def lines(self, elements: float, extent: int) -> float:
        """How many of the cache's lines so many elements lie on, if `extent` of them are taken along the axis."""
        run = min(self.run, extent)
        span = run * min(self.step, LINE_BYTES)
        return elements / run * (1 + (span - math.gcd(self.alignment, span)) / LINE_BYTES)

    def split_sectors(self, elements: float, extent: int, size: int) -> float:
        """As `lines`, but the sectors that these elements of `size` bytes do not fill."""
        if self.step > size:
            return elements * min(1, self.step / SECTOR_BYTES)
        return elements / min(self.run, extent) * 2 * max(0, 1 - self.alignment / SECTOR_BYTES)


def gemm_work(arrangement: Arrangement, instance: Instance, target: Target, uses_tma: bool) -> GemmWork:
    gemms, gemm, (rows, columns, depth) = arrangement.gemms, arrangement.gemms.any(), instance.tile
    counts = {axis: bounds(count)[1] for axis, count in count_tiles(gemms, instance, target, uses_tma)[0].items()}
    tiles, splits, dtype, walks = math.prod(counts.values()), counts["split"], gemm.a.buffer.dtype, _walks(gemms)
    steps = np.ceil(np.ceil(_depths(gemms) / depth) / splits)
    waves = math.prod(instance.waves) * (WARPGROUP_WAVES if uses_tma else 1)

    loaded = Counter[str]()
    for name in "ab":
        loaded.update(_loads(arrangement, instance, name, target, uses_tma))
    loaded_bytes, spills = loaded["loaded_bytes"], 0.0

    result = walks["c"] if splits == 1 else _Walk("n", FP32.bytes, columns, LINE_BYTES, WIDEST_ACCESS // FP32.bytes)
    is_ragged = uses_tma and splits == 1 and has_ragged_rows(gemm.c)
    is_along_m = uses_tma and splits == 1 and stores_along_m(gemm.c, instance.c)
    line = (RAGGED_ROW_BYTES if is_ragged else LINE_BYTES) // result.step or 1
    patch = _PATCH_ROWS if is_along_m else math.gcd(columns // instance.waves[1], line) if result.axis == "n" else 1
    stores = rows * columns / (result.vector if result.axis == "n" or is_along_m else 1) / target.wave_size

    if uses_tma:
        patch_bytes = min(_PATCH_ROWS * patch * result.step, _PATCH_ROWS // 2 * RAGGED_ROW_BYTES)
        read = rows // WGMMA_ROWS * (WGMMA_ROWS * instance.waves[1] + columns)
        occupancy = instance.occupancy or 1
        free = target.lds_bytes / occupancy - RESERVED_LDS - waves * patch_bytes
        stages = instance.stages or min(MOST_STAGES, int(free / loaded_bytes))
    else:
        read = rows * instance.waves[1] + columns * instance.waves[0]
        threads = waves * target.wave_size
        registers = 2 * (rows * columns + int(loaded_bytes) // FP32.bytes) // threads
        occupancy = instance.occupancy or target.occupancy(threads, int(loaded_bytes), min(255, registers)).workgroups
        stages, spills = 1, waves * _spilled_registers(instance, loaded["loads"] / waves, threads, target)
    results = bounds(gemms.count * gemm.c.length("m") * gemm.c.length("n"))[1]
    return GemmWork(
        **loaded,
        uses_tma=uses_tma,
        uses_fmas=dtype == FP32 and not gemms.tf32,
        tiles=tiles,
        waves=waves,
        occupancy=occupancy,
        stages=stages,
        spills=spills,
        steps=float(steps.mean()),
        longest_steps=float(steps.max()),
        product_cycles=rows * columns * depth / target.rates.multiply_adds_of(dtype, gemms.tf32),
        read_lds_bytes=read * depth * dtype.bytes,
        stores=stores,
        ragged_stores=is_ragged * stores,
        turned=is_along_m * rows * columns / target.wave_size,
        stored_lines=result.lines(rows * columns, patch),
        stores_by_tma=bool(instance.c.tma),
        read_bytes=_touched_bytes(gemm.a, walks["a"], gemms.count) + _touched_bytes(gemm.b, walks["b"], gemms.count),
        written_bytes=_touched_bytes(gemm.c, walks["c"], gemms.count),
        split_sectors=walks["c"].split_sectors(results, patch, gemm.c.buffer.dtype.bytes),
        partial_bytes=(splits > 1) * splits * results * FP32.bytes,
        packed_bytes=arrangement.packing.workspace_bytes if arrangement.packing else 0,
        pack_accesses=_gathers(arrangement.packing) / target.wave_size if arrangement.packing else 0,
    )


def _loads(arrangement: Arrangement, instance: Instance, name: str, target: Target, uses_tma: bool) -> dict[str, Any]:
    """One operand's share of the fields that describe a step's loads."""
    gemm, walk, depth = arrangement.gemms.any(), _walks(arrangement.gemms)[name], instance.tile[2]
    length, size = instance.tile["ab".index(name)], gemm.a.buffer.dtype.bytes
    elements = length * depth / (gemm.halo.taps if gemm.halo and gemm.halo.operand == name else 1)
    along, across = (depth, length) if walk.axis == "k" else (length, depth)
    width, own = arrangement.box_widths.get(walk.axis, along), elements / (1 + (instance.multicast == name))
    loads = elements / width / across if uses_tma else elements / walk.vector / target.wave_size
    return {
        "loads": loads,
        "gapped_loads": loads * (walk.step > size),
        "loaded_bytes": elements * size,
        "loaded_rows": elements / width,
        "loaded_lines": walk.lines(own, width),
        "ragged_rows": own / width * (walk.channels % width > 0) / ceil_div(walk.channels, width),
        "unaligned_rows": own / width * (walk.alignment < SECTOR_BYTES),
        "shared_bytes": (elements - own) * size,
    }


def _spilled_registers(instance: Instance, loads: float, threads: int, target: Target) -> float:
    """Beside its sums, a lane needs half as many for fragments, and values and an address for each load."""
    (rows, columns, _), resident = instance.tile, threads * (instance.occupancy or 1)
    left = min(255, REGISTER_FILE * target.simds * target.wave_size // resident)
    return max(0, 1.5 * rows * columns / threads + 4 * loads + 24 - left)


def _gathers(packing: Packing) -> float:
    *_, inner = packing.lengths
    return math.prod(packing.lengths.values()) / packing.source.any().b.widest_vector(inner)


def copy_work(copies: list[tuple[View, View]], target: Target) -> CopyWork:
    moved = accesses = gapped = 0.0
    for view in (view for copy in copies for view in copy):
        walk = _Walk.of(view)
        moved += _touched_bytes(view, walk, 1)
        accesses += (own := bounds(view.length("m") * view.length("n"))[1] / walk.vector / target.wave_size)
        gapped += own * (walk.step > view.buffer.dtype.bytes)
    return CopyWork(len(copies), moved, accesses, gapped)


def _touched_bytes(view: View, walk: _Walk, count: Index) -> float:
    """An operand's elements, with the gaps between them, but each only once however often a GEMM takes it."""
    elements = math.prod(bounds(length)[1] for length in (count, *map(view.length, view.axes)))
    return min(bounds(view.buffer.bytes)[1], elements * min(walk.step, LINE_BYTES))


@functools.lru_cache(maxsize=256)
def _walks(gemms: GemmBatch) -> dict[str, _Walk]:
    return {name: _Walk.of(getattr(gemms.any(), name)) for name in "abc"}


@functools.lru_cache(maxsize=256)
def _depths(gemms: GemmBatch) -> np.typing.NDArray[np.int64]:
    """The K of each GEMM, or of the first few thousand."""
    length = gemms.any().a.length("k")
    if gemms.shapes:
        return np.array([bounds(length)[1]], np.float64)
    batches = np.arange(min(_MOST_GEMMS_COUNTED, bounds(gemms.count)[1]))
    return np.atleast_1d(evaluate(length, dict.fromkeys(variables_of(length), batches)))
