import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckgen.dtypes import BF16
from ckgen.inputs import driver_line, read_problems
from tests.operators.operations import STRATEGIES, problem_of


@given(st.sampled_from(STRATEGIES).flatmap(lambda strategy: strategy(BF16)))
def test_a_line_reads_back(problem):
    line = driver_line(problem)
    assert driver_line(again := problem_of(line)) == line
    assert (again.name, again.operands, again.results) == (problem.name, problem.operands, problem.results)


def test_spellings():
    usual = problem_of("rnn fp16 batch_sizes=4,4,1 inputs=8 hidden=8 skip_input")
    assert (
        problem_of("RNN  Skip-Input=TRUE batch_sizes=4x2,1 dtype=float16 \\\n inputs=8 hidden=8  # a remark") == usual
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("linaer bf16 rows=1 inputs=1 outputs=1", "did you mean linear?"),
        ("linear bf16 rows=1 input=1 outputs=1", "did you mean inputs?"),
        ("linear in=3 out=4", "'in' is unknown"),
        ("matmul bf16 m=8 n=8 k=8", "operator 'matmul' is unknown"),
        ("gemm m=8 n=8 k=8 m=16", "given twice"),
        ("gemm m=8 n=8 k=8 transpose_a=", "no value"),
        ("linear rows=1 inputs=1 outputs=1 skip=dx,dw,dbias", "all left out"),
        ("rnn batch_sizes=40000x60000 inputs=1 hidden=1", "past the limit"),
        ("linear bf16", "also needs rows=VALUE inputs=VALUE outputs=VALUE"),
        ("linear int8 rows=1 inputs=1 outputs=1", "int8 is not supported"),
        ("linear rows = 1 inputs=1 outputs=1", "without spaces"),
        ("linear rows=1.5 inputs=1 outputs=1", "not a whole number"),
        ("linear rows=1 inputs=0 outputs=1", "inputs = 0 is impossible"),
        ("linear rows=1 inputs=1 outputs=1 direction=sideways", "use one of forward, backward, training"),
        ("linear rows=1 inputs=1 outputs=1 bias=false accumulate=dbias", "dbias is not computed"),
        ("layer_norm rows=99999999 columns=99999999", "past the limit of 1 TiB"),
        ("layer_norm rows=1 columns=1 eps=nan", "finite"),
        ("rnn batch_sizes=4x9999999 inputs=1 hidden=1", "repeats are impossible"),
        ("rnn batch_sizes=none inputs=1 hidden=1", "needs a time step"),
    ],
)
def test_a_bad_line_is_reported_and_the_others_are_kept(tmp_path, line, message):
    (path := tmp_path / "list.txt").write_text(f"gemm m=1 n=1 k=1\n{line}\n")
    read = read_problems([str(path)])
    assert len(read.cases) == len(read.errors) == 1
    assert "list.txt:2" in read.errors[0] and message in read.errors[0]


def test_a_logs_prose_is_no_problem():
    read = read_problems(["linear warmup steps=500\nactivation checkpointing=on\nrnn epoch 3\ngemm m=1 n=1 k=1"])
    assert (len(read.cases), read.errors) == (1, [])


@pytest.mark.parametrize(
    "line",
    ["layer norm rows=4 columns=8", 'ckgen check "layer_norm rows=4 columns=8"', "- layer_norm rows=4 columns=8"],
)
def test_a_line_among_other_text(line):
    assert problem_of(line) == problem_of("layer_norm rows=4 columns=8")
