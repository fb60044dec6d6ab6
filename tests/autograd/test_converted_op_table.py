"""The table of ops, converted, against eager mode: values and gradients to second order."""

import numpy as np
import pytest

import dy2static as ds
from dy2static.static import InputSpec
from support.op_table import TABLE

ENTRIES_PER_PROGRAM = 13  # Starting the C compiler costs more than any one entry does.
GROUPS = [TABLE[start : start + ENTRIES_PER_PROGRAM] for start in range(0, len(TABLE), ENTRIES_PER_PROGRAM)]
sizes = pytest.mark.parametrize("known", [True, False], ids=["fixed", "unknown"])


def specs(entry, known):
    """Only the size of a convolution's window has to be known."""
    free = range(0 if known else 2 if entry.op in ("conv2d", "fold") else max(map(len, entry.shapes)))
    shapes = [[None if axis in free else size for axis, size in enumerate(shape)] for shape in entry.shapes]
    return [InputSpec(shape, "float64") for shape in shapes]


def derivatives(function, arrays, order):
    """The results, then each order's gradients of a randomly weighted sum of the order before."""
    inputs, rng = [ds.to_tensor(array, stop_gradient=False) for array in arrays], np.random.default_rng(0)
    found = level = function(*inputs)
    for remaining in reversed(range(order)):
        # Squaring makes even the gradient of a linear op depend on the inputs.
        loss = sum((each * each * rng.uniform(0.5, 2, each.shape)).sum() for each in level if each is not None)
        level = ds.grad(loss, inputs, create_graph=remaining > 0, allow_unused=True)
        found = found + level
    return found


def assert_converted_matches_eager(entries, known, backend, order):
    functions, counts = [entry.function for entry in entries], [len(entry.shapes) for entry in entries]

    def together(*inputs):
        results, start = [], 0
        for function, count in zip(functions, counts, strict=True):
            results.append(function(*inputs[start : start + count]))
            start += count
        return results

    arrays = [array for entry in entries for array in entry.arrays()]
    input_spec = [spec for entry in entries for spec in specs(entry, known)]
    converted = ds.jit.to_static(together, input_spec, backend=backend, full_graph=True)
    owners = [entry.name for entry in entries] + [entry.name for entry in entries for _ in entry.shapes] * order
    found, expected = derivatives(converted, arrays, order), derivatives(together, arrays, order)
    for name, got, want in zip(owners, found, expected, strict=True):
        assert (got is None) == (want is None), name
        if want is not None:
            np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-9, atol=1e-11, strict=True, err_msg=name)


@sizes
@pytest.mark.parametrize("entry", TABLE, ids=lambda entry: entry.name)
def test_on_the_interpreter(entry, known):
    assert_converted_matches_eager([entry], known, "numpy", order=2)


@sizes
@pytest.mark.parametrize("entries", GROUPS, ids=lambda entries: f"{entries[0].name}..{entries[-1].name}")
def test_natively(entries, known):
    assert_converted_matches_eager(entries, known, "native", order=1)
