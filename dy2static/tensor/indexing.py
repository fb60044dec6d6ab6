"""NumPy-style indexing. Integers, slices, None and `...` give a view; tensors and lists give a copy."""

from __future__ import annotations

from typing import Any

from dy2static.ir.lib.positions import fitted

from ..core.box import Box
from ..core.eager.sharing import Borrowed
from ..core.indexing import Selection, axes_taken, normalized, strided, written
from ..core.number import Number
from ..core.tracer import is_tracing
from .arguments import fill_value, is_array
from .box import Tensor, read, wrap
from .creation import to_tensor
from .typing import Index


def _holds_positions(entry: Index) -> bool:
    """Whether it should be int64, although it may be empty or of a dtype that tensors lack."""
    if is_array(entry):
        return entry.dtype.kind in "iu"
    return isinstance(entry, range) or (isinstance(entry, (list, tuple)) and all(map(_holds_positions, entry)))


def _boxed(entry: Index) -> Any:
    if type(entry) in (int, slice):
        return entry
    if is_array(entry) and not entry.ndim:
        return entry[()]
    if isinstance(entry, (list, tuple, range)) or is_array(entry):
        return to_tensor(entry, "int64" if _holds_positions(entry) else None)
    return entry


def _has_unknown_step(entry: Index) -> bool:
    return isinstance(entry, slice) and isinstance(entry.step, (Number, Box))


def _with_known_steps(x: Tensor, index: Index) -> tuple[Tensor, Any]:
    """A window's steps are constants, so each slice whose step is not becomes a view of its own first."""
    index = tuple(map(_boxed, index)) if isinstance(index, tuple) else _boxed(index)
    if not (is_tracing() and any(map(_has_unknown_step, index if isinstance(index, tuple) else (index,)))):
        return x, index
    entries, axis = normalized(index, read(x).rank), 0
    for position, entry in enumerate(entries):
        if _has_unknown_step(entry):
            x, entries[position] = x._view(strided(entry, axis, read(x).size(axis))), slice(None)
        axis += axes_taken(entry)
    return x, tuple(entries)


def getitem(x: Tensor, index: Index) -> Tensor:
    x, index = _with_known_steps(x, index)
    value = read(x)
    selection = Selection(value, index)
    return wrap(selection.take(selection.window.read(value))) if selection.positions else x._view(selection.window)


def setitem(x: Tensor, index: Index, source: Any) -> None:
    x, index = _with_known_steps(x, index)
    value = read(x)
    new = fill_value(to_tensor(source) if isinstance(source, (list, tuple)) else source, value.dtype)
    if type(value) is not Borrowed:
        x._write(written(value, index, new))
    elif (selection := Selection(value, index)).positions:
        x._edit(lambda twin: twin._write(written(read(twin), index, new)))
    else:
        x._view(selection.window)._write(fitted(new, selection.window.sizes))
