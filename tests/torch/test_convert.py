"""Converted models against PyTorch's own gradients. Without a GPU, the kernels run on the emulator."""

import copy
import pickle
from unittest.mock import Mock

import pytest

from ckgen.errors import InputError
from ckgen.inputs import read_problems

torch = pytest.importorskip("torch")
nn = torch.nn

import ckgen.torch  # noqa: E402
from ckgen.torch import operations  # noqa: E402
from tests.torch.models import (  # noqa: E402
    DEVICES,
    assert_equal,
    gradients,
    integers,
    network,
    with_integer_parameters,
)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("layer", "shape", "keywords"),
    [
        (nn.Conv1d(3, 4, 4, padding="same"), (2, 3, 7), {}),
        (nn.Conv2d(4, 6, (3, 2), (2, 1), 1, (1, 2), groups=2, padding_mode="reflect"), (4, 6, 5), {}),
        (nn.Conv2d(2, 3, (3, 5), padding="same", bias=False), (1, 2, 4, 6), {}),
        (nn.ConvTranspose1d(4, 6, 3, 2, 2, output_padding=2, groups=2, dilation=3), (2, 4, 5), {}),
        (nn.ConvTranspose3d(2, 3, 2, 2), (1, 2, 2, 3, 2), {"output_size": (5, 6, 5)}),
    ],
    ids=["uneven_same", "reflected_unbatched", "even_same", "long_output_padding", "output_size"],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_layers(layer, shape, keywords, device, executed):
    layer, x = with_integer_parameters(copy.deepcopy(layer)), integers(shape)
    wanted = gradients(layer, x, **keywords)
    layer, x = ckgen.torch.convert(layer.to(device)), x.to(device)
    assert_equal(gradients(layer, x, **keywords), wanted)
    listed = read_problems(ckgen.torch.problems(layer, x.requires_grad_(), **keywords))
    assert [case.problem for case in listed.cases] == [problem.without_epilogue() for problem in executed]
    assert len(executed) == 2


@pytest.mark.parametrize(
    ("backend", "device"),
    [
        (None, "cpu"),
        ("aot_eager", "cpu"),
        pytest.param(None, "cuda", marks=pytest.mark.gpu),
        pytest.param("inductor", "cuda", marks=pytest.mark.gpu),
    ],
)
def test_autocast_and_compile(backend, device, executed):
    model, x = network().to(device), integers((2, 8, 6, 6)).to(device, memory_format=torch.channels_last)
    wanted = gradients(model, x, torch.bfloat16)
    ckgen.torch.convert(model)
    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend, fullgraph=True) if backend else model
    assert_equal(gradients(compiled, x, torch.bfloat16), wanted)
    assert [(problem.dtype.name, problem.tensors["x"].strides[1]) for problem in executed] == [("bf16", 1)] * 4


def test_compile_with_a_symbolic_batch(executed):
    model, x = network(), integers((2, 8, 6, 6))
    wanted = gradients(model, x, torch.bfloat16)
    torch.compiler.reset()
    compiled = torch.compile(ckgen.torch.convert(model), backend="aot_eager", fullgraph=True, dynamic=True)
    assert_equal(gradients(compiled, x, torch.bfloat16), wanted)
    assert len(executed) == 4


def test_a_gradient_penalty(executed):
    def penalty_gradient(layer):
        [slope] = torch.autograd.grad(layer(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, layer.weight])

    layer, x = with_integer_parameters(nn.Conv1d(2, 2, 2, 2)), integers((2, 2, 5)).requires_grad_()
    wanted = penalty_gradient(layer)
    assert_equal(penalty_gradient(ckgen.torch.convert(layer)), wanted)
    assert {problem.direction for problem in executed} == {"forward", "backward_data", "backward_weight"}


