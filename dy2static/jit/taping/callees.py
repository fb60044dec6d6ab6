"""What is known of the standard library's functions, so that a tracked value can pass through them."""

from __future__ import annotations

import bisect
import collections
import functools
import heapq
import itertools
import logging
import math
import queue
import statistics
import warnings
from collections.abc import Callable
from types import GeneratorType, MethodType
from typing import Any

import numpy as np

from ...runtime.objects.journal import CONTAINERS
from ...runtime.objects.overlay import is_alone
from ...runtime.objects.purity import owner_of


def _identities(*functions: object) -> set[int]:
    return set(map(id, functions))


HOLDERS = (*CONTAINERS, tuple)
KEEPING_ORDER = _identities(
    heapq.heappush, heapq.heappop, heapq.heapify, heapq.heappushpop, heapq.heapreplace, bisect.insort,
    bisect.insort_left, bisect.bisect_left, bisect.bisect_right,
)  # fmt: skip
# They hand on the very floats that they are given, or only look at them.
PASSING = KEEPING_ORDER | _identities(
    len, isinstance, issubclass, type, id, hash, callable, bool, int, round, range, slice, super, hasattr, any, all,
    next, functools.partial, collections.defaultdict, print, vars, itertools.repeat, warnings.warn, math.floor,
    math.ceil, math.isnan, math.isinf, math.isfinite, math.isclose,
)  # fmt: skip
# The same, of the items of those arguments.
_OF_THE_FIRST = _identities(
    list, tuple, set, frozenset, sorted, reversed, iter, enumerate, dict, collections.OrderedDict, collections.deque,
    itertools.islice, itertools.pairwise, itertools.cycle, itertools.combinations, itertools.permutations,
    itertools.combinations_with_replacement, itertools.groupby, itertools.compress, itertools.tee,
)  # fmt: skip
_OF_THE_SECOND = _identities(
    heapq.nlargest, heapq.nsmallest, filter, functools.reduce, itertools.takewhile, itertools.dropwhile,
    itertools.filterfalse,
)  # fmt: skip
_OF_ALL = _identities(zip, itertools.chain, itertools.product, itertools.zip_longest, heapq.merge)
ITERATING = {
    **dict.fromkeys(_OF_THE_FIRST, slice(1)),
    **dict.fromkeys(_OF_THE_SECOND, slice(1, 2)),
    **dict.fromkeys(_OF_ALL, slice(None)),
    id(map): slice(1, None),
}
CALLING_BACK = _identities(map, filter, functools.reduce)
SORTING = _identities(sorted, min, max, heapq.nlargest, heapq.nsmallest)
GATHERING = ("extend", "extendleft", "update", "union", "intersection", "difference", "symmetric_difference")
LOOKING_UP = ("get", "setdefault", "pop")
DRAINING = _identities(math.fsum, np.fromiter)
TEXT = _identities(str, repr, format, ascii)
# Of a list of floats, each has the derivative of NumPy's function, from which it differs only by rounding.
DERIVATIVE_FROM: dict[int, Callable[..., Any]] = {
    id(math.fsum): np.sum,
    id(statistics.mean): np.mean,
    id(statistics.fmean): np.mean,
    id(statistics.median): np.median,
    id(statistics.pvariance): np.var,
    id(statistics.pstdev): np.std,
    id(statistics.variance): functools.partial(np.var, ddof=1),
    id(statistics.stdev): functools.partial(np.std, ddof=1),
}
_QUEUES = (queue.Queue, queue.LifoQueue, queue.PriorityQueue, queue.SimpleQueue)


def only_holds(callee: Any) -> bool:
    """Whether it is a method of a container, or a log."""
    owner = owner_of(callee)
    if isinstance(owner, logging.Logger) or getattr(callee, "__module__", None) == "logging":
        return True
    if type(owner) in _QUEUES:
        return is_alone()  # Another thread might compute with what it takes out.
    is_storing = getattr(callee, "__name__", "") in ("__init__", "__setattr__")
    return not isinstance(callee, MethodType) and (isinstance(owner, (*HOLDERS, GeneratorType)) or is_storing)
