"""Batching: from the ops for one item, those for all the items at once, with the batch as a first axis.

It is for a block that only computes. Any other stays a loop over the items, as does one with an op that has no rule.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from dy2static.ir import dims, ops, prim
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import Op, Size, Value, apply, as_tuple, grad_enabled, setting
from dy2static.ir.ops.sizes import fill_sizes
from dy2static.ir.program import Block, Operation, Var
from dy2static.ir.types import TensorType

from .linearity import has_users_vjp
from .registry import VJPS
from .sweep import lower_without_vjp

_MOST_ELEMENTS = 2**22  # Of a batch of intermediate values, unless the items or the results are as large.
_ALONG_AXES = (
    ops.reduce_sum, ops.reduce_max, ops.reduce_min, ops.cumsum, ops.argmax, ops.argsort,
    prim.softmax, prim.log_softmax, prim.logsumexp, prim.vector_norm,
)  # fmt: skip
_MARKERS = (ops.identity, ops.detach, ops.watch, ops.replace_data)


class _NoRule(Exception):
    pass


def batched(item: Block, batches: Sequence[Value], count: Size) -> Block | None:
    """A block without parameters that yields the results for all the items, given a batch for each of `item`'s."""
    lower_without_vjp(item)
    if not _fits(item, count):
        return None
    batch, block = _Batch(dict(zip(item.params, batches, strict=True)), count), Block()
    with Builder(block).active() as builder:
        try:
            for operation in item.ops:
                builder.role, builder.location = operation.role, operation.location
                if batch.values.keys().isdisjoint(operation.reads()) and _is_the_same_each_time(operation):
                    builder.append(operation)
                else:
                    with setting(grad_enabled, any(var.requires_grad for var in operation.results)):
                        batch.add(builder, operation)
        except _NoRule:
            return None
        with setting(grad_enabled, True):
            builder.finish([*map(batch.whole, item.yields)])
    return block


def _is_the_same_each_time(operation: Operation) -> bool:
    """Not if a user's VJP or hook is in it, which must see each item's gradient and not their sum."""
    harmless = (ops.check, ops.check_index, prim.track_discards, ops.load, ops.load_copy)
    return all(
        each.op in harmless or not (each.op.volatile or each.op.effect)
        for each in Block((), [operation]).walk_executed()
    ) and not any(has_users_vjp(each.op) for each in Block((), [operation]).walk())


def _fits(item: Block, count: Size) -> bool:
    """A loop holds one item's intermediate values at a time."""

    def largest(variables: Sequence[Var]) -> int:
        return max((dims.static_size(var.shape) for var in variables if isinstance(var.type, TensorType)), default=0)

    varying = set(item.params)
    for operation in item.ops:
        varying.update(() if varying.isdisjoint(operation.reads()) else operation.results)
    size, number = largest([*varying]), count if isinstance(count, int) else dims.static_size([dims.ANY])
    return size * number <= _MOST_ELEMENTS or size <= 4 * largest([*item.params, *item.yields])


class _Batch:
    def __init__(self, values: Mapping[Var, Value], count: Size) -> None:
        self.values, self.count = dict(values), count

    def whole(self, var: Var) -> Value:
        """One for each item, even if they are all the same."""
        return self.values[var] if var in self.values else ops.broadcast_to(var, [self.count, *var.sizes])

    def widened(self, var: Var, rank: int) -> Value:
        """So that it broadcasts as an item does, against one of that rank."""
        return ops.unsqueeze(self.values[var], range(1, 1 + rank - var.rank)) if var in self.values else var

    def sizes(self, operation: Operation, name: str, given: Sequence[Var]) -> list[Size]:
        if not self.values.keys().isdisjoint(given):
            raise _NoRule
        return list(fill_sizes(operation.attributes[name], given))

    def add(self, builder: Builder, operation: Operation) -> None:
        op, inputs = operation.op, operation.inputs
        if op is ops.dim:  # It is the same for every item.
            attributes = {"axis": operation.attributes["axis"] + 1}
            operation = Operation(op, [builder.as_var(self.values[inputs[0]])], operation.results, attributes)
            builder.append(operation)
            return
        rule = _RULES.get(op) or (_pointwise if op.pointwise or op in _MARKERS else None)
        rule = rule or (_per_matrix if op in VJPS and VJPS[op].per_matrix else None)
        if rule is None or op is prim.dropout or operation.blocks:
            raise _NoRule
        self.values.update(zip(operation.results, as_tuple(rule(self, operation)), strict=True))


_Rule = Callable[[_Batch, Operation], Value | Sequence[Value]]
_RULES: dict[Op, _Rule] = {}