def test_a_dispatch_mode_sees_the_ops_that_a_plain_backward_pass_goes_around():
    class Names(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            seen.append(str(operation))
            return operation(*arguments, **keywords or {})

    seen, layer = [], ckgen.torch.convert(nn.Conv1d(2, 2, 1))
    output = layer(integers((1, 2, 3))).sum()
    with Names():
        output.backward()
    assert "ckgen.conv_backward_weight.default" in seen


def test_the_op_keeps_its_contract():
    weight, gradient = integers((2, 2, 2)).requires_grad_(), integers((2, 2, 2)).requires_grad_()
    settings = operations.Settings([2], [0], [1], 1, True, True, False)
    torch.library.opcheck(torch.ops.ckgen.conv_backward_data.default, (weight, gradient, [2, 2, 5], *settings))


def test_broadcast_gradients_and_empty_batches():
    layer = with_integer_parameters(nn.Conv1d(2, 2, 2, 2))
    for batch in (2, 0):
        x = integers((batch, 2, 5)).requires_grad_()
        wanted = torch.autograd.grad(layer(x).sum(), [x, layer.weight])
        converted = ckgen.torch.convert(copy.deepcopy(layer))
        got = torch.autograd.grad(converted(x).sum(), [x, converted.weight])
        torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def test_conversion_keeps_parameters_and_survives_pickling():
    model = network()
    parameters = dict(model.named_parameters())
    assert ckgen.torch.convert(ckgen.torch.convert(model), benchmark=True) is model
    assert all(parameters[name] is parameter for name, parameter in model.named_parameters())
    restored = pickle.loads(pickle.dumps(model))
    assert (type(restored[0]).__name__, restored[0].ckgen_benchmark) == ("CkgenConv2d", True)
    assert isinstance(restored[2], nn.ConvTranspose2d)


def test_listing_names_only_needed_gradients_and_leaves_the_model_alone():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), *(nn.Conv2d(8, 8, 1) for _ in range(2)))
    before = copy.deepcopy(model.state_dict())
    with torch.autocast("cpu", torch.bfloat16):
        lines = ckgen.torch.problems(model, torch.randn(2, 3, 6, 6))
    assert [(case.problem.direction, case.problem.name) for case in read_problems(lines).cases] == [
        ("backward_weight", "bf16_n2_c3_k8_i6x6_f3x3"),
        ("backward_data", "bf16_n2_c8_k8_i4x4_f1x1"),
        ("backward_weight", "bf16_n2_c8_k8_i4x4_f1x1"),
    ]
    torch.testing.assert_close(model.state_dict(), before)
    assert not model[0]._forward_hooks


def test_what_cannot_be_converted_is_named():
    class Standardised(nn.Conv2d):
        pass

    with pytest.warns(UserWarning, match=r"leaves out 0 \(Standardised\)"):
        assert type(ckgen.torch.convert(nn.Sequential(Standardised(1, 1, 1)))[0]) is Standardised
    with pytest.raises(InputError, match=r"no torch\.float64 convolutions"):
        ckgen.torch.convert(nn.Conv1d(1, 1, 1).double())(torch.ones(1, 1, 1).double())
    with pytest.raises(InputError, match=r"pass a torch\.nn\.Module"):
        ckgen.torch.convert([nn.Conv1d(1, 1, 1)])


def test_gradients_whose_zeros_or_sign_are_only_flags():
    layer, x = with_integer_parameters(nn.Conv1d(2, 2, 1)), integers((1, 2, 3)).requires_grad_()
    ours, gradient = ckgen.torch.convert(copy.deepcopy(layer)), torch._neg_view(torch.ones(1, 2, 3))
    assert torch.equal(*(torch.autograd.grad(one(x), x, gradient)[0] for one in (layer, ours)))
    assert not torch.autograd.grad(ours(x).sgn().sum(), x)[0].any()


@pytest.mark.parametrize(
    ("layer", "changes"),
    [
        (nn.Conv2d(2, 2, 3), {"padding": "same"}),
        (nn.Conv2d(2, 2, (2, 3), padding="same"), {"dilation": 2}),
        (nn.Conv2d(2, 2, 3, padding="same"), {"padding": "valid"}),
        (nn.Conv2d(2, 2, 3, padding=1), {"stride": 2, "padding": [2]}),
        (nn.Conv2d(2, 2, 3, stride=(2,)), {}),
        (nn.Conv2d(2, 2, 3, padding=1, padding_mode="circular"), {"padding": (2, 2)}),
        (nn.ConvTranspose2d(2, 2, 3), {"stride": 2, "output_padding": 1}),
    ],
    ids=str,
)
def test_attributes_that_change_after_conversion(layer, changes, monkeypatch):
    """What matters is which problems are posed, so a stand-in solves them at a fraction of the cost."""
    monkeypatch.setattr("ckgen.torch.passes.launcher_for", by_pytorch)
    plain, x = with_integer_parameters(layer), integers((1, 2, 6, 7))
    ours = ckgen.torch.convert(copy.deepcopy(plain))
    for module in (plain, ours):
        vars(module).update(changes)
    assert_equal(gradients(ours, x), gradients(plain, x))


def by_pytorch(problem, gpu, policy):
    """A launcher that has PyTorch solve the problem as ckgen posed it."""

    def launch(*operands):
        tensors = {name: torch.zeros(tensor.shape) for name, tensor in problem.tensors.items()}
        tensors |= zip(problem.operands, operands, strict=True)
        forward, _ = problem.without_epilogue().in_pytorch(torch, tensors)
        return [*forward().values(), tensors["y"].sum((0, 2, 3))][: len(problem.results)]

    return Mock(run=launch, problem=problem)
