"""Giving unknown sizes the names by which a compiled program holds them."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Sequence

from dy2static.ir import dims, ops, types
from dy2static.ir.dims import Dim, Symbol
from dy2static.ir.program import Block, Operation, Role, Var

WRONG_SIZE = "a gradient has size {} where its tensor has {}"


def _first(symbol: Symbol, earlier: dict[Symbol, Symbol]) -> Symbol:
    while symbol in earlier:
        symbol = earlier[symbol]
    return symbol


def _meetings(operation: Operation) -> Iterable[Sequence[Dim | None]]:
    """The groups of sizes that the op needs to be equal."""
    if isinstance(operation.op, ops.Elementwise):
        return itertools.zip_longest(*(var.shape[::-1] for var in operation.inputs))
    if operation.op is ops.reshape_op:
        sides = [[dim for dim in var.shape if dim != 1] for var in (operation.inputs[0], operation.result)]
        return zip(*sides, strict=True) if len(sides[0]) == len(sides[1]) == 1 else ()
    return ()


def _equal_sizes(root: Block) -> dict[Symbol, Symbol]:
    """Values that a loop saved come back with sizes of their own, which would keep their ops from fusing.

    A VJP only combines values whose sizes agree, so within a block the younger of two such sizes is the older.
    """
    ages: dict[Symbol, int] = {}  # Of the symbols in scope.
    homes: dict[Symbol, Block] = {}
    births, pairs = collections.Counter[Symbol](), list[list[Symbol]]()

    def define(variables: Sequence[Var], block: Block) -> None:
        for var in variables:
            for dim in var.shape if isinstance(var.type, types.TensorType) else ():
                if isinstance(dim, Symbol) and dim not in ages:
                    ages[dim], homes[dim] = len(ages), block
                    births[dim] += 1

    def visit(block: Block) -> None:
        outside = len(ages)
        define(block.params, block)
        for operation in block.ops:
            for nested in operation.blocks:
                visit(nested)
            define(operation.results, block)
            for meeting in _meetings(operation) if operation.checked and Role.GRADIENT_PASS in operation.role else ():
                symbols = sorted({dim for dim in meeting if isinstance(dim, Symbol)}, key=ages.__getitem__)
                pairs.extend([symbols[0], younger] for younger in symbols[1:] if ages[younger] >= outside)
        while len(ages) > outside:
            ages.popitem()

    visit(root)
    earlier: dict[Symbol, Symbol] = {}
    order = {symbol: position for position, symbol in enumerate(births)}
    for pair in pairs:
        # A symbol that other blocks also define may stand for another size there.
        older, younger = sorted((_first(symbol, earlier) for symbol in pair), key=order.__getitem__)
        if older != younger and births[older] == births[younger] == 1 and homes[younger] is homes[pair[1]]:
            earlier[younger] = older
    return earlier


def name_each_size(root: Block, merges: bool) -> set[Var]:
    """Give each distinct unknown size a symbol of its own, so that every symbol is some tensor's dimension.

    With `merges`, returns the values that are taken to have an older one's size, which the executor
    must check where they are made.
    """
    names: dict[Symbol, Symbol] = {dims.ANY: dims.ANY}
    earlier = _equal_sizes(root) if merges else {}

    def name(symbol: Symbol) -> Symbol:
        symbol = _first(symbol, earlier)
        return names.get(symbol) or names.setdefault(symbol, dims.fresh())

    assumed: set[Var] = set()

    def rename(variables: Sequence[Var]) -> None:
        for var in variables:
            if isinstance(var.type, types.TensorType) and not earlier.keys().isdisjoint(var.shape):
                assumed.add(var)
            var.type = types.map_symbols(var.type, name)

    rename(root.params)
    for operation in root.walk():
        rename(operation.results)
        for block in operation.blocks:
            rename(block.params)
    return assumed
