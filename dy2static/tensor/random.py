"""Random tensors. The generator's state is two tensors, so a program threads it like any other state."""

from __future__ import annotations

import math
import operator
import secrets
from collections.abc import Sequence

import numpy as np

from dy2static.executor import places
from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.ops.random import WORDS_PER_COUNTER
from dy2static.ir.types import BFLOAT16, FLOAT32, FLOAT64, INT64, DType, dtype_kind, float_info

from ..core.eager.cuts import off_tape
from ..core.eager.values import EagerValue
from ..core.indexing import as_length, as_size
from ..core.precision import without_casting
from ..core.tracer import at_once
from .arguments import as_shape, fill_value
from .box import Tensor, read, wrap
from .creation import maker
from .devices import beside
from .dtypes import as_dtype
from .signatures import flexible
from .typing import DeviceLike, DTypeLike, Integer, Operand, Real, ShapeLike


class _GeneratorPart(Tensor):
    """A class of their own lets the debugging tools give one thread other values for these."""

    __slots__ = ()


_key, _counter = (_GeneratorPart._of(EagerValue(np.array(start, INT64))) for start in (secrets.randbits(63), 0))


def seed(seed: int) -> None:
    """Restart the random numbers. One seed gives the same ones eagerly and converted, on any executor."""
    with at_once():
        _restart(seed)


def _restart(key: int) -> None:
    _key._write(ops.as_index(as_size(key, "the seed")))
    _counter._write(ops.as_index(0))


def _check_device(device: DeviceLike | None) -> None:
    """One generator serves every device."""
    if device is not None:
        places.as_place(device)


def get_rng_state(device: DeviceLike | None = None) -> list[Tensor]:
    """The state of the random numbers, as a list of one tensor."""
    _check_device(device)
    with at_once():
        return [wrap(ops.concat([ops.reshape(part._read(), [1]) for part in (_key, _counter)], 0))]


def set_rng_state(state_list: Sequence[Tensor], device: DeviceLike | None = None) -> None:
    """Go back to a state that `get_rng_state` gave."""
    _check_device(device)
    with at_once():
        states = [read(state, "a state") for state in state_list]
        if [(state.shape, state.dtype) for state in states] != [((2,), INT64)]:
            raise user_error(ValueError, "expected the list that get_rng_state returns")
        for position, part in enumerate((_key, _counter)):
            number = as_size(wrap(ops.narrow(states[0], 0, position, 1)))
            part._write(ops.as_index(number))


