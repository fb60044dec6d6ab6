"""Built-in functions written in Python. They are converted like the user's code, and so work on traced values."""

from __future__ import annotations

from typing import Any

_ABSENT = object()


def sum_(items: Any, /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def prod_(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def any_(items: Any, /) -> Any:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_(items: Any, /) -> Any:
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


def sorted_(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    """Stable. Every comparison is a branch, so this is for short lists."""
    pairs = [(item if key is None else key(item), item) for item in items]
    for end in range(1, len(pairs)):
        for i in range(end, 0, -1):
            before, after = pairs[i - 1], pairs[i]
            if before[0] < after[0] if reverse else after[0] < before[0]:
                pairs[i - 1], pairs[i] = after, before
    return [item for _, item in pairs]


def map_(function: Any, /, *iterables: Any) -> Any:
    return (function(*items) for items in zip(*iterables, strict=False))


def filter_(function: Any, items: Any, /) -> Any:
    return (item for item in items if (item if function is None else function(item)))


def reduce_(function: Any, items: Any, /, *initial: Any) -> Any:
    total, started = initial[0] if initial else None, bool(initial)
    for item in items:
        total, started = function(total, item) if started else item, True
    if not started:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


def contains(container: Any, wanted: Any) -> Any:
    return any((not isinstance(item, (int, float)) and item is wanted) or item == wanted for item in container)


def equal_sequences(left: Any, right: Any) -> Any:
    return len(left) == len(right) and all(a == b for a, b in zip(left, right, strict=False))


def count_elements(counts: Any, items: Any) -> None:
    for item in items:
        counts[item] = counts.get(item, 0) + 1


def entries(mapping: Any) -> Any:
    return {key: mapping[key] for key in mapping.keys()}  # noqa: SIM118


def look_up(pairs: Any, wanted: Any) -> Any:
    for key, value in pairs:
        if key == wanted:
            return value
    raise KeyError(wanted)


def items_by_index(sequence: Any) -> Any:
    index = 0
    while True:
        try:
            item = sequence[index]
        except IndexError:
            return
        yield item
        index += 1


def tabulate(function: Any, count: Any) -> Any:
    return [function(position) for position in range(count)]


def map_to_list(function: Any, items: Any) -> Any:
    return [function(item) for item in items]


def with_stop_gradient(tensor: Any, stop: Any) -> Any:
    if stop:
        return tensor.detach()
    leaf = tensor.detach()
    leaf.stop_gradient = False
    return leaf


def with_common_type(numbers: Any, function: Any) -> Any:
    """`function` of the ints and floats, as an array made from them would hold them."""
    has_float = False
    for number in numbers:
        has_float = has_float | isinstance(number, float)
    if has_float:
        return function([float(number) for number in numbers])
    return function([int(number) for number in numbers])


def choose(condition: Any, then: Any, otherwise: Any) -> Any:
    if condition:
        return None if then is None else then()
    return None if otherwise is None else otherwise()


def repeat(test: Any, body: Any, initial: Any) -> Any:
    state = list(initial)
    while test(*state):
        following = body(*state)
        state = list(following) if isinstance(following, (list, tuple)) else [following]
    return state


def call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)
