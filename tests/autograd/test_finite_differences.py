"""Every gradient rule against central differences, in float64."""

import numpy as np
import pytest

import dy2static as ds
import dy2static.executor  # Defines ops of its own, which must be accounted for too.
from dy2static.backward import VJPS
from dy2static.ir.dispatch import OPS, default_handler
from support.op_table import EXEMPT
from support.tables import TABLE

WITHOUT_GRADIENT = [
    "quotients", "isnan", "isclose", "equal_all", "comparisons", "logical", "bits", "shifts", "empty", "shape",
    "randperm", "bernoulli", "multinomial", "all", "positions", "searchsorted", "searchsorted-rows", "unique",
    "unique-axis", "bincount", "nonzero",
]  # fmt: skip


def over(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.name)


def leaves(arrays):
    return [ds.to_tensor(array, stop_gradient=False) for array in arrays]


def weights_for(tensor, seed):
    """Unequal, so that a gradient in the wrong place shows; in eighths, which float32 holds exactly."""
    return np.random.default_rng(seed).integers(4, 17, tensor.shape) / 8


def gradients(outputs, inputs, seeds, **options):
    found = ds.grad(outputs, inputs, seeds, allow_unused=True, **options)
    return [ds.zeros_like(x) if grad is None else grad for x, grad in zip(inputs, found, strict=True)]


def assert_gradients_match_differences(function, arrays, step):
    inputs = leaves(arrays)
    outputs = function(*inputs)
    weights = [weights_for(output, seed) for seed, output in enumerate(outputs)]
    found = gradients(outputs, inputs, [ds.to_tensor(weight) for weight in weights])

    def total(position, index, shift):
        moved = [np.array(array) for array in arrays]
        moved[position][index] += shift
        return sum((out.numpy() * weight).sum() for out, weight in zip(function(*leaves(moved)), weights, strict=True))

    for position, (array, grad) in enumerate(zip(arrays, found, strict=True)):
        slopes = [(total(position, i, step) - total(position, i, -step)) / (2 * step) for i in np.ndindex(array.shape)]
        assert np.isfinite(slopes).all()
        np.testing.assert_allclose(grad.numpy(), np.reshape(slopes, array.shape), rtol=1e-6, atol=1e-7, strict=True)


@over([entry for entry in TABLE if entry.name not in WITHOUT_GRADIENT])
@pytest.mark.parametrize("order", [1, 2])
def test_gradient_matches_finite_differences(entry, order):
    arrays, step = entry.arrays(), 2.0**-17

    def first(*inputs):
        return [entry.function(*inputs)]

    def second(seed, *inputs):
        # The seed varies too: that is all that the gradient of a linear op depends on.
        return gradients(first(*inputs), inputs, [seed], create_graph=True)

    if order == 1:
        assert_gradients_match_differences(first, arrays, step)
    else:
        assert_gradients_match_differences(second, [weights_for(first(*leaves(arrays))[0], 99), *arrays], step)


def test_the_entries_left_out_have_no_gradient():
    assert [entry.name for entry in TABLE if entry.function(*leaves(entry.arrays())).stop_gradient] == WITHOUT_GRADIENT


@over([entry for entry in TABLE if entry.op in OPS and entry.name not in WITHOUT_GRADIENT])
def test_entry_differentiates_the_op_that_it_names(entry, monkeypatch):
    recorded, apply = set(), default_handler.apply

    def spy(op, inputs, attributes):
        results = apply(op, inputs, attributes)
        if any(result.requires_grad for result in results):
            recorded.add(op.name)
        return results

    monkeypatch.setattr(default_handler, "apply", spy)
    entry.function(*leaves(entry.arrays()))
    assert entry.op in recorded


def test_every_differentiable_op_has_an_entry_or_a_reason():
    built_in = {name: op for name, op in OPS.items() if op.rule is None or op.rule.__module__.startswith("dy2static")}
    differentiable = {name for name, op in built_in.items() if op.differentiable or op in VJPS}
    differentiable -= {"cut", "crossed_cut"}  # Only a trace of `value_and_grad` has them: see test_cuts.py.
    differentiable -= {name for name in built_in if name.startswith("call_")}  # Only compiled code has them.
    differentiable -= {
        "library_call",
        "library_ufunc",
        "vanishing",
        "real",
        "imag",
        "complex",
        "complex_function",
        "complex_power",
    }  # See tests/library.
    assert {entry.op for entry in TABLE} & differentiable == differentiable - set(EXEMPT)


def test_exemptions_name_real_ops_without_a_rule():
    assert [name for name in EXEMPT if name not in OPS or OPS[name] in VJPS] == []
