"""The memory plan: where each value dies, so that its buffer is reused or written in place."""

from __future__ import annotations

from collections.abc import Iterable

from dy2static.ir.program import IF, Block, Operation, Var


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
