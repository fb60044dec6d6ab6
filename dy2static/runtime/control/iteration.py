"""Iterators. A `Cursor` keeps its position in the journal, so it can drive a loop of the program."""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

from dy2static.ir.errors import ConversionError
from dy2static.ir.types import INT64

from ...core.box import Box
from ...core.number import Condition, Int, Number, bit_bound, number_value, unknown_value_error
from ...core.stand_ins import Opaque
from ...core.structures import SEQUENCES
from ..evaluation import prelude, special_method, usable
from ..objects.journal import Attribute
from ..objects.values import MISSING, Choice, LazyIterator, Row, TracedRange
from ..trace import current
from . import branches, lists, rows, tabulating

T = TypeVar("T")
# How to get the length and the items of a sequence, and whether a traced position suits it.
Indexing: TypeAlias = tuple[Callable[[], Int], Callable[[Int], Any], bool]


class Cursor(LazyIterator):
    is_rollable = True  # False if an item at a traced position is costly, or may be impossible, to get.
    parts: Sequence[Cursor] = ()

    def __init__(self) -> None:
        current().journal.note_birth(self)

    def can_roll(self) -> bool:
        """Whether a loop of the program can take its items, though perhaps not count them beforehand."""
        return all(each.is_rollable or tabulating.suits_loop(each.source) for each in self.counters())

    def has_more(self) -> Condition:
        raise NotImplementedError

    def take(self) -> Any:
        raise NotImplementedError

    def finish(self) -> None:
        """It has been asked for an item, and has none."""

    def take_or(self, otherwise: Callable[[], Any]) -> Any:
        def ended() -> Any:
            self.finish()
            return otherwise()

        return branches.if_expression(self.has_more(), self.take, ended)

    def counters(self) -> list[Indexed]:
        """The cursors within it that have positions."""
        return [each for each in sources(self) if isinstance(each, Indexed)]

    def remaining(self) -> int | None:
        """None if only the program knows, or there is no end."""
        raise NotImplementedError

    def __next__(self) -> Any:
        more = self.has_more()
        if isinstance(more, Number):
            raise unknown_value_error("This needs to know how many items there are")
        if not more:
            self.finish()
            raise StopIteration
        return self.take()


class Indexed(Cursor):
    """`item(0)`, `item(1)` and so on, while the position is below `length()`. Without a length, for ever."""

    def __init__(
        self,
        length: Callable[[], Int] | None,
        item: Callable[[Int], Any],
        is_rollable: bool = True,
        source: object = None,
    ) -> None:
        super().__init__()
        self.length, self.item, self.is_rollable, self.source = length, item, is_rollable, source
        self.position: Int = 0
        self.taken = 0  # On any path. The journal does not undo this.

    def has_more(self) -> Condition:
        return self.length is None or self.position < self.length()

    def take(self) -> Any:
        return self.item(self.skip())

    def skip(self) -> Int:
        position, self.taken = self.position, self.taken + 1
        # Counting cannot overflow, so it skips the check that `+` would make.
        following = Number(position.value + 1) if isinstance(position, Number) else position + 1
        current().write(Attribute(self, "position"), following)
        return position

    def remaining(self) -> int | None:
        length = self.length and self.length()
        return max(length - self.position, 0) if type(length) is type(self.position) is int else None


class Reversed(Indexed):
    """As in Python, it ends early if a list shrinks past its position."""

    def __init__(
        self, length: Callable[[], Int], item: Callable[[Int], Any], is_rollable: bool, source: object
    ) -> None:
        self.count, self.present_length = length(), length
        super().__init__(lambda: self.count, lambda i: item(self.count - 1 - i), is_rollable, source)

    def has_more(self) -> Condition:
        more = super().has_more()
        return more if self.is_rollable else _both(more, self.count - self.position <= self.present_length())


def _both(a: Condition, b: Condition) -> Condition:
    return b if a is True or b is False else a if b is True or a is False else a & b


