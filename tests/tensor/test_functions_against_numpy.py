"""Each tensor function beside the NumPy expression that it should equal."""

import math
import operator

import numpy as np
import pytest

import dy2static as ds

X = np.random.default_rng(0).normal(size=(2, 3, 4))
SPECIAL = np.array([-np.inf, -2.5, -0.5, -0.0, 0.0, 0.5, 1.5, 3.0, np.inf, np.nan])


def assert_equals(tensor, expected):
    np.testing.assert_allclose(tensor.numpy(), np.asarray(expected), rtol=1e-12, strict=True)


UNARY = {
    **{name: getattr(np, name) for name in ("abs", "sign", "square", "floor", "ceil", "round", "reciprocal")},
    **{name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "isnan", "isinf", "isfinite")},
    "neg": np.negative,
    "logical_not": np.logical_not,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf),
}


@pytest.mark.parametrize("name", UNARY)
def test_unary_functions_on_special_values(name):
    with np.errstate(all="ignore"):
        expected = UNARY[name](SPECIAL)
    found = getattr(ds, name)(ds.to_tensor(SPECIAL))
    assert_equals(found, expected)
    assert (np.signbit(found.numpy()) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq", "ne"]
)
def test_operators_on_every_pair_of_special_values(name):
    function, column = getattr(operator, name), SPECIAL[:, None]
    with np.errstate(all="ignore"):
        assert_equals(function(ds.to_tensor(column), ds.to_tensor(SPECIAL)), function(column, SPECIAL))
        assert_equals(function(column, ds.to_tensor(SPECIAL)), function(column, SPECIAL))
        assert_equals(function(2, ds.to_tensor(SPECIAL)), function(2, SPECIAL))


@pytest.mark.parametrize("name", ["floordiv", "mod", "and_", "or_", "xor"])
def test_integer_operators_with_either_sign(name):
    function, x, y = getattr(operator, name), np.arange(-7, 8)[:, None], np.array([-3, -1, 2, 5])
    assert_equals(function(ds.to_tensor(x), ds.to_tensor(y)), function(x, y))


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("axis", [None, 1, -1, (0, 2)])
def test_reductions(axis, keepdim):
    x, ours, theirs = ds.to_tensor(X), {"axis": axis, "keepdim": keepdim}, {"axis": axis, "keepdims": keepdim}
    for name in ["sum", "mean", "max", "min", *([] if isinstance(axis, tuple) else ["argmax", "argmin"])]:
        assert_equals(getattr(x, name)(**ours), getattr(X, name)(**theirs))
    assert_equals(x.var(**ours), X.var(ddof=1, **theirs))
    assert_equals(x.std(unbiased=False, **ours), X.std(**theirs))
    assert_equals((x > 0).all(**ours), (X > 0).all(**theirs))
    assert_equals((x > 1).any(**ours), (X > 1).any(**theirs))
    assert_equals((x + 1000).logsumexp(**ours), np.log(np.exp(X).sum(**theirs)) + 1000)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x.cumsum(), X.cumsum()),
        (lambda x: x.cumsum(1), X.cumsum(1)),
        (lambda x: x[0, 0, 0].cumsum(0), X[0, 0, 0]),
        (lambda x: x.sort(1), np.sort(X, 1)),
        (lambda x: x[0, 0, 0].sort(), X[0, 0, 0]),
        (lambda x: x.round().argsort(descending=True), np.argsort(-X.round(), kind="stable")),
        (lambda x: x.topk(2, 1, largest=False)[0], np.sort(X, 1)[:, :2]),
        (lambda x: x.topk(2)[1], np.argsort(-X)[..., :2]),
        (lambda x: x.clip(-0.5, 1), X.clip(-0.5, 1)),
        (lambda x: x.reshape([0, -1]), X.reshape(2, 12)),
        (lambda x: x.reshape(4, 6), X.reshape(4, 6)),
        (lambda x: x.flatten(1), X.reshape(2, 12)),
        (lambda x: x.unsqueeze([0, -1]), X[None, ..., None]),
        (lambda x: x[:1].squeeze([0, 1]), X[0]),
        (lambda x: x.T, X.T),
        (lambda x: x.transpose([1, 2, 0]), X.transpose(1, 2, 0)),
        (lambda x: x.transpose(1, -1), X.swapaxes(1, -1)),
        (lambda x: x[0].transpose(0, 1), X[0].T),
        (lambda x: x.flip([0, 2]), X[::-1, :, ::-1]),
        (lambda x: x.flip([]), X),
        (lambda x: x[:, :1].expand([5, -1, 2, 4]), np.broadcast_to(X[:, :1], (5, 2, 2, 4))),
        (lambda x: ds.concat([x, x[:, :1]], 1), np.concatenate([X, X[:, :1]], 1)),
        (lambda x: ds.stack([x, -x], -1), np.stack([X, -X], -1)),
        (lambda x: x.split([1, -1, 1], 2)[1], X[..., 1:3]),
        (lambda x: x.gather(ds.to_tensor([2, 0]), 1), X[:, [2, 0]]),
        (lambda x: ds.nonzero(x > 0), np.argwhere(X > 0)),
        (lambda x: ds.matmul(x, x, transpose_x=True), X.swapaxes(1, 2) @ X),
        (lambda x: x @ X[0, 0], X @ X[0, 0]),
        (lambda x: X[0, :, 0] @ x, X[0, :, 0] @ X),
        (lambda x: ds.dot(x[0], x[1]), (X[0] * X[1]).sum(1)),
        (lambda x: ds.arange(5, -2, -3), np.arange(5, -2, -3)),
        (lambda x: ds.arange(0, 1, 0.3, "float64"), np.arange(0, 1, 0.3)),
        (lambda x: ds.eye(2, 3, "float64"), np.eye(2, 3)),
    ],
)
def test_function(function, expected):
    assert_equals(function(ds.to_tensor(X)), expected)
