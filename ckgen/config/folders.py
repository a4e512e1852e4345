"""Where the shipped pipelines and instances lie: inside the package once installed, and beside it in a checkout."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def shipped(name: str) -> Path:
    return _PACKAGE / name if (_PACKAGE / name).is_dir() else _PACKAGE.parent / name


class _CheckoutFinder:
    """Python started in a checkout finds its `ckgen` before the installed one, and would miss these two packages."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in ("ckgen.pipelines", "ckgen.instances"):
            return None
        return spec_from_file_location(name, shipped(name.removeprefix("ckgen.")) / "__init__.py")


if shipped("pipelines").parent != _PACKAGE:
    sys.meta_path.append(_CheckoutFinder())