class Zipped(Cursor):
    kind = zip

    def __init__(self, parts: Sequence[Cursor], is_strict: bool = False) -> None:
        super().__init__()
        self.is_strict = is_strict
        self.parts, self.is_rollable = parts, all(part.is_rollable for part in parts)

    def has_more(self) -> Condition:
        return functools.reduce(_both, [part.has_more() for part in self.parts])

    def take(self) -> Any:
        return tuple(part.take() for part in self.parts)

    def finish(self, first: int = 0) -> None:
        """`zip` drops an item of each iterator before the one that has ended, which shows if another name holds it."""
        part = self.parts[first]
        for each in self.parts if self.is_strict else ():
            branches.if_expression(each.has_more(), _unequal_lengths, branches.nothing)

        def drop() -> None:
            for counter in part.counters():
                counter.skip()
            self.finish(first + 1)

        branches.if_expression(first + 1 < len(self.parts) and part.has_more(), drop, part.finish)

    def remaining(self) -> int | None:
        counts = [part.remaining() for part in self.parts if not (isinstance(part, Indexed) and part.length is None)]
        return None if None in counts or not counts else min(count or 0 for count in counts)


def _unequal_lengths() -> None:
    raise ValueError("the arguments of zip() differ in length")


def counting(start: Int, step: Int) -> Indexed:
    plain = type(start) is type(step) is int and (start, step) == (0, 1)
    return Indexed(None, lambda i: i if plain else start + i * step)


def unraveled(number: Int, sizes: Sequence[Int]) -> tuple[Int, ...]:
    """The position in nested loops of those sizes, after so many steps."""
    return tuple(number // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


def _item_of_range(numbers: range | TracedRange, position: Int) -> Int:
    """It lies between the bounds, so it needs no check for overflow."""
    start, step = numbers.start, numbers.step
    if not any(isinstance(each, Number) for each in (start, step, position)):
        return start + position * step
    item = number_value(position, INT64)
    item = item if type(step) is int and step == 1 else item * number_value(step, INT64)
    item = item if type(start) is int and start == 0 else item + number_value(start, INT64)
    return Number(item, bits=max(bit_bound(start), bit_bound(numbers.stop)))


def indexable(value: Any) -> Indexing | None:
    """None unless it is a sequence."""
    if isinstance(value, (range, TracedRange)):
        count = len(value) if isinstance(value, range) else value.count()
        return (lambda: count), functools.partial(_item_of_range, value), True
    if isinstance(value, Box):
        if not value.ndim:
            raise TypeError("a tensor without dimensions cannot be iterated over")
        count = value.shape[0]
        return (lambda: count), value.__getitem__, True
    if isinstance(value, (list, tuple)) and special_method(value, "__iter__") is None:
        return (lambda: lists.length(value)), lambda position: lists.getitem(value, position), False
    if isinstance(value, Row):
        return (lambda: lists.length(rows.loaded(value))), functools.partial(rows.getitem, value), False
    if isinstance(value, deque) and special_method(value, "__iter__") is None:
        return _length_while_unchanged(value), lambda position: lists.getitem(value, position), False
    if isinstance(value, Choice) and all(type(each) in SEQUENCES for each in value.alternatives):
        return (lambda: branches.decide(lists.length, value)), lambda i: branches.decide(lists.getitem, value, i), False
    return None


def _length_while_unchanged(queue: deque[Any]) -> Callable[[], Int]:
    resizes = current().resizes
    before = resizes[id(queue)]

    def length() -> Int:
        if resizes[id(queue)] != before:
            raise ConversionError("This deque may be changed while a loop goes over it.", fix="Loop over `list` of it.")
        return lists.length(queue)

    return length


def iterate(value: Any) -> Iterator[Any]:
    """`iter(value)`."""
    trace = current()
    usable(value)
    if isinstance(value, LazyIterator):
        return value
    if (sequence := indexable(value)) is not None:
        return Indexed(*sequence, value)
    if isinstance(value, Opaque):
        raise value.refusal()
    if (method := special_method(value, "__iter__")) is not None:
        made: Any = method()
    elif not hasattr(type(value), "__iter__") and special_method(value, "__getitem__"):
        made = prelude("items_by_index")(value)
    else:
        made = iter(value)
        if made is not value:
            trace.journal.note_birth(made)
    if (step := special_method(made, "__next__")) is not None:
        made = iter(step, MISSING)
        trace.journal.note_birth(made)
    iterator: Iterator[Any] = made
    return iterator


def advance(items: Iterator[Any], default: Any) -> Any:
    """`next(items, default)`."""
    trace = current()
    trace.aliases.check(items)
    if isinstance(items, Cursor):
        return items.take_or(lambda: default)
    return resume(items, next, items, default)


def resume(items: Iterator[Any], action: Callable[..., T], *arguments: Any) -> T:
    """Let `action` advance a Python iterator, if that is something that every path does."""
    trace = current()
    if trace.is_outside(items) or (trace.is_conditional and not trace.journal.is_new(items)):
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
