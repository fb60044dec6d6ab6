"""Matrix products, and the patch ops that turn a convolution into one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TypeAlias

from .. import dims
from ..dims import Dim
from ..dispatch import Op
from ..types import Array, ArrayModule, TensorType
from .elementwise import broadcast_shapes, common_dtype
from .sizes import Pattern, fill_numbers, fill_shape

Pair: TypeAlias = tuple[int, int]


def _matmul_type(x: TensorType, y: TensorType) -> TensorType:
    if min(len(x.shape), len(y.shape)) < 2 or not dims.can_equal(x.shape[-1], y.shape[-2]):
        raise ValueError(f"shapes {list(x.shape)} and {list(y.shape)} cannot be multiplied")
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return TensorType((*batch, x.shape[-2], y.shape[-1]), common_dtype((x, y), "fiu"))


def patch_counts(image: tuple[Dim, ...], size: Pair, stride: Pair, padding: Pair, dilation: Pair) -> list[Dim]:
    counts = []
    for extent, k, s, p, d in zip(image, size, stride, padding, dilation, strict=True):
        count = dims.add(dims.floor_divide(dims.add(extent, 2 * p - d * (k - 1) - 1), s), 1)
        if not dims.can_equal(dims.minimum(count, 1), 1):
            raise ValueError(f"a {list(size)} window does not fit in an image of {list(image)}")
        counts.append(count)
    return counts


def _unfold_type(x: TensorType, *, size: Pair, stride: Pair, padding: Pair, dilation: Pair) -> TensorType:
    if len(x.shape) != 4:
        raise ValueError(f"expected [batch, channels, height, width], but got {list(x.shape)}")
    counts = patch_counts(x.shape[2:], size, stride, padding, dilation)
    return TensorType((*x.shape[:2], *size, *counts), common_dtype((x,), "f"))


def _taps(patches: tuple[int, ...], stride: Pair, dilation: Pair) -> Iterator[tuple[int, int, slice, slice]]:
    """Each position in the window, and the part of the padded image that it sweeps."""
    for i, j in itertools.product(range(patches[2]), range(patches[3])):
        rows, columns = (
            slice(tap * d, tap * d + (count - 1) * s + 1, s)
            for tap, count, s, d in zip((i, j), patches[4:], stride, dilation, strict=True)
        )
        yield i, j, rows, columns


def _unfold_kernel(xp: ArrayModule, x: Array, *, size: Pair, stride: Pair, padding: Pair, dilation: Pair) -> Array:
    padded = xp.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)])
    patches = xp.empty((*x.shape[:2], *size, *patch_counts(x.shape[2:], size, stride, padding, dilation)), x.dtype)
    for i, j, rows, columns in _taps(patches.shape, stride, dilation):
        patches[:, :, i, j] = padded[:, :, rows, columns]
    return patches


def _fold_type(
    patches: TensorType, *sizes: TensorType, shape: Pattern, stride: Pair, padding: Pair, dilation: Pair
) -> TensorType:
    return patches.with_shape((*patches.shape[:2], *fill_shape(shape, sizes)))


def _fold_kernel(
    xp: ArrayModule, patches: Array, *sizes: Array, shape: Pattern, stride: Pair, padding: Pair, dilation: Pair
) -> Array:
    (height, width), (top, left) = fill_numbers(shape, sizes), padding
    padded = xp.zeros((*patches.shape[:2], height + 2 * top, width + 2 * left), patches.dtype)
    for i, j, rows, columns in _taps(patches.shape, stride, dilation):
        padded[:, :, rows, columns] += patches[:, :, i, j]
    return padded[:, :, top : top + height, left : left + width]


# Operands have two axes or more; the leading ones broadcast.
matmul = Op("matmul", _matmul_type, lambda xp, x, y: xp.matmul(x, y), computes=True)
# [N, C, H, W] to [N, C, window height, window width, rows of patches, columns of patches].
unfold = Op("unfold", _unfold_type, _unfold_kernel, computes=True)
# The adjoint of `unfold`: adds each patch back into an image of the given height and width.
fold = Op("fold", _fold_type, _fold_kernel, computes=True, host_operands=slice(1, None))
