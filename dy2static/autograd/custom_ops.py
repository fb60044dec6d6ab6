"""Ops that the user defines: a composite rule, and optionally a VJP, both written on tensors."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from dy2static.backward import vjp
from dy2static.ir import ops
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import OPS, Op, Size, Value, apply, handler, setting
from dy2static.ir.errors import user_error
from dy2static.ir.introspection import signature_of

from ..core.box import Box
from ..core.number import Number, python_size
from ..core.structures import as_sequence
from ..core.tracer import Tracer, is_tracing
from ..tensor.box import Tensor, read, traced
from .custom_backward import Gradients

Sizes: TypeAlias = "Size | tuple[Sizes, ...] | list[Sizes]"  # A shape, or one for each operand of `*operands`.
PythonSizes: TypeAlias = "int | Number | list[PythonSizes]"


class _RuleBuilder(Tracer):
    """Lets tensor functions build a program where there is no trace, as when an op is lowered."""

    def is_outside(self, value: object) -> bool:
        return False

    def read_box(self, box: Box) -> Value:
        if not hasattr(box._value, "scope"):
            raise user_error(TypeError, "a custom op may use only the tensors that it is given")
        return box._value

    def write_box(self, box: Box, value: Value) -> None:
        box._value = value


def _on_values(function: Callable[..., Gradients]) -> Callable[..., Sequence[Value | None]]:
    def boxed(value: Any) -> Any:
        if type(value) is list:
            return [*map(boxed, value)]
        return Tensor._of(value) if isinstance(value, Value) else value

    @functools.wraps(function)
    def rule(*args: Value, **kwargs: Any) -> Sequence[Value | None]:
        outer = handler.get()
        inner = _RuleBuilder(outer.block, outer.role, outer.location) if isinstance(outer, Builder) else outer
        with setting(handler, inner):
            result = function(*map(boxed, args), **{name: boxed(value) for name, value in kwargs.items()})
            return [None if part is None else read(part, "the result") for part in as_sequence(result)]

    return rule


def _checked_vjp(op: Op, rule: Callable[..., Gradients]) -> Callable[..., Sequence[Value | None]]:
    """`rule` on values. It also asks for the sizes of every operand, to check the gradients' shapes."""
    operands = [each for each in op.parameters() if each.kind is not each.KEYWORD_ONLY]
    shapes, name = [f"{each.name}_shape" for each in operands], f"the VJP of {op.name}"
    first, *asked = signature_of(rule).parameters
    known = {*(each.name for each in op.parameters()), *shapes, "out", "out_shape", "needs"}
    if unknown := [each for each in asked if each not in known]:
        raise user_error(TypeError, f"{name} asks for {unknown}, but may ask only for {sorted(known)}")

    def checked(grad: Value, **given: Any) -> Sequence[Value | None]:
        arguments = {key: _as_shape(given[key]) if key in (*shapes, "out_shape") else given[key] for key in asked}
        grads = _on_values(rule)(grad, **arguments)
        wanted: list[Sequence[Size]] = []
        for operand, key in zip(operands, shapes, strict=True):
            wanted += given[key] if operand.kind is operand.VAR_POSITIONAL else [given[key]]
        if len(grads) > len(wanted):
            raise user_error(ValueError, f"{name} returned {len(grads)} gradients for {len(wanted)} operands")
        for found, sizes in zip(grads, wanted, strict=False):
            if found is not None:
                _require_covering(found, sizes, name)
        return grads

    names = dict.fromkeys([first, *asked, *shapes])
    parameters = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in names]
    vars(checked)["__signature__"] = inspect.Signature(parameters)
    return checked


def _as_shape(sizes: Sizes) -> PythonSizes:
    return [*map(_as_shape, sizes)] if isinstance(sizes, (list, tuple)) else python_size(sizes)


def _require_covering(grad: Value, sizes: Sequence[Size], name: str) -> None:
    """A gradient has its operand's shape, or one that the operand was broadcast to."""
    ops.require(grad.rank >= len(sizes), ValueError, f"{name} returned a gradient of the wrong rank")
    for found, size in zip(reversed(grad.sizes), reversed(sizes), strict=False):
        if isinstance(size, Value) or size != 1:
            message = name + " returned size {} for an operand of size {}"
            ops.require(ops.same_size(found, size), ValueError, message, found, size)


class CustomOp:
    """Call it with its tensors by position and its attributes by keyword."""

    def __init__(self, rule: Callable[..., Tensor]) -> None:
        names = itertools.chain([rule.__name__], (f"{rule.__name__}_{number}" for number in itertools.count(2)))
        self.op = Op(next(name for name in names if name not in OPS), rule=_on_values(rule))
        self.__doc__, self._signature = rule.__doc__, signature_of(rule)
        self.functions: list[Callable[..., Gradients]] = [rule]  # As the user wrote them.

    def __call__(self, *tensors: Tensor, **attributes: Any) -> Tensor:
        if is_tracing() and (front := traced()):
            front.note_custom_op(self)
        bound = self._signature.bind(*tensors, **attributes)
        bound.apply_defaults()
        results = apply(self.op, *(read(tensor, "an operand") for tensor in bound.args), **bound.kwargs)
        if len(results) != 1:
            raise user_error(TypeError, f"the custom op {self.op.name} must return one tensor, not {len(results)}")
        return Tensor._of(results[0])

    def vjp(self, rule: Callable[..., Gradients]) -> Callable[..., Gradients]:
        """Register `rule(grad, ...)`, which returns a gradient per operand.

        Its other parameters name what it needs, and only that is kept: operands, attributes, or `out`.
        """
        vjp(self.op)(_checked_vjp(self.op, rule))
        self.op.keeps_vjp = True
        self.functions[1:] = [rule]
        return rule


def custom_op(rule: Callable[..., Tensor]) -> CustomOp:
    """Make one op of a function that returns one tensor. Keyword-only parameters are its attributes.

    The function is not converted, so it cannot branch on tensors. A program is traced again if what it reads changes.
    """
    return CustomOp(rule)
