"""Reading and writing a `Row`, as in `table[i][j] = x` where only the program knows `i`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from dy2static.ir import ops
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.types import ListType

from ...core.box import Box, clock, is_in_scope
from ...core.number import LIMITS, Number
from ...core.speculation import ROWS_BY_VALUE, Refusal
from ..evaluation import noting_birth, usable
from ..merging import flattening, schemas, snapshots
from ..merging.schemas import Segment
from ..objects.journal import Contents
from ..objects.values import Row
from ..trace import current
from . import lists, tabulating

T = TypeVar("T")


def _holding(items: list[T]) -> list[T]:
    """The parts of a table that its rows are in: those that it has gained since a row was taken are left out."""
    is_appended_to = (
        isinstance(items[0], Segment) and not tabulating.has_segment(items[1:]) and len(items) <= 1 + lists.FEW
    )
    return items[:1] if is_appended_to else items


def loaded(value: Any) -> Any:
    """A row as a list, for reading. Anything else is left as it is."""
    if not isinstance(value, Row):
        return value
    table = _holding(usable(loaded(usable(value).parent)))
    segment = tabulating.to_read(table)
    return (tabulating.segment_of(table) if segment is None else segment).item(value.position.value)


def getitem(row: Row, index: lists.Position | slice) -> Any:
    return noting_birth(lists.getitem, loaded(row), index, row)


class _Move(NamedTuple):
    """`table[target] = table[source]`, which is the first half of a swap if the opposite move follows."""

    before: Segment
    after: Segment
    source: Value
    target: Value
    locate: Callable[[object], Value | None]  # Where a row was before the move.


def _locator(table: list[Any]) -> Callable[[object], Value | None]:
    items, stale = [] if tabulating.has_segment(table) else list(table), set(current().aliases.stale)

    def locate(row: object) -> Value | None:
        if isinstance(row, Row):
            return row.position.value if row.parent is table and id(row) not in stale else None
        return next((ops.as_index(i) for i, each in enumerate(items) if each is row), None)

    return locate


def moved(table: object, index: lists.Position | slice, row: object) -> bool:
    """Do `table[index] = row`, if that is one of its own rows. After a swap, none of them is there twice."""
    trace = current()
    if type(table) is not list or not isinstance(row, (list, Row)) or trace.policy.allows(ROWS_BY_VALUE):
        return False
    is_traced = isinstance(row, Row) or tabulating.has_segment(table) or isinstance(index, (Number, Box))
    if isinstance(index, slice) or not (is_traced and (tabulating.has_segment(table) or tabulating.is_table(table))):
        return False
    last: _Move | None = trace.moves.get(id(table))
    last = last if last is not None and len(table) == 1 and table[0] is last.after else None
    locate = last.locate if last and last.locate(row) is not None else _locator(table)
    if (source := locate(row)) is None:
        return False
    segment = tabulating.segment_of(table)
    target = lists.checked_position(index, segment.size, "list assignment index out of range")
    is_swap = last is not None and locate is last.locate
    origin = last.before if last and is_swap else segment
    if last and is_swap:
        ops.require(source.equals(last.target) & target.equals(last.source), ValueError, LIMITS.swap)
    trace.mutate(Contents(table))
    columns = schemas.stored(segment.lists, segment.slot(target), origin.leaves(source))
    table[:] = [segment.changed(lists=columns, has_repeats=origin.has_repeats or not is_swap)]
    trace.moves[id(table)] = None if is_swap else _Move(segment, table[0], source, target, locate)
    return True


def update(target: Any, change: Callable[[Any], T]) -> T:
    """Call `change` on a list. If that is a row, it gets a copy, which is then put back."""
    if not isinstance(target, Row):
        return change(target)
    return update(usable(target).parent, lambda table: _update_row(table, target, change))


def _update_row(table: list[Any], row: Row, change: Callable[[Any], T]) -> T:
    trace, parts = current(), _holding(usable(table))
    segment, position = tabulating.segment_of(parts), row.position.value
    if segment.has_repeats:
        raise Refusal(
            "This writes to a list that may be in another more than once, at a position that depends on a tensor.",
            fix="Make each row anew, as in `[[0] * m for _ in range(n)]`, or use an array.",
        )
    copy, slot = segment.item(position), segment.slot(position)
    trace.aliases.unlink(copy)
    first = len(trace.block.ops)
    held = [each for part in copy if isinstance(part, Segment) for each in part.lists]
    result = change(copy)
    columns = _without_row(segment, slot, held, first)
    new = schemas.opened(snapshots.describe(copy, next(clock)))
    if isinstance(element := snapshots.join(segment.element, new, "An item of a list"), schemas.Poisoned):
        raise element.reason.refusal()
    start = segment.start
    if not flattening.has_same_form(segment.element, element):
        wide = schemas.DynamicList(element, [segment])
        start, slot, columns = None, position, flattening.flatten(wide, wide)[1:]
    columns = schemas.stored(columns, slot, flattening.flatten(new, element))
    gained = [each for each in schemas.all_origins(new) if each is not copy and not _comes_from(each, segment)]
    has_repeats = snapshots.has_repeats([segment, *snapshots.parts_of(gained, next(clock))])
    if not isinstance(row.parent, Row):
        # The table's other rows stay good, but any copy of one does not, nor the lists that the table was made from.
        trace.effect_count += 1
        trace.touch(Contents(table))
        trace.aliases.note_write(segment, _is_on_another_path)
    written = Segment(element, columns, segment.length, start, segment.count, has_repeats)
    table[: len(parts)] = [written.born_from([segment, *gained])]
    return result


def _without_row(segment: Segment, slot: Value, row: Sequence[Value], first: int) -> Sequence[Value]:
    """The table lets go of a row just before that is written, after any check whose handler needs the table whole.

    Neither is then shared, so both are written in place. `first` is where the row's ops begin, in the open block.
    """
    block = current().block
    count = len(block.ops)
    with setting(grad_enabled, True):
        columns = [ops.list_clear(each, slot) if _holds_lists(each) else each for each in segment.lists]
    for position in range(first, count):
        inner = [block.ops[position], *(each for body in block.ops[position].blocks for each in body.walk())]
        if any((each.op is ops.list_set or each.op.loops) and not set(row).isdisjoint(each.inputs) for each in inner):
            block.ops[position:] = [*block.ops[count:], *block.ops[position:count]]
            break
    return columns


def _is_on_another_path(value: object) -> bool:
    return isinstance(value, Segment) and not all(map(is_in_scope, value.lists))


def _holds_lists(column: Value) -> bool:
    return isinstance(column.type, ListType) and isinstance(column.type.element, ListType)


def _comes_from(value: object, segment: Segment) -> bool:
    return id(segment) in current().aliases.origins(value)
