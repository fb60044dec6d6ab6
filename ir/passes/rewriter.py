"""One forward sweep that folds constants, applies local rules and shares common subexpressions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import dims, ops
from ..builder import Builder
from ..dispatch import Attributes, Op, Value
from ..program import IF, Block, Loop, Operation, Var
from ..types import ListType, TensorType, Type, innermost

# A rule sees an op whose operands are already simplified. It builds and returns a replacement, or None.
Rule: TypeAlias = Callable[["Rewriter", Operation], "Value | None"]


class Rewriter(Builder):
    """Ops that a rule builds pass through the rules in their turn."""

    def __init__(self, root: Block, rules: dict[Op, list[Rule]]) -> None:
        super().__init__(root)
        self.rules = rules
        self.renames: dict[Var, Var] = {}
        self.producers: dict[Value, Operation] = {}
        self.available: dict[Hashable, Operation] = {}
        self._size_sources: dict[tuple[Value, dims.Symbol], Value] = {}

    def run(self) -> None:
        with self.active():
            self._rewrite_block(self.block)

    def produced_by(self, value: Value, *kinds: Op) -> Operation | None:
        operation = self.producers.get(value)
        return operation if operation is not None and operation.op in kinds else None

    def constant(self, value: Value) -> float | None:
        """The number that every element of `value` is known to equal, or None."""
        filled = self.produced_by(value, ops.fill_constant)
        if filled is None:
            return None
        with np.errstate(over="ignore"):
            number: float = np.array(filled.attributes["value"]).astype(value.dtype).item()
        return number

    def size_source(self, value: Value, size: dims.Symbol) -> Value:
        """The earliest operand, up the chain that made `value`, that has this size or is it."""
        visited = []
        while (value, size) not in self._size_sources and (producer := self.producers.get(value)) is not None:
            operands = (each for each in producer.inputs if isinstance(each.type, TensorType))
            earlier = next((each for each in operands if size in (each.tensor_type.value, *each.shape)), None)
            if earlier is None:
                break
            visited.append((value, size))
            value = earlier
            if not value.shape:
                break
        value = self._size_sources.get((value, size), value)
        self._size_sources.update(dict.fromkeys(visited, value))
        return value

    def append(self, operation: Operation) -> list[Var]:
        replacement = self._replacement(operation)
        if replacement is not None:
            return replacement
        key = _key(operation)
        if key is not None:
            earlier = self.available.setdefault(key, operation)
            if earlier is not operation and _knows_as_much(earlier, operation):
                return earlier.results
        self.producers.update(dict.fromkeys(operation.results, operation))
        return super().append(operation)

    def _rewrite_block(self, block: Block) -> None:
        operations, block.ops, known = block.ops, [], len(self.available)
        with self.inside(block):
            self._rewrite_ops(operations)
        block.yields = [self.renames.get(var, var) for var in block.yields]
        while len(self.available) > known:
            self.available.popitem()

    def _rewrite_ops(self, operations: Sequence[Operation]) -> None:
        for operation in operations:
            operation.inputs = [self.renames.get(var, var) for var in operation.inputs]
            self.role, self.location = operation.role, operation.location
            results = self._rewrite_control(operation) if operation.executed_blocks else self.append(operation)
            self.renames.update(
                (old, new) for old, new in zip(operation.results, results, strict=True) if old is not new
            )

    def _rewrite_control(self, operation: Operation) -> list[Var]:
        condition = self.constant(operation.inputs[0])
        if operation.op is IF and condition is not None:
            taken = operation.blocks[0 if condition else 1]
            if all(map(_same_static_axes, taken.yields, operation.results)):
                self._rewrite_ops(taken.ops)
                return [self.renames.get(var, var) for var in taken.yields]
        for block in operation.blocks:
            self._rewrite_block(block)
        self.role, self.location = operation.role, operation.location
        self.block.ops.append(operation)
        return self._loop_results(Loop(operation)) if operation.op.loops else self._branch_results(operation)

    def _branch_results(self, operation: Operation) -> list[Var]:
        results, seen = [], dict[tuple[Var, Var], Var]()
        for result, a, b in zip(operation.results, *(arm.yields for arm in operation.blocks), strict=True):
            flags = (self.constant(a), self.constant(b)) if result.type == operation.inputs[0].type else None
            if flags == (True, False):
                results.append(operation.inputs[0])
            elif flags in ((True, True), (False, False)):
                results.append(self.as_var(ops.scalar(flags == (True, True), result.dtype)))
            else:
                results.append(a if a is b and _same_static_axes(a, result) else seen.setdefault((a, b), result))
        return results

    def _loop_results(self, loop: Loop) -> list[Var]:
        """State that the body never changes is read from outside instead, and a value is collected only once."""
        unchanged = {
            param: initial
            for param, initial, yielded in zip(loop.params, loop.initial, loop.next, strict=True)
            if yielded in (param, initial) and _same_static_axes(initial, param)
        }
        if unchanged:
            loop.body.rename(unchanged)
        first: dict[tuple[Var, Type], Var] = {}
        lists = [first.setdefault((var, each.type), each) for var, each in zip(loop.collected, loop.lists, strict=True)]
        return [*map(unchanged.get, loop.params, loop.final), *lists]

    def _replacement(self, operation: Operation) -> list[Var] | None:
        if len(operation.results) != 1:
            return None
        for rule in (_fold_constants, *self.rules.get(operation.op, ())):
            value = rule(self, operation)
            if value is not None and _same_static_axes(value, operation.result):
                return [self.as_var(value)]
        return None


def _same_static_axes(new: Value, old: Value) -> bool:
    """Readers keep the types that they were given, so an unknown size must not turn into a number under them."""
    if isinstance(old.type, ListType):
        return True
    return all(isinstance(a, int) == isinstance(b, int) for a, b in zip(new.shape, old.shape, strict=True))


def _fold_constants(rewriter: Rewriter, operation: Operation) -> Value | None:
    result = operation.result
    if not isinstance(operation.op, ops.Elementwise) or not dims.is_static(result.shape) or operation.checked:
        return None
    numbers = [rewriter.constant(var) for var in operation.inputs]
    if None in numbers or ops.is_complex(result):
        return None
    assert operation.op.kernel is not None
    arrays = [np.array(number, var.dtype) for number, var in zip(numbers, operation.inputs, strict=True)]
    with np.errstate(all="ignore"):
        number = operation.op.kernel(np, *arrays, **operation.attributes).item()
    return ops.full(result.sizes, number, result.dtype)


def _knows_as_much(earlier: Operation, later: Operation) -> bool:
    """An operand may have become a constant after the earlier one's sizes were inferred."""
    shapes = (
        (innermost(a.type).shape, innermost(b.type).shape) for a, b in zip(earlier.results, later.results, strict=True)
    )
    return all(x == y for first, second in shapes for x, y in zip(first, second, strict=True) if isinstance(y, int))


def _key(operation: Operation) -> Hashable | None:
    """What two ops share if they compute the same thing."""
    if operation.op.volatile or operation.op in (ops.list_new, ops.undefined):
        return None
    return operation.op, tuple(operation.inputs), _attribute_key(operation.attributes)


def _attribute_key(attributes: Attributes) -> Hashable:
    def key(value: Any) -> Hashable:
        if isinstance(value, np.ndarray):
            return id(value)
        return repr(value) if isinstance(value, float) else value  # 0.0 and -0.0 are equal, but not the same.

    return tuple((name, key(value)) for name, value in sorted(attributes.items()))


def keeps_type(value: Value, operation: Operation) -> bool:
    """Whether `value` can stand for the op's result without changing a shape or skipping a check."""
    return not operation.checked and isinstance(value.type, TensorType) and value.type == operation.result.type
