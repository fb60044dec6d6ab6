"""The CPU's loop around a kernel: rows, each a few vectorised passes along the inner axis.

Names are numbered from zero in each kernel, so that equal kernels have equal text and are compiled once.
"""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir import dims, ops
from dy2static.ir.dims import Dim, Symbol
from dy2static.ir.program import Operation, Var
from dy2static.ir.types import BOOL, COMPLEX128, DType, c_name, dtype_kind

from ..c_text import Lines, size_text
from ..plan.fusion import Kind, tables
from ..plan.kernel import Access, KernelPlan, Step, expression, literal
from ..plan.strides import StridePlan, without_units

BLOCK = 1024  # A kernel of one long row is cut into pieces this long.
_LANES = 16
_CHEAP_LOOP = 8
_LOOP_COST = 28  # A longer chain of arithmetic leaves the processor waiting for its own results.
# A sum longer than this moves what its lanes hold into a float64 so often, before rounding errors build up.
_LONG_SUM, _FLUSH_EVERY = 1024, 256


def _register_type(dtype: DType) -> str:
    """Bools are held as wide as floats, or the compiler would narrow every vector to match them."""
    return "i32" if dtype == BOOL else c_name(dtype)


def _sums_floats(step: Step) -> bool:
    return step.operation.op is ops.reduce_sum and dtype_kind(step.dtype) == "f"


def _start(step: Step) -> str:
    assert isinstance(step.operation.op, ops.Reduction)
    return literal(step.operation.op.start(step.dtype), step.dtype)


def _is_zero_or_one(stride: Dim) -> bool:
    """As along an axis of unknown size that is broadcast, where it is nearly always 1."""
    number, symbols = dims.factors(stride)
    return number == 1 and bool(symbols) and all(each.operator == "min" and each.operands[1] == 1 for each in symbols)


def scheduled(group: Operation, strides: StridePlan) -> KernelPlan:
    plan = KernelPlan(group, strides)
    if dims.static_size([plan.length]) >= 4 * _LANES:
        plan.limit_loops(_LOOP_COST)
    return plan


