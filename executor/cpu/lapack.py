"""Large factorisations are left to NumPy's LAPACK. The composites, which go a row at a time, are ten times slower."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir import dims, ops, prim
from dy2static.ir.dispatch import Op, Value, apply
from dy2static.ir.errors import Location, locate
from dy2static.ir.prim.lowering import expand
from dy2static.ir.program import Operation, Program
from dy2static.ir.types import FLOAT16, Array

_LEAST_SIZE = 32  # Below it, the call to Python costs more than it saves.


def _triangular_solve(a: Array, b: Array, *, upper: bool, unit: bool) -> Array:
    triangle = np.triu(a, int(unit)) if upper else np.tril(a, -int(unit))
    triangle = triangle + np.eye(a.shape[-1], dtype=a.dtype) if unit else triangle
    # Elimination leaves an upper triangle as it is, and a lower one is that upside down.
    return (
        np.linalg.solve(triangle, b)
        if upper
        else np.linalg.solve(triangle[..., ::-1, ::-1], b[..., ::-1, :])[..., ::-1, :]
    )


# Each with what it means if it fails.
_ROUTINES: dict[Op, tuple[Callable[..., Array], str]] = {
    prim.solve: (np.linalg.solve, "the matrix is singular"),
    prim.triangular_solve: (_triangular_solve, "the matrix is singular"),
    prim.cholesky: (np.linalg.cholesky, "the matrix is not positive definite"),
}


def is_for_lapack(operation: Operation) -> bool:
    if operation.op not in _ROUTINES or operation.result.dtype == FLOAT16:
        return False
    return dims.static_size(operation.inputs[0].shape[-1:]) >= _LEAST_SIZE


def _run(op: Op, attributes: dict[str, Any], at: Location | None, *arrays: Array) -> tuple[Array]:
    routine, problem = _ROUTINES[op]
    try:
        return (routine(*arrays, **attributes),)
    except np.linalg.LinAlgError:
        raise locate(ValueError(problem), "", at) from None


def call_lapack(program: Program) -> None:
    def on_host(operation: Operation, *operands: Value, **attributes: Any) -> Value:
        callback = functools.partial(_run, operation.op, attributes, operation.location)
        return apply(ops.host, *operands, callback=callback, results=(operation.result.type,))[0]

    for block in program.blocks:
        block.ops = [
            each
            for operation in block.ops
            for each in (
                expand(operation, functools.partial(on_host, operation)) if is_for_lapack(operation) else [operation]
            )
        ]
