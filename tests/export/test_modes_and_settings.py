"""The mode that a loaded model starts in, and how its parameters learn."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest

import dy2static as ds
from dy2static import nn
from dy2static.cli import main
from dy2static.export import archive
from dy2static.regularizer import L1Decay, L2Decay
from dy2static.static import InputSpec
from support.onnx_models import Loaded

FIXTURES = Path(__file__).parent / "fixtures"  # Written before `settings` existed, from layers in train mode.
ROWS, ONES = [InputSpec([None, 2])], np.ones((20, 2), "float32")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    np.save("x.npy", ONES)


def test_a_file_that_was_saved_in_train_mode_is_for_inference_on_every_route():
    path = str(FIXTURES / "saved_in_train_mode.d2s")
    for command in ("run x.npy -o y.npy", "onnx -o model", "c -o eval", "c -o train --mode train"):
        name, *options = command.split()
        assert main([name, path, *options]) == 0
    loaded = ds.jit.load(path)
    for found in (loaded(ONES).numpy(), np.load("y.npy"), *Loaded("model.onnx")(ONES)):
        np.testing.assert_array_equal(found, 4 * ONES)
    assert set(loaded.train()(ONES).numpy().flat) == {0, 8}

    ds.jit.export_c(loaded, "direct")
    assert loaded.training
    texts = {name: "".join(map(Path.read_text, Path(name).glob("program/*.c"))) for name in ("eval", "direct", "train")}
    assert [name for name, text in texts.items() if ".random_key = -1" not in text] == ["train"]


def test_a_file_without_eval_mode_opens_and_says_what_to_do(capsys):
    path = str(FIXTURES / "without_eval_mode.d2s")
    loaded = ds.jit.load(path)
    with pytest.raises(RuntimeError, match=r"only in train mode.*there is no decoder"):
        loaded(ONES)
    np.testing.assert_array_equal(loaded.train()(ONES).numpy(), ONES + 1)
    assert [main(["show", path]), main(["run", path, "x.npy", "--mode", "train"])] == [0, 0]
    assert main(["run", path, "x.npy"]) == 1
    assert "only in train mode" in capsys.readouterr().err


def network():
    ds.seed(0)
    return nn.Sequential(
        nn.Linear(2, 3, ds.ParamAttr("still", learning_rate=0), ds.ParamAttr(regularizer=L1Decay(0.3))),
        nn.Linear(3, 3, ds.ParamAttr(need_clip=False, regularizer=L2Decay(0.2)), ds.ParamAttr(trainable=False)),
        nn.Linear(3, 1, ds.ParamAttr(learning_rate=2.5)),
    )


def trained(model, parameters):
    optimizer = ds.optimizer.SGD(0.1, parameters, weight_decay=0.01, grad_clip=nn.ClipGradByGlobalNorm(0.1))
    for _ in range(3):
        (model(ds.to_tensor(ONES)) - 3).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    return np.sort(np.concatenate([each.numpy().ravel() for each in parameters]))


@pytest.mark.parametrize("through_a_closure", [False, True])
def test_parameters_learn_as_they_did(through_a_closure):
    layer = network()
    ds.jit.save((lambda x: layer(x)) if through_a_closure else layer, "model", ROWS)
    ds.jit.save(ds.jit.load("model"), "again")
    expected = trained(layer, layer.parameters())
    for model in (ds.jit.load("model"), ds.jit.load("again"), copy.deepcopy(ds.jit.load("model"))):
        np.testing.assert_allclose(trained(model, model.parameters()), expected, rtol=1e-5, atol=1e-7)
    assert "still" in [each.name for each in ds.jit.load("again").parameters()]


def test_a_regularizer_that_is_code_is_refused_by_name():
    class Cubic(L2Decay):
        def gradient(self, parameter):
            return parameter**3

    with pytest.raises(ds.ConversionError, match="regularizer of `bias` is a Cubic"):
        ds.jit.save(nn.Linear(2, 2, bias_attr=ds.ParamAttr(regularizer=Cubic())), "model", ROWS)


@pytest.mark.parametrize(
    "settings",
    [[], {"absent": {}}, {"0.bias": []}, {"0.bias": {"learning_rate": "1"}}, {"0.bias": {"regularizer": "l3"}}],
)
def test_settings_are_verified(settings):
    contents, arrays = archive.read(FIXTURES / "saved_in_train_mode.d2s")
    description = json.loads(archive.encode(contents)[0]) | {"settings": settings}
    archive.write("model.d2s", json.dumps(description), arrays)
    with pytest.raises(ValueError, match="not a valid saved model"):
        ds.jit.load("model")
