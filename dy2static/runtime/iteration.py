"""Iterators. A `Cursor` keeps its position in the journal, so it can drive a loop of the program."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dy2static.ir import ops
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import INT64

from ..tensor.box import Tensor
from ..tensor.number import Number, bit_bound, number_value, unknown_value_error
from ..tensor.size import SEQUENCES
from . import branches, calls, lists, loops
from .journal import Attribute, Place
from .trace import current
from .values import MISSING, Choice, Opaque


@dataclass(eq=False)
class TracedRange:
    """A `range` with a bound that only the program knows."""

    start: Any
    stop: Any
    step: Any

    def count(self) -> Any:
        is_unit = type(self.step) is int and self.step == 1
        steps = self.stop - self.start if is_unit else -((self.start - self.stop) // self.step)
        return Number(ops.maximum(number_value(steps, INT64), ops.as_index(0)))

    def _refuse(self, *_: object) -> Any:
        raise unknown_value_error("This use of a range needs its bounds")

    __iter__ = __len__ = __contains__ = __eq__ = __repr__ = __getitem__ = _refuse


class Cursor:
    rolls_well = True  # False if an item at a traced position is costly, or may be impossible, to get.
    parts: Sequence[Cursor] = ()

    def __init__(self) -> None:
        current().journal.note_birth(self)

    def has_more(self) -> Any:
        raise NotImplementedError

    def take(self) -> Any:
        raise NotImplementedError

    def remaining(self) -> int | None:
        """None if only the program knows, or there is no end."""
        raise NotImplementedError

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Any:
        more = self.has_more()
        if isinstance(more, Number):
            raise unknown_value_error("This needs to know how many items there are")
        if not more:
            raise StopIteration
        return self.take()


class Indexed(Cursor):
    """`item(0)`, `item(1)` and so on, while the position is below `length()`. Without a length, for ever."""

    def __init__(self, length: Callable[[], Any] | None, item: Callable[[Any], Any], rolls_well: bool = True) -> None:
        super().__init__()
        self.length, self.item, self.rolls_well = length, item, rolls_well
        self.position: Any = 0

    def has_more(self) -> Any:
        return self.length is None or self.position < self.length()

    def take(self) -> Any:
        position = self.position
        # Counting cannot overflow, so it skips the check that `+` would make.
        following = Number(position.value + 1) if isinstance(position, Number) else position + 1
        current().write(Attribute(self, "position"), following)
        return self.item(position)

    def remaining(self) -> int | None:
        length = self.length and self.length()
        return max(length - self.position, 0) if type(length) is type(self.position) is int else None


class Zipped(Cursor):
    def __init__(self, parts: Sequence[Cursor]) -> None:
        super().__init__()
        self.parts, self.rolls_well = parts, all(part.rolls_well for part in parts)

    def has_more(self) -> Any:
        more: Any = True
        for part in self.parts:
            own = part.has_more()
            more = own if more is True or own is False else more if own is True or more is False else more & own
        return more

    def take(self) -> Any:
        return tuple(part.take() for part in self.parts)

    def remaining(self) -> int | None:
        counts = [part.remaining() for part in self.parts if not (isinstance(part, Indexed) and part.length is None)]
        return None if None in counts or not counts else min(count or 0 for count in counts)


def counting(start: Any, step: Any, count: Any = None) -> Indexed:
    plain = type(start) is type(step) is int and (start, step) == (0, 1)
    return Indexed(None if count is None else lambda: count, lambda i: i if plain else start + i * step)


def unraveled(number: Any, sizes: Sequence[Any]) -> tuple[Any, ...]:
    """The position in nested loops of those sizes, after so many steps."""
    return tuple(number // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


def _item_of_range(numbers: range | TracedRange, position: Any) -> Any:
    """It lies between the bounds, so it needs no check for overflow."""
    start, step = numbers.start, numbers.step
    if not any(isinstance(each, Number) for each in (start, step, position)):
        return start + position * step
    item = number_value(position, INT64)
    item = item if type(step) is int and step == 1 else item * number_value(step, INT64)
    item = item if type(start) is int and start == 0 else item + number_value(start, INT64)
    return Number(item, bits=max(bit_bound(start), bit_bound(numbers.stop)))


def indexable(value: Any) -> tuple[Callable[[], Any], Callable[[Any], Any], bool] | None:
    """How to get the length and the items of a sequence, and whether a traced position suits it."""
    if isinstance(value, (range, TracedRange)):
        count = len(value) if isinstance(value, range) else value.count()
        return (lambda: count), functools.partial(_item_of_range, value), True
    if isinstance(value, Tensor):
        if not value.ndim:
            raise TypeError("a tensor without dimensions cannot be iterated over")
        count = value.shape[0]
        return (lambda: count), value.__getitem__, True
    if isinstance(value, (list, tuple)) and calls.user_method(value, "__iter__") is None:
        return (lambda: lists.length(value)), lambda position: lists.getitem(value, position), False
    if isinstance(value, Choice) and all(type(each) in SEQUENCES for each in value.alternatives):
        return (lambda: branches.decide(lists.length, value)), lambda i: branches.decide(lists.getitem, value, i), False
    return None


def iterate(value: Any) -> Iterator[Any]:
    """`iter(value)`."""
    trace = current()
    branches.usable(value)
    if isinstance(value, (Cursor, Clause)):
        return value
    if (sequence := indexable(value)) is not None:
        return Indexed(*sequence)
    if isinstance(value, Opaque):
        raise value.refusal()
    if (method := calls.user_method(value, "__iter__")) is not None:
        made: Any = method()
    elif not hasattr(type(value), "__iter__") and calls.user_method(value, "__getitem__"):
        made = calls.prelude("items_by_index")(value)
    else:
        made = iter(value)
        if made is not value:
            trace.journal.note_birth(made)
    if (step := calls.user_method(made, "__next__")) is not None:
        made = iter(step, MISSING)
        trace.journal.note_birth(made)
    iterator: Iterator[Any] = made
    return iterator


def advance(items: Iterator[Any], default: Any) -> Any:
    """`next(items, default)`."""
    trace = current()
    trace.aliases.check(items)
    if isinstance(items, Cursor):
        return branches.if_expression(items.has_more(), items.take, lambda: default)
    return resume(items, next, items, default)


def resume(items: Any, action: Callable[..., Any], *arguments: Any) -> Any:
    """Let `action` advance a Python iterator, if that is something that every path does."""
    trace = current()
    if trace.is_outside(items) or (len(trace.journal.regions) > 1 and not trace.journal.is_new(items)):
        raise ConversionError(
            f"This {type(items).__name__} was made outside the function, branch or loop that advances it.",
            why="Its position cannot depend on a tensor, nor carry over from one call to the next.",
            fix="Collect its items in a list, and index that.",
        )
    return action(*arguments)


def sources(items: Any) -> list[Any]:
    return [items, *(each for part in getattr(items, "parts", ()) for each in sources(part))]


def drain(value: Any) -> Iterator[Any]:
    """The items, for Python code that knows nothing of the trace."""
    return _drained(iterate(value))


def _drained(items: Iterator[Any]) -> Iterator[Any]:
    while (item := next(items, MISSING) if isinstance(items, Cursor) else advance(items, MISSING)) is not MISSING:
        current().count_step()
        yield item


class Clause:
    """One `for` of a comprehension. `step(item)` gives two thunks: whether to keep it, and the element."""

    def __init__(self, iterable: Any, step: Callable[[Any], Any], is_nested: bool) -> None:
        current().journal.note_birth(self)
        self.items = iterable if isinstance(iterable, Choice) else iterate(iterable)
        self.step, self.is_nested = step, is_nested
        self._elements: Iterator[Any] | None = None

    @property
    def is_untouched(self) -> bool:
        return self._elements is None

    def each(self, body: Callable[[Any], Any], assigned: Sequence[Place], stop: Callable[[], Any]) -> None:
        """Run `body` on the elements, as the nested statements would."""

        def visit(item: Any) -> None:
            keep, element = self.step(item)

            def kept() -> None:
                if self.is_nested:
                    element().each(body, assigned, stop)
                else:
                    body(element())

            condition = keep()
            if isinstance(condition, Number):
                branches.branch(condition.value, kept, branches.nothing, assigned)
            elif condition:
                kept()

        loops.for_each(self.items, visit, assigned, stop, getattr(self.step, "__code__", None))

    def _generate(self) -> Iterator[Any]:
        for item in drain(self.items):
            keep, element = self.step(item)
            if keep():
                yield from element() if self.is_nested else [element()]

    def __iter__(self) -> Clause:
        return self

    def __next__(self) -> Any:
        self._elements = self._elements or self._generate()
        return next(self._elements)


def collect(kind: str, iterable: Any) -> Any:
    """`list(iterable)`, `set(iterable)`, or `dict(iterable)` of pairs."""
    if isinstance(iterable, Choice):
        return branches.decide(collect, kind, iterable)
    made: Any = {"list": list, "set": set, "dict": dict}[kind]()
    current().journal.note_birth(made)
    if kind == "list" and type(iterable) in SEQUENCES:
        made += branches.usable(iterable)
        return made
    add = calls.call(made.append if kind == "list" else made.add if kind == "set" else made.__setitem__)
    loops.for_each(iterable, (lambda pair: add(*drain(pair))) if kind == "dict" else add, (), branches.nothing, None)
    return made


def spread(value: Any) -> Any:
    """The items of `*value`."""
    return branches.usable(value) if type(value) is tuple else list(drain(value))


def unpack(value: Any, pattern: Any) -> Any:
    """`value` as nested tuples, for an assignment whose targets are nested like `pattern`."""
    if isinstance(value, Choice):
        return branches.decide(unpack, value, pattern)
    items = iterate(value)
    if isinstance(items, Cursor) and items.remaining() is None and "*" not in pattern:
        parts = []
        for _ in pattern:
            ops.require(
                _as_flag(items.has_more()), ValueError, f"not enough values to unpack (expected {len(pattern)})"
            )
            parts.append(items.take())
        ops.require(
            _as_flag(branches.not_(items.has_more())),
            ValueError,
            f"too many values to unpack (expected {len(pattern)})",
        )
    else:
        parts = list(drain(items) if "*" in pattern else itertools.islice(drain(items), len(pattern) + 1))
    if len(parts) != len(pattern) or "*" in pattern:
        return tuple(parts)
    return tuple(unpack(part, inner) if inner else part for part, inner in zip(parts, pattern, strict=True))


def _as_flag(condition: Any) -> Any:
    return condition.value if isinstance(condition, Number) else condition


def unpack_flat(value: Any, pattern: Any) -> tuple[Any, ...]:
    """One value per name of a comprehension's target."""
    parts = list(unpack(value, pattern))
    if "*" in pattern and len(parts) >= len(pattern) - 1:
        first = pattern.index("*")
        end = first + len(parts) - len(pattern) + 1
        parts[first:end] = [collect("list", parts[first:end])]
    if len(parts) != len(pattern):
        raise ValueError(
            f"{'too many' if len(parts) > len(pattern) else 'not enough'} values to unpack (expected {len(pattern)})"
        )
    nested = (
        unpack_flat(part, inner) if isinstance(inner, tuple) else [part]
        for part, inner in zip(parts, pattern, strict=True)
    )
    return tuple(leaf for group in nested for leaf in group)
