"""The table of ops, on every route out of eager mode, against eager mode: values, and gradients to second order."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import pytest

import dy2static as ds
from support import cuda
from support.tables import TABLE, assert_same, derivatives, specs


def on_backend(backend):
    return lambda function, input_spec: ds.jit.to_static(function, input_spec, backend=backend, full_graph=True)


def through_onnx(function, input_spec):
    from support.onnx_models import exported

    model = exported(function, input_spec)
    return lambda *inputs: [ds.to_tensor(array) for array in model(*(each.numpy() for each in inputs))]


def on_cpu():
    return pytest.skip("about the CPU") if cuda.DEVICE else contextlib.nullcontext()


class Route(NamedTuple):
    name: str
    convert: Callable  # From a function and its input specs to what stands for it.
    order: int  # Of the derivatives to compare.
    entries_per_program: int  # Starting a compiler costs more than any one entry does.
    place: Callable = on_cpu
    sizes: tuple = ("fixed", "unknown")
    tolerances: tuple = ()
    skips: Callable = lambda entry: False


ROUTES = [
    Route("interpreter", on_backend("numpy"), 2, 1),
    Route("native", on_backend("native"), 1, 13),
    Route("gpu-eager", lambda function, input_spec: function, 1, 13, cuda.on_gpu, ("fixed",)),
    Route("cupy", on_backend("cupy"), 1, 13, cuda.on_gpu, ("unknown",)),
    Route("onnx", through_onnx, 0, 1),
]


def runs():
    for route in ROUTES:
        table = [entry for entry in TABLE if not route.skips(entry)]
        for start in range(0, len(table), route.entries_per_program):
            entries = table[start : start + route.entries_per_program]
            span = "..".join(dict.fromkeys([entries[0].name, entries[-1].name]))
            for sizes in route.sizes:
                yield pytest.param(route, entries, sizes == "fixed", id=f"{route.name}-{span}-{sizes}")


@pytest.mark.parametrize(("route", "entries", "known"), list(runs()))
def test_route_matches_eager(route, entries, known):
    functions, counts = [entry.function for entry in entries], [len(entry.shapes) for entry in entries]

    def together(*inputs):
        results, start = [], 0
        for function, count in zip(functions, counts, strict=True):
            results.append(function(*inputs[start : start + count]))
            start += count
        return results

    arrays = [array for entry in entries for array in entry.arrays()]
    expected = derivatives(ds, together, arrays, route.order)
    with route.place():
        converted = route.convert(together, [spec for entry in entries for spec in specs(entry, known)])
        found = derivatives(ds, converted, arrays, route.order)
    owners = [entry.name for entry in entries] + [entry.name for entry in entries for _ in entry.shapes] * route.order
    for name, got, want in zip(owners, found, expected, strict=True):
        assert_same(got, want, name, *route.tolerances)
