"""What a plan asks of the CUDA driver, seen through the real bindings."""

import ctypes
import importlib.util
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pytest

import ckgen
from ckgen.checking import Method
from ckgen.checking.verdict import Verdict
from ckgen.devices import open_gpu
from ckgen.devices.base import DeviceError
from ckgen.devices.dlpack import GpuArray
from ckgen.devices.script import Script
from ckgen.dtypes import FP16, FP32, TensorType
from ckgen.launch.executable import compile_solution
from ckgen.search.tuning import search
from ckgen.timing.comparison import Comparison
from tests.devices import cuda_driver
from tests.devices.stand_in import INT, POINTER, build_library, on_stand_in, process_with, put, run_script

pytest.importorskip("cuda.bindings", reason="needs the cuda extra")

IMAGE = "fp16", (8, 64, 8, 8), (4096, 1, 512, 64)
WEIGHT = "fp16", (64, 64, 3, 3), (576, 1, 192, 64)
APART = 1 << 40, 2 << 40, 3 << 40
CAPTURING = 0xCA00
TMA = "tma_64x64_x2"


class Driver(cuda_driver.CudaDriver):
    """Its tensor maps start with their address, and a launch records the first word of its first three arguments."""

    rewrites_maps = True

    def cuStreamIsCapturing(self, stream: POINTER, out: POINTER):
        put(out, INT, stream == CAPTURING)

    def cuTensorMapReplaceAddress(self, tensor_map: POINTER, address: POINTER):
        put(tensor_map, POINTER, address)
        if self.rewrites_maps:
            put(tensor_map + 8, POINTER, 1 << 21)
        return cuda_driver.INVALID_VALUE if tensor_map % 64 or address % 16 else 0

    def cuLaunchKernelEx(self, address: POINTER, function: POINTER, parameters: POINTER, extra: POINTER):
        if self.contexts[-1:] != [cuda_driver.CONTEXT]:
            return cuda_driver.INVALID_CONTEXT
        self.parameter_bytes = [8] * (2 if self.functions[function - 1].endswith("_reduce") else 3)
        return super().cuLaunchKernelEx(address, function, parameters, extra)


def install(library):
    driver = Driver()
    driver.attach(library, cuda_driver.EXPORTS)
    return driver


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    library = tmp_path_factory.mktemp("cuda") / "libcuda.so.1"
    build_library(library, cuda_driver.EXPORTS)
    with process_with(install, library) as pool:
        yield pool


def new_plan(**keywords):
    return ckgen.ConvPlan("backward_weight", IMAGE, WEIGHT, IMAGE, padding=1, **keywords)


def addresses_in(launch):
    return {ctypes.c_uint64.from_buffer_copy(word).value for word in launch.arguments}


@on_stand_in((TMA,), ("tile_64x64x32",))
def test_a_warm_execute_only_patches_and_launches(driver, instance):
    plan = new_plan(instance=instance)
    for turn, stream in enumerate((0, 0x5700, SimpleNamespace(cuda_stream=0x5800), None)):
        x, w, y, space = ((turn + 1 << 40) + (place << 30) for place in range(4))
        driver.calls.clear()
        plan.execute(x, w, y, workspace=(space, plan.workspace_bytes), stream=stream)
        gemm, reduction = driver.launches[-2:]
        assert (addresses_in(gemm), addresses_in(reduction)) == ({x, y, space}, {space, w})
        assert gemm.stream == reduction.stream == (0, 0x5700, 0x5800, 0)[turn]
        assert gemm.attribute == reduction.attribute == [6, 1]
    patches = ["cuTensorMapReplaceAddress"] * 2 * (instance == TMA)
    assert driver.calls == [
        "cuCtxGetCurrent",
        "cuCtxPushCurrent",
        *patches,
        *["cuLaunchKernelEx"] * 2,
        "cuCtxPopCurrent",
    ]
    with mock.patch.object(driver, "contexts", [cuda_driver.CONTEXT]):
        driver.calls.clear()
        plan.execute(x, w, y, workspace=(space, plan.workspace_bytes))
        assert driver.calls == ["cuCtxGetCurrent", "cuLaunchKernelEx", "cuLaunchKernelEx"]


@on_stand_in()
def test_a_map_that_differs_only_in_its_first_word_is_moved_without_the_driver(driver):
    def patched(plan, *addresses):
        driver.calls.clear()
        plan.execute(*addresses, workspace=(4 << 40, plan.workspace_bytes))
        return "cuTensorMapReplaceAddress" in driver.calls

    with mock.patch.object(driver, "rewrites_maps", False):
        plan = new_plan(instance=TMA)
        assert [patched(plan, *APART), patched(plan, 5 << 40, 2 << 40, 6 << 40)] == [True, False]
    assert addresses_in(driver.launches[-2]) == {5 << 40, 6 << 40, 4 << 40}


