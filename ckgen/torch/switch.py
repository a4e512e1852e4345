"""The switch that puts ckgen's kernels in the place of PyTorch's own, below autograd and every other transform."""

from __future__ import annotations

import atexit
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ckgen.api.building import Policy, builder_for
from ckgen.config.flags import flag
from ckgen.devices import present_gpus
from ckgen.devices.script import Script
from ckgen.errors import InputError, NotApplicableError, UnavailableError
from ckgen.torch.calls import DTYPES, Call, Geometry, allows_tf32
from ckgen.torch.launching import MOST_KEPT, gpu_of
from ckgen.torch.passes import Backward, Forward, Gradients, gradient_problems, wanted_gradients
from ckgen.torch.replay import Replayer, script_words
from ckgen.torch.reporting import Ledger, Report

_DISPATCH_KEYS = {"cuda": "CUDA", "cpu": "CPU"}
_FORWARD, _BACKWARD = torch.ops.aten._convolution.default, torch.ops.aten.convolution_backward.default
_PYTORCH = torch._C.DispatchKey.CompositeExplicitAutograd
"""The key under which PyTorch's own kernels stay, for all devices."""


class Switch:
    """What `enable` returns. A `with` block ends by turning it off, or by going back to the switch before."""

    def __init__(self, device: str, benchmark: bool, dynamic: bool | None, ledger: Ledger) -> None:
        self.device, self._choices, self.ledger = device, (benchmark, dynamic), ledger
        self._prepared: dict[tuple[Any, ...], Forward | Backward | str] = {}
        """For each kind of call: its pass, or the reason why PyTorch runs it."""
        self._scripts: dict[Forward | Backward, tuple[list[int], Script]] = {}
        self._library = torch.library.Library("aten", "IMPL")
        self._replayer: Replayer | None = None
        self._before = _switch and (_switch.device, *_switch._choices, _switch.ledger)
        """The arguments that make the switch which this one replaces, if there is one."""

    def __enter__(self) -> Switch:
        return self

    def __exit__(self, *exception: object) -> None:
        disable()
        if self._before:
            _turn_on(Switch(*self._before))

    def __repr__(self) -> str:
        return f"<ckgen's convolutions on {self.device}>"

    def policy(self, deterministic: bool) -> Policy:
        return Policy(deterministic, *self._choices)

    def install(self) -> None:
        key = _DISPATCH_KEYS[self.device]
        if _has_native_calls(self.device):
            try:
                self._replayer = Replayer({_FORWARD: self._scripted_forward, _BACKWARD: self._scripted_backward}, key)
                return
            except UnavailableError as error:
                self.ledger.why_in_python = str(error)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            self._library.impl(_FORWARD, lambda *arguments: self._forward(*arguments)[0], key)
            self._library.impl(_BACKWARD, lambda *arguments: self._backward(*arguments)[0], key)

    def remove(self) -> None:
        self._library._destroy()
        if self._replayer:
            self._replayer.remove()

    # Without a replayer the next two run for every call, so they build one flat key, and leave all else to a miss.
    def _forward(self, *arguments: Any) -> tuple[Tensor, Forward | None]:
        input, weight, bias, stride, padding, dilation, transposed, extra, groups, _, deterministic, _, tf32 = arguments
        # fmt: off
        key = (
            input.shape, input.stride(), input.dtype, input.device,
            weight.shape, weight.stride(), weight.dtype, weight.device,
            None if bias is None else (bias.shape, bias.stride(), bias.dtype, bias.device),
            tuple(stride), tuple(padding), tuple(dilation), transposed and tuple(extra), groups, deterministic, tf32,
        )
        # fmt: on
        found = self._prepared.get(key) or self._keep(key, self._prepare_forward, arguments)
        if type(found) is Forward:
            return found.run(input, weight, bias), found
        output = in_pytorch(*arguments)
        self.ledger.fell_back("forward", input, weight, str(found))
        return output, None

    def _backward(self, *arguments: Any) -> tuple[Gradients, Backward | None]:
        gradient, input, weight, _, stride, padding, dilation, transposed, extra, groups, wanted = arguments
        # fmt: off
        key = (
            gradient.shape, gradient.stride(), gradient.dtype, gradient.device,
            input.shape, input.stride(), input.dtype, input.device,
            weight.shape, weight.stride(), weight.dtype, weight.device,
            tuple(stride), tuple(padding), tuple(dilation), transposed and tuple(extra), groups, tuple(wanted),
            asks_for_determinism(), allows_tf32(input),
        )
        # fmt: on
        found = self._prepared.get(key) or self._keep(key, self._prepare_backward, arguments)
        if type(found) is Backward:
            return found.run(gradient, input, weight), found
        gradients: Gradients = _BACKWARD._op_dk(_PYTORCH, *arguments)
        self.ledger.fell_back("backward", input, weight, str(found))
        return gradients, None

    def _scripted_forward(self, *arguments: Any) -> tuple[Any, ...]:
        output, served = self._forward(*arguments)
        return output, self._script_of(served)

    def _scripted_backward(self, *arguments: Any) -> tuple[Any, ...]:
        gradients, served = self._backward(*arguments)
        return *gradients, self._script_of(served)

    def _script_of(self, served: Forward | Backward | None) -> list[int]:
        if served is None:
            return []
        if (found := self._scripts.get(served)) is None:
            found = self._scripts.setdefault(served, (script_words(served.launches, script := Script()), script))
        return found[0]

    def _prepare_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Forward:
        *_, deterministic, _, tf32 = settings
        call, policy = call_of(input, weight, settings[:6], tf32), self.policy(deterministic)
        if torch.is_grad_enabled():
            later = gradient_problems(call, wanted_gradients(input, weight, bias))
            builder_for(gpu_of(input)).start(filter(None, later), policy)
        return Forward(call, input, weight, bias, policy)

    def _prepare_backward(self, gradient: Tensor, input: Tensor, weight: Tensor, *settings: Any) -> Backward:
        call = call_of(input, weight, settings[1:7], allows_tf32(input))
        return Backward(call, gradient, input, weight, settings[7], self.policy(asks_for_determinism()))

    def _keep(
        self, key: tuple[Any, ...], prepare: Callable[..., Forward | Backward], arguments: tuple[Any, ...]
    ) -> Forward | Backward | str:
        if len(self._prepared) >= MOST_KEPT:
            self._prepared.clear()
            old_scripts, self._scripts = self._scripts, {}
            if self._replayer:
                self._replayer.forget()
            del old_scripts  # only now, as native code may have been running one
        try:
            self._prepared[key] = prepared = prepare(*arguments)
        except NotApplicableError as refusal:
            return self._prepared.setdefault(key, str(refusal).partition(";")[0])
        self.ledger.served += 1
        return prepared


