"""A traced program as one node of the eager tape: one compiled forward, and one compiled backward."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from dy2static import executor
from dy2static.backward import linearity, partial
from dy2static.backward.data_flow import DataFlow
from dy2static.executor import places
from dy2static.executor.cpu.weights import PackedWeight
from dy2static.executor.places import CPU, Place
from dy2static.executor.plan.loads import lent_arrays
from dy2static.ir import ops, passes
from dy2static.ir.dispatch import Value
from dy2static.ir.program import Block, Operation, Program, Var
from dy2static.ir.types import Array

from ..core.eager import placement
from ..core.eager.sharing import Borrowed, run_on_borrowed
from ..core.eager.values import EagerValue
from ..runtime.control import provenance
from ..runtime.objects.signals import isolated
from .packed_weights import panels_for
from .program_node import ProgramNode


def _made_contiguous(value: EagerValue) -> Array:
    """The executor would copy a transposed weight on every call, so the copy takes the original's place."""
    if 0 not in value.array.strides:  # Repeated elements are cheaper as they are.
        value.array = np.ascontiguousarray(value.array)
    return value.array


class PartialProgram:
    """`steady` are the positions of the inputs that seldom change between calls."""

    @isolated
    def __init__(self, forward: Program, executor_name: str, place: Place = CPU, steady: Collection[int] = ()) -> None:
        self.forward, self.executor_name, self.place = forward, executor_name, place
        self._backwards: dict[tuple[bool, ...], _Backward] = {}
        self._differentiable_backwards: dict[tuple[bool, ...], PartialProgram] = {}
        self._replaced: PartialProgram | None = None
        self._dependents: dict[Var, tuple[set[Var], set[Var]]] = {}
        self._flagged, self._conditional = provenance.answered(forward)
        outputs = self._flagged.body.yields
        self.targets = [i for i, var in enumerate(outputs) if var.requires_grad]
        self.sources = [i for i, var in enumerate(forward.body.params) if var.requires_grad]
        self.lent = lent_arrays(forward.body)
        self._moves_operands = executor_name == "cupy" and place.is_gpu_place()  # The executor does, if it has to.
        self._packed: Sequence[PackedWeight] = ()
        if self.targets:  # Where gradients are taken, the weights are about to change.
            program, self.backward = partial.split(self.joint)
            self.run = executor.prepare(program, executor_name, len(program.body.yields) - len(outputs), place)
        else:
            program = partial.PrimHooks(forward).after_infer(self._flagged.clone())
            self.run, self._packed = executor.prepare_with_weights(program, executor_name, steady, place)

    @functools.cached_property
    def joint(self) -> partial.JointProgram:
        return partial.differentiate(self._flagged)

    @property
    def train_program(self) -> Program:
        """`[forward | seeds | backward]`."""
        return self.joint.program

    @property
    def backward_start_idx(self) -> int:
        return self.joint.backward_start_idx

    def __call__(self, inputs: Sequence[EagerValue]) -> list[EagerValue]:
        if Borrowed in map(type, inputs):
            return run_on_borrowed(self, inputs, may_save=bool(self.targets))
        if self.lent and places.state.is_simple:
            operands = [v.array if i in self.lent else np.asarray(v.array, order="C") for i, v in enumerate(inputs)]
        elif places.state.is_simple:
            operands = [v.array if v.array.flags.c_contiguous else _made_contiguous(v) for v in inputs]
        elif self._moves_operands:
            operands = [value.array for value in inputs]
        else:
            operands = placement.arrays_at(self.place, inputs)
        if self._packed:
            operands += panels_for(self._packed, inputs)
        *arrays, saved = self.run(operands, None, False)
        outputs = list(map(EagerValue, arrays))
        if self.targets:
            node = ProgramNode(self, inputs, arrays, saved)
            for index, position in enumerate(self.targets):
                outputs[position].origin = (node, index)
            for position in reversed(self._conditional):
                if not outputs.pop().array:
                    outputs[position].origin = None
        return outputs

    def target(self, index: int) -> Var:
        return self.forward.body.yields[self.targets[index]]

    def dependents(self, var: Var) -> tuple[set[Var], set[Var]]:
        """The variables that may hold the same tensor as this result or its items, and those computed from that."""
        if var not in self._dependents:
            body = self.forward.body
            # Where a result is an argument, the call returns the argument itself.
            self._dependents[var] = DataFlow([body], lambda each: each.requires_grad).dependents(var, body.params)
        return self._dependents[var]

    def backward_for(self, seeded: tuple[bool, ...]) -> _Backward:
        if (found := self._backwards.get(seeded)) is None:
            found = self._backwards[seeded] = _Backward(self.backward, seeded, self.executor_name, self.place)
        return found

    def differentiable_backward_for(self, seeded: tuple[bool, ...]) -> PartialProgram:
        if seeded not in self._differentiable_backwards:
            program = isolated(partial.gradient_program)(self._flagged, seeded)
            self._differentiable_backwards[seeded] = PartialProgram(program, self.executor_name, self.place)
        return self._differentiable_backwards[seeded]

    def with_other_backwards(self, replacements: Mapping[Block, Block]) -> PartialProgram:
        """Cached, since `replacements` is the same on every call."""
        if self._replaced is None:
            program = isolated(partial.with_other_backwards)(self._flagged, replacements)
            self._replaced = PartialProgram(program, self.executor_name, self.place)
        return self._replaced

    @functools.cached_property
    def nonlinear_vjp(self) -> Operation | None:
        return linearity.nonlinear_vjp(self.forward)


class _Backward:
    """Gives each source's gradient, or None. Only the flags that are not known beforehand are computed."""

    @isolated
    def __init__(self, whole: Program, seeded: tuple[bool, ...], executor_name: str, place: Place) -> None:
        passes.optimize(program := partial.specialized(whole, seeded))
        body, producers = program.body, program.body.producers()
        pairs, body.yields = zip(body.yields[::2], body.yields[1::2], strict=True), []
        self.positions: list[tuple[int, int] | None] = []  # Of the gradient and of its flag, or -1 if always present.
        for gradient, flag in pairs:
            made = producers.get(flag)
            known = made.attributes["value"] if made and made.op is ops.fill_constant else None
            kept, first = [gradient, flag] if known is None else [gradient] if known else [], len(body.yields)
            self.positions.append((first, -1 if known else first + 1) if kept else None)
            body.yields += kept
        self.run = executor.prepare(program, executor_name, 0, place)
        self.all_are_present = all(at and at[1] < 0 for at in self.positions)

    def gradients(self, seeds: Sequence[Array], saved: Any, retain: bool) -> list[Value | None]:
        arrays = self.run(seeds, saved, retain)
        if self.all_are_present:
            return list(map(EagerValue, arrays[:-1]))
        return [EagerValue(arrays[at[0]]) if at and (at[1] < 0 or arrays[at[1]]) else None for at in self.positions]
