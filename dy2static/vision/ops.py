"""The ops of detectors. A box is (left, top, right, bottom)."""

# This module is converted like the user's code, since some of its loops depend on the boxes.

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..nn.functional.arguments import per_axis
from ..nn.functional.typing import PerAxis
from ..nn.functional.warping import pixel_rows, read_between_pixels
from ..nn.initializer import Normal
from ..nn.layer import Layer
from ..nn.parameter import ParamAttrLike
from ..tensor import api
from ..tensor.box import Tensor
from .yolo import yolo_box, yolo_loss

__all__ = ["DeformConv2D", "deform_conv2d", "nms", "roi_align", "yolo_box", "yolo_loss"]

ds: Any = api  # Its functions take more spellings than their annotations say.


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """A convolution each of whose taps is moved by a (down, right) pair of `offset`, and scaled by `mask`."""
    (batch, channels, *extents), (outputs, _, *window) = x.shape, weight.shape
    steps, gaps = per_axis(stride, 2, "stride"), per_axis(dilation, 2, "dilation")
    margins, taps = per_axis(padding, 2, "padding", 0), window[0] * window[1]
    sizes = [(extents[i] + 2 * margins[i] - gaps[i] * (window[i] - 1) - 1) // steps[i] + 1 for i in range(2)]
    for given, per_tap in ((offset, 2), (mask, 1)):
        if given is not None and given.shape != [batch, per_tap * deformable_groups * taps, *sizes]:
            raise ValueError(f"`offset` needs 2 channels per tap and group, `mask` 1, and both the sizes {sizes}")
    count, part = batch * deformable_groups, channels // deformable_groups
    moves = offset.reshape([count, *window, 2, *sizes])
    firsts = [ds.arange(sizes[i]) * steps[i] - margins[i] for i in range(2)]
    down, across = (ds.arange(window[i]).reshape([-1, 1]) * gaps[i] + firsts[i] for i in range(2))
    places = [
        moves[:, :, :, 0] + down[:, None, :, None].astype(x.dtype),
        moves[:, :, :, 1] + across[:, None].astype(x.dtype),
    ]
    which = ds.arange(count).reshape([count, 1, 1, 1, 1])
    found = read_between_pixels(pixel_rows(x.reshape([count, part, *extents])), extents, which, places)
    if mask is not None:
        found = found * mask.reshape([count, *window, *sizes, 1])
    patches = found.transpose([0, 5, 1, 2, 3, 4]).reshape([batch, groups, channels // groups * taps, math.prod(sizes)])
    result: Tensor = ds.matmul(weight.reshape([groups, outputs // groups, -1]), patches).reshape(
        [batch, outputs, *sizes]
    )
    return result if bias is None else result + bias.reshape([outputs, 1, 1])


class DeformConv2D(Layer):
    """A layer for `deform_conv2d` (Dai et al., 2017)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
    ) -> None:
        super().__init__()
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"{in_channels} and {out_channels} channels do not divide into {groups} groups")
        window = per_axis(kernel_size, 2, "kernel_size")
        self._geometry = stride, padding, dilation, deformable_groups, groups
        start = Normal(0.0, math.sqrt(2 / (in_channels * math.prod(window))))
        shape = [out_channels, in_channels // groups, *window]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=start)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv2d(x, offset, self.weight, self.bias, *self._geometry, mask)


def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: PerAxis,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Tensor:
    """Each box as a grid of `output_size` cells, which are means of interpolated points (He et al., 2017).

    `boxes_num` counts each image's boxes. A cell has `sampling_ratio` points a side; by default, one for each pixel.
    """
    cells, extents, count = per_axis(output_size, 2, "output_size"), x.shape[2:], boxes.shape[0]
    if boxes_num.shape != x.shape[:1] or boxes_num.sum() != count:
        raise ValueError("`boxes_num` must have a count for each image, and they must add up to the number of boxes")
    which = (ds.arange(count).unsqueeze(1) >= boxes_num.astype("int64").cumsum(0)).sum(1).reshape([count, 1, 1])
    corners = (boxes.detach() * spatial_scale - (0.5 if aligned else 0.0)).astype(x.dtype)
    starts, lengths = corners[:, :2].flip(1), (corners[:, 2:] - corners[:, :2]).flip(1)
    sides = (lengths if aligned else lengths.clip(min=1.0)) / ds.to_tensor(cells, x.dtype)
    points = ds.full_like(sides, sampling_ratio) if sampling_ratio > 0 else sides.ceil().clip(min=0.0)
    most = [sampling_ratio] * 2 if sampling_ratio > 0 else ds.concat([points, ds.zeros([1, 2], x.dtype)]).max(0)
    shares = 1 / points.clip(min=1.0)

    def line(axis: int, point: int) -> tuple[Tensor, Tensor]:
        """Where one point of each cell lies along an axis, and its weight."""
        start, side, share = (each[:, axis, None] for each in (starts, sides, shares))
        place = start + (ds.arange(cells[axis], dtype=x.dtype) + (point + 0.5) * share) * side
        counts = (points[:, axis, None] > point) & (place >= -1) & (place <= extents[axis])
        return place.clip(0, extents[axis] - 1), counts.astype(x.dtype) * share

    rows, total = pixel_rows(x), ds.zeros([count, *cells, x.shape[1]], x.dtype)
    for i in range(int(most[0])):
        down, row_weights = line(0, i)
        for j in range(int(most[1])):
            across, weights = line(1, j)
            found = read_between_pixels(rows, extents, which, [down[:, :, None], across[:, None]])
            total = total + found * (row_weights[:, :, None] * weights[:, None]).unsqueeze(3)
    result: Tensor = total.transpose([0, 3, 1, 2])
    return result


def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Tensor:
    """The indices, best first, of the boxes that no better one that is kept overlaps by more than `iou_threshold`.

    Without `scores`, earlier boxes are better. With `category_idxs`, only those of `categories` count, each by itself.
    """
    if category_idxs is not None and (scores is None or categories is None):
        raise ValueError("`category_idxs` needs `scores` and `categories`")
    order: Tensor = ds.arange(boxes.shape[0]) if scores is None else ds.argsort(scores, descending=True, stable=True)
    kinds = ds.zeros_like(order) if category_idxs is None else category_idxs[order]
    is_kept = (kinds.unsqueeze(1) == ds.to_tensor([0] if category_idxs is None else categories, kinds.dtype)).any(1)
    ranked, ranks = boxes.detach()[order], ds.arange(boxes.shape[0])
    first, last = ranked[:, :2], ranked[:, 2:]
    areas = (last - first).clip(min=0.0).prod(1)
    for i in range(boxes.shape[0]):
        if is_kept[i]:
            shared = (ds.minimum(last, last[i]) - ds.maximum(first, first[i])).clip(min=0.0).prod(1)
            overlaps = shared / (areas + areas[i] - shared) > iou_threshold
            is_kept = is_kept & ~(overlaps & (ranks > i) & (kinds == kinds[i]))
    return order[is_kept][:top_k]
