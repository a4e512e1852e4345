"""The account of which convolutions ckgen served, and which it left to PyTorch."""

from __future__ import annotations

import inspect
from collections import Counter
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from torch import Tensor, nn

from ckgen.operators.convolution.window import crossed


@dataclass(frozen=True)
class Fallback:
    layer: str
    """The name, within its model, of the module that made the call. The backward pass knows none."""
    direction: str
    tensors: str
    reason: str
    calls: int

    def __str__(self) -> str:
        where = f"{self.direction} of {self.layer}" if self.layer else self.direction
        return f"{where}, {self.tensors}, {self.calls} call(s): {self.reason}"


@dataclass(frozen=True)
class Report:
    served: int
    """The kinds of call that ckgen ran. A kind is a pass, with its tensors' types, shapes and strides."""
    fallbacks: tuple[Fallback, ...]
    why_in_python: str | None = None
    """Why every call on a GPU goes through Python, if it does. That costs the host more."""

    def __str__(self) -> str:
        heading = f"ckgen ran {self.served} kind(s) of call, and left {len(self.fallbacks) or 'none'} to PyTorch"
        slow = [f"Every call goes through Python, which is slower: {self.why_in_python}"] if self.why_in_python else []
        return "\n".join([heading, *(f"  {fallback}" for fallback in self.fallbacks), *slow])

    __repr__ = __str__


class Ledger:
    def __init__(self) -> None:
        self.served = 0
        self.why_in_python: str | None = None
        self._fallbacks: Counter[tuple[str, str, str, str]] = Counter()
        self._names: WeakKeyDictionary[nn.Module, str] = WeakKeyDictionary()

    def fell_back(self, direction: str, input: Tensor, weight: Tensor, reason: str) -> None:
        dtype = str(input.dtype).removeprefix("torch.")
        tensors = f"{dtype} input {crossed(input.shape)} and weight {crossed(weight.shape)}"
        self._fallbacks[self._calling_layer(), direction, tensors, reason] += 1

    def report(self) -> Report:
        fallbacks = tuple(Fallback(*fallback, calls) for fallback, calls in self._fallbacks.items())
        return Report(self.served, fallbacks, self.why_in_python)

    def _calling_layer(self) -> str:
        """A kernel is told only of tensors, so the modules are found among the callers."""
        modules, frame = [], inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_code.co_name == "forward" and isinstance(module := frame.f_locals.get("self"), nn.Module):
                modules.append(module)
        if not modules:
            return ""
        layer, model = modules[0], modules[-1]
        if layer not in self._names:
            name = next((name for name, module in model.named_modules() if module is layer), "")
            self._names[layer] = f"{name} ({type(layer).__name__})" if name else type(layer).__name__
        return self._names[layer]
