"""Gradients through branches, loops and lists, to second order."""

import numpy as np
import pytest

from dy2static.backward.partial import differentiate, gradient_program, split
from dy2static.ir import Block, dims, ops, prim
from dy2static.ir.builder import cond, current_builder, for_loop
from dy2static.ir.program import FOR, Loop
from dy2static.ir.types import FLAG, FLOAT64, INDEX, ListType
from support.gradients import Differentiated
from support.programs import build, tensor, types_of

ROWS = tensor(dims.ANY, dims.ANY, dtype=FLOAT64)


def layer(x, w):
    return ops.tanh(ops.matmul(x, w))


def branch(x, w, n):
    y, z = cond(n > 1, lambda: [layer(x, w), x], lambda: [ops.sin(x), x * x])
    return [y * z + x]


def arms_of_different_sizes(x, w, n):
    (y,) = cond(n > 1, lambda: [ops.concat([ops.sin(x), w], 0)], lambda: [layer(x, w)])
    return [y * y]


def swapping_loop(x, w, n):
    return for_loop(n, [x, ops.cos(x)], lambda _, state: [state[1], layer(state[0], w) * x])[:1]


def nested_loops(x, w, n):
    def inner(j, state):
        return cond(j.equals(0), lambda: [ops.sin(state[0]) * x], lambda: [prim.softmax(layer(state[0], w), axis=1)])

    return for_loop(n, [x], lambda i, state: for_loop(i, state, inner))


def loop_in_a_branch(x, w, n):
    return cond(n > 0, lambda: for_loop(n, [x], lambda _, state: [layer(state[0], w)]), lambda: [x * x])


def growing_state(x, w, n):
    return for_loop(n, [x], lambda _, state: [ops.concat([layer(state[0], w), x], 0)], [ROWS])


def rows_read_and_written(x, w, n):
    def step(i, state):
        row = layer(ops.narrow(state[0], 0, i, 1), w) * ops.take(w, i, axis=0)
        return [ops.update_slice(state[0], row, [i + 1, 0])]

    return for_loop(n, [x], step)


def stacked_list(x, w, n):
    def step(i, state):
        return [ops.list_set(state[0], i, state[1]), layer(state[1], w)]

    items, last = for_loop(n + 1, [ops.list_new(element=x.type), x], step)
    return [prim.concat_list(items, n + 1, 0, stack=True), last * last]


def list_read_twice_and_overwritten(x, w, n):
    def step(i, state):
        newest, oldest = ops.list_get(state[0], i), ops.list_get(state[0], ops.as_index(0))
        return [ops.list_set(ops.list_set(state[0], i + 1, layer(newest, w) * oldest), i, ops.sin(newest))]

    first = ops.list_set(ops.list_new(element=ROWS), ops.as_index(0), x)
    return [prim.concat_list(for_loop(n, [first], step, [ListType(ROWS)])[0], n + 1, 0, stack=False)]


def list_that_forgets_its_sizes(x, w, n):
    zero = ops.as_index(0)
    first = ops.list_set(ops.list_new(element=x.type), zero, x)
    (items,) = for_loop(n, [first], lambda i, state: [ops.list_set(state[0], i + 1, layer(x, w))])
    mixed = ops.list_set(items, n + 1, w * w)
    return [ops.sin(prim.concat_list(mixed, n + 2, 0, stack=False)), ops.sin(ops.list_get(items, zero))]


def loop_that_the_data_ends(x, w, n):
    def is_large(y):
        return ops.reduce_max.over(ops.absolute(y)) * ops.cast(n, y.dtype) > 0.2

    builder, body = current_builder(), Block()
    y = body.add_param(x.type, requires_grad=True)
    with builder.inside(body):
        smaller = 0.5 * y * layer(y, w)
        builder.finish([is_large(smaller), smaller])
    return builder.append_while(is_large(x), [x], body)


def loop_that_collects(x, w, n):
    builder, body = current_builder(), Block()
    index, y = body.add_param(INDEX), body.add_param(x.type, requires_grad=True)
    with builder.inside(body):
        builder.finish([layer(y, w), ops.sin(y) * ops.cast(index + 1, y.dtype)])
    last, items = builder.append_for(n, [x], body)
    return [last, *cond(n > 0, lambda: [prim.concat_list(items, n, 0, stack=False)], lambda: [x * x])]


CASES = [
    *(branch, arms_of_different_sizes, swapping_loop, nested_loops, loop_in_a_branch, growing_state),
    *(rows_read_and_written, stacked_list, list_read_twice_and_overwritten, list_that_forgets_its_sizes),
    *(loop_that_the_data_ends, loop_that_collects),
]


def check_to_second_order(function, executor, symbolic):
    generator = np.random.default_rng(0)
    x, w = generator.normal(size=(4, 3)), generator.normal(size=(3, 3))
    program = build(function, *types_of([x, w], symbolic), INDEX, grad=True)
    first = Differentiated(program, executor)
    second = Differentiated(gradient_program(program, [True] * len(first.joint.targets)), executor)
    for count in (0, 1, 3):
        arrays = [x, w, np.array(count)]
        second.check([*arrays, *first.check(arrays, generator)], generator)


