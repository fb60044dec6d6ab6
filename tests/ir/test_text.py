"""Printing and parsing are inverses, and the parser refuses everything else."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dy2static.backward.partial import differentiate
from dy2static.ir import dims, ops, parse, prim, to_text, verify
from dy2static.ir.builder import cond, current_builder, for_loop
from dy2static.ir.dispatch import apply
from dy2static.ir.errors import Span
from dy2static.ir.types import FLAG, FLOAT32, FLOAT64, INT64
from support.programs import assert_same, build, reference, tensor
from support.random_graphs import RandomGraphs

EXAMPLE = """program (%0 "x": float32[s0, 3] grad) {
  %1: float32[s0] grad = reduce_sum(%0, axes=(1,), keepdim=False) at ("model.py", 7, "loss", "sum")
  yield %1
}"""


def round_trip(program):
    callbacks = []
    text = to_text(program, callbacks=callbacks)
    parsed = parse(text, callbacks)
    verify(parsed)
    assert to_text(parsed) == text
    return parsed


def of_every_kind():
    def function(x):
        current_builder().location = Span("model.py", 3, "f")
        (doubled,) = apply(ops.host, x, callback=lambda array: (array * 2,), results=(tensor(dims.ANY),))

        def step(i, state):
            items, y = state
            return [ops.list_set(items, i, y), *cond(i > 0, lambda: [prim.softmax(y, axis=0)], lambda: [y * doubled])]

        items, y = for_loop(
            x.size(0),
            [ops.list_new(element=x.type), x],
            step,
            [ops.list_new(element=tensor(dims.ANY)).type, tensor(dims.ANY)],
        )
        return [ops.list_get(items, ops.as_index(1)) + y + ops.constant(array=np.ones(1, FLOAT32))]

    return differentiate(build(function, tensor(dims.fresh()), grad=True)).program


def test_the_documented_example():
    assert str(parse(EXAMPLE)) == EXAMPLE
    assert " at " not in to_text(parse(EXAMPLE), locations=False)


def test_control_flow_lists_callbacks_and_gradients():
    program, x = of_every_kind(), np.array([0.5, 1, 2], FLOAT32)
    for found, expected in zip(reference(round_trip(program))(x), reference(program)(x), strict=True):
        assert_same(found, expected)


def test_random_graphs():
    graphs = RandomGraphs(range(100, 110))
    arrays = graphs.inputs(1)
    for found, expected in zip(
        reference(round_trip(graphs.program))(*arrays), reference(graphs.program)(*arrays), strict=True
    ):
        assert_same(found, expected)


def test_numbers_keep_every_bit():
    floats = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 1e22, 0.1, np.float32(0.1), np.int64(3), np.True_]
    arrays = [np.array(floats, FLOAT32), np.zeros((0, 2), INT64), np.array(True), np.array([[-(2**63), 2**63 - 1]])]
    program = build(lambda: [*(ops.scalar(x, FLOAT64) for x in floats), *(ops.constant(array=x) for x in arrays)])
    for found, expected in zip(reference(parse(str(program)))(), reference(program)(), strict=True):
        assert_same(found, expected)


@settings(max_examples=30)
@given(st.text() | st.sampled_from(['")\n  yield %0\n}', "\\", "@0", "\ud800", "\u2028"]))
def test_any_string(string):
    def function(flag):
        flag.name, current_builder().location = string, Span(string, 1, string, string)
        ops.require(flag, ValueError, string)
        return []

    body = round_trip(build(function, FLAG)).body
    assert body.params[0].name == body.ops[0].attributes["message"] == body.ops[0].location.file == string


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("reduce_sum", "eval", "line 2 .* expected an op"),
        ("sum(%0", "sum(%5", "line 2 .* a defined variable"),
        ("%1:", "%0:", "line 2 .* a new variable"),
        ("float32[s0, 3]", "float32[s0, -3]", "line 1 .* a dimension"),
        ("float32[s0, 3]", "object[3]", "line 1 .* a dtype"),
        ("False", "@0", "line 2 .* a known callback"),
        ("False", "array(int8, (1,), (999,))", "line 2 .* an array"),
        ("False", "(" * 5000, "line 2 .* less nesting"),
        ('7, "loss", "sum"', "7", "line 2 .* a location"),
        ("\n}", "", "line 3 .* found the end"),
        ("\n}", "\n} more", "line 4 .* 'more'"),
    ],
    ids=range(11),
)
def test_errors_name_the_line(old, new, message):
    with pytest.raises(ValueError, match=message):
        parse(EXAMPLE.replace(old, new))


def test_damaged_text_raises_nothing_but_value_errors():
    callbacks, generator, refused = [], random.Random(0), 0
    words = (
        to_text(of_every_kind(), callbacks=callbacks)
        .replace("(", " ( ")
        .replace(")", " ) ")
        .replace("=", " = ")
        .split(" ")
    )
    for _ in range(150):
        damaged = list(words)
        damaged[generator.randrange(len(words))] = generator.choice(words)
        try:
            verify(parse(" ".join(damaged), callbacks))
        except ValueError:
            refused += 1
    assert refused > 100
