"""Loading values into a layer's tensors."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dy2static.ir.errors import user_error, user_location

from ..core.tracer import at_once
from ..tensor.box import Tensor
from ..tensor.creation import to_tensor
from ..tensor.typing import TensorLike

_MOST_LISTED = 8


class UnmatchedKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(map(str, items[:_MOST_LISTED])) + more


def _are_equal(a: Tensor, b: Tensor) -> bool:
    return bool(np.array_equal(a.numpy(), b.numpy(), equal_nan=True))


def _conflicts(
    pairs: Sequence[tuple[str, Tensor]], given: Mapping[str, Tensor], state: Mapping[str, TensorLike]
) -> list[str]:
    """The names that lead to one tensor, and were given different values."""
    first_names: dict[Tensor, str] = {}
    found = []
    for name, tensor in pairs:
        first = first_names.setdefault(tensor, name)
        if state[first] is not state[name] and not _are_equal(given[first], given[name]):
            found.append(f"{first} and {name}")
    return found


def load(own: Sequence[tuple[str, Tensor]], state: Mapping[str, TensorLike], strict: bool) -> UnmatchedKeys:
    """Everything is checked before anything is written. In `own`, a name or a tensor may occur twice."""
    with at_once():
        return _load(own, state, strict)


def _load(own: Sequence[tuple[str, Tensor]], state: Mapping[str, TensorLike], strict: bool) -> UnmatchedKeys:
    if not hasattr(state, "items"):
        raise user_error(TypeError, f"expected a dict of tensors by name, but got {type(state).__name__}")
    names = dict(own)
    given = {name: to_tensor(value) for name, value in state.items() if name in names}
    missing, surplus = [name for name in names if name not in given], [name for name in state if name not in names]
    pairs = [(name, tensor) for name, tensor in own if name in given]
    loaded = {tensor: given[name] for name, tensor in pairs}
    unset = [name for name, tensor in own if tensor not in loaded]  # A shared tensor needs only one of its names.
    mismatches = [
        f"{name} is {tensor.dtype}{tensor.shape} but got {given[name].dtype}{given[name].shape}"
        for name, tensor in pairs
        if (given[name].shape, given[name].dtype) != (tensor.shape, tensor.dtype)
    ]
    ambiguous = [name for name, tensor in pairs if names[name] is not tensor]
    conflicts = [] if mismatches else _conflicts(pairs, given, state)
    if mismatches or ambiguous or conflicts or (strict and (unset or surplus)):
        faults = {
            "do not fit": mismatches,
            "one tied tensor, but different values": conflicts,
            "the name of several parameters": ambiguous,
            "missing": unset,
            "surplus": surplus,
        }
        lines = "".join(f"\n  {kind}: {_listed(items)}" for kind, items in faults.items() if items)
        raise user_error(ValueError, f"the state does not match the layer, so nothing was loaded{lines}")
    if unset:
        at, message = user_location(), f"The state has no values for {_listed(unset)}, which stay as they are."
        warnings.warn_explicit(message, UserWarning, at.file if at else "<unknown>", at.line if at else 0)
    for tensor, value in loaded.items():
        tensor.set_value(value)
    return UnmatchedKeys(missing, surplus)
