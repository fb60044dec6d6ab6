"""The ops of detectors, in the format of `nn_cases`."""

from .nn_cases import IMAGE, Case, custom

# None is less than a pixel wide, where Paddle's gradient is not that of its result.
BOXES = [[0.5, 1, 9, 7.25], [-4, 2, 3, 30], [3, 3, 5.5, 5.25], [2, 1, 8, 6]]


def deformed(layer, x, offset, mask=None):
    return layer(x, offset[:, :, :-1, :-1] if layer.weight.shape[2] == 2 else offset, mask)


def aligned(**options):
    def pool(p, x):
        counts = p.top.concat([p.top.full([1], 1, "int32"), p.top.full([1], 3, "int32")])
        return p.top.vision.ops.roi_align(x, p.top.to_tensor(BOXES), counts, (2, 3), 0.5, **options)

    return custom(f"roi_align{list(options.items())}".replace(" ", ""), ["2 4 H W"], pool)


def predicted(channels, *options):
    def decode(p, x):
        sizes = p.top.to_tensor([[64, 48], [30, 90]], "int32")
        return p.top.vision.ops.yolo_box(x.detach(), sizes, [10, 13, 30, 16], 3, 0.3, 8, *options)

    return custom(f"yolo_box-{channels}", [f"2 {channels} H W"], decode)


def penalised(name, is_scored, **options):
    # The third box is for another head, and the last is padding.
    boxes = [[0.2, 0.3, 0.2, 0.25], [0.7, 0.6, 0.5, 0.3], [0.5, 0.5, 0.9, 0.9], [0.4, 0.8, 0.1, 0.3], [0, 0, 0, 0]]

    def loss(p, x, labels, scores):
        truth = p.top.to_tensor([boxes, boxes[::-1]], "float32")
        scores = scores.detach() if is_scored else None
        anchors = [10, 13, 60, 55, 30, 16]
        return p.top.vision.ops.yolo_loss(
            x, truth, labels.astype("int32"), anchors, [2, 0], 3, 0.2, 8, scores, **options
        )

    return custom(f"yolo_loss-{name}", ["2 16 H H", "label:2 5", "chance:2 5"], loss)


def suppressed(p, corners, sizes, scores, kinds):
    boxes, nms = p.top.concat([corners / 9, corners / 9 + sizes], 2).flatten(0, 1).detach(), p.top.vision.ops.nms
    scores, kinds = scores.flatten().detach(), kinds.flatten()
    return nms(boxes, 0.1), nms(boxes, 0.2, scores), nms(boxes, 0.1, scores, kinds, [0, 2], 5)


CASES = [
    Case("DeformConv2D", lambda p: p.top.vision.ops.DeformConv2D(4, 2, 2), [*IMAGE, "N 8 H W"], deformed),
    Case(
        "DeformConv2D-modulated",
        lambda p: p.top.vision.ops.DeformConv2D(4, 6, 3, 1, 2, 2, 2, 2),
        [*IMAGE, "N 36 H W", "chance:N 18 H W"],
    ),
    Case("DeformConv2D-strided", lambda p: p.top.vision.ops.DeformConv2D(4, 2, (1, 3), 2, 1), ["N 4 5 6", "N 6 4 3"]),
    aligned(),
    aligned(sampling_ratio=2, aligned=False),
    predicted(16),
    predicted(18, False, None, 1.2, True, 0.4),
    penalised("plain", False),
    penalised("scored", True, use_label_smooth=False, scale_x_y=1.2),
    custom("nms", ["N H 2", "chance:N H 2", "N H", "label:N H"], suppressed),
]
