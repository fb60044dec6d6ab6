"""Whole models with unknown dimensions: one program must match eager mode at every size, gradients included."""

import numpy as np
import pytest

import dy2static as ds
from dy2static.static import InputSpec

F = ds.nn.functional


class Attention(ds.nn.Layer):
    specs = (InputSpec([None, None, 8]),)
    sizes = ([(1, 1, 8)], [(3, 7, 8)], [(2, 33, 8)])

    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = ds.nn.LayerNorm(8), ds.nn.Linear(8, 24), ds.nn.Linear(8, 8)

    def forward(self, x):
        batch, length, width = x.shape
        heads = self.qkv(self.norm(x)).reshape([batch, length, 6, 4]).transpose([0, 2, 1, 3])
        q, k, v = ds.split(heads, 3, axis=1)
        causal = ds.arange(length)[:, None] >= ds.arange(length)
        scores = ds.where(causal, ds.matmul(q, k, transpose_y=True) / 2, -1e9)
        mixed = (F.softmax(scores) @ v).transpose([0, 2, 1, 3]).reshape([batch, -1, width])
        return x + F.gelu(self.out(mixed))


class RecurrentOverTime(ds.nn.Layer):
    specs = (InputSpec([None, None, 3]),)
    sizes = ([(1, 1, 3)], [(5, 2, 3)], [(9, 4, 3)])

    def __init__(self):
        super().__init__()
        self.cell = ds.nn.Linear(7, 4)

    def forward(self, sequence):
        state, states = None, []
        for step in sequence:
            if state is None:
                state = ds.zeros([step.shape[0], 4])
            state = ds.tanh(self.cell(ds.concat([step, state], axis=1)))
            states.append(state)
        return ds.stack(states, axis=1), states[::-2]


class GrowingCache(ds.nn.Layer):
    specs = (InputSpec([None, 4]),)
    sizes = ([(1, 4)], [(3, 4)], [(9, 4)])

    def __init__(self):
        super().__init__()
        self.layers = ds.nn.LayerList([ds.nn.Linear(4, 4) for _ in range(2)])

    def forward(self, prompt):
        caches, token = [layer(prompt) for layer in self.layers], prompt[-1:]
        while caches[0].shape[0] < 7:
            for i, layer in enumerate(self.layers):
                caches[i] = ds.concat([caches[i], layer(token)])
                token = F.softmax(token @ caches[i].T) @ caches[i]
            if ds.max(token) > 5:
                break
        return token, caches


class Convolutions(ds.nn.Layer):
    specs = (InputSpec([None, 2, None, None]),)
    sizes = ([(2, 2, 3, 3)], [(3, 2, 8, 5)], [(2, 2, 17, 20)])

    def __init__(self):
        super().__init__()
        self.body = ds.nn.Sequential(
            ds.nn.Conv2D(2, 4, 3, padding=1, bias_attr=False),
            ds.nn.BatchNorm2D(4),
            ds.nn.ReLU(),
            ds.nn.Dropout(0.25),
            ds.nn.Conv2D(4, 4, 3, stride=2, padding=1, groups=2),
        )

    def forward(self, images):
        features = self.body(images)
        return features.flatten(1).mean(1), features.max(axis=[2, 3])


class BroadcastsDecidedAtRunTime(ds.nn.Layer):
    specs = (InputSpec([None, None]), InputSpec([None, None]))
    sizes = ([(3, 4), (3, 4)], [(1, 4), (3, 1)], [(3, 4), (1, 1)], [(1, 1), (2, 5)])

    def forward(self, a, b):
        while ds.max(ds.abs(a)) > 0.3:
            a = ds.tanh(a * b) * 0.5
        differences = (a + b)[:, 1:] - (a + b)[:, :-1]
        return a, differences


class MaskedAndSorted(ds.nn.Layer):
    specs = (InputSpec([None, 3]),)
    sizes = ([(1, 3)], [(6, 3)], [(40, 3)])

    def forward(self, points):
        points = points.clone()
        points[points < -1] = 0.0
        kept = []
        while points.shape[0] > 0:
            best = points[ds.argsort(points[:, 0], descending=True)[0]]
            kept.append(best)
            points = points[ds.sum((points - best) ** 2, axis=1) > 2]
        return ds.stack(kept), len(kept)


class GradientPenalty(ds.nn.Layer):
    specs = (InputSpec([None, 3]),)
    sizes = ([(1, 3)], [(5, 3)])

    def __init__(self):
        super().__init__()
        self.layer = ds.nn.Linear(3, 3)

    def forward(self, x):
        y = x * 3
        for _ in range(x.shape[0]):
            y = ds.tanh(self.layer(y)) + y * 0.5
            if ds.max(y) < 0.5:
                break
        (slope,) = ds.grad(ds.sum(y * y), x, create_graph=True)
        return ds.mean(slope**2)


class LongUnrolledLoop(ds.nn.Layer):
    specs = (InputSpec([None]),)
    sizes = ([(1,)], [(70,)])

    def forward(self, x):
        table = ds.zeros([300, x.shape[0]])
        for i in range(300):
            x = ds.sin(x) * 0.9 + 0.001 * i
            table[i] = x
        return table[::7]


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, (list, tuple)) else [value]


def results(model, shapes):
    random = np.random.RandomState(1)
    inputs = [ds.to_tensor(random.randn(*shape), "float32", stop_gradient=False) for shape in shapes]
    ds.seed(2)
    outputs = leaves(model(*inputs))
    tensors = [output for output in outputs if isinstance(output, ds.Tensor)]
    loss = sum(ds.sum(each * ds.to_tensor(random.randn(*each.shape), "float32")) for each in tensors)
    gradients = ds.grad(loss, inputs + model.parameters(), allow_unused=True)
    state = [each for each in model.parameters() + model.buffers() if each.stop_gradient]
    return [each.numpy() if isinstance(each, ds.Tensor) else each for each in outputs + gradients + state]


MODELS = [
    Attention,
    RecurrentOverTime,
    GrowingCache,
    Convolutions,
    BroadcastsDecidedAtRunTime,
    MaskedAndSorted,
    GradientPenalty,
    LongUnrolledLoop,
]


@pytest.mark.parametrize("kind", MODELS)
def test_one_program_serves_every_size(kind, executor):
    ds.seed(0)
    eager = kind()
    ds.seed(0)
    converted = ds.to_static(kind(), input_spec=kind.specs, full_graph=True)
    for shapes in kind.sizes:
        for actual, expected in zip(results(converted, shapes), results(eager, shapes), strict=True):
            assert type(actual) is type(expected)
            if expected is not None:
                np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=5e-5, strict=True)
    assert converted.forward.get_traced_count() == 1
    assert converted.forward.concrete_program.partial_program.executor_name == executor
