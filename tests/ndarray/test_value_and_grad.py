"""Gradients of NumPy code, against central differences."""

import math
import pickle
import resource

import numpy as np
import pytest

import dy2static as ds
from support.numpy_table import ARRAYS
from support.plain import assert_same, function_from, has_right_gradient
from support.processes import in_child

pytestmark = pytest.mark.cpu_only

normal = np.random.default_rng(0).standard_normal

# Those that are spelt in several ops, where a guard against one case could spoil the gradient in another.
SMOOTH = """np.hypot(p, a), np.cbrt(p - 0.5), np.arcsinh(p - 0.5), np.arccosh(p + 1), np.arctanh(p), np.logaddexp(p, a)
special.gamma(p * 3), special.gamma(p - 2), special.gammaln(p * 30), special.gammaln(p - 3), special.psi(p * 30)
special.psi(p - 2), special.erfc(p * 5), special.erfinv(2 * p - 1), special.ndtri(p), special.log_ndtr(p * 9 - 5)
special.logit(p), special.xlogy(p, p), special.logsumexp(p, 0, b=p), np.corrcoef(p), np.pad(p, 2, "reflect")
np.prod(p, 1), np.cumprod(p), np.std(p, 0), np.median(p, 1), np.quantile(p, 0.3), np.sort(p), np.nanstd(p + n, 1)
np.linalg.solve(s + p.T @ p, p[0]), np.linalg.det(p[:, :3]), np.linalg.cholesky(p[:, :3] + 4 * np.eye(3))
np.linalg.norm(p, 2), np.interp(p, np.sort(w), p.ravel()[:7]), np.gradient(p)[1], np.convolve(p[0], p[1])
np.linspace(p[0], p[1], 3), np.arange(p[0, 0], 3), p[j, j], p[p > 0.5], np.fmod(p * 3, 0.7), math.asin(p[0, 0])"""


@pytest.mark.parametrize("line", SMOOTH.splitlines(), ids=lambda line: line[:24])
def test_functions(line):
    source = f"def total(p, a, n, s, w, j):\n    return sum(np.sin(part).sum() for part in ({line}))\n"
    has_right_gradient(function_from(source, "total"), *(ARRAYS[name] for name in "panswj"), backend="numpy")


def factorise(a):
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k] /= a[k, k]
            for j in range(k + 1, len(a)):
                a[i, j] -= a[i, k] * a[k, j]
            a[i, :k] += 1e-3 * a[k, :k] ** 2
    return np.sin(a).sum()


def test_through_writes_in_scalar_loops(executor):
    has_right_gradient(factorise, normal((5, 5)) + 6 * np.eye(5))


def test_it_can_be_pickled():
    restored = pickle.loads(pickle.dumps(ds.value_and_grad(np.sum)))
    assert_same(restored(np.ones(2)), (np.float64(2), np.ones(2)))


def test_only_elements_are_saved():
    """Saving the matrix for each element would take 70 GB, and for each row, 900 MB."""

    def peak_growth():
        a = normal((96, 96)) + 200 * np.eye(96)
        differentiated = ds.value_and_grad(factorise)
        differentiated._cache.backend = "native"
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        differentiated(a)
        return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024

    assert in_child(peak_growth) < 150e6


def test_through_python_floats(executor):
    def orbit(x, rate):
        total = 0.0
        for value in x.tolist():
            while total < 1 + value:
                total += math.exp(-total) * float(x[0]) * rate
        return total

    for position in (0, 1):
        has_right_gradient(orbit, np.array([0.7, 0.2, 0.9]), 0.3, position=position)


def test_the_forms_of_arguments_and_results():
    def loss(params, x, scale=1):
        return (params["w"] @ x + params["b"][0]) * scale, {"x": x * 2}

    params = {"w": np.float32([1, 2]), "b": (np.float32(3), 7.0)}
    (value, aux), (by_params, by_x) = ds.value_and_grad(loss, (0, 1), has_aux=True)(params, np.float32([5, 6]), scale=2)
    assert_same([value, aux], [np.float32(40), {"x": np.float32([10, 12])}])
    assert_same([by_params, by_x], [{"w": np.float32([10, 12]), "b": (np.float32(2), 0.0)}, np.float32([2, 4])])


def test_one_array_in_two_places_has_the_gradient_of_one():
    x = np.array([2.0, 3.0])
    assert_same(ds.value_and_grad(lambda a, b: a @ b**2)(x, x)[1], x**2)


def test_second_derivatives_and_use_inside_a_converted_function():
    def energy(x):
        return (x**4).sum()

    @ds.to_static(full_graph=True)
    def descend(x):
        for _ in range(20):
            x -= 0.01 * ds.value_and_grad(energy)(x)[1]

    x, expected = np.array([1.0, -2.0]), np.array([1.0, -2.0])
    slope = ds.value_and_grad(energy)
    assert_same(ds.value_and_grad(lambda y: slope(y)[1].sum())(x)[1], 12 * x**2)
    descend(x)
    for _ in range(20):
        expected -= 0.04 * expected**3
    assert_same(x, expected)


def test_changing_floats_compile_a_few_times_at_most():
    differentiated = ds.value_and_grad(lambda x: x * math.sin(x))
    for x in np.linspace(0, 1, 9).tolist():
        assert_same(differentiated(x), (x * math.sin(x), math.sin(x) + x * math.cos(x)))
    assert differentiated.get_traced_count() <= 3


def test_tensors():
    x = ds.to_tensor([1.0, 2.0])
    value, gradient = ds.value_and_grad(lambda y: ds.sum(y * y))(x)
    assert (value.item(), gradient.tolist(), x.grad) == (5, [2, 4], None)


@pytest.mark.parametrize(
    ("function", "argument", "words"),
    [
        (lambda x: x * 2, np.ones(2), "one float"),
        (lambda x: None, np.ones(2), "not `NoneType`"),
        (lambda x: x.sum() * 1.0, np.arange(2), "int64"),
        (lambda x: np.sort_complex(x).real.sum(), np.ones(2), "numpy.sort_complex"),
    ],
)
def test_refusals(function, argument, words):
    with pytest.raises(ds.ConversionError, match=words):
        ds.value_and_grad(function)(argument)


def test_the_functions_own_error_is_raised():
    with pytest.raises(IndexError, match="out of bounds"):
        ds.value_and_grad(lambda x, i: x[i[0]])(np.ones(2), np.array([5]))


def test_through_large_factorisations():
    def total(x, base, b):
        a = base + np.outer(b, b) * x[0] + x[1] * np.eye(len(b))
        return np.sin(np.linalg.cholesky(a)).sum() + np.linalg.solve(a + np.triu(base), b) @ b

    base = normal((40, 40))
    has_right_gradient(total, np.array([0.3, 2.0]), base @ base.T, normal(40), backend="native")
    with pytest.raises(np.linalg.LinAlgError):
        ds.value_and_grad(total)(np.array([0.0, -1e3]), base @ base.T, normal(40))


def test_discarded_infinities_do_not_spoil_the_gradient():
    def energy(x):
        distances = np.sqrt(((x[:, None] - x) ** 2).sum(-1))
        lengths = np.linalg.norm(x[:, None] - x, axis=-1).sum() + np.where(distances > 0, np.log(distances), 0).sum()
        np.fill_diagonal(distances, np.inf)
        return lengths + (1 / distances).sum() + np.nanmean(np.sqrt(x))

    has_right_gradient(energy, np.array([[0.5, -1.0], [2.0, 0.3], [-0.7, 1.5]]), backend="numpy")
