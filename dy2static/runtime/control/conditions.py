"""The truth of a value, and the operators that short-circuit on it."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from dy2static.ir import ops
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import BOOL

from ...core.box import Box
from ...core.number import Condition, Number
from ...transformers.chains import LONGEST_CHAIN
from ..evaluation import special_method
from ..merging import widening
from ..objects.values import Choice
from ..trace import current
from . import lists
from .branches import decide, if_expression

T = TypeVar("T")
_UNDECIDED = object()


def truth(value: Any) -> Any:
    """`bool(value)`: a Python bool, or a traced one."""
    if value is True or value is False:
        return value
    if isinstance(value := widening.for_float(value), Choice):
        return decide(truth, value)
    if isinstance(value, Box):
        value = value._item_for(BOOL)
    if isinstance(value, Number):
        return Number(ops.cast(value.value, BOOL))
    if isinstance(value, (list, deque)):
        return lists.length(value) > 0
    for name in ("__bool__", "__len__"):
        if (method := special_method(value, name)) is not None:
            return truth(method())
    current().aliases.check(value)
    return bool(value)


def decided(value: Any) -> bool:
    """The condition of a block that yields."""
    condition = truth(value)
    if isinstance(condition, Number):
        raise ConversionError(
            "A `yield` is under a condition that depends on a tensor.",
            why="A generator cannot be suspended in the middle of a branch or loop of the program.",
            fix="Append the values to a list, and return that.",
        )
    return bool(condition)


def not_(condition: Condition) -> Condition:
    return Number(~condition.value) if isinstance(condition, Number) else not condition


def and_(first: Any, *rest: Callable[[], Any]) -> Any:
    first, rest = _left_half(and_, first, rest)
    return if_expression(truth(first), lambda: and_(rest[0](), *rest[1:]), lambda: first) if rest else first


def or_(first: Any, *rest: Callable[[], Any]) -> Any:
    first, rest = _left_half(or_, first, rest)
    return if_expression(truth(first), lambda: first, lambda: or_(rest[0](), *rest[1:])) if rest else first


def _left_half(
    combine: Callable[..., T], first: T, rest: tuple[Callable[[], T], ...]
) -> tuple[T, tuple[Callable[[], T], ...]]:
    """A long chain is grouped in halves, so that its branches nest only to the logarithm of its length."""
    half = len(rest) // 2
    return (combine(first, *rest[:half]), rest[half:]) if len(rest) > LONGEST_CHAIN else (first, rest)


def first_case(otherwise: Callable[[], Any], *cases: tuple[Callable[[], Any], Callable[[], Any]]) -> Any:
    """A chain of conditional expressions, grouped in halves. Each case is its condition and its value."""
    if len(cases) == 1:
        return if_expression(cases[0][0](), cases[0][1], otherwise)
    half = len(cases) // 2
    found = first_case(lambda: _UNDECIDED, *cases[:half])

    def completed(value: Any) -> Any:
        return first_case(otherwise, *cases[half:]) if value is _UNDECIDED else value

    return decide(completed, found) if isinstance(found, Choice) else completed(found)


def noted(ask: Callable[[object], T]) -> Callable[[object], T]:
    """`truth` or `decided` as converted code calls it, so that `explain` learns of the answer."""

    def asking(value: object) -> T:
        current().decisions.note_condition(sys._getframe(1), answer := ask(value))
        return answer

    return asking
