from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ckgen.devices import open_gpu
from ckgen.devices.base import KernelCall, OutOfMemoryError
from ckgen.devices.dlpack import DeviceKind, GpuArray, borrow
from ckgen.devices.tensor_map import TensorMap
from ckgen.dtypes import BF16, FP32, TensorType
from ckgen.toolchain import compile_source

pytestmark = pytest.mark.gpu

SOURCE = r"""
struct __align__(64) Map { unsigned long long words[16]; };
extern __shared__ __align__(1024) float lds[];

extern "C" __global__ void reverse(float* data, int n, float scale) {
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
  for (int i = threadIdx.x; i < n; i += blockDim.x) lds[i] = data[i];
  __syncthreads();
  for (int i = threadIdx.x; i < n; i += blockDim.x) data[i] = scale * lds[n - 1 - i];
}

template <class Load> __device__ void fetch(float* out, int n, Load load) {
  unsigned box = __cvta_generic_to_shared(lds), barrier = box + 4 * n;
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(barrier) : "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(4 * n) : "memory");
  load(box, barrier);
  unsigned done = 0;
  for (int tries = 0; !done && tries < 1000; ++tries)
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.b32 %0, 1, 0, p;}"
                 : "=r"(done) : "r"(barrier) : "memory");
  for (int i = 0; i < n; ++i) out[i] = done ? lds[i] : -1.0f;
}

extern "C" __global__ void tiled(float* out, int n, const __grid_constant__ Map map, int x, int y) {
  fetch(out, n, [&](unsigned box, unsigned barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4}], [%2];"
                 ::"r"(box), "l"(&map), "r"(barrier), "r"(x), "r"(y) : "memory");
  });
}

extern "C" __global__ void im2col(float* out, int n, const __grid_constant__ Map map, int w, int h, int s, int r) {
  fetch(out, n, [&](unsigned box, unsigned barrier) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4, %5, %3}], [%2], {%6, %7};"
                 ::"r"(box), "l"(&map), "r"(barrier), "r"(0), "r"(w), "r"(h), "h"((short)s), "h"((short)r) : "memory");
  });
}
"""


@pytest.fixture(scope="module")
def gpu():
    return open_gpu("sm_90")


@pytest.fixture(scope="module")
def module(gpu):
    return gpu.load(compile_source(SOURCE, "sm_90"))


def on_gpu(gpu, values):
    array = GpuArray(gpu, TensorType.packed(FP32, values.shape, tuple(range(values.ndim))))
    gpu.upload(array.address, values.astype(np.float32).reshape(-1).view(np.uint8))
    return array


def reverse(address, n, scale, overlaps=False):
    return KernelCall("reverse", (1, 1, 1), 256, (np.uint64(address), np.int32(n), np.float32(scale)), 4 * n, overlaps)


def fetch(gpu, module, kernel, tensor_map, *coordinates):
    out = GpuArray(gpu, TensorType.packed(FP32, tensor_map.box[::-1], (0, 1)))
    arguments = (np.uint64(out.address), np.int32(out.type.size), tensor_map, *map(np.int32, coordinates))
    module.launch(KernelCall(kernel, (1, 1, 1), 1, arguments, out.type.span_bytes + 8))
    return out.numpy()


def test_large_lds_and_overlapped_launches_from_another_thread(gpu, module):
    values = np.arange(50_000)
    data = on_gpu(gpu, values)
    with ThreadPoolExecutor(1) as pool:
        for scale in (2, 3, 5):
            pool.submit(module.launch, reverse(data.address, values.size, scale, overlaps=scale > 2)).result()
    np.testing.assert_array_equal(data.numpy(), 30 * values[::-1])
    assert gpu.time(lambda stream: module.launch(reverse(data.address, values.size, 1), stream)) > 0


def test_out_of_memory_leaves_the_gpu_usable(gpu):
    with pytest.raises(OutOfMemoryError, match="smaller batch"):
        gpu.allocate(2**42)
    data = on_gpu(gpu, np.ones(4))
    gpu.fill(data.address, 8, 0)
    assert data.numpy().tolist() == [0, 0, 1, 1]


def test_a_tiled_map_reads_zeros_past_the_edge(gpu, module):
    values = np.arange(1, 1 + 10 * 24).reshape(10, 24)
    data = on_gpu(gpu, values)
    box = fetch(gpu, module, "tiled", TensorMap(data.address, FP32, (20, 10), (1, 24), (8, 4), (1, 1)), 16, 7)
    np.testing.assert_array_equal(box, np.pad(values[7:, 16:20], ((0, 1), (0, 4))))


def test_im2col_corners_and_strides_run_innermost_first(gpu, module):
    # A 5 x 2 filter (rows x columns) with strides 1 x 2 and padding 2 x 1, on two images of 5 x 7.
    values = np.arange(1, 1 + 2 * 5 * 7 * 4).reshape(2, 5, 7, 4)
    data = on_gpu(gpu, values)
    tensor_map = TensorMap(data.address, FP32, (4, 7, 5, 2), (1, 4, 28, 140), (4, 40), (1, 2, 1, 1), (-1, -2), (0, -2))
    padded = np.pad(values, ((0, 0), (2, 2), (1, 1), (0, 0)))
    box = fetch(gpu, module, "im2col", tensor_map, -1, -2, 1, 3)
    np.testing.assert_array_equal(box, padded[:, 3:8, 1:9:2].reshape(40, 4))


def test_launches_are_captured_in_a_graph(module):
    torch = pytest.importorskip("torch")
    data, graph = torch.arange(1000.0, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        stream = torch.cuda.current_stream().cuda_stream
        module.launch(reverse(data.data_ptr(), 1000, 2), stream)
        module.launch(reverse(data.data_ptr(), 1000, 3, overlaps=True), stream)
    graph.replay()
    graph.replay()
    assert torch.equal(data.cpu(), 36 * torch.arange(1000.0))


def test_arrays_pass_to_and_from_torch_without_a_copy(gpu):
    torch = pytest.importorskip("torch")
    tensor_type = TensorType.packed(BF16, (2, 8, 3, 5), (0, 2, 3, 1))
    array = GpuArray(gpu, tensor_type)
    tensor = torch.from_dlpack(array).fill_(3)
    assert (tensor.dtype, tensor.stride(), tensor.data_ptr()) == (torch.bfloat16, tensor_type.strides, array.address)
    assert (array.numpy() == 3).all()
    borrowed = borrow(tensor)
    assert (borrowed.address, borrowed.type, borrowed.kind) == (array.address, tensor_type, DeviceKind.CUDA)