@on_stand_in()
def test_threads_never_launch_with_each_other_s_addresses(driver):
    plan = new_plan(instance=TMA)

    def run(thread):
        for _ in range(50):
            base = thread << 40
            plan.execute(base, base + 2**32, base + 2**33, workspace=(base + 2**34, 2**30), stream=thread)

    run(1)
    driver.launches.clear()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run, range(1, 9)))
    assert len(driver.launches) == 800
    assert all({address >> 40 for address in addresses_in(one)} == {one.stream} for one in driver.launches)


@on_stand_in((True,), (False,))
def test_a_script_launches_alike_unless_only_the_driver_can_move_a_map(driver, rewrites_maps):
    with mock.patch.object(Driver, "rewrites_maps", rewrites_maps):
        plan = new_plan(instance=TMA)
        plan.execute(*APART, workspace=(4 << 40, plan.workspace_bytes))
    assert plan._executable.add_to(script := Script(), [3, 2, 1, 0]) != rewrites_maps
    if not rewrites_maps:
        space, y, w, x = addresses = [number << 40 for number in range(5, 9)]
        assert run_script(script, addresses, 0x5700) == [0] * 4
        *before, gemm, reduction = driver.launches[-4:]
        assert (addresses_in(gemm), addresses_in(reduction)) == ({x, y, space}, {space, w})
        for old, new in zip(before, (gemm, reduction), strict=True):
            assert (new.kernel, new.shape, new.attribute, new.stream) == (old.kernel, old.shape, old.attribute, 0x5700)
        assert not driver.contexts


