import random

import pytest

from ckgen.dtypes import FP32
from ckgen.ir import passes
from ckgen.ir.expr import INT32_MAX, Scope, Var, bounds, variables_of
from ckgen.ir.functions import divisor_multiplier, divisor_shift, evaluate, quotient, remainder
from ckgen.ir.memory import Buffer
from ckgen.ir.program import IntParameter
from ckgen.ir.statements import GlobalStore
from ckgen.ir.trace import Trace, emit
from ckgen.ir.values import Splat
from ckgen.targets import TARGETS
from tests.ir.fuzz import POINTS, Fuzzer
from tests.ir.test_expr import check_claims, parts


def lowered(value):
    """`value` as a kernel has it, and the arguments that the host must compute."""
    store = GlobalStore(Splat(0.0, 1), Buffer("out", FP32, 4), value, True)
    kernel = Trace(TARGETS["sm_90"], 32, 1).record("kernel", lambda: emit(store))
    return kernel.body[-1].offset, [one for one in kernel.parameters if isinstance(one, IntParameter)]


def check_lowering(seeds):
    divisions = 0
    for seed in seeds:
        fuzzer = Fuzzer(seed, hosts=2, limit=INT32_MAX)
        for symbolic, values, recipe in fuzzer.samples(30):
            in_kernel, parameters = lowered(symbolic)
            assert all(variable.scope is not Scope.HOST for variable in variables_of(in_kernel)), recipe
            divisions += any(getattr(part, "name", "") in ("quotient", "remainder") for part in parts(in_kernel))
            for point in range(POINTS):
                bindings = fuzzer.bindings(point)
                for one in parameters:
                    bindings[one.variable] = evaluate(one.value, bindings)
                    check_claims(one.variable, bindings[one.variable], recipe)
                assert evaluate(in_kernel, bindings) == values[point], f"{recipe} = {in_kernel} has the wrong value"
                check_claims(in_kernel, values[point], recipe)
    return divisions


def test_moving_host_values_into_arguments_keeps_every_value():
    assert check_lowering(range(200)) > 100


def test_a_quotient_keeps_its_range_so_it_can_be_a_divisor():
    shape, position = Var("shape", 1, 9, scope=Scope.HOST), Var("position", 9, 99)
    in_kernel, _ = lowered(position // shape)
    assert bounds(in_kernel) == (1, 99)


def test_a_multiplier_that_is_one_short_is_found(monkeypatch):
    monkeypatch.setattr(passes, "divisor_multiplier", lambda divisor: divisor_multiplier(divisor) - 1)
    with pytest.raises(AssertionError, match="wrong value"):
        check_lowering(range(200))


def test_multipliers_divide_exactly_up_to_2_to_the_31():
    choose = random.Random(0)
    near_powers = {2**bits + step for bits in range(1, 32) for step in (-1, 0, 1)}
    for divisor in {*range(1, 200), *near_powers, *choose.sample(range(1, 2**31), 200)} - {2**31, 2**31 + 1}:
        numbers = divisor_multiplier(divisor), divisor_shift(divisor)
        assert 0 < numbers[0] < 2**32 and numbers[1] < 32
        last = INT32_MAX // divisor * divisor
        for value in (0, divisor - 1, divisor, last - 1, last, INT32_MAX, choose.randrange(2**31)):
            assert (quotient(value, *numbers), remainder(value, divisor, *numbers)) == divmod(value, divisor)
