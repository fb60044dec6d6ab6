"""Every compiled function on awkward inputs. `make test-sweep` runs all of it, and CI a seeded part."""

import os
import random

import pytest

from dy2static.ir import ops
from dy2static.ndarray.registry import FUNCTIONS
from support.sweep import cases, running
from support.sweep.cases import CASES, Case

pytestmark = pytest.mark.cpu_only

SEED = int(os.environ.get("DY2STATIC_SWEEP_SEED", "0"))
IS_WHOLE = bool(os.environ.get("DY2STATIC_TEST_SWEEP"))


def part(backend, quick, heavy):
    """All the cases for a backend; or so many of them for `make test`, and so many more for `make test-heavy`."""
    every = [case for case in CASES if backend != "rules" or case.calls_a_library]
    chosen = every if IS_WHOLE else random.Random(f"{SEED} {backend}").sample(every, min(quick + heavy, len(every)))
    marks = [[] if IS_WHOLE or i < quick else [pytest.mark.heavy] for i in range(len(chosen))]
    return [
        pytest.param(case, backend, id=f"{backend}-{case.text[:60]}", marks=mark)
        for case, mark in zip(chosen, marks, strict=True)
    ]


@pytest.mark.parametrize(("case", "backend"), [*part("numpy", 30, 600), *part("rules", 0, 40), *part("native", 0, 30)])
def test_values(case, backend):
    assert list(running.value_faults(case, backend, SEED)) == []


@pytest.mark.parametrize(("case", "backend"), [*part("numpy", 8, 150), *part("rules", 0, 10), *part("native", 0, 12)])
def test_derivatives(case, backend):
    assert list(running.derivative_faults(case, backend, SEED)) == []


def test_a_function_joins_by_being_registered(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "newcomer", lambda x1, x2, axis=0: None)
    assert "np.newcomer(a, b)" in cases.numpy_texts()


def test_every_routine_of_the_libraries_is_in_a_table():
    assert cases.unlisted_routines() == []


def test_a_wrong_value_is_found(monkeypatch):
    monkeypatch.setattr(FUNCTIONS["fmax"], "formula", FUNCTIONS["maximum"].formula)  # It differs only for NaN.
    assert any("a NaN" in fault for fault in running.value_faults(Case("np.fmax(a, b)"), "numpy", SEED))


@pytest.mark.parametrize(
    ("formula", "order"),
    [
        (lambda x: ops.where(x.equals(0), 0, ops.sin(x)), 1),
        (lambda x: ops.where(x.equals(0), x + x * x, ops.sin(x)), 2),
    ],
)
def test_a_derivative_that_is_wrong_at_one_point_is_found(formula, order, monkeypatch):
    monkeypatch.setattr(FUNCTIONS["sin"], "formula", formula)
    found = list(running.derivative_faults(Case("np.sin(a)"), "numpy", SEED))
    assert any(f"some zeros, by value_and_grad: the derivative of order {order}" in fault for fault in found)
    assert not any(fault.startswith("ordinary") for fault in found)
