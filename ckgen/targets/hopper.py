"""NVIDIA Hopper: sm_90 (H100 and H200).

Peaks in a cycle are from NVIDIA's H100 white paper. An H100 80GB HBM3 gave the memory's rate, and the 798 TFLOP/s in 16
bits from which the dense clock follows. The lane groups match Nsight Compute's counters on an H200.
"""

from __future__ import annotations

from ckgen.dtypes import BF16, FP16, FP32, DType
from ckgen.targets.banks import LdsInstruction, LdsRead, by_name, lane_runs
from ckgen.targets.matrix import FUSED_MULTIPLY_ADDS, MatrixInstruction
from ckgen.targets.occupancy import Occupancy, rounded_up
from ckgen.targets.rates import MemoryLevel, Rates
from ckgen.targets.target import Target

LINE_BYTES, SECTOR_BYTES = 128, 32
"""The size of a line in the caches, and of the parts in which it moves."""
MEMORY_RATES = {"H100": 3.0e12, "H200": 4.3e12}
"""The bytes a second that a large copy reads and writes. In little else do the two cards differ."""
RESERVED_LDS = 1024
"""The bytes of shared memory that CUDA keeps for itself in each workgroup."""
_MOST_WORKGROUPS, _WAVE_SLOTS = 32, 16
REGISTER_FILE, _REGISTER_GRANULE, _LDS_GRANULE = 512, 8, 128


class Hopper(Target):
    wave_size = 32
    simds = 4
    has_vector_atomics = True
    has_matrix_read = True
    has_tma = True
    runtime = "cuda"
    model = "interpreter"
    has_dynamic_lds = True
    overlaps_launches = True
    preludes = ("common", "hopper", "tma", "math")
    assembly_suffix = "ptx"
    code_suffix = "cubin"
    lists_machine_code = False

    def occupancy(self, threads: int, lds_bytes: int, registers: int = 0, scalar_registers: int = 0) -> Occupancy:
        waves = -(-threads // self.wave_size)
        limits = {
            "wave slots": min(_MOST_WORKGROUPS, _WAVE_SLOTS * self.simds // waves),
            "LDS": (self.lds_bytes + RESERVED_LDS) // (rounded_up(lds_bytes, _LDS_GRANULE) + RESERVED_LDS),
            "registers": REGISTER_FILE // rounded_up(max(registers, 1), _REGISTER_GRANULE) * self.simds // waves,
        }
        return Occupancy.least_of(limits, waves, self.simds)

    def lds_read_name(self, size: int, kind: LdsRead = LdsRead.PLAIN) -> str:
        if kind is LdsRead.PLAIN:
            return f"ld.shared.b{8 * size}"
        return f"ldmatrix.x{size // 4}{'.trans' if kind is LdsRead.TRANSPOSED else ''}"

    def lds_write_name(self, size: int) -> str:
        return f"st.shared.b{8 * size}"


def _mma_sync(name: str, dtype: DType, *, tf32: bool = False) -> MatrixInstruction:
    packed = 4 // dtype.bytes
    a = tuple((row, half * packed + slot) for half in range(2) for row in range(2) for slot in range(packed))
    b = tuple((0, slot) for slot in range(2 * packed))
    result = ((0, 0), (0, 1), (8, 0), (8, 1))
    return MatrixInstruction(name, dtype, 16, 8, 8 * packed, 8, 4, False, a, b, result, 2, "", tf32)


def _plain_access(verb: str, size: int) -> LdsInstruction:
    groups = lane_runs(min(32, 128 // size), Hopper.wave_size)
    return LdsInstruction(f"{verb}.shared.b{8 * size}", size, groups, 32, "H", joins_groups=verb == "ld" and size >= 8)


def _ldmatrix(count: int, suffix: str) -> LdsInstruction:
    return LdsInstruction(f"ldmatrix.x{count}{suffix}", 16, lane_runs(8, 8 * count), 32, "H" if count == 4 else "M")


CHIPS = (
    Hopper(
        name="sm_90",
        compute_units=132,
        lds_bytes=227 << 10,
        rates=Rates(
            clock_hz=1.98e9,
            dense_clock_hz=798e12 / (132 * 2048 * 2),
            multiply_adds={"fp16": 2048, "bf16": 2048, "tf32": 1024, "fp32": 128},
            vector_multiply_adds=128,
            lds_bytes_per_cycle=128,
            l1_bytes_per_cycle=128,
            l2=MemoryLevel(50 << 20, 5.5e12, 260),
            memory=MemoryLevel(80 << 30, MEMORY_RATES["H100"], 600),
            launch_microseconds=2.0,
            assumed=("l1_bytes_per_cycle", "l2", "memory.latency_cycles", "launch_microseconds"),
        ),
        instructions=(
            _mma_sync("m16n8k16.row.col.f32.f16.f16.f32", FP16),
            _mma_sync("m16n8k16.row.col.f32.bf16.bf16.f32", BF16),
            _mma_sync("m16n8k8.row.col.f32.tf32.tf32.f32", FP32, tf32=True),
            FUSED_MULTIPLY_ADDS,
        ),
        lds_instructions=by_name(
            *(_plain_access(verb, size) for verb in ("ld", "st") for size in (2, 4, 8, 16)),
            *(_ldmatrix(count, suffix) for count in (1, 2, 4) for suffix in ("", ".trans")),
        ),
        transposed_line=8,
        async_copy_bytes=(16, 8, 4),
    ),
)
