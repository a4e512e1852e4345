"""Builds and installs replay.cpp. Through Python alone, a call costs the host more than one of cuDNN's does."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ckgen.devices.script import Script
from ckgen.errors import CkgenError, UnavailableError
from ckgen.toolchain.cache import cache_directory, try_to_write
from ckgen.toolchain.programs import run_program, scratch_folder
from ckgen.torch.launching import Launcher

ARGUMENTS, RESULTS, WORKSPACE = (0, 1, 2), (3, 4, 5), 6
"""A script's numbers for the addresses of a call: the operator's first arguments, its results, and a workspace."""
_SOURCE = Path(__file__).with_name("replay.cpp")
_OLDEST_PYTORCH = "2.11"


def script_words(launchers: Mapping[Launcher, Sequence[int]], script: Script) -> list[int]:
    """What replay.cpp needs to do as the launchers do, each given the numbers of its operands and results.

    The words are the workspace's bytes, the count of calls, the calls, and three for each blank. They point into
    `script`. There are none if only Python can launch these kernels.
    """
    if not launchers or not all(each.add_to(script, [*numbers, WORKSPACE]) for each, numbers in launchers.items()):
        return []
    workspace = max(launcher.workspace_bytes for launcher in launchers)
    return [workspace, len(script.calls), *script.calls, *(word for blank in script.blanks for word in blank)]


class Replayer:
    """Puts native kernels in the place of aten's. They leave new kinds of call to kernels in Python.

    Each of those returns the operator's results, and then `script_words`. Raises `UnavailableError` with the reason.
    """

    def __init__(self, kernels: Mapping[Any, Callable[..., Any]], dispatch_key: str) -> None:
        get_stream, native = _stream_getter(), native_library()
        if isinstance(native, str):
            raise UnavailableError(native)
        self._native, native.install.restype = native, ctypes.c_void_p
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
def native_library() -> ctypes.CDLL | str:
    """Compiled once for each build of PyTorch; or else the reason why it cannot be, which is kept too."""
    if sys.platform != "linux" or torch.__version__ < _OLDEST_PYTORCH:
        return f"native calls need Linux and PyTorch {_OLDEST_PYTORCH} or later"
    build = platform.machine(), torch.__version__, torch.version.git_version, _SOURCE.read_text()
    path = cache_directory() / "torch" / f"replay_{hashlib.sha256(repr(build).encode()).hexdigest()[:24]}.so"
    with suppress(OSError):
        return ctypes.CDLL(str(path))
    compiler, home = shlex.split(os.environ.get("CXX", "")) or ["c++"], Path(torch.__file__).parent
    if not shutil.which(compiler[0]):
        return f"native calls need a C++ compiler, and there is no {compiler[0]}; install g++, or set CXX"
    flags = "-std=c++20", "-O2", "-shared", "-fPIC", f"-I{home / 'include'}", f"-L{home / 'lib'}"
    try:
        with scratch_folder() as folder:
            run_program((*compiler, *flags, str(_SOURCE), "-lc10", "-ltorch_cpu", "-o", path.name), folder)
            built = folder / path.name
            return ctypes.CDLL(str(path if try_to_write(path, built.read_bytes()) else built))
    except CkgenError as error:
        return str(error)


def _stream_getter() -> Any:
    """The C function that gives PyTorch's current stream on a GPU."""
    try:
        return ctypes.CDLL(torch._C.__file__).aoti_torch_get_current_cuda_stream
    except AttributeError:
        raise UnavailableError(f"PyTorch {torch.__version__} is not built for a GPU") from None
