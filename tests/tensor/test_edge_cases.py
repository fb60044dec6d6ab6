"""The points at which the table of ops is never tested: ties, zeros, extremes and empty tensors."""

import math

import numpy as np
import pytest

import dy2static as ds
from dy2static.static import InputSpec

T = ds.to_tensor
NAN, INF = math.nan, math.inf


def gradients(function, *rows):
    inputs = [T(row, "float64", stop_gradient=False) for row in rows]
    return [each.numpy() for each in ds.grad(function(*inputs), inputs)]


@pytest.mark.parametrize(
    ("function", "rows", "expected"),
    [
        (ds.amax, [[1, 3, 3]], [[0, 0.5, 0.5]]),
        (ds.max, [[1, NAN]], [[NAN, NAN]]),
        (ds.maximum, [[1, 2, NAN], [1, 3, 1]], [[0.5, 0, 0], [0.5, 1, 0]]),
        (lambda x: x.clip(1, 3), [[0, 1, 3, 4]], [[0, 1, 1, 0]]),
        (ds.prod, [[2, 0, 3]], [[0, 6, 0]]),
        (lambda x: x.cumprod(0), [[2, 0, 3, 0, 4]], [[1, 8, 0, 0, 0]]),
        (ds.norm, [[0, 0]], [[0, 0]]),
        (lambda x: x.norm(3), [[0, 0]], [[0, 0]]),
        (lambda x: x.norm(INF), [[-1, 1, 0.5]], [[-0.5, 0.5, 0]]),
        (ds.std, [[2, 2, 2]], [[0, 0, 0]]),
        (ds.logsumexp, [[-INF, -INF]], [[0, 0]]),
        (lambda x: x.norm("nuc"), [[[2, 0], [0, 2]]], [[[1, 0], [0, 1]]]),
        (lambda x: ds.sinh(x) + ds.cosh(x) + ds.atan(x), [[0]], [[2]]),
        (ds.nan_to_num, [[NAN, INF, 1]], [[0, 0, 1]]),
        (lambda x, y: x.put_along_axis(T([0, 0]), y, 0, "amax"), [[2, 1], [2, 2]], [[1 / 3, 1], [1 / 3, 1 / 3]]),
        (ds.linalg.cholesky, [[[4, 2], [2, 5]]], [[[0.1875, 0.125], [0.125, 0.25]]]),
    ],
)
def test_gradients_at_ties_and_zeros(function, rows, expected):
    for found, wanted in zip(gradients(function, *rows), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-12)


@pytest.mark.parametrize("name", ["tan", "asin", "acos", "atan", "sinh", "cosh", "expm1", "log1p", "log2", "trunc"])
def test_accuracy_over_the_whole_range(name):
    magnitudes = np.float32([0, 1e-30, 1e-4, 0.5, 1 - 2**-24, 1, 1.5707, 8, 89.2, 1e30, INF, NAN])
    x = np.concatenate([magnitudes, -magnitudes])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype("float64")).astype("float32")
    found = getattr(ds, name)(T(x)).numpy()
    np.testing.assert_allclose(found, expected, rtol=6e-7, strict=True)
    np.testing.assert_array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


def test_one_program_for_every_length(executor):
    def function(x):
        return (
            *(x.prod(), x.cumprod(0), ds.searchsorted(x.sort(), T([-1.0, 1.0, NAN]), right=True), x.roll(-7)),
            *(*x.unique(True, True, True), x.abs().long().bincount(), x.repeat_interleave(x.abs().long()), x.diag(-1)),
        )

    converted = ds.to_static(function, [InputSpec([None])], full_graph=True)
    for length in (0, 1, 2, 3, 4, 5, 8, 17):
        x = np.random.default_rng(length).choice(np.float32([-2, -1, 0.5, 1, 2]), length)
        counts = np.abs(x).astype("int64")
        expected = [x.prod(), x.cumprod(), np.searchsorted(np.sort(x), [-1, 1, NAN], "right"), np.roll(x, -7)]
        expected += [*np.unique(x, True, True, True), np.bincount(counts), x.repeat(counts), np.diag(x, -1)]
        for run in (function, converted):
            for found, wanted in zip(run(T(x)), expected, strict=True):
                np.testing.assert_array_equal(found.numpy(), wanted, strict=True)


