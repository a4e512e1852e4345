"""Convolution layers whose forward pass is PyTorch's, and whose gradients are ckgen's."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ckgen.errors import InputError
from ckgen.torch.operations import Settings, compute

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


class Call(NamedTuple):
    """A layer's call in plain terms: batched, cast as autocast asks, and with only even, zero padding left."""

    input: Tensor
    weight: Tensor
    bias: Tensor | None
    transposed: bool
    output_padding: list[int]
    settings: Settings

    @staticmethod
    def of(layer: nn.Module, input: Tensor, weight: Tensor, bias: Tensor | None, output_size: Any = None) -> Call:
        rank, output_padding = weight.ndim - 2, list(layer.output_padding)
        if layer.transposed:
            geometry = layer.stride, layer.padding, layer.kernel_size, rank, layer.dilation
            output_padding = list(layer._output_padding(input, output_size, *geometry))
        if input.ndim == rank + 1:
            input = input.unsqueeze(0)
        pads = layer._reversed_padding_repeated_twice
        padding = list(pads[-2::-2] if isinstance(layer.padding, str) else layer.padding)
        if layer.padding_mode != "zeros" or pads[::2] != pads[1::2]:
            mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
            input, padding = functional.pad(input, pads, mode), [0] * rank
        input, weight, bias = _autocast(input), _autocast(weight), None if bias is None else _autocast(bias)
        if weight.dtype not in _DTYPES:
            raise InputError(f"ckgen has no {weight.dtype} convolutions; use float16, bfloat16 or float32")
        channels_last = _is_channels_last(input) or _is_channels_last(weight)
        choices = getattr(layer, "ckgen_deterministic", True), getattr(layer, "ckgen_benchmark", False)
        settings = Settings(list(layer.stride), padding, list(layer.dilation), layer.groups, channels_last, *choices)
        return Call(input, weight, bias, layer.transposed, output_padding, settings)


def _autocast(tensor: Tensor) -> Tensor:
    device = tensor.device.type
    is_cast = device != "meta" and torch.is_autocast_enabled(device) and tensor.dtype in _DTYPES
    return tensor.to(torch.get_autocast_dtype(device)) if is_cast else tensor


def _is_channels_last(tensor: Tensor) -> bool:
    return bool(tensor.stride(1) == 1 and not tensor.is_contiguous())


def unreached(output_padding: list[int], settings: Settings) -> list[int]:
    """A transposed layer is the gradient of a convolution, whose output is longer than the layer's input by these."""
    return [padding // stride for padding, stride in zip(output_padding, settings.stride, strict=True)]


class _Convolution(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, *constants: Any) -> Tensor:
        ctx.transposed, ctx.output_padding, ctx.settings = constants
        ctx.save_for_backward(input, weight)
        stride, padding, dilation, groups = ctx.settings[:4]
        return torch.convolution(
            input, weight, bias, stride, padding, dilation, ctx.transposed, ctx.output_padding, groups
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight), settings = ctx.saved_tensors, Settings(*ctx.settings)
        needs_input, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        padded, extra = input, unreached(ctx.output_padding, settings)
        if any(extra):
            padded = functional.pad(input, [end for length in reversed(extra) for end in (0, length)])
        own, other = ("y", "x") if ctx.transposed else ("x", "y")
        tensors = {own: padded, "w": weight, other: gradient}
        d_input = compute(own, tensors, padded.shape, settings) if needs_input else None
        if d_input is not None and any(extra):
            d_input = d_input[tuple(slice(length) for length in input.shape)]
        d_weight = compute("w", tensors, weight.shape, settings) if needs_weight else None
        d_bias = gradient.sum([0, *range(2, gradient.ndim)]) if needs_bias else None
        return d_input, d_weight, d_bias, None, None, None


def _convolve(layer: nn.Module, input: Tensor, output_size: Any = None) -> Tensor:
    call = Call.of(layer, input, layer.weight, layer.bias, output_size)
    output = _Convolution.apply(*call[:-1], tuple(call.settings))
    return output if input.ndim == output.ndim else output.squeeze(0)


class _Direct:
    def forward(self, input: Tensor) -> Tensor:
        return _convolve(self, input)


class _Transposed:
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        return _convolve(self, input, output_size)


# Named classes, so that a converted model can be pickled.
class CkgenConv1d(_Direct, nn.Conv1d): ...  # type: ignore[misc]


class CkgenConv2d(_Direct, nn.Conv2d): ...  # type: ignore[misc]


class CkgenConv3d(_Direct, nn.Conv3d): ...  # type: ignore[misc]


class CkgenConvTranspose1d(_Transposed, nn.ConvTranspose1d): ...  # type: ignore[misc]


class CkgenConvTranspose2d(_Transposed, nn.ConvTranspose2d): ...  # type: ignore[misc]


class CkgenConvTranspose3d(_Transposed, nn.ConvTranspose3d): ...  # type: ignore[misc]


_CONVERTED = {kind.__bases__[1]: kind for kind in (*_Direct.__subclasses__(), *_Transposed.__subclasses__())}


def convertible_layers(model: nn.Module) -> list[nn.Module]:
    """Warns of subclasses, which may compute anything."""
    if not isinstance(model, nn.Module):
        raise InputError(f"the model is a {type(model).__name__}; pass a torch.nn.Module")
    layers, others = [], []
    for name, module in model.named_modules():
        if type(module) in _CONVERTED or isinstance(module, _Direct | _Transposed):
            layers.append(module)
        elif isinstance(module, tuple(_CONVERTED)):
            others.append(f"{name or 'the model'} ({type(module).__name__})")
    if others:
        warnings.warn(
            f"ckgen leaves out {', '.join(others)}: it takes only PyTorch's own convolution classes. "
            "Convert before parametrizing, and after a lazy layer's first call",
            stacklevel=3,
        )
    return layers


def convert(model: nn.Module, *, deterministic: bool = True, benchmark: bool = False) -> nn.Module:
    """Makes ckgen compute the gradients of the model's Conv and ConvTranspose layers, and returns the model.

    The layers are changed in place, and keep their parameters and hooks. The keywords are those of `ConvPlan`.
    """
    for layer in convertible_layers(model):
        layer.__class__ = _CONVERTED.get(type(layer), type(layer))
        layer.ckgen_deterministic, layer.ckgen_benchmark = bool(deterministic), bool(benchmark)
    return model
