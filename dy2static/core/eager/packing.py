"""A list of tensors as one result of a program: its items end to end, in a vector.

Where gradients pass, each item is followed by a *mark*. The mark's gradient is 1 if the item has a gradient, which is
how the program tells an absent one from zeros.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from dy2static.ir import dims, ops, types
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import Value
from dy2static.ir.prim.custom import append_deferred, custom_gradient
from dy2static.ir.program import Block, Var
from dy2static.ir.types import DType

from .tape import Node


def with_mark(elements: Value) -> Value:
    """The piece of the packed vector for an item with these elements."""
    piece = ops.concat([ops.detach(elements), ops.full([1], 0, elements.dtype)], 0)
    block = Block()
    grad = block.add_param(types.instantiate(elements.tensor_type.with_shape([dims.ANY])), True)
    with Builder(block).active() as builder:
        last = grad.size(0) - 1
        builder.finish([ops.narrow(grad, 0, 0, last), ops.reshape(ops.narrow(grad, 0, last, 1), []).differs(0)])
    return append_deferred(custom_gradient, [piece], [elements], block)[0]


class Pack(NamedTuple):
    result: int  # The index of the node's result that is the packed vector.
    items: range  # The indices that the node gives to the items, as if they were results too.
    shapes: Sequence[Sequence[int]]
    dtype: DType
    source: Var  # The list, in the program.

    def gradient(self, grads: dict[int, Value]) -> Value | None:
        if grads.keys().isdisjoint(self.items):
            return None
        pieces, one = [], ops.full([1], 1, self.dtype)
        for item, size in zip(self.items, map(math.prod, self.shapes), strict=True):
            pieces += (
                [ops.reshape(grads[item], [size]), one] if item in grads else [ops.full([size + 1], 0, self.dtype)]
            )
        return ops.concat(pieces, 0)


class PackingNode(Node):
    """A node some of whose results may be packed lists."""

    __slots__ = ("packs",)
    packs: tuple[Pack, ...]

    def result_count(self) -> int:
        raise NotImplementedError

    def add_pack(self, index: int, shapes: Sequence[Sequence[int]], dtype: DType, source: Var) -> range:
        first = self.packs[-1].items.stop if self.packs else self.result_count()
        self.packs += (Pack(index, range(first, first + len(shapes)), shapes, dtype, source),)
        return self.packs[-1].items

    def repacked(self, grads: dict[int, Value]) -> dict[int, Value]:
        """The gradients of the true results."""
        found = {index: grad for index, grad in grads.items() if index < self.result_count()}
        return found | {pack.result: grad for pack in self.packs if (grad := pack.gradient(grads)) is not None}
