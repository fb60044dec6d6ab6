"""Where onnxruntime's kernels and optimiser are careless: tails, NaN, infinities, signed zeros and long sums."""

import itertools

import numpy as np
import pytest
import scipy.special

import dy2static as ds
from dy2static.nn import functional as F
from dy2static.static import InputSpec
from support.onnx_models import exported

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run(function, *arrays):
    return exported(function, [InputSpec([None, *each.shape[1:]], each.dtype) for each in arrays])(*arrays)


def edges(dtype):
    sizes = np.array([0, 1e-30, 1e-7, 0.3, 1, 2.5, 9, 20, 80, 1e10, np.finfo(dtype).max, np.inf], dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, 100 * np.finfo(found.dtype).eps, strict=True)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_one_element(dtype):
    x, expit = edges(dtype), scipy.special.expit
    pairs = {
        F.sigmoid: expit,
        F.silu: lambda x: x * expit(x),
        (lambda x: x * (1 / (1 + ds.exp(-x)))): lambda x: x * expit(x),
        **{getattr(ds, name): getattr(np, name) for name in ("expm1", "log1p", "tanh", "trunc")},
    }
    for found, reference in zip(run(lambda x: [each(x) for each in pairs], x), pairs.values(), strict=True):
        assert_same(found, reference(x))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_two_elements(dtype):
    def both(xp, x, y):
        return x % y, x // y, xp.where(x > y, x, y), xp.where(~(x > y), x, y), xp.where(y > 0, x, 2.0)

    x, y = (each.ravel() for each in np.meshgrid(*[edges(dtype)[np.abs(edges(dtype)) != np.finfo(dtype).max]] * 2))
    for found, expected in zip(run(lambda x, y: both(ds, x, y), x, y), both(np, x, y), strict=True):
        assert_same(found, expected)


def test_sine_and_cosine_beside_their_zeros():
    x = np.concatenate([np.arange(-99, 99) * np.pi / 2 + step for step in (0, 1e-9, 0.7)] + [edges("float64")])
    found = run(lambda x: (ds.sin(x), ds.cos(x), ds.tan(x)), x)
    for each, reference in zip(found, (np.sin, np.cos, np.tan), strict=True):
        assert_same(each, reference(x))


@pytest.mark.parametrize("channels", [1, 16])
def test_max_pooling_keeps_nan_and_minus_infinity(channels):
    values = [np.nan, -np.inf, np.finfo("float32").min, 3, np.finfo("float32").max, np.inf]
    rows = np.array(list(itertools.product(values, repeat=3)), "float32")
    padded = np.pad(rows, [(0, 0), (1, 1)], constant_values=-np.inf)
    expected = np.lib.stride_tricks.sliding_window_view(padded, 3, 1).max(-1)
    (found,) = run(lambda x: F.max_pool2d(x, (1, 3), 1, (0, 1)), np.repeat(rows[:, None, None], channels, 1))
    np.testing.assert_array_equal(found[:, -1, 0], expected)


def test_log_softmax_with_infinities():
    x = np.array(list(itertools.product([-np.inf, 0, 1000, np.inf, np.nan], repeat=2)), "float32")
    np.testing.assert_allclose(run(F.log_softmax, x)[0], F.log_softmax(ds.to_tensor(x)).numpy(), 1e-6)


def test_long_sums_do_not_drift():
    x = np.full((500_000, 2), 0.1, "float32")
    for spec in (InputSpec(x.shape), InputSpec([None, 2])):
        found = exported(lambda x: (x.mean(0), x.sum(0) / 5e5, x.mean()), [spec])(x)
        np.testing.assert_allclose(np.hstack(found), 0.1, 1e-6)


def test_a_float_beyond_an_integer_dtype_converts_as_in_eager_mode():
    x = edges("float32")
    np.testing.assert_array_equal(run(lambda x: x.astype("int32"), x)[0], ds.to_tensor(x).astype("int32").numpy())
