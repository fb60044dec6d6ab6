"""Control flow for programs that are built by hand. Elsewhere these are plain `if` and `while`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dy2static.ir.errors import user_error

from ..core.tracer import is_building_by_hand, is_tracing
from ..runtime.evaluation import call
from ..runtime.merging import widening
from ..runtime.objects import prelude
from ..tensor.box import Tensor
from ..tensor.typing import Real

__all__ = ["case", "cond", "switch_case", "while_loop"]


def cond(
    pred: Real,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
    return_names: Sequence[str] | None = None,
) -> Any:
    """`true_fn()` if `pred` holds, else `false_fn()`. `return_names` only labels results in Paddle's errors."""
    return _written_in_python("choose")(pred, true_fn, false_fn)


def case(
    pred_fn_pairs: Sequence[tuple[Real, Callable[[], Any]]],
    default: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """Call the function of the first pair whose condition holds. Failing that, `default`, or else the last function."""
    if not pred_fn_pairs and default is None:
        raise user_error(ValueError, "there is no function to choose")
    return _written_in_python("choose_first")(pred_fn_pairs, pred_fn_pairs[-1][1] if default is None else default)


def switch_case(
    branch_index: Tensor, branch_fns: Any, default: Callable[[], Any] | None = None, name: str | None = None
) -> Any:
    """Call the function at an index, of a list, a dict or (index, function) pairs.

    Failing that, `default`, or else the one with the largest index.
    """
    given: list[Any] = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    functions: dict[Any, Any] = dict(enumerate(given) if all(map(callable, given)) else given)
    if len(functions) < len(given):
        raise user_error(ValueError, "two functions have the same index")
    return case([(branch_index == index, functions[index]) for index in sorted(functions)], default)


def while_loop(
    cond: Callable[..., Real],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> Any:
    """`loop_vars = body(*loop_vars)` for as long as `cond(*loop_vars)` holds; returns them as a list.

    `is_test` is a hint that no gradient will be wanted, and changes no result.
    """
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
