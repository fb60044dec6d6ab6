"""`append_backward`, `gradients`, and the static API around them."""

import numpy as np
import pytest

import dy2static as ds
from dy2static import static
from dy2static.ir.program import Role
from support.mechanisms import assert_close, backward_ops, leaf, op_types, watched

X = np.array([1.0, -2.0, 3.0, 0.5])


def run(program, fetch_list, **feed):
    return static.Executor().run(program, feed, fetch_list)


def nested(x):
    while ds.max(ds.abs(x)) > 0.4:
        x = ds.sin(x) * 0.6 if ds.sum(x) > 0 else x * x * 0.1
    return ds.sum(x * x)


def nested_program():
    with static.program_guard(program := static.Program()):
        x = watched("x", [4])
        loss = ds.to_static(nested)(x)
    return program, x, loss


def test_one_seed_despite_nested_blocks_and_every_gradient_is_declared():
    program, x, loss = nested_program()
    with static.program_guard(program):
        ((_, grad),) = static.append_backward(loss, [x])
    (seed,) = [each for each in backward_ops(program) if Role.LOSS in each.role]
    assert (seed.type, seed.role, seed.attributes["value"]) == ("fill_constant", 257, 1.0)
    ds.ir.verify(program)
    assert (grad.shape, grad.dtype) == (x.shape, x.dtype)
    eager = ds.to_tensor(X, stop_gradient=False)
    assert_close(run(program, grad, x=X)[0], ds.grad(nested(eager), eager)[0])


def test_forward_blocks_keep_their_ops():
    """They gain only yields, and the placeholders that the other arm of a branch yields for those."""
    program, x, loss = nested_program()
    before = {block: list(block.ops) for block in program.blocks[1:]}
    with static.program_guard(program):
        static.append_backward(loss, [x])
    assert len(before) >= 3
    for block, operations in before.items():
        assert [each for each in block.ops if each.type != "undefined"] == operations


def test_two_uses_are_added_once():
    with static.program_guard(program := static.Program()):
        x = watched("x", [4])
        (grad,) = static.gradients(x * x, x)
    assert op_types(backward_ops(program)).count("add") == 1
    assert op_types(backward_ops(program))[0] == "fill_any_like"
    assert_close(run(program, grad, x=X)[0], 2 * X)


def test_unused_half_of_a_split_gets_zeros():
    with static.program_guard(program := static.Program()):
        x = watched("x", [4])
        (grad,) = static.gradients(ds.split(x, 2)[0], x, ds.to_tensor([3.0, 5.0]))
    assert run(program, grad, x=X)[0].tolist() == [3, 5, 0, 0]


@pytest.mark.parametrize("collection", [set, list, tuple])
def test_blocked_variables_have_no_gradient(collection):
    used, behind_block, frozen, unreached = (leaf(4, seed=seed) for seed in range(4))
    frozen.stop_gradient = True
    with static.program_guard(program := static.Program()):
        hidden = ds.tanh(behind_block)
        ds.exp(unreached)
        pairs = static.append_backward(ds.sum(used * hidden * frozen), no_grad_set=collection([hidden]))
    assert [parameter for parameter, _ in pairs] == [used] and pairs[0][0] is used
    assert_close(run(program, pairs[0][1])[0], ds.tanh(behind_block) * frozen)


def test_gradients_of_gradients_through_hand_written_control_flow(executor):
    with static.program_guard(program := static.Program()):
        x, count = watched("x", [None]), static.data("count", [], "int64")
        _, power = static.nn.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, y * x), [0, ds.ones_like(x)])
        y = static.nn.cond(ds.sum(x) > 0, lambda: power, lambda: -power)
        (curvature,) = static.gradients(static.gradients(y, x), x)
    assert_close(run(program, curvature, x=X, count=4)[0], 12 * X**2)
    assert_close(run(program, curvature, x=-X[:1], count=3)[0], [6.0])


