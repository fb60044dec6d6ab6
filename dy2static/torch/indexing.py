"""`tensor[index]`. PyTorch's own code takes no traced number there, so those parts of an index are applied first."""

from __future__ import annotations

import operator
from typing import Any

import torch

from dy2static.ir.errors import user_error
from dy2static.ir.types import BOOL, UINT8

from ..core.box import Box
from ..core.number import Number
from ..core.structures import flattened
from . import calls, dtypes
from .box import TorchBox
from .memory import CPU
from .state import tensors

_aten = torch.ops.aten


def _as_number(given: Any) -> Any:
    is_position = isinstance(given, Box) and not given.ndim and given.dtype.kind == "i"
    return given.item() if is_position else given


def _prepared(given: Any) -> Any:
    if type(given) is slice:
        return slice(*map(_as_number, (given.start, given.stop, given.step)))
    is_array = isinstance(given, Box) and not isinstance(given, TorchBox) and not given._is_scalar
    has_numbers = isinstance(given, list) and any(isinstance(each, (Number, Box)) for each in flattened(given))
    if is_array or has_numbers or (type(given) is Number and given.kind is bool):
        return calls.from_data(given)
    return _as_number(calls.operand(given))


def _axes_taken(entry: Any) -> int:
    if isinstance(entry, TorchBox) and entry.dtype in (BOOL, UINT8):
        return entry.ndim
    return int(not (entry is None or entry is Ellipsis or type(entry) is bool))


def _is_traced(entry: Any) -> bool:
    return Number in map(type, (entry.start, entry.stop, entry.step) if type(entry) is slice else [entry])


def _narrowed(box: TorchBox, index: Any) -> tuple[TorchBox, Any]:
    """A view, and an index into it that has no traced number."""
    entries = [*map(_prepared, index if type(index) is tuple else [index])]
    if not any(map(_is_traced, entries)):
        return box, tuple(entries) if type(index) is tuple else entries[0]
    entries = [calls.from_data(each) if type(each) is list else each for each in entries]
    if (spare := box.ndim - sum(map(_axes_taken, entries))) < 0:
        raise user_error(IndexError, f"too many indices for tensor of dimension {box.ndim}")
    axis, rest = 0, list[Any]()
    for entry in entries:
        if type(entry) is Number and entry.kind is not int:
            raise user_error(IndexError, "only integers, slices, ellipsis, None and long or byte Variables are indices")
        if type(entry) is Number:
            box = tensors().run(_aten.select.int, box, axis, entry)
            continue
        if _is_traced(entry):
            step = 1 if entry.step is None else operator.index(entry.step)
            if step < 1:
                raise user_error(ValueError, "step must be greater than zero")
            box, entry = tensors().run(_aten.slice.Tensor, box, axis, entry.start, entry.stop, step), slice(None)
        axis += spare if entry is Ellipsis else _axes_taken(entry)
        rest.append(entry)
    return box, tuple(rest)


def get_item(box: TorchBox, index: Any) -> Any:
    view, rest = _narrowed(box, index)
    return view if view is not box and not rest else calls.on_proxies(operator.getitem, view, rest)


def set_item(box: TorchBox, index: Any, value: Any) -> None:
    if type(value := calls.operand(value)) is Number:
        value = TorchBox._of(dtypes.stored(value, box.dtype), CPU)
    calls.on_proxies(operator.setitem, *_narrowed(box, index), value)
