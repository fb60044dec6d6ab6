"""Grouping elementwise ops and reductions into kernels, for any device.

A kernel walks one *domain*, the shape of its largest values less their axes of size 1, as rows
(the axes before `split`) of one inner loop. A reduction over exactly that loop gives a value per
row, which later ops of the same kernel can use; any other reduction is complete only at the end.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence

from dy2static.ir import dims, ops, types
from dy2static.ir.dims import Shape
from dy2static.ir.program import FUSION_GROUP, IF, Block, Operation, Program, Role, Var
from dy2static.ir.types import dtype_kind

from .lowering import lowered
from .strides import StridePlan, Strides, look_up, only_moves_units, splat, without_units

_MOST_MEMBERS = 250
_LOOKAHEAD = 100  # How many ops may wait so that later ones can still join a group.


class Kind(enum.Enum):
    ELEMENT = enum.auto()  # One value per point of the domain.
    ROW = enum.auto()
    TOTAL = enum.auto()  # Accumulated across rows.


def data_operands(operation: Operation) -> list[Var]:
    """The operands that are read in step with the result, as opposed to tables and those that give a shape."""
    if operation.op is look_up:
        return operation.inputs[:2]
    return operation.inputs[:1] if operation.op in (splat, ops.reshape_op) else operation.inputs


def tables(operation: Operation) -> list[Var]:
    """The operands that are read at any position."""
    return operation.inputs[2:] if operation.op is look_up else []


def writes_one_element(operation: Operation) -> bool:
    return operation.op in (ops.update_slice_op, ops.store) and not operation.inputs[1].shape


def iteration_shape(operation: Operation) -> Shape:
    return operation.inputs[0].shape if isinstance(operation.op, ops.Reduction) else operation.result.shape


def strides_along(shape: Shape, operand: Var, strides: Strides) -> Strides:
    """How `operand`, broadcast to `shape`, moves with each axis of it whose size is not 1."""
    own = [0 if dim == 1 else stride for dim, stride in zip(operand.shape, strides, strict=True)]
    padded = [0] * (len(shape) - len(own)) + own
    return tuple(stride for dim, stride in zip(shape, padded, strict=True) if dim != 1)


def reduced_axes(operation: Operation) -> list[bool]:
    """For each axis of the domain, whether the reduction removes it."""
    return [axis in operation.attributes["axes"] for axis, dim in enumerate(operation.inputs[0].shape) if dim != 1]


def merges_with_next(domain: Shape, strides: Strides, axis: int) -> bool:
    return strides[axis] == dims.multiply(strides[axis + 1], domain[axis + 1])


def first_flat_axis(domain: Shape, strides: Strides) -> int:
    """From which axis on one loop can walk this operand."""
    return max((axis + 1 for axis in range(len(domain) - 1) if not merges_with_next(domain, strides, axis)), default=0)


class _Group:
    def __init__(self, domain: Shape) -> None:
        self.domain = domain
        self.members: list[Operation] = []
        self.kinds: dict[Var, Kind] = {}
        self.split: int | None = None  # Fixed by the first reduction to rows.
        self.least_split = 0

    def can_absorb(self, other: _Group) -> bool:
        splits = {self.split, other.split} - {None}
        fits = all(split is None or split >= max(self.least_split, other.least_split) for split in splits)
        small = len(self.members) + len(other.members) <= _MOST_MEMBERS
        return self.domain == other.domain and len(splits) < 2 and fits and small

    def absorb(self, other: _Group) -> None:
        self.members += other.members
        self.kinds.update(other.kinds)
        self.split = other.split if self.split is None else self.split
        self.least_split = max(self.least_split, other.least_split)


def fuse(block: Block, strides: StridePlan, scalars: bool = False) -> None:
    """Replace, in `block` and the blocks in it, every fusible op on tensors by a `fusion_group`.

    With `scalars`, arithmetic on floating-point scalars is fused too, for a device where each op is a launch.
    """
    for operation in block.ops:
        for nested in operation.blocks:
            fuse(nested, strides, scalars)
    _Scheduler(block, strides, scalars).run()


def fused(program: Program) -> Program:
    """A copy of `program`, lowered and optimised, with its kernels as `fusion_group` ops."""
    program = lowered(program)
    fuse(program.body, StridePlan(program.body))
    return program


def _is_barrier(operation: Operation) -> bool:
    """Whether no kernel may wait until after it. One may wait for a branch that only prints or raises."""
    if operation.op is IF and not operation.results:
        return any(each.op.stores or each.op is ops.fence for each in Block((), [operation]).walk())
    return bool(operation.blocks) or operation.op.volatile


class _Scheduler:
    """A group is open until something outside it reads one of its values, so fusing never makes a cycle."""

    def __init__(self, block: Block, strides: StridePlan, scalars: bool) -> None:
        self.block, self.strides, self.scalars = block, strides, scalars
        self.readers: dict[Var, list[Operation | None]] = {var: [None] for var in block.yields}
        for operation in block.ops:
            for var in operation.reads():
                self.readers.setdefault(var, []).append(operation)
        self.order = {operation: position for position, operation in enumerate(block.ops)}
        self.open: dict[_Group, None] = {}
        self.group_of: dict[Var, _Group] = {}
        self.loaded_by: dict[Var, Var] = {}  # A large operand, and a value of the last group to load it.
        self.waiting: list[Operation] = []
        self.awaited: set[Var] = set()
        self.placed: set[Operation | None] = {None}

    def run(self) -> None:
        operations, self.block.ops = self.block.ops, []
        for operation in operations:
            if operation.blocks or operation.op.effect:
                self._drain(0)
                if _is_barrier(operation):
                    self._close(list(self.open))
                self._place(operation, force=True)
            else:
                if operation.op.writes:
                    self._finish_reading(operation)
                self._place_or_wait(operation)
                self._drain(_LOOKAHEAD)
        self._drain(0)
        self._close(list(self.open))

    def _finish_reading(self, write: Operation) -> None:
        """What reads a tensor before it is written must not be put off, or the write would need a copy."""
        seen, pending = set[Operation | None]([write]), [write.inputs[0]]
        while pending:
            for reader in self.readers.get(pending.pop(), ()):
                if reader not in seen and reader is not None and self.order[reader] < self.order[write]:
                    seen.add(reader)
                    pending += reader.results if reader.op.view else ()
        if not seen.isdisjoint(self.waiting):
            self._drain(0)
        self._close([group for group in self.open if not seen.isdisjoint(group.members)])

    def _place_or_wait(self, operation: Operation) -> None:
        if not self.awaited.isdisjoint(operation.inputs) or not self._place(operation, force=False):
            self.waiting.append(operation)
            self.awaited.update(operation.results)

    def _drain(self, limit: int) -> None:
        while len(self.waiting) > limit:
            (first, *rest), self.waiting, self.awaited = self.waiting, [], set()
            self._place(first, force=True)
            self._close([group for group in self.open if self._is_finished(group)])
            for operation in rest:
                self._place_or_wait(operation)

    def _is_finished(self, group: _Group) -> bool:
        return all(self.placed.issuperset(self.readers.get(var, ())) for var in group.kinds)

    def _place(self, operation: Operation, force: bool) -> bool:
        """Place the op, unless that closes a group and `force` is off."""
        if self.scalars and not self._is_scalar_arithmetic(operation):  # Waiting would gain these nothing.
            read = (self.group_of.get(var) for var in operation.reads() if types.is_scalar(var.type))
            self._close([group for group in dict.fromkeys(read) if group and not group.domain])
        self._close([self.group_of[var] for var in tables(operation) if var in self.group_of])
        sources = list(dict.fromkeys(self.group_of[var] for var in operation.reads() if var in self.group_of))
        if self._is_fusible(operation):
            joinable = [group for group in sources if self._kind_in(group, operation)]
            if len(joinable) == len(sources) or force:
                self._close([group for group in sources if group not in joinable])
                if self._is_fusible(operation):
                    self._join(operation, joinable)
                    return True
        if sources and not force:
            return False
        self._close([group for group in sources if group in self.open])
        self.block.ops.append(operation)
        self.placed.add(operation)
        return True

    def _is_fusible(self, operation: Operation) -> bool:
        if only_moves_units(operation):
            return bool(operation.result.shape) and operation.inputs[0] in self.group_of
        if self.scalars and self._is_scalar_arithmetic(operation):
            touched = (*operation.inputs, operation.result)
            return any(
                dtype_kind(var.dtype) in "fc" or (var.dtype.kind == "b" and var in self.group_of) for var in touched
            )
        return isinstance(operation.op, (ops.Elementwise, ops.Reduction)) and bool(iteration_shape(operation))

    def _is_scalar_arithmetic(self, operation: Operation) -> bool:
        return isinstance(operation.op, ops.Elementwise) and not operation.result.shape

    def _least_split(self, group: _Group, operation: Operation) -> int:
        shape = iteration_shape(operation)
        loads = [var for var in data_operands(operation) if var not in group.kinds]
        flat = [first_flat_axis(group.domain, strides_along(shape, var, self.strides.of(var))) for var in loads]
        if isinstance(operation.op, ops.Reduction):
            reduced = reduced_axes(operation)
            flat += [axis + 1 for axis in range(len(reduced) - 1) if reduced[axis] != reduced[axis + 1]]
        return max([group.least_split, *flat])

    def _kind_in(self, group: _Group, operation: Operation) -> Kind | None:
        """What the op's result would be in `group`, or None if it cannot join."""
        inside = [var for var in operation.inputs if var in group.kinds]
        kinds, shape = {group.kinds[var] for var in inside}, iteration_shape(operation)
        if Kind.TOTAL in kinds or len(group.members) >= _MOST_MEMBERS:
            return None
        if operation.op is ops.reshape_op:
            return kinds.pop()
        reduces = isinstance(operation.op, ops.Reduction)
        if without_units(shape) != group.domain:
            on_rows = kinds == {Kind.ROW} and without_units(shape) == group.domain[: group.split] and not reduces
            return Kind.ROW if on_rows else None
        for var in inside:
            spanned = len(group.domain) if group.kinds[var] is Kind.ELEMENT else group.split or 0
            moving = strides_along(shape, var, (1,) * var.rank)
            if moving != (1,) * spanned + (0,) * (len(moving) - spanned):
                return None
        least = self._least_split(group, operation)
        if group.split is not None and least > group.split:
            return None
        if not reduces:
            return Kind.ELEMENT
        reduced = reduced_axes(operation)
        by_rows = least > 0 and reduced == [axis >= least for axis in range(len(reduced))]
        return Kind.ROW if by_rows and group.split in (None, least) else Kind.TOTAL

    def _join(self, operation: Operation, sources: Sequence[_Group]) -> None:
        domain = without_units(iteration_shape(operation))
        large = [
            var for var in data_operands(operation) if var not in self.group_of and without_units(var.shape) == domain
        ]
        neighbours = [self.group_of[self.loaded_by[var]] for var in large if self.loaded_by.get(var) in self.group_of]
        group: _Group | None = None
        for other in dict.fromkeys([*sources, *neighbours]):
            if self._kind_in(other, operation) and (group is None or self._can_merge(group, other, operation)):
                group = other if group is None else self._merge(group, other)
            elif other in sources:
                self._close([other])
        kind = self._kind_in(group, operation) if group else None
        if group is None or kind is None:
            self._close([group] if group else [])
            group = _Group(domain)
            self.open[group] = None
            kind = self._kind_in(group, operation)
            assert kind is not None
        if operation.op is not ops.reshape_op and domain == group.domain:
            group.least_split = self._least_split(group, operation)
            if kind is Kind.ROW:
                group.split = group.least_split
            self.loaded_by.update(dict.fromkeys(large, operation.result))
        group.members.append(operation)
        group.kinds[operation.result], self.group_of[operation.result] = kind, group
        self.placed.add(operation)

    def _can_merge(self, group: _Group, other: _Group, operation: Operation) -> bool:
        splits = [each.split for each in (group, other) if each.split is not None]
        on_rows = without_units(iteration_shape(operation)) != group.domain
        return group.can_absorb(other) and (on_rows or all(self._least_split(group, operation) <= s for s in splits))

    def _merge(self, group: _Group, other: _Group) -> _Group:
        group.absorb(other)
        self.group_of.update(dict.fromkeys(other.kinds, group))
        del self.open[other]
        return group

    def _close(self, groups: Iterable[_Group]) -> None:
        for group in groups:
            del self.open[group]
            members = set(group.members)
            outputs = [var for var in group.kinds if not members.issuperset(self.readers.get(var, ()))]
            inner = {var: var.twin() for var in outputs}
            body = Block((), sorted(members, key=self.order.__getitem__), outputs)
            body.rename(inner)
            self.strides.assumed.update(inner[var] for var in outputs if var in self.strides.assumed)
            kinds = []
            for member in body.ops:
                del self.group_of[member.result]
                kinds.append(group.kinds[member.result].name.lower())
                member.results = [inner.get(member.result, member.result)]
            for var in outputs:
                self.strides.views.pop(var, None)
            split = group.least_split if group.split is None else group.split
            first = body.ops[0]
            role = first.role if all(member.role == first.role for member in body.ops) else Role.UNSPECIFIED
            attributes = {"split": split, "kinds": tuple(kinds)}
            self.block.ops.append(Operation(FUSION_GROUP, [], outputs, attributes, (body,), first.location, role))
