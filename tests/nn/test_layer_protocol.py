"""How a `Layer` finds its state, and calls its hooks."""

import copy
import pickle

import numpy as np
import pytest

import dy2static as ds
from dy2static import nn
from dy2static.regularizer import L1Decay


class Model(nn.Layer):
    def __init__(self):
        super().__init__()
        self.scale = self.create_parameter([1], default_initializer=nn.initializer.Constant(2.0))
        self.register_buffer("count", ds.zeros([]))
        self.register_buffer("scratch", ds.zeros([]), persistable=False)
        self.body = nn.Sequential(nn.Linear(2, 3), nn.ReLU(name="relu"), nn.Linear(3, 2, bias_attr=False))
        self.again = self.body[0]

    def forward(self, x):
        return self.body(x) * self.scale


def test_a_shared_layer_is_listed_once():
    model = Model()
    assert [name for name, _ in model.named_parameters()] == ["scale", "body.0.weight", "body.0.bias", "body.2.weight"]
    assert [name for name, _ in model.named_sublayers()] == ["body", "body.0", "body.1", "body.2"]


def test_state_dict_carries_parameters_and_persistable_buffers():
    source, target, x = Model(), Model(), ds.ones([1, 2])
    source.count.fill_(4)
    source.scratch.fill_(4)
    state = {name: tensor.numpy() for name, tensor in source.state_dict().items() if name != "scale"}
    with pytest.warns(UserWarning, match="no values for scale,"):
        assert target.set_state_dict({**state, "surplus": 1}) == (["scale"], ["surplus"])
    assert target(x).tolist() == source(x).tolist()
    assert (target.count.item(), target.scratch.item()) == (4, 0)


def test_a_misfit_loads_nothing():
    model = Model()
    with pytest.raises(ValueError, match=r"body\.0\.bias"):
        model.set_state_dict({"scale": ds.zeros([1]), "body.0.bias": ds.zeros([4])})
    assert model.scale.item() == 2


def test_train_and_eval_reach_every_sublayer():
    model = Model()
    assert {layer.training for layer in model.eval().sublayers(include_self=True)} == {False}
    assert {layer.training for layer in model.train().sublayers(include_self=True)} == {True}


def test_hooks_replace_inputs_and_outputs_until_removed():
    layer, x = nn.ReLU(), ds.to_tensor([-1.0])
    before = layer.register_forward_pre_hook(lambda layer, inputs: -inputs[0])
    layer.register_forward_post_hook(lambda layer, inputs, output: output + 10)
    assert layer(x).item() == 11
    before.remove()
    assert layer(x).item() == 10


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_learns_on_its_own(duplicate):
    model, x = Model(), ds.ones([1, 2])
    twin = duplicate(model)
    assert twin(x).tolist() == model(x).tolist()
    twin(x).sum().backward()
    assert [parameter.grad is None for parameter in twin.parameters()] == [False] * 4
    assert [parameter.grad is None for parameter in model.parameters()] == [True] * 4


def test_layer_list_is_a_list():
    first, second, third = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    layers = nn.LayerList([first, first]).append(third)
    layers[-2] = second
    assert list(layers) == layers.sublayers() == [first, second, third]
    assert list(layers[1:]) == [second, third]
    with pytest.raises(TypeError, match="holds layers"):
        layers.append(ds.tanh)


def test_a_failed_load_names_every_fault():
    layer = nn.Linear(2, 3)
    with pytest.raises(ValueError, match=r"(?s)fit: weight is float32\[2, 3\].*missing: bias.*surplus: extra"):
        layer.set_state_dict({"weight": ds.zeros([3, 2]), "extra": 1})
    with pytest.raises(ValueError, match="missing: bias"):
        layer.load_state_dict({"weight": ds.zeros([2, 3])})
    assert layer.weight.any()


def test_state_dict_lists_parameters_before_buffers_and_shared_layers_under_each_name():
    model = Model()
    model.late = model.create_parameter([1])
    assert list(model.state_dict()) == [
        *("scale", "late", "count", "body.0.weight", "body.0.bias", "body.2.weight", "again.weight", "again.bias")
    ]