@on_stand_in()
def test_arrays_come_through_dlpack(driver):
    gpu = open_gpu("sm_90")
    x, w, y = (GpuArray(gpu, TensorType(FP16, shape, strides)) for _, shape, strides in (IMAGE, WEIGHT, IMAGE))
    plan = ckgen.ConvPlan("backward_weight", x, w, y, padding=1, instance=TMA)
    space = GpuArray(gpu, TensorType(FP32, (plan.workspace_bytes // 4,), (1,)))
    plan.execute(x, w, y, workspace=space)
    assert addresses_in(driver.launches[-2]) == {x.address, y.address, space.address}
    with pytest.raises(ckgen.InputError, match=r"w is fp16 \(8, 64, 8, 8\)"):
        plan.execute(x, y, y, workspace=space)


@on_stand_in()
def test_the_overrun_bit_stays_clear_in_a_patched_map(driver):
    plan = new_plan(instance=TMA)
    plan.execute(*APART, workspace=(4 << 40, plan.workspace_bytes))
    _, launch, _ = plan._executable._bound._prepared[0]
    assert [value.raw[8:16] for value in launch.values if len(value) == 128] == [bytes(8)] * 2


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs the torch extra")
@on_stand_in()
def test_pytorch_s_tensors_are_checked_on_every_call_and_bring_their_stream(driver):
    import torch

    class OnGpu(torch.Tensor):
        is_cuda, ordinal = True, 0

        def get_device(self):
            return self.ordinal

    def tensor(description, dtype=torch.float16):
        return torch.empty_strided(*description[1:], dtype=dtype).as_subclass(OnGpu)

    plan, elsewhere = new_plan(instance=TMA), tensor(IMAGE)
    space, elsewhere.ordinal = torch.empty(plan.workspace_bytes, dtype=torch.uint8).as_subclass(OnGpu), 1
    with mock.patch.object(torch._C, "_cuda_getCurrentRawStream", lambda gpu: 0x5900 + gpu, create=True):
        for x, w, y in [list(map(tensor, (IMAGE, WEIGHT, IMAGE))) for _ in range(2)]:
            plan.execute(x, w, y, workspace=space)
            assert addresses_in(driver.launches[-2]) == {x.data_ptr(), y.data_ptr(), space.data_ptr()}
            assert driver.launches[-2].stream == 0x5900
    for wrong, workspace, message in [
        (x.contiguous(), space, "with strides"),
        (x[1:], space, r"\(7, 64"),
        (tensor(IMAGE, torch.bfloat16), space, "x is bf16"),
        (x.as_subclass(torch.Tensor), space, "x is not on a GPU"),
        (elsewhere, space, "x is on GPU 1"),
        (x, space[1:], "the workspace has"),
        (x, torch.cat([space, space])[::2], "gaps"),
    ]:
        with pytest.raises(ckgen.InputError, match=message):
            plan.execute(wrong, w, y, workspace=workspace)


@on_stand_in()
def test_bad_arguments_launch_nothing(driver):
    plan = new_plan(instance=TMA)
    size, launches = plan.workspace_bytes, len(driver.launches)
    for x, workspace, stream, message in [
        (256, None, 0, f"has 0 bytes, and the plan needs {size:,}"),
        (256, (1024, size - 1), 0, f"has {size - 1:,} bytes"),
        (256, 1024, 0, r"\(address, bytes\)"),
        (256, (1032, size), 0, "multiple of 16"),
        (258, (1024, size), 0, "x lies at 0x102"),
        (0, (1024, size), 0, "not null"),
        (-16, (1024, size), 0, "x lies at"),
        ("x", (1024, size), 0, "x is a str"),
        (256, (1024, size), "main", "stream is 'main'"),
        (256, (1024, size), -1, "no handle"),
    ]:
        with pytest.raises(ckgen.InputError, match=message):
            plan.execute(x, 512, 768, workspace=workspace, stream=stream)
    with pytest.raises(ckgen.InputError, match="execute the plan once before"):
        new_plan(instance=TMA, benchmark=True).execute(*APART, workspace=(4 << 40, size), stream=CAPTURING)
    assert len(driver.launches) == launches
    driver.failures["cuLaunchKernelEx"] = cuda_driver.INVALID_VALUE
    with pytest.raises(DeviceError, match="cuLaunchKernelEx failed"):
        plan.execute(*APART, workspace=(4 << 40, size))
    assert driver.contexts == []


@on_stand_in()
def test_a_search_drops_the_hopeless_and_times_only_what_passed(driver):
    solutions = new_plan()._selection.solutions[:5]
    candidates = [search.Candidate(one, compile_solution(one)) for one in solutions]
    quick, careful, checked = [12, 5, 10, 13, 30], {"0": 9.0, "2": 11.0}, []

    def check(executable, checker, runner):
        checked.append(solutions.index(executable.solution))
        return Verdict(checked[-1] != 1, "wrong", None, Method.FULL)

    def timer(gpu, problem, contenders, with_care):
        return Comparison({name: careful[name] if with_care else quick[int(name)] for name in contenders}, "events")

    with mock.patch.multiple(search, check=check, _time=timer):
        ranking = search.search(candidates, open_gpu("sm_90"))
        assert checked == [1, 2, 0]
        assert (ranking.best, ranking.microseconds) == (candidates[0], 9.0)
        assert ranking.failures == [(solutions[1].choice, "wrong")]
        assert search.search(candidates, open_gpu("sm_90"), deadline=0).best is candidates[2]


@on_stand_in()
def test_a_search_uses_its_own_memory_and_rejects_kernels_that_write_nothing(driver):
    plan, before = new_plan(instance=TMA, benchmark=True), set(driver.memory)
    driver.launches.clear()
    with pytest.raises(ckgen.CkgenError, match="failed its check"):
        plan.execute(*APART, workspace=(4 << 40, plan.workspace_bytes))
    assert driver.launches
    assert not {256, 512, 768, 1024} & set().union(*map(addresses_in, driver.launches))
    assert (plan.solution, set(driver.memory)) == (None, before)


@on_stand_in()
def test_a_plan_moves_every_part_of_a_tensor_with_it(driver):
    net, gpu = ckgen.Rnn(64, 64, 2), open_gpu("sm_90")
    x, weights = (
        GpuArray(gpu, TensorType.packed(FP16, s, tuple(range(len(s))))) for s in ((3, 2, 64), (net.weight_count,))
    )
    plan = ckgen.Plan(net.forward, x, weights)
    for turn in (1, 2):
        addresses = {name: (turn << 40) + (place << 30) for place, name in enumerate(plan.tensors)}
        driver.launches.clear()
        plan.execute(**addresses, workspace=(turn << 50, plan.workspace_bytes))
        assert len(driver.launches) == 2 * (1 + 1 + 3)
        matrices = [{addresses["weights"] + number * 64 * 64 * 2} for number in (0, 1, 1, 1, 1, 2, 3, 3, 3, 3)]
        assert all(wanted <= addresses_in(one) for wanted, one in zip(matrices, driver.launches, strict=True))


@on_stand_in()
def test_calling_a_function_again_loads_no_more_code(driver):
    image, weight = (GpuArray(open_gpu("sm_90"), TensorType(FP16, *one[1:])) for one in (IMAGE, WEIGHT))
    ckgen.conv_forward(image, weight, padding=1)
    driver.calls.clear()
    ckgen.conv_forward(image, weight, padding=1)
    assert "cuLaunchKernelEx" in driver.calls and "cuModuleLoadData" not in driver.calls
