"""NumPy code exported by each route, and the same code on CuPy's arrays."""

import subprocess

import numpy as np
import pytest

import dy2static as ds
from dy2static.core.eager.placement import may_overlap
from dy2static.static import InputSpec
from support import cuda
from support.plain import assert_same, central_differences, function_from, without_reruns

SOURCE = """
SCALE = np.array([1.0, 2.0, 3.0])

def relax(u, tolerance):
    u, sweeps = u.copy(), np.zeros(2, np.int32)
    while True:
        change = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) - u[1:-1, 1:-1]
        u[1:-1, 1:-1] += change
        sweeps[0] += 1
        if np.abs(change).max() < tolerance:
            break
    for i in range(1, len(u)):
        u[i, 0] -= np.sqrt(np.abs(u[i - 1, :3] @ SCALE))
    return u, sweeps / 2

def energy(u, tolerance):
    return (relax(u, tolerance)[0] ** 2).sum()
"""
relax, energy = (function_from(SOURCE, name) for name in ("relax", "energy"))
GRID, TOLERANCE = np.random.default_rng(0).normal(size=(5, 4)), np.array(1e-3)
SPEC = [InputSpec([None, None], "float64"), InputSpec([], "float64")]


@pytest.mark.cpu_only
def test_a_saved_model_runs_and_has_gradients(tmp_path):
    ds.jit.save(relax, tmp_path / "relax", SPEC)
    grid = ds.to_tensor(GRID, stop_gradient=False)
    found = ds.jit.load(tmp_path / "relax")(grid, ds.to_tensor(TOLERANCE))
    assert_same(tuple(each.numpy() for each in found), relax(GRID, TOLERANCE))
    (found[0] ** 2).sum().backward()
    np.testing.assert_allclose(grid.grad.numpy(), central_differences(energy, [GRID, TOLERANCE], 0), atol=1e-6)


@pytest.mark.cpu_only
def test_onnx():
    from support.onnx_models import exported

    assert_same(tuple(exported(relax, SPEC)(GRID, TOLERANCE)), relax(GRID, TOLERANCE))


@pytest.mark.cpu_only
def test_examples_and_earlier_calls_say_whose_rules_apply():
    from support.onnx_models import exported

    halve, whole = ds.to_static(lambda x: x / 2), np.int32([1, 2])
    assert exported(halve, [InputSpec([2], "int32")])(whole)[0].dtype == np.float32
    assert_same(exported(halve, [whole])(whole)[0], halve(whole))
    assert_same(exported(halve, None)(whole)[0], whole / 2)


MAIN = """#include <stdio.h>
#include "model.h"
int main(void) {
    double grid[] = {%s}, tolerance = 1e-3;
    d2s_tensor inputs[] = {{.data = grid, .dtype = D2S_FLOAT64, .rank = 2, .shape = {5, 4}},
                           {.data = &tolerance, .dtype = D2S_FLOAT64}}, output;
    d2s_model *model;
    if (d2s_model_open("model.weights", &model) || d2s_model_run(model, inputs, 2, &output, 1)) return 1;
    printf("%%.17g", *(const double *)output.data);
}
"""


