"""The GPUs that ckgen generates for, as data."""

from __future__ import annotations

from dataclasses import dataclass

from ckgen.dtypes import BF16, FP16, FP32
from ckgen.errors import InputError
from ckgen.targets.matrix import MatrixInstruction, mfma, mma_sync


@dataclass(frozen=True, repr=False)
class Target:
    name: str
    is_amd: bool
    wave_size: int
    lds_bytes: int
    """The most that one workgroup can have."""
    compute_units: int
    """Of the usual card; it sizes split-K and persistent grids, and never affects what is computed."""
    instructions: tuple[MatrixInstruction, ...]
    """The first of a type is its default."""
    has_transposing_read: bool = False
    async_copy_bytes: tuple[int, ...] = ()
    """The sizes that a thread can copy straight to LDS, largest first."""

    def __repr__(self) -> str:
        return self.name


def _mfma_pair(k: int, suffix: str) -> tuple[MatrixInstruction, ...]:
    return mfma(32, k, suffix), mfma(16, 2 * k, suffix)


_CDNA = _mfma_pair(8, "f16") + _mfma_pair(2, "f32")
_CDNA2 = _CDNA + _mfma_pair(8, "bf16_1k")
_HOPPER = (
    mma_sync("m16n8k16.row.col.f32.f16.f16.f32", FP16),
    mma_sync("m16n8k16.row.col.f32.bf16.bf16.f32", BF16),
    mma_sync("m16n8k8.row.col.f32.tf32.tf32.f32", FP32, tf32=True),
    mma_sync("m16n8k8.fma", FP32),  # true fp32 has no tensor-core instruction; the prelude builds this one from FMAs
)

TARGETS = {
    target.name: target
    for target in (
        Target("gfx908", True, 64, 64 * 1024, 120, _CDNA + _mfma_pair(4, "bf16")),
        Target("gfx90a", True, 64, 64 * 1024, 104, _CDNA2),
        Target("gfx942", True, 64, 64 * 1024, 304, _CDNA2),
        Target(
            "gfx950",
            True,
            64,
            160 * 1024,
            256,
            _mfma_pair(16, "_f16") + _mfma_pair(16, "_bf16") + _CDNA2,
            True,
            (16, 4),
        ),
        Target("sm_90", False, 32, 227 * 1024, 132, _HOPPER, True, (16, 8, 4)),
    )
}


def target_named(name: str) -> Target:
    if name.lower() not in TARGETS:
        raise InputError(f"target {name} is not supported; use one of {', '.join(TARGETS)}")
    return TARGETS[name.lower()]
