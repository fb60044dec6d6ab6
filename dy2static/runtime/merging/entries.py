"""Joining dicts whose keys differ.

Each value becomes an `OptionalEntry`, which says whether the key is there, and its rank in the order of insertion.
Unless the paths give a key different ranks, those are constants.
"""

from __future__ import annotations

from typing import Any

from ...core.number import DTYPE_OF
from ..objects.kinds import same_constant
from ..objects.values import OptionalEntry
from .schemas import NOTHING, Invariant, NumberLeaf, Schema, Struct


def _constant(value: int) -> Schema:
    return Invariant(value, NumberLeaf(DTYPE_OF[type(value)], value))


def is_optional(schema: Struct) -> bool:
    first = schema.children[0] if schema.kind is dict and schema.children else None
    return isinstance(first, Struct) and first.kind is OptionalEntry


def _is_same_key(a: Any, b: Any) -> bool:
    if type(a) is type(b) is tuple:
        return len(a) == len(b) and all(map(_is_same_key, a, b))
    return same_constant(a, b)


def aligned(a: Schema, b: Schema) -> tuple[Schema, Schema]:
    """Two dicts with the same keys, unless some are equal and yet differ, as 1 and 1.0 do."""
    if not (isinstance(a, Struct) and isinstance(b, Struct) and a.kind is b.kind is dict):
        return a, b
    keys = {key: key for key in a.keys}
    if not all(_is_same_key(keys.setdefault(key, key), key) for key in b.keys):
        return a, b
    return with_keys(a, tuple(keys)), with_keys(b, tuple(keys))


def with_keys(schema: Struct, keys: tuple[Any, ...]) -> Struct:
    """A dict's schema or snapshot, with an optional entry for each of the keys."""
    own = dict(zip(schema.keys, schema.children, strict=True))
    if not is_optional(schema):
        for rank, (key, child) in enumerate(own.items()):
            own[key] = Struct(OptionalEntry, (), [_constant(True), _constant(rank), child])
    absent = Struct(OptionalEntry, (), [_constant(False), NOTHING, NOTHING])
    return Struct(dict, keys, [own.get(key, absent) for key in keys], schema.origins)
