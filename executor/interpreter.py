"""The reference executor: runs each op's array kernel, on NumPy."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir import ops
from dy2static.ir.builder import infer
from dy2static.ir.dispatch import as_tuple
from dy2static.ir.errors import locate
from dy2static.ir.ops.lists import Datum, SparseList
from dy2static.ir.program import FUSION_GROUP, IF, Block, Loop, Operation, Program, Var
from dy2static.ir.types import INDEX, Array, TensorType

from .base import ExecutorError
from .library import call_libraries, has_routine
from .plan.buffers import Lifetimes
from .plan.loads import isolate_loads, lent_arrays
from .plan.lowering import lowered

SECONDS_BETWEEN_TURNS = 0.05  # As in python.c.
Frame: TypeAlias = dict[Var, Datum]  # The live values.


class Interpreter:
    synchronize = None  # Nothing runs behind the host.

    def __init__(self, program: Program, kept: int = 0, optimize: bool = True) -> None:
        program = lowered(program, optimize=optimize, runs_whole=has_routine)
        call_libraries(program)
        isolate_loads(program)
        self._adopt(program, kept, Lifetimes(program.body))

    def _adopt(self, program: Program, kept: int, lifetimes: Lifetimes) -> None:
        self.program, self.kept, self.lifetimes = program, kept, lifetimes
        self._lent, self._next_turn = lent_arrays(program.body), 0.0

    def watch(self, before: Callable[[Operation], object], after: Callable[[Operation, Sequence[Any]], object]) -> None:
        """From now on these are called around each op."""
        run_op = self._run_op

        def watched(operation: Operation, values: Frame) -> Sequence[Datum]:
            before(operation)
            after(operation, results := run_op(operation, values))
            return results

        self._run_op = watched  # type: ignore[method-assign]

    def __call__(
        self, arrays: Sequence[Array], bundle: list[Datum] | None = None, keep_bundle: bool = False, /
    ) -> Sequence[Any]:
        body, values = self.program.body, Frame()
        self._next_turn = time.monotonic() + SECONDS_BETWEEN_TURNS
        operands = [array if i in self._lent else np.asarray(array) for i, array in enumerate(arrays)]
        _define(body.params, [*(bundle or ()), *operands], values)
        if bundle and not keep_bundle:
            bundle.clear()
        with np.errstate(all="ignore"):
            outputs = self._run_block(body, values)
        visible = len(outputs) - self.kept
        return [*map(np.asarray, outputs[:visible]), outputs[visible:]]

    def _run_block(self, block: Block, values: Frame, has_condition: bool = False) -> list[Datum]:
        for var in self.lifetimes.unused[block]:
            del values[var]
        for operation in block.ops:
            _define(operation.results, self._run_op(operation, values), values)
            for var in self.lifetimes.dying[operation]:
                del values[var]
        condition = [bool(values[block.yields[0]])] if has_condition else []
        outputs = [*condition, *(values[var] for var in block.yields[len(condition) :])]
        for var in self.lifetimes.owned[block].intersection(block.yields):
            del values[var]
        return outputs

    def _run_op(self, operation: Operation, values: Frame) -> Sequence[Datum]:
        if operation.op is IF:
            return self._run_block(operation.blocks[0 if values[operation.inputs[0]] else 1], values)
        if operation.op is FUSION_GROUP:
            return self._run_group(operation, values)
        if operation.op.loops:
            return self._run_loop(Loop(operation), values)
        if operation.op is ops.is_due:
            return [np.bool_(self._is_due())]
        if operation.op.calls_python:  # Its exceptions are the user's own, or already located.
            return self._run_host(operation, values)
        try:
            return self._run_primitive(operation, values)
        except (MemoryError, ExecutorError):
            raise
        except Exception as error:  # A `check` may raise any built-in type.
            raise locate(error, "" if operation.op is ops.check else operation.type, operation.location) from None

    def _is_due(self) -> bool:
        if is_due := (now := time.monotonic()) >= self._next_turn:
            self._next_turn = now + SECONDS_BETWEEN_TURNS
        return is_due

    def _run_loop(self, loop: Loop, values: Frame) -> list[Datum]:
        body, size, state = loop.body, len(loop.params), [values[var] for var in loop.initial]
        collected: list[dict[int, Datum]] = [{} for _ in loop.lists]
        control, index = np.asarray(values[loop.control]).item(), 0
        while control if loop.index is None else index < control:
            if loop.index is None:
                _define(body.params, state, values)
                control, *state = self._run_block(body, values, has_condition=True)
            else:
                _define(body.params, [np.int64(index), *state], values)
                state = self._run_block(body, values)
            for items, value in zip(collected, state[size:], strict=True):
                items[index] = value
            del state[size:]
            index += 1
        return [*state, *map(SparseList, collected)]

    def _run_group(self, operation: Operation, values: Frame) -> Sequence[Datum]:
        return self._run_block(operation.blocks[0], values)

    def _run_host(self, operation: Operation, values: Frame) -> Sequence[Datum]:
        assert operation.op.kernel is not None
        return as_tuple(
            operation.op.kernel(np, *[np.asarray(values[var]) for var in operation.inputs], **operation.attributes)
        )

    def _run_primitive(self, operation: Operation, values: Frame) -> Sequence[Datum]:
        operands = [values[var] for var in operation.inputs]
        if operation.checked:
            infer(operation.op, [concrete_type(array) for array in operands], operation.attributes)
        assert operation.op.kernel is not None
        return as_tuple(operation.op.kernel(np, *operands, **operation.attributes))


def _define(variables: Sequence[Var], given: Sequence[Datum], values: Frame) -> None:
    values.update(zip(variables, given, strict=True))


def concrete_type(array: Array) -> TensorType:
    type_ = TensorType(array.shape, array.dtype)
    if type_ == INDEX and isinstance(array, (np.ndarray, np.generic)):
        type_.value = int(array)
    return type_
