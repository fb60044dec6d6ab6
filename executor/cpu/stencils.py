"""The gradient of a stencil adds several shifted windows to one tensor. Where they all overlap, one pass adds them."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator, Sequence

from dy2static.ir import dims, ops
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import Value
from dy2static.ir.program import Operation, Program, Var

Box = list[range]  # The positions along each axis.

_LEAST_WRITES, _LEAST_ELEMENTS = 3, 2048
_LEAST_SHARE = 0.85  # Of a window that the overlap must be, since each strip of the rest is a write of its own.


def add_windows_together(program: Program) -> None:
    readers = collections.Counter(var for each in program.body.walk() for var in each.inputs)
    readers.update(var for block in program.blocks for var in block.yields)
    for block in program.blocks:
        chains: dict[Var, list[Operation]] = {}  # By the result of the last write.
        for operation in filter(_adds_known_window, block.ops):
            x = operation.inputs[0]
            extends = x in chains and readers[x] == 1 and _overlap([*chains[x], operation]) is not None
            chains[operation.result] = [*(chains.pop(x) if extends else ()), operation]
        merged = {each[-1]: each for each in chains.values() if len(each) >= _LEAST_WRITES}
        members = {operation for chain in merged.values() for operation in chain}
        operations, block.ops = block.ops, []
        for operation in operations:
            if operation in merged:
                with Builder(block, operation.role, operation.location).active():
                    _add_together(merged[operation])
                block.ops[-1].results = operation.results
            elif operation not in members:
                block.ops.append(operation)


def _adds_known_window(operation: Operation) -> bool:
    if operation.op is not ops.update_slice_op or not operation.attributes["accumulate"]:
        return False
    x, update, *starts = operation.inputs
    is_plain = not starts and set(operation.attributes["steps"]) == {1} and update.rank == x.rank
    return is_plain and dims.is_static(update.shape) and dims.static_size(update.shape) >= _LEAST_ELEMENTS


def _window(write: Operation) -> Box:
    sizes = (dims.static_size([size]) for size in write.inputs[1].shape)
    return [range(start, start + size) for start, size in zip(write.attributes["starts"], sizes, strict=True)]


def _overlap(chain: Sequence[Operation]) -> Box | None:
    """None if it is too small a part of them."""
    windows = list(map(_window, chain))
    common = [range(max(x.start for x in axis), min(x.stop for x in axis)) for axis in zip(*windows, strict=True)]
    largest = max(math.prod(map(len, each)) for each in windows)
    return common if math.prod(map(len, common)) >= _LEAST_SHARE * largest else None


def _around(inner: Box, outer: Box) -> Iterator[Box]:
    for axis, (hole, whole) in enumerate(zip(inner, outer, strict=True)):
        for side in filter(None, (range(whole.start, hole.start), range(hole.stop, whole.stop))):
            yield [*inner[:axis], side, *outer[axis + 1 :]]


def _add_together(chain: Sequence[Operation]) -> None:
    def part(write: Operation, box: Box) -> Value:
        starts = [each.start - start for each, start in zip(box, write.attributes["starts"], strict=True)]
        return ops.window(write.inputs[1], starts, list(map(len, box)), (1,) * len(box))

    common = _overlap(chain)
    assert common is not None
    terms = [(common, functools.reduce(ops.add, [part(each, common) for each in chain]))]
    terms += [(box, part(each, box)) for each in chain for box in _around(common, _window(each))]
    x: Value = chain[0].inputs[0]
    for box, term in terms:
        x = ops.update_slice(x, term, [each.start for each in box], accumulate=True)
