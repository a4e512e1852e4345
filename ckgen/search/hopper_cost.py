"""The cost model of sm_90, in modelled microseconds. Its constants are the target's rates, and `FITTED`."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from ckgen.search.hopper_work import CopyWork, GemmWork
from ckgen.targets import Target
from ckgen.targets.hopper import LINE_BYTES


@dataclass(frozen=True)
class Staging:
    """What differs between TMA and threads' copies. Times are cycles of one multiprocessor, unless named otherwise."""

    launch_microseconds: float
    product_share: float
    """The cycles of the matrix instructions, over those at their peak."""
    lds_share: float
    load: float
    loaded_line: float
    latency: float
    """Of a step's loads. The other stages and workgroups hide it."""
    step_overlap: float
    """The power of the norm that joins a step's parts: 1 adds them, and a high one takes the longest."""
    exposure: float
    """How much longer a step gets with only two stages, or with one wave on each SIMD."""
    store: float
    stored_line: float


@dataclass(frozen=True)
class Constants:
    tma: Staging
    threads: Staging
    fmas: Staging
    """Threads' copies beside each lane's own FMAs, as in true fp32."""
    spill: float
    tail: float
    """Where the last workgroups of a multiprocessor leave places empty, how much of those counts. Not for TMA."""
    operand_share: float
    """wgmma waits for its operands, which it reads from LDS at 1 over this of the peak. That slows narrow tiles."""
    turned: float
    ragged_store: float
    gapped_load: float
    tma_row: float
    tma_byte: float
    first_byte: float
    """Of the first stage, for which TMA's workgroups all wait at once."""
    ragged_row: float
    unaligned_row: float
    tma_store_share: float
    pairing_microseconds: float
    epilogue_hiding: float
    """With n workgroups on a multiprocessor, the epilogues take 1 / n to this power of their time."""
    imbalance: float
    """How much of the longest tile's further steps counts."""
    read_share: float
    write_share: float
    split_sector_bytes: float
    l2_share: float
    memory_overlap: float
    kernel_microseconds: float
    """Of each further kernel: one that packs, copies, or adds splits."""
    partial_share: float
    copy_share: float
    copy_access: float
    gapped_access: float


# From `python benchmarks/fit_sm90_costs.py`, which fits them to the timings of an H100 and an H200 that lie beside it.
FITTED = Constants(
    tma=Staging(
        launch_microseconds=1.71,
        product_share=1.11,
        lds_share=0.159,
        load=12.0,
        loaded_line=0.556,
        latency=1170.0,
        step_overlap=3.64,
        exposure=0.392,
        store=0.176,
        stored_line=0.616,
    ),
    threads=Staging(
        launch_microseconds=1.77,
        product_share=2.48,
        lds_share=0.219,
        load=6.74,
        loaded_line=0.00612,
        latency=625.0,
        step_overlap=1.52,
        exposure=0.193,
        store=9.0,
        stored_line=0.564,
    ),
    fmas=Staging(
        launch_microseconds=2.86,
        product_share=1.67,
        lds_share=1.3,
        load=2.18,
        loaded_line=2.0,
        latency=798.0,
        step_overlap=2.39,
        exposure=0.11,
        store=14.5,
        stored_line=0.768,
    ),
    spill=0.762,
    tail=0.375,
    operand_share=1.07,
    turned=1.16,
    ragged_store=6.58,
    gapped_load=4.89,
    tma_row=0.345,
    tma_byte=0.00501,
    first_byte=0.0306,
    ragged_row=1.95,
    unaligned_row=1.37,
    tma_store_share=0.983,
    pairing_microseconds=0.99,
    epilogue_hiding=0.754,
    imbalance=1.01,
    read_share=0.896,
    write_share=1.12,
    split_sector_bytes=46.4,
    l2_share=0.182,
    memory_overlap=1.86,
    kernel_microseconds=0.964,
    partial_share=1.55,
    copy_share=1.1,
    copy_access=3.77,
    gapped_access=39.9,
)


