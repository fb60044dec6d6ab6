"""The head of YOLOv3 (Redmon and Farhadi, 2018): its boxes, and its loss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..nn.functional.losses import binary_cross_entropy_with_logits
from ..tensor import api
from ..tensor.box import Tensor

ds: Any = api  # Its functions take more spellings than their annotations say.


def _fields(x: Tensor, count: int, class_num: int) -> Any:
    """[N, anchors, H, W, 5 + classes]: the centre, the size, the confidence and the classes."""
    batch, _, height, width = x.shape
    return x.reshape([batch, count, 5 + class_num, height, width]).transpose([0, 1, 3, 4, 2])


def _centres(fields: Tensor, scale_x_y: float) -> Any:
    """Measured in cells."""
    cell = ds.stack(ds.meshgrid(ds.arange(fields.shape[2]), ds.arange(fields.shape[3]))[::-1], 2)
    return cell.astype(fields.dtype) + (fields[..., :2].sigmoid() - 0.5) * scale_x_y + 0.5


def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """The boxes and class scores that a head of YOLOv3 predicts. Both are zero below the confidence `conf_thresh`."""
    (batch, _, height, width), count, x = x.shape, len(anchors) // 2, x.detach()
    fields = _fields(x[:, count * iou_aware :], count, class_num)
    confidence = fields[..., 4:5].sigmoid()
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * x[:, :count, :, :, None].sigmoid() ** iou_aware_factor
    grid, image = ds.to_tensor([width, height], x.dtype), img_size.flip(1).astype(x.dtype).reshape([batch, 1, 1, 1, 2])
    centre = _centres(fields, scale_x_y) * image / grid
    priors = ds.to_tensor(anchors, x.dtype).reshape([count, 1, 1, 2])
    half = fields[..., 2:4].exp() * priors * image / (grid * (2 * downsample_ratio))
    first, last = centre - half, centre + half
    boxes = ds.concat([first.clip(min=0.0), ds.minimum(last, image - 1)] if clip_bbox else [first, last], 4)
    scores = confidence * fields[..., 5:].sigmoid()
    boxes, scores = (each.masked_fill(confidence < conf_thresh, 0).flatten(1, 3) for each in (boxes, scores))
    return boxes, scores


def _overlap(centre: Any, size: Any, other_centre: Any, other_size: Any) -> Any:
    """Intersection over union."""
    last = ds.minimum(centre + size / 2, other_centre + other_size / 2)
    shared = (last - ds.maximum(centre - size / 2, other_centre - other_size / 2)).clip(min=0.0).prod(-1)
    return shared / (size.prod(-1) + other_size.prod(-1) - shared)


def _cross_entropy(logit: Tensor, label: Tensor) -> Any:
    return binary_cross_entropy_with_logits(logit, label, reduction="none")


def yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Tensor | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Tensor:
    """Each image's loss for the head that has the anchors `anchor_mask`.

    A row of `gt_box` is a centre and a size, as shares of the image. One without a size is padding.
    """
    (batch, _, height, width), count = x.shape, len(anchor_mask)
    if height != width:
        raise ValueError("the head must be square")
    if not all(0 <= each < len(anchors) // 2 for each in anchor_mask):
        raise ValueError("`anchor_mask` must hold indices of pairs in `anchors`")
    fields = _fields(x, count, class_num)
    boxes: Any = gt_box.detach()
    centre, size = boxes[..., :2], boxes[..., 2:]
    is_real = (size >= 1e-6).all(2)
    size = ds.where(is_real[..., None], size, 1.0)
    priors = ds.to_tensor(anchors, x.dtype).reshape([-1, 2]) / (downsample_ratio * height)
    own = ds.to_tensor(anchor_mask, "int64")

    # Each box belongs to the anchor that is most like it, in the cell that holds its centre.
    best = _overlap(0, size[:, :, None], 0, priors).argmax(2)
    is_slot = best[..., None] == own
    is_matched = is_real & is_slot.any(2)
    cell = ds.where(is_matched[..., None], centre * height, 0.0).astype("int64")
    if ((cell < 0) | (cell >= height)).any():
        raise ValueError("the centre of a box lies outside the image")
    place = (is_slot.astype("int64").argmax(2) * height + cell[..., 1]) * width + cell[..., 0]
    score = is_matched.astype(x.dtype) * (1.0 if gt_score is None else gt_score.detach())

    flat = fields.flatten(1, 3)
    found = flat[ds.arange(batch)[:, None], place]
    location = _cross_entropy(found[..., :2], centre * height - cell.astype(x.dtype))
    location = location + (found[..., 2:4] - (size / priors[best]).log()).abs()
    smoothing = min(1 / class_num, 1 / 40) if use_label_smooth else 0.0
    wanted = (gt_label[..., None].astype("int64") == ds.arange(class_num)).astype(x.dtype)
    classes = _cross_entropy(found[..., 5:], wanted * (1 - 2 * smoothing) + smoothing)
    of_boxes = (location.sum(2) * (2 - size.prod(2)) + classes.sum(2)) * score

    # A prediction answers for the last box that belongs to it. Without one, it is spared if it is close to any box.
    centres = (_centres(fields.detach(), scale_x_y) / height).flatten(1, 3)
    sizes = (fields.detach()[..., 2:4].exp() * priors[own][:, None, None]).flatten(1, 3)
    overlaps = _overlap(centres[:, :, None], sizes[:, :, None], centre[:, None], size[:, None])
    is_close = ((overlaps > ignore_thresh) & is_real[:, None]).any(2)
    owns = (place[:, None] == ds.arange(flat.shape[1])[:, None]) & is_matched[:, None]
    weight = score.take_along_axis((owns.astype("int64") * ds.arange(gt_box.shape[1])).max(2), 1)
    is_object = owns.any(2) & (weight > 1e-5)
    weight = ds.where(is_object, weight, (owns.any(2) | ~is_close).astype(x.dtype))
    of_cells = _cross_entropy(flat[..., 4], is_object.astype(x.dtype)) * weight
    loss: Tensor = of_boxes.sum(1) + of_cells.sum(1)
    return loss
