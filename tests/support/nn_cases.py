"""Layers and functions with their options, written once for any package that has Paddle's API."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

# A letter in a shape is a size that a converted case does not know.
SIZES = [{"N": 2, "H": 7, "W": 6, "T": 4, "S": 3}, {"N": 3, "H": 8, "W": 9, "T": 6, "S": 5}]


class Case(NamedTuple):
    name: str
    make: Callable  # From the namespace of `api`, a layer or a function.
    # Each is a shape such as "N 4 H W", after "label:" for integers below 3, "chance:" for floats
    # within (0, 1), "mask:" for bools or "length:" for integers from 1 to T.
    inputs: list
    then: Callable | None = None  # How to call the layer, if not simply on the inputs.

    def specs(self):
        dtypes = {"label": "int64", "length": "int64", "mask": "bool"}
        parts = [text.rpartition(":") for text in self.inputs]
        return [(kind, shape.split(), dtypes.get(kind, "float32")) for kind, _, shape in parts]

    def arrays(self, sizes):
        rng, arrays = np.random.default_rng(0), []
        for kind, axes, dtype in self.specs():
            shape = [sizes.get(axis) or int(axis) for axis in axes]
            draws = {
                "": rng.normal(0, 2, shape),
                "label": rng.integers(0, 3, shape),
                "length": np.resize([2, sizes["T"], 1], shape),
                "chance": rng.uniform(0.05, 0.95, shape),
                "mask": (rng.random(shape) < 0.6) | (np.arange(shape[-1]) == 0),
            }
            arrays.append(draws[kind].astype(dtype))
        return arrays

    def build(self, package):
        """The layer, if there is one, and the function to call."""
        made = self.make(api(package))
        layer = made if isinstance(made, package.nn.Layer) else None
        then = self.then
        return layer, (lambda *inputs: made(*inputs)) if then is None else (lambda *inputs: then(made, *inputs))


def api(package):
    return SimpleNamespace(top=package, nn=package.nn, F=package.nn.functional)


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, (list, tuple)) else [value]


def observe(package, layer, function, arrays):
    """By name: the results, the gradients of a randomly weighted sum of them, and the layer's state afterwards."""
    inputs = [package.to_tensor(array, stop_gradient=array.dtype.kind != "f") for array in arrays]
    parameters = dict(layer.named_parameters()) if layer is not None else {}
    outputs, rng = leaves(function(*inputs)), np.random.default_rng(1)
    terms = [
        (each * package.to_tensor(rng.normal(size=each.shape).astype("float32"))).sum()
        for each in outputs
        if "float" in str(each.dtype)
    ]
    if not all(term.stop_gradient for term in terms):
        sum(terms[1:], terms[0]).backward()
    found = {f"result {i}": each for i, each in enumerate(outputs)}
    found |= {f"gradient of {name}": each.grad for name, each in [*enumerate(inputs), *parameters.items()]}
    found |= {f"state {name}": each for name, each in parameters.items() if each.stop_gradient}
    found = {name: None if each is None else each.numpy() for name, each in found.items()}
    for parameter in parameters.values():
        parameter.clear_gradient(False)
    return found


def assert_same(found, expected, context=""):
    assert list(found) == list(expected), context
    for name, want in expected.items():
        assert (found[name] is None) == (want is None), f"{context} {name}"
        if want is not None:
            scale = max(1.0, float(np.abs(want).max(initial=0)))
            np.testing.assert_allclose(found[name], want, 1e-4, 1e-5 * scale, strict=True, err_msg=f"{context} {name}")


def _label(name, args, keywords):
    settings = [*map(str, args), *(f"{key}={value}" for key, value in keywords.items())]
    return f"{name}({','.join(settings)})".replace(" ", "")


def layer(name, inputs, *args, then=None, **keywords):
    label = _label(name, args, keywords) + (f"-{then.__name__}" if then else f"-{len(inputs)}" * (len(inputs) > 1))
    return Case(label, lambda p: getattr(p.nn, name)(*args, **keywords), inputs, then)


