"""Numbers, `math` and text."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.types import FLOAT64, TensorType

from ...ndarray.box import NDArray
from ...ndarray.operands import array_of, unsupported
from ...tensor.arguments import as_size
from ...tensor.box import Tensor
from ...tensor.number import DTYPE_OF, Number, number_value
from .. import (
    branches,
    calls,
    effects,
    native_calls,
    numpy_calls,
    operators,
)
from ..trace import current
from ..values import Deferred, is_traced
from .table import overload


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


@overload(bool)
def _bool(value: Any = False) -> Any:
    return branches.truth(value)


@overload(int, float, abs, round, math.floor, math.ceil, math.trunc, operator.index)
def _numeric(original: Any, *args: Any, **kwargs: Any) -> Any:
    args += tuple(kwargs.values())  # Only the last parameter is ever named: `ndigits`, or `base`.
    if args and (method := calls.user_method(args[0], f"__{original.__name__}__")) is not None:
        return method(*args[1:])
    is_own = original is abs or (original is round and args and isinstance(args[0], NDArray))
    value = args and (args[0] if is_own else _number(args[0]))
    if not isinstance(value, Number):
        return original(*args)
    if original is round and len(args) > 1 and args[1] is not None:
        return Deferred(round, [value, args[1]], value.kind)
    if original is operator.index:
        return Number(ops.as_index(as_size(value)))
    if original is float:
        return Number(number_value(value, FLOAT64))
    return math.trunc(value) if original is int else original(value)


_MATH: dict[Any, Callable[[Value], Value]] = {
    math.sqrt: ops.sqrt,
    math.exp: ops.exp,
    math.log: ops.log,
    math.sin: ops.sin,
    math.cos: ops.cos,
    math.tanh: ops.tanh,
    math.erf: ops.erf,
    math.fabs: ops.absolute,
    math.tan: lambda x: ops.sin(x) / ops.cos(x),
    math.log2: lambda x: ops.log(x) / math.log(2),
    math.log10: lambda x: ops.log(x) / math.log(10),
    math.isnan: lambda x: x.differs(x),
    math.isinf: lambda x: ops.absolute(x).equals(math.inf),
    math.isfinite: lambda x: ops.absolute(x) < math.inf,
}


@overload(*_MATH)
def _math(original: Any, *args: Any) -> Any:
    if not is_traced(args):
        return original(*args)
    if original is math.log and len(args) == 2:
        return _math(original, args[0]) / _math(original, args[1])
    x = number_value(_number(*args), FLOAT64)
    result = _MATH[original](x)
    if result.dtype == FLOAT64:
        ops.require(result.equals(result) | x.differs(x), ValueError, "math domain error")
        error, message = (
            (OverflowError, "math range error") if original is math.exp else (ValueError, "math domain error")
        )
        ops.require(ops.absolute(result).differs(math.inf) | ops.absolute(x).equals(math.inf), error, message)
    return Number(result)


_ON_HOST: dict[Any, type] = {
    getattr(math, name): kind
    for kind, names in (
        (float, "acos acosh asin asinh atan atan2 atanh cbrt copysign cosh degrees erfc exp2 expm1 fmod gamma hypot"),
        (float, "lgamma log1p radians remainder sinh"),
        (int, "comb factorial gcd isqrt lcm perm"),
        (bool, "isclose"),
    )
    for name in names.split()
}


@overload(*_ON_HOST)
def _math_on_host(original: Any, *args: Any, **kwargs: Any) -> Any:
    """No op computes these, so the program asks Python."""
    if not is_traced([args, kwargs]):
        return native_calls.call_native(original, *args, **kwargs)
    if (formula := numpy_calls.overload_of(original)) is not None and current().arrays.is_used:
        return formula(*args, **kwargs)
    dtype = DTYPE_OF[_ON_HOST[original]]
    if dtype == FLOAT64 and any(
        isinstance(each, (Number, NDArray)) and array_of(each)._read().requires_grad for each in args
    ):
        raise unsupported(f"A gradient through `math.{original.__name__}`")
    (result,) = effects.on_host(
        lambda given: (np.array(original(*given[0], **given[1]), dtype),),
        (args, kwargs),
        [TensorType((), dtype)],
        can_repeat=True,
    )
    return Number(result)


@overload(math.pow)
def _float_power(x: Any, y: Any) -> Any:
    return _numeric(float, x) ** _numeric(float, y) if is_traced([x, y]) else math.pow(x, y)


@overload(str, repr, ascii, format)
def _text(original: Any, *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs) if kwargs else operators.as_text(original, *args)
