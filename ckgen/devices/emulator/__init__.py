"""A numpy emulator of AMD CDNA machine code. It shares nothing with the generator whose output it checks."""

from ckgen.devices.emulator.counts import LaunchCounts, LdsCounts
from ckgen.devices.emulator.device import EmulatedModule, Emulator
from ckgen.devices.emulator.listing import Argument, Instruction, Kernel, Listing
from ckgen.devices.emulator.parser import parse_listing

__all__ = [
    "Argument",
    "EmulatedModule",
    "Emulator",
    "Instruction",
    "Kernel",
    "LaunchCounts",
    "LdsCounts",
    "Listing",
    "parse_listing",
]
