"""Finding the type of what a custom op returns, without ever calling its function for that alone.

Each real call is noted. Where the type is still unknown, the program ends just after the call. The converted function
is then traced and called again, and its custom ops give the results that they already have rather than run twice.
That needs them to be its only effects so far.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from dy2static.ir.dispatch import setting
from dy2static.ir.errors import ConversionError

from ..core.structures import Invocation
from .value_types import ValueType

Signature: TypeAlias = tuple[Hashable, ...]
DECLARE = "Declare its result, as in `@ds.autograd.custom_op(returns=InputSpec([None], 'float64'))`."
_MOST_SIGNATURES = 1024


def signature_for(operands: Sequence[object], attributes: dict[str, Any]) -> Signature:
    """What the type of the result is taken to follow from."""
    given = (*operands, *attributes.values())
    return tuple(each if type(each) in (bool, str) else ValueType.of(each) or type(each) for each in given)


class ResultTypes(dict[Signature, ValueType]):
    """What one op has returned so far."""

    def note(self, signature: Signature, found: ValueType) -> None:
        if any(None in each.shape for each in signature if isinstance(each, ValueType)):
            found = found._replace(shape=tuple(size if size == 1 else None for size in found.shape))
        if len(self) >= _MOST_SIGNATURES and signature not in self:
            del self[next(iter(self))]
        self[signature] = found.joined(self.get(signature, found)) or found


class Answer(NamedTuple):
    """The result of one call. `types` identifies the op."""

    types: ResultTypes
    result: object


_pending: ContextVar[collections.deque[Answer] | None] = ContextVar("pending", default=None)


def earlier_answer(types: ResultTypes) -> Answer | None:
    """What this call gave before the converted function was started again, if it got that far."""
    pending = _pending.get()
    return pending.popleft() if pending and pending[0].types is types else None


class NewResultType(ConversionError):
    """Stops a program that was not made for what a custom op has just returned."""

    answers: Sequence[Answer] = ()


def run_again(invocation: Invocation, answers: Sequence[Answer]) -> Any:
    with setting(_pending, collections.deque([*answers, *(_pending.get() or ())])):
        return invocation.run()
