"""Composites that ONNX has an op for. Runtimes have these for float32 and float16; the rest are lowered.

So are `sigmoid` and `log_softmax`: onnxruntime's kernels lose the tail of the one, and the infinities of the other.
"""

from __future__ import annotations

from typing import Any

from dy2static.ir import dims, prim
from dy2static.ir.ops.linalg import Pair
from dy2static.ir.prim.pooling import Sides, avg_pool2d, max_pool2d
from dy2static.ir.prim.transposed_convolution import conv2d_transpose
from dy2static.ir.program import Operation

from ..graph import Graph, Wire
from .reduce import is_short_sum
from .registry import rule, same_as


def has_kernel(operation: Operation, opset: int) -> bool:
    dtype = operation.inputs[0].dtype
    return dtype.kind == "f" and dtype.itemsize <= 4


def _has_elements(operation: Operation, opset: int) -> bool:
    """Whether the axes that it averages over are known not to be empty."""
    sizes = [operation.inputs[0].shape[axis] for axis in operation.attributes["axes"]]
    return has_kernel(operation, opset) and bool(sizes) and dims.is_static(sizes) and 0 not in sizes


rule(prim.softmax, when=has_kernel)(same_as("Softmax"))
rule(prim.relu, when=has_kernel)(same_as("Relu"))


@rule(prim.leaky_relu, when=has_kernel)
def _leaky_relu(g: Graph, operation: Operation, x: Wire, *, slope: float) -> Wire:
    return g.op("LeakyRelu", x, alpha=float(slope))


@rule(prim.gelu, when=lambda operation, opset: opset >= 20 and has_kernel(operation, opset))
def _gelu(g: Graph, operation: Operation, x: Wire, *, approximate: bool) -> Wire:
    return g.op("Gelu", x, approximate="tanh" if approximate else "none")


@rule(prim.reduce_mean, when=lambda operation, opset: _has_elements(operation, opset) and is_short_sum(operation))
def _mean(g: Graph, operation: Operation, x: Wire, *, axes: tuple[int, ...], keepdim: bool) -> Wire:
    return g.reduce("ReduceMean", x, axes, keepdim)


def _normalizes_from(operation: Operation, first: int) -> bool:
    return bool(operation.attributes["axes"] == tuple(range(first, operation.result.rank)))


def _is_layer_norm(operation: Operation, opset: int) -> bool:
    x, *affine = operation.inputs
    first = x.rank - len(operation.attributes["axes"])
    fits = all(each.shape in ((), x.shape[first:]) for each in affine)
    return opset >= 17 and _has_elements(operation, opset) and _normalizes_from(operation, first) and fits


@rule(prim.layer_norm, when=_is_layer_norm)
def _layer_norm(g: Graph, operation: Operation, x: Wire, *affine: Wire, axes: tuple[int, ...], epsilon: float) -> Wire:
    shape = g.constant(operation.result.shape[axes[0] :])
    scale, shift = (each if each.shape else g.op("Expand", each, shape) for each in affine)
    return g.op("LayerNormalization", x, scale, shift, axis=-len(axes), epsilon=float(epsilon))


def _is_instance_norm(operation: Operation, opset: int) -> bool:
    return _has_elements(operation, opset) and _normalizes_from(operation, 2)


@rule(prim.instance_norm, prim.group_norm, when=_is_instance_norm)
def _instance_norm(
    g: Graph, operation: Operation, x: Wire, scale: Wire, shift: Wire, *, axes: tuple[int, ...], epsilon: float
) -> Wire:
    ones, zeros = (g.full(g.vector([g.size(x, 1)]), value, x.dtype) for value in (1, 0))
    return g.op("Add", g.op("Mul", g.op("InstanceNormalization", x, ones, zeros, epsilon=float(epsilon)), scale), shift)


@rule(prim.tile)
def _tile(g: Graph, operation: Operation, x: Wire, *, times: tuple[int, ...]) -> Wire:
    return g.op("Tile", x, g.constant(times)) if times else x


def _sliding(operation: Operation, stride: Pair, padding: Pair, dilation: Pair) -> dict[str, Any]:
    window = list(operation.inputs[1].shape[2:])
    return {"kernel_shape": window, "strides": list(stride), "pads": [*padding, *padding], "dilations": list(dilation)}


@rule(prim.conv2d, when=has_kernel)
def _conv2d(g: Graph, operation: Operation, x: Wire, weight: Wire, *, groups: int, **geometry: Pair) -> Wire:
    return g.op("Conv", x, weight, group=groups, **_sliding(operation, **geometry))


@rule(conv2d_transpose, when=has_kernel)
def _conv2d_transpose(
    g: Graph, operation: Operation, x: Wire, weight: Wire, *, output_padding: Pair, groups: int, **geometry: Pair
) -> Wire:
    extra = list(output_padding)
    return g.op("ConvTranspose", x, weight, group=groups, output_padding=extra, **_sliding(operation, **geometry))


@rule(max_pool2d, when=has_kernel)
def _max_pool2d(g: Graph, operation: Operation, x: Wire, *, size: Pair, stride: Pair, padding: Sides) -> Wire:
    """`MaxPool` may skip a NaN, and give the lowest float for -inf. The corrections use ops that every runtime has."""
    geometry: dict[str, Any] = {"kernel_shape": list(size), "strides": list(stride), "pads": list(padding)}
    wide = g.widen(x)
    peaks = g.op("Mul", g.op("MaxPool", g.op("Mul", wide, 0.5), **geometry), 2)  # The lowest float overflows.
    # In [0, inf], unless the window holds a NaN.
    average = g.op("AveragePool", g.op("Relu", wide), count_include_pad=1, **geometry)
    one_or_nan = g.op("Add", g.op("Div", 1e-10, g.op("Add", average, 1)), 1)
    return g.cast(g.op("Mul", peaks, one_or_nan), x.dtype)


@rule(avg_pool2d, when=has_kernel)
def _avg_pool2d(
    g: Graph, operation: Operation, x: Wire, *, size: Pair, stride: Pair, padding: Sides, exclusive: bool
) -> Wire:
    geometry: dict[str, Any] = {"kernel_shape": list(size), "strides": list(stride), "pads": list(padding)}
    return g.op("AveragePool", x, count_include_pad=int(not exclusive), **geometry)
