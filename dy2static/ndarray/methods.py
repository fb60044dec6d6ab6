"""The operators, methods and attributes of a traced array, and how real NumPy functions hand one back to us."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.errors import user_error

from ..core.box import Box
from ..core.number import Number
from . import choosing, creation, gathering, indexing, products, reductions, registry, shapes, sorting, views  # noqa: F401
from . import complex as complex_
from .box import NDArray, Scalar
from .operands import array_of, unsupported, weak_kind
from .registry import FUNCTIONS
from .typing import ArrayLike, Index, Integer, Order
from .ufuncs import UFUNCS

_ARITHMETIC = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "power", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
    "lshift": "left_shift", "rshift": "right_shift", "divmod": "divmod", "matmul": "matmul",
}  # fmt: skip
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_UNARY = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}
_FUNCTIONS_TOO = """all any argmax argmin argsort astype choose clip conjugate cumprod cumsum diagonal dot max mean min
    nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace var"""
_OPERANDS = (NDArray, Number, int, float, complex, np.ndarray, np.generic, list, tuple, range)


class Flat(NDArray):
    """`array.flat`: a vector that writes through whatever the strides, and whose slices are copies."""

    __slots__ = ()
    _is_routable = False

    @classmethod
    def over(cls, array: NDArray) -> NDArray:
        view = array._view(views.Reshape((ops.size_product(array._sizes),)))
        view.__class__ = cls
        return view

    @property
    def _stands_for(self) -> type:
        return np.flatiter

    def __getitem__(self, index: Index) -> NDArray:
        found = indexing.getitem(self, index)
        return found._frozen() if found._root is not None else found

    def __setitem__(self, index: Index, values: ArrayLike) -> None:
        if array_of(values).ndim:  # They are repeated as often as it takes.
            FUNCTIONS["put"](self._parent, creation.arange(self.size)[index], values)
        else:
            indexing.setitem(self, index, values)


def _shortcut_for_power(base: NDArray, exponent: ArrayLike | complex) -> str | None:
    """NumPy's own, which differ from `power` in a bool's dtype and at minus infinity."""
    if type(exponent) is int and exponent == 2:
        return "square"
    return "sqrt" if type(exponent) is float and exponent == 0.5 and base.dtype.kind in "fc" else None


_OF_COMPLEX = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv,
    "power": operator.pow,
}  # fmt: skip


def _operator(name: str, reflected: bool = False) -> Callable[[NDArray, ArrayLike], Any]:
    def method(self: NDArray, other: Any) -> Any:
        if other is None and name in ("equal", "not_equal"):
            return creation.astype(creation.full_like(self, name != "equal", bool), bool)[()]
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        if name == "multiply" and isinstance(self, Scalar) and self.dtype.kind in "iu" and type(other) in (list, tuple):
            return other * self.item()
        if (
            reflected
            and name in _OF_COMPLEX
            and type(self) is Scalar
            and self.dtype == float
            and weak_kind(other) is complex
        ):
            return _OF_COMPLEX[name](other, self.item())  # A float64 is a `float`, so `complex` has the first say.
        if name == "power" and not reflected and self.ndim and (shortcut := _shortcut_for_power(self, other)):
            return UFUNCS[shortcut](self)
        return FUNCTIONS[name](*((other, self) if reflected else (self, other)))

    return method


def _in_place(name: str) -> Callable[[NDArray, ArrayLike], Any]:
    def method(self: NDArray, other: Any) -> Any:
        if not isinstance(self, Scalar) and isinstance(other, Box) and other.__array_ufunc__ is None:
            raise user_error(TypeError, f"operand '{type(other).__name__}' does not support ufuncs")
        if isinstance(self, Scalar) or not isinstance(other, _OPERANDS):
            return _operator(name)(self, other)
        return registry.call(name, FUNCTIONS[name], self, other, out=self)

    return method


def _as_method(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: NDArray, /, *args: Any, **kwargs: Any) -> Any:
        return registry.call(f"ndarray.{name}", function, self, *args, **kwargs)

    method.__name__ = name
    return method


def _item(self: NDArray, *index: Integer | tuple[Integer, ...]) -> Any:
    if not index:
        return self.item()
    return (shapes.flatten(self) if len(index) == 1 and not isinstance(index[0], tuple) else self)[
        index[0] if len(index) == 1 else index
    ].item()


def _tolist(self: NDArray) -> Any:
    return [_tolist(row) for row in self] if self.ndim else self.item()


def _sort(self: NDArray, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
    self._write(sorting.sort(self, axis)._read())


def _fill(self: NDArray, value: ArrayLike) -> None:
    if array_of(value).ndim:
        raise user_error(ValueError, "setting an array element with a sequence.")
    self[...] = value


def _reshape(self: NDArray, *shape: Any, order: Order = "C") -> NDArray:
    return shapes.reshape(self, shape[0] if len(shape) == 1 else shape, order)


def _transpose(self: NDArray, *axes: Any) -> NDArray:
    return shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)


def _contains(self: NDArray, item: ArrayLike) -> Any:
    return FUNCTIONS["any"](self == item).item()


def _round(self: NDArray, digits: int | None = None) -> Any:
    if not isinstance(self, Scalar) or self.dtype.kind == "c":
        kind = self.dtype if isinstance(self, Scalar) else "ndarray"
        raise user_error(TypeError, f"type numpy.{kind} doesn't define __round__ method")
    return round(self.item()) if digits is None else choosing.round_(self, digits)


_METHODS: dict[str, Callable[..., Any]] = {name: _as_method(name, FUNCTIONS[name]) for name in _FUNCTIONS_TOO.split()}
_OWN_METHODS: dict[str, Callable[..., Any]] = {
    "compress": lambda self, condition, axis=None: FUNCTIONS["compress"](condition, self, axis),
    "conj": complex_.conj,
    "conjugate": complex_.conj,
    "copy": lambda self, order="C": creation.astype(self, self.dtype, order),
    "fill": _fill,
    "flatten": shapes.flatten,
    "item": _item,
    "reshape": _reshape,
    "sort": _sort,
    "partition": lambda self, kth, axis=-1: self._write(FUNCTIONS["numpy.partition"](self, kth, axis)._read()),
    "argpartition": lambda self, *args, **kwargs: FUNCTIONS["numpy.argpartition"](self, *args, **kwargs),
    "tolist": _tolist,
    "transpose": _transpose,
    "view": lambda self: self[...],
}
_METHODS |= {name: _as_method(name, function) for name, function in _OWN_METHODS.items()}
_PROPERTIES: dict[str, Callable[[NDArray], Any]] = {
    **{name: vars(NDArray).get(name, getattr(NDArray, name)).fget for name in ("shape", "dtype", "ndim", "size")},
    "T": shapes.transpose,
    "mT": shapes.matrix_transpose,
    "real": complex_.real,
    "imag": complex_.imag,
    "flat": lambda self: Flat.over(self),
    "itemsize": lambda self: self.dtype.itemsize,
    "nbytes": lambda self: self.dtype.itemsize * self.size,
    "__class__": lambda self: self._stands_for,
}
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{f"__{short}__": _operator(name) for short, name in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"__r{short}__": _operator(name, reflected=True) for short, name in _ARITHMETIC.items()},
    **{f"__i{short}__": _in_place(name) for short, name in _ARITHMETIC.items() if short != "divmod"},
    **{f"__{short}__": lambda self, name=name: FUNCTIONS[name](self) for short, name in _UNARY.items()},
    **{f"__{each.__name__}__": lambda self, to=each: to(self.item()) for each in (math.floor, math.ceil, math.trunc)},
    "__getitem__": indexing.getitem,
    "__setitem__": indexing.setitem,
    "__contains__": _contains,
    "__round__": _round,
}


def attribute(array: NDArray, name: str) -> Any:
    """What converted code gets for `array.name`."""
    is_known = name in _PROPERTIES or name in _METHODS or name in _OPERATORS
    if not hasattr(np.ndarray if is_known and type(array) is NDArray else array._stands_for, name):
        raise AttributeError(f"'numpy.{array._stands_for.__name__}' object has no attribute '{name}'")
    if not is_known:
        raise unsupported(f"`{array._stands_for.__name__}.{name}`")
    return _PROPERTIES[name](array) if name in _PROPERTIES else (_METHODS | _OPERATORS)[name].__get__(array)


def set_attribute(array: NDArray, name: str, value: Any) -> None:
    if type(array) is NDArray and (name == "real" or (name == "imag" and array.dtype.kind == "c")):
        _PROPERTIES[name](array)[...] = value
    elif type(array) is NDArray and name == "shape":
        shapes.reshape_in_place(array, value)
    else:
        raise unsupported(f"Setting `ndarray.{name}`")


def install(call: Callable[[Any, Sequence[Any], dict[str, Any]], Any]) -> None:
    """Code that is not converted reaches the class itself. NumPy's real functions hand their calls to `call`."""
    members: dict[str, Any] = {name: method for name, method in _METHODS.items() if name != "item"} | _OPERATORS
    members |= {name: property(_PROPERTIES[name]) for name in ("T", "mT", "real", "imag", "itemsize", "nbytes")}
    members["__array_ufunc__"] = lambda self, ufunc, method, *args, **kwargs: call(
        ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs
    )
    members["__array_function__"] = lambda self, function, types, args, kwargs: call(function, args, kwargs)
    for name, member in members.items():
        setattr(NDArray, name, member)
