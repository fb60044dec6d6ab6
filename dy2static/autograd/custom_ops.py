"""Ops that the user defines: a composite rule, and optionally a VJP, both written on tensors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from dy2static.backward import vjp
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import OPS, Op, Value, handler, setting
from dy2static.ir.errors import user_error

from ..tensor.box import Tensor, read


class _RuleBuilder(Builder):
    """Lets tensor functions build a program where there is no trace, as when an op is lowered."""

    def is_outside(self, box: Tensor) -> bool:
        return False

    def read_box(self, box: Tensor) -> Value:
        if not hasattr(box._value, "scope"):
            raise user_error(TypeError, "a custom op may use only the tensors that it is given")
        return box._value


def _on_values(function: Callable[..., Any]) -> Callable[..., Any]:
    def boxed(value: Any) -> Any:
        return Tensor._of(value) if isinstance(value, Value) else value

    @functools.wraps(function)
    def rule(*args: Any, **kwargs: Any) -> Any:
        outer = handler.get()
        inner = _RuleBuilder(outer.block, outer.role, outer.location) if isinstance(outer, Builder) else outer
        with setting(handler, inner):
            result = function(*map(boxed, args), **{name: boxed(value) for name, value in kwargs.items()})
            parts: Sequence[Any] = result if isinstance(result, (list, tuple)) else [result]
            return [None if part is None else read(part, "the result") for part in parts]

    return rule


class CustomOp:
    """Call it with its tensors by position and its attributes by keyword."""

    def __init__(self, rule: Callable[..., Tensor]) -> None:
        names = itertools.chain([rule.__name__], (f"{rule.__name__}_{number}" for number in itertools.count(2)))
        self.op = Op(next(name for name in names if name not in OPS), rule=_on_values(rule))
        self.__doc__ = rule.__doc__

    def __call__(self, *tensors: Tensor, **attributes: Any) -> Tensor:
        return Tensor._of(self.op(*(read(tensor, "an operand") for tensor in tensors), **attributes))

    def vjp(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """Register `rule(grad, ...)`, which returns a gradient per operand.

        Its other parameters name what it needs, and only that is kept: operands, attributes, or `out`.
        """
        self.op.keeps_vjp = True
        vjp(self.op)(_on_values(rule))
        return rule


def custom_op(rule: Callable[..., Tensor]) -> CustomOp:
    """Make one op of a function that returns one tensor. Keyword-only parameters are its attributes.

    The function is not converted: it must depend on its arguments alone, and not branch on tensors.
    """
    return CustomOp(rule)
