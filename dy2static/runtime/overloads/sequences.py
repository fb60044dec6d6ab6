"""Containers and iterators."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import Value

from ...tensor import api
from ...tensor.arguments import as_size
from ...tensor.box import Tensor
from ...tensor.number import Number
from ...tensor.size import SEQUENCES
from .. import (
    accesses,
    branches,
    calls,
    iteration,
    lists,
    native_calls,
    untransformed,
    widening,
)
from ..kinds import is_constant
from ..trace import current
from ..values import MISSING, Choice, is_traced
from .objects import kind_of
from .operator_module import getter
from .table import overload


@overload(len)
def _len(value: Any) -> Any:
    if (method := calls.user_method(value, "__len__")) is not None:
        return method()
    if isinstance(value, Tensor) and value.ndim:
        return value.shape[0]
    if isinstance(value, iteration.TracedRange):
        return value.count()
    return lists.length(value) if isinstance(value, list) else len(value)


@overload(itertools.product)
def _product(*iterables: Any, repeat: int = 1) -> Any:
    """Over ranges it is a counted loop."""
    ranges = iterables * repeat
    if not current().arrays.is_used or not all(isinstance(each, (range, iteration.TracedRange)) for each in ranges):
        return native_calls.call_native(itertools.product, *iterables, repeat=repeat)
    counts = list(map(_len, ranges))

    def item(number: Any) -> tuple[Any, ...]:
        positions = iteration.unraveled(number, counts)
        return tuple(each.start + position * each.step for each, position in zip(ranges, positions, strict=True))

    return iteration.Indexed(lambda: math.prod(counts), item)


@overload(range, coercion=widening.for_index)
def _range(*bounds: Any) -> Any:
    if not is_traced(bounds):
        return range(*bounds)
    numbers = [
        Number(size, bits=bound.bits if type(bound) is Number else 64)
        if isinstance(size := as_size(bound, "a bound of range"), Value)
        else size
        for bound in bounds
    ]
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    ops.require(
        step.value.differs(0) if isinstance(step, Number) else step != 0, ValueError, "range() arg 3 must not be zero"
    )
    return iteration.TracedRange(start, stop, step)


@overload(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Any:
    exact = all(kind_of(each) is int for each in (start, step))  # Floats are added up, with the rounding that brings.
    return iteration.counting(start, step) if exact else native_calls.call_native(itertools.count, start, step)


@overload(iter)
def _iter(value: Any, *sentinel: Any) -> Any:
    return native_calls.call_native(iter, value, *sentinel) if sentinel else iteration.iterate(value)


@overload(next)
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


@overload(zip)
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


@overload(enumerate, coercion=widening.for_index)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    return _zip(iteration.counting(start.item() if isinstance(start, Tensor) else start, 1), iterable)


@overload(reversed)
def _reversed(value: Any) -> Any:
    if (method := calls.user_method(value, "__reversed__")) is not None:
        return method()
    get_item = calls.user_method(value, "__getitem__")
    sequence = ((lambda: _len(value)), get_item, False) if get_item else iteration.indexable(value)
    if sequence is None:
        return accesses.new(reversed(value))
    length, item, rolls_well = sequence
    count = length()
    return iteration.Indexed(lambda: count, lambda i: item(count - 1 - i), rolls_well)


@overload(list, set)
def _collection(kind: type, iterable: Any = ()) -> Any:
    return iteration.collect(kind.__name__, iterable)


@overload(tuple)
def _tuple(iterable: Any = ()) -> Any:
    return tuple(iteration.drain(iterable))


@overload(dict)
def _dict(*source: Any, **entries: Any) -> Any:
    return accesses.new({**(native_calls.call_native(dict, *source) if source else {}), **entries})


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


@overload(*_IN_PYTHON)
def _in_python(original: Any, *args: Any, **kwargs: Any) -> Any:
    flat = [item for each in args for item in (each if type(each) in SEQUENCES else [each])]
    if original not in (map, filter) and all(map(is_constant, [*flat, *kwargs.values()])):
        return original(*args, **kwargs)
    return calls.prelude(_IN_PYTHON[original])(*args, **kwargs)


@overload(api.stack, api.concat)
def _joining(original: Any, *args: Any, **kwargs: Any) -> Any:
    """One item at a time: branching on all of them at once would double the trace for each."""
    if args and type(args[0]) in SEQUENCES and any(isinstance(each, Choice) for each in args[0]):
        args = ([lists.as_tensor(each) for each in args[0]], *args[1:])
    return calls.call_library(original, *args, **kwargs)


@overload(sorted)
def _sorted(iterable: Any, *, key: Any = None, reverse: bool = False) -> Any:
    items = iteration.collect("list", iterable)
    if not lists.has_run(items):
        keys = items if key is None else list(map(calls.call(key), items))
        if not is_traced(keys) and not any(calls.user_method(each, "__lt__") for each in keys[:1]):
            untransformed.expose(keys)
            return accesses.new([items[i] for i in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)])
        pairs = calls.prelude("sorted_")(
            list(zip(keys, items, strict=True)), key=getter(operator.itemgetter, 0), reverse=reverse
        )
        return iteration.collect("list", calls.prelude("map_")(getter(operator.itemgetter, 1), pairs))
    return calls.prelude("sorted_")(items, key=key, reverse=reverse)
