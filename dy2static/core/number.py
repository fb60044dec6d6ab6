"""Python numbers whose value is known only when the program runs. They keep Python's arithmetic."""

from __future__ import annotations

import functools
import math
import numbers
import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import ConversionError
from dy2static.ir.lib import exact
from dy2static.ir.prim.elementary import is_finite, is_infinite
from dy2static.ir.types import BOOL, COMPLEX128, FLOAT64, INT64, DType, dtype_kind

from .speculation import UnknownNumber
from .tracer import is_tracing, tracer

KINDS: dict[DType, type] = {BOOL: bool, INT64: int, FLOAT64: float, COMPLEX128: complex}  # Narrowest first.
DTYPE_OF = {kind: dtype for dtype, kind in KINDS.items()}
_SIZE_BITS = 48  # No tensor that fits in memory has a longer side.


class _Limits(NamedTuple):
    integer: str = "an integer that depends on a tensor must fit in 64 bits"
    counter: str = "a sum of integers that depends on a tensor must fit in 64 bits"
    negative_power: str = "a negative power of an integer that depends on a tensor must start from a float"
    complex_power: str = "a negative number to a fractional power is complex"
    custom_result: str = "what has a custom or recomputed gradient must be a tensor on every path"
    empty_list: str = "an empty list makes a vector of floats, whatever its items would have been"
    widening: str = "an integer that is a float on another path must be exact as a float"
    swap: str = "two rows that are taken from a table and then stored in it must change places"
    order: str = "a long list that is sorted must hold no NaN"
    identity: str = "two NaNs in lists or tuples are equal only if they are the same object"
    example: str = "a library must take some example of its arguments while the function is traced"
    real: str = "eigenvalues, or a function of a matrix, that are used as real numbers must be real"
    sparse_order: str = "a sparse matrix that SciPy would put in order must be so: call its `sum_duplicates` first"
    sparse_zeros: str = "under a gradient, the arrays of a sparse matrix that holds a zero cannot be read"


LIMITS = _Limits()  # The messages with which a program stops where Python would go on.


def limit_behind(error: BaseException) -> str | None:
    return next(
        (each for each in LIMITS if isinstance(error, (OverflowError, ValueError)) and each in str(error)), None
    )


def unknown_value_error(problem: str, kind: type[ConversionError] = ConversionError) -> ConversionError:
    return kind(
        f"{problem}, which only the running program knows.",
        why="The function is traced once, before any tensor or array has a value.",
        fix="Use tensor or array functions, move it out of the converted function, or use ds.jit.host_call.",
    )


class Number:
    """A bool, int, float or complex, held as a scalar of the matching dtype in `KINDS`."""

    __slots__ = ("bits", "is_dimension", "value")
    __array_ufunc__ = None

    def __init__(self, value: Value, is_dimension: bool = False, bits: int = 64) -> None:
        self.value = value
        self.is_dimension = is_dimension  # Read from a shape, and so never negative.
        self.bits = _SIZE_BITS if is_dimension else 1 if value.dtype == BOOL else bits  # Of an integer, at most.

    @property
    def kind(self) -> type:
        return KINDS[self.value.dtype]

    def _refuse(self, *_: object) -> NoReturn:
        raise unknown_value_error(f"Python needs the value of this {self.kind.__name__}", UnknownNumber)

    __bool__ = __index__ = __int__ = __float__ = __format__ = __repr__ = __hash__ = __array__ = _refuse

    if TYPE_CHECKING:  # `_install` adds the operators.

        def __add__(self, other: PythonNumber) -> Number: ...

        __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __and__ = __or__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rand__ = __ror__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.kind, name):
            raise AttributeError(f"'{self.kind.__name__}' object has no attribute '{name}'")
        self._refuse()

    def __neg__(self) -> Any:
        return Number(-self.value) if self.kind in (float, complex) else _arithmetic(operator.sub, 0, self)

    def __pos__(self) -> Number:
        return Number(ops.cast(self.value, INT64), bits=1) if self.kind is bool else self

    def __abs__(self) -> Number:
        if self.kind is int and self.bits > 63:
            ops.require(self.value.differs(-(2**63)), OverflowError, LIMITS.integer)
        size = ops.absolute((+self).value)
        if self.kind is complex:
            ops.require(is_finite(size) | ~is_finite(self.value), OverflowError, "absolute value too large")
        return Number(size, bits=self.bits)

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
        if self.kind is complex:
            raise TypeError("a complex number cannot be made an integer")
        if self.kind is not float:
            return +self
        ops.require(self.value.equals(self.value), ValueError, "cannot convert float NaN to integer")
        ops.require((self.value >= -(2.0**63)) & (self.value < 2.0**63), OverflowError, LIMITS.integer)
        return Number(ops.cast(rounding(self.value), INT64))

    def __divmod__(self, other: PythonNumber) -> tuple[Number, Number]:
        return _arithmetic(operator.floordiv, self, other), _arithmetic(operator.mod, self, other)

    def __rdivmod__(self, other: PythonNumber) -> tuple[Number, Number]:
        return _arithmetic(operator.floordiv, other, self), _arithmetic(operator.mod, other, self)


