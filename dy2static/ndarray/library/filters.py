"""The filters of `scipy.ndimage`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.arranging import flat
from dy2static.ir.lib.library import like, linear_call
from dy2static.ir.types import FLOAT64, INT64, Array

from ..box import NDArray, made
from ..operands import axes_of, axis_of, known_value, listed
from ..registry import FUNCTIONS, real_function
from ..typing import ArrayLike
from .arguments import Arguments
from .calling import NoDerivative, boxed, called, in_doubt, value, wraps
from .signals import convolved, extended, flipped

_HOME = "scipy.ndimage"
Options = dict[str, Any]


def _for_each(setting: Any, axes: Sequence[int]) -> list[Any]:
    """A setting is one for all the axes, or has one for each."""
    given = listed(setting)
    return given if len(given) == len(axes) else given * len(axes)


def _known(options: Options, *traced: str) -> Options:
    known = {
        key: known_value(each)
        for key, each in options.items()
        if key not in (*traced, "input", "output", "cval", "kwargs")
    }
    return known | {key: known_value(each) for key, each in options.get("kwargs", {}).items()}


def _with_weights(name: str) -> None:
    @wraps(f"{_HOME}.{name}", by="input weights cval")
    def formula(input: ArrayLike, weights: ArrayLike, cval: ArrayLike, options: Options) -> Value:
        x, kernel, settings = value(input, weights), value(weights, input), _known(options, "weights")
        axes = [axis_of(settings["axis"], x.rank)] if name.endswith("1d") else axes_of(settings.get("axes"), x.rank)
        if axes != sorted(axes):
            raise NoDerivative("`axes` that are not in order")
        kernel = ops.unsqueeze(kernel, [axis for axis in range(x.rank) if axis not in axes])
        for axis, origin in zip(axes, _for_each(settings["origin"], axes), strict=True):
            centre = kernel.size(axis) // 2 + origin
            sides = centre, kernel.size(axis) - 1 - centre
            x = extended(
                x, axis, *(sides if "correlate" in name else sides[::-1]), settings["mode"], value(cval, input, weights)
            )
        return convolved(x, flipped(ops.conj(kernel), axes) if "correlate" in name else kernel, axes, is_full=False)


for _name in ("correlate", "convolve", "correlate1d", "convolve1d"):
    _with_weights(_name)


def _gaussian_reach(settings: Options, axes: Sequence[int]) -> list[int]:
    pairs = zip(_for_each(settings["sigma"], axes), _for_each(settings.get("radius"), axes), strict=True)
    return [int(settings.get("truncate", 4.0) * sigma + 0.5) if radius is None else radius for sigma, radius in pairs]


def _linear(name: str, reach: Callable[[Options, Sequence[int]], Sequence[int]], x: Value, settings: Options) -> Value:
    """On an input that is padded beyond its reach, a filter is a convolution: its adjoint is itself, mirrored."""
    axes = [axis_of(settings["axis"], x.rank)] if name.endswith("1d") else axes_of(settings.get("axes"), x.rank)
    sizes, starts = x.sizes, [0] * x.rank
    for axis, margin, mode in zip(axes, reach(settings, axes), _for_each(settings["mode"], axes), strict=True):
        x, starts[axis] = extended(x, axis, margin, margin, mode), margin

    def function(array: Array) -> Array:
        return real_function(f"{_HOME}.{name}")(array, **settings | {"mode": "constant"})

    filtered = linear_call(f"{_HOME}.{name}", x, function, lambda array: np.flip(function(np.flip(array))), like(x))
    return ops.window(filtered, starts, sizes)


_REACHES: dict[str, Callable[[Options, Sequence[int]], Sequence[int]]] = {
    **dict.fromkeys(("gaussian_filter", "gaussian_filter1d", "gaussian_laplace"), _gaussian_reach),
    **dict.fromkeys(("uniform_filter", "uniform_filter1d"), lambda settings, axes: _for_each(settings["size"], axes)),
    **dict.fromkeys(("sobel", "prewitt", "laplace"), lambda settings, axes: [1] * len(axes)),
}
for _name, _reach in _REACHES.items():
    wraps(f"{_HOME}.{_name}", by="input")(
        functools.partial(
            lambda name, reach, input, options: _linear(name, reach, value(input), _known(options)), _name, _reach
        )
    )


@wraps(f"{_HOME}.gaussian_gradient_magnitude", by="input")
def _gradient_magnitude(input: NDArray, cval: ArrayLike, options: Options) -> Any:
    settings = _known(options)
    axes = axes_of(settings.get("axes"), value(input).rank)
    if len(set(listed(settings["mode"]))) > 1:
        raise NoDerivative("several modes")
    orders = [[int(axis == other) for other in axes] for axis in axes]
    slopes = [
        FUNCTIONS[f"{_HOME}.gaussian_filter"](made(value(input)), order=each, cval=cval, **settings) for each in orders
    ]
    return functools.reduce(FUNCTIONS["hypot"], slopes, 0.0)


def _selecting(name: str) -> None:
    @wraps(f"{_HOME}.{name}", by="input cval")
    def formula(found: NDArray, input: ArrayLike, cval: ArrayLike, options: Options) -> NDArray:
        """The same filter, on the ranks of the elements, says which each result is."""
        x = value(input)
        every = ops.concat([flat(x), flat(value(cval))], 0)
        order = ops.argsort(every, axis=0, descending=False)
        ranks = ops.cast(ops.argsort(order, axis=0, descending=False), FLOAT64)
        count = ops.size_product(x.sizes)
        given = {key: each for key, each in options.items() if key != "output"}
        given |= {
            "input": made(ops.reshape(ops.narrow(ranks, 0, 0, count), x.sizes)),
            "cval": boxed(ops.reshape(ops.narrow(ranks, 0, count, 1), [])),
        }
        chosen = called(f"{_HOME}.{name}", real_function(f"{_HOME}.{name}"), Arguments([], given))
        picked = ops.take(every, ops.take(order, ops.cast(chosen._read(), INT64), axis=0), axis=0)
        return in_doubt(made(picked), every, ops.reduce_max.over(picked.differs(value(found))))  # A NaN has no rank.


for _name in ("median", "rank", "percentile", "minimum", "maximum"):
    _selecting(f"{_name}_filter")
for _name in ("minimum", "maximum"):
    _selecting(f"{_name}_filter1d")
