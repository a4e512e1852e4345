"""HIP kernels, compiled for each target, give what their source says."""

import ml_dtypes
import numpy as np
import pytest

from ckgen.devices.emulator import Emulator
from tests.devices.emulator.expressions import check_expressions, interesting_values
from tests.devices.emulator.harness import TARGETS, compile_hip, run

every_target = pytest.mark.parametrize("target", TARGETS)


@every_target
@pytest.mark.parametrize("seed", range(2))
def test_random_integer_expressions(target, seed):
    binary = check_expressions(4 * seed + TARGETS.index(target), target, 80)
    assert len({line.split()[0] for line in binary.assembly.splitlines() if line.startswith(("\ts_", "\tv_"))}) > 80


@every_target
def test_conversions_round_to_nearest_even(target):
    source = """KERNEL(vec<float, 4>* x, vec<half, 4>* h, vec<__bf16, 4>* b, vec<float, 4>* back) {
        int i = BLOCK * 64 + THREAD;
        h[i] = __builtin_convertvector(x[i], vec<half, 4>);
        b[i] = __builtin_convertvector(x[i], vec<__bf16, 4>);
        back[i] = __builtin_convertvector(h[i], vec<float, 4>) + __builtin_convertvector(b[i], vec<float, 4>);
    }"""
    rng = np.random.default_rng(0)
    x = (rng.integers(-4096, 4096, 2048) * 2.0 ** rng.integers(-38, 8, 2048)).astype(np.float32)  # many ties
    x[:4] = np.nan, np.inf, -0.0, 65520
    outputs = np.zeros(2048, np.float16), np.zeros(2048, ml_dtypes.bfloat16), np.zeros(2048, np.float32)
    _, half, brain, back = run(compile_hip(source, target), x, *outputs, blocks=8)
    with np.errstate(over="ignore", invalid="ignore"):
        expected = [x.astype(dtype).astype(np.float32) for dtype in (np.float16, ml_dtypes.bfloat16)]
        np.testing.assert_array_equal([half, brain.astype(np.float32), back], [*expected, sum(expected)])


@every_target
@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("half", np.float16), ("uint16", np.uint16)])
def test_packed_arithmetic(target, name, dtype):
    source = f"""using T = {name}; using V = vec<T, 2>;
    KERNEL(const V* __restrict__ x, V* __restrict__ y) {{
        V a = x[THREAD], b = x[64 + THREAD], c = x[128 + THREAD], s = x[0];
        V all[] = {{a + b.yx, a * b + c, a - c.xx, a * s, a + T(2), a * V{{3, 5}}, __builtin_elementwise_max(a, b)}};
        for (int i = 0; i < 7; ++i) y[64 * i + THREAD] = all[i];
    }}"""
    a, b, c = x = np.random.default_rng(1).integers(-30, 30, (3, 64, 2)).astype(dtype)
    _, y = run(compile_hip(source, target), x, np.zeros((7, 64, 2), dtype))
    expected = [a + b[:, ::-1], a * b + c, a - c[:, :1], a * a[0], a + 2, a * dtype([3, 5]), np.maximum(a, b)]
    np.testing.assert_array_equal(y, expected)


