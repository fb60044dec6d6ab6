"""Building a call to a library's routine, and giving derivatives to values that come from one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from .. import dims, ops
from ..builder import Builder
from ..dispatch import Size, Value, apply, handler
from ..errors import user_location
from ..ops.library import Gradients, LibraryCall, LibraryVjp, Solver, no_derivative
from ..prim.chain_rule import vanishing
from ..prim.library import Slope, UfuncCall, library_ufunc
from ..types import Array, DType, TensorType, dtype_kind

# The sizes of a result, where None is one that only the call can tell; and its dtype.
Result: TypeAlias = tuple[Sequence[Size | None], DType]
LINEAR_ALGEBRA: tuple[type[Exception], ...] = (np.linalg.LinAlgError, ValueError)


def library_call(
    name: str,
    function: Callable[..., Array],
    operands: Sequence[Value],
    results: Sequence[Result],
    vjp: LibraryVjp | None = None,
    raises: tuple[type[Exception], ...] = (),
    has_poles: bool = False,
    solver: Solver | None = None,
) -> list[Value]:
    """`function` of the operands' arrays. Without a `vjp`, the results are constants to a gradient."""
    builder = handler.get()
    location = builder.here() if isinstance(builder, Builder) else user_location()
    types = tuple(
        TensorType(tuple(size if isinstance(size, int) else dims.ANY for size in sizes), dtype)
        for sizes, dtype in results
    )
    callback = LibraryCall(name, function, location, vjp, raises, has_poles=has_poles, solver=solver)
    given = operands if vjp else [ops.detach(each) if each.requires_grad else each for each in operands]
    found = apply(ops.library_call, *given, callback=callback, results=types)
    return [_with_sizes(value, sizes) for value, (sizes, _) in zip(found, results, strict=True)]


def _with_sizes(value: Value, sizes: Sequence[Size | None]) -> Value:
    sized = ops.reshape(value, [value.size(axis) if size is None else size for axis, size in enumerate(sizes)])
    if sized is not value and isinstance(builder := handler.get(), Builder):
        builder.block.ops[-1].checked = False  # Or it would keep a call alive whose result is not used.
    return sized


def like(value: Value) -> Result:
    return value.sizes, value.dtype


def dense(grad: Value | None, value: Value) -> Value:
    return ops.zeros_like(value) if grad is None else grad


def linear_call(
    name: str,
    x: Value,
    function: Callable[..., Array],
    adjoint: Callable[..., Array],
    result: Result,
    constants: Sequence[Value] = (),
) -> Value:
    """`function(x, *constants)`, which is linear in `x`. Its VJP is its adjoint, and so on to any order."""
    dtype = result[1]

    def typed(*arrays: Array) -> Array:
        found = function(*arrays)
        return (found if dtype.kind == "c" else found.real).astype(dtype, copy=False)

    def vjp(grads: Gradients, operands: Sequence[Value], outs: Sequence[Value], _: object) -> Gradients:
        return [linear_call(name, dense(grads[0], outs[0]), adjoint, function, like(operands[0]), operands[1:])]

    return library_call(name, typed, [x, *map(ops.detach, constants)], [result], vjp)[0]


def pointwise_call(
    name: str,
    function: Callable[..., Array],
    operands: Sequence[Value],
    dtype: DType,
    slopes: Mapping[str, Slope | None],
    c_name: str = "",
) -> Value:
    """A function like a ufunc. `slopes` has its operands' names, in order, each with None if it has no derivative."""
    call = UfuncCall(LibraryCall(name, function, user_location()), dtype, tuple(slopes.items()), c_name)
    return library_ufunc(*ops.broadcast_together(*operands), call=call)


def limited(result: Value, x: Value, order: int, what: str) -> Value:
    """`result`, whose derivatives by way of `x` are refused beyond that order."""
    if not x.requires_grad or dtype_kind(result.dtype) not in "fc":
        return result
    total = ops.reduce_sum.over(ops.real(x))
    nothing = vanishing(total, order=order, refusal=no_derivative(what, order + 1))
    return ops.valued(result + ops.cast(nothing, result.dtype), result)


def implicit(x: Value, residual: Callable[[Value], Value], correction: Callable[[Value], Value], what: str) -> Value:
    """The root `x` of `residual`, with derivatives by the implicit function theorem.

    `correction` solves with the Jacobian at the root, as a constant. Each step of Newton's method with it moves
    nothing, but makes one more order of derivative right.
    """
    first = residual(x := ops.detach(x))
    if not first.requires_grad:
        return x
    step = correction(ops.detach(first) - first)
    nearer = ops.valued(x + step, x)
    return limited(ops.valued(nearer + correction(ops.detach(first) - residual(nearer)), x), step, 2, what)
