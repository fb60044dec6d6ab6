"""The solvers and determinants of `prim`, for complex matrices. Importing this registers them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from .. import ops, prim
from ..dispatch import Op, Value
from ..ops.library import Gradients, LibraryVjp
from ..prim.elementary import is_finite
from ..prim.factorizations import triangle
from ..types import real_dtype
from . import decompositions
from .library import LINEAR_ALGEBRA, Result, dense, library_call, like
from .linalg import adjoint, hermitian, product


def _by_its_routine(
    op: Op, operands: Sequence[Value], results: Sequence[Result], vjp: LibraryVjp, **attributes: bool
) -> list[Value]:
    assert op.routine is not None and callable(op.routine.function)
    function, solver = functools.partial(op.routine.function, **attributes), op.routine.solver(op.name, attributes)
    return library_call(f"numpy.linalg.{op.name}", function, operands, results, vjp, LINEAR_ALGEBRA, solver=solver)


def _solve(a: Value, b: Value) -> Value:
    def vjp(grads: Gradients, operands: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        by_b = prim.solve(adjoint(operands[0]), dense(grads[0], outs[0]))
        return [-product(by_b, adjoint(outs[0])) if needs[0] else None, by_b]

    return _by_its_routine(prim.solve, [a, b], [like(b)], vjp)[0]


def _triangular_solve(a: Value, b: Value, *, upper: bool, unit: bool) -> Value:
    def vjp(grads: Gradients, operands: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        by_b = prim.triangular_solve(adjoint(operands[0]), dense(grads[0], outs[0]), upper=not upper, unit=unit)
        return [triangle(-product(by_b, adjoint(outs[0])), upper, strict=unit) if needs[0] else None, by_b]

    return _by_its_routine(prim.triangular_solve, [a, b], [like(b)], vjp, upper=upper, unit=unit)[0]


def _cholesky_vjp(grads: Gradients, _: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
    upper = ops.where(is_finite(outs[0]), outs[0], math.nan)  # Infinity would look like a singular matrix.
    upper = adjoint(upper)
    mirrored = hermitian(product(upper, triangle(dense(grads[0], outs[0]), upper=False, strict=False)), lower=True)
    half = prim.triangular_solve(upper, mirrored, upper=True, unit=False)
    return [prim.triangular_solve(upper, adjoint(half), upper=True, unit=False) * 0.5]


def _times_inverse(factor: Value, a: Value) -> Gradients:
    return [ops.unsqueeze(factor, [factor.rank, factor.rank + 1]) * adjoint(decompositions.inverse_or_nan(a))]


def _det_vjp(grads: Gradients, operands: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
    return _times_inverse(dense(grads[0], outs[0]) * ops.conj(outs[0]), operands[0])


def _slogdet_vjp(
    grads: Gradients, operands: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]
) -> Gradients:
    by_angle = ops.imaginary_part(dense(grads[0], outs[0]) * ops.conj(outs[0]))
    return _times_inverse(ops.from_parts(dense(grads[1], outs[1]), by_angle), operands[0])


def _slogdet(a: Value) -> list[Value]:
    return _by_its_routine(
        prim.slogdet, [a], [(a.sizes[:-2], a.dtype), (a.sizes[:-2], real_dtype(a.dtype))], _slogdet_vjp
    )


prim.solve.on_complex, prim.triangular_solve.on_complex, prim.slogdet.on_complex = _solve, _triangular_solve, _slogdet
prim.cholesky.on_complex = lambda a: _by_its_routine(prim.cholesky, [a], [like(a)], _cholesky_vjp)
prim.det.on_complex = lambda a: _by_its_routine(prim.det, [a], [(a.sizes[:-2], a.dtype)], _det_vjp)
prim.singular_values.on_complex = lambda a: decompositions.svdvals("numpy.linalg.svdvals", a)
