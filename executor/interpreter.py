"""The reference executor: runs each op's array kernel, on NumPy or CuPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.builder import infer
from dy2static.ir.dispatch import as_tuple
from dy2static.ir.errors import locate
from dy2static.ir.ops.lists import SparseList
from dy2static.ir.program import FUSION_GROUP, IF, WHILE, Block, Operation, Program, Var
from dy2static.ir.types import INDEX, Array, ArrayModule, TensorType

from .lifetimes import Lifetimes
from .lowering import lowered


class Interpreter:
    def __init__(self, program: Program, kept: int = 0, xp: ArrayModule = np, optimize: bool = True) -> None:
        self.program, self.kept, self.xp = lowered(program, optimize=optimize), kept, xp
        self.lifetimes = Lifetimes(self.program.body)

    def __call__(self, arrays: Sequence[Array], bundle: Any = None, keep_bundle: bool = False, /) -> Sequence[Any]:
        body = self.program.body
        values = dict(zip(body.params, [*(bundle or ()), *map(self.xp.asarray, arrays)], strict=True))
        if bundle and not keep_bundle:
            bundle.clear()
        with np.errstate(all="ignore"):
            outputs = self._run_block(body, values)
        visible = len(outputs) - self.kept
        return [*map(self.xp.asarray, outputs[:visible]), outputs[visible:]]

    def _run_block(self, block: Block, values: dict[Var, Any]) -> list[Any]:
        for var in self.lifetimes.unused[block]:
            del values[var]
        for operation in block.ops:
            values.update(zip(operation.results, self._run_op(operation, values), strict=True))
            for var in self.lifetimes.dying[operation]:
                del values[var]
        outputs = [values[var] for var in block.yields]
        for var in self.lifetimes.owned[block].intersection(block.yields):
            del values[var]
        return outputs

    def _run_op(self, operation: Operation, values: dict[Var, Any]) -> Sequence[Any]:
        operands = [values[var] for var in operation.inputs]
        if operation.op is IF:
            return self._run_block(operation.blocks[0 if operands[0] else 1], values)
        if operation.op is FUSION_GROUP:
            return self._run_block(operation.blocks[0], values)
        if operation.op is WHILE:
            return self._run_loop(operation, operands, values)
        assert operation.op.kernel is not None
        if operation.op is ops.host:  # Its exceptions are the user's own.
            return as_tuple(operation.op.kernel(self.xp, *operands, **operation.attributes))
        try:
            if operation.checked:
                infer(operation.op, [concrete_type(array) for array in operands], operation.attributes)
            return as_tuple(operation.op.kernel(self.xp, *operands, **operation.attributes))
        except MemoryError:
            raise
        except Exception as error:  # A `check` may raise any built-in type.
            raise locate(error, "" if operation.op is ops.check else operation.type, operation.location) from None

    def _run_loop(self, operation: Operation, operands: list[Any], values: dict[Var, Any]) -> list[Any]:
        body, (condition, *state) = operation.blocks[0], operands
        count = len(state)
        collected: list[dict[int, Any]] = [{} for _ in operation.results[count:]]
        while condition:
            values.update(zip(body.params, state, strict=True))
            condition, *state = self._run_block(body, values)
            for items, value in zip(collected, state[count:], strict=True):
                items[len(items)] = value
            del state[count:]
        return [*state, *map(SparseList, collected)]


def concrete_type(array: Array) -> TensorType:
    type_ = TensorType(array.shape, array.dtype)
    if type_ == INDEX:
        type_.value = int(array)
    return type_
