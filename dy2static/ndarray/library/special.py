"""Every ufunc of `scipy.special`, and those of its Python functions that work element by element too."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.library import library_call, pointwise_call
from dy2static.ir.ops.elementwise import broadcast_shapes
from dy2static.ir.types import COMPLEX128, FLOAT64, Array, DType

from .. import special as on_reals
from ..box import NDArray, result
from ..operands import array_of, known_value, unsupported, weak_kind
from ..registry import implements, real_function, routine
from ..typing import ArrayLike
from ..ufuncs import UFUNCS, Ufunc
from .calling import value, wraps
from .slopes import SLOPES, Slopes, slopes_of, special


class LibraryUfunc(Ufunc):
    """One that the library computes, unless its operands are real and it has a formula of ours."""

    def __init__(self, name: str, formula: Callable[..., Value] | None = None) -> None:
        self.name, self._own, self.sized = name, formula, False
        self.formula = formula or _has_none

    def computed(self, values: Sequence[Value], found: Sequence[DType]) -> list[Value]:
        if self._own and not any(dtype.kind == "c" for dtype in found):
            return super().computed(values, found)
        real, short, dtypes = self.real, self.name.removeprefix("special."), found[len(values) :]

        def function(which: int | None, *arrays: Array) -> Array:
            results = real(*arrays, signature=tuple(found))
            return results if which is None else results[which]

        def one(which: int | None) -> Value:
            is_plain = which is None and short in SLOPES and set(found) == {FLOAT64}
            slopes = slopes_of(short, which, len(values))
            call = functools.partial(function, which)
            return pointwise_call(f"scipy.{self.name}", call, values, dtypes[which or 0], slopes, short * is_plain)

        if len(dtypes) == 1:
            return [one(None)]
        values = ops.broadcast_together(*values)
        shape = broadcast_shapes(*(each.shape for each in values))
        sizes = [
            next(x.size(axis) for x in values if x.rank >= -axis and x.shape[axis] == shape[axis])
            for axis in range(-len(shape), 0)
        ]
        every = library_call(
            f"scipy.{self.name}", functools.partial(function, None), values, [(sizes, each) for each in dtypes]
        )
        is_tracked = any(each.requires_grad for each in values)
        return [ops.valued(one(which), each) if is_tracked else each for which, each in enumerate(every)]


def _has_none(*_: Value) -> Value:
    raise AssertionError("only the library computes it")


def register(name: str, formula: Callable[..., Value] | None = None) -> None:
    UFUNCS[name] = implements(name)(LibraryUfunc(name, formula))


@functools.cache
def other_ufunc(name: str) -> LibraryUfunc:
    """One that is not registered, since it has no derivative."""
    return LibraryUfunc(f"special.{name}")


_IN_PYTHON = ("zeta", "polygamma", *(name for name in SLOPES if name.startswith("spherical_")))
for _name in sorted({name.partition("[")[0] for name in (*SLOPES, *on_reals.FORMULAS)}.difference(_IN_PYTHON)):
    register(f"special.{_name}", on_reals.FORMULAS.get(_name))


def _elementwise(name: str, function: Callable[..., Array], slopes: Slopes, *given: ArrayLike) -> NDArray:
    boxes = [array_of(each) for each in given]
    dtype = np.result_type(
        function(
            *(
                box.dtype.type(1).item() if weak_kind(each) else np.ones(1, box.dtype)
                for each, box in zip(given, boxes, strict=True)
            )
        )
    )

    def computed(*arrays: Array) -> Array:
        return np.asarray(function(*(array.astype(box.dtype) for array, box in zip(arrays, boxes, strict=True))), dtype)

    return result(
        pointwise_call(name, computed, [box._read() for box in boxes], dtype, slopes), like=boxes, keeps_order=True
    )


@routine("scipy.special.lambertw")
def lambertw(z: ArrayLike, k: ArrayLike = 0, tol: float = 1e-8) -> NDArray:
    function = functools.partial(real_function("scipy.special.lambertw"), tol=known_value(tol))
    return _elementwise(
        "scipy.special.lambertw", function, {"z": lambda w, z, k: ops.exp(-w) / (1 + w), "k": None}, z, k
    )


@routine("scipy.special.zeta", by=["q"])
def zeta(x: ArrayLike, q: ArrayLike | None = None) -> NDArray:
    given, slopes = ([x], Slopes(x=None)) if q is None else ([x, q], SLOPES["zeta"])
    return _elementwise("scipy.special.zeta", real_function("scipy.special.zeta"), slopes, *given)


wraps("scipy.special.polygamma", by="x")(lambda n, x: special("polygamma")(value(n), value(x)))


def _spherical(name: str) -> None:
    @wraps(f"scipy.special.{name}", by="z")
    def formula(n: ArrayLike, z: ArrayLike, derivative: bool) -> Value:
        order, at = ops.broadcast_together(value(n), value(z))
        slope = SLOPES[name]["z"]
        assert slope is not None
        return slope(at, ops.cast(order, at.dtype), at) if known_value(derivative) else special(name)(order, at)


for _name in _IN_PYTHON[2:]:
    _spherical(_name)


@wraps("scipy.special.comb", by="N k")
def _comb(N: ArrayLike, k: ArrayLike, repetition: bool) -> Value:
    count, chosen = ops.broadcast_together(value(N), value(k))
    count = count + chosen - 1 if known_value(repetition) else count
    return ops.where((chosen <= count) & (chosen >= 0), special("binom")(count, chosen), 0)


@wraps("scipy.special.perm", by="N k")
def _perm(N: ArrayLike, k: ArrayLike) -> Value:
    count, chosen = ops.broadcast_together(value(N), value(k))
    return ops.where((chosen <= count) & (chosen >= 0), special("poch")(count - chosen + 1, chosen), 0)


@routine("scipy.special.factorial")
def factorial(n: ArrayLike, exact: bool = False) -> NDArray:
    if known_value(exact):
        raise unsupported("An exact factorial, which may not fit in 64 bits,")
    slopes: Slopes = {"n": lambda f, n: ops.where(n < 0, 0, f * special("psi")(n + 1))}
    return _elementwise("scipy.special.factorial", real_function("scipy.special.factorial"), slopes, n)


@wraps("scipy.special.multigammaln", by="a")
def _multigammaln(a: ArrayLike, d: int) -> Value:
    return functools.reduce(ops.add, [prim.gammaln(value(a) - j / 2) for j in range(known_value(d))])


implements("scipy.special.softplus")(lambda x: UFUNCS["logaddexp"].apply(0, x))


def _bessel_derivative(name: str, function: str, below: int, above: int) -> None:
    @wraps(f"scipy.special.{name}", by="z")
    def formula(v: ArrayLike, z: ArrayLike, n: int) -> Value:
        """Each derivative is half the sum or the difference of the neighbouring orders."""
        (order, at), count = ops.broadcast_together(value(v), value(z)), known_value(n)
        weights = [math.comb(count, i) * below ** (count - i) * above**i / 2**count for i in range(count + 1)]
        at = ops.cast(at, COMPLEX128) if function.startswith("hankel") else at
        terms: list[Value] = [special(function)(order + (2 * i - count), at) * each for i, each in enumerate(weights)]
        return functools.reduce(ops.add, terms)


for _entry in (("jvp", "jv", 1, -1), ("yvp", "yv", 1, -1), ("ivp", "iv", 1, 1), ("kvp", "kv", -1, -1)):
    _bessel_derivative(*_entry)
for _number in (1, 2):
    _bessel_derivative(f"h{_number}vp", f"hankel{_number}", 1, -1)
wraps("numpy.i0", by="x")(lambda x: special("i0")(value(x)))
