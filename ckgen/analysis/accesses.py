"""Every LDS access of a kernel with its modelled cycles, from the plans and descriptors alone."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from ckgen.analysis.banks import IDLE, BankConflict, Integers, bank_conflicts, group_cycles, lds_instruction
from ckgen.dtypes import WIDEST_ACCESS
from ckgen.lang.copy_plan import BlockTransfer
from ckgen.lang.epilogue import CShuffleEpilogue
from ckgen.lang.gemm_plan import FragmentDistribution
from ckgen.lang.plan import AsyncStaging, KernelPlan, ThreadStaging
from ckgen.targets import Target
from ckgen.targets.banks import BANK_BYTES, LdsInstruction, LdsRead


@dataclass(frozen=True)
class LdsAccess:
    """An operand's LDS writes or reads, summed over a workgroup: for a K step in the main loop, else for a tile."""

    name: str
    """`A write`, `A read`, `B write`, `B read`, `epilogue write` or `epilogue read`."""
    model: LdsInstruction = field(repr=False)
    count: int
    in_main_loop: bool
    cycles: int
    """The cycles for which the banks are busy, conflicts included."""
    conflict_cycles: int
    issue_cycles: int
    cost: int
    """The sum of each instruction's issue or bank cycles, whichever are more."""
    addresses: tuple[int, ...] = field(repr=False)
    """Each lane's byte offset in the tile, for the wave and instruction that take the most cycles."""
    is_certain: bool = True
    """False if the compiler is free to join some of these accesses into wider ones, which meet other banks."""

    @property
    def instruction(self) -> str:
        return self.model.name

    @property
    def ways(self) -> float:
        """The ratio of the bank cycles to those of the same access without conflicts."""
        return self.cycles / (self.cycles - self.conflict_cycles)

    @property
    def conflicts(self) -> list[BankConflict]:
        return bank_conflicts(self.model, self.addresses)


def cost(accesses: Iterable[LdsAccess]) -> int:
    """The LDS cycles of one K step. Conflicts that hide behind an instruction's issue cycles are free."""
    return sum(access.cost for access in accesses if access.in_main_loop)


def lds_accesses(plan: KernelPlan) -> list[LdsAccess]:
    """A kernel's LDS writes and reads. Asynchronous copies, TMA and wgmma use no LDS instruction, and are left out."""
    accesses = []
    if isinstance(staging := plan.staging, ThreadStaging):
        accesses += operand_accesses("A", plan.target, staging.a, staging.gemm.a)
        accesses += operand_accesses("B", plan.target, staging.b, staging.gemm.b)
    elif isinstance(staging, AsyncStaging):
        accesses += [
            read_access(n, plan.target, f, plan.gemm_waves)
            for n, f in zip("AB", (staging.gemm.a, staging.gemm.b), strict=True)
        ]
    if plan.epilogue.shuffle:
        rows, columns, _ = plan.instance.tile
        patches = rows * columns // (plan.epilogue.rows * plan.epilogue.columns)
        write, read = _epilogue_accesses(plan.target, plan.epilogue, patches)
        accesses += [write] if plan.epilogue.tma else [write, read]
    return accesses


def operand_accesses(
    name: str, target: Target, copy: BlockTransfer, fragments: FragmentDistribution
) -> list[LdsAccess]:
    """The LDS write and the LDS read of the operand `name`."""
    waves = (copy.threads + copy.idle_threads) // target.wave_size
    return [write_access(name, target, copy), read_access(name, target, fragments, waves)]


@functools.lru_cache(maxsize=4096)
def write_access(name: str, target: Target, copy: BlockTransfer) -> LdsAccess:
    mn, k = copy.origin(np.arange(copy.threads))
    starts = np.array(copy.writes)
    addresses, size = copy.tile.offsets[starts[:, :1] + mn, starts[:, 1:] + k], copy.lds_vector * copy.tile.dtype.bytes
    is_certain = True
    if target.joins_lds_accesses and size >= BANK_BYTES:
        while len(pairs := _joinable(addresses, size)) * 2 == len(addresses):
            addresses, size = pairs, 2 * size
            is_certain = not copy.tile.may_swizzle  # LLVM does not always see through an XOR
        is_certain = is_certain and not len(pairs)
    addresses = np.pad(addresses, ((0, 0), (0, -copy.threads % target.wave_size)), constant_values=IDLE)
    access = _access(f"{name} write", target, target.lds_write_name(size), addresses, 1, in_main_loop=True)
    return replace(access, is_certain=is_certain)