def _rule(*kinds: Op) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def _pointwise(batch: _Batch, operation: Operation) -> Sequence[Value]:
    op, inputs, rank = operation.op, operation.inputs, operation.results[0].rank
    operands = [batch.widened(var, rank) for var in inputs]
    if op is ops.gate and inputs[0] in batch.values:
        return [ops.where(operands[0], operands[1], 0)]
    if op is ops.replace_data:  # It does not broadcast.
        operands = [*map(batch.whole, inputs)]
    return apply(op, *operands, **operation.attributes)


def _per_matrix(batch: _Batch, operation: Operation) -> Sequence[Value]:
    return apply(operation.op, *map(batch.whole, operation.inputs), **operation.attributes)


@_rule(*_ALONG_AXES)
def _along_axes(batch: _Batch, operation: Operation) -> Sequence[Value]:
    given = operation.attributes
    moved = {"axis": given["axis"] + 1} if "axis" in given else {"axes": tuple(axis + 1 for axis in given["axes"])}
    return apply(operation.op, *map(batch.whole, operation.inputs), **given | moved)


@_rule(ops.reshape_op)
def _reshape(batch: _Batch, operation: Operation) -> Value:
    x, *sizes = operation.inputs
    return ops.reshape(batch.whole(x), [batch.count, *batch.sizes(operation, "shape", sizes)])


@_rule(ops.broadcast_op)
def _broadcast(batch: _Batch, operation: Operation) -> Value:
    x, *sizes = operation.inputs
    shape = [batch.count, *batch.sizes(operation, "shape", sizes)]
    return ops.broadcast_to(batch.widened(x, operation.result.rank), shape)


@_rule(ops.transpose_op)
def _transpose(batch: _Batch, operation: Operation) -> Value:
    return ops.transpose(batch.whole(operation.inputs[0]), [0, *(axis + 1 for axis in operation.attributes["perm"])])


@_rule(ops.slice_op)
def _slice(batch: _Batch, operation: Operation) -> Value:
    (x, *given), unknown = operation.inputs, operation.attributes["starts"].count(None)
    starts, shape = batch.sizes(operation, "starts", given[:unknown]), batch.sizes(operation, "shape", given[unknown:])
    return ops.window(batch.whole(x), [0, *starts], [batch.count, *shape], [1, *operation.attributes["steps"]])


@_rule(ops.update_slice_op)
def _update_slice(batch: _Batch, operation: Operation) -> Value:
    (x, update, *given), attributes = operation.inputs, operation.attributes
    starts, steps = [0, *batch.sizes(operation, "starts", given)], (1, *attributes["steps"])
    part = ops.unsqueeze(batch.whole(update), range(1, 1 + x.rank - update.rank))
    return ops.update_slice(batch.whole(x), part, starts, steps, accumulate=attributes["accumulate"])


@_rule(ops.concat_op)
def _concat(batch: _Batch, operation: Operation) -> Value:
    return ops.concat([*map(batch.whole, operation.inputs)], operation.attributes["axis"] + 1)


@_rule(ops.check_index)
def _check_index(batch: _Batch, operation: Operation) -> Sequence[Value]:
    index, size = operation.inputs
    if size in batch.values:
        raise _NoRule
    return apply(ops.check_index, batch.values[index], size, **operation.attributes)


@_rule(ops.take)
def _take(batch: _Batch, operation: Operation) -> Value:
    (x, index), axis = operation.inputs, operation.attributes["axis"]
    if index not in batch.values:
        return ops.take(batch.values[x], index, axis=axis + 1)
    if x in batch.values:
        raise _NoRule
    return ops.move_axis(ops.take(x, batch.values[index], axis=axis), axis, 0)


@_rule(ops.matmul)
def _matmul(batch: _Batch, operation: Operation) -> Value:
    """With one matrix for all the items, it is one larger product."""
    x, y = operation.inputs
    if y not in batch.values and y.rank == 2:
        *leading, inner = batch.values[x].sizes
        return ops.reshape(
            ops.matmul(ops.reshape(batch.values[x], [ops.size_product(leading), inner]), y), [*leading, y.size(1)]
        )
    if x not in batch.values and x.rank == y.rank == 2 and y.shape[1] == 1:
        return ops.unsqueeze(ops.matmul(ops.squeeze(batch.values[y], [2]), ops.swap_last(x)), [2])
    if x.shape[-1] == 1:  # An outer product.
        return ops.multiply(*(batch.widened(var, operation.result.rank) for var in (x, y)))
    return ops.matmul(
        *(ops.unsqueeze(batch.whole(var), range(1, 1 + operation.result.rank - var.rank)) for var in (x, y))
    )
