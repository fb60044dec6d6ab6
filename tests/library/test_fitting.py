"""Splines and polynomials: objects that change, and coefficients that are dropped."""

import numpy as np
import pytest
from numpy.polynomial import polynomial
from scipy import interpolate, stats

import dy2static as ds
from support.plain import assert_same

pytestmark = pytest.mark.cpu_only

X = np.arange(4.0)


def with_an_attribute_set(y):
    spline = interpolate.CubicSpline(X, y)
    spline.extrapolate = False
    return spline(9.0)


def with_samples_written_later(y):
    lookup = interpolate.interp1d(X, own := y.copy(), copy=False, assume_sorted=True)
    own[1] = 7
    return lookup(1.5)


def with_a_mean_written_later(y):
    normal = stats.multivariate_normal(mean := y * 2)
    mean[0] = 3
    return normal.logpdf(y)


@pytest.mark.parametrize("function", [with_an_attribute_set, with_samples_written_later, with_a_mean_written_later])
def test_a_change_to_an_object_is_not_lost(function):
    with pytest.warns(UserWarning, match="eagerly"):
        assert_same(ds.to_static(function)(np.cos(X)), function(np.cos(X)))


def test_a_coefficient_that_is_dropped_has_the_gradient_nan():
    product = ds.value_and_grad(lambda c: polynomial.polyval(0.5, polynomial.polymul(c, [1, 2])))
    np.testing.assert_allclose(product(np.array([1.0, 2, 3]))[1], [2, 1, 0.5])
    np.testing.assert_allclose(product(np.array([1.0, 2, 0]))[1], [2, 1, np.nan])
    assert np.isnan(ds.value_and_grad(lambda c: polynomial.polyint(c).sum())(np.zeros(1))[1])
