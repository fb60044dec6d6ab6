"""Lowering composites, in whole or in part."""

import numpy as np
import pytest

from dy2static.ir import dims, prim, to_prim, verify
from dy2static.ir.builder import cond
from dy2static.ir.types import FLAG, FLOAT32
from support.programs import assert_close, build, op_names, reference, tensor


def composites(program):
    return [operation.type for operation in program.body.walk() if operation.op.rule]


@pytest.fixture
def program():
    def function(x, scale):
        return [prim.softmax(prim.batch_norm(prim.relu(x), scale, scale, axes=(0,), epsilon=1e-5), axis=1)]

    return build(function, tensor(dims.fresh(), 3), tensor(3))


def test_full_lowering_keeps_the_outputs(program):
    arrays = np.random.default_rng(0).normal(size=(4, 3)).astype(FLOAT32), np.ones(3, FLOAT32)
    outputs, expected = list(program.body.yields), reference(program)(*arrays)
    to_prim(program.body)
    verify(program)
    assert composites(program) == []
    assert program.body.yields == outputs
    assert_close(reference(program)(*arrays), expected)


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"whitelist": {"batch_norm"}}, ["relu", "reduce_mean", "reduce_mean", "softmax"]),
        ({"blacklist": {"batch_norm"}}, ["batch_norm"]),
        ({"blacklist": {"reduce_mean"}}, ["reduce_mean", "reduce_mean"]),
        ({"whitelist": {"relu", "softmax"}, "blacklist": {"relu"}}, ["relu", "batch_norm"]),
        ({"start_idx": 0}, []),
        ({"start_idx": 2}, ["relu", "batch_norm"]),
        ({"start_idx": 3}, ["relu", "batch_norm", "softmax"]),
        ({"backward_length": 0}, []),
        ({"backward_length": 2}, ["batch_norm", "softmax"]),
    ],
)
def test_partial_lowering(program, options, left):
    spared = [operation for operation in program.body.ops if operation.type in left]
    to_prim([program.body], **options)
    verify(program)
    assert composites(program) == left
    assert all(operation in program.body.ops for operation in spared)


@pytest.mark.parametrize(
    ("switch", "value", "left"),
    [("forward", False, ["relu", "batch_norm", "softmax"]), ("blacklist", frozenset({"relu"}), ["relu"])],
)
def test_the_global_switches(program, monkeypatch, switch, value, left):
    monkeypatch.setattr(prim.switches, switch, value)
    to_prim(program.body)
    assert composites(program) == left


def test_nested_blocks_are_lowered_or_spared_with_their_owner():
    def function(x, flag):
        return [*cond(flag, lambda: [prim.silu(x)], lambda: [x]), *cond(flag, lambda: [x], lambda: [prim.relu(x)])]

    program = build(function, tensor(3), FLAG)
    to_prim(program.blocks, backward_length=1)
    verify(program)
    assert composites(program) == ["relu"]


def test_a_rule_that_returns_its_operand():
    program = build(lambda x: [prim.split(x, lengths=(3,), axis=0)], tensor(3))
    to_prim(program.body)
    verify(program)
    assert op_names(program) == ["identity"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"start_idx": 0, "backward_length": 0}, AssertionError),
        ({"start_idx": 4}, AssertionError),
        ({"backward_length": -2}, AssertionError),
        ({"blacklist": ["relu"]}, TypeError),
        ({"whitelist": "relu"}, TypeError),
        ({"blocks": "block"}, TypeError),
        ({"blocks": []}, TypeError),
    ],
)
def test_bad_arguments(program, options, error):
    with pytest.raises(error):
        to_prim(**{"blocks": program.body, **options})
