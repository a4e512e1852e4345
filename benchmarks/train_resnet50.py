"""Trains ResNet-50 with cuDNN's gradients and with ckgen's, from the same start, and compares the two.

    python benchmarks/train_resnet50.py [--batch 128] [--steps 20] [--dtype bfloat16] [--benchmark]

It needs a GPU and torchvision. The data are two random batches, channels last, under autocast. Exit status 1 means
that the gradients or the losses part by more than the limits below.
"""

import argparse
import collections
import copy
import json
import statistics
import sys
import time

import torch
import torchvision
from torch import nn

import ckgen.torch

LAYER_ROUNDINGS = 1
"""On the same operands, a layer's gradients may differ by so many unit roundoffs, in relative L2 norm."""
MODEL_ROUNDINGS = 16
"""The same at the end of a whole backward pass, whose 160 or so roundings add up like a random walk."""
LOSS_LIMIT = 0.05
WARM_UP_STEPS = 3
LOSS_SCALE = 1024  # keeps float16 gradients from underflowing; a power of two, so it changes nothing else


def difference(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    return ((ours.double() - theirs.double()).norm() / theirs.double().norm()).item()


def convolutions(model: nn.Module) -> list[nn.Conv2d]:
    return [module for module in model.modules() if isinstance(module, nn.Conv2d)]


def backward(model: nn.Module, batch: tuple[torch.Tensor, torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
    model.zero_grad()
    with torch.autocast("cuda", dtype):
        loss = nn.functional.cross_entropy(model(batch[0]), batch[1])
    (loss * LOSS_SCALE).backward()
    return loss.detach()


def compare_first_step(theirs: nn.Module, ours: nn.Module, batch: tuple, dtype: torch.dtype) -> dict[str, float]:
    seen = {}

    def record(layer: nn.Module, inputs: tuple, output: torch.Tensor) -> None:
        output.register_hook(lambda gradient: seen.update({layer: (inputs[0], gradient)}))

    hooks = [layer.register_forward_hook(record) for layer in convolutions(theirs)]
    backward(theirs, batch, dtype)
    backward(ours, batch, dtype)
    for hook in hooks:
        hook.remove()

    def gradients(layer: nn.Conv2d, x: torch.Tensor, dy: torch.Tensor) -> tuple[torch.Tensor, ...]:
        x = x.detach().requires_grad_(x.requires_grad)
        with torch.autocast("cuda", dtype):
            y = layer(x)
        return torch.autograd.grad(y, [layer.weight, x][: 1 + x.requires_grad], dy)

    found = collections.defaultdict(list)
    for own, other in zip(convolutions(ours), convolutions(theirs), strict=True):
        x, dy = seen[other]
        found["worst_weight"].append(difference(own.weight.grad, other.weight.grad))
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            exact_x, exact_w, exact_dy = (one.to(dtype).float() for one in (x, other.weight, dy))
            exact = (
                nn.grad.conv2d_weight(exact_x, exact_w.shape, exact_dy, other.stride, other.padding),
                nn.grad.conv2d_input(exact_x.shape, exact_w, exact_dy, other.stride, other.padding),
            )
        for by_ckgen, by_cudnn, in_fp32 in zip(gradients(own, x, dy), gradients(other, x, dy), exact, strict=False):
            found["worst_layer"].append(difference(by_ckgen, by_cudnn))
            found["ckgen_from_fp32"].append(difference(by_ckgen, in_fp32))
            found["cudnn_from_fp32"].append(difference(by_cudnn, in_fp32))
    return {name: worst(values) for name, values in found.items()}


def worst(values: list[float]) -> float:
    """Unlike `max`, it never hides a NaN."""
    return torch.tensor(values).max().item()


def train(model: nn.Module, batches: list, steps: int, dtype: torch.dtype) -> tuple[list[float], float]:
    """The losses, and the median milliseconds of a step."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01 / LOSS_SCALE, momentum=0.9)
    losses, seconds = [], []
    for step in range(steps):
        start = time.perf_counter()
        loss = backward(model, batches[step % len(batches)], dtype)
        optimizer.step()
        losses.append(loss.item())  # waits for the whole step
        seconds.append(time.perf_counter() - start)
    return losses, 1000 * statistics.median(seconds[WARM_UP_STEPS:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
    parser.add_argument("--benchmark", action="store_true", help="let ckgen's plans search, as cuDNN's always do here")
    options = parser.parse_args()
    if options.steps <= WARM_UP_STEPS or not torch.cuda.is_available():
        parser.error(f"it needs a GPU, and more than {WARM_UP_STEPS} steps")
    dtype, layout = getattr(torch, options.dtype), torch.channels_last

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    theirs = torchvision.models.resnet50().to("cuda", memory_format=layout)
    ours = ckgen.torch.convert(copy.deepcopy(theirs), benchmark=options.benchmark)
    images = torch.randn(2, options.batch, 3, 224, 224, device="cuda")
    batches = [
        (one.contiguous(memory_format=layout), torch.randint(1000, (len(one),), device="cuda")) for one in images
    ]

    gradients = compare_first_step(theirs, ours, batches[0], dtype)
    print(json.dumps({"device": torch.cuda.get_device_name(), "torch": torch.__version__, **gradients}), flush=True)
    losses = {}
    for name, model in (("cudnn", theirs), ("ckgen", ours)):
        losses[name], milliseconds = train(model, batches, options.steps, dtype)
        rounded = [round(loss, 3) for loss in losses[name]]
        print(json.dumps({"gradients": name, "step_ms": round(milliseconds, 2), "losses": rounded}), flush=True)

    roundoff = torch.finfo(dtype).eps / 2
    drift = worst([abs(own / other - 1) for own, other in zip(losses["ckgen"], losses["cudnn"], strict=True)])
    passed = (
        gradients["worst_layer"] <= LAYER_ROUNDINGS * roundoff
        and gradients["worst_weight"] <= MODEL_ROUNDINGS * roundoff
        and drift <= LOSS_LIMIT
        and losses["ckgen"][-1] < losses["ckgen"][0]
    )
    print(json.dumps({"unit_roundoff": roundoff, "worst_loss_difference": drift, "passed": passed}))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
