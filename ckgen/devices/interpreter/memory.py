"""Global memory: allocations, and a kernel's checked accesses to them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ckgen.devices.base import DeviceError, LazyMemory
from ckgen.devices.interpreter.lanes import Array, Misstep, first
from ckgen.dtypes import WIDEST_ACCESS

NAN_BYTE = 0xFF
_ALIGNMENT = 256


def cells(data: Array, size: int) -> Array:
    """Contiguous `data` as a flat array of opaque items of `size` bytes, which numpy moves fastest."""
    return data.reshape(-1).view(_cell_type(size))


def _cell_type(size: int) -> str:
    return f"u{size}" if size in (2, 4, 8) else f"V{size}"


@dataclass(frozen=True)
class LazyCells:
    """Attached memory from byte `start` on, indexed like an array of cells of `size` bytes."""

    memory: LazyMemory
    start: int = 0
    size: int = 1

    def __getitem__(self, places: Array) -> Array:
        return self.memory.gather(self.start + places * self.size, self.size).view(_cell_type(self.size))

    def __setitem__(self, places: Array, values: Array) -> None:
        self.memory.scatter(self.start + places * self.size, values)

    def take(self, places: Array, mode: str = "clip") -> Array:
        return self[np.clip(places, 0, (self.memory.size - self.start - 1) // self.size)]


Cells = Array | LazyCells


def global_cells(data: Cells, size: int, start: int = 0) -> Cells:
    """An allocation's bytes from `start` on, as cells."""
    if isinstance(data, LazyCells):
        return replace(data, start=data.start + start, size=size)
    return cells(data[start:], size) if size > 1 else data[start:]


@dataclass(frozen=True)
class Span:
    """What a pointer may reach: `size` bytes of an allocation's `data`, from `start` on."""

    name: str
    data: Cells
    start: int
    size: int

    def locate(self, offsets: Array, size: int, valid: Array) -> Array:
        """The numbers of the `size`-byte cells that the valid lanes access."""
        places = offsets[valid] + self.start
        if places.size and (places.min() < self.start or places.max() + size > self.start + self.size):
            [lane] = first(valid & ((offsets < 0) | (offsets + size > self.size)))
            raise Misstep(
                f"access outside an allocation: {size} bytes at offset {offsets[lane]} of {self.name}, "
                f"which has {self.size} bytes",
                lane,
            )
        if (places & (size - 1)).any():
            [lane] = first(valid & ((offsets + self.start) % size != 0))
            raise Misstep(f"misaligned access: {size} bytes at offset {offsets[lane]} of {self.name}", lane)
        numbers: Array = places // size
        return numbers

    def load(self, offsets: Array, size: int, valid: Array) -> Array:
        found: Array = global_cells(self.data, size).take(self.locate(offsets, size, valid))
        if len(found) == len(offsets):
            return found
        loaded = np.zeros(len(offsets), found.dtype)
        loaded[valid] = found
        return loaded


class GlobalMemory:
    def __init__(self) -> None:
        self._allocations: dict[int, tuple[Cells, int]] = {}
        self._next = 1 << 40

    def allocate(self, size: int) -> int:
        # Whole vectors, so that the array can be viewed as cells of any size.
        return self.add(np.full((size // WIDEST_ACCESS + 1) * WIDEST_ACCESS, NAN_BYTE, np.uint8), size)

    def add(self, data: Cells, size: int) -> int:
        address = self._next
        self._next += (size // _ALIGNMENT + 2) * _ALIGNMENT
        self._allocations[address] = data, size
        return address

    def free(self, address: int) -> None:
        if self._allocations.pop(address, None) is None:
            raise DeviceError(f"cannot free {address:#x}: no allocation starts there")

    def span(self, name: str, address: int, limit: int | None = None) -> Span:
        """From `address` to the end of its allocation, or `limit` bytes. It is empty if nothing is there."""
        for base, (data, size) in self._allocations.items():
            if base <= address <= base + size:
                rest = base + size - address
                return Span(name, data, address - base, rest if limit is None else min(rest, limit))
        return Span(name, np.zeros(WIDEST_ACCESS, np.uint8), 0, 0)

    def bytes(self, address: int, size: int) -> Array:
        span = self.span("", address)
        if size > span.size:
            raise DeviceError(f"{size} bytes at {address:#x} do not lie within one allocation")
        if isinstance(span.data, LazyCells):
            raise DeviceError(f"{address:#x} is attached memory, which only kernels reach; ask its owner")
        return span.data[span.start : span.start + size]
