"""Decides whether a kernel's result is right, for any operator."""

from ckgen.checking.checker import Checker, Run
from ckgen.checking.contraction import Contraction
from ckgen.checking.data import Kind
from ckgen.checking.verdict import Method, Verdict

__all__ = ["Checker", "Contraction", "Kind", "Method", "Run", "Verdict"]
