"""What one trace knows about the NumPy or CuPy code in it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dy2static.executor import places
from dy2static.executor.places import Place
from dy2static.ir import dims, ops, types
from dy2static.ir.dispatch import Value, apply, default_handler, grad_enabled, handler, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Operation
from dy2static.ir.types import Array

from ..autograd.values import EagerValue, quietly

_CHEAP = 20_000  # Elements that may be computed while tracing, merely to keep a condition or a size in Python.
_COST_OF_AN_OP = 100


class Arrays:
    """`link(new, candidates)` says that a new box may share its elements with any of the candidates."""

    def __init__(self, is_traced: bool, link: Callable[[Any, Iterable[Any]], None]) -> None:
        self.is_traced = is_traced  # Unless they are traced, arrays are constants.
        self.link = link
        self.is_used = False
        self.calls_library = False  # Operators and methods alone could be those of tensors.
        self.library: str | None = None  # "numpy" or "cupy", once there is an array.
        self.place: Place | None = None  # That of CuPy's arrays.
        self._constants: dict[Value, tuple[Operation, int]] = {}  # What depends on no input, with its cost.
        self._computed: dict[Value, Array] = {}

    def use(self, library: str) -> None:
        if self.library not in (None, library):
            raise ConversionError(
                "This function has both NumPy and CuPy arrays.",
                why="A compiled program runs on one device.",
                fix="Move them to one device before the call.",
            )
        self.library = library

    def program_place(self) -> Place | None:
        if self.library != "cupy":
            return places.CPU if self.is_used else None
        return self.place or places.as_place(sys.modules["cupy"].cuda.Device().id)

    def note(self, operation: Operation) -> None:
        if operation.executed_blocks or operation.op in (ops.host, ops.watch, ops.undefined):
            return
        if all(var in self._constants for var in operation.inputs):
            cost = _COST_OF_AN_OP + max((self._constants[var][1] for var in operation.inputs), default=0)
            for var in operation.results:
                if isinstance(var.type, types.TensorType):
                    self._constants[var] = operation, cost + dims.static_size(var.shape)

    def known(self, value: Value, at_any_cost: bool = False) -> Array | None:
        """The elements, if they depend on no input. The caller must not write to them."""
        if value not in self._constants or not (at_any_cost or self._constants[value][1] <= _CHEAP):
            return None
        pending = [value]
        while pending:
            operation = self._constants[pending[-1]][0]
            if pending[-1] in self._computed:
                pending.pop()
            elif missing := [var for var in operation.inputs if var not in self._computed]:
                pending += missing
            else:
                results = _evaluated(operation, [self._computed[var] for var in operation.inputs])
                self._computed.update(zip(operation.results, results, strict=True))
        return self._computed[value]


def _evaluated(operation: Operation, arrays: list[Array]) -> list[Array]:
    op, attributes = operation.op, operation.attributes
    if op.kernel is not None and op.rule is None:
        return [np.asarray(quietly(op.kernel, np, *arrays, **attributes))]
    with setting(handler, default_handler), setting(grad_enabled, False):
        results: Any = apply(op, *map(EagerValue, arrays), **attributes)
    return [np.asarray(result.array) for result in results]


def arrays() -> Arrays:
    state: Arrays | None = getattr(handler.get(), "arrays", None)
    if state is None:
        raise RuntimeError("this array was made while a function was being converted, and has no data")
    return state
