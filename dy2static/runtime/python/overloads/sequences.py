"""Containers and iterators."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.types import BOOL

from ....core.box import Box, is_stand_in
from ....core.indexing import as_size
from ....core.number import LIMITS, Int, Number, number_value
from ....core.structures import SEQUENCES, flattened
from ...control import iteration, lists, loops, tabulating
from ...control.unpacking import collect
from ...evaluation import new, prelude, special_method, usable
from ...merging import widening
from ...objects.kinds import is_constant
from ...objects.prelude import Ordered
from ...objects.values import MISSING, TracedRange, has_optional_keys, is_traced
from ...trace import current
from .. import native_calls, sequence_methods, untransformed
from .objects import is_nan, kind_of
from .table import TABLE, overload

T = TypeVar("T")


@overload(len)
def _len(value: Any) -> Any:
    if (method := special_method(value, "__len__")) is not None:
        return method()
    if isinstance(value, Box) and value.ndim:
        return value.shape[0]
    if isinstance(value, TracedRange):
        return value.count()
    return lists.length(value) if isinstance(value, (list, deque)) else len(value)


@overload(itertools.product)
def _product(*iterables: Any, repeat: int = 1) -> Any:
    """Over ranges it is a counted loop."""
    ranges = iterables * repeat
    is_long = math.prod(len(each) for each in ranges if type(each) is range) > loops.PLAIN_LIMIT
    is_counted = is_long or current().heuristics.is_elementwise
    if not is_counted or not all(isinstance(each, (range, TracedRange)) for each in ranges):
        return native_calls.call_native(itertools.product, *iterables, repeat=repeat)
    counts = list(map(_len, ranges))

    def item(number: Int) -> tuple[Int, ...]:
        positions = iteration.unraveled(number, counts)
        return tuple(each.start + position * each.step for each, position in zip(ranges, positions, strict=True))

    return iteration.Indexed(lambda: math.prod(counts), item)


@overload(range, coercion=widening.for_index)
def _range(*bounds: Any) -> range | TracedRange:
    untransformed.expose_operands(bounds)
    if not is_traced(bounds):
        return range(*bounds)
    if any(is_stand_in(each) and each.dtype.kind == "b" for each in bounds):
        raise TypeError("'numpy.bool' object cannot be interpreted as an integer")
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
    return TracedRange(start, stop, step)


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

    if (method := special_method(items, "__next__")) is not None and default is MISSING:
        return method()
    if isinstance(usable(items), iteration.Cursor):
        return items.take_or(exhausted)
    item = iteration.advance(items if method is None else iteration.iterate(items), MISSING)
    return exhausted() if item is MISSING else item


@overload(zip)
def _zip(*iterables: Any, strict: bool = False) -> Iterator[tuple[Any, ...]]:
    parts = [iteration.iterate(each) for each in iterables]
    cursors = [part for part in parts if isinstance(part, iteration.Cursor)]
    counters = [each for part in cursors for each in part.counters()]
    if not parts or len(cursors) < len(parts) or len(set(map(id, counters))) < len(counters):
        return new(zip(*map(iteration.drain, parts), strict=strict))
    return iteration.Zipped(cursors, strict)


@overload(enumerate, coercion=widening.for_index)
def _enumerate(iterable: Iterable[T], start: Int | Box = 0) -> Iterator[tuple[Int, T]]:
    first = start.item() if isinstance(start, Box) else start
    return _zip(iteration.counting(+first if isinstance(first, Number) else operator.index(first), 1), iterable)


@overload(reversed)
def _reversed(value: Any) -> Any:
    if (method := special_method(value, "__reversed__")) is not None:
        return method()
    get_item = special_method(value, "__getitem__")
    sequence: iteration.Indexing | None
    sequence = ((lambda: _len(value)), get_item, False) if get_item else iteration.indexable(value)
    if sequence is None:
        return new(reversed(value))
    return iteration.Reversed(*sequence, value)


@overload(list, set)
def _collection(kind: type, iterable: Any = ()) -> Any:
    return collect(kind.__name__, iterable)


TABLE[id(deque)] = sequence_methods.new_deque


@overload(tuple)
def _tuple(iterable: Iterable[T] = ()) -> tuple[T, ...]:
    return tuple(iteration.drain(iterable))


@overload(dict)
def _dict(*source: Any, **entries: Any) -> Any:
    if source and (has_optional_keys(source[0]) or isinstance(source[0], loops.Clause)):
        prelude("update_entries")(made := new(dict[Any, Any]()), *source, **entries)
        return made
    return new({**(native_calls.call_native(dict, *source) if source else {}), **entries})


@overload(sum, min, max, any, all, map, filter, math.prod, functools.reduce)
def _in_python(original: Any, *args: Any, **kwargs: Any) -> Any:
    flat = [item for each in args for item in (each if type(each) in SEQUENCES else [each])]
    if original not in (map, filter) and all(map(is_constant, [*flat, *kwargs.values()])):
        return original(*args, **kwargs)
    return prelude(f"{original.__name__}_")(*args, **kwargs)


def _require_order(key: Any) -> None:
    """Where NaN ends up depends on the algorithm, so that is left to Python's."""
    for part in flattened([key]):
        if (nan := is_nan(part)) is not False:
            ops.require(~number_value(nan, BOOL), ValueError, LIMITS.order)


@overload(sorted)
def _sorted(iterable: Iterable[T], *, key: Callable[[T], Ordered] | None = None, reverse: bool = False) -> Any:
    items = collect("list", iterable)
    keys = items if key is None else prelude("map_to_list")(key, items)
    if not is_traced(keys) and not any(special_method(each, "__lt__") for each in keys[:1]):
        untransformed.expose(keys)
        return new([items[i] for i in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)])
    if lists.has_segment(items) or lists.has_segment(keys) or (tabulating.is_table(keys) and is_traced(keys)):
        lists.hand_over(keys)
        prelude("extend_with")(_require_order, keys)
        return prelude("merge_sorted")(items, keys, reverse)
    pairs = prelude("sorted_")(list(zip(keys, items, strict=True)), key=operator.itemgetter(0), reverse=reverse)
    return collect("list", prelude("map_")(operator.itemgetter(1), pairs))
