"""Functions that use NumPy arrays, or draws, beside tensors."""

import gc
import random
import warnings
import weakref

import numpy as np
import pytest

import dy2static as ds
from dy2static import nn
from dy2static.nn import functional as F
from dy2static.static import InputSpec
from support.eager import assert_same, snapshot

pytestmark = [pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.usefixtures("interpreter")]


def strict(function):
    return ds.to_static(function, full_graph=True)


def seen(value):
    """Unlike `snapshot` alone, this tells the dtypes of arrays apart."""
    parts = value if isinstance(value, tuple) else [value]
    return [snapshot(value), [str(getattr(each, "dtype", "")) for each in parts]]


def arguments(seed):
    """A float32 batch and a tensor of the same shape, and positions along either axis."""
    rng = np.random.default_rng(seed)
    tensor = ds.to_tensor(rng.normal(size=(3, 3)), "float32", stop_gradient=False)
    return rng.normal(size=(3, 3)).astype("float32"), tensor, rng.permutation(3)


def observed(function):
    random.seed(0), np.random.seed(0), ds.seed(0)
    found = []
    for seed in range(5):
        a, t, i = arguments(seed)
        try:
            result = function(a, t, i)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            result = type(error)
        tracked = isinstance(result, ds.Tensor) and not result.stop_gradient
        if tracked:
            (result * result).sum().backward()
        found.append([seen(result), snapshot([a, t, i])])
    return [found, random.random(), np.random.rand()]


def written(t, index, value):
    copy = t * 1
    copy[index] = value
    return copy


def with_value(t, a):
    copy = t.detach().clone()
    copy.set_value(a)
    return copy


def copied_before_a_write(a, t, i):
    before = ds.to_tensor(a)
    a[0] += 1
    return before * t + a


def added_to_a_tensor(a, t, i):
    total = t * 2
    total += a
    return total


def added_to_an_array(a, t, i):
    a += t
    return a


def added_to_a_scalar(a, t, i):
    total = a.sum()
    total += t
    return total


def over_rows(a, t, i):
    total = ds.zeros([3])
    for row, position in zip(a, i, strict=True):
        if row.sum() > 0:
            total = total + t[position] * row
    return total


def until_small(a, t, i):
    while t.abs().max() > 0.1:
        t, a = t * np.tanh(a) * 0.5, a + 1
    return t


def mixup(a, t, i):
    share, order = np.random.beta(0.4, 0.4), np.random.permutation(len(a))
    return share * t + (1 - share) * t[order]


