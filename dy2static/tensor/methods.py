"""Gives `Tensor` its operators, and the functions that are also methods."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from dy2static.ir import ops
from dy2static.ir.errors import user_error

from ..core.box import clock
from ..core.precision import precision
from . import api, conveniences, creation, elementwise, in_place, indexing, linalg
from .arguments import is_array, is_operand, operands
from .box import Tensor, wrap
from .signatures import named
from .typing import Operand, TensorLike

# Every other top-level function is a method, with the tensor as its first argument.
_NOT_METHODS = """add_n arange assign bernoulli cat complex concat dtype einsum empty empty_like eye
    fft finfo full full_like get_default_dtype get_rng_state iinfo in_dynamic_mode linalg linspace meshgrid normal
    ones ones_like rand randint randn randperm searchsorted seed set_default_dtype set_rng_state shape
    stack standard_normal to_tensor uniform zeros zeros_like array_length array_read array_write create_array
    fill_constant randint_like tolist"""
_SYNONYMS = {
    "sub": "subtract", "mul": "multiply", "div": "divide", "clamp": "clip", "floor_mod": "remainder",
    "eq": "equal", "ne": "not_equal", "lt": "less_than", "le": "less_equal", "gt": "greater_than",
    "ge": "greater_equal",
}  # fmt: skip
_OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "pow", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
}  # fmt: skip
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def _operator(
    function: Callable[[Operand, Operand], Tensor], reflected: bool = False
) -> Callable[[Tensor, Operand], Any]:
    bare = inspect.unwrap(function)  # An operator has no keywords to sort out.

    def _method(self: Tensor, other: Operand) -> Any:
        if not is_operand(other):
            return NotImplemented
        chosen = bare if precision.get() is None else function
        return chosen(other, self) if reflected else chosen(self, other)

    return _method


def _matmul(x: Any, y: Any) -> Tensor:
    left, right = (
        creation.to_tensor(each) if not isinstance(each, Tensor) and is_array(each) else each for each in (x, y)
    )
    return linalg.matmul(left, right)


def _shift(left: bool) -> Callable[[Operand, Operand], Tensor]:
    def shifted(x: Operand, y: Operand) -> Tensor:
        value, places = operands(x, y)
        if value.dtype.kind not in "iu":
            raise user_error(TypeError, f"only integers can be shifted, but got {value.dtype}")
        factor = value.like(2) ** places  # It wraps round where the shift leaves nothing but the sign.
        return wrap(
            value * factor if left else ops.where(factor > 0, value // factor, ops.where(value < 0, ~(value * 0), 0))
        )

    return shifted


def _initialize(self: Tensor, data: TensorLike) -> None:
    self._value, self._root, self._grad, self._born = creation.to_tensor(data)._read(), None, None, next(clock)


def install() -> None:
    members: dict[str, Any] = {name: getattr(api, name) for name in api._NAMES if name not in _NOT_METHODS.split()}
    members |= {
        short + ending: members[name + ending]
        for short, name in _SYNONYMS.items()
        for ending in ("", "_")
        if not (ending and short in _COMPARISONS)
    }
    arithmetic = {name: members[function] for name, function in _OPERATORS.items()}
    for name, function in (arithmetic | {"lshift": _shift(left=True), "rshift": _shift(left=False)}).items():
        members |= {f"__{name}__": _operator(function), f"__r{name}__": _operator(function, reflected=True)}
    members |= {f"__{name}__": _operator(members[name]) for name in _COMPARISONS}
    members |= {name: getattr(in_place, name) for name in ("copy_", "fill_", "set_value", "uniform_", "zero_")}
    members |= conveniences.members()
    members |= {
        "__init__": named(_initialize, "__init__", None),
        "__matmul__": _matmul,
        "__rmatmul__": _operator(_matmul, reflected=True),
        "__neg__": elementwise.neg,
        "__pos__": creation.clone,
        "__abs__": elementwise.abs,
        "__invert__": elementwise.bitwise_not,
        "__getitem__": indexing.getitem,
        "__setitem__": indexing.setitem,
        "cholesky": linalg.cholesky,
        "solve": linalg.solve,
    }
    for name, member in members.items():
        setattr(Tensor, name, member)
