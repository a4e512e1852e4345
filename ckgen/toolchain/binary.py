"""What a compiler gives back."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Binary:
    target: str
    code: bytes = field(repr=False)
    """The code object (.hsaco) or cubin that a GPU loads."""
    assembly: str = field(repr=False)
    """The AMD listing that `code` was assembled from, or PTX."""
    source: str = field(default="", repr=False)
    source_path: Path | None = None
    """Where the cache keeps the source, if it could be written."""
