"""Matrix products against NumPy's. The elements are small integers, so any order of summation is exact."""

import itertools

import numpy as np
import pytest

from dy2static.executor.cpu import NativeProgram
from dy2static.ir import dims, ops
from dy2static.ir.builder import for_loop
from dy2static.ir.types import FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8
from support.programs import build, native, op_names, tensor, types_of

# Around the height and width of a tile, and the depth and width of a block.
ROWS, DEPTHS, COLUMNS = (0, 1, 5, 6, 7, 25, 31), (0, 1, 3, 33, 257), (0, 1, 3, 4, 16, 17, 64, 65, 300)
LARGE = [(200, 300, 130), (7, 600, 700), (500, 70, 2), (97, 64, 1030), (1, 520, 1024), (700, 20, 64)]
LARGE += [(1, 37, 2103), (12, 70, 2100), (20, 300, 333), (50, 130, 1100)]  # Few rows, which stream a matrix.


def samples(generator, shape, dtype):
    return generator.integers(-3, 4, shape).astype(dtype)


def assert_all_equal(found, expected, label=""):
    for i, (a, b) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_array_equal(a, b, err_msg=f"product {i} of {label}", strict=True)


def exact_product(x, y):
    return (x.astype(np.float64) @ y.astype(np.float64)).astype(np.int64).astype(x.dtype)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64, UINT8, INT8, INT32, INT64], ids=str)
def test_shape_sweep_in_every_layout(dtype):
    def function(x, turned_x, y, turned_y, wide_y):
        depth, columns = y.sizes
        spaced = ops.window(wide_y, [depth - 1, 0], [depth, columns], [-1, 2])
        return [ops.matmul(a, b) for a in (x, ops.swap_last(turned_x)) for b in (y, ops.swap_last(turned_y), spaced)]

    m, k, n, wide = (dims.fresh() for _ in range(4))
    run = native(
        build(function, *(tensor(*shape, dtype=dtype) for shape in [(m, k), (k, m), (k, n), (n, k), (k, wide)]))
    )
    generator = np.random.default_rng(0)
    shapes = (
        [*itertools.product(ROWS, DEPTHS, COLUMNS), *LARGE] if dtype.kind == "f" else [(0, 2, 2), (2, 0, 2), (7, 33, 5)]
    )
    for rows, depth, columns in shapes:
        x, y = samples(generator, (rows, depth), dtype), samples(generator, (depth, columns), dtype)
        assert_all_equal(
            run(x, x.T, y, y.T, np.repeat(y[::-1], 2, axis=1)), [exact_product(x, y)] * 6, (rows, depth, columns)
        )


@pytest.mark.parametrize("symbolic", [False, True], ids=["known sizes", "unknown sizes"])
def test_batches_broadcast(symbolic):
    pairs = [
        ((2, 3, 5, 7), (2, 3, 7, 9)),
        ((2, 1, 5, 7), (3, 7, 9)),
        ((4, 5, 7), (7, 9)),
        ((5, 7), (1, 4, 7, 1)),
        ((0, 5, 7), (7, 9)),
        ((6, 40, 70), (6, 70, 90)),
        ((2, 3, 100, 30), (2, 1, 30, 54)),
    ]
    generator = np.random.default_rng(1)
    arrays = [
        samples(generator, shape, dtype) for dtype in (FLOAT32, FLOAT64, INT32) for pair in pairs for shape in pair
    ]
    run = native(build(lambda *xs: list(map(ops.matmul, xs[::2], xs[1::2])), *types_of(arrays, symbolic)))
    assert_all_equal(run(*arrays), list(map(exact_product, arrays[::2], arrays[1::2])))


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_a_reused_operand_is_packed_once(dtype):
    def function(*arrays):
        results = []
        for x, y, turned in zip(arrays[::3], arrays[1::3], arrays[2::3], strict=True):
            results += [ops.matmul(x, y), ops.matmul(ops.broadcast_to(-x, [2, *x.sizes]), y)]
            results += for_loop(
                ops.as_index(2), [results[-2]], lambda _, s, x=x, t=turned: [s[0] + ops.matmul(x, ops.swap_last(t))]
            )
        return results

    generator, arrays, expected = np.random.default_rng(2), [], []
    shapes = [(1, 1, 4), (1, 300, 83), (7, 33, 17), (6, 5, 64), (25, 300, 65), (40, 520, 300), (3, 0, 5)]
    for rows, depth, columns in shapes:
        x, y = samples(generator, (rows, depth), dtype), samples(generator, (depth, columns), dtype)
        arrays += [x, y, y.T]
        expected += [x @ y, np.stack([-x @ y] * 2), 3 * x @ y]
    compiled = NativeProgram(build(function, *types_of(arrays)))
    assert op_names(compiled.program).count("matmul_pack") == len(shapes)
    assert_all_equal(compiled.run(arrays, None, False)[:-1], expected)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_a_bias_or_a_total_is_added_by_the_product(dtype):
    def function(x, y, turned_y, bias, total):
        rows = ops.reshape(ops.matmul(x, ops.swap_last(turned_y)), [1, *total.sizes])
        return [bias + rows, ops.matmul(x, y) + -total, ops.matmul(-x, y) + ops.broadcast_to(bias, total.sizes)]

    m, k, n = (dims.fresh() for _ in range(3))
    compiled = NativeProgram(
        build(function, *(tensor(*s, dtype=dtype) for s in [(m, k), (k, n), (n, k), (n,), (m, n)]))
    )
    assert op_names(compiled.program).count("matmul_add") == 3
    generator = np.random.default_rng(4)
    for m, k, n in [*itertools.product((0, 1, 4, 13), DEPTHS, COLUMNS), *LARGE]:
        x, y, bias, total = (samples(generator, shape, dtype) for shape in [(m, k), (k, n), (n,), (m, n)])
        expected = [(x @ y + bias)[None], x @ y - total, bias - x @ y]
        assert_all_equal(compiled.run([x, y, y.T, bias, total], None, False)[:-1], expected, (m, k, n))


def test_a_sum_of_thin_products_becomes_one():
    def function(bias, *parts):
        return [sum((ops.matmul(ops.swap_last(x), y) for x, y in zip(parts[::2], parts[1::2], strict=True)), bias)]

    generator = np.random.default_rng(3)
    bias, *parts = arrays = [samples(generator, shape, FLOAT32) for shape in [(20, 30), *[(2, 20), (2, 30)] * 4]]
    compiled = NativeProgram(build(function, *types_of(arrays)))
    assert [name for name in op_names(compiled.program) if "matmul" in name] == ["matmul_add"]
    expected = bias + sum(x.T @ y for x, y in zip(parts[::2], parts[1::2], strict=True))
    assert_all_equal(compiled.run(arrays, None, False)[:-1], [expected])


def test_nan_and_infinity_reach_only_their_own_results():
    x, y = np.ones((7, 5), FLOAT32), np.ones((5, 19), FLOAT32)
    x[2, 1], y[1, 18], y[0, 3] = np.inf, 0, np.nan
    with np.errstate(invalid="ignore"):
        expected = (x[:, :, None] * y).sum(axis=1)
    assert_all_equal(native(build(lambda x, y: [ops.matmul(x, y)], *types_of([x, y])))(x, y), [expected])
