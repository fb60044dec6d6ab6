"""Fourier, cosine and sine transforms, by the routines of `numpy.fft` or `scipy.fft`. Each is linear."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import ops
from ..dispatch import Size, Value
from ..errors import ConversionError, user_error
from ..ops.layout import with_symbol
from ..types import Array, complex_dtype, real_dtype
from .library import linear_call

# The adjoint of a transform is its inverse, scaled as the transform itself is.
_OPPOSITE = {"backward": "forward", "forward": "backward", "ortho": "ortho"}
# The ends of the operand and of the result that `orthogonalize` scales, for each type of transform.
_ENDS: dict[tuple[str, int], tuple[list[int], list[int]]] = {
    ("dct", 1): ([0, -1], [0, -1]), ("dct", 2): ([], [0]), ("dct", 3): ([0], []),
    ("dst", 2): ([], [-1]), ("dst", 3): ([-1], []),
}  # fmt: skip


def resized(x: Value, axis: int, length: Size) -> Value:
    """Cut short, or padded with zeros."""
    if ops.same_size(x.size(axis), length) is True:
        return x
    kept = ops.narrow(x, axis, 0, with_symbol(ops.smaller(x.size(axis), length)))
    if ops.same_size(kept.size(axis), length) is True:
        return kept
    sizes = [length if each == axis else size for each, size in enumerate(x.sizes)]
    return ops.update_slice(ops.full(sizes, 0, x.dtype), kept, [0] * x.rank)


def _scaled_along(x: Array, axis: int, weights: Array) -> Array:
    return x * np.asarray(weights.astype(x.real.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis)), like=x)


def _multiplicities(length: int) -> Array:
    """How often each frequency that a real transform keeps occurs in the whole spectrum."""
    frequencies = np.arange(length // 2 + 1)
    return np.where((frequencies == 0) | (2 * frequencies == length), 1.0, 2.0)


@dataclass
class Transform:
    """A transform along `axes`. Where `lengths` has None, the operand's size decides."""

    module: str
    name: str  # The public function's, for messages.
    axes: Sequence[int]
    lengths: Sequence[Size | None]
    norm: str | None
    workers: int | None = None

    def __post_init__(self) -> None:
        if (self.norm or "backward") not in _OPPOSITE:
            raise user_error(
                ValueError, f'Invalid norm value {self.norm!r}; should be "backward", "ortho" or "forward".'
            )

    def _run(self, function: str, x: Array, is_opposite: bool, **options: object) -> Array:
        norm = _OPPOSITE[self.norm or "backward"] if is_opposite else self.norm
        options |= {"workers": self.workers} if self.workers else {}
        return getattr(importlib.import_module(self.module), function)(x, axes=tuple(self.axes), norm=norm, **options)

    def _fitted(self, x: Value, lengths: Sequence[Size | None]) -> Value:
        for axis, length in zip(self.axes, lengths, strict=True):
            length = x.size(axis) if length is None else with_symbol(length)
            ops.require(length > 0, ValueError, "Invalid number of FFT data points ({}) specified.", length)
            x = resized(x, axis, length)
        return x

    def of_complex(self, x: Value, is_inverse: bool) -> Value:
        x, (own, other) = self._fitted(x, self.lengths), ("ifftn", "fftn") if is_inverse else ("fftn", "ifftn")
        result = x.sizes, complex_dtype(x.dtype)
        return linear_call(
            self.name, x, lambda a: self._run(own, a, False), lambda a: self._run(other, a, True), result
        )

    def _to_real(self, z: Array, length: Array, is_opposite: bool) -> Array:
        return self._run("irfftn", z, is_opposite, s=[*(z.shape[axis] for axis in self.axes[:-1]), int(length)])

    def of_real(self, x: Value, is_hermitian: bool = False) -> Value:
        """`rfftn`, or `ihfftn`."""
        x, last = self._fitted(x, self.lengths), self.axes[-1]

        def adjoint(z: Array, length: Array) -> Array:
            return self._to_real(_scaled_along(z, last, 1 / _multiplicities(int(length))), length, not is_hermitian)

        sizes = [size // 2 + 1 if axis == last else size for axis, size in enumerate(x.sizes)]
        result, length = (sizes, complex_dtype(x.dtype)), ops.as_index(x.size(last))
        found = linear_call(self.name, x, lambda a, _: self._run("rfftn", a, is_hermitian), adjoint, result, [length])
        return ops.conj(found) if is_hermitian else found

    def to_real(self, z: Value, is_hermitian: bool = False) -> Value:
        """`irfftn`, or `hfftn`."""
        last = self.axes[-1]
        length = with_symbol(2 * (z.size(last) - 1) if self.lengths[-1] is None else self.lengths[-1])
        ops.require(length > 0, ValueError, "Invalid number of FFT data points ({}) specified.", length)
        z = self._fitted(ops.conj(z) if is_hermitian else z, [*self.lengths[:-1], length // 2 + 1])

        def adjoint(x: Array, length: Array) -> Array:
            return _scaled_along(self._run("rfftn", x, not is_hermitian), last, _multiplicities(int(length)))

        result = [length if axis == last else size for axis, size in enumerate(z.sizes)], real_dtype(z.dtype)
        return linear_call(
            self.name, z, lambda a, n: self._to_real(a, n, is_hermitian), adjoint, result, [ops.as_index(length)]
        )

    def trigonometric(self, x: Value, kind: str, number: int, is_inverse: bool, orthogonalize: bool | None) -> Value:
        """The "dct" or the "dst" of that type."""
        if number not in (1, 2, 3, 4):
            raise user_error(ValueError, f"invalid {kind.upper()} type")
        x, (own, other) = self._fitted(x, self.lengths), (f"i{kind}n", f"{kind}n")[:: 1 if is_inverse else -1]
        is_orthogonal = self.norm == "ortho" if orthogonalize is None else orthogonalize
        if ops.is_complex(x) and is_orthogonal != (self.norm == "ortho"):  # Some releases of SciPy ignore it then.
            raise ConversionError(f"`{self.name}` of complex numbers, with `orthogonalize`, is not supported.")
        ends = _ENDS.get((kind, {2: 3, 3: 2}.get(number, number) if is_inverse else number))
        for axis in self.axes if (kind, number) == ("dct", 1) else ():
            ops.require(x.size(axis) > 1, RuntimeError, "zero-length FFT requested")

        def with_ends_scaled(a: Array, side: int, factor: float) -> Array:
            for axis in self.axes if ends and not is_orthogonal else ():
                assert ends is not None
                weights = np.ones(a.shape[axis])
                weights[ends[side]] = factor
                a = _scaled_along(a, axis, weights)
            return a

        def adjoint(a: Array) -> Array:
            if a.dtype.kind == "c":
                return adjoint(a.real) + 1j * adjoint(a.imag)
            turned = self._run(other, with_ends_scaled(a, 1, math.sqrt(2)), True, type=number, orthogonalize=True)
            return with_ends_scaled(turned, 0, math.sqrt(0.5))

        def function(a: Array) -> Array:
            return self._run(own, a, False, type=number, orthogonalize=is_orthogonal)

        return linear_call(self.name, x, function, adjoint, (x.sizes, x.dtype))


def frequencies(count: Size, is_real: bool) -> Value:
    """In cycles per window, as integers."""
    if is_real:
        return ops.arange(with_symbol(count // 2 + 1))
    every = ops.arange(with_symbol(count))
    return ops.where(every < (count + 1) // 2, every, every - count)
