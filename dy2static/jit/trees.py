"""The arguments and results of a transformation: lists, tuples, dicts and dataclasses, nested, around *leaves*."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dy2static.ir.errors import user_error
from dy2static.ir.types import dtype_kind

from ..core.box import Box
from ..core.number import Number
from ..core.structures import entries, map_items
from ..core.tracer import is_tracing
from ..runtime.control import lists
from ..runtime.evaluation import new
from ..runtime.objects.kinds import attribute_names
from ..runtime.python import accesses
from ..runtime.trace import current


def is_inexact(leaf: object) -> bool:
    """Whether it has floats, real or complex, and so may have a derivative."""
    if isinstance(leaf, (Box, np.ndarray, np.generic)):
        return dtype_kind(leaf.dtype) in "fc"
    return issubclass(leaf.kind if isinstance(leaf, Number) else type(leaf), (float, complex))


def is_record(value: object) -> bool:
    return dataclasses.is_dataclass(type(value))


def _is_cached(record: object, name: str) -> bool:
    """Then it is left out, so that it is computed again from the fields, and passes their derivatives on."""
    return isinstance(getattr(type(record), name, None), functools.cached_property)


def children(tree: Any) -> dict[object, Any] | None:
    """By position, key or name. None for a leaf."""
    if is_record(tree):
        if is_tracing() and current().is_outside(tree) and hasattr(tree, "__dict__"):
            current().guard_attribute_names(tree)
        read = accesses.get_attribute if is_tracing() else getattr
        return {name: read(tree, name) for name in attribute_names(tree) if not _is_cached(tree, name)}
    if not isinstance(tree, (list, tuple, dict)):
        return None
    if is_tracing() and not isinstance(tree, tuple):
        current().inspect(tree)
        if isinstance(tree, list) and lists.has_segment(tree):
            raise lists.as_segment(tree).refusal()
    return dict(entries(tree))


def _rebuilt(tree: Any, items: dict[Any, object]) -> Any:
    """A dataclass is made without its `__init__`, which might refuse a gradient for a value."""
    if is_record(tree):
        made = object.__new__(type(tree))
        for name, item in items.items():
            object.__setattr__(made, name, item)
    else:
        remaining = iter(items.values())
        made = map_items(lambda _: next(remaining), tree)
    return new(made) if is_tracing() and not isinstance(made, tuple) else made


def mapped(change: Callable[[Any], object], tree: Any, of_field: Callable[[Any], object] | None = None) -> Any:
    """A new tree, with `change` of each leaf; or `of_field`, of one within a dataclass."""
    if (items := children(tree)) is None:
        return change(tree)
    change = of_field if of_field and is_record(tree) else change
    return _rebuilt(tree, {key: mapped(change, item, of_field) for key, item in items.items()})


def leaves(tree: object) -> list[Any]:
    items = children(tree)
    return [tree] if items is None else [leaf for item in items.values() for leaf in leaves(item)]


def with_leaves(tree: object, values: Iterable[object]) -> Any:
    remaining = iter(values)
    return mapped(lambda _: next(remaining), tree)


def aligned(tree: object, other: object, what: str, spreads: bool = False) -> list[Any]:
    """For each leaf of `tree`, what `other` has in that place. If it `spreads`, a leaf there stands for a subtree."""
    own, given = children(tree), children(other)
    if own is None:
        return [other]
    if given is None and (spreads or other is None):
        return [other] * len(leaves(tree))
    if given is None or own.keys() != given.keys():
        found = f"a {type(other).__name__}" if given is None else list(given)
        raise user_error(ValueError, f"{what} must have the items {list(own)}, not {found}")
    return [leaf for key, item in own.items() for leaf in aligned(item, given[key], what, spreads)]
