"""Control flow for programs that are built by hand. Elsewhere these are plain `if` and `while`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2static.ir.errors import user_error

from ..core.tracer import is_building_by_hand, is_tracing
from ..runtime.evaluation import call
from ..runtime.merging import widening
from ..runtime.objects import prelude
from ..tensor.typing import Real

__all__ = ["cond", "while_loop"]


def cond(pred: Real, true_fn: Callable[[], Any] | None = None, false_fn: Callable[[], Any] | None = None) -> Any:
    """`true_fn()` if `pred` holds, else `false_fn()`."""
    return _written_in_python("choose")(pred, true_fn, false_fn)


def while_loop(cond: Callable[..., Real], body: Callable[..., Any], loop_vars: Sequence[Any]) -> Any:
    """`loop_vars = body(*loop_vars)` for as long as `cond(*loop_vars)` holds; returns them as a list."""
    if not isinstance(loop_vars, (list, tuple)):
        raise user_error(TypeError, f"loop_vars must be a list or tuple, but got {type(loop_vars).__name__}")
    return _written_in_python("repeat")(cond, body, loop_vars)


def _written_in_python(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(prelude, name)
    if is_building_by_hand():  # The code around it is not converted, so each result must have one kind.
        return lambda *args: _widened(call(function)(*args))
    return call(function) if is_tracing() else function


def _widened(result: Any) -> Any:
    return type(result)(map(_widened, result)) if type(result) in (list, tuple) else widening.for_export(result)
