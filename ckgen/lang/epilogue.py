"""The epilogue: from matrix fragments to global memory.

Each wave shuffles its own results through its own patch of LDS, a few rows at a time, so waves never wait for each
other and the patch fits beside a pipeline's stages.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ckgen.config.instance import ResultOptions
from ckgen.descriptors import Descriptor, Merge, Xor
from ckgen.dtypes import WIDEST_ACCESS, DType
from ckgen.errors import NotApplicableError
from ckgen.ir.expr import AnyIndex, Index
from ckgen.ir.memory import LdsAddress, LdsRegion
from ckgen.ir.statements import LdsLoad, LdsStore, Primitive, TmaStore
from ckgen.ir.trace import call, current, emit, keep, let, loop, name_strides, registers, unrolled, update, when
from ckgen.ir.values import Value
from ckgen.lang.accumulators import Accumulators
from ckgen.lang.naming import lds_offset
from ckgen.lang.output import Output
from ckgen.lang.place import Place
from ckgen.lang.tma_plan import TmaTransfer
from ckgen.lang.views import View
from ckgen.targets.matrix import MatrixInstruction

_LINE_BYTES = 128
RAGGED_ROW_BYTES = 512
"""A patch's width where the result's rows start anywhere, as in images of an odd size. Each end of a row then fills
only a part of a sector, which is slow, so rows should be long: an H100 wrote these twice as fast as 64 bytes."""
_MOST_UNROLLED_PASSES = 8


@dataclass(frozen=True)
class CShuffleEpilogue:
    instruction: MatrixInstruction
    dtype: DType
    """The type in which results pass through LDS."""
    vector: int
    shuffle: bool
    rows: int
    """The height of a patch: that of a fragment, or half of it if the patch is wider than a line."""
    columns: int
    tma: TmaTransfer | None = None
    patches: int = 1
    """How many patches a wave has; TMA reads some while the wave fills the next."""
    axis: str = "n"
    """The axis along which the patch's lines run, and so the stores. With m, the patch transposes the results."""

    @property
    def wave_bytes(self) -> int:
        return self.patches * self.bytes_per_patch

    @property
    def bytes_per_patch(self) -> int:
        return self.rows * self.columns * self.dtype.bytes if self.shuffle else 0

    @property
    def _lanes(self) -> int:
        return self.instruction.lane_rows * self.instruction.lane_groups

    @property
    def _line(self) -> int:
        return self.columns if self.axis == "n" else self.rows

    @property
    def write_width(self) -> int:
        return self.instruction.run if self.axis == "n" else 1

    @property
    def read_width(self) -> int:
        return min(self.vector, WIDEST_ACCESS // self.dtype.bytes, self.rows * self.columns // self._lanes)

    @property
    def stretches(self) -> int:
        """How many reads of the whole wave one line takes."""
        return max(1, self._line // (self._lanes * self.read_width))

    @property
    def passes(self) -> int:
        return self.rows * self.columns // (self._lanes * self.read_width * self.stretches)

    def read_position(self, lane: AnyIndex, turn: AnyIndex, stretch: AnyIndex) -> tuple[AnyIndex, AnyIndex]:
        """The row and the column at which a lane's read starts."""
        lanes_per_line = self._line // self.read_width // self.stretches
        line = turn * (self._lanes // lanes_per_line) + lane // lanes_per_line
        along = (stretch * lanes_per_line + lane % lanes_per_line) * self.read_width
        return (line, along) if self.axis == "n" else (along, line)

    def runs(self, lane: AnyIndex, top: int = 0) -> Iterator[tuple[int, AnyIndex, AnyIndex]]:
        """For each run of adjacent columns that a lane has in the patch from row `top`: its element, row and column."""
        mma = self.instruction
        for element in range(0, len(mma.result), mma.run):
            row, column = mma.result[element]
            if top <= row < top + self.rows:
                yield element, mma.row(lane) + row - top, mma.column(lane) + column

    def offset(self, row: AnyIndex, column: AnyIndex) -> AnyIndex:
        """An element's byte offset in a patch. The swizzle spreads a column of 16-byte units over the banks."""
        unit = WIDEST_ACCESS // self.dtype.bytes
        units = self._line // unit
        if self.axis == "n":
            patch = Descriptor.packed({"row": self.rows, "unit": units, "element": unit})
            patch = patch.transform(Xor("unit", "row", units), Merge(("unit", "element"), "column"))
        else:  # Lines are short, so a band of them goes round the banks once.
            band = _LINE_BYTES // WIDEST_ACCESS // units
            patch = Descriptor.packed({"band": self.columns // band, "line": band, "unit": units, "element": unit})
            merges = Merge(("band", "line"), "column"), Merge(("unit", "element"), "row")
            patch = patch.transform(Xor("unit", "band", units), *merges)
        return lds_offset(patch, {"row": row, "column": column}) * self.dtype.bytes


def plan_epilogue(
    instruction: MatrixInstruction, wave_columns: int, output: Output, options: ResultOptions, uses_tma: bool
) -> CShuffleEpilogue:
    if uses_tma and stores_along_m(output.view, options):
        columns = math.gcd(wave_columns, _LINE_BYTES // output.prepared_dtype.bytes)
        vector = output.view.widest_vector("m")
        return CShuffleEpilogue(instruction, output.prepared_dtype, vector, True, instruction.m, columns, axis="m")
    widest = output.view.widest_vector("n")
    if options.vector and widest % options.vector:
        raise NotApplicableError(
            f"c.vector = {options.vector} does not fit {output.view.buffer.name}, which has {widest} aligned, adjacent "
            f"element(s) along N; use {widest} or auto"
        )
    vector, dtype = options.vector or widest, output.prepared_dtype
    is_wide = uses_tma and has_ragged_rows(output.view)
    shuffle = (vector != instruction.run or vector == 1 or is_wide) if options.shuffle is None else options.shuffle
    if options.vector and not shuffle and vector > instruction.run:
        raise NotApplicableError(
            f"c.vector = {vector} needs c.shuffle: a lane has only {instruction.run} adjacent results"
        )
    lanes = instruction.lane_rows * instruction.lane_groups
    columns = math.gcd(wave_columns, max(instruction.n, min(_LINE_BYTES // dtype.bytes, lanes * vector)))
    if is_wide and shuffle:
        columns = math.gcd(wave_columns, RAGGED_ROW_BYTES // dtype.bytes)
    rows = instruction.m // 2 if columns * dtype.bytes > _LINE_BYTES and is_wide else instruction.m
    return CShuffleEpilogue(instruction, dtype, vector, shuffle, rows, columns)


def stores_along_m(result: View, options: ResultOptions) -> bool:
    """Whether a TMA kernel transposes its results in LDS. The options all describe stores along N."""
    return options == ResultOptions() and result.is_contiguous("m") and not result.is_contiguous("n")


def has_ragged_rows(result: View) -> bool:
    return result.is_contiguous("n") and result.widest_vector("n") * result.buffer.dtype.bytes < WIDEST_ACCESS


def store_results(
    plan: CShuffleEpilogue, sums: Accumulators, output: Output, origin: tuple[Index, Index], patches: LdsRegion | None
) -> None:
    """Writes a wave's sums to `output`, through `patches` of LDS if there are any: `wave_bytes` for each wave."""
    first_m, first_n = let("first_m", origin[0] + sums.origin[0]), let("first_n", origin[1] + sums.origin[1])
    if patches:
        element = plan.dtype.bytes
        strides = {"wave": plan.wave_bytes, "patch": plan.bytes_per_patch}
        if plan.axis == "n":
            name_strides(patches, strides | {"row": plan.columns * element, "unit": WIDEST_ACCESS, "column": element})
        else:
            name_strides(patches, strides | {"column": plan.rows * element, "unit": WIDEST_ACCESS, "row": element})
    pieces = sums.repeats[1] * plan.instruction.n // plan.columns
    for i in unrolled(sums.repeats[0], "i"):
        for piece in unrolled(pieces, "piece"):
            for top in range(0, plan.instruction.m, plan.rows):
                m, n = first_m + i * sums.row_pitch + top, first_n + piece * plan.columns
                runs = _runs(plan, sums, output, (i, piece, top), (m, n))
                if patches is None:
                    for value, row, column in runs:
                        output.store(value, m + row, n + column, plan.vector)
                else:
                    start = (
                        current().wave * plan.wave_bytes + (i * pieces + piece) % plan.patches * plan.bytes_per_patch
                    )
                    _store_through_patch(plan, output, runs, patches, start, (m, n))


def _store_through_patch(
    plan: CShuffleEpilogue,
    output: Output,
    runs: Iterator[tuple[Value, Index, Index]],
    patches: LdsRegion,
    start: Index,
    corner: tuple[Index, Index],
) -> None:
    if plan.tma:
        call(Primitive.TMA_STORE_WAIT, plan.patches - 1)
        call(Primitive.SYNC_WAVE)
    for value, row, column in runs:
        value = value if plan.axis == "n" else keep("run", value)
        for i in range(0, value.width, plan.write_width):
            emit(LdsStore(value.part(i, plan.write_width), patches.at(start + plan.offset(row, column + i))))
    if plan.tma:
        _store_by_tma(plan.tma, output.view, patches.at(start), *corner)
        return
    call(Primitive.SYNC_WAVE)
    for turn in loop(plan.passes, name="turn", unroll=plan.passes * plan.stretches <= _MOST_UNROLLED_PASSES):
        for stretch in unrolled(plan.stretches, "stretch"):
            row, column = plan.read_position(current().lane, turn, stretch)
            line = registers("line", plan.dtype, plan.read_width)[0]
            emit(LdsLoad(line, patches.at(start + plan.offset(row, column))))
            output.store(line, let("m", corner[0] + row), let("n", corner[1] + column), plan.vector, plan.axis)
    call(Primitive.SYNC_WAVE)


def _store_by_tma(plan: TmaTransfer, view: View, patch: LdsAddress, m: Index, n: Index) -> None:
    call(Primitive.PUBLISH_TO_TMA)
    call(Primitive.SYNC_WAVE)
    with when(current().lane == 0):
        coordinates, _ = plan.coordinates(view, view.digits("m", m) | view.digits("n", n))
        emit(TmaStore(patch, plan.tensor_map, tuple(coordinates)))


def _runs(
    plan: CShuffleEpilogue,
    sums: Accumulators,
    output: Output,
    patch: tuple[Index, Index, int],
    corner: tuple[Index, Index],
) -> Iterator[tuple[Value, Index, Index]]:
    """A lane's runs in one patch, ready to store, with their rows and columns in it."""
    (i, piece, top), per_patch, width = patch, plan.columns // plan.instruction.n, plan.instruction.run
    runs = list(plan.runs(current().lane, top))
    ahead = {
        name: registers(f"{name}_ahead", view.buffer.dtype, width if "n" in view.axes else 1, per_patch * len(runs))
        for name, view in output.reads.items()
    }
    for j in unrolled(per_patch, "j") if ahead else ():
        for number, (_, row, column) in enumerate(runs):
            place = Place(corner[0] + row, corner[1] + j * plan.instruction.n + column, width)
            for name, view in output.reads.items():
                update(ahead[name][j * len(runs) + number], place.fetch(view))
    for j in unrolled(per_patch, "j"):
        fragment = sums.fragment(i, piece * per_patch + j)
        for number, (element, row, column) in enumerate(runs):
            column, fetched = j * plan.instruction.n + column, {k: v[j * len(runs) + number] for k, v in ahead.items()}
            yield (
                output.prepare(fragment.part(element, width), corner[0] + row, corner[1] + column, fetched),
                row,
                column,
            )