def cutmix(a, t, i):
    width = int(3 * np.sqrt(1 - np.random.uniform()))
    left = np.clip(np.random.randint(3) - width // 2, 0, 3)
    return written(t, (slice(None), slice(left, left + width)), 0)


def layer_drop(a, t, i):
    for k in range(4):
        if random.random() < 0.5:
            t = ds.tanh(t) + k * np.random.rand()
    return t


NAMES = np.array(["one", "two"])
COMPILED = {
    "a tensor as an index": lambda a, t, i: (a[0][t[0].argmax()], a[t[:1].argmax(1)], a[t.argmax(1), 1:]),
    "a tensor as a mask": lambda a, t, i: a[t > 0].sum(),
    "a tensor as an index of its elements": lambda a, t, i: t.numpy()[ds.full([], -1, "int32")],
    "to_tensor": lambda a, t, i: ds.to_tensor(a) * t,
    "to_tensor keeps float64": lambda a, t, i: ds.to_tensor(a.astype("float64")),
    "to_tensor of a scalar": lambda a, t, i: ds.to_tensor(a.astype("float64").sum()),
    "to_tensor of a list": lambda a, t, i: ds.to_tensor([a[0].astype("float64"), i]),
    "to_tensor of scalars": lambda a, t, i: ds.to_tensor([i[0], 2, i.astype("int32")[1]]),
    "to_tensor with tensors": lambda a, t, i: ds.to_tensor([a[0].astype("float64"), t[0]]),
    "to_tensor of int16": lambda a, t, i: ds.to_tensor(i.astype("int16") - 2, "float32"),
    "to_tensor wraps": lambda a, t, i: ds.to_tensor([int(i[0]) + 255, i[1]], "uint8"),
    "to_tensor of uint64": lambda a, t, i: ds.to_tensor(i.astype("uint64") - np.uint64(1), "float64"),
    "a new leaf": lambda a, t, i: ds.grad((x := ds.to_tensor(a, stop_gradient=False)).sin().sum(), x)[0],
    "the class": lambda a, t, i: ds.Tensor(a.T),
    "assign": lambda a, t, i: (ds.assign(a), ds.assign(a[0, 0]), ds.assign([a[0, 0], 1.5]), ds.assign([i[0], i[1]])),
    "operators": lambda a, t, i: (a + t) * (t - a) / (a**2 + 1) + (a > t).astype("float32"),
    "products": lambda a, t, i: a @ t @ a.T,
    "a wider array": lambda a, t, i: t * a.astype("float64"),
    "a scalar is a number": lambda a, t, i: a.astype("float64").mean() * t + i[0],
    "a scalar among integers": lambda a, t, i: ds.arange(3) + a.astype("float64")[0, 0],
    "a scalar of int16": lambda a, t, i: t * i.astype("int16")[0],
    "an array without dimensions": lambda a, t, i: t.sum() * np.asarray(a[0, 0], "float64"),
    "positions": lambda a, t, i: t[i] + t[:, i.astype("uint16")] + t[i, i[::-1]] + t[[i[0], i[1], 0]],
    "one position": lambda a, t, i: t[i[0]] + t[np.asarray(i[1])] + t[i[2] :].sum(),
    "a mask": lambda a, t, i: t[a > 0],
    "a flag": lambda a, t, i: t[a[0, 0] > 0],
    "assignment": lambda a, t, i: written(written(t, i[:2], a[:2]), a > 1, a.min()),
    "assignment of a list": lambda a, t, i: written(t, 0, [a[0, 0], 1, i[0]]),
    "set_value": lambda a, t, i: with_value(t, a),
    "shapes": lambda a, t, i: (ds.zeros(i + 1), ds.ones([i[0], 2]), ds.zeros(i[0], i[1]), t.tile([1, i.max()])),
    "minus one": lambda a, t, i: (t.reshape(np.where(i[:2] < i[1::-1], -1, 3)), t.reshape([int(i.min()) - 1])),
    "minus one, to keep": lambda a, t, i: t[:1].expand([i[0] + 1, i.min() - 1]),
    "minus one, for the rest": lambda a, t, i: tuple(t.split([i[0], i.min() - 1])),
    "a size without dimensions": lambda a, t, i: ds.eye(np.asarray(i[0])),
    "a shape in a tensor": lambda a, t, i: np.zeros(ds.to_tensor(i)) + 1,
    "an array of strings": lambda a, t, i: t * len(NAMES[0]) + a,
    "fill values": lambda a, t, i: (ds.full([2], a[0, 0]), ds.full([2], a[0, 0] > 0), ds.arange(i[0], 4)),
    "bounds": lambda a, t, i: ds.clip(t, a.min(), a.max()) + ds.where(t > 0, a, t),
    "both results": lambda a, t, i: (np.sort(a)[1:], t * 2, a.max(), i * 2),
    "numpy": lambda a, t, i: t * np.median(t.numpy()) if t.sum().numpy() > 0 else t + t.numpy().T,
    "numpy copies": lambda a, t, i: (t.numpy().fill(0), t * 1),
    "kinds": lambda a, t, i: (ds.is_tensor(a), isinstance(a, np.ndarray), isinstance(t.numpy(), np.ndarray)),
    "a host call": lambda a, t, i: t * ds.jit.host_call(np.dot, a, t, returns=InputSpec([3, 3], "float32")),
    "recompute": lambda a, t, i: ds.autograd.recompute(lambda x: (x * a).sin(), t),
    "noise": lambda a, t, i: t + np.random.normal(size=t.shape).astype("float32"),
    "a new generator": lambda a, t, i: t[np.random.default_rng(i[0]).integers(0, 3, 4)],
    "a choice": lambda a, t, i: random.choice([ds.sin, ds.cos])(t) * random.uniform(0, float(t.sum())),
    "a draw in a key": lambda a, t, i: t * sorted([1, 2], key=lambda _: random.random())[0],
} | {
    each.__name__: each
    for each in (
        copied_before_a_write, added_to_a_tensor, added_to_a_scalar, over_rows, until_small, mixup, cutmix, layer_drop,
    )
}  # fmt: skip


@pytest.mark.parametrize("name", COMPILED)
def test_one_program_serves_every_batch(name):
    expected = observed(COMPILED[name])
    assert not any(result[0][0] == "type" for result, _ in expected[0])
    assert_same(observed(converted := strict(COMPILED[name])), expected)
    assert converted.get_traced_count() == 1


ERRORS = {
    "a function of tensors": lambda a, t, i: ds.matmul(a, t),
    "a ufunc": lambda a, t, i: np.exp(t) + a,
    "mixed dtypes": lambda a, t, i: t + i,
    "a dtype that tensors lack": lambda a, t, i: ds.to_tensor(i.astype("uint16")),
    "another dtype": lambda a, t, i: with_value(t, a.astype("float64")),
    "a bad position": lambda a, t, i: t[i + 1].sum().item(),
    "two sizes of minus one": lambda a, t, i: t[0, :1].reshape([i.min() - 1, i.min() - 1]),
    "a scalar that does not fit": lambda a, t, i: ds.ones([1], "uint8") + (i[0] + 255),
    "a list of arrays": lambda a, t, i: ds.stack([a[k] for k in range(i[0] + 1)]),
    "in place": added_to_an_array,
}


@pytest.mark.parametrize("name", ERRORS)
def test_errors_are_those_of_eager_mode(name):
    def in_a_branch(a, t, i):
        return ERRORS[name](a, t, i) if t.sum() > 0 else t * 1

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A function runs eagerly.* `Tensor` is not supported")
        for function in (ERRORS[name], in_a_branch):
            assert_same(observed(ds.to_static(function)), observed(function))


@ds.jit.not_to_static
def doubled_if_an_array(a):
    return a * 2 if isinstance(a, np.ndarray) else a


NEEDS_THE_ELEMENTS = {
    "an axis": lambda a, t, i: t.sum(axis=i[0] % 2),
    "an order of axes": lambda a, t, i: t.reshape([1, 3, 3]).transpose(i),
    "a margin": lambda a, t, i: F.max_pool1d(t[None], 3, padding=i[0] % 2),
    "a scale": lambda a, t, i: F.interpolate(t[None, None], scale_factor=i[0] + np.float64(1.5)),
    "a function that is not compiled": lambda a, t, i: t * np.fft.fft(a).real.astype("float32"),
    "membership": lambda a, t, i: (t[0, 0] in a, ds.to_tensor(a)[1, 2] in a),
    "a question about its class": lambda a, t, i: t * doubled_if_an_array(a),
}


@pytest.mark.parametrize("name", NEEDS_THE_ELEMENTS)
def test_arrays_are_constants_as_a_last_resort(name):
    def in_a_branch(a, t, i):
        return NEEDS_THE_ELEMENTS[name](a, t, i) if t.sum() > 0 else t * 1

    assert_same(observed(strict(in_a_branch)), observed(in_a_branch))


def test_numpy_on_constants_runs_as_it_is():
    converted = strict(lambda t: t * np.cumsum(np.ones(3, "float32")))
    assert converted(ds.ones([3])).tolist() == [1, 2, 3]
    assert "cumsum" not in str(converted.main_program)


def test_batches_in_containers_and_scalars_are_inputs():
    def step(t, pair, named, rate):
        return (t * pair[0] + named["bias"]) * rate

    converted, t = strict(step), ds.ones([2])
    for k in range(8):
        given = t, (np.full(2, k, "float32"), "name"), {"bias": np.full(2, -k, "float32")}, np.float32(k)
        assert_same(seen(converted(*given)), seen(step(*given)))
    assert converted.get_traced_count() == 3  # The rate is an input from its third value on.


def test_no_batch_is_kept():
    converted, batch = strict(lambda a: ds.to_tensor(a).sum()), np.ones(3)
    converted(batch)
    reference, batch = weakref.ref(batch), None
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("change", [lambda a: a, lambda a: a[1:], lambda a: a.T, lambda a: a * 2])
def test_a_tensor_shares_memory_with_no_array(executor, change):
    def both(a, kept):
        kept.set_value(changed := change(a))
        return ds.to_tensor(changed), changed

    batch = np.ones((2, 2), "float32")
    expected, kept = change(batch).tolist(), ds.to_tensor(change(batch) * 0)
    tensor, array = strict(both)(batch, kept)
    assert np.shares_memory(array, batch) == np.shares_memory(change(batch), batch)
    batch[...] = array[...] = -1
    assert tensor.tolist() == kept.tolist() == expected


@pytest.mark.parametrize("create_graph", [False, True])
def test_backward_sees_the_batch_and_the_draws_of_the_call(executor, create_graph):
    def loss(a, t):
        if random.random() < 2:
            t = t * np.random.rand()
        np.random.seed(4)
        return (t * t * a).sum() * random.random() * np.random.normal(size=2).sum()

    def scenario(function):
        random.seed(0), np.random.seed(0)
        a, t, _ = arguments(0)
        result = function(a, t)
        a[...] = 0
        np.random.rand()
        (gradient,) = ds.grad(result, t, create_graph=create_graph)
        if create_graph:
            gradient.sum().backward()
        return snapshot([gradient, t, random.random(), np.random.rand()])

    assert_same(scenario(strict(loss)), scenario(loss))


def test_a_training_step_on_batches(executor):
    def scenario(convert):
        ds.seed(0)
        net, rng = nn.Linear(4, 3), np.random.default_rng(0)
        optimizer, confusion = ds.optimizer.Adam(0.1, parameters=net.parameters()), np.zeros(3, "int64")

        @convert
        def step(images, labels):
            logits = net(ds.to_tensor(images / 255 + rng.normal(size=images.shape), "float32"))
            loss = F.cross_entropy(logits, ds.to_tensor(labels))
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            np.add.at(confusion, logits.argmax(1).numpy(), 1)
            return loss

        losses = [step(rng.integers(0, 256, (5, 4), "uint8"), rng.integers(0, 3, 5)).item() for _ in range(6)]
        return snapshot([losses, net.weight.numpy(), confusion]), step

    (found, step), (expected, _) = scenario(strict), scenario(lambda function: function)
    assert_same(found, expected)
    assert step.get_traced_count() <= 3  # For the optimizer's state and the cleared gradients.


def test_value_and_grad_of_both():
    def energy(w, t, batch):
        return (ds.to_tensor(np.sin(w)) * t * batch).sum() * w[0]

    gradient, w, t = ds.value_and_grad(energy, (0, 1)), np.array([1.0, 2.0]), ds.to_tensor([3.0, 4.0], "float64")
    for batch in np.random.default_rng(0).normal(size=(3, 2)):
        _, (for_w, for_t) = gradient(w, t, batch)
        first = np.array([(np.sin(w) * t.numpy() * batch).sum(), 0])
        np.testing.assert_allclose(for_w, np.cos(w) * t.numpy() * batch * w[0] + first)
        np.testing.assert_allclose(for_t.numpy(), np.sin(w) * batch * w[0])
    assert gradient.get_traced_count() == 1


def test_value_and_grad_does_not_pass_through_numpy():
    with pytest.raises(ds.ConversionError, match=r"pass through `\.numpy\(\)`"):
        ds.value_and_grad(lambda t: (t * t.numpy()).sum())(ds.ones([2]))
    constant = ds.value_and_grad(lambda t: (t * t.detach().numpy()).sum() if t.numpy()[0] > 0 else t.sum())
    assert constant(ds.full([2], 3.0))[1].tolist() == [3, 3]


class Round(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale = scale
        return ds.round(x * scale)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.scale


TABLE = np.ones(3, "float32")


@ds.autograd.custom_op
def weighted(x):
    return x * TABLE


@pytest.mark.parametrize(
    "function",
    [lambda a, t, i: Round.apply(t, a), lambda a, t, i: weighted(t * a) + TABLE, lambda a, t, i: weighted(t)],
)
def test_custom_gradients_that_read_arrays(function):
    converted = strict(function)
    for TABLE[0] in (1, 2):
        assert_same(observed(converted), observed(function))


class Head(nn.Layer):
    def __init__(self, prepare):
        super().__init__()
        self.prepare, self.linear = prepare, nn.Linear(3, 2)

    def forward(self, x):
        return self.linear(self.prepare(x))


def checked(x):
    assert isinstance(x, ds.Tensor)
    return x


@pytest.mark.parametrize(
    "prepare",
    [
        lambda x: x,
        lambda x: x * random.uniform(1, 1),
        lambda x: x.unsqueeze(0),
        lambda x: x.flatten(1),
        lambda x: x.reshape([0, -1]),
        lambda x: x - x.mean(1, keepdim=True),
        F.relu,
        checked,
    ],
)
def test_a_converted_layer_makes_tensors_of_batches(prepare, monkeypatch):
    layer, batches = Head(prepare), [arguments(seed)[0] for seed in range(3)]
    expected = [snapshot(layer(ds.to_tensor(batch))) for batch in batches]
    assert_same(snapshot(strict(layer)(batches[0])), expected[0])
    monkeypatch.setattr(ds.jit.program_cache, "capture", None)
    assert_same([snapshot(layer(batch)) for batch in batches], expected)


def test_batches_in_containers_and_by_keyword():
    class Pair(nn.Layer):
        @strict
        def forward(self, pair, named):
            return ds.matmul(*pair) + F.relu(named["bias"]), named["names"]

    a, names = arguments(0)[0], np.array(["a"])
    found, same_names = Pair()((a, a), named={"bias": a, "names": names})
    np.testing.assert_allclose(found.numpy(), a @ a + np.maximum(a, 0), rtol=1e-5)
    assert same_names is names


def test_a_forward_that_takes_arrays_keeps_them():
    class Ratio(nn.Layer):
        def forward(self, x):
            return np.exp(x) @ np.ones(3) / x.size

    layer, batch = strict(Ratio()), np.ones((2, 3))
    assert_same(seen(layer(batch)), seen(Ratio()(batch)))
    with pytest.raises(ValueError):
        layer(np.ones((2, 4)))
    assert type(layer(batch)) is np.ndarray


def test_a_converted_layer_takes_a_batch_inside_a_converted_function():
    layer, keeps = strict(Head(F.relu)), strict(Head(lambda x: ds.to_tensor(np.abs(x))))

    def step(a, t, i):
        return keeps(a) + (layer(a) if t.sum() > 0 else layer(t))

    assert_same(observed(strict(step)), observed(step))
