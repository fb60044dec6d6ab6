"""Aliases, `out=`, the in-place forms and the smaller methods, eagerly and converted."""

import numpy as np
import pytest

import dy2static as ds
from support.eager import converts, refused

X = np.arange(1.0, 7.0, dtype="float32").reshape(2, 3)
T = ds.to_tensor


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x: ds.sum(input=x, dim=1, keepdim=True), X.sum(1, keepdims=True)),
        (lambda x: x.sum(1, True), X.sum(1, keepdims=True)),
        (lambda x: ds.add(input=x, other=x, alpha=2), X * 3),
        (lambda x: ds.pow(x, exponent=2), X**2),
        (lambda x: ds.concat(tensors=[x, x], dim=1), np.hstack([X, X])),
        (lambda x: ds.reshape(x, 3, -1), X.reshape(3, 2)),
        (lambda x: ds.transpose(input=x, dim0=0, dim1=-1), X.T),
        (lambda x: x[None].transpose(2, 0, 1), X[None].transpose(2, 0, 1)),
        (lambda x: x[:1].expand(2, -1), X[[0, 0]]),
        (lambda x: x.index_select(1, T([2])), X[:, [2]]),
        (lambda x: x.index_add(1, T([2]), source=x[:, :1]), X + X[:, :1] * np.float32([0, 0, 1])),
        (lambda x: x.scatter(dim=1, index=T([[0]]), value=9), np.where(X == 1, 9, X)),
        (lambda x: ds.ones(2, 3, dtype=x.dtype) + ds.zeros(size=[3]), np.ones_like(X)),
        (lambda x: x.view(3, 2).permute(1, 0).repeat(1, 2).mT, np.tile(X.reshape(3, 2), (2, 1))),
        (lambda x: x.narrow(1, -2, 2).unflatten(0, [1, 2]).long(), X[None, :, 1:].astype("int64")),
        (lambda x: x.long().new_ones(2, 1) + x.item(1, 2) + x.item(1), np.full((2, 1), 9, "float32")),
        (lambda x: x.topk(1).indices, np.array([[2], [2]])),
    ],
)
def test_other_spellings(call, expected):
    np.testing.assert_array_equal(call(T(X)).numpy(), expected, strict=True)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: ds.sum(x, axis=0, dim=0), TypeError, "`dim` is another name for `axis`"),
        (lambda x: ds.max(x, dim=0), TypeError, "unexpected keyword argument 'dim'"),
        (lambda x: ds.zeros([1], pin_memory=True), NotImplementedError, "zeros: pin_memory"),
        (lambda x: ds.grad(x, x, no_grad_vars=x), NotImplementedError, "no_grad_vars"),
        (lambda x: x.backward(dump_backward_graph_path="a"), NotImplementedError, "dump_backward"),
        (lambda x: x.view("int32"), NotImplementedError, "another dtype"),
        (lambda x: x.view(ds.int64), NotImplementedError, "another dtype"),
        (lambda x: x.argmax(dtype="float32"), TypeError, "int32 or int64"),
        (lambda x: x.divide(x, rounding_mode="up"), ValueError, "rounding_mode"),
        (lambda x: x.put_along_axis(T([[0]]), 1, 0, "median"), ValueError, "reduce must be"),
        (lambda x: x.gather_nd(T([[2, 0]])), IndexError, "index 2 is out of range"),
        (lambda x: x.take_along_axis(T([[3]]), 1), IndexError, "index 3 is out of range"),
        (lambda x: ds.einsum("ij,jk", x, x), ValueError, "einsum"),
        (lambda x: ds.einsum("ij->k", x), ValueError, "in no operand"),
        (lambda x: ds.multinomial(x * 0), ValueError, "cannot all be zero"),
        (lambda x: ds.multinomial(x, 4), ValueError, "positive weight for every sample"),
        (lambda x: ds.bernoulli(x), ValueError, "between 0 and 1"),
        (lambda x: ds.bincount(T([-1])), ValueError, "negative"),
        (lambda x: x.requires_grad_().unsqueeze_(0), ValueError, "leaf tensor"),
    ],
)
def test_what_is_not_supported_raises(call, error, words):
    with pytest.raises(error, match=words):
        call(T(X)).numpy()  # A GPU reports a bad index when a result is read.


def test_out_is_written_through_views_or_takes_on_a_new_type():
    whole, other = ds.zeros([2, 3]), ds.zeros([1], "int32")
    row, old_view = whole[1], other[:]
    assert ds.exp(ds.zeros([3]), out=row) is row
    assert whole.tolist() == [[0, 0, 0], [1, 1, 1]]
    assert ds.mean(whole, 1, out=other) is other
    assert (other.tolist(), other.dtype, old_view.tolist()) == ([0, 1], ds.float32, [0])
    assert ds.ones([2], out=other, requires_grad=True).stop_gradient is False


def test_views_outlive_a_change_of_shape():
    x = T(X)
    column = x[:, 1]
    x.t_().unsqueeze_(0)
    x[0, 1, 0] = -2.0
    column[1] = -5.0
    assert (x.tolist(), column.tolist()) == ([[[1, 4], [-2, -5], [3, 6]]], [-2, -5])


def test_a_parameter_stays_one_after_a_change_of_shape():
    weight = ds.nn.Linear(2, 3).weight
    with ds.no_grad():
        weight.t_()
    (weight * 2).sum().backward()
    assert weight.is_leaf and weight.grad.tolist() == [[2, 2]] * 3


@converts
def test_in_place_forms(x):
    y = ds.outer(x, x)
    row = y[0]
    y.diagonal().scale_(2.0)
    y.unsqueeze_(0).clip_(max=20.0)
    if x.sum() > 0:
        ds.where_(y > 1, y, -y)
        row.copy_(x.flip(0))
    ds.sin(x, out=y[0, 1])
    y.data.add_(1.0)
    return y, row, x.clone().less_than_(x * x), y.topk(2).values, ds.in_dynamic_mode(), ds.finfo(y.dtype).eps


@converts
def test_views_with_computed_steps_and_offsets(x):
    step = x.argmax() * 2 - 1
    y = ds.outer(x, ds.concat([x, x * 3]))
    y[[0, 2], 4::step] *= 2
    corner = y.diagonal(step)
    return y[None, ::step, -5:9:step], y[..., :0:-step], corner.add_(1.0), y


@converts
def test_lists_of_unknown_length(x):
    parts = [x]
    while parts[-1].abs().sum() < 20:
        parts.append(parts[-1] * 2)
    return ds.add_n(parts)


@refused("changes the shape or dtype")
def test_the_shape_of_an_argument_cannot_change(x):
    return x.unsqueeze_(0)


@refused("number of results")
def test_unbinding_an_unknown_size(x):
    return x[x > 0].unbind()


def test_out_and_dtype_of_complex_and_matrix_functions():
    x, z = ds.to_tensor([3.0, 4.0]), ds.zeros([2], "complex64")
    assert ds.complex(x, -x, out=z) is z and z.tolist() == [3 - 3j, 4 - 4j]
    assert x.polar(ds.zeros([2]), out=z) is z and z.tolist() == [3, 4]
    factors = ds.zeros([2, 2]), ds.zeros([2]), ds.zeros([2, 2])
    assert ds.linalg.svd(ds.diag(x), out=factors)[1] is factors[1] and factors[1].tolist() == [4, 3]
    length = ds.zeros([], "float64")
    assert ds.linalg.vector_norm(x, dtype="float64", out=length) is length and length.item() == 5
    assert ds.linalg.vector_norm(x, dtype="float64").dtype == "float64"
