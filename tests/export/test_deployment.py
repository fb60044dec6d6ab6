"""Paddle's other ways to run a model for inference."""

import numpy as np
import pytest

import dy2static as ds
from dy2static import inference, static


class Model(ds.nn.Layer):
    def forward(self, x, pair):
        x = ds.nn.functional.dropout(x, training=self.training)
        return {"scaled": x * pair[0] if x.sum() > 0 else -x, "sum": x.sum() + pair[1]}


INPUTS, OUTPUTS = [np.float32([1, 2]), np.float32([3]), np.float32([4])], [[3, 6], [7]]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    specs = [static.InputSpec([None]), [static.InputSpec([1]), static.InputSpec([1])]]
    ds.jit.save(Model(), tmp_path / "model", specs, output_spec=None)
    return str(tmp_path / "model")


def test_a_predictor(path):
    predictor = inference.create_predictor(inference.Config(f"{path}.pdmodel", f"{path}.pdiparams"))
    assert [each.tolist() for each in predictor.run([ds.to_tensor(-each) for each in INPUTS])] == [[1, 2], [-7]]
    handles = [predictor.get_output_handle(name) for name in predictor.get_output_names()]
    for name, array in zip(predictor.get_input_names(), INPUTS, strict=True):
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    assert [each.copy_to_cpu().tolist() for each in handles] == OUTPUTS
    with pytest.raises(ValueError, match="its own weights"):
        inference.Config(path, "other.pdiparams")


def test_a_saved_model_as_a_program(path):
    program, names, outputs = static.load_inference_model(path, runner := static.Executor())
    assert [each.tolist() for each in runner.run(program, dict(zip(names, INPUTS, strict=True)), outputs)] == OUTPUTS


def test_converting_for_inference(path):
    layer, x = ds.nn.Linear(2, 1), ds.ones([2])
    expected, found = layer(x), ds.incubate.jit.inference(layer)(x)
    assert ds.allclose(found, expected) and found.stop_gradient
    with pytest.raises(NotImplementedError, match="with_trt"):
        ds.incubate.jit.inference(layer, with_trt=True)
    with pytest.raises(NotImplementedError, match="output_spec"):
        ds.jit.save(layer, path, output_spec=[0])
