"""What the chain rule gives where it would multiply zero by infinity or NaN.

Eager tensors leave that to floating point, which says NaN. A program that holds a `track_discards` op, as NumPy code
and `value_and_grad` do, gives a number wherever one is known to be right:

- A zero gradient absorbs a slope that overflowed, or that is NaN because the data is.
- At a pole, such as that of `sqrt` at 0, it does so only if the element was discarded. `sqrt(x) ** 2` also has a
  zero gradient there, and its derivative is not zero. The sign tells the two apart: between a pole and the result,
  a discarded element has the gradient -0.0, which no sum changes, and every other zero is made +0.0.
- Beneath a pole, a zero slope absorbs the infinite gradient. Its operand is then at a minimum, so zero is a
  subgradient: this is what gives `sqrt(sum(d * d))` a gradient at 0.
- In a second derivative, NaN says that the first crossed a kink, and only a constant zero may absorb that. There a
  pole always gives infinity, which a zero slope absorbs; if none does, the result is NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Iterable, Sequence
from typing import TypeAlias

from dy2static.ir import dims, ops, prim
from dy2static.ir.builder import cond
from dy2static.ir.dispatch import Attributes, Value, grad_enabled
from dy2static.ir.prim import chain_rule, convolution, statistics
from dy2static.ir.prim.elementary import is_finite, is_infinite
from dy2static.ir.program import Block, Operation, Var
from dy2static.ir.types import ListType

from .data_flow import DataFlow
from .gradient import Gradient
from .registry import DISCARDED, VJPS, Contribution, Vjp, is_discarded, unbroadcast

Seeds: TypeAlias = Sequence[tuple[Var, Gradient]]

# Only a gradient has these. Their own derivatives are NaN at a kink.
_OF_KINKS = (prim.absorbing_multiply, chain_rule.times_sign)
_BILINEAR = (ops.matmul, *convolution.CONVOLUTIONS)


class Conventions:
    """Those of eager mode: each rule as it stands."""

    def zero(self, var: Var) -> float:
        """The gradient of an element of `var` that nothing uses."""
        return 0.0

    def admitted(self, var: Var, grad: Value) -> Value:
        """A gradient for `var` from code that knows nothing of these conventions."""
        return grad

    def released(self, var: Var, grad: Value, seeds: Seeds) -> Value:
        """The gradient for `var` that the `seeds` gave, for such code."""
        return grad

    def within(self, operations: Sequence[Operation], active: Container[Var]) -> Conventions:
        """The same conventions for other ops."""
        return self

    def contributions(
        self, operation: Operation, grads: Sequence[Value], arguments: Attributes, needs: Sequence[bool]
    ) -> list[Contribution]:
        return VJPS[operation.op](grads, arguments, [var.shape for var in operation.inputs], needs)


def tracks_discards(blocks: Iterable[Block]) -> bool:
    return any(operation.op is prim.track_discards for block in blocks for operation in block.walk_executed())


class TrackingDiscards(Conventions):
    def __init__(self, operations: Sequence[Operation], active: Container[Var]) -> None:
        every = list(Block((), operations).walk_executed())
        self.constants = {each.result: each.attributes["value"] for each in every if each.op is ops.fill_constant}
        ruled = [each for each in every if each.op in VJPS and any(var in active for var in each.inputs)]
        flow = DataFlow([Block((), operations)], active.__contains__)

        def beneath(operations: Iterable[Operation]) -> set[Var]:
            return flow.leading_to(var for each in operations for var in each.inputs if var in active)

        # Where an earlier sweep absorbed a pole, a zero gradient says that the zero slope stays zero in that
        # direction, as the distance of a point from itself does. Not so if it may come of another zero slope.
        slopes = [each for each in ruled if each.op is prim.absorbing_multiply and each.inputs[1] in active]
        curved = flow.leading_to(each.inputs[0] for each in slopes if each.inputs[0] in active)
        self.poles = {each for each in ruled if self._has_pole(each, active)}
        self.poles.update(each for each in slopes if each.result in curved)

        # Those between a pole and the result, in whose gradients the sign of a zero has a meaning.
        self.signed = flow.derived_from(var for each in self.poles for var in each.results)
        self.kinked = beneath(each for each in ruled if each.op in _OF_KINKS)
        self.steep = beneath(self.poles) | self.kinked  # Their gradients may be infinite or NaN.
        # A cube root takes both signs, so its operand is at no minimum: cbrt(x ** 3) has the slope 1 at 0.
        self.absorbing = self.steep - beneath(each for each in ruled if each.op is prim.cbrt)
        self.partly_used = beneath(each for each in ruled if VJPS[each.op].discards)

    def _has_pole(self, operation: Operation, active: Container[Var]) -> bool:
        if operation.op is ops.divide:
            return operation.inputs[1] in active
        if operation.op is ops.library_call:
            return bool(operation.attributes["callback"].has_poles)
        if operation.op is ops.power:
            return not self.constants.get(operation.inputs[1], 0) >= 1
        return VJPS[operation.op].poles is not False

    def zero(self, var: Var) -> float:
        return DISCARDED if var in self.signed else 0.0

    def admitted(self, var: Var, grad: Value) -> Value:
        return grad + 0.0 if var in self.signed and not isinstance(var.type, ListType) else grad

    def released(self, var: Var, grad: Value, seeds: Seeds) -> Value:
        if isinstance(var.type, ListType) or not (self.signed or self.kinked):
            return grad
        if var not in self.kinked:
            return grad + 0.0
        # A first derivative that is not finite has no derivative, whatever its infinities were absorbed by.
        is_sound = is_finite(grad)
        for target, seed in seeds:
            if not isinstance(target.type, ListType):
                is_sound = is_sound & ops.reduce_min.over(is_finite(target) | seed.cleaned().equals(0))
        return ops.where(is_sound, grad + 0.0, math.nan)

    def within(self, operations: Sequence[Operation], active: Container[Var]) -> Conventions:
        return TrackingDiscards(operations, active)

    def contributions(
        self, operation: Operation, grads: Sequence[Value], arguments: Attributes, needs: Sequence[bool]
    ) -> list[Contribution]:
        rule, inputs = VJPS[operation.op], operation.inputs
        if rule.takes_zero:
            arguments = arguments | {"zero": DISCARDED if not self.signed.isdisjoint(inputs) else 0.0}
        if operation.op in (ops.maximum, ops.minimum) and operation.result in self.absorbing:
            # As in sqrt(maximum(squares, 0)): at a tie, the side that is constant has no pole.
            is_steep = is_infinite(grads[0]) if operation.result in self.kinked else ~is_finite(grads[0])
            grads = [ops.where(arguments["x"].equals(arguments["y"]) & is_steep, 0, grads[0])]
        if rule.moves:
            found: Sequence[Contribution] = rule.unsummed(grads, arguments)
        else:
            found = [
                part if not isinstance(part, Value) or not need else self._guarded(operation, i, grads, part, arguments)
                for i, (part, need) in enumerate(zip(self._products(operation, grads, arguments), needs, strict=False))
            ]
        return [
            None if not need else unbroadcast(part, var.shape, self.zero(var)) if isinstance(part, Value) else part
            for var, need, part in zip(inputs, needs, [*found, *[None] * len(inputs)], strict=False)
        ]

    def _products(self, operation: Operation, grads: Sequence[Value], arguments: Attributes) -> Sequence[Contribution]:
        """The gradients times the slopes."""
        op, rule, grad = operation.op, VJPS[operation.op], grads[0]
        is_absorbing, is_kinked = operation.results[0] in self.absorbing, operation.results[0] in self.kinked

        def times(slope: Value) -> Value:
            product = prim.absorbing_multiply(grad, slope)
            return ops.where(grad.differs(grad), math.nan, product) if is_kinked else product

        if op is ops.absolute and is_absorbing and grad_enabled.get():
            # The second term is zero. Its own derivative tells of a kink that a zero gradient hides.
            x = arguments["x"]
            at_kink = ops.where(x.equals(0) & is_finite(grad), grad, 1) * ops.cast(x.equals(0), grad.dtype)
            return [times(chain_rule.times_sign(grad.like(1), x)) + chain_rule.times_sign(at_kink, x)]
        if op.pointwise and rule.values and is_absorbing and op not in _OF_KINKS and not ops.is_complex(grad):
            return [
                times(slope) if isinstance(slope, Value) else None for slope in rule.unsummed([grad.like(1)], arguments)
            ]
        if op in _BILINEAR:
            has_constant = not all(var.requires_grad for var in operation.inputs[:2])
            absorbs = (is_absorbing and not is_kinked) or (has_constant and operation.result in self.steep)
            if absorbs or operation.result in self.partly_used:
                return [_bilinear(rule, i, grad, arguments, absorbs) if arguments["needs"][i] else None for i in (0, 1)]
        if op in (prim.solve, prim.triangular_solve, prim.cholesky):
            arguments = arguments | {"out": _without_unused_gaps(arguments["out"], grad, op is prim.cholesky)}
        if op in statistics.NORMALIZATIONS:
            scale = arguments["scale"]
            arguments = arguments | {"scale": ops.where(grad.equals(0) & ~is_finite(scale), 0, scale)}
        return rule.unsummed(grads, arguments)

    def _guarded(
        self, operation: Operation, position: int, grads: Sequence[Value], product: Value, arguments: Attributes
    ) -> Value:
        """`product`, but zero where the gradients that it was made from are zero and may absorb."""
        rule, var = VJPS[operation.op], operation.inputs[position]
        is_signed, keeps_signs = operation.results[0] in self.signed, var in self.signed
        is_linear = not rule.values or operation.op in _BILINEAR
        if product is grads[0] or (is_linear and not keeps_signs):
            return product
        incoming = _incoming(operation, position, grads, is_signed)
        if incoming is None:
            return self.admitted(var, product)
        at_pole = operation in self.poles and (rule.poles(position, arguments) if callable(rule.poles) else True)
        if at_pole is not False:
            if var in self.kinked and operation.op not in _OF_KINKS:
                product = ops.where(incoming.equals(0) & product.differs(product), math.inf, product)
            may_absorb = ops.signbit(incoming) if at_pole is True else ops.signbit(incoming) | ~at_pole
            incoming = ops.where(may_absorb, incoming, 1)
        product = chain_rule.unless_zero(incoming, product, signed=is_signed)
        matters = keeps_signs or operation.results[0] in self.steep
        is_flat = self._is_flat(operation, position, arguments) if matters else None
        if is_flat is None:
            return product
        # An exponential vanishes for the logarithm of 0 too, which is a pole that is used.
        return ops.where(is_flat, 0.0 if operation.op is ops.exp else self.zero(var), product)

    def _is_flat(self, operation: Operation, position: int, arguments: Attributes) -> Value | None:
        """Where the slope is zero not only at this point but around it, as that of a product with a mask is."""
        op = operation.op
        if op is ops.exp:
            return _is_zero(arguments["out"]) if operation.result in self.kinked else None
        if op not in (ops.multiply, ops.divide, prim.absorbing_multiply):
            return None
        other = operation.inputs[1 - position]
        is_mask = not other.requires_grad and not self.constants.get(other)
        if op is ops.divide:
            return _is_zero(arguments["out"]) if position == 1 and is_mask else None
        if is_mask:
            return _is_zero(arguments["yx"[position]])
        if op is prim.absorbing_multiply and position == 0:  # The gradient for the slope tells of any kink.
            return _is_zero(arguments["y"]) & ~is_finite(arguments["x"])
        return None


def _is_zero(x: Value) -> Value:
    return x.equals(0)


def _summary(grad: Value, axes: Iterable[int], signed: bool) -> Value:
    """One element for each row of gradients: zero if they all are, and `DISCARDED` if they all are that."""
    level = ops.cast(grad.differs(0), grad.dtype)
    level = ops.reduce_max.over(ops.where(is_discarded(grad), -1, level) if signed else level, axes, keepdim=True)
    return ops.where(level < 0, DISCARDED, level)


def _incoming(operation: Operation, position: int, grads: Sequence[Value], signed: bool) -> Value | None:
    """For each element of an operand, a summary of the gradients of the results that depend on it."""
    op, grad, rank = operation.op, grads[0], operation.inputs[0].rank
    if op.pointwise and ops.is_complex(grad):
        return ops.where(grad.equals(0), ops.add(*ops.parts(grad)), 1)
    if op.pointwise:
        return grad
    if op is ops.matmul or (op in (prim.solve, prim.triangular_solve) and position):
        return _summary(grad, [grad.rank - 1 - position], signed)
    if VJPS[op].per_matrix:
        used = grads[1:] if op is prim.slogdet else grads  # Its sign is a step.
        parts = [_summary(each, range(rank - 2, each.rank), signed) for each in used]
        return functools.reduce(ops.add, [ops.reshape(each, [*each.sizes[: rank - 2], 1, 1]) for each in parts])
    if op is prim.softmax_cross_entropy:
        return grad
    if op in (prim.softmax, prim.log_softmax):
        return _summary(grad, [operation.attributes["axis"]], signed)
    if "axes" in operation.attributes and grad.rank == rank:
        return _summary(grad, operation.attributes["axes"], signed)
    return None


def _without_unused_gaps(out: Value, grad: Value, is_factor: bool) -> Value:
    """A solution or a Cholesky factor, with harmless numbers for those that are neither finite nor used."""
    is_unused = _summary(grad, [grad.rank - 2], signed=False).equals(0)
    if not is_factor:
        return ops.where(is_unused & ~is_finite(out), 0, out)
    is_diagonal = prim.diagonal_numbers(out).equals(0)
    is_unused = is_unused | (grad.equals(0) & (out.differs(out) | ~is_diagonal))
    return ops.where(is_unused & ~is_finite(out), ops.cast(is_diagonal, out.dtype), out)


def _bilinear(rule: Vjp, position: int, grad: Value, arguments: Attributes, absorbs: bool) -> Value:
    """A sum of products without those of a zero gradient; with `absorbs`, also without those of a zero operand.

    They matter only if they are NaN, so the operands or the plain sum, whichever is smaller, are looked at first.
    """
    name = rule.op.parameters()[1 - position].name
    other, needs = arguments[name], [position == 0, position == 1]

    if rule.op is ops.matmul and grad.shape[-1 - position] == 1:  # Each sum has one term, so it fuses.
        slope = ops.swap_last(other)
        return chain_rule.unless_zero(
            grad, prim.absorbing_multiply(grad, slope) if absorbs else grad * slope, signed=False
        )

    def product(grad: Value, other: Value) -> Value:
        found = rule.unsummed([grad], arguments | {name: other, "needs": needs})[position]
        assert isinstance(found, Value)
        return found

    def meets(first: Value, second: Value) -> Value:
        return product(ops.cast(first, grad.dtype), ops.cast(second, grad.dtype)) > 0

    def without_zero_terms() -> list[Value]:
        is_sound = is_finite(other)
        sound, is_spoilt = ops.where(is_sound, other, 0), meets(grad.differs(0), ~is_sound)
        if not absorbs:
            return [ops.where(is_spoilt, math.nan, product(grad, sound))]
        is_steep = ~is_finite(grad)
        # This term is zero or NaN. It is here for its own derivative, which is NaN as at any kink.
        steepness = ops.where(ops.reduce_max.over(is_steep), math.nan, grad.like(0))
        kink = prim.absorbing_multiply(steepness, product(ops.cast(is_steep, grad.dtype), sound))
        total = product(ops.where(is_steep, 0, grad), sound) + kink
        return [ops.where(is_spoilt | meets(is_steep, other.differs(0)), math.nan, total)]

    plain, operands = product(grad, other), [other, grad] if absorbs else [other]
    if sum(dims.static_size(each.shape) for each in operands) < dims.static_size(plain.shape):
        is_clean = functools.reduce(ops.bitwise_and, [ops.reduce_min.over(is_finite(each)) for each in operands])
        return cond(is_clean, lambda: [product(grad, other)], without_zero_terms)[0]
    return cond(ops.reduce_min.over(plain.equals(plain)), lambda: [plain], without_zero_terms)[0]
