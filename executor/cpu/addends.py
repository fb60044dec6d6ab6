"""Adding a bias, or a running total, while a product's sums are still in registers."""

from __future__ import annotations

from collections.abc import Collection

from dy2static.ir import dims, ops
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import Op, apply
from dy2static.ir.ops.elementwise import broadcast_shapes
from dy2static.ir.program import Operation, Program, Var
from dy2static.ir.types import TensorType, dtype_kind

from ..plan.rearrangements import count_reads
from .packing import packed_matmul, product_type


def _type(x: TensorType, y: TensorType, addend: TensorType, **packed: tuple[int, int]) -> TensorType:
    product = product_type(x, y, **packed)
    return product.with_shape(broadcast_shapes(product.shape, addend.shape))


# Two matrices, of which the second may be packed, and a row or a matrix to add to their product.
matmul_add = Op("matmul_add", _type, differentiable=False)


def reusable_addend(product: Operation, dying: Collection[Var]) -> dict[Var, Var]:
    """A running total is added to where it lies."""
    *factors, addend = product.inputs
    is_spent = addend in dying and addend.shape == product.result.shape and addend not in factors
    return {product.result: addend} if is_spent else {}


def add_in_products(program: Program) -> None:
    reads = count_reads(program)
    for block in program.blocks:
        producers, operations, absorbed = block.producers(), block.ops, set[Operation]()

        def only_for(var: Var, *kinds: Op, producers: dict[Var, Operation] = producers) -> Operation | None:
            made = producers.get(var)
            return made if made and made.op in kinds and reads[var] == 1 and not made.has_effects() else None

        block.ops = []
        for operation in operations:
            for term, addend in (operation.inputs, operation.inputs[::-1]) if _adds_floats(operation) else ():
                reshape = only_for(term, ops.reshape_op)
                product = only_for(reshape.inputs[0] if reshape else term, ops.matmul, packed_matmul)
                if product and _fits(product.result, term, addend):
                    with Builder(block, operation.role, product.location).active() as builder:
                        (total,) = apply(matmul_add, *product.inputs, addend, **product.attributes)
                    absorbed |= {product, reshape or product}
                    if reshape:
                        block.ops.append(reshape.copy({product.result: builder.as_var(total)}))
                    block.ops[-1].results = operation.results
                    break
            else:
                block.ops.append(operation)
        block.ops = [operation for operation in block.ops if operation not in absorbed]


def _adds_floats(operation: Operation) -> bool:
    return operation.op is ops.add and dtype_kind(operation.result.dtype) == "f" and not operation.checked


def _fits(product: Var, term: Var, addend: Var) -> bool:
    """A product of few columns is computed in ways that have no use for this."""
    if product.rank != 2 or dims.static_size(product.shape[1:]) < 4:
        return False
    return addend.shape == product.shape[1:] == term.shape[-1:] or addend.shape == product.shape == term.shape
