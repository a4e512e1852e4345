"""Where the shipped pipelines and instances lie."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent


def shipped(name: str) -> Path:
    """Installed, the folder is inside the package; in a checkout it is beside it."""
    return PACKAGE / name if (PACKAGE / name).is_dir() else PACKAGE.parent / name
