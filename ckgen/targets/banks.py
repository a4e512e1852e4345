"""How each target's LDS serves an instruction, as data: which lanes go together, and over how many banks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

BANK_BYTES = 4

Groups = tuple[tuple[int, ...], ...]
Evidence = Literal["H", "M"]
"""H: measured on hardware, or several sources agree. M: one source, or inferred."""


@dataclass(frozen=True)
class LdsInstruction:
    name: str
    bytes: int
    """That a lane moves in one pass."""
    groups: Groups
    """The lanes that are served together."""
    banks: int
    evidence: Evidence
    passes: int = 1
    """Addresses that a lane gives."""
    issue_cycles: int = 1
    """The least that it takes, however few its conflicts."""
    joins_groups: bool = False
    """Whether two groups are served as one when lanes share addresses in pairs."""

    @property
    def alignment(self) -> int:
        return 1 << (self.bytes - 1).bit_length()


def _runs(length: int, lanes: int = 64) -> Groups:
    return tuple(tuple(range(first, first + length)) for first in range(0, lanes, length))


def _in_both_halves(*groups: list[range]) -> Groups:
    return tuple(tuple(half + lane for run in group for lane in run) for half in (0, 32) for group in groups)


_R8 = _in_both_halves(
    [range(4), range(20, 24)],
    [range(4, 8), range(16, 20)],
    [range(8, 12), range(28, 32)],
    [range(12, 16), range(24, 28)],
)
_R16 = _in_both_halves([range(4), range(12, 16), range(20, 28)], [range(4, 12), range(16, 20), range(28, 32)])


def _ds(name: str, size: int, groups: Groups, evidence: Evidence, banks: int = 32) -> LdsInstruction:
    passes = 2 if "2_" in name else 1
    # A write sends its address and then each dword over a bus that takes 4 cycles a wave. No figure is known for reads.
    issue = 4 + 4 * passes * max(1, size // BANK_BYTES) if "write" in name else passes * len(groups)
    return LdsInstruction(name, size, groups, banks, evidence, passes, issue)


_CDNA = (
    _ds("ds_read_u16", 2, _runs(32), "M"),
    _ds("ds_read_b32", 4, _runs(32), "H"),
    _ds("ds_read_b64", 8, _runs(16), "H"),
    _ds("ds_read_b96", 12, _R8, "M"),
    _ds("ds_read_b128", 16, _R8, "H"),
    _ds("ds_read2_b32", 4, _runs(32), "M"),
    _ds("ds_read2_b64", 8, _runs(16), "M"),
    _ds("ds_write_b16", 2, _runs(32), "M"),
    _ds("ds_write_b32", 4, _runs(32), "H"),
    _ds("ds_write_b64", 8, _runs(16), "M"),
    _ds("ds_write_b128", 16, _runs(8), "H"),
    _ds("ds_write2_b32", 4, _runs(32), "M"),
    _ds("ds_write2_b64", 8, _runs(16), "M"),
)
_ASSUMED_FROM_CDNA = tuple(replace(one, evidence="M") for one in _CDNA)
_GFX950 = (
    *_ASSUMED_FROM_CDNA,
    _ds("ds_read_b64", 8, _runs(32), "H", banks=64),
    _ds("ds_read_b96", 12, _R8, "H"),
    _ds("ds_read_b128", 16, _R16, "H", banks=64),
    _ds("ds_read_b64_tr_b16", 8, _runs(32), "M", banks=64),
    _ds("ds_write_b64", 8, _runs(16), "H"),
)
_HOPPER = (
    *(
        LdsInstruction(
            f"{verb}.shared.b{8 * size}",
            size,
            _runs(min(32, 128 // size), 32),
            32,
            "H",
            joins_groups=verb == "ld" and size >= 8,
        )
        for verb in ("ld", "st")
        for size in (2, 4, 8, 16)
    ),
    *(
        LdsInstruction(f"ldmatrix.x{count}{suffix}", 16, _runs(8, 8 * count), 32, "H" if count == 4 else "M")
        for count in (1, 2, 4)
        for suffix in ("", ".trans")
    ),
)

LDS_INSTRUCTIONS: Mapping[str, Mapping[str, LdsInstruction]] = {
    target: {one.name: one for one in instructions}
    for target, instructions in (
        ("gfx908", _ASSUMED_FROM_CDNA),
        ("gfx90a", _CDNA),
        ("gfx942", _CDNA),
        ("gfx950", _GFX950),
        ("sm_90", _HOPPER),
    )
}
