"""Boxes that leave a program are one object, or share memory, just where they would in eager mode.

A trace first assumes that the path taken has no bearing on that. If it may have, the next one carries lineages
(merging/lineage.py), and the call finds its objects by those.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

from ...core.box import Box
from ...core.speculation import SEPARATE_RESULTS, Retrace, SharedContainers
from ..merging import schemas
from ..merging.schemas import Segment
from ..objects.journal import CONTAINERS
from ..objects.kinds import is_python_class
from ..objects.lineages import Site
from ..objects.values import Choice, Deferred, Row
from ..trace import Trace

Lineage: TypeAlias = tuple[int, ...]
OBJECTS = -2  # The key of the `Objects` in a recipe's memo.


def require_lineages(trace: Trace, made: Iterable[object], segments: Iterable[Segment]) -> None:
    """If the recipes of these need them."""
    if not (trace.is_detached or trace.lineages.are_carried) and _may_share(trace, made, segments):
        raise Retrace(SEPARATE_RESULTS)


def _may_share(trace: Trace, made: Iterable[object], segments: Iterable[Segment]) -> bool:
    if any(_holds(each.element, _is_box) for each in segments):
        return True
    aliases, boxes = (
        trace.aliases,
        [each for each in schemas.distinct(list(made)) if isinstance(each, Box) and not each._is_scalar],
    )
    # The view of an array is always taken of the real one; that of a tensor, if it is known by then to be needed.
    roots = [each._storage() for each in boxes if each._root is None or not each._is_routable]
    roots = [each for each in roots if not trace.is_outside(each)]
    inner: dict[int, set[int]] = {}
    for root in roots:
        origins = aliases.origins(root)
        if id(root) in inner or not origins.keys().isdisjoint(trace.lineages.proxies):
            return True
        inner[id(root)] = {key for key, each in origins.items() if not trace.is_outside(each)}
        # Where it may be an outside box itself, provenance.py can tell without a second trace, but not on the tape.
        if len(inner[id(root)]) < len(origins) and (trace.is_taped or not aliases.were_views.isdisjoint(origins)):
            return True
    return any(
        not inner[id(root)].isdisjoint(inner.get(id(other), ())) for root in roots for other in aliases.partners(root)
    )


def refuse_shared_containers(trace: Trace, made: Iterable[object], segments: Iterable[Segment]) -> None:
    """Lists, dicts and objects have no lineage. Each that a branch or a loop has carried is made anew."""
    if trace.is_detached:
        return
    segments = [each for each in segments if _holds(each.element, _is_container_by_value)]
    aliases, leaving = trace.aliases, {id(each): each for each in (*filter(_is_container, made), *segments)}

    def origins(value: object) -> dict[int, object]:
        return {key: each for key, each in aliases.origins(value).items() if _is_container(each)}

    for value in (each for key, each in leaving.items() if key in aliases.candidates):
        found = origins(value)
        own = {key for key, each in found.items() if not trace.is_outside(each)}
        is_foreign = not own.isdisjoint(trace.lineages.containers) or (len(own) < len(found) and _is_container(value))
        others = [each for each in aliases.partners(value) if id(each) in leaving]
        if is_foreign or any(not own.isdisjoint(origins(each)) for each in others):
            raise SharedContainers(
                "A list, dict or object that outlives the function may be the same as another, on only some paths.",
                why="A branch or a loop carries its contents, and each name would get a copy.",
                fix="Copy it where it is assigned, or take it from the other after the call.",
            )


def _is_container(value: object) -> bool:
    is_object = is_python_class(type(value)) and not isinstance(value, (tuple, Box, Choice, Deferred, Row, Segment))
    return is_object or isinstance(value, (*CONTAINERS, SimpleNamespace))


def _is_box(schema: schemas.Schema) -> bool:
    return isinstance(schema, schemas.TensorLeaf) and schema.box_type is not None and schema.scalar_dtype is None


def _is_container_by_value(schema: schemas.Schema) -> bool:
    return isinstance(schema, (schemas.Struct, schemas.DynamicList)) and bool(schema.origins)


def _holds(schema: schemas.Schema, test: Callable[[schemas.Schema], bool]) -> bool:
    if isinstance(schema, schemas.DynamicList):
        return test(schema) or _holds(schema.element, test)
    parts = getattr(schema, "children", getattr(schema, "alternatives", ()))
    return test(schema) or any(_holds(each, test) for each in parts)


class Objects:
    """The real boxes that leave a program at one time. Python may still hold some `earlier` ones."""

    def __init__(self, sites: Sequence[Site], outside: Sequence[Any], earlier: MutableMapping[Lineage, Any]) -> None:
        self.sites, self.outside, self.earlier = sites, outside, earlier
        self.made: dict[Lineage, Any] = {}
        self.on_fill: Callable[[Any, Any], None] = lambda view, source: None

    def get(self, lineage: Lineage, make: Callable[[], Any]) -> Any:
        if lineage not in self.made:
            if (found := self._existing(lineage)) is None:
                found = make()
            elif (site := self.sites[lineage[0]]).outside is None and site.viewer:
                site.viewer.fill(found, make())
            self.made[lineage] = found
        return self.made[lineage]

    def join(self, make: Callable[[dict[int, Any]], object], memo: dict[int, Any]) -> None:
        """Join the memo of the recipes that `make` runs. A view may come before its root, so a trial finds them all."""
        memo[OBJECTS] = self
        if any(site.steps for site in self.sites):
            make(dict(memo))
            self._take_views()

    def _existing(self, lineage: Lineage) -> Any:
        position = self.sites[lineage[0]].outside
        return self.earlier.get(lineage) if position is None else self.outside[position]

    def _links(self, lineage: Lineage) -> Iterator[tuple[Site, Sequence[int], int]]:
        """From the box to its root: each site, its sizes, and where it begins."""
        start = 0
        while start < len(lineage):
            site = self.sites[lineage[start]]
            first = start + 1 + site.depth
            yield site, lineage[first : first + site.count], start
            start = first + site.count

    def _take_views(self) -> None:
        families = collections.defaultdict[Lineage, list[Lineage]](list)
        for lineage in self.made:
            *_, (_, _, start) = self._links(lineage)
            families[lineage[start:]].append(lineage)
        for key, members in families.items():
            root = self.made[key] if key in self.made else self._existing(key)
            if root is None and len(members) == 1:
                continue
            if is_blank := root is None:  # Only its views are left, so they are all that anyone can see of it.
                ((site, sizes, _),) = self._links(key)
                remaining = iter(sizes)
                shape = [next(remaining) if dim is None else dim for dim in site.shape]
                assert site.viewer is not None
                root = self.made[key] = site.viewer.blank(shape, self.made[members[0]])
            for lineage in (each for each in members if each != key and each not in self.earlier):
                view, (own, *outer) = root, list(self._links(lineage))
                for site, sizes, _ in [*outer[-2::-1], own]:
                    assert site.viewer is not None and site.steps is not None
                    view = site.viewer.view(view, site.steps(sizes))
                if is_blank and site.viewer:
                    site.viewer.fill(view, self.made[lineage])
                    self.on_fill(view, self.made[lineage])
                self.made[lineage] = view