class KernelText:
    """`arguments` lists what the launch passes: each total with its size, then tensors, scalars and sizes."""

    def __init__(self, plan: KernelPlan) -> None:
        self.plan, self.code = plan, Lines(1)
        self.totals = [step for step in plan.steps if step.kind is Kind.TOTAL and step.store]
        self.arguments: list[Var | Dim] = []
        for step in self.totals:
            assert step.store is not None
            self.arguments += [step.store.var, dims.product(step.store.var.shape)]
        self.positions: dict[Var | Dim, int] = {self.arguments[i]: i for i in range(0, len(self.arguments), 2)}
        self.names = {step: f"t{i}" for i, step in enumerate(plan.steps)}
        self.pointers: dict[Access, str] = {}
        self.likely_ones: dict[str, None] = {}  # Strides along the row.
        self.scratch: dict[Step, int] = {}
        self.scratch_rows = 0
        self.in_blocks = not plan.row_shape and not (isinstance(plan.length, int) and plan.length <= BLOCK)
        self.length: Dim = BLOCK if self.in_blocks else plan.length
        blocks = dims.floor_divide(dims.add(plan.length, BLOCK - 1), BLOCK) if self.in_blocks else None
        self.units = dims.product(plan.row_shape) if blocks is None else blocks
        self.known_length = self.length if isinstance(self.length, int) and not self.in_blocks else None
        to_one_element = [step for step in self.totals if step.store and not without_units(step.store.var.shape)]
        self.grand_totals = list(filter(_sums_floats, to_one_element))
        for step in self.grand_totals:
            self.code.add(f"f64 {self.names[step]}_total = 0;")
        with self.code.braces("for (i64 row = begin; row < end; row++)"):
            self._row()
        for step in self.grand_totals:
            assert step.store is not None
            self.code.add(f"*{self._argument(step.store.var)} = {self.names[step]}_total;")

    def definition(self, name: str) -> str:
        folds = ", ".join(f"d2s_{step.operation.type}_{c_name(step.dtype)}" for step in self.totals)
        sizes = ", ".join(str(step.dtype.itemsize) for step in self.totals)
        totals = f"(const Fold[]){{{folds}}}, (const int[]){{{sizes}}}" if folds else "NULL, NULL"
        header = Lines(1)
        for argument, i in self.positions.items():
            if not isinstance(argument, Var):
                header.add(f"const i64 a{i} = args[{i}].i64;")
            elif argument.shape or any(step.store and step.store.var is argument for step in self.plan.steps):
                header.add(f"{c_name(argument.dtype)} *const a{i} = args[{i}].pointer;")
            elif argument.dtype == COMPLEX128:
                header.add(f"const c128 a{i} = *(const c128 *)args[{i}].pointer;")
            else:
                header.add(f"const {_register_type(argument.dtype)} a{i} = args[{i}].{c_name(argument.dtype)};")
        body = self.code.text()
        if self.likely_ones:  # A loop with an unknown stride loads its vectors one element at a time.
            is_dense = " && ".join(f"{stride} == 1" for stride in self.likely_ones)
            versions = [f"{{\n    enum {{ IS_DENSE = {flag} }};\n{body}    }}" for flag in (1, 0)]
            body = f"    if ({is_dense}) {' else '.join(versions)}\n"
        return (
            f"static void {name}_rows(const Word *args, i64 begin, i64 end, char *scratch) {{\n"
            f"{header.text()}{body}}}\n"
            f"const Kernel {name} = {{{name}_rows, {len(self.arguments)}, {self.plan.cost}, {self.scratch_rows}, "
            f"{len(self.totals)}, {totals}}};\n"
        )

    def _argument(self, argument: Var | Symbol) -> str:
        if argument not in self.positions:
            self.positions[argument] = len(self.arguments)
            self.arguments.append(argument)
        return f"a{self.positions[argument]}"

    def _size(self, dim: Dim) -> str:
        return size_text(dim, self._argument)

    def _declare(self, dtype: DType, name: str, value: str) -> None:
        self.code.add(f"const {_register_type(dtype)} {name} = {value};")

    def _row(self) -> None:
        plan, code = self.plan, self.code
        length = self._size(plan.length)
        code.add(f"const i64 n = {f'smaller({BLOCK}, {length} - row * {BLOCK})' if self.in_blocks else length};")
        for axis, size in enumerate(plan.row_shape):
            index = f"row / {self._size(dims.product(plan.row_shape[axis + 1 :]))}"
            code.add(f"const i64 i{axis} = {index}{f' % {self._size(size)}' if axis else ''};")
        for step in plan.steps:
            for access in (*step.operands, step.store):
                if isinstance(access, Access) and (access.var.shape or access is step.store):
                    self._declare_pointer(access)
        for phase in range(max(step.phase for step in plan.steps) + 1):
            steps = [step for step in plan.steps if step.phase == phase]
            for step in steps:
                if not step.in_loop:
                    self._compute(step)
            if looped := [step for step in steps if step.in_loop]:
                self._phase(looped, phase)

    def _declare_pointer(self, access: Access) -> None:
        if access in self.pointers:
            return
        terms = [f"i{axis} * {self._size(stride)}" for axis, stride in enumerate(access.outer) if stride != 0]
        if self.in_blocks and access.inner != 0:
            terms.append(f"row * {BLOCK} * {self._size(access.inner)}")
        name = self.pointers[access] = f"p{len(self.pointers)}"
        self.code.add(f"{c_name(access.var.dtype)} *const {name} = {' + '.join([self._argument(access.var), *terms])};")

    def _element(self, access: Access) -> str:
        if access not in self.pointers:
            return self._argument(access.var)
        index = "0" if access.inner == 0 else "j" if access.inner == 1 else f"j * {self._size(access.inner)}"
        if _is_zero_or_one(access.inner):
            self.likely_ones[self._size(access.inner)] = None
            index = f"IS_DENSE ? j : {index}"
        return f"{self.pointers[access]}[{index}]"

    def _scratch_element(self, step: Step) -> str:
        return f"(({_register_type(step.dtype)} *)scratch_row(scratch, n, {self.scratch[step]}))[j]"

    def _phase(self, steps: Sequence[Step], phase: int) -> None:
        code = self.code
        for step in [each for each in self.scratch if all(reader.phase < phase for reader in each.readers)]:
            del self.scratch[step]
        for step in steps:
            is_lost = step.kind is Kind.ELEMENT and (not step.store or step.accumulates)
            if is_lost and any(reader.phase > phase for reader in step.readers):
                self.scratch[step] = min(set(range(len(self.scratch) + 1)) - set(self.scratch.values()))
                self.scratch_rows = max(self.scratch_rows, self.scratch[step] + 1)
        folded = [step for step in steps if step.reduces and (step.store is None or step.store.inner == 0)]
        # What does not move along the row is read once, so that the loop sees a plain scalar.
        fixed = {each: f"f{phase}_{i}" for i, each in enumerate(self._fixed_loads(steps))}
        for access, name in fixed.items():
            self._declare(access.var.dtype, name, self._element(access))
        if not folded:
            code.add("SIMD")
            with code.braces("for (i64 j = 0; j < n; j++)"):
                self._loop_body(steps, {}, fixed)
            return
        results = {step: f"{self.names[step]}_row" for step in folded}
        for step, name in results.items():
            code.add(f"{c_name(step.dtype)} {name} = {_start(step)};")
        # Lanes that are written one at a time and then read as a vector stall, which a cheap loop cannot hide.
        is_cheap = self.known_length is None and sum(step.cost for step in steps) <= _CHEAP_LOOP
        with code.braces("if (n >= LANES)" if is_cheap else ""):
            self._in_lanes(steps, results, fixed, takes_rest=not is_cheap)
        if is_cheap:
            with code.braces("for (i64 j = n - n % LANES; j < n; j++)"):
                self._loop_body(steps, results, fixed)
        for step, value in results.items():
            name = self.names[step]
            if step in self.grand_totals:
                code.add(f"{name}_total += {value};")
                continue
            self._declare(step.dtype, name, value)
            if step.store:
                target = self._element(step.store)
                code.add(f"{target} = {self._combined(step, target, name) if step.kind is Kind.TOTAL else name};")

    def _in_lanes(
        self, steps: Sequence[Step], results: dict[Step, str], fixed: dict[Access, str], takes_rest: bool
    ) -> None:
        code, lanes = self.code, {step: f"{self.names[step]}_lanes[lane]" for step in results}
        is_long = self.known_length is None or self.known_length > _LONG_SUM
        flushed = [step for step in results if is_long and _sums_floats(step)]
        for step in results:
            code.add(f"DECLARE_LANES({c_name(step.dtype)}, {self.names[step]}_lanes, {_start(step)});")
        for step in flushed:
            code.add(f"f64 {self.names[step]}_flushed = 0;")
        if self.known_length is None or self.known_length >= _LANES:
            with code.braces("for (i64 first = 0; first + LANES <= n; first += LANES)"):
                self._lane_loop("LANES", "first", steps, lanes, fixed)
                for step in flushed:
                    name, t = self.names[step], c_name(step.dtype)
                    code.add(f"if ((first + LANES) % {_FLUSH_EVERY} == 0) {name}_flushed += flush_{t}({name}_lanes);")
        if takes_rest and (self.known_length is None or self.known_length % _LANES):
            self._lane_loop("(int)(n % LANES)", "n - n % LANES", steps, lanes, fixed)
        for step, result in results.items():
            name, t = self.names[step], c_name(step.dtype)
            code.add(
                f"{result} = {step.operation.type}_lanes_{t}({name}_lanes){f' + {name}_flushed' * (step in flushed)};"
            )

    def _fixed_loads(self, steps: Sequence[Step]) -> list[Access]:
        loads = (each for step in steps for each in step.operands if isinstance(each, Access))
        return list(dict.fromkeys(each for each in loads if each.inner == 0 and each in self.pointers))

    def _lane_loop(
        self, count: str, first: str, steps: Sequence[Step], folded: dict[Step, str], fixed: dict[Access, str]
    ) -> None:
        self.code.add("SIMD")
        with self.code.braces(f"for (int lane = 0; lane < {count}; lane++)"):
            self.code.add(f"const i64 j = {first} + lane;")
            self._loop_body(steps, folded, fixed)

    def _loop_body(self, steps: Sequence[Step], folded: dict[Step, str], fixed: dict[Access, str]) -> None:
        """`folded` has the variable in which each reduction along the row gathers."""
        loaded = dict(fixed)
        read = dict.fromkeys(each for step in steps for each in step.operands if isinstance(each, Step))
        for step in (each for each in read if each.kind is Kind.ELEMENT and each.phase < steps[0].phase):
            kept = self._element(step.store) if step.store and not step.accumulates else self._scratch_element(step)
            self._declare(step.dtype, self.names[step], kept)
        for step in steps:
            for access in step.operands:
                if isinstance(access, Access) and access not in loaded and access in self.pointers:
                    loaded[access] = f"x{len(loaded)}"
                    self._declare(access.var.dtype, loaded[access], self._element(access))
            if not step.reduces:
                self._compute(step, loaded)
            else:
                target = self._element(step.store) if step.store and step not in folded else folded[step]
                self.code.add(f"{target} = {self._combined(step, target, self._operands(step, loaded)[0])};")

    def _operands(self, step: Step, loaded: dict[Access, str]) -> list[str]:
        return [
            self.names[each] if isinstance(each, Step) else loaded.get(each) or self._element(each)
            for each in step.operands
        ]

    def _compute(self, step: Step, loaded: dict[Access, str] | None = None) -> None:
        name, whole = self.names[step], map(self._argument, tables(step.operation))
        value = expression(step.operation, [*self._operands(step, loaded or {}), *whole])
        self._declare(step.dtype, name, value)
        if step.store:
            self.code.add(f"{self._element(step.store)} {'+=' if step.accumulates else '='} {name};")
        if step in self.scratch:
            self.code.add(f"{self._scratch_element(step)} = {name};")

    def _combined(self, step: Step, total: str, more: str) -> str:
        return f"{step.operation.type}_{c_name(step.dtype)}({total}, {more})"
