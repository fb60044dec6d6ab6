"""Python lists and tuples under traced indices, and lists whose length depends on a tensor.

Such a list is still the user's own object, so aliases keep working: it holds a `Run` in place of
the items that only the program can count.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Size, Value, grad_enabled, setting
from dy2static.ir.errors import user_error
from dy2static.ir.types import ListType

from ..ndarray.box import NDArray, made, with_unknown_layout
from ..ndarray.operands import array_of, axis_of
from ..tensor.arguments import as_size
from ..tensor.box import Tensor, clock
from ..tensor.indexing import slice_bounds
from ..tensor.manipulation import joining_axis
from ..tensor.number import Number, number_dtype
from . import branches, calls, flattening, layouts, snapshots
from .journal import Contents
from .layouts import Array, Layout, Run
from .trace import current
from .values import Choice, is_traced

_MOST_BRANCHES = 16


def has_run(items: Any) -> bool:
    return isinstance(items, (list, tuple)) and Run in map(type, items)


def length(items: Sequence[Any]) -> Any:
    runs = [item for item in branches.usable(items) if isinstance(item, Run)] if has_run(items) else []
    total: Size = len(branches.usable(items)) - len(runs)
    for run in runs:
        total = run.length if isinstance(total, int) and total == 0 else total + run.length
    return Number(total) if isinstance(total, Value) else total


def _new_run(element: Layout, lists: Sequence[Value], count: Value, origins: Sequence[Any]) -> Run:
    trace, run = current(), Run(element, lists, count)
    trace.journal.note_birth(run)
    trace.aliases.link(run, origins)
    return run


def as_run(items: Sequence[Any], *more: Any) -> Run:
    """All the items as one run, whose layout could also hold `more`."""
    if len(items) == 1 and isinstance(items[0], Run) and not more:
        run: Run = branches.usable(items[0])
        return run
    start = next(clock)
    parts = [item if isinstance(item, Run) else snapshots.describe(item, start) for item in (*items, *more)]
    layout = snapshots.as_sequenced(parts, (), "A list", start)
    if isinstance(layout, layouts.Broken):
        raise layout.reason.refusal()
    assert isinstance(layout, layouts.Sequenced)
    layout.parts = parts[: len(items)]
    count, *lists = flattening.flatten(layout, layout)
    return _new_run(layout.element, lists, count, layout.item_origins)


def _position(index: Any, count: Size, message: str) -> Value:
    position = ops.as_index(as_size(index, "a list index"))
    ops.require((position < count) & (position >= -count), IndexError, message)
    return ops.where(position < 0, position + count, position)


def _is_known(items: Sequence[Any], index: Any) -> bool:
    """Whether the item can be found without knowing how long the runs are."""
    if isinstance(index, (Number, Tensor)):
        return False
    return not isinstance(index, int) or not has_run(items[: index + 1] if index >= 0 else items[index:])


def _is_long(items: Sequence[Any]) -> bool:
    """Among arrays, so long a list is a table, and a branch for each item would take too long to compile."""
    return len(items) > _MOST_BRANCHES and current().arrays.is_used


def getitem(items: Sequence[Any], index: Any) -> Any:
    branches.usable(items)
    if isinstance(index, slice):
        if has_run(items) or is_traced([index.start, index.stop, index.step]):
            return _slice(as_run(items), index)
        return items[index]
    if _is_known(items, index):
        return items[index]
    message = f"{type(items).__name__} index out of range"
    if not items:
        raise IndexError(message)
    if (
        _is_long(items)
        and len(kinds := set(map(type, items))) == 1
        and kinds <= {int, float}
        and max(map(abs, items)) < 2**63
    ):
        return array_of(items)[Number(_position(index, len(items), message))].item()
    if has_run(items):
        run = as_run(items)
        return run.item(_position(index, run.length, message))
    return branches.select(_position(index, len(items), message), items, lambda item: item)


def _slice(run: Run, part: slice) -> list[Any]:
    start, count, step = slice_bounds(part, run.length)
    sources = run.lists

    def copy(i: Value, lists: Sequence[Value]) -> list[Value]:
        return [
            ops.list_set(each, i, ops.list_get(source, i * step + start))
            for each, source in zip(lists, sources, strict=True)
        ]

    empty = [ops.list_new(element=each.type.element) for each in sources if isinstance(each.type, ListType)]
    with setting(grad_enabled, True):  # Moving a tensor between lists is not an op on it.
        lists = sources if part.start is None and step == 1 else for_loop(ops.as_index(count), empty, copy)
    return [_new_run(run.element, lists, ops.as_index(count), [run])]


def setitem(items: list[Any], index: Any, value: Any) -> None:
    current().mutate(Contents(items))
    if isinstance(index, slice) and has_run(items):
        raise as_run(items).refusal()
    if _is_known(items, index):
        items[index] = value
        return
    message = "list assignment index out of range"
    if not has_run(items) and items and not _is_long(items):
        branches.select(_position(index, len(items), message), range(len(items)), lambda i: setitem(items, i, value))
        return
    run = as_run(items, value)
    position, leaves = (
        _position(index, run.length, message),
        flattening.flatten(snapshots.describe(value, next(clock)), run.element),
    )
    with setting(grad_enabled, True):
        lists = [ops.list_set(each, position, leaf) for each, leaf in zip(run.lists, leaves, strict=True)]
    items[:] = [_new_run(run.element, lists, run.length, [run])]


def pop(items: list[Any], index: Any = -1) -> Any:
    current().mutate(Contents(items))
    if _is_known(items, index):
        return items.pop(index)
    run = as_run(items)
    ops.require(run.length > 0, IndexError, "pop from empty list")
    position = Number(_position(index, run.length, "pop index out of range"))
    is_last = type(index) is int and index == -1
    items[:] = _slice(run, slice(position)) + ([] if is_last else _slice(run, slice(Number(position.value + 1), None)))
    return run.item(position.value)


def delitem(items: list[Any], index: Any) -> None:
    if not isinstance(index, slice):
        pop(items, index)
        return
    current().mutate(Contents(items))
    run = as_run(items)
    if index.step is not None:
        raise run.refusal()
    start, count, _ = slice_bounds(index, run.length)
    end = Number(ops.as_index(start) + count)
    items[:] = _slice(run, slice(Number(ops.as_index(start)))) + _slice(run, slice(end, None))


def as_tensor(item: Any) -> Any:
    """An item that is to be joined. On a path where it is a number, that raises."""
    if isinstance(item, Choice):
        return branches.decide(as_tensor, item)
    if number_dtype(item) is not None:
        raise user_error(TypeError, "expected a list of tensors")
    return item


def _of_numbers(run: Run) -> bool:
    """Whether the items are numbers whose kind varies."""
    return isinstance(run.element, layouts.Union) and layouts.widest_position(run.element.alternatives) is not None


def joined(items: Sequence[Any], axis: Any, stacked: bool) -> Value:
    """`ds.stack` or `ds.concat` of a list with runs in it."""
    run = as_run(items)
    if _of_numbers(run):
        run = as_run(items := calls.prelude("map_to_list")(as_tensor, [run]))
    element = layouts.opened(run.element)
    if not isinstance(element, Array):
        raise (
            run.refusal() if isinstance(element, layouts.Union) else user_error(TypeError, "expected a list of tensors")
        )
    if isinstance(run.element, layouts.Same):  # Every item is the same tensor, so none was stored.
        run = as_run(items, Tensor._of(run.element.value._read()))
    ops.require(run.length > 0, ValueError, "expected at least one tensor")
    return prim.concat_list(run.lists[0], run.length, joining_axis(len(element.type.shape), axis, stacked), stacked)


def joined_arrays(items: Sequence[Any], axis: Any, stacked: bool, prepare: Any) -> NDArray:
    """`np.stack` or `np.concatenate` of a list with runs in it; or, without `prepare`, `np.array` of it."""
    run = as_run(items)
    element = as_run(calls.prelude("map_to_list")(functools.partial(_as_array, prepare or array_of), [run]))
    layout = layouts.opened(element.element)
    if not isinstance(layout, Array) or layout.flavor is None:
        raise run.refusal()
    rank, dtype = len(layout.type.shape), layout.flavor.dtype
    axis = axis_of(axis(rank) if callable(axis) else axis, rank + stacked)
    ops.require(element.length > 0, ValueError, "need at least one array to join")
    joined = NDArray._of(prim.concat_list(element.lists[0], element.length, axis, stacked), dtype)
    return joined if layout.flavor.is_dense else with_unknown_layout(joined)


def _as_array(prepare: Any, item: Any) -> NDArray:
    array = prepare(item)
    return made(array._read(), array.dtype, [array])
