"""Calls that cannot be traced, but that need no cut: the program makes them through Python.

Each is known to keep none of its arguments, to change nothing that a trace reads, and to give a result of one type.
With `full_graph` they are refused like any other.
"""

from __future__ import annotations

import functools
import gc
import io
import os
import pathlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir.types import BOOL, FLOAT64, INT64, DType, TensorType

from ...core.box import Box
from ...core.number import Number
from ...core.structures import flattened
from ..control import effects
from ..objects.kinds import is_constant
from ..objects.purity import description, owner_of, untraceable
from ..objects.values import Choice, Deferred
from ..trace import current

_RESULTS: dict[Any, DType | None] = {
    **dict.fromkeys([np.save, np.savetxt, np.savez, np.savez_compressed, time.sleep, os.makedirs, os.fsync]),
    **dict.fromkeys([time.time, time.perf_counter, time.monotonic, time.process_time], FLOAT64),
    **dict.fromkeys([time.time_ns, time.perf_counter_ns, time.monotonic_ns, os.path.getsize, gc.collect], INT64),
    **dict.fromkeys([os.path.exists, os.path.isfile, os.path.isdir], BOOL),
}
_BY_IDENTITY = {id(function): dtype for function, dtype in _RESULTS.items()}  # Not every callee can be hashed.
_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_FILE_METHODS = {"write": INT64, "flush": None}


def host_op(callee: Any) -> Callable[..., Any] | None:
    trace, owner = current(), owner_of(callee)
    if not trace.policy.has_fallback or trace.is_taped:
        return None
    if id(callee) in _BY_IDENTITY:
        return functools.partial(_when_reached, callee, _BY_IDENTITY[id(callee)])
    if type(owner) in _FILES and trace.is_outside(owner) and callee.__name__ in _FILE_METHODS:
        name = callee.__name__
        return functools.partial(_when_reached, getattr(type(owner), name), _FILE_METHODS[name], owner)
    return None


def _is_plain(value: object) -> bool:
    """Whether the call runs none of the user's code through it, and leaves it as the trace has it."""
    if isinstance(value, Choice):
        return all(map(_is_plain, value.alternatives))
    is_handle = (type(value) in _FILES or isinstance(value, pathlib.PurePath)) and current().is_outside(value)
    return is_handle or is_constant(value) or isinstance(value, (Box, Number, Deferred))


def _when_reached(function: Callable[..., Any], dtype: DType | None, /, *args: Any, **kwargs: Any) -> Number | None:
    if not all(map(_is_plain, flattened([*args, *kwargs.values()]))):
        raise untraceable(description(function))

    def act(given: Any) -> list[Any]:
        result = function(*given[0], **given[1])
        return [] if dtype is None else [np.array(result, dtype)]

    results = [] if dtype is None else [TensorType((), dtype)]
    found = effects.on_host(act, (args, kwargs), results, what=description(function).removeprefix("The call to "))
    return Number(found[0]) if found else None
