"""A backward that the user wrote reads outside values when it runs, in converted code too."""

import itertools
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dy2static as ds
from dy2static.static import InputSpec

pytestmark = pytest.mark.usefixtures("interpreter")
SCALE = 1.0


def compiled(function):
    return ds.to_static(function, full_graph=True)


def plain(function):
    return function


def leaf(*values):
    return ds.to_tensor(values, "float64", stop_gradient=False)


def reversal(strength):
    """A gradient reversal, whose strength is `strength(ctx.held)`."""

    class Reverse(ds.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x, held=None):
            ctx.save_for_backward(x)
            ctx.held = held
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return -strength(ctx.held) * grad * ctx.saved_tensor()[0]

    return Reverse


def by_global():
    return lambda _: SCALE, lambda value: globals().update(SCALE=value), None


def by_closure():
    scale = 1.0

    def change(value):
        nonlocal scale
        scale = value

    return lambda _: scale, change, None


def by_class_attribute():
    kind = type("Schedule", (), {"scale": 1.0})
    schedule = kind()
    return lambda _: schedule.scale, lambda value: setattr(kind, "scale", value), None


def by_nested_item():
    config = {"scales": [1.0]}
    return lambda _: config["scales"][-1], config["scales"].append, None


def by_tensor():
    scale = ds.ones([], "float64")
    return lambda _: scale, scale.fill_, None


def by_array():
    scale = np.ones(1)
    return lambda _: scale[0], scale.fill, None


def by_default_argument():
    config = {}
    return lambda _, config=config: config["scale"], lambda value: config.update(scale=value), None


def by_object_on_ctx():
    layer = ds.nn.Layer()
    return lambda held: held.scale, lambda value: setattr(layer, "scale", value), layer


def by_dict_on_ctx():
    config = {}
    return lambda held: held["scale"], lambda value: config.update(scale=value), config


def train(make, convert):
    strength, change, held = make()
    layer, grads = reversal(strength), []

    @convert
    def model(x):
        y = x
        while y.sum() < 9:
            y = ds.autograd.recompute(lambda y: layer.apply(y, held), y)
        return y

    for step in range(1, 5):
        change(step * 1.0)
        y = model(x := leaf(1.0, 2.0))
        if step != 2:
            change(step + 0.5)
        y.sum().backward()
        grads.append(x.grad.tolist())
    return grads


ROUTES = [by_global, by_closure, by_class_attribute, by_nested_item, by_tensor, by_array, by_default_argument]


@pytest.mark.parametrize("make", [*ROUTES, by_object_on_ctx, by_dict_on_ctx])
def test_a_schedule_may_change_between_forward_and_backward(make):
    assert train(make, compiled) == train(make, plain)


def test_the_backward_in_python_on_every_executor(executor):
    assert train(by_closure, compiled) == train(by_closure, plain)


