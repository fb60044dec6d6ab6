"""Custom ops and host calls on arrays, and custom ops whose functions are any Python."""

import ctypes
import functools
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dy2static as ds
from dy2static.autograd import custom_op
from dy2static.static import InputSpec

integrate, linalg, optimize = (pytest.importorskip(f"scipy.{name}") for name in ("integrate", "linalg", "optimize"))
pytestmark = pytest.mark.usefixtures("interpreter")
X = np.array([0.5, 1.0, 2.0])


def strict(function):
    return ds.to_static(function, full_graph=True)


def slopes(function, x, step=1e-6):
    steps = np.eye(np.size(x)).reshape(-1, *np.shape(x)) * step
    return np.reshape([(function(x + each) - function(x - each)) / (2 * step) for each in steps], np.shape(x))


def assert_gradient(function, x):
    value, gradient = ds.value_and_grad(function)(x)
    assert_allclose(value, function(x))
    assert_allclose(gradient, slopes(function, x), rtol=1e-5, atol=1e-8)


def has_host_op(function):
    return any(each.type == "host" for each in function.main_program.body.walk())


def cubic_root(calls=None, foreign_vjp=False):
    """A new op each time, so that nothing is known of its result."""
    calls = [] if calls is None else calls

    @custom_op
    def root(a):
        calls.append(np.array(a).tolist())
        found = [optimize.toms748(lambda x, c=c: x**3 + c * x - 1, 0, 2, xtol=1e-14) for c in np.ravel(np.array(a))]
        return np.reshape(found, np.shape(a))

    @root.vjp
    def root_vjp(grad, a, out):
        slope = 3 * out**2 + a
        return (
            -linalg.funm(np.diag(np.array(slope)), np.reciprocal) @ np.array(grad * out)
            if foreign_vjp
            else -grad * out / slope
        )

    return root


@custom_op
def clipped(x, *, limit=1.0):
    while np.max(np.abs(x)) > 100:
        x = x / 2
    return x


@clipped.vjp
def clipped_vjp(grad, limit):
    size = np.sqrt(np.sum(grad**2))
    return grad * limit / size if size > limit else grad


@pytest.mark.parametrize("x", [X, X.astype("float32"), np.array(2.0), np.float32(2), 300.0])
def test_an_op_gives_the_kind_of_value_that_its_function_does(x):
    converted = strict(lambda x: clipped(x))
    found, expected = converted(x), clipped(x)
    assert (type(found), np.result_type(found)) == (type(expected), np.result_type(expected))
    assert_allclose(found, expected)
    assert not has_host_op(converted)


def test_functions_that_branch_are_compiled():
    gradient = ds.value_and_grad(lambda x, k: np.sum(clipped(x, limit=2.0) * k))
    assert_allclose(gradient(X, X / 10)[1], X / 10)
    assert_allclose(gradient(X, X * 10)[1], 2 * X / np.linalg.norm(X))
    assert not has_host_op(gradient)


@pytest.mark.parametrize("foreign_vjp", [False, True])
def test_a_solver_is_called_once_for_each_use(executor, foreign_vjp):
    def loss(root, a):
        for _ in range(2):
            a = root(a * 2)
        return np.sum(root(a[:2])) if a[0] > 0.5 else np.sum(root(a[:1]))

    found, expected = [], []
    root, reference = cubic_root(found, foreign_vjp), cubic_root(expected)
    gradient = ds.value_and_grad(lambda a: loss(root, a))
    for a in (X, X / 10, X):
        value, slope = gradient(a)
        assert_allclose(value, loss(reference, a))
        assert_allclose(slope, slopes(lambda a: loss(cubic_root(), a), a), rtol=1e-5, atol=1e-8)
    assert_allclose(np.concatenate(found), np.concatenate(expected))


def test_a_solver_in_a_compiled_loop():
    root = cubic_root()

    def loss(a):
        while np.sum(a) > 1.6:
            a = root(a) * a
        return np.sum(a**2)

    assert_gradient(loss, X * 3)


def test_the_result_may_have_any_shape_and_kind():
    solve = custom_op(lambda a, b: linalg.lu_solve(linalg.lu_factor(a), b))
    area = custom_op(lambda end: integrate.quad(lambda t: np.exp(-t * t), 0, end)[0])
    area.vjp(lambda grad, end: grad * np.exp(-end * end))

    @solve.vjp
    def solve_vjp(grad, a, out):
        adjoint = solve(a.T, grad)
        return -np.outer(adjoint, out), adjoint

    def loss(a):
        first, _, last = solve(a, a[0] + X)
        return area(first) * area(float(last))

    assert_gradient(loss, np.eye(3) * 2 + np.outer(X, X[::-1]) / 5)
    assert type(strict(lambda x: area(x[0]))(X)) is float