def function(name, inputs, *args, **keywords):
    def make(p):
        found = getattr(p.F, name)
        return lambda *tensors: found(*tensors, *args, **keywords)

    return Case(f"{_label(name, args, keywords)}-{len(inputs[-1].split())}d-{len(inputs)}", make, inputs)


def custom(name, inputs, body):
    return Case(name, lambda p: lambda *tensors: body(p, *tensors), inputs)


def in_eval(model, *inputs):
    return model.eval()(*inputs)


def with_lengths(model, x, lengths):
    return model(x, sequence_length=lengths)


def with_state_pair(model, x, hidden, memory):
    return model(x, (hidden, memory))


def with_growing_cache(model, x, following):
    first, cache = model(x, cache=model.gen_cache(x))
    return first, model(following, cache=cache)


def with_fixed_cache(model, x, memory):
    return model(x, cache=model.gen_cache(memory, memory, model.StaticCache))


def decoding(model, x, following, memory):
    first, cache = model(x, memory, cache=model.gen_cache(memory))
    return first, model(following, memory, cache=cache)


def causally(model, source, target):
    return model(source, target, tgt_mask=model.generate_square_subsequent_mask(target.shape[1]))


def own_cell(p, **options):
    class Gated(p.nn.RNNCellBase):
        def __init__(self):
            super().__init__()
            self.inner = p.nn.LSTMCell(4, 3)

        @property
        def state_shape(self):
            return self.inner.state_shape

        def forward(self, inputs, states):
            output, states = self.inner(inputs, states)
            return (output * 2, inputs.sum(1)), states

    return p.nn.RNN(Gated(), **options)


def encoder(p, **options):
    return p.nn.TransformerEncoder(p.nn.TransformerEncoderLayer(4, 2, 5, 0.0, **options), 2, p.nn.LayerNorm(4))


def decoder(p, **options):
    return p.nn.TransformerDecoder(p.nn.TransformerDecoderLayer(4, 2, 5, 0.0, **options), 2)


ROWS, IMAGE, IMAGE_LAST, LINE, STEPS = ["N 4"], ["N 4 H W"], ["N H W 4"], ["N 4 W"], ["N T 4"]
PLAIN = "ReLU ReLU6 Sigmoid LogSigmoid Tanh Swish Silu Mish Hardswish Hardsigmoid Hardtanh LeakyReLU ELU SELU GELU"
LABELLED, PAIRED, ODDS = ["N 3", "label:N"], ["N 3", "N 3"], ["chance:N 3", "chance:N 3"]
VOLUME, POINTS = ["N 4 T H W"], [*IMAGE, "N T S 2"]
QKV = ["N T 2 3", "N S 2 3", "N S 2 3"]

