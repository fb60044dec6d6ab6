"""`heapq` and `bisect`. The algorithms are in the prelude."""

from __future__ import annotations

import bisect
import heapq
from typing import Any

from ...control import lists, rows
from ...evaluation import call, prelude, special_method
from ...objects.values import Row, is_traced
from .. import native_calls
from .table import overload


@overload(heapq.heappush, heapq.heappop, heapq.heapreplace, heapq.heappushpop, heapq.heapify)
def _on_heap(original: Any, heap: Any, /, *item: Any) -> Any:
    if not isinstance(heap, (list, Row)):
        raise TypeError(f"{original.__name__}() argument 1 must be list")

    def change(items: list[Any]) -> Any:
        if is_traced([items, item]):
            lists.hand_over(items)
        return prelude(original.__name__)(items, *item)

    return rows.update(heap, change)


@overload(heapq.nsmallest, heapq.nlargest)
def _first(original: Any, n: Any, iterable: Any, key: Any = None) -> Any:
    return prelude("first_of")(call(sorted)(iterable, key=key, reverse=original is heapq.nlargest), n)


@overload(bisect.bisect_left, bisect.bisect_right)
def _bisect(original: Any, a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    if type(a) in (list, tuple) and key is None and not (is_traced([a, x, lo, hi]) or special_method(x, "__lt__")):
        return native_calls.call_native(original, a, x, lo, hi)
    return prelude("bisect")(a, x, lo, hi, key, original is bisect.bisect_right)


@overload(bisect.insort_left, bisect.insort_right)
def _insort(original: Any, a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    prelude("insort")(a, x, lo, hi, key, original is bisect.insort_right)
