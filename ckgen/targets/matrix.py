"""Matrix instructions and their lane maps, as data.

In all of them a lane belongs to one row and one group. It holds some k of its row (and of rows `lane_rows` further on)
for A and for B; which k does not matter, so long as A and B agree. Of the result it holds runs of adjacent columns.
MFMA is issued with its operands exchanged, which turns its runs of rows into such runs.
"""

from __future__ import annotations

from dataclasses import dataclass

from ckgen.dtypes import BF16, FP16, FP32, DType
from ckgen.ir.expr import AnyIndex

Pairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True, repr=False)
class MatrixInstruction:
    name: str
    """The builtin's suffix, or the PTX shape and types."""
    dtype: DType
    m: int
    n: int
    k: int
    lane_rows: int
    lane_groups: int
    rows_first: bool
    """Whether neighbouring lanes hold neighbouring rows, not groups."""
    a: Pairs
    """For each element of a lane's operand: which of the lane's rows, and which of its k."""
    b: Pairs
    result: Pairs
    """For each element of a lane's result: its row and column, from the lane's own."""
    run: int
    """Adjacent columns in a lane's result."""
    tf32: bool = False

    def __post_init__(self) -> None:
        lanes = range(self.lane_rows * self.lane_groups)
        cells = {(self.row(lane) + i, self.group(lane) * self.run + j) for lane in lanes for i, j in self.result}
        assert cells == {(i, j) for i in range(self.m) for j in range(self.n)}, f"{self.name}: bad result map"
        for elements, rows in ((self.a, self.m), (self.b, self.n)):
            expected = [(i, j) for i in range(rows // self.lane_rows) for j in range(self.k_per_lane)]
            assert sorted(elements) == expected, f"{self.name}: bad operand map"

    def __repr__(self) -> str:
        return self.name

    @property
    def is_software(self) -> bool:
        """Whether the prelude builds it from scalar FMAs, so that every copy of it is a lot of code."""
        return self.name.endswith("fma")

    @property
    def k_per_lane(self) -> int:
        return self.k // self.lane_groups

    def row(self, lane: AnyIndex) -> AnyIndex:
        return lane % self.lane_rows if self.rows_first else lane // self.lane_groups

    def group(self, lane: AnyIndex) -> AnyIndex:
        return lane // self.lane_rows if self.rows_first else lane % self.lane_groups


def mfma(size: int, k: int, suffix: str) -> MatrixInstruction:
    dtype = BF16 if "bf16" in suffix else FP16 if "f16" in suffix else FP32
    groups = 64 // size
    operand = tuple((0, slot) for slot in range(k // groups))
    result = tuple((0, e // 4 * 4 * groups + e % 4) for e in range(size * size // 64))
    name = f"{size}x{size}x{k}{suffix}"
    return MatrixInstruction(name, dtype, size, size, k, size, groups, True, operand, operand, result, run=4)


def mma_sync(name: str, dtype: DType, tf32: bool = False) -> MatrixInstruction:
    packed = 4 // dtype.bytes
    a = tuple((row, half * packed + e) for half in range(2) for row in range(2) for e in range(packed))
    b = tuple((0, slot) for slot in range(2 * packed))
    return MatrixInstruction(
        name, dtype, 16, 8, 8 * packed, 8, 4, False, a, b, ((0, 0), (0, 1), (8, 0), (8, 1)), 2, tf32
    )
