"""Getting Python values out of a program: a *recipe* makes one again from what the program gives.

Each front has the recipes of its own boxes.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, MethodWrapperType, SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from dy2static import transformers
from dy2static.executor.places import to_host
from dy2static.ir import dims, ops, prim
from dy2static.ir.builder import cond, for_loop
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Var
from dy2static.ir.types import INT64, ListType, innermost

from ...core.box import Box, clock, is_stand_in
from ...core.eager import packing
from ...core.eager.values import EagerValue
from ...core.front import Outputs, Recipe, spelled
from ...core.number import KINDS, Number
from ...core.speculation import MERGE_BY_VALUE, PROMOTE_LISTS, ROWS_BY_VALUE, TABULATE, Retrace
from ...core.stand_ins import StandIn
from ...core.structures import new_tuple
from ...core.views import Detach
from ..evaluation import usable
from ..merging import lineage, schemas
from ..merging.schemas import Segment
from ..objects.journal import CONTAINERS, Attribute, Contents, Variable, plain_copy
from ..objects.kinds import attribute_names, is_constant, is_python_class
from ..objects.values import (
    DEAD,
    MISSING,
    Caught,
    Choice,
    Deferred,
    LazyIterator,
    Row,
    SharedContainer,
    TracedRange,
    has_optional_keys,
)
from ..trace import Trace
from . import plain_lists, provenance
from .identities import OBJECTS

T = TypeVar("T", bound=Box)


class RecipeBuilder(Outputs):
    """`outputs` collects what the recipes need. With `snapshot`, tensors and containers are taken as they are now."""

    def __init__(self, trace: Trace, snapshot: bool = False) -> None:
        self.trace, self.snapshot, self.is_for_host = trace, snapshot, snapshot
        self.finds_by_lineage = False
        self.outputs: dict[Var, int] = {}
        self.tracked: list[Value] = []  # What a gradient may pass through, as it was before any `detach` of ours.
        self.segments: list[Segment] = []  # Those whose items the recipes make anew.
        self._recipes: dict[int, tuple[Any, Recipe | None]] = {}

    @classmethod
    def for_host(cls, trace: Trace) -> RecipeBuilder:
        """For objects that Python gets in mid-program, and may keep."""
        builder = cls(trace)
        builder.is_for_host, builder.finds_by_lineage = True, trace.lineages.are_carried
        return builder

    def output(self, value: Value) -> int:
        if value.requires_grad:
            self.tracked.append(value)
        return self.outputs.setdefault(self.trace.as_var(value), len(self.outputs))

    def detached(self, value: Value) -> Value:
        """For what leaves as a number or an array, which has no place on the tape."""
        if not value.requires_grad:
            return value
        self.tracked.append(value)
        return ops.detach(value)

    def leaving(self, recipe: Recipe, position: int, order: Sequence[int] | None = None) -> Recipe:
        """The recipe makes a number or an array, which with its axes in that order has that output's elements."""
        return recipe

    def leaving_items(self, recipe: Recipe, position: int) -> Recipe:
        """The recipe makes a list of new numbers, which are the elements of that output."""
        return recipe

    def recipe(self, value: Any) -> Recipe:
        trace = self.trace
        if is_constant(usable(value)):
            return spelled(lambda outputs, objects, memo: value, "constant", value)
        if id(value) in trace.lineages.containers and not self.snapshot:
            return self.recipe(trace.lineages.containers[id(value)][1])
        if isinstance(value, Number):
            position = self.output(self.detached(value.value))
            kind = KINDS[value.value.dtype]
            number = spelled(lambda outputs, *_: to_host(outputs[position].array).item(), "output", position, kind)
            return self.leaving(number, position)
        is_copied = isinstance(value, tuple) or (self.snapshot and isinstance(value, (Box, *CONTAINERS)))
        if trace.is_outside(value) and not is_copied:
            index = trace.expose(value)
            return spelled(lambda outputs, objects, memo: objects[index], "object", index)
        if id(value) not in self._recipes:
            self._recipes[id(value)] = (value, None)
            self._recipes[id(value)] = (value, _once(id(value), self._new_object(value)))
        made = self._recipes[id(value)][1]
        if made is None:
            raise ConversionError(f"This {type(value).__name__} contains itself, and outlives the converted function.")
        return made

    def define(self, value: object, recipe: Recipe) -> None:
        self._recipes[id(value)] = (value, recipe)

    def has_made(self, value: Any) -> bool:
        return id(value) in self._recipes

    def made(self) -> list[Any]:
        """The objects that the recipes make anew."""
        return [value for value, _ in self._recipes.values()]

    def _all(self, values: Iterable[Any]) -> Recipe:
        recipes = [self.recipe(value) for value in values]
        return spelled(lambda *given: [recipe(*given) for recipe in recipes], "list", recipes)

    def _new_object(self, value: Any) -> Recipe:
        kind = type(value)
        if isinstance(value, Box):
            if not self.snapshot and (way := self.trace.aliases.way_to(value)):
                return _calling(way[0], self._all(way[1]))
            new = self.trace.fronts[value._front].recipe(value, self)
            self._refuse_lost_identity(value, value)
            return self._by_lineage(value, new) if self.finds_by_lineage else self._unless_outside(value, new)
        if isinstance(value, Choice):
            tag, options = self.output(value.tag), [self.recipe(each) for each in value.alternatives]

            def chosen(outputs: Sequence[EagerValue], *rest: Any) -> Any:
                return options[to_host(outputs[tag].array).item()](outputs, *rest)

            return spelled(chosen, "choice", tag, options)
        if isinstance(value, Caught):
            return self.recipe(value.error)
        if isinstance(value, Deferred):
            return _calling(value.function, self._all(value.arguments))
        if isinstance(value, (slice, TracedRange)):
            return _calling(slice if kind is slice else range, self._all([value.start, value.stop, value.step]))
        if self._is_bound_to_traced(value):
            return _calling(getattr, self._all([value.__self__, value.__name__]))
        if isinstance(value, MethodType):
            return _calling(MethodType, self._all([value.__func__, value.__self__]))
        if self.is_for_host and kind is FunctionType and (written := transformers.as_written(value)) is not None:
            return self._function(value, written)
        if isinstance(value, tuple):
            items = self._all(value)
            if isinstance(value, StandIn) and value.kind:
                return _calling(value.kind, self._all([tuple(value)]))
            return spelled(lambda *given: new_tuple(kind, items(*given)), "tuple", kind, items)
        if kind is np.ndarray and (self.snapshot or not self.trace.is_outside(value.base)):
            kept = value.copy()
            return lambda *_: kept.copy()
        if isinstance(value, Row):
            return _calling(operator.getitem, self._all([value.parent, value.position]))
        if kind in (list, dict, set):
            self.refuse_lost_row(value)
            return self.contents(value)
        is_plain = all(
            is_python_class(base) or base in (*CONTAINERS, *_REBUILT) or issubclass(base, BaseException)
            for base in kind.__mro__
        )
        is_ours = isinstance(value, StandIn) or kind.__module__.startswith("dy2static.runtime")
        if is_plain and not is_ours and kind is not object and not isinstance(value, type):
            return self._instance(value)
        is_fixed = (
            isinstance(value, type)
            or callable(value)
            or self.trace.journal.birth(value) < 0
            or kind.__module__ in ("re", "decimal")
        )
        if (
            is_fixed
            and not is_ours
            and not (kind is FunctionType and transformers.is_converted(value.__code__))
            and kind is not functools.partial
        ):
            return lambda *_: value
        name = "generator or iterator" if isinstance(value, LazyIterator) else kind.__name__
        raise ConversionError(
            f"A {name} that was made inside the converted function outlives it.",
            why="Only tensors, numbers, containers and plain objects can be made again on each call.",
            fix="Return the values that it holds, and build it outside.",
        )

    def _is_bound_to_traced(self, method: object) -> bool:
        """Whether the method must be looked up again, on the object that the call has in place of the trace's."""
        if isinstance(method, MethodType):
            return isinstance(method.__self__, SharedContainer) or is_stand_in(method.__self__)
        if not isinstance(method, (BuiltinMethodType, MethodWrapperType)):
            return False
        return isinstance(method.__self__, CONTAINERS) or self.trace.is_outside(method.__self__)

    def _function(self, function: FunctionType, written: CodeType) -> Recipe:
        """For the host to call: the code as it was written, with what its closure holds now."""
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        locations = [Variable(cells[name], name) for name in written.co_freevars]
        for location in locations:
            self.trace.observe(location)
        parts = self._all([function.__defaults__, function.__kwdefaults__, *(location.get() for location in locations)])
        names = function.__globals__

        def make(*given: Any) -> FunctionType:
            defaults, keyword_defaults, *values = parts(*given)
            made = FunctionType(written, names, None, defaults, tuple(map(CellType, values)))
            made.__kwdefaults__ = keyword_defaults
            return made

        return make

    def contents(self, container: Any) -> Recipe:
        """A recipe for the `plain_copy` of a container."""
        copied = plain_copy(container)
        if has_optional_keys(copied):
            entries = self._all((each.is_present, each.rank, key) for key, each in copied.items())
            held = {key: self.recipe(each.value) for key, each in copied.items() if each.value is not DEAD}
            return lambda *given: {
                key: held[key](*given) for _, _, key in sorted(each for each in entries(*given) if each[0])
            }
        if isinstance(copied, dict):
            keys, values = self._all(copied), self._all(copied.values())
            return spelled(lambda *given: dict(zip(keys(*given), values(*given), strict=True)), "dict", keys, values)
        if isinstance(copied, list) and not any(isinstance(item, Segment) for item in copied):
            return self._all(copied)
        self.segments += [item for item in copied if isinstance(item, Segment)]
        parts = [self._segment(item) if isinstance(item, Segment) else self._all([item]) for item in copied]
        kind = type(copied)
        return lambda *given: kind(itertools.chain.from_iterable([part(*given) for part in parts]))

    def _instance(self, value: Any) -> Recipe:
        kind, names = type(value), attribute_names(value)
        names += ["__notes__"] * (Attribute(value, "__notes__").get() is not MISSING)
        held = [Attribute(value, name).get() for name in names]
        attributes = self._all(
            getattr(value, name) if own is MISSING else own for name, own in zip(names, held, strict=True)
        )
        base: Any = next(each for each in kind.__mro__ if not is_python_class(each))
        is_error = isinstance(value, BaseException)
        contents = self.contents(value) if isinstance(value, CONTAINERS) else self._all(value.args if is_error else ())
        limit = value.maxlen if isinstance(value, collections.deque) else None

        def make(*given: Any) -> Any:
            made = base.__new__(kind)
            if is_error:
                made.args = tuple(contents(*given))
            elif isinstance(made, CONTAINERS):
                if limit is not None:
                    base.__init__(made, (), limit)
                Contents(made).set(contents(*given))
            for name, attribute in zip(names, attributes(*given), strict=True):
                Attribute(made, name).set(attribute)
            return made

        return make

    def _candidates(self, merged: Box | Segment) -> dict[int, Value]:
        """The values of the outside tensors that it may be or hold, by their positions among the call's objects."""
        trace = self.trace
        is_asked = not (self.snapshot or self.finds_by_lineage) and id(merged) in trace.maybe_outside
        found = trace.outside_candidates(merged) if is_asked else ()
        return {trace.expose(each): each._read() for each in found}

    def _by_lineage(self, box: Box, new: Recipe) -> Recipe:
        if box._is_scalar or box._storage() is not box:
            return new
        position = self.output(lineage.of(box))

        def make(outputs: Sequence[EagerValue], objects: Sequence[Any], memo: dict[int, Any]) -> Any:
            key = tuple(to_host(outputs[position].array).tolist())
            return memo[OBJECTS].get(key, functools.partial(new, outputs, objects, memo))

        return make

    def _unless_outside(self, box: Box, new: Recipe) -> Recipe:
        """After a branch or a loop, a name may hold an argument on some paths. There the result is that object."""
        if box._root is not None or not (tags := self._candidates(box)):
            return new
        position = self.output(_tag_of(box._read(), tags))

        def make(outputs: Sequence[EagerValue], objects: Sequence[Any], memo: dict[int, Any]) -> Any:
            tag = outputs[position].array.item()
            return objects[tag] if tag in tags else new(outputs, objects, memo)

        return make

    def _refuse_lost_identity(self, box: Box, merged: Box | Segment) -> None:
        """A view that was merged by value is a copy, and so is an array that has been loaded again.

        `merged` is the box, or the segment that it is an item of.
        """
        trace = self.trace
        if self.snapshot or box._root is not None or not box._is_routable:
            return
        origins = trace.aliases.origins(merged)
        reached = [each for each in origins.values() if each is not box and isinstance(each, Box)]
        is_view = not trace.aliases.were_views.isdisjoint([id(box), *origins])
        is_outside = any(map(trace.is_outside, reached))
        is_seen = is_outside or any(map(self.has_made, reached))
        if ((is_view and is_seen) or (is_outside and trace.store_count)) and MERGE_BY_VALUE in trace.guards.relied_on:
            raise Retrace(MERGE_BY_VALUE)

    def refuse_lost_row(self, items: Iterable[object]) -> None:
        """A list that was taken from a table by value is a copy, and so is each list in a segment."""
        trace, holders = self.trace, [items, *(each for each in items if isinstance(each, Segment))]
        origins = [each for holder in holders for each in trace.aliases.origins(holder).values() if each is not items]
        rows = [each for each in origins if type(each) is list and trace.may_be_outside(each)]
        if self.snapshot or not rows:
            return
        for speculation in (ROWS_BY_VALUE, PROMOTE_LISTS, TABULATE):
            if speculation in trace.guards.relied_on:
                raise Retrace(speculation)
        if len(rows) > 1 and any(isinstance(each, Segment) and schemas.is_row(each.element) for each in origins):
            raise ConversionError(
                "Lists from outside have been put in an order that depends on a tensor, and outlive the function.",
                fix="Copy each with `list`, or use an array.",
            )

    def chain_of_views(self, view: T) -> tuple[Recipe, list[T]]:
        """The recipe of the nearest ancestor that needs one of its own, and the views from there down to `view`."""
        views: list[Any] = [view]
        while (base := views[-1]._parent)._storage() is not base and not (
            self.has_made(base) or id(base) in self.trace.guards.slots
        ):
            views.append(base)
        return self.recipe(base), views[::-1]

    def step(self, step: Any) -> Recipe:
        if isinstance(step, Detach):
            before = self.step(step.before) if step.before else self.recipe(None)
            return lambda *given: Detach(before(*given))
        fields = [
            tuple(Number(size) if isinstance(size, Value) else size for size in getattr(step, each.name))
            for each in dataclasses.fields(step)
        ]
        return _calling(type(step), self._all(fields))

    def _segment(self, segment: Segment) -> Recipe:
        """Lists do not leave a program. Each goes as its tensors end to end, with a table of their shapes."""
        segment = usable(segment).aligned()
        if (columnar := plain_lists.recipe(self, segment, self._segment)) is not None:
            return columnar
        count, template = self.output(segment.length), type(self)(self.trace)
        lists = [self.trace.as_var(each) for each in segment.lists]
        marked = [each.requires_grad and not self.snapshot for each in lists]
        tags = self._candidates(segment)
        with setting(grad_enabled, True):
            packed = [
                [*map(self.output, _packed(each, segment.length, mark, tags))]
                for each, mark in zip(lists, marked, strict=True)
            ]
        leaves = [Var(each.type.element) for each in segment.lists if isinstance(each.type, ListType)]
        start = next(clock)
        example, sizes = _any_item(self.trace, segment, leaves)
        repeated = [leaves.index(leaf) for leaf in sizes.values()]
        leaves += sizes
        template.outputs, template.snapshot = {leaf: i for i, leaf in enumerate(leaves)}, self.snapshot and not sizes
        template.finds_by_lineage = self.finds_by_lineage
        item = template.recipe(example)
        # What every item has in common, the list did not have to store.
        shared = [self.output(var) for var in list(template.outputs)[len(leaves) :]]
        made = [value for value in template.made() if isinstance(value, Box)]
        for box in made:
            if box._value in leaves:
                self._refuse_lost_identity(box, segment)
        common = {id(box): self.recipe(box) for box in made if box._born < start}  # Each is made once, not per item.
        boxes = [(id(box), leaves.index(box._value)) for box in made if box._value in leaves] if tags else []

        def make(outputs: Sequence[EagerValue], objects: Sequence[Any], memo: dict[int, Any]) -> list[Any]:
            tables = [to_host(outputs[table].array).tolist() for _, table in packed]
            columns = [
                _unpacked(outputs[flat], table, each if mark else None)
                for (flat, _), table, each, mark in zip(packed, tables, lists, marked, strict=True)
            ]
            columns += [columns[position] for position in repeated]
            extra = [outputs[position] for position in shared]
            items, known = [], {key: recipe(outputs, objects, memo) for key, recipe in common.items()}
            known[OBJECTS] = memo.get(OBJECTS)
            for i in range(to_host(outputs[count].array).item()):
                outside = {box: objects[tag] for box, leaf in boxes if (tag := tables[leaf][i][-1]) in tags}
                items.append(item([*(column[i] for column in columns), *extra], objects, known | outside))
            return items

        return make