@pytest.mark.parametrize("symbolic", [False, True], ids=["known sizes", "unknown sizes"])
@pytest.mark.parametrize("function", CASES)
def test_interpreted(function, symbolic):
    check_to_second_order(function, "numpy", symbolic)


@pytest.mark.parametrize(
    ("function", "symbolic"), [(nested_loops, False), (growing_state, True), (list_that_forgets_its_sizes, False)]
)
def test_compiled(function, symbolic):
    check_to_second_order(function, "native", symbolic)


def test_large_values_are_recomputed_rather_than_saved(monkeypatch):
    monkeypatch.setenv("DY2STATIC_CHECKPOINT_MB", "inf")

    def function(x, n):
        return [
            ops.reduce_sum.over(ops.exp(ops.tanh(x) * 2) * for_loop(n, [x], lambda _, s: [ops.tanh(s[0] * 2) * x])[0])
        ]

    generator = np.random.default_rng(0)
    x = generator.normal(size=(100, 100)) / 10
    program = build(function, *types_of([x]), INDEX, grad=True)
    saved = [var.type for var in split(differentiate(program))[0].body.yields[1:]]
    # The input, the loop's result, and the state of each iteration.
    assert (saved.count(tensor(100, 100, dtype=FLOAT64)), saved.count(ListType(program.body.params[0].type))) == (2, 1)
    Differentiated(program).check([x, np.array(2)], generator)


NUMBER, ZERO, ONE = tensor(dtype=FLOAT64), np.array(0.0), np.array(1.0)


def test_the_arm_not_taken_gives_no_gradient_and_no_nan(executor):
    def function(x, y, flag):
        root = ops.sqrt(x)
        return cond(flag, lambda: [x * 2], lambda: [root * y])

    gradients = Differentiated(build(function, NUMBER, NUMBER, FLAG, grad=True), executor)
    assert gradients([ZERO, ONE, np.array(True)], [ONE]) == [2, None]
    assert gradients([ZERO, ONE, np.array(False)], [ONE]) == [np.inf, 0]


def test_a_loop_that_never_runs_gives_no_gradient_to_what_it_reads(executor):
    def function(x, y, n):
        root = ops.sqrt(y)
        return for_loop(n, [x], lambda _, state: [state[0] * root])

    gradients = Differentiated(build(function, NUMBER, NUMBER, INDEX, grad=True), executor)
    assert gradients([ONE, ZERO, np.array(0)], [ONE]) == [1, None]
    assert gradients([ONE, np.array(4.0), np.array(2)], [ONE]) == [4, 1]


def test_a_negative_count_runs_no_iteration(executor):
    program = build(lambda x, n: for_loop(n, [x], lambda _, state: [state[0] * state[0]]), NUMBER, INDEX, grad=True)
    gradients = Differentiated(program, executor)
    for count, expected in ((-1, 1), (-(2**63), 1), (2, 32)):
        assert gradients([np.array(2.0), np.array(count)], [ONE]) == [expected]


def test_the_reverse_of_a_for_collects_neither_a_counter_nor_the_index():
    def function(x, n):
        return for_loop(n, [x], lambda i, state: [state[0] + ops.take(x, i, axis=0)])

    joint = differentiate(build(function, tensor(3, dtype=FLOAT64), INDEX, grad=True))
    forward, backward = (Loop(each) for each in joint.program.body.ops if each.op is FOR)
    assert forward.collected == []
    assert backward.control is forward.control


def test_state_that_a_loop_overwrites_gets_no_gradient():
    def function(x, y, n):
        return for_loop(n, [ops.sqrt(x)], lambda _, state: [y * 3])

    gradients = Differentiated(build(function, NUMBER, NUMBER, INDEX, grad=True))
    assert gradients([ZERO, ONE, np.array(2)], [ONE]) == [None, 3]
    assert gradients([ONE, ONE, np.array(0)], [ONE]) == [0.5, None]


def test_an_element_that_is_never_read_gets_no_gradient():
    def function(x, y, n):
        items = ops.list_set(ops.list_new(element=NUMBER), ops.as_index(0), ops.sqrt(x))
        return [ops.list_get(ops.list_set(items, ops.as_index(1), y), n)]

    gradients = Differentiated(build(function, NUMBER, NUMBER, INDEX, grad=True))
    assert gradients([ZERO, ONE, np.array(1)], [ONE]) == [None, 1]


@pytest.mark.parametrize(("seeded", "expected"), [([True, False], [2, None]), ([False, True], [np.inf, 1])])
def test_an_output_without_a_seed_contributes_nothing(seeded, expected):
    program = build(lambda x, y: [x * 2, ops.sqrt(x) + y], NUMBER, NUMBER, grad=True)
    assert Differentiated(program, seeded=seeded)([ZERO, ONE], [np.array(float(flag)) for flag in seeded]) == expected


def test_an_absent_gradient_is_absent_at_second_order_too():
    def function(x, flag):
        root = ops.sqrt(x)
        return cond(flag, lambda: [x * x], lambda: [root])

    second = Differentiated(gradient_program(build(function, NUMBER, FLAG, grad=True), [True]))
    assert second([ZERO, np.array(True), ONE], [ONE]) == [2, 0]
