"""What one trace knows about the NumPy or CuPy code in it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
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
from ..core.tracer import Heuristics, Tracer
from ..runtime.trace import Trace
from .changes import Change

_CHEAP = 20_000  # Elements that may be computed while tracing, merely to keep a condition or a size in Python.
_COST_OF_AN_OP = 100


NAME = "numpy"
# A function is taken to be NumPy's until another front turns up in it. Then NumPy runs as it is, on constants.
TRACE_ARRAYS = Speculation("the function is NumPy code", is_remembered=False)
# Once this fails, both fronts are live.
CONSTANT_ARRAYS = Speculation("code on tensors uses no array that may differ between calls, and draws nothing")
# The last resort is to guard the elements of every array.
MIX_FRONTS = Speculation("arrays can be traced beside tensors", is_remembered=False)


class Arrays(Front[Any]):
    """The half of NumPy's front that its functions consult."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._trace, allows = trace, trace.policy.allows
        self.is_mixed = allows(MIX_FRONTS) and not allows(CONSTANT_ARRAYS)  # Whether it stays live beside tensors.
        self._has_variables = False
        self.is_traced = self.is_mixed or allows(TRACE_ARRAYS)
        self._has_company = False  # Whether another front is in use.
        self.library: str | None = None  # "numpy" or "cupy", once there is an array.
        self.device: Place | None = None  # That of CuPy's arrays.
        self.memories: dict[int, Any] = {}  # By the identity of its box, the `stores.Memory` of an outside array.
        self.followed_views: set[str] = set()  # The slots of arrays that are no inputs, since their bases are.
        self.constant_arrays: set[int] = set()  # Those reached by a route that has no room for a stand-in.
        self.lent_bits: dict[Value | int, Sequence[Value]] = {}  # See draws.py.
        self.drawn_counts: dict[Var, tuple[list[Value], ConversionError]] = {}  # With their tracked parameters.
        self.sparse_examples: dict[int, tuple[object, Any]] = {}  # By identity, a matrix and a real one like it.
        self.tidied: dict[int, object] = {}  # The sparse matrices whose entries SciPy may have put in order.
        self.keeps_sparse_zeros = False  # See library/sparse.py.
        self._constants: dict[Value, tuple[Operation, int]] = {}  # What depends on no input, with its cost.
        self._computed: dict[Value, Array] = {}

    def meet(self, used: Front[Any]) -> None:
        self._has_company |= used is not self
        self._settle()

    def meet_variable(self) -> None:
        """The function uses something of NumPy's that may differ between calls, such as an array from outside."""
        self._has_variables = True
        self._settle()

    def _settle(self) -> None:
        """Beside another front, stay live, give way, or start again."""
        if not self._has_company:
            return
        if self.is_mixed:
            self._trace.heuristics = Heuristics()
            if self.library == "cupy":
                raise ConversionError("This function has both CuPy arrays and tensors.", fix="Pass tensors only.")
        elif self._has_variables and self._trace.policy.allows(MIX_FRONTS):
            raise Retrace(CONSTANT_ARRAYS)
        elif self.is_traced:
            if self.is_used:
                raise Retrace(TRACE_ARRAYS)
            self.is_traced = False

    def claim(self) -> Speculation | None:
        return MIX_FRONTS if self.is_mixed else TRACE_ARRAYS if self.is_used else None

    def store(self, box: Any, change: Callable[[], Change]) -> None:
        """The box has been written to. If its elements are the caller's, so must those be."""
        raise NotImplementedError

    def use_library(self, library: str) -> None:
        if self.library not in (None, library):
            raise ConversionError(
                "This function has both NumPy and CuPy arrays.",
                why="A compiled program runs on one device.",
                fix="Move them to one device before the call.",
            )
        self.library = library
        self._settle()

    def place(self) -> Place | None:
        if self.library != "cupy":
            return places.CPU if self.is_used and not self._has_company else None
        return self.device or places.as_place(sys.modules["cupy"].cuda.Device().id)

    def note(self, operation: Operation) -> None:
        if (
            not self.is_traced
            or operation.executed_blocks
            or operation.op.volatile
            or operation.op in (ops.watch, ops.undefined)
        ):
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
