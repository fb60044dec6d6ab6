"""The parts of a complex array. Its arithmetic is spelled in ir/prim/complex.py."""

from __future__ import annotations

from dy2static.ir import ops, prim

from . import views
from .box import NDArray, Scalar, result
from .creation import zeros_like
from .operands import array_of, weak_kind
from .registry import implements
from .typing import ArrayLike
from .ufuncs import UFUNCS


def _part(z: NDArray, step: views.RealPart) -> NDArray:
    if isinstance(z, Scalar):
        return Scalar._of(step.read(z._read()))
    return z._view(step)


def real(x: NDArray) -> NDArray:
    return _part(x, views.RealPart()) if x.dtype.kind == "c" else x


def imag(x: NDArray) -> NDArray:
    if x.dtype.kind == "c":
        return _part(x, views.ImaginaryPart())
    if isinstance(x, Scalar):
        return zeros_like(x)[()]
    zeros = zeros_like(x)
    zeros._is_read_only = True
    return zeros


def conj(x: NDArray) -> NDArray:
    return UFUNCS["conjugate"].apply(x) if x.dtype.kind == "c" else x


def squared_size(x: NDArray) -> NDArray:
    return result(ops.squared_size(x._read()), like=[x], keeps_order=True) if x.dtype.kind == "c" else x * x


implements("real")(lambda val: real(array_of(val)).item() if weak_kind(val) else real(array_of(val)))
implements("imag")(lambda val: imag(array_of(val)).item() if weak_kind(val) else imag(array_of(val)))
implements("iscomplex")(lambda x: imag(array_of(x)) != 0)
implements("isreal")(lambda x: imag(array_of(x)) == 0)
implements("iscomplexobj")(lambda x: array_of(x).dtype.kind == "c")
implements("isrealobj")(lambda x: array_of(x).dtype.kind != "c")


@implements("angle")
def angle(z: ArrayLike, deg: bool = False) -> NDArray:
    x = array_of(z)
    is_complex = x.dtype.kind == "c"
    found = result(prim.angle(x._read()), like=[x], keeps_order=True) if is_complex else UFUNCS["arctan2"].apply(0, x)
    return UFUNCS["degrees"].apply(found) if deg else found
