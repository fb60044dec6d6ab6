"""Which object a box is, as a vector of integers that branches, loops and lists carry beside its elements.

A box is named by its site, and by the iteration of each loop around its birth. The *lineage* of a root is that name
and its sizes. That of a view is its name, the sizes in its steps, and then the lineage of its root.
Only a trace whose results may share memory carries lineages: see control/identities.py.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dy2static.ir import dims, ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.types import INT64, TensorType

from ...core.box import Box
from ...core.views import Detach, Step
from ..objects.lineages import Site
from ..trace import Trace, current


def type_of(box: Box) -> TensorType | None:
    """None if the box has no lineage."""
    if box._is_scalar or not current().lineages.are_carried:
        return None
    entries, rest = _parts(current(), box)
    if rest is not None and not dims.is_static(rest.shape):
        return TensorType((dims.ANY,), INT64)
    return TensorType((len(entries) + (0 if rest is None else dims.static_size(rest.shape) or 0),), INT64)


def of(box: Box) -> Value:
    entries, rest = _parts(current(), box)
    pieces: list[Value] = []
    for is_known, run in itertools.groupby(entries, lambda entry: isinstance(entry, int)):
        if is_known:
            pieces.append(ops.constant(array=np.array(list(run), INT64)))
        else:
            pieces += [ops.reshape(_computed(entry), [1]) for entry in run]
    return ops.concat(pieces if rest is None else [*pieces, rest], 0)


def _computed(entry: Any) -> Value:
    return ops.as_index(entry[0].sizes[entry[1]] if isinstance(entry, tuple) else entry)


def _parts(trace: Trace, box: Box) -> tuple[list[Any], Value | None]:
    """Its entries, and the lineage that follows them. A pair stands for the size of a value along an axis."""
    known = trace.lineages
    if id(box) in known.proxies:
        return _parts(trace, known.proxies[id(box)][1])
    if id(box) in known.merged:
        return [], known.merged[id(box)][1]
    site, root = Site(trace.fronts[box._front].viewer(box)), box._storage()
    if trace.is_outside(box) or id(box) in trace.guards.slots:
        return [_number(trace, box, dataclasses.replace(site, outside=trace.expose(box)))], None
    loops = [each for each in dict.fromkeys(trace.block_stack) if each in known.iterations]
    iterations = [known.iterations[each] for each in loops if trace.block_starts[each] < box._born]
    sizes: list[Any]
    _, value, parent, last = known.undecided.get(id(box), (box, None, box, Detach()))
    is_undecided = value is box._value and id(parent._storage()) not in trace.aliases.stale
    if root is box and not is_undecided:
        shape = tuple(dim if isinstance(dim, int) else None for dim in box._value.shape)
        sizes = [(box._value, axis) for axis, dim in enumerate(shape) if dim is None]
        site, (more, rest) = dataclasses.replace(site, shape=shape), (list[Any](), None)
    else:
        steps, view = ([last], parent) if is_undecided else ([], box)
        root = view._storage()
        while view is not root:
            steps, view = [view._step, *steps], view._parent
        sizes = []
        gapped = [_with_sizes(step, lambda size: sizes.append(size)) for step in steps]
        site = dataclasses.replace(site, steps=lambda given: list(_filled(gapped, given)))
        more, rest = _parts(trace, root)
    site = dataclasses.replace(site, depth=len(iterations), count=len(sizes))
    return [_number(trace, box, site), *iterations, *sizes, *more], rest


def _number(trace: Trace, box: Box, site: Site) -> int:
    known = trace.lineages
    if id(box) not in known.numbers:
        known.numbers[id(box)] = box, len(known.sites)
        known.sites.append(site)
    return known.numbers[id(box)][1]


class _Gap:
    """In a step, for a size that the lineage has."""


def _with_sizes(step: Any, change: Any) -> Any:
    """The step with `change` of each size that is not known yet. None leaves a gap."""
    if isinstance(step, Detach):
        return Detach(step.before and _with_sizes(step.before, change))

    def changed(entry: Size | type[_Gap]) -> object:
        if not (isinstance(entry, Value) or entry is _Gap):
            return entry
        return _Gap if (found := change(entry)) is None else found

    return type(step)(*[tuple(map(changed, getattr(step, each.name))) for each in dataclasses.fields(step)])


def _filled(steps: Sequence[Step], sizes: Sequence[int]) -> Iterator[Step]:
    remaining = iter(sizes)
    return (_with_sizes(step, lambda _: next(remaining)) for step in steps)