def _has_native_calls(device: str) -> bool:
    return device == "cuda" and bool(torch.cuda.is_available())


_switch: Switch | None = None
_last_ledger = Ledger()


def enable(device: str | torch.device = "cuda", *, benchmark: bool = False, dynamic: bool | None = None) -> Switch:
    """Makes ckgen compute every convolution on GPUs, forward and backward, in all threads until `disable`.

    "cuda" is PyTorch's name for AMD's GPUs too. "cpu" sends CPU tensors to the default target instead, and so without
    a GPU to the emulator. With `benchmark`, each new problem is searched for its fastest kernel. `dynamic`
    says whether one binary serves a layer at all batch and image sizes. By default only a layer's first size gets
    kernels of its own; if PyTorch is asked for determinism, every size does.
    """
    device = str(device)
    if device not in _DISPATCH_KEYS:
        raise InputError(f"device {device!r} is unknown; use 'cuda', which stands for all GPUs, or 'cpu'")
    benchmark, dynamic = flag("benchmark", benchmark), None if dynamic is None else flag("dynamic", dynamic)
    if device == "cuda" and torch.cuda.is_available() and not present_gpus():
        raise UnavailableError("PyTorch has a GPU that ckgen cannot drive; `ckgen doctor` says why")
    if device == "cuda" and not torch.cuda.is_available():
        warnings.warn("PyTorch sees no GPU, so ckgen serves nothing; enable('cpu') uses the emulator", stacklevel=2)
    return _turn_on(Switch(device, benchmark, dynamic, Ledger()))


def _turn_on(switch: Switch) -> Switch:
    global _switch, _last_ledger
    disable()
    switch.install()
    _switch, _last_ledger = switch, switch.ledger
    return switch


@atexit.register  # PyTorch drops the operators that native code calls as the interpreter ends.
def disable() -> None:
    """Gives convolutions back to PyTorch's own kernels."""
    global _switch
    if _switch:
        _switch.remove()
        _switch = None


def report() -> Report:
    """Which layers were left to PyTorch's kernels since the last `enable`, and why."""
    return _last_ledger.report()


def switch_for(tensor: Tensor) -> Switch | None:
    """The switch, if it is on for this tensor's device."""
    return _switch if _switch and _switch.device == tensor.device.type else None


def in_pytorch(*arguments: Any) -> Tensor:
    """`aten._convolution` by PyTorch's own kernel, whether the switch is on or off."""
    return _FORWARD._op_dk(_PYTORCH, *arguments)


def asks_for_determinism() -> bool:
    return bool(torch._C._get_cudnn_deterministic() or torch._C._get_deterministic_algorithms())


def call_of(input: Tensor, weight: Tensor, geometry: Geometry, tf32: bool) -> Call:
    """With the layout that PyTorch would give the results, on which compiled graphs rely.

    PyTorch raises its own error for arguments that do not fit together, and the rest is `NotApplicableError`.
    """
    backend = torch._C._select_conv_backend(input, weight, None, *geometry)
    if not input.numel() or not weight.numel():
        raise NotApplicableError("a tensor is empty")
    is_judged = input.ndim > 3 and input.dtype in DTYPES
    layout = torch._C._conv_determine_backend_memory_format(input, weight, backend) if is_judged else None
    try:
        return Call.of(input, weight, geometry, layout not in (None, torch.contiguous_format), tf32 and input.is_cuda)
    except InputError as refusal:
        raise NotApplicableError(str(refusal)) from None
