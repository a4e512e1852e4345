"""The HIP device, on a stand-in runtime whose GPUs are emulators."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

from ckgen.checking import Checker
from ckgen.devices import default_target, open_device, open_gpu, present_gpus
from ckgen.devices.base import DeviceError, Gpu, KernelCall, OutOfMemoryError
from ckgen.devices.hip import HipDevice
from ckgen.devices.hip_library import PROPERTIES
from ckgen.devices.script import Script
from ckgen.dtypes import FP16
from ckgen.errors import InputError, KernelFault, UnavailableError
from ckgen.launch.executable import Executable, compile_solution
from ckgen.launch.host import HostRunner
from ckgen.operators.convolution.problem import Convolution
from ckgen.operators.convolution.window import Direction, Window
from ckgen.search.request import Request
from ckgen.targets import target_named
from ckgen.timing import time_with_events
from ckgen.toolchain import compile_source
from tests.devices import hip_runtime
from tests.devices.stand_in import on_stand_in, process_with, run_script
from tests.toolchain.rocm import require

SOURCE = """
extern __attribute__((shared)) float lds[];
extern "C" __attribute__((global)) void reverse(int columns, float* data, float scale, int rows) {
  int block = (__builtin_amdgcn_workgroup_id_z() * rows + __builtin_amdgcn_workgroup_id_y()) * columns;
  int thread = __builtin_amdgcn_workitem_id_x(), index = (block + __builtin_amdgcn_workgroup_id_x()) * 128 + thread;
  lds[thread] = data[index];
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  data[index] = scale * lds[127 - thread];
}
"""


def reverse(address, grid=(1, 1, 1)):
    return KernelCall(
        "reverse", grid, 128, (np.int32(grid[0]), np.uint64(address), np.float32(-2), np.int32(grid[1])), 512
    )


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    require("gfx942", objdump=True)
    with process_with(hip_runtime.install, hip_runtime.build(tmp_path_factory.mktemp("rocm"))) as pool:
        yield pool


@pytest.fixture(autouse=True)
def compilers(request):
    if "hiprtc" in request.node.name:
        require("gfx942", "hiprtc")


@on_stand_in()
def test_gpus_are_found_by_target(runtime):
    assert [gpu.target for gpu in present_gpus() if gpu.target != "sm_90"] == ["gfx942", "gfx90a", "gfx1100"]
    assert default_target() == "gfx942"
    device = open_device("gfx90a")
    assert isinstance(device, Gpu)
    assert device is open_gpu("gfx90a", 1)
    assert (device.name, device.compute_units, device.cache_bytes) == ("Stand-in 1", 110, 4 << 20)
    with pytest.warns(RuntimeWarning, match=r"gfx950 and run on the emulator.*lists Stand-in 0 \(gfx942\)"):
        assert open_device("gfx950").name == "emulator"
    with pytest.raises(UnavailableError, match="number 4"):
        HipDevice(4)


@on_stand_in(("gfx942", "bundled"), ("gfx90a", "bundled"), ("gfx942", "hiprtc"))
def test_a_kernel_gets_its_grid_lds_and_arguments(runtime, target, compiler):
    device, values = open_gpu(target), np.arange(24 * 128, dtype=np.float32).reshape(24, 128)
    address = device.allocate(values.nbytes)
    device.upload(address, values.reshape(-1).view(np.uint8))
    device.fill(address, 512, 0)
    values[0] = 0
    module = device.load(compile_source(SOURCE, target, compiler))
    module.launch(reverse(address, (2, 3, 4)))
    module.launch(reverse(address, (2, 0, 4)))
    result = device.download(address, values.nbytes).view(np.float32).reshape(values.shape)
    np.testing.assert_array_equal(result, -2 * values[:, ::-1])
    device.free(address)
    device.free(device.allocate(0))
    assert runtime.current == 0


@on_stand_in()
def test_bound_launches_take_new_addresses_with_one_call_each(runtime):
    device, values = open_gpu("gfx90a"), np.arange(256, dtype=np.float32)
    module = device.load(compile_source(SOURCE, "gfx90a"))
    bound = module.bind([(reverse(0), {1: (1, 0)}), (reverse(0), {1: (1, 512)})])
    addresses = [device.allocate(values.nbytes) for _ in range(2)]
    for address in addresses:
        device.upload(address, values.view(np.uint8))
    for address in addresses:
        runtime.calls.clear()
        bound((0, address), 0)
    assert runtime.calls == ["hipGetDevice", "hipSetDevice", *["hipModuleLaunchKernel"] * 2, "hipSetDevice"]
    for address in addresses:
        result = device.download(address, values.nbytes).view(np.float32)
        np.testing.assert_array_equal(result.reshape(2, 128), -2 * values.reshape(2, 128)[:, ::-1])
    with pytest.raises(DeviceError, match="hipErrorInvalidValue for reverse"):
        bound((0, addresses[0]), 0x5700)
    assert runtime.current == 0

    assert bound.add_to(script := Script(), [0, 2])
    runtime.current = device.ordinal
    assert run_script(script, [0, 0, addresses[1]], 0) == [0, 0]
    assert run_script(script, [0, 0, addresses[1]], 0x5700) == [1, 1]
    runtime.current = 0
    np.testing.assert_array_equal(device.download(addresses[1], values.nbytes).view(np.float32), 4 * values)


def test_the_properties_lie_where_amd_s_bindings_have_them():
    properties = pytest.importorskip("hip", reason="needs hip-python").hip.hipDeviceProp_t()
    assert properties.c_sizeof() == PROPERTIES.itemsize
    values = b"MI300X", 65536, 304, 4 << 20, b"gfx942"
    ctypes.memmove(int(properties), np.array([values], PROPERTIES).tobytes(), PROPERTIES.itemsize)
    for name, value in zip(PROPERTIES.names, values, strict=True):
        assert getattr(properties, name) in (value, isinstance(value, bytes) and value.decode())


@on_stand_in()
def test_errors_are_explained(runtime):
    device = open_gpu("gfx942")
    module, call = device.load(compile_source(SOURCE, "gfx942")), reverse(device.allocate(256))
    for change, error, message in [
        ({"kernel": "other"}, InputError, "no kernel other; it has reverse"),
        ({"arguments": call.arguments[:2]}, InputError, r"\[4, 8, 4, 4\] bytes, not \[4, 8\]"),
        ({"dynamic_lds_bytes": 70_000}, InputError, "70000 bytes of LDS"),
        ({"grid": (2**25, 1, 1)}, InputError, r"2\^32 threads"),
        ({"threads": 2048}, DeviceError, "hipErrorInvalidValue for reverse.*2048 threads"),
    ]:
        with pytest.raises(error, match=message):
            module.launch(replace(call, **change))
    with pytest.raises(InputError, match="cannot run code for gfx90a"):
        device.load(compile_source(SOURCE, "gfx90a"))
    with pytest.raises(OutOfMemoryError, match="no room for 2,048 MiB"):
        device.allocate(2**31)
    module.launch(call)  # It reads 512 bytes.
    with pytest.raises(KernelFault, match="hipErrorIllegalAddress"):
        device.download(int(call.arguments[1]), 4)
    assert runtime.last_error == 0
    runtime.has_faulted = False  # A real process would have to end here.
    module.unload()
    with pytest.raises(InputError, match="it has none"):
        module.launch(call)


@on_stand_in()
def test_events_time_every_launch_of_a_call_on_rotating_tensors(runtime):
    device = open_gpu("gfx942")
    module, seen = device.load(compile_source(SOURCE, "gfx942")), set()
    sizes = {"batch": 1, "in_channels": 16, "out_channels": 16, "image": (16,), "taps": (1,)}
    problem = Convolution.packed(Direction.BACKWARD_DATA, FP16, window=Window((1,), (1,), (0,), (0,)), **sizes)

    def once(addresses, stream):
        seen.add((addresses["x"], stream != 0))
        module.launch(reverse(addresses["x"]), stream)

    def twice(addresses, stream):
        once(addresses, stream)
        once(addresses, stream)

    handles = set(runtime.handles)
    assert time_with_events(device, problem, {"once": once, "twice": twice}, rounds=1) == {"once": 500, "twice": 1000}
    assert (len(seen), all(has_stream for _, has_stream in seen)) == (86, True)
    assert set(runtime.handles) == handles


@on_stand_in(
    ("gfx942", "bundled", "backward_weight"),
    ("gfx942", "bundled", "backward_data"),
    ("gfx942", "hiprtc", "backward_weight"),
    ("gfx942", "hiprtc", "backward_data"),
    ("gfx90a", "hiprtc", "backward_weight"),
    ("gfx90a", "bundled", "backward_data"),
)
def test_generated_convolutions_pass_their_check(runtime, target, compiler, direction):
    sizes = {"batch": 3, "in_channels": 24, "out_channels": 64, "image": (15, 18), "taps": (3, 3)}
    problem = Convolution.packed(Direction(direction), FP16, window=Window((2, 2), (1, 1), (1, 1), (1, 1)), **sizes)
    solution, device, launches = Request(target_named(target)).solve(problem), open_gpu(target), runtime.launches
    executable = Executable(solution, compile_solution(solution, compiler), device)
    with HostRunner(device) as runner:
        verdict = Checker(problem).check(lambda buffers: runner.run(executable, buffers))
    assert verdict.passed, verdict
    assert runtime.launches > launches