_REBUILT = (object, SimpleNamespace, collections.OrderedDict, collections.defaultdict)


def _any_item(trace: Trace, segment: Segment, leaves: Sequence[Var]) -> tuple[Any, dict[Var, Var]]:
    """An item made of `leaves`, which no op defines. If it has views, the sizes in their steps, each with its leaf."""
    with trace.inside(unused := trace.new_block()), trace.unchecked():
        origin = Segment(segment.element, (), segment.length)
        item = schemas.rebuild(segment.element, iter(leaves), "An item of a list", (origin,))
    sizes = {each.result: each.inputs[0] for each in unused.ops if each.op is ops.as_size and each.inputs[0] in leaves}
    for size in sizes:
        size.scope = None
    return item, sizes


def _once(key: int, recipe: Recipe) -> Recipe:
    def make(outputs: Sequence[EagerValue], objects: Sequence[Any], memo: dict[int, Any]) -> Any:
        if key not in memo:
            memo[key] = recipe(outputs, objects, memo)
        return memo[key]

    vars(make).update(vars(recipe))
    return make


def _calling(function: Callable[..., Any], arguments: Recipe) -> Recipe:
    return lambda *given: function(*arguments(*given))


def _tag_of(value: Value, candidates: dict[int, Value]) -> Value:
    return provenance.passed_from(value, *candidates.values(), tags=tuple(candidates))