def test_training_updates_parameters_and_buffers_between_runs():
    def step(model, x, gradients):
        loss = ds.mean((model(x) - 2) ** 2)
        pairs = gradients(loss)
        with ds.no_grad():
            for parameter, grad in pairs:
                parameter.subtract_(0.1 * grad)
        return loss

    def build():
        ds.seed(0)
        return ds.nn.Sequential(ds.nn.Linear(2, 3), ds.nn.BatchNorm1D(3))

    batch, eager = X.reshape(2, 2).astype("float32"), build()
    ds.seed(0)
    with static.program_guard(program := static.Program(), startup := static.Program()):
        model = ds.nn.Sequential(ds.nn.Linear(2, 3), ds.nn.BatchNorm1D(3))
        loss = step(model, static.data("x", [None, 2]), static.append_backward)
    assert run(startup, None) == [] and len(program.all_parameters()) == 4
    for _ in range(3):
        weights = [each for each in eager.parameters() if each.trainable]
        expected = step(eager, ds.to_tensor(batch), lambda y, w=weights: zip(w, ds.grad(y, w), strict=True))
        assert_close(run(program, loss, x=batch)[0], expected, 1e-5)
    assert_close(model[1]._mean, eager[1]._mean, 1e-5)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, "the feed has no 'x', which the program needs as float64[4]"),
        ({"x": X[:3]}, "the feed 'x' is float64[3], but the program declares float64[4]"),
        ({"x": X.astype("int64")}, "the feed 'x' is int64[4]"),
        ({"x": X, "z": X}, "the feed has ['z']"),
    ],
)
def test_a_wrong_feed_is_named(feed, message):
    program, _, loss = nested_program()
    with pytest.raises(ValueError) as error:
        run(program, loss, **feed)
    assert message in str(error.value)


def test_misuse_is_refused():
    program, x, loss = nested_program()
    with pytest.raises(RuntimeError, match="program_guard"):
        static.append_backward(loss)
    with static.program_guard(program):
        with pytest.raises(TypeError, match="no_grad_set must be a set, list or tuple"):
            static.append_backward(loss, no_grad_set=x)
        with pytest.raises(ValueError, match="one number"):
            static.append_backward(x)
        with pytest.raises(ValueError, match="already has an input"):
            static.data("x", [1])


def test_a_layer_made_after_the_program_is_its_state():
    program = static.Program()
    layer = ds.nn.Linear(4, 1)
    before = layer.weight.numpy()
    with static.program_guard(program):
        layer.bias.stop_gradient = True
        ((weight, grad),) = static.append_backward(ds.sum(layer(static.data("x", [4]))))
        with ds.no_grad():
            weight.subtract_(grad)
    run(program, None, x=X.astype("float32"))
    assert layer.bias.stop_gradient
    assert_close(layer.weight, before - X[:, None], 1e-6)


def test_inputs_and_their_gradients_go_by_name():
    with static.program_guard(program := static.Program()):
        x = watched("x", [4])
        assert static.gradients(x * x, x, no_grad_set={"x"}) == [None]
        static.gradients(static.gradients(x * x, x), x)
    assert_close(run(program, ["x", "x@GRAD"], x=X), [X, 2 * X])


def test_stop_gradient_holds_for_earlier_readers():
    with static.program_guard(program := static.Program()):
        x = watched("x", [4])
        product = (y := x * 3) * x
        y.stop_gradient = True
        grads = static.gradients(product, x)
    assert_close(run(program, grads, x=X), [3 * X])


def test_a_loops_python_counter_is_fetched_and_a_feed_is_copied():
    kept, fed = ds.zeros([4], "float64"), X.copy()
    with static.program_guard(program := static.Program()):
        kept.set_value(x := static.data("x", [4], "float64"))
        count, _ = static.nn.while_loop(lambda i, y: ds.sum(y) < 15, lambda i, y: (i + 1, y * 2), [0, x])
    assert run(program, [count], x=fed) == [3]
    fed[:] = 0
    assert_close(kept, X)


def test_a_tensor_of_another_program_is_refused():
    with pytest.raises(ValueError, match="another program"):
        run(static.Program(), nested_program()[2])
