"""A Composable-Kernel-style tile-program generator.

Public are the names here and those in `ckgen.descriptors`, `ckgen.lang` and `ckgen.testing`; all else is private.
"""

from ckgen.analysis.banks import bank_cycles
from ckgen.convolutions import conv_backward_data, conv_backward_weight, conv_forward
from ckgen.errors import CkgenError, InputError
from ckgen.plans import ConvPlan

__all__ = [
    "CkgenError",
    "ConvPlan",
    "InputError",
    "bank_cycles",
    "conv_backward_data",
    "conv_backward_weight",
    "conv_forward",
]
