"""Library functions that C can call, so that a call fuses, and needs neither Python nor its lock.

Those of `scipy.special` are reached by their pointers. NumPy's on complex numbers are the C library's.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import re
from collections.abc import Sequence

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.ops.elementwise import broadcast_shapes
from dy2static.ir.prim.complex import FORMULAS, complex_function, complex_power
from dy2static.ir.prim.library import UfuncCall
from dy2static.ir.program import Operation
from dy2static.ir.types import FLOAT64, INT64, Array, ArrayModule, TensorType

from ..library import library_call

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _call_type(*operands: TensorType) -> TensorType:
    return TensorType(broadcast_shapes(*(operand.shape for operand in operands)), operands[-1].dtype)


def _only_in_c(xp: ArrayModule, *arrays: Array) -> Array:
    raise NotImplementedError("only compiled code calls a C function")


def _c_function(name: str, text: str) -> ops.Elementwise:
    op = ops.Elementwise(f"call_{name}", _only_in_c, text, cost=100, infer=_call_type)
    op.takes_complex = True
    return op


# By the number of doubles that they take. Cython adds an int, which it ignores in a module's functions.
_CALLS = {
    count: _c_function(
        f"pointer_{count}",
        f"((f64 (*)({'f64, ' * count}int)){{0}})({''.join(f'{{{i + 1}}}, ' for i in range(count))}0)",
    )
    for count in range(1, 5)
}
_COMPLEX = {name: _c_function(name, f"COMPLEX_{{t}}({name.replace('arc', 'a')})({{0}})") for name in FORMULAS}
_POWER = _c_function("power", "power_{t}({0}, {1})")


@functools.cache
def _address(name: str, count: int) -> Array | None:
    """Of the function on doubles. Cython exports one for each type that a function takes, under a numbered name."""
    signature = f"double ({'double, ' * count}int __pyx_skip_dispatch)".encode()
    for exported, capsule in importlib.import_module("scipy.special.cython_special").__pyx_capi__.items():
        if re.fullmatch(rf"(__pyx_fuse_[\d_]+)?{name}", exported) and _name_of(capsule) == signature:
            return np.array(_pointer_of(capsule, signature), INT64)
    return None


def native_library_call(operation: Operation, *operands: Value, **attributes: object) -> Sequence[Value]:
    if operation.op in (complex_function, complex_power):
        return [(_POWER if operation.op is complex_power else _COMPLEX[str(attributes["function"])])(*operands)]
    call = attributes.get("call")
    name = call.c_name if isinstance(call, UfuncCall) else operation.op.routine and operation.op.routine.function
    address = _address(name, len(operands)) if name and isinstance(name, str) and len(operands) in _CALLS else None
    if address is None:
        return library_call(operation, *operands, **attributes)
    # As a constant it is an input of the program, so the compiled code serves any process.
    function, wide = ops.constant(array=address), [ops.cast(operand, FLOAT64) for operand in operands]
    return [ops.cast(_CALLS[len(operands)](function, *wide), operands[0].dtype)]
