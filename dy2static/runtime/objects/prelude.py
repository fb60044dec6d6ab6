"""Built-in functions written in Python. They are converted like the user's code, and so work on traced values."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any, Protocol, Self, TypeVar


class Ordered(Protocol):
    def __lt__(self, other: Self, /) -> bool: ...


T = TypeVar("T")
R = TypeVar("R")
K = TypeVar("K")
C = TypeVar("C", bound=Ordered)

_ABSENT = object()


def sum_(items: Iterable[Any], /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def prod_(items: Iterable[Any], /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def any_(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def _extreme(given: Any, key: Any, default: Any, largest: bool) -> Any:
    best = best_score = None
    for item in given[0] if len(given) == 1 else given:
        score = item if key is None else key(item)
        if best_score is None or (score > best_score if largest else score < best_score):
            best, best_score = item, score
    if best_score is not None:
        return best
    if default is _ABSENT:
        raise ValueError(f"{'max' if largest else 'min'}() arg is an empty sequence")
    return default


def max_(*given: Any, key: Any = None, default: Any = _ABSENT) -> Any:
    return _extreme(given, key, default, True)


def min_(*given: Any, key: Any = None, default: Any = _ABSENT) -> Any:
    return _extreme(given, key, default, False)


def sorted_(items: Iterable[T], /, *, key: Callable[[T], Ordered] | None = None, reverse: bool = False) -> list[T]:
    """Stable. Every comparison is a branch, so this is for short lists."""
    pairs: list[tuple[Any, T]] = [(item if key is None else key(item), item) for item in items]
    for end in range(1, len(pairs)):
        for i in range(end, 0, -1):
            before, after = pairs[i - 1], pairs[i]
            if before[0] < after[0] if reverse else after[0] < before[0]:
                pairs[i - 1], pairs[i] = after, before
    return [item for _, item in pairs]


def merge_sorted(items: Sequence[T], keys: Sequence[C], reverse: bool) -> list[T]:
    """Stable, for lists that the program holds. Runs of positions are merged, in widths that double."""
    count, width = len(keys), 1
    order = list(range(count))
    while width < count:
        merged = []
        for first in range(0, count, 2 * width):
            middle, end = min(first + width, count), min(first + 2 * width, count)
            left, right = first, middle
            for _ in range(end - first):
                takes_right = left == middle
                if left < middle and right < end:
                    before, after = keys[order[left]], keys[order[right]]
                    takes_right = bool(before < after if reverse else after < before)
                merged.append(order[right if takes_right else left])
                left, right = left + (not takes_right), right + takes_right
        order, width = merged, width * 2
    return [items[position] for position in order]


def map_(function: Callable[..., R], /, *iterables: Iterable[Any]) -> Iterator[R]:
    return (function(*items) for items in zip(*iterables, strict=False))


def filter_(function: Callable[[T], bool] | None, items: Iterable[T], /) -> Iterator[T]:
    return (item for item in items if (item if function is None else function(item)))


def reduce_(function: Any, items: Any, /, *initial: Any) -> Any:
    total, started = initial[0] if initial else None, bool(initial)
    for item in items:
        total, started = function(total, item) if started else item, True
    if not started:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


def is_same_object(a: Any, b: Any) -> bool:
    """A container asks this before `==`. It has an overload, since the program's numbers have no identity."""
    return a is b


def _is_equal(a: Any, b: Any) -> bool:
    return is_same_object(a, b) or bool(a == b)


def contains(container: Iterable[T], wanted: T) -> bool:
    return any(_is_equal(item, wanted) for item in container)


def equal_sequences(left: Sequence[T], right: Sequence[T]) -> bool:
    return len(left) == len(right) and all(_is_equal(a, b) for a, b in zip(left, right, strict=False))


def ordered_sequences(left: Sequence[T], right: Sequence[T], compare: Callable[[T | int, T | int], R]) -> R:
    for a, b in zip(left, right, strict=False):
        if not _is_equal(a, b):
            return compare(a, b)
    return compare(len(left), len(right))


def _find(items: Sequence[T], wanted: T, start: int = 0, stop: int | None = None) -> int:
    """The first position of an item, or -1."""
    if start < 0:
        start += len(items)
    if stop is not None and stop < 0:
        stop += len(items)
    found = -1
    for position, item in enumerate(items):
        if position >= start and (stop is None or position < stop) and _is_equal(item, wanted):
            found = position
            break
    return found


def index_(items: Sequence[T], wanted: T, /, *bounds: int) -> int:
    position = _find(items, wanted, *bounds)
    if position < 0:
        name = type(items).__name__
        raise ValueError("tuple.index(x): x not in tuple" if name == "tuple" else f"{wanted!r} is not in {name}")
    return position


def count_(items: Iterable[T], wanted: T, /) -> int:
    return sum(_is_equal(item, wanted) for item in items)


def remove_(items: MutableSequence[T], wanted: T, /) -> None:
    position = _find(items, wanted)
    if position < 0:
        raise ValueError("list.remove(x): x not in list" if isinstance(items, list) else f"{wanted!r} is not in deque")
    del items[position]


def extend_with(append: Callable[[T], None], items: Iterable[T]) -> None:
    for item in items:
        append(item)


