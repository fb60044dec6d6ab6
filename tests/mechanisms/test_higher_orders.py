"""Gradients of gradients through data-dependent loops, from inside and outside."""

import numpy as np
import pytest

import dy2static as ds
from support.mechanisms import assert_close, finite_differences, leaf, weighted

F = ds.nn.functional
W = leaf(3, 3, seed=3)


def settle(x):
    while ds.max(ds.abs(x)) > 0.05:
        x = F.gelu(x @ W) * 0.3 + ds.tanh(x) * 0.3
        if ds.sum(x * x) < 0.02:
            break
    return x


def slope_of(function):
    return lambda x: ds.grad(weighted(function(x)), x, create_graph=True)[0]


def slope_inside(x):
    return ds.grad(ds.sum(settle(x) * ds.to_tensor([0.5, -2.0, 3.0])), x, create_graph=True)[0]


@pytest.mark.parametrize("inside", [False, True])
def test_second_order_matches_finite_differences(inside, executor):
    x = leaf(3)
    eager = slope_inside if inside else slope_of(settle)
    converted = (
        ds.to_static(slope_inside, full_graph=True) if inside else slope_of(ds.to_static(settle, full_graph=True))
    )
    for source, found in zip((x, W), ds.grad(weighted(converted(x)), [x, W]), strict=True):
        assert_close(found, finite_differences(lambda: weighted(eager(x)), source), 1e-6)


@pytest.mark.heavy
def test_third_order_matches_finite_differences():
    x = leaf(3)
    found = slope_of(slope_of(slope_of(ds.to_static(settle, full_graph=True))))(x)
    assert_close(found, finite_differences(lambda: weighted(slope_of(slope_of(settle))(x)), x), 1e-5)


@pytest.mark.parametrize("convert", [lambda f: f, lambda f: ds.to_static(f, full_graph=True)])
def test_jacobian_and_hessian(convert):
    def matrices(x):
        y = settle(x)
        return ds.autograd.jacobian(y, x), ds.autograd.hessian(ds.sum(y * y), x)

    x = leaf(3)
    jacobian, hessian = convert(matrices)(x)
    assert_close(jacobian, [finite_differences(lambda i=i: settle(x)[i], x) for i in range(3)], 1e-6)
    rows = [finite_differences(lambda i=i: ds.grad(ds.sum(settle(x) ** 2), x)[0][i], x) for i in range(3)]
    assert_close(hessian, rows, 1e-6)


def test_batched_and_several_inputs():
    x, y = leaf(4, 3), leaf(4, 2, seed=1)
    by_x, by_y = ds.autograd.jacobian(x @ W, (x, y), batch_axis=0)
    assert_close(by_x, np.broadcast_to(W.numpy().T, (4, 3, 3)))
    assert_close(by_y, np.zeros((4, 3, 2)))
    assert_close(ds.autograd.hessian(ds.sum(x**3, axis=1), x, 0), 6 * x.numpy()[:, None] * np.eye(3))
    with pytest.raises(ValueError, match="one number"):
        ds.autograd.hessian(x, x)


def test_jacobian_and_hessian_of_an_unknown_size():
    def matrices(x):
        y = ds.sin(x) * ds.sum(x)
        return ds.autograd.jacobian(y, x), ds.autograd.hessian(ds.sum(y * y), x)

    converted = ds.to_static(matrices, [ds.static.InputSpec([None], "float64")], full_graph=True)
    for x in (leaf(2), leaf(3)):
        assert_close(converted(x), matrices(x))
        assert_close(*(ds.grad(weighted(function(x)), x)[0] for function in (converted, matrices)))