def test_parameters_carry_their_settings_and_names_of_their_own():
    decay = L1Decay(0.1)
    layer = nn.Linear(2, 2, ds.ParamAttr("w", nn.initializer.Constant(3.0), 0.5, decay, False, need_clip=False))
    weight = layer.weight
    settings = weight.name, weight.optimize_attr, weight.regularizer, weight.trainable, weight.need_clip
    assert settings == ("w", {"learning_rate": 0.5}, decay, False, False)
    assert layer.bias.name == f"{layer.full_name()}.b_0"
    twin = copy.deepcopy(layer)
    assert twin.weight.optimize_attr == {"learning_rate": 0.5}
    assert len({each.name for each in (*layer.parameters(), *twin.parameters())}) == 4


def test_casting_keeps_the_parameters_and_spares_integers():
    model = Model()
    model.register_buffer("steps", ds.to_tensor([1]))
    before = model.parameters()
    model.to(dtype="float64")(ds.ones([1, 2], "float64")).sum().backward()
    assert {(each.dtype.name, each.grad.dtype.name) for each in before} == {("float64", "float64")}
    assert (model.count.dtype, model.steps.dtype) == ("float64", "int64")


def test_hooks_may_go_first_and_see_keywords():
    layer = nn.Identity()
    layer.register_forward_post_hook(lambda layer, inputs, output: output + "a")
    layer.register_forward_post_hook(lambda layer, inputs, output: output + "b", prepend=True)
    layer.register_forward_pre_hook(lambda layer, inputs, named: ((named["other"],), {}), with_kwargs=True)
    assert layer(other="x") == "xba"


def test_repr_shows_the_tree():
    model = nn.Sequential(nn.Conv2D(1, 2, 3, 2), nn.LayerDict({"act": nn.LeakyReLU(0.5)}), nn.ReLU())
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (0): Conv2D(1, 2, kernel_size=(3, 3), stride=(2, 2))",
        "  (1): LayerDict(",
        "    (act): LeakyReLU(negative_slope=0.5)",
        "  )",
        "  (2): ReLU()",
        ")",
    ]


def test_containers_can_be_edited():
    a, b, c = nn.Linear(1, 1), nn.Linear(1, 1), nn.Linear(1, 1)
    layers = nn.LayerList([a, c]).insert(1, b)
    assert layers.pop(0) is a
    assert list(layers.named_children()) == [("0", b), ("1", c)]
    layers._sub_layers["1"] = a
    assert list(layers) == [b, a]
    named = copy.deepcopy(nn.LayerDict([("keys", a), ("b", b)]))
    del named["b"]
    assert list(named.state_dict()) == ["keys.weight", "keys.bias"]
    assert list(nn.ParameterList([a.bias]).append(b.bias).state_dict()) == ["0", "1"]


def test_weight_norm_comes_and_goes_without_changing_the_result():
    layer, x = nn.Linear(3, 2), ds.ones([1, 3])
    expected = layer(x).tolist()[0]
    assert nn.utils.weight_norm(layer)(x).tolist()[0] == pytest.approx(expected, abs=1e-6)
    assert list(layer.state_dict()) == ["bias", "weight_v", "weight_g"]
    assert nn.utils.remove_weight_norm(layer)(x).tolist()[0] == pytest.approx(expected, abs=1e-6)
    assert set(layer.state_dict()) == {"weight", "bias"}


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("method", ["set_state_dict", "load_state_dict"])
def test_a_tied_parameter_takes_only_one_value(tmp_path, method, is_loaded):
    layer = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    layer[1].weight = layer[0].weight
    if is_loaded:
        ds.jit.save(layer, tmp_path / "tied", [ds.static.InputSpec([2])])
        layer = ds.jit.load(tmp_path / "tied")
    before = {name: each.tolist() for name, each in layer.state_dict().items()}
    weight, bias = np.array([[1, np.nan], [2, 3]], "float32"), np.ones(2, "float32")
    state = {"0.bias": bias, "1.bias": bias, "0.weight": weight}
    for other in (weight + 1, weight.T):
        with pytest.raises(ValueError, match=r"different values: 0\.weight and 1\.weight"):
            getattr(layer, method)(state | {"1.weight": other})
        assert {name: each.tolist() for name, each in layer.state_dict().items()} == before
    getattr(layer, method)(state | {"1.weight": ds.to_tensor(weight)})
    np.testing.assert_array_equal(layer.state_dict()["1.weight"].numpy(), weight)


def test_a_name_that_two_parameters_have_cannot_be_loaded():
    layer = nn.Sequential(nn.Linear(1, 1, "w", False), nn.Linear(1, 1, "w", False))
    with pytest.raises(ValueError, match="several parameters: w"):
        layer.set_state_dict({"w": ds.ones([1, 1])}, use_structured_name=False)
