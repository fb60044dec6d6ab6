"""Rewinding a tensor that a loop writes a part at a time.

Its slices would each be copied for the gradient, at every step. Where the steps read more than they write, as in a
factorisation, they save only what they overwrite. The reverse loop starts from the final tensor and undoes the writes.
"""

from __future__ import annotations

from collections.abc import Container

from dy2static.ir import dims, ops
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import Value
from dy2static.ir.ops.sizes import fill_sizes
from dy2static.ir.program import IF, Block, Loop, Operation, Var
from dy2static.ir.types import TensorType

from .forward_values import ForwardValues
from .registry import VJPS

_UNKNOWN_SIDE, _INNER_STEPS = 64, 16  # Guesses.


def origin(block: Block, var: Var, versions: set[Var]) -> Var | None:
    """The value from which only writes in the block lead to this one, if any. `versions` gains those on the way."""
    producers = block.producers()
    found: Var | None = var
    while found is not None and (operation := producers.get(found)):
        versions.add(found)
        position = operation.results.index(found)
        if operation.op is IF:
            first, second = (origin(arm, arm.yields[position], versions) for arm in operation.blocks)
            found = first if first is second else None
        elif operation.op.loops:
            found = inner.initial[position] if _is_only_written(inner := Loop(operation), position, versions) else None
        else:
            found = operation.inputs[0] if operation.op is ops.update_slice_op else None
    return found


def _is_only_written(loop: Loop, position: int, versions: set[Var]) -> bool:
    if position >= len(loop.params) or not isinstance(loop.params[position].type, TensorType):
        return False
    versions.add(loop.params[position])
    return origin(loop.body, loop.next[position], versions) is loop.params[position]


def versions_to_rewind(loop: Loop, position: int, active: Container[Var]) -> set[Var]:
    """Those of a tensor in the loop's state; or none, if it cannot be rewound or is not worth it."""
    versions, views, needed = set[Var](), set[Var](), dict[Var, int]()

    def written(block: Block, times: int) -> int:
        total = 0
        for each in block.ops:
            parts = [var for var in each.inputs if var in versions or var in views]
            total += sum(written(inner, times * _INNER_STEPS**each.op.loops) for inner in each.executed_blocks)
            if each.op is ops.update_slice_op and each.result in versions:
                total += times * _size(each.inputs[1])
            elif each.op.view and parts:
                views.add(each.result)
            elif each.op in VJPS and VJPS[each.op].values:
                is_scaled = each.op in (ops.multiply, ops.matmul) and not all(var in active for var in each.inputs)
                needed.update({var: times * _size(var) for var in parts if _size(var) > 1 and not is_scaled})
        return total

    can = _is_only_written(loop, position, versions) and all(var in active for var in versions)
    return versions if can and written(loop.body, 1) < sum(needed.values()) else set()


def _size(var: Var) -> int:
    return dims.static_size(var.shape, _UNKNOWN_SIDE)


def undone(write: Operation, forward: ForwardValues) -> Value:
    """The tensor before a write, from that after it."""
    (x, update, *sizes), starts, steps = write.inputs, write.attributes["starts"], write.attributes["steps"]
    is_element = all(size == 1 for size in update.shape)  # It is saved as a scalar, which takes no buffer.
    with Builder(reading := Block(), write.role, write.location).active() as builder:
        old = ops.window(x, fill_sizes(starts, sizes), update.sizes, steps)
        kept = builder.as_var(ops.reshape(old, []) if is_element else old)
    forward.insert(reading.ops, write)
    restored = ops.reshape(forward.value(kept), [1] * update.rank) if is_element else forward.value(kept)
    return ops.update_slice(forward.value(write.result), restored, fill_sizes(starts, map(forward.value, sizes)), steps)
