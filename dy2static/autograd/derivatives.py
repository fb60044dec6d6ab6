"""Whole matrices of derivatives, one `grad` per row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from dy2static.ir.errors import user_error

from ..core.number import Number
from ..runtime.control.branches import on_each_path
from ..runtime.evaluation import prelude
from ..tensor.box import Tensor, read
from ..tensor.creation import zeros_like
from ..tensor.manipulation import stack
from .gradients import grad

Matrices: TypeAlias = "Tensor | tuple[Matrices, ...]"


def _gradient(y: Tensor, x: Tensor) -> Tensor:
    (found,) = grad(y, x, create_graph=True, allow_unused=True)
    filled: Tensor = on_each_path(lambda each: zeros_like(x) if each is None else each, found)
    return filled


def jacobian(ys: Tensor | Sequence[Tensor], xs: Tensor | Sequence[Tensor], batch_axis: int | None = None) -> Matrices:
    """d ys[i] / d xs[j] of the flattened tensors, as a differentiable matrix; tuples of them for sequences.

    With `batch_axis=0`, samples are taken to be independent, and there is one matrix per sample.
    """
    if batch_axis not in (None, 0):
        raise user_error(ValueError, f"batch_axis must be None or 0, but got {batch_axis}")
    if isinstance(ys, Sequence):
        return tuple(jacobian(y, xs, batch_axis) for y in ys)
    if isinstance(xs, Sequence):
        return tuple(jacobian(ys, x, batch_axis) for x in xs)
    read(ys, "ys"), read(xs, "xs")
    leading = [] if batch_axis is None else [ys.shape[0]]
    flat = ys.reshape([*leading, -1])
    count = flat.shape[-1]

    def row(position: int | Number) -> Any:
        return _gradient(flat[..., position], xs).reshape([*leading, -1])

    rows = [*map(row, range(count))] if isinstance(count, int) else prelude("tabulate")(row, count)
    return stack(rows, axis=-2)


def hessian(ys: Tensor, xs: Tensor | Sequence[Tensor], batch_axis: int | None = None) -> Matrices:
    """The second derivatives of one number, or of one number per sample with `batch_axis=0`."""
    if any(size != 1 for size in read(ys, "ys").shape[batch_axis is not None :]):
        raise user_error(ValueError, f"a Hessian needs one number per sample, but got shape {list(read(ys).shape)}")
    gradients = tuple(_gradient(ys, x) for x in xs) if isinstance(xs, Sequence) else _gradient(ys, xs)
    return jacobian(gradients, xs, batch_axis)
