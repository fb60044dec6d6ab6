"""Saving, exporting and transforming PyTorch code."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import dy2static as ds
from support.c_driver import Driver
from support.torch_checks import never_restarts, tracked  # noqa: F401

SPEC = [ds.static.InputSpec([None, 2, 6, 6], "float32", "x")]


class Settling(nn.Module):
    def __init__(self):
        super().__init__()
        features = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Hardswish(), nn.Dropout(0.2), nn.AdaptiveAvgPool2d(2)
        self.features, self.mix = nn.Sequential(*features, nn.Flatten()), nn.Linear(12, 12)

    def forward(self, x):
        z = self.features(x)
        while z.abs().max() > 0.05:
            z = 0.3 * z + 0.01 * torch.tanh(self.mix(z)) if z.sum() > 0 else z * 0.5
        return z.log_softmax(1)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Settling().eval()


BATCHES = [torch.randn(size, 2, 6, 6, generator=torch.Generator().manual_seed(size)) * size for size in (1, 5)]


def test_a_saved_model_runs_and_trains_without_pytorch(model, tmp_path):
    ds.jit.save(model, tmp_path / "model", SPEC)
    np.save(tmp_path / "x.npy", BATCHES[1])
    code = """import sys, numpy as np, dy2static as ds
model = ds.jit.load("model")
y = model(ds.to_tensor(np.load("x.npy")))
y[:, 0].sum().backward()
np.savez("found", y=y.numpy(), grad=model.state_dict()["mix.weight"].grad.numpy())
sys.exit("torch" in sys.modules)"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    found, y = np.load(tmp_path / "found.npz"), model(BATCHES[1])
    np.testing.assert_allclose(found["y"], y.detach(), atol=1e-5)
    np.testing.assert_allclose(found["grad"], torch.autograd.grad(y[:, 0].sum(), model.mix.weight)[0], atol=1e-6)
    assert set(ds.jit.load(tmp_path / "model").state_dict()) == set(model.state_dict())


def test_onnx_keeps_the_loop(model, tmp_path):
    ds.onnx.export(model.train(), tmp_path / "model", SPEC)
    assert model.training
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for x in BATCHES:
        np.testing.assert_allclose(session.run(None, {"x": x.numpy()})[0], model.eval()(x).detach(), atol=1e-5)


def test_c_keeps_the_loop(model, tmp_path):
    ds.jit.export_c(model, tmp_path / "model", SPEC)
    subprocess.run(["make", "-s", "-C", tmp_path / "model", "model.o", "runtime.o", "CFLAGS=-O1"], check=True)
    parts = [Path(__file__).parents[1] / "export_c" / "driver.c", "model/model.o", "model/runtime.o"]
    subprocess.run(["cc", *parts, "-Imodel", "-o", "driver", "-lm", "-pthread"], cwd=tmp_path, check=True)
    with subprocess.Popen(tmp_path / "driver", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        (driver := Driver(tmp_path, process)).open("model")
        for x in BATCHES:
            np.testing.assert_allclose(driver.run(1, x.numpy())[0], model(x).detach(), atol=1e-5)


def test_a_function_and_a_recurrent_module_of_any_length(tmp_path):
    lstm = nn.LSTM(3, 4)

    def last(x):
        return torch.relu(lstm(x)[0][-1])

    ds.onnx.export(last, tmp_path / "last", [ds.static.InputSpec([None, None, 3], "float32", "x")])
    session = onnxruntime.InferenceSession(tmp_path / "last.onnx")
    for x in (torch.randn(1, 2, 3), torch.randn(7, 1, 3)):
        np.testing.assert_allclose(session.run(None, {"x": x.numpy()})[0], last(x).detach(), atol=1e-5)


@pytest.mark.parametrize("export", [ds.jit.save, ds.onnx.export, ds.jit.export_c])
@pytest.mark.parametrize(("function", "name"), [(torch.linalg.inv, "linalg_inv"), (torch.rand_like, "rand_like")])
def test_a_host_op_is_refused_by_name(export, function, name, tmp_path):
    with pytest.raises(ds.ConversionError, match=name):
        export(lambda x: function(x) + 1, tmp_path / "model", [torch.eye(2)])


def wave(x, w):
    while x.abs().sum() > 1:
        x = nn.functional.softplus(x * w) * 0.2
    return x.sin()


def test_the_transformations(executor):
    x, w = tracked(3).detach() * 4, tracked(3, seed=1).detach()
    value, grad = ds.value_and_grad(lambda w: wave(x, w).sum())(w)
    torch.testing.assert_close((value, grad), torch.autograd.functional.vjp(lambda w: wave(x, w).sum(), w))
    expected = torch.autograd.functional.jacobian(wave, (x, w))[0]
    torch.testing.assert_close(ds.jacobian(wave)(x, w), expected)
    torch.testing.assert_close(ds.jvp(wave)((x, w), (w, None))[1], expected @ w)
    batch = torch.stack([x, x / 9, -x])
    torch.testing.assert_close(ds.vmap(wave, (0, None))(batch, w), torch.stack([wave(row, w) for row in batch]))
    torch.testing.assert_close(ds.vmap(lambda row: row.softmax(0) @ w)(batch), batch.softmax(1) @ w)


def test_a_derivative_is_itself_on_pytorchs_graph(interpreter):
    w = tracked(3)
    _, grad = ds.value_and_grad(lambda x: (x * x * w).sum())(torch.ones(3, dtype=torch.float64))
    assert torch.autograd.grad(grad.sum(), w)[0].tolist() == [2, 2, 2]


def test_a_function_that_suits_both_libraries_is_told_whose_tensors_it_takes(tmp_path):
    def largest(x):
        return x.max(1)[0]

    with pytest.raises(ds.ConversionError, match="PyTorch's tensors or ours"):
        ds.jit.save(largest, tmp_path / "model", [ds.static.InputSpec([None, 2])])
    for dtype, expected in ((torch.float32, [2, 4]), (ds.float32, 2)):
        ds.jit.save(largest, tmp_path / "model", [ds.static.InputSpec([None, 2], dtype)])
        assert ds.jit.load(tmp_path / "model")(ds.to_tensor([[1.0, 2], [4, 3]])).tolist() == expected


def test_vjp_works_inside_and_is_refused_outside(interpreter):
    x = tracked(3).detach()
    inside = ds.to_static(lambda x: ds.vjp(lambda y: y.sin())(x)[1](x), full_graph=True)
    torch.testing.assert_close(inside(x)[0], x * x.cos())
    with pytest.raises(ds.ConversionError, match="only inside"):
        ds.vjp(lambda y: y.sin())(x)
