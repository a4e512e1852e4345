"""How many workgroups fit on a compute unit, by the vendors' allocation rules."""

from __future__ import annotations

from dataclasses import dataclass

from ckgen.targets import Target

SIMDS = 4
CUDA_RESERVED_LDS = 1024
_LDS_GRANULE = {"gfx950": 1280, "sm_90": 128}
_USUAL_LDS_GRANULE = 512
_AMD_BARRIERS = 16


@dataclass(frozen=True)
class Occupancy:
    workgroups: int
    """On a compute unit."""
    waves: int
    """On the fullest of its four SIMDs."""
    limited_by: str


def occupancy(target: Target, threads: int, lds_bytes: int, registers: int = 0, scalar_registers: int = 0) -> Occupancy:
    """`registers` are those allocated to a thread, with AGPRs where they share the file."""
    waves = -(-threads // target.wave_size)
    lds = _rounded_up(lds_bytes, _LDS_GRANULE.get(target.name, _USUAL_LDS_GRANULE))
    if target.is_amd:
        slots, file, granule = (10, 256, 4) if target.name == "gfx908" else (8, 512, 8)
        most, by_lds = _AMD_BARRIERS if waves > 1 else slots * SIMDS, target.lds_bytes // max(lds, 1)
        by_scalars = next((count for count, top in ((10, 80), (9, 88), (8, 100)) if scalar_registers <= top), 7)
    else:
        slots, file, granule, most, by_scalars = 16, 512, 8, 32, 16
        by_lds = (target.lds_bytes + CUDA_RESERVED_LDS) // (lds + CUDA_RESERVED_LDS)
    # Of equal limits the first is named: LLVM pads a kernel's registers up to what its LDS allows anyway.
    limits = {
        "wave slots": min(most, slots * SIMDS // waves),
        "LDS": by_lds,
        "registers": file // _rounded_up(max(registers, 1), granule) * SIMDS // waves,
        "scalar registers": by_scalars * SIMDS // waves,
    }
    cause = min(limits, key=limits.__getitem__)
    return Occupancy(limits[cause], -(-limits[cause] * waves // SIMDS), cause)


def _rounded_up(value: int, granule: int) -> int:
    return -(-value // granule) * granule