Condition: TypeAlias = bool | Number
Int: TypeAlias = int | Number  # A Python integer, traced or not.
PythonNumber: TypeAlias = complex | Number  # Of any kind, traced or not.


def as_number(scalar: Value) -> Number:
    dtype = {"b": BOOL, "f": FLOAT64, "c": COMPLEX128}.get(dtype_kind(scalar.dtype), INT64)
    return Number(ops.cast(scalar, dtype), bits=8 * scalar.dtype.itemsize)


def python_size(size: Size) -> Any:
    return Number(size, is_dimension=True) if isinstance(size, Value) else size


def number_dtype(x: Any) -> DType | None:
    """The dtype that holds `x`, if it is a Python number, traced or not."""
    return x.value.dtype if type(x) is Number else DTYPE_OF.get(type(x))


def widest(*dtypes: DType) -> DType:
    return max(dtypes, key=list(KINDS).index)


def number_value(x: Any, dtype: DType) -> Value:
    if type(x) is Number:
        if x.kind is int and dtype.kind in "iu" and dtype != INT64:
            fits = (x.value >= int(np.iinfo(dtype).min)) & (x.value <= int(np.iinfo(dtype).max))
            ops.require(fits, OverflowError, f"Python integer {{}} out of bounds for {dtype}", x.value)
        return ops.cast(x.value, dtype)
    if dtype == INT64 and not -(2**63) <= x < 2**63:
        raise ConversionError(
            f"The integer {x} meets one that depends on a tensor.", why=f"{LIMITS.integer.capitalize()}."
        )
    return ops.scalar(KINDS[dtype](x) if dtype in KINDS else x, dtype)


def bit_bound(x: Int) -> int:
    """The most bits that the magnitude of an integer, traced or not, may have."""
    return x.bits if type(x) is Number else int(x).bit_length()


def _result_bits(function: Callable[[Any, Any], Any], a: Int, b: Any) -> int:
    """A bound on the bits of an integer result. Up to 63, it needs no check for overflow."""
    if function is operator.mul:
        return bit_bound(a) + bit_bound(b)
    if function is operator.pow:
        return 64 if type(b) is Number else max(bit_bound(a) * b, 1)
    if function in (operator.floordiv, operator.mod):
        return bit_bound(a if function is operator.floordiv else b)
    return max(bit_bound(a), bit_bound(b)) + 1


def _power(x: Value, y: Value, exponent: PythonNumber) -> Value:
    if x.dtype == COMPLEX128:
        re, im = ops.parts(y)
        is_defined = x.differs(0) | ((re >= 0) & im.equals(0))
        ops.require(is_defined, ZeroDivisionError, "zero to a negative or complex power")
        ops.require(~is_infinite(result := x**y), OverflowError, "complex exponentiation")
        return result
    if x.dtype == INT64 and isinstance(exponent, int) and exponent < 0:
        x, y = ops.cast(x, FLOAT64), ops.cast(y, FLOAT64)
    if x.dtype == INT64:
        ops.require(y >= 0, ValueError, LIMITS.negative_power)
        return x**y
    finite = (ops.absolute(x) < np.inf) & (ops.absolute(y) < np.inf)
    ops.require(~((y < 0) & finite & x.equals(0)), ZeroDivisionError, "0.0 cannot be raised to a negative power")
    ops.require(~(ops.floor(y).differs(y) & finite & (x < 0)), ValueError, LIMITS.complex_power)
    result = x**y
    ops.require(~finite | (ops.absolute(result) < np.inf), OverflowError, "the power is too large for a float")
    return result


