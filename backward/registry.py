"""Vector-Jacobian products: one rule per op, for the eager tape and for programs alike.

A rule takes the gradient of the result (a list of them, if the op has several) and names what else
it needs as keywords: an operand, `out` (or `last_out`, of several), one of those with `_shape` for its sizes alone, an
attribute, or `needs`, which says for each operand whether its gradient is wanted. Only what a rule
names is kept for it. It returns one gradient per operand; trailing `None`s may be left off.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from dy2static.ir import ops
from dy2static.ir.dims import Shape
from dy2static.ir.dispatch import Attributes, Op, Size, Value, as_tuple
from dy2static.ir.introspection import signature_of

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Patch:
    """A gradient that is zero but for one part, which `add_to(total, part)` adds without touching the rest."""

    part: Value
    sizes: Sequence[Size]
    add_to: Callable[[Value, Value], Value]

    def added_to(self, total: Value | None) -> Value:
        return self.add_to(ops.full(self.sizes, 0, self.part.dtype) if total is None else total, self.part)


Contribution: TypeAlias = Value | Patch | None


class Vjp:
    def __init__(self, op: Op, rule: Callable[..., Any], several_results: bool) -> None:
        self.op, self.rule, self.several_results = op, rule, several_results
        operands: dict[str, int | slice] = {"out": -1, "last_out": -2}
        for i, parameter in enumerate(op.parameters()):
            if parameter.kind is not parameter.KEYWORD_ONLY:
                operands[parameter.name] = slice(i, None) if parameter.kind is parameter.VAR_POSITIONAL else i
        names = list(signature_of(rule).parameters)[1:]
        self.values = [(name, operands[name]) for name in names if name in operands]
        self.shapes = [
            (name, operands[name[:-6]]) for name in names if name.endswith("_shape") and name[:-6] in operands
        ]
        taken = {name for name, _ in self.values + self.shapes}
        self.attributes = [name for name in names if name not in taken and name != "needs"]
        self._fetched = [*((*each, False) for each in self.values), *((*each, True) for each in self.shapes)]
        self.takes_needs = "needs" in names

    def arguments(
        self,
        inputs: Sequence[Any],
        results: Sequence[Any],
        attributes: Attributes,
        needs: Sequence[bool],
        value_of: Callable[[Any], Any] | None,
        sizes_of: Callable[[Any], Any],
    ) -> dict[str, Any]:
        """The rule's keywords, with the forward values fetched through `value_of`, if any, and `sizes_of`."""
        found = {name: attributes[name] for name in self.attributes} if self.attributes else {}
        for name, position, is_shape in self._fetched:
            fetch = sizes_of if is_shape else value_of
            if isinstance(position, slice):
                found[name] = [fetch(each) if fetch else each for each in inputs[position]]
            else:
                value = results[position + 1] if position < 0 else inputs[position]
                found[name] = fetch(value) if fetch else value
        if self.takes_needs:
            found["needs"] = needs
        return found

    def __call__(
        self,
        grads: Sequence[Value],
        arguments: dict[str, Any],
        shapes: Sequence[Shape],
        needs: Sequence[bool],
        mends: bool = False,
    ) -> list[Contribution]:
        """One contribution per operand, each summed back to the shape that it had before broadcasting."""
        found = as_tuple(self.rule(grads if self.several_results else grads[0], **arguments))
        contributions: list[Contribution] = [None] * len(shapes)
        for i, grad in enumerate(found):
            if needs[i]:
                grad = _without_vain_nan(grad, grads[0]) if mends and isinstance(grad, Value) else grad
                contributions[i] = unbroadcast(grad, shapes[i]) if isinstance(grad, Value) else grad
        return contributions


def _without_vain_nan(contribution: Value, grad: Value) -> Value:
    """Zero times infinity is taken for zero, whichever of the gradient and the op's own derivative is which."""
    is_extreme = grad.equals(0) | ops.absolute(grad).equals(math.inf)
    return ops.where(is_extreme & contribution.differs(contribution), 0, contribution)


def unbroadcast(grad: Value, shape: Shape) -> Value:
    if grad.shape == shape:
        return grad
    extra = grad.rank - len(shape)
    repeated = [axis for axis, dim in enumerate(shape, extra) if dim == 1 and grad.shape[axis] != 1]
    if not repeated:
        return ops.reduce_sum.over(grad, range(extra))
    return ops.squeeze(ops.reduce_sum.over(grad, [*range(extra), *repeated], keepdim=True), range(extra))


VJPS: dict[Op, Vjp] = {}


def vjp(*kinds: Op, several_results: bool = False) -> Callable[[F], F]:
    """Register the decorated rule for each op. On a composite it is a *custom* VJP."""

    def register(rule: F) -> F:
        for op in kinds:
            VJPS[op] = Vjp(op, rule, several_results)
        return rule

    return register
