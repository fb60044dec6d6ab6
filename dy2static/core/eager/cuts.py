"""Where a value leaves the tape although the user did not ask for that, as in `float(x)` or `to_tensor(x)`.

To `backward` and `grad` the result is a constant, as in Paddle. But `value_and_grad` promises the derivative of the
function itself, so it follows the value across such a *cut*, or refuses where it cannot. The ops here mark the cuts.
They exist only while `value_and_grad` is being traced.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from dy2static.backward import vjp
from dy2static.backward.data_flow import DataFlow
from dy2static.executor.places import to_host
from dy2static.ir import ops, types
from dy2static.ir.dispatch import Op, Value, grad_enabled
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Block, Var

from .tape import Node, Origin

are_marked: ContextVar[bool] = ContextVar("are_marked", default=False)


def _pass_on(x: Value, *sources: Value, refusal: ConversionError | None) -> Value:
    return ops.identity(x)


# `x`. Alone, it leaves the tape here. With a refusal, it was computed from `sources`; without, it is a copy of the one.
_cut = Op("cut", rule=_pass_on, keeps_vjp=True)
_crossed_cut = Op("crossed_cut", rule=_pass_on, keeps_vjp=True)


@vjp(_cut)
def _cut_vjp(grad: Value, needs: Sequence[bool]) -> Value | None:
    return grad if len(needs) > 1 else None


@vjp(_crossed_cut)
def _crossed_cut_vjp(grad: Value, needs: Sequence[bool], refusal: ConversionError | None) -> Sequence[Value | None]:
    if refusal is None:
        return (None, grad) if len(needs) > 1 else (grad,)
    if any(needs[1:]):
        raise refusal
    return (grad,)


def is_marking() -> bool:
    return are_marked.get() and grad_enabled.get()


def copied_from(x: Value, source: Value) -> Value:
    """`x`, which has the elements of `source` but not its place on the tape."""
    is_tracked = source.requires_grad or x.requires_grad
    return _cut(x, source, refusal=None) if is_tracked and is_marking() else x


def off_tape(value: Value) -> Value:
    """Like `detach`, except to `value_and_grad`."""
    return _cut(value, refusal=None) if value.requires_grad and is_marking() else ops.detach(value)


def without_derivative(results: Iterable[Value], sources: Iterable[Value], what: str, fix: str) -> list[Value]:
    """`results`, which `what` has computed from `sources` in a way that cannot be differentiated."""
    tracked = [source for source in sources if source.requires_grad]
    if not tracked or not is_marking():
        return list(results)
    error = refusal(what, fix)
    return [_cut(x, *tracked, refusal=error) if types.is_differentiable(x.type) else x for x in results]


class Barrier(Node):
    """On the eager tape, for what depends on its inputs in a way that has no derivative here."""

    __slots__ = ("error",)

    def __init__(self, inputs: Sequence[Origin], error: ConversionError) -> None:
        super().__init__(inputs)
        self.error = error

    def backward(self, grads: dict[int, Any], retain: bool) -> Sequence[None]:
        if any(to_host(grad.array).any() for grad in grads.values()):
            raise self.error._restated(self.error.at)
        return [None] * len(self.inputs)


def refusal(what: str, fix: str) -> ConversionError:
    why = "The result depends on the argument through it, and it has no derivative here."
    return ConversionError(f"A gradient would have to pass through {what}.", why, fix)


@contextlib.contextmanager
def crossed(blocks: Sequence[Block]) -> Iterator[None]:
    """For a reverse sweep over these blocks that does not stop at their cuts."""
    _replace(blocks, _cut, _crossed_cut)
    try:
        yield
    finally:
        _replace(blocks, _crossed_cut, _cut)


def cross(block: Block, results: Iterable[Var]) -> None:
    """For a program whose every reverse sweep is `value_and_grad`'s. Raises if one might meet a refusal."""
    _replace([block], _cut, _crossed_cut)
    needed = DataFlow([block], lambda var: var.requires_grad).leading_to(results)
    for operation in block.walk():
        if operation.op is _crossed_cut and operation.attributes["refusal"] and operation.result in needed:
            raise operation.attributes["refusal"]


def _replace(blocks: Sequence[Block], old: Op, new: Op) -> None:
    for block in blocks:
        for operation in block.walk():
            if operation.op is old:
                operation.op = new


def erase(blocks: Sequence[Block]) -> None:
    """What `value_and_grad` returns can be differentiated on the tape, which then has to follow the same values."""
    for block in blocks:
        for operation in block.walk():
            if operation.op is _cut:
                operation.op, operation.inputs, operation.attributes = ops.identity, operation.inputs[:1], {}
