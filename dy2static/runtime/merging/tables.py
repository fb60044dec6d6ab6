"""Many plain values of one schema, such as the numbers in nested lists, as a few arrays.

`columns` makes the arrays in Python, and `lists_from` is the loop that reads them in the program.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Size, Value, grad_enabled, setting
from dy2static.ir.types import INT64, Array

from ...core.number import KINDS
from ..objects.kinds import same_constant
from .schemas import DynamicList, Invariant, Leaf, NumberLeaf, Schema, Struct, TensorLeaf, Union, leaf_types, stored


class Misfit(Exception):
    """The values are not of the schema."""


def scalar_class(schema: Schema) -> type | None:
    """That of the values of a leaf, if they are Python's or NumPy's numbers."""
    if isinstance(schema, NumberLeaf):
        return KINDS[schema.dtype]
    if not isinstance(schema, TensorLeaf) or schema.scalar_dtype is None:
        return None
    return schema.type.dtype.type if schema.scalar_dtype == schema.type.dtype else None


def columns(values: Sequence[Any], schema: Schema) -> list[Array]:
    kinds = set(map(type, values))
    if isinstance(schema, Invariant):
        return []
    if isinstance(schema, Leaf) and scalar_class(schema) and kinds <= {scalar_class(schema)}:
        return [np.fromiter(values, schema.scalar_dtype, len(values))]
    if isinstance(schema, Union):
        return _tagged_columns(values, schema)
    if not isinstance(schema, (Struct, DynamicList)) or not kinds <= {schema.kind}:
        raise Misfit
    lengths = list(map(len, values))
    if isinstance(schema, DynamicList) and (schema.count is None or set(lengths) <= {schema.count}):
        bounds = np.cumsum([0, *lengths], dtype=INT64)
        return [bounds, *columns(list(itertools.chain.from_iterable(values)), schema.element)]
    if isinstance(schema, Struct) and set(lengths) <= {len(schema.children)}:
        return [each for i, child in enumerate(schema.children) for each in columns([row[i] for row in values], child)]
    raise Misfit


def _tagged_columns(values: Sequence[Any], schema: Union) -> list[Array]:
    options = schema.alternatives
    by_class = {scalar_class(each): i for i, each in enumerate(options)}
    constants = [(i, each.value) for i, each in enumerate(options) if isinstance(each, Invariant)]
    tags = [by_class.get(type(value), -1) for value in values]
    for position in [i for i, tag in enumerate(tags) if tag < 0]:
        tags[position] = next((i for i, each in constants if same_constant(each, values[position])), -1)
    if -1 in tags or not all(isinstance(each, Invariant) or scalar_class(each) for each in options):
        raise Misfit
    found = [np.array(tags, INT64)]
    for i, each in enumerate(options):
        if isinstance(each, Leaf):
            own = values if i == schema.widest else [v if tag == i else 0 for v, tag in zip(values, tags, strict=True)]
            found.append(np.array(own, each.scalar_dtype))
    return found


def element(vector: Value, position: Size) -> Value:
    return ops.reshape(ops.narrow(vector, 0, position, 1), [])


def lists_from(schema: Schema, arrays: Sequence[Value], count: Size) -> Sequence[Value]:
    """One IR list for each leaf of the schema."""
    with setting(grad_enabled, False):
        return _filled(schema, _reader(schema, iter(arrays)), count)


def _filled(schema: Schema, read: Callable[[Value], Sequence[Value]], count: Size) -> Sequence[Value]:
    empty = [ops.list_new(element=type_) for type_, _ in leaf_types(schema)]
    return for_loop(count, empty, lambda i, lists: stored(lists, i, read(i))) if empty else []


def _reader(schema: Schema, arrays: Iterator[Value]) -> Callable[[Value], Sequence[Value]]:
    """What gives the leaves of the value at a position."""
    if isinstance(schema, Struct):
        readers = [_reader(child, arrays) for child in schema.children]
        return lambda i: [leaf for read in readers for leaf in read(i)]
    if not isinstance(schema, DynamicList):
        own = [next(arrays) for _ in leaf_types(schema)]
        return lambda i: [element(each, i) for each in own]
    bounds, read_item = next(arrays), _reader(schema.element, arrays)

    def read_list(i: Value) -> list[Value]:
        first = element(bounds, i)
        count = element(bounds, i + 1) - first
        lists = _filled(schema.element, lambda j: read_item(first + j), count)
        return [count, *[ops.as_index(0)] * schema.is_shifted, *lists]

    return read_list
