"""`numpy.fft` and `scipy.fft`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib import fourier
from dy2static.ir.lib.library import like, linear_call
from dy2static.ir.types import FLOAT16, FLOAT32

from ...core.indexing import as_size
from ...core.number import python_size
from ..box import NDArray, made, with_unknown_strides
from ..dtypes import inexact
from ..joining import roll
from ..operands import array_of, axis_of, known_value, listed, unsupported
from ..registry import converts, implements, real_function, routine
from ..typing import ArrayLike, Axes, Integer, Operand
from .calling import bound_arguments, value, wraps


def _axes_and_lengths(rank: int, given: dict[str, Any], is_scipy: bool) -> tuple[list[int], list[Size | None]]:
    is_single = "axis" in given
    axes, sizes = (
        ([given["axis"]], None if given["n"] is None else [given["n"]]) if is_single else (given["axes"], given["s"])
    )
    if axes is None:
        axes = range(rank) if sizes is None else range(-len(listed(sizes)), 0)
    axes, sizes = listed(known_value(axes)), None if sizes is None else listed(sizes)
    if not all(-rank <= axis < rank for axis in axes):
        raise user_error(ValueError if is_scipy and not is_single else IndexError, "an axis is out of range")
    if sizes is not None and len(sizes) != len(axes):
        raise user_error(ValueError, "Shape and axes have different lengths.")
    axes = [axis_of(axis, rank) for axis in axes]
    if not axes or len(set(axes)) < len(axes) or any(size is None for size in sizes or ()):
        raise unsupported("A transform along no axis, or twice along one,")
    lengths: list[Size | None] = [None] * len(axes) if sizes is None else [as_size(size) for size in sizes]
    return axes, lengths


def _transform(module: str, function: str, /, *args: Any, **kwargs: Any) -> NDArray:
    name, is_scipy = f"{module}.{function}", module == "scipy.fft"
    (bound := bound_arguments(name, args, kwargs)).apply_defaults()
    given = bound.arguments
    x, family = array_of(bound.args[0]), function.rstrip("2n")
    if given.get("plan") is not None or (x.dtype == FLOAT16 and not is_scipy):
        raise unsupported(f"This call of `{name}`")
    operand = x._as(FLOAT32 if x.dtype == FLOAT16 else inexact(x.dtype))
    axes, lengths = _axes_and_lengths(x.ndim, given, is_scipy)
    if "axes" in given:  # There -1 stands for the whole axis.
        lengths = [
            operand.size(axis) if isinstance(n, int) and n == -1 else n for axis, n in zip(axes, lengths, strict=True)
        ]
    transform = fourier.Transform(module, name, axes, lengths, given["norm"], known_value(given.get("workers")))
    if family in ("rfft", "ihfft") and ops.is_complex(operand):
        raise user_error(TypeError, "x must be a real sequence")
    if family in ("fft", "ifft"):
        found = transform.of_complex(operand, is_inverse=family == "ifft")
    elif family in ("rfft", "ihfft"):
        found = transform.of_real(operand, is_hermitian=family == "ihfft")
    elif family in ("irfft", "hfft"):
        found = transform.to_real(operand, is_hermitian=family == "hfft")
    else:
        number, orthogonalize = known_value([given["type"], given["orthogonalize"]])
        found = transform.trigonometric(operand, family[-3:], number, family[0] == "i", orthogonalize)
    return with_unknown_strides(made(found))


for _module, _functions in (
    (
        "numpy.fft",
        ["hfft", "ihfft", *(name + end for name in ("fft", "ifft", "rfft", "irfft") for end in ("", "2", "n"))],
    ),
    ("scipy.fft", [name + end for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for end in ("", "2", "n")]),
    ("scipy.fft", [name + end for name in ("dct", "idct", "dst", "idst") for end in ("", "n")]),
):
    for _function in _functions:
        routine(f"{_module}.{_function}")(functools.partial(_transform, _module, _function))


def _frequencies(is_real: bool) -> Callable[..., NDArray]:
    def frequencies(n: Integer, d: Operand = 1.0) -> NDArray:
        count = as_size(n)
        return array_of(made(fourier.frequencies(count, is_real)) * (1.0 / (python_size(count) * d)))

    return frequencies


def _shift(sign: int) -> Callable[..., NDArray]:
    def shift(x: ArrayLike, axes: Axes = None) -> NDArray:
        array = array_of(x)
        chosen = list(range(array.ndim)) if axes is None else listed(known_value(axes))
        return roll(array, [sign * (array.shape[axis] // 2) for axis in chosen], chosen)

    return shift


for _module in ("fft", "scipy.fft"):
    implements(f"{_module}.fftfreq")(_frequencies(is_real=False))
    implements(f"{_module}.rfftfreq")(_frequencies(is_real=True))
    implements(f"{_module}.fftshift")(_shift(1))
    implements(f"{_module}.ifftshift")(_shift(-1))


def _hankel(name: str) -> Callable[..., Value]:
    def formula(options: dict[str, Any]) -> Value:
        """Its matrix is symmetric."""
        a, *settings = (value(each) for each in options.values())

        def function(x: np.ndarray, *numbers: np.ndarray) -> Any:
            return real_function(name)(x, *map(np.ndarray.item, numbers))

        return linear_call(name, a, function, function, like(a), settings)

    return formula


wraps("scipy.fft.fht", by="a")(_hankel("scipy.fft.fht"))
wraps("scipy.fft.ifht", by="A")(_hankel("scipy.fft.ifht"))
converts("numpy.unwrap", "numpy.real_if_close")
