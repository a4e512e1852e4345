"""The parts of timing that need no GPU, and (marked) that a bench runs its contenders as it says. No test of speed."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from ckgen.devices import open_gpu
from ckgen.devices.base import KernelCall
from ckgen.dtypes import BF16, FP16, FP32
from ckgen.errors import InputError, UnavailableError
from ckgen.operators.convolution.problem import Convolution
from ckgen.operators.convolution.reference import reference
from ckgen.operators.convolution.window import Direction, Layout, Window
from ckgen.targets import TARGETS
from ckgen.timing import Bench, floor_microseconds, peer_refusal
from ckgen.timing.bench import random_tensors, set_count
from ckgen.timing.peers import best_engines, peer_call
from ckgen.timing.roofline import Ceilings, least_bytes
from ckgen.toolchain import compile_source
from tests.operators.convolution.problems import packed_problems


def layer(direction, n, c, k, image, taps, stride=1, pad=0, dtype=FP16, pad_after=None, **options):
    rank = len(image)
    window = Window((stride,) * rank, (1,) * rank, (pad,) * rank, (pad if pad_after is None else pad_after,) * rank)
    return Convolution.packed(
        direction, dtype, batch=n, in_channels=c, out_channels=k, image=image, taps=taps, window=window, **options
    )


def test_a_dense_layer_is_bound_by_arithmetic():
    problem = layer(Direction.BACKWARD_WEIGHT, 128, 256, 256, (14, 14), (3, 3), pad=1)
    assert floor_microseconds(problem) == pytest.approx(2 * 128 * 196 * 256 * 256 * 9 / 798e6)
    single = layer(Direction.BACKWARD_WEIGHT, 128, 256, 256, (14, 14), (3, 3), pad=1, dtype=FP32)
    assert floor_microseconds(replace(single, tf32=True)) == pytest.approx(2 * floor_microseconds(problem))


@pytest.mark.parametrize(
    ("direction", "x_pixels"),
    [(Direction.FORWARD, 28 * 28), (Direction.BACKWARD_WEIGHT, 28 * 28), (Direction.BACKWARD_DATA, 56 * 56)],
)
def test_skipped_pixels_count_only_when_written(direction, x_pixels):
    problem = layer(direction, 8, 64, 32, (56, 56), (1, 1), stride=2)
    size = 2 * (8 * 64 * x_pixels + 32 * 64 + 8 * 32 * 28 * 28)
    assert floor_microseconds(problem) == pytest.approx(size / 3e6)
    assert floor_microseconds(problem, Ceilings.of(TARGETS["sm_90"], "NVIDIA H200")) == pytest.approx(size / 4.3e6)
    assert least_bytes(replace(problem, beta=1.0)) == size + problem.tensors[problem.result].span_bytes


@given(packed_problems(least_batch=1))
def test_only_pixels_that_a_tap_meets_are_read(problem):
    forward = replace(problem, direction=Direction.FORWARD, alpha=1.0, beta=0.0)
    ones = {name: np.ones(tensor.shape) for name, tensor in forward.tensors.items()}
    met = np.count_nonzero(reference(replace(forward, direction=Direction.BACKWARD_DATA), ones))
    assert least_bytes(forward) == (met + forward.w.size + forward.y.size) * forward.dtype.bytes


@pytest.mark.parametrize(("batch", "sets"), [(1, 16), (64, 4), (4096, 2)])
def test_sets_fill_200_megabytes(batch, sets):
    assert set_count(layer(Direction.FORWARD, batch, 64, 64, (56, 56), (1, 1))) == sets


def test_sets_fill_an_l3_cache_four_times():
    problem = layer(Direction.FORWARD, 64, 64, 64, (56, 56), (1, 1))
    assert [set_count(problem, TARGETS[name]) for name in ("sm_90", "gfx90a", "gfx942", "gfx950")] == [4, 4, 21, 21]


def test_cudnn_is_not_timed_on_other_work():
    problem = layer(Direction.BACKWARD_WEIGHT, 2, 4, 4, (8,), (3,), stride=2, pad=1, pad_after=0)
    assert peer_refusal(problem) is None
    assert "alpha 2" in peer_refusal(replace(problem, alpha=2))
    assert "fp32 result" in peer_refusal(replace(problem, w=replace(problem.w, dtype=FP32)))
    assert "both ends" in peer_refusal(layer(Direction.FORWARD, 2, 4, 4, (2,), (3,), pad_after=1))


@pytest.mark.parametrize("direction", Direction)
@pytest.mark.parametrize("image", [(9,), (6, 7), (4, 5, 6)])
@pytest.mark.parametrize("layout", [Layout.CHANNELS_LAST, Layout.CHANNELS_FIRST])
def test_the_peer_computes_the_problem_in_its_layout(direction, image, layout):
    torch = pytest.importorskip("torch")
    problem = layer(direction, 2, 4, 6, image, (3,) * len(image), 2, 1, FP32, groups=2, layouts=(layout,) * 3)
    tensors = random_tensors(problem, torch.Generator().manual_seed(0))
    assert {name: tensor.stride() for name, tensor in tensors.items()} == {
        name: tensor.strides for name, tensor in problem.tensors.items()
    }
    x, w = (tensors[name].double().requires_grad_() for name in "xw")
    y = getattr(torch.nn.functional, f"conv{len(image)}d")(x, w, stride=2, padding=1, groups=2)
    y.backward(tensors["y"].double())
    expected = {"x": x.grad, "w": w.grad, "y": y.detach()}[problem.result]
    torch.testing.assert_close(peer_call(problem, tensors)()[problem.result], expected.float())


def test_cudnn_settings_are_put_back():
    cudnn = pytest.importorskip("torch").backends.cudnn
    with best_engines(layer(Direction.FORWARD, 1, 1, 1, (1,), (1,), dtype=FP32)):
        assert (cudnn.benchmark, cudnn.allow_tf32) == (True, False)
    assert (cudnn.benchmark, cudnn.allow_tf32) == (False, True)


def test_a_bench_needs_a_gpu(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("torch").cuda, "is_available", lambda: False)
    with pytest.raises(UnavailableError, match="needs a GPU"):
        Bench(layer(Direction.FORWARD, 1, 1, 1, (1,), (1,)))


@pytest.mark.gpu
@pytest.mark.parametrize("direction", Direction)
def test_every_replay_visits_every_set_twice(direction):
    pytest.importorskip("torch")
    source = 'extern "C" __global__ void count(unsigned short* result) { *result += 1; }'
    module = open_gpu("sm_90").load(compile_source(source, "sm_90"))
    bench = Bench(layer(direction, 8, 64, 64, (14, 14), (3, 3), pad=1, dtype=BF16))
    results = [tensors[bench.problem.result].zero_() for tensors in bench.sets]

    def count(addresses, stream):
        module.launch(KernelCall("count", (1, 1, 1), 1, (np.uint64(addresses[bench.problem.result]),)), stream)

    times = bench.compare({"count": count}, rounds=2, replays=3)
    assert list(times) == ["count", "cudnn"]
    assert min(times.values()) > 0
    counts = {int(result[0, 0, 0, :1].view(pytest.importorskip("torch").int16)) for result in results}
    assert counts == {1 + 2 * 2 * (1 + 3)}
    with pytest.raises(InputError, match="idle launched nothing"):
        bench.compare({"idle": lambda addresses, stream: None}, peer=False)
    assert list(bench.compare({"count": count}, rounds=1, peer=False)) == ["count"]
