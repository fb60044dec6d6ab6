"""The direct convolutions against their rules, run by NumPy. The elements are small integers, so sums are exact."""

import itertools
import random

import numpy as np
import pytest

from dy2static.executor.cpu import NativeProgram, load_runtime
from dy2static.executor.cpu.threads import thread_count
from dy2static.ir import dims, ops, prim
from dy2static.ir.prim.convolution import conv2d, conv2d_input_gradient, conv2d_weight_gradient
from dy2static.ir.prim.pooling import max_pool2d
from support.programs import assert_same, build, native, op_names, reference, tensor, types_of

# The window, stride, padding, dilation and groups.
GEOMETRIES = [
    ((3, 3), (1, 1), (1, 1), (1, 1), 1),
    ((3, 3), (2, 2), (1, 1), (1, 1), 1),
    ((1, 1), (2, 2), (0, 0), (1, 1), 1),
    ((1, 1), (1, 1), (0, 0), (1, 1), 2),
    ((7, 7), (2, 2), (3, 3), (1, 1), 1),
    ((1, 5), (1, 3), (0, 4), (1, 1), 3),
    ((3, 2), (2, 4), (5, 0), (2, 6), 2),
    ((2, 3), (3, 2), (0, 2), (2, 3), 1),
    ((3, 3), (1, 1), (1, 1), (1, 1), 12),
    ((5, 5), (2, 1), (2, 2), (1, 1), 12),
]
# The batch, channels and filters per group, height and width.
EDGES = [(0, 2, 2, 9, 9), (2, 0, 2, 9, 9), (2, 2, 0, 9, 9), (1, 1, 1, 7, 7), (3, 1, 2, 40, 61)]
LARGE = [(1, 70, 37, 14, 14), (9, 5, 70, 8, 9), (1, 3, 7, 70, 75), (2, 25, 24, 31, 45), (1, 1, 25, 8, 530)]
# Around the lines, blocks, runs and batches of winograd.c.
WIDE = [
    (1, 16, 16, 6, 6),
    (2, 17, 23, 7, 9),
    (1, 67, 81, 6, 7),
    (1, 85, 16, 9, 6),
    (1, 16, 19, 6, 131),
    (5, 24, 40, 23, 26),
]
PLAIN = {"stride": (1, 1), "padding": (1, 1), "dilation": (1, 1), "groups": 1}


def all_three(x, weight, **options):
    maps = conv2d(x, weight, **options)
    grad, (shape, sizes) = maps % 3, ops.split_sizes(x.sizes[2:])
    by_x = conv2d_input_gradient(grad, weight, *sizes, shape=shape, **options)
    return [maps, by_x, conv2d_weight_gradient(x, grad, size=weight.shape[2:], **options)]


def program_for(window, stride, padding, dilation, groups):
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    images, weights = tensor(*(dims.fresh() for _ in range(4))), tensor(dims.fresh(), dims.fresh(), *window)
    return build(lambda x, weight: all_three(x, weight, **options), images, weights)


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
def test_every_size(geometry):
    program, window, groups = program_for(*geometry), geometry[0], geometry[-1]
    compiled, expected = native(program), reference(program)
    chooser, generator = random.Random(0), np.random.default_rng(0)
    drawn = [[chooser.randint(*span) for span in [(1, 3), (1, 9), (1, 20), (7, 20), (7, 36)]] for _ in range(12)]
    for batch, channels, filters, *image in itertools.chain(EDGES, LARGE if groups < 3 else [], drawn):
        shapes = (batch, channels * groups, *image), (filters * groups, channels, *window)
        arrays = [generator.integers(-2, 3, shape).astype(np.float32) for shape in shapes]
        for found, wanted in zip(compiled(*arrays), expected(*arrays), strict=True):
            np.testing.assert_array_equal(found, wanted, err_msg=str(shapes), strict=True)


@pytest.mark.parametrize("padding", [(1, 1), (0, 4)], ids=str)
def test_many_channels_by_three_by_three(padding):
    program, generator = program_for((3, 3), (1, 1), padding, (1, 1), 1), np.random.default_rng(0)
    compiled, expected = native(program), reference(program)
    for batch, channels, filters, *image in [*WIDE, (0, 16, 16, 6, 6), (1, 16, 16, 3, 1)]:
        shapes = (batch, channels, *image), (filters, channels, 3, 3)
        arrays = [generator.integers(-2, 3, shape).astype(np.float32) for shape in shapes]
        for found, wanted in zip(compiled(*arrays), expected(*arrays), strict=True):
            np.testing.assert_array_equal(found, wanted, err_msg=str(shapes), strict=True)


@pytest.fixture(scope="module")
def convolve():
    """The result, and the gradient for the images when that of the result is the images themselves."""

    def function(x, weight):
        return [conv2d(x, weight, **PLAIN), conv2d_input_gradient(x, weight, shape=(11, 9), **PLAIN)]

    def programs(dtype):
        return build(function, tensor(dims.fresh(), 80, 11, 9, dtype=dtype), tensor(80, 80, 3, 3, dtype=dtype))

    exact = reference(programs(np.float64))
    return native(programs(np.float32)), lambda *arrays: exact(*(each.astype(np.float64) for each in arrays))


def normal(*shapes):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape, np.float32) for shape in shapes]


