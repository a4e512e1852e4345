import subprocess
import sys

import numpy as np
import pytest

from ckgen.devices.dlpack import DeviceKind, GpuArray, borrow, is_gpu_array
from ckgen.dtypes import BF16, FP16, FP32, TensorType
from ckgen.errors import InputError


class HostGpu:
    """Hands out host memory, and notes what it is asked."""

    name, ordinal = "host", 3

    def __init__(self, target="gfx942"):
        self.target, self.blocks, self.waits = target, {}, []

    def allocate(self, size):
        block = (np.arange(max(size, 1)) % 64).astype(np.uint8)
        self.blocks[block.ctypes.data] = block
        return block.ctypes.data

    def free(self, address):
        del self.blocks[address]

    def download(self, address, size):
        return self.blocks[address][:size].copy()

    def synchronize(self, stream):
        self.waits.append(stream)


def test_a_view_is_described_in_elements():
    base = np.zeros((4, 6, 8), np.float16)
    view = base[1:, ::2, 1:].transpose(2, 0, 1)
    borrowed = borrow(view)
    assert (borrowed.address, borrowed.kind) == (base.ctypes.data + 2 * 49, DeviceKind.CPU)
    assert borrowed.type == TensorType(FP16, (7, 3, 3), (1, 48, 16), alignment=2)
    assert borrow(base).type == TensorType(FP16, (4, 6, 8), (48, 8, 1))
    assert not is_gpu_array(base)


def test_a_torch_parameter_is_borrowed_without_its_gradient():
    torch = pytest.importorskip("torch")
    weight = torch.zeros(2, 3, 4, 5, dtype=torch.bfloat16).to(memory_format=torch.channels_last).requires_grad_()
    borrowed = borrow(weight)
    assert (borrowed.address, borrowed.type) == (weight.data_ptr(), TensorType(BF16, (2, 3, 4, 5), (60, 1, 15, 3)))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(3), "float64 is not supported"),
        (np.zeros(3, np.int16), "int16 is not supported"),
        (np.zeros(3, np.float32)[::-1], "backwards"),
        (np.zeros(3, ">f4"), "cannot be shared"),
        ([1.0], "a list is no array"),
    ],
)
def test_unusable_arrays_are_refused(array, message):
    with pytest.raises(InputError, match=message):
        borrow(array)


@pytest.mark.parametrize("dtype", [FP16, BF16, FP32])
@pytest.mark.parametrize("shape", [(2, 3, 4), (0, 3, 4)])
def test_an_array_exports_its_type_and_frees_itself(dtype, shape):
    gpu = HostGpu()
    array = GpuArray(gpu, TensorType.packed(dtype, shape, (0, 2, 1)))
    borrowed, copy = borrow(array), array.numpy()
    assert is_gpu_array(array)
    assert (borrowed.address, borrowed.kind, borrowed.ordinal) == (array.address, DeviceKind.ROCM, 3)
    assert (borrowed.type.dtype, borrowed.type.shape) == (dtype, shape) == (dtype, copy.shape)
    assert borrowed.type == array.type or not copy.size
    assert copy.transpose(0, 2, 1).tobytes() == gpu.download(array.address, copy.nbytes).tobytes()
    del array, borrowed
    assert not gpu.blocks


@pytest.mark.parametrize(
    ("target", "producer", "consumer", "waits"),
    [
        ("sm_90", 0, None, False),
        ("sm_90", 0, 1, False),
        ("sm_90", 0, 77, True),
        ("sm_90", 77, 77, False),
        ("sm_90", 77, 1, True),
        ("sm_90", 77, -1, False),
        ("gfx942", 0, 0, False),
    ],
)
def test_only_a_consumer_on_another_stream_waits(target, producer, consumer, waits):
    gpu = HostGpu(target)
    GpuArray(gpu, TensorType(FP16, (1,), (1,)), producer).__dlpack__(stream=consumer)
    assert gpu.waits == [producer] * waits


def test_a_copy_is_refused():
    with pytest.raises(BufferError, match="in place"):
        GpuArray(HostGpu(), TensorType(FP16, (1,), (1,))).__dlpack__(dl_device=(1, 0))


def test_an_export_may_outlive_the_interpreter():
    script = "from tests.devices.test_dlpack import *; kept = borrow(GpuArray(HostGpu(), TensorType(FP16, (1,), (1,))))"
    done = subprocess.run([sys.executable, "-c", f"import sys; sys.path = {sys.path}; {script}"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
