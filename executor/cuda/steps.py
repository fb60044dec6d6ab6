"""What the driver calls: the replay of each plan, and the ops that have none."""

from __future__ import annotations

import functools
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dy2static.ir import dims, ops
from dy2static.ir.builder import infer
from dy2static.ir.dims import Symbol
from dy2static.ir.dispatch import as_tuple
from dy2static.ir.ops.effects import call_host
from dy2static.ir.program import Operation, Var
from dy2static.ir.types import FLAG, INDEX, WIDENED, Array

from .. import places
from ..interpreter import SECONDS_BETWEEN_TURNS, concrete_type
from ..plan.fusion import data_operands
from ..plan.strides import StridePlan
from . import planners, primitives
from .buffers import as_array
from .device import HOST_TYPES, Gpu, is_on_host
from .groups import Group
from .index_checks import index_check
from .launch import CompileError
from .plan import Plan, Replay

Sizes = Mapping[Symbol, int]


class Steps:
    """Without `fuses`, each op of a group runs by itself, as those of a kernel that does not compile do."""

    def __init__(self, gpu: Gpu, strides: StridePlan, fuses: bool) -> None:
        self.gpu, self.strides, self.fuses = gpu, strides, fuses
        self.next_turn, self._has_warned = 0.0, False
        self.as_array = functools.partial(as_array, gpu.cupy)

    def on_host(self, scalar: Array) -> Array:
        return scalar if is_on_host(scalar) else self.gpu.download(scalar)[()]

    def as_operand(self, array: Array) -> Array:
        if isinstance(array, HOST_TYPES):
            return self.gpu.upload(array) if array.shape else array
        if array.data.device_id != self.gpu.index:
            return places.moved(array, places.Place(self.gpu.index))
        return array if array.flags.c_contiguous else array.copy()

    def warn(self, error: CompileError) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"{error}\nIts ops will run one by one.", stacklevel=2)

    def constant(self, operation: Operation) -> Array:
        return self.as_operand(*primitives.run(self.gpu, operation.op, [], operation.attributes, None))

    def planned(self, operation: Operation, sizes: Sizes) -> Replay:
        planners.plan_operation(plan := Plan(not sizes), operation, self.strides, sizes)
        return plan.replay(self.gpu)

    def write(self, operation: Operation, sizes: Sizes) -> Replay:
        planners.plan_write(plan := Plan(not sizes), operation, self.strides, sizes)
        return plan.replay(self.gpu)

    def group(self, group: Group, sizes: Sizes) -> Replay:
        def one_by_one(*words: Any) -> list[Array]:
            return self._run_members(group, sizes, words)

        try:
            if not (self.fuses and group.plan(plan := Plan(not sizes), sizes)):
                return one_by_one
            replay = plan.replay(self.gpu)
        except CompileError as error:
            self.warn(error)
            return one_by_one
        if any(var.shape for var in (*group.operands, *group.operation.results)):
            return replay
        # Scalars that are all on the host have no address, and are computed there.
        return lambda *words: (replay if any(words[::2]) else one_by_one)(*words)

    def _run_members(self, group: Group, sizes: Sizes, words: Sequence[Any]) -> list[Array]:
        values: dict[Var, Array] = {var: var.dtype.type(number) for var, number in group.constants.items()}
        remaining = iter(words)
        for var in group.operands:
            address = next(remaining)
            number: Any = None if var.shape else next(remaining)
            if var.shape or address:
                values[var] = self.gpu.array_at(address, *planners.layout_of(var, self.strides, sizes))
            else:
                values[var] = number.view(var.dtype) if var.dtype in WIDENED else number
        for member in group.members:
            operands, attributes = [values[var] for var in data_operands(member)], member.attributes
            if "shape" in attributes:
                attributes = attributes | {"shape": tuple(dims.evaluate(dim, sizes) for dim in member.result.shape)}
            (values[member.result],) = primitives.run(self.gpu, member.op, operands, attributes, member.location)
        # An op may pass on its operand, whose memory is not that array's to keep.
        results, addresses = (
            [values[var] for var in group.operation.blocks[0].yields],
            [x for x in words if type(x) is int],
        )
        return [x.copy() if not is_on_host(x) and x.data.ptr in addresses else self._dense(x) for x in results]

    def _dense(self, value: Any) -> Any:
        return primitives.dense(value) if isinstance(value, self.gpu.cupy.ndarray) else value

    def primitive(self, operation: Operation, in_place: bool) -> Callable[..., Sequence[Any]]:
        op, attributes, kernel = operation.op, operation.attributes, operation.op.kernel
        if op is ops.is_due:
            return self._is_due
        if op is ops.host:
            return lambda *arrays: self._call_host(operation, [*map(self.as_array, arrays)])
        assert kernel is not None
        if op in primitives.BOOKKEEPING and not operation.checked:
            return lambda *operands: as_tuple(kernel(np, *operands, **attributes))
        if op is ops.check_index and operation.result.shape:
            wrap, at = attributes["wrap"], operation.location
            return lambda x, size: index_check(self.gpu, x.shape, int(size), wrap, at)(x.data.ptr)
        is_counting = all(var.type in (INDEX, FLAG) for var in (*operation.inputs, *operation.results))
        is_counting &= isinstance(op, ops.Elementwise) and op.cost == 1  # Nothing that NumPy might warn of.

        def run(*operands: Any) -> Sequence[Any]:
            if is_counting and all(map(is_on_host, operands)):
                return (kernel(np, *operands, **attributes),)
            operands = tuple(map(self.as_array, operands))
            if operation.checked:
                infer(op, [concrete_type(array) for array in operands], attributes)
            return [*map(self._dense, primitives.run(self.gpu, op, operands, attributes, operation.location, in_place))]

        return run

    def _is_due(self) -> list[np.bool_]:
        if is_due := (now := time.monotonic()) >= self.next_turn:
            self.next_turn = now + SECONDS_BETWEEN_TURNS
        return [np.bool_(is_due)]

    def _call_host(self, operation: Operation, arrays: Sequence[Array]) -> list[Array]:
        callback = operation.attributes["callback"]
        if hasattr(callback, "takes_any_arrays"):
            callback(*(np.asarray(each) if is_on_host(each) else each for each in arrays))
            return []
        return [self.as_operand(each) for each in call_host(np, *map(places.to_host, arrays), **operation.attributes)]
