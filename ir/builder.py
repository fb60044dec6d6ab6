"""The handler that appends ops to a program, and the builders of branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from . import dims, types
from .dispatch import Attributes, Op, Size, Value, as_tuple, default_handler, grad_enabled, handler, setting
from .errors import ConversionError, Span, locate
from .ops.complex import spelling
from .ops.library import library_call
from .ops.sizes import as_index
from .program import FOR, IF, WHILE, Block, Loop, Operation, Role, Var
from .types import ListType, Type

MISUSE = (ValueError, TypeError, IndexError, OverflowError)


class Builder:
    def __init__(self, block: Block, role: Role = Role.FORWARD, location: Span | None = None) -> None:
        self.block, self.role, self.location = block, role, location

    @contextmanager
    def active(self) -> Iterator[Builder]:
        with setting(handler, self), self.inside(self.block):
            yield self

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, was_open = self.block, block.is_open
        self.block, block.is_open = block, True
        try:
            yield block
        finally:
            self.block, block.is_open = outer, was_open

    def here(self) -> Span | None:
        return self.location

    def as_var(self, value: Value) -> Var:
        assert isinstance(value, Var), "an eager value reached a program"
        return value

    def apply(self, op: Op, inputs: Sequence[Value], attributes: Attributes) -> Sequence[Var]:
        operands = [self.as_var(value) for value in inputs]
        if (rule := self._spelling(op, operands, attributes)) is not None:
            return [self.as_var(value) for value in as_tuple(rule(*operands, **attributes))]
        try:
            result_types, checked = infer(op, [var.type for var in operands], attributes)
        except MISUSE as error:
            raise locate(error, op.name, self.here()) from None
        tracked = op.name == "watch" or (
            op.differentiable and grad_enabled.get() and any(var.requires_grad for var in operands)
        )
        results = [Var(type_, tracked and types.is_differentiable(type_)) for type_ in result_types]
        checked = checked or (op is library_call and bool(attributes["callback"].raises))
        return self.append(Operation(op, operands, results, attributes, (), self.here(), self.role, checked))

    def _spelling(self, op: Op, operands: Sequence[Var], attributes: Attributes) -> Callable[..., Any] | None:
        try:
            return spelling(op, operands, attributes)
        except TypeError as error:  # The library may well have a meaning for it, such as NumPy's order.
            raise ConversionError(
                "This use of complex numbers is not supported.",
                why=f"{error}.",
                fix="Take the real part, or the absolute value, first.",
                at=self.here(),
            ) from None

    def append(self, operation: Operation) -> list[Var]:
        for result in operation.results:
            result.scope = self.block
        self.block.ops.append(operation)
        return operation.results

    def append_if(self, condition: Value, then: Block, otherwise: Block) -> list[Var]:
        """Append an `if` whose blocks are complete."""
        results = [
            Var(types.instantiate(types.join(a.type, b.type)), a.requires_grad or b.requires_grad)
            for a, b in zip(then.yields, otherwise.yields, strict=True)
        ]
        blocks = (then, otherwise)
        return self.append(Operation(IF, [self.as_var(condition)], results, {}, blocks, self.here(), self.role))

    def append_while(self, condition: Value, initial: Sequence[Value], body: Block) -> list[Var]:
        return self.append_loop(WHILE, condition, initial, body)

    def append_for(self, count: Size, initial: Sequence[Value], body: Block) -> list[Var]:
        return self.append_loop(FOR, as_index(count), initial, body)

    def append_loop(self, op: Op, control: Value, initial: Sequence[Value], body: Block) -> list[Var]:
        """Append a loop whose block is complete. Sizes that the loop changes get new symbols."""
        operands = [self.as_var(value) for value in (control, *initial)]
        operation = Operation(op, operands, [], {}, (body,), self.here(), self.role)
        loop, outside = Loop(operation), outer_view(operation)
        operation.results = [Var(types.instantiate(outside(param.type)), param.requires_grad) for param in loop.params]
        operation.results += [Var(ListType(outside(var.type)), var.requires_grad) for var in loop.collected]
        return self.append(operation)

    def finish(self, values: Sequence[Value]) -> None:
        self.block.yields = [self.as_var(value) for value in values]


def outer_view(operation: Operation) -> Callable[[Type], Type]:
    """A function that replaces by `ANY` the symbols that mean nothing outside `operation`."""
    known = {dim for var in operation.reads() for dim in types.innermost(var.type).shape}
    return lambda type_: types.map_symbols(type_, lambda symbol: symbol if symbol in known else dims.ANY)


def infer(op: Op, operand_types: Sequence[Type], attributes: Attributes) -> tuple[Sequence[Type], bool]:
    """The result types, and whether the op may yet fail when it runs."""
    if op.infer is not None:
        with dims.recording_requirements() as requirements:
            return as_tuple(op.infer(*operand_types, **attributes)), bool(requirements)
    assert op.rule is not None
    scratch = Block(map(Var, operand_types))
    with Builder(scratch).active():
        results = as_tuple(op.rule(*scratch.params, **attributes))
    return [result.type for result in results], any(operation.has_effects() for operation in scratch.ops)


def current_builder() -> Builder:
    builder = handler.get()
    assert isinstance(builder, Builder), "control flow ops exist only in programs"
    return builder


def cond(
    condition: Value | bool, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> Sequence[Value]:
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    if handler.get() is default_handler:
        return then() if condition.array else otherwise()  # type: ignore[attr-defined]
    builder, blocks = current_builder(), (Block(), Block())
    for block, arm in zip(blocks, (then, otherwise), strict=True):
        with builder.inside(block):
            builder.finish(arm())
    return builder.append_if(condition, *blocks)


def for_loop(
    count: Size,
    initial: Sequence[Value],
    step: Callable[[Value, Sequence[Value]], Sequence[Value]],
    state_types: Sequence[Type] | None = None,
) -> Sequence[Value]:
    """Run `state = step(index, state)`, `count` times. The state keeps its shapes unless `state_types` says more."""
    if handler.get() is default_handler:
        for number in range(count if isinstance(count, int) else int(count.array)):  # type: ignore[attr-defined]
            initial = step(as_index(number), initial)
        return initial
    builder, body = current_builder(), Block()
    index = body.add_param(types.INDEX)
    for type_ in state_types or [types.map_symbols(value.type, lambda symbol: symbol) for value in initial]:
        body.add_param(types.instantiate(type_), grad_enabled.get() and types.is_differentiable(type_))
    with builder.inside(body):
        builder.finish(step(index, body.params[1:]))
    return builder.append_for(count, initial, body)