ELEMENTWISE = [
    *(
        layer(name, ROWS)
        for name in [*PLAIN.split(), "Softplus", "Softsign", "Softmax", "LogSoftmax", "Identity", "PReLU"]
    ),
    layer("Softplus", ROWS, 2, 3),
    layer("ELU", ROWS, 0.5),
    layer("GELU", ROWS, "tanh"),
    layer("Softmax", LINE, 1),
    layer("PReLU", LINE, 4, 0.1),
    layer("PReLU", IMAGE_LAST, 4, data_format="NHWC"),
    function("hardsigmoid", ROWS, 0.2, 0.4),
    function("glu", ROWS),
    layer("Flatten", IMAGE),
    layer("Linear", STEPS, 4, 3),
    layer("Linear", ROWS, 4, 3, bias_attr=False),
    layer("Bilinear", ["N 4", "N 3"], 4, 3, 2),
    layer("Embedding", ["label:N T"], 3, 2, 1),
    layer("Embedding", ["label:N T"], 4, 2, scale_grad_by_freq=True),
    layer("Embedding", ["label:N T"], 4, 2, max_norm=0.3),
    layer("Dropout", ROWS, 0.25, mode="downscale_in_infer", then=in_eval),
    layer("Dropout2D", IMAGE, then=in_eval),
    function("one_hot", ["label:N T"], 4),
    function("one_hot", ["label:N T"]),
    function("sequence_mask", ["length:N"]),
    function("normalize", LINE),
    function("normalize", LINE, 3, -1),
    function("normalize", ROWS, 1),
    layer("CosineSimilarity", ["N 4 W", "1 4 W"]),
]
NORMALIZATIONS = [
    layer("BatchNorm1D", LINE, 4, 0.5),
    layer("BatchNorm1D", STEPS, 4, data_format="NLC"),
    layer("BatchNorm2D", IMAGE, 4),
    layer("BatchNorm2D", IMAGE, 4, then=in_eval),
    layer("BatchNorm2D", IMAGE_LAST, 4, weight_attr=False, bias_attr=False, data_format="NHWC"),
    layer("BatchNorm2D", IMAGE, 4, use_global_stats=True),
    layer("BatchNorm", IMAGE, 4, "relu"),
    layer("BatchNorm", IMAGE, 4, then=in_eval),
    layer("LayerNorm", ["N 2 4"], [2, 4]),
    layer("LayerNorm", STEPS, 4, bias=False),
    layer("GroupNorm", IMAGE, 2, 4),
    layer("GroupNorm", IMAGE_LAST, 2, 4, data_format="NHWC"),
    layer("InstanceNorm2D", IMAGE, 4),
    layer("InstanceNorm2D", IMAGE, 4, weight_attr=False, bias_attr=False),
]
CONVOLUTIONS = [
    layer("Conv1D", LINE, 4, 2, 3, 2, 1, groups=2),
    layer("Conv1D", STEPS, 4, 2, 2, padding=[0, 2], dilation=2, data_format="NLC"),
    layer("Conv2D", IMAGE, 4, 4, 3, 2, 1, groups=4, bias=False),
    layer("Conv2D", IMAGE, 4, 2, 3, 2, "SAME"),
    layer("Conv2D", IMAGE, 4, 2, (2, 3), padding="same", dilation=2),
    layer("Conv2D", IMAGE, 4, 2, 3, padding=[0, 1, 2, 0]),
    layer("Conv2D", IMAGE_LAST, 4, 2, 3, padding=[[0, 0], [1, 2], [0, 1], [0, 0]], data_format="NHWC"),
    *(layer("Conv2D", IMAGE, 4, 2, 3, padding=2, padding_mode=mode) for mode in ("reflect", "replicate", "circular")),
    layer("Conv2DTranspose", IMAGE, 4, 6, 3, 2, 1, 1, groups=2),
    layer("Conv2DTranspose", IMAGE_LAST, 4, 2, (2, 3), (1, 2), [0, 1, 2, 0], dilation=2, data_format="NHWC"),
    layer("Conv2DTranspose", IMAGE, 4, 2, 3, 2, "SAME"),
    layer("Conv1DTranspose", LINE, 4, 2, 4, 2, 1),
    custom(
        "conv2d_transpose-output_size",
        [*IMAGE, "4 2 3 3"],
        lambda p, x, w: p.F.conv2d_transpose(x, w, None, 2, 1, output_size=[x.shape[2] * 2, x.shape[3] * 2 - 1]),
    ),
    layer("Conv3D", VOLUME, 4, 2, (2, 3, 1), (2, 3, 2), 1, (2, 1, 1), 2),
    layer("Conv3D", ["N T H W 2"], 2, 3, 3, 2, "SAME", data_format="NDHWC"),
    layer("Conv3D", VOLUME, 4, 2, 2, padding=1, padding_mode="replicate"),
    layer("Conv3DTranspose", VOLUME, 4, 6, (3, 2, 3), 2, [1, 0, 1], 1, groups=2),
    layer("Conv3DTranspose", ["N T H W 2"], 2, 3, 2, dilation=2, data_format="NDHWC"),
    Case("weight_norm", lambda p: p.nn.utils.weight_norm(p.nn.Conv1D(4, 2, 3)), LINE),
    Case("weight_norm-columns", lambda p: p.nn.utils.weight_norm(p.nn.Linear(4, 2), dim=1), ROWS),
    function("unfold", IMAGE, [2, 3], 2, [1, 0, 1, 0]),
]
POOLS = [
    layer("MaxPool2D", IMAGE, 2),
    layer("MaxPool2D", IMAGE, 3, 2, 1, True),
    layer("MaxPool2D", IMAGE, 3, 2, ceil_mode=True),
    layer("MaxPool2D", IMAGE_LAST, (3, 2), 2, "SAME", data_format="NHWC"),
    layer("MaxPool2D", IMAGE, 6, 1, 2, True),
    layer("MaxPool1D", LINE, 3, 2, 1, True),
    layer("MaxPool1D", ["N 2 31"], 28, 3),
    layer("AvgPool2D", IMAGE, 3, 2, 1),
    layer("AvgPool2D", IMAGE, 3, 2, 1, exclusive=False),
    layer("AvgPool2D", IMAGE, 3, 2, 1, True),
    layer("AvgPool2D", IMAGE, 3, 2, 1, True, False),
    layer("AvgPool2D", IMAGE_LAST, 3, 2, "SAME", data_format="NHWC"),
    layer("AvgPool2D", IMAGE, 2, 1, [0, 1, 1, 0], exclusive=False, divisor_override=3),
    layer("AvgPool1D", LINE, 3, 2, 1),
    custom("avg_pool2d-whole", IMAGE, lambda p, x: p.F.avg_pool2d(x, x.shape[2:])),
    custom("max_pool2d-whole", IMAGE, lambda p, x: p.F.max_pool2d(x, x.shape[2:], return_mask=True)),
    custom("max_pool1d-whole", LINE, lambda p, x: p.F.max_pool1d(x, x.shape[2])),
    custom("avg_pool2d-square", IMAGE, lambda p, x: p.F.avg_pool2d(x, x.shape[2], divisor_override=2)),
    custom("avg_pool2d-halves", IMAGE, lambda p, x: p.F.avg_pool2d(x, [x.shape[2] // 2, 3], None, 1, True)),
    custom("max_pool2d-halves", IMAGE, lambda p, x: p.F.max_pool2d(x, x.shape[3] // 2, 2, 1, True, True)),
    layer("AdaptiveAvgPool2D", IMAGE, 1),
    layer("AdaptiveAvgPool2D", IMAGE, (None, 3)),
    layer("AdaptiveAvgPool2D", IMAGE_LAST, (4, 11), "NHWC"),
    layer("AdaptiveAvgPool2D", ["N 2 4 6"], 2),
    layer("AdaptiveAvgPool1D", LINE, 4),
    layer("AdaptiveMaxPool1D", LINE, 4, True),
    layer("AdaptiveMaxPool2D", IMAGE, (3, 4), True),
]
RESIZINGS = [
    *(layer("Pad2D", IMAGE, [1, 2, 0, 3], mode) for mode in ("constant", "reflect", "replicate", "circular")),
    layer("Pad2D", IMAGE_LAST, 1, value=2.0, data_format="NHWC"),
    layer("Pad1D", LINE, [2, 1], "reflect"),
    layer("ZeroPad2D", IMAGE, [1, 0, 0, 1]),
    function("pad", ROWS, [1, 0, 0, 2]),
    function("pad", ROWS, [1, 0, 0, 2], pad_from_left_axis=False),
    custom("pad-to_a_multiple", IMAGE, lambda p, x: p.F.pad(x, [0, -x.shape[3] % 4, 0, -x.shape[2] % 4])),
    *(layer("Upsample", IMAGE, [5, 13], None, mode) for mode in ("nearest", "bilinear", "bicubic", "area")),
    *(layer("Upsample", IMAGE, None, 1.7, mode) for mode in ("nearest", "bilinear", "bicubic")),
    *(layer("Upsample", IMAGE, [9, 4], None, mode, True) for mode in ("bilinear", "bicubic")),
    layer("Upsample", IMAGE_LAST, None, 2, data_format="NHWC"),
    layer("Upsample", IMAGE, None, [2, 0.5], "bilinear", align_mode=1),
    layer("Upsample", IMAGE, None, 1.5, "bilinear", recompute_scale_factor=True),
    layer("Upsample", IMAGE, [1, 3], None, "bilinear"),
    layer("Upsample", LINE, [11], None, "linear", data_format="NCW"),
    layer("Upsample", ["N 1 3 H W"], [2, 5, 4], None, "trilinear"),
    *(function("interpolate", IMAGE, [3, 11], mode=mode, antialias=True) for mode in ("bilinear", "bicubic")),
    custom("interpolate-like", [*IMAGE, "N T S"], lambda p, x, y: p.F.interpolate(x, y.shape[1:], mode="bilinear")),
    *(
        function("grid_sample", POINTS, "bilinear", padding, aligned)
        for padding, aligned in [
            ("zeros", True),
            ("zeros", False),
            ("border", False),
            ("reflection", True),
            ("reflection", False),
        ]
    ),
    function("grid_sample", [*VOLUME, "N 2 T S 3"]),
    custom("grid_sample-nearest", POINTS, lambda p, x, grid: p.F.grid_sample(x, grid.detach() / 2, "nearest")),
    custom("affine_grid", ["N 2 3"], lambda p, x: p.F.affine_grid(x, [x.shape[0], 1, 3, 4])),
    custom("affine_grid-volume", ["N 3 4"], lambda p, x: p.F.affine_grid(x, [x.shape[0], 1, 2, 3, 4], False)),
    function("temporal_shift", ["6 5 H W"], 3, 0.3),
    function("temporal_shift", ["6 H W 4"], 2, data_format="NHWC"),
    layer("PixelShuffle", IMAGE, 2),
    layer("PixelShuffle", ["N H W 8"], 2, "NHWC"),
]
LOSSES = [
    layer("CrossEntropyLoss", LABELLED),
    layer("CrossEntropyLoss", ["N 3 T", "label:N T"], ignore_index=1, axis=1),
    layer("CrossEntropyLoss", ["N T 3", "label:N T 1"], reduction="none"),
    layer("CrossEntropyLoss", LABELLED, reduction="none", label_smoothing=0.1),
    layer("CrossEntropyLoss", ["chance:N 3", "label:N"], use_softmax=False),
    custom("cross_entropy-weighted", LABELLED, lambda p, x, y: p.F.cross_entropy(x, y, weights(p))),
    custom(
        "cross_entropy-soft",
        PAIRED,
        lambda p, x, y: p.F.cross_entropy(x, p.F.softmax(y.detach()), weights(p), soft_label=True, label_smoothing=0.2),
    ),
    function("softmax_with_cross_entropy", ["N 3", "label:N 1"]),
    layer("NLLLoss", ["N 3 H W", "label:N H W"]),
    layer("NLLLoss", LABELLED, ignore_index=1),  # Paddle never returns from ignoring a label of an image.
    custom("nll_loss-weighted", LABELLED, lambda p, x, y: p.F.nll_loss(x, y, weights(p))),
    layer("MSELoss", PAIRED, "sum"),
    layer("L1Loss", PAIRED),
    layer("SmoothL1Loss", PAIRED, "none", 2.0),
    layer("SmoothL1Loss", PAIRED, "mean", 2.0, False),
    custom("kl_div", ODDS, lambda p, x, y: p.nn.KLDivLoss("batchmean")(x, y.detach())),
    custom("kl_div-log_target", PAIRED, lambda p, x, y: p.F.kl_div(x, y.detach(), "none", True)),
    custom("binary_cross_entropy", ODDS, lambda p, x, y: p.F.binary_cross_entropy(x, y.detach(), weights(p))),
    custom(
        "binary_cross_entropy_with_logits",
        ["N 3", "chance:N 3"],
        lambda p, x, y: p.F.binary_cross_entropy_with_logits(x, y.detach(), weights(p), "none", weights(p) + 1),
    ),
    custom("sigmoid_focal_loss", ["N 3", "chance:N 3"], lambda p, x, y: p.F.sigmoid_focal_loss(x, y.detach())),
    custom(
        "sigmoid_focal_loss-normalized",
        ["N 3", "chance:N 3"],
        lambda p, x, y: p.F.sigmoid_focal_loss(x, y.detach(), weights(p)[1:2], 0.4, 1.5, "none"),
    ),
    function("pairwise_distance", PAIRED),
    function("pairwise_distance", PAIRED, 3, 0.1, True),
    function("label_smooth", ["chance:N 3"]),
]
RECURRENCES = [
    layer("LSTMCell", ROWS, 4, 3),
    layer("GRUCell", ["N 4", "N 3"], 4, 3),
    layer("SimpleRNNCell", ROWS, 4, 3, "relu"),
    layer("LSTM", STEPS, 4, 3),
    layer("LSTM", [*STEPS, "length:N"], 4, 3, 2, "bidirect", then=with_lengths),
    layer("LSTM", ["T N 4", "2 N 3", "2 N 3"], 4, 3, 2, time_major=True, then=with_state_pair),
    layer("LSTM", STEPS, 4, 3, 2, proj_size=2),
    layer("GRU", [*STEPS, "2 N 3"], 4, 3, direction="bidirectional"),
    layer("GRU", ["T N 4", "length:N"], 4, 3, 2, time_major=True, then=with_lengths),
    layer("SimpleRNN", STEPS, 4, 3),
    Case("RNN-reversed", lambda p: p.nn.RNN(p.nn.GRUCell(4, 3), True), [*STEPS, "length:N"], with_lengths),
    Case("RNN-own_cell", own_cell, STEPS),
    Case("RNN-own_cell-reversed", lambda p: own_cell(p, is_reverse=True), [*STEPS, "length:N"], with_lengths),
    Case("BiRNN", lambda p: p.nn.BiRNN(p.nn.GRUCell(4, 3), p.nn.SimpleRNNCell(4, 3)), STEPS),
]
ATTENTIONS = [
    function("scaled_dot_product_attention", QKV),
    function("scaled_dot_product_attention", QKV, is_causal=True, scale=0.3),
    function("scaled_dot_product_attention", [*QKV, "mask:N 1 T S"]),
    function("scaled_dot_product_attention", [*QKV, "T S"]),
    function("scaled_dot_product_attention", ["N T 4 3", *QKV[1:]]),
    layer("MultiHeadAttention", STEPS, 4, 2),
    layer("MultiHeadAttention", [*STEPS, "N S 3", "N S 5", "mask:N 1 1 S"], 4, 2, 0.0, 3, 5, True),
    layer("MultiHeadAttention", [*STEPS, "N 1 4"], 4, 2, then=with_growing_cache),
    layer("MultiHeadAttention", [*STEPS, "N S 4"], 4, 2, bias_attr=False, then=with_fixed_cache),
    Case("TransformerEncoder", encoder, [*STEPS, "mask:T T"]),
    Case(
        "TransformerEncoder-cached",
        lambda p: encoder(p, activation="gelu", normalize_before=True),
        [*STEPS, "N 1 4"],
        with_growing_cache,
    ),
    Case("TransformerDecoder-cached", decoder, [*STEPS, "N 1 4", "N S 4"], decoding),
    Case("TransformerDecoder", lambda p: decoder(p, normalize_before=True), [*STEPS, "N S 4", "T T", "mask:T S"]),
    layer("Transformer", ["N S 4", *STEPS], 4, 2, 1, 1, 5, 0.0, then=causally),
]
CASES = [*ELEMENTWISE, *NORMALIZATIONS, *CONVOLUTIONS, *POOLS, *RESIZINGS, *LOSSES, *RECURRENCES, *ATTENTIONS]


def weights(p):
    return p.top.to_tensor([1.0, 2.0, 0.5])