def rotate(queue: deque[T], steps: int = 1, /) -> None:
    if queue:
        steps %= len(queue)
        if steps * 2 <= len(queue):
            for _ in range(steps):
                queue.appendleft(queue.pop())
        else:
            for _ in range(len(queue) - steps):
                queue.append(queue.popleft())


def first_of(items: list[T], count: int) -> list[T]:
    return items[: max(count, 0)]


# These make the comparisons that `heapq` makes, in its order, so ties leave the list as it would.


def _rise(heap: list[C], item: C, position: int, top: int) -> None:
    """Put the item at that position, or as far above it as it belongs, but no higher than `top`."""
    while position > top and item < heap[(position - 1) // 2]:
        heap[position] = heap[(position - 1) // 2]
        position = (position - 1) // 2
    heap[position] = item


def _sink(heap: list[C], item: C, top: int) -> None:
    """The lesser children move up all the way from a leaf, and the item rises from there."""
    position, count = top, len(heap)
    while position < count // 2:
        child = 2 * position + 1
        if child + 1 < count and not heap[child] < heap[child + 1]:
            child += 1
        heap[position] = heap[child]
        position = child
    _rise(heap, item, position, top)


def heappush(heap: list[C], item: C) -> None:
    heap.append(item)
    _rise(heap, item, len(heap) - 1, 0)


def heappop(heap: list[C]) -> C:
    if not heap:
        raise IndexError("index out of range")
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heapreplace(heap: list[C], item: C) -> C:
    if not heap:
        raise IndexError("index out of range")
    least = heap[0]
    _sink(heap, item, 0)
    return least


def heappushpop(heap: list[C], item: C) -> C:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: list[C]) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, heap[top], top)


def bisect(
    items: Sequence[T], wanted: Any, low: int, high: int | None, key: Callable[[T], Ordered] | None, is_right: bool
) -> int:
    if low < 0:
        raise ValueError("lo must be non-negative")
    if high is None or high == -1:
        high = len(items)
    low, high = int(low), int(high)
    while low < high:
        middle = low + (high - low) // 2
        found = items[middle] if key is None else key(items[middle])
        if not wanted < found if is_right else found < wanted:
            low = middle + 1
        else:
            high = middle
    return low


def insort(
    items: MutableSequence[T], item: T, low: int, high: int | None, key: Callable[[T], Ordered] | None, is_right: bool
) -> None:
    items.insert(bisect(items, item if key is None else key(item), low, high, key, is_right), item)


def count_elements(counts: MutableMapping[K, int], items: Iterable[K]) -> None:
    for item in items:
        counts[item] = counts.get(item, 0) + 1


def entries(mapping: Mapping[K, T]) -> dict[K, T]:
    return {key: mapping[key] for key in mapping.keys()}  # noqa: SIM118


def update_entries(target: MutableMapping[Hashable, T], source: Any = (), /, **named: T) -> None:
    for key, value in source.items() if hasattr(source, "keys") else source:
        target[key] = value
    for key, value in named.items():
        target[key] = value


def present(entries: Sequence[tuple[int, bool, K]], item: Callable[[K], T]) -> Iterator[T]:
    """`item(key)` for those of the triples (rank, is present, key) that are present."""
    return (item(key) for _, is_present, key in entries if is_present)


def present_by_rank(entries: Sequence[tuple[int, bool, K]], item: Callable[[K], T], reverse: bool) -> Iterator[T]:
    keys = [key for _, _, key in entries]
    order = sorted([(rank, i) for i, (rank, is_present, _) in enumerate(entries) if is_present], reverse=reverse)
    return (item(keys[i]) for _, i in order)


def look_up(pairs: Iterable[tuple[K, T]], wanted: K) -> T:
    for key, value in pairs:
        if key == wanted:
            return value
    raise KeyError(wanted)


def items_by_index(sequence: Sequence[T]) -> Iterator[T]:
    index = 0
    while True:
        try:
            item = sequence[index]
        except IndexError:
            return
        yield item
        index += 1


def tabulate(function: Callable[[int], T], count: int) -> list[T]:
    return [function(position) for position in range(count)]


def map_to_list(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    return [function(item) for item in items]


def with_stop_gradient(tensor: Any, stop: bool) -> Any:
    if stop:
        return tensor.detach()
    leaf = tensor.detach()
    leaf.stop_gradient = False
    return leaf


def with_common_type(numbers: Sequence[float], function: Callable[[list[float]], R]) -> R:
    """`function` of the ints and floats, as an array made from them would hold them."""
    has_float = False
    for number in numbers:
        has_float = has_float | isinstance(number, float)
    if has_float:
        return function([float(number) for number in numbers])
    return function([int(number) for number in numbers])


def choose(condition: bool, then: Callable[[], T] | None, otherwise: Callable[[], T] | None) -> T | None:
    if condition:
        return None if then is None else then()
    return None if otherwise is None else otherwise()


def choose_first(cases: Iterable[tuple[bool, Callable[[], T]]], otherwise: Callable[[], T]) -> T:
    for condition, then in cases:
        if condition:
            return then()
    return otherwise()


def repeat(
    test: Callable[..., bool], body: Callable[..., T | list[T] | tuple[T, ...]], initial: Iterable[T]
) -> list[T]:
    state = list(initial)
    while test(*state):
        following = body(*state)
        state = list(following) if isinstance(following, (list, tuple)) else [following]
    return state


def call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)
