"""A large matrix times a vector waits for memory. As a sum of products, it shares its pass over the matrix."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import NamedTuple

from dy2static.ir import dims, ops, passes
from dy2static.ir.builder import Builder
from dy2static.ir.program import Block, Operation, Program, Var
from dy2static.ir.types import dtype_kind

from ..plan.strides import only_moves_units

_LARGE, _LONG_ROW = 2**17, 128  # Elements.


class _Matvec(NamedTuple):
    matrix: Var  # Not transposed.
    vector: Var
    axis: int  # Of the matrix, that is summed over.


def fuse_matvecs(program: Program) -> None:
    """Those whose matrix a kernel computes or another of them reads, and outer products."""
    if sum(_spell_as_sums(block) | _spell_outer_products(block) for block in list(program.blocks)):
        passes.remove_dead_code(program.body)


def _spell_outer_products(block: Block) -> bool:
    operations, block.ops = block.ops, []
    for operation in operations:
        is_outer = operation.op is ops.matmul and operation.inputs[0].shape[-1] == 1 and not operation.checked
        if is_outer and operation.result.rank == 2 and dims.static_size(operation.result.shape) >= _LARGE:
            with Builder(block, operation.role, operation.location).active():
                ops.multiply(*operation.inputs) + 0  # A sum starts from +0.0.
            block.ops[-1].results = operation.results
        else:
            block.ops.append(operation)
    return len(block.ops) != len(operations)


def _spell_as_sums(block: Block) -> bool:
    producers, position = block.producers(), {operation: i for i, operation in enumerate(block.ops)}
    by_matrix: dict[Var, dict[Operation, _Matvec]] = collections.defaultdict(dict)
    for operation in block.ops:
        if found := _as_matvec(operation, producers):
            by_matrix[found.matrix][operation] = found
    spelled: dict[Operation, list[tuple[Operation, _Matvec]]] = {}  # By the op whose place they take.
    for matrix, products in by_matrix.items():
        if len(products) > 1 or (matrix in producers and isinstance(producers[matrix].op, ops.Elementwise)):
            first = next(iter(products))
            for operation, found in products.items():  # One that need not wait joins the first, ahead of any store.
                is_ready = found.vector not in producers or position[producers[found.vector]] < position[first]
                spelled.setdefault(operation, [])
                spelled[first if is_ready else operation].append((operation, found))
    operations, block.ops = block.ops, []
    for operation in operations:
        block.ops += [] if operation in spelled else [operation]
        for product, (matrix, vector, axis) in spelled.get(operation, ()):
            with Builder(block, product.role, product.location).active():
                along = ops.reshape(vector, [matrix.size(0), 1] if axis == 0 else [1, matrix.size(1)])
                total = ops.reduce_sum.over(matrix * along, [axis])
                ops.unsqueeze(total, [0 if product.result.shape[0] == 1 else 1])
            block.ops[-1].results = product.results
    return bool(spelled)


def _as_matvec(operation: Operation, producers: Mapping[Var, Operation]) -> _Matvec | None:
    if operation.op is not ops.matmul or operation.checked or operation.result.rank != 2:
        return None
    if 1 not in operation.result.shape or dtype_kind(operation.result.dtype) != "f":
        return None
    axis = int(operation.result.shape[1] == 1)
    matrix, vector = operation.inputs[1 - axis], operation.inputs[axis]
    if (source := producers.get(matrix)) and source.op is ops.transpose_op and source.attributes["perm"] == (1, 0):
        matrix, axis = source.inputs[0], 1 - axis
    while (source := producers.get(vector)) and only_moves_units(source) and not source.checked:
        vector = source.inputs[0]
    is_large = dims.is_static(matrix.shape) and dims.static_size(matrix.shape) >= _LARGE
    is_large = is_large and matrix.shape[0] != 1 and dims.static_size(matrix.shape[1:]) >= _LONG_ROW
    return _Matvec(matrix, vector, axis) if is_large else None
