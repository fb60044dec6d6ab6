"""The direct convolutions against their rules, run by NumPy. The elements are small integers, so sums are exact."""

import itertools
import random

import numpy as np
import pytest

from dy2static.executor.cpu import NativeProgram
from dy2static.ir import dims, ops
from dy2static.ir.prim.convolution import conv2d, conv2d_input_gradient, conv2d_weight_gradient
from support.programs import build, native, op_names, reference, tensor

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
LARGE = [(1, 70, 37, 14, 14), (9, 5, 70, 8, 9), (1, 3, 7, 70, 75)]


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
