"""Each primitive gives the same result on onnxruntime as in the interpreter."""

import importlib.util
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from dy2static.ir import Block, dims, ops
from dy2static.ir.builder import current_builder, for_loop
from dy2static.ir.dispatch import OPS
from dy2static.ir.types import ALL_DTYPES, BFLOAT16, FLOAT64, INDEX, INT32, INT64, ListType
from dy2static.onnx.rules import RULES
from support.onnx_models import RunFailure, translated
from support.programs import build, reference, tensor
from support.random_graphs import RUNS, RandomGraphs

APPROXIMATED = {
    *("exp", "log", "careful_log", "tanh", "erf", "sin", "cos", "pow", "expm1", "log1p", "log2", "log10", "atan2"),
}


class Compared:
    def __init__(self, function, *types):
        program = build(function, *types)
        self.exported, self.reference = translated(program), reference(program)
        producers = program.body.producers()
        self.names = [producers[var].type if var in producers else "input" for var in program.body.yields]

    def check(self, *arrays):
        for name, found, expected in zip(self.names, self.exported(*arrays), self.reference(*arrays), strict=True):
            label = f"{name} of {[(array.shape, array.dtype.name) for array in arrays]}"
            if name in APPROXIMATED and expected.dtype.kind == "f":
                info = np.finfo(expected.dtype)
                np.testing.assert_allclose(found, expected, 4 * info.eps, info.tiny, err_msg=label, strict=True)
            else:
                np.testing.assert_array_equal(found, expected, label, strict=True)


def compiled_cases():
    """A private copy of the compiled executors' tests, so that a case added there is tried here too."""
    path = Path(__file__).parents[1] / "executor" / "test_compiled_primitives.py"
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("compiled_cases", path))
    with mock.patch(
        "dy2static.ir.types.ALL_DTYPES", [each for each in ALL_DTYPES if each != BFLOAT16]
    ):  # It is refused.
        module.__spec__.loader.exec_module(module)
    module.Compared = Compared
    tests = {name: test for name, test in vars(module).items() if name.startswith("test_")}
    return {name: test for name, test in tests.items() if "Compared" in test.__code__.co_names}


globals().update(compiled_cases())


def test_every_primitive_has_a_rule():
    made_after_tracing = {"copy", "splat", "look_up", "is_seeded", *(name for name in OPS if name.startswith("call_"))}
    refused = {"library_call", "real", "imag", "complex"}
    only_in_a_call = {"host", "load", "load_copy", "store", "store_at", "store_where", "fence", "lend"}
    assert {
        op.name for op in OPS.values() if op.kernel and op not in RULES
    } <= made_after_tracing | only_in_a_call | refused


@pytest.mark.parametrize("first_seed", [0, 20, 40])
def test_random_graphs(first_seed):
    graphs = RandomGraphs(range(first_seed, first_seed + 20))
    exported, interpreted = translated(graphs.program), reference(graphs.program)
    for run in range(RUNS):
        arrays = graphs.inputs(run)
        for seed, found, expected in zip(graphs.seed_of_output, exported(*arrays), interpreted(*arrays), strict=True):
            np.testing.assert_array_equal(found, expected, err_msg=f"seed {seed}, run {run}", strict=True)


@pytest.mark.parametrize("dtype", [INT32, INT64], ids=str)
def test_large_integers_keep_every_digit(dtype):
    def function(x):
        reductions = [op.over(x, [axis]) for op in (ops.reduce_sum, ops.reduce_max, ops.reduce_min) for axis in (0, 1)]
        orders = [ops.argmax(x, axis=1, largest=True), ops.argsort(x, axis=1, descending=False)]
        turned = ops.transpose(x, [1, 0])
        return [*reductions, *orders, ops.cumsum(x, axis=1), ops.matmul(x, turned), ops.maximum(x, -x), x // 3, x % 7]

    info = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(info.min, info.max, (5, 37), dtype)
    x[0] = info.max - np.arange(37) % 5
    Compared(function, tensor(5, 37, dtype=dtype)).check(x)


def test_functions_that_onnx_lacks_are_accurate_in_float64():
    x = np.random.default_rng(0).normal(size=2000) * 10.0 ** np.repeat([0.5, 0, -2, -9], 500)
    compared = Compared(
        lambda x, y: [ops.erf(x), ops.expm1(x), ops.log1p(x), ops.log2(y), ops.log10(y), ops.atan2(x, y)],
        *[tensor(dims.fresh(), dtype=FLOAT64)] * 2,
    )
    compared.check(x, np.roll(x, 250))
    exponents = np.arange(23.0)
    assert compared.exported(exponents, 2**exponents)[3].tolist() == exponents.tolist()
    assert compared.exported(exponents, 10**exponents)[4].tolist() == exponents.tolist()


def test_lists_nested_three_deep():
    def function(x, count):
        def nested(element, depth):
            def fill(i, state):
                item = ops.narrow(x, 0, 0, i) if depth == 1 else nested(element.element, depth - 1)
                return [ops.list_set(state[0], i, item)]

            return for_loop(count, [ops.list_new(element=element)], fill, [ListType(element)])[0]

        value = nested(ListType(ListType(tensor(dims.ANY, 2))), 3)
        for _ in range(3):
            value = ops.list_get(value, count - 1)
        return [value]

    compared = Compared(function, tensor(4, 2), INDEX)
    for count in (1, 3):
        compared.check(np.arange(8, dtype=np.float32).reshape(4, 2), np.array(count))


@pytest.mark.parametrize(("wrap", "good", "bad"), [(True, (-3, 2), (-4, 3)), (False, (0, 2), (-1, 3))])
def test_an_index_out_of_range_fails_even_if_nothing_reads_it(wrap, good, bad):
    def function(index):
        ops.checked_index(index, 3, wrap)
        return [-index]

    run = translated(build(function, tensor(2, dtype=INT64)))
    assert run(np.array(good))[0].tolist() == [-each for each in good]
    for index in bad:
        with pytest.raises(RunFailure, match="IndexError"):
            run(np.array([0, index]))


def test_a_broadcast_does_not_accept_a_longer_axis():
    run = translated(build(lambda x, size: [ops.broadcast_to(x, [size])], tensor(dims.fresh()), INDEX))
    assert run(np.ones(1, np.float32), np.array(3))[0].shape == (3,)
    with pytest.raises(RunFailure):
        run(np.ones(3, np.float32), np.array(1))


def test_a_for_with_its_index_and_collected_values():
    def function(x, n):
        builder, body = current_builder(), Block()
        index, total = body.add_param(INDEX), body.add_param(x.type)
        with builder.inside(body):
            builder.finish([total * 2 + ops.take(x, ops.check_index(index, x.like(3), wrap=False), axis=0), index])
        last, indices = builder.append_for(n, [x], body)
        (added,) = for_loop(n, [n], lambda i, state: [state[0] + ops.list_get(indices, i)])
        return [last, added, ops.list_extent(indices)]

    compared, x = Compared(function, tensor(3, dtype=INT64), INDEX), np.array([1, 2, 3])
    for count in (-2, 0, 1, 3):
        compared.check(x, np.array(count))
    with pytest.raises(RunFailure):
        compared.exported(x, np.array(4))
