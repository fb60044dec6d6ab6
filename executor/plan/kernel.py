"""A fusion group as a schedule of loads, expressions and stores, whatever loop a device puts around it."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dy2static.ir import dims, ops
from dy2static.ir.dims import Dim, Shape
from dy2static.ir.ops.sizes import Pattern
from dy2static.ir.program import Operation, Var
from dy2static.ir.types import BOOL, FLOAT32, FLOAT64, INT64, WIDENED, DType, c_name, dtype_kind

from .fusion import Kind, data_operands, iteration_shape, merges_with_next, reduced_axes, strides_along, tables
from .strides import StridePlan, Strides, dense_strides, without_units


def literal(value: float, dtype: DType) -> str:
    if dtype_kind(dtype) != "f":
        number = int(bool(value) if dtype == BOOL else value)
        return "INT64_MIN" if number == -(2**63) else f"({number}{'LL' * (dtype == INT64)})"
    if dtype in WIDENED:
        return f"{c_name(dtype)}_from_f64({literal(value, FLOAT64)})"
    if math.isfinite(value):
        return f"(({c_name(dtype)}){float(value).hex()})"
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "(-INFINITY)"


def expression(operation: Operation, operands: list[str]) -> str:
    """An elementwise op on the named scalars, as C and CUDA spell it."""
    if not isinstance(operation.op, ops.Elementwise):
        return operands[0]
    return op_expression(operation.op, operands, data_operands(operation)[-1].dtype, operation.result.dtype)


def op_expression(op: ops.Elementwise, operands: list[str], source: DType, target: DType) -> str:
    text = op.c_expr.format(*operands, t=c_name(source))
    if op is ops.convert and source != target:
        if source in WIDENED:
            text, source = f"{c_name(WIDENED[source])}_from_{c_name(source)}({text})", WIDENED[source]
        if target in WIDENED:
            return f"{c_name(target)}_from_{c_name(source if source in (FLOAT32, INT64) else FLOAT64)}({text})"
    if target == BOOL and op in (ops.convert, ops.add):
        return f"({text}) != 0"
    if op is ops.convert and dtype_kind(source) == "f" and dtype_kind(target) != "f":
        text = f"truncate_{c_name(source)}({text})" if target == INT64 else f"truncate_short_{c_name(source)}({text})"
    return text if target == BOOL else f"({c_name(target)})({text})"


@dataclass(frozen=True)
class Access:
    """A tensor as the kernel walks it: one stride per row axis, and one for the inner loop."""

    var: Var
    outer: Strides
    inner: Dim


class Window(NamedTuple):
    """A part of a tensor, to which a kernel writes one of its results."""

    result: int
    tensor: int  # Among the kernel's inputs. The unknown starts follow it.
    starts: Pattern
    strides: Strides  # Along the axes of the domain.
    accumulates: bool
    is_outside: bool


@dataclass(eq=False)
class Step:
    operation: Operation
    kind: Kind
    operands: list[Step | Access]
    store: Access | None = None
    accumulates: bool = False  # It adds to what is stored there.
    # Each phase is one inner loop. A value per row is ready before its phase; a reduction runs in its own.
    phase: int = 0
    readers: list[Step] = field(default_factory=list)

    @property
    def reduces(self) -> bool:
        return isinstance(self.operation.op, ops.Reduction)

    @property
    def in_loop(self) -> bool:
        return self.kind is Kind.ELEMENT or self.reduces

    @property
    def cost(self) -> int:
        return int(getattr(self.operation.op, "cost", 1))

    @property
    def dtype(self) -> DType:
        return self.operation.result.dtype


class KernelPlan:
    def __init__(self, group: Operation, stride_plan: StridePlan) -> None:
        body, self._split = group.blocks[0], group.attributes["split"]
        self._domain = without_units(iteration_shape(body.ops[0]))
        kinds = [Kind[name.upper()] for name in group.attributes["kinds"]]
        outputs = dict(zip(body.yields, group.results, strict=True))
        produced = body.producers()
        loads = {
            (operation, var): self._padded(strides_along(iteration_shape(operation), var, stride_plan.of(var)))
            for operation in body.ops
            for var in data_operands(operation)
            if var not in produced
        }
        stores = {
            op: self._store_strides(op, kind) for op, kind in zip(body.ops, kinds, strict=True) if op.result in outputs
        }
        windows = {produced[body.yields[each.result]]: each for each in group.attributes.get("windows", ())}
        stores |= {operation: window.strides for operation, window in windows.items()}
        # Neighbouring row axes that every tensor walks as one are merged.
        walks = [*loads.values(), *stores.values()]
        self._row_ends = [
            axis
            for axis in range(self._split)
            if axis == self._split - 1 or not all(merges_with_next(self._domain, strides, axis) for strides in walks)
        ]
        starts = [0, *(end + 1 for end in self._row_ends)]
        self.row_shape: Shape = tuple(
            dims.product(self._domain[start : end + 1]) for start, end in zip(starts, self._row_ends, strict=False)
        )
        self.length = dims.product(self._domain[self._split :])

        steps: dict[Var, Step] = {}
        for operation, kind in zip(body.ops, kinds, strict=True):
            operands = [steps.get(var) or self._access(var, loads[operation, var]) for var in data_operands(operation)]
            store = self._access(outputs[operation.result], stores[operation]) if operation in stores else None
            accumulates = operation in windows and windows[operation].accumulates
            steps[operation.result] = Step(operation, kind, operands, store, accumulates)
        self.steps = list(steps.values())
        self._assign_phases()
        self.cost = sum(step.cost for step in self.steps if step.in_loop) + 2 * len(walks)

    def limit_loops(self, most_cost: int) -> None:
        """Cut each phase into loops of about that cost, so that a processor can overlap their iterations."""
        number, numbers = -1, dict[Step, int]()
        for phase in range(max(step.phase for step in self.steps) + 1):
            first, cost = (number := number + 1), 0
            for step in (each for each in self.steps if each.phase == phase):
                if step.in_loop and step.cost > 1 and cost + step.cost > most_cost and cost > step.cost // 2:
                    number, cost = number + 1, 0
                numbers[step] = number if step.in_loop else first
                cost += step.cost * step.in_loop
        for step, phase in numbers.items():
            step.phase = phase

    def overwritable(self, dying: Collection[Var], only: Var | None = None) -> dict[Var, Var]:
        """For some outputs, a dying input whose every element is last read before the output's own is written."""
        reads: dict[Var, list[tuple[Access, int, int]]] = {}
        free = set(dying).difference(var for step in self.steps for var in tables(step.operation))
        for position, step in enumerate(self.steps):
            for each in step.operands:
                if isinstance(each, Access) and each.var in free and each.var.shape:
                    reads.setdefault(each.var, []).append((each, step.phase, position))
        found: dict[Var, Var] = {}
        for position, step in enumerate(self.steps):
            if step.kind is not Kind.ELEMENT or (store := step.store) is None or only not in (None, store.var):
                continue
            for var, uses in reads.items():
                alike = var.dtype == step.dtype and all(access == replace(store, var=var) for access, _, _ in uses)
                # Within one phase an element is loaded once, for its first reader.
                last_phase = max(phase for _, phase, _ in uses)
                if alike and min(use[1:] for use in uses if use[1] == last_phase) <= (step.phase, position):
                    found[store.var] = var
                    del reads[var]
                    break
        return found

    def _padded(self, strides: Strides) -> Strides:
        return (*strides, *[0] * (len(self._domain) - len(strides)))

    def _store_strides(self, operation: Operation, kind: Kind) -> Strides:
        strides = dense_strides(without_units(operation.result.shape))
        if kind is not Kind.TOTAL:
            return self._padded(strides)
        remaining = iter(strides)
        return tuple(0 if reduced else next(remaining) for reduced in reduced_axes(operation))

    def _access(self, var: Var, strides: Strides) -> Access:
        inner = strides[-1] if len(strides) > self._split else 0
        return Access(var, tuple(strides[axis] for axis in self._row_ends), inner)

    def _assign_phases(self) -> None:
        for step in self.steps:
            for operand in step.operands:
                if isinstance(operand, Step):
                    step.phase = max(step.phase, operand.phase + operand.reduces)
                    operand.readers.append(step)
        # An element is computed when it is first needed, so that fewer wait in scratch memory.
        for step in reversed(self.steps):
            if step.kind is Kind.ELEMENT and step.readers:
                step.phase = min(reader.phase for reader in step.readers)
