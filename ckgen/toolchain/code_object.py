"""Reads an AMD code object: an ELF file whose note describes its kernels in MessagePack."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

from ckgen.errors import InputError, UnavailableError

_AMDGPU = 224
_LOADED = 2
_NOTE_SECTION = 7
_METADATA_NOTE = 32


@dataclass(frozen=True)
class KernelMetadata:
    name: str
    parameters: tuple[tuple[int, int], ...]
    """The offset and size of each argument that the caller passes."""
    lds_bytes: int


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int


class CodeObject:
    def __init__(self, code: bytes) -> None:
        if code[:5] != b"\x7fELF\x02" or int.from_bytes(code[18:20], "little") != _AMDGPU:
            raise InputError(f"a file that starts with {code[:8]!r} is no AMD code object; pass an unbundled .hsaco")
        try:
            self._code, self._sections = code, _sections(code)
            self.metadata: dict[str, Any] = _metadata(code, self._sections)
        except (struct.error, ValueError) as error:
            raise InputError(f"the code object is damaged ({error}); compile it again") from None

    def read(self, address: int, size: int) -> bytes:
        """The bytes that are loaded at this address."""
        for section in self._sections:
            if section.flags & _LOADED and 0 <= (start := address - section.address) <= section.size - size:
                return self._code[section.offset + start : section.offset + start + size]
        raise InputError(f"the code object has nothing at address {address:#x}; compile it again")

    @property
    def target(self) -> str:
        return str(self.metadata["amdhsa.target"].split(":")[0].split("-", 4)[-1])

    @property
    def kernels(self) -> list[KernelMetadata]:
        return [
            KernelMetadata(
                kernel[".name"],
                tuple(
                    (argument[".offset"], argument[".size"])
                    for argument in kernel.get(".args", ())
                    if not argument[".value_kind"].startswith("hidden_")
                ),
                kernel[".group_segment_fixed_size"],
            )
            for kernel in self.metadata["amdhsa.kernels"]
        ]


def _sections(code: bytes) -> list[_Section]:
    table, entry_size, count = struct.unpack_from("<Q10xHH", code, 40)
    return [_Section(*struct.unpack_from("<IIQQQQ", code, table + index * entry_size)) for index in range(count)]


def _metadata(code: bytes, sections: list[_Section]) -> Any:
    try:
        import msgpack
    except ImportError:
        raise UnavailableError("reading an AMD code object needs msgpack; run `pip install msgpack`") from None
    for section in sections:
        position = section.offset
        while section.kind == _NOTE_SECTION and position < section.offset + section.size:
            name_size, size, kind = struct.unpack_from("<III", code, position)
            start = position + 12 + _aligned(name_size)
            if kind == _METADATA_NOTE:
                return msgpack.unpackb(code[start : start + size])
            position = start + _aligned(size)
    raise ValueError("it has no kernel metadata")


def _aligned(size: int) -> int:
    return -(-size // 4) * 4
