"""A wrong shape, dtype or index names the op and the user's line."""

import pytest

import dy2static as ds
from dy2static.nn import functional as F

MISTAKES = [
    ("add", ValueError, lambda x: x + x.T),
    ("multiply", TypeError, lambda x: x * x.astype("int64")),
    ("matmul", ValueError, lambda x: x @ x),
    ("matmul", TypeError, lambda x: x @ x.T.astype("float64")),
    ("reshape", ValueError, lambda x: x.reshape([4, -1])),
    ("transpose", ValueError, lambda x: x.transpose([0, 0])),
    ("concat", ValueError, lambda x: ds.concat([x, x.T])),
    ("split", ValueError, lambda x: ds.split(x, 2, axis=1)),
    ("sum", ValueError, lambda x: x.sum(axis=2)),
    ("max", ValueError, lambda x: x[:0].max()),
    ("exp", TypeError, lambda x: ds.exp([1.0])),
    ("where", TypeError, lambda x: ds.where(x, x, x)),
    ("floor_divide", ZeroDivisionError, lambda x: 1 // (x * 0).astype("int64")),
    ("getitem", IndexError, lambda x: x[2]),
    ("getitem", IndexError, lambda x: x[0, 0, 0]),
    ("getitem", IndexError, lambda x: x[x.astype("int64") * -3]),
    ("getitem", IndexError, lambda x: x[x[0] > 0]),
    ("getitem", TypeError, lambda x: x[x[0]]),
    ("setitem", ValueError, lambda x: x.__setitem__(0, x.T[0])),
    ("gather", IndexError, lambda x: ds.gather(x, x[0].astype("int64") + 1)),
    ("relu", TypeError, lambda x: F.relu(x > 0)),
    ("linear", ValueError, lambda x: F.linear(x, x)),
    ("embedding", IndexError, lambda x: F.embedding(-x.astype("int64"), x)),
    ("cross_entropy", IndexError, lambda x: F.cross_entropy(x, x[:, 0].astype("int64") + 2)),
    ("cross_entropy", ValueError, lambda x: F.cross_entropy(x, x[:, 0].astype("int64"), weight=x[:, 0])),
]
every_mistake = pytest.mark.parametrize(("op", "error", "mistake"), MISTAKES)


def assert_points_at(caught, op, function):
    message = str(caught.value)
    assert message.startswith(f"{op}: ")
    assert f"{__file__}:{function.__code__.co_firstlineno}," in message


@every_mistake
def test_eager(op, error, mistake):
    with pytest.raises(error) as caught:
        mistake(ds.ones([2, 3])).numpy()  # A GPU reports a bad index when a result is read.
    assert_points_at(caught, op, mistake)


@every_mistake
def test_converted(op, error, mistake, executor):
    with pytest.raises(error) as caught:
        ds.jit.to_static(mistake, full_graph=True)(ds.ones([2, 3])).numpy()
    assert_points_at(caught, op, mistake)


def test_a_mistake_inside_a_built_in_layer_points_at_its_caller():
    with pytest.raises(ValueError, match=r"(?s)^linear: shapes \[2, 3\] and \[4, 5\].*Linear\(4, 5\)"):
        ds.nn.Linear(4, 5)(ds.ones([2, 3]))
