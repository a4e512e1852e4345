"""NVRTC, through cuda-bindings. It needs no GPU, and compiles without the GIL, so threads run in parallel."""

from __future__ import annotations

from typing import Any

from ckgen.errors import CompileError, UnavailableError
from ckgen.toolchain.binary import SOURCE_NAME


class Nvrtc:
    def __init__(self) -> None:
        try:
            from cuda.bindings import nvrtc

            _, major, minor = nvrtc.nvrtcVersion()
        except (ImportError, RuntimeError, OSError) as error:
            raise UnavailableError(
                "compiling for NVIDIA needs cuda-bindings and NVRTC; run `pip install 'ckgen[cuda]'`"
            ) from error
        self._nvrtc = nvrtc
        self.version = f"NVRTC {major}.{minor}"

    def flags(self, target: str) -> tuple[str, ...]:
        # The suffix "a" admits wgmma and the other instructions that later chips drop.
        return (f"-arch={target}a", "-std=c++17")

    def compile(self, source: str, target: str) -> tuple[bytes, str]:
        nvrtc = self._nvrtc
        (program,) = self._call("nvrtcCreateProgram", source.encode(), SOURCE_NAME.encode(), 0, [], [])
        try:
            flags = [flag.encode() for flag in self.flags(target)]
            (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
            if int(status):
                raise CompileError(f"NVRTC failed with {status.name}:\n{self._text(program, 'ProgramLog').strip()}")
            return self._fetch(program, "CUBIN"), self._text(program, "PTX")
        finally:
            self._call("nvrtcDestroyProgram", program)

    def _call(self, function: str, *arguments: object) -> list[Any]:
        status, *results = getattr(self._nvrtc, function)(*arguments)
        if int(status):
            raise CompileError(f"{function} failed with {status.name}")
        return list(results)

    def _fetch(self, program: object, what: str) -> bytes:
        (size,) = self._call(f"nvrtcGet{what}Size", program)
        data = bytearray(size)
        self._call(f"nvrtcGet{what}", program, data)
        return bytes(data)

    def _text(self, program: object, what: str) -> str:
        return self._fetch(program, what).rstrip(b"\0").decode(errors="replace")