def _words(count: Size) -> Value:
    shape, sizes = ops.split_sizes([count])
    words = ops.random_bits(_key._read(), _counter._read(), *sizes, shape=shape)
    _counter._write(_counter._read() + (count + (WORDS_PER_COUNTER - 1)) // WORDS_PER_COUNTER)
    return words


def unit_uniform(sizes: Sequence[Size], dtype: DType) -> Value:
    """Uniform on [0, 1), with as many random bits as the dtype can hold."""
    if dtype_kind(dtype) != "f":
        raise user_error(TypeError, f"expected a floating-point dtype, but got {dtype}")
    count, bits = ops.size_product(sizes), min(float_info(dtype).nmant + 1, 24)
    values = ops.cast(_words(count) & (2**bits - 1), dtype) * 2.0**-bits
    if dtype == FLOAT64:
        values = values + ops.cast(_words(count) & (2**29 - 1), dtype) * 2.0**-53
    return ops.reshape(values, sizes)


def _drawn_in(dtype: DType) -> DType:
    """bfloat16's 256 fractions are too few to shape another distribution from."""
    return FLOAT32 if dtype == BFLOAT16 else dtype


@maker(size="shape")
def rand(shape: ShapeLike, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """Uniform on [0, 1)."""
    return wrap(unit_uniform(as_shape(shape), as_dtype(dtype)))


@maker("pin_memory")
def uniform(
    shape: ShapeLike, dtype: DTypeLike = None, min: Real = 0, max: Real = 1.0, seed: int = 0, name: str | None = None
) -> Tensor:
    """Uniform on [min, max). A `seed` other than 0 fixes the numbers, and leaves the generator as it was."""
    wanted = as_dtype(dtype)
    if not seed:
        fractions = rand(shape, _drawn_in(wanted))
    else:
        before = get_rng_state()
        _restart(seed)
        fractions = rand(shape, _drawn_in(wanted))
        set_rng_state(before)
    low, high = (off_tape(fill_value(bound, FLOAT64)) for bound in (min, max))
    values = read(fractions) * ops.cast(high - low, fractions.dtype) + ops.cast(low, fractions.dtype)
    if values.dtype == wanted:
        return wrap(values)
    rounded = ops.cast(values, wanted)  # That may reach `max`.
    return wrap(ops.where(rounded.equals(ops.cast(high, wanted)), ops.cast(low, wanted), rounded))


@maker(size="shape")
def randn(shape: ShapeLike, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """Standard normal, by the Box-Muller transform."""
    sizes, wanted = as_shape(shape), as_dtype(dtype)
    radius, turn = (unit_uniform(sizes, _drawn_in(wanted)) for _ in range(2))
    return wrap(ops.cast(ops.sqrt(-2 * ops.log(1 - radius)) * ops.cos(turn * (2 * math.pi)), wanted))


@maker("pin_memory")
def standard_normal(shape: ShapeLike, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """The same as `randn`."""
    return randn(shape, dtype)


@maker("device", "requires_grad", "pin_memory", size="shape")
def normal(mean: Operand = 0.0, std: Operand = 1.0, shape: ShapeLike | None = None, name: str | None = None) -> Tensor:
    """Normal. `mean` and `std` may be tensors, which then give the shape."""
    with without_casting():
        if isinstance(spread := operator.add(mean, std), Tensor):
            return randn(spread.shape, spread.dtype) * std + mean
        if shape is None:
            raise user_error(TypeError, "`shape` is needed unless `mean` or `std` is a tensor")
        return randn(shape) * std + mean


def randint(
    low: Integer = 0,
    high: Integer | None = None,
    shape: ShapeLike = (1,),
    dtype: DTypeLike = None,
    name: str | None = None,
) -> Tensor:
    """Uniform integers in [low, high), or in [0, low) without `high`."""
    first, end = (as_size(bound, "a bound") for bound in ((0, low) if high is None else (low, high)))
    ops.require(first < end, ValueError, "low must be less than high, but got {} and {}", first, end)
    scaled = unit_uniform(as_shape(shape), FLOAT64) * ops.cast(ops.as_index(end - first), FLOAT64)
    return wrap(ops.cast(ops.cast(scaled, INT64) + first, INT64 if dtype is None else as_dtype(dtype)))


@maker()
def randperm(n: Integer, dtype: DTypeLike = "int64", name: str | None = None) -> Tensor:
    """0 to n - 1 in a random order."""
    order = ops.argsort(unit_uniform([as_length(n)], FLOAT64), axis=0, descending=False)
    return wrap(ops.cast(order, INT64 if dtype is None else as_dtype(dtype)))


def _require_all(holds: Value, message: str) -> None:
    ops.require(ops.reduce_min.over(holds), ValueError, message)


@flexible()
def bernoulli(x: Tensor, p: Operand | None = None, name: str | None = None) -> Tensor:
    """1 with the probabilities `x`, or `p` if it is given, else 0."""
    value = read(x)
    draws = unit_uniform(value.sizes, _drawn_in(value.dtype))
    chances = ops.cast(value, draws.dtype) if p is None else ops.broadcast_to(fill_value(p, draws.dtype), value.sizes)
    _require_all((chances >= 0) & (chances <= 1), "a probability must lie between 0 and 1")
    return wrap(ops.cast(draws < chances, value.dtype))


@flexible(out=True)
def multinomial(x: Tensor, num_samples: Integer = 1, replacement: bool = False, name: str | None = None) -> Tensor:
    """Positions drawn in proportion to the weights in a vector, or in each row of a matrix."""
    value, count = read(x), as_length(num_samples)
    if value.rank not in (1, 2) or dtype_kind(value.dtype) != "f":
        raise user_error(ValueError, f"expected a floating-point vector or matrix, but got {value.type}")
    weights, last = ops.cast(ops.detach(value), FLOAT64), value.rank - 1
    _require_all((weights >= 0) & (weights < math.inf), "the weights must be finite and not negative")
    possible = ops.reduce_sum.over(ops.cast(weights > 0, INT64), [last])
    _require_all(possible > 0, "the weights of a row cannot all be zero")
    if replacement or (isinstance(count, int) and count == 1):
        sums = ops.cumsum(weights, axis=last)
        total = ops.reduce_max.over(sums, [last], keepdim=True)
        return wrap(prim.count_below(sums, unit_uniform([*value.sizes[:-1], count], FLOAT64) * total, inclusive=True))
    _require_all(possible >= count, "without replacement, there must be a positive weight for every sample")
    # A race: each position arrives after an exponential wait whose rate is its weight.
    arrivals = ops.where(weights > 0, -ops.log1p(-unit_uniform(value.sizes, FLOAT64)) / weights, math.inf)
    return wrap(ops.narrow(ops.argsort(arrivals, axis=last, descending=False), last, 0, count))


def randint_like(
    x: Tensor, low: int = 0, high: int | None = None, dtype: DTypeLike = None, name: str | None = None
) -> Tensor:
    """`randint` in the shape and, by default, the dtype of `x`."""
    drawn = read(randint(low, high, wrap(read(x)).shape))
    return wrap(beside(ops.cast(drawn, x.dtype if dtype is None else as_dtype(dtype)), read(x)))
