"""Complex tensors and their parts."""

from __future__ import annotations

from dy2static.ir import ops, prim
from dy2static.ir.errors import user_error
from dy2static.ir.types import complex_dtype

from .arguments import operands
from .box import Tensor, read, wrap
from .elementwise import unary
from .signatures import flexible

real = unary("real", "The real part.", lambda z: ops.real_part(z) if ops.is_complex(z) else ops.identity(z))
imag = unary("imag", "The imaginary part.", lambda z: ops.imaginary_part(ops.cast(z, complex_dtype(z.dtype))))
conj = unary("conj", "The complex conjugate.", lambda z: ops.conj(z) if ops.is_complex(z) else ops.identity(z))
angle = unary("angle", "The argument, in radians.", lambda z: prim.angle(ops.cast(z, complex_dtype(z.dtype))), True)


@flexible(out=True)
def complex(real: Tensor, imag: Tensor, name: str | None = None) -> Tensor:
    """The complex tensor with these parts."""
    return wrap(ops.from_parts(*operands(real, imag)))


@flexible(out=True)
def polar(abs: Tensor, angle: Tensor, name: str | None = None) -> Tensor:
    """The complex tensor with this absolute value and argument."""
    size, turn = operands(abs, angle)
    return wrap(ops.from_parts(size * ops.cos(turn), size * ops.sin(turn)))


def as_real(x: Tensor, name: str | None = None) -> Tensor:
    """A copy, with the two parts along a new last axis."""
    z = read(x)
    return wrap(ops.concat([ops.unsqueeze(part, [z.rank]) for part in ops.parts(z)], z.rank))


def as_complex(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse of `as_real`."""
    if not (pairs := read(x)).rank:
        raise user_error(ValueError, "the last axis must have size 2")
    ops.require(ops.same_size(pairs.size(-1), 2), ValueError, "the last axis must have size 2")
    last = pairs.rank - 1
    return wrap(ops.from_parts(*(ops.squeeze(ops.narrow(pairs, last, i, 1), [last]) for i in (0, 1))))


def is_complex(x: Tensor) -> bool:
    """Whether its dtype is complex64 or complex128."""
    return ops.is_complex(read(x))
