"""Asking beforehand whether an op will fail, so that a program can handle that."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable

import numpy as np

from .. import dims, ops, passes, prim
from ..builder import Builder
from ..dims import Dim
from ..dispatch import Size, Value
from ..program import Block, Operation, Program, Role, Var
from ..types import INDEX, INT64, TensorType
from .library import library_call

_OPERATORS: dict[str, Callable[[Value, Value], Value]] = {
    "*": operator.mul, "+": operator.add, "//": operator.floordiv, "max": ops.maximum, "min": ops.minimum,
}  # fmt: skip


class Sizes:
    """The values of the dimensions that some variables have, and of formulas over those."""

    def __init__(self, variables: Iterable[Var]) -> None:
        self.sources: dict[Dim, Callable[[], Size]] = {}
        for var in variables:
            if isinstance(var.type, TensorType):
                self.sources |= {dim: functools.partial(var.size, axis) for axis, dim in enumerate(var.shape)}
                if var.type.value is not None:
                    self.sources[var.type.value] = functools.partial(ops.as_index, var)

    def of(self, dim: Dim) -> Size | None:
        if isinstance(dim, int):
            return dim
        if dim in self.sources or dim.operator not in _OPERATORS:
            return self.sources[dim]() if dim in self.sources else None
        terms = [ops.as_index(size) for size in map(self.of, dim.operands) if size is not None]
        return functools.reduce(_OPERATORS[dim.operator], terms) if len(terms) == len(dim.operands) else None


def checks_for(operation: Operation) -> Block:
    """Ops that raise, by `check`s, wherever this one would. Of a composite, only what those need is kept."""
    block = Block((), prim.lower([operation.copy({})], lambda each: each.op not in prim.FAILS))
    checked = [each for each in block.walk() if each.checked]
    for inner in Program(block).blocks:
        operations, inner.ops = inner.ops, []
        for each in operations:
            with Builder(inner, location=each.location).active():
                _check_before(each)
            inner.ops.append(each)
    for each in checked:
        each.role = Role.BACKWARD  # So that it is not kept merely because it may fail.
    passes.remove_dead_code(block)
    for each in checked:
        each.role = Role.FORWARD
    return block


def _check_before(operation: Operation) -> None:
    op, operands, attributes = operation.op, operation.inputs, operation.attributes
    if op is ops.check_index:
        (index, size), message = operands, ops.indexing.OUT_OF_RANGE
        least, most = ops.reduce_min.over(index), ops.reduce_max.over(index)
        is_inside = (most < size) & (least >= (-size if attributes["wrap"] else 0))
        ops.require(is_inside, IndexError, message, ops.where(most < size, least, most), size)
    elif op in prim.FAILS and op.routine is not None:
        ops.require(~prim.FAILS[op](*operands, **attributes), np.linalg.LinAlgError, op.routine.problem)
    elif op is ops.library_call and (call := attributes["callback"]).raises:
        (failure,) = library_call(call.name, call.failure, operands, [((), INT64)])
        for position, kind in enumerate(call.raises):
            ops.require(failure.differs(position), kind, f"`{call.name}` has failed")
    elif operation.checked and op.infer is not None:
        _check_sizes(operation)


def _check_sizes(operation: Operation) -> None:
    assert operation.op.infer is not None
    named = [Var(TensorType((), var.dtype, dims.fresh())) if var.type == INDEX else var for var in operation.inputs]
    with dims.recording_requirements() as requirements:
        operation.op.infer(*(var.type for var in named), **operation.attributes)
    sizes = Sizes(operation.inputs)
    for name, var in zip(named, operation.inputs, strict=True):
        if name is not var and name.tensor_type.value is not None:
            sizes.sources[name.tensor_type.value] = functools.partial(ops.as_index, var)
    for a, b in (map(sizes.of, pair) for pair in dict.fromkeys(requirements)):
        assert a is not None and b is not None
        ops.require(ops.same_size(a, b), ValueError, f"{operation.type}: the sizes of the operands do not agree")
