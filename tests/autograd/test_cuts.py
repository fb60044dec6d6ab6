"""`value_and_grad` where a value leaves the tape: it is followed, or refused with the line."""

import copy
import functools
import math
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dy2static as ds
from dy2static.static import InputSpec

pytestmark = pytest.mark.usefixtures("interpreter")
AT = np.array([0.6, 1.3, 0.9])
SCALAR = InputSpec([], "float64")
F64 = {"dtype": "float64"}


def slopes(function, kind=np.array, h=1e-6):
    steps = np.eye(len(AT)) * h
    return [(float(function(kind(AT + step))) - float(function(kind(AT - step)))) / (2 * h) for step in steps]


def gradient(function, kind=np.array, **options):
    found = ds.value_and_grad(function, **options)(kind(AT))[1]
    return found.numpy() if isinstance(found, ds.Tensor) else found


def rng():
    return np.random.default_rng(0)


def in_a_loop(t):
    total = 0.0
    while total < 9:
        total += float((t * t).sum()) + t[0].item()
    return total


def through_set_value(t):
    weight = ds.create_parameter([3], "float64")
    weight.set_value(t)
    other = t * 5
    other[:2].set_value(t[1:] ** 2)
    return (weight * other).sum()


def through_grad(t):
    t.stop_gradient = False
    return ds.grad((t**3).sum(), t)[0].sum()


def through_backward(t):
    leaf = ds.to_tensor(t, stop_gradient=False)
    (leaf**3 * leaf[0].item()).sum().backward()
    return leaf.grad.sum()


@functools.cache
def cached_square(x):
    return x * x


@ds.autograd.custom_op
def squared_copy(x):
    return ds.to_tensor(x) * x


ON_TENSORS = [
    lambda t: float((t * t).sum()),
    lambda t: t[0].item() * t.sum(),
    lambda t: sum(each**3 for each in t.tolist()),
    lambda t: math.sin(t[0]) * math.pow(t[1], 2.5),
    lambda t: (ds.to_tensor(t) * t).sum(),
    lambda t: ds.to_tensor([[t[0] * t[1]], [t[2].item()]], **F64).prod(),
    lambda t: (ds.full([2], t[0], **F64) * ds.linspace(t[1], t[2], 2, **F64)).sum(),
    lambda t: ds.scale(t, t[0], t[1]).sum() + ds.clip(t, t[2], 5.0).sum(),
    lambda t: (ds.unique(t) ** 2).sum() + ds.bincount(ds.to_tensor([0, 0, 1]), t)[0] ** 2,
    lambda t: ds.uniform([2], "float64", t[0], t[1], seed=3).sum(),
    lambda t: (copy.deepcopy(t) * t).sum(),
    lambda t: (ds.create_parameter([3], "float64", default_initializer=ds.nn.initializer.Assign(t)) * t).sum(),
    lambda t: ds.autograd.recompute(lambda u: u * u[0].item(), t).sum(),
    lambda t: squared_copy(t).sum() + cached_square(t).sum(),
    lambda t: math.gamma(t[0]) * math.atan2(t[1], t[2]),
    in_a_loop,
    through_set_value,
    through_grad,
    through_backward,
]
ON_ARRAYS = [
    lambda x: (ds.to_tensor(x) ** 3).sum(),
    lambda x: ds.to_tensor([x[0] * x[1], float(x[2])], **F64).prod(),
    lambda x: (ds.to_tensor(np.sin(x) * 2) ** 2).sum().item() * x[0],
    lambda x: rng().permutation(x)[0] * rng().choice(x * x, 4).sum(),
    lambda x: rng().choice([x[0], x[1] * x[2]], 5).sum(),
    lambda x: random.Random(1).choice([x[0] * x[1], x[2] ** 2]),
    lambda x: -np.log(x[rng().choice(3, p=x / x.sum())]),
]


@pytest.mark.parametrize(
    ("function", "kind"), [(f, ds.to_tensor) for f in ON_TENSORS] + [(f, np.array) for f in ON_ARRAYS]
)
def test_a_value_is_followed_off_the_tape(function, kind):
    assert_allclose(gradient(function, kind), slopes(function, kind), rtol=1e-5, atol=1e-7)


def test_the_tape_itself_still_stops_there():
    def function(t):
        return (t * t[0].item() + ds.to_tensor(t) + ds.jit.host_call(np.median, t, returns=SCALAR)).sum()

    t = ds.to_tensor(AT, stop_gradient=False)
    assert ds.grad(ds.to_static(function, full_graph=True)(t), t)[0].tolist() == [0.6] * 3


