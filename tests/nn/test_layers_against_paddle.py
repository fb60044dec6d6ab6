"""Signatures, state, results and gradients beside Paddle's own. Skipped where Paddle is not installed."""

import inspect

import numpy as np
import pytest

import dy2static as ds
from support import nn_cases, vision_cases

paddle = pytest.importorskip("paddle")

# Where ours differ on purpose: docs/layers.md says how.
OTHER_SIGNATURES = {"Layer", "RNNCellBase", "SyncBatchNorm", "Initializer"}
NAMES = [
    (path, name)
    for path, module in [
        ("vision.ops", ds.vision.ops),
        ("nn", ds.nn),
        ("nn.functional", ds.nn.functional),
        ("nn.initializer", ds.nn.initializer),
    ]
    for name in module.__all__
    if callable(getattr(module, name)) and name not in OTHER_SIGNATURES
]


def parameters_of(function):
    return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize(("path", "name"), NAMES)
def test_signature(path, name):
    ours, theirs = ds, paddle
    for part in [*path.split("."), name]:
        ours, theirs = getattr(ours, part), getattr(theirs, part)
    if not inspect.isclass(ours):
        assert parameters_of(ours) == parameters_of(theirs)
        return
    assert parameters_of(ours.__init__) == parameters_of(theirs.__init__)
    if issubclass(ours, ds.nn.Layer):
        assert parameters_of(ours.forward) == parameters_of(theirs.forward)


@pytest.mark.parametrize("case", [*nn_cases.CASES, *vision_cases.CASES], ids=lambda case: case.name)
def test_state_results_and_gradients(case):
    (ours, our_function), (theirs, their_function) = case.build(ds), case.build(paddle)
    if ours is not None:
        assert list(ours.state_dict()) == list(theirs.state_dict())
        trainable = [[(name, each.trainable) for name, each in one.named_parameters()] for one in (ours, theirs)]
        assert trainable[0] == trainable[1]
        rng = np.random.default_rng(0)
        for each in theirs.parameters():
            each.set_value(rng.uniform(-0.8 if each.trainable else 0.2, 0.8, each.shape).astype("float32"))
        assert ours.set_state_dict({name: each.numpy() for name, each in theirs.state_dict().items()}) == ([], [])
    for sizes in nn_cases.SIZES:
        arrays = case.arrays(sizes)
        expected = nn_cases.observe(paddle, theirs, their_function, arrays)
        nn_cases.assert_same(nn_cases.observe(ds, ours, our_function, arrays), expected)


@pytest.mark.parametrize(
    ("name", "options"), [("resnet18", {"num_classes": 5}), ("resnet50", {"width": 4, "groups": 2})]
)
def test_residual_networks(name, options):
    paddle.seed(0)
    ours, theirs = (getattr(package.vision.models, name)(**options).eval() for package in (ds, paddle))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.set_state_dict({key: each.numpy() for key, each in theirs.state_dict().items()})
    arrays = [np.random.default_rng(0).normal(size=(1, 3, 40, 33)).astype("float32")]
    nn_cases.assert_same(nn_cases.observe(ds, ours, ours, arrays), nn_cases.observe(paddle, theirs, theirs, arrays))


@pytest.mark.parametrize("name", ["resnext50_32x4d", "resnext50_64x4d", "wide_resnet50_2"])
def test_variants_of_residual_networks(name):
    ours, theirs = (getattr(package.vision.models, name)().state_dict() for package in (ds, paddle))
    assert {key: each.shape for key, each in ours.items()} == {key: each.shape for key, each in theirs.items()}


def test_auc():
    rng, metrics = np.random.default_rng(0), [package.metric.Auc(num_thresholds=20) for package in (ds, paddle)]
    for batch in [(rng.random((50, 2)), rng.integers(0, 2, (50, 1))) for _ in range(2)]:
        for metric in metrics:
            metric.update(*batch)
    assert metrics[0].accumulate() == pytest.approx(metrics[1].accumulate())


def initialized(name, shape, *args, **keywords):
    def make(package):
        initializer = getattr(package.nn.initializer, name)(*args, **keywords)
        return package.nn.ParameterList([package.create_parameter(shape, "float32", default_initializer=initializer)])

    return pytest.param(make, id=f"{name}{args}{keywords}{shape}".replace(" ", ""))


def made(name, *args):
    return pytest.param(lambda package: getattr(package.nn, name)(*args), id=name)


@pytest.mark.parametrize(
    "make",
    [
        made("Embedding", 5000, 8),
        made("Linear", 300, 100),
        *(made(name, 64, 200, 3, 1, 0) for name in ("Conv1D", "Conv2D", "Conv1DTranspose", "Conv2DTranspose")),
        *(made(name, 100, 200) for name in ("LSTM", "GRU", "SimpleRNN")),
        *(made(name, 4) for name in ("PReLU", "LayerNorm", "BatchNorm", "BatchNorm2D", "InstanceNorm2D")),
        made("TransformerDecoderLayer", 200, 2, 300),
        *(
            initialized(name, shape)
            for name in ("XavierUniform", "XavierNormal", "KaimingUniform", "KaimingNormal", "Uniform", "Normal")
            for shape in ([100, 400], [100, 40, 3, 3], [40_000])
        ),
        initialized("XavierNormal", [100, 400], 3, 5, 2.0),
        initialized("KaimingNormal", [100, 400], None, 0.5, "leaky_relu", "fan_out"),
        initialized("TruncatedNormal", [100, 400], 1.0, 0.5),
        initialized("TruncatedNormal", [100, 400], 0.0, 3.0, -1.0, 5.0),
    ],
)
def test_starting_values_have_the_same_distribution(make):
    ds.seed(0)
    paddle.seed(0)
    for ours, theirs in zip(make(ds).parameters(), make(paddle).parameters(), strict=True):
        a, b = (np.sort(each.numpy().ravel()) for each in (ours, theirs))
        points = np.concatenate([a, b])
        distance = np.abs(np.searchsorted(a, points, "right") - np.searchsorted(b, points, "right")).max() / len(a)
        assert distance <= (0 if b[0] == b[-1] else 2.2 * np.sqrt(2 / len(a)))  # Kolmogorov-Smirnov, at 1 in 10,000.


@pytest.mark.parametrize(
    ("name", "limit"), [("ClipGradByGlobalNorm", 2.0), ("ClipGradByNorm", 2.0), ("ClipGradByValue", 0.5)]
)
def test_clipping(name, limit):
    def clipped(package):
        rng = np.random.default_rng(0)
        attrs = [package.ParamAttr(need_clip=need) for need in (True, False, True)]
        parameters = [package.create_parameter([6], "float32", attr=attr) for attr in attrs]
        grads = [package.to_tensor(rng.normal(0, spread, 6).astype("float32")) for spread in (3, 3, 0.1)]
        return [grad.numpy() for _, grad in getattr(package.nn, name)(limit)(list(zip(parameters, grads, strict=True)))]

    np.testing.assert_allclose(clipped(ds), clipped(paddle), rtol=1e-6)
