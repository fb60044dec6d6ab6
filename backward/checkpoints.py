"""Checkpoints, which bound what a long loop saves for its gradient.

The loop runs in *segments*, each of which ends when what it has saved passes the budget. Only the last segment's values
are kept, and the state at the start of each. The reverse loop runs each earlier segment again when it comes to it.
So a loop that stays within the budget repeats nothing, and no length need be known. Once the checkpoints outweigh the
budget, the segments grow with them, and memory grows as the square root of the length.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

from dy2static.ir import ops, types
from dy2static.ir.builder import Builder, cond, current_builder, for_loop, outer_view
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.passes import remove_dead_code
from dy2static.ir.program import WHILE, Block, Loop, Operation, Program, Role, Var
from dy2static.ir.types import ListType

from .forward_values import NestedValues, estimated_bytes

NAME = "checkpoints"  # Of the list of where the segments start, by which the debugging tools know such a loop.
_OVERHEAD = 64  # Bytes that a saved value takes besides its elements.
# Segments make more code. A loop of unknown length gets them if it would pass the budget within so many steps.
_MANY_STEPS = 2**14
_DEEPEST = 1  # The most loops around one that gets them on such a guess.


def budget() -> int:
    """In bytes."""
    text = os.environ.get("DY2STATIC_CHECKPOINT_MB") or "256"
    try:
        if (megabytes := float(text)) >= 0:
            return int(min(megabytes, 2.0**40) * 2**20)
    except ValueError:
        pass
    raise ValueError(f"DY2STATIC_CHECKPOINT_MB must be a number of megabytes, not {text!r}")


def bound_memory(saving: NestedValues, reverse: Operation) -> None:
    """Put a loop and its reverse, which has just been built, into segments if it may pass the budget."""
    if grad_enabled.get() or not _is_worth_it(saving, loop := Loop(saving.owner)):
        return
    again = _Rerun(loop, list(saving.lists))
    if 2 * sum(map(saving.estimate, again.volatile)) < sum(map(saving.estimate, _saved(saving, loop))):
        _reverse_in_segments(saving, reverse, again, _run_in_segments(saving, loop, again))


def _saved(saving: NestedValues, loop: Loop) -> list[Var]:
    return [var for var, result in zip(loop.collected, loop.lists, strict=True) if result in saving.lists]


def _is_worth_it(saving: NestedValues, loop: Loop) -> bool:
    saved = _saved(saving, loop)
    step, count = sum(map(saving.estimate, saved)), saving.count
    is_guess = count is None or any(saving.is_guessed(var) for var in saved)
    if saving.outer.loops_around:  # Each step of the outer loop would keep a checkpoint.
        held = sum(estimated_bytes(var.type, saving.unknown_size) for var in (*loop.params, *loop.body.free_vars()))
        if (is_guess and saving.outer.loops_around > _DEEPEST) or held > step * (8 if count is None else count / 4):
            return False
    return step * (_MANY_STEPS if count is None else count) > budget()


class _Rerun:
    """A step without effects: from the index, the `volatile` values and the state, to the state and what is `saved`.

    What the step has from Python or from outside memory cannot be had again, so that is kept for every step.
    """

    def __init__(self, loop: Loop, saved: list[Var]) -> None:
        collected, volatile, kept = dict(zip(loop.lists, loop.collected, strict=True)), dict[Var, None](), []
        for operation in loop.body.ops:
            is_part = (operation.op.view or operation.op is ops.take) and operation.inputs[0] in volatile
            if is_part or any(each.op.volatile and each.results for each in Block((), [operation]).walk_executed()):
                volatile.update(dict.fromkeys(operation.results))
            else:
                kept.append(operation)
        step = Block(loop.params, kept, [*loop.next, *(collected[var] for var in saved)]).copy({})
        for block in Program(step).blocks:
            block.ops = [each for each in block.ops if each.results or not each.op.effect]
            for operation in block.ops:
                operation.role = Role.BACKWARD
        remove_dead_code(step)
        self.saved, self.volatile = saved, [var for var in step.free_vars() if var in volatile]
        self.step = Block([_index(loop), *self.volatile, *step.params], step.ops, step.yields).copy({})

    def lists(self, first: Value, length: Value, state: Sequence[Value], recorded: Sequence[Value]) -> list[Var]:
        builder, body, count = current_builder(), Block(), len(self.volatile) + 1
        body.params = [Var(types.INDEX), *self.step.params[count:]]
        with builder.inside(body):
            index = first + body.params[0]
            given = [index, *(ops.list_get(items, index) for items in recorded)]
        self.step.rename(dict(zip(self.step.params, map(builder.as_var, given), strict=False)))
        body.ops, body.yields = [*body.ops, *self.step.ops], self.step.yields
        return builder.append_for(length, state, body)[len(state) :]


def _weight(value: Value) -> Value:
    """Its bytes. A list's last item stands for all."""
    if not isinstance(value.type, ListType):
        return ops.as_index(ops.size_product(value.sizes) * value.dtype.itemsize + _OVERHEAD)
    count = ops.list_extent(value)
    return cond(count > 0, lambda: [count * _weight(ops.list_get(value, count - 1))], lambda: [count])[0]


def _total_weight(values: Sequence[Value]) -> Value:
    return functools.reduce(ops.add, map(_weight, values), ops.as_index(0))


