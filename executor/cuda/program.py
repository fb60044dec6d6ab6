"""A program on a GPU: the interpreter's control flow, on the host, around fused kernels."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops, passes
from dy2static.ir.builder import infer
from dy2static.ir.dims import Symbol
from dy2static.ir.ops.effects import call_host
from dy2static.ir.ops.lists import Datum
from dy2static.ir.program import FUSION_GROUP, Block, Operation, Program, Var
from dy2static.ir.types import Array, TensorType

from .. import places
from ..interpreter import Frame, Interpreter, concrete_type
from ..plan.buffers import BufferPlan
from ..plan.fusion import fuse
from ..plan.loads import isolate_loads
from ..plan.lowering import lowered
from ..plan.rearrangements import rearrange
from ..plan.strides import StridePlan
from . import primitives
from .device import is_on_host, open_gpu
from .groups import Group
from .launch import CompileError


class CudaProgram(Interpreter):
    """Every array is laid out as `StridePlan` says, since the kernels' strides are compiled in.

    Without `fuses`, each op runs by itself, as those of a kernel that does not compile do.
    """

    def __init__(self, program: Program, kept: int, index: int, fuses: bool = True) -> None:
        self.gpu, program = open_gpu(index), lowered(program, on_half=[ops.matmul])
        rearrange(program)
        isolate_loads(program)
        strides = StridePlan(program.body)
        fuse(program.body, strides, scalars=True)
        passes.verify_if_asked(program)
        self.buffers = BufferPlan(program.body)
        self._adopt(program, kept, self.buffers)
        self.groups = {each: Group(each, strides) for each in program.body.walk() if each.op is FUSION_GROUP and fuses}
        self.constants: dict[Operation, tuple[Array, ...]] = {}
        defined = (var for owned in self.buffers.owned.values() for var in owned)
        self.symbols = {
            var: named
            for var in defined
            if isinstance(var.type, TensorType)
            and (named := [(axis, dim) for axis, dim in enumerate(var.shape) if isinstance(dim, Symbol)])
        }
        self.synchronize, self._has_warned = self.gpu.synchronize, False

    def __call__(
        self, arrays: Sequence[Array], bundle: list[Datum] | None = None, keep_bundle: bool = False, /
    ) -> Sequence[Any]:
        with self.gpu.active():
            return super().__call__(arrays, bundle, keep_bundle)

    def _as_operand(self, array: Array) -> Array:
        if not array.shape and is_on_host(array):
            return np.asarray(array)
        return primitives.dense(places.moved(array, places.Place(self.gpu.index)))

    def _as_output(self, value: Datum) -> Array:
        return np.asarray(value) if is_on_host(value) else value

    def _on_host(self, var: Var, values: Frame) -> Array:
        """The host's copy takes the device's place, so no scalar is waited for twice."""
        if not is_on_host(values[var]):
            values[var] = np.asarray(self.gpu.download(values[var]))
        return values[var]

    def _define(self, variables: Sequence[Var], given: Sequence[Array], values: Frame) -> None:
        for var, value in zip(variables, given, strict=True):
            values[var] = value
            for axis, symbol in self.symbols.get(var, ()):
                values[symbol] = value.shape[axis]

    def _run_primitive(self, operation: Operation, values: Frame) -> Sequence[Datum]:
        op, attributes = operation.op, operation.attributes
        if op in (ops.constant, ops.fill_constant) and not operation.inputs:
            if operation not in self.constants:
                made = primitives.run(self.gpu, op, [], attributes, None)
                self.constants[operation] = tuple(map(self._as_operand, made))
            return self.constants[operation]
        for var in operation.inputs[op.host_operands or slice(0)]:
            self._on_host(var, values)
        operands = [values[var] for var in operation.inputs]
        if operation.checked:
            infer(op, [concrete_type(array) for array in operands], attributes)
        in_place = operation in self.buffers.in_place
        results = primitives.run(self.gpu, op, operands, attributes, operation.location, in_place)
        return results if op.view or op in primitives.BOOKKEEPING else [self._dense(each) for each in results]

    def _dense(self, value: Datum) -> Datum:
        return primitives.dense(value) if isinstance(value, self.gpu.cupy.ndarray) else value

    def _run_host(self, operation: Operation, values: Frame) -> Sequence[Datum]:
        if hasattr(operation.attributes["callback"], "takes_any_arrays"):
            operation.attributes["callback"](*(self._as_output(values[var]) for var in operation.inputs))
            return []
        arrays = [places.to_host(values[var]) for var in operation.inputs]
        return [self._as_operand(array) for array in call_host(np, *arrays, **operation.attributes)]

    def _run_group(self, operation: Operation, values: Frame) -> Sequence[Datum]:
        group, body = self.groups.get(operation), operation.blocks[0]
        if group is None:
            return self._run_block(body, values)
        on_host = _computed_on_host(body, values) if group.has_scalars else {}
        if all(var in on_host for var in body.yields):
            return [on_host[var] for var in body.yields]
        for var in group.sizes:
            self._on_host(var, values)
        try:
            launch = group.launch_for(self.gpu, values)
        except CompileError as error:
            self._give_up_fusing(operation, error)
            launch = None
        if launch is None:
            return self._run_block(body, values)
        return [on_host.get(var, result) for var, result in zip(body.yields, launch(values), strict=True)]

    def _give_up_fusing(self, operation: Operation, error: CompileError) -> None:
        self.groups.pop(operation, None)
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"{error}\nIts ops will run one by one.", stacklevel=2)


def _computed_on_host(body: Block, values: Frame) -> dict[Var, Array]:
    """The scalars of a kernel that need nothing from the device."""
    known: dict[Var, Array] = {}
    for member in body.ops:
        operands = [known.get(var, values.get(var)) for var in member.inputs]
        if not member.result.shape and all(map(is_on_host, operands)):
            assert member.op.kernel is not None
            known[member.result] = member.op.kernel(np, *operands, **member.attributes)
    return known
