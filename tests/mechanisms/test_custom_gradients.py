"""`PyLayer`, custom ops and `recompute`."""

import numpy as np
import pytest

import dy2static as ds
from dy2static.static import InputSpec
from support.mechanisms import assert_close, leaf, saved_shapes, weighted

F = ds.nn.functional


class ClippedProduct(ds.autograd.PyLayer):
    """Its gradient is not the derivative, and depends on a tensor condition."""

    @staticmethod
    def forward(ctx, x, y, limit):
        ctx.save_for_backward(x, y)
        ctx.limit = limit
        return ds.round(x * y * 8) / 8, ds.argmax(x)

    @staticmethod
    def backward(ctx, grad, _):
        x, y = ctx.saved_tensor()
        while ds.max(ds.abs(grad)) > ctx.limit:
            grad = grad * 0.5
        return grad * y * x, grad * x if ds.sum(x) > 0 else None


def rounded_steps(x, y, steps):
    for _ in range(steps):
        x = ClippedProduct.apply(x, y, limit=0.75)[0] + ds.tanh(x)
    return x


def gradients(function, *inputs):
    ds.seed(0)
    sources = [each for each in inputs if not each.stop_gradient]
    output = function(*inputs)
    return [output, *ds.grad(weighted(output), sources, allow_unused=True), ds.rand([1])]


