"""Converting for inference only."""

from __future__ import annotations

import functools
from typing import Any

from dy2static.ir.errors import user_error

from ..autograd import no_grad
from ..jit.static_function import to_static
from ..nn.layer import Layer

__all__ = ["inference"]


def inference(function: Any = None, **options: Any) -> Any:
    """`to_static` under `no_grad`, for a function, a method or a `Layer`. Paddle's options for its engine raise."""
    if options:
        raise user_error(NotImplementedError, f"the option `{next(iter(options))}` is not supported")
    if function is None:
        return inference
    if isinstance(function, Layer):
        function.forward = inference(function.forward)  # type: ignore[method-assign]
        return function
    converted = to_static(function)

    @functools.wraps(function)
    def infer(*args: Any, **kwargs: Any) -> Any:
        with no_grad():
            return converted(*args, **kwargs)

    return infer
