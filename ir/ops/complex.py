"""A complex number only holds two real ones. These ops take it apart and put it together, and `prim/complex.py`
spells its arithmetic in them. So gradients, fusion and the executors need know nothing else about it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..dispatch import Attributes, Op, Value
from ..types import COMPLEX, Array, ArrayModule, TensorType, complex_dtype, real_dtype
from .elementwise import Elementwise, barrier, broadcast_shapes, common_dtype, convert


def _part_type(z: TensorType) -> TensorType:
    return TensorType(z.shape, real_dtype(common_dtype((z,), "c")))


def _join_type(x: TensorType, y: TensorType) -> TensorType:
    if (dtype := common_dtype((x, y), "f")).itemsize < 4:
        raise TypeError(f"there is no complex dtype whose parts are {dtype}")
    return TensorType(broadcast_shapes(x.shape, y.shape), complex_dtype(dtype))


def _join_kernel(xp: ArrayModule, x: Array, y: Array) -> Array:
    z = xp.empty(xp.broadcast_shapes(x.shape, y.shape), complex_dtype(x.dtype))
    z.real, z.imag = x, y
    return z


real_part = Elementwise("real", lambda xp, z: z.real.copy(), "real_{t}({0})", infer=_part_type)
imaginary_part = Elementwise("imag", lambda xp, z: z.imag.copy(), "imag_{t}({0})", infer=_part_type)
from_parts = Elementwise("complex", _join_kernel, "complex_{t}({0}, {1})", infer=_join_type)
real_part.takes_complex = imaginary_part.takes_complex = barrier.takes_complex = True


def is_complex(x: Value) -> bool:
    return isinstance(x.type, TensorType) and x.dtype in COMPLEX


def parts(z: Value) -> tuple[Value, Value]:
    return real_part(z), imaginary_part(z)


def real(x: Value) -> Value:
    return real_part(x) if is_complex(x) else x


def conj(x: Value) -> Value:
    return from_parts(real_part(x), -imaginary_part(x)) if is_complex(x) else x


def by_parts(function: Callable[..., Value], *values: Value) -> Value:
    """`function` of the real parts, and of the imaginary ones. An operand that is real goes to both."""
    if not any(map(is_complex, values)):
        return function(*values)
    pairs = [parts(each) if is_complex(each) else (each, each) for each in values]
    return from_parts(*(function(*side) for side in zip(*pairs, strict=True)))


def squared_size(x: Value) -> Value:
    if not is_complex(x):
        return x * x
    re, im = parts(x)
    return re * re + im * im


def spelling(op: Op, inputs: Sequence[Value], attributes: Attributes) -> Callable[..., Value | Sequence[Value]] | None:
    """What to build in place of an op on complex numbers. It raises `TypeError` if the op has no meaning for them."""
    if op.takes_complex or not (any(map(is_complex, inputs)) or attributes.get("dtype") in COMPLEX):
        return None
    if op.on_complex is None and (op.computes or op.keeps_vjp or op.routine):
        raise TypeError(f"`{op.name}` does not take complex numbers")
    if op is convert and attributes["dtype"].kind not in "bc":
        raise TypeError("this needs real numbers, and was given complex ones")
    return op.on_complex or op.rule  # A composite's own VJP would know nothing of conjugates.
