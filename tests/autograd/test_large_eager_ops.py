"""Eager ops on large tensors are compiled, and give what NumPy's kernels give."""

import numpy as np
import pytest

import dy2static as ds
from dy2static.core.eager import large_ops
from dy2static.nn import functional as F

pytestmark = pytest.mark.cpu_only


def network(x, filters, scale, weight):
    x = F.avg_pool2d(F.max_pool2d(F.relu(F.conv2d(x, filters, padding=1)), 2, 1), 2, 1)
    x = F.group_norm(F.gelu(x), 2, weight=scale, bias=scale)
    x = F.softmax(F.silu(x), axis=1) + F.sigmoid(x) * ds.erf(x) + F.log_softmax(F.leaky_relu(x)) * ds.tanh(x)
    rows = F.layer_norm(x.transpose([0, 2, 3, 1]).reshape([-1, 8]), [8], scale, scale)
    return F.cross_entropy(rows @ weight, ds.arange(rows.shape[0]) % 9) + ds.logsumexp(rows, axis=1).mean()


def outcome(batch, second_order=False):
    generator = np.random.default_rng(batch)
    shapes = [(batch, 6, 34, 32), (8, 6, 3, 3), (8,), (8, 9)]
    inputs = [ds.to_tensor(generator.normal(size=shape), "float32", stop_gradient=False) for shape in shapes]
    loss = network(*inputs)
    if second_order:
        loss = sum((grad * grad).sum() for grad in ds.grad(loss, inputs[1:], create_graph=True))
    return [each.numpy() for each in (loss, *ds.grad(loss, inputs))]


@pytest.mark.parametrize("second_order", [False, True])
def test_values_and_gradients(monkeypatch, second_order):
    found = outcome(3, second_order)
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    for a, b in zip(found, outcome(3, second_order), strict=True):
        assert np.linalg.norm(a - b) <= 1e-4 * np.linalg.norm(b)


def test_another_batch_size_compiles_nothing_more():
    outcome(5)
    before = set(large_ops._programs)
    outcome(7)
    assert before and set(large_ops._programs) == before


def test_a_misuse_names_the_line():
    with pytest.raises(ValueError, match=r"(?s)cannot be multiplied.*ds.ones\(\[3, 200, 200\]\)"):
        ds.matmul(ds.ones([3, 200, 200]), ds.ones([3, 201, 200]))


def test_many_random_numbers_begin_as_a_few_do():
    ds.seed(3)
    many = ds.rand([200_001])
    ds.seed(3)
    assert many[:9].tolist() == ds.rand([9]).tolist() and abs(many.mean().item() - 0.5) < 0.01
