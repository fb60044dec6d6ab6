"""The matrix functions, matrix equations and structured matrices of `scipy.linalg`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.library import dense, implicit, library_call, like
from dy2static.ir.lib.linalg import adjoint, product
from dy2static.ir.ops.library import Gradients
from dy2static.ir.types import FLOAT64, INT64, Array, complex_dtype

from ..box import NDArray, made
from ..operands import array_of
from ..registry import real_function, routine
from ..typing import ArrayLike
from .arguments import Arguments
from .calling import NoDerivative, bound_arguments, called, differentiated, real_or_complex, value, wraps

Vjp = Callable[[Value, Sequence[Value], Value], Gradients]  # From the gradient, the operands and the result.


def _is_on_the_cut(a: Array) -> bool:
    """Rounding would then decide on which side of it an eigenvalue lies."""
    return bool((np.abs(np.angle(np.linalg.eigvals(a))) > np.pi - 1e-6).any())


def _call(function: str, operands: Sequence[Value], vjp: Vjp, known: Value | None = None) -> Value:
    """A result like the last operand. If it is `known`, the call is not made again."""
    name, dtype = f"scipy.linalg.{function}", operands[-1].dtype

    def computed(*given: Array) -> Array:
        if not all(np.isfinite(each).all() for each in given) or (function == "logm" and _is_on_the_cut(given[0])):
            return np.full_like(given[-1], np.nan)
        found = real_function(name)(*given)
        return (found if dtype.kind == "c" else found.real).astype(dtype, copy=False)

    def gradients(grads: Gradients, given: Sequence[Value], outs: Sequence[Value], _: Sequence[bool]) -> Gradients:
        return vjp(dense(grads[0], outs[0]), given[: len(operands)], outs[0])

    if known is None:
        return library_call(name, computed, operands, [like(operands[-1])], gradients)[0]
    return library_call(name, lambda *given: given[-1], [*operands, ops.detach(known)], [like(known)], gradients)[0]


def analytic(function: str, a: Value, known: Value | None = None) -> Value:
    """The function of [[A, G], [0, A]] has in its corner the derivative at A in the direction G."""

    def vjp(grad: Value, operands: Sequence[Value], _: Value) -> Gradients:
        turned, size, last = adjoint(operands[0]), grad.size(-1), grad.rank - 1
        peak = ops.reduce_max.over(ops.absolute(ops.detach(grad)), [last - 1, last], keepdim=True)
        scale = ops.cast(ops.where(peak > 0, peak, 1), grad.dtype)
        rows = [ops.concat(pair, last) for pair in ((turned, grad / scale), (ops.zeros_like(grad), turned))]
        whole = analytic(function, ops.concat(rows, last - 1))
        return [ops.narrow(ops.narrow(whole, last - 1, 0, size), last, size, size) * scale]

    return _call(function, [a], vjp, known)


def sylvester(a: Value, b: Value, q: Value, known: Value | None = None) -> Value:
    def vjp(grad: Value, operands: Sequence[Value], x: Value) -> Gradients:
        by_q = sylvester(adjoint(operands[0]), adjoint(operands[1]), grad)
        return [-product(by_q, adjoint(x)), -product(adjoint(x), by_q), by_q]

    return _call("solve_sylvester", [a, b, q], vjp, known)


def discrete_lyapunov(a: Value, q: Value, known: Value | None = None) -> Value:
    def vjp(grad: Value, operands: Sequence[Value], x: Value) -> Gradients:
        by_q = discrete_lyapunov(adjoint(operands[0]), grad)
        return [product(by_q, operands[0], adjoint(x)) + product(adjoint(by_q), operands[0], x), by_q]

    return _call("solve_discrete_lyapunov", [a, q], vjp, known)


def square_root(a: Value, known: Value) -> Value:
    return _call("sqrtm", [a], lambda grad, _, root: [sylvester(adjoint(root), adjoint(root), grad)], known)


def _square(x: ArrayLike, *beside: ArrayLike) -> Value:
    matrices = value(x, *beside)
    return ops.unsqueeze(matrices, range(2 - matrices.rank))


def _register_analytic(function: str) -> None:
    wraps(f"scipy.linalg.{function}", by="A")(lambda found, A: analytic(function, _square(A), _square(found)))


def _register_root(function: str, formula: Callable[[Value, Value], Value]) -> None:
    """The result for a real matrix is complex unless it can be real."""
    name = f"scipy.linalg.{function}"

    def as_complex(*args: Any, **kwargs: Any) -> tuple[Array, bool]:
        found = real_function(name)(*args, **kwargs)
        return found.astype(complex_dtype(found.dtype), copy=False), found.dtype.kind != "c"

    def root(A: ArrayLike) -> Any:
        bound = bound_arguments(name, [A], {})
        found, is_real = called(name, as_complex, Arguments([A]))
        found = differentiated(name, found, bound, ["A"], lambda found: formula(_square(A, found), _square(found)))
        return found if array_of(A).dtype.kind == "c" else real_or_complex(is_real.value, found)

    routine(name)(root)


for _name in ("expm", "cosm", "sinm", "tanm", "coshm", "sinhm", "tanhm"):
    _register_analytic(_name)
_register_root("sqrtm", square_root)
_register_root("logm", functools.partial(analytic, "logm"))


def _require_alike(found: NDArray, *sides: ArrayLike) -> None:
    """Otherwise SciPy takes a real Schur form for a triangle, and its result may solve nothing."""
    if found.dtype.kind == "c" and any(array_of(each).dtype.kind != "c" for each in sides):
        raise NoDerivative("a real coefficient beside a complex matrix")


def _together(found: NDArray, *given: ArrayLike) -> list[Value]:
    if found.ndim != 2:
        raise NoDerivative("a batch of matrices")
    return [_square(each, found) for each in (*given, found)]


@wraps("scipy.linalg.solve_sylvester", by="a b q")
def _sylvester(found: NDArray, a: ArrayLike, b: ArrayLike, q: ArrayLike) -> Value:
    _require_alike(found, a, b)
    return sylvester(*_together(found, a, b, q))


wraps("scipy.linalg.solve_discrete_lyapunov", by="a q")(lambda found, a, q: discrete_lyapunov(*_together(found, a, q)))


@wraps("scipy.linalg.solve_continuous_lyapunov", by="a q")
def _continuous_lyapunov(found: NDArray, a: ArrayLike, q: ArrayLike) -> Value:
    _require_alike(found, a)
    left, right, known = _together(found, a, q)
    return sylvester(left, adjoint(left), right, known)


def _riccati(is_discrete: bool) -> Callable[..., Value]:
    def formula(found: NDArray, options: dict[str, Any]) -> Value:
        if options["e"] is not None or options["s"] is not None:
            raise NoDerivative("`e` or `s`")
        a, b, q, r, solution = _together(found, *(options[key] for key in "abqr"))
        q, r = ((each + adjoint(each)) * 0.5 for each in (q, r))  # SciPy takes no others.

        def gain(x: Value) -> Value:
            weighted = product(adjoint(b), x)
            return (
                prim.solve(r + product(weighted, b), product(weighted, a)) if is_discrete else prim.solve(r, weighted)
            )

        def residual(x: Value) -> Value:
            closed = product(x, a - product(b, gain(x)))
            return product(adjoint(a), closed) - x + q if is_discrete else closed + product(adjoint(a), x) + q

        loop = ops.detach(a - product(b, gain(solution)))

        def correction(change: Value) -> Value:
            return discrete_lyapunov(adjoint(loop), -change) if is_discrete else sylvester(adjoint(loop), loop, change)

        return implicit(solution, residual, correction, "the solution of a Riccati equation")

    return formula


wraps("scipy.linalg.solve_continuous_are", by="a b q r")(_riccati(is_discrete=False))
wraps("scipy.linalg.solve_discrete_are", by="a b q r")(_riccati(is_discrete=True))


class Tags:
    """For a function that only moves elements: it is called on their numbers instead, counted from 1."""

    def __init__(self) -> None:
        self.parts: list[Value] = [ops.full([1], 0, FLOAT64)]

    def of(self, x: Value) -> Value:
        start = sum((part.size(0) for part in self.parts[1:]), start=ops.as_index(1))
        self.parts.append(ops.reshape(x, [count := ops.size_product(x.sizes)]))
        return ops.reshape(ops.cast(ops.arange(count) + start, FLOAT64), x.sizes)

    def elements(self, tags: Value) -> Value:
        dtype = np.result_type(*(part.dtype for part in self.parts))
        every = ops.concat([ops.cast(part, dtype) for part in self.parts], 0)
        return ops.take(every, ops.cast(tags, INT64), axis=0)


def _rearranged(function: str, *args: ArrayLike | None) -> Value:
    name, tags = f"scipy.linalg.{function}", Tags()
    given = Arguments([each if each is None else made(tags.of(value(each))) for each in args])
    return tags.elements(called(name, real_function(name), given)._read())


@wraps("scipy.linalg.toeplitz", by="c r")
def _toeplitz(c: ArrayLike, r: ArrayLike | None) -> Value:
    return _rearranged("toeplitz", c, made(ops.conj(value(c))) if r is None else r)


wraps("scipy.linalg.hankel", by="c r")(lambda c, r: _rearranged("hankel", c, r))
wraps("scipy.linalg.circulant", by="c")(lambda c: _rearranged("circulant", c))
wraps("scipy.linalg.block_diag", by="arrs")(lambda arrs: _rearranged("block_diag", *arrs))
