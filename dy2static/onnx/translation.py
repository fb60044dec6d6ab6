"""From a program to a graph: lowering what ONNX has no op for, then walking the blocks."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from dy2static.ir import ops, passes, prim
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import FUSION_GROUP, IF, Block, Loop, Operation, Program, Var
from dy2static.ir.types import BOOL

from .graph import Graph, Inexpressible, Wire
from .idioms import as_join, unexpanded_operands
from .rules import RULES, lists
from .rules.lists import Held, Listed

_CHECKS = (ops.check, ops.check_index, ops.unfold)


def translate(g: Graph, program: Program, inputs: Sequence[Wire]) -> list[Held]:
    """Append `program` to the graph, and give its outputs."""

    def is_lowered(operation: Operation) -> bool:
        return operation.op not in RULES or not RULES[operation.op].applies(operation, g.opset)

    program = program.clone()
    body = program.body
    body.ops = prim.lower(body.ops, is_lowered)
    passes.optimize(program)
    g.masks_lists = any(operation.op in (ops.list_has, ops.list_clear) for operation in body.walk())
    translator = _Translator(g, body)
    translator.bind(body.params, inputs)
    translator.block(body)
    return [translator.values[var] for var in body.yields]


class _Translator:
    def __init__(self, g: Graph, root: Block) -> None:
        self.g = g
        self.producers = {var: operation for operation in root.walk() for var in operation.results}
        self.values: dict[Var, Held] = {}

    def wires(self, variables: Iterable[Var]) -> list[Wire]:
        return [wire for var in variables for wire in lists.wires_of(self.values[var])]

    def bind(self, variables: Sequence[Var], wires: Sequence[Wire]) -> None:
        remaining = iter(wires)
        for var in variables:
            self._define(var, lists.from_wires(self.g, var.type, remaining))

    def _define(self, var: Var, value: Held) -> None:
        if isinstance(value, Wire) and value.shape is None:
            value.shape = var.shape
        self.values[var] = value

    def block(self, block: Block) -> list[Wire]:
        self._operations(block)
        return self.wires(block.yields)

    def _operations(self, block: Block) -> None:
        for operation in block.ops:
            try:
                self._operation(operation)
            except Inexpressible as error:
                at = operation.location
                name = f"`{at.api}` (the op `{operation.type}`)" if at and at.api else f"The op `{operation.type}`"
                why, fix = error.args
                raise ConversionError(f"{name} cannot be exported to ONNX.", why, fix, at) from None

    def _operation(self, operation: Operation) -> None:
        if operation.op is FUSION_GROUP:
            self.bind(operation.results, self.block(operation.blocks[0]))
        elif operation.op is IF:
            arms = [functools.partial(self.block, arm) for arm in operation.blocks]
            (condition,) = self.wires(operation.inputs)
            self.bind(operation.results, self.g.branch(condition, *arms, checks=_has_checks(operation)))
        elif operation.op.loops:
            self._loop(Loop(operation))
        elif operation.op in RULES:
            operands = [self.values[var] for var in unexpanded_operands(operation, self.producers)]
            results = RULES[operation.op].emit(self.g, operation, *operands, **operation.attributes)
            several = [results] if isinstance(results, (Wire, Listed)) else results
            for var, value in zip(operation.results, several, strict=True):
                self._define(var, value)
        else:
            raise Inexpressible("ONNX has nothing like it.", "Write it with other tensor functions.")

    def _loop(self, loop: Loop) -> None:
        g, operation = self.g, loop.operation
        if join := as_join(loop):
            items, (count,) = self.values[join.items], self.wires([join.length])
            assert isinstance(items, Listed)
            whole = g.op("ConcatFromSequence", lists.first(g, items, count), axis=join.axis, new_axis=int(join.stack))
            self.bind(loop.final, [count, whole, g.wire(g.size(whole, join.axis))][-len(loop.final) :])
            return
        (control,), true = self.wires([loop.control]), g.constant(True, BOOL)
        empty = [wire for var in loop.collected for wire in lists.wires_of(lists.new_list(g, var.type))]

        def step(iteration: Wire, state: Sequence[Wire]) -> list[Wire]:
            self.bind(loop.body.params + loop.lists, state if loop.index is None else [iteration, *state])
            self._operations(loop.body)
            for result, var in zip(loop.lists, loop.collected, strict=True):
                so_far = self.values[result]
                assert isinstance(so_far, Listed)
                self.values[result] = lists.appended(g, so_far, var.type, self.values[var])
            condition = [true] if loop.condition is None else self.wires([loop.condition])
            return condition + self.wires(loop.next + loop.lists)

        # A check before the loop may be what keeps it from running for ever.
        first, trips = (control, None) if loop.index is None else (true, control)
        results = g.loop(g.after_checks(first), self.wires(loop.initial) + empty, step, trips, _has_checks(operation))
        self.bind(operation.results, results)


def _has_checks(operation: Operation) -> bool:
    return any(inner.op in _CHECKS for block in operation.blocks for inner in block.walk())