@functools.lru_cache(maxsize=4096)
def read_access(name: str, target: Target, fragments: FragmentDistribution, waves: int) -> LdsAccess:
    """The fragment reads of a workgroup's `waves`. Waves that differ only along the other operand read the same."""
    tile = fragments.tile
    along = tile.rows // fragments.wave_rows
    wave, chunk, block, lane = np.ix_(*map(range, (along, fragments.chunks, fragments.row_blocks, target.wave_size)))
    addresses = np.stack(
        [tile.offsets[fragments.position(wave, lane, chunk, block, read)] for read in range(fragments.reads)]
    )
    size = fragments.width * tile.dtype.bytes
    instruction = target.lds_read_name(size, fragments.kind)
    access = _access(f"{name} read", target, instruction, addresses, waves // along, in_main_loop=True)
    if target.joins_lds_accesses and size >= BANK_BYTES and fragments.kind is LdsRead.PLAIN:
        by_thread = addresses.transpose(0, 2, 3, 1, 4).reshape(-1, along * target.wave_size)
        return replace(access, is_certain=not len(_joinable(by_thread, size)))
    return access


@functools.lru_cache(maxsize=256)
def _epilogue_accesses(target: Target, plan: CShuffleEpilogue, patches: int) -> tuple[LdsAccess, LdsAccess]:
    matrix, lane, size = plan.instruction, np.arange(target.wave_size), plan.dtype.bytes
    starts = range(0, matrix.run, plan.write_width)
    rows, columns = np.array([(row, column + i) for _, row, column in plan.runs(lane) for i in starts]).swapaxes(0, 1)
    written = plan.offset(rows, columns + np.arange(0, plan.columns, matrix.n)[:, None, None])
    turn, stretch = np.divmod(np.arange(plan.passes * plan.stretches)[:, None], plan.stretches)
    read = plan.offset(*plan.read_position(lane, turn, stretch))
    # The compiler joins a lane's adjacent runs.
    write_bytes = min(plan.write_width * matrix.group_runs * size, WIDEST_ACCESS)
    written = written[:, :: write_bytes // (plan.write_width * size)]
    write_name, read_name = target.lds_write_name(write_bytes), target.lds_read_name(plan.read_width * size)
    return (
        _access("epilogue write", target, write_name, written, patches, in_main_loop=False),
        _access("epilogue read", target, read_name, read, patches, in_main_loop=False),
    )


def _joinable(addresses: Integers, size: int) -> Integers:
    """The first of each two accesses that LLVM can join: adjacent, and together aligned. Both are [access, thread]."""
    if size == WIDEST_ACCESS:
        return addresses[:0]
    ordered = addresses[np.argsort(addresses[:, 0])]
    first, second = ordered[:-1], ordered[1:]
    joinable: Integers = first[((second - first == size) & (first % (2 * size) == 0)).all(axis=1)]
    return joinable


def _access(
    name: str, target: Target, instruction: str, addresses: Integers, repeats: int, *, in_main_loop: bool
) -> LdsAccess:
    model, addresses = lds_instruction(target, instruction), addresses.reshape(-1, target.wave_size)
    by_group = group_cycles(model, addresses)
    cycles = by_group.sum(axis=1)
    return LdsAccess(
        name,
        model,
        count=repeats * len(cycles),
        in_main_loop=in_main_loop,
        cycles=repeats * int(cycles.sum()),
        conflict_cycles=repeats * int(cycles.sum() - np.count_nonzero(by_group)),
        issue_cycles=repeats * len(cycles) * model.issue_cycles,
        cost=repeats * int(np.maximum(cycles, model.issue_cycles).sum()),
        addresses=tuple(addresses[cycles.argmax()].tolist()),
    )
