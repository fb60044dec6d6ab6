"""Built-in and standard functions, as they behave on traced values."""

from __future__ import annotations

import collections
import copy
import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable
from types import FunctionType, GeneratorType
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.types import FLOAT64, TensorType

from ..ndarray.box import NDArray, Scalar
from ..ndarray.operands import array_of, unsupported
from ..tensor.arguments import as_size
from ..tensor.box import Tensor
from ..tensor.dtypes import set_default_dtype
from ..tensor.number import DTYPE_OF, Number, number_value
from . import (
    accesses,
    branches,
    calls,
    copies,
    draws,
    effects,
    iteration,
    lists,
    native_calls,
    numpy_calls,
    operators,
    queries,
    untransformed,
)
from .guards import is_constant
from .journal import Attribute
from .trace import current
from .values import MISSING, Choice, Deferred, is_traced

TABLE: dict[int, Callable[..., Any]] = {}  # By the identity of the function that each stands for.


def _overload(*originals: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(overload: Callable[..., Any]) -> Callable[..., Any]:
        for original in originals:
            TABLE[id(original)] = overload if len(originals) == 1 else functools.partial(overload, original)
        return overload

    return register


def _native(function: Any, *args: Any, **kwargs: Any) -> Any:
    return native_calls.call_native(function, *args, **kwargs)


# Types and attributes


_STANDS_FOR: dict[type, type] = {iteration.TracedRange: range, iteration.Clause: GeneratorType, iteration.Zipped: zip}


def _kind(value: Any) -> type:
    if isinstance(value, (NDArray, draws.Stream)):
        return value._kind if isinstance(value, NDArray) else value.kind
    return value.kind if isinstance(value, (Number, Deferred)) else _STANDS_FOR.get(type(value), type(value))


@_overload(callable, np.isscalar)
def _by_kind(original: Any, value: Any) -> Any:
    if isinstance(value, NDArray):
        return original is np.isscalar and isinstance(value, Scalar)
    return original(value.kind() if isinstance(value, (Number, Deferred)) else value)


def dispatch(function: Any, value: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call of a `functools.singledispatch` function."""
    current().guards.require_identity(function)
    return calls.call(queries.ask(function.dispatch, _kind(value)))(value, *args, **kwargs)


@_overload(id, hash)
def _identity(original: Any, value: Any) -> Any:
    if original is hash and (method := calls.user_method(value, "__hash__")) is not None:
        return hash(method())
    for part in value if original is hash and isinstance(value, tuple) else [value]:
        if current().is_outside(part):
            current().guards.require_identity(part)
    return original(value)


@_overload(set_default_dtype)
def _set_default_dtype(d: Any) -> None:
    raise calls.untraceable("The call to `set_default_dtype`", "Call it outside the converted function.")


@_overload(isinstance)
def _isinstance(value: Any, kinds: Any) -> bool:
    return isinstance(value, kinds) if _kind(value) is type(value) else issubclass(_kind(value), kinds)


@_overload(type)
def _type(*args: Any) -> Any:
    return _kind(*args) if len(args) == 1 else type(*args)


@_overload(getattr)
def _getattr(owner: Any, name: str, default: Any = MISSING) -> Any:
    own = Attribute(owner, name).get() if hasattr(owner, "__dict__") and not isinstance(owner, Number) else None
    if default is not MISSING and isinstance(own, Choice):
        return branches.select(own.tag, own.alternatives, lambda each: default if each is MISSING else each)
    try:
        return accesses.get_attribute(owner, name)
    except AttributeError:
        if default is MISSING:
            raise
        return default


@_overload(hasattr)
def _hasattr(owner: Any, name: str) -> Any:
    return operators.binary(_getattr(owner, name, NotImplemented), "is not", NotImplemented)


@_overload(inspect.getattr_static)
def _getattr_static(obj: Any, attr: str, *default: Any) -> Any:
    """With `FunctionType.__get__`, this is how `contextlib.ExitStack` finds `__enter__` from Python 3.15 on."""
    if not isinstance(obj, type):
        raise calls.untraceable("The call to `inspect.getattr_static` on an instance", "Use `getattr`.")
    found = current().member((*obj.__mro__, *type(obj).__mro__), attr)
    return inspect.getattr_static(obj, attr, *default) if found is MISSING else found


TABLE[id(FunctionType.__get__)] = FunctionType.__get__
TABLE[id(setattr)] = lambda owner, name, value: accesses.set_attribute(owner, name, value)
TABLE[id(delattr)] = lambda owner, name: accesses.set_attribute(owner, name, MISSING)
TABLE[id(super)] = super


@_overload(vars)
def _vars(*owner: Any) -> Any:
    if not owner:
        raise calls.untraceable("The call to `vars()`")
    return accesses.get_attribute(owner[0], "__dict__")


TABLE[id(vars(collections)["_count_elements"])] = lambda *args: calls.prelude("count_elements")(*args)
TABLE[id(copy.copy)] = lambda x: copies.shallow(x)
TABLE[id(copy.deepcopy)] = lambda x: copies.deep(x)


# Sequences


@_overload(len)
def _len(value: Any) -> Any:
    if (method := calls.user_method(value, "__len__")) is not None:
        return method()
    if isinstance(value, Tensor) and value.ndim:
        return value.shape[0]
    return (
        value.count()
        if isinstance(value, iteration.TracedRange)
        else lists.length(value)
        if isinstance(value, list)
        else len(value)
    )


@_overload(range)
def _range(*bounds: Any) -> Any:
    if not is_traced(bounds):
        return range(*bounds)
    numbers = [
        Number(size) if isinstance(size := as_size(bound, "a bound of range"), Value) else size for bound in bounds
    ]
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    ops.require(
        step.value.differs(0) if isinstance(step, Number) else step != 0, ValueError, "range() arg 3 must not be zero"
    )
    return iteration.TracedRange(start, stop, step)


@_overload(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Any:
    exact = all(_kind(each) is int for each in (start, step))  # Floats are added up, with the rounding that brings.
    return iteration.counting(start, step) if exact else _native(itertools.count, start, step)


@_overload(iter)
def _iter(value: Any, *sentinel: Any) -> Any:
    return _native(iter, value, *sentinel) if sentinel else iteration.iterate(value)


@_overload(next)
def _next(items: Any, default: Any = MISSING) -> Any:
    def exhausted() -> Any:
        if default is MISSING:
            raise StopIteration
        return default

    if (method := calls.user_method(items, "__next__")) is not None and default is MISSING:
        return method()
    if isinstance(branches.usable(items), iteration.Cursor):
        return branches.if_expression(items.has_more(), items.take, exhausted)
    item = iteration.advance(items if method is None else iteration.iterate(items), MISSING)
    return exhausted() if item is MISSING else item


@_overload(zip)
def _zip(*iterables: Any, strict: bool = False) -> Any:
    parts = [iteration.iterate(each) for each in iterables]
    cursors = [part for part in parts if isinstance(part, iteration.Cursor)]
    if (
        not parts
        or len(set(map(id, cursors))) < len(parts)
        or (strict and len({part.remaining() for part in cursors} | {None}) != 2)
    ):
        return accesses.new(zip(*map(iteration.drain, parts), strict=strict))
    return iteration.Zipped(cursors)


@_overload(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    return _zip(iteration.counting(start.item() if isinstance(start, Tensor) else start, 1), iterable)


@_overload(reversed)
def _reversed(value: Any) -> Any:
    if (method := calls.user_method(value, "__reversed__")) is not None:
        return method()
    getter = calls.user_method(value, "__getitem__")
    sequence = ((lambda: _len(value)), getter, False) if getter else iteration.indexable(value)
    if sequence is None:
        return accesses.new(reversed(value))
    length, item, rolls_well = sequence
    count = length()
    return iteration.Indexed(lambda: count, lambda i: item(count - 1 - i), rolls_well)


@_overload(list, set)
def _collection(kind: type, iterable: Any = ()) -> Any:
    return iteration.collect(kind.__name__, iterable)


@_overload(tuple)
def _tuple(iterable: Any = ()) -> Any:
    return tuple(iteration.drain(iterable))


@_overload(dict)
def _dict(*source: Any, **entries: Any) -> Any:
    return accesses.new({**(_native(dict, *source) if source else {}), **entries})


_IN_PYTHON = {
    sum: "sum_",
    min: "min_",
    max: "max_",
    any: "any_",
    all: "all_",
    map: "map_",
    filter: "filter_",
    math.prod: "prod",
    functools.reduce: "reduce",
}


@_overload(*_IN_PYTHON)
def _in_python(original: Any, *args: Any, **kwargs: Any) -> Any:
    flat = [item for each in args for item in (each if type(each) in (list, tuple) else [each])]
    if original not in (map, filter) and all(map(is_constant, [*flat, *kwargs.values()])):
        return original(*args, **kwargs)
    return calls.prelude(_IN_PYTHON[original])(*args, **kwargs)


@_overload(sorted)
def _sorted(iterable: Any, *, key: Any = None, reverse: bool = False) -> Any:
    items = iteration.collect("list", iterable)
    if not lists.has_run(items):
        keys = items if key is None else list(map(calls.call(key), items))
        if not is_traced(keys) and not any(calls.user_method(each, "__lt__") for each in keys[:1]):
            untransformed.expose(keys)
            return accesses.new([items[i] for i in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)])
        pairs = calls.prelude("sorted_")(
            list(zip(keys, items, strict=True)), key=_getter(operator.itemgetter, 0), reverse=reverse
        )
        return iteration.collect("list", calls.prelude("map_")(_getter(operator.itemgetter, 1), pairs))
    return calls.prelude("sorted_")(items, key=key, reverse=reverse)


@_overload(operator.itemgetter, operator.attrgetter)
def _getter(original: Any, *keys: Any) -> Any:
    def get(value: Any) -> Any:
        if original is operator.itemgetter:
            found = [accesses.get_item(value, key) for key in keys]
        else:
            found = [functools.reduce(accesses.get_attribute, key.split("."), value) for key in keys]
        return found[0] if len(found) == 1 else tuple(found)

    return get


def accessor(made: Any) -> Callable[..., Any]:
    """An `itemgetter`, `attrgetter` or `methodcaller` object, as a function that reads through the runtime."""
    maker, given = made.__reduce__()
    if maker in (operator.itemgetter, operator.attrgetter):
        return functools.partial(_getter(maker, *given))
    name, *args = list(itertools.chain(getattr(maker, "args", ()), given))
    return lambda value: calls.call(accesses.get_attribute(value, name))(*args, **getattr(maker, "keywords", {}))


@_overload(*operators.SYMBOLS)
def _operator(original: Any, left: Any, right: Any) -> Any:
    return operators.binary(left, operators.SYMBOLS[original], right)


@_overload(pow)
def _power(base: Any, exp: Any, mod: Any = None) -> Any:
    return operators.binary(base, "**", exp) if mod is None else _native(pow, base, exp, mod)


TABLE[id(operator.getitem)] = lambda owner, key: accesses.get_item(owner, key)
TABLE[id(operator.setitem)] = lambda owner, key, value: accesses.set_item(owner, key, value)
TABLE[id(operator.delitem)] = lambda owner, key: accesses.set_item(owner, key, MISSING)
TABLE[id(operator.contains)] = lambda container, item: operators.binary(item, "in", container)
TABLE[id(operator.neg)] = lambda value: operators.unary("-", value)
TABLE[id(operator.truth)] = lambda value: branches.truth(value)
TABLE[id(operator.not_)] = lambda value: branches.not_(branches.truth(value))
TABLE[id(operator.call)] = lambda function, /, *args, **kwargs: calls.call(function)(*args, **kwargs)

# Numbers and text


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


@_overload(bool)
def _bool(value: Any = False) -> Any:
    return branches.truth(value)


@_overload(int, float, abs, round, math.floor, math.ceil, math.trunc, operator.index)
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
    return (
        Number(number_value(value, FLOAT64))
        if original is float
        else math.trunc(value)
        if original is int
        else original(value)
    )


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


@_overload(*_MATH)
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


@_overload(*_ON_HOST)
def _math_on_host(original: Any, *args: Any, **kwargs: Any) -> Any:
    """No op computes these, so the program asks Python."""
    if not is_traced([args, kwargs]):
        return _native(original, *args, **kwargs)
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


@_overload(math.pow)
def _float_power(x: Any, y: Any) -> Any:
    return _numeric(float, x) ** _numeric(float, y) if is_traced([x, y]) else math.pow(x, y)


@_overload(str, repr, ascii, format)
def _text(original: Any, *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs) if kwargs else operators.as_text(original, *args)
