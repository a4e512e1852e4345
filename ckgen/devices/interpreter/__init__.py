"""A numpy interpreter of the IR, on which sm_90 programs run without the GPU. See docs/interpreter.md."""

from ckgen.devices.interpreter.device import InterpretedModule, Interpreter

__all__ = ["InterpretedModule", "Interpreter"]
