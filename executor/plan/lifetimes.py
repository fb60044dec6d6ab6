"""The memory plan: where each value dies, so that its buffer is reused or written in place."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from dy2static.ir import ops
from dy2static.ir.program import FUSION_GROUP, IF, WHILE, Block, Operation, Var

# The results of these are in memory of their own, and they keep no hold on their operands'.
_ALLOCATING = (ops.take, ops.concat_op, ops.matmul, ops.dim)


class Lifetimes:
    """A block owns the values it defines, and those that an `if` hands it by being their last reader.

    `dying[operation]` are the owned values that nothing after the op reads, its own results
    included. `unused[block]` are those that the block owns on entry but never reads.
    """

    def __init__(self, root: Block) -> None:
        self.dying: dict[Operation, list[Var]] = {}
        self.unused: dict[Block, list[Var]] = {}
        self.owned: dict[Block, set[Var]] = {}
        self._plan(root, ())

    def _plan(self, block: Block, handed_over: Iterable[Var]) -> None:
        on_entry = [*block.params, *handed_over]
        owned = self.owned[block] = {*on_entry, *block.producers()}
        live = set(block.yields)
        for operation in reversed(block.ops):
            last_reads = [var for var in dict.fromkeys(operation.reads()) if var in owned and var not in live]
            for nested in operation.blocks:
                self._plan(nested, last_reads if operation.op is IF else ())
            unread = [var for var in operation.results if var not in live]
            self.dying[operation] = unread if operation.op is IF else last_reads + unread
            live.update(last_reads)
        self.unused[block] = [var for var in on_entry if var not in live]


def borrowed_views(lifetimes: Lifetimes) -> set[Var]:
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


def _allocates(operation: Operation) -> bool:
    computes = isinstance(operation.op, (ops.Elementwise, ops.Reduction))
    return (
        operation.op.writes or operation.op in _ALLOCATING or (computes and operation.op is not ops.elementwise.barrier)
    )


def unshared_values(root: Block, lifetimes: Lifetimes) -> set[Var]:
    """The tensors whose memory nothing else can see, for an executor that does not count references."""
    shared: set[Var] = set(root.params)
    moves: list[tuple[Var, Var]] = []

    def hand_over(sources: Sequence[Var], targets: Sequence[Var], movable: Container[Var]) -> None:
        for source, target in zip(sources, targets, strict=True):
            moves.append((source, target))
            if source not in movable or sources.count(source) > 1:
                shared.add(source)

    for operation in root.walk():
        if operation.op is IF:
            for arm in operation.blocks:
                hand_over(arm.yields, operation.results, lifetimes.owned[arm])
        elif operation.op is WHILE:
            body = operation.blocks[0]
            state = len(body.params)
            hand_over(operation.inputs[1:], body.params, set(lifetimes.dying[operation]).difference(body.free_vars()))
            hand_over(body.yields[1 : 1 + state], body.params, lifetimes.owned[body])
            moves += zip(body.params, operation.results, strict=False)
            shared.update(body.yields[1 + state :])
        elif operation.op is FUSION_GROUP:  # Run op by op, it can give a view.
            moves += zip(operation.blocks[0].yields, operation.results, strict=True)
        elif not _allocates(operation):
            shared.update(operation.inputs, operation.results)
    while spread := {target for source, target in moves if source in shared}.difference(shared):
        shared |= spread
    return {var for block in lifetimes.owned for var in lifetimes.owned[block]} - shared