class Square(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.x = x
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad * ctx.x


def test_a_tensor_on_ctx_shows_a_later_write():
    def slope(convert):
        hidden = (x := leaf(3.0)) * 1
        y = convert(lambda hidden: Square.apply(hidden))(hidden)
        hidden.add_(1)
        return ds.grad(y, x)[0].tolist()

    assert slope(compiled) == slope(plain) == [8]


def test_a_write_to_a_result_that_is_on_ctx_is_refused():
    y, hidden = compiled(lambda x: (Square.apply(hidden := x * 1), hidden))(leaf(3.0))
    hidden.add_(1)
    with pytest.raises(ds.ConversionError, match="has changed since forward"):
        y.backward()


def written_inside(x):
    y = Square.apply(hidden := x * 1)
    hidden.add_(1)
    return y


@pytest.mark.parametrize("function", [written_inside, lambda x: ds.grad(written_inside(x), x)[0]])
def test_a_change_inside_the_function_is_refused(function):
    with pytest.raises(ds.ConversionError, match=r"`Square\.backward` reads .*\n.*\n.*Square\.apply"):
        compiled(function)(leaf(3.0))


def test_whole_steps_may_update_what_backward_has_read():
    def trained(convert):
        weight = ds.create_parameter([1], "float64", default_initializer=ds.nn.initializer.Constant(1.0))
        optimizer = ds.optimizer.SGD(0.125, parameters=[weight])

        @convert
        def steps():
            for _ in range(2):
                (loss := Square.apply(weight)).backward()
                optimizer.step()
                optimizer.clear_grad()
            return loss

        return steps().tolist(), weight.tolist()

    assert trained(compiled) == trained(plain)


def test_a_second_order_after_a_change_is_refused():
    strength, change, _ = by_closure()
    layer = reversal(strength)
    y = compiled(lambda x: layer.apply(x))(x := leaf(1.0))
    change(2.0)
    with pytest.raises(ds.ConversionError, match="has changed since forward"):
        ds.grad(y, x, create_graph=True)


def test_a_custom_op_follows_what_it_reads_or_refuses():
    state = types.SimpleNamespace(gain=1.0, config={"slope": 1.0})
    scaled = ds.autograd.custom_op(lambda x: x * state.gain)
    scaled.vjp(lambda grad: grad * state.config["slope"])
    function, x = compiled(lambda x: scaled(x) + state.gain), leaf(1.0)
    for gain, slope in ((1.0, 1.0), (2.0, 1.0), (3.0, 1.0), (4.0, 1.0), (4.0, 7.0)):
        state.gain, state.config["slope"] = gain, slope
        y = function(x)
        assert (y.item(), ds.grad(y, x, retain_graph=True)[0].item()) == (2 * gain, slope)
    state.config["slope"] = 8.0
    with pytest.raises(ds.ConversionError, match="has changed since forward"):
        y.backward()


def test_two_custom_ops_are_told_apart():
    function = compiled(lambda op, x: op(x))
    double, triple = ds.autograd.custom_op(lambda x: x * 2), ds.autograd.custom_op(lambda x: x * 3)
    assert [function(op, leaf(1.0)).item() for op in (double, triple)] == [2, 3]


def test_a_host_call_is_not_made_again_for_a_second_order():
    def derivatives(convert):
        counter = itertools.count(2)

        def function(x):
            for _ in range(int(x[0])):
                x = x * x * ds.jit.host_call(lambda: next(counter), returns=InputSpec([], "float64"))
            return x

        (first,) = ds.grad(convert(function)(x := leaf(2.0)), x, create_graph=True)
        (second,) = ds.grad(first, x, create_graph=True)
        return first.item(), second.item(), ds.grad(second, x)[0].item(), next(counter)

    assert derivatives(compiled) == derivatives(plain)


def test_recompute_keeps_a_draw_from_numpy():
    rng = np.random.default_rng(0)
    value, slope = ds.value_and_grad(lambda x: ds.autograd.recompute(lambda: x * rng.normal())[0])(np.ones(1))
    assert slope[0] == value


class Clipped(ds.autograd.PyLayer):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, grad: grad.clip(-5, 5))


clipped = ds.autograd.custom_op(lambda x: x * 1)
clipped.vjp(lambda grad: grad.clip(-5, 5))


def penalised(function):
    y = function(x := leaf(1.0))
    (slope,) = ds.grad(y, x, create_graph=True)
    return ds.grad(y + slope, x)[0].tolist()


@pytest.mark.parametrize("clip", [Clipped.apply, clipped])
def test_a_nonlinear_backward_is_not_given_its_gradient_in_parts(clip):
    with pytest.raises(ds.ConversionError, match="by two routes"):
        penalised(compiled(lambda x: clip(x) ** 3))


@pytest.mark.parametrize("function", [lambda x: Square.apply(x) ** 3, lambda x: Clipped.apply(x**3)])
def test_a_penalty_on_the_gradient_matches_eager_mode(function):
    assert penalised(compiled(function)) == penalised(function)


reverse = ds.autograd.custom_op(lambda x: x * 1)
reverse.vjp(lambda grad: -reverse(grad))


def test_a_saved_custom_op_keeps_its_vjp_inside_that_vjp(tmp_path):
    def function(x):
        return reverse(x) ** 6

    def derivatives(function, count):
        found = [function(x := leaf(1.0))]
        for _ in range(count):
            found += ds.grad(found[-1].sin(), x, create_graph=True)
        return [each.item() for each in found]

    ds.jit.save(function, tmp_path / "model", [InputSpec([1], "float64", stop_gradient=False)])
    loaded = ds.jit.load(tmp_path / "model")
    assert_allclose(derivatives(loaded, 3), derivatives(function, 3))
    with pytest.raises(NotImplementedError, match="up to order 3"):
        derivatives(loaded, 4)


def test_a_backward_that_reads_nothing_from_outside_costs_no_check():
    class Cube(ds.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: ctx.save_for_backward(x) or x**3)
        backward = staticmethod(lambda ctx, grad: 3 * grad * ds.square(ctx.saved_tensor()[0]))

    y = compiled(lambda x: Cube.apply(x))(leaf(2.0))
    assert y._read().origin[0].watched is None
