"""Tracing and running a piece whose tracked inputs want gradients, and whose results stay on the tape."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dy2static.backward.append import prepare
from dy2static.ir import prim
from dy2static.ir.dispatch import Value, apply, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import Array, dtype_kind

from ...autograd.custom_ops import CustomOp
from ...autograd.result_types import NewResultType
from ...core.box import eager_value
from ...core.eager import cuts
from ...core.eager.tape import Leaf
from ...core.eager.values import EagerValue
from ...core.front import Recipe
from ...core.structures import members
from ...ndarray.state import arrays
from ...runtime.control.recipes import RecipeBuilder
from ...runtime.guards import Guards, Slot
from ...runtime.objects.journal import CONTAINERS, Elements, Transaction
from ...runtime.objects.policy import Policy
from ...runtime.objects.values import Deferred
from ...tensor.box import Tensor
from ..concrete_program import CallTrace, ConcreteProgram
from ..program_cache import ProgramCache
from .shadow import INEXACT, active


def _tracks(value: object) -> bool:
    return active.get().tracks(value)


def _tracked_members(container: Any) -> list[int]:
    return [i for i, each in enumerate(members(container)) if isinstance(each, INEXACT) and _tracks(each)]


def _may_spell_floats(value: object) -> bool:
    return isinstance(value, bytes) or (isinstance(value, str) and bool(re.search(r"\d\.\d|\de[-+]\d", value)))


def _is_leaf(tensor: Tensor) -> bool:
    origin = eager_value(tensor).origin
    return origin is not None and isinstance(origin[0], Leaf)


def _no_room() -> ConversionError:
    return ConversionError("A value that is being differentiated is held where it cannot be an input.")


class TapedGuards(Guards):
    """They also check which values are tracked. Each that is must become an input."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.tracked: dict[int, str] = {}  # The guard's variable for each such input, by its position.
        self._taken: set[int] = set()

    def _check(self, name: str, value: object) -> bool:
        self.require(f"{self.constant(_tracks)}({name}) is {(answer := _tracks(value))}")
        return answer

    def wants_gradient(self, name: str, value: object) -> bool:
        if is_tracked := self._check(name, value):
            self.tracked[len(self.inputs)] = name
            self._taken.add(id(value))
        return is_tracked

    def take_as_constant(self, name: str, value: object) -> None:
        if self._check(name, value):
            raise _no_room()

    def promotes(self, value: Any, path: str) -> bool:
        return _tracks(value) or super().promotes(value, path)

    def is_fixed(self, value: object) -> bool:
        return super().is_fixed(value) and not _tracks(value)

    def _needs_stand_in(self, value: Any) -> bool:
        is_new_tuple = (type(value) is tuple or hasattr(type(value), "_fields")) and id(value) not in self.slots
        return (is_new_tuple and any(map(_tracks, value))) or super()._needs_stand_in(value)

    def _watch_constant(self, value: Any, expression: str) -> None:
        super()._watch_constant(value, expression)
        if isinstance(value, INEXACT):
            self.take_as_constant(expression, value)
        elif isinstance(value, frozenset):
            self._check_members(expression, value)
        elif active.get().has_escaped and _may_spell_floats(value):
            raise ConversionError("This text may have been made of values that are being differentiated.")

    def _watch_object(self, slot: Slot, shallow: bool) -> None:
        self.take_as_constant(slot.name, slot.value)
        super()._watch_object(slot, shallow)

    def open(self, container: Any) -> None:
        was_closed = id(container) in self.unopened
        super().open(container)
        if was_closed:
            self._check_members(self.slots[id(container)].name, self.real.get(id(container), container))

    def _check_members(self, name: str, container: Any) -> None:
        """However the container itself is guarded, as by its equality to a copy."""
        self.require(f"{self.constant(_tracked_members)}({name}) == {(found := _tracked_members(container))}")
        held = members(container)
        are_keys = not isinstance(container, (*CONTAINERS, tuple)) or isinstance(container, set)
        is_key = isinstance(container, dict) and found and found[0] < len(container)
        if is_key or any(are_keys or id(held[i]) not in self._taken for i in found):
            raise _no_room()


class _TapedRecipes(RecipeBuilder):
    def detached(self, value: Value) -> Value:
        return value

    def leaving(self, recipe: Recipe, position: int, order: Sequence[int] | None = None) -> Recipe:
        def make(outputs: Sequence[EagerValue], *rest: Any) -> Any:
            made = recipe(outputs, *rest)
            active.get().assign(made if order is None else made.transpose(order), outputs[position].origin)
            return made

        return make

    def leaving_items(self, recipe: Recipe, position: int) -> Recipe:
        def make(outputs: Sequence[EagerValue], *rest: Any) -> Any:
            items, shadow = recipe(outputs, *rest), active.get()
            if (origin := outputs[position].origin) is not None:
                shadow.assign(vector := np.array(outputs[position].array), origin)
                for i, item in enumerate(items):
                    shadow.assign(item, shadow.origin_of(vector[i, ...]))
            return items

        return make


