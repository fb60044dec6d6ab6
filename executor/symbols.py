"""Giving unknown sizes the names by which a compiled program holds them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from dy2static.ir import dims, ops, types
from dy2static.ir.dims import Symbol
from dy2static.ir.program import Block, Role, Var

WRONG_SIZE = "a gradient has size {} where its tensor has {}"


def _first(symbol: Symbol, earlier: dict[Symbol, Symbol]) -> Symbol:
    while symbol in earlier:
        symbol = earlier[symbol]
    return symbol


def _find_equal_sizes(block: Block, births: dict[Symbol, int], earlier: dict[Symbol, Symbol]) -> None:
    """Values that a loop saved come back with sizes of their own, which would keep their ops from fusing.

    A VJP only combines values whose sizes agree, so within a block the younger of two such sizes is the older.
    """
    known = len(births)

    def define(variables: Sequence[Var]) -> None:
        for var in variables:
            for dim in var.shape if isinstance(var.type, types.TensorType) else ():
                if isinstance(dim, Symbol):
                    births.setdefault(dim, len(births))

    define(block.params)
    for operation in block.ops:
        for nested in operation.blocks:
            _find_equal_sizes(nested, births, earlier)
        if operation.checked and Role.GRADIENT_PASS in operation.role and isinstance(operation.op, ops.Elementwise):
            for meeting in itertools.zip_longest(*(var.shape[::-1] for var in operation.inputs)):
                symbols = sorted(
                    {_first(dim, earlier) for dim in meeting if isinstance(dim, Symbol)}, key=births.__getitem__
                )
                earlier.update((younger, symbols[0]) for younger in symbols[1:] if births[younger] >= known)
        define(operation.results)
    while len(births) > known:
        births.popitem()


def name_each_size(root: Block, merges: bool) -> set[Var]:
    """Give each distinct unknown size a symbol of its own, so that every symbol is some tensor's dimension.

    With `merges`, returns the values that are taken to have an older one's size, which the executor
    must check where they are made.
    """
    names: dict[Symbol, Symbol] = {dims.ANY: dims.ANY}
    earlier: dict[Symbol, Symbol] = {}
    if merges:
        _find_equal_sizes(root, {}, earlier)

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
