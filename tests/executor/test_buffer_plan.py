"""What the buffer plan says about small programs, and that the executors follow it."""

import numpy as np
import pytest

from dy2static.executor.plan.buffers import BufferPlan, Use
from dy2static.ir import ops
from dy2static.ir.builder import cond, current_builder
from dy2static.ir.program import FOR, WHILE, Block, Loop
from dy2static.ir.types import FLAG, FLOAT32, INDEX
from support.programs import build, compiled_forms, reference, tensor

BORROW, MOVE, SHARE = Use.BORROW, Use.MOVE, Use.SHARE


def planned(function, *types, **options):
    body = build(function, *types).body
    return body, BufferPlan(body, **options)


def named(block, name):
    return [operation for operation in block.walk() if operation.type == name]


def uses(plan, point):
    return [each.use for each in sorted(plan.transfers[point], key=lambda each: each.position) if each.source.shape]


def written(x, index=0):
    return ops.update_slice(x, ops.full([1], 9, x.dtype), [index])


@pytest.fixture(params=[FOR, WHILE], ids=str)
def repeat(request):
    """Builds a loop of `state = step(index, *state)`. What `step` returns after the state is collected."""

    def loop(count, initial, step):
        builder, body = current_builder(), Block()
        index, *state = (body.add_param(type_) for type_ in (INDEX, *(value.type for value in initial)))
        with builder.inside(body):
            counter = [index + 1 < count, index + 1] if request.param is WHILE else []
            builder.finish([*counter, *step(index, *state)])
        if request.param is FOR:
            return builder.append_for(count, initial, body)
        return builder.append_while(count > 0, [ops.as_index(0), *initial], body)[1:]

    return loop


def test_a_buffer_is_released_after_its_last_reader():
    body, plan = planned(lambda x, unread: [ops.exp(x) * x], tensor(3), tensor(3))
    (x, unread), (exp, multiply) = body.params, body.ops
    assert [plan.releases[point] for point in (body, exp, multiply)] == [[unread], [], [exp.result, x]]
    assert uses(plan, body) == [MOVE]


def test_a_value_that_is_returned_twice_is_shared_before_it_is_moved():
    body, plan = planned(lambda x: [x, x], tensor(3))
    assert [each.use for each in plan.transfers[body]] == [SHARE, MOVE]


@pytest.mark.parametrize(
    ("rest", "use"),
    [
        (lambda x, view: [ops.exp(view), x], BORROW),
        (lambda x, view: [ops.exp(view)], MOVE),
        (lambda x, view: [view, x], SHARE),
    ],
)
def test_a_view_needs_a_reference_only_if_it_may_outlive_its_tensor(rest, use):
    body, plan = planned(lambda x: rest(x, ops.swap_last(x)), tensor(2, 3))
    (x,), view = body.params, body.ops[0]
    assert uses(plan, view) == [use]
    assert (plan.slots[view.result] == plan.slots[x]) == (use is not SHARE)
    assert any(view.result in released for released in plan.releases.values()) == (use is MOVE)


def test_only_a_dying_operand_is_offered_for_reuse():
    def reusable(operation, dying):
        return dict(zip(operation.results, dying, strict=False))

    body, plan = planned(lambda x: [ops.exp(x) * x, x], tensor(3), reusable=reusable)
    exp, multiply = body.ops
    assert plan.reuses == {multiply.result: exp.result}


@pytest.mark.parametrize(
    ("function", "use", "is_certain"),
    [
        (lambda x: [written(-x)], MOVE, True),
        (lambda x: [written(x)], MOVE, False),
        (lambda x: [written(y := -x), y], SHARE, False),
        (lambda x: [ops.narrow(y := -x, 0, 0, 2), written(y)], MOVE, False),
        (lambda x: [ops.update_slice(y := -x, y, [0])], SHARE, False),
    ],
    ids=["fresh", "input", "still read", "viewed", "its own update"],
)
def test_a_write_is_checked_unless_it_is_certain_to_be_in_place(function, use, is_certain):
    body, plan = planned(function, tensor(3))
    (write,) = named(body, "update_slice")
    assert (uses(plan, write), write in plan.in_place) == ([use], is_certain)
    assert plan.checked == (set() if is_certain else {write.result})


def test_each_arm_takes_or_releases_what_dies_in_a_branch():
    body, plan = planned(lambda p, x, y: cond(p, lambda: [x], lambda: [y]), FLAG, tensor(3), tensor(3))
    (_, x, y), (branch,) = body.params, body.ops
    assert [plan.releases[point] for point in (*branch.blocks, branch)] == [[y], [x], []]
    assert [plan.is_free(*plan.transfers[arm]) for arm in branch.blocks] == [True, False]


def test_a_swap_is_two_moves_between_slots(repeat):
    body, plan = planned(lambda n, x, y: repeat(n, [x, y], lambda i, a, b: [b, a]), INDEX, tensor(3), tensor(3))
    loop, (x, y) = Loop(body.ops[-1]), map(plan.slots.get, body.params[1:])
    moves = [each for each in plan.transfers[loop.body] if not plan.is_free(each)]
    assert [(each.use, plan.slots[each.source], plan.slots[each.target]) for each in moves] == [
        (MOVE, y, x),
        (MOVE, x, y),
    ]


def test_a_loop_shares_an_initial_value_that_its_body_reads(repeat):
    body, plan = planned(lambda n, x: repeat(n, [x], lambda i, a: [a + x]), INDEX, tensor(3))
    assert uses(plan, body.ops[-1]) == [SHARE]
    assert plan.releases[body.ops[-1]].count(body.params[1]) == 1


def test_nested_loops_that_only_write_check_once_and_move_no_reference(repeat):
    def function(n, x):
        return repeat(n, [x], lambda i, a: repeat(n, [a], lambda j, b: [written(b, j)]))

    body, plan = planned(function, INDEX, tensor(3))
    outer = Loop(body.ops[-1])
    inner = Loop(outer.body.ops[-1])
    assert plan.checked == {outer.params[-1]}
    points = (outer.operation, outer.body, inner.operation, inner.body)
    assert all(plan.is_free(each) for point in points for each in plan.transfers[point])


def test_a_loop_that_collects_its_state_checks_every_write(repeat):
    body, plan = planned(lambda n, x: repeat(n, [x], lambda i, a: [written(a, i)] * 2), INDEX, tensor(3))
    loop = Loop(body.ops[-1])
    assert uses(plan, loop.body) == [MOVE, SHARE]
    assert plan.checked == {named(body, "update_slice")[0].result}


@pytest.mark.parametrize("count", [-1, 0, 1, 3])
def test_the_executors_follow_the_plan(repeat, count):
    def function(n, x):
        def step(i, a, b, c, d):
            return [written(b, i), a, written(c, i), written(d, i), c, i]

        *state, versions, indices = repeat(n, [x, x, -x, x * 2], step)
        last = ops.list_extent(indices) - 1
        return [*state, x, *cond(last >= 0, lambda: [ops.list_get(versions, last)], lambda: [x]), last]

    program, x = build(function, INDEX, tensor(3)), np.arange(3, dtype=FLOAT32)
    expected = [each.tolist() for each in reference(program)(np.array(count), x)]
    assert expected[-1] == max(count, 0) - 1
    for run in compiled_forms(program):
        assert [each.tolist() for each in run(np.array(count), x)] == expected
    assert x.tolist() == [0, 1, 2]
