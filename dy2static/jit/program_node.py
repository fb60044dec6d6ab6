"""One call of a program, on the eager tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dy2static.executor import places
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Operation, Var
from dy2static.ir.types import Array

from ..autograd.traced.late_reads import Record
from ..core.eager import placement
from ..core.eager.packing import PackingNode
from ..core.eager.tape import Node, released_error
from ..core.eager.values import EagerValue, Unplaced
from ..runtime.control.effects import Call, running

if TYPE_CHECKING:
    from .partial_program import PartialProgram

# A pseudo-result. Its "gradient" counts the nodes in this backward pass that recomputed this one's forward.
_REPEATS = -1


class ProgramNode(PackingNode):
    """Owns what one call saved, so any number of calls may come before a `backward`."""

    __slots__ = ("arguments", "call", "nonlinear", "output_types", "program", "saved", "waits_for_all", "watched")

    def __init__(
        self, program: PartialProgram, arguments: Sequence[EagerValue], outputs: Sequence[Array], saved: Any
    ) -> None:
        Node.__init__(self, [arguments[position].origin for position in program.sources])
        self.program, self.saved, self.packs = program, saved, ()
        self.arguments: Sequence[EagerValue] | None = arguments
        # To fill in zeros for an output that gets no gradient. A single output always gets one.
        several = len(program.targets) > 1
        self.output_types = [(outputs[i].shape, outputs[i].dtype) for i in program.targets] if several else None
        self.call = running.get(None)
        self.waits_for_all = False  # If so, a result that gets no gradient may get one from a later `backward`.
        self.watched: Record | None = None  # What the backwards that the user wrote would have read at forward time.
        self.nonlinear: Operation | None = None  # An op with a nonlinear VJP, which another node has too.

    def result_count(self) -> int:
        return len(self.program.targets)

    def _variable(self, index: int) -> Var:
        """The variable of a result, or of the list that it is an item of."""
        lists = [pack.source for pack in self.packs if index in pack.items]
        return lists[0] if lists else self.program.target(index)

    def require_whole(self, index: int, grads: dict[int, Value]) -> None:
        hooked = self.watched.reads.hooked if self.watched and index in grads else None
        if hooked and not hooked.isdisjoint(self.program.dependents(self._variable(index))[0]):
            raise ConversionError(
                "This needs the gradient of a result of a converted function, which registers a hook on it.",
                why="The compiled backward program does not give out what the hook makes of that gradient.",
                fix="Register the hook outside the function.",
            )
        if not (others := {self._variable(other) for other in grads if other not in (index, _REPEATS)}):
            return
        same, computed = self.program.dependents(var := self._variable(index))
        if not others.isdisjoint(computed | (same - {var})):
            raise ConversionError(
                "This needs the gradient of a result of a converted function, which computes another result from it.",
                why="The compiled backward program does not give out the part that passes between the two.",
                fix="Split the function at that result, or do not convert it.",
            )

    def backward(self, grads: dict[int, Any], retain: bool, is_counted: bool = False) -> Sequence[Value | None]:
        if self.nonlinear is not None and not is_counted:
            return self._counted_backward(grads, retain, self.nonlinear)
        arguments, saved = self.arguments, self.saved
        if arguments is None:
            raise released_error()
        in_python = self.watched and self.watched.needs_python(grad_enabled.get())
        retain = retain or (self.waits_for_all and len(grads) < self.result_count())
        if not retain:
            self.arguments = self.saved = None
        if self.packs:
            grads = self.repacked(grads)
        if in_python:
            return self._backward_in_python(arguments, grads)
        seeded: tuple[bool, ...] = (True,)
        seeds: list[Any] = [grads.get(0)]
        if self.output_types:
            seeded = tuple([index in grads for index in range(len(self.output_types))])
            seeds = [grads[i] if i in grads else Unplaced(np.zeros(*each)) for i, each in enumerate(self.output_types)]
        if grad_enabled.get():
            return self._differentiable_backward([*arguments, *seeds], seeded)
        token = running.set(Call(self.call.objects)) if self.call else None
        try:
            is_plain = places.state.is_simple and not self.output_types
            arrays = [seeds[0].array] if is_plain else placement.arrays_at(self.program.place, seeds)
            return self.program.backward_for(seeded).gradients(arrays, saved, retain)
        finally:
            if token:
                running.reset(token)

    def _repeat(self, program: PartialProgram, inputs: Sequence[EagerValue]) -> list[EagerValue]:
        """Run a program that does the forward work again. Its host calls replay their recorded results."""
        if self.program.lent:
            raise ConversionError(
                "This gradient needs the call's work again, but the call shares an array with its caller.",
                why="It writes to an array from outside, or has a host call that might.",
                fix="Take the gradient inside the converted function, or use tensors for that data.",
            )
        call = self.call.repeated() if self.call else self.watched and Call(self.watched.objects)
        with setting(running, call):
            return program(inputs)

    def _backward_in_python(self, arguments: Sequence[EagerValue], grads: dict[int, Value]) -> Sequence[Value | None]:
        assert self.watched is not None
        node = node_of(self._repeat(self.program.with_other_backwards(self.watched.reads.in_python), arguments))
        assert node is not None
        return node.backward(grads, retain=False)

    def _differentiable_backward(
        self, inputs: Sequence[EagerValue], seeded: tuple[bool, ...]
    ) -> Sequence[Value | None]:
        program = self.program.differentiable_backward_for(seeded)
        outputs = self._repeat(program, inputs)
        if (node := node_of(outputs)) is not None:
            node.watched = self.watched and self.watched.without_python()
            if program.nonlinear_vjp is not None:
                node.nonlinear = self.nonlinear = program.nonlinear_vjp
                node.inputs = [*node.inputs, (self, _REPEATS)]
        return [gradient if flag.array else None for gradient, flag in zip(outputs[::2], outputs[1::2], strict=True)]

    def _counted_backward(self, grads: dict[int, Any], retain: bool, nonlinear: Operation) -> Sequence[Value | None]:
        """Eager mode gives a VJP the sum of its gradients. Here each node that holds the op would give it a part."""
        own = {index: grad for index, grad in grads.items() if index != _REPEATS}
        count = bool(own) + (int(grads[_REPEATS].array) if _REPEATS in grads else 0)
        if count > 1:
            raise ConversionError(
                "A second-order gradient reaches this PyLayer or custom op by two routes.",
                why="Its backward is not linear in the gradient, and compiled code would call it once for each route.",
                fix="Take the first gradient inside the converted function too, or do not convert this part.",
                at=nonlinear.location,
            )
        sources = len(self.program.sources)
        found = self.backward(own, retain, is_counted=True) if own else [None] * sources
        return [*found, EagerValue(np.array(count))][: len(self.inputs)]


def node_of(outputs: Sequence[EagerValue]) -> ProgramNode | None:
    """The node of the call that gave these outputs, if any of them is on the tape."""
    nodes = (each.origin[0] for each in outputs if each.origin)
    return next((node for node in nodes if isinstance(node, ProgramNode)), None)
