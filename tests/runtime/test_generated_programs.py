"""Generated programs behave as in eager mode. benchmarks/generated_programs.py runs many more."""

import pytest
from hypothesis import Phase, given, settings

from support import program_check
from support.program_check import check
from support.program_strategy import program_from, programs

# A smaller seed does not give a smaller program, so there is nothing to shrink.
unshrunk = settings(phases=[Phase.generate])


def assert_not_different(source, executor):
    verdict = check(source, executor)
    assert verdict.kind != "different", f"{verdict.detail}\n{source}"


@settings(unshrunk, max_examples=80)
@given(programs())
def test_small_programs(source):
    assert_not_different(source, "numpy")


@settings(unshrunk, max_examples=20)
@given(programs(size=12))
def test_larger_programs(source):
    assert_not_different(source, "numpy")


@settings(unshrunk, max_examples=6)
@given(programs())
def test_programs_on_the_native_executor(source):
    assert_not_different(source, "native")


def test_few_programs_are_refused():
    kinds = [check(program_from(seed), "numpy").kind for seed in range(20)]
    assert kinds.count("equal") >= 18


@pytest.mark.parametrize(
    ("fault", "where"),
    [
        ("x = x * 1.000001", "result"),
        ("x = x.detach() + y * 0", "grad"),
        ("x = x + y * 0", "y.grad"),
        ("state.count += 1", "count"),
        ("print(1)", "output"),
        ("raise KeyError", "exception"),
    ],
)
def test_the_check_notices_a_difference(monkeypatch, fault, where):
    faulty = program_check.load(f"def main(x, y, n, state):\n    {fault}\n    return x\n")
    monkeypatch.setattr("dy2static.jit.to_static", lambda function, **options: faulty)
    verdict = check("def main(x, y, n, state):\n    return x\n", "numpy")
    assert verdict.kind == "different"
    assert where in verdict.detail
