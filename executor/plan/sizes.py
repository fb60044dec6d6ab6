"""An op's type rule, run on the sizes of a running program: that gives its checks, and its results' sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from dy2static.ir import dims, types
from dy2static.ir.builder import MISUSE, infer
from dy2static.ir.dims import Dim, Symbol
from dy2static.ir.dispatch import as_tuple
from dy2static.ir.ops.sizes import Pattern, fill_dims
from dy2static.ir.program import Operation, Var
from dy2static.ir.types import INDEX, INT64, TensorType


class SizeRule(NamedTuple):
    requirements: Sequence[tuple[Dim, Dim]]  # Each pair must be equal.
    facts: Sequence[Dim]  # What `size_error` needs if one is not.
    results: Sequence[TensorType]


def size_rule(operation: Operation, symbol_of: Callable[[Var], Symbol]) -> SizeRule:
    """`symbol_of` gives a symbol that stands for an int64 scalar."""
    assert operation.op.infer is not None
    operands = [
        TensorType((), var.dtype, symbol_of(var)) if var.type == INDEX else var.type for var in operation.inputs
    ]
    with dims.recording_requirements() as requirements:
        results = as_tuple(operation.op.infer(*operands, **operation.attributes))
    facts = [dim for type_ in map(types.innermost, operands) for dim in (*type_.shape, type_.value or 0)]
    return SizeRule(list(dict.fromkeys(requirements)), facts, results)


def window_offset(starts: Pattern, unknown: Iterable[Symbol], strides: Sequence[Dim]) -> Dim:
    """In elements. `unknown` stand for the operands that fill the gaps of `starts`."""
    corner = fill_dims(starts, (TensorType((), INT64, symbol) for symbol in unknown))
    return dims.total([0, *map(dims.multiply, corner, strides)])


def size_error(operation: Operation, facts: Sequence[int]) -> Exception:
    """The error that the op's type rule gives for the sizes that it met."""
    remaining, operands = iter(facts), []
    try:
        for var in operation.inputs:
            shape, value = tuple(next(remaining) for _ in var.shape), next(remaining)
            operands.append(TensorType(shape, var.dtype, value if var.type == INDEX else None))
        infer(operation.op, operands, operation.attributes)
    except MISUSE as error:
        return error
    except StopIteration:  # More sizes than a failure has room for.
        pass
    return ValueError("the sizes of the operands do not agree")
