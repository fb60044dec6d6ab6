"""What one trace knows about the NumPy or CuPy code in it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.executor import places
from dy2static.executor.places import Place
from dy2static.ir import dims, ops, types
from dy2static.ir.dispatch import Value, apply, default_handler, grad_enabled, handler, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Operation, Var
from dy2static.ir.types import Array

from ..core.eager.values import EagerValue, quietly
from ..core.front import Front
from ..core.speculation import Retrace, Speculation
from ..core.tracer import Tracer
from ..runtime.trace import Trace

_CHEAP = 20_000  # Elements that may be computed while tracing, merely to keep a condition or a size in Python.
_COST_OF_AN_OP = 100


NAME = "numpy"
# To code on tensors they are constants. A function is taken to be NumPy's until another front turns up in it.
TRACE_ARRAYS = Speculation("the function is NumPy code", is_remembered=False)


class Arrays(Front[Any]):
    """The half of NumPy's front that its functions consult."""

    claim = TRACE_ARRAYS

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.is_traced = trace.policy.allows(TRACE_ARRAYS)
        self.calls_library = False  # Operators and methods alone could be those of tensors.
        self.library: str | None = None  # "numpy" or "cupy", once there is an array.
        self.device: Place | None = None  # That of CuPy's arrays.
        self.followed_views: set[str] = set()  # The slots of arrays that are no inputs, since their bases are.
        self.constant_arrays: set[int] = set()  # Those reached by a route that has no room for a stand-in.
        self.lent_bits: dict[Value | int, Sequence[Value]] = {}  # See draws.py.
        self.drawn_counts: dict[Var, tuple[list[Value], ConversionError]] = {}  # With their tracked parameters.
        self._constants: dict[Value, tuple[Operation, int]] = {}  # What depends on no input, with its cost.
        self._computed: dict[Value, Array] = {}

    def meet(self, used: Front[Any]) -> None:
        if used is not self and self.is_traced:
            if self.is_used:
                raise Retrace(TRACE_ARRAYS)
            self.is_traced = False

    def use_library(self, library: str) -> None:
        if self.library not in (None, library):
            raise ConversionError(
                "This function has both NumPy and CuPy arrays.",
                why="A compiled program runs on one device.",
                fix="Move them to one device before the call.",
            )
        self.library = library

    def place(self) -> Place | None:
        if self.library != "cupy":
            return places.CPU if self.is_used else None
        return self.device or places.as_place(sys.modules["cupy"].cuda.Device().id)

    def note(self, operation: Operation) -> None:
        if not self.is_traced or operation.executed_blocks or operation.op in (ops.host, ops.watch, ops.undefined):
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
    state = found.fronts.get(NAME) if isinstance(found := handler.get(), Tracer) else None
    if not isinstance(state, Arrays):
        raise RuntimeError("this array was made while a function was being converted, and has no data")
    return state