def gemm_microseconds(work: GemmWork, target: Target, fitted: Constants = FITTED) -> Any:
    """The busiest multiprocessor's time or that of memory, and the kernels before and after. It takes arrays too."""
    rates, own = target.rates, _staging(work, fitted)
    rounds = np.ceil(work.tiles / target.compute_units)
    resident = np.clip(rounds, 1, work.occupancy)
    rows = fitted.tma_row * work.loaded_rows + fitted.tma_byte * work.loaded_bytes
    rows += fitted.ragged_row * work.ragged_rows + fitted.unaligned_row * work.unaligned_rows
    rounds = rounds + fitted.tail * (1 - work.uses_tma) * (-rounds % resident)
    loading = own.load * work.loads + own.loaded_line * work.loaded_lines + fitted.gapped_load * work.gapped_loads
    reading = work.uses_tma * fitted.operand_share * work.read_lds_bytes / rates.lds_bytes_per_cycle
    step = _norm(
        own.step_overlap,
        np.maximum(own.product_share * work.product_cycles, reading)
        * np.maximum(1, target.simds / (work.waves * resident)),
        own.lds_share * (work.read_lds_bytes + work.loaded_bytes) / rates.lds_bytes_per_cycle,
        loading + fitted.spill * work.spills + work.uses_tma * rows,
        own.latency / np.maximum(1, work.stages - 1) / resident,
    )
    scarcity = np.where(work.uses_tma, np.maximum(1, work.stages - 1) ** -2.0, target.simds / work.waves)
    step *= 1 + own.exposure * scarcity / resident
    stores = own.store * work.stores + fitted.ragged_store * work.ragged_stores + fitted.turned * work.turned
    stores *= target.simds / np.maximum(target.simds, work.waves)
    stores += own.stored_line * work.stored_lines * np.where(work.stores_by_tma, fitted.tma_store_share, 1)
    steps = rounds * work.steps + fitted.imbalance * (work.longest_steps - work.steps)
    first_stage = fitted.first_byte * work.uses_tma * work.loaded_bytes
    busy = (first_stage + steps * step + rounds * stores / resident**fitted.epilogue_hiding) / rates.clock_hz
    moved = fitted.read_share * work.read_bytes + fitted.write_share * work.written_bytes
    memory = (moved + fitted.split_sector_bytes * work.split_sectors) / rates.memory.bytes_per_second
    lines = work.tiles * (work.steps * work.loaded_lines + work.stored_lines)
    main = 1e6 * _norm(
        fitted.memory_overlap, busy, memory, fitted.l2_share * lines * LINE_BYTES / rates.l2.bytes_per_second
    )
    adding = fitted.kernel_microseconds * (work.partial_bytes > 0)
    adding += 1e6 * fitted.partial_share * work.partial_bytes / rates.memory.bytes_per_second
    packing = copy_microseconds(
        CopyWork(work.packed_bytes > 0, 2 * work.packed_bytes, work.pack_accesses), target, fitted
    )
    return own.launch_microseconds + fitted.pairing_microseconds * (work.shared_bytes > 0) + main + adding + packing


def copy_microseconds(work: CopyWork, target: Target, fitted: Constants = FITTED) -> Any:
    moving = fitted.copy_share * work.copied_bytes / target.rates.memory.bytes_per_second
    cycles = fitted.copy_access * work.copy_accesses + fitted.gapped_access * work.gapped_accesses
    issuing = cycles / target.compute_units / target.rates.clock_hz
    return fitted.kernel_microseconds * work.copies + 1e6 * _norm(fitted.memory_overlap, moving, issuing)


def _staging(work: GemmWork, fitted: Constants) -> Staging:
    kinds, kind = (fitted.threads, fitted.tma, fitted.fmas), np.intp(work.uses_tma + 2 * work.uses_fmas)
    if np.ndim(kind) == 0:
        return kinds[kind]
    return Staging(*np.array([astuple(staging) for staging in kinds])[kind].T)


def _norm(power: Any, *parts: Any) -> Any:
    """The time of parts that run side by side."""
    return sum(part**power for part in parts) ** (1 / power)