def test_a_ufunc_a_partial_and_a_solver_with_a_callback(capfd):
    cube_root = custom_op(np.cbrt)
    cube_root.vjp(lambda grad, out: grad / (3 * out**2))
    root = custom_op(functools.partial(lambda n, a: optimize.fsolve(lambda x: x**n - a, np.ones(3), xtol=1e-12), 3))
    root.vjp(lambda grad, out: grad / (3 * out**2))
    assert_gradient(lambda a: np.sum(cube_root(a) * root(a)), X)
    assert capfd.readouterr().err == ""


def test_a_size_that_depends_on_the_data():
    calls = []
    distinct = custom_op(lambda x: calls.append(1) or np.array(sorted(set(x.tolist()))))
    converted = strict(lambda x: distinct(x) * 2)
    for x in (X, np.ones(3), np.array([1.0, 1.0, 2.0]), np.ones(5), np.arange(7.0), np.arange(9.0)):
        assert_allclose(converted(x), np.unique(x) * 2)
    assert len(calls) == 6


def test_a_c_function_that_writes_to_its_operand_and_a_workspace():
    memmove, workspace = ctypes.memmove, np.zeros(3)

    @custom_op
    def doubled(x):
        x *= 2
        memmove(workspace.ctypes.data, x.ctypes.data, x.nbytes)
        return workspace

    doubled.vjp(lambda grad: grad * 2)
    assert_gradient(lambda x: np.sum(doubled(x) * doubled(x * x) * x), X.copy())


def test_second_derivatives_pass_through_the_vjp():
    root = cubic_root()

    def first(a):
        return np.sum(ds.value_and_grad(lambda a: np.sum(root(a) ** 2))(a)[1] * X)

    assert_gradient(first, X)
    root = cubic_root(foreign_vjp=True)
    with pytest.raises(ds.ConversionError, match="the VJP of `root`, which runs in Python"):
        ds.value_and_grad(first)(X)


def test_after_an_effect_the_type_must_be_known():
    def step(op, u):
        u += 1
        return op(u)

    def median(u):
        return np.array(sorted(set(u.tolist()))[1:2])

    with pytest.raises(ds.ConversionError, match=r"(?s)`median` runs in Python.*returns="):
        strict(step)(custom_op(median), X.copy())
    assert strict(step)(custom_op(median, returns=InputSpec([1], "float64")), X.copy()) == 2
    with pytest.raises(TypeError, match=r"median returned float64\[1\], but `returns` says"):
        strict(step)(custom_op(median, returns=float), X.copy())
    op, u = custom_op(median), X.copy()
    assert step(op, u) == 2
    assert strict(step)(op, u) == 3
    assert_allclose(u, X + 2)


def test_a_result_that_changes_its_rank_in_one_call_is_named():
    op = custom_op(lambda x: np.zeros([1] * len(set(x.tolist()))))
    with pytest.raises(TypeError, match="but the program was made for"):
        strict(lambda x: op(x).sum() + op(x * 0).sum())(X)


def test_an_error_of_the_solver_reaches_the_handler():
    root = cubic_root(calls := [])

    def guarded(a):
        try:
            return root(a)
        except ValueError:
            return a

    assert_allclose(strict(guarded)(-9 * X), -9 * X)
    assert len(calls) == 1


STATE, BUFFER = types.SimpleNamespace(k=1.0, log=[]), np.ones(3)


def _foreign(x):
    return np.array(sorted(set(x.tolist())))


def _by_closure(x, change):
    op = custom_op(lambda y: change(y * x))
    op.vjp(lambda grad: grad)
    return op(X)


def _by_attribute(op, x):
    STATE.k = x[0]
    return op(X)


def _by_buffer(op, x):
    BUFFER[:] = x
    return op(X)


