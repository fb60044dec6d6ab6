"""Finding the loops whose steps are independent: each touches only its own rows of whatever the loop changes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from dy2static.ir import dims, ops
from dy2static.ir.ops.sizes import Pattern
from dy2static.ir.program import IF, Block, Loop, Operation, Var
from dy2static.ir.types import INT64, TensorType, is_scalar

_STEEPEST = 2**20  # So that no position wraps around within a loop.
_LEAST_WORK = 50_000  # In ops on single elements.
# What an unknown count is taken for, if it is the same throughout the program, and if it is not.
_LONG, _SHORT = 100_000, 50


class Affine(NamedTuple):
    """`offset`, plus the sum of the `terms`, each a variable times a number."""

    offset: int
    terms: frozenset[tuple[Var, int]] = frozenset()

    def plus(self, other: Affine, factor: int = 1) -> Affine:
        terms = dict(self.terms)
        for var, number in other.terms:
            terms[var] = terms.get(var, 0) + factor * number
        return Affine(self.offset + factor * other.offset, frozenset(each for each in terms.items() if each[1]))

    def slope(self, var: Var | None) -> int:
        return next((number for each, number in self.terms if each is var), 0)


class Rows(NamedTuple):
    """What a step touches of a tensor: `span` positions along an axis, from `first` on."""

    tensor: Var
    axis: int
    first: Affine
    span: int


class Independent(NamedTuple):
    carried: list[Rows]
    lent: list[Rows]  # Of the caller's arrays.
    indices: list[Affine]  # If one is ever negative it counts from the end, and two steps may meet.


def independent_loops(root: Block) -> dict[Operation, Independent]:
    """Those that may be long enough for threads."""
    fills = (each for each in root.walk() if each.op is ops.fill_constant and _is_index(each.result))
    constants = {each.result: int(each.attributes["value"]) for each in fills}
    steady = {*root.params, *root.producers()}

    def work(operation: Operation) -> int:
        if not operation.blocks:
            touched = operation.inputs[1:2] if operation.op.writes or operation.op.stores else operation.results
            touched = [*touched, *operation.inputs] if operation.op.computes else touched
            shapes = [var.shape for var in touched if isinstance(var.type, TensorType) and not operation.op.view]
            return max((dims.static_size(each) if dims.is_static(each) else _SHORT for each in shapes), default=1)
        control = operation.inputs[0]
        count = constants.get(control, _LONG if control in steady and _is_index(control) else _SHORT)
        return (count if operation.op.loops else 1) * sum(
            work(each) for block in operation.blocks for each in block.ops
        )

    loops = (Loop(each) for each in root.walk() if each.op.loops)
    counted = (loop for loop in loops if loop.index is not None and not loop.lists)
    long = (loop for loop in counted if work(loop.operation) >= _LEAST_WORK)
    return {loop.operation: found for loop in long if (found := _Analysis(loop, constants).result())}


def _is_index(var: Var) -> bool:
    return is_scalar(var.type) and var.dtype == INT64


def _needs_order(operation: Operation) -> bool:
    op = operation.op
    if op.calls_python or op in (ops.fence, ops.is_due):
        return True
    if op.stores:
        return op is not ops.store or operation.attributes["stored"] is not None
    # It may be waiting for another thread, which in its turn waits for an earlier step.
    is_while = op.loops and Loop(operation).index is None
    return is_while and any(each.op.volatile for each in operation.blocks[0].walk())


class _Analysis:
    def __init__(self, loop: Loop, constants: dict[Var, int]) -> None:
        self.loop, self.constants = loop, constants
        self.operations = list(loop.body.walk())
        self.free = set(loop.body.free_vars())
        self.producers = {var: each for each in self.operations for var in each.results}
        self.affines: dict[Var, Affine | None] = {}
        self.indices: dict[Affine, None] = {}

    def result(self) -> Independent | None:
        if any(map(_needs_order, self.operations)):
            return None
        arrays = dict.fromkeys(each.inputs[0] for each in self.operations if each.op.stores)
        carried, lent = [*map(self._rows, self.loop.params)], [*map(self._rows, arrays)]
        if not all(carried) or not all(lent) or not (carried or lent):
            return None
        return Independent([*filter(None, carried)], [*filter(None, lent)], list(self.indices))

    def _rows(self, tensor: Var) -> Rows | None:
        if not isinstance(tensor.type, TensorType) or not (versions := self._versions(tensor)):
            return None
        readers = [each for each in self.operations if not each.blocks and not versions.isdisjoint(each.inputs)]
        windows = [each for each in readers if each.op not in (ops.dim, ops.load)]
        for each in windows:
            if each.op not in (ops.slice_op, ops.update_slice_op, ops.store) or not versions.isdisjoint(
                each.inputs[1:]
            ):
                return None
        # The steps work on copies of a caller's rows, which must each be one piece of memory.
        axes = range(tensor.rank if tensor in self.loop.params else min(tensor.rank, 1))
        return next(filter(None, (self._along(tensor, axis, windows) for axis in axes)), None)

    def _versions(self, tensor: Var) -> set[Var]:
        """It and the values that writes make of it; or nothing, if they mix with others."""
        loop, versions = self.loop, {tensor}
        flows = list(zip(loop.next, loop.params, strict=True))
        for each in self.operations:
            if each.op in (ops.update_slice_op, ops.load):
                flows.append((each.inputs[0], each.result))
            elif each.op is IF:
                flows += [pair for arm in each.blocks for pair in zip(arm.yields, each.results, strict=True)]
            elif each.op.loops:
                inner = Loop(each)
                flows += zip([*inner.initial, *inner.next], inner.params * 2, strict=True)
                flows += zip([*inner.params, *inner.collected], each.results, strict=True)
        while reached := {target for source, target in flows if source in versions} - versions:
            versions |= reached
        is_apart = all(source in versions for source, target in flows if target in versions)
        return versions if is_apart and versions.intersection(loop.params) <= {tensor} else set()

    def _along(self, tensor: Var, axis: int, windows: list[Operation]) -> Rows | None:
        ends: list[Affine] = []
        for window in windows:
            start, size = _extent(window, axis)
            first = self._affine(start) if isinstance(start, Var) else None
            if first is None or size is None:
                return None
            ends += [first, first.plus(Affine(window.attributes["steps"][axis]), max(size - 1, 0))]
        if len({each.terms for each in ends}) != 1:
            return None
        first = min(ends)
        span = max(ends).offset - first.offset + 1
        return Rows(tensor, axis, first, span) if span <= abs(first.slope(self.loop.index)) else None

    def _affine(self, var: Var) -> Affine | None:
        """In the loop's index and in values from before the loop."""
        if var not in self.affines:
            found = self._derived(var)
            is_tame = found and all(abs(n) <= _STEEPEST for _, n in found.terms) and abs(found.offset) < 2**62
            self.affines[var] = found if is_tame else None
        return self.affines[var]

    def _derived(self, var: Var) -> Affine | None:
        if not _is_index(var):
            return None
        if var in self.constants:
            return Affine(self.constants[var])
        if var in self.free or var is self.loop.index:
            return Affine(0, frozenset([(var, 1)]))
        operation = self.producers.get(var)
        if operation is None or operation.op not in _SUMS:
            return None
        op, zero = operation.op, Affine(0)
        a, b = self._affine(operation.inputs[0]), self._affine(operation.inputs[-1])
        if a and op is ops.check_index:
            self.indices[a] = None
            return a
        if not a or not b:
            return None
        if op is ops.multiply:
            return zero.plus(a, b.offset) if not b.terms else zero.plus(b, a.offset) if not a.terms else None
        return (a if len(operation.inputs) == 2 else zero).plus(b, -1 if op in (ops.subtract, ops.neg) else 1)


_SUMS = (ops.add, ops.subtract, ops.neg, ops.multiply, ops.as_size, ops.check_index)


def _filled(pattern: Pattern, operands: Iterator[Var]) -> list[Var | int]:
    return [next(operands) if each is None else each for each in pattern]


def _extent(window: Operation, axis: int) -> tuple[Var | int, int | None]:
    """Where it starts along the axis, and its size there if that is known."""
    is_read = window.op is ops.slice_op
    start = _filled(window.attributes["starts"], iter(window.inputs[1 if is_read else 2 :]))[axis]
    shape = window.result.shape if is_read else window.inputs[1].shape
    size = shape[axis] if shape else 1
    return start, size if isinstance(size, int) else None
