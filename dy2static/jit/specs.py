"""Matching `input_spec` with the arguments of a call."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from dy2static.ir.errors import user_error
from dy2static.ir.introspection import signature_of

from ..ndarray.inputs import library_of
from ..runtime.objects.kinds import attribute_names
from ..static import InputSpec
from ..tensor.box import Tensor
from ..tensor.creation import zeros

LEAVES = (InputSpec, Tensor, np.ndarray)


def check(input_spec: Any) -> None:
    if input_spec is not None and not isinstance(input_spec, (list, tuple)):
        raise TypeError(f"input_spec must be a list with one entry per argument, but got {type(input_spec).__name__}")


def _pairs(spec: Any, value: Any, name: str) -> Iterator[tuple[InputSpec, Any, str]]:
    if isinstance(spec, (InputSpec, Tensor)):
        yield InputSpec.from_tensor(spec) if isinstance(spec, Tensor) else spec, value, name
    elif isinstance(spec, (list, tuple)) and isinstance(value, (list, tuple)):
        for i, (inner, item) in enumerate(zip(spec, value, strict=False)):
            yield from _pairs(inner, item, f"{name}[{i}]")
    elif isinstance(spec, dict) and isinstance(value, dict):
        for key in spec.keys() & value.keys():
            yield from _pairs(spec[key], value[key], f"{name}[{key!r}]")


def open_sizes(input_spec: Sequence[Any] | None, function: Any, args: Any, kwargs: Any) -> dict[int, tuple[int, ...]]:
    """The declared shape of each tensor argument, by its identity. Raises if one does not fit."""
    if input_spec is None:
        return {}
    bound = signature_of(function).bind(*args, **kwargs)
    bound.apply_defaults()
    named = []
    for name, value in bound.arguments.items():
        is_variadic = bound.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        named += [(f"{name}[{i}]", item) for i, item in enumerate(value)] if is_variadic else [(name, value)]
    if len(input_spec) > len(named):
        raise user_error(
            ValueError, f"input_spec has {len(input_spec)} entries, but the function takes {len(named)} arguments"
        )
    declared = {}
    for entry, (name, argument) in zip(input_spec, named, strict=False):
        for spec, value, label in _pairs(entry, argument, name):
            if library_of(value) and not spec.accepts(value):
                continue  # It gets a program of its own.
            if isinstance(value, Tensor) and not spec.accepts(value):
                wanted, found = f"{spec.dtype}{list(spec.shape)}", f"{value.dtype}{list(value.shape)}"
                raise user_error(ValueError, f"argument `{label}` is {found}, but its InputSpec says {wanted}")
            declared[id(value)] = spec.shape
    return declared


def map_leaves(entry: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of an argument, or of its entry in `input_spec`, with `change` of whatever stands for a tensor."""
    if isinstance(entry, LEAVES):
        return change(entry)
    if isinstance(entry, dict):
        return {key: map_leaves(inner, change) for key, inner in entry.items()}
    if isinstance(entry, (list, tuple)):
        items = [map_leaves(inner, change) for inner in entry]
        return items if isinstance(entry, list) else tuple.__new__(type(entry), items)
    if isinstance(entry, SimpleNamespace) or dataclasses.is_dataclass(type(entry)):
        twin = copy.copy(entry)
        for name in attribute_names(entry):
            if not name.startswith("_"):
                object.__setattr__(twin, name, map_leaves(getattr(entry, name), change))
        return twin
    return entry


def examples(input_spec: Sequence[Any] | None) -> tuple[Any, ...]:
    """Arguments to trace with, when there has been no call."""

    def example(spec: Any) -> Any:
        return zeros([abs(size) for size in spec.shape], spec.dtype) if isinstance(spec, InputSpec) else spec

    if input_spec is None:
        raise ValueError("there is no program yet: call the function, or give to_static an input_spec")
    return tuple(map_leaves(entry, example) for entry in input_spec)


def of_call(function: Any, args: Any, kwargs: Any) -> list[Any] | None:
    """The `input_spec` that these arguments fit, if they can all be given by position."""
    try:
        bound = signature_of(function).bind(*args, **kwargs)
        if bound.kwargs:
            bound.apply_defaults()
        if kwargs.keys() & bound.kwargs.keys():
            return None
        return [map_leaves(value, lambda leaf: InputSpec(leaf.shape, leaf.dtype)) for value in bound.args]
    except (TypeError, ValueError, RecursionError):  # No signature, a dtype that no tensor has, or a cycle.
        return None
