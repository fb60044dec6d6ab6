"""Linear maps, lookups, dropout and convolution."""

from __future__ import annotations

import operator
from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.errors import user_error
from dy2static.ir.types import FLOAT32

from ...tensor.arguments import as_axes, as_length
from ...tensor.box import Tensor, read, wrap
from ...tensor.dtypes import get_default
from ...tensor.linalg import matmul
from ...tensor.random import unit_uniform
from .activations import floating


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Tensor:
    """x @ weight + bias, for a weight of shape [inputs, outputs]."""
    product = matmul(x, weight)
    return product if bias is None else product + bias


def embedding(x: Tensor, weight: Tensor, padding_idx: int | None = None, *, name: str | None = None) -> Tensor:
    """The rows of `weight` at the indices `x`. The row `padding_idx` reads as zeros and gets no gradient."""
    index, table = read(x), read(weight, "weight")
    if table.rank != 2:
        raise user_error(ValueError, f"the weight must be a matrix, but has shape {list(table.shape)}")
    rows = prim.embedding(index, table)
    if padding_idx is None:
        return wrap(rows)
    padding = ops.cast(ops.checked_index(ops.as_index(padding_idx), table.size(0)), index.dtype)
    return wrap(ops.where(ops.unsqueeze(index.equals(padding), [index.rank]), 0, rows))


def one_hot(x: Tensor, num_classes: Any, name: str | None = None) -> Tensor:
    """A new last axis that is 1 at each index and 0 elsewhere."""
    index, classes = read(x), as_length(num_classes)
    column = ops.unsqueeze(ops.checked_index(index, classes, wrap=False), [index.rank])
    return wrap(ops.cast(column.equals(ops.arange(classes)), get_default()))


def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: Any = None,
    training: bool = True,
    *,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """Zero each element with probability `p`. With `axis`, one draw serves all the other axes."""
    value, p = floating(x), float(p)
    if not 0 <= p <= 1 or mode not in ("upscale_in_train", "downscale_in_infer"):
        raise user_error(
            ValueError,
            f"p must lie in [0, 1] and mode be upscale_in_train or downscale_in_infer, but got {p} and {mode}",
        )
    upscales = mode == "upscale_in_train"
    if not training or p == 0:
        return wrap(ops.identity(value) if upscales else value * (1 - p))
    axes = as_axes(axis, value.rank)
    keep = unit_uniform([size if i in axes else 1 for i, size in enumerate(value.sizes)], FLOAT32) >= p
    return wrap(prim.dropout(value, keep, scale=1 / (1 - p) if upscales and p < 1 else 1.0))


def pair(given: Any, name: str, least: int) -> tuple[int, int]:
    entries = given if isinstance(given, (list, tuple)) else [given, given]
    if len(entries) != 2 or any(isinstance(entry, str) or operator.index(entry) < least for entry in entries):
        raise user_error(ValueError, f"`{name}` must be one or two integers of at least {least}, but got {given!r}")
    return int(entries[0]), int(entries[1])


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Convolve images [N, C, H, W] with filters [outputs, C / groups, height, width]."""
    image, filters = floating(x), floating(weight, "weight")
    if data_format != "NCHW":
        raise user_error(ValueError, f"only the NCHW format is supported, but got {data_format}")
    if image.rank != 4 or filters.rank != 4 or groups < 1:
        raise user_error(
            ValueError, f"cannot convolve shapes {list(image.shape)} and {list(filters.shape)} in {groups} groups"
        )
    channels = image.size(1), filters.size(1) * groups
    ops.require(ops.same_size(*channels), ValueError, "the input has {} channels, but the weight expects {}", *channels)
    ops.require(
        ops.same_size(filters.size(0) % groups, 0), ValueError, "the filters do not divide into {} groups", groups
    )
    geometry = {
        "stride": pair(stride, "stride", 1),
        "padding": pair(padding, "padding", 0),
        "dilation": pair(dilation, "dilation", 1),
    }
    result = prim.conv2d(image, filters, groups=groups, **geometry)
    return wrap(result if bias is None else result + ops.reshape(read(bias, "bias"), [filters.size(0), 1, 1]))
