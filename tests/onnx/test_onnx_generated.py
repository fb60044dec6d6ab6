"""Generated Python programs, with their gradients, give the same on onnxruntime as in the interpreter."""

import random
import re

import numpy as np
import pytest

from dy2static.export.tracing import trace_model
from dy2static.ir import Block, Program
from dy2static.ir.types import TensorType
from dy2static.static import InputSpec
from support.onnx_models import RunFailure, translated
from support.program_check import State, inputs_for, load
from support.program_strategy import program_from
from support.programs import reference

WRAPPER = """
def total(value):
    if isinstance(value, tuple):
        return sum([total(each) for each in value])
    return value.sum() if isinstance(value, ds.Tensor) else 0.0

def wrapper(x, y, n):
    x, y = x.detach(), y.detach()
    x.stop_gradient = False
    state = State()
    result = main(x * 1, y * 1, n, state)
    return result, state.count, ds.grad(total((result, state.vector, x)), x)
"""


def traced(seed):
    source = re.sub(r"\bprint\((.*)\)$", r"(\1,)", program_from(seed), flags=re.MULTILINE)
    namespace = load(source + WRAPPER).__globals__
    namespace.update(State=State, calls=0)
    return trace_model(namespace["wrapper"], [*[InputSpec([3], "float64")] * 2, InputSpec([], "int64")])


@pytest.mark.parametrize("seed", range(12))
def test_generated_programs(seed):
    model = traced(seed)
    body = model.program.body
    program = Program(Block(body.params, body.ops, [var for var in body.yields if isinstance(var.type, TensorType)]))
    exported, interpreted = translated(program), reference(program)
    for vectors, n in inputs_for(random.Random(seed)):
        arrays = [*map(np.array, (*vectors, n)), *(state.array for state in model.state)]
        try:
            expected = interpreted(*arrays)
        except Exception:
            with pytest.raises(RunFailure):
                exported(*arrays)
        else:
            for found, want in zip(exported(*arrays), expected, strict=True):
                np.testing.assert_allclose(found, want, rtol=1e-9, atol=1e-11, strict=True)
