"""The problems that a model's backward pass poses."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ckgen.inputs import driver_line
from ckgen.torch.layers import Call, convertible_layers, unreached
from ckgen.torch.operations import problem_of, uses_tf32


def problems(model: nn.Module, /, *inputs: Any, **keywords: Any) -> list[str]:
    """A line for `ckgen tune` for each distinct gradient that training on these inputs needs from ckgen.

    It calls the model once, so use it under the autocast of the training. Running statistics stay as they were.
    """
    lines: dict[str, None] = {}

    def record(layer: nn.Module, arguments: tuple[Any, ...], named: dict[str, Any], output: Tensor) -> None:
        given = dict(zip(("input", "output_size"), arguments, strict=False)) | named
        call = Call.of(layer, given["input"], layer.weight, layer.bias, given.get("output_size"))
        extra = [0, 0, *unreached(call.output_padding, call.settings)]
        own = tuple(length + more for length, more in zip(call.input.shape, extra, strict=True))
        other = (own[0], *output.shape[1 - len(own) :])
        shapes = (other, call.weight.shape, own) if call.transposed else (own, call.weight.shape, other)
        for result, tensor in (("y" if call.transposed else "x", call.input), ("w", call.weight)):
            if tensor.requires_grad:
                problem = problem_of(result, shapes, tensor.dtype, call.settings)
                lines[driver_line(replace(problem, tf32=uses_tf32(tensor)))] = None

    with ExitStack() as hooks, torch.enable_grad():
        for layer in convertible_layers(model):
            hooks.enter_context(layer.register_forward_hook(record, with_kwargs=True, prepend=True))
        copies = {name: buffer.clone() for name, buffer in model.named_buffers()}
        torch.func.functional_call(model, copies, inputs, keywords)
    return list(lines)
