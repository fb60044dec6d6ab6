"""Indexing, assignment and views, against NumPy on generated indices."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import dy2static as ds

shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


def numbered(shape):
    return np.arange(np.prod(shape), dtype="float64").reshape(shape)


@st.composite
def basic_cases(draw):
    shape = draw(shapes)
    return shape, draw(hnp.basic_indices(shape, allow_newaxis=True))


@st.composite
def advanced_cases(draw):
    """Integer arrays that broadcast together, or one mask, among integers, slices and None."""
    shape = draw(hnp.array_shapes(max_dims=4, max_side=4))
    index = []
    for size in shape:
        positions = st.integers(-size, size - 1)
        arrays = hnp.arrays("int64", st.sampled_from([(1,), (3,), (2, 1)]), elements=positions)
        index.append(draw(arrays | positions | st.slices(size)))
    if draw(st.booleans()):
        first = draw(st.integers(0, len(shape) - 1))
        end = draw(st.integers(first + 1, len(shape)))
        index = [slice(None) if isinstance(entry, np.ndarray) else entry for entry in index]
        index[first:end] = [draw(hnp.arrays("bool", shape[first:end]))]
    for extra in draw(st.sampled_from([[], [None], [...], [None, ...]])):
        index.insert(draw(st.integers(0, len(index))), extra)
    return shape, tuple(index)


@settings(max_examples=400)
@given(basic_cases() | advanced_cases())
@example(((2, 3, 4), (slice(None), [0], ..., [1])))
@example(((2, 3, 4), (1, slice(None), [0, 1])))
def test_reads_writes_and_gradients(case):
    shape, index = case
    array = numbered(shape)
    x = ds.to_tensor(array, stop_gradient=False)
    part = x[index]
    np.testing.assert_array_equal(part.numpy(), np.asarray(array[index]), strict=True)

    new, expected = -1 - numbered(part.shape), np.zeros(shape)
    np.add.at(expected, index, new)
    np.testing.assert_array_equal(ds.grad(part, x, ds.to_tensor(new))[0].numpy(), expected, strict=True)

    target = ds.to_tensor(array)
    for value in (0.5, new):
        target[index] = array[index] = value
        np.testing.assert_array_equal(target.numpy(), array, strict=True)


@given(st.data())
def test_a_write_through_any_view_is_seen_by_all_the_others(data):
    arrays = [numbered((3, 4, 2))]
    tensors = [ds.to_tensor(arrays[0])]
    for step in range(6):
        chosen = data.draw(st.integers(0, len(arrays) - 1))
        array, tensor = arrays[chosen], tensors[chosen]
        if data.draw(st.booleans()):
            index = data.draw(hnp.basic_indices(array.shape, min_dims=1, allow_newaxis=True))
            array, tensor = array[index], tensor[index]
        else:
            order = data.draw(st.permutations(range(array.ndim)))
            array, tensor = array.transpose(order), tensor.transpose(order)
        arrays.append(array)
        tensors.append(tensor)
        array += step + 1
        tensor.add_(step + 1)
    for array, tensor in zip(arrays, tensors, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


@pytest.mark.parametrize(
    ("derive", "shares"),
    [
        (lambda x: x.reshape([-1]), True),
        (lambda x: x.flatten(), True),
        (lambda x: x.unsqueeze(0), True),
        (lambda x: x.T, True),
        (lambda x: x.detach(), True),
        (lambda x: x.astype(x.dtype), True),
        (lambda x: ds.cast(x, x.dtype), False),
        (lambda x: x.clone(), False),
        (lambda x: x[[0, 1]], False),
        (lambda x: ds.concat([x]), False),
        (ds.to_tensor, False),
    ],
)
def test_what_shares_storage(derive, shares):
    x = ds.ones([2, 2])
    derive(x).zero_()
    assert x.sum().item() == (0 if shares else 4)


def test_augmented_assignment_rebinds_a_name_but_writes_an_item():
    x = alias = ds.zeros([2])
    x += 1
    alias[1] += 5
    assert (x.tolist(), alias.tolist()) == ([1, 1], [0, 5])


def test_arrays_are_copied_on_the_way_in_and_out():
    array = np.ones(2)
    x = ds.to_tensor(array)
    array[0] = x.numpy()[1] = 7
    assert x.tolist() == [1, 1]


def test_an_overlapping_source_is_read_before_it_is_written():
    x = ds.arange(4)
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1, 2]
