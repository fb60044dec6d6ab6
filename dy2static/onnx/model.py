"""From a traced model to a graph: its inputs, weights and outputs, and the state that ONNX cannot keep."""

from __future__ import annotations

from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Program
from dy2static.ir.types import BFLOAT16, innermost

from ..export.flat import flattened
from ..export.model import RANDOM_KINDS, Model, State
from .graph import Graph, Wire
from .rules import lists
from .rules.random import fresh_seed
from .translation import translate


def model_graph(model: Model, opset: int) -> Graph:
    _refuse_changing_state(model)
    program, outputs = flattened(model, "ONNX")
    _refuse_bfloat16(program, model)
    if not outputs:
        raise ConversionError(
            "An ONNX model needs an output, but this returns none.", fix="Return a tensor.", at=model.at
        )
    program.body.yields = [var for output in outputs for var in (output.value, output.length) if var is not None]

    g = Graph(opset, [*model.inputs, *(output.name for output in outputs)])
    g.root.inputs = [Wire(name, var.dtype, var.shape) for name, var in zip(model.inputs, model.input_vars, strict=True)]
    results = iter(translate(g, program, [*g.root.inputs, *(_state(g, state) for state in model.state)]))
    for output in outputs:
        result = next(results)
        if isinstance(result, lists.Listed):
            count = next(results)
            assert isinstance(count, Wire)
            g.add_output(output.name, lists.first(g, result, g.after_checks(count)), None)
        else:
            g.add_output(output.name, result, output.value.shape)
    return g


def _state(g: Graph, state: State) -> Wire:
    """A file cannot carry the generator from one run to the next, so each run starts it from a new seed."""
    return fresh_seed(g) if state.kind in RANDOM_KINDS else g.weight(state.name, state.array)


def _refuse_bfloat16(program: Program, model: Model) -> None:
    made = [(var, each.location) for each in program.body.walk_executed() for var in (*each.inputs, *each.results)]
    for var, at in [*made, *((var, None) for var in program.body.params)]:
        if innermost(var.type).dtype == BFLOAT16:
            raise ConversionError(
                "bfloat16 cannot be exported to ONNX.",
                why="onnxruntime lacks most ops for it on the CPU.",
                fix="Export in float32 or float16, or use `ds.jit.save` or `ds.jit.export_c`.",
                at=at or model.at,
            )


def _refuse_changing_state(model: Model) -> None:
    for name, value, feeds_back in model.changes:
        if feeds_back:
            writer = model.program.body.producers().get(value)
            raise ConversionError(
                f"`{name}` changes from one call to the next, which cannot be exported to ONNX.",
                why="An ONNX model keeps nothing between runs.",
                fix="Pass it in and return its new value; or use `ds.jit.save` or `ds.jit.export_c`, which keep it. "
                "If only training changes it, export in eval mode.",
                at=(writer and writer.location) or model.at,
            )
