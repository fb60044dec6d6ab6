"""Tracing a loop's body into a block, again and again until the schemas of what it carries stop changing."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from dy2static.ir import ops, types
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import BOOL

from ...core.box import clock
from ...core.number import Condition, number_value
from ..merging import flattening, schemas, snapshots
from ..merging.schemas import Schema
from ..objects.journal import Elements, Location
from ..trace import current
from . import branches

_MOST_PASSES = 40


class Rolling:
    """One loop of the program. `iteration` runs the body, and gives whether to go on.

    The passes that only explore *sketch* the loops inside as single branches. Tracing those to
    their own fixed points each time would cost twice as much for every level of nesting.
    """

    def __init__(self, iteration: Callable[[], Condition], assigned: Sequence[Location]) -> None:
        self.trace, self.iteration, self.assigned = current(), iteration, assigned
        self.start = next(clock)
        self.initial: dict[Location, Schema] = {}
        self.schemas: dict[Location, Schema] = {}
        self.overlapping: set[tuple[Location, Location]] = set()  # May hold one tensor when an iteration starts.
        self.index: Value | None = None  # The induction variable of the pass under way, in a `for`.

    def emit_while(self, condition: Value, must_end: bool) -> None:
        arm, ends = self._fixed_point(is_counted=False)
        if must_end and arm.result is True:
            raise ConversionError("This loop never ends.")
        with arm.resumed(self.trace):
            goes_on = number_value(False if arm.raised else arm.result, BOOL)
            counted = [arm.block.params[0] + 1] if self.trace.lineages.are_carried else []
            self.trace.finish([goes_on, *counted, *self._flattened(ends)])
        initial = [*(ops.as_index(0) for _ in counted), *self._flattened(self.initial.values())]
        self._restore(self.trace.append_while(condition, initial, arm.block)[len(counted) :])

    def emit_for(self, count: Size) -> bool:
        """False, with nothing emitted, unless every iteration surely goes on."""
        arm, ends = self._fixed_point(is_counted=True)
        if not (arm.raised or arm.result is True):
            return False
        with arm.resumed(self.trace):
            self.trace.finish(self._flattened(ends))
        self._restore(self.trace.append_for(count, self._flattened(self.initial.values()), arm.block))
        return True

    def _fixed_point(self, is_counted: bool) -> tuple[branches.Arm, list[Schema]]:
        """The last pass, and the snapshots at its end."""
        trace, sketch, aliasing = self.trace, True, None
        for _ in range(_MOST_PASSES):
            skipped, writes, knowledge = trace.skipped_loops, trace.aliases.write_count, trace.knowledge
            arm = self._pass(sketch, is_counted)
            if is_counted and not (arm.raised or arm.result is True):
                return arm, []
            locations = list(dict.fromkeys([*self.schemas, *arm.transaction.before]))
            ends: list[Schema] = [schemas.NOTHING] * len(locations) if arm.raised else arm.snapshots(trace, locations)
            changed = self._widen(locations, ends) or trace.knowledge != knowledge
            if trace.aliases.write_count != writes:  # Which objects a write may reach has to settle too.
                aliasing, previous = self._aliasing(), aliasing
                changed = changed or aliasing != previous
            if not changed and (not sketch or trace.skipped_loops == skipped):
                return arm, ends
            sketch = changed
        raise ConversionError(
            "The state of this loop does not settle: each iteration changes the structure of what it carries.",
            fix="Keep the same variables, attributes and keys from one iteration to the next.",
        )

    def _pass(self, sketch: bool, is_counted: bool) -> branches.Arm:
        trace, block = self.trace, self.trace.new_block()
        self.index = block.add_param(types.INDEX) if is_counted else None
        if trace.lineages.are_carried:
            trace.lineages.iterations[block] = block.params[0] if is_counted else block.add_param(types.INDEX)
        leaves = [leaf for schema in self.schemas.values() for leaf in schemas.leaf_types(schema)]
        params = [block.add_param(types.instantiate(type_), tracked) for type_, tracked in leaves]

        def run() -> Condition:
            self._restore(params)
            return self.iteration()

        trace.sketching, trace.loop_depth = sketch, trace.loop_depth + 1
        try:
            return branches.Arm(trace, self.start, self.assigned, run, block)
        finally:
            trace.sketching, trace.loop_depth = False, trace.loop_depth - 1

    def _restore(self, values: Iterable[Value]) -> None:
        leaves = iter(values)
        for location, schema in self.schemas.items():
            branches.restore(self.trace, location, schema, leaves)
        for first, second in self._tensor_pairs():
            if (first, second) not in self.overlapping:
                self.trace.aliases.separate(first.get(), second.get())

    def _widen(self, locations: Sequence[Location], ends: Sequence[Schema]) -> bool:
        changed = False
        for location, end in zip(locations, ends, strict=False):
            if location not in self.schemas:
                self.schemas[location] = self.initial[location] = snapshots.of_location(location, self.start)
                changed = changed or bool(schemas.leaf_types(self.schemas[location]))
            before = self.schemas[location]
            self.schemas[location] = branches.joined(location, before, end)
            changed = changed or self.schemas[location] != before
        count = len(self.overlapping)
        for side in ([self.initial[location] for location in locations], ends):
            held = dict(zip(locations, map(schemas.opened, side), strict=False))
            self.overlapping.update(
                each for each in self._tensor_pairs() if not self._are_distinct(*map(held.get, each))
            )
        return changed or len(self.overlapping) > count

    def _tensor_pairs(self) -> Iterator[tuple[Location, Location]]:
        """Those that take turns to hold some tensor, as two buffers that are swapped do."""
        origins = {
            location: set(map(id, schema.origins))
            for location, schema in self.schemas.items()
            if isinstance(schema, schemas.TensorLeaf) and not isinstance(location, Elements)
        }
        return ((a, b) for a, b in itertools.combinations(origins, 2) if not origins[a].isdisjoint(origins[b]))

    def _are_distinct(self, a: Schema | None, b: Schema | None) -> bool:
        if not (isinstance(a, schemas.TensorLeaf) and isinstance(b, schemas.TensorLeaf)):
            return False
        return all(self.trace.aliases.are_distinct(x, y) for x in a.origins for y in b.origins)

    def _aliasing(self) -> list[set[int]]:
        aliases, journal = self.trace.aliases, self.trace.journal
        return [
            {
                key
                for origin in schemas.all_origins(schema)
                for key, each in aliases.origins(origin).items()
                if journal.birth(each) < self.start
            }
            for schema in self.schemas.values()
        ]

    def _flattened(self, held: Iterable[Schema]) -> list[Value]:
        pairs = zip(held, self.schemas.values(), strict=False)
        return [leaf for snapshot, schema in pairs for leaf in flattening.flatten(snapshot, schema)]
