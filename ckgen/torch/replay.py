"""Builds and installs replay.cpp. Through Python alone, a call costs the host more than one of cuDNN's does."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ckgen.devices.script import Script
from ckgen.errors import UnavailableError
from ckgen.toolchain.cache import cache_directory
from ckgen.toolchain.programs import run_program, scratch_folder
from ckgen.torch.launching import Launcher
from ckgen.writing import write_file

# A call's addresses are numbered: its first three arguments, its three results, and a workspace.
FIRST_RESULT, WORKSPACE = 3, 6
_SOURCE = Path(__file__).with_name("replay.cpp")
_OLDEST_PYTORCH = "2.11"


def script_words(launchers: Mapping[Launcher, Sequence[int]], script: Script) -> list[int]:
    """What replay.cpp needs to do as the launchers do, each given the numbers of its operands and results.

    The words point into `script`. There are none if only Python can launch these kernels.
    """
    if not launchers or not all(each.add_to(script, [*numbers, WORKSPACE]) for each, numbers in launchers.items()):
        return []
    workspace = max(launcher.workspace_bytes for launcher in launchers)
    return [workspace, len(script.calls), *script.calls, *(word for blank in script.blanks for word in blank)]


class Replayer:
    """Puts native kernels in the place of aten's. They leave new kinds of call to kernels in Python.

    Each of those returns the operator's results, and then `script_words`.
    """

    def __init__(self, kernels: Mapping[Any, Callable[..., Any]], dispatch_key: str) -> None:
        self._native, get_stream = native_library(), _stream_getter()
        self._in_python = torch.library.Library("ckgen", "FRAGMENT")
        self._installed = []
        for operation, kernel in kernels.items():
            name, results = operation.overloadpacket.__name__, "Tensor, " * len(operation._schema.returns)
            arguments = str(operation._schema).partition(name)[2].rpartition(" -> ")[0]
            self._in_python.define(f"scripted_{name}{arguments} -> ({results}int[])")
            self._in_python.impl(f"scripted_{name}", kernel, dispatch_key)
            names = (text.encode() for text in (name, f"ckgen::scripted_{name}", dispatch_key))
            self._installed.append(ctypes.c_void_p(self._native.install(*names, get_stream)))

    def forget(self) -> None:
        """Must come before a script is freed."""
        self._native.forget()

    def remove(self) -> None:
        for handle in self._installed:
            self._native.uninstall(handle)
        self.forget()
        self._in_python._destroy()


@functools.cache
def native_library() -> ctypes.CDLL:
    """Compiled once for each build of PyTorch. Raises a `CkgenError` that says why it cannot be."""
    if sys.platform != "linux" or torch.__version__ < _OLDEST_PYTORCH:
        raise UnavailableError(f"native calls need Linux and PyTorch {_OLDEST_PYTORCH} or later")
    home = Path(torch.__file__).parent
    digest = hashlib.sha256(f"{torch.__version__} {torch.version.git_version} {_SOURCE.read_text()}".encode())
    path = cache_directory() / "torch" / f"replay_{digest.hexdigest()[:24]}.so"
    if not path.is_file():
        if not (compiler := shutil.which(name := os.environ.get("CXX", "c++"))):
            raise UnavailableError(f"native calls need a C++ compiler, and there is no {name}; install g++, or set CXX")
        with scratch_folder() as folder:
            flags = "-std=c++20", "-O2", "-shared", "-fPIC", f"-I{home / 'include'}", f"-L{home / 'lib'}"
            run_program((compiler, *flags, str(_SOURCE), "-lc10", "-ltorch_cpu", "-o", path.name), folder)
            write_file(path, (folder / path.name).read_bytes())
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise UnavailableError(f"{error}; delete that file to have it compiled again") from None
    library.install.restype = ctypes.c_void_p
    return library


def _stream_getter() -> Any:
    """The C function that gives PyTorch's current stream on a GPU."""
    try:
        return ctypes.CDLL(torch._C.__file__).aoti_torch_get_current_cuda_stream
    except AttributeError:
        raise UnavailableError(f"PyTorch {torch.__version__} is not built for a GPU") from None
