"""From a graph to a file. This is the only module that imports the `onnx` package."""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dy2static.ir.dims import Dim

from ..files import bytes_of, replacing
from .graph import Graph, Node, Scope, Wire

OPSETS = range(13, onnx.defs.onnx_opset_version() + 1)
# A protobuf message ends at 2 GiB. The rest is left for the nodes.
MAX_EMBEDDED_BYTES = 2**31 - 2**26
_SMALL_BYTES, _ALIGNMENT = 1024, 4096


def _prune(scope: Scope, wanted: set[Wire]) -> None:
    """Drop what the rules made but nothing reads. Adds the rest of what `scope` reads to `wanted`."""
    wanted.update(scope.outputs)
    kept = []
    for node in reversed(scope.nodes):
        if not wanted.isdisjoint(node.outputs):
            kept.append(node)
            wanted.update(wire for wire in node.inputs if wire)
            for value in node.attributes.values():
                if isinstance(value, Scope):
                    _prune(value, wanted)
    scope.nodes, scope.constants = kept[::-1], [wire for wire in scope.constants if wire in wanted]


def _declaration(wire: Wire, shape: Sequence[int | str | None] | None) -> onnx.ValueInfoProto:
    declare = helper.make_tensor_sequence_value_info if wire.is_sequence else helper.make_tensor_value_info
    return declare(wire.name, helper.np_dtype_to_tensor_dtype(wire.dtype), shape)


def _inner_declaration(wire: Wire) -> onnx.ValueInfoProto:
    """Without symbols: runtimes plan memory by them, and on a path not taken ours need not hold."""
    return _declaration(wire, None if wire.shape is None else [n if isinstance(n, int) else None for n in wire.shape])


def _attribute(value: Any) -> Any:
    if isinstance(value, Scope):
        graph = _graph(value, "block")
        graph.input.extend(map(_inner_declaration, value.inputs))
        graph.output.extend(map(_inner_declaration, value.outputs))
        graph.initializer.extend(map(_tensor, value.constants))
        return graph
    if isinstance(value, np.dtype):
        return helper.np_dtype_to_tensor_dtype(value)
    return numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value


def _node(node: Node) -> onnx.NodeProto:
    inputs, outputs = [wire.name if wire else "" for wire in node.inputs], [wire.name for wire in node.outputs]
    attributes = {name: _attribute(value) for name, value in node.attributes.items()}
    return helper.make_node(node.kind, inputs, outputs, node.name or outputs[0], **attributes)


def _graph(scope: Scope, name: str) -> onnx.GraphProto:
    # Shape inference loses track across a loop, and runtimes fuse less where they do not know the shapes.
    results = [wire for node in scope.nodes if node.kind in ("If", "Loop") for wire in node.outputs]
    known = [_inner_declaration(wire) for wire in results if wire.shape is not None and wire not in scope.outputs]
    return helper.make_graph(list(map(_node, scope.nodes)), name, [], [], value_info=known)


def _tensor(wire: Wire) -> onnx.TensorProto:
    return numpy_helper.from_array(np.asarray(wire.array), wire.name)


def _bytes(wire: Wire) -> memoryview:
    return bytes_of(np.asarray(wire.array))


def _write_weights(path: Path, weights: Sequence[Wire]) -> tuple[Path, list[onnx.TensorProto]]:
    """The file is named after its contents, so the old model keeps its weights until it is itself replaced."""
    checksum, tensors = 0, []
    for wire in weights:
        checksum = zlib.crc32(_bytes(wire), checksum)
    target = path.with_name(f"{path.name}.{checksum:08x}.data")
    with replacing(target) as file:
        for wire in weights:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            tensor = onnx.TensorProto(name=wire.name, data_type=helper.np_dtype_to_tensor_dtype(wire.dtype))
            tensor.dims.extend(np.asarray(wire.array).shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            extent = {"location": target.name, "offset": file.tell(), "length": file.write(_bytes(wire))}
            for key, value in extent.items():
                tensor.external_data.add(key=key, value=str(value))
            tensors.append(tensor)
    return target, tensors


def _interface(wire: Wire, dim_names: dict[Dim, str]) -> onnx.ValueInfoProto:
    """An unknown size is named after the first input or output that has it."""
    if wire.shape is None:
        return _declaration(wire, None)
    sizes = enumerate(wire.shape)
    return _declaration(
        wire, [n if isinstance(n, int) else dim_names.setdefault(n, f"{wire.name}_{i}") for i, n in sizes]
    )


def write(g: Graph, path: Path) -> None:
    root, opsets = g.root, [helper.make_opsetid("", g.opset)]
    _prune(root, set())
    version = helper.find_min_ir_version_for(opsets)
    model = helper.make_model(_graph(root, "model"), opset_imports=opsets, ir_version=version)
    model.producer_name = "dy2static"
    dim_names: dict[Dim, str] = {}
    model.graph.input.extend(_interface(wire, dim_names) for wire in root.inputs)
    model.graph.output.extend(_interface(wire, dim_names) for wire in root.outputs)

    sizes = {wire: np.asarray(wire.array).nbytes for wire in root.constants}
    is_large = sum(sizes.values()) > MAX_EMBEDDED_BYTES
    external = [wire for wire in root.constants if is_large and sizes[wire] > _SMALL_BYTES]
    model.graph.initializer.extend(_tensor(wire) for wire in root.constants if wire not in external)
    data_file, tensors = _write_weights(path, external) if external else (None, [])
    model.graph.initializer.extend(tensors)
    with replacing(path) as file:
        file.write(model.SerializeToString())
    for sibling in path.parent.iterdir():
        if sibling != data_file and re.fullmatch(rf"{re.escape(path.name)}\.[0-9a-f]{{8}}\.data", sibling.name):
            sibling.unlink(missing_ok=True)
