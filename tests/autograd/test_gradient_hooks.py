"""`Tensor.register_hook` in eager mode."""

import pytest

import dy2static as ds
from support.eager import tensor


def test_hooks_see_the_whole_gradient_in_order():
    x, seen = tensor([1.0]), []
    y = x * 2
    y.register_hook(lambda grad: seen.append(grad.item()))
    y.register_hook(lambda grad: grad * 10)
    x.register_hook(lambda grad: grad + 1)
    (y * 3 + y).backward()
    assert (seen, x.grad.item()) == ([4], 81)


def test_a_leafs_hook_lasts_until_it_is_removed():
    x = tensor([1.0])
    handle = x.register_hook(lambda grad: grad * 2)
    x.set_value(ds.ones([1]))
    assert [ds.grad(x * 3, x)[0].item() for _ in range(2)] == [6, 6]
    assert (handle.remove(), handle.remove()) == (True, False)
    assert ds.grad(x * 3, x)[0].item() == 3


def test_a_hook_is_differentiated_with_the_gradient():
    x = tensor([2.0])
    y = x * x
    handle = y.register_hook(lambda grad: grad * x)
    (slope,) = ds.grad(y, x, create_graph=True)
    handle.remove()
    assert (slope.item(), ds.grad(slope, x)[0].item()) == (8, 8)


def test_misuse():
    with pytest.raises(RuntimeError, match="stop_gradient"):
        ds.ones([1]).register_hook(print)
    x = tensor()
    x.register_hook(lambda grad: grad.sum())
    with pytest.raises(ValueError, match=r"float32\[\] for a gradient that is float32\[3\]"):
        x.sum().backward()


def test_a_hook_on_what_a_recomputed_function_reads_runs_once():
    x, w, seen = tensor([3.0]), tensor([5.0]), []
    hidden = x * 1
    w.register_hook(lambda grad: grad * 2)
    hidden.register_hook(lambda grad: seen.append(grad.item()))
    (ds.autograd.recompute(lambda h: h * w, hidden) + hidden).backward()
    assert (seen, w.grad.item()) == ([6], 6)
