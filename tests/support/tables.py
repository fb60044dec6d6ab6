"""Every table of ops as one, and how its entries are run."""

import numpy as np

from dy2static.static import InputSpec

from . import nn_table, op_table, tensor_table

MODULES = (op_table, tensor_table, nn_table)
TABLE = [entry for module in MODULES for entry in module.TABLE]


def specs(entry, known, dtype="float64"):
    """Unless `known`, every size is left open that may be. That of a convolution's window may not."""
    fixed = 2 if entry.op.startswith("conv2d") else entry.fixed_axes
    return [
        InputSpec([size if known or axis >= len(shape) - fixed else None for axis, size in enumerate(shape)], dtype)
        for shape in entry.shapes
    ]


def derivatives(package, function, arrays, order):
    """The results, then each order's gradients of a randomly weighted sum of the order before, as arrays or None."""
    inputs, rng = [package.to_tensor(array, stop_gradient=False) for array in arrays], np.random.default_rng(0)
    found = level = function(*inputs)
    for remaining in reversed(range(order)):
        # Squaring makes even the gradient of a linear op depend on the inputs.
        tracked = [each for each in level if each is not None and not each.stop_gradient]
        terms = [(each * each * package.to_tensor(rng.uniform(0.5, 2, each.shape))).sum() for each in tracked]
        level = (
            package.grad(terms, inputs, create_graph=remaining > 0, allow_unused=True)
            if terms
            else [None] * len(inputs)
        )
        found = found + level
    return [None if each is None else each.numpy() for each in found]


def assert_same(found, expected, name, rtol=1e-9, atol=1e-11):
    assert (found is None) == (expected is None), name
    if expected is not None:
        np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol, strict=True, err_msg=name)
