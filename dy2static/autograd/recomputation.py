"""`recompute`: running a function again in backward instead of keeping what it computed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from dy2static.executor import places
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import user_error
from dy2static.ir.types import BFLOAT16, Array

from ..core.box import overwritten
from ..core.eager.sharing import kept
from ..core.eager.tape import Node, Origin, backpropagate, released_error
from ..core.eager.values import EagerValue
from ..core.precision import precision
from ..core.structures import SEQUENCES, Invocation
from ..core.tracer import is_tracing
from ..runtime.objects.journal import Variable
from ..runtime.objects.values import MISSING
from ..runtime.trace import current
from ..tensor.box import Tensor
from .custom_backward import tensors_in, with_values
from .traced import custom_gradients

_SAMPLE_SIZE = 256  # Elements of each result that are kept, to tell whether the second call repeats the first.
_ROUNDING, _BFLOAT16_ROUNDING = 1e-3, 8e-3


def recompute(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, keeping for backward only what it reads. It returns tensors or arrays.

    Random numbers are the same the second time, and tensors that it writes in place change once.
    Eager mode calls the function twice, so it should have no other side effects.
    """
    if is_tracing():
        return custom_gradients.recompute(current(), Invocation(function, args, kwargs))
    if not grad_enabled.get():
        return function(*args, **kwargs)
    replay = _Replay(Invocation(function, args, kwargs))
    first_serial = Node(()).serial
    written: dict[Tensor, Value] = {}
    with setting(overwritten, written):
        result = function(*args, **kwargs)
    replay.start.update(written)
    if (enclosing := overwritten.get()) is not None:
        enclosing.update(written | enclosing)
    outputs: list[Any] = tensors_in(result)
    node = _RecomputeNode(outputs, first_serial, replay)
    return with_values(result, [EagerValue(v.array, (node, i) if v.origin else None) for i, v in enumerate(outputs)])


def _older_origins(outputs: Sequence[EagerValue], first_serial: int) -> list[Origin]:
    """Where the function's part of the tape meets what came before: its arguments, and the parameters that it used."""
    seen: dict[Origin, None] = {}
    pending = [value.origin for value in outputs]
    while pending:
        origin = pending.pop()
        if origin is not None and origin not in seen:
            seen[origin] = None
            pending += origin[0].inputs if origin[0].serial > first_serial else ()
    return [origin for origin in seen if origin[0].serial < first_serial]


def _snapshot(argument: Any, copies: dict[int, Tensor]) -> Any:
    """A copy that later writes do not reach. A tensor that is given twice is still one tensor."""
    if isinstance(argument, Tensor):
        return copies.setdefault(id(argument), Tensor._of(argument._read()))
    if type(argument) in SEQUENCES:
        return type(argument)(_snapshot(each, copies) for each in argument)
    if type(argument) is dict:
        return {key: _snapshot(each, copies) for key, each in argument.items()}
    return argument


class _Replay:
    """Calls the function again, with its arguments, closure and the tensors that it writes as they were at first."""

    def __init__(self, call: Invocation) -> None:
        self.function, self.arguments = call.function, _snapshot((call.args, call.kwargs), {})
        self.casting = precision.get()
        self.closure = _bindings(map(Variable, getattr(call.function, "__closure__", None) or ()))
        self.start: dict[Tensor, Value] = {
            each: kept(each._value)
            for each in self.closure.values()
            if isinstance(each, Tensor) and each._storage() is each
        }

    def __call__(self) -> list[Any]:
        present, bound = {box: box._value for box in self.start}, _bindings(self.closure)
        try:
            _restore(self.start, self.closure)
            args, kwargs = _snapshot(self.arguments, {})
            with setting(grad_enabled, True), setting(overwritten, present), setting(precision, self.casting):
                return tensors_in(self.function(*args, **kwargs))
        finally:
            _restore(present, bound)


def _bindings(variables: Iterable[Variable]) -> dict[Variable, Any]:
    return {each: value for each in variables if (value := each.get()) is not MISSING}


def _restore(values: dict[Tensor, Value], bindings: dict[Variable, Any]) -> None:
    for box, value in values.items():
        box._value = value
    for variable, contents in bindings.items():
        variable.set(contents)


def _sample(value: EagerValue) -> Array:
    count = value.array.size
    step = -(-count // _SAMPLE_SIZE) | 1  # Odd, so that it seldom stays in one column.
    flat = value.array.reshape(count) if places.place_of(value.array).is_gpu_place() else value.array.flat
    return np.asarray(places.to_host(flat[::step]), np.float64)


def _agree(rounding: float, first: Array, second: Array) -> bool:
    """Up to rounding: a converted function may have been compiled between the two calls."""
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return first.shape == second.shape and np.allclose(first, second, 0, rounding * scale, equal_nan=True)


class _RecomputeNode(Node):
    __slots__ = ("first_serial", "replay", "samples")

    def __init__(self, outputs: Sequence[EagerValue], first_serial: int, replay: _Replay) -> None:
        super().__init__(_older_origins(outputs, first_serial))
        self.replay: _Replay | None = replay
        self.first_serial, self.samples = first_serial, [_sample(value) for value in outputs if value.origin]

    def backward(self, grads: dict[int, Value], retain: bool) -> Sequence[Value | None]:
        if self.replay is None:
            raise released_error()
        outputs, casting = self.replay(), self.replay.casting
        is_coarse = BFLOAT16 in (casting and casting.dtype, *(value.dtype for value in outputs))
        agree = functools.partial(_agree, _BFLOAT16_ROUNDING if is_coarse else _ROUNDING)
        self.replay = self.replay if retain else None
        origins = [origin for origin in self.inputs if origin]
        samples = [_sample(value) for value in outputs if value.origin]
        if (
            len(samples) != len(self.samples)
            or not all(map(agree, self.samples, samples))
            or set(_older_origins(outputs, self.first_serial)) != set(origins)
        ):
            raise user_error(
                RuntimeError,
                "a recomputed function did something else in backward: a parameter, attribute, global variable or "
                "training mode that it reads has changed since forward; pass such values as arguments",
            )
        seeds = [(outputs[i].origin, grad) for i, grad in grads.items()]
        totals = backpropagate(seeds, origins, grad_enabled.get(), grad_enabled.get(), stop_before=self.first_serial)
        return [totals.get(node, {}).get(index) for node, index in origins]
