"""Forward mode: beside each value that depends on the sources, its *tangent*, the change in it along one direction.

No op has a second rule for this. One that is linear is applied to the tangents; a pointwise one's slopes are what its
VJP multiplies by; and for any other, the VJP is linear in its gradient, so the VJP of that is the JVP.

The tangent of a list is a list, whose empty slots are zeros.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence

from dy2static.ir import dims, ops, prim, types
from dy2static.ir.builder import Builder, cond, current_builder, outer_view
from dy2static.ir.dispatch import Value, apply, grad_enabled, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.ops.elementwise import barrier
from dy2static.ir.prim.chain_rule import times_sign, unless_zero
from dy2static.ir.prim.convolution import CONVOLUTIONS
from dy2static.ir.prim.custom import custom_gradient, recomputed
from dy2static.ir.program import IF, Block, Loop, Operation, Program, Role, Var
from dy2static.ir.types import ListType, TensorType, Type

from . import gradient
from .append import prepare, propagate
from .conventions import Conventions
from .data_flow import DataFlow
from .forward_values import ForwardValues
from .gradient import Gradient
from .inlining import inline
from .linearity import has_linear_vjp
from .partial import drop_prints
from .registry import VJPS
from .sweep import Sweep, lower_without_vjp

# In all their float operands together.
_LINEAR = (
    ops.reshape_op, ops.transpose_op, ops.broadcast_op, prim.expand, ops.slice_op, ops.update_slice_op, ops.concat_op,
    ops.take, ops.put, ops.reduce_sum, ops.cumsum, ops.unfold, ops.fold, prim.split, prim.tile,
    ops.select, ops.gate, ops.convert, ops.real_part, ops.imaginary_part, ops.from_parts, barrier,
)  # fmt: skip
_BILINEAR = (ops.matmul, *CONVOLUTIONS)
_SUMS = (ops.add, ops.subtract, ops.neg, ops.identity, ops.replace_data)

# By the block of a `custom_gradient`, one that takes its inputs' tangents and then the same values from outside.
CustomJvps = Mapping[Block, Block]


def between(block: Block, sources: Collection[Var], targets: Collection[Var]) -> set[Var]:
    """The variables that depend on the sources, and that the targets depend on."""
    flow = DataFlow([block], lambda var: var.requires_grad)
    return flow.derived_from(sources) & flow.leading_to(targets)


def can_repeat(operation: Operation) -> bool:
    """Whether running it again gives the same results, and does nothing else but check them."""
    harmless = (ops.check, ops.check_index, prim.track_discards)
    every = Block((), [operation]).walk_executed()
    return not any(each.op.volatile or (each.op.effect and each.op not in harmless) for each in every)


def push_forward(
    block: Block, start: int, seeds: Mapping[Var, Value], targets: Sequence[Var], custom: CustomJvps
) -> list[Value]:
    """The targets' tangents, computed beside the ops of the block from `start` on. They have been through `prepare`."""
    operations = block.ops[start:]
    forward = _Forward(Block((), operations), seeds, targets, custom)
    del block.ops[start:]
    with Builder(block, Role.BACKWARD).active():
        forward.run(operations)
        return list(map(forward.dense, targets))


def push_again(
    operations: Sequence[Operation], seeds: Mapping[Var, Value], targets: Sequence[Var], custom: CustomJvps
) -> list[Value]:
    """The same for ops that have run. Their branches and loops run again, so `can_repeat` must hold of those."""
    forward = _Forward(Block((), operations), seeds, targets, custom)
    with Builder(current_builder().block, Role.BACKWARD).active():
        for operation in operations:
            if operation.executed_blocks and not forward.active.isdisjoint(operation.results):
                forward.repeat(Block((), [operation], operation.results), {}, operation.results)
            elif not operation.executed_blocks:
                forward.extend(operation)
        return list(map(forward.dense, targets))


def _like(tangent: Value, primal: Var) -> Value:
    """With the primal's dtype, and with what is known of its sizes."""
    if isinstance(primal.type, ListType):
        return gradient.conformed(tangent, primal.type)
    if tangent.shape != primal.shape:
        tangent = ops.broadcast_to(tangent, primal.sizes)
    return ops.cast(tangent, primal.dtype)


def _new(type_: Type) -> Var:
    return Var(type_, grad_enabled.get())


