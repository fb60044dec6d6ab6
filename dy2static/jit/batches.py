"""NumPy batches for a converted layer. As in Paddle, they become tensors, unless `forward` takes them as they are."""

from __future__ import annotations

import copy
from collections.abc import Callable
from types import MethodType
from typing import Any

from dy2static.ir.types import ALL_DTYPES

from ..core.speculation import Retrace, Speculation
from ..core.structures import Invocation, entries, map_items
from ..nn.layer import Layer
from ..runtime.trace import current
from ..tensor.arguments import is_array
from ..tensor.creation import to_tensor

ABOUT_TYPES = (TypeError, AttributeError)  # No elements can cause these.


class TensorsWanted(Exception):
    """In place of a program: the call is to be made with tensors for its arrays."""


def _holds_arrays(given: object) -> bool:
    if isinstance(given, (list, tuple, dict)):
        return any(_holds_arrays(item) for _, item in entries(given))
    return is_array(given) and given.dtype in ALL_DTYPES


def _as_tensors(given: Any) -> Any:
    if not _holds_arrays(given):
        return given
    if isinstance(given, dict):
        changed = copy.copy(given)  # Of the same class.
        changed.update(map_items(_as_tensors, given))
        return changed
    return to_tensor(given) if is_array(given) else map_items(_as_tensors, given)


def _receiver(call: Invocation) -> object:
    return call.function.__self__ if isinstance(call.function, MethodType) else next(iter(call.args), None)


def is_on_batches(call: Invocation) -> bool:
    """Whether it gives arrays to a layer's `forward`."""
    is_forward = isinstance(_receiver(call), Layer) and getattr(call.function, "__name__", None) == "forward"
    return is_forward and _holds_arrays([call.args, call.kwargs])


def with_tensors(call: Invocation) -> Invocation:
    return Invocation(call.function, _as_tensors(call.args), _as_tensors(call.kwargs))


def inlined(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call of a converted function as part of another's program."""
    trace, call = current(), Invocation(function, args, kwargs)
    traced = Invocation(trace.call(function), args, kwargs)
    if trace.is_static or not is_on_batches(call):
        return traced.run()
    owner = trace.guards.slots.get(id(_receiver(call)))
    takes_arrays = Speculation(f"`{owner and owner.path}` takes the arrays at {trace.here()}", is_remembered=False)
    if not trace.policy.allows(takes_arrays):
        return with_tensors(traced).run()
    try:
        return traced.run()
    except ABOUT_TYPES:
        raise Retrace(takes_arrays) from None