def test_solvers_on_any_size_with_pivoting(executor):
    def function(a, b):
        return ds.linalg.solve(a, b), ds.linalg.inv(a), ds.linalg.cholesky(a @ a.mT), b.norm(-2, [1, 2])

    converted = ds.to_static(function, [InputSpec([None] * 3, "float64")] * 2, full_graph=True)
    for size in (2, 3, 12):
        rng = np.random.default_rng(size)
        a, b = rng.normal(size=(2, size, size)) * (1 - np.eye(size)), rng.normal(size=(1, size, 5))
        expected = np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.cholesky(a @ a.mT), np.linalg.norm(b, -2, (1, 2))
        for found, wanted in zip(converted(T(a), T(b)), expected, strict=True):
            np.testing.assert_allclose(found.numpy(), wanted, rtol=1e-8, atol=1e-10, strict=True)
    for run in (function, converted):
        with pytest.raises(ValueError, match="the matrix is singular"):
            run(ds.ones([1, 2, 2], "float64"), ds.ones([1, 2, 2], "float64"))


def test_a_matrix_that_is_not_positive_definite():
    with pytest.raises(ValueError, match="cholesky: the matrix is not positive definite"):
        ds.linalg.cholesky(T([[1.0, 2.0], [2.0, 1.0]]))


@pytest.mark.parametrize("shape", [(1, 4), (3, 3), (4, 4), (9, 5), (24, 24)])
def test_nuclear_norm_of_an_ill_conditioned_matrix(shape):
    u, values, v = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    values = np.geomspace(1, 1e-9, len(values))
    np.testing.assert_allclose(T(u * values @ v).norm("nuc").item(), values.sum(), rtol=1e-12)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,kj", [(2, 3), (4, 3)]),
        ("bA", [(2, 3)]),
        ("ij,ij->", [(2, 3), (1, 3)]),
        ("iij,jk,kl->li", [(2, 2, 3), (3, 4), (4, 1)]),
        ("a...b,...b->...a", [(2, 1, 3, 4), (5, 1, 4)]),
        ("i,j,->ji", [(2,), (3,), ()]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [np.random.default_rng(seed).integers(-3, 4, shape) for seed, shape in enumerate(shapes)]
    found = ds.einsum(equation, *map(T, arrays)).numpy()
    np.testing.assert_array_equal(found, np.einsum(equation, *arrays), strict=True)


@pytest.mark.parametrize(
    "index",
    [True, False, (0, True), (True, ..., [1, 0]), (..., np.array(1)), np.uint16([1]), [[]], (False, 1)],
    ids=repr,
)
def test_rare_indices(index):
    array = np.arange(6.0).reshape(2, 3)
    tensor = T(array)
    np.testing.assert_array_equal(tensor[index].numpy(), array[index], strict=True)
    tensor[index] = array[index] = -1
    np.testing.assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_shifts_past_the_width(dtype):
    x, places = np.array([[-128], [-3], [0], [5], [127]]).astype(dtype), np.array([0, 1, 7, 8, 63, 64], dtype)
    np.testing.assert_array_equal((T(x) << T(places)).numpy(), x << places, strict=True)
    np.testing.assert_array_equal((T(x) >> T(places)).numpy(), x >> places, strict=True)


def test_statistics_of_float16_do_not_overflow():
    x = ds.full([70_000], 300, "float16")
    assert (x.mean().item(), x.std().item(), x[:4].norm().item()) == (300, 0, 600)


def test_draws_follow_their_distributions():
    ds.seed(0)
    weights, count = T([1.0, 0.0, 2.0, 5.0]), 20_000
    pairs = ds.multinomial(weights.expand([count, 4]), 2).numpy()
    assert (pairs[:, 0] != pairs[:, 1]).all()
    for draws, expected in [
        (ds.multinomial(weights, count, True).numpy(), [1 / 8, 0, 2 / 8, 5 / 8]),
        (pairs[:, 0], [1 / 8, 0, 2 / 8, 5 / 8]),
        (pairs[pairs[:, 0] == 3, 1], [1 / 3, 0, 2 / 3]),
        (ds.bernoulli(ds.full([count], 0.25)).long().numpy(), [0.75, 0.25]),
    ]:
        np.testing.assert_allclose(np.bincount(draws) / len(draws), expected, rtol=0.06)
    order = ds.randperm(50).tolist()
    assert order != sorted(order) == list(range(50))


def test_a_seed_of_its_own_leaves_the_generator_alone():
    before = ds.get_rng_state()
    assert ds.uniform([3], seed=7).tolist() == ds.uniform([3], seed=7).tolist() != ds.uniform([3], seed=8).tolist()
    assert ds.get_rng_state()[0].tolist() == before[0].tolist()
