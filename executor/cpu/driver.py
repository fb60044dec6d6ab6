"""A whole program as one C function: its control flow, its sizes, and who owns which buffer.

A scalar is a C variable `v7`. A tensor is a pointer `v7`, a counted reference `refs[7]` to its
buffer, and one variable per unknown size. A list is only the reference. A value that takes over a
dying one's buffer takes over its place in `refs` too, its *home*, so that a loop moves no reference.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dy2static.ir import dims, ops
from dy2static.ir.dims import Dim, Symbol
from dy2static.ir.program import FUSION_GROUP, IF, WHILE, Block, Operation, Var
from dy2static.ir.types import ListType, TensorType, is_scalar

from ..c_text import Lines, size_text
from ..plan.kernel import KernelPlan, suffix
from ..plan.lifetimes import Lifetimes, borrowed_views
from ..plan.sizes import size_rule
from ..plan.strides import Layouts
from ..plan.symbols import WRONG_SIZE
from .kernel_text import KernelText
from .statements import STATEMENTS, emit_elementwise, slot_rank

_POLL_WORK = 1000  # What `d2s_poll` counts for any iteration.


@dataclass
class _Passage:
    """The C variables through which a value leaves a block, to become `var`."""

    name: str
    var: Var
    has_home: bool = False


class Driver:
    def __init__(self, root: Block, layouts: Layouts) -> None:
        self.layouts, self.lifetimes, self.code = layouts, Lifetimes(root), Lines(1)
        self.numbers: dict[Var, int] = {}
        self.size_names: dict[Symbol, str] = {}
        self.bound: dict[Symbol, None] = {}  # The sizes whose variables hold their value here.
        self.kernels: dict[str, str] = {}  # From text, with a blank name, to name.
        self.failures: list[tuple[Operation, bool]] = []  # Each place that can fail, and whether it checks sizes.
        self.hosts: list[Operation] = []
        self.dying: set[Var] = set()
        self.homes: dict[Var, int] = {}
        self.borrowed = borrowed_views(self.lifetimes)  # These hold no reference of their own.
        self.unsharings: dict[int, int] = {}  # The lines that make a buffer writable, and its home.
        self.has_scalar_loop = False
        for i, param in enumerate(root.params):
            self.load(param, f"in[{i}]", move=True)
        self._block(root, [f"out[{i}]" for i in range(len(root.yields))])

    def source(self) -> str:
        variables = Lines(1)
        variables.add("i64 ticks = 0;")
        for var, number in self.numbers.items():
            if isinstance(var.type, TensorType):
                variables.add(f"{suffix(var.dtype)} {'*' * bool(var.shape)}v{number};")
        for name in self.size_names.values():
            if name.startswith("n"):
                variables.add(f"i64 {name};")
        return (
            '#include "dy2static.h"\n'
            + "".join(f"extern const Kernel {name};\n" for name in self.kernels.values())
            + "void d2s_program(Call *call, Object **refs, Slot *in, Slot *out) {\n"
            + f"{variables.text()}{self.code.text()}}}\n"
        )

    # Names

    def name(self, var: Var) -> str:
        return f"v{self.numbers.setdefault(var, len(self.numbers))}"

    def home(self, var: Var) -> int:
        return self.homes.get(var, int(self.name(var)[1:]))

    def ref(self, var: Var) -> str:
        return f"refs[{self.home(var)}]"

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

    # Ownership

    def allocate(self, var: Var, dying: Var | None = None) -> None:
        """Give `var` a buffer: that of `dying`, if nothing else holds it."""
        if var.shape:
            static = dims.is_static(var.shape) and dims.static_size(var.shape) < 2**56
            count = self.count(var.shape) if static else f"d2s_count(call, {var.rank}, {self.sizes(var.shape)})"
            request = f"call, &{self.ref(var)}, (i64){count} * {var.dtype.itemsize}"
            call = (
                f"d2s_reuse({request}, &{self.ref(dying)}, {self.name(dying)})"
                if dying is not None
                else f"d2s_allocate({request})"
            )
            self.code.add(f"{self.name(var)} = {call};")

    def share(self, var: Var) -> str:
        """A reference of its own to what `var` holds. The last reader takes the variable's."""
        if var in self.dying:
            self.dying.remove(var)
            return f"take(&{self.ref(var)})"
        return f"d2s_retain({self.ref(var)})"

    def pass_on(self, source: Var, result: Var, is_still_read: bool = False) -> None:
        """Make `result` refer to what `source` does."""
        if result in self.borrowed or (source in self.dying and not is_still_read):
            self.dying.discard(source)
            self.homes[result] = self.home(source)
        else:
            self.code.add(f"{self.ref(result)} = d2s_retain({self.ref(source)});")

    def make_writable(self, pointer: str, like: Var, home: int) -> None:
        self.unsharings[len(self.code.lines)] = home
        byte_count = f"(i64){self.count(like.shape)} * {like.dtype.itemsize}"
        self.code.add(f"{pointer} = d2s_writable(call, &refs[{home}], {pointer}, {byte_count});")

    def release(self, variables: Iterable[Var]) -> None:
        for var in variables:
            if not is_scalar(var.type):
                self.code.add(f"d2s_drop(&{self.ref(var)});")

    def bind(self, var: Var, values: Sequence[str]) -> None:
        """Set the sizes of `var` that are not known yet."""
        for dim, value in zip(var.shape, values, strict=True):
            if isinstance(dim, Symbol) and dim not in self.bound:
                self.bound[dim] = None
                self.code.add(f"{self.size(dim)} = {value};")
            elif var in self.layouts.assumed and value != (size := self.size(dim)):
                failure = self.failure(Operation(ops.check, [], [], {"error": "ValueError", "message": WRONG_SIZE}))
                self.code.add(f"if ({value} != {size}) d2s_fail(call, {failure}, 2, (i64[]){{{value}, {size}}});")

    def store(self, var: Var, slot: str, owning: bool = True) -> None:
        """Write `var` to a `Slot`, the form in which values cross blocks, lists and calls."""
        parts = [f"{slot}.owner = {self.share(var) if owning and not is_scalar(var.type) else 'NULL'};"]
        if isinstance(var.type, TensorType):
            parts.append(f"{slot}.data.{'pointer' if var.shape else suffix(var.dtype)} = {self.name(var)};")
            parts += [f"{slot}.sizes[{axis}] = {self.size(dim)};" for axis, dim in enumerate(var.shape)]
        self.code.add(" ".join(parts))

    def load(self, var: Var, slot: str, move: bool) -> None:
        if not is_scalar(var.type):
            self.code.add(f"{self.ref(var)} = {f'take(&{slot}.owner)' if move else f'd2s_retain({slot}.owner)'};")
        if isinstance(var.type, TensorType):
            self.code.add(f"{self.name(var)} = {slot}.data.{'pointer' if var.shape else suffix(var.dtype)};")
            self.bind(var, [f"{slot}.sizes[{axis}]" for axis in range(var.rank)])

    # Blocks

    @contextmanager
    def _scope(self, heading: str) -> Iterator[None]:
        known = len(self.bound)
        with self.code.braces(heading):
            yield
        while len(self.bound) > known:
            self.bound.popitem()

    def _block(self, block: Block, exits: Sequence[str | _Passage]) -> None:
        self.release(self.lifetimes.unused[block])
        for operation in block.ops:
            self.dying = self._dying_at(operation)
            self._operation(operation)
            self.release(var for var in self.lifetimes.dying[operation] if var in self.dying)
        self._send(block.yields, exits, self.lifetimes.owned[block])

    def _dying_at(self, operation: Operation) -> set[Var]:
        return set(self.lifetimes.dying[operation]) - self.borrowed

    def _passages(self, variables: Sequence[Var]) -> list[_Passage]:
        passages = [_Passage(f"s{len(self.code.lines)}_{i}", var) for i, var in enumerate(variables)]
        for name, var in ((each.name, each.var) for each in passages if isinstance(each.var.type, TensorType)):
            sizes = "".join(f" i64 {name}_{axis};" for axis, dim in enumerate(var.shape) if isinstance(dim, Symbol))
            self.code.add(f"{suffix(var.dtype)} {'*' * bool(var.shape)}{name};{sizes}")
        self.code.add("")  # So that the next names differ.
        return passages

    def _send(self, variables: Sequence[Var], exits: Sequence[str | _Passage], movable: set[Var]) -> None:
        """All at once. Of the exits that a `movable` value goes to, one gets its own reference."""
        pairs = list(zip(variables, exits, strict=True))
        heirs = {var: i for i, (var, _) in enumerate(pairs) if var in movable}
        for i, (var, exit_) in enumerate(pairs):
            if (
                var in movable
                and isinstance(exit_, _Passage)
                and exit_.has_home
                and self.home(exit_.var) == self.home(var)
            ):
                heirs[var] = i
        arrivals = []
        for i in sorted(range(len(pairs)), key=lambda i: heirs.get(pairs[i][0]) == i):
            var, exit_ = pairs[i]
            self.dying = {var} if heirs.get(var) == i else set()
            if isinstance(exit_, str):
                self.store(var, exit_)
                continue
            if isinstance(var.type, TensorType):
                pairs_of_sizes = enumerate(zip(var.shape, exit_.var.shape, strict=True))
                sizes = (
                    f" {exit_.name}_{axis} = {self.size(a)};"
                    for axis, (a, b) in pairs_of_sizes
                    if isinstance(b, Symbol)
                )
                self.code.add(f"{exit_.name} = {self.name(var)};{''.join(sizes)}")
            if is_scalar(var.type):
                continue
            if self.dying and not exit_.has_home:
                self.homes[exit_.var] = self.home(var)
            exit_.has_home = True
            if not self.dying or self.home(exit_.var) != self.home(var):
                self.code.add(f"Object *const {(carrier := f'r{len(self.code.lines)}')} = {self.share(var)};")
                arrivals.append(f"{self.ref(exit_.var)} = {carrier};")
        for arrival in arrivals:
            self.code.add(arrival)

    def _receive(self, variables: Sequence[Var], passages: Sequence[_Passage]) -> None:
        for var, passage in zip(variables, passages, strict=False):
            self.homes[var] = self.home(passage.var)
            if isinstance(var.type, TensorType):
                self.code.add(f"{self.name(var)} = {passage.name};")
                sizes = enumerate(passage.var.shape)
                self.bind(
                    var, [f"{passage.name}_{axis}" if isinstance(dim, Symbol) else str(dim) for axis, dim in sizes]
                )

    def _operation(self, operation: Operation) -> None:
        if operation.op is IF:
            self._branch(operation)
        elif operation.op is WHILE:
            self._loop(operation)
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
        passages = self._passages(operation.results)
        for heading, block in zip((f"if ({self.name(operation.inputs[0])})", "else"), operation.blocks, strict=True):
            with self._scope(heading):
                self._block(block, passages)
        self._receive(operation.results, passages)
        self.dying = self._dying_at(operation)

    def _loop(self, operation: Operation) -> None:
        body, dying, lines = operation.blocks[0], self.dying, self.code.lines
        lists = operation.results[len(body.params) :]
        passages = goes_on, *state = self._passages([body.yields[0].twin(), *body.params])
        slots = [f"{goes_on.name}_list{i}" for i in range(len(lists))]
        moved = dying.intersection(operation.inputs).difference(body.free_vars())
        # Nothing may fail while a reference is in a slot, where a failure would not release it.
        for result, slot in zip(lists, slots, strict=True):
            assert isinstance(result.type, ListType)
            self.code.add(f"Slot {slot}; d2s_list_new(call, &{self.ref(result)}, {slot_rank(result.type.element)});")
        self._send(operation.inputs, passages, moved)
        reserved = len(lines)  # A line for each value of the state, in case it is made writable here.
        lines += [""] * len(state)
        is_scalar_loop = all(map(_is_light, body.walk()))
        self.has_scalar_loop |= is_scalar_loop and any(each.op.view or each.op.writes for each in body.walk())
        with self._scope(f"while ({goes_on.name})"):
            self._receive(body.params, state)
            self.code.add("d2s_tick(call, &ticks);" if is_scalar_loop else "d2s_poll(call);")
            for result in lists:
                self.code.add(f"d2s_list_reserve(call, {self.ref(result)});")
            self._block(body, [*passages, *slots])
            for result, slot in zip(lists, slots, strict=True):
                assert isinstance(result.type, ListType)
                self.code.add(f"d2s_list_append({self.ref(result)}, &{slot}, {slot_rank(result.type.element)});")
        for line, (initial, passage) in enumerate(zip(operation.inputs[1:], state, strict=True), reserved):
            if not is_scalar(initial.type):
                self._unshare_before_loop(line, reserved + len(state), initial, passage)
        self._receive(operation.results, state)
        self.dying = dying - moved

    def _unshare_before_loop(self, line: int, first: int, initial: Var, passage: _Passage) -> None:
        """If all that the loop does with a reference is to ask whether it is the only one, once is enough."""
        home, lines = self.home(passage.var), self.code.lines
        asking = [number for number, each in self.unsharings.items() if each == home and number >= first]
        if asking and sum(f"refs[{home}]" in text for text in lines[first:]) == len(asking):
            for number in asking:
                lines[number] = ""
                del self.unsharings[number]
            self.make_writable(passage.name, initial, home)
            lines[line], self.unsharings[line] = lines.pop(), self.unsharings.pop(len(lines))

    def _compute_sizes(self, operation: Operation) -> None:
        tensors = [var for var in (*operation.inputs, *operation.results) if isinstance(var.type, TensorType)]
        if all(dims.is_static(var.shape) for var in tensors) and not operation.checked:
            return
        if len(tensors) < len(operation.inputs) + len(operation.results):
            return  # A list op: the sizes are in the slot.
        requirements, facts, inferred = size_rule(operation, self.symbol_of)
        if requirements:
            wrong = " || ".join(f"{self.size(a)} != {self.size(b)}" for a, b in requirements)
            self.code.add(
                f"if ({wrong}) d2s_fail(call, {self.failure(operation, True)}, {len(facts)}, {self.sizes(facts)});"
            )
        if not (operation.op.calls_python or operation.type in ("nonzero", "undefined")):  # These find out as they run.
            for result, type_ in zip(operation.results, inferred, strict=True):
                self.bind(result, [self.size(dim) for dim in type_.shape])

    def _group(self, operation: Operation) -> None:
        for member in operation.blocks[0].ops:
            self._compute_sizes(member)
        kernel = KernelText(KernelPlan(operation, self.layouts))
        name = self.kernels.setdefault(kernel.definition("@"), f"kernel{len(self.kernels)}")
        overwritten = kernel.plan.overwritable(self.dying)
        for result in operation.results:
            self.allocate(result, overwritten.get(result))

        def word(argument: Var | Dim) -> str:
            if not isinstance(argument, Var):
                return f"{{.i64 = {self.size(argument)}}}"
            if argument.shape or argument in operation.results:
                return f"{{.pointer = {self.address(argument)}}}"
            return f"{{.{suffix(argument.dtype)} = {self.name(argument)}}}"

        words = ", ".join(map(word, kernel.arguments)) or "{0}"
        extent = f"{self.size(kernel.units)}, {self.size(kernel.length)}"
        self.code.add(f"{{ d2s_launch(call, &{name}, (Word[]){{{words}}}, {extent}); }}")


def _is_light(operation: Operation) -> bool:
    """Whether it takes a few instructions, whatever the sizes."""
    if (
        operation.op.view
        or operation.op in (IF, WHILE, ops.dim, ops.list_get, ops.list_extent)
        or (operation.op is ops.update_slice_op and not operation.inputs[1].shape)
    ):
        return True
    return not operation.op.calls_python and all(
        is_scalar(var.type) for var in (*operation.reads(), *operation.results)
    )
