"""The order of lowering and differentiating, and the split into forward and backward."""

import itertools

import numpy as np
import pytest

from dy2static.backward import append_backward
from dy2static.backward.partial import PrimHooks, differentiate, gradient_program, split
from dy2static.ir import dims, ops, prim, verify
from dy2static.ir.dispatch import apply
from dy2static.ir.program import Role
from support.gradients import Differentiated
from support.programs import build, op_names, reference, tensor, types_of


def network(x, scale):
    hidden = prim.batch_norm(x, scale, scale, axes=(0,), epsilon=1e-5)
    return [hidden, prim.reduce_mean(prim.softmax(hidden, axis=1) * x * 2, axes=(1,), keepdim=False)]


@pytest.fixture
def program():
    return build(network, tensor(4, 3), tensor(3), grad=True)


def names(operations):
    return [operation.type for operation in operations]


def test_the_hooks_spare_custom_vjps_until_backward_exists(program):
    hooks, body = PrimHooks(program), program.body
    assert hooks.custom_vjps == {"batch_norm", "softmax"}
    hooks.before_append_backward(program)
    assert [operation.type for operation in body.ops if operation.op.rule] == ["batch_norm", "softmax"]

    index = append_backward(program, list(body.yields), body.params)
    length, gradient_ops = len(body.ops), body.ops[index:]
    assert names(body.ops[index - 2 : index]) == ["fill_any_like"] * 2
    assert all(operation.role == Role.BACKWARD for operation in gradient_ops)

    _, new_index = hooks.after_append_backward(program, index)
    verify(program)
    assert new_index - index == len(body.ops) - length > 0
    assert body.ops[new_index:] == gradient_ops
    assert not {"batch_norm", "reduce_mean"} & {*names(body.ops[:new_index])}


def test_an_inference_program_is_lowered_whole(program):
    assert not any(operation.op.rule for operation in PrimHooks(program).after_infer(program).body.ops)


@pytest.mark.parametrize("rows", [4, dims.fresh()], ids=["known sizes", "unknown sizes"])
@pytest.mark.parametrize(("activation", "seed_type"), [(ops.tanh, "fill_any_like"), (prim.relu, "fill_constant")])
def test_seeds_of_either_type_are_found_among_ordinary_constants(activation, seed_type, rows):
    joint = differentiate(
        build(lambda x: [activation(x), x > 0, ops.reduce_sum.over(x * 2, [0]) + 1], tensor(rows, 3), grad=True)
    )
    seeds = joint.seed_ops()
    assert joint.targets == [0, 2]
    assert names(seeds) == [seed_type] * 2
    assert [seed.result.shape for seed in seeds] == [(rows, 3), (3,)]
    assert all(Role.LOSS in seed.role for seed in seeds)


@pytest.mark.parametrize(("forward", "backward"), list(itertools.product([False, True], repeat=2)))
def test_gradients_under_every_pair_of_switches(monkeypatch, forward, backward):
    monkeypatch.setattr(prim.switches, "forward", forward)
    monkeypatch.setattr(prim.switches, "backward", backward)
    generator = np.random.default_rng(0)
    arrays = [generator.normal(size=(4, 3)), generator.normal(size=3)]
    program = build(network, *types_of(arrays), grad=True)
    assert bool(PrimHooks(program).custom_vjps) == (forward and backward)
    Differentiated(program).check(arrays, generator)


def test_differentiating_leaves_the_forward_program_alone(program):
    text = str(program)
    split(differentiate(program))
    assert str(program) == text


def test_forward_keeps_only_what_backward_reads():
    program = build(lambda x: [ops.exp(x + 1) + 2], tensor(dims.fresh()), grad=True)
    forward, backward = split(differentiate(program))
    verify(forward)
    verify(backward)
    assert [forward.body.producers()[var].type for var in forward.body.yields] == ["add", "exp"]
    assert "exp" not in op_names(backward)


def test_a_gradient_program_does_not_print_again():
    printed = []

    def function(x):
        apply(ops.host, x, callback=printed.append, results=())
        return [x * x]

    run = reference(gradient_program(build(function, tensor(), grad=True), [True]))
    assert run(np.array(3, np.float32), np.array(1, np.float32)) == [6, True]
    assert printed == []
