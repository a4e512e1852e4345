"""Stand-ins for a GPU's runtime library, written in Python and loaded as the real one is.

Bindings hold on to the first library that they find, so tests that use a stand-in run in a process of their own.
"""

import ctypes
import importlib
import json
import multiprocessing
import subprocess
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from ckgen.devices.script import STREAM
from ckgen.toolchain.clang import Clang

UNKNOWN_ERROR = 999
LAUNCH_MICROSECONDS = 500
"""What every kernel takes on a stand-in's clock."""
attached = {}
"""The runtimes in this process, by the paths of their libraries."""
_CONSTRUCTOR = """
int PyGILState_Ensure(void), PyRun_SimpleString(const char*);
void PyGILState_Release(int);
__attribute__((constructor)) static void loaded(void) {{
  int state = PyGILState_Ensure();
  PyRun_SimpleString({statement});
  PyGILState_Release(state);
}}
"""
POINTER, SIZE, INT, UINT = ctypes.c_uint64, ctypes.c_size_t, ctypes.c_int, ctypes.c_uint


def build_library(path, names, on_load=None):
    """A shared library whose every function passes its integer arguments on to the pointer `NAME_target`.

    Whichever Python process loads it calls `on_load(path)`.
    """
    pytest.importorskip("ziglang", reason="a stand-in library is built with the bundled compiler")
    arguments = ", ".join(f"a{index}" for index in range(12))
    parameters = arguments.replace("a", "long a")
    source = "".join(
        f"long (*{name}_target)({parameters});\nlong {name}({parameters}) {{ return {name}_target({arguments}); }}\n"
        for name in names
    )
    if on_load:
        module = on_load.__module__
        statement = f"import {module}; {module}.{on_load.__name__}({str(path)!r})"
        source += _CONSTRUCTOR.format(statement=json.dumps(statement))
    tools, compiled = Clang.bundled(), path.with_suffix(".o")
    path.parent.mkdir(parents=True, exist_ok=True)
    compile_c = [*tools.clang, "-x", "c", "-fPIC", "-fno-stack-protector", "-c", "-", "-o", compiled]
    subprocess.run(compile_c, input=source.encode(), check=True)
    subprocess.run([*tools.lld, "-shared", "-soname", path.name, compiled, "-o", path], check=True)


def put(address, kind, value):
    kind.from_address(address).value = value


def read(address, kind, count):
    return list((kind * count).from_address(address))


def run_script(script, addresses, stream):
    """Does what native code does with a script, and returns the status of each call."""
    for place, number, distance in script.blanks:
        put(place, POINTER, stream if number == STREAM else addresses[number] + distance)
    calls = (read(call, POINTER, 12) for call in script.calls)
    return [ctypes.CFUNCTYPE(INT, *[POINTER] * 11)(function)(*arguments) for function, *arguments in calls]


class Runtime:
    """Methods named like the library's functions, annotated with C types, return a status; None is success."""

    prefix = ""

    def __init__(self):
        self.failures = {}
        """Statuses to return, once, from the functions so named."""
        self.calls = []
        self.microseconds = 0
        self.captures = {}
        """For each stream that is capturing a graph, the durations of the graph's kernels."""
        self.callbacks = {name: self._callback(name) for name in self.names()}

    @classmethod
    def names(cls):
        return [name for name in dir(cls) if name.startswith(cls.prefix)]

    def address_of(self, name):
        return ctypes.cast(self.callbacks[name], ctypes.c_void_p).value

    def attach(self, path, names):
        self.library, attached[Path(path)] = ctypes.CDLL(str(path)), self
        for name in names:
            ctypes.c_void_p.in_dll(self.library, f"{name}_target").value = self.address_of(name)

    def spend(self, stream, microseconds):
        if stream in self.captures:
            self.captures[stream].append(microseconds)
        else:
            self.microseconds += microseconds

    def finished(self, status):
        return status

    def _callback(self, name):
        method = getattr(self, name)

        def call(*arguments):
            self.calls.append(name)
            try:
                return self.finished(self.failures.pop(name, None) or method(*arguments) or 0)
            except Exception:  # ctypes would swallow it.
                traceback.print_exc()
                return UNKNOWN_ERROR

        return ctypes.CFUNCTYPE(ctypes.c_long, *method.__annotations__.values())(call)


_runtime = None


def _start(install, arguments):
    global _runtime
    _runtime = install(*arguments)


def _run(module, name, arguments):
    return getattr(importlib.import_module(module), name).body(_runtime, *arguments)


@contextmanager
def process_with(install, *arguments):
    """A new process in which `install(*arguments)` has put a runtime in place."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (install, arguments)) as pool:
        yield pool


def on_stand_in(*cases):
    """Runs `body(runtime, *case)` in the process that the module's `process` fixture gives."""

    def decorate(body):
        @pytest.mark.parametrize("case", cases or [()], ids=lambda case: "-".join(map(str, case)) or "stand-in")
        def test(process, case):
            process.submit(_run, body.__module__, body.__name__, case).result()

        test.body = body
        return test

    return decorate
