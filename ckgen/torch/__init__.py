"""ckgen's gradients in PyTorch models. See docs/pytorch.md."""

import importlib.util

from ckgen.errors import UnavailableError

if importlib.util.find_spec("torch") is None:
    raise UnavailableError("ckgen.torch needs PyTorch; run `pip install 'ckgen[torch]'`")

from ckgen.torch.layers import convert
from ckgen.torch.listing import problems

__all__ = ["convert", "problems"]
