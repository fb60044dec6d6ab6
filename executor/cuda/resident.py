"""A loop over small values as one kernel, so that no step waits for the host.

A single block runs it all. Each plan's stages follow one another, with a barrier after each. Every thread computes
every scalar, so all take the same branches. What the loop collects goes into one array for each list.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dy2static.ir import dims, ops
from dy2static.ir.dims import Symbol
from dy2static.ir.errors import locate
from dy2static.ir.ops.effects import failed_check
from dy2static.ir.ops.indexing import index_error
from dy2static.ir.ops.lists import Datum, SparseList
from dy2static.ir.program import FUSION_GROUP, IF, Block, Loop, Operation, Var
from dy2static.ir.types import INT64, UINT8, Array, DType, ListType, TensorType, c_name, innermost

from ..c_text import Lines, size_text
from ..plan.kernel import literal
from ..plan.sizes import size_rule, window_offset
from ..plan.strides import StridePlan
from . import planners
from .groups import Group
from .kernel_text import computed
from .launch import BLOCK, CompileError, compiled
from .plan import Memory, Plan, Scalar, Stage, passed
from .steps import Steps

MOST_ELEMENTS = 1 << 14  # Of any value that a step computes. With more, the rest of the device would be missed.
_MOST_TERMS, _MOST_OPS, _MOST_OPERANDS = 1 << 18, 600, 200  # Of a product; of a step; of the kernel.
_SHARED_BYTES = 24 << 10  # The stages have shared memory of their own.
FIRST_STEPS, MOST_STEPS = 64, 4096  # In one launch. Between two, Ctrl-C has its turn.
_REPORT = 8  # Words: the steps taken, whether to go on, and the number and the details of a failure.


class Stacked(SparseList):
    """A list whose items are the first rows of one array."""

    __slots__ = ("array", "count")

    def __init__(self, array: Array, count: int) -> None:
        super().__init__()
        self.array, self.count = array, count
        self._items = None  # type: ignore[assignment]

    def items(self) -> dict[int, Datum]:
        if self._items is None:
            self._items = {i: self.array[i] for i in range(self.count)}
        return super().items()

    def extent(self) -> int:
        return self.count


class _Unsuited(Exception):
    pass


def _count(var: Var) -> int:
    return dims.static_size(innermost(var.type).shape)


def _counters(loop: Loop) -> list[int]:
    """The integers and flags in its state. The host is likely to need them, so they follow in the report."""
    return [i for i, var in enumerate(loop.params) if not var.shape and var.dtype.kind in "biu"]


class _Text:
    """The parameters are the control, the operands, the new state, the lists, and those that `source` adds."""

    def __init__(
        self, loop: Loop, operands: Sequence[Var], strides: StridePlan, constants: Mapping[Var, float]
    ) -> None:
        self.strides, self.constants, self.code = strides, dict(constants), Lines(1)
        self.names: dict[Var, str] = {}
        self.failures: list[Operation] = []
        self.shared_bytes = self.global_bytes = self.stage_count = 0
        self._held: dict[Symbol, Var] = {}
        self.parameters: list[str] = []
        self.lists = {var for var in operands if isinstance(var.type, ListType)}
        given = [self._parameter(var) for var in (loop.control, *operands)]
        self.names |= dict(zip(operands[len(loop.initial) :], given[1 + len(loop.initial) :], strict=True))
        outputs = [f"out{i}" for i in range(len(loop.final) + len(loop.lists))]
        self.parameters += [
            f"{c_name(var.dtype)} *{name}" for var, name in zip((*loop.next, *loop.collected), outputs, strict=True)
        ]
        self.code.add(f"i64 step = 0; b8 goes_on = {given[0] if loop.index is None else 1};")
        state = self._loop(
            loop, given[1 : 1 + len(loop.initial)], "step", "goes_on", "steps", "first + ", outputs[len(loop.final) :]
        )
        for var, output, value in zip(loop.params, outputs, state, strict=False):
            self._copy(output, value, var)
        for i, position in enumerate(_counters(loop)):
            self.code.add(f"if (!threadIdx.x) report[{_REPORT + i}] = {state[position]};")
        self.code.add("if (!threadIdx.x) report[0] = step, report[1] = goes_on, report[2] = 0;")

    def source(self) -> str:
        parameters = ", ".join([*self.parameters, "u8 *scratch, i64 *report, i64 first, i64 steps"])
        shared = f"    __shared__ f64 near[{self.shared_bytes // 8 + 1}];\n"
        return f'extern "C" __global__ void loop({parameters}) {{\n{shared}{self.code.text()}}}\n'

    def _parameter(self, var: Var) -> str:
        name, t = f"in{len(self.parameters)}", c_name(innermost(var.type).dtype)
        if isinstance(var.type, ListType):
            self.parameters.append(f"{t} *{name}, i64 {name}_count")
        elif var.shape:
            self.parameters.append(f"{t} *{name}")
        else:
            self.parameters.append(f"const {t} *{name}_or_null, {t} {name}_value")
            self.code.add(f"const {t} {name} = {name}_or_null ? *{name}_or_null : {name}_value;")
        return name

    def _name(self, var: Var) -> str:
        return literal(self.constants[var], var.dtype) if var in self.constants else self.names[var]

    def _define(self, var: Var, value: str | None = None) -> str:
        if not isinstance(var.type, TensorType):
            raise _Unsuited
        name = self.names[var] = f"v{len(self.names)}"
        self.code.add(f"{c_name(var.dtype)} {'*' * bool(var.shape)}{name}{f' = {value}' if value else ''};")
        return name

    def _memory(self, count: int, dtype: DType) -> str:
        if count > MOST_ELEMENTS:
            raise _Unsuited
        size = -(-count * dtype.itemsize // 16) * 16
        if self.shared_bytes + size <= _SHARED_BYTES:
            start, self.shared_bytes = f"(u8 *)near + {self.shared_bytes}", self.shared_bytes + size
        else:
            start, self.global_bytes = f"scratch + {self.global_bytes}", self.global_bytes + size
        return f"(({c_name(dtype)} *)({start}))"

    def _copy(self, target: str, source: str, like: Var) -> None:
        if like.shape:
            self.code.add(f"FOR_EACH(i32, i, {_count(like)}) ({target})[i] = {source}[i];")
        else:
            self.code.add(f"if (!threadIdx.x) *({target}) = {source};")

    def _loop(
        self, loop: Loop, initial: Sequence[str], step: str, goes_on: str, count: str, first: str, lists: Sequence[str]
    ) -> list[str]:
        """Each tensor of the state has two buffers, so that no result overwrites what another is read from."""
        state = [self._define(param, value) for param, value in zip(loop.params, initial, strict=True)]
        with self.code.braces(f"for (; {goes_on} && {step} < {count}; {step}++)"):
            if loop.index is not None:
                self._define(loop.index, first + step)
            self._block(loop.body)
            for var, items in zip(loop.collected, lists, strict=True):
                self._copy(f"{items} + ({first}{step}) * {_count(var)}", self._name(var), var)
            following = []
            for var, param in zip(loop.next, loop.params, strict=True):
                value = self._name(var)
                if var.shape:
                    pair = [self._memory(_count(var), var.dtype) for _ in range(2)]
                    following.append(self._define(var.twin(), f"{step} % 2 ? {pair[0]} : {pair[1]}"))
                    self._copy(following[-1], value, param)
                else:
                    following.append(self._define(var.twin(), value))
            if loop.condition is not None:
                self.code.add(f"{goes_on} = {self._name(loop.condition)};")
            for name, value in zip(state, following, strict=True):
                self.code.add(f"{name} = {value};")
            self.code.add("__syncthreads();")
        return state

    def _block(self, block: Block) -> None:
        for operation in block.ops:
            self._operation(operation)

    def _operation(self, operation: Operation) -> None:
        op, inputs = operation.op, operation.inputs
        if op is ops.list_get and inputs[0] in self.lists:
            return self._item(operation)
        if any(isinstance(var.type, ListType) for var in (*inputs, *operation.results)):
            raise _Unsuited
        if operation.checked and not operation.blocks and size_rule(operation, self._symbol_of).requirements:
            raise _Unsuited
        given, members = [self._name(var) for var in inputs], operation.blocks[0].ops if op is FUSION_GROUP else []
        if op is IF:
            self._branch(operation)
        elif op.loops:
            self._inner_loop(Loop(operation))
        elif members and not any(var.shape for each in members for var in (*each.inputs, each.result)):
            self._block(operation.blocks[0])
            self.names |= dict(zip(operation.results, map(self._name, operation.blocks[0].yields), strict=True))
        elif members:
            group = Group(operation, self.strides, self.constants)
            too_long = dims.static_size((*group.kernel.row_shape, group.kernel.length)) > MOST_ELEMENTS
            if (
                too_long
                or any(size_rule(x, self._symbol_of).requirements for x in members)
                or not group.plan(plan := Plan(True, True), {})
            ):
                raise _Unsuited
            self._plan(plan, list(map(self._name, group.operands)), operation.results)
        elif op in (ops.matmul, ops.concat_op, ops.iota, ops.take) and planners.is_planned(op, inputs):
            if op is ops.matmul and _count(operation.result) * dims.static_size(inputs[0].shape[-1:]) > _MOST_TERMS:
                raise _Unsuited
            planners.plan_operation(plan := Plan(True, True), operation, self.strides, {})
            self._plan(plan, given, operation.results)
        elif op is ops.update_slice_op and inputs[0].shape:
            written = self._define(operation.result, self._memory(_count(inputs[0]), inputs[0].dtype))
            self._copy(written, given[0], inputs[0])
            self.code.add("__syncthreads();")
            planners.plan_write(plan := Plan(True, True), operation, self.strides, {})
            self._plan(plan, [f"{written} + {self._offset(operation, inputs[2:])}", given[1]], [])
        elif op.view and inputs[0].shape and op is not ops.load:
            address = f"{given[0]} + {self._offset(operation, inputs[1:]) if op is ops.slice_op else 0}"
            self._define(operation.result, address if operation.result.shape else f"*({address})")
        else:
            self._scalar(operation, given)

    def _scalar(self, operation: Operation, given: list[str]) -> None:
        op, attributes = operation.op, operation.attributes
        if op is ops.check:
            return self._require(given[0], operation, *given[1:])
        if len(operation.results) != 1:
            raise _Unsuited
        result = operation.result
        if op is ops.undefined:
            self._define(result, self._memory(_count(result), result.dtype) if result.shape else "{}")
        elif op is ops.as_size or op is ops.elementwise.barrier or (op.view and not result.shape):
            self._define(result, given[0])
        elif result.shape or result.dtype.kind == "c":
            raise _Unsuited
        elif op is ops.fill_constant:
            self.constants[result] = np.full((), attributes["value"], result.dtype).item()
        elif op is ops.check_index:
            index, size = given
            self._require(
                f"{index} < {size} && {index} >= {f'-{size}' if attributes['wrap'] else 0}", operation, *given
            )
            self._define(result, f"{index} < 0 ? {index} + {size} : {index}")
        elif isinstance(op, ops.Elementwise):
            self._define(result, computed(operation, given))
        else:
            raise _Unsuited

    def _require(self, condition: str, operation: Operation, *details: str) -> None:
        if len(details) > _REPORT - 3:
            raise _Unsuited
        self.failures.append(operation)
        words = ", ".join(f"report[{2 + i}] = {each}" for i, each in enumerate([len(self.failures), *details]))
        self.code.add(f"if (!({condition})) {{ if (!threadIdx.x) {words}; return; }}")

    def _item(self, operation: Operation) -> None:
        (items, index), item = map(self._name, operation.inputs), operation.result
        self._require(f"{index} >= 0 && {index} < {items}_count", operation, index, f"{items}_count")
        self._define(item, f"{items} + {index} * {_count(item)}" if item.shape else f"{items}[{index}]")

    def _symbol_of(self, var: Var) -> Symbol:
        self._held[symbol := dims.fresh()] = var
        return symbol

    def _offset(self, operation: Operation, starts: Sequence[Var]) -> str:
        strides = self.strides.of(operation.inputs[0])
        offset = window_offset(operation.attributes["starts"], map(self._symbol_of, starts), strides)
        return size_text(offset, lambda symbol: self._name(self._held[symbol]))

    def _branch(self, operation: Operation) -> None:
        results = [self._define(var) for var in operation.results]
        for heading, arm in zip((f"if ({self._name(operation.inputs[0])})", "else"), operation.blocks, strict=True):
            with self.code.braces(heading):
                self._block(arm)
                for name, var in zip(results, arm.yields, strict=True):
                    self.code.add(f"{name} = {self._name(var)};")

    def _inner_loop(self, loop: Loop) -> None:
        """One of unknown length could keep the device for good."""
        if loop.index is None or self.constants.get(loop.control, math.inf) > FIRST_STEPS:
            raise _Unsuited
        step, initial = self._define(Var(loop.index.type), "0"), list(map(self._name, loop.initial))
        self.names |= dict(
            zip(loop.final, self._loop(loop, initial, step, "1", self._name(loop.control), "", []), strict=True)
        )

    def _plan(self, plan: Plan, given: Sequence[str], results: Sequence[Var]) -> None:
        """No pointer is `__restrict__` here: that would let a load miss what the kernel itself has written."""
        places: dict[Memory | Scalar, str] = dict(zip(plan.operands, given, strict=False))
        places |= {each: self._memory(math.prod(each.shape or ()), each.dtype) for each in plan.buffers}
        for stage in plan.actions:
            assert isinstance(stage, Stage)
            with self.code.braces():
                for address in stage.pointers:
                    self.code.add(f"{stage.declaration(address)} = {places[address.memory]} + {address.offset};")
                for scalar, name in stage.scalars.items():
                    self.code.add(f"const {c_name(scalar.dtype)} {name} = {places[scalar]};")
                for line in stage.code.lines:
                    self.code.add(line.removeprefix("    "))
            self.code.add("__syncthreads();")
            self.stage_count += 1
        for var, ref in zip(results, plan.results, strict=True):
            self._define(var, places[ref.memory] if var.shape else f"*{places[ref.memory]}")


class ResidentLoop:
    """Takes the loop's control and its `operands`. Gives its results, or None to leave this run to the host."""

    def __init__(self, loop: Loop, operands: list[Var], text: _Text, steps: Steps) -> None:
        self.loop, self.operands, self.steps, self.gpu = loop, operands, steps, steps.gpu
        self.source: str | None = text.source()
        self.failures, self.scratch_bytes = text.failures, text.global_bytes
        self.state_words = sum(1 if var.shape else 2 for var in loop.initial)
        self.counters = _counters(loop)
        self.expected = FIRST_STEPS  # Enough for the last run of a `while`.
        self.on_launch: Callable[[], object] | None = None  # For a meter.

    def __call__(self, control: Array, *words: Any) -> list[Datum] | None:
        loop, lists = self.loop, [each for each in words if isinstance(each, SparseList)]
        count = None if loop.index is None else int(self.steps.on_host(control))
        if self.source is None or (count is not None and count < 2) or not all(type(each) is Stacked for each in lists):
            return None
        try:
            kernel = compiled(self.gpu, self.source).function
        except CompileError as error:
            self.source = None
            self.steps.warn(error)
            return None
        if self.on_launch:
            self.on_launch()
        flat = [word for x in words for word in ((x.array.data.ptr, x.count) if type(x) is Stacked else (x,))]
        state, free, empty = flat[: self.state_words], flat[self.state_words :], self.gpu.cupy.empty
        scratch, report = empty((self.scratch_bytes,), UINT8), empty((_REPORT + len(self.counters),), INT64)
        done, room, goes_on = 0, self.expected if count is None else count, True
        stacks = [empty((room, *var.shape), var.dtype) for var in loop.collected]
        while goes_on:
            if done == room:
                stacks, room = [self._grown(each, 2 * room) for each in stacks], 2 * room
            final, steps = [empty(var.shape, var.dtype) for var in loop.params], min(room - done, MOST_STEPS)
            written = [each.data.ptr for each in (*final, *stacks, scratch, report)]
            kernel((1,), BLOCK, (*passed(control), *state, *free, *written, done, steps))
            if count is None or self.failures:
                steps, goes_on = self._read(report, final)
            done, control = done + steps, np.True_ if count is None else control
            goes_on = goes_on if count is None else done < count
            # The arrays last while the next launch reads them.
            held, state = final, [word for x in final for word in ((x.data.ptr,) if x.shape else passed(x))]
        self.expected = max(FIRST_STEPS, min(done + done // 4, MOST_STEPS))
        return [*held, *(Stacked(each, done) for each in stacks)]

    def _grown(self, stack: Array, room: int) -> Array:
        grown = self.gpu.cupy.empty((room, *stack.shape[1:]), stack.dtype)
        grown[: stack.shape[0]] = stack
        return grown

    def _read(self, report: Array, final: list[Array]) -> tuple[int, bool]:
        steps, goes_on, failure, *details = self.gpu.download(report).tolist()
        if not failure:
            for position, number in zip(self.counters, details[_REPORT - 3 :], strict=True):
                final[position] = final[position].dtype.type(number)
            return steps, bool(goes_on)
        operation = self.failures[failure - 1]
        if operation.op is not ops.check:
            raise locate(index_error(*details[:2]), operation.type, operation.location)
        attributes, details = operation.attributes, details[: len(operation.inputs) - 1]
        raise locate(failed_check(attributes["error"], attributes["message"], details), "", operation.location)


def resident_loop(loop: Loop, strides: StridePlan, constants: Mapping[Var, float], steps: Steps) -> ResidentLoop | None:
    """None unless all its sizes are known and small, and all its ops can run within a block."""
    operands = [*loop.initial, *(var for var in loop.body.free_vars() if var not in constants)]
    inside = list(loop.body.walk())
    variables = [*operands, *loop.params, *loop.operation.results, *(var for each in inside for var in each.results)]
    is_flat = not any(isinstance(getattr(var.type, "element", None), ListType) for var in variables)
    if not (steps.fuses and is_flat and all(dims.is_static(innermost(var.type).shape) for var in variables)):
        return None
    if (
        len(inside) > _MOST_OPS
        or len(operands) > _MOST_OPERANDS
        or any(isinstance(x.type, ListType) for x in loop.params)
    ):
        return None
    if not all(dims.is_static(strides.of(var)) for var in operands if isinstance(var.type, TensorType)):
        return None
    try:
        text = _Text(loop, operands, strides, constants)
    except _Unsuited:
        return None
    return ResidentLoop(loop, operands, text, steps) if text.stage_count and loop.operation.results else None
