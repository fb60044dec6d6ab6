"""Using a `Choice` between numbers without branching on it.

After `total = 0` and a loop that adds to it, `total` is an int or an `np.float64`. The widest alternative holds the
number on every path, converted. Where that conversion cannot show, a use reads this alternative alone, and
dead-code elimination drops the tag. Any other use branches, as on every `Choice`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Size
from dy2static.ir.lib import exact
from dy2static.ir.types import BOOL, FLOAT64, INT64, DType, dtype_kind, float_info, real_dtype

from ...core.box import Box, clock
from ...core.number import LIMITS, Number, PythonNumber, number_dtype, widest
from ..objects.values import Choice
from ..trace import current
from . import flattening, schemas, snapshots

Numeric: TypeAlias = PythonNumber | np.generic | Box

_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_SAME_ON_FLOATS = (operator.add, operator.sub, operator.mul, operator.neg, operator.pos, operator.abs)
_DEFAULTS = ("int64", "float64")  # By name, since NumPy takes None for float64.
_WIDE: Any = object()  # The result for the widest alternatives, kind and all.


def dtype_of(value: Any) -> DType:
    return np.dtype(value.dtype) if (dtype := number_dtype(value)) is None else dtype


def _is_numeric(value: Any) -> bool:
    is_scalar = isinstance(value, np.generic) and dtype_kind(value.dtype) in "biufc"
    return number_dtype(value) is not None or is_scalar or isinstance(value, Box)


def alternatives(value: Any) -> Sequence[Any]:
    return value.alternatives if isinstance(value, Choice) else [value]


def is_number(value: Any) -> bool:
    """Whether it is a `Choice` between numbers, or between those and tensors."""
    return isinstance(value, Choice) and all(map(_is_numeric, value.alternatives))


def _snapshot(value: Any) -> tuple[schemas.Union, int] | None:
    """Of a `Choice` between numbers, with the position of the widest."""
    if not is_number(value):
        return None
    union = schemas.opened(snapshots.describe(value, next(clock)))
    assert isinstance(union, schemas.Union)
    position = schemas.widest_position(union.alternatives)
    return None if position is None else (union, position)


def widened(value: Any, if_each: Callable[[Numeric, DType], bool] = lambda each, dtype: True) -> Any:
    """A `Choice` between numbers as its widest kind, if `if_each(alternative, that dtype)`. Otherwise `value`."""
    if (found := _snapshot(value)) is None:
        return value
    union, position = found
    wide = value.alternatives[position]
    if not all(if_each(each, dtype_of(wide)) for each in value.alternatives):
        return value
    if value.is_widened:
        return wide
    schema = schemas.opened(union.alternatives[position])
    return schemas.rebuild(schema, iter([flattening.converted(union.tag, union.alternatives, schema)]), value.label)


def is_exact(number: Any, dtype: DType) -> bool:
    """Whether converting it to `dtype` surely keeps its value."""
    if dtype_of(number) in (dtype, BOOL):
        return True
    if dtype.kind == "c":
        return is_exact(number, real_dtype(dtype))
    if type(number) not in (int, float):
        return False
    if dtype_kind(dtype) != "f":
        return type(number) is int and dtype.kind != "b" and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    return not math.isfinite(number) or (
        abs(number) <= float(float_info(dtype).max) and float(dtype.type(number)) == number
    )


def _passes_through(number: Numeric, wide: DType, target: DType) -> bool:
    """Whether converting it to `wide` and then to `target` is converting it to `target`."""
    return is_exact(number, wide) or (dtype_kind(target) in "fc" and wide in (target, FLOAT64))


def for_float(value: Any) -> Any:
    """For a use that starts with `float(value)`, or that asks if it is zero."""
    return widened(value, lambda each, wide: _passes_through(each, wide, FLOAT64))


def for_index(value: Any) -> Any:
    """For a use that starts with `operator.index`, also on the parts of a tuple or a slice."""
    if type(value) is tuple:
        parts = tuple(map(for_index, value))
        return value if all(map(operator.is_, parts, value)) else parts
    if type(value) is slice:
        return slice(*map(for_index, (value.start, value.stop, value.step)))
    return widened(value, lambda each, wide: dtype_of(each).kind == "i" and is_exact(each, wide))


def for_store(value: Any, target: DType) -> Any:
    """For `array[...] = value`. Out of range, a Python integer raises where another may wrap round."""
    return widened(
        value, lambda each, wide: _passes_through(each, wide, target) and (dtype_kind(target) in "fc" or wide == target)
    )


def for_export(value: Any, is_item: bool = False) -> Any:
    """For a place that has one dtype. A run fails rather than round an integer; an item of a list has no such check."""
    wide = widened(value, lambda each, dtype: not is_item or dtype_kind(dtype_of(each)) == "f" or is_exact(each, dtype))
    if wide is value:
        return value
    for position, each in enumerate(value.alternatives):
        if dtype_of(each) == INT64 and not is_exact(each, dtype_of(wide)):
            number = each.value if isinstance(each, Number) else ops.scalar(each, INT64)
            kept = exact.equals(number, wide.value if isinstance(wide, Number) else wide._read())
            ops.require(value.tag.differs(position) | kept, OverflowError, LIMITS.widening)
    return wide


def for_custom_gradient(result: Any) -> Any:
    """The tensors that a function returns. On a path where one is still a number, the call is left to Python."""
    if type(result) in (list, tuple) and any(map(is_number, result)):
        return type(result)(map(for_custom_gradient, result))
    if (found := _snapshot(result)) is None or not isinstance(tensor := result.alternatives[found[1]], Box):
        return result
    ops.require(result.tag.equals(found[1]), ValueError, LIMITS.custom_result)
    return tensor


def _promoted(operands: Sequence[Numeric]) -> DType | None:
    """The dtype in which an operator combines them. None if only the library can tell."""
    numbers = [dtype_of(each) for each in operands if number_dtype(each) is not None]
    others = [each for each in operands if number_dtype(each) is None]
    if not others:
        return widest(*numbers)
    found = (front.promoted(others, numbers) for front in current().fronts.values())
    return next((dtype for dtype in found if dtype is not None), None)


def _of_constants(function: Callable[..., Any], given: Sequence[Numeric], dtype: DType) -> Any:
    """Python's result, if computing in `dtype` gives the same number."""
    try:
        with np.errstate(all="ignore"):
            expected, found = function(*given), function(*map(dtype.type, given)).item()
        return expected if found == expected and math.copysign(1, found) == math.copysign(1, expected) else None
    except (ArithmeticError, TypeError, ValueError):
        return None


