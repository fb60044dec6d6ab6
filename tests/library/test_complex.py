"""Complex numbers in loops, in files and in gradients."""

import cmath

import numpy as np
import pytest
from scipy import special

import dy2static as ds
from dy2static.static import InputSpec
from support.numpy_table import ARRAYS
from support.plain import assert_same, central_differences, like_numpy, quietly
from support.sweep import values
from support.sweep.cases import CASES

pytestmark = pytest.mark.cpu_only

Z = ARRAYS["a"] + 1j * ARRAYS["b"]


@like_numpy((np.linspace(-1.5, 0.5, 5), 20), (np.linspace(-2, 1, 7), 9))
def test_a_loop_on_python_complex_numbers(xs, limit):
    counts = np.zeros(len(xs), int)
    for i in range(len(xs)):
        z, c = 0j, complex(xs[i], 0.3)
        while abs(z) < 2 and counts[i] < limit:
            z = z * z + c
            counts[i] += 1
    return counts, z, z.conjugate(), cmath.exp(z), cmath.phase(z), cmath.polar(z), cmath.rect(z.real, z.imag)


@like_numpy((Z,), (Z.astype(np.complex64),), (Z.T,))
def test_the_parts_are_views(z):
    z.real[0] = 2
    part = z.imag
    z[1] *= 1j
    part += 1
    return part, z.sum(0), z @ z.conj().T


def test_the_gradient_is_that_for_the_real_part_plus_i_times_that_for_the_imaginary_one(executor):
    def loss(z):
        return np.abs(np.sum(np.exp(z) * z.conj() / (2 + z**2))) + np.real(np.sqrt(z[0, 0]))

    by_parts = [central_differences(lambda x, y: loss(x + 1j * y), [Z.real.copy(), Z.imag.copy()], i) for i in (0, 1)]
    np.testing.assert_allclose(ds.value_and_grad(loss)(Z)[1], by_parts[0] + 1j * by_parts[1], atol=1e-6)


def test_tensors_have_the_same_convention():
    z = ds.to_tensor(Z, stop_gradient=False)
    (ds.abs(z) ** 2).sum().backward()
    np.testing.assert_allclose(z.grad.numpy(), 2 * Z)


def test_a_complex_result_has_no_gradient():
    with pytest.raises(ds.ConversionError, match="must return one float"):
        ds.value_and_grad(lambda z: z.sum())(Z)


def test_the_gradient_crosses_a_line_that_is_not_compiled():
    def loss(x):
        spectrum = np.fft.rfft(x)
        kinds = {int(each) for each in x}
        return np.sum(np.abs(spectrum * (1 + 2j)) ** 2) * len(kinds)

    with pytest.warns(UserWarning, match="eagerly"):
        found = ds.value_and_grad(loss)(ARRAYS["w"])[1]
    np.testing.assert_allclose(found, central_differences(loss, [ARRAYS["w"]], 0), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_checkpoints_and_saved_models(dtype, tmp_path):
    z = Z.astype(dtype)
    ds.save({"tensor": ds.to_tensor(z), "array": z.T, "scalar": z[0, 0]}, tmp_path / "state")
    state = ds.load(tmp_path / "state")
    assert_same([state["tensor"].numpy(), state["array"], state["scalar"]], [z, z.T, z[0, 0]])

    def turn(x):
        return np.exp(x * z) @ z.conj().T

    ds.jit.save(turn, tmp_path / "turn", [InputSpec([3, 4], dtype)])
    assert_same(ds.jit.load(tmp_path / "turn")(ds.to_tensor(z)).numpy(), turn(z))


@pytest.mark.parametrize("export", [ds.jit.save, ds.onnx.export, ds.jit.export_c])
def test_an_export_names_the_routine_that_it_cannot_hold(export, tmp_path):
    for function, name in (
        (lambda x: np.fft.rfft(x).real, "numpy.fft.rfft"),
        (lambda x: special.j0(x), "scipy.special.j0"),
    ):
        with pytest.raises(ds.ConversionError, match=f"`{name}` cannot be exported"):
            export(function, tmp_path / "model", [InputSpec([4], "float64")])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("export", [ds.onnx.export, ds.jit.export_c])
def test_onnx_and_c_have_no_complex_numbers(export, tmp_path):
    with pytest.raises(ds.ConversionError, match="Complex numbers cannot be exported"):
        export(lambda x: np.exp(1j * x), tmp_path / "model", [InputSpec([4], "float64")])


ON_FLOATS = [case for case in CASES if not (case.family or case.on_tensors) and set(case.names) & set("abcpvwst")]


@pytest.mark.heavy
@pytest.mark.parametrize("start", range(8))
def test_every_other_function_is_right_on_complex_numbers_or_refuses_them(start):
    for case in ON_FLOATS[start::8]:
        arrays = [ARRAYS[name] * (1 - 0.5j) + 0.25j if name in "abcpvwst" else ARRAYS[name] for name in case.names]
        function = case.function()
        try:
            found = quietly(values.outcome, ds.to_static(function, backend="numpy", full_graph=True), arrays)
        except ds.ConversionError:
            continue
        reference = values.with_stable_sorts(function)
        faults = values.differences(
            found, lambda row, f=reference: values.outcome(f, row), arrays, case._replace(family="complex")
        )
        assert list(faults) == [], case.text


@pytest.mark.parametrize("size", [4, None])
def test_backward_through_a_converted_function_with_complex_results(size, executor):
    def turn(x):
        return ds.nn.functional.sigmoid(x) * 2, ds.exp(x * (0.5 + 1j)), ds.fft.rfft(x), x * x

    def gradient(function):
        x = ds.to_tensor(ARRAYS["v"], stop_gradient=False)
        sum(ds.real(each * (1 + 2j) + 1).square().sum() for each in function(x)).backward()
        return x.grad.numpy()

    converted = ds.to_static(turn, [InputSpec([size], "float64", stop_gradient=False)], full_graph=True)
    np.testing.assert_allclose(gradient(converted), gradient(turn))
