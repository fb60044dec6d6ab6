"""Which speculations the one driver gives up, for calls and for exports."""

import numpy as np
import pytest

import dy2static as ds
from dy2static.core.speculation import MERGE_BY_VALUE, PROMOTE_NUMBERS, ROLL_EARLY, ROLL_LOOPS
from dy2static.jit.concrete_program import CallTrace
from dy2static.ndarray.state import TRACE_ARRAYS
from dy2static.runtime import trace as trace_module
from dy2static.runtime.capture import tracing
from dy2static.runtime.capture.driver import capture
from dy2static.runtime.objects.policy import History, Policy


def captured(function, *args, policy=None, history=None):
    """The capture, and what each of its traces had ruled out."""
    tried, history = [], history or History()

    def begin(policy):
        tried.append(policy.ruled_out)
        return CallTrace(policy, history)

    return capture(function, args, {}, policy or Policy(), begin), tried


def writes_to_the_larger(a, b):
    total = 0.0
    for i in range(40):
        total += a[i % 2]
    chosen = a if total > b.sum() else b
    chosen[0] = 1.0
    return a.sum()


def names_its_step(a):
    for i in range(40):
        a = a + i
    return a, "abcdefghij"[i % 10]


def test_a_refusal_rules_out_only_what_it_blames():
    found, tried = captured(writes_to_the_larger, np.ones(2), np.ones(2))
    assert found.error is None and tried == [set(), {MERGE_BY_VALUE}]
    assert {ROLL_EARLY, ROLL_LOOPS} <= found.trace.guards.relied_on
    assert found.policy.ruled_out == {MERGE_BY_VALUE}


def test_only_what_the_trace_relied_on_is_suspected():
    found, tried = captured(names_its_step, np.ones(2))
    assert found.error is None and tried == [set(), {ROLL_EARLY}]


def test_suspects_are_cleared_if_the_refusal_stays():
    def opens_a_file(a):
        return names_its_step(a), open("nothing")

    found, tried = captured(opens_a_file, np.ones(2))
    assert type(found.error) is ds.ConversionError and "open" in found.error.problem
    assert {ROLL_EARLY} in tried and not found.policy.ruled_out


def test_a_required_speculation_is_never_given_up():
    def letter(x, position):
        return x, "abc"[position]

    history, x = History(varying_numbers={"arg1"}), ds.ones([1])
    assert captured(letter, x, 1, history=history)[0].policy.ruled_out == {PROMOTE_NUMBERS}
    found, tried = captured(letter, x, 1, history=history, policy=Policy(required=frozenset([PROMOTE_NUMBERS])))
    assert type(found.error) is ds.ConversionError and tried == [set()]


def test_the_claim_of_a_front_is_made_again_at_each_capture():
    found, tried = captured(lambda: float(np.ones(2).sum()) * ds.ones([2]))
    assert found.error is None and tried == [set(), {TRACE_ARRAYS}] and not found.policy.ruled_out


def test_calls_and_exports_give_up_after_as_many_traces(monkeypatch, tmp_path):
    def endless(a):
        for _ in range(40):
            a = a + 1
        for _ in iter(int, 1):
            a = a + 1

    monkeypatch.setattr(trace_module, "STEP_LIMIT", 500)
    policies, run = [], tracing.FunctionTrace.run
    monkeypatch.setattr(
        tracing.FunctionTrace, "run", lambda self, *given: policies.append(self.policy) or run(self, *given)
    )
    for convert in (
        lambda: ds.to_static(endless, full_graph=True)(np.ones(2)),
        lambda: ds.jit.save(endless, tmp_path / "model", [np.ones(2)]),
    ):
        policies.clear()
        with pytest.raises(ds.ConversionError, match="Tracing has not finished"):
            convert()
        assert sum(each.allows(TRACE_ARRAYS) for each in policies) == 1
