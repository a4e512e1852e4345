"""The disk cache of compiled kernels.

An entry is two files named by a hash of everything that decides the output: the source (.hip), and the code with its
listing behind a checksum (.bin). Files appear by rename, so processes share the folder without locks. Using an entry
renews its time of modification, and the entries with the oldest go when the folder outgrows its limit.
"""

from __future__ import annotations

import hashlib
import os
import re
import uuid
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from ckgen.errors import CompileError, InputError
from ckgen.toolchain.binary import SOURCE_NAME, Binary, Compiler

_FORMAT = "1"
_CHECKSUM_BYTES = 32
_LENGTH_BYTES = 8
_DEFAULT_MEGABYTES = 500
_OWN_FILE = re.compile(r"(\w+_[0-9a-f]{24})\.(?:hip|bin)(?:\.[0-9a-f]{32}\.partial)?")
"""Nothing else is ever deleted, since the user may have chosen a folder that holds other things."""
_SLACK = 0.05
"""The part of the limit that trimming leaves free. A process looks at the folder again once it has written so much."""
_written_since_trim: dict[tuple[Path, int], int] = {}


def cache_directory() -> Path:
    """$CKGEN_CACHE_DIR, else ckgen's folder in the user's cache."""
    if chosen := os.environ.get("CKGEN_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("ckgen")


def limit_bytes() -> int:
    """The most that compiled kernels may take: $CKGEN_CACHE_MEGABYTES, or else the default."""
    text = os.environ.get("CKGEN_CACHE_MEGABYTES", "").strip() or str(_DEFAULT_MEGABYTES)
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text):
        raise InputError(f"CKGEN_CACHE_MEGABYTES = {text} is no size; give a number of megabytes, such as 500")
    return int(float(text) * 1e6)


def is_writable() -> bool:
    return try_to_write(cache_directory() / "kernels" / ".writable", b"")


def compile_cached(compiler: Compiler, source: str, target: str) -> Binary:
    key = hashlib.sha256(repr((_FORMAT, compiler.version, compiler.flags(target), target, source)).encode())
    stem = cache_directory() / "kernels" / f"{target}_{key.hexdigest()[:24]}"
    source_path, entry_path = stem.with_suffix(".hip"), stem.with_suffix(".bin")
    # The source goes first, so that a compile error can point at it.
    kept = _read(source_path) == source.encode() or try_to_write(source_path, source.encode())
    compiled = _unpack(_read(entry_path))
    if compiled is None:
        limit, entry = limit_bytes(), b""
        try:
            compiled = compiler.compile(source, target)
            try_to_write(entry_path, entry := _pack(*compiled))
        except CompileError as error:
            if not kept:
                raise
            raise CompileError(f"{error}\n{SOURCE_NAME} is kept at {source_path}") from None
        finally:
            _keep_within(limit, stem, len(source) + len(entry))
    else:
        with suppress(OSError):
            os.utime(entry_path)
    return Binary(target, *compiled, source, source_path if kept else None)


def _keep_within(limit: int, new_entry: Path, new_bytes: int) -> None:
    """Trims the folder at a process's first new entry, and whenever it may have used up the slack."""
    folder, slack = new_entry.parent, int(_SLACK * limit)
    written = _written_since_trim.get((folder, limit), slack) + new_bytes
    _written_since_trim[folder, limit] = written if written <= slack else 0
    if written > slack:
        _trim(folder, limit - slack, spared=new_entry.name)


def _trim(folder: Path, most_bytes: int, spared: str) -> None:
    """Deletes the entries that were used longest ago. Another process may be deleting the same ones."""
    entries: dict[str, dict[str, os.stat_result]] = defaultdict(dict)
    with suppress(OSError), os.scandir(folder) as files:
        for file in files:
            if own := _OWN_FILE.fullmatch(file.name):
                with suppress(OSError):
                    entries[own[1]][file.name] = file.stat()
    excess = sum(status.st_size for entry in entries.values() for status in entry.values()) - most_bytes
    entries.pop(spared, None)
    for entry in sorted(entries.values(), key=lambda entry: max(status.st_mtime_ns for status in entry.values())):
        if excess <= 0:
            return
        for name, status in entry.items():
            excess -= status.st_size
            with suppress(OSError):
                (folder / name).unlink()


def _pack(code: bytes, assembly: str) -> bytes:
    body = len(code).to_bytes(_LENGTH_BYTES, "little") + code + assembly.encode()
    return hashlib.sha256(body).digest() + body


def _unpack(entry: bytes | None) -> tuple[bytes, str] | None:
    """An entry's code and listing; `None` if it is missing or damaged."""
    if entry is None:
        return None
    checksum, body = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if hashlib.sha256(body).digest() != checksum:
        return None
    end = _LENGTH_BYTES + int.from_bytes(body[:_LENGTH_BYTES], "little")
    return body[_LENGTH_BYTES:end], body[end:].decode()


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def try_to_write(path: Path, data: bytes) -> bool:
    """Writes a file atomically, and says whether it worked: a read-only or full disk only costs the caching."""
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
    except OSError:
        return False
    finally:
        with suppress(OSError):
            partial.unlink()
    return True
