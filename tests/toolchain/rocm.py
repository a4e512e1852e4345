"""Skips for the optional parts of the AMD toolchain. `source .ci/install-rocm` provides them."""

import pytest

from ckgen.errors import UnavailableError
from ckgen.toolchain import find_compiler
from ckgen.toolchain.disassemble import find_objdump


def require(target, compiler="bundled", objdump=False):
    try:
        find_compiler(target, compiler)
        if objdump or compiler == "hiprtc":
            find_objdump(target)
    except UnavailableError as error:
        pytest.skip(str(error))