class TapedTrace(CallTrace):
    guards_kind = TapedGuards
    recipes_kind = _TapedRecipes
    is_taped = True
    guards: TapedGuards

    def run(
        self, function: Callable[..., Any], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Exception | None:
        self._is_custom_op = isinstance(function, CustomOp)
        with setting(cuts.are_marked, True):
            return super().run(function, args, kwargs)

    def conclude(self, returned: object, transaction: Transaction) -> None:
        if self.calls_out.has_begun and not self._is_custom_op:
            raise ConversionError("A call to Python might read a value that is being differentiated.")
        written = (each.owner for each in transaction.before if isinstance(each, Elements))
        if any(isinstance(each, Tensor) and self.is_outside(each) and _is_leaf(each) for each in written):
            raise ConversionError("A parameter cannot carry the gradient of what is written to it.")
        apply(prim.track_discards)
        self.sources = {i: self.exposed.setdefault(name, len(self.exposed)) for i, name in self.guards.tracked.items()}
        super().conclude(returned, transaction)

    def add_outputs(self, builder: RecipeBuilder) -> None:
        self.written: list[tuple[int, int | None]] = []  # Each outside array's place among the objects and outputs.
        for memory in {id(each): each for each in arrays().memories.values() if each.is_written}.values():
            value = self.guards.box_values[id(self.guards.stand_ins[id(memory.slot.value)])]
            if dtype_kind(value.dtype) in "fc":
                self.written.append(
                    (self.expose(memory.slot.value), builder.output(value) if value.requires_grad else None)
                )
        files = {id(slot.value) for slot in self.guards.slots.values() if isinstance(slot.value, io.IOBase)}
        self.makes_text = any(isinstance(each, Deferred) for each in builder.made())
        self.makes_text |= bool(files - {id(sys.stdout), id(sys.stderr)})
        prepare([self.root])  # A custom op may have cuts of its own.
        cuts.cross(self.root, builder.outputs)


class TapedProgram:
    """Puts the real values' origins on a program's inputs, and its outputs' on the arrays that it has written."""

    def __init__(self, trace: TapedTrace) -> None:
        self._sources, self._written, self._has_effects = trace.sources, trace.written, bool(trace.writes)
        self._makes_text = trace.makes_text

    def inputs(self, given: Sequence[EagerValue], objects: Sequence[Any], lent: set[int]) -> list[EagerValue]:
        shadow, inputs = active.get(), list(given)
        shadow.has_escaped |= self._makes_text and (bool(self._sources) or any(each.origin for each in given))
        for position, value in enumerate(given):
            origin = shadow.origin_of(objects[self._sources[position]]) if position in self._sources else value.origin
            array: Array = value.elements
            if isinstance(array, np.ndarray) and position not in lent:
                array = shadow.copy_of(array)
            inputs[position] = (
                EagerValue(array, origin) if array is not value.elements or position in self._sources else value
            )
        return inputs

    def outputs(self, outputs: Sequence[EagerValue], objects: Sequence[Any]) -> None:
        for index, position in self._written:
            active.get().assign(objects[index], None if position is None else outputs[position].origin)

    def filled(self, view: Any, source: Any) -> None:
        if isinstance(view, np.ndarray):
            active.get().assign(view, active.get().origin_of(source))

    def failed(self, error: BaseException) -> None:
        if (self._written or self._has_effects) and not isinstance(error, NewResultType):
            active.get().spoiled = ConversionError(
                f"A `{type(error).__name__}` has ended compiled code after its writes, and Python has handled it.",
                why="The gradient of those writes is lost.",
                fix="Move what cannot be compiled out of the `try`.",
                at=getattr(error, "_location", None),
            )


class TapedCache(ProgramCache):
    """Only a loop is worth the C compiler's time, since each operation that Python makes has a program too."""

    warns = False

    def new_trace(self, policy: Policy) -> CallTrace:
        return TapedTrace(policy, self.history)

    def new_program(self, trace: CallTrace) -> ConcreteProgram:
        assert isinstance(trace, TapedTrace)
        has_loops = any(each.op.loops for each in trace.root.walk())
        return ConcreteProgram(trace, self.backend if has_loops else "numpy", TapedProgram(trace))
