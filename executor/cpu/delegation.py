"""Large factorisations and sorts are left to NumPy, whose LAPACK and vectorised sorts are ten times faster."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.builder import cond
from dy2static.ir.dispatch import Op, Value, apply
from dy2static.ir.errors import Location, locate
from dy2static.ir.prim.lowering import expand
from dy2static.ir.program import Operation, Program
from dy2static.ir.types import FLOAT16, Array

_LEAST_SIDE, _LEAST_SORTED = 32, 2048  # Below these, the call to Python costs more than it saves.
_MOST_SORTED = 2**22  # Ctrl-C has to wait for NumPy.


def _triangular_solve(a: Array, b: Array, *, upper: bool, unit: bool) -> Array:
    triangle = np.triu(a, int(unit)) if upper else np.tril(a, -int(unit))
    triangle = triangle + np.eye(a.shape[-1], dtype=a.dtype) if unit else triangle
    if upper:  # Elimination leaves an upper triangle as it is, and a lower one is that upside down.
        return np.linalg.solve(triangle, b)
    return np.linalg.solve(triangle[..., ::-1, ::-1], b[..., ::-1, :])[..., ::-1, :]


def _singular_values(a: Array) -> Array:
    is_finite = np.isfinite(a).all((-2, -1))
    values = np.linalg.svd(np.where(is_finite[..., None, None], a, 0), compute_uv=False)
    return np.where(is_finite[..., None], values, a.dtype.type(np.nan))


def _argsort(x: Array, *, axis: int, descending: bool) -> Array:
    """Without ties, the fast sort's order is the stable one."""
    if x.dtype.kind == "f" and not descending:
        order = np.argsort(x, axis)
        ascending = np.moveaxis(np.take_along_axis(x, order, axis), axis, -1)
        if (ascending[..., 1:] > ascending[..., :-1]).all():
            return order
    assert ops.argsort.kernel is not None
    return ops.argsort.kernel(np, x, axis=axis, descending=descending)


class _Routine(NamedTuple):
    function: Callable[..., Array]
    problem: str = ""  # What it means if that fails.


_FACTORISATIONS: dict[Op, _Routine] = {
    prim.solve: _Routine(np.linalg.solve, "the matrix is singular"),
    prim.triangular_solve: _Routine(_triangular_solve, "the matrix is singular"),
    prim.cholesky: _Routine(np.linalg.cholesky, "the matrix is not positive definite"),
    prim.singular_values: _Routine(_singular_values, "the singular values did not converge"),
}
_SORTS: dict[Op, _Routine] = {prim.sort: _Routine(np.sort), ops.argsort: _Routine(_argsort)}


def may_delegate(operation: Operation) -> bool:
    if (operation.op not in _FACTORISATIONS and operation.op not in _SORTS) or operation.inputs[0].dtype == FLOAT16:
        return False
    size = operation.inputs[0].shape[operation.attributes.get("axis", -1)]
    return not isinstance(size, int) or size >= _LEAST_SIDE


def _run(routine: _Routine, attributes: dict[str, Any], at: Location | None, *arrays: Array) -> tuple[Array]:
    try:
        return (routine.function(*arrays, **attributes),)
    except np.linalg.LinAlgError:
        raise locate(ValueError(routine.problem), "", at) from None


def _delegated(operation: Operation, *operands: Value, **attributes: Any) -> Value:
    op, x = operation.op, operands[0]

    def by_numpy() -> Sequence[Value]:
        callback = functools.partial(_run, (_FACTORISATIONS | _SORTS)[op], attributes, operation.location)
        return apply(ops.host, *operands, callback=callback, results=(operation.result.type,))

    if op in _FACTORISATIONS:
        return by_numpy()[0]
    count: Any = ops.size_product(x.sizes)
    return cond((count >= _LEAST_SORTED) & (count <= _MOST_SORTED), by_numpy, lambda: [op(x, **attributes)])[0]


def delegate_to_numpy(program: Program) -> None:
    for block in list(program.blocks):
        operations, block.ops = block.ops, []
        for each in operations:
            block.ops += prim.lower(expand(each, functools.partial(_delegated, each))) if may_delegate(each) else [each]
