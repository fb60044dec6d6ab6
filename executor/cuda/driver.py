"""A program as Python source: its control flow and its sizes, around the replays of its plans.

Each block is a function. A tensor is held as `v`, an array or a `Buffer`, and `p`, its address. A view costs no call:
it is another address, and its `v` only keeps the memory alive.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import dims, ops
from dy2static.ir.dims import Dim, Symbol
from dy2static.ir.errors import locate
from dy2static.ir.program import FUSION_GROUP, IF, Block, Loop, Operation, Var
from dy2static.ir.types import TensorType

from ..c_text import Lines
from ..plan.buffers import BufferPlan
from ..plan.sizes import size_error, size_rule, window_offset
from ..plan.strides import StridePlan
from . import planners
from .buffers import part_of
from .groups import Group
from .plan import passed
from .resident import ResidentLoop, resident_loop
from .steps import Steps


class _Function:
    """The one being written, with what it has a variable for by now."""

    def __init__(self) -> None:
        self.code, self.operations = Lines(1), dict[int, Operation]()  # By the numbers of their lines.
        self.addresses: set[Var] = set()
        self.symbols: set[Symbol] = set()


class Driver:
    """`run(values)` empties that list of inputs. `before` and `after` may watch each op."""

    def __init__(
        self,
        body: Block,
        strides: StridePlan,
        buffers: BufferPlan,
        steps: Steps,
        watchers: tuple[Callable[[Operation], object], Callable[[Operation, Sequence[Any]], object]] | None = None,
    ) -> None:
        self.strides, self.buffers, self.steps, self.watchers = strides, buffers, steps, watchers
        self.names: dict[str, Any] = {"__name__": __name__, "host": steps.on_host, "passed": passed, "int64": np.int64}
        self.names |= {"array_at": steps.gpu.array_at, "part_of": part_of, "array": steps.as_array}
        self.constants: dict[Var, float] = {}
        self.operations: dict[int, Operation] = {}  # By the numbers of their lines.
        self.resident: dict[Operation, ResidentLoop] = {}
        self._lines: list[str] = []
        self._numbers: dict[Var | Symbol, int] = {}
        self._globals: dict[Var, str] = {}
        self._views: set[Var] = set()
        self._scalars: dict[Var, Symbol] = {}  # The symbols that stand for them in sizes.
        self._held: dict[Symbol, Var] = {}
        self._function = _Function()
        name = self._block(body, is_root=True)
        self.source = "\n".join(self._lines)
        exec(compile(self.source, "<gpu program>", "exec"), self.names)
        self.run = self.names[name]

    # Names

    def _global(self, value: object) -> str:
        self.names[name := f"g{len(self.names)}"] = value
        return name

    def _number(self, key: Var | Symbol) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _name(self, var: Var) -> str:
        return self._globals.get(var) or f"v{self._number(var)}"

    def _names(self, variables: Iterable[Var]) -> str:
        return f"[{', '.join(map(self._name, variables))}]"

    def _add(self, line: str, operation: Operation | None = None) -> None:
        """An error on a line that has an `operation` names that."""
        if operation is not None:
            self._function.operations[len(self._function.code.lines)] = operation
        self._function.code.add(line)

    def _address(self, var: Var) -> str:
        name = f"p{self._number(var)}"
        if var not in self._function.addresses:
            self._function.addresses.add(var)
            self._add(f"{name} = {self._name(var)}.data.ptr")
        return name

    def _passed(self, var: Var) -> str:
        if not isinstance(var.type, TensorType):
            return self._name(var)
        return self._address(var) if var.shape else f"*passed({self._name(var)})"

    def _array(self, var: Var) -> str:
        """As a value of its own: an array, or a `Buffer`."""
        if var not in self._views:
            return self._name(var)
        if self.strides.is_dense(var):
            return f"part_of({self._name(var)}, {self._address(var)}, {self._sizes(var.shape)})"
        layout = f"{self._global(var.dtype)}, {self._sizes(var.shape)}, {self._sizes(self.strides.of(var))}"
        return f"array_at({self._address(var)}, {layout})"

    def _on_host(self, var: Var) -> str:
        """The host's copy takes the device's place, so no scalar is waited for twice."""
        if var not in self._globals:
            self._add(f"{self._name(var)} = host({self._name(var)})")
        return self._name(var)

    # Sizes

    def _symbol_of(self, var: Var) -> Symbol:
        if var not in self._scalars:
            self._scalars[var] = dims.fresh()
            self._held[self._scalars[var]] = var
        return self._scalars[var]

    def _size(self, dim: Dim) -> str:
        if isinstance(dim, int):
            return str(dim)
        if dim.operator == "leaf":
            return f"int({self._name(self._held[dim])})" if dim in self._held else f"n{self._number(dim)}"
        operands = [self._size(each) for each in dim.operands]
        is_call = dim.operator in ("max", "min")
        return f"{dim.operator}({', '.join(operands)})" if is_call else f"({f' {dim.operator} '.join(operands)})"

    def _sizes(self, shape: Iterable[Dim]) -> str:
        return f"({''.join(f'{self._size(dim)}, ' for dim in shape)})"

    def _symbols(self, variables: Iterable[Var]) -> list[Symbol]:
        tensors = [var for var in variables if isinstance(var.type, TensorType)]
        extents = (dim for var in tensors for dim in (*var.shape, *self.strides.of(var)))
        return list(dict.fromkeys(leaf for dim in extents for leaf in dims.leaves(dim)))

    def _define_size(self, dim: Dim, text: Callable[[], str]) -> None:
        if isinstance(dim, Symbol) and dim not in self._function.symbols:
            self._function.symbols.add(dim)
            self._add(f"{self._size(dim)} = {text()}")

    def _read_sizes(self, variables: Iterable[Var]) -> None:
        for var in variables:
            for axis, dim in enumerate(var.shape if isinstance(var.type, TensorType) else ()):
                self._define_size(dim, functools.partial("{}.shape[{}]".format, self._name(var), axis))

    def _infer_sizes(self, operation: Operation) -> None:
        """Check its operands' sizes, and name its result's."""
        for var in operation.inputs[planners.tensor_count(operation.op, operation.inputs) :]:
            self._on_host(var)
        if not operation.checked and self._function.symbols.issuperset(self._symbols(operation.results)):
            return
        rule = size_rule(operation, self._symbol_of)
        for a, b in rule.requirements:
            fail = self._global(functools.partial(_fail, operation))
            self._add(f"if {self._size(a)} != {self._size(b)}: {fail}({self._sizes(rule.facts)})")
        for dim, size in zip(operation.result.shape, rule.results[0].shape, strict=True):
            self._define_size(dim, functools.partial(self._size, size))

    # Blocks

    def _outer(self, block: Block) -> list[str]:
        """The variables that its function takes from the one around it."""
        free = [var for var in block.free_vars() if var not in self._globals]
        addresses = [f"p{self._number(var)}" for var in free if var in self._views]
        return [*map(self._name, free), *addresses, *map(self._size, self._symbols(block.free_vars()))]

    def _block(self, block: Block, is_root: bool = False, has_condition: bool = False) -> str:
        """The name of its function."""
        outer, function, name = self._function, _Function(), self._global(None)
        self._function, parameters = function, [*map(self._name, block.params), *self._outer(block)]
        function.addresses.update(self._views.intersection(block.free_vars()))
        function.symbols.update(self._symbols(block.free_vars()))
        if is_root:
            self._add(f"{self._names(block.params)} = given; given.clear()")
        self._read_sizes(block.params)
        self._forget(self.buffers.unused[block])
        for operation in block.ops:
            if self.watchers:
                self._add(f"{self._global(self.watchers[0])}({self._global(operation)})")
            self._operation(operation)
            if self.watchers:
                self._add(
                    f"{self._global(self.watchers[1])}({self._global(operation)}, {self._names(operation.results)})"
                )
            self._forget(self.buffers.dying[operation] + self._handed_over(operation))
        if has_condition:
            self._on_host(block.yields[0])
        self._add(f"return [{', '.join([self._array(var) for var in block.yields])}]")
        self._lines.append(f"def {name}({'given' if is_root else ', '.join(parameters)}):")
        self.operations |= {len(self._lines) + 1 + line: each for line, each in function.operations.items()}
        self._lines += function.code.lines
        self._function = outer
        return name

    def _handed_over(self, operation: Operation) -> list[Var]:
        """What an `if` is the last to read."""
        owned = self.buffers.owned[operation.blocks[0]] if operation.op is IF else ()
        return [var for var in dict.fromkeys(operation.reads()) if var in owned]

    def _forget(self, variables: Iterable[Var]) -> None:
        is_large = (var for var in variables if not isinstance(var.type, TensorType) or var.shape)
        if names := [self._name(var) for var in is_large if var not in self._globals]:
            self._add(f"{' = '.join(names)} = None")

    def _call(self, block: Block, *given: str, has_condition: bool = False) -> str:
        return f"{self._block(block, has_condition=has_condition)}({', '.join([*given, *self._outer(block)])})"

    def _loop(self, loop: Loop) -> None:
        initial, results = [self._array(var) for var in loop.initial], self._names(loop.operation.results)
        state, lists = [*map(self._name, loop.final)], [*map(self._name, loop.lists)]
        if resident := resident_loop(loop, self.strides, self.constants, self.steps):
            self.resident[loop.operation] = resident
            given = ", ".join([self._name(loop.control), *map(self._passed, resident.operands)])
            self._add(f"if found := {self._global(resident)}({given}): {results} = found; found = None")
            self._add("else:")
            self._function.code.depth += 1
        self._add(f"[{', '.join([*state, *lists])}] = [{', '.join([*initial, *['{}'] * len(lists)])}]")
        free = loop.body.free_vars()
        self._forget(var for var in self.buffers.dying[loop.operation] if var in loop.initial and var not in free)
        targets = ", ".join([*state, *(f"{each}[i]" for each in lists)])
        if loop.index is None:
            self._add(f"i, goes_on = 0, {self._on_host(loop.control)}")
            self._add(
                f"while goes_on: [goes_on, {targets}] = {self._call(loop.body, *state, has_condition=True)}; i += 1"
            )
        else:
            count = self._on_host(loop.control)
            self._add(f"for i in range(int({count})): [{targets}] = {self._call(loop.body, 'int64(i)', *state)}")
        for each in lists:
            self._add(f"{each} = {self._global(ops.lists.SparseList)}({each})")
        self._function.code.depth -= resident is not None

    # Ops

    def _operation(self, operation: Operation) -> None:
        op, inputs = operation.op, operation.inputs
        if (op is ops.constant or op is ops.fill_constant) and not inputs:
            self._globals[operation.result] = self._global(value := self.steps.constant(operation))
            if not value.shape and value.dtype.kind != "c":
                self.constants[operation.result] = value.item()
        elif op is IF:
            condition, arms = self._on_host(inputs[0]), [self._call(arm) for arm in operation.blocks]
            self._add(f"{self._names(operation.results)} = {arms[0]} if {condition} else {arms[1]}")
        elif op.loops:
            self._loop(Loop(operation))
        elif op is FUSION_GROUP:
            self._group(operation)
        elif op is ops.dim:
            self._add(
                f"{self._name(operation.result)} = int64({self._size(inputs[0].shape[operation.attributes['axis']])})"
            )
        elif op is ops.load and inputs[0].shape:  # Under `backend=`, the caller's array may be on the host.
            self._add(
                f"{self._name(operation.result)} = {self._global(self.steps.as_operand)}({self._name(inputs[0])})"
            )
        elif op.view and inputs[0].shape:
            self._view(operation)
        elif op is ops.update_slice_op and inputs[0].shape:
            self._write(operation)
        elif planners.is_planned(op, inputs):
            self._infer_sizes(operation)
            tensors = inputs[: planners.tensor_count(op, inputs)]
            self._replay(
                operation, functools.partial(self.steps.planned, operation), tensors, [*tensors, operation.result]
            )
        else:
            for var in inputs[op.host_operands or slice(0)]:
                self._on_host(var)
            step = self._global(self.steps.primitive(operation, operation in self.buffers.in_place))
            call = f"{self._names(operation.results)} = {step}({', '.join([self._array(var) for var in inputs])})"
            self._add(call, None if op.calls_python else operation)
        self._read_sizes(operation.results)

    def _replay(
        self,
        operation: Operation,
        prepare: Callable[[dict[Symbol, int]], Callable[..., Any]],
        operands: Sequence[Var | str],
        sized: Iterable[Var],
    ) -> None:
        symbols = self._symbols(sized)
        replays = self._global(_Replays(symbols, prepare))
        given = ", ".join([each if isinstance(each, str) else self._passed(each) for each in operands])
        results = "" if operation.op.writes else f"{self._names(operation.results)} = "
        self._add(f"{results}{replays}[{self._sizes(symbols)}]({given})", None if operation.blocks else operation)

    def _group(self, operation: Operation) -> None:
        group = Group(operation, self.strides, self.constants)
        for member in group.members:
            self._infer_sizes(member)
        sized = [*operation.reads(), *(each.result for each in group.members), *operation.results]
        self._replay(operation, functools.partial(self.steps.group, group), group.operands, sized)

    def _view(self, operation: Operation) -> None:
        self._infer_sizes(operation)
        (x, *sizes), result = operation.inputs, operation.result
        address = self._address(x)
        if operation.op is ops.slice_op:
            address += self._offset(operation, sizes, x)
        if not result.shape:
            return self._add(f"{self._name(result)} = array(part_of({self._name(x)}, {address}, ()))")
        self._views.add(result)
        self._function.addresses.add(result)
        self._add(f"{self._name(result)} = {self._name(x)}; {self._address(result)} = {address}")

    def _offset(self, operation: Operation, starts: Sequence[Var], x: Var) -> str:
        offset = window_offset(operation.attributes["starts"], map(self._symbol_of, starts), self.strides.of(x))
        return f" + {self._size(dims.multiply(offset, x.dtype.itemsize))}"

    def _write(self, operation: Operation) -> None:
        self._infer_sizes(operation)
        (x, update, *starts), result = operation.inputs, operation.result
        whole = self._array(x) if operation in self.buffers.in_place else f"array({self._array(x)}).copy()"
        self._add(f"{self._name(result)} = {whole}")
        window = self._address(result) + self._offset(operation, starts, result)
        self._replay(operation, functools.partial(self.steps.write, operation), [window, update], [x, update])


class _Replays(dict[tuple[int, ...], Callable[..., Any]]):
    """Those of one op, by the values of its unknown sizes."""

    _MOST = 64

    def __init__(self, symbols: Sequence[Symbol], prepare: Callable[[dict[Symbol, int]], Callable[..., Any]]) -> None:
        self._symbols, self._prepare = symbols, prepare

    def __missing__(self, sizes: tuple[int, ...]) -> Callable[..., Any]:
        if len(self) >= self._MOST:
            self.clear()
        return self.setdefault(sizes, self._prepare(dict(zip(self._symbols, sizes, strict=True))))


def _fail(operation: Operation, facts: Sequence[int]) -> None:
    raise locate(size_error(operation, facts), operation.type, operation.location)
