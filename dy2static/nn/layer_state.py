"""Loading values into a layer's tensors."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from dy2static.ir.errors import user_error, user_location

from ..tensor.box import Tensor
from ..tensor.creation import to_tensor

_MOST_LISTED = 8


class UnmatchedKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(map(str, items[:_MOST_LISTED])) + more


def load(own: Mapping[str, Tensor], state: Mapping[str, Any], strict: bool) -> UnmatchedKeys:
    """Everything is checked before anything is written."""
    if not hasattr(state, "items"):
        raise user_error(TypeError, f"expected a dict of tensors by name, but got {type(state).__name__}")
    given = {name: to_tensor(value) for name, value in state.items() if name in own}
    missing, surplus = [name for name in own if name not in given], [name for name in state if name not in own]
    loaded = {own[name] for name in given}
    unset = [name for name in missing if own[name] not in loaded]  # A shared tensor needs only one of its names.
    misfits = [
        f"{name} is {own[name].dtype}{own[name].shape} but got {value.dtype}{value.shape}"
        for name, value in given.items()
        if (value.shape, value.dtype) != (own[name].shape, own[name].dtype)
    ]
    if misfits or (strict and (unset or surplus)):
        faults = {"do not fit": misfits, "missing": unset, "surplus": surplus}
        lines = "".join(f"\n  {kind}: {_listed(items)}" for kind, items in faults.items() if items)
        raise user_error(ValueError, f"the state does not match the layer, so nothing was loaded{lines}")
    if unset:
        at, message = user_location(), f"The state has no values for {_listed(unset)}, which stay as they are."
        warnings.warn_explicit(message, UserWarning, at.file if at else "<unknown>", at.line if at else 0)
    for name, value in given.items():
        own[name].set_value(value)
    return UnmatchedKeys(missing, surplus)
