"""The table of ops, on every route out of eager mode, against eager mode: values, and gradients to second order."""

import contextlib
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import pytest

import dy2static as ds
from support import cuda, op_table
from support.tables import TABLE, assert_same, derivatives, specs


def on_backend(backend):
    return lambda function, input_spec: ds.jit.to_static(function, input_spec, backend=backend, full_graph=True)


def through_onnx(function, input_spec):
    from support.onnx_models import exported

    model = exported(function, input_spec)
    return lambda *inputs: [ds.to_tensor(array) for array in model(*(each.numpy() for each in inputs))]


def through_a_file(function, input_spec):
    with tempfile.TemporaryDirectory() as folder:
        ds.jit.save(function, f"{folder}/model", input_spec)
        return ds.jit.load(f"{folder}/model")


@contextlib.contextmanager
def on_cpu():
    device = ds.get_device()
    ds.set_device("cpu")
    try:
        yield
    finally:
        ds.set_device(device)


class Route(NamedTuple):
    name: str
    convert: Callable  # From a function and its input specs to what stands for it.
    order: int  # Of the derivatives to compare.
    entries_per_program: int  # Starting a compiler costs more than any one entry does.
    sizes: tuple = ("fixed", "unknown")
    on_gpu: bool = False  # Then it runs when the suite does: see support/cuda.
    dtype: str = "float64"
    table: list = TABLE


ROUTES = [
    Route("interpreter", on_backend("numpy"), 2, 1),
    Route("native", on_backend("native"), 1, 13),
    Route("gpu-eager", lambda function, input_spec: function, 1, 13, ("fixed",), on_gpu=True),
    Route("cupy", on_backend("cupy"), 1, 13, ("unknown",), on_gpu=True),
    Route("saved", through_a_file, 1, 13, sizes=("unknown",)),
    Route("onnx", through_onnx, 0, 13),
    # onnxruntime has few float64 kernels, so float32 is translated differently.
    Route("onnx-float32", through_onnx, 0, 13, dtype="float32", table=op_table.TABLE),
]


def runs():
    for route in (each for each in ROUTES if each.on_gpu == bool(cuda.DEVICE)):
        for start in range(0, len(route.table), route.entries_per_program):
            entries = route.table[start : start + route.entries_per_program]
            span = "..".join(dict.fromkeys([entries[0].name, entries[-1].name]))
            for sizes in route.sizes:
                is_quick = route.on_gpu or (route.name in ("interpreter", "onnx") and sizes == "unknown")
                marks = [pytest.mark.heavy] * (not is_quick)
                yield pytest.param(route, entries, sizes == "fixed", id=f"{route.name}-{span}-{sizes}", marks=marks)


@pytest.mark.parametrize(("route", "entries", "known"), list(runs()))
def test_route_matches_eager(route, entries, known, monkeypatch):
    functions, counts = [entry.function for entry in entries], [len(entry.shapes) for entry in entries]

    def together(*inputs):
        results, start = [], 0
        for function, count in zip(functions, counts, strict=True):
            results.append(function(*inputs[start : start + count]))
            start += count
        return results

    arrays = [array.astype(route.dtype) for entry in entries for array in entry.arrays()]
    with on_cpu():
        expected = derivatives(ds, together, arrays, route.order)
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")  # For the routes that name no backend.
    converted = route.convert(together, [spec for entry in entries for spec in specs(entry, known, route.dtype)])
    found = derivatives(ds, converted, arrays, route.order)
    owners = [entry.name for entry in entries] + [entry.name for entry in entries for _ in entry.shapes] * route.order
    tolerances = {"rtol": 2e-5, "atol": 2e-5} if route.dtype == "float32" else {}
    for name, got, want in zip(owners, found, expected, strict=True):
        assert_same(got, want, name, **tolerances)
