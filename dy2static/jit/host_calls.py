"""`host_call`, the escape hatch for code that cannot be converted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dy2static.ir import dims
from dy2static.ir.errors import Span, locate, user_error, user_location
from dy2static.ir.types import Array, TensorType

from ..core.eager.values import EagerValue
from ..core.structures import SEQUENCES, same_members
from ..core.tracer import is_tracing
from ..runtime.python.calling_out import call_out
from ..static import InputSpec
from ..tensor.box import Tensor
from ..tensor.devices import placed


def host_call(function: Callable[..., Any], *args: Any, returns: InputSpec | Sequence[InputSpec] | None = None) -> Any:
    """Call Python from a program, each time that it gets here. It has no derivative.

    Tensors among `args` arrive as NumPy arrays, in copies of their lists. `returns` declares the result, or each
    of several; a dimension may be None.
    """
    specs = [] if returns is None else [returns] if isinstance(returns, InputSpec) else list(returns)
    if not all(isinstance(spec, InputSpec) for spec in specs):
        raise user_error(TypeError, "`returns` must be an InputSpec, a list of them, or None")
    at = user_location()

    def run(function: Callable[..., Any], args: Sequence[Any]) -> tuple[Array, ...]:
        result = function(*map(_as_numpy, args))
        return _checked([result] if isinstance(returns, InputSpec) else result if specs else [], specs, at)

    if is_tracing():
        types = [TensorType(tuple(dims.ANY if size < 0 else size for size in spec.shape), spec.dtype) for spec in specs]
        tensors = [Tensor._of(value) for value in call_out(run, function, args, types)]
    else:
        place = next((each.place for each in args if isinstance(each, Tensor) and each.ndim), None)
        tensors = [Tensor._of(placed(EagerValue(array), place)) for array in run(function, args)]
    return None if returns is None else tensors[0] if isinstance(returns, InputSpec) else tuple(tensors)


def _as_numpy(value: Any) -> Any:
    if type(value) not in SEQUENCES:
        return value.numpy() if isinstance(value, Tensor) else value
    items = type(value)(map(_as_numpy, value))
    return value if same_members(items, value) else items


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
