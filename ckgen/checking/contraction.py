"""What an operator must say about a problem for it to be checked."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from ckgen.checking.arrays import Array, Floats
from ckgen.dtypes import TensorType


class Contraction(Protocol):
    """result = alpha * contract(two operands) + beta * result, where `contract` is linear in each operand."""

    @property
    def tensors(self) -> Mapping[str, TensorType]: ...

    @property
    def result(self) -> str: ...

    @property
    def operands(self) -> tuple[str, ...]: ...

    @property
    def alpha(self) -> float: ...

    @property
    def beta(self) -> float: ...

    @property
    def tf32(self) -> bool: ...

    @property
    def terms(self) -> int:
        """The most products that are added into one element of the result."""

    @property
    def axes(self) -> Mapping[str, Mapping[str, int]]:
        """Each tensor's axes by name, with their lengths: its shape, in which an axis may be split into several.

        A name that the result shares with an operand means that index i of the result depends only on index i of
        that operand, and in the same way for every i. Sampling and checksums rest on this.
        """

    def contract(self, operands: Mapping[str, Array]) -> Floats:
        """The float64 sums of products, all shaped as in `axes`. Axes shared with the result may have any length."""
