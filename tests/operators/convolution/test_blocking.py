"""Merged groups, folded pixels and a packed B give the same results as the plain GEMMs."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ckgen.errors import InputError
from ckgen.operators.convolution.problem import Direction
from ckgen.runtime.check import check_sampled
from ckgen.runtime.effort import device_for
from ckgen.runtime.executable import Executable, compile_solution
from tests.operators.convolution.problems import layer, problems
from tests.running import assert_right, solution_for

DATA, WEIGHT, FORWARD = Direction.BACKWARD_DATA, Direction.BACKWARD_WEIGHT, Direction.FORWARD
STEM = layer(DATA, n=128, c=3, k=64, image=(224, 224), taps=7, stride=2, pad=3)


@pytest.mark.parametrize(("target", "pipeline"), [("gfx942", "single_buffer"), ("sm_90", "warp_specialised")])
@pytest.mark.parametrize(
    ("problem", "options"),
    [
        (layer(DATA, c=96, k=96, groups=96, stride=2, image=(7, 6)), {"merge_groups": 64}),
        (layer(WEIGHT, c=96, k=96, groups=96), {"merge_groups": 64, "split_k": 2}),
        (layer(FORWARD, c=128, k=64, groups=32), {"merge_groups": 16}),
        (layer(DATA, c=3, k=64, taps=7, pad=3, stride=2, image=(16, 18)), {"fold": "1x2x4"}),
        (layer(WEIGHT, c=3, k=64, taps=4, pad=0, stride=4, image=(32, 32)), {"pack_b": True, "split_k": 2}),
        (layer(DATA, c=12, k=64, stride=2), {"pack_b": True}),
    ],
    ids=lambda value: getattr(value, "name", None) or "",
)
def test_each_blocking_on_both_kinds_of_copy(problem, options, target, pipeline):
    assert_right(problem, target, pipeline=pipeline, **options)


@settings(max_examples=40)
@given(problems(), st.data())
def test_any_blocking_of_any_problem(problem, data):
    options = {"merge_groups": data.draw(st.integers(1, problem.groups)), "pack_b": True}
    if problem.direction is DATA and data.draw(st.integers(0, 3)):
        rank = len(problem.image)
        options["fold"] = (1,) * (3 - rank) + tuple(data.draw(st.integers(1, 3)) for _ in range(rank))
    assert_right(problem, "sm_90", "tile_32x32x32", **options)


@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_narrow_layers_are_widened_by_default(target):
    assert solution_for(STEM, target).instance.fold
    for direction in Direction:
        depthwise = layer(direction, n=128, c=96, k=96, groups=96, image=(56, 56))
        assert solution_for(depthwise, target).instance.merge_groups >= 32


def test_folded_pixels_of_three_channels_are_stored_in_whole_vectors():
    assert solution_for(STEM, fold="1x4x4").plan.epilogue.vector == 8


@pytest.mark.parametrize("problem", [STEM, *(layer(d, n=64, c=48, k=96, groups=48, image=(28, 28)) for d in Direction)])
def test_a_sampled_check_follows_the_blocking(problem):
    solution = solution_for(problem)
    outcome = check_sampled(Executable(solution, compile_solution(solution), device_for(solution)))
    assert solution.instance.fold or solution.instance.merge_groups > 1
    assert outcome.passed, outcome.message


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (STEM, {"merge_groups": 2}, "does not apply to one group"),
        (STEM, {"fold": "2x2x2"}, "only the last 2"),
        (STEM, {"fold": "1x2x2", "pack_b": False}, "need the weight packed"),
        (replace(STEM, direction=WEIGHT), {"fold": "1x2x2"}, "applies to backward data"),
        (layer(WEIGHT), {"pack_b": True, "shapes": "runtime"}, "specialised to a shape"),
    ],
)
def test_a_blocking_that_cannot_apply_is_refused(problem, options, message):
    with pytest.raises(InputError, match=message):
        solution_for(problem, **options)
