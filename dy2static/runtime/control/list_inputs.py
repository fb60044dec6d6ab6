"""Long lists of numbers from outside, as inputs of the program: flat ones, and those of tuples or of rows.

The guard makes the columns of `merging/tables.py`, and the trace's copy of the list holds a segment.
"""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Sequence
from typing import Any

from dy2static.executor.cuda.device import has_gpu
from dy2static.ir import dims, ops
from dy2static.ir.types import TensorType

from ...core.eager.values import EagerValue
from ...core.number import DTYPE_OF
from ...core.speculation import PROMOTE_LISTS, PROMOTE_NUMBERS, Retrace
from ..evaluation import usable
from ..guards import Slot
from ..merging import tables
from ..merging.schemas import DynamicList, NumberLeaf, Schema, Segment, Struct, Union
from ..objects.changes import store_changes
from ..objects.journal import Contents
from ..trace import Trace, current
from .tabulating import MOST_BRANCHES


def _schema_of(values: Sequence[Any], is_sized: bool, has_rows: bool = True) -> Schema:
    kinds = set(map(type, values))
    if kinds and kinds <= DTYPE_OF.keys():
        leaves: list[Schema] = [NumberLeaf(dtype) for kind, dtype in DTYPE_OF.items() if kind in kinds]
        return leaves[0] if len(leaves) == 1 else Union(leaves)
    lengths = set(map(len, values)) if kinds in ({tuple}, {list}) else set()
    if kinds == {list} and has_rows:
        element = _schema_of(list(itertools.chain.from_iterable(values)), is_sized, False)
        return DynamicList(element, count=lengths.pop() if is_sized and len(lengths) == 1 else None)
    if kinds == {tuple} and len(lengths) == 1 and 0 < min(lengths) <= MOST_BRANCHES:
        return Struct(tuple, (), [_schema_of(column, is_sized, False) for column in zip(*values, strict=True)])
    raise tables.Misfit


def take(slot: Slot) -> bool:
    """Make the list an input, if it is an argument or has been seen to change. Its length may follow."""
    trace, (name, path, items) = current(), slot
    guards, policy = trace.guards, trace.policy
    is_allowed = policy.allows(PROMOTE_LISTS) and policy.allows(PROMOTE_NUMBERS) and not trace.is_detached
    is_allowed &= not trace.is_taped  # Each item has its own place on the tape.
    # An input is on the host, which CuPy's arrays are not.
    is_allowed &= not (sys.modules.get("cupy") and has_gpu())
    if not is_allowed or path.partition("[")[0] in policy.differentiated:
        return False
    shape = len(items), *{len(each) for each in items if type(each) is list}
    seen = trace.history.lists.get(path, {})
    is_sized = set(seen.values()) <= {shape}
    try:
        schema = _schema_of(items, is_sized)
        arrays = tables.columns(items, schema)
    except (tables.Misfit, OverflowError):
        return False
    if max(map(len, arrays)) <= MOST_BRANCHES + 1 or schema == NumberLeaf(DTYPE_OF[bool]):  # Those may be flags.
        return False
    seen = trace.history.lists[path] = dict([*seen.items()][:2])
    seen[hash(tuple(each.tobytes() for each in arrays))] = shape
    if len(seen) == 1 and not re.fullmatch(r"arg\d+", path):
        return False
    guards.speculates(PROMOTE_LISTS)
    if is_sized:
        guards.require(f"len({name}) == {len(items)}")
    guards.require(f"({name}_c := {guards.constant(tables.columns)}({name}, {guards.constant(schema)}))")
    wrap = guards.constant(EagerValue)
    inputs = [
        guards.add_input(f"{wrap}({name}_c[{i}])", TensorType((dims.fresh(),), each.dtype), name=path)
        for i, each in enumerate(arrays)
    ]

    def build() -> Segment:
        length = ops.as_index(len(items) if is_sized else inputs[0].size(0) - isinstance(schema, DynamicList))
        return Segment(
            schema, tables.lists_from(schema, inputs, length), length, count=len(items) if is_sized else None
        )

    rows, order = list[Any](), object()  # These stand for its rows, and for where each is.
    items[:] = [trace.hoisted(build)]  # Its birth is not noted: like the list, it is older than any open block.
    trace.aliases.link(items[0], [rows] if isinstance(schema, DynamicList) else [])
    trace.maybe_outside.add(id(rows))
    trace.input_lists[id(items)] = (slot, order if isinstance(schema, DynamicList) else None)
    trace.aliases.link(order, [items])
    return True


def is_table(trace: Trace, items: object) -> bool:
    return id(items) in trace.input_lists and trace.input_lists[id(items)][1] is not None


def store_rows(table: list[list[Any]], new: list[list[Any]], old: list[list[Any]]) -> None:
    for row, now, before in zip(table, new, old, strict=False):
        store_changes(row, now, before)


def check(trace: Trace, changed: Sequence[object]) -> None:
    """Retrace unless the inputs can stand for the real lists, given the locations that the call has `changed`."""
    guards, inputs = trace.guards, trace.input_lists.values()
    tables_ = [slot for slot, order in inputs if order is not None]
    if (inputs and trace.calls_out.has_begun) or any(id(order) in trace.aliases.stale for _, order in inputs):
        raise Retrace(PROMOTE_LISTS)
    for slot in tables_:
        usable(usable(slot.value)[0])
    writes_list = any(isinstance(each, Contents) and isinstance(each.owner, list) for each in changed)
    if not (tables_ and (writes_list or trace.appended or trace.stored_items)):
        return
    others = {slot.name: slot for slot in guards.slots.values() if isinstance(slot.value, list)}.values()
    groups = tables_, list(others)
    if not _are_apart(*([guards.real.get(id(slot.value), slot.value) for slot in group] for group in groups)):
        raise Retrace(PROMOTE_LISTS)
    names = (f"[{', '.join(slot.name for slot in group)}]" for group in groups)
    with guards.failing_because("writes to a list that is also a row of another"):
        guards.require(f"{guards.constant(_are_apart)}({', '.join(names)})")


def _are_apart(nested: Sequence[Sequence[object]], others: Sequence[object]) -> bool:
    found = [*others, *itertools.chain.from_iterable(nested)]
    return len(set(map(id, found))) == len(found)