def _index(loop: Loop) -> Var:
    return Var(types.INDEX) if loop.index is None else loop.index


def _empty(like: Var) -> Value:
    assert isinstance(like.type, ListType)
    return ops.list_new(element=like.type.element)


class _Segments(NamedTuple):
    """What a loop in segments gives its reverse."""

    recorded: Sequence[Var]  # The results of volatile ops, at every step.
    starts: Var
    states: Sequence[Var]
    steps: Var


def _run_in_segments(saving: NestedValues, loop: Loop, again: _Rerun) -> _Segments:
    """The op becomes a loop over segments, with the same results. The reverse's lists are the last segment's."""
    operation, body, size = loop.operation, loop.body, len(loop.params)
    collected, outside = dict(zip(loop.lists, loop.collected, strict=True)), outer_view(operation)
    recorded = [Var(ListType(outside(var.type))) for var in again.volatile]
    collected.update(zip(recorded, again.volatile, strict=True))
    whole = [var for var in collected if var not in again.saved]  # These lists have an item for every step.

    def param(like: Var) -> Var:
        """A size that the steps change gets another symbol, since it is not the same within a segment."""
        return Var(types.instantiate(outside(like.type)), like.requires_grad)

    with (
        Builder(before := Block(), operation.role, operation.location).active() as builder,
        setting(grad_enabled, True),
    ):
        zero, goes = ops.as_index(0), loop.control if loop.index is None else loop.control > 0
        initial = [*loop.initial, *map(_empty, whole), zero, goes, zero, *map(_empty, again.saved)]
        outer = Block([*map(param, (*loop.params, *whole)), Var(types.INDEX), Var(types.FLAG), Var(types.INDEX)])
        *carried, step, going, number = outer.params
        outer.params += map(param, again.saved)
        with builder.inside(outer):
            limit = ops.maximum(ops.as_index(budget()), number * _total_weight(carried[:size]))
            lists, index, spent = [*map(param, whole)], _index(loop), Var(types.INDEX)
            with builder.inside(body):
                more = index + 1 < loop.control if loop.condition is None else loop.condition
                total = spent + _total_weight([collected[var] for var in again.saved])
                longer = [ops.list_set(items, index, collected[var]) for items, var in zip(lists, whole, strict=True)]
                following = [*loop.next, *longer, index + 1, more, total]
                builder.finish([more & (total < limit), *following, *(collected[var] for var in again.saved)])
            body.params = [*loop.params, *lists, index, Var(types.FLAG), spent]
            found = builder.append_while(going, [*carried, step, going, zero], body)
            (*final, stop, more), saved = found[: len(carried) + 2], found[len(carried) + 3 :]
            builder.finish([more, *final, stop, more, number + 1, *saved, step, *carried[:size]])
        results = builder.append_while(goes, initial, outer)
    made = before.ops.pop()
    results[: size + len(whole)] = [*loop.final, *whole]
    results[len(carried) + 3 : len(outer.params)] = again.saved
    operation.op, operation.inputs, operation.blocks, operation.results = WHILE, made.inputs, made.blocks, results
    saving.outer.insert(before.ops, operation)
    starts, *states = results[len(outer.params) :]
    starts.name = NAME
    return _Segments(recorded, starts, states, results[len(carried)])


def _reverse_in_segments(saving: NestedValues, reverse: Operation, again: _Rerun, segments: _Segments) -> None:
    builder, fetch, loop = current_builder(), saving.outer.value, Loop(reverse)
    builder.block.ops.remove(reverse)
    outside = outer_view(reverse)
    again.step.rename({var: builder.as_var(fetch(var)) for var in again.step.free_vars()})
    starts, count, kept = fetch(segments.starts), fetch(segments.steps), [saving.lists[var] for var in again.saved]
    recorded, states = [*map(fetch, segments.recorded)], [*map(fetch, segments.states)]
    number = ops.list_extent(starts)

    def reverse_segment(done: Value, state: Sequence[Value]) -> list[Value]:
        *grads, stop = state[len(kept) :]
        first = ops.list_get(starts, position := number - 1 - done)

        def rerun() -> list[Var]:
            return again.lists(first, stop - first, [ops.list_get(each, position) for each in states], recorded)

        lists = dict(zip(kept, cond(done.equals(0), lambda: state[: len(kept)], rerun), strict=True))
        body = Block([Var(types.INDEX), *loop.params], (), loop.body.yields)
        with builder.inside(body):
            overall, local = count - stop + body.params[0], stop - first - 1 - body.params[0]
        for operation in loop.body.ops:
            if operation.op is ops.list_get and operation.inputs[0] in lists:
                operation.inputs = [builder.as_var(lists[operation.inputs[0]]), builder.as_var(local)]
        body.ops += loop.body.ops
        body.rename({loop.body.params[0]: builder.as_var(overall)})
        # The lists are let go of, so that only one segment's are held at a time.
        return [*(_empty(builder.as_var(each)) for each in kept), *builder.append_for(stop - first, grads, body), first]

    state_types = [*(each.type for each in kept), *(outside(each.type) for each in loop.params), types.INDEX]
    for_loop(number, [*kept, *loop.initial, count], reverse_segment, state_types)
    builder.block.ops[-1].results[len(kept) : -1] = loop.final
