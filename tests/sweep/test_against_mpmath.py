"""Derivatives where differences cannot measure them: in the tails, beside zeros and poles, and at extreme scales."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import dy2static as ds
from support.sweep.running import running_on

pytestmark = pytest.mark.cpu_only


def inverse(function, start):
    return lambda y: mp.findroot(lambda x: mp.log(function(x) / y), start(float(y)))


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


UNARY = {
    np.sinc: (mp.sincpi, [0, 1e-9, 0.3, 0.32, -7.25]),
    np.cbrt: (lambda x: mp.sign(x) * mp.cbrt(abs(x)), [1e-60, -8, 1e60]),
    np.arcsinh: (mp.asinh, [0, -1e-9, 3e8, -2e9, 1e100]),
    np.arccosh: (mp.acosh, [1 + 2**-40, 3, 2e9, 1e100]),
    np.tanh: (mp.tanh, [0, 1e-3, 0.99, -25]),
    special.expit: (lambda x: 1 / (1 + mp.exp(-x)), [0, 0.5, 50, -50]),
    special.erfc: (mp.erfc, [-5, 0.5, 2, 20]),
    special.erfcx: (lambda x: mp.exp(x * x) * mp.erfc(x), [-5, 0, 1.99, 2, 30, 1e8]),
    special.log_ndtr: (lambda x: mp.log(mp.ncdf(x)), [-1e9, -1e6, -40, -2.9, -2.8, 0, 5]),
    special.ndtri: (inverse(mp.ncdf, special.ndtri), [1e-100, 0.2, 1 - 2**-30]),
    special.erfcinv: (inverse(mp.erfc, special.erfcinv), [1e-100, 0.2, 1.7]),
    special.erfinv: (mp.erfinv, [0, 1e-9, -0.5, 1 - 2**-30]),
    special.gammaln: (lambda x: mp.log(abs(mp.gamma(x))), [1e-9, 1, 2, 10, 1e12, -2.25]),
    special.gamma: (mp.gamma, [1e-9, 1, 15, 120, -2.25]),
    special.psi: (mp.digamma, [1e-9, 1.4616, 10, 1e12, -30.75]),
}
BINARY = {
    np.hypot: (mp.hypot, [(0, 2), (3e-150, 4e-150), (3e150, -4e150)]),
    np.arctan2: (mp.atan2, [(0, 2), (3e-100, 4e-100), (3e100, -4e100)]),
    np.power: (mp.power, [(2, 0), (2, 1), (1, 0.5), (1e-30, 3)]),
    special.xlogy: (lambda x, y: x * mp.log(y), [(0, 2), (3, 1), (0, 1e-100)]),
    special.rel_entr: (lambda x, y: x * mp.log(x / y), [(1, 1), (1e-100, 1e100)]),
    special.betaln: (log_beta, [(1e12, 0.5), (1e-9, 3), (2, 1e16), (40, 50)]),
    special.beta: (mp.beta, [(1e8, 0.5), (2.5, -0.25), (0.5, -1.5)]),
}


def partial_derivative(function, positions):
    """Of a function of a vector's elements, by `value_and_grad` of `value_and_grad`."""
    if not positions:
        return lambda x: function(*x)
    inner = ds.value_and_grad(partial_derivative(function, positions[1:]))
    inner._cache.backend = "numpy"
    return lambda x: inner(x)[1][positions[0]]


@pytest.mark.parametrize("function", UNARY | BINARY, ids=lambda function: function.__name__)
@pytest.mark.parametrize("order", [1, 2, pytest.param(3, marks=pytest.mark.heavy)])
def test_derivatives(function, order):
    reference, points = (UNARY | BINARY)[function]
    count = 1 if function in UNARY else 2
    for positions in itertools.combinations_with_replacement(range(count), order):
        ours = partial_derivative(function, positions)
        for point in (np.array(each, float, ndmin=1) for each in points):
            with mp.workdps(150):
                sizes = [mp.mpf(abs(x) or 1) for x in point]

                def scaled(*steps, point=point, sizes=sizes):
                    return reference(*(mp.mpf(x) + size * t for x, size, t in zip(point, sizes, steps, strict=True)))

                found = mp.diff(scaled, [0] * count, [positions.count(i) for i in range(count)], h=mp.mpf(10) ** -30)
                expected = float(
                    mp.chop(found, abs(scaled(*[0] * count)) * 1e-50 + 1e-250) / mp.fprod(sizes[i] for i in positions)
                )
            if np.isfinite(expected):
                np.testing.assert_allclose(
                    ours(point), expected, 1e-9, 1e-300 if expected else 1e-15, err_msg=f"{point} {positions}"
                )


@pytest.mark.parametrize("function", UNARY | BINARY, ids=lambda function: function.__name__)
def test_values_without_scipy(function):
    """As an export or a GPU computes them."""
    reference, points = (UNARY | BINARY)[function]
    columns = np.array(points, float).reshape(len(points), -1).T
    with running_on("rules") as backend, mp.workdps(150):
        found = ds.to_static(lambda *columns: function(*columns), backend=backend, full_graph=True)(*columns)
        expected = [float(reference(*map(mp.mpf, point))) for point in columns.T]
    np.testing.assert_allclose(found, expected, rtol=2e-13, atol=2e-15 * (function is special.psi))
