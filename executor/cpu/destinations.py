"""Letting a kernel write its result straight into the caller's array, as for `a += b`."""

from __future__ import annotations

import collections
from collections.abc import Mapping

from dy2static.ir import ops
from dy2static.ir.program import FUSION_GROUP, Block, Operation, Var

from ..plan.fusion import fuse
from ..plan.strides import StridePlan, copy, without_units
from .kernel_text import scheduled


def store_from_kernels(root: Block, strides: StridePlan) -> None:
    """Such a kernel replaces the store. Its `destination` is the positions of its result and of the array."""
    readers = collections.Counter(var for each in root.walk() for var in each.inputs)
    blocks = [root, *(block for each in root.walk() for block in each.blocks)]
    readers.update(var for block in blocks for var in block.yields)
    arrays: dict[Var, Var] = {}  # For each view of a load.
    for each in (each for each in root.walk() if each.op.view):
        if each.op is ops.load or each.inputs[0] in arrays:
            arrays[each.result] = arrays.get(each.inputs[0], each.inputs[0])
    for block in blocks:
        operations, block.ops = block.ops, []
        for operation in operations:
            group = block.ops[-1] if block.ops else None
            is_candidate = group and group.op is FUSION_GROUP and _stores_whole(operation, group)
            if group and is_candidate and readers[operation.inputs[1]] == 1 and "destination" not in group.attributes:
                array, update = operation.inputs[:2]
                if (copies := _isolated(group, update, array, arrays, strides)) is not None:
                    group.attributes["destination"] = group.results.index(update), root.params.index(array)
                    block.ops[-1:-1] = copies
                    continue
            block.ops.append(operation)


def _stores_whole(store: Operation, group: Operation) -> bool:
    if store.op is not ops.store or store.attributes["stored"] is not None:
        return False
    array, update = store.inputs[:2]
    is_in_order = set(store.attributes["starts"]) == {0} and set(store.attributes["steps"]) == {1}
    if not (is_in_order and update.shape == array.shape and update in group.results):
        return False
    body = group.blocks[0]
    made = body.producers()[body.yields[group.results.index(update)]]
    return bool(group.attributes["kinds"][body.ops.index(made)] == "element")


def _isolated(
    group: Operation, update: Var, array: Var, arrays: Mapping[Var, Var], strides: StridePlan
) -> list[Operation] | None:
    """The ops that copy the rows and columns of the array which the kernel reads. None if it would need more."""
    views = [var for var in dict.fromkeys(group.reads()) if var.shape and arrays.get(var) is array]
    small = {var: var.twin() for var in views if len(without_units(var.shape)) < len(without_units(array.shape))}
    whole = [var for var in views if var not in small]
    if len(whole) > 1 or (whole and whole[0].shape != array.shape):
        return None
    if whole and update not in scheduled(group, strides).overwritable(whole):
        return None
    copies = Block((), [Operation(copy, [var], [twin], {}, (), group.location) for var, twin in small.items()])
    copies.yields = list(small.values())
    fuse(copies, strides)
    group.blocks[0].rename(small)
    return copies.ops
