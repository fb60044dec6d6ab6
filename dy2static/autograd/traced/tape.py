"""What the tape would know about each tensor, kept by the trace instead."""

from __future__ import annotations

from typing import Any

from dy2static.backward.data_flow import DataFlow
from dy2static.ir import ops
from dy2static.ir.dispatch import Value, grad_enabled
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Block, Var

from ...core.box import Box, eager_value, is_in_scope
from ...core.eager.cuts import are_marked
from ...core.eager.tape import Leaf
from ...core.front import Front, Outputs
from ...core.number import Number
from ...core.speculation import Retrace, Speculation
from ...core.views import Detach
from ...runtime.control import provenance
from ...runtime.objects.journal import Elements
from ...runtime.trace import Trace, current
from ...tensor.box import Tensor
from . import grad_slots
from .late_reads import ReadLog

STATIC_FLAGS = Speculation("no `stop_gradient` that is read depends on the path")


class Versions:
    """The values that a leaf had before it was updated or frozen. Gradients that reach them still go to the leaf.

    A leaf's *sources* are the variables at which its gradient ends up, each with a part of its own.
    """

    def __init__(self) -> None:
        self._earlier: dict[Box, list[Var]] = {}
        self._retired: dict[Box, list[Var]] = {}  # Those from before a freeze, which only `backward` looks at.

    def sources(self, box: Box, now: Var) -> list[Var]:
        earlier = [var for var in self._earlier.get(box, ()) if is_in_scope(var)]
        # A write passes the gradient on to the value before it. A view or a loop's state is a new source.
        is_source = not earlier or box._storage() is not box or (now.scope is not None and now in now.scope.params)
        return [*earlier, now] if is_source and now not in earlier else earlier

    def retired(self, box: Box) -> list[Var]:
        return self._retired.get(box, [])

    def known(self, box: Box) -> list[Var]:
        return [*self._earlier.get(box, ()), *self.retired(box)]

    def overwritten(self) -> list[Box]:
        return list(self._earlier)

    def note_write(self, box: Box, old: Var) -> None:
        self._earlier[box] = self.sources(box, old)

    def note_freeze(self, box: Box, old: Var) -> None:
        self._retired[box] = list(dict.fromkeys([*self.retired(box), *self.sources(box, old)]))

    def start_anew(self, box: Box) -> None:
        self._earlier.pop(box, None)


