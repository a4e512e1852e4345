"""A kernel as a reader of listings or binaries finds it. `None` marks what the file does not say."""

from __future__ import annotations

from dataclasses import dataclass, field

from ckgen.analysis.control_flow import Step


@dataclass(frozen=True)
class CompiledKernel:
    name: str
    target: str | None
    steps: tuple[Step, ...] | None = field(repr=False)
    counted_in: str = "machine code"
    """What `steps` are. PTX is not what runs: ptxas optimises and schedules it again."""
    threads: int | None = None
    registers: int | None = None
    """Of a thread, as they count against the register file; AGPRs included."""
    allocated_registers: int | None = None
    """The compiler may ask for more than it uses."""
    accumulation_registers: int | None = None
    scalar_registers: int | None = None
    spills: int | None = None
    """Vector and scalar registers."""
    scratch_bytes: int | None = None
    lds_bytes: int | None = None
    notes: tuple[str, ...] = ()
    """What limits these figures."""
