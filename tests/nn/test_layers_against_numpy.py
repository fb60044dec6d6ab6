"""The built-in layers beside their formulas."""

import math

import numpy as np
import pytest

import dy2static as ds
from dy2static import nn
from dy2static.nn import functional as F

IMAGES = np.random.default_rng(0).normal(size=(2, 4, 5, 6))
LOGITS = IMAGES[0, 0]


@pytest.fixture(autouse=True)
def in_float64():
    ds.seed(0)
    ds.set_default_dtype("float64")
    yield
    ds.set_default_dtype("float32")


def assert_close(tensor, expected):
    np.testing.assert_allclose(tensor.numpy(), np.asarray(expected), rtol=1e-10, atol=1e-12, strict=True)


def randomized(layer):
    for parameter in (layer.weight, layer.bias):
        nn.initializer.Normal()(parameter)
    return layer, layer.weight.numpy(), layer.bias.numpy()


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def log_softmax(x, axis=-1):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (nn.ReLU(), lambda x: np.maximum(x, 0)),
        (nn.Tanh(), np.tanh),
        (nn.Sigmoid(), lambda x: 1 / (1 + np.exp(-x))),
        (nn.GELU(), np.vectorize(lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2)),
        (nn.GELU(True), lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2),
        (F.silu, lambda x: x / (1 + np.exp(-x))),
        (F.leaky_relu, lambda x: np.maximum(x, x / 100)),
        (lambda x: F.softmax(x + 1000, 1), lambda x: np.exp(log_softmax(x, 1))),
        (lambda x: F.log_softmax(x - 1000), log_softmax),
        (F.instance_norm, lambda x: standardized(x, (2, 3))),
        (lambda x: F.group_norm(x, 2), lambda x: standardized(x.reshape(2, 2, -1), 2).reshape(x.shape)),
        (lambda x: F.mse_loss(x, x * 3), lambda x: np.mean(4 * x * x)),
    ],
)
def test_functions_without_state(function, formula):
    assert_close(function(ds.to_tensor(IMAGES)), formula(IMAGES))


def test_linear():
    layer, weight, bias = randomized(nn.Linear(6, 3))
    assert_close(layer(ds.to_tensor(IMAGES)), IMAGES @ weight + bias)


def test_layer_norm():
    layer, weight, bias = randomized(nn.LayerNorm([5, 6]))
    assert_close(layer(ds.to_tensor(IMAGES)), standardized(IMAGES, (2, 3)) * weight.reshape(5, 6) + bias.reshape(5, 6))


@pytest.mark.parametrize(("stride", "padding", "dilation", "groups"), [(1, 0, 1, 1), (2, 1, 1, 2), (3, 2, 2, 4)])
def test_conv2d(stride, padding, dilation, groups):
    layer, weight, bias = randomized(nn.Conv2D(4, 8, (2, 3), stride, padding, dilation, groups))
    padded = np.pad(IMAGES, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (dilation + 1, 2 * dilation + 1), (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    pairs = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    expected = np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], 1)
    assert_close(layer(ds.to_tensor(IMAGES)), expected + bias[:, None, None])


def test_batch_norm_learns_statistics_in_training_and_uses_them_in_eval():
    layer, weight, bias = randomized(nn.BatchNorm2D(4))
    weight, bias, axes = weight[:, None, None], bias[:, None, None], (0, 2, 3)
    assert_close(layer(ds.to_tensor(IMAGES)), standardized(IMAGES, axes) * weight + bias)
    mean, variance = 0.1 * IMAGES.mean(axes, keepdims=True), 0.9 + 0.1 * IMAGES.var(axes, keepdims=True)
    for _ in range(2):
        assert_close(layer.eval()(ds.to_tensor(IMAGES)), (IMAGES - mean) / np.sqrt(variance + 1e-5) * weight + bias)


def test_embedding_sums_repeated_rows_and_spares_the_padding():
    layer = nn.Embedding(4, 2, padding_idx=-1)
    rows = layer(ds.to_tensor([1, 3, 1]))
    rows.sum().backward()
    assert_close(rows, layer.weight.numpy()[[1, 3, 1]] * [[1], [0], [1]])
    assert layer.weight.grad[:, 0].tolist() == [0, 2, 0, 0]


def test_dropout_scales_what_it_keeps_and_rests_in_eval():
    layer, x = nn.Dropout(0.75), ds.ones([10_000])
    values, counts = np.unique(layer(x).numpy(), return_counts=True)
    assert values.tolist() == [0, 4]
    assert abs(counts[0] - 7500) < 4 * math.sqrt(10_000 * 0.75 * 0.25)
    assert_close(layer.eval()(x), x.numpy())


def test_cross_entropy():
    labels, weights = np.array([0, 5, 2, 2, 1]), np.arange(1.0, 7.0)
    losses, kept = -log_softmax(LOGITS)[range(5), labels], labels != 2
    x, y = ds.to_tensor(LOGITS), ds.to_tensor(labels)
    assert_close(F.cross_entropy(x, y[:, None], reduction="none"), losses[:, None])
    assert_close(F.cross_entropy(x.T, y, reduction="sum", axis=0), losses.sum())
    assert_close(F.cross_entropy(x, F.one_hot(y, 6), soft_label=True), losses.mean())
    assert_close(F.cross_entropy(x, y, ds.to_tensor(weights)), np.average(losses, weights=weights[labels]))
    assert_close(F.cross_entropy(x, y, ignore_index=2), losses[kept].mean())
    # Paddle counts the labels ignored by a negative index, as zeros.
    assert_close(F.cross_entropy(x, ds.where(y == 2, -100, y)), (losses * kept).mean())


def test_default_initial_values():
    layer, limit = nn.Linear(300, 100), math.sqrt(6 / 400)
    assert 0.99 * limit < layer.weight.abs().max().item() <= limit
    assert not layer.bias.any()
    assert nn.Conv2D(30, 100, 3).weight.std().item() == pytest.approx(math.sqrt(2 / 270), rel=0.02)
