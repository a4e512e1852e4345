"""Writing results: scaling, rounding once, and masked stores."""

from __future__ import annotations

from dataclasses import dataclass

from ckgen.descriptors.views import Gemm, View
from ckgen.dtypes import FP32, DType
from ckgen.ir.expr import Index
from ckgen.ir.statements import GlobalAdd, GlobalLoad, GlobalStore
from ckgen.ir.trace import emit, let, registers
from ckgen.ir.values import FloatParameter, Splat, Value


@dataclass(frozen=True)
class Output:
    """Where sums go. `prepare` needs no position, so it can narrow them before they move between threads."""

    view: View
    alpha: FloatParameter | None = None
    beta: FloatParameter | None = None
    adds: bool = False
    """Whether values are added to memory atomically, not stored."""

    @staticmethod
    def of(gemm: Gemm) -> Output:
        return Output(gemm.c, gemm.alpha, gemm.beta)

    @property
    def prepared_dtype(self) -> DType:
        return FP32 if self.beta else self.view.buffer.dtype

    def prepare(self, sums: Value) -> Value:
        return (sums * Splat(self.alpha, sums.width) if self.alpha else sums).to(self.prepared_dtype)

    def store(self, prepared: Value, m: Index, n: Index, vector: int) -> None:
        """Stores values that are adjacent along N, `vector` at a time."""
        buffer, vector = self.view.buffer, min(vector, prepared.width)
        for start in range(0, prepared.width, vector):
            value = prepared.part(start, vector)
            offset, valid = self.view.locate({"m": m, "n": n + start})
            if self.beta:
                offset, valid = let("offset", offset), let("valid", valid)
                old = registers("old", buffer.dtype, vector)[0]
                emit(GlobalLoad(old, buffer, offset, valid))
                value = (value + old.to(FP32) * Splat(self.beta, vector)).to(buffer.dtype)
            emit((GlobalAdd if self.adds else GlobalStore)(value, buffer, offset, valid))
