"""Running a fusion group as one kernel."""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping
from typing import NamedTuple

from dy2static.ir import dims
from dy2static.ir.dims import Symbol
from dy2static.ir.errors import locate
from dy2static.ir.program import Operation, Var
from dy2static.ir.types import Array

from ..plan.fusion import Kind, data_operands
from ..plan.kernel import KernelPlan, Step
from ..plan.sizes import size_error, size_rule
from ..plan.strides import StridePlan
from .device import Gpu, is_on_host
from .kernel_text import KernelText, spans_columns
from .launch import Argument, Kernel, compiled, team_for

_BUSY_THREADS = 1 << 16  # About what keeps a GPU busy.
_REMEMBERED_SIZES = 64


class _Output(NamedTuple):
    """The kernel writes an array of `written`. Reducing `axes` of that, if any, gives the elements of `shape`."""

    step: Step
    var: Var
    shape: tuple[int, ...]
    written: tuple[int, ...]
    axes: tuple[int, ...]


class Launch(NamedTuple):
    """All that follows from the sizes."""

    kernel: Kernel
    threads: int
    arguments: list[Var | int]
    outputs: list[_Output]

    def __call__(self, values: Mapping[Var | Symbol, Array]) -> list[Array]:
        cupy = self.kernel.gpu.cupy
        written = {output.var: cupy.empty(output.written, output.var.dtype) for output in self.outputs}
        arguments: list[Argument] = []
        for each in self.arguments:
            if type(each) is not Var:
                arguments.append(each)
            elif each in written:
                arguments.append(written[each])
            elif each.shape:
                arguments.append(values[each])
            else:
                scalar = values[each]
                arguments += (None, scalar[()]) if is_on_host(scalar) else (scalar, each.dtype.type(0))
        self.kernel(self.threads, *arguments)
        results = []
        for step, var, shape, _, axes in self.outputs:
            array = written[var]
            if axes:
                assert step.operation.op.kernel is not None
                array = step.operation.op.kernel(cupy, array, axes=axes, keepdim=False)
                array = (array if array.flags.c_contiguous else array.copy()).reshape(shape)
            results.append(array)
        return results


class Group:
    """`sizes` are the scalars that the host must know before a launch, and `symbols` the unknown dimensions."""

    def __init__(self, operation: Operation, strides: StridePlan) -> None:
        self.operation, self.plan = operation, KernelPlan(operation, strides)
        self.members = operation.blocks[0].ops
        self.sizes = {var: dims.fresh() for each in self.members for var in each.inputs[len(data_operands(each)) :]}
        extents = (dim for var in operation.reads() for dim in (*var.shape, *strides.of(var)))
        self.symbols = list(dict.fromkeys(leaf for dim in extents for leaf in dims.leaves(dim)))
        self.has_scalars = any(not each.result.shape for each in self.members) and self.plan.length == 1
        self._launches: dict[tuple[Gpu | int, ...], Launch | None] = {}

    def launch_for(self, gpu: Gpu, values: Mapping[Var | Symbol, Array]) -> Launch | None:
        """None if there are no elements, which no kernel is made for."""
        key = (gpu, *[values[symbol] for symbol in self.symbols], *[int(values[var]) for var in self.sizes])
        try:
            return self._launches[key]
        except KeyError:
            if len(self._launches) >= _REMEMBERED_SIZES:
                self._launches = {}
            return self._launches.setdefault(key, self._prepare(gpu, self._known_sizes(values)))

    def _known_sizes(self, values: Mapping[Var | Symbol, Array]) -> dict[Symbol, int]:
        known: dict[Symbol, int] = {symbol: values[symbol] for symbol in self.symbols}
        known.update((symbol, int(values[var])) for var, symbol in self.sizes.items())
        for member in self.members:
            rule = size_rule(member, lambda var: self.sizes.get(var) or dims.fresh())
            if any(dims.evaluate(a, known) != dims.evaluate(b, known) for a, b in rule.requirements):
                facts = [dims.evaluate(dim, collections.defaultdict(int, known)) for dim in rule.facts]
                raise locate(size_error(member, facts), member.type, member.location)
            for dim, size in zip(member.result.shape, rule.results[0].shape, strict=True):
                if isinstance(dim, Symbol):
                    known[dim] = dims.evaluate(size, known)
        return known

    def _prepare(self, gpu: Gpu, known: dict[Symbol, int]) -> Launch | None:
        plan = self.plan
        row_shape, n = tuple(dims.evaluate(dim, known) for dim in plan.row_shape), dims.evaluate(plan.length, known)
        rows, reductions = math.prod(row_shape), [step for step in plan.steps if step.reduces]
        if not rows * n:
            return None
        tiling = _tile(reductions, row_shape, n) if reductions else None
        text = KernelText(plan, tiling and tiling.team, is_huge=rows * n >= 2**31)
        arguments = [each if isinstance(each, Var) else known[each] for each in text.arguments]
        outputs = {step.store.var: _output(step, known, row_shape, n, tiling) for step in plan.steps if step.store}
        threads, tiles = (tiling.units * tiling.team, tiling[1:]) if tiling else (rows * n, ())
        kernel = compiled(gpu, text.source(), True)
        return Launch(kernel, threads, [*arguments, *tiles], [outputs[var] for var in self.operation.results])


class _Tiling(NamedTuple):
    """See `KernelText`."""

    team: int
    units: int
    segments: int
    span: int
    chunks: int
    chunk_rows: int


def _tile(reductions: list[Step], row_shape: tuple[int, ...], n: int) -> _Tiling:
    team = team_for(n)
    columns = [step.store for step in reductions if step.store and spans_columns(step)]
    whole_rows = any(step.kind is Kind.ROW for step in reductions)
    span = n if whole_rows else team if len(columns) == len(reductions) else 16 * team
    segments, last, chunk_rows = -(-n // span), row_shape[-1] if row_shape else 1, 1
    if columns and row_shape and all(store.outer[-1] == 0 for store in columns):
        chunk_rows = max(math.prod(row_shape) * segments * team // _BUSY_THREADS, 8 if whole_rows else 32)
    chunks = -(-last // chunk_rows)
    return _Tiling(team, math.prod(row_shape[:-1]) * chunks * segments, segments, span, chunks, chunk_rows)


def _output(
    step: Step, known: dict[Symbol, int], row_shape: tuple[int, ...], n: int, tiling: _Tiling | None
) -> _Output:
    assert step.store is not None
    shape = tuple(dims.evaluate(dim, known) for dim in step.store.var.shape)
    if step.kind is Kind.TOTAL and tiling:
        axes = [axis for axis, stride in enumerate(step.store.outer) if stride == 0]
        if spans_columns(step):
            written = (*row_shape[:-1], tiling.chunks, n)
        else:
            written, axes = (*row_shape, tiling.segments), [*axes, len(row_shape)]
        if math.prod(written) > math.prod(shape):
            return _Output(step, step.store.var, shape, written, tuple(axes))
    return _Output(step, step.store.var, shape, shape, ())
