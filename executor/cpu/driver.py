"""A whole program as one C function: its control flow, its sizes, and who owns which buffer.

A scalar is a C variable `v7`. A tensor is a pointer `v7`, a counted reference `refs[7]` to its
buffer, and one variable per unknown size. A list is only the reference.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from dy2static.ir import dims, ops
from dy2static.ir.dims import Dim, Symbol
from dy2static.ir.program import FUSION_GROUP, IF, WHILE, Block, Operation, Var
from dy2static.ir.types import ListType, TensorType, is_scalar

from ..c_text import Lines, size_text
from ..kernel import KernelPlan, suffix
from ..lifetimes import Lifetimes
from ..sizes import size_rule
from ..strides import VIEWS, Layouts
from ..symbols import WRONG_SIZE
from .kernel_text import KernelText
from .statements import STATEMENTS, emit_elementwise, slot_rank

_POLL_WORK = 1000  # What `d2s_poll` counts for any iteration.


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
        for i, param in enumerate(root.params):
            self.load(param, f"in[{i}]", move=True)
        self._block(root, [f"out[{i}]" for i in range(len(root.yields))])

    def source(self) -> str:
        variables = Lines(1)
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

    def ref(self, var: Var) -> str:
        return f"refs[{self.name(var)[1:]}]"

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

    def _block(self, block: Block, slots: Sequence[str]) -> None:
        self.release(self.lifetimes.unused[block])
        for operation in block.ops:
            self.dying = set(self.lifetimes.dying[operation])
            self._operation(operation)
            self.release(var for var in self.lifetimes.dying[operation] if var in self.dying)
        self._store_all(block.yields, slots, self.lifetimes.owned[block])

    def _store_all(self, variables: Sequence[Var], slots: Sequence[str], movable: set[Var]) -> None:
        last = {var: i for i, var in enumerate(variables)}
        for i, (var, slot) in enumerate(zip(variables, slots, strict=True)):
            self.dying = {var} if var in movable and last[var] == i else set()
            self.store(var, slot)

    def _slots(self, variables: Sequence[Var]) -> list[str]:
        names = [f"s{len(self.code.lines)}_{i}" for i in range(len(variables))]
        if names:
            self.code.add(f"Slot {', '.join(names)};")
        return names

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
        if large and operation.op not in (*VIEWS, ops.dim):
            self.code.add(f"call->work_until_poll -= {' + '.join(self.count(var.shape) for var in large)};")

    def _branch(self, operation: Operation) -> None:
        slots = self._slots(operation.results)
        for heading, block in zip((f"if ({self.name(operation.inputs[0])})", "else"), operation.blocks, strict=True):
            with self._scope(heading):
                self._block(block, slots)
        for result, slot in zip(operation.results, slots, strict=True):
            self.load(result, slot, move=True)
        self.dying = set(self.lifetimes.dying[operation])

    def _loop(self, operation: Operation) -> None:
        body, dying = operation.blocks[0], self.dying
        state_count, lists = len(body.params), operation.results[len(body.params) :]
        slots = self._slots(body.yields)
        moved = dying.intersection(operation.inputs).difference(body.free_vars())
        # Nothing may fail while a reference is in a slot, where a failure would not release it.
        for result in lists:
            assert isinstance(result.type, ListType)
            self.code.add(f"d2s_list_new(call, &{self.ref(result)}, {slot_rank(result.type.element)});")
        self._store_all(operation.inputs, slots[: 1 + state_count], moved)
        with self._scope(f"while ({slots[0]}.data.b8)"):
            for param, slot in zip(body.params, slots[1:], strict=False):
                self.load(param, slot, move=True)
            self.code.add("d2s_poll(call);")
            for result in lists:
                self.code.add(f"d2s_list_reserve(call, {self.ref(result)});")
            self._block(body, slots)
            for result, slot in zip(lists, slots[1 + state_count :], strict=True):
                self.code.add(f"d2s_list_append({self.ref(result)}, &{slot});")
        for result, slot in zip(operation.results[:state_count], slots[1:], strict=False):
            self.load(result, slot, move=True)
        self.dying = dying - moved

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
        if operation.type not in ("nonzero", "undefined", "host"):  # These find out as they run.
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
