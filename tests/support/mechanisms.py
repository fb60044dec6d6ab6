"""What the tests of the backward and prim mechanisms share."""

import itertools

import numpy as np
import pytest

import dy2static as ds
from dy2static.backward import partial
from dy2static.ir.program import Role

SWITCHES = list(itertools.product([True, False], repeat=2))


@pytest.fixture(autouse=True, params=SWITCHES, ids=lambda pair: "forward{}-backward{}".format(*pair))
def prim_switches(request, monkeypatch):
    """Importing this runs a module's tests under all four settings, on the interpreter unless they say otherwise."""
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    ds.ir.set_prim(forward=request.param[0], backward=request.param[1])
    yield request.param
    ds.ir.set_prim(forward=True, backward=True)


def leaf(*shape, seed=0):
    return ds.to_tensor(np.random.RandomState(seed).randn(*shape), "float64", stop_gradient=False)


def watched(name, shape):
    x = ds.static.data(name, shape, "float64")
    x.stop_gradient = False
    return x


def op_types(operations):
    return [operation.type for operation in operations]


def backward_ops(program):
    return [operation for operation in program.global_block().walk() if Role.BACKWARD in operation.role]


def weighted(outputs):
    """A loss whose gradients for the outputs are not ones."""
    outputs = outputs if isinstance(outputs, (list, tuple)) else [outputs]
    floats = [each for each in outputs if not each.stop_gradient]
    return sum(ds.sum(each * leaf(*each.shape, seed=7 + i).detach()) for i, each in enumerate(floats))


def finite_differences(function, x, step=1e-6):
    """The gradient for `x` of the number that `function()` gives."""
    start, slope = x.numpy(), np.zeros(x.shape)
    for index in np.ndindex(start.shape):
        for sign in (1, -1):
            moved = start.copy()
            moved[index] += sign * step
            x.set_value(moved)
            slope[index] += sign * function().item() / (2 * step)
    x.set_value(start)
    return slope


def assert_close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=tolerance, atol=tolerance)


def saved_shapes(converted):
    """The shapes of what the compiled forward hands to backward, less the inputs."""
    joint = converted.concrete_program.partial_program.joint
    forward, _ = partial.split(joint)
    kept = forward.body.yields[joint.output_count :]
    return [var.shape for var in kept if var not in forward.body.params]
