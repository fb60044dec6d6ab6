"""Making a call any number of times, each from the same state, and leaving no effect behind."""

from __future__ import annotations

import contextlib
import io
import random
import zlib
from collections.abc import Iterator
from types import MethodType
from typing import Any

import numpy as np

from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import user_error

from ..autograd.tape import Node, Origin, backpropagate, released_error
from ..autograd.values import EagerValue
from ..jit import names
from ..jit.static_function import StaticFunction
from ..jit.tracebacks import without_our_frames
from ..nn.layer import Layer
from ..tensor import dtypes
from ..tensor import random as tensor_random
from ..tensor.box import is_tracing
from ..tensor.devices import beside
from .state import State

Seeds = list[tuple[Origin, Value]]


class Rehearsal:
    def __init__(self, target: Any, converted: StaticFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.target, self.converted, self.args, self.kwargs = target, converted, args, kwargs
        function = converted.dygraph_function
        self.name = names.function_name(function)
        self._roots = {**dict(zip(names.argument_names(function, len(args)), args, strict=True)), **kwargs}
        if isinstance(function, MethodType):
            self._roots.setdefault(names.receiver_name(function), function.__self__)
        self._roots.setdefault(self.name, target)
        self._roots |= {
            "ds.get_rng_state()": (tensor_random._key, tensor_random._counter),
            "np.random": np.random.random,  # A method of the generator.
            "random": random.random,
            "ds._defaults": dtypes.defaults,
        }
        self.before = self.state()
        self.printed = io.StringIO()
        self._last_node = -1

    def state(self) -> State:
        return State(self._roots)

    @contextlib.contextmanager
    def from_the_start(self) -> Iterator[None]:
        """What is printed inside goes to `printed`."""
        self.before.restore()
        self.printed, self._last_node = io.StringIO(), Node(()).serial
        with contextlib.redirect_stdout(self.printed), setting(grad_enabled, grad_enabled.get()):
            yield

    def call(self) -> Any:
        return self.target(*self.args, **self.kwargs)

    def has_trained(self) -> bool:
        """Whether the call has written to a tensor that wants a gradient, or to its gradient."""
        values = self.before.values
        for name, tensor in self.before.tensors.items():
            gradient = None if tensor._grad is None else tensor._grad._read()
            is_same = tensor._read() is values[name] and gradient is values.get(f"{name}.grad", gradient)
            if values[name].requires_grad and not is_same:
                return True
        return False

    def gradients(self, seeds: Seeds) -> dict[str, Value | None] | None:
        """For each tensor from before the call. No `.grad` changes, and the graph behind those tensors is not run.

        None if the call has used up its own graph.
        """
        try:
            totals = backpropagate(seeds, None, False, False, stop_before=self._last_node)
        except RuntimeError as error:
            if vars(error).get("_reason") != vars(released_error())["_reason"]:
                raise
            return None
        origins = {name: origin for name in self.before.tensors if (origin := self.before.values[name].origin)}
        return {name: totals.get(node, {}).get(index) for name, (node, index) in origins.items()}


def seeds_for(results: State) -> Seeds:
    """Random, since ones would give a softmax no gradient at all. They depend only on each result's name and shape."""
    seeds: Seeds = []
    for name in results.tensors:
        if (value := results.values[name]).origin is not None:
            weights = np.random.default_rng(zlib.crc32(ascii(name).encode())).uniform(0.5, 1.5, value.shape)
            seeds.append((value.origin, beside(EagerValue(np.asarray(weights, value.dtype)), value)))
    return seeds


@contextlib.contextmanager
def rehearsing(tool: str, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Rehearsal]:
    """A function or layer that is not converted is so only for the while."""
    if not callable(target) or isinstance(target, type):
        raise user_error(TypeError, f"{tool} takes a function or a Layer, then its arguments, but got {target!r}")
    if is_tracing():
        raise user_error(RuntimeError, f"{tool} cannot be called while a function is being traced")
    with contextlib.ExitStack() as cleanup:
        function = target.forward if isinstance(target, Layer) else target
        converted = function if isinstance(function, StaticFunction) else StaticFunction(function, None, None, False)
        if isinstance(target, Layer) and converted is not function:
            if "forward" in vars(target):
                cleanup.callback(vars(target).__setitem__, "forward", function)
            else:
                cleanup.callback(vars(target).pop, "forward")
            vars(target)["forward"] = converted
        rehearsal = Rehearsal(target if isinstance(target, Layer) else converted, converted, args, kwargs)
        cleanup.callback(rehearsal.before.restore)
        try:
            yield rehearsal
        except Exception as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise
