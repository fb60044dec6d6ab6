"""Elementwise functions that are spelled in several primitives."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib import elementwise as lib
from dy2static.ir.lib.arranging import overlap
from dy2static.ir.types import BOOL, dtype_kind

from ..core.eager.cuts import off_tape
from ..runtime.control.lists import has_segment
from .arguments import fill_value, operands
from .box import Tensor, read, wrap
from .elementwise import add, unary
from .manipulation import joined_segments
from .signatures import flexible
from .typing import Operand, Real

tan = unary("tan", "The tangent.", prim.tan, floating=True)
asin = unary("asin", "The inverse sine.", prim.asin, floating=True)
acos = unary("acos", "The inverse cosine.", prim.acos, floating=True)
atan = unary("atan", "The inverse tangent.", prim.atan, floating=True)
sinh = unary("sinh", "The hyperbolic sine.", prim.sinh, floating=True)
cosh = unary("cosh", "The hyperbolic cosine.", prim.cosh, floating=True)

_ACTIVATIONS = {"relu": prim.relu, "sigmoid": prim.sigmoid, "tanh": ops.tanh}


def lerp(x: Tensor, y: Tensor, weight: Operand, name: str | None = None) -> Tensor:
    """x + weight * (y - x), exact at both ends."""
    start, end, share = operands(x, y, weight, floating=True)
    distance = end - start
    return wrap(ops.where(ops.absolute(share) < 0.5, start + share * distance, end - distance * (1 - share)))


def fmax(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The larger of each pair, or the one that is not NaN. At a tie `x` gets the gradient."""
    a, b = operands(x, y)
    return wrap(ops.where((a >= b) | b.differs(b), a, b))


def fmin(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The smaller of each pair, or the one that is not NaN. At a tie `x` gets the gradient."""
    a, b = operands(x, y)
    return wrap(ops.where((a <= b) | b.differs(b), a, b))


def scale(
    x: Tensor,
    scale: Real = 1.0,
    bias: Real = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """x * scale + bias, or (x + bias) * scale, in the dtype of `x`; then the activation that `act` names."""
    value = read(x)
    if act is not None and act not in _ACTIVATIONS:
        raise user_error(ValueError, f"act must be None or one of {', '.join(_ACTIVATIONS)}, but got {act!r}")
    factor, shift = (ops.reshape(off_tape(fill_value(each, value.dtype)), []) for each in (scale, bias))
    result = value * factor + shift if bias_after_scale else (value + shift) * factor
    return wrap(result if act is None else _ACTIVATIONS[act](result))


def add_n(inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor:
    """The sum of a list of tensors."""
    parts: Sequence[Any] = inputs if isinstance(inputs, (list, tuple)) else [inputs]
    if has_segment(parts):
        return wrap(ops.reduce_sum.over(joined_segments(parts, 0, True), [0]))
    if not parts:
        raise user_error(ValueError, "expected at least one tensor")
    return functools.reduce(add, parts[1:], wrap(ops.identity(read(parts[0], "inputs"))))


def nan_to_num(
    x: Tensor, nan: Real = 0.0, posinf: Real | None = None, neginf: Real | None = None, name: str | None = None
) -> Tensor:
    """`x` with numbers in place of NaN and the infinities, which by default become the largest finite ones."""
    value = read(x)
    if dtype_kind(value.dtype) != "f":
        return wrap(ops.identity(value))
    return wrap(lib.nan_to_num(value, nan, posinf, neginf, lambda number: fill_value(number, value.dtype)))


@flexible()
def isclose(
    x: Tensor, y: Tensor, rtol: Real = 1e-05, atol: Real = 1e-08, equal_nan: bool = False, name: str | None = None
) -> Tensor:
    """Whether |x - y| <= atol + rtol * |y|. An infinity is close only to itself."""
    a, b = operands(x, y, floating=True)
    distance = ops.absolute(a - b)
    allowed = fill_value(atol, a.dtype) + fill_value(rtol, a.dtype) * ops.absolute(b)
    close = a.equals(b) | ((distance <= allowed) & (distance < math.inf))
    return wrap(close | (a.differs(a) & b.differs(b)) if equal_nan else close)


@flexible()
def allclose(
    x: Tensor, y: Tensor, rtol: Real = 1e-05, atol: Real = 1e-08, equal_nan: bool = False, name: str | None = None
) -> Tensor:
    """Whether `isclose` holds everywhere."""
    return wrap(ops.reduce_min.over(read(isclose(x, y, rtol, atol, equal_nan))))


def equal_all(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Whether the shapes and all the elements are equal."""
    a, b = read(x), read(y, "y")
    verdict: Value = ops.scalar(a.rank == b.rank, BOOL)
    if a.rank != b.rank:
        return wrap(verdict)
    for pair in zip(a.sizes, b.sizes, strict=True):
        verdict = verdict & ops.same_size(*pair)
    return wrap(verdict & ops.reduce_min.over(ops.equal(*operands(*map(wrap, overlap(a, b))))))
