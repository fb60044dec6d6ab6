"""Letting a kernel write, or add, its result straight into the window that it is meant for, as for `a[1:] = b * c`.

The kernel moves to the place of the write. Its attribute `windows` says where results go, and its inputs hold the
tensors and the starts. No pass may follow this one, since such a kernel changes an operand.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence

from dy2static.ir import dims, ops
from dy2static.ir.dispatch import Op
from dy2static.ir.program import FUSION_GROUP, Block, Operation, Var
from dy2static.ir.types import WIDENED, dtype_kind, is_scalar

from ..plan.fusion import first_flat_axis
from ..plan.kernel import Window
from ..plan.strides import StridePlan, dense_strides, only_moves_units, without_units
from .kernel_text import scheduled

# The operand, in a buffer that nothing else can see.
unshared = Op("unshared", lambda x: x, writes=True, differentiable=False)


def write_from_kernels(root: Block, strides: StridePlan) -> None:
    blocks = [root, *(block for each in root.walk() if each.op is not FUSION_GROUP for block in each.blocks)]
    merger = _Merger(root, blocks, strides)
    for block in blocks:
        operations, block.ops = block.ops, []
        for operation in operations:
            if not (_writes_a_window(operation) and merger.merge(block.ops, operation)):
                block.ops.append(operation)


def _writes_a_window(operation: Operation) -> bool:
    is_write = operation.op is ops.update_slice_op or (
        operation.op is ops.store and operation.attributes["stored"] is None
    )
    if not is_write or operation.checked or not without_units((update := operation.inputs[1]).shape):
        return False
    return not operation.attributes.get("accumulate") or (
        dtype_kind(update.dtype) in "fi" and update.dtype not in WIDENED
    )


class _Merger:
    def __init__(self, root: Block, blocks: Sequence[Block], strides: StridePlan) -> None:
        self.strides = strides
        self.producers = {var: each for block in blocks for each in block.ops for var in each.results}
        self.readers = collections.Counter(var for each in root.walk() for var in each.inputs)
        self.readers.update(var for block in blocks for var in block.yields)

    def merge(self, before: list[Operation], write: Operation) -> bool:
        """Whether the kernel that makes the update, which is among the ops `before`, has taken over the write."""
        target, update, *starts = write.inputs
        result, reshapes = self._source(update)
        group = self.producers.get(result)
        if group is None or group.op is not FUSION_GROUP or "destination" in group.attributes:
            return False
        if any(self.readers[var] != 1 for var in (result, *(each.result for each in reshapes))):
            return False
        if not _can_wait(group, before, write, reshapes):
            return False
        body, kinds, position = group.blocks[0], group.attributes["kinds"], group.results.index(result)
        stepped = map(dims.multiply, dense_strides(target.shape), write.attributes["steps"])
        strides = tuple(stride for stride, size in zip(stepped, update.shape, strict=True) if size != 1)
        split = max(group.attributes["split"], first_flat_axis(without_units(update.shape), strides))
        is_element = kinds[body.ops.index(body.producers()[body.yields[position]])] == "element"
        if not is_element or (split != group.attributes["split"] and ("row" in kinds or group.inputs)):
            return False
        accumulates = bool(write.attributes.get("accumulate"))
        window = Window(position, len(group.inputs), write.attributes["starts"], strides, accumulates, write.op.stores)
        attributes = group.attributes | {"split": split, "windows": (*group.attributes.get("windows", ()), window)}
        if not self._is_safe(Operation(FUSION_GROUP, [], group.results, attributes, group.blocks), write, result):
            return False
        for each in (group, *reshapes):
            del before[_last_index(before, each)]
        if write.results:
            before.append(Operation(unshared, [target], write.results, {}, (), write.location, write.role))
        group.inputs, group.attributes = [*group.inputs, *(write.results or [target]), *starts], attributes
        before.append(group)
        return True

    def _source(self, var: Var) -> tuple[Var, list[Operation]]:
        """The value of which this one only adds or drops axes of size 1, and the ops that do so."""
        reshapes = []
        while (reshape := self.producers.get(var)) and only_moves_units(reshape) and not self._is_checked(reshape):
            reshapes.append(reshape)
            var = reshape.inputs[0]
        return var, reshapes

    def _is_checked(self, reshape: Operation) -> bool:
        return reshape.has_effects() or reshape.result in self.strides.assumed

    def _memory(self, var: Var) -> Var:
        while (source := self.producers.get(var)) and (source.op.view or source.op.marker):
            var = source.inputs[0]
        return var

    def _is_safe(self, group: Operation, write: Operation, result: Var) -> bool:
        """The kernel may read no element of the tensor but the one that it is about to replace.

        A buffer that is shared in some other way has more than one reference, so `unshared` copies it.
        """
        memory = self._memory(write.inputs[0])
        views = [var for var in group.blocks[0].free_vars() if var.shape and self._memory(var) is memory]
        if not views:
            return True
        window = self.producers.get(self._source(views[0])[0])
        if len(views) > 1 or not write.op.stores or window is None or window.op is not ops.slice_op:
            return False
        whole, starts = self.producers.get(window.inputs[0]), write.inputs[2:]
        is_same = (
            window.attributes["starts"] == write.attributes["starts"] and window.inputs[1:][: len(starts)] == starts
        )
        is_same = is_same and whole is not None and whole.op is ops.load
        return is_same and result in scheduled(group, self.strides).overwritable(views, only=result)


def _last_index(operations: Sequence[Operation], wanted: Operation) -> int:
    return next(i for i in reversed(range(len(operations))) if operations[i] is wanted)


def _can_wait(group: Operation, before: Sequence[Operation], write: Operation, reshapes: Sequence[Operation]) -> bool:
    """Whether only views and scalars lie between the kernel and the write, and none needs what the kernel makes."""
    made = {*group.results, *(var for var in group.inputs if var.shape)}
    is_seen = any(each.checked for each in group.blocks[0].ops)  # By its error, or in the caller's array.
    is_seen |= any(each.is_outside for each in group.attributes.get("windows", ()))
    if not made.isdisjoint([write.inputs[0], *write.inputs[2:]]):
        return False
    for each in (each for each in reversed(before) if each not in reshapes):
        if each is group:
            return True
        is_plain = isinstance(each.op, ops.Elementwise) or each.op in (ops.check_index, ops.fill_constant, ops.as_size)
        is_light = each.op.view or (is_plain and is_scalar(each.result.type))
        may_fail = each.op.effect or each.checked
        if not is_light or each.op is ops.load or not made.isdisjoint(each.inputs) or (is_seen and may_fail):
            return False
    return False
