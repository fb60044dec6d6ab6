"""Vector-Jacobian products: one rule per op, for the eager tape and for programs alike.

A rule takes the gradient of the result (a list of them, if the op has several) and names what else
it needs as keywords: an operand, `out` (or `last_out` or all the `outs`, of several), one of those with `_shape`
for its sizes alone, an attribute, or `needs`, which says for each operand whether its gradient is wanted. Only what a
rule names is kept for it. It returns one gradient per operand; trailing `None`s may be left off.

A rule is the derivative of the mathematical function, written in differentiable ops. It may not select a
special case at a single point, since the next derivative would then be that of the selection.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from dy2static.ir import ops
from dy2static.ir.dims import Shape
from dy2static.ir.dispatch import Attributes, Op, Size, Value, as_tuple
from dy2static.ir.introspection import signature_of

Pair: TypeAlias = tuple[Value | None, Value | None]
Poles: TypeAlias = bool | Callable[[int, Attributes], Value | bool]

DISCARDED = -0.0  # See conventions.py.


def is_discarded(grad: Value) -> Value:
    if ops.is_complex(grad):
        return ops.bitwise_and(*map(is_discarded, ops.parts(grad)))
    return grad.equals(0) & ops.signbit(grad)


@dataclass
class Patch:
    """A gradient that is zero but for one part, which `add_to(total, part)` adds without touching the rest."""

    part: Value
    sizes: Sequence[Size]
    add_to: Callable[[Value, Value], Value]

    def added_to(self, total: Value | None, zero: float = 0.0) -> Value:
        return self.add_to(ops.full(self.sizes, zero, self.part.dtype) if total is None else total, self.part)


Contribution: TypeAlias = Value | Patch | None
Rule: TypeAlias = Callable[..., Contribution | Sequence[Contribution]]
F = TypeVar("F", bound=Rule)
V = TypeVar("V", bound=Value)


@dataclass(eq=False)
class Vjp:
    op: Op
    rule: Rule
    several_results: bool = False
    # It only moves and adds gradients. Where it makes zeros or sums, it takes what an unused element gets as `zero`.
    moves: bool = False
    discards: bool = False  # The op may leave elements of an operand unused.
    per_matrix: bool = False  # The op treats each matrix of a batch by itself.
    # Whether a slope can be infinite for finite operands; or where it is, given a position and the rule's keywords.
    poles: Poles = True
    sees_absence: bool = False  # It is given None for a result that surely has no gradient.

    def __post_init__(self) -> None:
        self.moves = self.moves or self.discards
        self.poles = not self.moves and self.poles
        operands: dict[str, int | slice] = {"out": -1, "last_out": -2}
        for i, parameter in enumerate(self.op.parameters()):
            if parameter.kind is not parameter.KEYWORD_ONLY:
                operands[parameter.name] = slice(i, None) if parameter.kind is parameter.VAR_POSITIONAL else i
        names = list(signature_of(self.rule).parameters)[1:]
        self.values = [(name, operands[name]) for name in names if name in operands]
        self.shapes = [
            (name, operands[name[:-6]]) for name in names if name.endswith("_shape") and name[:-6] in operands
        ]
        taken = {name for name, _ in self.values + self.shapes}
        self.attributes = [name for name in names if name not in taken and name not in ("needs", "zero", "outs")]
        self.takes_outs = "outs" in names
        self._fetched = [*((*each, False) for each in self.values), *((*each, True) for each in self.shapes)]
        self.takes_needs, self.takes_zero = "needs" in names, "zero" in names

    def arguments(
        self,
        inputs: Sequence[V],
        results: Sequence[V],
        attributes: Attributes,
        needs: Sequence[bool],
        value_of: Callable[[V], Value] | None,
        sizes_of: Callable[[V], Sequence[Size]],
    ) -> Attributes:
        """The rule's keywords, with the forward values fetched through `value_of`, if any, and `sizes_of`."""
        found = {name: attributes[name] for name in self.attributes} if self.attributes else {}
        for name, position, is_shape in self._fetched:
            fetch = sizes_of if is_shape else value_of
            if isinstance(position, slice):
                found[name] = [fetch(each) if fetch else each for each in inputs[position]]
            else:
                value = results[position + 1] if position < 0 else inputs[position]
                found[name] = fetch(value) if fetch else value
        if self.takes_outs:
            found["outs"] = [value_of(each) if value_of else each for each in results]
        if self.takes_needs:
            found["needs"] = needs
        return found

    def unsummed(self, grads: Sequence[Value], arguments: Attributes) -> Sequence[Contribution]:
        if self.sees_absence:
            arguments = dict(arguments)
            return as_tuple(
                self.rule(
                    [x if has else None for x, has in zip(grads, arguments.pop("given"), strict=True)], **arguments
                )
            )
        return as_tuple(self.rule(grads if self.several_results else grads[0], **arguments))

    def __call__(
        self, grads: Sequence[Value], arguments: Attributes, shapes: Sequence[Shape], needs: Sequence[bool]
    ) -> list[Contribution]:
        """One contribution per operand, each summed back to the shape that it had before broadcasting."""
        contributions: list[Contribution] = [None] * len(shapes)
        for i, grad in enumerate(self.unsummed(grads, arguments)):
            if needs[i]:
                contributions[i] = unbroadcast(grad, shapes[i]) if isinstance(grad, Value) else grad
        return contributions


def is_ours(rule: Rule) -> bool:
    """A user's rule may print, read something that changes, or be no derivative at all."""
    return str(getattr(rule, "__module__", "")).startswith(("dy2static.ir.", "dy2static.backward."))


def gated(present: Value, grad: Value, zero: float) -> Value:
    """`grad`, or `zero` if it is absent."""
    return ops.gate(present, grad) if math.copysign(1, zero) > 0 else -ops.gate(present, -grad)


def summed(grad: Value, axes: Sequence[int], keepdim: bool, zero: float) -> Value:
    """A reduction starts from +0.0, so a sum of gradients that are all `DISCARDED` has to be made that again."""
    if ops.is_complex(grad):
        return ops.by_parts(lambda part: summed(part, axes, keepdim, zero), grad)
    total = ops.reduce_sum.over(grad, axes, keepdim)
    if math.copysign(1, zero) > 0 or not axes:
        return total
    used = ops.reduce_max.over(ops.where(is_discarded(grad), 0, grad.like(1)), axes, keepdim)
    return ops.where(used > 0, total, DISCARDED)


def unbroadcast(grad: Value, shape: Shape, zero: float = 0.0) -> Value:
    if grad.shape == shape:
        return grad
    extra = grad.rank - len(shape)
    repeated = [axis for axis, dim in enumerate(shape, extra) if dim == 1 and grad.shape[axis] != 1]
    if not repeated:
        return summed(grad, range(extra), False, zero)
    return ops.squeeze(summed(grad, [*range(extra), *repeated], True, zero), range(extra))


VJPS: dict[Op, Vjp] = {}


def vjp(
    *kinds: Op,
    several_results: bool = False,
    moves: bool = False,
    discards: bool = False,
    per_matrix: bool = False,
    poles: Poles = True,
    sees_absence: bool = False,
) -> Callable[[F], F]:
    """Register the decorated rule for each op. On a composite it is a *custom* VJP."""

    def register(rule: F) -> F:
        for op in kinds:
            VJPS[op] = Vjp(op, rule, several_results, moves, discards, per_matrix, poles, sees_absence)
        return rule

    return register
