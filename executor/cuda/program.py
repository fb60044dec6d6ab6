"""A program on a GPU: the passes that prepare it, and its runs."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import dims, ops, passes
from dy2static.ir.errors import ConversionError, locate
from dy2static.ir.ops.lists import Datum
from dy2static.ir.prim import convolution
from dy2static.ir.program import Operation, Program
from dy2static.ir.types import Array

from ..base import ExecutorError
from ..interpreter import SECONDS_BETWEEN_TURNS
from ..plan.buffers import BufferPlan
from ..plan.fusion import fuse
from ..plan.loads import isolate_loads, lent_arrays
from ..plan.lowering import lowered
from ..plan.rearrangements import rearrange
from ..plan.strides import StridePlan
from .device import is_on_host, open_gpu
from .driver import Driver
from .resident import ResidentLoop
from .steps import Steps

_LONGEST_CONSTANT_RANGE = 1 << 16


class CudaProgram:
    """Every array is laid out as `StridePlan` says, since the kernels' strides are compiled in."""

    def __init__(self, program: Program, kept: int, index: int, fuses: bool = True) -> None:
        self.gpu, self.kept = open_gpu(index), kept
        self.program = program = lowered(program, on_half=[ops.matmul], runs_whole=_runs_whole)
        rearrange(program)
        isolate_loads(program)
        _make_ranges_constant(program)
        self._strides = StridePlan(program.body)
        fuse(program.body, self._strides, scalars=True)
        passes.verify_if_asked(program)
        self._buffers, self._lent = BufferPlan(program.body), lent_arrays(program.body)
        self._steps, self.synchronize = Steps(self.gpu, self._strides, fuses), self.gpu.synchronize
        with self.gpu.active():
            self.driver = Driver(program.body, self._strides, self._buffers, self._steps)

    def watch(
        self, before: Callable[[Operation], object], after: Callable[[Operation, Sequence[Any]], object]
    ) -> dict[Operation, ResidentLoop]:
        with self.gpu.active():
            self.driver = Driver(self.program.body, self._strides, self._buffers, self._steps, (before, after))
        return self.driver.resident

    def __call__(
        self, arrays: Sequence[Array], bundle: list[Datum] | None = None, keep_bundle: bool = False, /
    ) -> Sequence[Any]:
        steps, lent = self._steps, self._lent
        steps.next_turn = time.monotonic() + SECONDS_BETWEEN_TURNS
        with self.gpu.active():
            given = [*(bundle or ()), *[x if i in lent else steps.as_operand(x) for i, x in enumerate(arrays)]]
            if bundle and not keep_bundle:
                bundle.clear()
            try:
                outputs = self.driver.run(given)
            except (MemoryError, ExecutorError, ConversionError):
                raise
            except Exception as error:  # A `check` may raise any built-in type.
                if (failed := self._failed_in(error)) is None:
                    raise
                raise locate(error, "" if failed.op is ops.check else failed.type, failed.location) from None
        visible = len(outputs) - self.kept
        return [*[np.asarray(x) if is_on_host(x) else steps.as_array(x) for x in outputs[:visible]], outputs[visible:]]

    def _failed_in(self, error: Exception) -> Operation | None:
        found, frames = None, error.__traceback__
        while frames is not None:
            if frames.tb_frame.f_globals is self.driver.names:
                found = self.driver.operations.get(frames.tb_lineno)
            frames = frames.tb_next
        return found


def _runs_whole(operation: Operation) -> bool:
    return operation.op in convolution.CONVOLUTIONS and operation.result.dtype.kind != "c"


def _make_ranges_constant(program: Program) -> None:
    """Each would be a launch on every run."""
    for each in (each for each in program.body.ops if each.op is ops.iota and not each.inputs):
        if (count := dims.static_size(each.result.shape)) <= _LONGEST_CONSTANT_RANGE:
            each.op, each.attributes = ops.constant, {"array": np.arange(count, dtype=each.result.dtype)}