class _Forward:
    """Appends tangents to the current block. Only `active` variables get one, and one that has none is constant."""

    def __init__(self, block: Block, seeds: Mapping[Var, Value], targets: Sequence[Var], custom: CustomJvps) -> None:
        self.active, self.tangents, self.custom = between(block, seeds, targets), dict(seeds), custom
        self.is_second_order = any(
            each.op is times_sign and each.result in self.active for each in block.walk_executed()
        )
        self.affine = set(seeds)  # Where the tangent of one of these is zero, it does not change at all.

    def dense(self, var: Var) -> Value:
        if var in self.tangents:
            return _like(self.tangents[var], var)
        return gradient.empty_list(var.type) if isinstance(var.type, ListType) else ops.zeros_like(var)

    def run(self, operations: Sequence[Operation]) -> None:
        """Append the ops too. A branch or a loop gains the tangents as more results."""
        builder = current_builder()
        for operation in operations:
            builder.location = operation.location
            if not operation.executed_blocks or self.active.isdisjoint(operation.results):
                builder.append(operation)
                self.extend(operation)
            elif operation.op is IF:
                self._branch(operation)
            else:
                self._loop(Loop(operation))

    def repeat(self, block: Block, renames: dict[Var, Var], results: Sequence[Var]) -> None:
        """Run a copy of the block's ops, which gives the tangents of what it yields to `results`."""
        again = Block((), block.ops, block.yields).copy(renames)
        for operation in again.walk_executed():
            operation.role = Role.BACKWARD
        wanted = [var for var, result in zip(again.yields, results, strict=True) if result in self.active]
        self.active |= between(again, self.tangents, wanted)
        self.run(again.ops)
        for var, result in zip(again.yields, results, strict=True):
            if var in self.tangents:
                self.tangents[result] = self.tangents[var]

    def _inside(self, block: Block, results: Sequence[Var]) -> list[Var]:
        builder, operations = current_builder(), block.ops
        block.ops = []
        with builder.inside(block):
            self.run(operations)
            return [builder.as_var(self.dense(var)) for var in results]

    def _branch(self, operation: Operation) -> None:
        chosen = [i for i, var in enumerate(operation.results) if var in self.active]
        arms = [self._inside(arm, [arm.yields[i] for i in chosen]) for arm in operation.blocks]
        for i, *pair in zip(chosen, *arms, strict=True):
            for arm, tangent in zip(operation.blocks, pair, strict=True):
                arm.yields.append(tangent)
            operation.results.append(_new(types.instantiate(types.join(pair[0].type, pair[1].type))))
            self.tangents[operation.results[i]] = operation.results[-1]
        current_builder().append(operation)

    def _loop(self, loop: Loop) -> None:
        builder, size = current_builder(), len(loop.params)
        carried = [i for i in range(size) if not self.active.isdisjoint((loop.params[i], loop.final[i]))]
        listed = [i for i, var in enumerate(loop.lists) if var in self.active]
        for i in carried:
            loop.initial.append(builder.as_var(self.dense(loop.initial[i])))
            loop.params.append(_new(_carried_type(loop.params[i].type, loop.initial[-1].type)))
            self.tangents[loop.params[i]], loop.params[-1].scope = loop.params[-1], loop.body
        found = self._inside(loop.body, [*(loop.next[i] for i in carried), *(loop.collected[i] for i in listed)])
        loop.next += found[: len(carried)]
        loop.collected += found[len(carried) :]
        outside = outer_view(loop.operation)
        loop.final += [_new(types.instantiate(outside(param.type))) for param in loop.params[size:]]
        lists = [_new(ListType(gradient.gradient_type(var.type))) for var in found[len(carried) :]]
        self.tangents.update(zip((loop.final[i] for i in carried), loop.final[size:], strict=True))
        self.tangents.update(zip((loop.lists[i] for i in listed), lists, strict=True))
        loop.lists += lists
        loop.store()
        builder.append(loop.operation)

    def extend(self, operation: Operation) -> None:
        """Find the tangents of an op that has run."""
        op, inputs = operation.op, operation.inputs
        if self.active.isdisjoint(operation.results) or self.tangents.keys().isdisjoint(inputs):
            return
        current_builder().location = operation.location
        if op is recomputed:
            return self._recomputed(operation)
        found: Sequence[Value | None]
        if op.moves_items:
            found = [self._of_list(operation)]
        elif op is custom_gradient and operation.blocks[0] in self.custom:
            found = self._custom(operation)
        elif op in _LINEAR:
            operands = [self.dense(var) if types.is_differentiable(var.type) else var for var in inputs]
            found = apply(op, *operands, **operation.attributes)
        elif op in _BILINEAR:
            found = [_total([self._with_tangent(operation, i) for i in (0, 1) if inputs[i] in self.tangents])]
        elif op in _SUMS or (op.pointwise and len(operation.results) == 1 and has_linear_vjp(operation)):
            found = [self._pointwise(operation)]
        else:
            found = [self._transposed(operation, var) if var in self.active else None for var in operation.results]
        self.tangents.update((var, x) for var, x in zip(operation.results, found, strict=True) if x is not None)
        moving = [var for var in inputs if var in self.tangents]
        is_scaled = op in (ops.multiply, *_BILINEAR) and len(moving) == 1
        if (op in _LINEAR or op in _SUMS or is_scaled) and self.affine.issuperset(moving):
            self.affine.update(operation.results)

    def _recomputed(self, operation: Operation) -> None:
        lower_without_vjp(operation.blocks[0])
        quiet, inputs = Program(operation.blocks[0]).clone(), operation.inputs[operation.attributes["count"] :]
        drop_prints(quiet)
        self.repeat(quiet.body, dict(zip(quiet.body.params, inputs, strict=True)), operation.results)

    def _with_tangent(self, operation: Operation, position: int) -> Value:
        operands = [self.dense(var) if i == position else var for i, var in enumerate(operation.inputs)]
        return operation.op(*operands, **operation.attributes)

    def _of_list(self, operation: Operation) -> Value:
        op, (items, *rest) = operation.op, operation.inputs
        tangents = self.dense(items)
        if op is ops.list_get:
            is_filled = ops.list_has(tangents, rest[0])
            return cond(is_filled, lambda: [op(tangents, rest[0])], lambda: [self.dense(operation.result)])[0]
        if op is ops.list_set and rest[1] in self.tangents:
            return op(tangents, rest[0], self.dense(rest[1]))
        return tangents if op is ops.list_retype else ops.list_clear(tangents, rest[0])

    def _custom(self, operation: Operation) -> Sequence[Value]:
        count, given = operation.attributes["count"], len(operation.blocks[0].yields) // 2
        inputs, others = operation.inputs[count : count + given], operation.inputs[count + given :]
        return inline(self.custom[operation.blocks[0]], [*map(self.dense, inputs), *others]).yields

    def _pointwise(self, operation: Operation) -> Value | None:
        op, inputs, rule, terms = operation.op, operation.inputs, VJPS[operation.op], list[Value]()
        for i in (i for i, var in enumerate(inputs) if var in self.tangents):
            needs = [j == i for j in range(len(inputs))]
            arguments = rule.arguments(inputs, operation.results, operation.attributes, needs, None, lambda x: x.sizes)
            tangent = ops.cast(self.dense(inputs[i]), operation.result.dtype)
            # A VJP multiplies by the conjugate of a complex slope.
            parts = (
                rule.unsummed([ops.conj(tangent)], arguments)
                if op not in _SUMS
                else rule.unsummed([tangent], arguments)
            )
            if i < len(parts) and isinstance(term := parts[i], Value):
                terms.append(term if op in _SUMS else self._absorbed(operation, i, tangent, ops.conj(term)))
        return _total(terms)

    def _absorbed(self, operation: Operation, position: int, tangent: Value, term: Value) -> Value:
        """As in reverse mode, a zero absorbs a slope that is not finite wherever that is known to be right."""
        op = operation.op
        if op is prim.absorbing_multiply:
            slope = operation.inputs[1]
            if slope in self.tangents and slope not in self.affine:
                return term
            return ops.where(slope.equals(0) & self.dense(slope).equals(0), 0, term)
        if op is ops.multiply:  # A mask is flat.
            other = operation.inputs[1 - position]
            return term if other.requires_grad or not other.shape else unless_zero(other, term, signed=False)
        if (
            op is ops.absolute and self.is_second_order
        ):  # As the derivative of `abs(x) * abs(x)` shows, 0 would be wrong.
            return ops.where(operation.inputs[0].equals(0) & tangent.differs(0), math.nan, term)
        # A cube root takes both signs, so its operand is at no minimum.
        is_exact = not VJPS[op].values or VJPS[op].moves or op is prim.cbrt or ops.is_complex(term)
        return term if is_exact else unless_zero(tangent, term, signed=False)

    def _transposed(self, operation: Operation, result: Var) -> Value | None:
        if not has_linear_vjp(operation):
            raise ConversionError(
                "Forward mode cannot pass through this custom gradient.",
                why="Its VJP runs in Python, or is not plainly linear in the gradient, so it has no transpose.",
                fix="Make it a `ds.autograd.custom_op` with a `jvp`, or use reverse mode.",
                at=operation.location,
            )
        block, moving = Block(), {var: self.dense(var) for var in operation.inputs if var in self.tangents}
        with Builder(block, Role.BACKWARD, operation.location).active() as builder, setting(grad_enabled, True):
            # Any gradient will do, but for the rules that look at theirs to see what it depends on.
            uneven = ops.cos(ops.arange(ops.size_product(result.sizes), types.FLOAT64)) + 2
            grad = builder.as_var(ops.watch(ops.reshape(ops.cast(uneven, result.dtype), result.sizes)))
            leaf, sweep = block.ops[-1], Sweep(ForwardValues(block), set(moving), Conventions())
            sweep.gradients[result] = Gradient(grad)
            sweep.run([operation])
            pulled = [(builder.as_var(each.cleaned()), moving[var]) for var, each in sweep.gradients.items()]
        prepare([block])
        found = propagate([block], [(var, Gradient(x)) for var, x in pulled], [grad], grad_enabled.get())
        leaf.op = ops.detach
        for each in block.ops:
            current_builder().append(each)
        return found[grad].cleaned() if grad in found else None


def _total(terms: Sequence[Value]) -> Value | None:
    return functools.reduce(ops.add, terms) if terms else None


def _carried_type(param: Type, initial: Type) -> Type:
    """That of a tangent in a loop. It keeps the sizes that the primal does."""
    if not isinstance(param, TensorType) or not isinstance(initial, TensorType):
        return gradient.gradient_type(param)
    kept = tuple(dim if dim == first else dims.ANY for dim, first in zip(param.shape, initial.shape, strict=True))
    return types.instantiate(TensorType(kept, param.dtype))
