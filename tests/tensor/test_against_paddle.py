"""Signatures, and the table of ops, beside Paddle's own. Skipped where Paddle is not installed."""

import builtins
import inspect
import runpy
from types import SimpleNamespace

import pytest

import dy2static as ds
from dy2static.tensor import api
from support import op_table, tables

paddle = pytest.importorskip("paddle")

FUNCTIONS = [
    *(name for name in api._NAMES if name not in ("fft", "linalg") and not name.endswith("_")),
    *(f"linalg.{name}" for name in ds.linalg.__all__ if name != "matmul"),
    *("grad", "autograd.backward", "autograd.jacobian", "autograd.hessian"),
]
# Paddle takes some of their keywords through `**kwargs` or a decorator, where ours are spelled out.
OPAQUE = {"meshgrid", "finfo", "dtype"}  # Its `dtype` is a native class, with no signature.


def parameters_of(package, path):
    for part in path.split("."):
        package = getattr(package, part, None) or getattr(package.tensor, part)
    found = inspect.signature(package).parameters.values()
    described = [
        (each.name, each.kind, list(each.default) if type(each.default) is tuple else each.default) for each in found
    ]
    by_name = [each for each in described if each[1] is inspect.Parameter.KEYWORD_ONLY]
    return [each for each in described if each not in by_name], {name: default for name, _, default in by_name}


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in OPAQUE])
def test_signature(name):
    (ours, our_keywords), (theirs, their_keywords) = parameters_of(ds, name), parameters_of(paddle, name)
    assert ours == theirs
    assert our_keywords in (their_keywords, their_keywords | {"out": None})


def test_methods_and_in_place_forms_are_where_paddles_are():
    names = [name + ending for name in api._NAMES for ending in ("", "_")]
    # Paddle has these as methods, but they take no single tensor first, or are hidden by a property.
    unusable = {"add_n", "concat", "stack", "shape"}
    assert {name for name in names if hasattr(paddle.Tensor, name) and not hasattr(ds.Tensor, name)} <= unusable
    assert [name for name in names if hasattr(paddle, name) and not hasattr(ds, name)] == []


def paddle_entries():
    """The same tables, read once more with `ds` and `F` standing for Paddle's."""

    def redirect(name, globals=None, locals=None, fromlist=(), level=0):
        if level:
            return SimpleNamespace(**loaded[name])
        is_public = name in ("dy2static", "dy2static.nn")
        return builtins.__import__(name.replace("dy2static", "paddle") if is_public else name, {}, {}, fromlist)

    loaded = {}
    for module in tables.MODULES:
        start = {"__builtins__": vars(builtins) | {"__import__": redirect}}
        loaded[module.__name__.rpartition(".")[2]] = runpy.run_path(module.__file__, start)
    return [entry for namespace in loaded.values() for entry in namespace["TABLE"]]


PAIRS = [
    pytest.param(ours, theirs, id=ours.name)
    for ours, theirs in zip(tables.TABLE, paddle_entries(), strict=True)
    if ours.name not in op_table.NOT_IN_PADDLE
]


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_results_and_gradients(ours, theirs):
    order = 0 if ours.name in op_table.OTHER_GRADIENT_IN_PADDLE else 1
    expected = tables.derivatives(paddle, lambda *inputs: [theirs.function(*inputs)], ours.arrays(), order)
    found = tables.derivatives(ds, lambda *inputs: [ours.function(*inputs)], ours.arrays(), order)
    for got, want in zip(found, expected, strict=True):
        # Paddle holds attributes such as an epsilon or a slope in float32.
        tables.assert_same(got, want, ours.name, rtol=1e-6, atol=1e-8)
