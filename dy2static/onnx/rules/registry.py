"""The table from our ops to the functions that spell them in ONNX."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from dy2static.ir.dispatch import Op
from dy2static.ir.ops.sizes import Pattern
from dy2static.ir.program import Operation

from ..graph import Wire

F = TypeVar("F", bound=Callable[..., Any])


class Rule(NamedTuple):
    """`emit(graph, operation, *operands, **attributes)` gives the results.

    A composite is lowered where `applies(operation, opset)` is false.
    """

    emit: Callable[..., Any]
    applies: Callable[[Operation, int], bool]


RULES: dict[Op, Rule] = {}


def rule(*kinds: Op, when: Callable[[Operation, int], bool] = lambda operation, opset: True) -> Callable[[F], F]:
    def register(emit: F) -> F:
        RULES.update(dict.fromkeys(kinds, Rule(emit, when)))
        return emit

    return register


def same_as(kind: str) -> Callable[..., Wire]:
    """The rule for an op that ONNX has under this name, with the same operands and attributes."""
    return lambda g, operation, *operands, **attributes: g.op(kind, *operands, **attributes)


def filled(pattern: Pattern, operands: Iterator[Wire]) -> list[Wire | int]:
    return [next(operands) if entry is None else entry for entry in pattern]
