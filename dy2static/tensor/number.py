"""Python numbers whose value is known only when the program runs. They keep Python's arithmetic."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value, handler
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import BOOL, FLOAT64, INT64, DType

KINDS: dict[DType, type] = {BOOL: bool, INT64: int, FLOAT64: float}  # Narrowest first.
DTYPE_OF = {kind: dtype for dtype, kind in KINDS.items()}
_OVERFLOW = "an integer that depends on a tensor must fit in 64 bits"


def unknown_value_error(problem: str) -> ConversionError:
    return ConversionError(
        f"{problem}, which only the running program knows.",
        why="The function is traced once, before any tensor or array has a value.",
        fix="Use tensor or array functions, move it out of the converted function, or use ds.jit.host_call.",
    )


class Number:
    """A bool, int or float, held as a scalar of the matching dtype in `KINDS`."""

    __slots__ = ("is_dimension", "value")
    __array_ufunc__ = None

    def __init__(self, value: Value, is_dimension: bool = False) -> None:
        self.value = value
        self.is_dimension = is_dimension  # Read from a shape, and so never negative.

    @property
    def kind(self) -> type:
        return KINDS[self.value.dtype]

    def _refuse(self, *_: object) -> NoReturn:
        raise unknown_value_error(f"Python needs the value of this {self.kind.__name__}")

    __bool__ = __index__ = __int__ = __float__ = __format__ = __repr__ = __hash__ = __array__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.kind, name):
            raise AttributeError(f"'{self.kind.__name__}' object has no attribute '{name}'")
        self._refuse()

    def __neg__(self) -> Any:
        return Number(-self.value) if self.kind is float else _arithmetic(operator.sub, 0, self)

    def __pos__(self) -> Number:
        return Number(ops.cast(self.value, INT64)) if self.kind is bool else self

    def __abs__(self) -> Number:
        return Number(ops.absolute((+self).value))

    def __invert__(self) -> Any:
        return _arithmetic(operator.sub, ~self.kind(), self)

    def __floor__(self) -> Number:
        return self.to_integer(ops.floor)

    def __ceil__(self) -> Number:
        return self.to_integer(lambda x: -ops.floor(-x))

    def __trunc__(self) -> Number:
        return self.to_integer(lambda x: x)

    def __round__(self, digits: int | None = None) -> Number:
        return self.to_integer(ops.rint) if digits is None else self._refuse()

    def to_integer(self, rounding: Callable[[Value], Value]) -> Number:
        if self.kind is not float:
            return +self
        ops.require(self.value.equals(self.value), ValueError, "cannot convert float NaN to integer")
        ops.require(ops.absolute(self.value) < 2.0**63, OverflowError, _OVERFLOW)
        return Number(ops.cast(rounding(self.value), INT64))

    def __divmod__(self, other: Any) -> Any:
        return _arithmetic(operator.floordiv, self, other), _arithmetic(operator.mod, self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return _arithmetic(operator.floordiv, other, self), _arithmetic(operator.mod, other, self)


def as_number(scalar: Value) -> Number:
    return Number(ops.cast(scalar, {"b": BOOL, "f": FLOAT64}.get(scalar.dtype.kind, INT64)))


def python_size(size: Size) -> Any:
    return Number(size, is_dimension=True) if isinstance(size, Value) else size


def number_dtype(x: Any) -> DType | None:
    """The dtype that holds `x`, if it is a Python number, traced or not."""
    return x.value.dtype if type(x) is Number else DTYPE_OF.get(type(x))


def widest(*dtypes: DType) -> DType:
    return max(dtypes, key=list(KINDS).index)


def number_value(x: Any, dtype: DType) -> Value:
    if type(x) is Number:
        return ops.cast(x.value, dtype)
    if dtype == INT64 and not -(2**63) <= x < 2**63:
        raise ConversionError(f"The integer {x} meets one that depends on a tensor.", why=f"{_OVERFLOW.capitalize()}.")
    return ops.scalar(KINDS[dtype](x) if dtype in KINDS else x, dtype)


def _power(x: Value, y: Value, exponent: Any) -> Value:
    if x.dtype == INT64 and isinstance(exponent, int) and exponent < 0:
        x, y = ops.cast(x, FLOAT64), ops.cast(y, FLOAT64)
    if x.dtype == INT64:
        ops.require(
            y >= 0, ValueError, "a negative power of an integer that depends on a tensor must start from a float"
        )
        return x**y
    ops.require(x.differs(0) | (y >= 0), ZeroDivisionError, "0.0 cannot be raised to a negative power")
    ops.require(~(x < 0) | ops.floor(y).equals(y), ValueError, "a negative number to a fractional power is complex")
    result = x**y
    finite = (ops.absolute(x) < np.inf) & (ops.absolute(y) < np.inf)
    ops.require(~finite | (ops.absolute(result) < np.inf), OverflowError, "the power is too large for a float")
    return result


def _is_exact(function: Callable[[Any, Any], Any], x: Value, y: Value, result: Value) -> Value:
    """Whether an integer result has not wrapped round."""
    if function is operator.add:
        return (result < x).equals(y < 0)
    if function is operator.sub:
        return (result > x).equals(y < 0)
    estimate = function(ops.cast(x, FLOAT64), ops.cast(y, FLOAT64))
    return ops.absolute(estimate - ops.cast(result, FLOAT64)) < 2.0**62


def _arithmetic(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    left, right = number_dtype(a), number_dtype(b)
    if left is None or right is None:
        other = b if left is not None else a
        lift = getattr(handler.get(), "as_traced_array", None)
        if lift and isinstance(other, (np.generic, np.ndarray)) and (lifted := lift(other)) is not other:
            return function(*(lifted if each is other else each for each in (a, b)))
        repeats = function is operator.mul and isinstance(other, (str, list, tuple))
        if repeats or isinstance(other, (numbers.Number, np.generic, np.ndarray)):
            raise unknown_value_error("This operator needs the value of a number")
        return NotImplemented
    if function in _COMPARISONS:
        dtype = widest(left, right)
        return Number(_COMPARISONS[function](number_value(a, dtype), number_value(b, dtype)))
    bitwise = function in (operator.and_, operator.or_, operator.xor)
    dtype = FLOAT64 if function is operator.truediv else widest(left, right, BOOL if bitwise else INT64)
    if bitwise and dtype == FLOAT64:
        return NotImplemented
    x, y = number_value(a, dtype), number_value(b, dtype)
    if function in (operator.truediv, operator.floordiv, operator.mod):
        ops.require(y.differs(0) if type(b) is Number else b != 0, ZeroDivisionError, "division by zero")
    result = _power(x, y, b) if function is operator.pow else function(x, y)
    grows = function in (operator.add, operator.sub, operator.mul, operator.pow)
    if grows and result.dtype == INT64 and result.tensor_type.value is None:  # Sizes cannot overflow.
        ops.require(_is_exact(function, x, y, result), OverflowError, _OVERFLOW)
    return Number(result)


def _shift(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def shifted(a: Any, b: Any) -> Any:
        return function(a, 2**b) if {number_dtype(a), number_dtype(b)} <= {BOOL, INT64} else NotImplemented

    return shifted


_COMPARISONS: dict[Any, Callable[[Value, Value], Value]] = {
    operator.eq: Value.equals,
    operator.ne: Value.differs,
    **{function: function for function in (operator.lt, operator.le, operator.gt, operator.ge)},
}


def _install(name: str, function: Callable[[Any, Any], Any], reflects: bool = True) -> None:
    setattr(Number, f"__{name}__", lambda self, other: function(self, other))
    if reflects:
        setattr(Number, f"__r{name}__", lambda self, other: function(other, self))


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
):
    _function = getattr(operator, f"__{_name}__")
    _install(_name, functools.partial(_arithmetic, _function), _function not in _COMPARISONS)
_install("lshift", _shift(operator.mul))
_install("rshift", _shift(operator.floordiv))
