"""Writing results: scaling, rounding once, and masked stores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ckgen.dtypes import FP32, DType
from ckgen.ir.expr import Index
from ckgen.ir.statements import GlobalAdd, GlobalLoad, GlobalStore
from ckgen.ir.trace import emit, let, registers
from ckgen.ir.values import FloatParameter, Value
from ckgen.lang.place import Place
from ckgen.lang.views import Elementwise, Gemm, View


@dataclass(frozen=True)
class Output:
    """Where sums go. `prepare` finishes and narrows them, before they move between threads for `store`."""

    view: View
    alpha: FloatParameter | None = None
    beta: FloatParameter | None = None
    elementwise: Elementwise | None = None
    adds: bool = False
    """Whether values are added to memory atomically, not stored."""
    row_sums: Output | None = None

    @staticmethod
    def of(gemm: Gemm) -> Output:
        return Output(
            gemm.c, gemm.alpha, gemm.beta, gemm.elementwise, row_sums=Output(gemm.row_sums) if gemm.row_sums else None
        )

    @property
    def prepared_dtype(self) -> DType:
        return self.view.buffer.dtype if self.beta is None else FP32

    @cached_property
    def reads(self) -> Mapping[str, View]:
        return self.elementwise.reads(self.view) if self.elementwise else {}

    def prepare(self, sums: Value, m: Index, n: Index, fetched: Mapping[str, Value]) -> Value:
        """`fetched` is what the `reads` hold at this place."""
        value = sums if self.alpha is None else sums * self.alpha
        if self.elementwise:
            found = {name: value.to(FP32) for name, value in fetched.items()}
            value = self.elementwise.apply(value, Place(let("m", m), let("n", n), sums.width), found)
        return value.to(self.prepared_dtype)

    def store(self, prepared: Value, m: Index, n: Index, vector: int, axis: str = "n") -> None:
        """Stores values that are adjacent along `axis`, `vector` at a time."""
        buffer, vector = self.view.buffer, min(vector, prepared.width)
        for start in range(0, prepared.width, vector):
            value = prepared.part(start, vector)
            offset, valid = self.view.locate({"m": m, "n": n + start} if axis == "n" else {"m": m + start, "n": n})
            if self.beta is not None:
                offset, valid = let("offset", offset), let("valid", valid)
                old = registers("old", buffer.dtype, vector)[0]
                emit(GlobalLoad(old, buffer, offset, valid))
                value = (value + old.to(FP32) * self.beta).to(buffer.dtype)
            emit((GlobalAdd if self.adds else GlobalStore)(value, buffer, offset, valid))
