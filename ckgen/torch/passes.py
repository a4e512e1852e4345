"""A call's forward and backward pass, each prepared for tensors of one type, shape and layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from torch import Tensor

from ckgen.api.building import Policy, builder_for
from ckgen.api.size_classes import Problem
from ckgen.errors import NotApplicableError
from ckgen.torch.calls import Call
from ckgen.torch.launching import Launcher, gpu_of, laid_out, launcher_for, lies_as, start_of
from ckgen.torch.replay import ARGUMENTS, RESULTS

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]
"""Those of the input, the weight and the bias."""
Item = TypeVar("Item")
"""A tensor, or its number in a script."""
Launches = dict[Launcher, list[int]]
"""All that a pass does, or nothing if it does more than launch. See `script_words` for the numbers."""


class Forward:
    def __init__(self, call: Call, input: Tensor, weight: Tensor, bias: Tensor | None, policy: Policy) -> None:
        problem = call.output(has_bias=bias is not None)
        if bias is not None and _traits(bias) != (problem.shapes["bias"], input.dtype, input.device):
            raise NotApplicableError("the bias does not suit the output in shape, type or device")
        launcher = launcher_for(problem, gpu_of(input), policy)
        self._call, self._launch = call, launcher.run
        self._copies = not (lies_as(input, call.input) and lies_as(weight, call.plain.w))
        self.launches: Launches = {}
        if not self._copies and (bias is None or bias.is_contiguous()):
            self.launches[launcher] = [*self._operands(*ARGUMENTS)[: len(problem.operands)], RESULTS[0]]

    def run(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self._copies:
            input, weight = laid_out(input, self._call.input), laid_out(weight, self._call.plain.w)
        first, second, _ = self._operands(input, weight, bias)
        return (self._launch(first, second) if bias is None else self._launch(first, second, bias.contiguous()))[0]

    def _operands(self, input: Item, weight: Item, bias: Item) -> tuple[Item, Item, Item]:
        return (weight, input, bias) if self._call.transposed else (input, weight, bias)


class Backward:
    def __init__(
        self, call: Call, gradient: Tensor, input: Tensor, weight: Tensor, wanted: Sequence[bool], policy: Policy
    ) -> None:
        self._types = call.plain.x if call.transposed else call.plain.y, call.input, call.plain.w
        if _traits(gradient) != (self._types[0].shape, input.dtype, input.device):
            raise NotApplicableError("the gradient does not suit the output in shape, type or device")
        gpu, problems = gpu_of(input), gradient_problems(call, wanted)
        builder_for(gpu).start(filter(None, problems), policy)
        for_input, for_weight = launchers = [launcher_for(each, gpu, policy) if each else None for each in problems]
        self._for_input, self._for_weight = (launcher and launcher.run for launcher in launchers)
        self._transposed, self._is_lengthened = call.transposed, call.input.shape != input.shape
        operands = zip((gradient, input, weight), self._types, (True, for_weight, for_input), strict=True)
        self._copies = not all(lies_as(tensor, kind) for tensor, kind, is_read in operands if is_read)
        has_bias_gradient = for_weight is not None and len(for_weight.problem.results) > 1
        self._summed_axes = [0, *range(2, input.ndim)] if wanted[2] and not has_bias_gradient else None
        self.launches: Launches = {}
        if not (self._copies or self._is_lengthened or self._summed_axes):
            (of_input, of_weight), (d_input, d_weight, d_bias) = self._operands(*ARGUMENTS), RESULTS
            if for_input:
                self.launches[for_input] = [*of_input, d_input]
            if for_weight:
                self.launches[for_weight] = [*of_weight, d_weight, *([d_bias] if has_bias_gradient else [])]

    def run(self, gradient: Tensor, input: Tensor, weight: Tensor) -> Gradients:
        d_input = d_weight = d_bias = None
        shape = input.shape
        if self._copies:
            gradient = laid_out(gradient, self._types[0])
            input = laid_out(input, self._types[1]) if self._for_weight else input
            weight = laid_out(weight, self._types[2]) if self._for_input else weight
        of_input, of_weight = self._operands(gradient, input, weight)
        if self._for_input:
            [d_input] = self._for_input(*of_input)
            d_input = start_of(d_input, shape).clone() if self._is_lengthened else d_input
        if self._for_weight:
            results = self._for_weight(*of_weight)
            d_weight, d_bias = results if len(results) > 1 else (results[0], None)
        if self._summed_axes:
            d_bias = gradient.sum(self._summed_axes)
        return d_input, d_weight, d_bias

    def _operands(self, gradient: Item, input: Item, weight: Item) -> tuple[tuple[Item, Item], tuple[Item, Item]]:
        """Those of the input's gradient, and those of the weight's."""
        return ((gradient, weight), (gradient, input)) if self._transposed else ((weight, gradient), (input, gradient))


def gradient_problems(call: Call, wanted: Sequence[bool]) -> tuple[Problem | None, Problem | None]:
    """The problems for the input's gradient and for the weight's; `wanted` is in the order of `Gradients`."""
    return call.input_gradient() if wanted[0] else None, call.weight_gradient(wanted[2]) if wanted[1] else None


def wanted_gradients(input: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[bool, bool, bool]:
    return input.requires_grad, weight.requires_grad, bias is not None and bias.requires_grad


def _traits(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.dtype, tensor.device
