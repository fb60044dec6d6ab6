"""The arithmetic of each update, for one parameter.

A rule takes the weights, their gradient, the state, the learning rate and the settings, and returns
the new weights. It leaves the new state in `state`. The operands are values or, in eager
mode on the CPU, bare arrays, which spares each operation the cost of dispatch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from dy2static.executor import places
from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.types import FLOAT32, FLOAT64, DType

from ..core.eager.values import EagerValue
from ..core.number import Number
from ..core.tracer import is_tracing
from ..tensor.box import Tensor

X = TypeVar("X", Value, NDArray[np.floating[Any]])
Setting: TypeAlias = X | float
State: TypeAlias = dict[str, X]


def _cast(x: Any, dtype: DType) -> Any:
    """Python numbers stay as they are: they take the dtype of whatever they meet."""
    if isinstance(x, Value):
        return ops.cast(x, dtype)
    return x if type(x) in (bool, int, float) or x.dtype == dtype else x.astype(dtype)


def _sqrt(x: Any) -> Any:
    return ops.sqrt(x) if isinstance(x, Value) else np.sqrt(x)


def _maximum(x: X, y: X) -> Any:
    return ops.maximum(x, y) if isinstance(x, Value) else np.maximum(x, y)


def _where(condition: X, x: X, y: X) -> Any:
    return ops.where(condition, x, y) if isinstance(x, Value) else np.where(condition, x, y)


def _length(x: X) -> Any:
    return _sqrt(ops.reduce_sum.over(x * x) if isinstance(x, Value) else (x * x).sum())


def _power(base: Any, exponent: Any) -> Any:
    return (exponent.like(base) if isinstance(exponent, Value) else base) ** exponent


def sgd(weights: X, grad: X, state: State[X], rate: Setting[X]) -> X:
    change: X = _cast(rate, grad.dtype) * grad
    return weights - change


def momentum(weights: X, grad: X, state: State[X], rate: Setting[X], momentum: Setting[X], use_nesterov: bool) -> X:
    decay = _cast(momentum, grad.dtype)
    velocity = state["velocity"] = decay * state["velocity"] + grad
    return sgd(weights, grad + decay * velocity if use_nesterov else velocity, state, rate)


def _average(state: State[X], name: str, sample: X, decay: Setting[X]) -> X:
    state[name] = _cast(decay, sample.dtype) * state[name] + _cast(1 - decay, sample.dtype) * sample
    return state[name]


def adam(
    weights: X, grad: X, state: State[X], rate: Setting[X], beta1: Setting[X], beta2: Setting[X], epsilon: Setting[X]
) -> X:
    mean, square = _average(state, "moment1", grad, beta1), _average(state, "moment2", grad * grad, beta2)
    if "moment2_max" in state:
        square = state["moment2_max"] = _maximum(state["moment2_max"], square)
    count = state["step"] = state["step"] + 1
    # The averages start at zero. Correcting two scalars for that saves two passes over the elements.
    root = _sqrt(1 - _power(beta2, count))
    size, floor = (_cast(x, grad.dtype) for x in (rate * root / (1 - _power(beta1, count)), epsilon * root))
    change: X = size * mean / (_sqrt(square) + floor)
    return weights - change


def adamw(
    weights: X,
    grad: X,
    state: State[X],
    rate: Setting[X],
    beta1: Setting[X],
    beta2: Setting[X],
    epsilon: Setting[X],
    decay: Setting[X],
) -> X:
    return adam(weights * _cast(1 - rate * decay, grad.dtype), grad, state, rate, beta1, beta2, epsilon)


def rmsprop(
    weights: X, grad: X, state: State[X], rate: Setting[X], rho: Setting[X], epsilon: Setting[X], momentum: Setting[X]
) -> X:
    spread = _average(state, "mean_square", grad * grad, rho)
    if "mean_grad" in state:
        mean = _average(state, "mean_grad", grad, rho)
        spread = spread - mean * mean
    change = _cast(rate, grad.dtype) * grad / _sqrt(spread + _cast(epsilon, grad.dtype))
    state["momentum"] = _cast(momentum, grad.dtype) * state["momentum"] + change
    return weights - state["momentum"]


def adagrad(weights: X, grad: X, state: State[X], rate: Setting[X], epsilon: Setting[X]) -> X:
    total = state["moment"] = state["moment"] + grad * grad
    return sgd(weights, grad / (_sqrt(total) + _cast(epsilon, grad.dtype)), state, rate)


def adadelta(weights: X, grad: X, state: State[X], rate: Setting[X], rho: Setting[X], epsilon: Setting[X]) -> X:
    floor, square = _cast(epsilon, grad.dtype), _average(state, "_avg_squared_grad", grad * grad, rho)
    change: X = _sqrt((state["_avg_squared_update"] + floor) / (square + floor)) * grad
    _average(state, "_avg_squared_update", change * change, rho)
    return sgd(weights, change, state, rate)


def adamax(
    weights: X, grad: X, state: State[X], rate: Setting[X], beta1: Setting[X], beta2: Setting[X], epsilon: Setting[X]
) -> X:
    mean = _average(state, "moment", grad, beta1)
    faded = _cast(beta2, grad.dtype) * state["inf_norm"] + _cast(epsilon, grad.dtype)
    peak = state["inf_norm"] = _maximum(_maximum(grad, -grad), faded)
    count = state["step"] = state["step"] + 1
    return sgd(weights, mean / peak, state, rate / (1 - _power(beta1, count)))


def lamb(
    weights: X,
    grad: X,
    state: State[X],
    rate: Setting[X],
    beta1: Setting[X],
    beta2: Setting[X],
    epsilon: Setting[X],
    decay: Setting[X],
) -> X:
    direction = _cast(decay, grad.dtype) * weights - adam(0 * weights, grad, state, 1.0, beta1, beta2, epsilon)
    size, length = _length(weights), _length(direction)
    return sgd(weights, _where((size > 0) & (length > 0), size / length * direction, direction), state, rate)


def working_dtype(parameter: Tensor) -> DType:
    return FLOAT64 if parameter.dtype == FLOAT64 else FLOAT32


def _operand(x: Tensor) -> Any:
    value: Any = x._read()
    if is_tracing():
        return ops.detach(value)
    return value.array if places.state.is_simple else value


def _scalar(x: Tensor | Number | float) -> Any:
    if isinstance(x, Tensor):
        return _cast(_operand(x.reshape([])), FLOAT64)
    return ops.cast(x.value, FLOAT64) if isinstance(x, Number) else x


def update(
    rule: Callable[..., Any], parameter: Tensor, grad: Tensor, boxes: dict[str, Tensor], /, *settings: Any
) -> None:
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
        if "master_weight" in state:  # It is valid only where nothing else has written the parameter.
            rounded = _cast(state["master_weight"], stored.dtype)
            weights = _where((rounded <= stored) & (rounded >= stored), state["master_weight"], weights)
        weights = rule(weights, _cast(_operand(grad), dtype), state, *map(_scalar, settings))
        if "master_weight" in state:
            state["master_weight"] = weights
        written = [(parameter, _cast(weights, stored.dtype)), *((box, state[name]) for name, box in boxes.items())]
    for box, new in written:
        box._write(new if isinstance(new, Value) else EagerValue(new))
