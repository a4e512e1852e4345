"""`ckgen.torch.enable` against PyTorch's own kernels. Without a GPU, ckgen's run on the emulator.

Most tests share one layer's shape, and so its three compilations.
"""

import subprocess
import sys

import pytest

from ckgen.api import building
from ckgen.errors import InputError
from ckgen.inputs import read_problems

torch = pytest.importorskip("torch")
nn = torch.nn

import ckgen.torch  # noqa: E402
from tests.torch.models import (  # noqa: E402
    DEVICES,
    assert_equal,
    gradients,
    integers,
    network,
    with_integer_parameters,
)

ALL_DIRECTIONS = ["forward", "backward_data", "backward_weight"]


class Doubled(nn.Conv2d):
    def forward(self, x):
        return nn.functional.conv2d(x, 2 * self.weight, self.bias, 2, 1)


class Negated(nn.Module):
    def forward(self, weight):
        return -weight


def layer_and_input(device, kind=nn.Conv2d):
    layer = with_integer_parameters(kind(8, 8, 3, 2, 1)).to(device, torch.bfloat16, memory_format=torch.channels_last)
    return layer, integers((2, 8, 6, 6)).to(device, torch.bfloat16, memory_format=torch.channels_last)


def directions(problems):
    return [problem.direction for problem in problems]


@pytest.mark.parametrize("device", DEVICES)
def test_it_serves_both_passes_until_it_is_turned_off(device, executed):
    model, x = network().to(device), integers((2, 8, 6, 6)).to(device, memory_format=torch.channels_last)
    wanted = gradients(model, x, torch.bfloat16)
    with ckgen.torch.enable(device):
        got = gradients(model, x, torch.bfloat16)
    assert_equal(got, wanted)
    assert [result.stride() for result in got] == [result.stride() for result in wanted]
    assert [problem.tensors.keys() - set("xwy") for problem in executed] == [{"bias"}, *[set()] * 4, {"dbias"}]
    assert str(ckgen.torch.report()) == "ckgen ran 4 kind(s) of call, and left none to PyTorch"
    gradients(model, x, torch.bfloat16)
    assert len(executed) == 6


def parametrized(layer):
    return nn.utils.parametrize.register_parametrization(layer, "weight", Negated())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "wrap"),
    [
        (Doubled, lambda layer: layer),
        (nn.Conv2d, parametrized),
        (nn.Conv2d, torch.fx.symbolic_trace),
        (nn.Conv2d, torch.jit.script),
        (nn.Conv2d, ckgen.torch.convert),
    ],
    ids=["subclass", "parametrized", "fx", "script", "converted"],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_any_way_to_call_a_convolution(kind, wrap, device, executed):
    layer, x = layer_and_input(device, kind)
    wanted = gradients(layer := wrap(layer), x)
    executed.clear()
    with ckgen.torch.enable(device):
        assert_equal(gradients(layer, x), wanted)
    assert directions(executed) == ALL_DIRECTIONS


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_and_function_transforms(device, executed):
    layer, x = layer_and_input(device)

    def derivatives():
        tangent = torch.func.jvp(layer, (x,), (x,))[1]
        return [tangent, torch.func.grad(lambda x: layer(x).sum())(x)]

    wanted = derivatives()
    with ckgen.torch.enable(device):
        assert_equal(derivatives(), wanted)
    assert {"forward", "backward_data"} <= set(directions(executed))


@pytest.mark.gpu
@pytest.mark.parametrize("memory_format", [torch.channels_last, torch.contiguous_format])
def test_compiled_and_captured(memory_format, executed):
    model, x = network().to("cuda", memory_format=memory_format), integers((2, 8, 6, 6)).cuda()
    wanted = gradients(model, x, torch.bfloat16)
    torch.compiler.reset()
    with ckgen.torch.enable():
        assert_equal(gradients(torch.compile(model, fullgraph=True), x, torch.bfloat16), wanted)
        assert len(executed) == 6
        with torch.no_grad(), torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            model(x)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                y = model(x)
    graph.replay()
    assert torch.equal(y, wanted[0])


@pytest.mark.parametrize("device", DEVICES)
def test_a_transposed_layer_whose_output_padding_passes_its_stride(device):
    layer = with_integer_parameters(nn.ConvTranspose1d(4, 6, 3, 2, 2, output_padding=2, groups=2, dilation=3))
    wanted = gradients(layer, x := integers((2, 4, 5)))
    with ckgen.torch.enable(device):
        assert_equal(gradients(layer.to(device), x.to(device)), wanted)
    assert not ckgen.torch.report().fallbacks


@pytest.mark.gpu
def test_an_input_that_is_not_aligned():
    layer, x = layer_and_input("cuda")
    shifted = x.new_empty(x.numel() + 1)[1:].as_strided(x.shape, x.stride()).copy_(x)
    wanted = layer(x)
    with ckgen.torch.enable():
        assert torch.equal(layer(shifted), wanted)


