"""The options of an instance. `None` leaves a choice to the generator, which derives it from the problem."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ckgen.descriptors.lds import LdsLayout

Axis = Literal["mn", "k"]
ClusterAxis = Literal["k0", "mn", "k1"]
Relayout = Literal["channels_last", "batch_last", "by_phase"]
TileAxis = Literal["split", "batch", "m", "n"]


@dataclass(frozen=True)
class OperandOptions:
    """How threads copy A or B from global memory to LDS."""

    layout: LdsLayout | None = None
    cluster: tuple[int, int, int] | None = None
    """Threads along K0, MN and K1."""
    cluster_order: tuple[ClusterAxis, ClusterAxis, ClusterAxis] | None = None
    """Slowest first."""
    source_dim: Axis | None = None
    source_vector: int | None = None
    lds_dim: Axis | None = None
    lds_vector: int | None = None


@dataclass(frozen=True)
class ResultOptions:
    shuffle: bool | None = None
    """Whether results pass through LDS, so that stores are wide and adjacent."""
    vector: int | None = None
    tma: int | None = None
    """If TMA stores the results: how many patches of LDS a wave has for that."""


@dataclass(frozen=True)
class Instance:
    name: str = "custom"
    pipeline: str = "single_buffer"
    """A name in `ckgen.pipelines`, or the path of a Python file."""
    tile: tuple[int, int, int] = (128, 128, 32)
    """M, N and K of a workgroup."""
    waves: tuple[int, int] = (2, 2)
    """Waves along M and N; for wgmma, warpgroups."""
    mfma: int | None = None
    """32 or 16."""
    stages: int | None = None
    occupancy: int | None = None
    """Workgroups that must fit on a compute unit."""
    persistent: bool | None = None
    """Whether the grid is one workgroup for each place on the GPU, looping over tiles."""
    split_k: int | None = None
    reduction: Literal["ordered", "atomic"] = "ordered"
    """How the splits are added. Atomics need a smaller workspace, but their order, and so the last bit, varies."""
    tile_order: tuple[TileAxis, TileAxis, TileAxis, TileAxis] = ("split", "m", "batch", "n")
    """How consecutive workgroups walk the tiles, slowest first."""
    tile_group: int = 1
    """Tiles along M that are walked before anything else moves; CK's M01."""
    merge_groups: int = 1
    """Groups that share a GEMM, through a block-diagonal weight."""
    fold: tuple[int, int, int] | None = None
    """For backward data: strides along depth, height and width whose pixels make one row of the GEMM."""
    pack_b: bool | None = None
    """Whether a kernel first copies B into the workspace as a plain matrix."""
    halo: bool | None = None
    """Whether TMA loads a row of pixels once for all the taps along the width."""
    multicast: Literal["a", "b"] | None = None
    """The operand that two workgroups share; each loads half of it for both."""
    transpose: bool | None = None
    """Whether A and B, and so M and N, change places."""
    relayout: Relayout | None = None
    """Whether kernels first copy awkward tensors into the workspace, in a layout that TMA can take."""
    direct: tuple[int, int] | None = None
    """For a depthwise layer, in place of a GEMM: the pixels and the channels of a thread."""
    shapes: Literal["static", "runtime"] = "static"
    a: OperandOptions = OperandOptions()
    b: OperandOptions = OperandOptions()
    c: ResultOptions = ResultOptions()
