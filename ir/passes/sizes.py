"""Sharing the symbols of unknown sizes. Once repeated work is shared, many turn out to come from one variable."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from .. import dims, ops, types
from ..dims import Dim, Shape, Symbol
from ..program import Block, Operation, Var


def share_sizes(root: Block) -> None:
    """A new size that is made from the same variable as an older one takes its symbol, so that their ops can fuse."""
    seen: set[Dim] = {dims.ANY}

    def visit(block: Block, symbols: dict[Var, Symbol], older: dict[Symbol, Symbol]) -> None:
        def define(variables: Iterable[Var]) -> None:
            for var in variables:
                seen.update(shape := types.innermost(var.type).shape)
                if not older.keys().isdisjoint(shape):
                    var.type = types.map_symbols(var.type, lambda size: older.get(size, size))

        define(block.params)
        for operation in block.ops:
            for nested in operation.executed_blocks:
                visit(nested, dict(symbols), dict(older))
            for var, size in _given_sizes(operation):
                if isinstance(size, Symbol) and size is not dims.ANY:
                    first = symbols.setdefault(var, older.get(size, size))
                    older.update({size: first} if size not in seen and first != size else {})
            define(operation.results)
            if operation.checked and isinstance(operation.op, ops.Elementwise):
                operation.checked = not all(_fits(var.shape, operation.result.shape) for var in operation.inputs)

    visit(root, {}, {})


def _fits(shape: Shape, result: Shape) -> bool:
    return all(a == 1 or (a == b and a is not dims.ANY) for a, b in zip(shape[::-1], result[::-1], strict=False))


def _given_sizes(operation: Operation) -> Iterator[tuple[Var, Dim]]:
    """The variables that the op takes, or gives, as sizes."""
    if operation.op is ops.dim:
        yield operation.result, operation.inputs[0].shape[operation.attributes["axis"]]
    elif operation.op in (ops.slice_op, ops.reshape_op, ops.broadcast_op, ops.fill_constant, ops.iota):
        pattern = operation.attributes["shape"]
        unknown = [size for size, given in zip(operation.result.shape, pattern, strict=True) if given is None]
        yield from zip(reversed(operation.inputs), reversed(unknown), strict=False)