@pytest.mark.parametrize("device", DEVICES)
def test_the_report_names_what_was_left_to_pytorch(device, executed):
    model = nn.Sequential(nn.Identity(), nn.Sequential(with_integer_parameters(nn.Conv1d(2, 2, 1))))
    model, x = model.to(device, torch.float64), integers((1, 2, 3)).to(device, torch.float64)
    wanted = gradients(model, x)
    with ckgen.torch.enable(device):
        for _ in range(2):
            assert_equal(gradients(model, x), wanted)
        assert model.float()(x[:0].float()).shape == (0, 2, 3)
    assert not executed
    cause = "float64 input 1x2x3 and weight 2x2x1, 2 call(s): ckgen has no torch.float64 convolutions"
    assert str(ckgen.torch.report()).splitlines() == [
        "ckgen ran 0 kind(s) of call, and left 3 to PyTorch",
        f"  forward of 1.0 (Conv1d), {cause}",
        f"  backward, {cause}",
        "  forward of 1.0 (Conv1d), float32 input 0x2x3 and weight 2x2x1, 1 call(s): a tensor is empty",
    ]


@pytest.mark.parametrize(
    ("input", "weight", "bias", "message"),
    [
        (torch.ones(1, 3, 4), torch.ones(2, 2, 1), None, "to have 2 channels, but got 3"),
        (torch.ones(1, 2, 4), torch.ones(2, 2, 1), torch.ones(3), "expected bias to be 1-dimensional with 2"),
        (torch.ones(1, 2, 4), torch.ones(2, 2, 5), None, "Kernel size can't be greater"),
        (torch.ones(1, 2, 4), torch.ones(2, 2, 1).half(), None, "[Hh]alf"),
    ],
)
def test_wrong_arguments_get_pytorchs_own_errors(input, weight, bias, message):
    with ckgen.torch.enable("cpu"), pytest.raises(RuntimeError, match=message):
        nn.functional.conv1d(input, weight, bias)


def test_a_block_goes_back_to_the_switch_before_it():
    double = torch.ones(1, 1, 1, dtype=torch.float64)
    with ckgen.torch.enable(torch.device("cpu")):
        nn.functional.conv1d(double, double)
        with ckgen.torch.enable("cpu", dynamic=True):
            assert not ckgen.torch.report().fallbacks
        nn.functional.conv1d(double, double)
    nn.functional.conv1d(double, double)
    assert [fallback.calls for fallback in ckgen.torch.report().fallbacks] == [2]


def test_the_switch_is_off_before_pytorch_drops_its_operators_at_exit():
    program = (
        "import atexit\n"
        "atexit.register(lambda: print(ckgen.torch.switch.switch_for(torch.ones(1))))\n"
        "import ckgen.torch, torch\n"
        "print(ckgen.torch.enable('cpu'))\n"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["<ckgen's convolutions on cpu>", "None"]


def test_tensors_can_still_be_resized():
    layer, x = layer_and_input("cpu")
    with ckgen.torch.enable("cpu"):
        results = gradients(layer, x)
    assert all(tensor.untyped_storage().resizable() for tensor in (x, layer.weight, *results))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_it_warns_where_there_is_no_gpu_to_serve():
    with pytest.warns(UserWarning, match="PyTorch sees no GPU"):
        ckgen.torch.enable()


def test_wrong_settings_are_named():
    with pytest.raises(InputError, match="device 'tpu' is unknown"):
        ckgen.torch.enable("tpu")
    with pytest.raises(InputError, match="benchmark must be True or False"):
        ckgen.torch.enable(benchmark="no")


@pytest.mark.parametrize("device", DEVICES)
def test_listing_and_precompiling_cover_all_that_a_step_runs(device, executed, monkeypatch):
    layer, x = layer_and_input(device, Doubled)
    ckgen.torch.launching.launcher_for.cache_clear()
    with ckgen.torch.enable(device):
        lines = ckgen.torch.problems(layer, x.requires_grad_())
        ckgen.torch.precompile(layer, x)
        assert not executed
        monkeypatch.delattr("ckgen.api.building.Builder.finish")
        gradients(layer, x.detach())
    assert [case.problem for case in read_problems(lines).cases] == [problem.without_epilogue() for problem in executed]


@pytest.mark.parametrize("device", DEVICES)
def test_new_sizes_share_their_kernels(device, monkeypatch):
    layer, x = layer_and_input(device)
    compiled, compile_solution = [], building.compile_solution
    inputs = [integers((n, 8, *image)).to(x) for n, *image in [(3, 7, 10), (2, 11, 9), (1, 13, 14)]]
    inputs = [x, *(other.contiguous(memory_format=torch.channels_last) for other in inputs)]
    wanted = [gradients(layer, input) for input in inputs]
    building.builder_for.cache_clear()
    ckgen.torch.launching.launcher_for.cache_clear()
    monkeypatch.setattr(building, "compile_solution", lambda found: compiled.append(found) or compile_solution(found))
    monkeypatch.setattr(building.Builder, "_submit", lambda *_: None)
    with ckgen.torch.enable(device):
        for input, expected in zip(inputs, wanted, strict=True):
            assert_equal(gradients(layer, input), expected)
    assert [solution.choice.algorithm.shapes for solution in compiled] == ["static"] * 3 + ["images"] * 3
