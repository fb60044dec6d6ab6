"""Building IR programs in tests, and comparing the executors on them."""

from collections.abc import Callable, Sequence

import numpy as np

from dy2static.executor import places
from dy2static.executor.cpu import NativeProgram
from dy2static.executor.cuda.program import CudaProgram
from dy2static.executor.interpreter import Interpreter
from dy2static.ir import Program, dims
from dy2static.ir.builder import Builder
from dy2static.ir.types import BFLOAT16, FLOAT32, FLOAT64, TensorType
from support import cuda


def tensor(*shape, dtype=FLOAT32) -> TensorType:
    return TensorType(shape, np.dtype(dtype))


def types_of(arrays: Sequence[np.ndarray], symbolic: bool = False) -> list[TensorType]:
    """With `symbolic`, each distinct size other than 1 becomes one symbol."""
    symbols = {size: dims.fresh() for array in arrays for size in array.shape if symbolic and size != 1}
    return [TensorType(tuple(symbols.get(size, size) for size in array.shape), array.dtype) for array in arrays]


def build(function: Callable, *types: TensorType, grad: bool = False) -> Program:
    """Trace `function`, which returns a list of values. With `grad`, the float inputs want a gradient."""
    program = Program()
    params = [program.body.add_param(type_, grad and type_.dtype.kind == "f") for type_ in types]
    with Builder(program.body).active() as builder:
        builder.finish(function(*params))
    return program


def op_names(program: Program) -> list[str]:
    return [operation.type for operation in program.body.walk()]


def reference(program: Program) -> Callable[..., list[np.ndarray]]:
    interpreter = Interpreter(program, optimize=False)
    return lambda *arrays: list(interpreter(arrays, None, False)[:-1])


def native(program: Program) -> Callable[..., list[np.ndarray]]:
    run = NativeProgram(program).run
    return lambda *arrays: list(run(arrays, None, False)[:-1])


def on_device(program: Program, fuses: bool = True) -> Callable[..., list[np.ndarray]]:
    run = CudaProgram(program, 0, 0, fuses)

    def call(*arrays):
        outputs = run([places.moved(array, places.Place(0)) for array in arrays], None, False)[:-1]
        run.gpu.synchronize()
        return [places.to_host(output) for output in outputs]

    return call


def compiled_forms(program: Program) -> list[Callable[..., list[np.ndarray]]]:
    """Each way in which the device under test runs `program`."""
    return [on_device(program), on_device(program, fuses=False)] if cuda.DEVICE else [native(program)]


def assert_same(found: np.ndarray, expected: np.ndarray, label: object = "", ulps: int = 0) -> None:
    """Equal in shape, dtype and value, the sign of zero included. Floats may be `ulps` apart."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), label
    if expected.dtype == BFLOAT16:  # It has float32's subnormals.
        found, expected, ulps = found.astype(FLOAT32), expected.astype(FLOAT32), 0
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected, err_msg=str(label))
        return
    info = np.finfo(expected.dtype)
    if cuda.DEVICE and expected.dtype == FLOAT32:  # CuPy compiles every kernel to flush subnormals.
        found, expected = (np.where(np.abs(each) < info.tiny, np.copysign(0, each), each) for each in (found, expected))
    np.testing.assert_allclose(found, expected, ulps * info.eps, ulps * info.smallest_subnormal, err_msg=str(label))
    zeros = (expected == 0) & (found == 0)
    np.testing.assert_array_equal(
        np.signbit(found[zeros]), np.signbit(expected[zeros]), err_msg=f"{label}: zero's sign"
    )


def assert_close(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    """For results of order one that were summed in different orders."""
    for i, (a, b) in enumerate(zip(found, expected, strict=True)):
        tolerance = {FLOAT32: 1e-5, FLOAT64: 1e-12}.get(b.dtype, 0)
        np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=f"output {i}", strict=True)
