"""Ops that the user defines: a forward, and optionally a VJP, on tensors or on arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value, grad_enabled, handler
from dy2static.ir.errors import user_error
from dy2static.ir.introspection import signature_of
from dy2static.ir.types import DIFFERENTIABLE

from ..core.box import eager_value
from ..core.eager.tape import Node, released_error
from ..core.eager.values import EagerValue
from ..core.precision import precision, without_casting
from ..core.structures import flattened
from ..core.tracer import is_tracing
from ..runtime.trace import Trace
from ..tensor.box import Tensor
from .custom_forward import Definition, finished, own_copy, run_alone
from .result_types import earlier_answer, signature_for
from .traced import custom_calls
from .value_types import Spec, ValueType


class CustomOp(Definition):
    """Call it with its operands by position and its attributes by keyword."""

    def __init__(self, rule: Callable[..., Any], returns: Spec | type | None) -> None:
        super().__init__(rule, returns)
        self.__doc__, self._signature = rule.__doc__, signature_of(rule)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if precision.get() is not None:  # Its rules may run again later, and must then give the same dtypes.
            with without_casting():
                return self(*args, **kwargs)
        bound = self._signature.bind(*args, **kwargs)
        if not isinstance(self.functions[0], np.ufunc):  # Some of its defaults cannot be passed.
            bound.apply_defaults()
        operands, attributes = bound.args, bound.kwargs
        if not is_tracing():
            return self._eagerly(operands, attributes)
        if isinstance(trace := handler.get(), Trace) and not trace.is_static:
            return custom_calls.call_op(trace, self, operands, attributes)
        return self.as_composite(operands, attributes)

    def _eagerly(self, operands: Sequence[Any], attributes: dict[str, Any]) -> Any:
        forward, has_vjp = self.functions[0], len(self.functions) > 1
        if answer := earlier_answer(self.types):
            result = answer.result
        elif has_vjp:
            result = finished(self.name, run_alone(self.name, forward, operands, attributes), operands, self.returns)
        else:
            result = finished(self.name, forward(*map(own_copy, operands), **attributes), operands, self.returns)
        if found := ValueType.of(result):
            self.types.note(signature_for(operands, attributes), found)
        if not (has_vjp and isinstance(result, Tensor)):
            return result
        out = Tensor._of(ops.detach(result._read()))
        is_tracked = any(isinstance(each, Tensor) and not each.stop_gradient for each in operands)
        if not (is_tracked and grad_enabled.get() and out.dtype in DIFFERENTIABLE):
            return out
        node = _CustomNode(self, list(map(own_copy, operands)), attributes, out)
        return Tensor._of(EagerValue(eager_value(out).array, (node, 0)))


class _CustomNode(Node):
    """It keeps its result off the tape, which would otherwise be a reference cycle."""

    __slots__ = ("arguments", "op", "rule", "types")

    def __init__(self, op: CustomOp, operands: Sequence[Any], attributes: dict[str, Any], out: Tensor) -> None:
        values = [eager_value(each) if isinstance(each, Tensor) else None for each in operands]
        super().__init__([None if each is None else each.origin for each in values])
        self.op, self.rule = op, op.functions[1]
        self.types = [None if each is None or each.origin is None else (each.shape, each.dtype) for each in values]
        needs = [each is not None for each in self.types]
        self.arguments: dict[str, Any] | None = op.vjp_arguments(operands, attributes, out, needs)

    def backward(self, grads: dict[int, Value], retain: bool) -> Sequence[Value | None]:
        if self.arguments is None:
            raise released_error()
        arguments = {name: own_copy(each) for name, each in self.arguments.items()}
        if not retain and any(isinstance(each, Tensor) for each in flattened([*arguments.values()])):
            self.arguments = None
        if "out" in arguments:
            arguments["out"] = Tensor._of(EagerValue(eager_value(arguments["out"]).array, (self, 0)))
        with without_casting():
            found = self.op.per_operand(self.rule(Tensor._of(grads[0]), **arguments), len(self.types))
        return [
            None if grad is None or type_ is None else self.op.gradient(grad, *type_)
            for grad, type_ in zip(found, self.types, strict=True)
        ]


@overload
def custom_op(rule: Callable[..., Any], *, returns: Spec | type | None = None) -> CustomOp: ...
@overload
def custom_op(*, returns: Spec | type | None = None) -> Callable[[Callable[..., Any]], CustomOp]: ...
def custom_op(
    rule: Callable[..., Any] | None = None, *, returns: Spec | type | None = None
) -> CustomOp | Callable[[Callable[..., Any]], CustomOp]:
    """Make one op of a function that returns one tensor, array or number. Keyword-only parameters are its attributes.

    It may be any Python. What cannot be compiled is called from the program, as is an op that declares its result
    with `returns`, in the way of `host_call`.
    """
    if returns is not None and not ValueType.can_declare(returns):
        raise user_error(TypeError, "`returns` must be an InputSpec, an example array, a class of numbers, or None")
    return functools.partial(CustomOp, returns=returns) if rule is None else CustomOp(rule, returns)
