"""What `jvp`, `vjp`, `jacobian` and `hessian` take and give, and how they nest."""

import dataclasses
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize

import dy2static as ds
from support.plain import central_differences

pytestmark = pytest.mark.cpu_only

X = np.array([0.3, -0.7, 1.1])


@dataclasses.dataclass(frozen=True)
class Model:
    weights: np.ndarray
    scale: float
    steps: int
    name: str = "model"


def decayed(x, repeats=1):
    y, history = x.copy(), []
    while np.abs(y).max() > 0.2:
        y[1:] += 0.1 * np.sin(y[:-1])
        y *= 0.6
        history.append(y[0] * y[1])
    return np.tile(y, repeats) + history[-1]


def differences(function, x):
    rows = [central_differences(lambda x, i=i: np.ravel(function(x))[i], [x], 0) for i in range(np.size(function(x)))]
    return np.reshape(rows, np.shape(function(x)) + x.shape)


@pytest.mark.parametrize("function", [lambda x: decayed(x, 2), lambda x: decayed(x)[:2], lambda x: decayed(x).sum()])
def test_a_jacobian_in_either_mode_and_at_new_sizes(function, executor):
    found = ds.jacobian(function)
    for x in (X, X * 2, np.append(X, 0.5), np.append(X, X)):
        assert_allclose(found(x), differences(function, x), atol=1e-8, strict=True)


def test_trees(executor):
    def predict(model, extra):
        y = model.weights
        for _ in range(model.steps):
            y = np.sin(y) * model.scale
        return {"y": y + extra["shift"], "count": model.steps, "pair": (y.sum(), None)}

    model, extra = Model(X, 2.0, 1), {"shift": 0.5}
    by_model, by_extra = ds.jacobian(predict, (0, 1))(model, extra)["y"]
    assert_allclose(by_model.weights, np.diag(2 * np.cos(X)))
    assert_allclose([by_model.scale, by_extra["shift"]], [np.sin(X), np.ones(3)])
    assert (by_model.steps, by_model.name) == (None, None)

    value, tangent = ds.jvp(predict)((model, extra), (Model(np.ones(3), 1.0, None, None), None))
    assert value["count"] == 1 and tangent["count"] is None and tangent["pair"][1] is None
    assert_allclose(tangent["y"], 2 * np.cos(X) + np.sin(X))

    def pulled(model, extra):
        return ds.vjp(predict)(model, extra)[1]({"y": X, "count": None, "pair": (1.0, None)})

    for function in (pulled, ds.to_static(pulled, full_graph=True)):
        by_model, by_extra = function(model, extra)
        assert_allclose(by_model.weights, 2 * np.cos(X) * (X + 1))
        assert by_extra == {"shift": pytest.approx(X.sum())}


def test_tensors(executor):
    layer = ds.nn.Linear(3, 2).astype("float64")
    x = ds.to_tensor(X, stop_gradient=False)
    expected = ds.autograd.jacobian(ds.tanh(layer(x)), x)[:].numpy()
    assert_allclose(ds.jacobian(lambda x: ds.tanh(layer(x)))(x).numpy(), expected)
    assert_allclose(ds.jvp(lambda x: ds.tanh(layer(x)))((x,), (x,))[1].numpy(), expected @ X)
    assert_allclose(ds.vjp(lambda x: ds.tanh(layer(x)))(x)[1](ds.ones([2], "float64"))[0].numpy(), expected.sum(0))


def test_a_jacobian_can_be_trained_on():
    weight = ds.to_tensor(X, stop_gradient=False)
    ds.jacobian(lambda x: ds.sin(x * weight))(ds.to_tensor(X * 2)).sum().backward()
    assert_allclose(weight.grad.numpy(), np.cos(2 * X * X) - 2 * X * X * np.sin(2 * X * X))


def pushed(function):
    return lambda x: ds.jvp(function)((x,), (1.0,))[1]


def pulled(function):
    return lambda x: ds.vjp(function)(x)[1](1.0)[0]


@pytest.mark.parametrize(
    "order", [(pushed, pulled, ds.jacobian), (pulled, ds.jacobian, pushed), (pulled, pulled, pushed)]
)
def test_they_nest_in_any_order(order):
    def function(x):
        y = x
        while y < 30:
            y = y * x
        return y

    for transform in order:
        function = transform(function)
    assert ds.to_static(function, backend="numpy", full_graph=True)(2.0) == pytest.approx(5 * 4 * 3 * 2.0**2)


def test_a_perturbation_is_not_confused_with_an_outer_one():
    assert ds.jvp(lambda x: x * pushed(lambda y: x + y)(1.0))((1.0,), (1.0,))[1] == 1


@pytest.mark.parametrize("transform", ["jvp", "jacobian", "hessian", "vjp"])
def test_effects_and_draws_happen_once(transform, capsys, executor):
    def noisy(x, generator, counts):
        for _ in range(counts[1]):
            x = np.sin(x) * generator.random()
            counts[0] += 1
            print("step")
        return (x * x).sum() if transform == "hessian" else x

    def plainly(x):
        return noisy(x, np.random.default_rng(0), np.array([0, 2]))

    generator, counts = np.random.default_rng(0), np.array([0, 2])
    if transform == "jvp":
        found = ds.jvp(noisy)((X, generator, counts), (np.ones(3), None, None))[1]
    elif transform == "vjp":
        pull_back = ds.vjp(noisy)(X, generator, counts)[1]
        found = [pull_back(unit)[0].sum() for unit in np.eye(3)]
    else:
        found = np.diag(getattr(ds, transform)(noisy)(X, generator, counts))
    assert (counts[0], capsys.readouterr().out, generator.random()) == (
        2,
        "step\n" * 2,
        np.random.default_rng(0).random(3)[2],
    )
    expected = differences(lambda x: differences(plainly, x), X) if transform == "hessian" else differences(plainly, X)
    assert_allclose(found, np.diag(expected), atol=1e-3 if transform == "hessian" else 1e-8)


