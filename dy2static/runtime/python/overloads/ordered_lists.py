"""`heapq` and `bisect`. The algorithms are in the prelude."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Callable, Iterable, MutableSequence, Sequence
from typing import Any, TypeVar

from ....core.number import Int
from ...control import lists, rows
from ...evaluation import call, prelude, special_method
from ...objects.prelude import Ordered
from ...objects.values import Row, is_traced
from .. import native_calls
from .table import overload

T = TypeVar("T")


@overload(heapq.heappush, heapq.heappop, heapq.heapreplace, heapq.heappushpop, heapq.heapify)
def _on_heap(original: Callable[..., Ordered | None], heap: list[Ordered] | Row, /, *item: Ordered) -> Any:
    if not isinstance(heap, (list, Row)):
        raise TypeError(f"{original.__name__}() argument 1 must be list")

    def change(items: list[Ordered]) -> Any:
        if is_traced([items, item]):
            lists.hand_over(items)
        return prelude(original.__name__)(items, *item)

    return rows.update(heap, change)


@overload(heapq.nsmallest, heapq.nlargest)
def _first(
    original: Callable[..., list[T]], n: Int, iterable: Iterable[T], key: Callable[[T], Ordered] | None = None
) -> Any:
    return prelude("first_of")(call(sorted)(iterable, key=key, reverse=original is heapq.nlargest), n)


@overload(bisect.bisect_left, bisect.bisect_right)
def _bisect(
    original: Callable[..., int],
    a: Sequence[T],
    x: Ordered,
    lo: Int = 0,
    hi: Int | None = None,
    *,
    key: Callable[[T], Ordered] | None = None,
) -> Any:
    if type(a) in (list, tuple) and key is None and not (is_traced([a, x, lo, hi]) or special_method(x, "__lt__")):
        return native_calls.call_native(original, a, x, lo, hi)
    return prelude("bisect")(a, x, lo, hi, key, original is bisect.bisect_right)


@overload(bisect.insort_left, bisect.insort_right)
def _insort(
    original: Callable[..., None],
    a: MutableSequence[T],
    x: T,
    lo: Int = 0,
    hi: Int | None = None,
    *,
    key: Callable[[T], Ordered] | None = None,
) -> None:
    prelude("insort")(a, x, lo, hi, key, original is bisect.insort_right)