def _compared(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Value:
    relation, dtypes = _COMPARISONS[function], (number_dtype(a), number_dtype(b))
    if dtypes == (FLOAT64, INT64):
        return _compared(_MIRRORED.get(function, function), b, a)
    is_small = type(b) is float and not 2.0**exact.FLOAT_BITS <= abs(b) < math.inf
    if dtypes != (INT64, FLOAT64) or is_small or bit_bound(a) <= exact.FLOAT_BITS:
        huge = [each for each in (a, b) if type(each) is int and not -(2**63) <= each < 2**63]
        if huge and FLOAT64 not in dtypes and COMPLEX128 not in dtypes:
            return ops.scalar(function(*(0 if type(each) is Number else each for each in (a, b))), BOOL)
        dtype = widest(*(each for each in dtypes if each is not None))
        return relation(number_value(a, dtype), number_value(b, dtype))
    real = number_value(b, FLOAT64)
    if type(a) is Number:
        return exact.compare(relation, a.value, real)
    nearest = float(a) if abs(a) <= sys.float_info.max else math.inf if a > 0 else -math.inf
    return ops.where(real.equals(nearest), function(a, nearest), relation(real.like(nearest), real))


def _quotient(a: Any, b: Any, x: Value, y: Value) -> Value:
    """`x` and `y` are `a` and `b` as floats. Python divides two integers without rounding them first."""
    if {FLOAT64, COMPLEX128} & {number_dtype(a), number_dtype(b)} or max(
        bit_bound(a), bit_bound(b)
    ) <= exact.FLOAT_BITS:
        return x / y
    is_halving = type(b) is int and b.bit_count() == 1  # Which is exact.
    is_beyond_int64 = any(type(each) is int and bit_bound(each) > 63 for each in (a, b))
    return x / y if is_halving or is_beyond_int64 else exact.quotient(number_value(a, INT64), number_value(b, INT64))


def _is_exact(function: Callable[[Any, Any], Any], x: Value, y: Value, result: Value) -> Value:
    """Whether an integer result has not wrapped round."""
    if function is operator.add:
        return (result < x).equals(y < 0)
    if function is operator.sub:
        return (result > x).equals(y < 0)
    if function is operator.floordiv:
        return y.differs(-1) | x.differs(-(2**63))
    estimate = function(ops.cast(x, FLOAT64), ops.cast(y, FLOAT64))
    return ops.absolute(estimate - ops.cast(result, FLOAT64)) < 2.0**62


def _arithmetic(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    left, right = number_dtype(a), number_dtype(b)
    if left is None or right is None:
        other = b if left is not None else a
        for front in tracer().fronts.values() if is_tracing() else ():
            if (lifted := front.lift(front.adopt(other))) is not other:
                return function(*(lifted if each is other else each for each in (a, b)))
        repeats = function is operator.mul and isinstance(other, (str, list, tuple))
        if repeats or isinstance(other, (numbers.Number, np.generic, np.ndarray)):
            raise unknown_value_error("This operator needs the value of a number")
        return NotImplemented
    if function in _MIRRORED and COMPLEX128 in (left, right):
        return NotImplemented
    if function in _COMPARISONS:
        return Number(_compared(function, a, b))
    bitwise = function in (operator.and_, operator.or_, operator.xor)
    dtype = FLOAT64 if function is operator.truediv else widest(left, right, BOOL if bitwise else INT64)
    dtype = widest(left, right, dtype)
    if (bitwise and dtype_kind(dtype) in "fc") or (
        dtype == COMPLEX128 and function in (operator.floordiv, operator.mod)
    ):
        return NotImplemented
    x, y = number_value(a, dtype), number_value(b, dtype)
    if function in (operator.truediv, operator.floordiv, operator.mod):
        ops.require(y.differs(0) if type(b) is Number else b != 0, ZeroDivisionError, "division by zero")
    if function is operator.truediv:
        return Number(_quotient(a, b, x, y))
    result = _power(x, y, b) if function is operator.pow else function(x, y)
    if result.dtype != INT64:
        return Number(result)
    bits = _result_bits(function, a, b)
    may_grow = (
        type(b) is Number or b == -1 if function is operator.floordiv else not bitwise and function is not operator.mod
    )
    if may_grow and bits > 63:
        # No program has the time to count that far, but one can double a number often enough.
        counts = function in (operator.add, operator.sub) and min(bit_bound(a), bit_bound(b)) <= _SIZE_BITS
        ops.require(_is_exact(function, x, y, result), OverflowError, LIMITS.counter if counts else LIMITS.integer)
    return Number(result, bits=min(bits, 64))


def _shift(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def shifted(a: Any, b: Any) -> Any:
        if not {number_dtype(a), number_dtype(b)} <= {BOOL, INT64}:
            return NotImplemented
        ops.require((+b).value >= 0 if type(b) is Number else b >= 0, ValueError, "negative shift count")
        if type(b) is not Number and b < 63:
            return function(a, 2**b)
        value, places = number_value(a, INT64), number_value(b if type(b) is Number else 64, INT64)
        if function is operator.mul:
            first, second = (
                Number(ops.where(value.equals(0), 0, each)) for each in (places // 2, places - places // 2)
            )
            return a * _arithmetic(operator.pow, 2, first) * _arithmetic(operator.pow, 2, second)
        kept = value // value.like(2) ** ops.minimum(places, places.like(62))
        return Number(ops.where(places < 63, kept, -ops.cast(value < 0, INT64)))

    return shifted


_MIRRORED: dict[Any, Any] = {
    operator.lt: operator.gt, operator.le: operator.ge, operator.gt: operator.lt, operator.ge: operator.le,
}  # fmt: skip
_COMPARISONS: dict[Any, Callable[[Value, Value], Value]] = {
    operator.eq: Value.equals,
    operator.ne: Value.differs,
    **{function: function for function in (operator.lt, operator.le, operator.gt, operator.ge)},
}


def _install(name: str, function: Callable[[Any, Any], Any], reflects: bool = True) -> None:
    setattr(Number, f"__{name}__", lambda self, other: function(self, other))
    if reflects:
        setattr(Number, f"__r{name}__", lambda self, other: function(other, self))


for _name in "add sub mul truediv floordiv mod pow and or xor eq ne lt le gt ge".split():  # noqa: SIM905
    _function = getattr(operator, f"__{_name}__")
    _install(_name, functools.partial(_arithmetic, _function), _function not in _COMPARISONS)
_install("lshift", _shift(operator.mul))
_install("rshift", _shift(operator.floordiv))
