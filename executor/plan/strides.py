"""Which values are views of another's memory, and where a dense copy has to be made.

Compiled executors never run `transpose`, `slice`, `broadcast_to` or `reshape`: the reader walks the
original memory with other strides.
"""

from __future__ import annotations

from typing import TypeAlias

from dy2static.ir import dims, ops, types
from dy2static.ir.builder import Builder
from dy2static.ir.dims import Dim, Shape, Symbol
from dy2static.ir.dispatch import Op
from dy2static.ir.ops.sizes import fill_numbers, fill_shape
from dy2static.ir.program import Block, Operation, Var

from .symbols import name_each_size

Strides: TypeAlias = tuple[Dim, ...]  # In elements. The stride of an axis of size 1 means nothing.


copy = ops.Elementwise("copy", lambda xp, x: x.copy(), "{0}", "bfiuc")
# A scalar repeated to a shape: unlike `broadcast_to` it has no memory to be a view of, and it fuses.
splat = ops.Elementwise(
    "splat",
    lambda xp, x, *sizes, shape: xp.broadcast_to(x, fill_numbers(shape, sizes)).copy(),
    "{0}",
    infer=ops.broadcast_op.infer,
)
# Every run of `shape[1]` elements along an axis, which becomes two: where the run starts, and the place in it.
sliding_windows = Op(
    "sliding_windows",
    lambda x, *sizes, axis, shape: x.with_shape((*x.shape[:axis], *fill_shape(shape, sizes), *x.shape[axis + 1 :])),
    view=True,
    differentiable=False,
    trusts_operands=True,
)
# `take` from a dense vector of that size, at positions that have been checked but may count from the back.
look_up = ops.Elementwise(
    "look_up",
    lambda xp, index, size, vector: vector[index],
    "{2}[{0} + ({0} < 0 ? {1} : 0)]",
    cost=4,
    infer=lambda index, size, vector: vector.with_shape(index.shape),
)
copy.takes_complex = look_up.takes_complex = splat.takes_complex = True
look_up.differentiable = False
splat.host_operands = ops.broadcast_op.host_operands


def dense_strides(shape: Shape) -> Strides:
    return tuple(dims.product(shape[axis + 1 :]) for axis in range(len(shape)))


def without_units(shape: Shape) -> Shape:
    return tuple(dim for dim in shape if dim != 1)


def only_moves_units(operation: Operation) -> bool:
    """Whether this is a reshape that only adds or removes axes of size 1."""
    if operation.op is not ops.reshape_op:
        return False
    return without_units(operation.inputs[0].shape) == without_units(operation.result.shape)


class StridePlan:
    """The strides of every tensor. Building this adds the copies that the program needs."""

    def __init__(self, root: Block, merges_sizes: bool = False) -> None:
        self.views: dict[Var, Strides] = {}
        self.assumed = name_each_size(root, merges_sizes)
        self._assign(root)

    def of(self, var: Var) -> Strides:
        return self.views.get(var) or dense_strides(var.shape)

    def is_dense(self, var: Var) -> bool:
        axes = zip(var.shape, self.views[var], dense_strides(var.shape), strict=True) if var in self.views else ()
        return all(size == 1 or stride == dense for size, stride, dense in axes)

    def _assign(self, block: Block) -> None:
        operations, block.ops = block.ops, []
        copies: dict[Var, Var] = {}

        def dense(var: Var) -> Var:
            if not self.is_dense(var) and var not in copies:
                copies[var] = var.twin()
                block.ops.append(Operation(copy, [var], [copies[var]]))
            return copies.get(var, var)

        for operation in operations:
            for nested in operation.blocks:
                self._assign(nested)
            _spell_as_splat(operation, block)
            operation.inputs = [
                var if _takes_strided(operation, i) else dense(var) for i, var in enumerate(operation.inputs)
            ]
            if operation.op.view and operation.result.shape:
                self.views[operation.result] = self._view_strides(operation)
            block.ops.append(operation)
        block.yields = [dense(var) for var in block.yields]

    def _view_strides(self, operation: Operation) -> Strides:
        source, shape = operation.inputs[0], operation.result.shape
        strides = self.of(source)
        if operation.op is ops.transpose_op:
            return tuple(strides[axis] for axis in operation.attributes["perm"])
        if operation.op is ops.slice_op:
            return tuple(map(dims.multiply, strides, operation.attributes["steps"]))
        if operation.op is sliding_windows:
            return (*strides[: operation.attributes["axis"] + 1], *strides[operation.attributes["axis"] :])
        if operation.op is ops.broadcast_op:
            extra = len(shape) - source.rank
            return (0,) * extra + tuple(map(_broadcast_stride, source.shape, shape[extra:], strides))
        if not only_moves_units(operation):
            return dense_strides(shape)
        remaining = (stride for dim, stride in zip(source.shape, strides, strict=True) if dim != 1)
        return tuple(0 if dim == 1 else next(remaining) for dim in shape)


def _broadcast_stride(have: Dim, want: Dim, stride: Dim) -> Dim:
    if have == 1:
        return 0
    may_be_one = isinstance(have, Symbol) and have != want
    return dims.multiply(stride, dims.minimum(dims.subtract(have, 1), 1)) if may_be_one else stride


def _takes_strided(operation: Operation, position: int) -> bool:
    op = operation.op
    if op is ops.reshape_op:
        return only_moves_units(operation)
    if op is look_up:
        return position == 0
    if op is ops.update_slice_op or (op is ops.store and operation.attributes["stored"] is None):
        return position > 0
    fuses = isinstance(op, (ops.Elementwise, ops.Reduction))
    return fuses or op.view or op in (ops.concat_op, ops.dim) or ("matmul" in op.name and position < 2)


def _spell_as_splat(operation: Operation, block: Block) -> None:
    if len(operation.results) != 1 or isinstance(operation.result.type, types.ListType) or not operation.result.shape:
        return
    if operation.op is ops.fill_constant:
        with Builder(block, operation.role, operation.location).active() as builder:
            number = ops.scalar(operation.attributes["value"], operation.result.dtype)
        operation.inputs.insert(0, builder.as_var(number))
    elif operation.op not in (ops.reshape_op, ops.broadcast_op) or operation.inputs[0].shape:
        return
    operation.op, operation.attributes = splat, {"shape": operation.attributes["shape"]}
