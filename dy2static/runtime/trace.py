"""One run of a converted function on traced values."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from types import CodeType, GeneratorType, MemberDescriptorType
from typing import Any, ClassVar, TypeVar

from dy2static.executor import places
from dy2static.ir import ops
from dy2static.ir.dispatch import Attributes, Op, Value, grad_enabled, handler, setting
from dy2static.ir.errors import ConversionError, Span, user_location
from dy2static.ir.program import Block, Operation, Var

from ..core.box import Box, clock, is_in_scope
from ..core.eager.values import EagerValue
from ..core.front import Front, registered
from ..core.precision import precision
from ..core.speculation import ROLL_EARLY, ROLL_LOOPS, SEPARATE_RESULTS, OverBudget, Retrace, Speculation, TooLong
from ..core.tracer import Tracer
from .guards import KEPT_REAL, Guards, Slot
from .objects.aliases import Aliases
from .objects.calls_out import CallsOut
from .objects.decisions import Decisions
from .objects.handlers import Handler
from .objects.journal import (
    Attribute,
    Contents,
    Elements,
    Entry,
    Journal,
    Location,
    Variable,
    class_member,
    own_attribute,
)
from .objects.kinds import is_constant, is_python_class
from .objects.lineages import Lineages
from .objects.overlay import Overlay
from .objects.policy import History, Policy
from .objects.values import MISSING, Poison

T = TypeVar("T")

STEP_LIMIT = 200_000  # Ops, and iterations of Python loops, in one trace.
_SHORT_LOOP = 8
_BUDGET = 25_000  # The same and calls, in all the traces of a capture that has a fallback. Each takes about 0.1 ms.


RESTART = Speculation("a call that fails before it has had an effect can be made again in Python")


class Trace(Tracer):
    """The state of one trace. `capture.FunctionTrace` adds the evaluation of Python.

    `own_fronts` take the place of the registered fronts that they derive from.
    """

    guards_kind: ClassVar[type[Guards]] = Guards
    overlay: Overlay | None = None
    is_taped = False  # Whether it is of one piece of a function that is being differentiated.
    is_detached = False  # Whether its program will run without Python, or the user's objects.

    def __init__(self, policy: Policy, history: History, own_fronts: Iterable[type[Front[Any]]] = ()) -> None:
        super().__init__(Block())
        self.root, self.start = self.block, next(clock)
        self.policy, self.history, self.decisions = policy, history, Decisions()
        self.journal = Journal()
        self.aliases = Aliases(self.journal)
        self.lineages = Lineages(not (self.is_detached or policy.allows(SEPARATE_RESULTS)))
        self.fronts = fronts = dict[str, Front[Any]]()
        self.guards = self.guards_kind(self.root, policy, history, fronts)
        fronts |= {name: kind(self) for name, kind in (registered() | {each.name: each for each in own_fronts}).items()}

        # The outside world
        self.observed: set[Location] = set()  # Outside locations that have been read or written.
        self.guarded: set[Location] = set()  # Those that were read first.
        self.appended: dict[int, tuple[list[Any], list[Any]]] = {}  # An outside list, and what it gains.
        self.appended_items: list[Any] = []  # On any path, as they were given.
        self.stored_items: list[tuple[Any, Any, Any]] = []  # Into containers that are not looked into.
        self.exposed: dict[str, int] = {}  # The slots whose objects a call needs after its guard.
        self.attribute_dicts: dict[int, dict[str, Any]] = {}  # The copies that stand for `vars` of outside objects.
        self.maybe_outside: set[int | Value] = set()  # Merged objects that may be from outside, and their variables.
        self.locations_read: list[Location] | None = None  # While someone is listening.
        self.stdout = sys.stdout
        self.context: dict[ContextVar[Any], Any] = {}  # See python/context_variables.py.

        # Effects
        self.generators: list[GeneratorType[Any, None, None]] = []
        self.op_count = self.step_count = self.effect_count = 0
        self._budget = _BUDGET if policy.allows(ROLL_EARLY) and policy.allows(ROLL_LOOPS) else _BUDGET // 3
        self.handlers: list[Handler] = []  # Outermost first.
        self.store_count = 0  # Of the ops after which an outside array may differ.
        self.flushed: set[Location] = set()  # Those that the program may have stored, or read again, on its way.
        self.flushed_items: dict[int, Any] = {}  # How many of what each list has gained are stored by now.
        self.flushed_objects: dict[int, object] = {}  # Those in such items, by their ids.
        self.flags: dict[Location, None] = {}  # See control/safepoints.py.
        self.states: dict[Location, Any] = {}  # What else the conditions of loops look at, with its guarded value.
        self.locations_polled: list[Location] | None = None
        self.poll_count = 0
        self.calls_out = CallsOut()
        self.text_settings: list[
            Callable[[], contextlib.AbstractContextManager[Any]]
        ] = []  # Such as `np.printoptions`.
        # Each of these is set for good, so it also holds on the other paths that are traced later.
        self.handles_errors = self.calls_host = self.has_deferred_writes = self.holds_locks = self.holds_signals = False
        self.has_observable_effects = not policy.allows(RESTART)
        self.relies_on_restart = self.raises_tracked = self.is_unchecked = False

        # Blocks and loops
        self.block_starts: dict[Block, int] = {}
        self.block_stack: list[Block] = []
        self.open_branches: list[CodeType | None] = []
        self.rolled_loops: set[CodeType | None] = set()
        self.unrolled_steps, self.skipped_loops, self.loop_depth, self.sketching = 1, 0, 0, False
        self.resizes = collections.Counter[int]()  # Of each deque, by its identity, on any path.
        self.input_lists: dict[int, tuple[Slot, object]] = {}  # See control/list_inputs.py.
        self.moves: dict[int, Any] = {}  # See control/rows.py.
        self.tables: dict[int, Any] = {}  # See control/tabulating.py.
        self._index_ops: dict[Hashable, Operation] = {}

    @property
    def is_conditional(self) -> bool:
        """Whether what is being traced may run on only some paths, or many times."""
        return not all(each.is_certain for each in self.journal.transactions[1:])

    def front_of(self, value: object) -> Front[Any] | None:
        return next((front for front in self.fronts.values() if isinstance(value, front.types)), None)

    def adopt(self, value: object) -> Any:
        """See `Front.adopt`."""
        for front in self.fronts.values():
            value = front.adopt(value)
        return value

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
        for front in self.fronts.values():
            front.note(operation)
        return super().append(operation)

    def apply(self, op: Op, inputs: Sequence[Value], attributes: Attributes) -> Sequence[Var]:
        """Element loops compute each position or size once, so that `a[i, :j]` and `a[j, :j]` have one length."""
        is_shared = self.heuristics.is_elementwise and _is_on_positions(op, inputs, attributes)
        # Each reshape of one array would gather a gradient of its own, as large as the array. Only tensors have hooks.
        if op is ops.reshape_op and inputs[0].shape and inputs[0].requires_grad and grad_enabled.get():
            used = [front.heuristics for front in self.fronts.values() if front.is_used]
            is_shared = bool(used) and all(each and each.is_elementwise for each in used)
        if not is_shared:
            return super().apply(op, inputs, attributes)
        earlier = self._index_ops.get(key := (op, *inputs, *attributes.items()))
        if earlier is not None and is_in_scope(earlier.results[0]):
            return earlier.results
        results = super().apply(op, inputs, attributes)
        self._index_ops[key] = self.block.ops[-1]
        return results

    @contextlib.contextmanager
    def keeping_modes(self) -> Iterator[None]:
        modes: list[tuple[ContextVar[Any], str]] = [(precision, "auto_cast"), (grad_enabled, "set_grad_enabled")]
        modes += [each for front in self.fronts.values() for each in front.modes]
        tokens = [(variable.get(), variable.set(variable.get())) for variable, _ in modes]
        try:
            yield
            for (variable, name), (before, _) in zip(modes, tokens, strict=True):
                if variable.get() != before:
                    raise ConversionError(
                        f"`{name}` lasts beyond the function, branch or loop that sets it.",
                        fix="Use it in a `with` statement.",
                    )
        finally:
            for (variable, _), (_, token) in zip(modes, tokens, strict=True):
                variable.reset(token)

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        self.block_stack.append(block)
        try:
            with super().inside(block):
                yield block
        finally:
            self.block_stack.pop()

    def hoisted(self, build: Callable[[], T]) -> T:
        """Put the ops of `build`, which cannot fail, in the outermost block that has their operands."""
        known, self._index_ops = self._index_ops, {}
        try:
            with self.unchecked(), self.inside(self.new_block()) as block:
                made = build()
        finally:
            self._index_ops = known
        scopes = {var.scope for var in block.free_vars()}
        with self.inside(next((each for each in reversed(self.block_stack) if each in scopes), self.root)):
            for operation in block.ops:
                self.append(operation)
        return made

    def is_older(self, owner: object, time: int) -> bool:
        return (owner._born if isinstance(owner, Box) else self.journal.birth(owner)) < time

    def open_blocks(self) -> list[Block]:
        """The one that is being traced and those around it, outermost first."""
        return [self.root, *(block for block in self.block_starts if block.is_open)]

    def new_block(self) -> Block:
        block = Block()
        self.block_starts[block] = next(clock)
        return block

    @property
    def is_on_numbers(self) -> bool:
        """Whether it has met no array or tensor so far."""
        return not any(front.is_used for front in self.fronts.values())

    @property
    def budget(self) -> int | None:
        """A model of whole-array ops has none: it may be long, and gains from being one program."""
        is_model = not (self.heuristics.is_elementwise or self.is_on_numbers)
        return self._budget if self.policy.has_fallback and not is_model else None

    def spend(self) -> None:
        steps = self.history.steps = self.history.steps + 1
        if steps > self._budget and self.policy.has_fallback and steps > (self.budget or STEP_LIMIT):
            raise self.over_budget()

    def over_budget(self) -> OverBudget:
        """It points at the loop that has been unrolled most, or at why that could not be rolled."""
        error = OverBudget(
            "Converting this would take too long.",
            why="A loop that cannot be compiled as a loop is unrolled, and each path of a recursion is traced.",
            fix="Keep its data in arrays.",
        )
        runs = [(run, body) for (body, _), each in self.decisions.loops.items() for run in each]
        run, body = max(runs, key=lambda pair: pair[0].unrolled, default=(None, None))
        if run and body and run.unrolled > _SHORT_LOOP:
            error = error._restated(Span(body.co_filename, body.co_firstlineno, body.co_name))
            error.trail = [*(run.obstacle.trail if run.obstacle else ()), (body.co_filename, [body.co_firstlineno])]
            error.why = f"This loop is unrolled. {run.obstacle.problem}" if run.obstacle else error.why
        return error

    def count_step(self) -> None:
        self.spend()
        self.step_count += 1
        op_limit = self.heuristics.op_limit
        if self.step_count > STEP_LIMIT or (op_limit and self.op_count > op_limit):
            count = f"{STEP_LIMIT:,} steps" if self.step_count > STEP_LIMIT else f"{op_limit:,} ops"
            # Without a limit on ops, it may be a promoted number that has kept the loop from ending.
            raise (TooLong if op_limit else ConversionError)(
                f"Tracing has not finished after {count}.",
                why="A Python loop that cannot be compiled as a loop is unrolled, and this one is too long.",
                fix="Keep its data in tensors or arrays, or move the loop out of the converted function.",
            )

    # Effects and errors

    @property
    def knowledge(self) -> tuple[object, ...]:
        """What a loop's body must know from its start. If tracing the body changes this, it is traced again."""
        flags = self.has_observable_effects, self.has_deferred_writes, self.holds_locks, self.calls_out.has_begun
        return *flags, self.calls_out.is_replayable, len(self.flags), len(self.states)

    @property
    def can_restart(self) -> bool:
        """Whether a call that fails here has done nothing that anyone could tell."""
        return not (self.has_observable_effects or self.is_detached)

    def act(self, is_silent: bool = False) -> None:
        """The program does something observable here. `is_silent`: without Python, so its call cannot tell."""
        if is_silent and self.relies_on_restart:
            raise Retrace(RESTART)
        self.has_observable_effects, self.calls_out.is_replayable = True, False

    def let_python_write(self) -> list[Callable[[Sequence[Any]], Callable[[], None]]]:
        """From here on, other code may have changed the outside world. Returns what `Front.call_out` does."""
        watches = [watch for front in self.fronts.values() if (watch := front.call_out())]
        self.apply(ops.fence, (), {})
        self.calls_out.has_begun, self.store_count = True, self.store_count + 1
        return watches

    def with_text_settings(self, function: Callable[..., T]) -> Callable[..., T]:
        """`function`, to run later under the settings that are in force now."""
        settings = list(self.text_settings)
        settings += [functools.partial(setting, *pair) for pair in self.context.items() if is_constant(pair[1])]

        def run(*args: Any) -> T:
            with contextlib.ExitStack() as stack:
                for each in settings:
                    stack.enter_context(each())
                return function(*args)

        return run if settings else function

    def rely_on_restart(self) -> None:
        self.relies_on_restart = True

    def must_see_errors(self, is_restartable: bool = True) -> bool:
        """Whether the program must look for an error here, rather than just stop."""
        if self.is_unchecked or not (self.handlers or (self.has_deferred_writes and not self.is_detached)):
            return False
        if is_restartable and self.can_restart and not any(each.catches for each in self.handlers):
            self.rely_on_restart()
            return False
        return True

    @contextlib.contextmanager
    def unchecked(self) -> Iterator[None]:
        """For ops that cannot fail, or that run in a reverse pass: no handler is around them, and no write is due."""
        before = self.is_unchecked, self.handlers
        self.is_unchecked, self.handlers = True, []
        try:
            yield
        finally:
            self.is_unchecked, self.handlers = before

    @contextlib.contextmanager
    def handling(self, handler: Handler) -> Iterator[None]:
        handler.text_settings = len(self.text_settings)
        self.handles_errors, self.handlers = True, [*self.handlers, handler]
        try:
            yield
        finally:
            self.handlers = [each for each in self.handlers if each is not handler]

    def raise_if(self, condition: Value, error: Callable[[], BaseException]) -> None:
        """A path on which the error is raised. It comes from above, since handlers have branches of their own."""
        raise NotImplementedError

    def flush(self) -> list[Any]:
        """Have the program store what has been written so far. Returns the new objects that this publishes."""
        raise NotImplementedError

    # Locations

    def is_outside(self, value: Any) -> bool:
        return value._born < self.start if isinstance(value, Box) else id(value) in self.guards.slots

    def may_be_outside(self, value: object) -> bool:
        return self.is_outside(value) or id(value) in self.maybe_outside

    def link_merged(self, merged: object, candidates: Sequence[object]) -> None:
        """`merged` comes out of a branch, a loop or a list, where it was one of the candidates."""
        self.aliases.link(merged, candidates)
        if any(map(self.may_be_outside, candidates)):
            self.maybe_outside.update([id(merged), merged._value] if isinstance(merged, Box) else [id(merged)])

    def outside_candidates(self, box: object) -> list[Box]:
        """The tensors from outside that this one, or an item of this segment, may be on some path."""
        boxes = [each for each in self.aliases.origins(box).values() if isinstance(each, Box)]
        return [each for each in boxes if self.is_outside(each) and id(each) not in self.aliases.stale]

    def observe(self, location: Location, shallow: bool = False) -> None:
        """Guard what an outside location holds, unless the trace has seen or replaced that already."""
        guards = self.guards
        if self.locations_read is not None:
            self.locations_read.append(location)
        if self.locations_polled is not None:
            self.locations_polled.append(location)
        if isinstance(location, Entry):
            guards.pin_namespace(location.owner)
        elif not self.is_outside(location.owner):
            return
        if self.calls_out.has_begun:
            self.calls_out.read_after[location] = None
        if isinstance(location, Contents):
            self.inspect(location.owner)
        elif location in self.observed:
            if not shallow:
                self.inspect(location.get())
        elif isinstance(location, (Variable, Entry, Attribute)):
            self.observed.add(location)
            self.guarded.add(location)
            slot, value = guards.pin(location.owner), location.get()
            if not shallow:
                self._refuse_to_miss_appends(value)
            path = location.key if isinstance(location, Entry) else f"{slot.path}.{location.key}"
            if isinstance(location, Attribute) and location.key in getattr(type(slot.value), "_varying_numbers", ()):
                self.history.varying_numbers.add(path)
            if value is MISSING and isinstance(location, Attribute):
                self._guard_absence(location, shallow)
                return
            is_replaceable = not guards.is_noted(KEPT_REAL, location)
            used = guards.watch(value, self._reading(location), path, promotable=is_replaceable, shallow=shallow)
            if used is not value or (self.overlay and location not in self.overlay.lent):
                location.set(used)  # Whatever another thread does, the trace goes on seeing what it has guarded.

    def _reading(self, location: Location) -> str:
        """The guard's expression for what the location holds."""
        guards, slot = self.guards, self.guards.pin(location.owner)
        if isinstance(location, Variable):
            is_bound = location.get() is not MISSING
            return f"{slot.name}.cell_contents" if is_bound else f"{guards.constant(Variable)}({slot.name}).get()"
        if isinstance(location, Entry):
            return f"{slot.name}.get({guards.constant(location.key)}, MISSING)"
        if isinstance(location.owner, type):
            return f"{guards.constant(vars(location.owner))}[{guards.constant(location.key)}]"
        return guards.attribute(slot, location.key)

    def _guard_absence(self, location: Attribute, shallow: bool) -> None:
        """The object has no such attribute of its own, so its classes decide."""
        guards, owner, kind = self.guards, location.owner, type(location.owner)
        name, key = guards.pin(owner).name, guards.constant(location.key)
        if isinstance(owner, type):
            guards.require(f"{key} not in {guards.constant(vars(owner))}")
        elif kind.__dictoffset__ and not isinstance(class_member(kind, location.key), MemberDescriptorType):
            guards.require(f"{key} not in {name}.__dict__")
        else:
            guards.require(f"{guards.constant(own_attribute)}({name}, {key}) is MISSING")
        self.member(owner.__mro__[1:] if isinstance(owner, type) else kind.__mro__, location.key, shallow)

    def member(self, classes: Sequence[type], name: str, shallow: bool = False) -> Any:
        """What the first of the classes that defines `name` holds under it, guarded."""
        for base in classes:
            if is_python_class(base):
                self.guards.pin(base)
                self.observe(Attribute(base, name), shallow)
            if (found := Attribute(base, name).get()) is not MISSING:
                return found
        return MISSING

    def guard_attribute_names(self, owner: Any) -> None:
        if (location := Attribute(owner, "__dict__")) not in self.observed:
            self.observed.add(location)
            lent = self.overlay.lent if self.overlay else {}
            names = [name for name in vars(owner) if lent.get(Attribute(owner, name)) is not MISSING]
            self.guards.require(f"list({self.guards.pin(owner).name}.__dict__) == {self.guards.constant(names)}")

    def inspect(self, container: Any) -> None:
        """The trace is about to look inside a container."""
        self._refuse_to_miss_appends(container)
        self.guards.open(container)

    def _refuse_to_miss_appends(self, container: Any) -> None:
        if id(container) in self.appended or any(container is each[0] for each in self.stored_items):
            self.history.inspected_lists.add(self.guards.slots[id(container)].path)
            raise Retrace

    def touch(self, location: Location) -> None:
        """The location is about to be written. Under a condition its old value may last, so that is read."""
        if self.is_conditional or isinstance(location, Contents):
            self.observe(location)
        elif isinstance(location, Entry):
            self.guards.pin_namespace(location.owner)
        if self.is_outside(location.owner):
            self.observed.add(location)
            if isinstance(location, Contents):
                self._prepare_change(location)
            if not (isinstance(location, Elements) and self.fronts[location.owner._front].stores_at_once):
                self.has_deferred_writes = True
        elif any(location.owner is gained for _, gained in self.appended.values()):
            self.has_deferred_writes = True
        if id(location.owner) in self.flushed_objects:
            self.flush_again()
        self.journal.log(location)

    def _prepare_change(self, location: Contents) -> None:
        if id(location.owner) in self.guards.stand_ins:  # The trace has been using its copy too.
            raise self.guards.note(KEPT_REAL, location.owner)
        self.guards.lend(location, f"Changing this {type(location.owner).__name__}")

    def write(self, location: Location, value: Any) -> None:
        self.touch(location)
        location.set(value)

    def mutate(self, location: Location) -> None:
        """The user's code is about to change an object."""
        self.aliases.check(location.owner)
        if id(location.owner) in self.attribute_dicts:
            raise ConversionError("Writing to an object's `__dict__` cannot be traced.", fix="Use setattr.")
        self.effect_count += 1
        self.touch(location)
        self.aliases.note_write(location.owner)

    def flush_again(self) -> None:
        """The next flush must store anew all that outside lists have gained, since an item may have changed."""
        for key in self.flushed_items:
            self.journal.log(count := Entry(self.flushed_items, key))
            count.set(0)

    def expose(self, value: Any) -> int:
        """Where a call will find this outside object among those that its guard returns."""
        return self.exposed.setdefault(self.guards.pin(value).name, len(self.exposed))

    # Boxes

    def read_box(self, box: Box) -> Value:
        self.aliases.check(box)
        self.fronts[box._front].use()
        if self.is_outside(box):
            self.guards.pin(box)
            if self.calls_out.has_begun:
                self.calls_out.read_after[Elements(box, self.guards.box_values)] = None
        value = self.guards.box_values.get(id(box), box._value)
        if isinstance(value, Poison):
            raise value.refusal()
        return self.fronts[box._front].read(box, value)

    def write_box(self, box: Box, value: Value) -> None:
        self.fronts[box._front].before_write(box, self.read_box(box))
        if self.calls_out.handed:
            self.calls_out.note_write(self.aliases.origins(box), map(id, self.aliases.partners(box)))
        self.mutate(location := Elements(box, self.guards.box_values))
        location.set(self.as_var(value))


def _is_on_positions(op: Op, inputs: Sequence[Value], attributes: Attributes) -> bool:
    if op is ops.fill_constant:
        return not attributes["shape"] and attributes["dtype"].kind in "ib"
    is_plain = isinstance(op, ops.Elementwise) or op in (ops.as_size, ops.check_index)
    return op in (ops.dim, ops.nonzero) or (
        is_plain and all(not each.shape and each.dtype.kind in "ib" for each in inputs)
    )


def current() -> Trace:
    trace = handler.get()
    if not isinstance(trace, Trace):
        raise RuntimeError(
            "a function or generator that was made inside a converted function was used after it returned"
        )
    return trace
