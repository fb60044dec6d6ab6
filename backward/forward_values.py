"""How gradient ops reach the values of forward time.

Inside a branch or a loop, a value becomes one more result of the forward op (for a loop,
the list of every iteration's), unless computing it again is cheaper.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from dy2static.ir import dims, ops, types
from dy2static.ir.builder import Builder, current_builder, outer_view
from dy2static.ir.dispatch import Size, Value, grad_enabled, setting
from dy2static.ir.passes.rewritten import rewritten_tensors
from dy2static.ir.program import FOR, IF, Block, Loop, Operation, Var
from dy2static.ir.types import ListType, Type, innermost

from .recompute import worth_recomputing

_UNKNOWN_COUNT, _UNKNOWN_SIZE = 16, 2**20  # Guesses: of an inner loop's steps, and of a tensor's elements.


def estimated_bytes(type_: Type, unknown_size: int = _UNKNOWN_SIZE) -> int:
    if isinstance(type_, ListType):
        return _UNKNOWN_COUNT * estimated_bytes(type_.element, unknown_size)
    known = dims.static_size(type_.shape, unknown=1)
    return (known if dims.is_static(type_.shape) else max(known, unknown_size)) * type_.dtype.itemsize


def _largest_part(owner: Operation) -> int:
    """A guess for values of unknown size in an op that reads none. Most are slices, with as many unknown axes."""
    given = [innermost(var.type).shape for var in (*owner.reads(), *owner.blocks[0].params)]
    if not owner.op.loops or not all(map(dims.is_static, given)):
        return _UNKNOWN_SIZE
    made = [innermost(var.type).shape for each in owner.blocks[0].walk() for var in each.results]
    longest = max((side for shape in given for side in shape if isinstance(side, int)), default=0)
    return max((dims.static_size(shape, longest) for shape in made if not dims.is_static(shape)), default=_UNKNOWN_SIZE)


class ForwardValues:
    """For gradient ops that can read the forward variables directly. Those are in `blocks`, or in the target."""

    def __init__(self, target: Block, blocks: Sequence[Block] = ()) -> None:
        self.target = target  # The block that receives the gradient ops.
        self.blocks, self.loops_around, self.unknown_size = blocks or [target], 0, _UNKNOWN_SIZE
        self.estimates: dict[Var, tuple[int, bool]] = {}  # Of what has been saved: its bytes, and if that is a guess.
        self.known_sizes: dict[tuple[Var, int], Size] = {}

    def value(self, var: Var) -> Value:
        return var

    def is_free(self, var: Var) -> bool:
        """Whether the gradient can read it without saving anything costly."""
        return True

    def adopt(self, var: Var) -> None:
        """Record a variable that was just added to the forward block."""

    def provide(self, var: Var, value: Value) -> None:
        """From here on the gradient has this value for a forward variable, and need not save it."""

    def insert(self, operations: Sequence[Operation], before: Operation) -> None:
        """Add forward ops ahead of one, which may also have gained results."""
        block = next(each for each in self.blocks if before in each.ops)
        block.ops[(position := block.ops.index(before)) : position] = operations
        for var in (var for each in (*operations, before) for var in each.results):
            var.scope = block
            self.adopt(var)

    def constant(self, var: Var) -> int | None:
        producers = (each for block in self.blocks for each in block.ops if var in each.results)
        found = next(producers, None)
        return int(found.attributes["value"]) if found and found.op is ops.fill_constant else None

    def estimate(self, var: Var) -> int:
        return self.estimates[var][0] if var in self.estimates else estimated_bytes(var.type, self.unknown_size)

    def is_guessed(self, var: Var) -> bool:
        if var in self.estimates:
            return self.estimates[var][1]
        return isinstance(var.type, ListType) or not dims.is_static(var.shape)

    def size(self, var: Var, axis: int) -> Size:
        if (var, axis) not in self.known_sizes:
            with current_builder().inside(self.target):
                self.known_sizes[var, axis] = var.size(axis)
        return self.known_sizes[var, axis]

    def sizes(self, var: Var) -> tuple[Size, ...]:
        return tuple(dim if isinstance(dim, int) else self.size(var, axis) for axis, dim in enumerate(var.shape))


class NestedValues(ForwardValues):
    """For the gradient of `source`, a block of `owner`. In a loop, `iteration` says which one is being reversed."""

    def __init__(
        self, target: Block, outer: ForwardValues, owner: Operation, source: Block, iteration: Value | None = None
    ) -> None:
        super().__init__(target, [source])
        self.estimates, self.loops_around = outer.estimates, outer.loops_around + owner.op.loops
        self.lists: dict[Var, Value] = {}  # The results that a loop has gained for its reverse, as that sees them.
        self.outer, self.owner, self.source, self.iteration = outer, owner, source, iteration
        self.producers = source.producers()
        self.local = {*source.params, *self.producers}
        self.fetched: dict[Var, Value] = {}
        if iteration is not None and (index := Loop(owner).index) is not None:
            self.fetched[index] = iteration
        self.saved = set(self.fetched)
        self.outer_type, self.unknown_size = outer_view(owner), min(outer.unknown_size, _largest_part(owner))

    def is_free(self, var: Var) -> bool:
        """Saving a tensor that is written a part at a time would save all of it at each step."""
        if var not in self.local:
            return self.outer.is_free(var)
        return var in self.saved or var not in self._rewritten

    @functools.cached_property
    def _rewritten(self) -> set[Var]:
        found = rewritten_tensors(Block((), [self.owner]))
        return found | self.outer._rewritten if isinstance(self.outer, NestedValues) else found

    def adopt(self, var: Var) -> None:
        self.local.add(var)

    def provide(self, var: Var, value: Value) -> None:
        self.local.add(var)  # An arm of a branch may be rewound to a variable from outside it.
        self.saved.add(var)
        self.fetched[var] = value

    def constant(self, var: Var) -> int | None:
        return super().constant(var) if var in self.local else self.outer.constant(var)

    @functools.cached_property
    def count(self) -> int | None:
        """How often the block runs for one run of its op, if that is known."""
        return 1 if self.owner.op is IF else self.outer.constant(self.owner.inputs[0]) if self.owner.op is FOR else None

    def value(self, var: Var) -> Value:
        if var not in self.local:
            return self.outer.value(var)
        pending = [(var, False)]  # With whether its operands have been fetched.
        with current_builder().inside(self.target):
            while pending:
                each, is_ready = pending.pop()
                if is_ready:
                    self.fetched[each] = self._recompute(each)
                elif each not in self.local or each in self.fetched:
                    continue
                elif worth_recomputing(each, self.producers, self._is_available):
                    pending += [(each, True), *((operand, False) for operand in reversed(self.producers[each].inputs))]
                else:
                    self.fetched[each] = self._load(each)
        return self.fetched[var]

    def _is_available(self, var: Var) -> bool:
        return var in self.saved if var in self.local else self.outer.is_free(var)

    def size(self, var: Var, axis: int) -> Size:
        if var not in self.local:
            return self.outer.size(var, axis)
        if (var, axis) not in self.known_sizes:
            with Builder(self.source, self.owner.role, self.owner.location).active():
                size = ops.dim(var, axis=axis)
            assert isinstance(size, Var)
            self.adopt(size)
            self.known_sizes[var, axis] = self.value(size)
        return self.known_sizes[var, axis]

    def add_result(self, var: Var) -> Value:
        """Make `var` one more result of the forward op, and return that as the enclosing gradient sees it."""
        self.source.yields.append(var)
        if self.owner.op is IF:
            other = next(block for block in self.owner.blocks if block is not self.source)
            with Builder(other, self.owner.role, self.owner.location).active() as builder:
                other.yields.append(builder.as_var(ops.placeholder(var.type)))
            type_ = types.instantiate(types.join(var.type, other.yields[-1].type))
        else:
            type_ = types.ListType(self.outer_type(var.type))
        result = Var(type_, var.requires_grad)
        self.owner.results.append(result)
        self.outer.adopt(result)
        times = _UNKNOWN_COUNT if self.count is None else self.count
        self.estimates[result] = times * self.estimate(var), self.count is None or self.is_guessed(var)
        return self.outer.value(result)

    def _load(self, var: Var) -> Value:
        self.saved.add(var)
        kept = self.add_result(var)
        if self.iteration is None:
            return kept
        self.lists[self.owner.results[-1]] = kept
        return ops.list_get(kept, self.iteration)

    def _recompute(self, var: Var) -> Value:
        operation = self.producers[var]
        operands = [self.value(operand) for operand in operation.inputs]
        with setting(grad_enabled, grad_enabled.get() and var.requires_grad):
            return operation.op(*operands, **operation.attributes)
