"""Launches as plain data, which native code can repeat without knowing the GPU's runtime."""

from __future__ import annotations

import ctypes
from typing import Any

STREAM = -1
"""In place of the number of an address: the stream."""
_MOST_ARGUMENTS = 11
_ALIGNMENT = 128
"""That of a tensor map."""


class Script:
    """To run it, fill its `blanks` and make its `calls`. It owns the memory that both point to."""

    def __init__(self) -> None:
        self.blanks: list[tuple[int, int, int]] = []
        """Where a 64-bit word goes, the number of the address that it is, and a distance to add."""
        self.calls: list[int] = []
        """The addresses of lists of words: a C function that returns 0 if all is well, and then its arguments."""
        self.owned: list[object] = []

    def keep(self, data: bytes) -> int:
        """The address of a copy."""
        self.owned.append(copy := aligned_copy(data))
        return ctypes.addressof(copy)

    def call(self, function: Any, *arguments: int) -> list[int]:
        """Adds a call of a ctypes function, and returns where its arguments lie."""
        words = (ctypes.c_uint64 * (1 + _MOST_ARGUMENTS))(ctypes.cast(function, ctypes.c_void_p).value or 0, *arguments)
        self.calls.append(start := self.keep(bytes(words)))
        return [start + 8 * (1 + number) for number in range(len(arguments))]


def aligned_copy(data: bytes) -> ctypes.Array[ctypes.c_char]:
    block = ctypes.create_string_buffer(len(data) + _ALIGNMENT)
    value = (ctypes.c_char * len(data)).from_buffer(block, -ctypes.addressof(block) % _ALIGNMENT)
    value.raw = data
    return value
