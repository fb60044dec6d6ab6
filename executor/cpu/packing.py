"""Laying a matrix out once for all the products that it is the right-hand side of."""

from __future__ import annotations

import collections

from dy2static.ir import dims, ops
from dy2static.ir.dispatch import Op
from dy2static.ir.program import Block, Operation, Var
from dy2static.ir.types import TensorType, dtype_kind

_WIDEST_PANEL = 64  # Elements; see tile.h.
_FITS_IN_CACHE = 1 << 16


def packed_type(y: TensorType) -> TensorType:
    rows, columns = y.shape
    panels = dims.floor_divide(dims.add(columns, _WIDEST_PANEL - 1), _WIDEST_PANEL)
    return y.with_shape([dims.multiply(rows, dims.multiply(panels, _WIDEST_PANEL))])


def product_type(x: TensorType, y: TensorType, *, shape: tuple[int, int] | None = None) -> TensorType:
    """If `y` is packed, `shape` is that of its matrix."""
    assert ops.matmul.infer is not None
    result: TensorType = ops.matmul.infer(x, y if shape is None else y.with_shape(shape))
    return result


pack = Op("matmul_pack", packed_type)
packed_matmul = Op("matmul_packed", product_type)


def is_packable(y: Var) -> bool:
    return y.rank == 2 and dims.is_static(y.shape) and dtype_kind(y.dtype) == "f" and dims.static_size(y.shape[1:]) >= 4


def streams(product: Operation) -> bool:
    """A few rows read a matrix that no cache holds as fast where it lies, and a copy would double its memory."""
    x, y = product.inputs
    return dims.static_size(x.shape[-2:-1]) <= 4 and dims.static_size(y.shape) > _FITS_IN_CACHE


def read_from_panels(product: Operation, panels: Var) -> None:
    product.op, product.attributes = packed_matmul, {"shape": product.inputs[1].shape}
    product.inputs[1] = panels


def pack_reused_operands(block: Block) -> None:
    """The pack goes right before the first op of the operand's own block that needs it."""
    for operation in block.ops:
        for nested in operation.blocks:
            pack_reused_operands(nested)
    local = {*block.params, *block.producers()}
    products = {operation: _products_in(operation, local) for operation in block.ops}
    uses = collections.Counter[Var]()
    for found in products.values():
        for product, repeated in found:
            uses[product.inputs[1]] += 2 if repeated else 1
    panels: dict[Var, Var] = {}
    block.ops = []
    for operation, found in products.items():
        for product, _ in found:
            matrix = product.inputs[1]
            if uses[matrix] > 1:
                if matrix not in panels:
                    panels[matrix] = Var(packed_type(matrix.tensor_type))
                    block.ops.append(Operation(pack, [matrix], [panels[matrix]]))
                read_from_panels(product, panels[matrix])
        block.ops.append(operation)


def _products_in(operation: Operation, local: set[Var], repeated: bool = False) -> list[tuple[Operation, bool]]:
    """The products whose right-hand side is a local matrix, and whether each is in a loop."""
    if operation.op is ops.matmul:
        y = operation.inputs[1]
        return [(operation, repeated)] if y in local and is_packable(y) and not streams(operation) else []
    repeated = repeated or operation.op.loops
    nested = (inner for block in operation.blocks for inner in block.ops)
    return [found for inner in nested for found in _products_in(inner, local, repeated)]
