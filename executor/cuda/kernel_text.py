"""The GPU's loop around a kernel.

Without reductions, each thread takes single elements. With them, a *team* (a thread, a warp or a block) takes
a *segment* of each row in a *chunk* of rows. Totals across teams are left as partial results for a second,
small reduction, since atomic additions would come in a different order on every run.
"""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir import dims, ops
from dy2static.ir.dims import Dim, Symbol
from dy2static.ir.dispatch import Op
from dy2static.ir.program import Var
from dy2static.ir.types import DType, c_name

from ..c_text import Lines, size_text
from ..plan.fusion import Kind
from ..plan.kernel import Access, KernelPlan, Step, expression, literal, op_expression


def spans_columns(step: Step) -> bool:
    """Whether this total keeps the inner axis, and so adds one row to the next."""
    return step.kind is Kind.TOTAL and step.store is not None and step.store.inner != 0


def wrapping(op: Op, operands: list[str], dtype: DType) -> list[str]:
    """Unsigned operands, where integers must wrap around: NVRTC may assume that signed ones never do."""
    overflows = dtype.kind == "i" and op in (ops.add, ops.subtract, ops.multiply, ops.neg)
    return [f"(u64){operand}" for operand in operands] if overflows else operands


class KernelText:
    """The parameters are `arguments`, where a scalar that is read takes two: its address, or else null and its value.

    With a `team` there follow the number of units of work, the segments per row, their length, the chunks
    along the last row axis, and the rows in a chunk.
    """

    def __init__(self, plan: KernelPlan, team: int | None, is_huge: bool) -> None:
        self.plan, self.team, self.code = plan, team, Lines(1)
        self.position = "i64" if is_huge or team else "u32"  # Dividing in 32 bits is several times quicker.
        self.arguments: dict[Var | Symbol, str] = {}
        self.names = {step: f"t{i}" for i, step in enumerate(plan.steps)}
        self.written = {step.store.var for step in plan.steps if step.store}
        self.code.add(f"const {self.position} n = {self._size(plan.length)};")
        if team:
            self._by_teams()
        else:
            self._by_elements()

    def source(self) -> str:
        parameters, scalars = [], Lines(1)
        for argument, name in self.arguments.items():
            if isinstance(argument, Symbol):
                parameters.append(f"i64 {name}")
                continue
            t = c_name(argument.dtype)
            if argument.shape or argument in self.written:
                parameters.append(f"{'const ' * (argument not in self.written)}{t} *__restrict__ {name}")
            else:
                parameters.append(f"const {t} *{name}_or_null, {t} {name}_value")
                scalars.add(f"const {t} {name} = {name}_or_null ? *{name}_or_null : {name}_value;")
        if self.team:
            parameters.append("i64 units, i64 segments, i64 span, i64 chunks, i64 chunk_rows")
        return f'extern "C" __global__ void fused({", ".join(parameters)}) {{\n{scalars.text()}{self.code.text()}}}\n'

    def _argument(self, argument: Var | Symbol) -> str:
        return self.arguments.setdefault(argument, f"a{len(self.arguments)}")

    def _size(self, dim: Dim) -> str:
        return size_text(dim, self._argument)

    def _row_indices(self) -> None:
        shape, cast = self.plan.row_shape, f"({self.position})"
        for axis, size in enumerate(shape):
            index = f"row / {cast}{self._size(dims.product(shape[axis + 1 :]))}"
            self.code.add(f"const i64 i{axis} = {index}{f' % {cast}{self._size(size)}' if axis else ''};")

    def _element(self, access: Access) -> str:
        name = self._argument(access.var)
        if not access.var.shape and access.var not in self.written:
            return name
        indices = [*(f"i{axis}" for axis in range(len(access.outer))), "j"]
        strides = zip(indices, (*access.outer, access.inner), strict=True)
        return f"{name}[{' + '.join(f'{i} * {self._size(stride)}' for i, stride in strides if stride != 0) or 0}]"

    def _operands(self, step: Step) -> list[str]:
        return [self.names[each] if isinstance(each, Step) else self._loaded(each) for each in step.operands]

    def _loaded(self, access: Access) -> str:
        """In an array from outside, any byte but 0 is true."""
        return f"({self._element(access)} != 0)" if access.var.dtype.kind == "b" else self._element(access)

    def _compute(self, step: Step) -> None:
        value = expression(step.operation, wrapping(step.operation.op, self._operands(step), step.dtype))
        self.code.add(f"const {c_name(step.dtype)} {self.names[step]} = {value};")

    def _store(self, step: Step, condition: str = "") -> None:
        if step.store:
            self.code.add(f"{condition}{self._element(step.store)} = {self.names[step]};")

    def _by_elements(self) -> None:
        count = dims.product((*self.plan.row_shape, self.plan.length))
        with self.code.braces(f"FOR_EACH({self.position}, i, {self._size(count)})"):
            self.code.add(f"const {self.position} row = i / n;")
            self.code.add(f"const i64 j = {'i % n' if self.plan.row_shape else 'i'};")
            self._row_indices()
            for step in self.plan.steps:
                self._compute(step)
                self._store(step)

    def _by_teams(self) -> None:
        code, last = self.code, self._size(self.plan.row_shape[-1] if self.plan.row_shape else 1)
        code.add(f"const int lane = threadIdx.x % {self.team};")
        with code.braces(f"FOR_EACH_TEAM(i64, unit, units, {self.team})"):
            code.add("const i64 segment = unit % segments, chunk = unit / segments;")
            code.add("const i64 begin = segment * span, end = smaller(n, begin + span);")
            code.add(f"const i64 first = chunk / chunks * {last} + chunk % chunks * chunk_rows;")
            code.add(f"const i64 stop = smaller(first + chunk_rows, (chunk / chunks + 1) * {last});")
            with code.braces("for (i64 row = first; row < stop; row++)"):
                self._row_indices()
                for phase in range(max(step.phase for step in self.plan.steps) + 1):
                    self._phase([step for step in self.plan.steps if step.phase == phase])

    def _phase(self, steps: Sequence[Step]) -> None:
        code, looped = self.code, [step for step in steps if step.in_loop]
        for step in steps:
            if not step.in_loop:
                self._compute(step)
                self._store(step, "if (lane == 0) ")
        folded = [step for step in looped if step.reduces and not spans_columns(step)]
        for step in folded:
            assert isinstance(step.operation.op, ops.Reduction)
            start = literal(step.operation.op.start(step.dtype), step.dtype)
            code.add(f"{c_name(step.dtype)} {self.names[step]} = {start};")
        if looped:
            with code.braces(f"for (i64 j = begin + lane; j < end; j += {self.team})"):
                self._loop_body(looped)
        for step in folded:
            name, t = self.names[step], c_name(step.dtype)
            combine = f"[]({t} x, {t} y) -> {t} {{ return {self._combined(step, 'x', 'y')}; }}"
            code.add(f"{name} = across_team<{self.team}>({name}, {combine});")
            if step.kind is Kind.ROW:
                self._store(step, "if (lane == 0) ")
            elif step.store:
                code.add(f"if (lane == 0) {self._argument(step.store.var)}[row * segments + segment] = {name};")

    def _loop_body(self, steps: Sequence[Step]) -> None:
        """The elements of earlier phases are computed again, which on a GPU costs less than keeping them."""
        needed = set(steps)
        for step in reversed(self.plan.steps):
            if step in needed:
                needed.update(each for each in step.operands if isinstance(each, Step) and each.kind is Kind.ELEMENT)
        for step in (each for each in self.plan.steps if each in needed):
            name = self.names[step]
            if not step.reduces:
                self._compute(step)
                if step in steps:
                    self._store(step)
            elif step.store and spans_columns(step):
                (x,), partial = self._operands(step), f"{self._argument(step.store.var)}[chunk * n + j]"
                self.code.add(f"{partial} = row == first ? {x} : ({self._combined(step, partial, x)});")
            else:
                self.code.add(f"{name} = {self._combined(step, name, *self._operands(step))};")

    def _combined(self, step: Step, total: str, more: str) -> str:
        assert isinstance(step.operation.op, ops.Reduction)
        combine = step.operation.op.combine
        return op_expression(combine, wrapping(combine, [total, more], step.dtype), step.dtype, step.dtype)