class TracedTape(Front[Tensor]):
    """The half of the tensors' front that is about gradients."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.leaves: dict[int, Tensor] = {}  # The boxes that were made to want a gradient in here.
        self.versions, self.late_reads = Versions(), ReadLog()
        self.custom_jvps: dict[Block, Block] = {}  # See backward/forward.py.
        self._taken_as_tracked: set[Var] = set()

    def before_write(self, box: Tensor, old: Value) -> None:
        """A leaf keeps its node in the graph when it is written to, as does any tensor under `no_grad`."""
        trace = current()
        is_certain = not grad_enabled.get() and not trace.is_conditional
        if old.requires_grad and (is_certain or self.is_tracked_leaf(box)):
            self.versions.note_write(box, trace.as_var(old))
        elif grad_enabled.get():
            self.versions.start_anew(box)
        for leaf in self.leaves.values():
            if leaf is not box and leaf._storage() is box and leaf._value.requires_grad and is_in_scope(leaf._value):
                self.versions.note_write(leaf, trace.as_var(leaf._value))
        if trace.is_outside(box) and Elements(box) not in trace.observed:
            grad_slots.guard_not_cleared(trace, box)

    def is_tracked_leaf(self, box: Tensor) -> bool:
        guards = (trace := current()).guards
        if id(box) in self.leaves or not trace.is_outside(box):
            return id(box) in self.leaves and box._read().requires_grad
        origin = eager_value(box).origin
        if origin is None or not box._read().requires_grad:
            return False
        is_leaf = isinstance(origin[0], Leaf)
        guards.require(f"isinstance({guards.pin(box).name}_.origin[0], {guards.constant(Leaf)}) is {is_leaf}")
        return is_leaf

    def set_stop_gradient(self, box: Tensor, stop: bool) -> None:
        trace, value, is_view = current(), box._read(), box._storage() is not box
        if (trace.is_outside(box) and trace.is_conditional) or (is_view and not trace.journal.is_new(box)):
            raise ConversionError(
                "`stop_gradient` of a tensor from outside a branch or loop on a tensor is set inside it.",
                fix="Set it on `x.detach()`, and use that.",
            )
        if not stop:
            self.leaves[id(box)] = box
        elif not trace.is_conditional and self.is_tracked_leaf(box):
            self.versions.note_freeze(box, trace.as_var(value))
        self.versions.start_anew(box)
        if is_view:
            box._cut(Detach(None, not stop))
        elif not trace.is_outside(box):
            trace.write(Elements(box, trace.guards.box_values), Detach(None, not stop).read(value))
        else:
            trace.has_deferred_writes = True  # So that a call that fails is made again, and ends with the right flag.
            trace.guards.box_values[id(box)] = trace.as_var(self._with_flag_set(box, stop, ops.detach(value)))

    def _with_flag_set(self, box: Tensor, stop: bool, data: Value) -> Value:
        """The guard sets the flag of the outside tensor, and passes it to the program once more, as it then is."""
        guards = current().guards
        entering = f"{guards.constant(_toggled)}({guards.pin(box).name}, {stop})"
        return ops.replace_data(guards.add_input(entering, data.tensor_type, not stop), data)

    def is_on_tape(self, value: Value) -> bool | Number:
        """For a value that wants a gradient on some path. Speculates that it does on all, which is checked later."""
        trace = current()
        if are_marked.get() or ((var := trace.as_var(value)).scope is trace.root and var in trace.root.params):
            return True
        if not trace.policy.allows(STATIC_FLAGS):
            return Number(provenance.is_tracked(value))
        self._taken_as_tracked.add(var)
        return True

    def make_leaf(self, box: Tensor) -> None:
        """Under `value_and_grad` a tensor may be tracked only for its sake, and so has yet to collect a `.grad`."""
        if not current().is_outside(box):
            self.leaves[id(box)] = box

    def read_grad(self, box: Tensor) -> Any:
        return grad_slots.read_grad(current(), box)

    def write_grad(self, box: Tensor, grad: Tensor | None) -> None:
        grad_slots.write_grad(current(), box, grad)

    def zero_grad(self, box: Tensor) -> None:
        grad_slots.zero_grad(current(), box)

    def check_gradients(self, outputs: Outputs) -> None:
        """A leaf that a recipe rebuilds is new to the tape, so no gradient from the program would reach it."""
        trace = current()
        for leaf in self.leaves.values():
            if trace.is_outside(leaf) or not outputs.has_made(leaf) or not leaf._read().requires_grad:
                continue
            flow = DataFlow([trace.root], lambda var: var.requires_grad)
            is_used = not flow.derived_from([trace.as_var(leaf._read())]).isdisjoint(outputs.outputs)
            is_used |= trace.is_taped  # `value_and_grad` follows it back to what it was made from.
            if is_used or leaf._grad is not None or leaf._storage() is not leaf:
                raise ConversionError(
                    "A parameter, or another tensor that collects a gradient, is made inside and outlives the call.",
                    fix="Create it before the call, or return its `.grad` instead.",
                )
        if self._taken_as_tracked and provenance.not_always_tracked(trace.root, self._taken_as_tracked):
            raise Retrace(STATIC_FLAGS)


def tape_of(trace: Trace) -> TracedTape:
    front = trace.fronts[Tensor._front]
    assert isinstance(front, TracedTape)
    return front


def _toggled(tensor: Tensor, stop: bool) -> Value:
    tensor.stop_gradient = stop
    return tensor._read()
