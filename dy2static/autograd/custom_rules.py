"""The functions of a custom op, and the composite that they make if both only apply tensor functions."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from dy2static.backward import vjp
from dy2static.backward.registry import unbroadcast
from dy2static.ir import dims, ops
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import OPS, Op, Size, Value, apply, handler, setting
from dy2static.ir.errors import user_error
from dy2static.ir.introspection import signature_of
from dy2static.ir.types import DType

from ..core.box import Box
from ..core.eager.values import Unplaced
from ..core.number import Number, python_size
from ..core.precision import without_casting
from ..core.stand_ins import Opaque
from ..core.structures import as_sequence
from ..core.tracer import Tracer
from ..tensor.box import Tensor, read
from .custom_backward import Gradients

F = TypeVar("F", bound=Callable[..., Any])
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
        with setting(handler, inner), without_casting():
            result = function(*map(boxed, args), **{name: boxed(value) for name, value in kwargs.items()})
            return [None if part is None else read(part, "the result") for part in as_sequence(result)]

    return rule


def _as_shape(sizes: Sizes) -> PythonSizes:
    return [*map(_as_shape, sizes)] if isinstance(sizes, (list, tuple)) else python_size(sizes)


def _require_covering(grad: Value, sizes: Sequence[Size], name: str) -> None:
    """A gradient has its operand's shape, or one that the operand was broadcast to."""
    name = f"the VJP of {name}"
    ops.require(grad.rank >= len(sizes), ValueError, f"{name} returned a gradient of the wrong rank")
    for found, size in zip(reversed(grad.sizes), reversed(sizes), strict=False):
        if isinstance(size, Value) or size != 1:
            message = name + " returned size {} for an operand of size {}"
            ops.require(ops.same_size(found, size), ValueError, message, found, size)


def _shape_of(value: object) -> Sequence[Any]:
    return getattr(value, "shape", ())


class CustomRules:
    """`functions` are the forward and, if there is one, the VJP, as the user wrote them."""

    def __init__(self, rule: Callable[..., Any]) -> None:
        self.name: str = getattr(rule, "__name__", "custom_op")
        names = itertools.chain([self.name], (f"{self.name}_{number}" for number in itertools.count(2)))
        self.op = Op(next(name for name in names if name not in OPS), rule=_on_values(rule), takes_complex=True)
        self.functions: tuple[Callable[..., Any], ...] = (rule,)
        self.asked: list[str] = []  # By the VJP, besides the gradient.
        self.jvp_rule: Callable[..., Any] | None = None
        self._operands = [each for each in self.op.parameters() if each.kind is not each.KEYWORD_ONLY]

    def as_composite(self, tensors: Sequence[Tensor], attributes: dict[str, Any]) -> Tensor:
        results = apply(self.op, *(read(tensor, "an operand") for tensor in tensors), **attributes)
        if len(results) != 1:
            raise user_error(TypeError, f"the custom op {self.name} must return one tensor, not {len(results)}")
        return Tensor._of(results[0])

    def vjp(self, rule: F) -> F:
        """Register `rule(grad, ...)`, which returns a gradient per operand.

        Its other parameters name what it needs, and only that is kept: operands, attributes, or `out`.
        """
        shapes = [f"{each.name}_shape" for each in self._operands]
        first, *asked = signature_of(rule).parameters
        known = {*(each.name for each in self.op.parameters()), *shapes, "out", "out_shape", "needs"}
        if unknown := [each for each in asked if each not in known]:
            raise user_error(
                TypeError, f"the VJP of {self.name} asks for {unknown}, but may ask only for {sorted(known)}"
            )

        def on_values(grad: Value, **given: Any) -> Sequence[Value | None]:
            arguments = {key: _as_shape(given[key]) if key in (*shapes, "out_shape") else given[key] for key in asked}
            wanted: list[Sequence[Size]] = []
            for operand, key in zip(self._operands, shapes, strict=True):
                wanted += given[key] if operand.kind is operand.VAR_POSITIONAL else [given[key]]
            grads = self.per_operand(_on_values(rule)(grad, **arguments), len(wanted))
            for found, sizes in zip(grads, wanted, strict=True):
                if found is not None:
                    _require_covering(found, sizes, self.name)
            return grads

        # It also asks for the sizes of every operand, to check the gradients' shapes.
        names = dict.fromkeys([first, *asked, *shapes])
        parameters = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in names]
        vars(on_values)["__signature__"] = inspect.Signature(parameters)
        vjp(self.op)(on_values)
        self.op.keeps_vjp, self.asked, self.functions = True, asked, (self.functions[0], rule)
        return rule

    def jvp(self, rule: F) -> F:
        """Register `rule(tangent, ...)`, which returns the result's tangent. With several operands, it gets a list.

        Its other parameters name what it needs, as those of the VJP do.
        """
        known = {*(each.name for each in self.op.parameters()), "out"}
        if unknown := [each for each in list(signature_of(rule).parameters)[1:] if each not in known]:
            raise user_error(
                TypeError, f"the JVP of {self.name} asks for {unknown}, but may ask only for {sorted(known)}"
            )
        self.jvp_rule, self.functions = rule, (*self.functions,)  # A guard knows the rules by this tuple.
        return rule

    def vjp_arguments(
        self,
        operands: Sequence[object],
        attributes: dict[str, Any],
        out: object,
        needs: Sequence[bool],
        asked: Sequence[str] | None = None,
    ) -> dict[str, Any]:
        """Those that it asks for, unless others are `asked`."""
        known = attributes | {"out": out, "out_shape": _shape_of(out), "needs": list(needs)}
        for position, operand in enumerate(self._operands):
            is_several = operand.kind is operand.VAR_POSITIONAL
            if position >= len(operands) and not is_several:
                break
            given = known[operand.name] = list(operands[position:]) if is_several else operands[position]
            if (key := f"{operand.name}_shape") in self.asked:
                known[key] = [*map(_shape_of, operands[position:])] if is_several else _shape_of(given)
        return {name: known[name] for name in (self.asked if asked is None else asked)}

    def per_operand(self, returned: object, count: int) -> list[Any]:
        """What the VJP returned. It may leave off trailing Nones."""
        if len(grads := as_sequence(returned)) > count:
            raise user_error(ValueError, f"the VJP of {self.name} returned {len(grads)} gradients for {count} operands")
        return [*grads, *[None] * (count - len(grads))]

    def gradient(self, grad: object, sizes: Sequence[Size], dtype: DType) -> Value:
        """What the VJP returned for an operand, in the shape and dtype of that."""
        if isinstance(grad, Opaque):
            raise grad.refusal()
        if isinstance(grad, (Box, Number)):
            value = grad._as(dtype) if isinstance(grad, Box) else ops.cast(grad.value, dtype)
        elif isinstance(grad, (np.ndarray, np.generic, int, float)):
            value = Unplaced(np.array(grad, dtype))
        else:
            raise user_error(TypeError, f"the VJP of {self.name} returned a {type(grad).__name__} as a gradient")
        _require_covering(value, sizes, self.name)
        return unbroadcast(value, tuple(size if isinstance(size, int) else dims.ANY for size in sizes))
