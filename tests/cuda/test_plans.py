"""Products, reductions, convolutions and resident loops on a GPU, against the CPU."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dy2static as ds
from dy2static.executor.cuda import convolutions, resident
from dy2static.nn import functional as F


def converted(function):
    return ds.to_static(function, full_graph=True)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def with_gradients(function, arrays, place):
    given = [ds.to_tensor(each, place=place, stop_gradient=each.dtype.kind != "f") for each in map(np.asarray, arrays)]
    result = function(*given)
    sources = [each for each in given if not each.stop_gradient]
    weights = ds.to_tensor(normal(*result.shape), dtype=result.dtype, place=place)
    gradients = ds.grad([result], sources, [weights], allow_unused=True) if not result.stop_gradient else []
    return [each.numpy() for each in (result, *gradients) if each is not None]


def check(function, *arrays, run=None):
    pairs = zip(with_gradients(run or function, arrays, "gpu"), with_gradients(function, arrays, "cpu"), strict=True)
    for found, expected in pairs:
        assert_allclose(found, expected, rtol=1e-10, atol=1e-10, strict=True)


PRODUCTS = {
    "plain": lambda x, y: x[0, 0] @ y[0, 0],
    "both transposed": lambda x, y: y[1, 1].T @ x[1, 1].T,
    "windows": lambda x, y: x[0, 1, 3:20, :35] @ y[1, 0, 2:37, 1:9],
    "steps": lambda x, y: x[0, 1, ::2, ::-1] @ y[1, 0, :, ::3],
    "one matrix for all": lambda x, y: x @ y[0, 0],
    "crossed batches": lambda x, y: x[:, :1] @ y[:1],
    "heads": lambda x, y: x.transpose([0, 2, 1, 3]).transpose([0, 2, 1, 3])[:, 1:] @ y[:, :2],
    "an expanded batch": lambda x, y: x[0, :1].expand([30, -1, -1]) @ y[0, 0],
    "a row and a column": lambda x, y: x[0, 0, 2:3] @ y[0, 0, :, 4:5],
    "shallow": lambda x, y: x[..., :3, :5] @ y[..., :5, :],
    "no depth": lambda x, y: x[0, 0, :, :0] @ y[0, 0, :0],
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name):
    for run in (None, converted(PRODUCTS[name])):
        check(PRODUCTS[name], normal(2, 3, 21, 40), normal(2, 3, 40, 11), run=run)


def test_reductions_over_any_axes():
    x = normal(3, 5, 2, 37, 4)
    for axes in (each for count in range(1, 6) for each in itertools.combinations(range(5), count)):
        assert_allclose(ds.to_tensor(x).sum(axes).numpy(), x.sum(axes), rtol=1e-12, atol=1e-12)


def test_a_few_long_rows():
    check(F.softmax, normal(2, 70_000), run=converted(lambda x: F.softmax(x)))


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize(
    ("window", "options"),
    [
        ((3, 3), {"padding": 1}),
        ((3, 2), {"stride": (2, 1), "dilation": (2, 1), "padding": (3, 0), "groups": 2}),
        ((1, 1), {"stride": 3}),
        ((2, 3), {"groups": 6}),
    ],
)
def test_convolutions_in_tiles(batch, window, options, monkeypatch):
    monkeypatch.setattr(convolutions, "LEAST_TILE", 1)
    weight = normal(12, 6 // options.get("groups", 1), *window)
    check(lambda x, w: F.conv2d(x, w, **options), normal(batch, 6, 13, 7), weight)


def swapping(a, b, n):
    i = n * 0
    while i < n:
        a, b, i = b, ds.tanh(a.T @ b) + a, i + 1
    return a - b


def reading_and_writing_rows(a, b, n):
    found = ds.zeros_like(a)
    for i in range(n):
        found[i % 5] = a[(i * 2) % 5] * b[:, i % 5] + found[(i + 4) % 5] * 0.5
    return found


def branching(a, b, n):
    total = a.sum() * 0
    for i in range(n):
        if a.max() > 1:
            a = F.softmax(ds.concat([a, b], axis=1), axis=0)[:, 2:7]
        else:
            a, total = a * 3 + b.mean(0), total + a[i % 5, 0]
    return a + total


@pytest.mark.parametrize("function", [swapping, reading_and_writing_rows, branching])
def test_resident_loops(function, monkeypatch):
    monkeypatch.setattr(resident, "FIRST_STEPS", 4)
    monkeypatch.setattr(resident, "MOST_STEPS", 6)
    run = converted(function)
    for steps in (0, 1, 2, 4, 19):
        check(function, normal(5, 5), normal(5, 5).T * 0.3, steps, run=run)


def test_a_resident_loop_raises_at_its_line():
    @converted
    def function(x, n):
        total = x[0] * 0
        for i in range(n):
            total = total + x[i]
        return total

    with pytest.raises(IndexError, match=r"index 3 is out of range(.|\n)*total \+ x\[i\]"):
        function(ds.ones([3, 2]), ds.to_tensor(5))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_training_step_in_mixed_precision(dtype):
    def steps(place, convert):
        ds.seed(0)
        model = ds.nn.Sequential(ds.nn.Conv2D(2, 8, 3), ds.nn.ReLU(), ds.nn.Flatten(), ds.nn.Linear(72, 40)).to(place)
        optimizer, scaler = (
            ds.optimizer.SGD(0.1, parameters=model.parameters()),
            ds.amp.GradScaler(init_loss_scaling=64),
        )

        @convert
        def step(x):
            with ds.amp.auto_cast(dtype=dtype):
                y = model(x)
                loss = (y[ds.argsort(y[:, 0])[:3]] ** 2).mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()
            return y

        outputs = [step(ds.to_tensor(normal(50, 2, 5, 5), "float32", place)) for _ in range(2)]
        assert outputs[0].dtype.name == dtype
        return [each.astype("float32").numpy() for each in (*outputs, *model.parameters())]

    expected = steps("cpu", lambda function: function)
    for convert in (lambda function: function, converted):
        for a, b in zip(steps("gpu", convert), expected, strict=True):
            assert np.abs(a - b).max() <= 2.0 ** (-6 if dtype == "bfloat16" else -9) * np.abs(b).max()
