"""A whole program as one C function: its control flow, its sizes, and the steps of its buffer plan.

A scalar is a C variable `v7`. A tensor is a pointer `v7`, a counted reference to its buffer in a slot of
`refs`, and one variable per unknown size. A list is only the reference. A value that a block yields to `v7`
waits in `v7_next`, since the yields are all read before any is assigned.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from dy2static.ir import dims, ops
from dy2static.ir.dims import Dim, Symbol
from dy2static.ir.program import FUSION_GROUP, IF, Block, Loop, Operation, Var
from dy2static.ir.types import COMPLEX128, INT64, TensorType, c_name, is_scalar

from ..c_text import Lines, size_text
from ..plan.buffers import BufferPlan, Point, Transfer, Use
from ..plan.fusion import writes_one_element
from ..plan.kernel import literal
from ..plan.sizes import size_rule
from ..plan.strides import StridePlan, dense_strides
from ..plan.symbols import WRONG_SIZE
from .addends import matmul_add, reusable_addend
from .bounds import hoistable_checks
from .independence import Independent
from .kernel_text import KernelText, scheduled
from .spreading import spread
from .statements import STATEMENTS, emit_elementwise, slot_rank, window_offset

_POLL_WORK = 1000  # What `d2s_poll` counts for any iteration.
_MOST_REPEATED_OPS = 400  # In a loop that is printed twice, with its index checks and without.


class Driver:
    def __init__(self, root: Block, strides: StridePlan, independent: Mapping[Operation, Independent]) -> None:
        self.independent = independent
        self.params, self.strides, self.code = root.params, strides, Lines(1)
        self.schedules = {each: scheduled(each, strides) for each in root.walk() if each.op is FUSION_GROUP}
        self.buffers = BufferPlan(root, self._reusable)
        self.numbers: dict[Var, int] = {}
        self.size_names: dict[Symbol, str] = {}
        self.bound: dict[Symbol, None] = {}  # The sizes whose variables hold their value here.
        self.kernels: dict[str, str] = {}  # From text, with a blank name, to name.
        self.failures: list[tuple[Operation, bool]] = []  # Each place that can fail, and whether it checks sizes.
        self.hosts: list[Operation] = []
        self.has_scalar_loop = self._is_among_writes = False
        self.proven: Collection[Operation] = ()  # The index checks that are known to pass here.
        self.functions: list[str] = []  # Of the loops that are spread over threads.
        fills = {each.result: each.attributes["value"] for each in root.walk() if each.op is ops.fill_constant}
        self.literals = {var: literal(value, var.dtype) for var, value in fills.items() if not var.shape}
        self._constants = {var: int(value) for var, value in fills.items() if var.dtype == INT64}
        for i, param in enumerate(root.params):
            self.load(param, f"in[{i}]", move=True)
        self._block(root, [f"out[{i}]" for i in range(len(root.yields))])

    def _reusable(self, operation: Operation, dying: Collection[Var]) -> Mapping[Var, Var]:
        if operation.op is matmul_add:
            return reusable_addend(operation, dying)
        is_free = operation.op is FUSION_GROUP and operation.attributes.keys().isdisjoint(("destination", "windows"))
        return self.schedules[operation].overwritable(dying) if is_free else {}

    def variables(self) -> dict[str, str]:
        """The C type of each one so far, as it stands before the name."""
        tensors = [var for var in self.numbers if isinstance(var.type, TensorType)]
        sizes = {name: "i64 " for name in self.size_names.values() if name.startswith("n")}
        return {self.name(var): f"{c_name(var.dtype)} {'*' * bool(var.shape)}" for var in tensors} | sizes

    def source(self) -> str:
        variables = Lines(1)
        variables.add(f"i64 ticks = 0{''.join(f', loop{i}_rest = 0' for i in range(len(self.functions)))};")
        for name, type_ in self.variables().items():
            variables.add(f"{type_}{name};")
        return (
            '#include "dy2static.h"\n'
            + "".join(f"extern const Kernel {name};\n" for name in self.kernels.values())
            + "".join(self.functions)
            + "void d2s_program(Call *call, Object **refs, Slot *in, Slot *out) {\n"
            + f"{variables.text()}{self.code.text()}}}\n"
        )

    # Names

    def name(self, var: Var) -> str:
        return f"v{self.numbers.setdefault(var, len(self.numbers))}"

    def ref(self, var: Var) -> str:
        return f"refs[{self.buffers.slots[var]}]"

    def address(self, var: Var) -> str:
        return self.name(var) if var.shape else f"&{self.name(var)}"

    def size(self, dim: Dim) -> str:
        return size_text(dim, lambda symbol: self.size_names.setdefault(symbol, f"n{len(self.size_names)}"))

    def count(self, shape: Iterable[Dim]) -> str:
        return self.size(dims.product(shape))

    def sizes(self, shape: Iterable[Dim]) -> str:
        return f"(i64[]){{{', '.join(map(self.size, shape)) or 0}}}"

    def symbol_of(self, var: Var) -> Symbol:
        """A symbol that stands for an int64 scalar."""
        symbol = dims.fresh()
        self.size_names[symbol] = self.name(var)
        return symbol

    def failure(self, operation: Operation, checks_sizes: bool = False) -> int:
        self.failures.append((operation, checks_sizes))
        return len(self.failures) - 1

    def kernel(self, text: str) -> str:
        return self.kernels.setdefault(text, f"kernel{len(self.kernels)}")

    # Buffers

    def allocate(self, var: Var) -> None:
        if var.shape:
            dying = self.buffers.reuses.get(var)
            static = dims.is_static(var.shape) and dims.static_size(var.shape) < 2**56
            count = self.count(var.shape) if static else f"d2s_count(call, {var.rank}, {self.sizes(var.shape)})"
            request = f"call, &{self.ref(var)}, (i64){count} * {var.dtype.itemsize}"
            reused = "" if dying is None else f", &{self.ref(dying)}, {self.name(dying)}"
            self.code.add(f"{self.name(var)} = d2s_{'reuse' if reused else 'allocate'}({request}{reused});")

    def reference(self, transfer: Transfer) -> str:
        ref = self.ref(transfer.source) if transfer.use is not Use.BORROW else ""
        return {Use.BORROW: "NULL", Use.MOVE: f"take(&{ref})", Use.SHARE: f"d2s_retain({ref})"}[transfer.use]

    def alias(self, operation: Operation) -> None:
        """Make the result refer to what the first operand does."""
        if not self.buffers.is_free(transfer := self.buffers.transfers[operation][0]):
            self.code.add(f"{self.ref(operation.result)} = {self.reference(transfer)};")

    def make_writable(self, var: Var, pointer: str, like: Var) -> None:
        if var in self.buffers.checked:
            byte_count = f"(i64){self.count(like.shape)} * {like.dtype.itemsize}"
            self.code.add(f"{pointer} = d2s_writable(call, &{self.ref(var)}, {pointer}, {byte_count});")

    def _release(self, point: Point) -> None:
        for var in self.buffers.releases[point]:
            self.code.add(f"d2s_release(call, &{self.ref(var)});")

    def bind(self, var: Var, values: Sequence[str]) -> None:
        """Set the sizes of `var` that are not known yet."""
        for dim, value in zip(var.shape, values, strict=True):
            if isinstance(dim, Symbol) and dim not in self.bound:
                self.bound[dim] = None
                self.code.add(f"{self.size(dim)} = {value};")
            elif var in self.strides.assumed and value != (size := self.size(dim)):
                failure = self.failure(Operation(ops.check, [], [], {"error": "ValueError", "message": WRONG_SIZE}))
                self.code.add(f"if ({value} != {size}) d2s_fail(call, {failure}, 2, (i64[]){{{value}, {size}}});")

    def store(self, var: Var, slot: str, owner: str = "NULL") -> None:
        """Write `var` to a `Slot`, the form in which values enter lists and cross calls."""
        parts = [f"{slot}.owner = {owner};"]
        if isinstance(var.type, TensorType):
            parts.append(f"{slot}.{_member(var)} = {self.name(var)};")
            parts += [f"{slot}.sizes[{axis}] = {self.size(dim)};" for axis, dim in enumerate(var.shape)]
        self.code.add(" ".join(parts))

    def load(self, var: Var, slot: str, move: bool) -> None:
        if not is_scalar(var.type):
            self.code.add(f"{self.ref(var)} = {f'take(&{slot}.owner)' if move else f'd2s_retain({slot}.owner)'};")
        if isinstance(var.type, TensorType):
            self.code.add(f"{self.name(var)} = {slot}.{_member(var)};")
            self.bind(var, [f"{slot}.sizes[{axis}]" for axis in range(var.rank)])

    # Blocks

    @contextmanager
    def _scope(self, heading: str) -> Iterator[None]:
        known = len(self.bound)
        with self.code.braces(heading):
            yield
        while len(self.bound) > known:
            self.bound.popitem()

    def _block(self, block: Block, exits: Sequence[Var | str]) -> None:
        """Each yield goes to a variable or to a `Slot`."""
        self._release(block)
        for operation in block.ops:
            self._operation(operation)
            self._release(operation)
        self._send(block, exits)

    def next_name(self, var: Var) -> str:
        return f"{self.name(var)}_next"

    def _declare_next(self, variables: Sequence[Var]) -> None:
        for var in variables:
            if isinstance(var.type, TensorType):
                sizes = "".join(f" i64 {self.next_name(var)}{axis};" for axis in _unknown_axes(var))
                self.code.add(f"{c_name(var.dtype)} {'*' * bool(var.shape)}{self.next_name(var)};{sizes}")

    def _send(self, point: Point, exits: Sequence[Var | str]) -> None:
        arrivals = []
        for transfer in self.buffers.transfers[point]:
            var, target = transfer.source, exits[transfer.position]
            if isinstance(target, str):
                self.store(var, target, self.reference(transfer))
                continue
            if isinstance(var.type, TensorType):
                sizes = (f" {self.next_name(target)}{i} = {self.size(var.shape[i])};" for i in _unknown_axes(target))
                self.code.add(f"{self.next_name(target)} = {self.name(var)};{''.join(sizes)}")
            if not self.buffers.is_free(transfer):
                self.code.add(f"Object *const {(held := f'r{len(self.code.lines)}')} = {self.reference(transfer)};")
                arrivals.append(f"{self.ref(target)} = {held};")
        for arrival in arrivals:
            self.code.add(arrival)

    def _receive(self, variables: Sequence[Var], sent_to: Sequence[Var]) -> None:
        for var, target in zip(variables, sent_to, strict=True):
            if isinstance(var.type, TensorType):
                self.code.add(f"{self.name(var)} = {(name := self.next_name(target))};")
                sizes = enumerate(target.shape)
                self.bind(var, [f"{name}{axis}" if isinstance(dim, Symbol) else str(dim) for axis, dim in sizes])

    def _operation(self, operation: Operation) -> None:
        if operation.op is IF:
            self._branch(operation)
        elif operation.op.loops:
            self._loop(Loop(operation))
        elif operation.op is FUSION_GROUP:
            self._group(operation)
        else:
            self._compute_sizes(operation)
            self._count_work(operation)
            STATEMENTS.get(operation.op, emit_elementwise)(self, operation)

    def _count_work(self, operation: Operation) -> None:
        """A loop of slow statements must look for Ctrl-C after fewer iterations than a loop of quick ones."""
        operands = [var for var in operation.inputs if isinstance(var.type, TensorType)]
        large = [var for var in operands if not dims.is_static(var.shape) or dims.static_size(var.shape) > _POLL_WORK]
        if large and not _is_light(operation):
            self.code.add(f"call->work_until_poll -= {' + '.join(self.count(var.shape) for var in large)};")

    def _branch(self, operation: Operation) -> None:
        self._declare_next(operation.results)
        for heading, block in zip((f"if ({self.name(operation.inputs[0])})", "else"), operation.blocks, strict=True):
            with self._scope(heading):
                self._block(block, operation.results)
        self._receive(operation.results, operation.results)

    def _loop(self, loop: Loop) -> None:
        body, control = loop.body, loop.control.twin()
        self._declare_next(loop.params)
        slots = {result: f"{self.name(result)}_item" for result in loop.lists}
        # Nothing may fail while a reference is in a `Slot`, where a failure would not release it.
        count = 0 if loop.index is None else self.name(loop.control)
        for result, slot in slots.items():
            self.code.add(f"Slot {slot}; d2s_list_new(call, &{self.ref(result)}, {slot_rank(result)}, {count});")
        self._send(loop.operation, [control, *loop.params])
        for initial, param in zip(loop.initial, loop.params, strict=True):
            self.make_writable(param, self.next_name(param), initial)
        exits: list[Var | str] = [*loop.params, *slots.values()]
        is_scalar_loop = _is_light_block(body)
        self.has_scalar_loop |= is_scalar_loop and any(each.op.view or each.op.writes for each in body.walk())

        was_among_writes, self._is_among_writes = self._is_among_writes, any(map(_writes_to_a_window, body.walk()))

        def steps(heading: str, poll: str = "") -> None:
            with self._scope(heading):
                self._receive(loop.params, loop.params)
                self.code.add(poll)
                for result in slots:
                    self.code.add(f"d2s_list_reserve(call, {self.ref(result)});")
                self._block(body, exits)
                for result, slot in slots.items():
                    self.code.add(f"d2s_list_append({self.ref(result)}, &{slot}, {slot_rank(result)});")

        poll = "d2s_tick(call, &ticks);" if is_scalar_loop else "d2s_poll(call);"

        def counted(first: str, end: str) -> None:
            assert loop.index is not None
            if is_scalar_loop and not any(each.op.loops for each in body.walk()):
                self._in_stretches(loop, self.name(loop.index), first, end, steps)
            else:
                steps("for ({0} = {1}; {0} < {2}; {0}++)".format(self.name(loop.index), first, end), poll)

        if loop.index is None:
            self.code.add(f"b8 {self.next_name(control)} = {self.name(loop.control)};")
            exits.insert(0, control)
            steps(f"while ({self.next_name(control)})", poll)
        elif (found := self.independent.get(loop.operation)) and self.buffers.keeps_buffers(loop):
            everywhere, self.independent = self.independent, {}  # The loops inside it stay on their thread.
            spread(self, loop, found, counted)
            self.independent = everywhere
        else:
            counted("0", self.name(loop.control))
        self._is_among_writes = was_among_writes
        self._receive(loop.final, loop.params)

    def _in_stretches(self, loop: Loop, index: str, first: str, end: str, steps: Callable[[str], None]) -> None:
        """An innermost loop looks for Ctrl-C, and checks what indices it can, only between stretches of its steps."""
        is_short = sum(1 for _ in loop.body.walk()) <= _MOST_REPEATED_OPS
        checks = hoistable_checks(loop, self._constants, self.name) if is_short else {}
        ends = (each.replace("@", step) for each in checks.values() for step in (index, "(stop - 1)"))
        heading = f"for (; {index} < stop; {index}++)"
        with self.code.braces(f"for ({index} = {first}; {index} < {end};)"):
            self.code.add(f"const i64 stop = d2s_stretch(call, &ticks, {index}, {end});")
            if checks:
                self.proven = checks
                steps(f"if (__builtin_expect({' && '.join(dict.fromkeys(ends))}, 1)) {heading}")
                self.proven = ()
            steps(heading)

    def _compute_sizes(self, operation: Operation) -> None:
        tensors = [var for var in (*operation.inputs, *operation.results) if isinstance(var.type, TensorType)]
        if all(dims.is_static(var.shape) for var in tensors) and not operation.checked:
            return
        if len(tensors) < len(operation.inputs) + len(operation.results):
            return  # A list op: the sizes are in the slot.
        requirements, facts, inferred = size_rule(operation, self.symbol_of)
        if requirements:
            wrong = " || ".join(f"{self.size(a)} != {self.size(b)}" for a, b in requirements)
            failure = self.failure(operation, checks_sizes=True)
            self.code.add(f"if ({wrong}) d2s_fail(call, {failure}, {len(facts)}, {self.sizes(facts)});")
        if not (operation.op.calls_python or operation.op in (ops.nonzero, ops.undefined)):  # These bind their own.
            for result, type_ in zip(operation.results, inferred, strict=True):
                self.bind(result, [self.size(dim) for dim in type_.shape])

    def _group(self, operation: Operation) -> None:
        for member in operation.blocks[0].ops:
            self._compute_sizes(member)
        kernel = KernelText(self.schedules[operation])
        name = self.kernel(kernel.definition("@"))
        stored, array = operation.attributes.get("destination", (None, 0))
        windows = {each.result: each for each in operation.attributes.get("windows", ())}
        for position, result in enumerate(operation.results):
            if position in windows:
                tensor, *starts = operation.inputs[windows[position].tensor :]
                corner = window_offset(self, windows[position].starts, starts, dense_strides(tensor.shape))
                self.code.add(f"{self.name(result)} = {self.name(tensor)} + {self.size(corner)};")
            elif position == stored:
                self.code.add(f"{self.name(result)} = {self.name(self.params[array])};")
            else:
                self.allocate(result)

        def word(argument: Var | Dim) -> str:
            if not isinstance(argument, Var):
                return f"{{.i64 = {self.size(argument)}}}"
            if argument.shape or argument in operation.results:
                return f"{{.pointer = {self.address(argument)}}}"
            if argument.dtype == COMPLEX128:  # It does not fit in a word.
                return f"{{.pointer = &(c128){{{self.name(argument)}}}}}"
            return f"{{.{c_name(argument.dtype)} = {self.name(argument)}}}"

        words = ", ".join(map(word, kernel.arguments)) or "{0}"
        extent = f"{self.size(kernel.units)}, {self.size(kernel.length)}"
        is_outside = stored is not None or any(each.is_outside for each in windows.values())
        launch = "d2s_launch_whole" if is_outside else "d2s_launch_near" if self._is_among_writes else "d2s_launch"
        is_light = not kernel.plan.row_shape and not kernel.scratch_rows and kernel.totals == kernel.grand_totals
        launch = f"d2s_launch_lightly({launch}, " if is_light else f"{launch}("
        self.code.add(f"{{ {launch}call, &{name}, (Word[]){{{words}}}, {extent}); }}")


def _member(var: Var) -> str:
    """The part of a `Slot` that holds it."""
    return "data.pointer" if var.shape else "wide" if var.dtype == COMPLEX128 else f"data.{c_name(var.dtype)}"


def _unknown_axes(var: Var) -> list[int]:
    return [axis for axis, dim in enumerate(var.shape) if isinstance(dim, Symbol)]


def _writes_to_a_window(operation: Operation) -> bool:
    return operation.op in (ops.update_slice_op, ops.store) or "windows" in operation.attributes


def _is_light_block(block: Block) -> bool:
    """What a loop does only now and then, when it gives Python a turn or fails, does not count."""
    return all(
        _is_light(each) and all(map(_is_light_block, each.blocks))
        for each in block.ops
        if each.op is not IF or each.results or not any(inner.op is ops.host for inner in Block((), [each]).walk())
    )


def _is_light(operation: Operation) -> bool:
    """Whether it takes a few instructions, whatever the sizes."""
    op = operation.op
    if op.view or op.loops or op in (IF, ops.dim, ops.list_get, ops.list_extent) or writes_one_element(operation):
        return True
    return not op.calls_python and all(is_scalar(var.type) for var in (*operation.reads(), *operation.results))