def _outcome(function: Callable[..., Any], given: Sequence[Numeric], wide: Sequence[Numeric], dtype: DType) -> Any:
    """How the result for `given` follows from that for `wide`: `_WIDE`, its Python type, a constant, or None."""
    pairs = [(each, dtype_of(other)) for each, other in zip(given, wide, strict=True) if each is not other]
    if not pairs:
        return _WIDE
    if any(number_dtype(each) is None for each in given):
        is_same = _promoted(given) == dtype and all(_passes_through(each, own, dtype) for each, own in pairs)
        return _WIDE if is_same else None
    are_exact = all(is_exact(each, own) for each, own in pairs) and all(is_exact(each, dtype) for each in given)
    if Number not in map(type, given):
        return _of_constants(function, given, dtype) if are_exact else None
    if function in _COMPARISONS:
        return bool if are_exact else None
    if not (dtype == _promoted(given) == FLOAT64 and all(_passes_through(each, own, dtype) for each, own in pairs)):
        return None
    cannot_raise = function is operator.truediv and type(given[1]) is not Number and given[1] != 0
    return float if function in _SAME_ON_FLOATS or cannot_raise else None


def applied(function: Callable[..., Any], operands: Sequence[Any], compute: Callable[..., Any] | None = None) -> Any:
    """An operator's result, from `compute` on the widest alternatives. None if it takes a branch."""
    options = list(map(alternatives, operands))
    if not all(_is_numeric(each) for option in options for each in option):
        return None
    wide = list(map(widened, operands))
    if any(isinstance(each, Choice) for each in wide) or (dtype := _promoted(wide)) is None:
        return None
    if function is operator.pow and any(isinstance(each, Box) and each.ndim for each in wide):
        return None  # NumPy has shortcuts for some exponents, if they are Python's.
    outcomes = [_outcome(function, given, wide, dtype) for given in itertools.product(*options)]
    if any(each is None for each in outcomes):
        return None
    try:
        result = (compute or function)(*wide)
    except (ArithmeticError, TypeError, ValueError):  # Python's own numbers may not raise.
        return None
    return result if all(each is _WIDE for each in outcomes) else _narrowed(result, outcomes, operands)


def _narrowed(
    result: Number | Box, outcomes: Sequence[Any], operands: Sequence[Numeric | Choice]
) -> Number | Box | Choice:
    """`result`, as Python's own number on the paths where every operand is one."""
    value = result.value if isinstance(result, Number) else result._read()
    kinds = [each if each is _WIDE or isinstance(each, type) else type(each) for each in outcomes]
    kinds = [_WIDE if isinstance(result, Number) and kind is result.kind else kind for kind in kinds]
    options = {_WIDE: result}
    for kind in dict.fromkeys(kinds):
        if kind is not _WIDE:
            first, *rest = (each for each, its in zip(outcomes, kinds, strict=True) if its is kind)
            is_constant = first is not kind and all(repr(each) == repr(first) for each in rest)
            options[kind] = first if is_constant else Number(ops.cast(value, np.dtype(kind)))
    if len(options) == 1:
        return result
    combination: Size = 0
    for each in operands:
        if isinstance(each, Choice):
            combination = combination * len(each.alternatives) + each.tag
    tag = flattening.picked(ops.as_index(combination), [ops.as_index(list(options).index(kind)) for kind in kinds])
    label = next(each.label for each in operands if isinstance(each, Choice))
    is_widest = all(schemas.holds(dtype_of(result), np.dtype(kind)) for kind in options if kind is not _WIDE)
    return Choice(tag, list(options.values()), label, is_widest)


def is_mutable(value: Any) -> bool:
    """Whether `+=` may write to it."""
    return any(
        isinstance(each, Box) and not each._is_scalar and hasattr(each, "__iadd__") for each in alternatives(value)
    )


def is_int_or_float(value: Any) -> bool:
    """Whether it, or each item of a segment, is so on every path: Python's, or NumPy's of the same dtype."""
    schema = value.element if isinstance(value, schemas.Segment) else snapshots.describe(value, next(clock))
    options = inside.alternatives if isinstance(inside := schemas.opened(schema), schemas.Union) else [inside]
    return all(
        isinstance(each, schemas.Leaf) and str(each.scalar_dtype) in _DEFAULTS for each in map(schemas.opened, options)
    )
