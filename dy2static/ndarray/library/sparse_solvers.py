"""The solvers of `scipy.sparse.linalg`. A gradient costs one more solve, with the adjoint."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.arranging import flat
from dy2static.ir.lib.library import like, linear_call
from dy2static.ir.types import FLOAT32, Array, DType

from ...core.number import python_size
from ...runtime.trace import current
from ..box import NDArray, made, with_unknown_strides
from ..dtypes import inexact
from ..operands import array_of, known_value, unsupported
from ..registry import FUNCTIONS, real_function, routine
from ..typing import ArrayLike, Axes
from .arguments import Arguments
from .calling import NoDerivative, bound_arguments, called, differentiated, wraps
from .held import Held
from .sparse_algebra import applied, entries, gathered
from .sparse_storage import Sparse, SparseMatrix, tidied

_HOME = "scipy.sparse.linalg"


def _as_sparse(matrix: SparseMatrix | ArrayLike, format: str = "csc") -> Sparse:
    return Sparse(
        tidied(matrix) if isinstance(matrix, SparseMatrix) else FUNCTIONS[f"scipy.sparse.{format}_array"](matrix)
    )


def _right_side(matrix: Sparse, b: ArrayLike) -> Value:
    if isinstance(b, SparseMatrix):
        raise unsupported("A sparse right-hand side")
    x = array_of(b)
    ops.require(x.ndim in (1, 2), ValueError, "b must be a vector or a matrix")
    ops.require(ops.same_size(*matrix.sizes), ValueError, "matrix must be square")
    ops.require(ops.same_size(matrix.sizes[0], x._sizes[0]), ValueError, "matrix - rhs dimension mismatch")
    return x._as(np.result_type(inexact(matrix.dtype), inexact(x.dtype), FLOAT32))


def _turned(matrix: SparseMatrix, is_adjoint: bool) -> SparseMatrix:
    """The transpose of CSC is CSR, which the solvers take as it is."""
    return matrix.conj().T if is_adjoint else matrix


@routine(f"{_HOME}.spsolve")
def spsolve(
    A: SparseMatrix | ArrayLike, b: ArrayLike, permc_spec: str | None = None, use_umfpack: bool = True
) -> NDArray:
    def solve(matrix: SparseMatrix, x: Array, is_adjoint: bool) -> Array:
        return real_function(f"{_HOME}.spsolve")(_turned(matrix, is_adjoint), x.copy(), permc_spec, use_umfpack)

    x = _right_side(matrix := _as_sparse(A), b)
    if x.rank == 2 and not isinstance(x.shape[1], int):  # One column comes back as a vector.
        raise unsupported("An unknown number of right-hand sides")
    found = applied(f"{_HOME}.spsolve", solve, matrix, x, raises=(ValueError,))
    return with_unknown_strides(made(ops.squeeze(found, [1]) if x.shape[1:] == (1,) else found))


class Factors(Held):
    """What `splu` returns. Its gradient solves with the same factors."""

    methods = ("solve", "shape")

    def __init__(self, A: SparseMatrix | ArrayLike, *args: Any, **kwargs: Any) -> None:
        self.matrix = _as_sparse(A)
        arguments = Arguments([self.matrix, *known_value(list(args))], kwargs)
        super().__init__(f"{_HOME}.splu", real_function(f"{_HOME}.splu"), arguments, (RuntimeError, ValueError))
        self.kind = real_function(f"{_HOME}.SuperLU")

    def attribute(self, name: str) -> Any:
        return tuple(map(python_size, self.matrix.sizes)) if name == "shape" else super().attribute(name)

    def solve(self, rhs: ArrayLike, trans: str = "N") -> NDArray:
        def solve(_: SparseMatrix, x: Array, is_adjoint: bool, *held: Array) -> Array:
            return self.real(held).solve(x, "H" if is_adjoint else "N")

        vars(matrix := self.matrix.with_data(self.matrix.data))["may_write"] = False
        x = _in_their_dtype(_right_side(matrix, rhs), np.result_type(inexact(matrix.dtype), FLOAT32), trans)
        return _transposing(trans, x, lambda x: applied(self.name, solve, matrix, x, trans != "N", self.operands))


def _in_their_dtype(x: Value, dtype: DType, trans: str) -> Value:
    ops.require(trans in ("N", "T", "H"), ValueError, "trans must be N, T, or H")
    ops.require(bool(np.can_cast(x.dtype, dtype)), TypeError, f"Cannot cast {x.dtype} to {dtype} by the rule 'safe'")
    return ops.cast(x, dtype)


def _transposing(trans: str, x: Value, solve: Callable[[Value], Value]) -> NDArray:
    """The transpose is the adjoint, of conjugates."""
    return with_unknown_strides(made(ops.conj(solve(ops.conj(x))) if trans == "T" else solve(x)))


routine(f"{_HOME}.splu")(Factors)
routine(f"{_HOME}.factorized")(lambda A: Factors(A).solve)


def solve_with(factors: Any, rhs: ArrayLike, trans: str = "N") -> NDArray:
    """With factors that were made outside the function, or of constants. They never change."""
    if current().is_outside(factors):
        current().guards.require_identity(factors)
    x, dtype = array_of(rhs), factors.solve(np.zeros(factors.shape[0], bool)).dtype
    ops.require(
        x.ndim in (1, 2) and ops.same_size(x._sizes[0], factors.shape[0]), ValueError, "b is of incompatible size"
    )
    operand = _in_their_dtype(x._as(x.dtype if x.dtype.kind in "fc" else dtype), dtype, trans)
    ways = [functools.partial(lambda how, b: factors.solve(b, how), how) for how in ("NH" if trans == "N" else "HN")]
    return _transposing(trans, operand, lambda b: linear_call(f"{_HOME}.SuperLU.solve", b, ways[0], ways[1], like(b)))


@wraps(f"{_HOME}.spsolve_triangular", by="A b")
def _triangular(A: SparseMatrix | ArrayLike, b: ArrayLike, lower: bool, unit_diagonal: bool) -> Value:
    """What SciPy makes of an element outside the triangle is not defined, so one gives NaN."""
    if known_value(unit_diagonal):
        raise NoDerivative("`unit_diagonal`")
    own, other, side = ("tril", "triu", 1) if known_value(lower) else ("triu", "tril", -1)
    is_stray = ops.reduce_max.over(Sparse(FUNCTIONS[f"scipy.sparse.{other}"](A, side)).data.differs(0))
    found = spsolve(FUNCTIONS[f"scipy.sparse.{own}"](A, format="csc"), b)._read()
    return found * ops.where(is_stray, found.like(np.nan), 1)


def _iterative(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """The derivatives are those of the exact solution. They are NaN unless both solves have converged."""
    bound = bound_arguments(name, args, kwargs)
    found = called(
        name,
        real_function(name),
        Arguments(bound.args, bound.kwargs),
        raises=(ValueError,),
        example=_example(bound),
        is_sized=False,
    )
    found = made(ops.reshape(found[0]._read(), array_of(bound.arguments["b"])._sizes[:1])), found[1]

    def formula(A: SparseMatrix | ArrayLike, b: ArrayLike, rtol: float, options: dict[str, Any]) -> tuple[Value]:
        if options.get("shift"):
            raise NoDerivative("`shift`")
        tolerance, preconditioner = min(known_value(rtol), 1e-9), Arguments([options["M"]])

        def solve(
            matrix: SparseMatrix, x: Array, is_adjoint: bool, solution: Array, info: Array, *parts: Array
        ) -> Array:
            if not is_adjoint and np.array_equal(x, parts[0]):
                return solution
            inverse = preconditioner.call(lambda each: None if each is None else _turned(each, is_adjoint), parts[1:])
            answer, failure = real_function(name)(_turned(matrix, is_adjoint), x.copy(), rtol=tolerance, M=inverse)
            return answer * np.nan if info or failure else answer

        x = _right_side(
            matrix := Sparse(A) if isinstance(A, SparseMatrix) else _as_sparse(A, "csr"),
            made(flat(array_of(b)._read())),
        )
        extras = [found[0]._read(), found[1].value, x, *preconditioner.operands]
        return (applied(name, solve, matrix, x, extras=extras),)

    return differentiated(name, found, bound, ["A", "b", "M", "x0"], formula)


def _example(bound: inspect.BoundArguments) -> tuple[Array, int]:
    matrix, b = bound.arguments["A"], bound.arguments["b"]
    dtype = Sparse(matrix).dtype if isinstance(matrix, SparseMatrix) else array_of(matrix).dtype
    return np.zeros(1, np.result_type(inexact(dtype), inexact(array_of(b).dtype))), 0


for _name in ("cg", "bicgstab", "gmres", "minres"):
    routine(f"{_HOME}.{_name}")(functools.partial(_iterative, f"{_HOME}.{_name}"))


@routine(f"{_HOME}.norm")
def norm(x: SparseMatrix, ord: float | str | None = None, axis: Axes = None) -> Any:
    bound = bound_arguments(name := f"{_HOME}.norm", [tidied(x) if isinstance(x, SparseMatrix) else x, ord, axis], {})
    return differentiated(name, called(name, real_function(name), Arguments(bound.args)), bound, ["x"], _norm)


def _norm(x: SparseMatrix, ord: float | str | None, axis: Axes) -> Any:
    if ord not in (None, "fro") or axis is not None:
        raise NoDerivative("a norm other than Frobenius'")
    return FUNCTIONS["linalg.norm"](made(flat(gathered(Sparse(x), entries(Sparse(x))))))
