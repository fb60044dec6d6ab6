"""Which values are computed from which, through branches, loops and lists."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from dy2static.ir import ops
from dy2static.ir.graphs import reachable
from dy2static.ir.program import Block, Operation, Step, Var


class _Use(NamedTuple):
    result: Var
    is_move: bool  # Whether the result is the same tensor, or a list that holds it.
    steps: frozenset[Step]  # The use happens only in a run that takes all of these.


class DataFlow:
    """The def-use graph of the variables for which `carries` holds. It is broken at `detach` and `watch`."""

    def __init__(self, blocks: Sequence[Block], carries: Callable[[Var], bool]) -> None:
        self._carries = carries
        self._uses: dict[Var, list[_Use]] = {}
        # What a variable may be the same tensor as, with the step that the run then did not take.
        self._moved_from: dict[Var, list[tuple[Var, Step | None]]] = {}
        self._loops: dict[Var | Step, frozenset[Operation]] = {}  # Those that it is inside.
        self._loop_params: set[Var] = set()
        for block in blocks:
            self._add(block, frozenset(), frozenset())

    def _move(self, source: Var, result: Var, steps: frozenset[Step], untaken: Step | None = None) -> None:
        if self._carries(source) and self._carries(result):
            self._uses.setdefault(source, []).append(_Use(result, True, steps))
            self._moved_from.setdefault(result, []).append((source, untaken))

    def _add(self, block: Block, steps: frozenset[Step], loops: frozenset[Operation]) -> None:
        self._loops.update(dict.fromkeys([*block.params, *block.producers()], loops))
        for operation in block.ops:
            self._loops.update(dict.fromkeys(operation.blocks, loops))
            if operation.executed_blocks:
                self._add_regions(operation, steps, loops | {operation} if operation.op.loops else loops)
            elif operation.op.moves_items:
                for operand in (operation.inputs[0], *operation.inputs[2:]):
                    self._move(operand, operation.result, steps)
            elif operation.op not in (ops.detach, ops.watch):
                uses = [_Use(result, False, steps) for result in operation.results if self._carries(result)]
                for operand in operation.inputs:
                    self._uses.setdefault(operand, []).extend(uses)

    def _add_regions(self, owner: Operation, steps: frozenset[Step], loops: frozenset[Operation]) -> None:
        self._loops[owner] = loops
        for block in owner.blocks:
            self._add(block, steps | {block}, loops)
            self._loop_params.update(block.params)
        for edge in owner.edges():
            self._move(edge.source, edge.target, steps.union(edge.taken), edge.skipped)

    def derived_from(self, sources: Iterable[Var]) -> set[Var]:
        """These variables, and all that depend on them."""
        return {var for var, _ in self._reached(sources, frozenset())}

    def leading_to(self, results: Iterable[Var]) -> set[Var]:
        """These variables, and all that they depend on."""
        uses = ((use.result, var) for var, uses in self._uses.items() if self._carries(var) for use in uses)
        return reachable(results, uses)

    def dependents(self, result: Var, ignored: Iterable[Var] = ()) -> tuple[set[Var], set[Var]]:
        """For the tensor that `result` holds in the end: the variables that may hold it too, and those made from it.

        For a list, that is any of its tensors. The paths on which it is one of `ignored` do not count.
        """
        reached = self._uses_of_tensor(result, set(ignored), None)
        return {var for var, is_same in reached if is_same}, {var for var, is_same in reached if not is_same}

    def bypassing(self, var: Var) -> set[Var]:
        """The variables that may depend on the tensor that `var` holds, other than through `var`."""
        return {each for each, _ in self._uses_of_tensor(var, set(), var)} if var in self._moved_from else set()

    def _uses_of_tensor(self, result: Var, ignored: set[Var], avoided: Var | None) -> set[tuple[Var, bool]]:
        groups: dict[frozenset[Step], list[Var]] = {}
        for var, untaken in self._definitions(result, ignored).items():
            # A loop that the tensor was not made in may take, in another iteration, what it did not in the last.
            groups.setdefault(frozenset(s for s in untaken if self._loops[s] <= self._loops[var]), []).append(var)
        return {pair for untaken, group in groups.items() for pair in self._reached(group, untaken, avoided)}

    def _definitions(self, result: Var, ignored: set[Var]) -> dict[Var, frozenset[Step]]:
        """The variables whose tensor may end up in `result`, each with the steps that no such run takes."""
        found: dict[Var, frozenset[Step]] = {result: frozenset()}
        pending = [result]
        while pending:
            var = pending.pop()
            for source, step in self._moved_from.get(var, ()):
                untaken = frozenset() if var in self._loop_params else found[var] | ({step} if step else set())
                if source not in ignored and (source not in found or not found[source] <= untaken):
                    found[source] = untaken & found.get(source, untaken)
                    pending.append(source)
        return found

    def _reached(
        self, sources: Iterable[Var], untaken: frozenset[Step], avoided: Var | None = None
    ) -> set[tuple[Var, bool]]:
        """Each variable comes with whether it was reached by moves alone."""
        reached = {(var, True) for var in sources if var is not avoided}
        pending = list(reached)
        while pending:
            var, is_same = pending.pop()
            for use in self._uses.get(var, ()):
                pair = (use.result, is_same and use.is_move)
                if pair not in reached and use.result is not avoided and untaken.isdisjoint(use.steps):
                    reached.add(pair)
                    pending.append(pair)
        return reached
