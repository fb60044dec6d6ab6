"""Traced numbers as PyTorch's `SymInt`, `SymFloat` and `SymBool`, with which its own code can compute sizes.

PyTorch computes much that it never uses, so a node emits its ops only when its number is needed.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch

from dy2static.ir import dims, ops
from dy2static.ir.dims import Dim
from dy2static.ir.dispatch import Value
from dy2static.ir.types import FLOAT64, INT64

from ..core.number import DTYPE_OF, Number, number_value, python_size, unknown_value_error
from ..core.speculation import UnknownNumber

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Undecided(BaseException):
    """PyTorch has asked for a condition that only the program knows. The call is made again for each answer."""

    def __init__(self, condition: Value) -> None:
        self.condition = condition


answers: ContextVar[Iterator[bool]] = ContextVar("answers")  # To the call's conditions, in the order of asking.


class Node:
    """What a symbolic number holds. Its methods are those that PyTorch calls."""

    def __init__(self, kind: type, make: Callable[[], Any], dim: Dim | None = None, is_size: bool = False) -> None:
        self.kind, self._make, self.dim = kind, make, dim
        self.is_size = is_size  # So never negative.
        self.known: Any = dim if isinstance(dim, int) else None

    @classmethod
    def of(cls, number: Any) -> Node:
        if type(number) is Number:
            dim = number.value.tensor_type.value if number.kind is int else None
            return cls(number.kind, lambda: number, dim, number.is_dimension)
        node = cls(type(number), lambda: number, number if type(number) is int else None, number >= 0)
        node.known = number
        return node

    @functools.cached_property
    def number(self) -> Any:
        return self._make() if self.known is None else self.known

    def _value(self) -> Value:
        return number_value(self.number, DTYPE_OF[self.kind])

    def _applied(self, function: Callable[..., Any], kind: type, *others: Node) -> Node:
        if all(each.known is not None for each in (self, *others)):
            return Node.of(function(self.known, *[each.known for each in others]))
        return Node(kind, lambda: function(self.number, *[each.number for each in others]))

    def _arithmetic(self, other: Node, function: Any, on_values: Any, on_dims: Any, keeps_sign: bool = True) -> Node:
        """Sizes keep their symbols, and need no check for overflow."""
        kind = float if float in (self.kind, other.kind) else int
        if self.dim is None or other.dim is None or None not in (self.known, other.known):
            return self._applied(function, kind, other)
        is_size = keeps_sign and self.is_size and other.is_size
        return Node(
            int,
            lambda: Number(on_values(self._value(), other._value()), is_size),
            on_dims(self.dim, other.dim),
            is_size,
        )

    def add(self, other: Node) -> Node:
        return self._arithmetic(other, operator.add, operator.add, dims.add)

    def sub(self, other: Node) -> Node:
        return self._arithmetic(other, operator.sub, operator.sub, dims.subtract, keeps_sign=False)

    def mul(self, other: Node) -> Node:
        return self._arithmetic(other, operator.mul, operator.mul, dims.multiply)

    def floordiv(self, other: Node) -> Node:
        if not other.known:
            return self._applied(operator.floordiv, self.kind, other)
        return self._arithmetic(other, operator.floordiv, operator.floordiv, dims.floor_divide)

    def truediv(self, other: Node) -> Node:
        return self._applied(operator.truediv, float, other)

    def mod(self, other: Node) -> Node:
        if self.dim is not None and other.known and dims.factors(self.dim)[0] % other.known == 0:
            return Node.of(0)
        return self._applied(operator.mod, self.kind, other)

    def pow(self, other: Node) -> Node:
        return self._applied(operator.pow, self.kind, other)

    int_floordiv, int_truediv, float_truediv, float_pow, pow_by_natural = floordiv, truediv, truediv, pow, pow

    def _extreme(self, other: Node, plain: Any, op: Any, on_dims: Any) -> Node:
        def chosen(a: Any, b: Any) -> Any:
            dtype = DTYPE_OF[self.kind]
            is_traced = Number in (type(a), type(b))
            return Number(op(number_value(a, dtype), number_value(b, dtype))) if is_traced else plain(a, b)

        return self._arithmetic(other, chosen, op, on_dims)

    def sym_max(self, other: Node) -> Node:
        return self._extreme(other, max, ops.maximum, dims.maximum)

    def sym_min(self, other: Node) -> Node:
        return self._extreme(other, min, ops.minimum, dims.minimum)

    def neg(self) -> Node:
        return Node.of(self.kind(0)).sub(self)

    def abs(self) -> Node:
        return self._applied(abs, self.kind)

    def ceil(self) -> Node:
        return self._applied(math.ceil, int)

    def floor(self) -> Node:
        return self._applied(math.floor, int)

    def trunc(self) -> Node:
        return self._applied(math.trunc, int)

    def sym_float(self) -> Node:
        return self._applied(lambda x: Number(ops.cast(x.value, FLOAT64)) if type(x) is Number else float(x), float)

    def _compared(self, other: Node, relation: Callable[[Any, Any], Any]) -> Node:
        if self.dim is not None and self.dim == other.dim:
            return Node.of(relation(0, 0))
        for size, bound, holds in ((self, other, relation), (other, self, lambda a, b: relation(b, a))):
            limit = bound.known
            if size.is_size and limit is not None and limit <= 0 and holds(0, limit) == holds(1, limit):
                return Node.of(holds(0, limit))
        return self._applied(relation, bool, other)

    eq, ne, lt, le, gt, ge = (
        functools.partialmethod(_compared, relation=relation)
        for _compared in [_compared]
        for relation in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
    )

    def sym_and(self, other: Node) -> Node:
        return Node.of(False) if False in (self.known, other.known) else self._applied(operator.and_, bool, other)

    def sym_or(self, other: Node) -> Node:
        return Node.of(True) if True in (self.known, other.known) else self._applied(operator.or_, bool, other)

    def sym_not(self) -> Node:
        return self._applied(operator.xor, bool, Node.of(True))

    and_, or_ = sym_and, sym_or

    def sym_ite(self, then: Node, otherwise: Node) -> Node:
        if self.known is not None:
            return then if self.known else otherwise
        return Node(then.kind, lambda: Number(ops.select(self._value(), then._value(), otherwise._value())))

    # Asking for the value

    def guard_bool(self, *_: object) -> bool:
        if (answer := next(answers.get(), None) if self.known is None else self.known) is None:
            raise Undecided(self._value())
        return bool(answer)

    bool_ = guard_size_oblivious = guard_bool

    def guard_or_false(self, *_: object) -> bool:
        """PyTorch asks so only before a shortcut, or a case that it then checks for."""
        return bool(self.known)

    statically_known_true = guard_or_false

    def guard_or_true(self, *_: object) -> bool:
        return self.known is None or bool(self.known)

    def expect_true(self, *_: object) -> bool:
        if self.known is None:
            ops.require(self._value(), RuntimeError, "the sizes of the operands do not agree")
        return self.guard_or_true()

    def guard_int(self, *_: object) -> Any:
        if self.known is None:
            raise _unknown()
        return self.known

    guard_float = int_ = guard_int

    def maybe_as_int(self) -> int | None:
        return self.dim if isinstance(self.dim, int) else None

    def is_constant(self) -> bool:
        return self.known is not None

    def is_int(self) -> bool:
        return self.kind is int

    def is_float(self) -> bool:
        return self.kind is float

    def is_bool(self) -> bool:
        return self.kind is bool

    def has_hint(self) -> bool:
        return False

    is_nested_int = has_hint

    def clone(self) -> Node:
        return self

    def wrap_int(self, number: Any) -> Node:
        return Node.of(number)

    wrap_float = wrap_bool = wrap_int

    def _graph_repr(self) -> Any:
        return "?" if self.known is None else repr(self.known)

    str = _graph_repr

    def __getattr__(self, name: Any) -> Any:
        raise AttributeError(name) if name.startswith("__") else _unknown()


def _unknown() -> Exception:
    return unknown_value_error("PyTorch needs the value of this number", UnknownNumber)


def wrapped(number: Number) -> Any:
    if number.kind is complex:
        raise _unknown()
    return _wrapped(Node.of(number))


def _wrapped(node: Node) -> Any:
    return node.known if node.known is not None else SYMBOLIC[(int, float, bool).index(node.kind)](node)


def sizes_of(value: Value) -> list[Any]:
    def size(axis: int) -> Any:
        return python_size(value.size(axis))

    return [_wrapped(Node(int, functools.partial(size, axis), dim, True)) for axis, dim in enumerate(value.shape)]


def unwrapped(symbolic: Any) -> Any:
    number = symbolic.node.number
    is_unnamed = type(number) is Number and number.value.dtype == INT64 and number.value.tensor_type.value is None
    return Number(ops.as_size(number.value), number.is_dimension, number.bits) if is_unnamed else number
