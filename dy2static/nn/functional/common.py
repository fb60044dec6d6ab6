"""Linear maps, lookups and dropout."""

from __future__ import annotations

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import user_error
from dy2static.ir.types import FLOAT32, INT64

from ...core.indexing import as_length
from ...tensor.arguments import as_axes
from ...tensor.box import Tensor, read, wrap
from ...tensor.dtypes import as_dtype, get_default
from ...tensor.linalg import einsum, matmul
from ...tensor.norms import vector_norm
from ...tensor.random import unit_uniform
from ...tensor.typing import Axes, DTypeLike, Integer
from .arguments import Layout, choice, floating, written_to

__all__ = ["bilinear", "dropout", "dropout2d", "embedding", "linear", "one_hot", "sequence_mask"]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Tensor:
    """x @ weight + bias, for a weight of shape [inputs, outputs]."""
    product = matmul(x, weight)
    return product if bias is None else product + bias


def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Tensor:
    """x1 @ weight[k] @ x2 + bias[k], for each pair of rows and each output k."""
    product = einsum("ni,kij,nj->nk", x1, weight, x2)
    return product if bias is None else product + bias


def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Tensor:
    """The rows of `weight` at the indices `x`. The row `padding_idx` reads as zeros and gets no gradient.

    `max_norm` first shrinks, in `weight` itself, each row that is read and whose `norm_type`-norm exceeds it.
    `scale_grad_by_freq` divides a row's gradient by the number of times that it is read.
    `sparse` is a hint on how to store the gradient, which is always dense.
    """
    index, table = read(x), read(weight, "weight")
    if table.rank != 2:
        raise user_error(ValueError, f"the weight must be a matrix, but has shape {list(table.shape)}")
    if max_norm:
        with setting(grad_enabled, False):
            norms = vector_norm(table, float(norm_type), [1])
            too_long = (_read_counts(index, table) > 0) & (norms > max_norm)
            weight.set_value(wrap(ops.where(too_long, table * (max_norm / (norms + 1e-7)), table)))
        table = read(weight)
    if scale_grad_by_freq:
        counts = _read_counts(index, table)
        table = ops.replace_data(table / ops.cast(ops.maximum(counts, counts.like(1)), table.dtype), ops.detach(table))
    rows = prim.embedding(index, table)
    if padding_idx is None:
        return wrap(rows)
    padding = ops.cast(ops.checked_index(ops.as_index(int(padding_idx)), table.size(0)), index.dtype)
    return wrap(ops.where(ops.unsqueeze(index.equals(padding), [index.rank]), 0, rows))


def _read_counts(index: Value, table: Value) -> Value:
    """How often each row is read, as a column."""
    rows, ones = table.size(0), ops.full([*index.sizes, 1], 1, INT64)
    places = ops.checked_index(index, rows, wrap=False)
    return ops.put(ops.full([rows, 1], 0, INT64), places, ones, axis=0, accumulate=True)


def one_hot(x: Tensor, num_classes: Integer = -1, name: str | None = None) -> Tensor:
    """A new last axis that is 1 at each index and 0 elsewhere. By default it just holds the largest index."""
    is_default = isinstance(num_classes, int) and num_classes == -1
    index, classes = read(x), as_length(x.max() + 1 if is_default else num_classes)
    column = ops.unsqueeze(ops.checked_index(index, classes, wrap=False), [index.rank])
    return wrap(ops.cast(column.equals(ops.arange(classes)), get_default()))


def sequence_mask(
    x: Tensor, maxlen: Integer | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """A new last axis of size `maxlen`, by default the largest of the lengths `x`, that is 1 before each length."""
    lengths = ops.cast(read(x), INT64)
    places = ops.arange(as_length(wrap(lengths).max() if maxlen is None else maxlen))
    return wrap(ops.cast(places < ops.unsqueeze(lengths, [lengths.rank]), as_dtype(dtype)))


def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: Axes = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """Zero each element with probability `p`. With `axis`, one draw serves all the other axes."""
    value, p = floating(x), float(p)
    if not 0 <= p <= 1:
        raise user_error(ValueError, f"p must lie in [0, 1], but got {p}")
    upscales = choice(mode, "mode", ("upscale_in_train", "downscale_in_infer")) == "upscale_in_train"
    if not training or p == 0:
        result = ops.identity(value) if upscales else value * (1 - p)
    else:
        axes = as_axes(axis, value.rank)
        keep = unit_uniform([size if i in axes else 1 for i, size in enumerate(value.sizes)], FLOAT32) >= p
        result = prim.dropout(value, keep, scale=1 / (1 - p) if upscales and p < 1 else 1.0)
    return written_to(wrap(result), x if inplace else None)


def dropout2d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Zero each whole channel of each image with probability `p`."""
    layout = Layout(data_format, 4)
    return layout.wrap(read(dropout(wrap(layout.read(x)), p, [0, 1], training)))
