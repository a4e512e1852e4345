"""Decides whether a kernel's result is right, for any operator that is a sum of products of two tensors."""

from ckgen.checking.checker import Checker, Run
from ckgen.checking.contraction import Contraction
from ckgen.checking.data import Kind
from ckgen.checking.verdict import Method, Verdict

__all__ = ["Checker", "Contraction", "Kind", "Method", "Run", "Verdict"]
