"""The GPU's loop around a fusion group.

Without reductions, each thread takes single elements. With them, a *team* (a thread, a warp or a block) takes
a *segment* of each row in a *chunk* of rows. Totals across teams are left as partial results for a second,
small reduction, since atomic additions would come in a different order on every run.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dy2static.ir import dims, ops
from dy2static.ir.dims import Dim, Symbol
from dy2static.ir.program import Operation, Var
from dy2static.ir.types import DType, c_name, compute_dtype

from ..c_text import size_text
from ..plan.fusion import Kind
from ..plan.kernel import Access, KernelPlan, Step, expression, literal, op_expression
from .plan import Ref, Scalar, Stage


def _wrapping(op: object, operands: list[str], dtype: DType) -> list[str]:
    """Unsigned operands, where integers must wrap around: NVRTC may assume that signed ones never do."""
    overflows = dtype.kind == "i" and op in (ops.add, ops.subtract, ops.multiply, ops.neg)
    return [f"(u64){operand}" for operand in operands] if overflows else operands


def computed(operation: Operation, operands: list[str]) -> str:
    return expression(operation, _wrapping(operation.op, operands, operation.result.dtype))


def converted(text: str, source: DType, target: DType) -> str:
    return text if source == target else op_expression(ops.convert, [text], source, target)


def combined(op: ops.Elementwise, x: str, y: str, dtype: DType) -> str:
    wide = compute_dtype(dtype)
    operands = _wrapping(op, [converted(each, dtype, wide) for each in (x, y)], wide)
    return converted(op_expression(op, operands, wide, wide), wide, dtype)


def combiner(op: ops.Reduction, dtype: DType) -> str:
    t = c_name(dtype)
    return f"[]({t} x, {t} y) -> {t} {{ return {combined(op.combine, 'x', 'y', dtype)}; }}"


class Tiling(NamedTuple):
    """The chunks of rows are interleaved along the last row axis, so that neighbouring teams read neighbouring rows."""

    team: int
    units: int
    segments: int
    span: int  # The length of a segment.
    chunks: int


def spans_columns(step: Step) -> bool:
    """Whether this total keeps the inner axis, and so adds one row to the next."""
    return step.kind is Kind.TOTAL and step.store is not None and step.store.inner != 0


class KernelText:
    """Writes the code of `stage`. `places` has each operand and result; a constant is given as its text."""

    def __init__(
        self,
        plan: KernelPlan,
        stage: Stage,
        places: Mapping[Var, Ref | Scalar | str],
        sizes: Mapping[Symbol, int],
        tiling: Tiling | None,
    ) -> None:
        self.plan, self.stage, self.code, self.places, self.sizes = plan, stage, stage.code, places, sizes
        self.names, self._symbols = {step: f"t{i}" for i, step in enumerate(plan.steps)}, dict[Symbol, str]()
        self.written = {step.store.var for step in plan.steps if step.store}
        is_small = dims.evaluate(dims.product((*plan.row_shape, plan.length)), sizes) < 2**31
        self.position = "u32" if is_small else "i64"
        self.code.add(f"const {self.position} n = {self._size(plan.length)};")
        if tiling:
            self._by_teams(tiling)
        else:
            self._by_elements()

    def _symbol(self, symbol: Symbol) -> str:
        if symbol not in self._symbols:
            self._symbols[symbol] = self.stage.number(self.sizes[symbol])
        return self._symbols[symbol]

    def _size(self, dim: Dim) -> str:
        return size_text(dim, self._symbol)

    def _pointer(self, var: Var) -> str:
        place = self.places[var]
        assert isinstance(place, Ref)
        return self.stage.pointer(place, var in self.written)

    def _row_indices(self) -> None:
        shape, cast = self.plan.row_shape, f"({self.position})"
        for axis, size in enumerate(shape):
            index = f"{cast}row / {cast}{self._size(dims.product(shape[axis + 1 :]))}"
            self.code.add(f"const i64 i{axis} = {index}{f' % {cast}{self._size(size)}' if axis else ''};")

    def _element(self, access: Access) -> str:
        if not isinstance(place := self.places[access.var], Ref):
            return self.stage.scalar(place) if isinstance(place, Scalar) else place
        indices = [*(f"i{axis}" for axis in range(len(access.outer))), "j"]
        strides = zip(indices, (*access.outer, access.inner), strict=True)
        position = " + ".join(f"{i} * {self._size(stride)}" for i, stride in strides if stride != 0) or 0
        return f"{self._pointer(access.var)}[{position}]"

    def _operands(self, step: Step) -> list[str]:
        return [self.names[each] if isinstance(each, Step) else self._loaded(each) for each in step.operands]

    def _loaded(self, access: Access) -> str:
        """In an array from outside, any byte but 0 is true."""
        return f"({self._element(access)} != 0)" if access.var.dtype.kind == "b" else self._element(access)

    def _compute(self, step: Step) -> None:
        self.code.add(
            f"const {c_name(step.dtype)} {self.names[step]} = {computed(step.operation, self._operands(step))};"
        )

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

    def _by_teams(self, tiling: Tiling) -> None:
        code, last = self.code, self._size(self.plan.row_shape[-1] if self.plan.row_shape else 1)
        units, segments, span, chunks = map(self.stage.number, tiling[1:])
        # A thread that has one column keeps its totals in registers.
        self.team, self.has_one_column = tiling.team, tiling.span <= tiling.team
        held = [step for step in self.plan.steps if spans_columns(step) and self.has_one_column]
        code.add(f"const int lane = threadIdx.x % {self.team};")
        code.add(f"const i64 segments = {segments}, span = {span}, chunks = {chunks};")
        with code.braces(f"FOR_EACH_TEAM(i64, unit, {units}, {self.team})"):
            code.add("const i64 segment = unit % segments, chunk = unit / segments;")
            code.add("const i64 begin = segment * span, end = smaller(n, begin + span);")
            code.add(
                f"const i64 first = chunk / chunks * {last} + chunk % chunks, stop = (chunk / chunks + 1) * {last};"
            )
            for step in held:
                code.add(f"{c_name(step.dtype)} {self.names[step]} = 0;")
            with code.braces("for (i64 row = first; row < stop; row += chunks)"):
                self._row_indices()
                for phase in range(max(step.phase for step in self.plan.steps) + 1):
                    self._phase([step for step in self.plan.steps if step.phase == phase])
            for step in held:
                assert step.store is not None
                target = f"{self._pointer(step.store.var)}[chunk * n + begin + lane]"
                code.add(f"if (begin + lane < end) {target} = {self.names[step]};")

    def _phase(self, steps: Sequence[Step]) -> None:
        code, looped = self.code, [step for step in steps if step.in_loop]
        for step in steps:
            if not step.in_loop:
                self._compute(step)
                self._store(step, "if (lane == 0) ")
        folded = [step for step in looped if step.reduces and not spans_columns(step)]
        for step in folded:
            code.add(f"{c_name(step.dtype)} {self.names[step]} = {literal(_op(step).start(step.dtype), step.dtype)};")
        if looped:
            with code.braces(f"for (i64 j = begin + lane; j < end; j += {self.team})"):
                self._loop_body(looped)
        for step in folded:
            name = self.names[step]
            code.add(f"{name} = across_team<{self.team}>({name}, {combiner(_op(step), step.dtype)});")
            if step.store:
                code.add(f"if (lane == 0) {self._pointer(step.store.var)}[row * segments + segment] = {name};")

    def _loop_body(self, steps: Sequence[Step]) -> None:
        """The elements of earlier phases are computed again, which on a GPU costs less than keeping them."""
        needed = set(steps)
        for step in reversed(self.plan.steps):
            if step in needed:
                needed.update(each for each in step.operands if isinstance(each, Step) and each.kind is Kind.ELEMENT)
        for step in (each for each in self.plan.steps if each in needed):
            total = self.names[step]
            if not step.reduces:
                self._compute(step)
                if step in steps:
                    self._store(step)
                continue
            (x,) = self._operands(step)
            if step.store and spans_columns(step) and not self.has_one_column:
                total = f"{self._pointer(step.store.var)}[chunk * n + j]"
            more = combined(_op(step).combine, total, x, step.dtype)
            self.code.add(f"{total} = row == first ? {x} : ({more});" if spans_columns(step) else f"{total} = {more};")


def _op(step: Step) -> ops.Reduction:
    assert isinstance(step.operation.op, ops.Reduction)
    return step.operation.op