def assert_same(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        assert (a is None) == (b is None)
        if a is not None:
            assert_close(a, b)


def test_py_layer_uses_the_users_gradient():
    x, y = ds.to_tensor([1.0, 2.0], stop_gradient=False), ds.to_tensor([3.0, 0.3], stop_gradient=False)
    product, position = ClippedProduct.apply(x, y, 0.75)
    product.backward()
    assert position.stop_gradient and product.tolist() == [3.0, 0.625]
    assert_close([x.grad, y.grad], [[1.5, 0.3], [0.5, 1.0]], 1e-6)


def test_py_layer_converts_in_a_loop_at_any_size(executor):
    specs = [InputSpec([None], "float64")] * 2
    converted = ds.to_static(rounded_steps, specs, full_graph=True)
    for x, steps in ((leaf(3), 3), (-leaf(5), 1), (leaf(2), 0)):
        given = x, leaf(*x.shape, seed=1), ds.to_tensor(steps)
        assert_same(gradients(converted, *given), gradients(rounded_steps, *given))
    assert converted.get_traced_count() == 1


def test_py_layer_has_a_second_order():
    def curvature(function):
        x, y = leaf(3), leaf(3, seed=1)
        (slope,) = ds.grad(weighted(function(x, y, ds.to_tensor(2))), x, create_graph=True)
        return ds.grad(weighted(slope), [x, y])

    assert_same(curvature(ds.to_static(rounded_steps, full_graph=True)), curvature(rounded_steps))


@pytest.mark.parametrize("convert", [lambda f: f, lambda f: ds.to_static(f, full_graph=True)])
def test_a_wrong_gradient_is_named(convert):
    class Short(ds.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad[1:])

    result = convert(lambda x: Short.apply(x))(leaf(3))
    with pytest.raises(ValueError, match=r"Short\.backward returned size 2 for an input of size 3"):
        result.backward()


@ds.autograd.custom_op
def softplus(x, *, beta):
    return ds.log(1 + ds.exp(beta * x)) / beta


@softplus.vjp
def softplus_vjp(grad, x, beta):
    return grad * F.sigmoid(beta * x)


@pytest.mark.parametrize("convert", [lambda f: f, lambda f: ds.to_static(f, full_graph=True)])
def test_a_custom_op_keeps_its_vjp(convert, executor):
    x = ds.to_tensor([0.0, 1000.0], stop_gradient=False)  # The rule's own derivative is NaN at the second.
    y = convert(lambda x: softplus(x, beta=2.0) if x[0] < 1 else x)(x)
    assert_close(y[0], np.log(2) / 2, 1e-6)
    assert ds.grad(y, x, ds.to_tensor([4.0, 3.0]))[0].tolist() == [2.0, 3.0]


class Noisy(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.unused = leaf(4, 32) * 0.3, leaf(32, 4, seed=1) * 0.3, leaf(1)
        self.register_buffer("calls", ds.zeros([]))

    def forward(self, x):
        self.calls.add_(1)
        hidden = F.dropout(F.gelu(x @ self.up), 0.4)
        return x + hidden @ self.down if ds.max(x) > -50 else x * self.unused


def stack_of(block, wrap):
    def run(x, steps, *weights):
        for _ in range(steps):
            x = wrap(block, x)
        return x

    return run


@pytest.mark.parametrize("convert", [lambda f: f, lambda f: ds.to_static(f, full_graph=True)])
def test_recompute_replays_random_ops_and_writes_once(convert, executor):
    def outcome(make):
        block = Noisy()
        given = leaf(5, 4), ds.to_tensor(3), block.up, block.down, block.unused
        return [*gradients(make(block), *given), block.calls]

    plain = outcome(lambda block: stack_of(block, lambda block, x: block(x)))
    assert plain[-1] == 3 and plain[4] is None
    assert_same(outcome(lambda block: convert(stack_of(block, ds.autograd.recompute))), plain)


def test_recompute_saves_only_the_inputs_of_each_block():
    up, down = leaf(4, 32), leaf(32, 4)
    converted = ds.to_static(stack_of(lambda x: ds.tanh(x @ up) @ down, ds.autograd.recompute))
    converted(leaf(5, 4), 3)
    assert saved_shapes(converted) == [(5, 4)] * 2


def nested_noise(wrap, x):
    return wrap(lambda y: wrap(F.dropout, y, 0.3) * y, x)


def rebound_closure(wrap, x):
    scale = x * 2
    for _ in range(2):
        scale = wrap(lambda y: ds.sin(y * scale), x)  # noqa: B023
    return scale


def written_afterwards(wrap, x):
    scale, parts = x * 2, [x * 3]
    y = wrap(lambda given: ds.sin(given[0] * scale), parts)
    parts[0] = scale.add_(1)
    return y


def given_twice(wrap, x):
    y = x * 2
    return wrap(lambda a, b: ds.sin(a.add_(1) * b), y, y)


@pytest.mark.parametrize("function", [nested_noise, rebound_closure, written_afterwards, given_twice])
def test_eager_recompute_sees_what_the_first_call_saw(function):
    plain = gradients(lambda x: function(lambda f, *args: f(*args), x), leaf(8))
    assert_same(gradients(lambda x: function(ds.autograd.recompute, x), leaf(8)), plain)


def test_eager_recompute_refuses_a_second_call_that_differs():
    y = ds.autograd.recompute(layer := ds.nn.Dropout(0.5), leaf(8))
    layer.eval()
    with pytest.raises(RuntimeError, match="changed since forward"):
        y.backward()


class ScaledSum(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, pair):
        if ds.sum(pair[0]) > 0:
            ctx.save_for_backward(pair[0], None)
        else:
            ctx.save_for_backward(pair[1], None)
        return pair[0] + pair[1]

    @staticmethod
    def backward(ctx, grad):
        return ([grad * ctx.saved_tensor()[0], None],)


@pytest.mark.parametrize("convert", [lambda f: f, lambda f: ds.to_static(f, full_graph=True)])
def test_py_layer_takes_a_list_and_saves_by_branch(convert):
    function = convert(lambda x: ScaledSum.apply([x, x * 3]))
    for value, slope in ((2.0, 2.0), (-2.0, -6.0)):
        x = ds.to_tensor([value], stop_gradient=False)
        assert ds.grad(function(x), x)[0].tolist() == [slope]


def test_py_layer_refuses_outputs_that_would_lose_their_gradient():
    class Named(ds.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: {"y": x * 2})

    with pytest.raises(TypeError, match="flat tuple or list"):
        Named.apply(leaf(3))


@ds.autograd.custom_op
def flat_sum(*parts, scale=2.0):
    total = parts[0] * 1
    total.add_(parts[1])
    return total.reshape([-1]) * scale


@flat_sum.vjp
def flat_sum_vjp(grad, parts, parts_shape, scale):
    return [grad.reshape(shape) * part * scale for part, shape in zip(parts, parts_shape, strict=True)]


@pytest.mark.parametrize("convert", [lambda f: f, lambda f: ds.to_static(f, [InputSpec([None, 2], "float64")])])
def test_a_custom_op_has_defaults_writes_and_any_number_of_operands(convert):
    x = leaf(3, 2)
    assert_close(ds.grad(convert(lambda x: flat_sum(x, x * 2))(x), x)[0], x * 10)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda grad: grad[:1], "size 1 for an operand of size 3"),
        (lambda grad: grad.sum(), "wrong rank"),
        (lambda grad: (grad, grad), "2 gradients for 1 operands"),
        (lambda grad, y: grad, r"asks for \['y'\]"),
    ],
)
def test_a_wrong_vjp_is_named(rule, message):
    double = ds.autograd.custom_op(lambda x: x * 2)
    with pytest.raises((TypeError, ValueError), match=message):
        double.vjp(rule)
        double(leaf(3)).backward()


def test_a_custom_op_has_one_result():
    with pytest.raises(TypeError, match="one tensor, not 2"):
        ds.autograd.custom_op(lambda x: (x * 2, x * 3))(leaf(3))
