"""Ways to apply each differentiable op, at points where it is smooth."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import dy2static as ds
from dy2static.ir import ops, prim
from dy2static.ir.prim import chain_rule, convolution, determinants, error_functions, gamma_functions
from dy2static.nn import functional as F
from dy2static.tensor.box import read, wrap

_COMPARES = "its result is bool"
_BITS = "it takes only bools and integers"
_LISTS = "lists exist only inside programs, so tests/backward differentiates them"
_CONTROL = "it owns blocks, so tests/backward differentiates it"
_EXECUTOR = "an executor introduces it, after backward has been built"
EXEMPT = {
    **dict.fromkeys(["equal", "not_equal", "less_than", "less_equal"], _COMPARES),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"], _BITS),
    **dict.fromkeys(["list_get", "list_set", "list_clear", "list_retype"], _LISTS),
    **dict.fromkeys(["custom_gradient", "recomputed"], "only programs have it: see tests/mechanisms"),
    **dict.fromkeys(["if", "while", "for"], _CONTROL),
    **dict.fromkeys(["copy", "splat", "fusion_group", "matmul_pack", "matmul_packed"], _EXECUTOR),
}
# The entries, of any table, for which Paddle is no reference.
NOT_IN_PADDLE = {
    **dict.fromkeys(["barrier", "gate-present", "gate-absent", "replace_data", "unfold", "fold"], "an op of our IR"),
    **dict.fromkeys(["put-accumulate", "update_slice-accumulate", "sort"], "an op of our IR"),
    **dict.fromkeys(["dropout", "normal", "randperm", "bernoulli", "multinomial"], "its random numbers are others"),
    **dict.fromkeys(["conv2d_input_gradient", "conv2d_weight_gradient"], "an op of our IR"),
    "broadcast_to": "its `fill_` takes only numbers",
    "layer_norm": "its weights must be flat",
}
OTHER_GRADIENT_IN_PADDLE = {
    "floor_divide": "it gives none, where ours is zero",
    "lerp": "it gives the weight none",
    "in_place": "it gives none to what was written through a view",
    "put-repeated": "it reads memory that was never written",
    "matmul-batched": "it fails on this broadcast",
    "positions": "it marks integer positions as wanting one",
}


class Entry(NamedTuple):
    name: str  # The op's name, then optionally "-" and what sets this entry apart.
    function: Callable
    shapes: list
    positive: bool = False
    # Fewer digits than float64 survive the op, so it gets inputs and a step that float32 holds exactly.
    exact: bool = False
    # The axes, counted from the end, whose sizes must be known when it is converted.
    fixed_axes: int = 0

    @property
    def op(self):
        return self.name.partition("-")[0]

    def arrays(self):
        """Distinct values, clear of the multiples of a half, where ops have their kinks and steps."""
        rng = np.random.default_rng(0)
        sizes = [int(np.prod(shape)) for shape in self.shapes]
        values = rng.permutation(np.linspace(0.05, 0.45, sum(sizes))) + rng.integers(1, 4, sum(sizes)) / 2
        values = values if self.positive else values * rng.choice([-1, 1], sum(sizes))
        values = np.round(values * 64) / 64 if self.exact else values
        parts = np.split(values, np.cumsum(sizes)[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]


def assigned(x, index, new):
    copy = x.clone()
    copy[index] = new
    return copy


def gate(x, present):
    return wrap(ops.gate(read(ds.to_tensor(present)), read(x)))


def rewritten_without_gradient(x):
    return wrap(ops.replace_data(read(x), ops.detach(read(x))))


def accumulated_rows(x, update):
    return wrap(ops.put(read(x), read(ds.to_tensor([2, 0, 2])), read(update), axis=0, accumulate=True))


def accumulated_window(x, update):
    return wrap(ops.update_slice(read(x), read(update), [1, 3], [1, -2], accumulate=True))


def unfold(x):
    return wrap(ops.unfold(read(x), size=(2, 3), stride=(1, 2), padding=(1, 1), dilation=(2, 1)))


def fold(patches):
    return wrap(ops.fold(read(patches), shape=(3, 3), stride=(1, 2), padding=(0, 1), dilation=(1, 1)))


_GEOMETRY = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 1), "groups": 1}


def conv2d_input_gradient(maps, weight):
    return wrap(convolution.conv2d_input_gradient(read(maps), read(weight), shape=(3, 3), **_GEOMETRY))


def conv2d_weight_gradient(images, maps):
    return wrap(convolution.conv2d_weight_gradient(read(images), read(maps), size=(2, 2), **_GEOMETRY))


def batch_norm(x, weight, bias):
    return F.batch_norm(x, ds.zeros([3], x.dtype), ds.ones([3], x.dtype), weight, bias, training=True)


def dropout(x):
    ds.seed(3)
    return F.dropout(x, 0.4)


def unequal_pieces(x):
    first, _, last = ds.split(x, [1, -1, 2], axis=1)
    return first * last


def weighted_cross_entropy(x):
    return F.cross_entropy(x, ds.to_tensor([3, 0, 1]), ds.to_tensor([1, 2, 3, 4], x.dtype), ignore_index=0)


def applying(op, prepare=lambda x: x, pick=lambda results: results[-1], **attributes):
    """For an op that only NumPy code or a VJP uses."""

    def function(*inputs):
        operands = ops.broadcast_together(*[prepare(read(x)) for x in inputs])
        return wrap(pick(ds.ir.dispatch.apply(op, *operands, **attributes)))

    return function


def shrunk(x):
    return x * 0.4


def polar_factor(results):
    """Unlike the singular vectors themselves, it does not depend on a choice of signs."""
    return ops.matmul(results[0] * ops.unsqueeze(ops.sin(results[1]), [0]), results[2])


M, ROW, COLUMN, SQUARE = (2, 3), (3,), (2, 1), (3, 3)
OF_THE_IR = [
    *(
        Entry(op.name, applying(op), [ROW])
        for op in (prim.cbrt, prim.asinh, prim.erfc, prim.erfcx, prim.ndtr, prim.log_ndtr)
    ),
    *(Entry(op.name, applying(op, shrunk), [ROW], positive=True) for op in (prim.erfinv, prim.erfcinv, prim.ndtri)),
    *(Entry(op.name, applying(op), [ROW], positive=True) for op in (prim.gamma, prim.gammaln, prim.digamma)),
    *(
        Entry(op.name, applying(op), [COLUMN, ROW])
        for op in (ops.copysign, prim.hypot, prim.absorbing_multiply, chain_rule.times_sign)
    ),
    *(
        Entry(op.name, applying(op), [COLUMN, (2,)], positive=True)
        for op in (prim.xlogy, prim.xlog1py, prim.rel_entr, prim.beta, prim.betaln)
    ),
    *(Entry(op.name, applying(op), [SQUARE]) for op in (prim.det, prim.slogdet, determinants.cofactors)),
    Entry("careful_log", applying(ops.careful_log), [ROW], positive=True),
    Entry("acosh", applying(prim.acosh, lambda x: x + 1), [ROW], positive=True),
    Entry("sinc", applying(prim.sinc, order=0), [M]),
    Entry("reciprocal_erfcx", applying(error_functions.reciprocal_erfcx, lambda x: x + 2), [ROW]),
    Entry("erfcx_derivative", applying(error_functions.erfcx_derivative, lambda x: x + 1, order=1), [ROW]),
    Entry("polygamma", applying(gamma_functions.polygamma, order=1), [ROW], positive=True),
    Entry("polygamma_change", applying(gamma_functions.polygamma_change, order=0), [COLUMN, (2,)], positive=True),
    Entry("cofactors_change", applying(determinants.cofactors_change), [SQUARE, SQUARE]),
    Entry("svd", applying(prim.svd, pick=polar_factor), [M]),
    Entry("unless_zero", applying(chain_rule.unless_zero, signed=True), [ROW, ROW]),
]
NOT_IN_PADDLE.update(dict.fromkeys([entry.name for entry in OF_THE_IR], "an op of our IR"))
TABLE = [
    *OF_THE_IR,
    Entry("vector_norm", lambda x: ds.norm(x, 3, 1) + ds.norm(x), [M]),
    Entry("add", ds.add, [COLUMN, ROW]),
    Entry("subtract", ds.subtract, [ROW, M]),
    Entry("multiply", ds.multiply, [M, COLUMN]),
    Entry("multiply-scalar", ds.multiply, [(), M]),
    Entry("divide", ds.divide, [M, ROW]),
    Entry("floor_divide", ds.floor_divide, [M, ROW]),
    Entry("remainder", ds.remainder, [M, ROW]),
    Entry("pow", ds.pow, [M, ROW], positive=True),
    Entry("pow-whole", lambda x: x**3, [M]),
    Entry("maximum", ds.maximum, [M, ROW]),
    Entry("minimum", ds.minimum, [COLUMN, M]),
    Entry("neg", ds.neg, [M]),
    Entry("abs", ds.abs, [M]),
    Entry("sign", ds.sign, [M]),
    Entry("floor", ds.floor, [M]),
    Entry("round", ds.round, [M]),
    Entry("sqrt", ds.sqrt, [M], positive=True),
    Entry("barrier", lambda x: ds.Tensor._of(ds.ir.ops.elementwise.barrier(x._read())), [M]),
    Entry("square_root", ds.rsqrt, [M], positive=True),
    Entry("sort", lambda x: wrap(prim.sort(x._read(), axis=1)), [M]),
    Entry("tile", lambda x: ds.tile(x, [2, 1, 3]), [M]),
    Entry(
        "cross_entropy2", lambda x: F.cross_entropy(x, ds.to_tensor([2, -100]), use_softmax=False), [M], positive=True
    ),
    Entry("exp", ds.exp, [M]),
    Entry("log", ds.log, [M], positive=True),
    Entry("expm1", ds.expm1, [M]),
    Entry("log1p", ds.log1p, [M], positive=True),
    Entry("log2", ds.log2, [M], positive=True),
    Entry("log10", ds.log10, [M], positive=True),
    Entry("atan2", ds.atan2, [M, ROW]),
    Entry("tanh", ds.tanh, [M]),
    Entry("erf", ds.erf, [M]),
    Entry("sin", ds.sin, [M]),
    Entry("cos", ds.cos, [M]),
    Entry("cast", lambda x: x.astype("float32").astype("float64"), [M], exact=True),
    Entry("where", lambda x, y: ds.where(x > 0, x, y), [M, ROW]),
    Entry("where-clip", lambda x: ds.clip(x, -1.0, 1.5), [M]),
    Entry("gate-present", lambda x: gate(x, True), [M]),
    Entry("gate-absent", lambda x: gate(x, False) + x, [M]),
    Entry("identity", ds.clone, [M]),
    Entry("replace_data", rewritten_without_gradient, [M]),
    Entry("take-repeated", lambda x: x[:, [[2, 0], [2, -2]]], [M]),
    Entry("take-mask", lambda x: x[x > 0], [M]),
    Entry("take-sort", lambda x: ds.sort(x, 0, descending=True), [(3, 2)]),
    Entry("take-topk", lambda x: ds.topk(x, 2)[0], [M]),
    Entry("put-repeated", lambda x, y: assigned(x, [1, 2, 1], y), [(3, 2), (3, 2)]),
    Entry("put-accumulate", accumulated_rows, [(3, 2), (3, 2)]),
    Entry("reshape", lambda x: x.reshape([3, -1]), [M]),
    Entry("transpose", lambda x: x.transpose([1, 2, 0]), [(2, 3, 2)]),
    Entry("expand", lambda x: x.expand([2, 2, 3]), [COLUMN]),
    Entry("broadcast_to", lambda x: ds.zeros([2, 3], x.dtype).fill_(x), [COLUMN]),
    Entry("slice", lambda x: x[1:, ::-2], [(3, 4)]),
    Entry("update_slice", lambda x, y: assigned(x, (slice(1, None), slice(None, None, -2)), y), [(3, 4), (2,)]),
    Entry("update_slice-accumulate", accumulated_window, [(3, 4), (2, 2)]),
    Entry("concat", lambda x, y: ds.concat([x, y, x], 1), [M, COLUMN]),
    Entry("split", unequal_pieces, [(2, 5)]),
    Entry("matmul", ds.matmul, [M, (3, 2)]),
    Entry("matmul-batched", lambda x, y: ds.matmul(x, y, transpose_y=True), [(2, 1, 2, 3), (2, 2, 3)]),
    Entry("matmul-vector", ds.matmul, [ROW, (2, 3, 2)]),
    Entry("unfold", unfold, [(1, 2, 3, 3)]),
    Entry("fold", fold, [(1, 1, 2, 2, 2, 2)], fixed_axes=4),
    Entry("conv2d", lambda x, w, b: F.conv2d(x, w, b, (2, 1), (1, 0)), [(2, 2, 3, 3), (2, 2, 2, 2), (2,)]),
    Entry("conv2d-grouped", lambda x, w: F.conv2d(x, w, dilation=2, groups=2), [(1, 2, 4, 3), (4, 1, 2, 2)]),
    Entry("conv2d_input_gradient", conv2d_input_gradient, [(1, 2, 2, 2), (2, 1, 2, 2)]),
    Entry("conv2d_weight_gradient", conv2d_weight_gradient, [(2, 1, 3, 3), (2, 2, 2, 2)]),
    Entry("reduce_sum", lambda x: x.sum([0, 2]), [(2, 3, 2)]),
    Entry("reduce_sum-all", ds.sum, [M]),
    Entry("reduce_max", lambda x: x.max(1), [M]),
    Entry("reduce_min", lambda x: x.min(0, keepdim=True), [M]),
    Entry("reduce_mean", lambda x: x.mean(1), [M]),
    Entry("reduce_mean-std", lambda x: x.std(1), [M]),
    Entry("cumsum", lambda x: x.cumsum(1), [M]),
    Entry("logsumexp", lambda x: x.logsumexp(1), [M]),
    Entry("layer_norm", lambda x, w, b: F.layer_norm(x, [2, 3], w, b), [(2, 2, 3), M, M]),
    Entry("batch_norm", batch_norm, [(2, 3, 2), ROW, ROW]),
    Entry("instance_norm", lambda x, w, b: F.instance_norm(x, weight=w, bias=b), [(2, 2, 4), (2,), (2,)]),
    Entry("group_norm", lambda x, w, b: F.group_norm(x, 2, weight=w, bias=b), [(2, 4, 2), (4,), (4,)]),
    Entry("relu", F.relu, [M]),
    Entry("leaky_relu", lambda x: F.leaky_relu(x, 0.2), [M]),
    Entry("sigmoid", F.sigmoid, [M]),
    Entry("silu", F.silu, [M]),
    Entry("gelu", F.gelu, [M]),
    Entry("gelu-approximate", lambda x: F.gelu(x, approximate=True), [M]),
    Entry("softmax", lambda x: F.softmax(x, 0), [M]),
    Entry("log_softmax", F.log_softmax, [M]),
    Entry("dropout", dropout, [(3, 4)]),
    Entry("embedding", lambda w: F.embedding(ds.to_tensor([[2, 0], [2, 1]]), w), [(4, 2)]),
    Entry("softmax_cross_entropy", lambda x: F.cross_entropy(x, ds.to_tensor([2, 0]), reduction="none"), [M]),
    Entry("softmax_cross_entropy-weighted", weighted_cross_entropy, [(3, 4)]),
]
