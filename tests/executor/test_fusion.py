"""Fused programs compute what unfused ones do, in few kernels."""

import itertools
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dy2static.executor.cpu import NativeProgram, load_runtime
from dy2static.ir import dims, ops, prim
from dy2static.ir.builder import cond, current_builder
from dy2static.ir.program import Role
from dy2static.ir.types import BOOL
from support.programs import assert_close, build, compiled_forms, native, op_names, reference, tensor, types_of
from support.random_graphs import RUNS, RandomGraphs


@settings(max_examples=int(os.environ.get("DY2STATIC_TEST_GRAPHS", "4")))
@given(st.lists(st.integers(0, 2**32), min_size=12, max_size=12, unique=True))
def test_random_graphs(seeds):
    graphs = RandomGraphs(seeds)
    interpreted = reference(graphs.program)
    for compiled, run in itertools.product(compiled_forms(graphs.program), range(RUNS)):
        arrays = graphs.inputs(run)
        for seed, found, expected in zip(graphs.seed_of_output, compiled(*arrays), interpreted(*arrays), strict=True):
            np.testing.assert_array_equal(found, expected, err_msg=f"seed {seed}, run {run}", strict=True)


@pytest.mark.parametrize("symbolic", [False, True], ids=["known sizes", "unknown sizes"])
def test_a_normalised_softmax_is_one_kernel(symbolic):
    def function(x, scale, shift):
        normalised = prim.layer_norm(x, scale, shift, axes=(2,), epsilon=1e-5)
        return [prim.softmax(prim.gelu(normalised, approximate=False), axis=2)]

    generator = np.random.default_rng(0)
    arrays = [generator.normal(size=shape).astype(np.float32) for shape in [(30, 20, 70), (70,), (70,)]]
    program = build(function, *types_of(arrays, symbolic))
    compiled = NativeProgram(program)
    assert op_names(compiled.program).count("fusion_group") == 1
    assert_close(compiled.run(arrays, None, False)[:-1], reference(program)(*arrays))


def test_a_sum_has_the_same_bits_on_any_number_of_threads():
    x = np.random.default_rng(0).normal(size=(3000, 257)).astype(np.float32)
    run = native(
        build(
            lambda x: [ops.reduce_sum.over(x), ops.reduce_sum.over(x, [0]), ops.matmul(ops.swap_last(x), x)],
            *types_of([x]),
        )
    )
    runtime = load_runtime()
    threads, expected = runtime.d2s_threads(), run(x)
    runtime.d2s_set_threads(1)
    try:
        alone = run(x)
    finally:
        runtime.d2s_set_threads(threads)
    assert [each.tobytes() for each in alone] == [each.tobytes() for each in expected]


def test_a_decided_branch_whose_arms_differ_in_size():
    def function(one, two):
        (chosen,) = cond(ops.scalar(True, BOOL), lambda: [one], lambda: [two])
        return [ops.reduce_sum.over(chosen, [2])]

    arrays = np.arange(12.0).reshape(1, 3, 4), np.ones((2, 3, 4))
    assert_close(native(build(function, *types_of(arrays)))(*arrays), [arrays[0].sum(axis=2)])


def test_sizes_that_backward_takes_to_be_equal_fuse_and_are_still_checked():
    def function(x, y):
        current_builder().role = Role.BACKWARD | Role.GRADIENT_PASS
        return [ops.exp(x) * ops.exp(y)]

    compiled = NativeProgram(build(function, tensor(dims.fresh()), tensor(dims.fresh())))
    assert op_names(compiled.program).count("fusion_group") == 1
    assert compiled.run([np.zeros(2, "float32")] * 2, None, False)[0].tolist() == [1, 1]
    with pytest.raises(ValueError, match="size 3 where its tensor has 2"):
        compiled.run([np.zeros(2, "float32"), np.zeros(3, "float32")], None, False)


def test_an_unknown_length_may_or_may_not_be_repeated():
    def function(x, y):
        total = ops.broadcast_to(x, [3, 70]) + ops.broadcast_to(y, [3, 70])
        return [total, ops.reduce_max.over(total, [1])]

    run, generator = native(build(function, tensor(3, dims.fresh()), tensor(dims.fresh()))), np.random.default_rng(0)
    for x_length, y_length in itertools.product((1, 70), repeat=2):
        x, y = generator.random((3, x_length), np.float32), generator.random(y_length, np.float32)
        expected = np.broadcast_to(x + y, (3, 70))
        for found, wanted in zip(run(x, y), [expected, expected.max(axis=1)], strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)
