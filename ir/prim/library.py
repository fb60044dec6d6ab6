"""A library's function that works element by element, such as one of `scipy.special`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from .. import ops
from ..dispatch import Op, Value, apply
from ..ops.elementwise import broadcast_shapes
from ..ops.library import LibraryCall, Routine
from ..types import Array, DType, TensorType

# A partial derivative, from the result and the operands. They all come as float64, or as complex128.
Slope: TypeAlias = Callable[..., Value]


@dataclass(eq=False)
class UfuncCall:
    callback: LibraryCall
    dtype: DType
    slopes: tuple[tuple[str, Slope | None], ...]  # With the name of each operand.
    c_name: str  # That of the same function on doubles in `scipy.special.cython_special`, if it may stand in.


def _on_the_host(*operands: Value, call: UfuncCall) -> Value:
    result = TensorType(broadcast_shapes(*(each.shape for each in operands)), call.dtype)
    return apply(ops.library_call, *map(ops.detach, operands), callback=call.callback, results=(result,))[0]


def _called(*arrays: Array, call: UfuncCall) -> Array:
    return call.callback.function(*arrays)


library_ufunc = Op(
    "library_ufunc", rule=_on_the_host, routine=Routine(_called), pointwise=True, keeps_vjp=True, takes_complex=True
)