def test_errors_are_those_of_rounding_within_each_window(convolve):
    (compiled, exact), (x, weight) = convolve, normal((2, 80, 11, 9), (80, 80, 3, 3))
    x[0, :, 5, 4] *= 1e20
    for found, wanted, scale in zip(compiled(x, weight), exact(x, weight), exact(abs(x), abs(weight)), strict=True):
        assert (abs(found - wanted) <= 4 * np.finfo(np.float32).eps * scale).all()


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, 3e38])
def test_only_results_that_should_be_are_not_finite(convolve, special):
    (compiled, exact), (x, weight) = convolve, normal((2, 80, 11, 9), (80, 80, 3, 3))
    weight = abs(weight) / 100
    x[1, 79, 9, 6:8] = special  # The transform adds these two, and subtracts them.
    for found, wanted in zip(compiled(x, weight), exact(x, weight), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)


def test_neither_threads_nor_the_batch_change_a_result(convolve):
    compiled, (x, weight) = convolve[0], normal((21, 80, 11, 9), (80, 80, 3, 3))
    expected, set_threads = compiled(x, weight), load_runtime().d2s_set_threads
    try:
        for threads, batch in itertools.product({1, thread_count()}, (1, 21)):
            set_threads(threads)
            for found, wanted in zip(compiled(x[:batch], weight), expected, strict=True):
                np.testing.assert_array_equal(found, wanted[:batch])
    finally:
        set_threads(thread_count())


def test_a_bias_a_residual_and_a_relu_are_part_of_the_convolution():
    def function(*arrays):
        results = []
        for x, weight, bias, residual in zip(*[iter(arrays)] * 4, strict=True):
            options = PLAIN | {"groups": x.shape[1] // weight.shape[1] if weight.shape[1] else 1}
            first, second, third = (conv2d(x * scale, weight, **options) for scale in (1, 2, 3))
            results += [prim.relu(residual + (first + bias)), second + residual, prim.relu(third)]
        return results

    generator, arrays = np.random.default_rng(0), []
    # The last run of the first has three columns. The last has no channels.
    for images, weight in [
        ((2, 16, 5, 67), (21, 16)),
        ((2, 6, 5, 7), (50, 3)),
        ((2, 4, 5, 6), (6, 2)),
        ((2, 0, 3, 3), (3, 0)),
    ]:
        shapes = images, (*weight, 3, 3), (weight[0], 1, 1), (images[0], weight[0], *images[2:])
        arrays += [generator.integers(-2, 3, shape).astype(np.float32) for shape in shapes]
        arrays[-1][1, 1, 1, [0, 1, -1]] = np.nan, -np.inf, np.nan
    program = build(function, *types_of(arrays))
    compiled = NativeProgram(program)
    assert not {"conv2d", "add", "maximum"} & set(op_names(compiled.program))
    for found, wanted in zip(compiled.run(arrays, None, False)[:-1], reference(program)(*arrays), strict=True):
        assert_same(found, wanted)


def test_other_arithmetic_stays_outside_the_convolution():
    def function(x, weight):
        a, b, c, d, e = (conv2d(x * scale, weight, **PLAIN) for scale in range(1, 6))
        bias = ops.window(x, [0] * 4, [1, 3, 1, 1], [1] * 4)
        by_column = ops.window(x, [0] * 4, [1, 1, 1, 3], [1] * 4)
        return [a, prim.relu(a), prim.relu(b) + bias, c + by_column, ops.maximum(d, d.like(1)), e + e]

    generator = np.random.default_rng(0)
    arrays = [generator.integers(-2, 3, (3, 3, 3, 3)).astype(np.float32) for _ in range(2)]
    program = build(function, *types_of(arrays))
    for found, wanted in zip(native(program)(*arrays), reference(program)(*arrays), strict=True):
        assert_same(found, wanted)


def test_no_patches_are_copied_out():
    assert not {"unfold", "fold"} & set(op_names(NativeProgram(program_for(*GEOMETRIES[0])).program))


@pytest.mark.parametrize("filters", [1, 5])
def test_a_nan_reaches_only_the_taps_that_read_it(filters):
    def function(x, grad):
        options = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "groups": 1}
        return [conv2d_weight_gradient(x, grad, size=(3, 3), **options)]

    x, grad = np.ones((1, 1, 6, 6), np.float32), np.ones((1, filters, 4, 4), np.float32)
    x[0, 0, 2, 5] = np.nan
    program = build(function, tensor(*x.shape), tensor(*grad.shape))
    np.testing.assert_array_equal(native(program)(x, grad)[0], reference(program)(x, grad)[0])


def test_sizes_that_do_not_fit_are_an_error():
    run = native(program_for(*GEOMETRIES[0]))
    with pytest.raises(ValueError, match=r"cannot convolve \[1, 2, 5, 5\] with \[4, 3, 3, 3\]"):
        run(np.ones((1, 2, 5, 5), np.float32), np.ones((4, 3, 3, 3), np.float32))


def test_a_max_pool_is_one_pass():
    windows = [
        ((3, 3), (2, 2), (1, 1, 1, 1)),
        ((2, 2), (2, 2), (0, 0, 1, 1)),
        ((1, 4), (3, 1), (0, 3, 0, 2)),
        ((5, 2), (1, 3), (4, 0, 0, 1)),
        ((9, 37), (1, 1), (0, 0, 0, 0)),
    ]

    def function(x):
        return [max_pool2d(x, size=size, stride=stride, padding=padding) for size, stride, padding in windows]

    program, generator = build(function, tensor(dims.fresh(), 3, 9, 37)), np.random.default_rng(0)
    compiled = NativeProgram(program)
    assert op_names(compiled.program).count("max_pool2d_direct") == len(windows)
    for batch in (0, 1, 200):
        x = generator.integers(-50, 3, (batch, 3, 9, 37)).astype(np.float32)
        x[x == -50], x[x == -49], x[:, 0, :5] = np.nan, -0.0, -np.inf
        for found, wanted in zip(compiled.run([x], None, False)[:-1], reference(program)(x), strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)
