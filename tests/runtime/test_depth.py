"""Long chains of ops, views, sizes and syntax. The quick tests leave fewer frames than a chain has links."""

import contextlib
import inspect
import sys
import weakref

import numpy as np
import pytest

import dy2static as ds
from dy2static.ir import dims
from dy2static.static import InputSpec

FRAMES, LINKS = 200, 210
SPEC = [InputSpec([None, 2], "float64")]


def steps(step, n, last="(y * y).sum()"):
    return "    y = x * 1\n" + f"    y = {step}\n" * n + f"    return {last}"


def cases(form, n):
    return "".join(form.format(i=i, bound=6 * i / n) for i in range(n))


CHAINS = {
    "ops": lambda n: steps("y.tanh()", n, "y.reshape([y.shape[0], 1, 2])"),
    "views": lambda n: steps("y.T", n),
    "views in a loop": lambda n: (
        "    y = x * 1\n    while y.sum() < 9:\n" + "        y = y.T\n" * n + "        y = y * y + 1\n    return y"
    ),
    "a returned view": lambda n: "    y = x\n" + "    y = y.T\n" * n + "    return y",
    "sizes": lambda n: steps("ds.concat([y, x])", n, "y.T * 2"),
    "parts": lambda n: f"    return ds.concat([x] * {n})",
    "terms": lambda n: "    return " + " + ".join(["x"] * n),
    "methods": lambda n: "    return x" + ".tanh()" * (n // 2),
    "and": lambda n: "    s = x.sum()\n    return x if " + cases("s > -{i} and ", n) + "s < 4 else -x",
    "or": lambda n: "    s = x.sum()\n    return x * (" + cases("s < -{i} or ", n) + "2)",
    "elif": lambda n: (
        "    s = x.sum()\n    if s < 0: k = 0\n"
        + cases("    elif s < {bound}: k = {i}\n", n // 3)
        + "    else: k = -1\n    return x * k"
    ),
    "elif that returns": lambda n: (
        "    s = x.sum()\n    if s < 0: return x\n"
        + cases("    elif s < {bound}: return x * {i}\n", n // 3)
        + "    else: return -x"
    ),
    "conditional expressions": lambda n: (
        "    s = x.sum()\n    return x * (" + cases("{i} if s < {bound} else ", n // 3) + "-1)"
    ),
}


@contextlib.contextmanager
def frames(count):
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + count)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def defined(body, folder):
    (path := folder / "chain.py").write_text(f"import dy2static as ds\ndef f(x):\n{body}\n")
    with frames(5000):
        exec(compile(path.read_text(), str(path), "exec"), names := {"__name__": "chain"})
    return names["f"]


def results(function):
    for rows, value in ((3, 0.55), (2, 2.0)):
        x = ds.to_tensor(np.full((rows, 2), value), stop_gradient=False)
        y = function(x)
        y.sum().backward()
        yield from (y.numpy(), x.grad.numpy())


def check(converted, function):
    for found, expected in zip(results(converted), results(function), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9)


QUICK = ("ops", "views", "views in a loop", "a returned view", "terms", "methods", "elif that returns")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.heavy] * (name not in QUICK)) for name in CHAINS]
)
def test_a_chain_converts_and_has_a_gradient(name, tmp_path):
    function = defined(CHAINS[name](LINKS), tmp_path)
    with frames(FRAMES):
        check(ds.to_static(function, SPEC, backend="numpy", full_graph=True), function)


@pytest.mark.heavy
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_compiles_and_exports(name, tmp_path):
    onnxruntime, function = pytest.importorskip("onnxruntime"), defined(CHAINS[name](LINKS), tmp_path)
    with frames(FRAMES):
        check(ds.to_static(function, SPEC, backend="native", full_graph=True), function)
        ds.jit.save(function, tmp_path / "model", SPEC)
        check(ds.jit.load(tmp_path / "model"), function)
        ds.onnx.export(function, tmp_path / "model", SPEC)
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": np.full((3, 2), 0.55)})
    np.testing.assert_allclose(found, next(results(function)), rtol=1e-6)


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["ops", "terms", "methods", "elif"])
def test_a_chain_of_thousands(name, tmp_path):
    function = defined(CHAINS[name](4980 if name == "methods" else 3000), tmp_path)
    converted = ds.to_static(function, SPEC, backend="numpy", full_graph=True)
    check(converted, function)
    assert "def f" in converted.code


def test_an_expression_that_is_too_deep_is_refused_at_its_function(tmp_path):
    function = defined(CHAINS["terms"](5100), tmp_path)
    with pytest.raises(ds.ConversionError, match="nested too deep") as caught:
        ds.to_static(function, full_graph=True)(ds.ones([2]))
    assert caught.value.at[:2] == (function.__code__.co_filename, 2)


def test_a_deep_formula_of_sizes_compares_and_evaluates():
    def formula(size, other):
        for _ in range(3000):
            size = dims.maximum(dims.add(size, other), size)
        return size

    a, b = dims.fresh(), dims.fresh()
    assert formula(a, b) == formula(a, b) != formula(b, a)
    assert dims.evaluate(formula(a, b), {a: 5, b: 2}) == 6005


def test_a_long_tape_and_a_long_chain_of_views_are_freed():
    y = view = ds.to_tensor([[1.0]], stop_gradient=False)
    freed = weakref.ref(y)
    for _ in range(20_000):
        y, view = -y, view.T
    del y, view
    assert freed() is None


def test_text_that_is_added_to_many_times(tmp_path):
    function = defined('    text = ""\n' + "    text += str(x[0].item())\n" * LINKS + "    return text", tmp_path)
    with frames(FRAMES):
        assert ds.to_static(function, backend="numpy", full_graph=True)(ds.ones([1])) == "1.0" * LINKS


def test_a_view_whose_gradient_is_switched_many_times():
    base = ds.zeros([2, 2])
    view = base[0]
    for step in range(3000):
        view.stop_gradient = step % 2 == 1
    view[1] = 5.0
    assert base.tolist() == [[0, 5], [0, 0]]
