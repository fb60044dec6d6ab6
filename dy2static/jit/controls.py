"""Switches that say what is converted, and `host_call`, the escape hatch for code that cannot be."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dy2static.ir import dims
from dy2static.ir.errors import ConversionError, Span, locate, user_error, user_location
from dy2static.ir.types import Array, TensorType

from ..core.eager.values import EagerValue
from ..core.structures import SEQUENCES, members, same_members
from ..core.tracer import is_tracing
from ..runtime.control import effects
from ..runtime.objects import callees
from ..runtime.objects.journal import CONTAINERS, Contents
from ..runtime.python import untransformed
from ..runtime.trace import current
from ..static import InputSpec
from ..tensor.box import Tensor
from ..tensor.devices import placed
from . import watching

# Calls a function with its arguments, which come as a pair because a program makes both again on each run.
HostAction: TypeAlias = Callable[[tuple[Callable[..., Any], Sequence[Any]]], tuple[Array, ...]]


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, every converted function runs eagerly."""
    watching.set_switch(enabled=bool(enable_to_static_bool))


def not_to_static(func: Any = None) -> Any:
    """Leave a function's source as it is. It is still traced, so it cannot branch on a tensor."""
    if func is None:
        return not_to_static
    getattr(func, "__func__", func)._not_to_static = True
    return func


def ignore_module(modules: Iterable[ModuleType]) -> None:
    """Treat every function of these modules as if it had `not_to_static`."""
    callees.ignored_modules.update(module.__name__ for module in modules)


def host_call(function: Callable[..., Any], *args: Any, returns: InputSpec | Sequence[InputSpec] | None = None) -> Any:
    """Call Python from a program, each time that it gets here. It has no derivative.

    Tensors among `args` arrive as NumPy arrays, in copies of their lists. `returns` declares the result, or each
    of several; a dimension may be None. The function may be called again if the program then raises.
    """
    specs = [] if returns is None else [returns] if isinstance(returns, InputSpec) else list(returns)
    if not all(isinstance(spec, InputSpec) for spec in specs):
        raise user_error(TypeError, "`returns` must be an InputSpec, a list of them, or None")
    at = user_location()

    def run(given: Any) -> tuple[Array, ...]:
        result = given[0](*map(_as_numpy, given[1]))
        return _checked([result] if isinstance(returns, InputSpec) else result if specs else [], specs, at)

    if is_tracing():
        untransformed.refuse_stale_reads(function)
        types = [TensorType(tuple(dims.ANY if size < 0 else size for size in spec.shape), spec.dtype) for spec in specs]
        found = effects.on_host(_with_containers(run, args, at), (function, args), types, what="`host_call`")
        tensors = [Tensor._of(value) for value in found]
    else:
        place = next((each.place for each in args if isinstance(each, Tensor) and each.ndim), None)
        tensors = [Tensor._of(placed(EagerValue(array), place)) for array in run((function, args))]
    return None if returns is None else tensors[0] if isinstance(returns, InputSpec) else tuple(tensors)


def _with_containers(run: HostAction, args: Sequence[Any], at: Span | None) -> HostAction:
    """Eagerly the function gets the caller's own dicts and sets. A program has only copies, unless one is unchanged."""
    trace = current()
    mutable = [i for i, each in enumerate(args) if isinstance(each, CONTAINERS) and type(each) not in SEQUENCES]
    unchanged = [i for i in mutable if not any(Contents(args[i]) in each.before for each in trace.journal.transactions)]
    own = {i: trace.expose(args[i]) for i in unchanged if trace.is_outside(args[i])}

    def run_checked(given: Any) -> tuple[Array, ...]:
        passed = [effects.running.get().objects[own[i]] if i in own else each for i, each in enumerate(given[1])]
        before = {i: members(passed[i]) for i in mutable if i not in own}
        result = run((given[0], passed))
        for i, old in before.items():
            if not same_members(members(passed[i]), old):
                raise ConversionError(
                    f"A host call changes a {type(passed[i]).__name__} that this function has made or changed.",
                    why="It is given a copy, so the change would be lost.",
                    fix="Return the new values from the host call.",
                    at=at,
                )
        return result

    return run_checked if mutable else run


def _as_numpy(value: Any) -> Any:
    if type(value) in SEQUENCES:
        return type(value)(map(_as_numpy, value))
    return value.numpy() if isinstance(value, Tensor) else value


def _checked(results: Iterable[ArrayLike], specs: Sequence[InputSpec], at: Span | None) -> tuple[Array, ...]:
    arrays = [np.asarray(result) for result in results]
    fit = len(arrays) == len(specs) and all(
        np.can_cast(array.dtype, spec.dtype, "same_kind")
        and spec.accepts(Tensor._of(EagerValue(array.astype(spec.dtype))))
        for array, spec in zip(arrays, specs, strict=True)
    )
    if not fit:
        found = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)
        raise locate(TypeError(f"the function returned {found}, but `returns` says {list(specs)}"), "host_call", at)
    return tuple(np.array(array, spec.dtype, order="C") for array, spec in zip(arrays, specs, strict=True))
