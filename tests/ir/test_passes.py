"""What each pass removes, and what it must leave."""

import numpy as np
import pytest

from dy2static.ir import dims, ops, passes
from dy2static.ir.builder import cond, for_loop
from dy2static.ir.dispatch import apply
from dy2static.ir.types import BOOL, FLAG, FLOAT32, INDEX
from support.programs import assert_same, build, op_names, reference, tensor
from support.random_graphs import RandomGraphs

EDGES = np.array([[0.0, -0.0, 1.5], [np.inf, -np.inf, np.nan]], FLOAT32)


def optimized(function, *types):
    program = build(function, *types)
    passes.optimize(program)
    return program


def work(block):
    return [operation.type for operation in block.ops if operation.op is not ops.fill_constant]


REWRITES = {
    "times one": (lambda x: x * 1, []),
    "plus zero changes -0.0": (lambda x: x + 0, ["add"]),
    "times zero keeps NaN": (lambda x: x * 0, ["multiply"]),
    "exact reciprocal": (lambda x: x / 4, ["multiply"]),
    "inexact reciprocal": (lambda x: x / 3, ["divide"]),
    "square": (lambda x: x**2, ["multiply"]),
    "constants": (lambda x: x * (ops.sqrt(x.like(4)) - 1), []),
    "common subexpression": (lambda x: ops.exp(x) - ops.exp(x), ["exp", "subtract"]),
    "zeros of either sign": (lambda x: ops.concat([x * 0.0, x * -0.0], 0), ["multiply", "multiply", "concat"]),
    "markers": (lambda x: ops.detach(ops.identity(ops.watch(x))), []),
    "transposes": (lambda x: ops.swap_last(ops.swap_last(x)), []),
    "reshapes": (lambda x: ops.reshape(ops.reshape(x, [6]), [3, 2]), ["reshape"]),
    "broadcast last": (lambda x: ops.exp(ops.broadcast_to(x, [4, 2, 3])), ["exp", "broadcast_to"]),
    "decided selection": (lambda x: ops.where(ops.scalar(False, BOOL), ops.exp(x), x), []),
    "decided branch": (lambda x: cond(x.like(1) > 0, lambda: [-x], lambda: [ops.exp(x)])[0], ["neg"]),
    "and with a wider true": (
        lambda x: (ops.reduce_max.over(x) < 0) & ops.full([3], True, BOOL),
        ["reduce_max", "less_than", "broadcast_to"],
    ),
}


@pytest.mark.parametrize("name", REWRITES)
def test_simplify(name):
    function, remaining = REWRITES[name]
    before, after = (make(lambda x: [function(x)], tensor(2, 3)) for make in (build, optimized))
    assert work(after.body) == remaining
    assert_same(reference(after)(EDGES)[0], reference(before)(EDGES)[0])


def test_a_size_is_read_from_the_earliest_tensor_that_has_it():
    program = optimized(lambda x: [ops.swap_last(ops.exp(x)).size(1)], tensor(dims.fresh(), 3))
    assert op_names(program) == ["dim"]


def test_one_arm_does_not_share_what_the_other_computed():
    program = optimized(lambda x, flag: [*cond(flag, lambda: [-x], lambda: [ops.exp(-x)]), -x], tensor(3), FLAG)
    assert op_names(program).count("neg") == 3


def test_dead_code_keeps_effects_and_whatever_may_raise():
    def function(x, y, flag):
        ops.exp(x)
        ops.add(x, y)
        cond(flag, lambda: [ops.log(x)], lambda: [x])
        for _ in range(2):
            apply(ops.host, x, callback=print, results=())
        cond(flag, lambda: [ops.require(~flag, ValueError, "no")][:0], list)
        return []

    program = optimized(function, tensor(3), tensor(dims.fresh()), FLAG)
    assert op_names(program) == ["add", "host", "host", "if", "bitwise_not", "check"]


def test_loop_state_that_is_unread_or_unchanged_is_dropped():
    def function(x, count):
        return for_loop(count, [x, x, x], lambda _, state: [state[0] * state[1], state[1], ops.exp(state[2])])[:1]

    program = optimized(function, tensor(3), INDEX)
    assert [param.type for param in program.blocks[1].params] == [INDEX, tensor(3)]
    assert "exp" not in op_names(program)


def test_only_invariants_that_cannot_fail_leave_a_loop():
    def function(x, y, count):
        def step(_, state):
            return [state[0] + ops.exp(x) + (x - y) + ops.take(x, count, axis=0)]

        return for_loop(count, [x], step, [tensor(3)])

    program = optimized(function, tensor(3), tensor(dims.fresh()), INDEX)
    assert work(program.body) == ["exp", "for"]
    x = np.ones(3, FLOAT32)
    assert_same(reference(program)(x, np.ones(5, FLOAT32), np.array(0))[0], x)


def test_a_window_stays_behind_the_check_that_guards_it():
    def function(x, length):
        def step(_, state):
            ops.require(length <= 3, ValueError, "too long")
            return [state[0] + ops.reduce_sum.over(ops.narrow(x, 0, 0, length))]

        return for_loop(length, [x], step)

    assert work(optimized(function, tensor(3), INDEX).body) == ["less_equal", "for"]


def test_optimising_keeps_the_results_of_random_graphs():
    graphs = RandomGraphs(range(200, 230))
    program, arrays = graphs.program.clone(), graphs.inputs(1)
    passes.optimize(program)
    assert len(op_names(program)) < len(op_names(graphs.program))
    for found, expected in zip(reference(program)(*arrays), reference(graphs.program)(*arrays), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
