"""Sequences of our ops that are one op in ONNX, and that would be slow if translated op by op."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dy2static.ir import ops
from dy2static.ir.dims import Dim
from dy2static.ir.dispatch import Size
from dy2static.ir.ops.sizes import fill_sizes, known_dim
from dy2static.ir.program import Loop, Operation, Var


def unexpanded_operands(operation: Operation, producers: Mapping[Var, Operation]) -> Sequence[Var]:
    """The operands from before `ops.broadcast_together` copied them: ONNX repeats an unknown size of 1 by itself."""
    operands = operation.inputs
    while isinstance(operation.op, ops.Elementwise) or operation.op is ops.matmul:
        expansions = {
            var: producers[var] for var in operands if var in producers and producers[var].op is ops.broadcast_op
        }
        sources = [expansions[var].inputs[0] if var in expansions else var for var in operands]
        spare = 2 if operation.op is ops.matmul else 0
        if not expansions or not all(_is_implied(each, sources, spare, producers) for each in expansions.values()):
            break
        operands = sources
    return operands


def _is_implied(expansion: Operation, sources: Sequence[Var], spare: int, producers: Mapping[Var, Operation]) -> bool:
    """Whether broadcasting `sources` together does all that `expansion` does. The last `spare` axes take no part."""

    def candidates(size: Size, wanted: set[Dim]) -> set[Dim | None]:
        """The sizes that `size` was chosen from, by `b if a == 1 else a`, going back no further than `wanted`."""
        known = known_dim(size)
        producer = producers.get(size) if isinstance(size, Var) and known not in wanted else None
        if producer and producer.op is ops.as_size:
            return candidates(producer.inputs[0], wanted)
        if (
            producer
            and producer.op is ops.select
            and (test := producers.get(producer.inputs[0]))
            and test.op is ops.equal
        ):
            _, b, a = producer.inputs
            if test.inputs[0] is a and known_dim(test.inputs[1]) == 1:
                return candidates(a, wanted) | candidates(b, wanted)
        return {known}

    def axis_is_implied(axis: int, size: Size) -> bool:
        own, present = source.shape[axis], {each.shape[axis] for each in sources if each.rank >= -axis}
        if axis >= -spare:
            return own == known_dim(size)
        cannot_shrink = own == 1 or own in candidates(size, {own}) or (isinstance(size, int) and size != 1)
        return cannot_shrink and candidates(size, present) <= present

    source, *operands = expansion.inputs
    sizes = fill_sizes(expansion.attributes["shape"], operands)
    return source.rank == len(sizes) and all(map(axis_is_implied, range(-source.rank, 0), sizes))


class Join(NamedTuple):
    items: Var
    length: Var
    axis: int
    stack: bool


def as_join(loop: Loop) -> Join | None:
    """Recognise the loop of `prim.concat_list`, which would copy its whole result once per item."""
    at, producers = loop.operation.location, loop.body.producers()
    if not (at and at.api in ("stack", "concat")) or loop.lists or len(loop.body.params) != 3:
        return None
    (index, whole, start), length, write = loop.body.params, loop.control, producers.get(loop.next[-2])
    if loop.condition is not None:  # An older saved model counts with a `while`.
        if not ((test := producers.get(loop.condition)) and test.op is ops.less_than):
            return None
        length = test.inputs[1]
    if not (write and write.op is ops.update_slice_op):
        return None
    if write.inputs[::2] != [whole, start] or len(write.inputs) != 3 or write.attributes["accumulate"]:
        return None
    item = write.inputs[1]
    read = producers.get(item)
    while read and read.op is ops.reshape_op:  # One adds the axis to stack along; a loaded model's restate the sizes.
        read = producers.get(read.inputs[0])
    if not (read and read.op is ops.list_get and read.inputs[1] is index):
        return None
    return Join(read.inputs[0], length, write.attributes["starts"].index(None), item.rank > read.result.rank)
