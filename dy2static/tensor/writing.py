"""Putting a result into a tensor that already exists."""

from __future__ import annotations

from dy2static.ir import ops
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.lib.arranging import require_same_sizes
from dy2static.ir.types import dtype_kind

from ..core.tracer import is_tracing
from ..runtime.trace import current
from .box import Tensor, read, wrap
from .devices import beside

_CONTENTS = ("_value", "_root", "_root_value", "_parent", "_step")


def overwrite(tensor: Tensor, result: Tensor) -> Tensor:
    """Write `result`, which must have the same shape, into `tensor`, which stays on its device."""
    old, new = read(tensor), result._read()
    if new.dtype != old.dtype and not (
        dtype_kind(new.dtype) == dtype_kind(old.dtype) and dtype_kind(old.dtype) in "fc"
    ):
        raise user_error(TypeError, f"a {new.dtype} result cannot be written into a {old.dtype} tensor")
    if new.rank != old.rank:
        raise user_error(
            ValueError, f"shape {list(new.shape)} cannot be written into a tensor of shape {list(old.shape)}"
        )
    require_same_sizes(new.sizes, old.sizes, "the new value has size {} where the tensor has {}")
    tensor._write(beside(ops.cast(ops.reshape(new, old.sizes), old.dtype), old))
    return tensor


def _copy_contents(source: Tensor, target: Tensor) -> None:
    for slot in _CONTENTS:
        setattr(target, slot, getattr(source, slot, None))
    if target._root is not None:
        target._parent._note_view(target)


def _views_of(tensor: Tensor) -> list[Tensor]:
    """Its views, their views, and so on."""
    family = [tensor]
    for parent in family:
        family += parent._live_views()
    return family[1:]


def become(tensor: Tensor, result: Tensor) -> Tensor:
    """Make `tensor` be `result`, whose shape and dtype may differ. Earlier views of it keep theirs."""
    if is_tracing() and (current().is_outside(tensor) or not current().journal.is_new(tensor)):
        raise ConversionError(
            "This changes the shape or dtype of a tensor that was made outside the function, branch or loop.",
            why="A compiled program can write new elements into such a tensor, but only of the same type.",
            fix="Use the result instead, as in `x = x.unsqueeze(0)`.",
        )
    is_leaf = tensor._is_tracked_leaf()
    if tensor._root is None:
        tensor._write(tensor._read())  # It counts as a write, and is refused wherever one would be.
    former = wrap(tensor._read())
    _copy_contents(tensor, former)
    for view in _views_of(tensor):
        if view._root is tensor:
            view._root = former
        if view._parent is tensor:
            view._parent = former
            former._note_view(view)
    _copy_contents(result, tensor)
    if is_leaf:
        tensor.stop_gradient, tensor.grad = False, None
    return tensor


def replace(tensor: Tensor, result: Tensor) -> Tensor:
    """Write `result` into `tensor`, which takes on its shape and dtype if they surely differ."""
    old, new = read(tensor, "out"), result._read()
    differ = any(
        isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(old.shape, new.shape, strict=False)
    )
    fits = old.dtype == new.dtype and old.rank == new.rank and not differ
    return overwrite(tensor, result) if fits else become(tensor, result)


def delivered(result: Tensor, out: Tensor | None) -> Tensor:
    """What a function returns that was given `out=`."""
    return result if out is None else replace(out, result)
