"""Convolutions on channels-last copies."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ckgen.errors import InputError
from ckgen.operators.convolution.relayout import relaid
from ckgen.runtime.ranking import uses_tma
from ckgen.runtime.request import Request
from ckgen.targets import TARGETS
from ckgen.testing import convolutions
from ckgen.tuning import candidates
from tests.operators.operations import problem_of
from tests.running import assert_right, solution_for

LINE = "MIOpenDriver convfp16 -n 3 -c 72 -H 6 -W 14 -k 68 -y 3 -x 3 -p 1 -q 1 -F {}"
CHANNELS_LAST = " -I NHWC -f NHWC -O NHWC"


@settings(max_examples=20)
@given(convolutions(), st.sampled_from(list(TARGETS)))
def test_random_problems(problem, target):
    assume(problem.batch and relaid(problem) != problem)
    assert_right(problem, target, relayout=True)


@pytest.mark.parametrize(("flags", "copies"), [("1", 3), ("2 --beta 2", 4), ("4", 2), ("4" + CHANNELS_LAST, 1)])
def test_channels_first_and_odd_channels_reach_tma(flags, copies):
    solution = assert_right(problem_of(LINE.format(flags)), "sm_90", relayout=True)
    assert uses_tma(solution.instance)
    assert sum(one.name.startswith("copy_") for one in solution.program.kernels) == copies


def test_it_is_refused_where_nothing_needs_a_copy():
    with pytest.raises(InputError, match="no tensor needs a copy"):
        solution_for(problem_of(LINE.format(2) + " -k 64" + CHANNELS_LAST), relayout=True)


@pytest.mark.parametrize("has_gpu", [False, True])
def test_the_tuner_tries_it_only_with_a_gpu(monkeypatch, has_gpu):
    monkeypatch.setattr(candidates, "runs_on_model", lambda target: not has_gpu)
    space, problem = candidates.Space(tuple(Request.all_from("sm_90", None, {}))), problem_of(LINE.format(2))
    found = [space.solve(problem, one) for one in space.instances(problem, 2) if one.relayout]
    assert [uses_tma(one.instance) for one in found] == [True, True] * has_gpu
