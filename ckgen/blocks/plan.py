"""Every decision about a kernel, made and checked before it is traced."""

from __future__ import annotations

from dataclasses import dataclass

from ckgen.blocks.async_copy import AsyncPlan
from ckgen.blocks.copy_plan import CopyPlan
from ckgen.blocks.epilogue import EpiloguePlan
from ckgen.blocks.gemm_plan import GemmPlan
from ckgen.blocks.packing import Packing
from ckgen.blocks.split_k import Partials
from ckgen.blocks.tile_map import TileMap
from ckgen.blocks.tma_plan import TmaPlan
from ckgen.config.instance import Instance
from ckgen.descriptors.views import GemmBatch
from ckgen.ir.expr import Index
from ckgen.targets import Target


@dataclass(frozen=True)
class ThreadStaging:
    """Threads copy the operands to LDS, and read them back as fragments."""

    a: CopyPlan
    b: CopyPlan
    gemm: GemmPlan


@dataclass(frozen=True)
class AsyncStaging:
    """Threads start copies that go straight to LDS, and read the operands back as fragments."""

    a: AsyncPlan
    b: AsyncPlan
    gemm: GemmPlan
    stages: int


@dataclass(frozen=True)
class TmaStaging:
    """TMA copies the operands to LDS, where wgmma reads them."""

    a: TmaPlan
    b: TmaPlan
    stages: int


@dataclass(frozen=True)
class KernelPlan:
    target: Target
    instance: Instance
    source: GemmBatch
    """The operator's, from which `gemms` are arranged."""
    gemms: GemmBatch
    staging: ThreadStaging | AsyncStaging | TmaStaging
    epilogue: EpiloguePlan
    tile_map: TileMap
    partials: Partials | None
    workgroups: Index
    gemm_waves: int
    """The waves that multiply; a producer wave comes after them."""
    threads: int
    packing: Packing | None = None
