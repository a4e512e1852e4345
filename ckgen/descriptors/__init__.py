"""Tensor descriptors, coordinate transforms and LDS layouts."""

from ckgen.descriptors.descriptor import Descriptor, Location
from ckgen.descriptors.lds import LdsLayout
from ckgen.descriptors.transforms import Embed, Freeze, Merge, Pad, PassThrough, Slice, Transform, Unmerge, Xor

__all__ = [
    "Descriptor",
    "Embed",
    "Freeze",
    "LdsLayout",
    "Location",
    "Merge",
    "Pad",
    "PassThrough",
    "Slice",
    "Transform",
    "Unmerge",
    "Xor",
]
