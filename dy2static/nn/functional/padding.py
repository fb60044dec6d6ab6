"""Padding."""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.prim.padding import Margin, is_zero, padded

from ...core.indexing import as_size
from ...tensor.arguments import as_list, fill_value
from ...tensor.box import Tensor, read, wrap
from ...tensor.typing import Real, ShapeLike
from .arguments import Layout, choice

MODES = ("constant", "reflect", "replicate", "circular")


def pad(
    x: Tensor,
    pad: ShapeLike,
    mode: str = "constant",
    value: Real = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: str | None = None,
) -> Tensor:
    """Add a border, or with a negative width cut one off. `pad` holds the widths before and after each axis.

    With a pair for each spatial axis of `data_format`, they run from the last of those: left, right, top, bottom.
    A constant border may instead have a pair for every axis, from the first unless `pad_from_left_axis`
    is False, or for the last few axes, from the last.
    """
    source, widths = read(x), [as_size(width, "a width") for width in as_list(pad)]
    choice(mode, "mode", MODES)
    if len(widths) % 2 or len(widths) > 2 * source.rank:
        raise user_error(ValueError, f"{len(widths)} widths are not pairs for the axes of shape {list(source.shape)}")
    margins: list[Margin] = list(zip(widths[::2], widths[1::2], strict=True))
    if not (len(margins) == source.rank and pad_from_left_axis):
        margins.reverse()
    if len(margins) == source.rank - 2 and margins:
        if source.rank <= 5 and Layout(data_format, source.rank).channels_last:
            margins.append((0, 0))
    elif mode != "constant":
        raise user_error(ValueError, f"{mode} padding needs two widths for each axis after the batch and the channels")
    if mode == "constant":
        return wrap(ops.identity(_with_constant(source, margins, fill_value(value, source.dtype))))
    return wrap(ops.identity(extended(source, margins, mode)))


def _new_extent(extent: Size, margin: Margin) -> Size:
    total = extent + (margin[0] + margin[1])
    ops.require(total >= 0, ValueError, "widths of {} and {} cut off more than a size of {}", *margin, extent)
    return with_symbol(total)


def _with_constant(x: Value, margins: Sequence[Margin], fill: Value) -> Value:
    if fill.rank:
        fill = ops.reshape(fill, [])
    extents = x.sizes
    x = padded(x, [(ops.larger(before, 0), ops.larger(after, 0)) for before, after in margins], fill)
    for axis, margin in enumerate(margins, x.rank - len(margins)):
        if not all(isinstance(width, int) and width >= 0 for width in margin):
            x = ops.narrow(x, axis, ops.larger(-margin[0], 0), _new_extent(extents[axis], margin))
    return x


def extended(x: Value, margins: Sequence[Margin], mode: str) -> Value:
    """`x` with a border round its last axes that repeats its own elements."""
    for axis, (before, after) in enumerate(margins, x.rank - len(margins)):
        if is_zero(before) and is_zero(after):
            continue
        extent = x.size(axis)
        reach = ops.larger(before, after) if mode == "reflect" else 0
        ops.require(reach < extent, ValueError, f"a size of {{}} is too small for this {mode} padding", extent)
        place, last = ops.arange(_new_extent(extent, (before, after))) - before, ops.as_index(extent - 1)
        if mode == "reflect":
            place = last - ops.absolute(last - ops.absolute(place))
        elif mode == "replicate":
            place = ops.minimum(ops.maximum(place, place.like(0)), last)
        else:
            place = place % extent
        x = ops.take(x, place, axis=axis)
    return x
