"""MIOpenDriver's flags: their spellings and defaults, and typed access to their values."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection, Sequence

from ckgen.errors import InputError
from ckgen.inputs.words import integer, shown

# Long name: (short letter, default).
_PROBLEM_FLAGS = {
    "batchsize": ("n", "100"),
    "in_channels": ("c", "3"),
    "out_channels": ("k", "32"),
    "group_count": ("g", "1"),
    "spatial_dim": ("_", "2"),
    "forw": ("F", "0"),
    "mode": ("m", "conv"),
    "pad_mode": ("z", "default"),
    "in_layout": ("I", ""),
    "fil_layout": ("f", ""),
    "out_layout": ("O", ""),
    "bias": ("b", "0"),
    "tensor_vect": ("Z", "0"),
    "in_cast_type": ("U", "-1"),
    "wei_cast_type": ("R", "-1"),
    "out_cast_type": ("T", "-1"),
    "math_type": ("M", "-1"),
} | {
    f"{stem}_{axis}": (letter, default)
    for stem, letters, default in (
        ("in", "!HW", "32"),
        ("fil", "@yx", "3"),
        ("pad", "$pq", "0"),
        ("conv_stride", "#uv", "1"),
        ("dilation", "^lj", "1"),
        ("trans_output_pad", "%YX", "0"),
    )
    for axis, letter in zip("dhw", letters, strict=True)
}
# These steer the driver's own run, or it never reads them.
_IGNORED_FLAGS = {
    "iter": "i",
    "verify": "V",
    "verification_cache": "C",
    "time": "t",
    "wall": "w",
    "search": "s",
    "solution": "S",
    "printconv": "P",
    "dump_output": "o",
    "in_data": "d",
    "weights": "e",
    "in_bias": "a",
    "dout_data": "D",
    "gpualloc": "G",
    "init_output_nan": "N",
    "tuning_policy": "&",
    "gpubuffer_check": "~",
    "use_hip_graph": "JQ",
    "pad_val": "r",
    "vector_length": "L",
}
TENSOR_PREFIXES = {"x": "in", "w": "fil", "y": "out"}
# ckgen's own, so that every problem has a line.
_EXTRA_FLAGS = (
    "alpha",
    "beta",
    "result_type",
    "fused_bias",
    "activation",
    "gradient_of",
    *(f"pad_after_{axis}" for axis in "dhw"),
    *(f"{prefix}_{what}" for prefix in TENSOR_PREFIXES.values() for what in ("strides", "alignment")),
)

_NAMES = (
    {f"--{name}": name for name in (*_PROBLEM_FLAGS, *_IGNORED_FLAGS, *_EXTRA_FLAGS)}
    | {f"-{letter}": name for name, (letter, _) in _PROBLEM_FLAGS.items()}
    | {f"-{letter}": name for name, letters in _IGNORED_FLAGS.items() for letter in letters}
)


def usual_spelling(name: str) -> str:
    """As MIOpen logs the flag: short where that needs no quoting, but long for layouts."""
    letter = _PROBLEM_FLAGS.get(name, ("", ""))[0]
    return f"-{letter}" if letter.isalpha() and not name.endswith("layout") else f"--{name}"


class Flags:
    """The flags of one line, by long name. A repeated flag keeps its last value."""

    def __init__(self, words: Sequence[str]) -> None:
        self._given: dict[str, tuple[str, str]] = {}
        rest = iter(words)
        for word in rest:
            flag, equals, value = word.partition("=")
            if flag not in _NAMES:
                raise InputError(_unknown(flag))
            found = value if equals else next(rest, None)
            if found is None or found in _NAMES:
                raise InputError(f"{flag} has no value; put one after it")
            self._given[_NAMES[flag]] = (flag, found)

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def spelling(self, name: str) -> str:
        return self._given[name][0] if name in self._given else usual_spelling(name)

    def text(self, name: str) -> str:
        return self._given[name][1] if name in self._given else _PROBLEM_FLAGS[name][1]

    def quote(self, *names: str) -> str:
        """Flags with their values, for a message; only for values already read as valid."""
        return " ".join(f"{self.spelling(name)} {self.text(name)}" for name in names)

    def integer(self, name: str, least: int) -> int:
        return integer(self.spelling(name), self.text(name), least)

    def real(self, name: str, default: float) -> float:
        try:
            value = float(self.text(name)) if name in self else default
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{self.spelling(name)}: {shown(self.text(name))} is not a finite number; write it as 0.5")
        return value

    def choice(self, name: str, choices: Collection[str]) -> str:
        """The one of `choices` that was given, in any letter case."""
        for choice in choices:
            if choice.lower() == self.text(name).lower():
                return choice
        raise InputError(f"{self.spelling(name)}: {shown(self.text(name))} is not supported; use {', '.join(choices)}")


def _unknown(word: str) -> str:
    if not re.match(r"-\D", word):
        return f"{shown(word)} stands where a flag should; every flag takes exactly one value"
    if re.fullmatch(r"-[A-Za-z]\d+", word) and word[:2] in _NAMES:
        return f"unknown flag {shown(word)}; did you mean {word[:2]} {word[2:40]}?"
    close = difflib.get_close_matches("--" + word.lstrip("-").lower()[:40], _NAMES, n=1, cutoff=0.7)
    return f"unknown flag {shown(word)}; " + (f"did you mean {close[0]}?" if close else "remove it")
