"""Kernels, and the host's part of a program as data: grids, arguments, workspace and requirements."""

from __future__ import annotations

from dataclasses import dataclass

from ckgen.ir.expr import Index, Var
from ckgen.ir.memory import Buffer, TensorMapParameter
from ckgen.ir.statements import Mma, Statement, Wgmma, walk
from ckgen.ir.values import FloatParameter
from ckgen.targets import Target

WORKSPACE = "workspace"
PACKED = "packed_b"
"""The start of the workspace, seen as elements of B."""


@dataclass(frozen=True)
class IntParameter:
    """A 32-bit argument, which the host computes from the shapes."""

    variable: Var
    value: Index


Parameter = Buffer | TensorMapParameter | IntParameter | FloatParameter


@dataclass(frozen=True)
class Kernel:
    name: str
    parameters: tuple[Parameter, ...]
    workgroups: Index
    threads: int
    lds_bytes: int
    occupancy: int | None
    """Workgroups that must fit on a compute unit at once, which caps the registers."""
    workgroup: Var
    thread: Var
    wave: Var
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Requirement:
    condition: Index
    reason: str


@dataclass(frozen=True)
class Program:
    """Kernels that run one after the other."""

    title: tuple[str, ...]
    """Lines that tell a reader what this is."""
    target: Target
    kernels: tuple[Kernel, ...]
    workspace_bytes: Index = 0
    shapes: tuple[Var, ...] = ()
    """The lengths given at run time; none if the program is specialised. Each states its range and divisor."""
    requirements: tuple[Requirement, ...] = ()

    @property
    def gemm_kernel(self) -> Kernel:
        """The kernel that multiplies; the others serve split-K."""
        multiplying = (one for one in self.kernels if any(isinstance(s, Mma | Wgmma) for s in walk(one.body)))
        return next(multiplying, self.kernels[0])
