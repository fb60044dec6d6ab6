"""Lists, as ONNX sequences.

A sequence holds only tensors and has no empty slots. So a list of lists holds each inner one packed
into a few tensors, and in a program that asks which slots are empty, each list carries a mask.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from dy2static.ir import ops
from dy2static.ir.program import Operation
from dy2static.ir.types import BOOL, INT64, DType, ListType, Type

from ..graph import Graph, Wire
from .registry import rule


class Listed(NamedTuple):
    """One sequence for each tensor that an element packs into, and which slots are filled."""

    columns: Sequence[Wire]
    mask: Wire | None


Held: TypeAlias = Wire | Listed
Cell: TypeAlias = tuple[DType, int]  # The dtype and rank of a tensor.


def wires_of(value: Held) -> list[Wire]:
    return [value] if isinstance(value, Wire) else [*value.columns, *([value.mask] if value.mask else [])]


def from_wires(g: Graph, type_: Type, wires: Iterator[Wire]) -> Held:
    if not isinstance(type_, ListType):
        return next(wires)
    return Listed([next(wires) for _ in _cells(g, type_.element)], next(wires) if g.masks_lists else None)


def _cells(g: Graph, type_: Type) -> list[Cell]:
    """The tensors that a value packs into. A sequence becomes its elements end to end, and their shapes."""
    if not isinstance(type_, ListType):
        return [(type_.dtype, len(type_.shape))]
    pairs = [cell for dtype, _ in _cells(g, type_.element) for cell in ((dtype, 1), (INT64, 2))]
    return [*pairs, *([(BOOL, 1)] if g.masks_lists else [])]


def _empty(g: Graph, dtype: DType) -> Wire:
    g.require_opset(14)
    sequence = Wire(g.unique("SequenceEmpty"), dtype, is_sequence=True)
    g.node("SequenceEmpty", [], [sequence], dtype=dtype)
    return sequence


def _length(g: Graph, sequence: Wire) -> Wire:
    return g.op("SequenceLength", sequence, dtype=INT64)


def _pack(g: Graph, type_: Type, value: Held) -> list[Wire]:
    if isinstance(value, Wire):
        return [value]
    assert isinstance(type_, ListType)
    columns = zip(value.columns, _cells(g, type_.element), strict=True)
    packed = [wire for column, (_, rank) in columns for wire in _pack_column(g, column, rank)]
    return [*packed, *([value.mask] if value.mask else [])]


def _pack_column(g: Graph, column: Wire, rank: int) -> list[Wire]:
    def step(i: Wire, state: Sequence[Wire]) -> list[Wire]:
        item = g.op("SequenceAt", column, i)
        parts = g.reshape(item, g.constant([-1])), g.unsqueeze(g.shape(item), 0)
        return [g.op("SequenceInsert", pieces, part) for pieces, part in zip(state, parts, strict=True)]

    nothing = g.full(g.constant([0]), 0, column.dtype), g.full(g.constant([0, rank]), 0, INT64)
    initial = [g.op("SequenceInsert", _empty(g, part.dtype), part) for part in nothing]
    return [g.op("ConcatFromSequence", pieces, axis=0) for pieces in g.repeat(_length(g, column), initial, step)]


def _unpack(g: Graph, type_: Type, cells: Sequence[Wire]) -> Held:
    if not isinstance(type_, ListType):
        return cells[0]
    columns = [_unpack_column(g, *cells[i : i + 2]) for i in range(0, len(cells) - 1, 2)]
    return Listed(columns, cells[-1] if g.masks_lists else None)


def _unpack_column(g: Graph, elements: Wire, shapes: Wire) -> Wire:
    def step(i: Wire, state: Sequence[Wire]) -> list[Wire]:
        (column, start), shape = state, g.op("Gather", shapes, i)
        count = g.op("ReduceProd", g.op("Concat", shape, g.constant([1]), axis=0), keepdims=1)
        stop = g.op("Add", start, count)
        return [g.op("SequenceInsert", column, g.reshape(g.op("Slice", elements, start, stop), shape)), stop]

    return g.repeat(g.wire(g.size(shapes, 0)), [_empty(g, elements.dtype), g.constant([0])], step)[0]


def new_list(g: Graph, element: Type) -> Listed:
    columns = [_empty(g, dtype) for dtype, _ in _cells(g, element)]
    return Listed(columns, g.constant([], BOOL) if g.masks_lists else None)


def appended(g: Graph, items: Listed, type_: Type, value: Held) -> Listed:
    columns = [g.op("SequenceInsert", *pair) for pair in zip(items.columns, _pack(g, type_, value), strict=True)]
    return Listed(columns, items.mask and g.op("Concat", items.mask, g.constant([True], BOOL), axis=0))


def _positions(g: Graph, mask: Wire) -> Wire:
    return g.op("Range", 0, g.size(mask, 0), 1)


@rule(ops.list_new)
def _new(g: Graph, operation: Operation, *, element: Type) -> Listed:
    return new_list(g, element)


@rule(ops.undefined)
def _undefined(g: Graph, operation: Operation, *, type: Type) -> Held:
    if isinstance(type, ListType):
        return new_list(g, type.element)
    if not type.shape:
        return g.constant(0, type.dtype)
    return g.full(g.constant([size if isinstance(size, int) else 0 for size in type.shape]), 0, type.dtype)


@rule(ops.list_retype)
def _retype(g: Graph, operation: Operation, items: Listed, *, element: Type) -> Listed:
    return items


@rule(ops.list_get)
def _get(g: Graph, operation: Operation, items: Listed, index: Wire) -> Held:
    return _unpack(g, operation.result.type, [g.op("SequenceAt", column, index) for column in items.columns])


@rule(ops.list_set)
def _set(g: Graph, operation: Operation, items: Listed, index: Wire, value: Held) -> Listed:
    cells, length = _pack(g, operation.inputs[2].type, value), _length(g, items.columns[0])

    def inserted(columns: Sequence[Wire], *position: Wire) -> list[Wire]:
        return [g.op("SequenceInsert", column, cell, *position) for column, cell in zip(columns, cells, strict=True)]

    def replace() -> list[Wire]:
        return [g.op("SequenceErase", column, g.op("Add", index, 1)) for column in inserted(items.columns, index)]

    def extend() -> list[Wire]:
        if not items.mask:
            return inserted(items.columns, index)
        # An empty slot holds a stand-in.
        return g.repeat(g.op("Sub", g.op("Add", index, 1), length), items.columns, lambda _, state: inserted(state))

    columns = g.branch(g.op("Less", index, length), replace, extend)
    if not items.mask:
        return Listed(columns, None)
    growth = g.op("Max", g.op("Sub", g.op("Add", index, 1), length), 0)
    mask = g.op("Concat", items.mask, g.full(g.vector([growth]), False, BOOL), axis=0)
    return Listed(columns, g.op("Or", mask, g.op("Equal", _positions(g, mask), index)))


@rule(ops.list_clear)
def _clear(g: Graph, operation: Operation, items: Listed, index: Wire) -> Listed:
    assert items.mask is not None
    return Listed(items.columns, g.op("And", items.mask, g.op("Not", g.op("Equal", _positions(g, items.mask), index))))


@rule(ops.list_has)
def _has(g: Graph, operation: Operation, items: Listed, index: Wire) -> Wire:
    assert items.mask is not None
    padded = g.op("Concat", items.mask, g.constant([False], BOOL), axis=0)
    return g.op("Gather", padded, g.op("Max", g.op("Min", index, g.size(items.mask, 0)), -1))


@rule(ops.list_extent)
def _extent(g: Graph, operation: Operation, items: Listed) -> Wire:
    if not items.mask:
        return _length(g, items.columns[0])
    ends = g.op("Where", items.mask, g.op("Add", _positions(g, items.mask), 1), 0)
    return g.reduce("ReduceMax", g.op("Concat", ends, g.constant([0]), axis=0), [0])


def first(g: Graph, items: Listed, count: Wire) -> Wire:
    """The first `count` tensors of a list, as a sequence."""
    surplus = g.op("Sub", _length(g, items.columns[0]), count)
    return g.repeat(surplus, items.columns, lambda _, state: [g.op("SequenceErase", state[0])])[0]
