"""A custom op inside a converted function.

One that only applies tensor functions is a composite. Of any other, the forward and the VJP are each converted, or
else called in Python. A trace finds out which by trying, and then starts again with that noted.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dy2static.backward import partial
from dy2static.ir import ops, types
from dy2static.ir.dispatch import Value, grad_enabled
from dy2static.ir.errors import ConversionError
from dy2static.ir.introspection import signature_of
from dy2static.ir.program import Block, Program
from dy2static.ir.types import dtype_kind

from ...core.box import Box
from ...core.eager import cuts
from ...core.eager.values import EagerValue
from ...ndarray.box import NDArray
from ...runtime.control import branches
from ...runtime.evaluation import call, new, noting_birth, usable
from ...runtime.objects.aliases import Staleness
from ...runtime.objects.values import Unreachable
from ...runtime.trace import Trace
from ...tensor.box import Tensor
from ...tensor.creation import to_tensor
from ..custom_forward import Definition, require_one, tensor_dtype
from ..value_types import ValueType, value_in
from . import foreign_calls
from .custom_gradients import attach, flagged, gradient_params, raising_gradient, trace_backward
from .tape import tape_of

_NO_COMPOSITE, _FOREIGN_FORWARD, _FOREIGN_VJP = "it is no composite", "its forward is foreign", "its VJP is foreign"
_FOREIGN_JVP = "its JVP is foreign"
_MOST_ORDERS = 3  # Of the derivatives of an op that is no composite, and whose VJP uses the op or its result.


def call_op(trace: Trace, op: Definition, operands: Sequence[Any], attributes: dict[str, Any]) -> Any:
    guards, is_outside = trace.guards, op.born < trace.start
    if is_outside:
        guards.require_identity(op)
        guards.require(f"{guards.constant(op)}.functions is {guards.constant(op.functions)}")
        for function in filter(None, (*op.functions, op.jvp_rule)):
            guards.pin(function)
    on_tensors = operands and all(isinstance(each, Tensor) for each in operands)
    is_settled = guards.is_noted(_NO_COMPOSITE, op.types) or op in tape_of(trace).late_reads.open_vjps
    if on_tensors and is_outside and op.returns is None and not is_settled and not op.jvp_rule:
        if _is_composite(trace, op, operands, attributes):
            return op.as_composite(operands, attributes)
        raise guards.note(_NO_COMPOSITE, op.types)
    return _Call(trace, op, operands, attributes).result()


def _is_composite(trace: Trace, op: Definition, tensors: Sequence[Tensor], attributes: dict[str, Any]) -> bool:
    """The functions of a composite run as they are, and often. So they are first converted, to look for effects."""
    with trace.unchecked(), trace.journal.tentatively() as transaction, trace.inside(trace.new_block()) as block:
        try:
            with contextlib.suppress(*[ConversionError] * trace.is_detached):  # An export has no other way.
                _Call(trace, op, tensors, attributes).result()
            if transaction.before or any(each.op.calls_python for each in block.walk()):
                return False
            tape_of(trace).late_reads.note_custom_op(op, trace.here())
            result, operation = op.as_composite(tensors, attributes)._read(), block.ops[-1]
            if result.requires_grad:
                alone = Block(dict.fromkeys(operation.inputs), [operation], operation.results)
                partial.gradient_program(Program(alone.copy({})), [True])
        except (Exception, Unreachable):
            return False
    return True


def _own(trace: Trace, operand: Any, is_detached: bool = False) -> Any:
    """As `own_copy` does eagerly."""
    if type(operand) is list and not trace.is_outside(operand):
        return new([_own(trace, each, is_detached) for each in operand])
    if isinstance(operand := trace.adopt(operand), np.ndarray):
        return noting_birth(operand.copy)
    if (value := value_in(operand)) is None or (type_ := ValueType.of(operand)) is None:
        return operand
    return type_.traced(ops.detach(value) if is_detached and value.requires_grad else value)


class _Call:
    def __init__(self, trace: Trace, op: Definition, operands: Sequence[Any], attributes: dict[str, Any]) -> None:
        self.trace, self.op = trace, op
        self.attributes = {name: trace.adopt(each) for name, each in attributes.items()}
        self.operands = [_own(trace, each) for each in operands]
        values = map(value_in, self.operands)
        is_recorded = grad_enabled.get()
        self.tracked = [each if is_recorded and each is not None and each.requires_grad else None for each in values]
        self.inputs = [each for each in self.tracked if each is not None]

    def result(self) -> Any:
        trace, op, has_vjp = self.trace, self.op, len(self.op.functions) > 1
        has_vjp = has_vjp or (op.jvp_rule is not None and cuts.is_marking())
        is_foreign = op.returns is not None or trace.guards.is_noted(_FOREIGN_FORWARD, op.types)
        # What is in a list is no operand, so it stays on the tape, where it is found below.
        given = [_own(trace, each, (has_vjp or is_foreign) and type(each) is not list) for each in self.operands]
        if is_foreign:
            self._require_python()
            result = foreign_calls.forward(trace, op, given, self.attributes)
        else:
            with self._or_else_in_python(_FOREIGN_FORWARD):
                result = branches.on_each_path(self._finished, call(op.functions[0])(*given, **self.attributes))
        if has_vjp:
            return branches.on_each_path(self._with_vjp, result)
        return self._without_vjp(result) if is_foreign and self.inputs else result

    def _require_python(self, cause: Exception | None = None) -> None:
        if self.trace.is_detached:
            raise ConversionError(
                f"The custom op `{self.op.name}` calls Python, which an exported model cannot do.",
                why=getattr(cause, "problem", str(cause or "")),
                fix="Write it with tensor or array functions, or move it out of the model.",
            ) from cause

    @contextlib.contextmanager
    def _or_else_in_python(self, fact: str) -> Iterator[None]:
        """An error that is the function's own will be raised there too."""
        try:
            yield
        except Exception as error:
            self._require_python(error)
            raise self.trace.guards.note(fact, self.op.types) from None

    def _finished(self, result: Any) -> Any:
        require_one(self.op.name, usable(result))
        if (type_ := ValueType.of(result)) is None:
            raise ConversionError(f"It returns a {type(result).__name__}.")
        if type_.kind is Tensor or (dtype := tensor_dtype(self.operands, type_.dtype)) is None:
            return _own(self.trace, result)
        return call(to_tensor)(result, dtype)

    def _without_vjp(self, result: Any) -> Any:
        what, type_, value = (
            f"the custom op `{self.op.name}`, which runs in Python",
            ValueType.of(result),
            value_in(result),
        )
        assert type_ is not None and value is not None
        fix = f"Give it a derivative with `@{self.op.name}.vjp`, or detach its operands."
        if not cuts.is_marking() and types.is_differentiable(value.type):
            raise cuts.refusal(what, fix)
        return type_.traced(*cuts.without_derivative([value], self.inputs, what, fix))

    def _with_vjp(self, result: Any) -> Any:
        type_, value = ValueType.of(result), value_in(result)
        assert type_ is not None
        if dtype_kind(type_.dtype) not in "fc" or (value is None and not self.inputs):
            return result
        raw = self.trace.as_var(EagerValue(type_.stored(result)) if value is None else value)
        what = f"something that the custom op `{self.op.name}` reads besides its operands"
        fix = "Pass that as an operand, and return its gradient from the VJP; or detach it."
        if raw.requires_grad and grad_enabled.get() and not cuts.is_marking():
            raise cuts.refusal(what, fix)
        out = self._attached(type_, ops.detach(raw)) if self.inputs else ops.detach(raw)
        return type_.traced(*cuts.without_derivative([out], [raw], what, fix))

    def _attached(self, type_: ValueType, out: Value) -> Value:
        """`out`, with the VJP for its gradient. That is traced now, into a block that each sweep copies."""
        trace, op, open_vjps = self.trace, self.op, tape_of(self.trace).late_reads.open_vjps
        if open_vjps.count(op) == _MOST_ORDERS:
            message = f"a program has the derivatives of `{op.name}` only up to order {_MOST_ORDERS}"
            return raising_gradient(trace, out, self.inputs, message)
        jvp = self._traced_jvp(type_, out, op.jvp_rule) if op.jvp_rule and cuts.is_marking() else None
        if len(op.functions) == 1:
            return raising_gradient(trace, out, self.inputs, f"the custom op `{op.name}` has a JVP, but no VJP", jvp)
        (grad,) = gradient_params(block := trace.new_block(), [out])
        is_foreign = trace.guards.is_noted(_FOREIGN_VJP, op.types)

        def backward() -> None:
            result = type_.traced(self._attached(type_, out) if "out" in op.asked else out)
            operands, needs = [_own(trace, each) for each in self.operands], [each is not None for each in self.tracked]
            arguments = op.vjp_arguments(operands, self.attributes, result, needs)
            if is_foreign:
                return trace.finish(foreign_calls.backward(trace, op, type_.traced(grad), arguments, self.tracked))
            with self._or_else_in_python(_FOREIGN_VJP):
                returned = call(op.functions[1])(type_.traced(grad), **arguments)
                trace.finish([each._read() for each in branches.on_each_path(self._gradients, returned)])

        open_vjps.append(op)
        try:
            input_types = [(each.sizes, each.dtype) for each in self.inputs]
            traced, written = trace_backward(trace, f"{op.name}.vjp", block, backward, input_types, op.functions[1])
        finally:
            open_vjps.pop()
        if not is_foreign and not all(isinstance(each, Staleness) for each in written):
            self._require_python()
            raise trace.guards.note(_FOREIGN_VJP, op.types)
        return attach(trace, block, self.inputs, [out], None if is_foreign else traced, jvp)[0]

    def _traced_jvp(self, type_: ValueType, out: Value, rule: Callable[..., Any]) -> Block:
        """A block from the tangents of the inputs to that of the result."""
        trace, op, open_vjps = self.trace, self.op, tape_of(self.trace).late_reads.open_vjps
        given = iter(gradient_params(block := trace.new_block(), self.inputs))
        asked, is_foreign = list(signature_of(rule).parameters)[1:], trace.guards.is_noted(_FOREIGN_JVP, op.types)

        def tangent_of(operand: Any, tracked: Value | None) -> object:
            if (own := ValueType.of(operand)) is None or dtype_kind(own.dtype) not in "fc":
                return None
            value = trace.as_var(EagerValue(own.stored(operand))) if (read := value_in(operand)) is None else read
            return own.traced(ops.zeros_like(value) if tracked is None else next(given))

        def forward() -> None:
            tangents = new([*map(tangent_of, self.operands, self.tracked)])
            first = tangents[0] if len(tangents) == 1 else tangents
            result = type_.traced(self._attached(type_, out) if "out" in asked else out)
            arguments = op.vjp_arguments(
                [_own(trace, each) for each in self.operands], self.attributes, result, (), asked
            )
            if is_foreign:
                return trace.finish(foreign_calls.backward(trace, op, first, arguments, [out], rule)[:1])
            with self._or_else_in_python(_FOREIGN_JVP):
                as_result = functools.partial(self._gradient, type_.kind is Tensor, out)
                trace.finish([branches.on_each_path(as_result, call(rule)(first, **arguments))[0]._read()])

        open_vjps.append(op)
        try:
            written = trace_backward(trace, f"{op.name}.jvp", block, forward, [(out.sizes, out.dtype)], rule)[1]
        finally:
            open_vjps.pop()
        if not is_foreign and not all(isinstance(each, Staleness) for each in written):
            self._require_python()
            raise trace.guards.note(_FOREIGN_JVP, op.types)
        del block.yields[1:]
        return block

    def _gradients(self, returned: object) -> tuple[Box, ...]:
        """Each with its flag, in boxes, so that the paths through the VJP merge."""
        parts: list[Box] = []
        for grad, operand, value in zip(
            self.op.per_operand(returned, len(self.tracked)), self.operands, self.tracked, strict=True
        ):
            if value is not None:
                parts += branches.on_each_path(
                    functools.partial(self._gradient, isinstance(operand, Tensor), value), grad
                )
        return tuple(parts)

    def _gradient(self, is_tensor: bool, operand: Value, grad: object) -> tuple[Box, ...]:
        sizes, dtype = operand.sizes, operand.dtype
        found = None if grad is None else self.trace.as_var(self.op.gradient(usable(grad), sizes, dtype))
        return tuple(map((Tensor if is_tensor else NDArray)._of, flagged(found, sizes, dtype)))
