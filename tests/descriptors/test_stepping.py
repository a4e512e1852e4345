import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckgen.descriptors.stepping import step_with_carries
from ckgen.descriptors.transforms import to_digits
from ckgen.ir.expr import Var
from ckgen.ir.functions import evaluate


def check_stepping(stepper, lengths, strides, step):
    """From every position, on arrays and on symbols. The slowest digit may run past its length."""
    positions, roomy = np.arange(math.prod(lengths)), (lengths[0] + step, *lengths[1:])
    before, after = np.unravel_index(positions, roomy), np.unravel_index(positions + step, roomy)
    symbols = [Var(f"digit{place}", 0, length - 1) for place, length in enumerate(lengths)]
    bindings = dict(zip(symbols, before, strict=True))
    for digits in (before, symbols):
        moved, change = stepper(digits, to_digits(step, lengths), lengths, strides)
        for digit, expected in zip(moved, after, strict=True):
            assert (evaluate(digit, bindings) == expected).all(), "a digit is wrong"
        assert (evaluate(change, bindings) == np.dot(strides, after) - np.dot(strides, before)).all()


@given(st.lists(st.tuples(st.integers(1, 7), st.integers(-50, 500)), min_size=1, max_size=4), st.integers(0, 130))
def test_stepping_equals_recomputing(dimensions, step):
    check_stepping(step_with_carries, *zip(*dimensions, strict=True), step)


def test_a_dropped_carry_is_found():
    def without_carries(*arguments):
        return step_with_carries(*arguments, keep=lambda place, role, value: False if role == "carry" else value)

    with pytest.raises(AssertionError, match="a digit is wrong"):
        check_stepping(without_carries, (4, 3), (10, 1), 2)
