"""Generated programs have the undecorated function's effects, in order. benchmarks/generated_programs.py runs more."""

import pytest

from support import effect_programs
from support.effect_programs import check, program_from


@pytest.mark.parametrize(("backend", "seeds"), [("numpy", range(40)), ("native", range(40, 43))])
def test_programs_with_effects(backend, seeds):
    verdicts = {source: check(source, backend) for source in map(program_from, seeds)}
    assert not [f"{verdict.detail}\n{source}" for source, verdict in verdicts.items() if verdict.kind == "different"]
    assert sum(verdict.kind == "refused" for verdict in verdicts.values()) <= len(seeds) // 10


@pytest.mark.parametrize(
    ("fault", "where"),
    [
        ("host_call(look); a[0] = 9; print(1)", "memory"),
        ("a[0] = 9; print(1); host_call(look)", "look became"),
        ("a[0] = 9; host_call(look); print(1); state.rng.random()", "rng"),
        ("a[0] = 9; host_call(look); print(1); raise Stop", "error"),
    ],
)
def test_the_check_notices_a_difference(monkeypatch, fault, where):
    heading = "def main(a, b, x, n, state):\n    "
    monkeypatch.setattr("dy2static.to_static", lambda function, **options: effect_programs.load(heading + fault))
    verdict = check(heading + "a[0] = 9; host_call(look); print(1)", "numpy")
    assert verdict.kind == "different"
    assert where in verdict.detail
