"""The buffer plan: where each value dies, who holds a reference to its buffer, and which writes are in place."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from dy2static.ir import ops
from dy2static.ir.dispatch import Op
from dy2static.ir.ops.elementwise import barrier
from dy2static.ir.program import FUSION_GROUP, IF, Block, Loop, Operation, Var
from dy2static.ir.types import is_scalar

Point: TypeAlias = Operation | Block
# Given an op and its dying operands, the one whose buffer each result may take.
Reusable: TypeAlias = Callable[[Operation, Collection[Var]], Mapping[Var, Var]]


class Lifetimes:
    """A block owns the values it defines, and those that an `if` hands it by being their last reader.

    `dying[operation]` are the owned values that nothing after the op reads, its own results
    included. `unused[block]` are those that the block owns on entry but never reads.
    """

    def __init__(self, root: Block) -> None:
        self.dying: dict[Operation, list[Var]] = {}
        self.unused: dict[Block, list[Var]] = {}
        self.owned: dict[Block, set[Var]] = {}
        self._analyse(root, ())

    def _analyse(self, block: Block, handed_over: Iterable[Var]) -> None:
        on_entry = [*block.params, *handed_over]
        owned = self.owned[block] = {*on_entry, *block.producers()}
        live = set(block.yields)
        for operation in reversed(block.ops):
            last_reads = [var for var in dict.fromkeys(operation.reads()) if var in owned and var not in live]
            for nested in operation.blocks:
                self._analyse(nested, last_reads if operation.op is IF else ())
            unread = [var for var in operation.results if var not in live]
            self.dying[operation] = unread if operation.op is IF else last_reads + unread
            live.update(last_reads)
        self.unused[block] = [var for var in on_entry if var not in live]


def _borrowed_views(lifetimes: Lifetimes) -> set[Var]:
    """The views that need not keep their tensor alive, since it outlasts them anyway."""
    borrowed: set[Var] = set()
    for block, owned in lifetimes.owned.items():
        last_read = {var: position for position, operation in enumerate(block.ops) for var in operation.reads()}
        last_read |= dict.fromkeys(block.yields, len(block.ops))
        handed_over = {var for operation in block.ops if operation.op is IF for var in operation.reads()}
        lenders: dict[Var, Var] = {}
        for operation in block.ops:
            if not operation.op.view or not (view := operation.result).shape or view in handed_over:
                continue
            lender = lenders.get(operation.inputs[0], operation.inputs[0])
            if last_read.get(view, len(block.ops)) < (last_read[lender] if lender in owned else len(block.ops)):
                lenders[view] = lender
        borrowed.update(lenders)
    return borrowed


def _allocates(op: Op) -> bool:
    """Whether its results are in memory of their own, and it keeps no hold on its operands'."""
    return op is not barrier and (op.computes or op.writes or op in (ops.take, ops.concat_op, ops.dim))


class Use(enum.Enum):
    BORROW = enum.auto()  # Takes no reference. So is every use that is not a `Transfer`, and every use of a scalar.
    MOVE = enum.auto()  # Takes the source's own reference.
    SHARE = enum.auto()  # Takes a new one.


class Transfer(NamedTuple):
    """A use after which `target` refers to the buffer of `source`. With no target, a list or the caller does."""

    position: int  # Of the source, among the op's operands or the block's yields.
    source: Var
    target: Var | None
    use: Use