def _packed(items: Value, count: Value, is_marked: bool, candidates: dict[int, Value]) -> list[Value]:
    """The elements, and a table with a row for each item: its shape, whether it is on the tape, and its tag."""
    assert isinstance(items.type, ListType)
    if isinstance(items.type.element, ListType):
        raise ConversionError(
            "A list of lists, whose lengths both depend on tensors, outlives the converted function.",
            fix="Join the inner ones with ds.stack or ds.concat.",
        )
    element = innermost(items.type)
    rank, nothing = len(element.shape), ops.full([0], 0, element.dtype)

    def add(i: Value, state: Sequence[Value]) -> list[Value]:
        item, (pieces, shapes) = ops.list_get(items, i), state
        is_tracked = ops.cast(provenance.is_tracked(item), INT64) if is_marked else 0
        for axis, size in enumerate([*item.sizes, is_tracked, _tag_of(item, candidates) if candidates else 0]):
            shapes = ops.update_slice(shapes, ops.reshape(ops.as_index(size), [1, 1]), [i, axis])
        piece = ops.reshape(item, [ops.size_product(item.sizes)])
        return [ops.list_set(pieces, i, packing.with_mark(piece) if is_marked else piece), shapes]

    pieces, shapes = for_loop(
        count, [ops.list_new(element=element.with_shape([dims.ANY])), ops.full([count, rank + 2], 0, INT64)], add
    )
    return [*cond(count > 0, lambda: [prim.concat_list(pieces, count, 0, False)], lambda: [nothing]), shapes]


def _unpacked(flat: EagerValue, table: list[list[int]], marked: Var | None) -> list[EagerValue]:
    """`marked` is the program's list, if its items have marks."""
    shapes, start, items = [row[:-2] for row in table], 0, []
    for shape in shapes:
        items.append(EagerValue(flat.array[start : start + math.prod(shape)].reshape(shape)))
        start += math.prod(shape) + (marked is not None)
    if marked is not None and flat.origin is not None:
        node, index = flat.origin
        if isinstance(node, packing.PackingNode):
            numbers: Iterable[int] = node.add_pack(index, shapes, flat.dtype, marked)
        else:  # A barrier, which needs only to keep their gradients apart.
            numbers = map(id, items)
        for item, row, number in zip(items, table, numbers, strict=True):
            item.origin = (node, number) if row[-2] else None
    return flat.parts(items)
