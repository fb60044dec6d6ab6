"""A traced program as one node of the eager tape: one compiled forward, and one compiled backward."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from dy2static import executor
from dy2static.backward import partial
from dy2static.executor import places
from dy2static.executor.cpu.weights import PackedWeight
from dy2static.executor.places import CPU, Place
from dy2static.ir import ops, passes
from dy2static.ir.dispatch import Value, grad_enabled
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Program
from dy2static.ir.types import Array

from ..autograd import placement
from ..autograd.tape import Node, released_error
from ..autograd.values import EagerValue, Unplaced
from ..runtime.effects import Call, running
from ..runtime.outcome import derived_from
from .packed_weights import panels_for


def _settled(value: EagerValue) -> Array:
    """The executor would copy a transposed weight on every call, so the copy takes the original's place."""
    if 0 not in value.array.strides:  # Repeated elements are cheaper as they are.
        value.array = np.ascontiguousarray(value.array)
    return value.array


class PartialProgram:
    """`steady` are the positions of the inputs that seldom change between calls."""

    def __init__(self, forward: Program, executor_name: str, place: Place = CPU, steady: Collection[int] = ()) -> None:
        self.forward, self.executor_name, self.place = forward, executor_name, place
        self._backwards: dict[tuple[bool, ...], _Backward] = {}
        self._differentiable_backwards: dict[tuple[bool, ...], PartialProgram] = {}
        outputs = forward.body.yields
        self.targets = [i for i, var in enumerate(outputs) if var.requires_grad]
        self.sources = [i for i, var in enumerate(forward.body.params) if var.requires_grad]
        self._packed: Sequence[PackedWeight] = ()
        if self.targets:  # Where gradients are taken, the weights are about to change.
            program, self.backward = partial.split(self.joint)
            self._run = executor.prepare(program, executor_name, len(program.body.yields) - len(outputs), place)
        else:
            program = partial.PrimHooks(forward).after_infer(forward.clone())
            self._run, self._packed = executor.prepare_with_weights(program, executor_name, steady, place)

    @functools.cached_property
    def joint(self) -> partial.JointProgram:
        return partial.differentiate(self.forward)

    @property
    def train_program(self) -> Program:
        """`[forward | seeds | backward]`."""
        return self.joint.program

    @property
    def backward_start_idx(self) -> int:
        return self.joint.backward_start_idx

    def __call__(self, inputs: Sequence[Any]) -> list[EagerValue]:
        if is_simple := places.state.is_simple:
            operands = [v.array if v.array.flags.c_contiguous else _settled(v) for v in inputs]
        else:
            inputs = placement.kept(inputs) if self.targets else inputs
            operands = placement.arrays_at(self.place, inputs)
        if self._packed:
            operands += panels_for(self._packed, inputs)
        *arrays, saved = self._run(operands, None, False)
        if not is_simple:
            arrays = list(placement.unshared(arrays, inputs))
        outputs = list(map(EagerValue, arrays))
        if self.targets:
            node = _ProgramNode(self, inputs, arrays, saved)
            for index, position in enumerate(self.targets):
                outputs[position].origin = (node, index)
        return outputs

    def dependents(self, index: int) -> list[int]:
        """The other targets that are computed from this one."""
        results = [self.forward.body.yields[position] for position in self.targets]
        derived = derived_from(results[index], self.forward.body)
        return [other for other, var in enumerate(results) if var in derived and other != index]

    def backward_for(self, seeded: tuple[bool, ...]) -> _Backward:
        if (found := self._backwards.get(seeded)) is None:
            program = partial.specialized(self.backward, seeded)
            found = self._backwards[seeded] = _Backward(program, self.executor_name, self.place)
        return found

    def differentiable_backward_for(self, seeded: tuple[bool, ...]) -> PartialProgram:
        if seeded not in self._differentiable_backwards:
            program = partial.gradient_program(self.forward, seeded)
            self._differentiable_backwards[seeded] = PartialProgram(program, self.executor_name, self.place)
        return self._differentiable_backwards[seeded]


class _Backward:
    """Gives each source's gradient, or None. Only the flags that are not known beforehand are computed."""

    def __init__(self, program: Program, executor_name: str, place: Place) -> None:
        passes.optimize(program)
        body, producers = program.body, program.body.producers()
        pairs, body.yields = zip(body.yields[::2], body.yields[1::2], strict=True), []
        self.positions: list[tuple[int, int] | None] = []  # Of the gradient and of its flag, or -1 if it is sure.
        for gradient, flag in pairs:
            made = producers.get(flag)
            known = made.attributes["value"] if made and made.op is ops.fill_constant else None
            self.positions.append(
                None if known is not None and not known else (len(body.yields), -1 if known else len(body.yields) + 1)
            )
            body.yields += [gradient, flag] if known is None else [gradient] if known else []
        self.run = executor.prepare(program, executor_name, 0, place)
        self.all_are_sure = all(at and at[1] < 0 for at in self.positions)

    def gradients(self, seeds: Sequence[Any], saved: Any, retain: bool) -> list[Value | None]:
        arrays = self.run(seeds, saved, retain)
        if self.all_are_sure:
            return list(map(EagerValue, arrays[:-1]))
        return [EagerValue(arrays[at[0]]) if at and (at[1] < 0 or arrays[at[1]]) else None for at in self.positions]


class _ProgramNode(Node):
    """Owns what one call saved, so any number of calls may come before a `backward`."""

    __slots__ = ("arguments", "call", "output_types", "program", "saved")

    def __init__(self, program: PartialProgram, arguments: Sequence[Any], outputs: Sequence[Any], saved: Any) -> None:
        Node.__init__(self, [arguments[position].origin for position in program.sources])
        self.program, self.saved = program, saved
        self.arguments: Sequence[Any] | None = arguments
        # For the zeros that stand for a gradient that did not come. A lone output's always comes.
        several = len(program.targets) > 1
        self.output_types = [(outputs[i].shape, outputs[i].dtype) for i in program.targets] if several else None
        self.call = running.get(None)

    def require_whole(self, index: int, grads: dict[int, Value]) -> None:
        if grads.keys() - {index} and not grads.keys().isdisjoint(self.program.dependents(index)):
            raise ConversionError(
                "This needs the gradient of a result of a converted function, which computes another result from it.",
                why="The compiled backward program does not give out the part that passes between the two.",
                fix="Take the gradient inside the function, or split the function at that result.",
            )

    def backward(self, grads: dict[int, Any], retain: bool) -> Sequence[Value | None]:
        arguments, saved = self.arguments, self.saved
        if arguments is None:
            raise released_error()
        if not retain:
            self.arguments = self.saved = None
        seeded: tuple[bool, ...] = (True,)
        seeds: list[Any] = [grads.get(0)]
        if self.output_types:
            seeded = tuple([index in grads for index in range(len(self.output_types))])
            seeds = [
                grads[i] if i in grads else Unplaced(np.zeros(*type_)) for i, type_ in enumerate(self.output_types)
            ]
        token = running.set(Call(self.call.objects, None)) if self.call else None
        try:
            if not grad_enabled.get():
                is_plain = places.state.is_simple and not self.output_types
                arrays = [seeds[0].array] if is_plain else placement.arrays_at(self.program.place, seeds)
                return self.program.backward_for(seeded).gradients(arrays, saved, retain)
            outputs = self.program.differentiable_backward_for(seeded)([*arguments, *seeds])
        finally:
            if token:
                running.reset(token)
        return [gradient if flag.array else None for gradient, flag in zip(outputs[::2], outputs[1::2], strict=True)]
