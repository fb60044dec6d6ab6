"""Keeping what `load` gives a value. It is a view of the caller's memory, and is copied if it outlasts a store."""

from __future__ import annotations

from dy2static.ir import ops, passes
from dy2static.ir.ops.elementwise import barrier
from dy2static.ir.program import IF, Block, Operation, Program, Var

from .strides import copy


def lent_arrays(root: Block, only_strided: bool = False) -> set[int]:
    """The positions of the parameters that must reach the program as they are, and not as copies."""
    lent = [each for each in root.ops if each.op is ops.lend]
    return {
        root.params.index(each.inputs[0]) for each in lent if each.attributes["stored"] is not None or not only_strided
    }


def isolate_loads(program: Program) -> None:
    """No pass that moves a read may follow, but for fusion."""
    if not any(each.op in (ops.load, ops.load_copy) for each in program.body.walk()):
        return
    views = _Views()
    views.visit(program.body, set())
    for block in program.blocks:
        operations, block.ops = block.ops, []
        for operation in operations:
            block.ops.append(operation)
            if operation in views.copied:
                copied, operation.results = operation.results, [operation.result.twin()]
                block.ops.append(Operation(copy, operation.results, copied, {}, (), operation.location, operation.role))
    passes.remove_dead_code(program.body)


class _Views:
    def __init__(self) -> None:
        self.producers: dict[Var, Operation] = {}  # Of each load, and of each view of a load.
        self.arrays: dict[Var, Var] = {}
        self.copied: set[Operation] = set()

    def visit(self, block: Block, fresh: set[Var]) -> set[Var]:
        """`fresh` are the values that still equal their array's elements. Returns those that do at the end."""
        for operation in block.ops:
            op = operation.op
            if op is not IF:
                fresh = self._surviving(fresh, operation)
            source = self.producers.get(operation.inputs[0]) if operation.inputs else None
            if op is ops.slice_op and source and source.op is ops.load_copy and source.result in fresh:
                operation.op, operation.inputs[0] = ops.load_copy, source.inputs[0]
                operation.attributes = operation.attributes | source.attributes
                continue
            keeps_operands = op.loops or op.moves_items or op.calls_python
            for var in operation.inputs if op is not ops.dim else ():
                if keeps_operands or var not in fresh:
                    self._copy(var)
            if operation.blocks:
                fresh = fresh.intersection(*(self.visit(nested, set(fresh)) for nested in operation.blocks))
            elif op in (ops.load, ops.load_copy) or (_passes_on(operation) and self._is_view(operation.inputs[0])):
                first, result = operation.inputs[0], operation.result
                self.producers[result], self.arrays[result] = operation, self.arrays.get(first, first)
                fresh.add(result)
        for var in block.yields:
            self._copy(var)
        return fresh

    def _surviving(self, fresh: set[Var], operation: Operation) -> set[Var]:
        for each in Block((), [operation]).walk() if fresh else ():
            if each.op is ops.fence:
                return set()
            if each.op.stores:
                fresh = {var for var in fresh if self.arrays[var] is not each.inputs[0]}
        return fresh

    def _is_view(self, var: Var) -> bool:
        while (
            (producer := self.producers.get(var)) and producer not in self.copied and producer.op is not ops.load_copy
        ):
            if producer.op is ops.load:
                return True
            var = producer.inputs[0]
        return False

    def _copy(self, var: Var) -> None:
        if self._is_view(var):
            while self.producers[var].op is ops.broadcast_op:
                var = self.producers[var].inputs[0]
            self.copied.add(self.producers[var])


def _passes_on(operation: Operation) -> bool:
    """Whether its result may be in its first operand's memory."""
    return operation.op.view or operation.op.marker or operation.op in (barrier, ops.layout.as_size)