def test_pull_back_is_for_the_call_as_it_was():
    x, scale = X.copy(), X.copy()
    value, pull_back = ds.vjp(lambda x: np.exp(x * scale))(x)
    value[:], x[:], scale[:] = 0, 0, 0
    for _ in range(2):
        assert_allclose(pull_back(np.ones(3))[0], X * np.exp(X * X))


def test_a_handler(executor):
    def factor(x):
        try:
            return linalg.cholesky(np.diag(x))
        except np.linalg.LinAlgError:
            return np.outer(x, x)

    for x in (X, X + 1):
        assert_allclose(ds.jacobian(factor)(x), differences(factor, x), atol=1e-8)


def test_a_function_that_is_cut_has_a_jacobian_but_no_tangent():
    def function(x):
        return np.sin(x) * len({int(each) for each in x})

    with pytest.warns(UserWarning, match="eagerly"):
        assert_allclose(ds.jacobian(function)(X), np.diag(2 * np.cos(X)))
    with pytest.raises(ds.ConversionError) as raised:
        ds.jvp(function)((X,), (X,))
    assert raised.value.at.file == __file__


def test_bad_arguments():
    with pytest.raises(ValueError, match="tangent has size 2 where its value has 3"):
        ds.jvp(np.sin)((X,), (X[:2],))
    with pytest.raises(TypeError, match="must be tuples"):
        ds.jvp(np.sin)(X, X)
    with pytest.raises(ValueError, match="cotangent must be like its value"):
        ds.vjp(np.sin)(X)[1](1.0)
    with pytest.raises(ds.ConversionError, match="complex"):
        ds.jacobian(np.fft.fft)(X)
    with pytest.raises(IndexError, match="out of bounds"):
        ds.hessian(lambda x, i: x[i[0]] ** 2)(X, np.array([5]))


def cube_root(has_vjp, is_foreign):
    @ds.autograd.custom_op
    def root(a):
        return optimize.least_squares(lambda x: x**3 - a, np.ones(len(a)), xtol=1e-15, gtol=1e-15).x

    if is_foreign:
        root.jvp(lambda tangent, out: linalg.funm(np.diag(3 * out**2), np.reciprocal) @ tangent)
    else:
        root.jvp(lambda tangent, out: tangent / (3 * out**2))
    if has_vjp:
        root.vjp(lambda grad, out: grad / (3 * out**2))
    return root


@pytest.mark.parametrize(("has_vjp", "is_foreign"), [(True, False), (False, False), (False, True)])
def test_a_custom_jvp(has_vjp, is_foreign, executor):
    root, a = cube_root(has_vjp, is_foreign), X + 2
    assert_allclose(ds.jvp(lambda a: root(a))((a,), (X,))[1], X / 3 * a ** (-2 / 3))
    assert_allclose(ds.jacobian(lambda a: root(a).sum())(a), a ** (-2 / 3) / 3)
    if has_vjp:
        assert_allclose(ds.hessian(lambda a: root(a).sum())(a), np.diag(-2 / 9 * a ** (-5 / 3)))
    else:
        with pytest.raises((NotImplementedError, ds.ConversionError), match=r"VJP|no derivative"):
            ds.value_and_grad(lambda a: root(a).sum())(a)


def test_a_vjp_alone_serves_forward_mode_if_it_is_linear():
    doubled, clipped = (ds.autograd.custom_op(lambda x: x * 1) for _ in range(2))
    doubled.vjp(lambda grad: 2 * grad)
    clipped.vjp(lambda grad: np.clip(grad, -0.5, 0.5))
    assert_allclose(ds.jvp(lambda x: doubled(x))((X,), (X,))[1], 2 * X)
    with pytest.raises(ds.ConversionError, match="with a `jvp`"):
        ds.jvp(lambda x: clipped(x))((X,), (X,))


def test_a_write_that_another_name_would_miss_is_refused():
    def function(a, b):
        a[0] = 7.0
        return b.sum()

    x = X.copy()
    with pytest.raises(ds.ConversionError, match="another name"):
        ds.vjp(function)(x, x[:2])
    with pytest.raises(ds.ConversionError, match="another name"), pytest.warns(UserWarning, match="eagerly"):
        ds.value_and_grad(lambda a: function(a, x))(x := X.copy())


def test_a_dataclass_with_a_cache_or_an_attribute_that_is_set():
    @dataclasses.dataclass
    class Cached:
        weights: np.ndarray

        @functools.cached_property
        def squares(self):
            return self.weights**2

    def reset(model):
        model.weights = model.weights * 0
        return model.weights.sum()

    model = Cached(X)
    assert model.squares.shape == (3,)
    assert_allclose(ds.value_and_grad(lambda model: model.squares.sum())(model)[1].weights, 2 * X)
    assert ds.value_and_grad(reset)(model)[1].weights.tolist() == model.weights.tolist() == [0, 0, 0]


def test_a_handler_that_indexes_as_the_failing_line_did(executor):
    def function(x):
        total = 0.0
        for i in range(9):
            try:
                total = np.sin(total) + x[i] ** 2
            except IndexError:
                total = total * x[0]
        return total

    found = ds.jacobian(function)
    for x in (X, np.append(X, X)):
        assert_allclose(found(x), differences(function, x), atol=1e-8)
