"""Exporting to ONNX in tests. Every file goes through the checker, and runs on onnxruntime."""

import tempfile
from pathlib import Path

import onnx
import onnxruntime

import dy2static as ds
from dy2static.onnx.graph import Graph, Wire
from dy2static.onnx.translation import translate
from dy2static.onnx.writing import write

RunFailure = (
    onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument,
    onnxruntime.capi.onnxruntime_pybind11_state.Fail,
)


class Loaded:
    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.model = onnx.load(path, load_external_data=False)
        self.session = onnxruntime.InferenceSession(path, options)

    def __call__(self, *arrays):
        names = [each.name for each in self.model.graph.input]
        return self.session.run(None, dict(zip(names, arrays, strict=True)))

    def kinds(self, graph=None):
        """The type of every node, nested ones included."""
        found = []
        for node in (graph or self.model.graph).node:
            found += [node.op_type, *(kind for each in node.attribute if each.g.node for kind in self.kinds(each.g))]
        return found


def exported(target, input_spec, **options):
    with tempfile.TemporaryDirectory() as folder:
        ds.onnx.export(target, f"{folder}/model", input_spec, **options)
        return Loaded(f"{folder}/model.onnx")


def translated(program, opset=20):
    body = program.body
    g = Graph(opset, [])
    g.root.inputs = [Wire(f"in{i}", var.dtype, var.shape) for i, var in enumerate(body.params)]
    for i, (var, wire) in enumerate(zip(body.yields, translate(g, program, g.root.inputs), strict=True)):
        g.add_output(f"out{i}", wire, var.shape)
    with tempfile.TemporaryDirectory() as folder:
        write(g, Path(folder, "model.onnx"))
        return Loaded(f"{folder}/model.onnx")
