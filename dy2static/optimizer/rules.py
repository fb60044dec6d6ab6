"""The arithmetic of each update, for one parameter.

A rule takes the weights, their gradient, the state, the learning rate and the settings, and returns
the new weights. It leaves the new state in `state`. The operands are values or, in eager
mode on the CPU, bare arrays, which spares each operation the cost of dispatch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from dy2static.executor import places
from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.types import FLOAT32, FLOAT64, DType

from ..core.eager.values import EagerValue
from ..core.number import Number
from ..core.tracer import is_tracing
from ..tensor.box import Tensor

State: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[..., Any]


def _cast(x: Any, dtype: DType) -> Any:
    """Python numbers stay as they are: they take the dtype of whatever they meet."""
    if isinstance(x, Value):
        return ops.cast(x, dtype)
    return x if type(x) in (bool, int, float) or x.dtype == dtype else x.astype(dtype)


def _sqrt(x: Any) -> Any:
    return ops.sqrt(x) if isinstance(x, Value) else np.sqrt(x)


def _maximum(x: Any, y: Any) -> Any:
    return ops.maximum(x, y) if isinstance(x, Value) else np.maximum(x, y)


def _where(condition: Any, x: Any, y: Any) -> Any:
    return ops.where(condition, x, y) if isinstance(x, Value) else np.where(condition, x, y)


def _power(base: Any, exponent: Any) -> Any:
    return (exponent.like(base) if isinstance(exponent, Value) else base) ** exponent


def sgd(weights: Any, grad: Any, state: State, rate: Any) -> Any:
    return weights - _cast(rate, grad.dtype) * grad


def momentum(weights: Any, grad: Any, state: State, rate: Any, momentum: Any, use_nesterov: bool) -> Any:
    kept = _cast(momentum, grad.dtype)
    velocity = state["velocity"] = kept * state["velocity"] + grad
    return sgd(weights, grad + kept * velocity if use_nesterov else velocity, state, rate)


def _average(state: State, name: str, sample: Any, kept: Any) -> Any:
    state[name] = _cast(kept, sample.dtype) * state[name] + _cast(1 - kept, sample.dtype) * sample
    return state[name]


def adam(weights: Any, grad: Any, state: State, rate: Any, beta1: Any, beta2: Any, epsilon: Any) -> Any:
    mean, square = _average(state, "moment1", grad, beta1), _average(state, "moment2", grad * grad, beta2)
    if "moment2_max" in state:
        square = state["moment2_max"] = _maximum(state["moment2_max"], square)
    count = state["step"] = state["step"] + 1
    # The averages start at zero. Correcting two scalars for that saves two passes over the elements.
    root = _sqrt(1 - _power(beta2, count))
    size, floor = (_cast(x, grad.dtype) for x in (rate * root / (1 - _power(beta1, count)), epsilon * root))
    return weights - size * mean / (_sqrt(square) + floor)


def adamw(weights: Any, grad: Any, state: State, rate: Any, beta1: Any, beta2: Any, epsilon: Any, decay: Any) -> Any:
    return adam(weights * _cast(1 - rate * decay, grad.dtype), grad, state, rate, beta1, beta2, epsilon)


def rmsprop(weights: Any, grad: Any, state: State, rate: Any, rho: Any, epsilon: Any, momentum: Any) -> Any:
    spread = _average(state, "mean_square", grad * grad, rho)
    if "mean_grad" in state:
        mean = _average(state, "mean_grad", grad, rho)
        spread = spread - mean * mean
    change = _cast(rate, grad.dtype) * grad / _sqrt(spread + _cast(epsilon, grad.dtype))
    state["momentum"] = _cast(momentum, grad.dtype) * state["momentum"] + change
    return weights - state["momentum"]


def working_dtype(parameter: Tensor) -> DType:
    return FLOAT64 if parameter.dtype == FLOAT64 else FLOAT32


def _operand(x: Any) -> Any:
    value: Any = x._read()
    if is_tracing():
        return ops.detach(value)
    return value.array if places.state.is_simple else value


def _scalar(x: Any) -> Any:
    if isinstance(x, Tensor):
        return _cast(_operand(x.reshape([])), FLOAT64)
    return ops.cast(x.value, FLOAT64) if isinstance(x, Number) else x


def update(rule: Rule, parameter: Tensor, grad: Tensor, boxes: dict[str, Tensor], /, *settings: Any) -> None:
    """Apply a rule to a parameter and to the tensors of its state. Gradients must be disabled."""
    stored, dtype = _operand(parameter), working_dtype(parameter)
    state = {name: _operand(box) for name, box in boxes.items()}
    for name, part in (("gradient", _operand(grad)), *state.items()):
        if name != "step" and (part.shape != stored.shape or (name != "gradient" and part.dtype != dtype)):
            raise user_error(
                ValueError,
                f"a parameter is {stored.dtype}{list(stored.shape)}, but its {name} is {part.dtype}{list(part.shape)}; "
                "if the model has changed, make a new optimizer",
            )
    with np.errstate(all="ignore"):
        weights = _cast(stored, dtype)
        if "master_weight" in state:  # It stands only where the parameter has not been changed by someone else.
            rounded = _cast(state["master_weight"], stored.dtype)
            weights = _where((rounded <= stored) & (rounded >= stored), state["master_weight"], weights)
        weights = rule(weights, _cast(_operand(grad), dtype), state, *map(_scalar, settings))
        if "master_weight" in state:
            state["master_weight"] = weights
        written = [(parameter, _cast(weights, stored.dtype)), *((box, state[name]) for name, box in boxes.items())]
    for box, new in written:
        box._write(new if isinstance(new, Value) else EagerValue(new))