class BufferPlan(Lifetimes):
    """Every reference count that a program changes, for any device.

    `slots` numbers the places that hold the references to tensors and lists. A move hands on its slot where it
    can, and then costs nothing.

    `transfers` are those from an op's operands, and from a block's yields. Into a loop and out of a block they
    are parallel: all the sources are read, in order, before any target is set.

    `releases` are the references that are dropped after an op, and on entry to a block. `reuses` has the dying
    operand whose buffer a result takes, if that turns out to have no other holder.

    The writes that are `in_place` are known to hold the only reference. For the others, `checked` has the values
    that are copied unless they do: the write's own result, or the parameter of a loop, before the loop begins.
    """

    def __init__(self, root: Block, reusable: Reusable = lambda operation, dying: {}) -> None:
        super().__init__(root)
        self._reusable, self._borrowed = reusable, _borrowed_views(self)
        self.slots: dict[Var, int] = {}
        self.slot_count = 0
        self.transfers: dict[Point, list[Transfer]] = {}
        self.releases: dict[Point, list[Var]] = {}
        self.reuses: dict[Var, Var] = {}
        self._place(root.params)
        self._plan_block(root, ())
        operations = list(root.walk())
        shared = self._possibly_shared(root, operations)
        writes = {each: self.transfers[each][0] for each in operations if each.op.writes}
        self.in_place = {each for each, x in writes.items() if x.use is Use.MOVE and x.source not in shared}
        self.checked = {each.result for each in writes if each not in self.in_place}
        for operation in reversed(operations):  # Inner loops first.
            if operation.op.loops and self.checked:
                self._hoist_checks(Loop(operation))

    def is_free(self, transfer: Transfer) -> bool:
        """Whether it leaves every slot and every count as it is."""
        _, source, target, use = transfer
        return use is Use.BORROW or (use is Use.MOVE and self._in_one_slot(source, target))

    def _in_one_slot(self, source: Var, target: Var | None) -> bool:
        return target in self.slots and self.slots[target] == self.slots[source]

    def _place(self, variables: Iterable[Var]) -> None:
        for var in variables:
            if var not in self.slots and not is_scalar(var.type):
                self.slots[var] = self.slot_count
                self.slot_count += 1

    def _holders(self, variables: Iterable[Var]) -> list[Var]:
        return [var for var in variables if not is_scalar(var.type) and var not in self._borrowed]

    def _plan_block(self, block: Block, targets: Sequence[Var | None]) -> None:
        self.releases[block] = self._holders(self.unused[block])
        for operation in block.ops:
            dying = self._holders(self.dying[operation])
            self._plan_operation(operation, dying)
            self._place(operation.results)
            moved = {each.source for each in self.transfers.setdefault(operation, []) if each.use is Use.MOVE}
            self.releases[operation] = [var for var in dying if var not in moved]
        uses = [(i, var, targets[i] if i < len(targets) else None) for i, var in enumerate(block.yields)]
        self.transfers[block] = self._transfers(uses, self.owned[block])

    def _plan_operation(self, operation: Operation, dying: Collection[Var]) -> None:
        op = operation.op
        if op is IF:
            for arm in operation.blocks:
                self._plan_block(arm, operation.results)
        elif op.loops:
            loop = Loop(operation)
            state = zip(range(1, len(operation.inputs)), loop.initial, loop.params, strict=True)
            self.transfers[operation] = self._transfers(list(state), set(dying).difference(loop.body.free_vars()))
            self._plan_block(loop.body, [*[None] * (loop.condition is not None), *loop.params])
            finals = zip(loop.params, loop.final, strict=True)
            self.slots |= {final: self.slots[param] for param, final in finals if param in self.slots}
        elif op.writes or (op.view and operation.result.shape) or (op.moves_items and op is not ops.list_get):
            x, *others = operation.inputs
            self.transfers[operation] = self._transfers([(0, x, operation.result)], set(dying).difference(others))
            if op is ops.list_set:
                self.transfers[operation] += self._transfers([(2, others[1], None)], dying)
        else:
            self.reuses.update(self._reusable(operation, dying))

    def _transfers(self, uses: Sequence[tuple[int, Var, Var | None]], movable: Collection[Var]) -> list[Transfer]:
        """Of the uses of a `movable` value one moves it, after the others. If it can, that one stays in its slot."""
        candidates = [(i, var, target) for i, var, target in uses if var in movable and var in self.slots]
        moves = {var: i for i, var, _ in candidates}
        moves |= {var: i for i, var, target in candidates if self._in_one_slot(var, target)}
        transfers = []
        for i, source, target in sorted(uses, key=lambda each: moves.get(each[1]) == each[0]):
            is_borrowed = is_scalar(source.type) or target in self._borrowed
            use = Use.BORROW if is_borrowed else Use.MOVE if moves.get(source) == i else Use.SHARE
            if target is not None:
                if use is not Use.SHARE and source in self.slots:
                    self.slots.setdefault(target, self.slots[source])
                self._place([target])
            transfers.append(Transfer(i, source, target, use))
        return transfers

    def _possibly_shared(self, root: Block, operations: Sequence[Operation]) -> set[Var]:
        """The values whose memory something else may see."""
        shared, flows = set(root.params), list[tuple[Var, Var]]()
        for operation in operations:
            if operation.op is FUSION_GROUP:  # Run op by op, it can give a view.
                flows += zip(operation.blocks[0].yields, operation.results, strict=True)
            elif operation.blocks:
                points: list[Point] = [operation, *operation.blocks]
                edges = [each for point in points for each in self.transfers[point]]
                shared.update(each.source for each in edges if each.use is Use.SHARE)
                flows += [(each.source, each.target) for each in edges if each.target is not None]
                if operation.op.loops:
                    flows += zip(Loop(operation).params, operation.results, strict=False)
            elif not _allocates(operation.op):
                shared.update(operation.inputs, operation.results)
        while spread := {target for source, target in flows if source in shared}.difference(shared):
            shared |= spread
        return shared

    def _within(self, loop: Loop) -> tuple[set[Var], set[int]]:
        """The values that the loop's steps check, and the slots that they share, replace or drop."""
        operations = list(loop.body.walk())
        blocks = [loop.body, *(block for each in operations for block in each.blocks)]
        defined = [*(var for each in operations for var in each.results), *(v for b in blocks[1:] for v in b.params)]
        changed: list[Var | None] = []
        for point in list[Point]([*operations, *blocks]):
            changed += self.releases.get(point, ())
            for transfer in self.transfers.get(point, ()):
                changed += () if self.is_free(transfer) else (transfer.source, transfer.target)
        return self.checked.intersection(defined), {self.slots[var] for var in changed if var is not None}

    def keeps_buffers(self, loop: Loop) -> bool:
        """Whether all that it carries stays where it is when the first step begins."""
        checked, unsteady = self._within(loop)
        return unsteady.union(self.slots[var] for var in checked).isdisjoint(self.slots[var] for var in loop.params)

    def _hoist_checks(self, loop: Loop) -> None:
        """A reference that is unique before a loop stays so, if the loop never shares, replaces or drops it."""
        checked, unsteady = self._within(loop)
        for param in loop.params:
            hoisted = {var for var in checked if self.slots[var] == self.slots.get(param)}
            if hoisted and self.slots[param] not in unsteady:
                self.checked -= hoisted
                self.checked.add(param)