@pytest.mark.parametrize("change", [np.sin, _foreign])
@pytest.mark.parametrize("route", ["closure", "attribute", "buffer", "keyword", "list"])
def test_a_gradient_is_never_lost_beside_the_operands(route, change):
    spec = None if change is np.sin else X
    forward, use = {
        "closure": (np.sin, lambda op, x: _by_closure(x, change)),
        "attribute": (lambda y: change(y * STATE.k), _by_attribute),
        "buffer": (lambda y: change(y * BUFFER), _by_buffer),
        "keyword": (lambda y, *, k: change(y * k), lambda op, x: op(X, k=x)),
        "list": (lambda y: change(y[0]), lambda op, x: op([x])),
    }[route]
    op = custom_op(lambda y: y) if route == "closure" else custom_op(forward, returns=spec)
    op.vjp(lambda grad: grad)
    with pytest.raises(ds.ConversionError, match="reads besides its operands"):
        ds.value_and_grad(lambda x: np.sum(use(op, x)))(X)


def test_a_host_call_does_not_lose_a_gradient_through_an_attribute():
    def loss(x):
        STATE.k = x[0]
        return ds.jit.host_call(lambda: STATE.k, returns=float)

    with pytest.raises(ds.ConversionError, match="host_call"):
        ds.value_and_grad(loss)(X)


def test_a_foreign_op_without_a_vjp_has_no_gradient():
    op = custom_op(_foreign)
    with pytest.raises(ds.ConversionError, match=r"@_foreign\.vjp"):
        ds.value_and_grad(lambda x: np.sum(op(x)))(X)


def test_a_vjp_with_effects_runs_when_the_gradient_is_taken():
    seen, op = [], custom_op(lambda x: x * 2)
    op.vjp(lambda grad: seen.append(grad.tolist()) or grad * 2)
    gradient = ds.value_and_grad(lambda x: np.sum(op(x) * X))
    for _ in range(2):
        assert_allclose(gradient(X)[1], X * 2)
    assert seen == [X.tolist()] * 2


@pytest.mark.parametrize("convert", [lambda f: f, strict])
@pytest.mark.parametrize("foreign_vjp", [False, True])
def test_a_solver_on_tensors(convert, foreign_vjp):
    root, x = cubic_root(calls := [], foreign_vjp), ds.to_tensor(X, stop_gradient=False)
    convert(lambda a: (root(a * 2) ** 2).sum())(x).backward()
    assert calls == [(X * 2).tolist()]
    assert_allclose(x.grad, slopes(lambda a: np.sum(root(a * 2) ** 2), X), rtol=1e-5)


@pytest.mark.parametrize("convert", [lambda f: f, strict])
def test_an_op_on_tensors_that_branches_and_counts(convert):
    state = types.SimpleNamespace(calls=0)

    @custom_op
    def folded(x, scale):
        state.calls += 1
        return x * scale if x.sum() > 0 else -x

    folded.vjp(lambda grad, x, scale: (grad * scale if x.sum() > 0 else -grad, None))
    function = convert(lambda x: folded(x, 3.0))
    for sign, slope in ((1, 3), (-1, -1)):
        x = ds.to_tensor(sign * X, stop_gradient=False)
        assert ds.grad(function(x).sum(), x)[0].tolist() == [slope] * 3
    assert state.calls == 2


@pytest.mark.parametrize("convert", [lambda f: f, strict])
def test_an_op_may_not_read_a_parameter(convert):
    weight = ds.to_tensor(X, stop_gradient=False)
    op = custom_op(lambda x: x * weight)
    op.vjp(lambda grad: grad * weight)
    with pytest.raises((TypeError, ds.ConversionError), match="operand"):
        convert(lambda x: op(x))(ds.to_tensor(X))


def test_an_export_holds_what_is_compiled_and_names_the_rest(tmp_path):
    ds.jit.save(lambda x: clipped(x), tmp_path / "clipped", [X])
    assert_allclose(ds.jit.load(tmp_path / "clipped")(X * 100), X * 50)
    root = cubic_root()
    for example in (X, InputSpec([3], "float64")):
        with pytest.raises(ds.ConversionError, match="custom op `root` calls Python"):
            ds.jit.save(lambda x: root(x), tmp_path / "root", [example])


@pytest.mark.parametrize(
    ("function", "returns", "kind"),
    [
        (np.sort, InputSpec([None], "float64"), np.ndarray),
        (np.median, InputSpec([], "float64"), np.float64),
        (np.median, float, float),
        (np.argmax, np.int16, np.int16),
        (np.sort, np.zeros(3, "float32"), np.ndarray),
    ],
)
def test_a_host_call_on_arrays(function, returns, kind):
    def doubled(x):
        return ds.jit.host_call(function, x, returns=returns) * 2

    for found in (doubled(X), strict(doubled)(X)):
        assert type(found) is kind
        assert_allclose(found, function(X) * 2)
