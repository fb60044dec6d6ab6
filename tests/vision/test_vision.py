"""The ops of detectors and the residual networks, against values worked out by hand."""

import numpy as np
import pytest

import dy2static as ds
from dy2static.nn import functional as F
from dy2static.vision import models, ops

T = ds.to_tensor


def test_whole_offsets_shift_a_convolution():
    ds.seed(0)
    x, weight = ds.randn([2, 4, 6, 5]), ds.randn([6, 2, 3, 3])
    offset = T([1.0, 0.0]).tile([9]).reshape([1, 18, 1, 1]).expand([2, 18, 4, 3])
    found = ops.deform_conv2d(x, offset, weight, groups=2, mask=ds.full([2, 9, 4, 3], 0.5))
    expected = F.conv2d(F.pad(x[:, :, 1:], [0, 0, 0, 1]), weight, groups=2) / 2
    np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-5)
    with pytest.raises(ValueError, match="2 channels per tap"):
        ops.deform_conv2d(x, offset[:, :9], weight, groups=2)


@pytest.mark.parametrize("sampling_ratio", [-1, 3])
def test_cells_of_a_ramp_have_the_value_at_their_centres(sampling_ratio):
    ramp = 10 * ds.arange(8.0).unsqueeze(1) + ds.arange(8.0)
    x, boxes = ds.stack([ramp, -ramp]).unsqueeze(1), T([[1.5, 2.5, 5.5, 4.5], [0.5, 0.5, 2.5, 6.5]])
    found = ops.roi_align(x, boxes, T([1, 1]), (1, 2), sampling_ratio=sampling_ratio)
    np.testing.assert_allclose(found.numpy(), [[[[32, 34]]], [[[-30.5, -31.5]]]], 1e-6)
    assert ops.roi_align(x, boxes[:0], T([0, 0]), 2, sampling_ratio=sampling_ratio).shape == [0, 1, 2, 2]
    with pytest.raises(ValueError, match="boxes_num"):
        ops.roi_align(x, boxes, T([1, 2]), 2)


def test_a_silent_head_predicts_its_anchors():
    x = ds.zeros([1, 6, 1, 2])
    x[0, 4, 0, 1] = -9.0
    boxes, scores = ops.yolo_box(x, T([[16, 32]]), [6, 4], 1, 0.1, 8)
    assert (boxes.tolist(), scores.tolist()) == ([[[2, 4, 14, 12], [0] * 4]], [[[0.25], [0]]])


def test_the_loss_of_a_silent_head():
    def loss(*box, ignore_thresh=0.7):
        truth, label = T([[box]], "float32"), T([[0]], "int32")
        return ops.yolo_loss(ds.zeros([1, 6, 2, 2]), truth, label, [16, 16], [0], 1, ignore_thresh, 8).item()

    # Every cross entropy is log 2: of four cells, and of a box's two coordinates and one class.
    assert loss(0, 0, 0, 0) == pytest.approx(4 * np.log(2))
    assert loss(0.25, 0.25, 1, 1) == pytest.approx(7 * np.log(2))
    assert loss(0.25, 0.25, 1, 1, ignore_thresh=0.3) == pytest.approx(5 * np.log(2))  # Two neighbours are spared.
    assert loss(0.25, 0.25, 0.5, 1) == pytest.approx((5 + 3 * 1.5) * np.log(2))
    with pytest.raises(ValueError, match="outside the image"):
        loss(1.25, 0.25, 1, 1)
    with pytest.raises(ValueError, match="square"):
        ops.yolo_loss(ds.zeros([1, 6, 2, 3]), ds.ones([1, 1, 4]) / 2, T([[0]]), [16, 16], [0], 1, 0.7, 8)


def test_a_suppressed_box_suppresses_no_other():
    boxes, scores = T([[0, 0, 4, 1], [1, 0, 5, 1], [2, 0, 6, 1]], "float32"), T([0.5, 0.9, 0.7])
    assert ops.nms(boxes, 0.5).tolist() == [0, 2]
    assert ops.nms(boxes, 0.5, scores).tolist() == [1]
    assert ops.nms(boxes, 0.5, scores, T([0, 0, 1]), [0, 1]).tolist() == [1, 2]


def test_a_residual_network():
    model = models.resnet18(num_classes=3).eval()
    assert sum(each.size for each in model.parameters() if each.trainable) == 11_176_512 + 513 * 3
    assert "layer2.0.downsample.1._mean" in model.state_dict()
    x = ds.randn([1, 3, 32, 32])
    converted = ds.to_static(lambda x: model(x), backend="numpy", full_graph=True)
    with ds.no_grad():
        np.testing.assert_allclose(converted(x).numpy(), model(x).numpy(), 1e-3, 1e-3)
    with pytest.raises(NotImplementedError, match="pretrained"):
        models.resnet50(pretrained=True)
