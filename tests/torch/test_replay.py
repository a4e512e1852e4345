"""Calls that native code repeats. Without a GPU, a script's calls lead back to the emulator."""

import ctypes
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn

import ckgen.torch  # noqa: E402
from ckgen.devices.script import STREAM  # noqa: E402
from ckgen.torch import replay, switch  # noqa: E402
from ckgen.torch.launching import Launcher  # noqa: E402
from tests.torch.models import DEVICES, assert_equal, gradients, integers, with_integer_parameters  # noqa: E402

needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
OWN_STREAM = 0x5700


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.POINTER(ctypes.c_int64))
def get_stream(gpu, stream):
    stream[0] = OWN_STREAM
    return 0


@pytest.fixture
def scripts(monkeypatch, device):
    """On the CPU, it has native code launch too, with `status` as each launch's."""
    seen = SimpleNamespace(status=0, streams=set())

    def add_to(launcher, script, numbers):
        kinds = [launcher.problem.tensors[name] for name in launcher._names]

        @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * (1 + len(kinds)))
        def launch(stream, *addresses):
            seen.streams.add(stream)
            if not seen.status:
                launcher._run_on_host(list(map(tensor_at, addresses, kinds)))
            return seen.status

        script.owned.append(launch)
        places = script.call(launch, *[0] * (1 + len(kinds)))
        script.blanks += [(place, number, 0) for place, number in zip(places, [STREAM, *numbers], strict=False)]
        return True

    if device == "cpu":
        monkeypatch.setattr(Launcher, "add_to", add_to)
        monkeypatch.setattr(replay, "_stream_getter", lambda: get_stream)
        monkeypatch.setattr(switch, "_has_native_calls", lambda device: True)
    return seen


def tensor_at(address, kind):
    memory = (ctypes.c_char * kind.span_bytes).from_address(address)
    return torch.frombuffer(memory, dtype=torch.bfloat16).as_strided(kind.shape, kind.strides)


def placed(tensor, device):
    return tensor.to(device, torch.bfloat16, memory_format=torch.channels_last)


def step(layer, x):
    """The output and all gradients. The output's own gradient lies as it does, so nothing needs a copy."""
    y = layer(x := x.detach().requires_grad_())
    return [y, *torch.autograd.grad(y, [x, *(p for p in layer.parameters() if p.requires_grad)], y.detach().sign())]


def layer_and_inputs(device, kind=nn.Conv2d, bias=True):
    layer = placed(with_integer_parameters(kind(8, 8, 3, 2, 1, bias=bias)), device)
    return layer, [placed(integers((2, 8, 6, 6)), device) for _ in range(2)]


@needs_compiler
@pytest.mark.parametrize("device", DEVICES)
def test_only_a_new_kind_of_call_enters_python(device, scripts, executed, monkeypatch):
    """One test, so that one process compiles the native code."""
    layer, (first, second) = layer_and_inputs(device)
    transposed, _ = layer_and_inputs(device, nn.ConvTranspose2d, bias=False)
    shifted = second.new_empty(second.numel() + 1)[1:].as_strided(second.shape, second.stride()).copy_(second)
    cases = [(layer, first), (transposed, first), (layer, second), (transposed, second), (layer, second.contiguous())]
    wanted = [step(*case) for case in cases]

    def launches_in_python(case, number):
        executed.clear()
        assert_equal(got := step(*case), wanted[number])
        assert got[0].stride() == wanted[number][0].stride()
        return len(executed)

    with ckgen.torch.enable(device):
        assert [launches_in_python(case, n) for n, case in enumerate(cases)] == [3, 3, 0, 0, 3]
        assert launches_in_python(cases[4], 4) == 3, "a copy is more than a script can do"
        assert launches_in_python((layer, shifted), 2) >= 3
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            assert [launches_in_python(cases[2], 2) for _ in range(2)] == [3, 0]
        if device == "cpu":
            assert scripts.streams == {OWN_STREAM}
            scripts.status = 1
            assert launches_in_python(cases[2], 2) == 3
            scripts.status = 0
        with pytest.raises(RuntimeError, match="to have 8 channels, but got 4"):
            layer(first[:, :4])
        monkeypatch.setattr(switch, "MOST_KEPT", 1)
        layer.weight.requires_grad_(False)
        assert_equal(step(layer, second), [wanted[2][n] for n in (0, 1, 3)])
        assert launches_in_python(cases[3], 3) == 3, "a full table is emptied"
        assert not ckgen.torch.report().why_in_python
    assert launches_in_python(cases[3], 3) == 0


def test_a_cache_that_cannot_be_written_costs_only_the_caching(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    (compiler := tmp_path / "compiler").write_text(f'for last; do :; done; cp {torch._C.__file__} "$last"')
    monkeypatch.setenv("CXX", f"sh {compiler}")
    monkeypatch.setattr(replay, "cache_directory", lambda: tmp_path / "file")
    assert isinstance(replay.native_library.__wrapped__(), ctypes.CDLL)


@needs_compiler
@pytest.mark.gpu
def test_threads_replay_on_their_own_streams_and_into_graphs(executed):
    layer, inputs = layer_and_inputs("cuda")
    wanted = [step(layer, x) for x in inputs]

    def run(number):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            results = [step(layer, inputs[number % 2]) for _ in range(20)]
        stream.synchronize()
        return results

    with ckgen.torch.enable():
        step(layer, inputs[0])
        torch.cuda.synchronize()
        with ThreadPoolExecutor(4) as pool:
            for number, results in enumerate(pool.map(run, range(4))):
                for got in results:
                    assert_equal(got, wanted[number % 2])
        with torch.no_grad(), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = layer(inputs[0])
    inputs[0].copy_(inputs[1])
    graph.replay()
    assert torch.equal(y, wanted[1][0])
    assert len(executed) == 3


@pytest.mark.parametrize("device", DEVICES)
def test_without_a_compiler_python_serves_and_the_report_says_so(device, scripts, monkeypatch, tmp_path):
    layer, (x, _) = layer_and_inputs(device)
    wanted = gradients(layer, x)
    monkeypatch.setenv("CXX", "no-such-compiler -pthread")
    monkeypatch.setattr(replay, "cache_directory", lambda: tmp_path)
    monkeypatch.setattr(replay, "native_library", replay.native_library.__wrapped__)
    with ckgen.torch.enable(device):
        assert_equal(gradients(layer, x), wanted)
    assert "there is no no-such-compiler; install g++" in str(ckgen.torch.report())
