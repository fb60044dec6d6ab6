"""A native program with the same kernels, and calls of runtime/meter.h between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import types
from dy2static.ir.program import Block, Operation, Program, Var
from dy2static.ir.types import INT64, Array, ListType, TensorType

from ..meter import MOST_LAPS, Metered, MeteredProgram, Run, now
from ..plan.strides import StridePlan
from . import bridge, source
from .driver import Driver

_EMPTY_LAPS = 9  # Each run starts with these, which show what a lap itself costs.


class _MeteredDriver(Driver):
    """The meter is the program's last input."""

    def __init__(self, root: Block, strides: StridePlan, metered: MeteredProgram) -> None:
        self.root, self.metered = root, metered
        super().__init__(root, strides, {})  # One thread takes the laps.

    def source(self) -> str:
        return f'#include "meter.h"\n{super().source()}'

    def _block(self, block: Block, slots: Sequence[Var | str]) -> None:
        if block is not self.root:
            return super()._block(block, slots)
        end = f"meter_begin(meter, {len(self.metered.steps)});"
        self.code.add(f"Meter *const meter = in[{len(block.params) - 1}].data.pointer;")
        self.code.add(f"for (int i = 0; i < {_EMPTY_LAPS}; i++) {end}")
        self.code.add("Weighed weighed = {0};")
        super()._block(block, slots)
        self.code.add(end)
        kept = self.metered.kept
        for number, (var, slot) in enumerate(zip(kept, slots[len(slots) - len(kept) :], strict=True)):
            if not types.is_scalar(var.type):
                self._weigh(number, var, str(slot))
        self.code.add("free(weighed.cells);")

    def _weigh(self, number: int, var: Var, slot: str) -> None:
        tensor = types.innermost(var.type)
        kind = f"{_depth(var.type)}, {len(tensor.shape)}, {tensor.dtype.itemsize}"
        self.code.add(f"meter_saved(meter, {number}, meter_weight(call, &weighed, &{slot}, {kind}));")

    def _operation(self, operation: Operation) -> None:
        if (number := self.metered.step_numbers.get(operation)) is not None:
            self.code.add(f"meter_begin(meter, {number});")
        super()._operation(operation)
        for var in self.metered.waiting.get(operation, ()):
            with self.code.braces(""):
                self.code.add("Slot made;")
                self.store(var, "made", self.ref(var))
                self._weigh(self.metered.saved.index(var), var, "made")


def _depth(type_: types.Type) -> int:
    return 1 + _depth(type_.element) if isinstance(type_, ListType) else 0


class MeteredNativeProgram(MeteredProgram):
    def __init__(self, program: Program, kept: int, request: Metered) -> None:
        ordinary = source.NativeSource(program)
        super().__init__(ordinary.program, kept, request)
        steps, saved = len(self.steps), len(self.saved)
        self._heading = [steps, 0, 0, MOST_LAPS, steps, saved]  # The fields of `Meter`.
        ends = np.cumsum([len(self._heading), 2 * (steps + 1), saved])
        self._meter = np.full(ends[-1] + 2 * MOST_LAPS, 0, INT64)  # Touched now, so that no lap meets a new page.
        self._parts, body = np.split(self._meter, ends), self.program.body
        root = Block([*body.params, Var(TensorType(self._meter.shape, INT64))], body.ops, body.yields)
        driver = _MeteredDriver(root, ordinary.driver.strides, self)
        self._run = bridge.load(source._units(driver), driver, root, kept, (*ordinary.constants, self._meter))

    def __call__(self, arrays: Sequence[Array], bundle: Any, keep_bundle: bool, /) -> Sequence[Any]:
        heading, totals, saved, laps = self._parts
        heading[:], totals[:], saved[:] = self._heading, 0, 0
        start = now()
        outputs = self._run(arrays, bundle, keep_bundle)
        end = now()
        counts, times = totals.reshape(-1, 2)[:-1].T.copy()
        listed = laps.reshape(-1, 2)[: heading[2]].copy()
        cost = float(np.median(np.diff(listed[:_EMPTY_LAPS, 1])))
        is_backward = bundle is not None
        self.report(Run(self, is_backward, start, end, counts, times, listed[_EMPTY_LAPS:], saved.tolist(), cost))
        return outputs
