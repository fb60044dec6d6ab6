"""Rewrites that pay only where a value has one reader, which local simplification cannot see."""

from __future__ import annotations

import collections

from dy2static.ir import dims, ops, passes
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import Value
from dy2static.ir.program import Block, Operation, Program, Var

_FARTHEST = 32  # Ops that a transpose moves back through.


def rearrange(program: Program) -> None:
    _merge_summed_products(program)
    _transpose_early(program)
    _skip_clearing(program)
    passes.optimize(program)


def _transpose_early(program: Program) -> None:
    """A product or a concatenation that is only wanted transposed is made so at once, which spares a copy."""
    reads = count_reads(program)
    for block in program.blocks:
        producers = block.producers()

        def transposed(x: Var, order: list[int], depth: int = 0, producers: dict[Var, Operation] = producers) -> Value:
            source = producers.get(x) if reads[x] == 1 and depth < _FARTHEST else None
            kind, axes = source and not source.checked and source.op, list(range(x.rank))
            if source and kind is ops.concat_op:
                parts = [transposed(part, order, depth + 1) for part in source.inputs]
                return ops.concat(parts, order.index(source.attributes["axis"]))
            if source and kind is ops.transpose_op:
                return transposed(source.inputs[0], [source.attributes["perm"][axis] for axis in order], depth + 1)
            if source and kind is ops.matmul and order[-1] == x.rank - 2:  # Its rows become the dense axis.
                product = ops.matmul(*map(ops.swap_last, source.inputs[::-1]))
                return ops.transpose(product, [[*axes[:-2], axes[-1], axes[-2]][axis] for axis in order])
            return ops.transpose(x, order)

        # A product reads its operands in either order as fast, so a transpose that only feeds those stays.
        copied = {var for each in block.ops if each.op is not ops.matmul for var in each.reads()}.union(block.yields)
        operations, block.ops = block.ops, []
        for operation in operations:
            if operation.op is ops.transpose_op and operation.result in copied:
                with Builder(block, operation.role, operation.location).active() as builder:
                    made = builder.as_var(transposed(operation.inputs[0], list(operation.attributes["perm"])))
                operation = Operation(ops.identity, [made], operation.results, role=operation.role)
            block.ops.append(operation)


def _skip_clearing(program: Program) -> None:
    """The gradient of `x[i] += y` clears a window, and adds back what it held.

    Only a gradient that is cleared with -0.0, which no sum changes, minds the sign of a zero.
    """
    reads = count_reads(program)
    producers = {var: each for each in program.body.walk() for var in each.results}
    for block in program.blocks:
        writes = {each.result: each for each in block.ops if each.op is ops.update_slice_op and each.role}
        for write in writes.values():
            cleared = writes.get(write.inputs[0])
            if not cleared or reads[cleared.result] > 1 or not _in_same_window(write, cleared):
                continue
            zeros = producers.get(cleared.inputs[1])
            is_cleared = zeros and zeros.op is ops.fill_constant and zeros.attributes["value"] == 0
            if not is_cleared or cleared.attributes["accumulate"] or not write.attributes["accumulate"]:
                continue
            write.inputs[0], write.attributes = cleared.inputs[0], write.attributes | {"accumulate": False}
            read = producers.get(write.inputs[1])
            while read and read.op is ops.reshape_op:
                read = producers.get(read.inputs[0])
            if read and read.op is ops.slice_op and read.inputs[0] is write.inputs[0] and _in_same_window(write, read):
                write.op, write.inputs, write.attributes = ops.identity, write.inputs[:1], {}


def _in_same_window(write: Operation, other: Operation) -> bool:
    """Whether another write, or a slice, covers the same elements."""
    if other.op not in (ops.slice_op, ops.update_slice_op):
        return False
    is_slice, starts = other.op is ops.slice_op, write.inputs[2:]
    corner, window = (other.inputs[1:], other.result) if is_slice else (other.inputs[2:], other.inputs[1])
    is_alike = all(write.attributes[name] == other.attributes[name] for name in ("starts", "steps"))
    return is_alike and corner[: len(starts)] == starts and window.shape == write.inputs[1].shape


def count_reads(program: Program) -> collections.Counter[Var]:
    reads = collections.Counter(var for operation in program.body.walk() for var in operation.inputs)
    reads.update(var for block in program.blocks for var in block.yields)
    return reads


def _merge_summed_products(program: Program) -> None:
    """`a1 @ b1 + a2 @ b2 + ...` becomes `[a1 a2 ...] @ [b1; b2; ...]`, as in the gradient of a shared weight."""
    reads = count_reads(program)
    for block in program.blocks:
        producers = block.producers()
        sums = {each.result: each for each in block.ops if _adds_equal_matrices(each)}
        partial = {var for each in sums.values() for var in each.inputs if var in sums and reads[var] == 1}
        operations, block.ops = block.ops, []
        for operation in operations:
            if operation.op is ops.add and operation.result in sums and operation.result not in partial:
                terms = _terms(operation, sums, partial)
                products = [producers[var] for var in terms if reads[var] == 1 and _is_thin(producers.get(var))]
                if len(products) > 2:
                    operation = _merged(operation, terms, products, producers, block)
            block.ops.append(operation)


def _adds_equal_matrices(operation: Operation) -> bool:
    if operation.op is not ops.add or operation.result.rank != 2:
        return False
    return all(var.shape == operation.result.shape for var in operation.inputs)


def _terms(total: Operation, sums: dict[Var, Operation], partial: set[Var]) -> list[Var]:
    terms, pending = [], list(total.inputs)
    while pending:
        var = pending.pop()
        if var in partial:
            pending += sums[var].inputs
        else:
            terms.append(var)
    return terms


def _is_thin(operation: Operation | None) -> bool:
    """Whether copying a product's operands costs less than writing its result."""
    if operation is None or operation.op is not ops.matmul or not dims.is_static(operation.result.shape):
        return False
    copied = sum(dims.static_size(var.shape, unknown=32) for var in operation.inputs)
    return copied < dims.static_size(operation.result.shape)


def _merged(
    total: Operation, terms: list[Var], products: list[Operation], producers: dict[Var, Operation], block: Block
) -> Operation:
    def joined(operand: int) -> Value:
        parts, axis = [each.inputs[operand] for each in products], 1 - operand
        turned = [producers[var] for var in parts if var in producers and producers[var].op is ops.transpose_op]
        if len(turned) < len(parts):
            return ops.concat(parts, axis)
        return ops.swap_last(ops.concat([each.inputs[0] for each in turned], 1 - axis))

    with Builder(block, total.role, total.location).active() as builder:
        result = ops.matmul(joined(0), joined(1))
        merged = {each.result for each in products}
        for var in terms:
            result = result if var in merged else result + var
    return Operation(ops.identity, [builder.as_var(result)], total.results, role=total.role)
