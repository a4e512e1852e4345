import itertools

import numpy as np
import pytest

from ckgen.errors import InputError
from ckgen.ir import expr
from ckgen.ir.expr import Expr, Op, Sum, Var, bounds, multiple_of
from ckgen.ir.functions import evaluate, inside
from tests.ir.fuzz import POINTS, Fuzzer


def parts(value):
    yield value
    for part in value.terms if isinstance(value, Sum) else value.args if isinstance(value, Op) else ():
        yield from parts(part)


def check_claims(value, found, recipe):
    (low, high), multiple = bounds(value), multiple_of(value)
    assert low <= found <= high, f"{recipe} = {value} is {found}, outside its bounds {low}..{high}"
    assert found % multiple == 0 if multiple else found == 0, (
        f"{recipe} = {value} is {found}, no multiple of {multiple}"
    )


def check_seeds(seeds, large):
    for seed in seeds:
        fuzzer = Fuzzer(seed, large)
        for symbolic, values, recipe in fuzzer.samples(40):
            for point in range(POINTS):
                found = evaluate(symbolic, fuzzer.bindings(point))
                assert found == values[point], f"{recipe} = {symbolic} has the wrong value"
                check_claims(symbolic, found, recipe)
            for part in parts(symbolic):
                if isinstance(part, Op) and part.name in ("div", "mod", "xor"):
                    assert bounds(part.args[0])[0] >= 0, f"{recipe} = {symbolic}: C would divide a negative number"


@pytest.mark.parametrize("large", [False, True])
def test_simplified_expressions_keep_their_values_bounds_and_multiples(large):
    check_seeds(range(300), large)


def test_the_fuzzer_finds_a_wrong_simplification(monkeypatch):
    def drops_a_carry(value, divisor):
        constant = expr.terms_of(value)[1]
        return (value - 1, 1) if constant > 0 and constant % 2 else (value, 0)

    monkeypatch.setattr(expr, "split_low_digits", drops_a_carry)
    with pytest.raises(AssertionError, match="wrong value"):
        check_seeds(range(300), large=False)


def test_arrays_and_symbols_may_be_bound_like_integers():
    for seed in range(60):
        fuzzer = Fuzzer(seed)
        arrays = {one.symbolic: np.array(one.values) for one in fuzzer.variables}
        halves = {
            variable: Var("half", -(-variable.low // variable.multiple), variable.high // variable.multiple)
            for variable in arrays
        }
        for symbolic, values, recipe in fuzzer.samples(30):
            assert (evaluate(symbolic, arrays) == np.array(values)).all(), recipe
            substituted = evaluate(symbolic, {variable: half * variable.multiple for variable, half in halves.items()})
            found = evaluate(
                substituted, {half: arrays[variable] // variable.multiple for variable, half in halves.items()}
            )
            assert (found == np.array(values)).all(), recipe


@pytest.mark.parametrize(("a", "b"), list(itertools.product([1, 3, 8], repeat=2)))
def test_a_merged_index_over_packed_memory_needs_no_division(a, b):
    index = Var("index", 0, 100 * a * b - 1)
    assert index // b // a * a * b + index // b % a * b + index % b is index


def test_a_variables_range_is_rounded_to_its_multiple():
    assert bounds(Var("length", 3, 200, 6)) == (6, 198)


def test_nothing_is_inside_a_negative_length():
    position, length = Var("position", -9, 9), Var("length", -9, 9)
    assert all(getattr(part, "name", "") != "inside" for part in parts(inside(position, length)))  # it is unsigned
    assert not evaluate(inside(position, length), {position: 1, length: -2})


def test_a_step_between_neighbours_folds_to_an_integer():
    vector = Var("vector", 0, 99)
    offsets = [(8 * vector + i) // 24 * 100 + (8 * vector + i) % 24 for i in range(8)]
    assert isinstance(offsets[0], Expr)
    assert [offset - offsets[0] for offset in offsets] == list(range(8))


@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        (bool, "use `when`"),
        (range, "use `loop`"),
        (lambda x: 5 // x, "may be below 1"),
        (lambda x: (x - 1) % (x + 1), "may be negative"),
        (lambda x: (x - 1) ^ 3, "may be negative"),
    ],
)
def test_misuse_is_refused_with_advice(misuse, advice):
    with pytest.raises(InputError, match=advice):
        misuse(Var("x", 0, 9))
