"""`fold_batch_norm`, against the model that it was given."""

import numpy as np
import pytest

import dy2static as ds
from dy2static import nn
from dy2static.nn.utils import fold_batch_norm

IMAGES = (2, 4, 7, 7)


def trained(model):
    """With every weight and statistic far from where it starts."""
    random = np.random.default_rng(0)
    for name, tensor in model.state_dict().items():
        low = 0.1 if name.endswith("_variance") else -1
        tensor.set_value(random.uniform(low, 1, tensor.shape).astype(tensor.numpy().dtype))
    return model.eval()


def norms_left(model, shape=IMAGES, pairs=()):
    """Checks that folding changes no result, and leaves the original alone."""
    x, before = ds.to_tensor(np.random.default_rng(1).standard_normal(shape, "float32")), model.sublayers()
    expected = model(x).numpy()
    folded = fold_batch_norm(model, pairs)
    np.testing.assert_allclose(folded(x).numpy(), expected, rtol=1e-5, atol=1e-5 * np.abs(expected).max())
    np.testing.assert_array_equal(model(x).numpy(), expected)
    assert model.sublayers() == before
    return sum(hasattr(layer, "_variance") for layer in folded.sublayers())


FOLDED = {
    "plain": lambda: (nn.Conv2D(4, 6, 3), nn.BatchNorm2D(6, epsilon=0.3), IMAGES),
    "no conv bias": lambda: (nn.Conv2D(4, 6, 3, 2, 1, bias_attr=False), nn.BatchNorm2D(6), IMAGES),
    "no affine": lambda: (nn.Conv2D(4, 6, 3), nn.BatchNorm2D(6, weight_attr=False, bias_attr=False), IMAGES),
    "groups": lambda: (nn.Conv2D(4, 8, (1, 3), dilation=2, groups=4), nn.BatchNorm(8), IMAGES),
    "one axis": lambda: (nn.Conv1D(4, 6, 3), nn.BatchNorm1D(6), (2, 4, 7)),
    "transposed": lambda: (nn.Conv2DTranspose(4, 6, 3, 2, groups=2), nn.BatchNorm2D(6), IMAGES),
    "one axis, transposed": lambda: (nn.Conv1DTranspose(4, 6, 3), nn.BatchNorm1D(6), (2, 4, 7)),
    "channels last": lambda: (nn.Conv2D(7, 6, 3, data_format="NHWC"), nn.BatchNorm2D(6, data_format="NHWC"), IMAGES),
}


@pytest.mark.parametrize("case", FOLDED)
def test_neighbours_in_a_sequential_fold(case):
    conv, norm, shape = FOLDED[case]()
    assert norms_left(trained(nn.Sequential(nn.Sequential(conv, norm), nn.ReLU())), shape) == 0


class Standardised(nn.Conv2D):
    def forward(self, x):
        return nn.functional.conv2d(x, self.weight - self.weight.mean(), self.bias)


class Summed(nn.Sequential):
    def forward(self, x):
        return self[0](x) + self[1](x)


def hooked():
    conv = nn.Conv2D(4, 4, 1)
    conv.register_forward_post_hook(lambda layer, inputs, output: output.abs())
    return nn.Sequential(conv, nn.BatchNorm2D(4))


KEPT = {
    "not neighbours": lambda: nn.Sequential(nn.Conv2D(4, 4, 1), nn.ReLU(), nn.BatchNorm2D(4)),
    "own convolution": lambda: nn.Sequential(Standardised(4, 4, 1), nn.BatchNorm2D(4)),
    "own order": lambda: Summed(nn.Conv2D(4, 4, 1), nn.BatchNorm2D(4)),
    "hook": hooked,
    "other axis": lambda: nn.Sequential(nn.Conv2D(4, 7, 1), nn.BatchNorm2D(7, data_format="NHWC")),
    "activation": lambda: nn.Sequential(nn.Conv2D(4, 4, 1), nn.BatchNorm(4, act="relu")),
}


@pytest.mark.parametrize("case", KEPT)
def test_what_folding_would_change_is_left(case):
    assert norms_left(trained(KEPT[case]())) == 1


def test_shared_layers_fold_only_where_they_are_neighbours():
    conv, norm = nn.Conv2D(4, 4, 1), nn.BatchNorm2D(4)
    assert norms_left(trained(nn.Sequential(conv, norm, conv, nn.BatchNorm2D(4), conv, nn.Tanh(), norm))) == 1


def test_a_converted_model_folds_and_runs_its_own_copy():
    model = ds.jit.to_static(trained(nn.Sequential(nn.Conv2D(4, 4, 1), nn.BatchNorm2D(4))), backend="numpy")
    assert norms_left(model) == 0
    folded = fold_batch_norm(model)
    folded[0].weight.set_value(ds.zeros([4, 4, 1, 1]))
    assert folded(ds.randn(IMAGES))[0, :, 0, 0].tolist() == folded[0].bias.tolist()


class Unit(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.bn = nn.Conv2D(4, 4, 1), nn.BatchNorm2D(4)

    def forward(self, x):
        return self.bn(self.conv(x)) + x


def test_attributes_fold_only_when_named():
    model = trained(nn.Sequential(Unit(), Unit()))
    assert norms_left(model) == 2
    assert norms_left(model, pairs=[("1.conv", "1.bn")]) == 1


@pytest.mark.parametrize(
    ("pairs", "error", "message"),
    [
        ([("conv", "norm")], ValueError, "no sublayer named 'norm'"),
        ([("bn", "conv")], ValueError, "BatchNorm2D is not a plain convolution"),
        ([("conv", "bn"), ("conv", "bn")], ValueError, "only one of the pairs"),
        (("conv", "bn"), TypeError, "two names of sublayers"),
    ],
)
def test_bad_pairs_are_refused(pairs, error, message):
    with pytest.raises(error, match=message):
        fold_batch_norm(Unit().eval(), pairs)


def test_the_statistics_of_a_batch_cannot_be_folded():
    with pytest.raises(ValueError, match="eval mode"):
        fold_batch_norm(model := Unit())
    model.eval().bn.train()
    with pytest.raises(ValueError, match="statistics of each batch"):
        fold_batch_norm(model, [("conv", "bn")])
