"""Which dtype a result has. The expectations are Paddle's."""

import operator

import numpy as np
import pytest

import dy2static as ds


def vector(dtype):
    return ds.to_tensor([1, 2], dtype)


def scalar(dtype):
    return ds.to_tensor(1, dtype)


@pytest.mark.parametrize("combine", [operator.add, operator.mul, ds.maximum])
@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [
        (vector("float32"), vector("float64"), "float64"),
        (vector("float32"), scalar("float64"), "float32"),
        (scalar("float32"), scalar("float64"), "float64"),
        (scalar("float32"), scalar("int64"), "float32"),
        (vector("int32"), scalar("int64"), "int32"),
        (vector("int32"), scalar("float64"), "float64"),
        (vector("int64"), 1.5, "float32"),
        (vector("int8"), 3, "int8"),
        (vector("bool"), 1, "int64"),
        (vector("float32"), np.float64(2), "float32"),
        (vector("float32"), np.ones(2), "float64"),
    ],
)
def test_promotion_in_either_order(combine, x, y, dtype):
    assert combine(x, y).dtype == combine(y, x).dtype == dtype


@pytest.mark.parametrize("dtypes", [("float32", "int64"), ("int32", "int64"), ("bool", "float32")])
def test_only_floating_point_tensors_mix(dtypes):
    with pytest.raises(TypeError, match="cast one of them"):
        ds.add(*map(vector, dtypes))


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda: ds.to_tensor([1, 2.5]), "float32"),
        (lambda: ds.to_tensor([True, 1]), "int64"),
        (lambda: ds.to_tensor(np.ones(2)), "float64"),
        (lambda: ds.to_tensor([scalar("float64"), scalar("float32")]), "float64"),
        (lambda: ds.full([2], 1), "float32"),
        (lambda: ds.full([2], True), "bool"),
        (lambda: ds.full_like(vector("int32"), 2.7), "int32"),
        (lambda: ds.arange(3), "int64"),
        (lambda: ds.arange(3.0), "float32"),
        (lambda: vector("int64") / 2, "float32"),
        (lambda: vector("int32") // 2, "int32"),
        (lambda: ds.exp(vector("int64")), "float32"),
        (lambda: vector("bool").sum(), "int64"),
        (lambda: vector("float64").argmax(), "int64"),
        (lambda: vector("int64") > 1.5, "bool"),
    ],
)
def test_result_dtype(make, dtype):
    tensor = make()
    assert tensor.dtype == tensor.numpy().dtype == dtype


def test_the_default_dtype_governs_python_floats_and_parameters():
    ds.set_default_dtype("float64")
    try:
        made = [ds.to_tensor(0.1), ds.zeros([1]), vector("int64") / 3, ds.nn.Linear(1, 1).weight]
    finally:
        ds.set_default_dtype("float32")
    assert [tensor.dtype for tensor in made] == ["float64"] * 4
    assert made[0].item() == 0.1
