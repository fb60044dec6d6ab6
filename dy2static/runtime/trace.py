"""One run of a converted function on traced tensors."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any

from dy2static.executor import places
from dy2static.ir import ops
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import Attributes, Op, Value, grad_enabled, handler, setting
from dy2static.ir.errors import ConversionError, Span, user_location
from dy2static.ir.program import Block, Operation, Var

from ..autograd.cuts import are_marked
from ..autograd.tape import Leaf
from ..autograd.values import EagerValue
from ..ndarray.box import NDArray
from ..ndarray.operands import constant
from ..ndarray.state import Arrays
from ..tensor.box import Tensor, clock, is_in_scope
from ..tensor.number import Number
from ..tensor.views import Detach
from . import provenance
from .aliases import Aliases
from .guards import Guards, eager_value
from .habits import Habits
from .journal import Attribute, Contents, Elements, Entry, Journal, Place, Variable, class_member, own_attribute
from .kinds import is_python_class
from .values import MISSING, Choice, Retrace, Unusable
from .versions import Versions

if TYPE_CHECKING:
    from ..autograd.custom_ops import CustomOp
    from .late_reads import TracedBackward
    from .protection import protected

STEP_LIMIT = 200_000  # Ops, and iterations of Python loops, in one trace.
_ARRAY_OP_LIMIT = 60_000  # Compiling more would take far longer than NumPy takes to run them.
_UNFINISHED = "Tracing has not finished after"


class Trace(Builder):
    """The handler while tracing. It is also what a `Tensor` asks about its box."""

    is_static = False  # Whether the program is being built by hand, under `program_guard`.

    def __init__(self, habits: Habits, open_sizes: dict[int, tuple[int, ...]]) -> None:
        super().__init__(Block())
        self.root, self.start = self.block, next(clock)
        self.journal = Journal()
        self.aliases = Aliases(self.journal)
        self.arrays = Arrays(habits.traces_arrays, self.aliases.link)
        self.guards = Guards(self.root, habits, open_sizes, self.arrays)
        self.observed: set[Place] = set()  # Outside places that have been read or written.
        self.guarded: set[Place] = set()  # Those that were read first.
        self.appended: dict[int, tuple[list[Any], list[Any]]] = {}  # An outside list, and what it gains.
        self.leaves: dict[int, Tensor] = {}  # The boxes that were made to want a gradient in here.
        self.versions = Versions()
        self.exposed: dict[str, int] = {}  # The slots whose objects a call needs after its guard.
        self.attribute_dicts: dict[int, Any] = {}  # The copies that stand for `vars` of outside objects.
        self.stdout = sys.stdout
        self.generators: list[Any] = []
        self.protected: list[protected] = []
        self.op_count = self.step_count = self.effect_count = self.skipped_loops = 0
        self.handles_errors = self.calls_host = self.rolled_by_choice = self.sketching = False
        self.has_lasting_effects = self.rolled_early = False
        self.lent_bits: dict[Any, Sequence[Value]] = {}  # See draws.py.
        self.drawn_counts: dict[Var, tuple[list[Value], ConversionError]] = {}  # With their tracked parameters.
        self.taken_as_tracked: set[Var] = set()
        self.backwards: dict[Block, TracedBackward] = {}  # By the block of a `custom_gradient`.
        self.custom_ops: dict[CustomOp, Span | None] = {}
        self.places_read: list[Place] | None = None  # While a backward is traced.
        self.takes_gradients = False
        self.maybe_outside: set[int | Value] = set()  # Merged objects that may be from outside, and their variables.
        self.unrolled_steps = 1
        self._scalar_ops: dict[Any, Operation] = {}
        self.rolled_loops: set[Any] = set()
        self.block_starts: dict[Block, int] = {}
        self.open_branches: list[Any] = []

    def here(self) -> Span | None:
        return user_location()

    def as_var(self, value: Value) -> Var:
        if isinstance(value, EagerValue):
            array = places.to_host(value.array)
            return self.as_var(ops.constant(array=array) if value.shape else ops.scalar(array.item(), value.dtype))
        assert isinstance(value, Var)
        if value.scope is not None and not value.scope.is_open:
            raise ConversionError(
                "This tensor was made inside a branch or loop on a tensor, and left it by a hidden route.",
                why="Only variables, attributes and plain containers carry values out; closures and iterators do not.",
                fix="Assign the tensor itself to a variable.",
            )
        return value

    def append(self, operation: Operation) -> list[Var]:
        self.op_count += 1
        self.count_step()
        if self.arrays.is_traced:
            self.arrays.note(operation)
        return super().append(operation)

    def apply(self, op: Op, inputs: Sequence[Value], attributes: Attributes) -> Sequence[Var]:
        """Among arrays, a position or a size is computed once, so that `a[i, :j]` and `a[j, :j]` have one length."""
        if not (self.arrays.is_used and _is_on_positions(op, inputs, attributes)):
            return super().apply(op, inputs, attributes)
        earlier = self._scalar_ops.get(key := (op, *inputs, *attributes.items()))
        if earlier is not None and is_in_scope(earlier.results[0]):
            return earlier.results
        results = super().apply(op, inputs, attributes)
        self._scalar_ops[key] = self.block.ops[-1]
        return results

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        from .numpy_calls import call

        return call(function, args, kwargs)

    def as_traced_array(self, array: Any) -> Any:
        return constant(array) if self.arrays.is_traced else array

    @contextlib.contextmanager
    def keeping_grad_mode(self) -> Iterator[None]:
        mode = grad_enabled.get()
        with setting(grad_enabled, mode):
            yield
            if grad_enabled.get() != mode:
                raise ConversionError(
                    "`set_grad_enabled` lasts beyond the function, branch or loop that calls it.",
                    fix="Use it in a `with` statement.",
                )

    def open_blocks(self) -> list[Block]:
        """The one that is being traced and those around it, outermost first."""
        return [self.root, *(block for block in self.block_starts if block.is_open)]

    def new_block(self) -> Block:
        block = Block()
        self.block_starts[block] = next(clock)
        return block

    def count_step(self) -> None:
        self.step_count += 1
        if self.step_count > STEP_LIMIT or (self.op_count > _ARRAY_OP_LIMIT and self.arrays.is_used):
            count = f"{STEP_LIMIT:,} steps" if self.step_count > STEP_LIMIT else f"{_ARRAY_OP_LIMIT:,} ops"
            raise ConversionError(
                f"{_UNFINISHED} {count}.",
                why="A Python loop that cannot be compiled as a loop is unrolled, and this one is too long.",
                fix="Keep its data in tensors or arrays, or move the loop out of the converted function.",
            )

    # Places

    def is_outside(self, value: Any) -> bool:
        return value._born < self.start if isinstance(value, Tensor) else id(value) in self.guards.slots

    def may_be_outside(self, value: object) -> bool:
        return self.is_outside(value) or id(value) in self.maybe_outside

    def link_merged(self, merged: object, candidates: Sequence[object]) -> None:
        """`merged` comes out of a branch, a loop or a list, where it was one of the candidates."""
        self.aliases.link(merged, candidates)
        if any(map(self.may_be_outside, candidates)):
            self.maybe_outside.update([id(merged), merged._value] if isinstance(merged, Tensor) else [id(merged)])

    def outside_candidates(self, box: object) -> list[Tensor]:
        """The tensors from outside that this one, or an item of this run, may be on some path."""
        found = self.aliases.origins(box).values()
        return [
            each
            for each in found
            if isinstance(each, Tensor) and self.is_outside(each) and id(each) not in self.aliases.stale
        ]

    def observe(self, place: Place, shallow: bool = False) -> None:
        """Guard what an outside place holds, unless the trace has seen or replaced that already."""
        guards = self.guards
        if self.places_read is not None:
            self.places_read.append(place)
        if isinstance(place, Entry):
            guards.pin_namespace(place.owner)
        elif not self.is_outside(place.owner):
            return
        if isinstance(place, Contents):
            self.inspect(place.owner)
        elif place in self.observed:
            if not shallow:
                self.inspect(place.get())
        elif isinstance(place, (Variable, Entry, Attribute)):
            self.observed.add(place)
            self.guarded.add(place)
            slot, value = guards.pin(place.owner), place.get()
            if not shallow:
                self._refuse_to_miss_appends(value)
            path = place.key if isinstance(place, Entry) else f"{slot.path}.{place.key}"
            if isinstance(place, Attribute) and place.key in getattr(type(place.owner), "_varying_numbers", ()):
                guards.habits.varying_numbers.add(path)
            if value is MISSING and isinstance(place, Attribute):
                self._guard_absence(place, shallow)
            elif (
                used := guards.watch(value, self._reading(place), path, promotable=True, shallow=shallow)
            ) is not value:
                guards.substitute(place, used)

    def _reading(self, place: Place) -> str:
        """The guard's expression for what the place holds."""
        guards, slot = self.guards, self.guards.pin(place.owner)
        if isinstance(place, Variable):
            is_bound = place.get() is not MISSING
            return f"{slot.name}.cell_contents" if is_bound else f"{guards.constant(Variable)}({slot.name}).get()"
        if isinstance(place, Entry):
            return f"{slot.name}.get({guards.constant(place.key)}, MISSING)"
        if isinstance(place.owner, type):
            return f"{guards.constant(vars(place.owner))}[{guards.constant(place.key)}]"
        return guards.attribute(slot, place.key)

    def _guard_absence(self, place: Attribute, shallow: bool) -> None:
        """The object has no such attribute of its own, so its classes decide."""
        guards, owner, kind = self.guards, place.owner, type(place.owner)
        name, key = guards.pin(owner).name, guards.constant(place.key)
        if isinstance(owner, type):
            guards.require(f"{key} not in {guards.constant(vars(owner))}")
        elif kind.__dictoffset__ and not isinstance(class_member(kind, place.key), MemberDescriptorType):
            guards.require(f"{key} not in {name}.__dict__")
        else:
            guards.require(f"{guards.constant(own_attribute)}({name}, {key}) is MISSING")
        self.member(owner.__mro__[1:] if isinstance(owner, type) else kind.__mro__, place.key, shallow)

    def member(self, classes: Sequence[type], name: str, shallow: bool = False) -> Any:
        """What the first of the classes that defines `name` holds under it, guarded."""
        for base in classes:
            if is_python_class(base):
                self.guards.pin(base)
                self.observe(Attribute(base, name), shallow)
            if name in vars(base):
                return vars(base)[name]
        return MISSING

    def unwrap(self, static_function: Any) -> Any:
        """A converted function that is called by another becomes part of that one's program."""
        function = static_function.dygraph_function
        if self.is_outside(static_function):
            self.observe(Attribute(static_function, "_function"))
        return function

    def guard_attribute_names(self, owner: Any) -> None:
        if (place := Attribute(owner, "__dict__")) not in self.observed:
            self.observed.add(place)
            added = {
                each.key
                for region in self.journal.regions
                for each, old in region.before.items()
                if each.owner is owner and old is MISSING
            }
            names = [name for name in vars(owner) if name not in added]
            self.guards.require(f"list({self.guards.pin(owner).name}.__dict__) == {self.guards.constant(names)}")

    def inspect(self, container: Any) -> None:
        """The trace is about to look inside a container."""
        self._refuse_to_miss_appends(container)
        self.guards.open(container)

    def _refuse_to_miss_appends(self, container: Any) -> None:
        if id(container) in self.appended:
            self.guards.habits.inspected_lists.add(self.guards.slots[id(container)].path)
            raise Retrace

    def touch(self, place: Place) -> None:
        """The place is about to be written. Under a condition its old value may last, so that is read."""
        if len(self.journal.regions) > 1 or isinstance(place, Contents):
            self.observe(place)
        elif isinstance(place, Entry):
            self.guards.pin_namespace(place.owner)
        if self.is_outside(place.owner):
            self.observed.add(place)
        self.journal.log(place)

    def write(self, place: Place, value: Any) -> None:
        self.touch(place)
        place.set(value)

    def mutate(self, place: Place) -> None:
        """The user's code is about to change an object."""
        self.aliases.check(place.owner)
        if id(place.owner) in self.attribute_dicts:
            raise ConversionError("Writing to an object's `__dict__` cannot be traced.", fix="Use setattr.")
        self.effect_count += 1
        self.touch(place)
        self.aliases.note_write(place.owner)

    def expose(self, value: Any) -> int:
        """Where a call will find this outside object among those that its guard returns."""
        return self.exposed.setdefault(self.guards.pin(value).name, len(self.exposed))

    # Boxes

    def read_box(self, box: Tensor) -> Value:
        self.aliases.check(box)
        if not self.guards.has_tensors and not isinstance(box, NDArray):
            self.guards.meet_tensor()
        if self.is_outside(box):
            self.guards.pin(box)
        value = self.guards.box_values.get(id(box), box._value)
        if isinstance(value, Unusable):
            raise value.refusal()
        return value

    def write_box(self, box: Tensor, value: Value) -> None:
        old, place = self.read_box(box), Elements(box, self.guards.box_values)
        if not isinstance(box, NDArray):
            self._keep_versions(box, old)
            if self.is_outside(box) and place not in self.observed:
                self.guards.watch_for_cleared_gradient(box)
        self.mutate(place)
        place.set(self.as_var(value))

    def _keep_versions(self, box: Tensor, old: Value) -> None:
        """A write leaves a leaf in its place in the graph, and under `no_grad` any tensor."""
        is_certain = not grad_enabled.get() and len(self.journal.regions) == 1
        if old.requires_grad and (is_certain or self.is_tracked_leaf(box)):
            self.versions.note_write(box, self.as_var(old))
        elif grad_enabled.get():
            self.versions.start_anew(box)
        for leaf in self.leaves.values():
            if leaf is not box and leaf._storage() is box and leaf._value.requires_grad and is_in_scope(leaf._value):
                self.versions.note_write(leaf, self.as_var(leaf._value))

    def is_tracked_leaf(self, box: Tensor) -> bool:
        if id(box) in self.leaves or not self.is_outside(box):
            return id(box) in self.leaves and box._read().requires_grad
        origin = eager_value(box).origin
        if origin is None or not box._read().requires_grad:
            return False
        is_leaf = isinstance(origin[0], Leaf)
        self.guards.require(
            f"isinstance({self.guards.pin(box).name}_.origin[0], {self.guards.constant(Leaf)}) is {is_leaf}"
        )
        return is_leaf

    def set_stop_gradient(self, box: Tensor, stop: bool) -> None:
        value, is_view = box._read(), box._storage() is not box
        if (self.is_outside(box) and len(self.journal.regions) > 1) or (is_view and not self.journal.is_new(box)):
            raise ConversionError(
                "`stop_gradient` of a tensor from outside a branch or loop on a tensor is set inside it.",
                fix="Set it on `x.detach()`, and use that.",
            )
        if not stop:
            self.leaves[id(box)] = box
        elif len(self.journal.regions) == 1 and self.is_tracked_leaf(box):
            self.versions.note_freeze(box, self.as_var(value))
        self.versions.start_anew(box)
        if is_view:
            box._cut(Detach(None, not stop))
        elif not self.is_outside(box):
            self.write(Elements(box, self.guards.box_values), Detach(None, not stop).read(value))
        else:
            # The flag is set before the program runs, and the tensor is passed to it once more, as it then is.
            toggled = self.root.add_param(value.type, not stop)
            self.guards.inputs.append(f"{self.guards.constant(_toggled)}({self.guards.pin(box).name}, {stop})")
            self.guards.box_values[id(box)] = self.as_var(ops.replace_data(toggled, ops.detach(value)))

    def is_on_tape(self, value: Var) -> bool | Number:
        """Of a value that may be. The first trace speculates that it is, which is checked once all paths are known."""
        if are_marked.get() or (value.scope is self.root and value in self.root.params):
            return True
        if self.guards.habits.traces_flags:
            return Number(provenance.is_tracked(value))
        self.taken_as_tracked.add(value)
        return True

    def make_leaf(self, box: Tensor) -> None:
        """Under `value_and_grad` a tensor may be tracked only for its sake, and so has yet to collect a `.grad`."""
        if not self.is_outside(box):
            self.leaves[id(box)] = box

    def read_grad(self, box: Tensor) -> Any:
        from .grad_slots import read_grad

        return read_grad(self, box)

    def write_grad(self, box: Tensor, grad: Any) -> None:
        self.effect_count += 1
        self.write(Attribute(box, "_grad"), grad)

    def apply_py_layer(self, layer: Any, inputs: Sequence[Value], args: Any, kwargs: Any) -> Any:
        from .custom_gradients import apply_py_layer

        return apply_py_layer(self, layer, inputs, args, kwargs)

    def note_custom_op(self, op: CustomOp) -> None:
        if self.is_outside(op):
            self.guards.require_identity(op)
            self.custom_ops.setdefault(op, self.here())

    def recompute(self, function: Any, args: Any, kwargs: Any) -> Any:
        from .custom_gradients import recompute

        return recompute(self, function, args, kwargs)

    def tabulate(self, function: Any, count: Any) -> Any:
        """`function(i)` for each `i` below a traced `count`, as a list."""
        from .calls import prelude

        return prelude("tabulate")(function, count)

    def on_each_path(self, function: Any, value: Any) -> Any:
        """`function(value)`, for a value whose kind may depend on the path taken."""
        from .branches import decide

        return decide(function, value) if isinstance(value, Choice) else function(value)

    def zero_grad(self, box: Tensor) -> None:
        from .grad_slots import zero_grad

        zero_grad(self, box)

    def gradients(
        self, seeds: Sequence[Any], sources: Sequence[Value], create_graph: bool, allow_unused: bool
    ) -> list[Any]:
        from .gradients import gradients

        return gradients(self, seeds, sources, create_graph, allow_unused)

    def accumulate_gradients(self, seeds: Sequence[Any]) -> None:
        from .gradients import accumulate_gradients

        accumulate_gradients(self, seeds)


def _is_on_positions(op: Op, inputs: Sequence[Value], attributes: Attributes) -> bool:
    if op is ops.fill_constant:
        return not attributes["shape"] and attributes["dtype"].kind in "ib"
    is_plain = isinstance(op, ops.Elementwise) or op in (ops.as_size, ops.check_index)
    return op is ops.dim or (is_plain and all(not each.shape and each.dtype.kind in "ib" for each in inputs))


def _toggled(tensor: Tensor, stop: bool) -> Value:
    tensor.stop_gradient = stop
    return tensor._read()


def is_about_length(error: Exception) -> bool:
    return isinstance(error, ConversionError) and error.problem.startswith(_UNFINISHED)


def current() -> Trace:
    trace = handler.get()
    if not isinstance(trace, Trace):
        raise RuntimeError(
            "a function or generator that was made inside a converted function was used after it returned"
        )
    return trace
