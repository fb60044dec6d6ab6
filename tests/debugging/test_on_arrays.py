"""The tools on plain NumPy code."""

import collections

import numpy as np
import pytest

import dy2static as ds
from dy2static.core.tracer import is_tracing
from support.eager import strict

pytestmark = pytest.mark.cpu_only


@pytest.fixture(autouse=True)
def _interpreter(monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")


@ds.jit.not_to_static
def either(eager, converted):
    """Stands for a bug in the converter."""
    return converted if is_tracing() else eager


def relax(u, rng, tolerance):
    steps = 0
    u[0] = rng.random()
    while np.abs(change := (u[2:] + u[:-2]) / 2 - u[1:-1]).max() > tolerance:
        u[1:-1] += change
        steps += 1
    return u[::2], steps


def test_a_function_that_writes_to_a_view_and_draws(executor):
    grid, rng = np.zeros((6, 2)), np.random.default_rng(0)
    steps = relax(np.zeros(6), np.random.default_rng(0), 1e-3)[1]
    f, args = strict(relax, backend=executor), (grid[:, 1], rng, 1e-3)

    result = ds.jit.check(f, *args)
    assert result and result.compared == {"output": ["result[0]", "result[1]"], "gradient": [], "state": ["u", "rng"]}
    assert "graph" in [each.kind for each in ds.jit.explain(f, *args).conditions if each.code.startswith("while")]
    kernels = ds.jit.profile(f, *args, repeat=1).kernels
    assert sum(each.runs for each in kernels if "reduce_max" in each.kernel.ops) == steps + 1
    assert not grid.any() and rng.random() == np.random.default_rng(0).random()


def test_loops_over_elements_are_timed_whole():
    def sweep(a, n):
        for i in range(1, n[0]):
            for j in range(i):
                a[i, j] = a[i - 1, j] * 0.5 + np.sin(a[i, j])

    found = ds.jit.profile(strict(sweep, backend="native"), np.ones((12, 12)), np.array([12]), repeat=1)
    assert [each.runs for each in found.kernels if each.kernel.ops == ("loop over scalars",)] == [1]
    assert max(each.runs for each in found.kernels) < 12
    assert found.lines[0].at.line == sweep.__code__.co_firstlineno + 3


def test_a_wrong_write_or_result_is_named():
    def f(a, wrong_write):
        a[1, 0] = either(1.0, 2.0 if wrong_write else 1.0)
        return a.sum(axis=1)[0] if wrong_write else either(a.sum(), float(a.sum()))

    (write,) = ds.jit.check(f, np.zeros((2, 2)), True).differences
    assert str(write).startswith("After the call, `a` differs in 1 of 4 elements, by up to 1: the one at [1, 0]")
    assert (write.eager.tolist(), write.converted.tolist()) == ([[0, 0], [1, 0]], [[0, 0], [2, 0]])
    assert "is np.float64(1.0) in eager mode, but 1.0 when" in str(ds.jit.check(f, np.zeros((2, 2)), False))


def test_a_recompilation_names_the_array():
    f = strict(lambda u: u * 2)
    f(np.ones(3))
    (found,) = ds.jit.explain(f, np.ones(3, "int32")).recompilations
    assert found.reason == "`u` had dtype float64 and now has dtype int32"


@pytest.mark.parametrize(
    ("u", "now"),
    [
        (np.ones((3, 2)).T, "in Fortran order"),
        (np.ones((2, 6))[:, ::2], "strided by (48, 16) bytes"),
    ],
)
def test_a_recompilation_names_how_the_array_is_stored(u, now):
    def double(u):
        u *= 2

    f = strict(double)
    f(np.ones((2, 3)))
    (found,) = ds.jit.explain(f, u).recompilations
    assert found.reason == f"`u` was in C order and is now {now}"


@pytest.mark.parametrize("f", [lambda u: (each for each in u), lambda u: iter(u), lambda u: zip(u, u, strict=True)])
def test_a_returned_iterator_is_refused_in_the_words_of_python(f):
    (found,) = ds.jit.explain(f, np.ones(3)).fallbacks
    assert found.error.problem.startswith("A generator or iterator that was made inside")


Spring = collections.namedtuple("Spring", "rest stiffness")


def energy(u, spring, flaw=0.0):
    u[0] *= 2
    stretch = np.abs(np.diff(u)) - spring.rest
    # Nothing at the point itself, so only the gradient is wrong.
    hidden = either(0.0, flaw) * (spring.stiffness - 3.0)
    return np.sum(spring.stiffness * stretch**2 + np.log(spring.rest)) + hidden, stretch


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_gradients_are_compared_with_finite_differences(dtype):
    u, spring = np.array([0.5, 0, 0, 2, -3], dtype), Spring(np.array([1e-3, 1, 2, 1], dtype), 3.0)  # With a kink.
    f = ds.value_and_grad(energy, argnums=(0, 1), has_aux=True)
    result = ds.jit.check(f, u, spring)
    assert result and result.compared["gradient"] == ["u", "spring[0]", "spring[1]"]

    true = f(u.copy(), spring)[1][1].stiffness
    (found,) = ds.jit.check(f, u, spring, flaw=0.05 * float(true)).differences
    assert (found.kind, found.name) == ("gradient", "spring[1]")
    assert (abs(found.eager), abs(found.converted)) == pytest.approx((true, 1.05 * true), rel=1e-3)
    assert u.tolist() == [0.5, 0, 0, 2, -3]


@pytest.mark.parametrize("g", [np.sign, np.sqrt])
def test_a_gradient_that_finite_differences_cannot_measure_is_named_and_not_blamed(g):
    f = ds.value_and_grad(lambda u, k: np.sum(g(u)) + k * k, argnums=(0, 1))
    result = ds.jit.check(f, np.linspace(0, 1, 30), 3.0)
    assert result and (result.compared["gradient"], result.unchecked) == (["k"], ["u"])
    assert "The gradient of `u` was not checked" in str(result)


@pytest.mark.parametrize("factor", [0.0, 0.5, -0.5])
def test_a_gradient_that_is_too_small_is_not_taken_for_a_jump(factor):
    result = ds.jit.check(ds.value_and_grad(lambda k: either(1.0, factor) * (k - 3.0)), 3.0)
    assert [each.name for each in result.differences] == ["k"] and not result.unchecked


def test_a_gradient_has_backward_kernels_and_may_be_used_inside():
    gradient = ds.value_and_grad(lambda x: np.sum(np.sin(x)))
    found = ds.jit.explain(gradient, np.ones(4))
    assert {each.phase for each in found.kernels if "cos" in each.ops} == {"backward"}
    assert ds.jit.profile(gradient, np.ones(4), repeat=1).kernels
    assert ds.jit.check(lambda x: x - 0.1 * gradient(x)[1], np.ones(4))
    assert ds.jit.check(ds.value_and_grad(lambda x: x.sin().sum()), ds.ones([4])).compared["gradient"] == ["x"]


def test_a_recompilation_that_is_about_no_one_array_blames_none():
    def add(u, v):
        u += v

    def reason(*args):
        f = strict(add)
        with np.errstate(all="ignore"):
            f(np.ones(3), np.ones(3))
        (found,) = ds.jit.explain(f, *args).recompilations
        return found.reason

    whole, about_writes = (
        np.ones(4),
        "`add` writes to an array that differs in being read-only or in overlapping another",
    )
    assert reason(whole[1:], whole[:-1]) == reason(np.frombuffer(bytes(24)), np.ones(3)) == about_writes
    with np.errstate(all="raise"):
        assert reason(np.ones(3), np.ones(3)) == "`add` is called under another `np.errstate`"