@every_target
def test_lanes_waves_and_workgroups_may_all_diverge(target):
    source = """KERNEL(int* out) {
        SHARED int ring[192];
        if (BLOCK % 5 == 4) return;
        int value = THREAD;
        for (int step = 0; step < BLOCK % 4; ++step) {
            ring[THREAD] = value;
            SYNC;
            value = ring[(THREAD + 70) % 192];
            if (__builtin_amdgcn_readfirstlane(THREAD / 64) == step) value += out[BLOCK * 192 + THREAD];
            SYNC;
        }
        if (THREAD >= 150) return;
        for (int n = THREAD + 1; n != 1; n = n % 2 ? 3 * n + 1 : n / 2) ++value;
        out[BLOCK * 192 + THREAD] = value;
    }"""

    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    before = np.random.default_rng(2).integers(0, 99, (100, 192), np.int32)
    expected, thread = before.copy(), np.arange(192)
    for block in (block for block in range(100) if block % 5 != 4):
        value = thread
        for step in range(block % 4):
            value = np.roll(value, -70) + before[block] * (thread // 64 == step)
        expected[block, :150] = value[:150] + [collatz(n + 1) for n in range(150)]
    np.testing.assert_array_equal(run(compile_hip(source, target), before, blocks=100, threads=192)[0], expected)


@every_target
def test_spills_to_scratch_and_to_lanes(target):
    source = """__attribute__((amdgpu_num_vgpr(24), amdgpu_num_sgpr(40)))
    __attribute__((global)) void kernel(const uint32* __restrict__ uniform, uint32* __restrict__ x, int rounds) {
        uint32 v[64], s[64];
        _Pragma("unroll") for (int i = 0; i < 64; ++i) v[i] = x[i * 128 + THREAD], s[i] = uniform[i];
        for (int round = 0; round < rounds; ++round)
            _Pragma("unroll") for (int i = 0; i < 64; ++i) v[i] = v[i] * s[i] ^ v[(i + 1) % 64];
        _Pragma("unroll") for (int i = 0; i < 64; ++i) x[i * 128 + THREAD] = v[i];
    }"""
    binary = compile_hip(f'extern "C" {source}', target)
    assert "Folded Spill" in binary.assembly
    assert "v_writelane_b32" in binary.assembly
    rng = np.random.default_rng(3)
    uniform, x = rng.integers(0, 1 << 32, 64, np.uint32), rng.integers(0, 1 << 32, (64, 128), np.uint32)
    _, result = run(binary, uniform, x, np.int32(2), threads=128)
    for i in [*range(64)] * 2:
        x[i] = x[i] * uniform[i] ^ x[(i + 1) % 64]
    np.testing.assert_array_equal(result, x)


@every_target
def test_constant_tables_private_arrays_and_launch_sizes(target):
    source = """KERNEL(int* out) {
        static constexpr int wide[] = {5, -7, 1 << 30, 0, 0, 0, 11};
        static constexpr uint8 narrow[] = {59, 34, 92, 10, 200, 1, 3};
        int own[100];
        for (int i = 0; i < 100; ++i) own[i] = i * THREAD;
        out[BLOCK * 40 + THREAD] = wide[BLOCK] + narrow[THREAD % 7] + own[out[BLOCK * 40 + THREAD]]
            + __builtin_amdgcn_grid_size_x() * __builtin_amdgcn_workgroup_size_x();
    }"""
    index, thread = np.random.default_rng(4).integers(0, 100, (7, 40), np.int32), np.arange(40)
    tables = np.array([5, -7, 1 << 30, 0, 0, 0, 11])[:, None] + np.array([59, 34, 92, 10, 200, 1, 3])[thread % 7]
    (out,) = run(compile_hip(source, target), index, blocks=7, threads=40)
    np.testing.assert_array_equal(out, tables + index * thread + 280 * 40)


@every_target
def test_division_by_run_time_values(target):
    source = """KERNEL(const uint64* __restrict__ x, uint64* __restrict__ y) {
        int i = BLOCK * 64 + THREAD;
        uint64 a = x[i], b = x[2048 + i];
        y[i] = a / b, y[2048 + i] = uint32(a) % uint32(b), y[4096 + i] = x[BLOCK] / x[2048 + BLOCK];
    }"""
    a, b = x = interesting_values(np.random.default_rng(5), (2, 2048))
    b[b.astype(np.uint32) == 0] += 1
    _, y = run(compile_hip(source, target), x, np.zeros((3, 2048), np.uint64), blocks=32)
    np.testing.assert_array_equal(y, [a // b, a.astype(np.uint32) % b.astype(np.uint32), (a // b)[:32].repeat(64)])


MFMAS = [
    (f"{size}x{size}x{depth}{suffix}", size, depth, element, target)
    for suffix, element, depths, targets in [
        ("f32", "float", (2, 4), TARGETS),
        ("f16", "half", (8, 16), TARGETS),
        ("bf16", "short", (4, 8), TARGETS[:2]),
        ("bf16_1k", "short", (8, 16), TARGETS[1:]),
        ("_f16", "half", (16, 32), TARGETS[3:]),
        ("_bf16", "__bf16", (16, 32), TARGETS[3:]),
    ]
    for size, depth in zip((32, 16), depths, strict=True)
    for target in targets
]


@pytest.mark.parametrize(("name", "size", "depth", "element", "target"), MFMAS)
def test_matrix_instructions(name, size, depth, element, target):
    """Odd workgroups multiply twice, so the instruction also runs for only some waves of a batch."""
    operand = "float" if element == "float" else f"vec<{element}, {depth * size // 64}>"
    source = f"""KERNEL(const {operand}* a, const {operand}* b, float* d) {{
        constexpr int M = {size};
        vec<float, M * M / 64> sum = 0;
        int run = BLOCK * 64 + THREAD % M * (64 / M) + THREAD / M;
        for (int i = 0; i <= BLOCK % 2; ++i) sum = __builtin_amdgcn_mfma_f32_{name}(a[run], b[run], sum, 0, 0, 0);
        for (int e = 0; e < M * M / 64; ++e)
            d[(BLOCK * M + e / 4 * (256 / M) + 4 * (THREAD / M) + e % 4) * M + THREAD % M] = sum[e];
    }}"""
    a, b = np.random.default_rng(6).integers(-9, 10, (2, 3, size, depth))
    dtype = {"float": np.float32, "half": np.float16}.get(element, ml_dtypes.bfloat16)
    *_, d = run(
        compile_hip(source, target), a.astype(dtype), b.astype(dtype), np.zeros((3, size, size), "f4"), blocks=3
    )
    np.testing.assert_array_equal(d, a @ b.transpose(0, 2, 1) * np.array([1, 2, 1])[:, None, None])


def test_wave_instructions_are_counted_for_the_waves_that_run_them():
    binary = compile_hip("KERNEL(int* out) { if (BLOCK == 1) out[THREAD] = 7; }")
    emulator = Emulator()
    run(binary, np.zeros(128, np.int32), blocks=3, threads=128, emulator=emulator)
    names = [each.mnemonic for each in emulator.load(binary).listing.kernels["kernel"].instructions]
    short_path = 2 + next(index for index, name in enumerate(names) if name.startswith("s_cbranch"))
    (counts,) = emulator.launches
    assert (counts.workgroups, counts.waves, counts.wave_instructions) == (3, 6, 2 * len(names) + 4 * short_path)
