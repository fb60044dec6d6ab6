"""Matching `input_spec` with the arguments of a call."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np

from dy2static.ir.errors import user_error, user_location
from dy2static.ir.introspection import signature_of

from ..core.structures import Invocation, map_items
from ..ndarray.inputs import library_of
from ..runtime.objects.kinds import attribute_names
from ..static.input_spec import InputSpec
from ..tensor.box import Tensor
from ..tensor.creation import zeros
from .modules import is_torch_module, is_torch_tensor, torch_example
from .tracebacks import warn_once

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Leaf: TypeAlias = InputSpec | Tensor | np.ndarray  # What stands for a tensor.
Nested: TypeAlias = "Sequence[Spec] | Mapping[Any, Spec] | SimpleNamespace | DataclassInstance"
Spec: TypeAlias = "Leaf | Nested | float | str | None"  # The entry in `input_spec` for one argument.


def is_leaf(entry: object) -> TypeGuard[Leaf]:
    """One of PyTorch's tensors is one too."""
    return isinstance(entry, Leaf) or is_torch_tensor(entry)


def check(input_spec: Sequence[Spec] | None) -> None:
    if input_spec is not None and not isinstance(input_spec, (list, tuple)):
        raise TypeError(f"input_spec must be a list with one entry per argument, but got {type(input_spec).__name__}")


def _pairs(spec: Spec, value: Any, name: str) -> Iterator[tuple[InputSpec, Any, str]]:
    if is_leaf(spec) and not isinstance(spec, np.ndarray):
        yield spec if isinstance(spec, InputSpec) else InputSpec.from_tensor(spec), value, name
    elif isinstance(spec, (list, tuple)) and isinstance(value, (list, tuple)):
        for i, (inner, item) in enumerate(zip(spec, value, strict=False)):
            yield from _pairs(inner, item, f"{name}[{i}]")
    elif isinstance(spec, dict) and isinstance(value, dict):
        for key in spec.keys() & value.keys():
            yield from _pairs(spec[key], value[key], f"{name}[{key!r}]")


def spread_arguments(bound: inspect.BoundArguments, pattern: str) -> Iterator[tuple[str, Any]]:
    """Each argument with its name. `pattern` names an item of `*args`, from that parameter's name and its index."""
    for name, value in bound.arguments.items():
        if bound.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
            yield from ((pattern.format(name, i), item) for i, item in enumerate(value))
        else:
            yield name, value


def open_sizes(input_spec: Sequence[Spec] | None, call: Invocation) -> dict[int, tuple[int, ...]]:
    """The declared shape of each tensor argument, by its identity. One that does not fit gets its own program."""
    if input_spec is None:
        return {}
    bound = signature_of(call.function).bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    named = list(spread_arguments(bound, "{}[{}]"))
    if len(input_spec) > len(named):
        raise user_error(
            ValueError, f"input_spec has {len(input_spec)} entries, but the function takes {len(named)} arguments"
        )
    declared = {}
    for entry, (name, argument) in zip(input_spec, named, strict=False):
        for spec, value, label in _pairs(entry, argument, name):
            if library_of(value) and not spec.accepts(value):
                continue  # It gets a program of its own.
            if (isinstance(value, Tensor) or is_torch_tensor(value)) and not spec.accepts(value):
                wanted, found = f"{spec.dtype}{list(spec.shape)}", f"{value.dtype}{list(value.shape)}"
                problem = f"`{label}` is {found}, but its InputSpec says {wanted}."
                warn_once(user_location(), label, "An argument gets a program of its own:", problem)
                continue
            declared[id(value)] = spec.shape
    return declared


def map_leaves(entry: Spec, change: Callable[[Leaf], Spec]) -> Any:
    """A copy of an argument, or of its entry in `input_spec`, with `change` of whatever stands for a tensor."""
    if is_leaf(entry):
        return change(entry)
    if isinstance(entry, (list, tuple, dict)):
        return map_items(lambda inner: map_leaves(inner, change), entry)
    if isinstance(entry, SimpleNamespace) or dataclasses.is_dataclass(type(entry)):
        clone = copy.copy(entry)
        for name in attribute_names(entry):
            if not name.startswith("_"):
                object.__setattr__(clone, name, map_leaves(getattr(entry, name), change))
        return clone
    return entry


def examples(input_spec: Sequence[Spec] | None, owner: object) -> tuple[Spec, ...]:
    """Arguments to trace with, when there has been no call."""

    def example(spec: Leaf) -> Leaf:
        if isinstance(spec, InputSpec) and is_torch_module(owner):
            return torch_example(spec, False, owner)  # type: ignore[no-any-return]
        return zeros([abs(size) for size in spec.shape], spec.dtype) if isinstance(spec, InputSpec) else spec

    if input_spec is None:
        raise ValueError("there is no program yet: call the function, or give to_static an input_spec")
    return tuple(map_leaves(entry, example) for entry in input_spec)


def of_call(call: Invocation) -> list[Spec] | None:
    """The `input_spec` that these arguments fit, if they can all be given by position."""
    try:
        bound = signature_of(call.function).bind(*call.args, **call.kwargs)
        if bound.kwargs:
            bound.apply_defaults()
        if call.kwargs.keys() & bound.kwargs.keys():
            return None
        return [map_leaves(value, lambda leaf: InputSpec(leaf.shape, leaf.dtype)) for value in bound.args]
    except (TypeError, ValueError, RecursionError):  # No signature, a dtype that no tensor has, or a cycle.
        return None
