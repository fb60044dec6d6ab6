"""Calling code that knows nothing of `Choice`s, once for each alternative."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...core.structures import SEQUENCES
from ..evaluation import noting_birth, prelude, usable
from ..merging import widening
from ..merging.schemas import Segment, Union
from ..objects.values import Choice
from . import branches


def with_choices_decided(function: Callable[..., Any], *args: Any) -> Any:
    """Call our own code, which knows nothing of `Choice`s, in its arguments or their lists, tuples and slices."""
    for position, argument in enumerate(args):
        if _is_mixed_vector(argument):
            before, after = args[:position], args[position + 1 :]
            return prelude("with_common_type")(
                argument, lambda items, a=before, b=after: with_choices_decided(function, *a, items, *b)
            )
    choice = next(_choices_in(args, 3), None)
    if choice is None:
        return noting_birth(function, *args)
    return branches.decide(lambda chosen: with_choices_decided(function, *_replaced(args, choice, chosen, 3)), choice)


def _is_mixed_vector(value: Any) -> bool:
    """Such as the argument of `np.array([a, b, c])`. A branch for each item would double the trace each time."""
    if type(value) not in SEQUENCES:
        return False
    segments = [each for each in value if isinstance(each, Segment)]
    is_mixed = sum(isinstance(each, Choice) for each in value) > 2 or any(
        isinstance(each.element, Union) for each in segments
    )
    return is_mixed and all(map(widening.is_int_or_float, value))


def _parts(value: Any, depth: int) -> Sequence[Any]:
    if type(value) is slice:
        return value.start, value.stop, value.step
    return usable(value) if depth and type(value) in SEQUENCES else ()


def _choices_in(value: Any, depth: int) -> Iterator[Choice]:
    for part in _parts(value, depth):
        yield from [part] if isinstance(part, Choice) else _choices_in(part, depth - 1)


def _replaced(value: Any, choice: Choice, chosen: Any, depth: int) -> Any:
    if not any(each is choice for each in _choices_in(value, depth)):
        return chosen if value is choice else value
    parts = [_replaced(part, choice, chosen, depth - 1) for part in _parts(value, depth)]
    return slice(*parts) if type(value) is slice else type(value)(parts)
