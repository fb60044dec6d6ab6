"""`host_call`, the escape hatch for code that cannot be converted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dy2static.ir.errors import Span, locate, user_error, user_location
from dy2static.ir.types import Array

from ..autograd.traced.foreign_calls import GIVE_A_VJP, tracked_reads
from ..autograd.value_types import Spec, ValueType
from ..core.eager import cuts
from ..core.structures import SEQUENCES, as_sequence, same_members
from ..core.tracer import is_tracing
from ..runtime.python.calling_out import call_out
from ..runtime.trace import current
from ..tensor.box import Tensor


def host_call(
    function: Callable[..., Any], *args: Any, returns: Spec | type | Sequence[Spec | type] | None = None
) -> Any:
    """Call Python from a program, each time that it gets here. It has no derivative.

    Tensors among `args` arrive as NumPy arrays, in copies of their lists. `returns` declares the result, or each
    of several. An `InputSpec`, whose dimensions may be None, gives an array if some argument is an array and none
    is a tensor, and otherwise a tensor. An example array, or a class such as `float`, gives its like.
    """
    specs = [] if returns is None else as_sequence(returns)
    if not all(map(ValueType.can_declare, specs)):
        problem = "`returns` must be an InputSpec, an example array, a class of numbers, a list of them, or None"
        raise user_error(TypeError, problem)
    at, is_single = user_location(), not isinstance(returns, (list, tuple))
    declared = [ValueType.declared(spec, args) for spec in specs]

    def run(function: Callable[..., Any], args: Sequence[Any]) -> list[Array]:
        result = function(*map(_as_numpy, args))
        return _checked([] if not declared else [result] if is_single else result, declared, at)

    if is_tracing():
        values = call_out(run, function, args, [each.in_program for each in declared])
        read = tracked_reads(current(), function, args) if declared else []
        values = cuts.without_derivative(values, read, "`host_call`", GIVE_A_VJP)
        results = [each.traced(value) for each, value in zip(declared, values, strict=True)]
    else:
        results = [each.real(array, args) for each, array in zip(declared, run(function, args), strict=True)]
    return None if returns is None else results[0] if is_single else tuple(results)


def _as_numpy(value: Any) -> Any:
    if type(value) not in SEQUENCES:
        return value.numpy() if isinstance(value, Tensor) else value
    items = type(value)(map(_as_numpy, value))
    return value if same_members(items, value) else items


def _checked(results: Iterable[ArrayLike], declared: Sequence[ValueType], at: Span | None) -> list[Array]:
    arrays = [np.asarray(result) for result in results]
    if len(arrays) != len(declared) or not all(map(ValueType.takes, declared, arrays)):
        found = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)
        wanted = ", ".join(map(str, declared))
        raise locate(TypeError(f"the function returned {found}, but `returns` says {wanted}"), "host_call", at)
    return list(map(ValueType.stored, declared, arrays))
