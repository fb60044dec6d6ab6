"""Backward holds no op that nothing needs."""

import sys

import numpy as np

import dy2static as ds
from dy2static import static
from dy2static.ir import passes
from support.mechanisms import assert_close, backward_ops, leaf, op_types, watched

F = ds.nn.functional


def classifier_gradient(prepare_label):
    weight = leaf(3, 4)
    with static.program_guard(program := static.Program()):
        label = prepare_label(static.data("label", [2], "int64"))
        ((_, grad),) = static.append_backward(F.cross_entropy(leaf(2, 3, seed=1).detach() @ weight, label) * 3)
    return program, static.Executor().run(program, {"label": [1, 3]}, grad)[0]


def test_a_label_cast_twice_gets_no_gradient_ops():
    def cast_twice(label):
        as_float = ds.cast(label, "float32")
        as_float.stop_gradient = False
        return ds.cast(as_float, "int64")

    (program, grad), (plain, expected) = classifier_gradient(cast_twice), classifier_gradient(lambda label: label)
    assert op_types(backward_ops(program)) == op_types(backward_ops(plain))
    ds.ir.verify(program)  # Every input has a source.
    assert_close(grad, expected)


def test_a_loss_without_parameters_runs():
    with static.program_guard(program := static.Program()):
        loss = ds.mean(F.one_hot(static.data("label", [2], "int64"), 4))
        assert static.append_backward(loss) == []
    assert static.Executor().run(program, {"label": [1, 3]}, loss) == [0.25]


def test_frozen_parameters_and_plain_inputs_cost_nothing():
    def products_in_backward(frozen):
        weights = [leaf(3, 3, seed=seed) for seed in range(3)]
        for weight in weights[:frozen]:
            weight.stop_gradient = True
        converted = ds.to_static(lambda x: ds.sum(ds.tanh(ds.tanh(x @ weights[0]) @ weights[1]) @ weights[2]))
        converted(leaf(2, 3).detach())
        return op_types(converted.concrete_program.partial_program.backward.body.walk()).count("matmul")

    assert [products_in_backward(frozen) for frozen in range(3)] == [5, 3, 1]


def chain(length):
    """Every other op is dead."""
    with static.program_guard(program := static.Program()):
        y = x = watched("x", [2])
        for _ in range(length):
            y, _ = ds.sin(y), ds.cos(y)
        (grad,) = static.gradients(y, x)
        program.body.yields = [grad._read()]
    return program


def test_the_pass_alone_removes_what_is_dead_in_linear_work():
    def calls_made(program):
        events = []
        sys.setprofile(lambda *event: events.append(None))
        try:
            passes.remove_dead_code(program.body)
        finally:
            sys.setprofile(None)
        return len(events)

    short, long = chain(50), chain(500)
    assert calls_made(long) <= 10.1 * calls_made(short)
    assert op_types(each for each in long.body.ops if not each.role) == ["sin"] * 500
    assert np.all([each.type != "neg" for each in long.body.ops])  # What a gradient of cos would add.