@pytest.mark.cpu_only
@pytest.mark.heavy
def test_c(tmp_path):
    ds.jit.export_c(energy, tmp_path, SPEC)
    (tmp_path / "main.c").write_text(MAIN % ", ".join(map(repr, GRID.ravel().tolist())))
    subprocess.run(["make", "-s", "-j2", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run(["./main"], cwd=tmp_path, check=True, capture_output=True).stdout
    assert_same(np.float64(printed), energy(GRID, TOLERANCE))


@pytest.mark.cpu_only
def test_a_draw_cannot_be_exported(tmp_path):
    with pytest.raises(ds.ConversionError, match="calls Python"):
        ds.jit.save(lambda x: np.sin(x) + np.random.rand(), tmp_path / "noisy", [np.ones(2)])


@pytest.fixture
def cupy(monkeypatch):
    if not cuda.DEVICE:
        pytest.skip("runs under `make test-cuda` and `make test-gpu`")
    with cuda.on_gpu() as module:
        monkeypatch.setattr(module, "int32", np.int32, raising=False)
        yield module


def test_the_same_code_on_cupy(cupy):
    on_gpu = SOURCE.replace("np.array([1.0, 2.0, 3.0])", "np.asarray(host)")
    functions = [function_from(on_gpu, name, np=cupy, host=np.array([1.0, 2.0, 3.0])) for name in ("relax", "energy")]
    converted, grid = ds.to_static(functions[0], full_graph=True), cupy.asarray(GRID)
    with without_reruns():
        found = converted(grid, 1e-3)
        value, gradient = ds.value_and_grad(functions[1])(grid, 1e-3)
    assert {type(each) for each in (*found, value, gradient)} == {cupy.ndarray}
    assert converted.concrete_program.partial_program.executor_name == "cupy"
    assert_same(tuple(each.get() for each in found), relax(GRID, 1e-3))
    np.testing.assert_allclose(gradient.get(), central_differences(energy, [GRID, 1e-3], 0), atol=1e-6)


def test_cupy_arguments_are_written_and_viewed(cupy):
    @ds.to_static(full_graph=True)
    def scale_rows(a):
        first = a[0, 0]  # CuPy has no scalars, so this is a view.
        a[0] *= 2
        return a[1:], first + 0

    grid = cupy.asarray(GRID)
    rest, first = scale_rows(grid)
    assert may_overlap(rest, grid)
    assert_same([grid.get()[0], first.get()], [2 * GRID[0], np.array(2 * GRID[0, 0])])


def test_numpy_stays_on_the_cpu_beside_a_gpu(cupy):
    assert_same(ds.to_static(relax, full_graph=True)(GRID, 1e-3), relax(GRID, 1e-3))
    with pytest.raises(ds.ConversionError, match="both NumPy and CuPy"):
        ds.to_static(lambda a, b: a + b, full_graph=True)(GRID, cupy.asarray(GRID))


def test_library_calls_and_discarded_elements_on_a_gpu(cupy, tmp_path):
    from scipy import special

    def likelihood(points, readings):
        covariance = np.exp(-((points[:, None] - points) ** 2)) + np.eye(3)
        fits = np.linalg.solve(covariance, readings.T).T @ special.gammaln(points)
        return np.where(np.isfinite(readings).all(1), fits, 0).sum() + np.linalg.slogdet(covariance)[1]

    points, readings = np.array([0.5, 1.5, 4.0]), np.array([[1.0, 2.0, 0.5], [np.nan, 1.0, 0.0], [3.0, -1.0, 2.0]])
    ds.jit.save(likelihood, tmp_path / "likelihood", [points, readings])
    given = ds.to_tensor(points, stop_gradient=False)
    found = ds.jit.load(tmp_path / "likelihood")(given, ds.to_tensor(readings))
    found.backward()
    assert found.place.is_gpu_place()
    assert_same(found.numpy()[()], likelihood(points, readings))
    np.testing.assert_allclose(given.grad.numpy(), central_differences(likelihood, [points, readings], 0), atol=1e-6)


def test_complex_numbers_and_routines_on_a_gpu(cupy):
    def power(x, xp=np):
        spectrum = xp.fft.rfft(x) * xp.exp(0.5j * x[:, :3])
        return xp.linalg.eigvalsh(spectrum @ xp.conj(spectrum).T)[-1] + xp.abs(spectrum / (1 + 2j)).sum()

    value, gradient = ds.value_and_grad(power)(ds.to_tensor(GRID), ds)
    assert gradient.place.is_gpu_place()
    np.testing.assert_allclose(value.numpy(), power(GRID))
    np.testing.assert_allclose(gradient.numpy(), central_differences(power, [GRID], 0), atol=1e-6)


def test_transformations_on_a_gpu(cupy, monkeypatch):
    monkeypatch.setenv("DY2STATIC_CHECKPOINT_MB", "0.001")
    on_gpu = function_from(
        SOURCE.replace("SCALE = np.array([1.0, 2.0, 3.0])", "").replace(" @ SCALE", ".sum()"), "energy", np=cupy
    )
    grid, tolerance = cupy.asarray(GRID), cupy.asarray(TOLERANCE)
    gradient = ds.value_and_grad(on_gpu)(grid, tolerance)[1].get()
    tangent = ds.jvp(on_gpu)((grid, tolerance), (grid, None))[1]
    np.testing.assert_allclose(tangent.get(), (gradient * GRID).sum())
