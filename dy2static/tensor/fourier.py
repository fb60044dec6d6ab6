"""Fourier transforms of tensors, by NumPy's routines."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib import fourier
from dy2static.ir.types import FLOAT64, compute_dtype, dtype_kind

from ..core.indexing import as_size
from ..core.number import python_size
from .arguments import as_axis, as_list, fill_value
from .box import Tensor, read, wrap
from .dtypes import as_dtype, get_default
from .rearranging import roll
from .signatures import named
from .typing import Axes, DTypeLike, Integer, Operand, ShapeLike

_FAMILIES = {
    "fft": "The discrete Fourier transform",
    "ifft": "The inverse Fourier transform",
    "rfft": "The Fourier transform of real data, without the negative frequencies,",
    "irfft": "The inverse of `rfft`",
    "hfft": "The real Fourier transform of half a Hermitian signal",
    "ihfft": "The inverse of `hfft`",
}


def _transformed(name: str, x: Tensor, sizes: ShapeLike | None, axes: Axes, norm: str) -> Tensor:
    value, family = read(x), name.rstrip("2n")
    value = ops.cast(value, compute_dtype(value.dtype if dtype_kind(value.dtype) in "fc" else get_default()))
    lengths: Sequence[Size | None] | None = None if sizes is None else [as_size(each) for each in as_list(sizes)]
    listed = range(-len(lengths) if lengths else -value.rank, 0) if axes is None else as_list(axes)
    chosen = [as_axis(axis, value.rank) for axis in listed]
    if not value.rank or not chosen or len(set(chosen)) < len(chosen) or len(lengths or chosen) != len(chosen):
        raise user_error(ValueError, f"expected distinct axes of a tensor, and a size for each, but got {chosen}")
    transform = fourier.Transform("numpy.fft", f"fft.{name}", chosen, lengths or [None] * len(chosen), norm)
    if family in ("fft", "ifft"):
        return wrap(transform.of_complex(value, is_inverse=family == "ifft"))
    if family in ("irfft", "hfft"):
        return wrap(transform.to_real(value, is_hermitian=family == "hfft"))
    if ops.is_complex(value):
        raise user_error(TypeError, f"expected real data, but got {value.dtype}")
    return wrap(transform.of_real(value, is_hermitian=family == "ihfft"))


def _family(family: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor], Callable[..., Tensor]]:
    def along_one(
        x: Tensor, n: Integer | None = None, axis: int = -1, norm: str = "backward", name: str | None = None
    ) -> Tensor:
        return _transformed(family, x, None if n is None else [n], [axis], norm)

    def along_two(
        x: Tensor, s: ShapeLike | None = None, axes: Axes = (-2, -1), norm: str = "backward", name: str | None = None
    ) -> Tensor:
        return _transformed(f"{family}2", x, s, axes, norm)

    def along_any(
        x: Tensor, s: ShapeLike | None = None, axes: Axes = None, norm: str = "backward", name: str | None = None
    ) -> Tensor:
        return _transformed(f"{family}n", x, s, axes, norm)

    return (
        named(along_one, family, f"{_FAMILIES[family]} along an axis."),
        named(along_two, f"{family}2", f"`{family}` along two axes."),
        named(along_any, f"{family}n", f"`{family}` along several axes, by default all."),
    )


fft, fft2, fftn = _family("fft")
ifft, ifft2, ifftn = _family("ifft")
rfft, rfft2, rfftn = _family("rfft")
irfft, irfft2, irfftn = _family("irfft")
hfft, hfft2, hfftn = _family("hfft")
ihfft, ihfft2, ihfftn = _family("ihfft")


def _frequencies(n: Integer, d: Operand, dtype: DTypeLike, is_real: bool) -> Tensor:
    cycles: Value = ops.cast(fourier.frequencies(count := as_size(n), is_real), FLOAT64)
    return wrap(ops.cast(cycles / (fill_value(d, FLOAT64) * fill_value(python_size(count), FLOAT64)), as_dtype(dtype)))


def fftfreq(n: Integer, d: Operand = 1.0, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """The frequencies of `fft`, for `n` samples that lie `d` apart."""
    return _frequencies(n, d, dtype, is_real=False)


def rfftfreq(n: Integer, d: Operand = 1.0, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """The frequencies of `rfft`."""
    return _frequencies(n, d, dtype, is_real=True)


def _shifted(x: Tensor, axes: Axes, sign: int) -> Tensor:
    chosen = list(range(read(x).rank)) if axes is None else as_list(axes)
    return roll(x, [sign * (x.shape[axis] // 2) for axis in chosen], chosen)


def fftshift(x: Tensor, axes: Axes = None, name: str | None = None) -> Tensor:
    """With the zero frequency in the middle."""
    return _shifted(x, axes, 1)


def ifftshift(x: Tensor, axes: Axes = None, name: str | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)
