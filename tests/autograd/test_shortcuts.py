"""The short ways of eager mode give what the long ones give."""

import numpy as np
import pytest

import dy2static as ds
from dy2static.core.eager import handler, shortcuts
from dy2static.executor import places
from dy2static.nn import functional as F
from support.tables import TABLE, assert_same, derivatives

pytestmark = pytest.mark.cpu_only


@pytest.fixture
def list_after(monkeypatch):
    """Forgets every list, and sets how many uses come before a new one."""
    monkeypatch.setattr(places.state, "is_simple", True)

    def restart(uses):
        monkeypatch.setattr(shortcuts, "USES_BEFORE_LISTING", uses)
        monkeypatch.setattr(handler, "_signatures", {})

    return restart


def count_lists():
    known = [each.shortcuts.known for each in handler._signatures.values() if each.shortcuts]
    return sum(type(calls) is shortcuts._Calls for each in known for calls in each.values())


def test_lists_change_no_bit_of_any_op_or_gradient(list_after):
    def everything():
        for entry in TABLE:

            def function(*inputs, entry=entry):
                ds.seed(0)
                results = entry.function(*inputs)
                return list(results) if isinstance(results, (list, tuple)) else [results]

            yield derivatives(ds, function, entry.arrays(), 1)
            with ds.no_grad():
                yield derivatives(ds, function, entry.arrays(), 0)

    list_after(10**9)
    expected = list(everything())
    assert count_lists() == 0
    list_after(0)
    for number, (found, wanted) in enumerate(zip(everything(), expected, strict=True)):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair, TABLE[number // 2].name, rtol=0, atol=0)
    assert count_lists() > 200


def test_a_list_still_raises_for_bad_values(list_after):
    list_after(0)
    scores = ds.to_tensor([[1.0, 2.0], [3.0, 5.0]])
    assert F.cross_entropy(scores, ds.to_tensor([0, 1])).item() == pytest.approx(np.log1p(np.exp([1, -2])).mean())
    with pytest.raises((IndexError, ValueError), match="7"):
        F.cross_entropy(scores, ds.to_tensor([0, 7]))


def test_a_list_tells_zeros_of_either_sign_apart(list_after):
    list_after(0)
    x = ds.ones([2])
    assert [np.signbit(ds.full_like(x, zero).numpy()).all() for zero in (0.0, -0.0, 0.0)] == [False, True, False]


def test_writing_to_a_lent_result_does_not_reach_the_list(list_after):
    list_after(0)
    x = ds.ones([2])
    np.from_dlpack(ds.zeros_like(x))[:] = 7
    places.state.is_simple = True
    assert ds.zeros_like(x).tolist() == [0, 0]


def test_gradients_straight_from_a_converted_loss():
    loss = ds.jit.to_static(lambda a, b, unused: (a * a * b).sum(), backend="numpy", full_graph=True)
    a, b, c = (ds.to_tensor([1.0 + i, 2.0], stop_gradient=False) for i in range(3))
    assert [each.tolist() for each in ds.grad(loss(a, b, c), [b, a])] == [[1, 4], [4, 8]]
    assert ds.grad(loss(a, a, c), [a])[0].tolist() == [3, 12]
    assert ds.grad(loss(a, a * 2, c), [a])[0].tolist() == [6, 24]
    assert ds.grad(loss(a, b, c), [a, c], allow_unused=True)[1] is None
    with pytest.raises(ValueError, match="allow_unused"):
        ds.grad(loss(a, b, c), [a, c])
    a.register_hook(lambda gradient: gradient * 10)
    assert ds.grad(loss(a, b, c), [a])[0].tolist() == [40, 80]
