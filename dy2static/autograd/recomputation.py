"""`recompute`: running a function again in backward instead of keeping what it computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2static.ir.dispatch import Value, grad_enabled, handler, setting

from ..tensor.box import Tensor, is_tracing, overwritten
from .py_layer import tensors_in, with_values
from .tape import EagerValue, Node, Origin, backpropagate, released_error


def recompute(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, keeping for backward only what it reads. It returns a tensor, or a tuple or list.

    Random numbers are the same the second time, and tensors that it writes in place change once.
    Eager mode calls the function twice, so it should have no other side effects.
    """
    if is_tracing():
        return handler.get().recompute(function, args, kwargs)
    if not grad_enabled.get():
        return function(*args, **kwargs)
    replay = _Replay(function, args, kwargs)
    first_serial = Node(()).serial
    with setting(overwritten, replay.start):
        result = function(*args, **kwargs)
    outputs: list[Any] = tensors_in(result)
    node = _RecomputeNode(_older_origins(outputs, first_serial), replay)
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


class _Replay:
    """Calls the function again, with its arguments and the tensors that it writes as they were at the start."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        def kept(argument: Any) -> Any:
            return Tensor._of(argument._read()) if isinstance(argument, Tensor) else argument

        self.function, self.args, self.kwargs = (
            function,
            [*map(kept, args)],
            {key: kept(v) for key, v in kwargs.items()},
        )
        self.start: dict[Tensor, Value] = {}

    def __call__(self) -> list[Any]:
        present = {box: box._value for box in self.start}
        try:
            for box, value in self.start.items():
                box._value = value
            with setting(grad_enabled, True), setting(overwritten, present):
                return tensors_in(self.function(*self.args, **self.kwargs))
        finally:
            for box, value in present.items():
                box._value = value


class _RecomputeNode(Node):
    __slots__ = ("replay",)

    def __init__(self, origins: Sequence[Origin], replay: _Replay) -> None:
        super().__init__(origins)
        self.replay: _Replay | None = replay

    def backward(self, grads: dict[int, Value], retain: bool) -> Sequence[Value | None]:
        if self.replay is None:
            raise released_error()
        first_serial, outputs = Node(()).serial, self.replay()
        self.replay = self.replay if retain else None
        origins = [origin for origin in self.inputs if origin]
        seeds = [(outputs[i].origin, grad) for i, grad in grads.items()]
        totals = backpropagate(seeds, origins, grad_enabled.get(), grad_enabled.get(), stop_before=first_serial)
        return [totals.get(node, {}).get(index) for node, index in origins]
