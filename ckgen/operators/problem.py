"""Anything that ckgen generates kernels for."""

from ckgen.operators.convolution.problem import Convolution
from ckgen.operators.operation import Operation

Problem = Convolution | Operation
