"""The bank trace reproduces SQ_LDS_BANK_CONFLICT as AMD's engineers published it for gfx942."""

import numpy as np
import pytest

from ckgen.devices.emulator import Emulator
from tests.devices.emulator.harness import compile_hip, execute, run

FILL = ";".join(f"ds_write_b128 v201, v[0:3] offset:{1024 * i}" for i in range(16))
LANE = np.arange(64)


def trace(instruction, addresses, target="gfx942"):
    emulator = Emulator(trace_banks=True)
    execute(f"{FILL}; {instruction}", addresses, target=target, emulator=emulator)
    return emulator.launches[-1].lds[-1]


@pytest.mark.parametrize(("stride", "conflicts"), [(0, 0), (4, 0), (8, 2), (16, 6), (32, 14), (128, 62), (132, 0)])
def test_strided_dword_reads(stride, conflicts):
    counts = trace("ds_read_b32 v1, v0", LANE * stride)
    assert (counts.executions, counts.cycles, counts.conflict_cycles) == (1, 2 + conflicts, conflicts)


@pytest.mark.parametrize(
    ("instruction", "target", "cycles"),
    [
        ("ds_read_b64 v[2:3], v0", "gfx942", 8),
        ("ds_read_b64 v[2:3], v0", "gfx950", 4),
        ("ds_read_b128 v[0:3], v0", "gfx942", 8),
        ("ds_read_b128 v[0:3], v0", "gfx950", 4),
        ("ds_read2_b64 v[0:3], v0 offset1:1", "gfx950", 16),
        ("ds_write_b128 v0, v[0:3]", "gfx950", 8),
        ("s_mov_b64 exec, 15; ds_read_b128 v[0:3], v0", "gfx942", 1),
    ],
)
def test_wide_accesses_16_bytes_apart(instruction, target, cycles):
    assert trace(instruction, LANE * 16, target).cycles == cycles


@pytest.mark.parametrize(("offset", "published"), [("32 * row + column", 3_670_016), ("row + 64 * column", 1_572_864)])
def test_composable_kernels_transpose(offset, published):
    source = f"""DEVICE int at(int row, int column) {{ return {offset}; }}
    KERNEL(vec<short, 8>* data) {{
        SHARED short tile[2048];
        int wave = THREAD / 64, lane = THREAD % 64;
        vec<short, 8> value = data[BLOCK * 256 + THREAD];
        for (int i = 0; i < 8; ++i) tile[at(16 * wave + lane / 4, 8 * (lane % 4) + i)] = value[i];
        SYNC;
        for (int i = 0; i < 8; ++i) value[i] = tile[at(8 * (lane % 8) + i, 8 * wave + lane / 8)];
        data[BLOCK * 256 + THREAD] = value;
    }}"""
    emulator, tiles = Emulator(trace_banks=True), np.arange(128 * 2048).astype(np.int16).reshape(128, 64, 32)
    (result,) = run(compile_hip(source), tiles, blocks=128, threads=256, emulator=emulator)
    np.testing.assert_array_equal(result.reshape(128, 32, 64), tiles.transpose(0, 2, 1))
    sites = emulator.launches[-1].lds
    assert [site.executions for site in sites] == [512] * 9
    assert sum(site.conflict_cycles for site in sites) * (8192 // 128) == published