class Scaled(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x * factor

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.factor


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ds.jit.host_call(np.median, x, returns=SCALAR),
        lambda x: ds.jit.host_call(lambda d: d["a"][0], {"a": [float(x[0])]}, returns=SCALAR) * 2,
        lambda x: ds.jit.host_call(lambda: x.max(), returns=SCALAR),
        lambda x: rng().normal([[x[0]], [1.0]]).sum(),
        lambda x: rng().uniform(low=0.0, high=(x[0], x[1])).sum(),
        lambda x: rng().dirichlet(alpha=[x[0], 2.0])[0],
        lambda x: rng().poisson([x[0], x[1]]).sum() * 0.5,
        lambda x: random.Random(0).gauss(mu=x[0], sigma=1.0),
        lambda x: math.fsum(each * 2 for each in x),
        lambda x: Scaled.apply(ds.to_tensor(x), float(x[0])).sum(),
        lambda x: ds.to_tensor(x).numpy().sum(),
        lambda x: np.asarray(ds.to_tensor(x)).sum(),
        lambda x: float(f"{x[0]}"),
    ],
)
def test_what_has_no_derivative_is_refused_at_its_line(function):
    with pytest.raises(ds.ConversionError) as caught:
        gradient(function)
    assert (caught.value.at.file, caught.value.at.line) == (__file__, function.__code__.co_firstlineno)


def frozen(t):
    held = ds.to_tensor(t)
    held.stop_gradient = True
    with ds.no_grad():
        return held.sum() + float(t.sum()) + ds.jit.host_call(np.median, t, returns=SCALAR)


@pytest.mark.parametrize(
    "constant",
    [
        lambda t: float(t.detach().sum()),
        lambda t: ds.to_tensor(t, stop_gradient=True).sum(),
        lambda t: int(t[1]) + t.astype("int64").sum(),
        lambda t: ds.jit.host_call(np.median, t.detach(), returns=SCALAR),
        lambda t: 1.0 if ds.jit.host_call(np.median, t, returns=SCALAR) > 0 else 2.0,
        frozen,
    ],
)
def test_what_the_user_cut_off_is_constant(constant):
    assert_allclose(gradient(lambda t: (t * t).sum() + constant(t), ds.to_tensor), 2 * AT)


def test_a_draw_that_only_decides_or_is_reported_is_no_obstacle():
    def function(x):
        noise, count = rng().normal([x[0], x[1]]), rng().poisson(x)
        return (x * x).sum() if noise[0] + count[0] < 99 else x[0], (noise, count)

    assert_allclose(gradient(function, has_aux=True), 2 * AT)


def test_second_derivatives_cross_cuts_too():
    first = ds.value_and_grad(lambda t: float(t.sum()) * (ds.to_tensor(t) ** 2).sum())
    expected = slopes(lambda t: first(t)[1][0], ds.to_tensor)
    assert_allclose(gradient(lambda t: first(t)[1][0], ds.to_tensor), expected, rtol=1e-6)
    t = ds.to_tensor(AT, stop_gradient=False)
    assert_allclose(ds.grad(first(t)[1][0], t)[0].numpy(), expected, rtol=1e-6)


def test_a_gradient_is_on_the_tape_of_a_parameter_that_is_no_argument():
    weight = ds.to_tensor(AT, stop_gradient=False)
    slope = ds.value_and_grad(lambda t: (weight**2 * t).sum())(ds.ones([3], "float64"))[1]
    assert_allclose(ds.grad(slope.sum(), weight)[0].numpy(), 2 * AT)


def test_an_array_that_becomes_a_tensor_is_still_an_input():
    function = ds.value_and_grad(lambda x: (ds.to_tensor(x) ** 2).sum())
    results = [function(AT * k) for k in (1, 2)]
    assert_allclose(results[1][1], 4 * AT)
    assert function.get_traced_count() == 1 and results[1][0].stop_gradient


def test_an_optimizer_step_is_refused():
    def adapted(t):
        weight = ds.to_tensor(t, stop_gradient=False)
        (weight**2).sum().backward()
        ds.optimizer.SGD(0.1, parameters=[weight]).step()
        return weight.sum()

    with pytest.raises(ds.ConversionError, match=r"an optimizer's step.*\n.*\n.*SGD"):
        gradient(adapted, ds.to_tensor)
