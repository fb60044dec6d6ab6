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


def windows(x):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=np.nan)
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]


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
        (F.relu6, lambda x: np.clip(x, 0, 6)),
        (lambda x: F.hardswish(x * 3), lambda x: x * np.clip(3 * x + 3, 0, 6) / 2),
        (F.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
        (lambda x: F.softplus(x * 30, threshold=1000), lambda x: np.logaddexp(x * 30, 0)),
        (lambda x: F.log_sigmoid(x * 500), lambda x: -np.logaddexp(x * -500, 0)),
        (F.normalize, lambda x: x / np.linalg.norm(x, axis=1, keepdims=True)),
        (lambda x: F.pad(x, [1, 2, 3, 0], "reflect"), lambda x: np.pad(x, [(0, 0), (0, 0), (3, 0), (1, 2)], "reflect")),
        (lambda x: F.pad(x, [7, 0, 0, 1], "circular"), lambda x: np.pad(x, [(0, 0), (0, 0), (0, 1), (7, 0)], "wrap")),
        (lambda x: F.pad(x, [-1, 0, 1, -2]), lambda x: np.pad(x[..., :-2, 1:], [(0, 0), (0, 0), (1, 0), (0, 0)])),
        (lambda x: F.interpolate(x, None, 2), lambda x: x.repeat(2, 2).repeat(2, 3)),
        (
            lambda x: F.interpolate(x, [5, 9], None, "bilinear", True),
            lambda x: np.apply_along_axis(lambda row: np.interp(np.linspace(0, 5, 9), range(6), row), 3, x),
        ),
        (lambda x: F.max_pool2d(x, 3, 2, 1), lambda x: np.nanmax(windows(x), (4, 5))),
        (lambda x: F.avg_pool2d(x, 3, 2, 1), lambda x: np.nanmean(windows(x), (4, 5))),
        (lambda x: F.avg_pool2d(x, 3, 2, 1, exclusive=False), lambda x: np.nansum(windows(x), (4, 5)) / 9),
        (
            lambda x: F.adaptive_avg_pool2d(x, (2, 1)),
            lambda x: np.stack([x[:, :, :3].mean((2, 3)), x[:, :, 2:].mean((2, 3))], 2)[..., None],
        ),
        (
            lambda x: F.binary_cross_entropy_with_logits(x, ds.full_like(x, 0.25)),
            lambda x: np.mean(0.25 * np.logaddexp(0, -x) + 0.75 * np.logaddexp(0, x)),
        ),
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


def test_truncated_normal_has_the_moments_of_its_distribution():
    values = ds.create_parameter([100_000], "float64", None, nn.initializer.TruncatedNormal(0, 2, -1, 5)).numpy()
    grid = np.linspace(-1, 5, 10_001)
    density = np.exp(-(grid**2) / 8)
    assert -1 <= values.min() < -0.99 and 4.99 < values.max() <= 5
    for power in (1, 2):
        assert np.mean(values**power) == pytest.approx(np.average(grid**power, weights=density), rel=0.02)


def test_the_first_of_equal_peaks_takes_the_gradient():
    x = ds.to_tensor([[[[0.0, 1, 0], [1, 1, 1]]]], stop_gradient=False)
    peaks, places = F.max_pool2d(x, 2, 1, return_mask=True)
    peaks.sum().backward()
    assert (x.grad.tolist(), places.tolist()) == ([[[[0, 2, 0], [0, 0, 0]]]], [[[[1, 1]]]])


def test_transposed_convolution_is_the_adjoint():
    x, weight = ds.to_tensor(IMAGES), ds.randn([6, 2, 3, 2])
    y = F.conv2d(x, weight, None, 2, [1, 0, 0, 1], groups=2)
    other = ds.randn(y.shape)
    back = F.conv2d_transpose(other, weight, None, 2, [1, 0, 0, 1], groups=2, output_size=[5, 6])
    assert_close((back * x).sum(), (y * other).sum().numpy())


def test_a_smoothed_label_can_be_ignored():
    labels = np.array([0, 5, 2, 2, 1])
    losses = -((np.eye(6)[labels] * 0.9 + 0.1 / 6) * log_softmax(LOGITS)).sum(1)
    found = F.cross_entropy(ds.to_tensor(LOGITS), ds.to_tensor(labels), ignore_index=2, label_smoothing=0.1)
    assert_close(found, losses[labels != 2].mean())


def test_binary_cross_entropy_is_finite_at_certainty():
    x = ds.to_tensor([0.0, 1.0, 0.0], stop_gradient=False)
    losses = F.binary_cross_entropy(x, ds.to_tensor([1.0, 0.0, 0.0]), reduction="none")
    losses.sum().backward()
    assert losses.tolist() == [100, 100, 0]
    assert x.grad.tolist()[:2] == pytest.approx([-1e12, 1e12])


def test_attention():
    q, k, v = IMAGES, IMAGES[::-1].copy(), IMAGES * 2
    scores = np.einsum("bqhf,bkhf->bhqk", q, k) / math.sqrt(6) + np.triu(np.full((4, 4), -np.inf), 1)
    expected = np.einsum("bhqk,bkhf->bqhf", np.exp(log_softmax(scores)), v)
    assert_close(F.scaled_dot_product_attention(*map(ds.to_tensor, (q, k, v)), is_causal=True), expected)


def test_decoding_with_a_cache_equals_decoding_under_a_mask():
    model = nn.Transformer(6, 2, 1, 2, 5).eval()
    target, memory = ds.to_tensor(IMAGES[0]), ds.to_tensor(IMAGES[1])
    whole = model.decoder(target, memory, model.generate_square_subsequent_mask(5)).numpy()
    cache = model.decoder.gen_cache(memory)
    for step in range(5):
        output, cache = model.decoder(target[:, step : step + 1], memory, cache=cache)
        assert_close(output[:, 0], whole[:, step])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_step(new, old, hidden, memory):
    i, f, g, o = np.split(new + old, 4)
    memory = sigmoid(f) * memory + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(memory), memory


def gru_step(new, old, hidden, memory):
    new, old = np.split(new, 3), np.split(old, 3)
    update = sigmoid(new[1] + old[1])
    return update * hidden + (1 - update) * np.tanh(new[2] + sigmoid(new[0] + old[0]) * old[2]), memory


@pytest.mark.parametrize(("kind", "step"), [(nn.LSTM, lstm_step), (nn.GRU, gru_step)])
def test_both_directions_of_a_recurrence_stop_at_each_length(kind, step):
    layer, lengths, expected = kind(6, 3, direction="bidirect"), [5, 1, 3, 2], np.zeros((4, 5, 2, 3))
    state = {name: each.numpy() for name, each in layer.state_dict().items()}
    for row, length in enumerate(lengths):
        for side, suffix in enumerate(["l0", "l0_reverse"]):
            hidden = memory = np.zeros(3)
            for time in range(length)[:: -1 if side else 1]:
                new = state[f"weight_ih_{suffix}"] @ IMAGES[0, row, time] + state[f"bias_ih_{suffix}"]
                old = state[f"weight_hh_{suffix}"] @ hidden + state[f"bias_hh_{suffix}"]
                hidden, memory = step(new, old, hidden, memory)
                expected[row, time, side] = hidden
    outputs, last = layer(ds.to_tensor(IMAGES[0]), sequence_length=ds.to_tensor(lengths))
    assert_close(outputs, expected.reshape(4, 5, 6))
    ends = [expected[range(4), np.subtract(lengths, 1), 0], expected[:, 0, 1]]
    assert_close(last[0] if kind is nn.LSTM else last, ends)


@pytest.mark.parametrize(
    ("clip", "expected"),
    [
        (nn.ClipGradByGlobalNorm(6.5), [[1.5, -2], [0, 6]]),
        (nn.ClipGradByNorm(6), [[3, -4], [0, 6]]),
        (nn.ClipGradByValue(3.5), [[3, -3.5], [0, 3.5]]),
    ],
)
def test_clipping_spares_what_needs_none(clip, expected):
    parameters = [ds.create_parameter([2], None, attr=ds.ParamAttr(need_clip=i < 2)) for i in range(3)]
    grads = ds.to_tensor([[3.0, -4], [0, 12], [50, 50]])
    assert_close(
        ds.stack([grad for _, grad in clip(list(zip(parameters, grads, strict=True)))]), [*expected, [50.0, 50]]
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.instance_norm(x, use_input_stats=False), NotImplementedError, "running statistics"),
        (lambda x: F.scaled_dot_product_attention(x, x, x, x, is_causal=True), ValueError, "not both"),
        (lambda x: F.max_pool2d(x, 9, 1), ValueError, "does not fit"),
        (lambda x: F.max_pool2d(x, 2.5), ValueError, "kernel_size"),
        (lambda x: F.avg_pool2d(x, 2, padding="FULL"), ValueError, "SAME, VALID"),
        (lambda x: F.avg_pool2d(x, 2, data_format="NCL"), ValueError, "NCHW, NHWC"),
        (lambda x: F.pad(x, [6, 0, 0, 0], "reflect"), ValueError, "too small"),
        (lambda x: F.interpolate(x, 3, 2), ValueError, "either"),
        (lambda x: F.interpolate(x, 3, mode="linear"), ValueError, "1 spatial axes"),
        (lambda x: nn.Conv2DTranspose(4, 1, 3, 2)(x, [20, 13]), ValueError, "from 11 to 12"),
        (lambda x: nn.BatchNorm2D(1)(x), ValueError, "1 elements for 4 channels"),
        (lambda x: F.binary_cross_entropy(x, x), ValueError, r"in \[0, 1\]"),
        (lambda x: F.smooth_l1_loss(x[0, 0, :, :1], x[0, 0, :, 0]), ValueError, "but the label"),
        (lambda x: nn.LSTM(5, 3)(x[0]), ValueError, "6 features"),
        (lambda x: nn.GRU(6, 3)(x[0], ds.zeros([1, 2, 3])), ValueError, "size 2 where 4"),
        (lambda x: nn.Layer().add_sublayer("forward", nn.ReLU()), ValueError, "would hide"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(ds.to_tensor(IMAGES))


def test_convolving_volumes_and_its_adjoint():
    x, weight = ds.to_tensor(IMAGES[None], stop_gradient=False), ds.randn([3, 2, 2, 3, 2])
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(IMAGES, [(0, 0), (1, 1), (0, 0), (0, 0)]), (2, 3, 2), (1, 2, 3)
    )
    found = F.conv3d(x, weight, stride=(2, 1, 2), padding=(1, 0, 0))
    assert_close(found, np.einsum("cdhwijk,ocijk->odhw", windows[:, ::2, :, ::2], weight.numpy())[None])
    (grad,) = ds.grad(found, x, found.detach())
    assert_close(F.conv3d_transpose(found, weight, stride=(2, 1, 2), padding=(1, 0, 0)), grad.numpy())


def test_sampling_on_a_grid():
    x, mirror = ds.to_tensor(IMAGES), ds.to_tensor([[[-1.0, 0, 0], [0, 1, 0]]] * 2)
    for aligned in (True, False):
        grid = F.affine_grid(mirror, x.shape, aligned)
        assert_close(F.grid_sample(x, grid, align_corners=aligned), IMAGES[..., ::-1])
    line, points = ds.to_tensor([[[[2.0, 4, 8]]]]), ds.to_tensor([[[[0.5, 0], [1.25, 0]]]])
    for mode, beyond in (("zeros", 6.0), ("border", 8.0), ("reflection", 7.0)):
        assert_close(F.grid_sample(line, points, padding_mode=mode), [[[[6.0, beyond]]]])


def test_small_formulas():
    x, chance, weight = ds.to_tensor(LOGITS), 1 / (1 + np.exp(-LOGITS)), ds.randn([2, 6, 6])
    assert_close(F.softsign(x), LOGITS / (1 + abs(LOGITS)))
    assert_close(F.bilinear(x, x, weight), ((LOGITS @ weight.numpy()) * LOGITS).sum(2).T)
    assert_close(F.pairwise_distance(x, -x, 1, 0.0), 2 * abs(LOGITS).sum(1))
    assert_close(F.sigmoid_focal_loss(x, ds.ones_like(x)), -(0.25 * (1 - chance) ** 2 * np.log(chance)).sum())
    shifted = F.temporal_shift(ds.arange(1.0, 9).reshape([2, 4, 1, 1]), 2)
    assert shifted.flatten(1).tolist() == [[0, 6, 3, 4], [1, 0, 7, 8]]


def test_a_sparse_embedding_has_the_dense_gradient():
    layer = nn.Embedding(3, 1, sparse=True)
    layer(ds.to_tensor([2, 0, 2])).sum().backward()
    assert layer.weight.grad.tolist() == [[1], [0], [2]]


def test_the_area_under_the_curve_counts_ordered_pairs():
    metric, chances = ds.metric.Auc(), np.array([0.1, 0.4, 0.4, 0.8])
    assert metric.accumulate() == 0
    metric.update(np.stack([1 - chances, chances], 1), ds.to_tensor([[0], [1], [0], [1]]))
    assert metric.accumulate() == 3.5 / 4
