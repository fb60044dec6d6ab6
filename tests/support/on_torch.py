"""The shared conformance programs on PyTorch's tensors: the names that they use, each mapped to PyTorch's own."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest import mock

import torch
import torch.nn.functional as F

CASES = Path(__file__).resolve().parents[3] / "shared" / "conformance" / "cases"


def _dtype(name):
    return getattr(torch, name) if isinstance(name, str) else name


def _reduction(function):
    return lambda x, axis=None, keepdim=False: function(x, dim=() if axis is None else axis, keepdim=keepdim)


def _to_tensor(data, dtype=None, stop_gradient=True):
    return torch.tensor(data, dtype=_dtype(dtype), requires_grad=not stop_gradient)


def _split(x, parts, axis=0):
    return list(x.chunk(parts, axis) if isinstance(parts, int) else x.split(parts, axis))


class Layer(torch.nn.Module):
    def create_parameter(self, shape):
        return torch.nn.Parameter(torch.rand(shape))


class Linear(torch.nn.Module):
    """Its weight is the other way round."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight, self.bias = (torch.nn.Parameter(torch.rand(*sizes, outputs) - 0.5) for sizes in ([inputs], []))

    def forward(self, x):
        return F.linear(x, self.weight.T, self.bias)


class BatchNorm1D(torch.nn.BatchNorm1d):
    _mean, _variance = property(lambda self: self.running_mean), property(lambda self: self.running_var)


def _library():
    same = "tanh abs exp sqrt sin log where reshape zeros_like ones_like no_grad minimum maximum Tensor stack concat"
    module = ModuleType("dy2static")
    vars(module).update({name: getattr(torch, name) for name in same.split()})
    layers = {name: getattr(torch.nn, name) for name in ("Sequential", "Embedding")}
    functions = {name: getattr(F, name) for name in ("sigmoid", "relu", "cross_entropy")}
    vars(module).update(
        sum=_reduction(torch.sum),
        mean=_reduction(torch.mean),
        max=_reduction(torch.amax),
        min=_reduction(torch.amin),
        argmax=lambda x, axis=None, keepdim=False: torch.argmax(x, axis, keepdim),
        zeros=lambda shape, dtype=None: torch.zeros(shape, dtype=_dtype(dtype)),
        ones=lambda shape, dtype=None: torch.ones(shape, dtype=_dtype(dtype)),
        full=lambda shape, value, dtype="float32": torch.full(shape, value, dtype=_dtype(dtype)),
        to_tensor=_to_tensor,
        cast=lambda x, dtype: x.to(_dtype(dtype)),
        expand=lambda x, shape: x.expand(shape),
        gather=lambda x, index, axis=0: x.index_select(axis, index),
        topk=lambda x, k, axis=-1, largest=True: tuple(x.topk(k, axis, largest)),
        sort=lambda x, axis=-1, descending=False: x.sort(axis, descending).values,
        argsort=lambda x, axis=-1, descending=False: x.argsort(axis, descending),
        split=_split,
        grad=lambda *args, **options: list(torch.autograd.grad(*args, **options)),
        nn=SimpleNamespace(
            Layer=Layer,
            LayerList=torch.nn.ModuleList,
            Linear=Linear,
            BatchNorm1D=BatchNorm1D,
            functional=SimpleNamespace(
                softmax=lambda x, axis=-1: x.softmax(axis),
                log_softmax=lambda x, axis=-1: x.log_softmax(axis),
                **functions,
            ),
            **layers,
        ),
    )
    return module


def programs():
    """Each case of the corpus by its name. There is none if the corpus is not there."""
    found = {}
    for path in sorted(CASES.glob("*.py")):
        spec = importlib.util.spec_from_file_location(f"on_torch_{path.stem}", path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        with mock.patch.dict(sys.modules, dy2static=_library()):
            spec.loader.exec_module(module)
        cases = {name: case for name, case in vars(module).items() if isinstance(getattr(case, "inputs", None), list)}
        found |= {f"{path.stem}.{name}": case for name, case in cases.items()}
    return found
