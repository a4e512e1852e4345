"""A tensor map: the kernel argument through which sm_90's TMA unit reads or writes boxes of a tensor."""

from __future__ import annotations

from dataclasses import dataclass

from ckgen.dtypes import DType


@dataclass(frozen=True)
class TensorMap:
    """Every tuple runs innermost dimension first. Elements outside the tensor read as zero."""

    address: int
    dtype: DType
    lengths: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements, one for each dimension; the first is 1."""
    box: tuple[int, ...]
    """Tiled: a length for each dimension. im2col: (channels, pixels)."""
    element_strides: tuple[int, ...]
    """The step of a traversal along each dimension."""
    lower: tuple[int, ...] = ()
    """im2col: where the pixels start, one entry for each spatial dimension. Empty for a tiled map."""
    upper: tuple[int, ...] = ()
    """im2col: where they end, relative to the last pixel."""
    swizzle: int = 0
    """Bytes: 0, 32, 64 or 128."""
    tf32: bool = False
    """Whether loads round fp32 to TF32."""

    @property
    def is_im2col(self) -> bool:
        return bool(self.lower)

    @property
    def span_bytes(self) -> int:
        """From the first element to the end of the last."""
        last = sum((length - 1) * stride for length, stride in zip(self.lengths, self.strides, strict=True))
        return (last + 1) * self.dtype.bytes
