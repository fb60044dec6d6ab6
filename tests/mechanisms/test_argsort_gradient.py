"""The gradient of sorting goes back to where each element came from."""

import pytest

import dy2static as ds
from support.mechanisms import assert_close, finite_differences, leaf, weighted


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("axis", range(-3, 3))
def test_matches_finite_differences(axis, descending):
    def ordered(x):
        return ds.sort(x, axis, descending), ds.argsort(x, axis, descending), *ds.topk(x, 2, axis, descending)

    x = leaf(2, 3, 2)
    outputs = ds.to_static(ordered, full_graph=True)(x)
    assert [each.stop_gradient for each in outputs] == [False, True, False, True]
    assert_close(ds.grad(weighted(outputs), x)[0], finite_differences(lambda: weighted(ordered(x)), x), 1e-6)


@pytest.mark.parametrize("descending", [False, True])
def test_ties_follow_the_recorded_indices(descending, executor):
    x, upstream = ds.to_tensor([2.0, 1.0, 2.0, 1.0], stop_gradient=False), ds.to_tensor([10.0, 20.0, 30.0, 40.0])
    values, indices = ds.to_static(lambda x: (ds.sort(x, 0, descending), ds.argsort(x, 0, descending)))(x)
    assert indices.tolist() == ([0, 2, 1, 3] if descending else [1, 3, 0, 2])
    assert ds.grad(values, x, upstream)[0][indices].tolist() == upstream.tolist()
