"""NumPy and CuPy, as a front of the tracer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeGuard

import numpy as np

from dy2static.ir import dims, ops
from dy2static.ir.dispatch import Value, apply
from dy2static.ir.types import DType, dtype_kind

from ..core.eager import cuts
from ..core.eager.placement import overlap
from ..core.front import Outputs, Recipe, Viewer
from ..core.number import KINDS
from ..core.tracer import Heuristics
from ..runtime.control import branches
from ..runtime.trace import Trace, current
from . import calls, creation, distributions, draws, inputs, methods, prelude, stores
from . import outputs as results
from .beside_tensors import guard_against_tensors
from .box import NDArray
from .changes import Change
from .dtypes import STORAGE
from .library.held import Held
from .library.sparse_storage import SparseMatrix, check_attribute
from .operands import constant
from .state import NAME, Arrays


class NumPyFront(Arrays, name=NAME):
    """A real array cannot hold a variable, so a box stands in for each, in the user's own variables and objects."""

    types = (NDArray, draws.Stream, Held, SparseMatrix)
    converted_modules = (prelude.__name__,)
    heuristics = Heuristics(early_roll_limit=8, op_limit=60_000, is_elementwise=True)
    reruns_on_error = stores_at_once = True

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.overlaps = not trace.policy.allows(inputs.DISJOINT_ARRAYS)
        self._watched: list[list[int]] = []  # For each host call, the places of the arrays that it may not change.

    def _is_traced_scalar(self, value: object) -> TypeGuard[np.generic]:
        return self.is_traced and isinstance(value, np.generic) and value.dtype in STORAGE

    def watch(self, value: Any, expression: str, path: str, is_replaceable: bool) -> Any:
        guards = current().guards
        is_scalar = isinstance(value, np.generic) and value.dtype in STORAGE
        if self.is_mixed and isinstance(value, np.ndarray) and value.dtype not in STORAGE:
            is_replaceable = False  # Such as one of strings, which must not cost the others their place as inputs.
        if is_replaceable and (isinstance(value, np.ndarray) or (is_scalar and guards.promotes(value, path))):
            self.meet_variable()
            if is_scalar and self.is_traced:
                return inputs.promoted_scalar(guards, value, expression)
        if not inputs.library_of(value):
            return NotImplemented
        is_input = self.is_traced or path.partition("[")[0] in guards.policy.differentiated
        return inputs.watch_array(guards, value, expression, path, is_replaceable and is_input)

    def is_replaced(self, value: object) -> bool:
        if isinstance(value, np.ndarray):
            self.meet_variable()
        return self.is_traced and (bool(inputs.library_of(value)) or (self.is_used and isinstance(value, float)))

    def adopt(self, value: object) -> Any:
        return calls.adopted(value) if self.is_traced else value

    def lift(self, value: object) -> Any:
        return constant(value) if self._is_traced_scalar(value) else value

    def receive(self, kind: type, value: Value) -> NDArray | None:
        if kind is not np.ndarray:
            return None
        self.meet_variable()
        self.use_library("numpy")
        return NDArray._of(value) if self.is_traced else None

    def overload(self, callee: object) -> Callable[..., Any] | None:
        if draws.is_random(callee) or distributions.is_sampler(callee) or callee is np.printoptions:
            self.meet_variable()
        return calls.overload_of(callee) if self.is_traced and callable(callee) else None

    def subscript(self, owner: object) -> Callable[[Any], Any] | None:
        is_trick = self.is_traced and type(owner).__module__ == type(np.r_).__module__
        return functools.partial(calls.index_trick, owner) if is_trick else None

    def get_attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, SparseMatrix):
            check_attribute(owner, name)
            return NotImplemented
        if isinstance(owner, Held):
            return owner.attribute(name)
        return methods.attribute(owner, name) if isinstance(owner, NDArray) else draws.method_of(owner, name)

    def set_attribute(self, box: NDArray, name: str, value: object) -> bool:
        if not any(hasattr(kind, name) or kind is np.memmap for kind in box._classes()):  # It has no `__dict__`.
            raise AttributeError(f"'numpy.{box._stands_for.__name__}' object has no attribute '{name}'")
        methods.set_attribute(box, name, value)
        return True

    def index(self, key: object) -> Any:
        """An index that is None on some path is one that is yet to be found, and not a new axis."""
        if type(key) is tuple:
            return tuple(map(self.index, key))
        return branches.without(key, None, TypeError, "an index is None on this path, and a position on others")

    def promoted(self, operands: Sequence[Any], numbers: Sequence[DType]) -> DType | None:
        if not all(isinstance(each, (NDArray, np.generic)) for each in operands):
            return None
        return np.result_type(*[each.dtype for each in operands], *[KINDS[dtype]() for dtype in numbers])

    def copy(self, box: NDArray) -> NDArray:
        return creation.astype(box, box.dtype)

    def recipe(self, box: NDArray, outputs: Outputs) -> Recipe:
        return results.recipe(outputs, box)

    def viewer(self, box: NDArray) -> Viewer:
        return results.ArrayViewer.of(box)

    def read(self, box: NDArray, value: Value) -> Value:
        trace = self._trace
        memory: stores.Memory | None = self.memories.get(id(box))
        if memory is None:
            return value
        is_flag = trace.locations_polled is not None and trace.loop_depth > 0 and dims.static_size(value.shape) == 1
        return memory.read(value, is_flag or trace.calls_out.has_begun or (self.overlaps and trace.store_count > 0))

    def store(self, box: NDArray, change: Callable[[], Change]) -> None:
        trace, storage = self._trace, box._storage()
        if (memory := self.memories.get(id(storage))) is None:
            return
        elements = trace.guards.box_values.get(id(storage), storage._value)
        trace.act(is_silent=True)
        if self.overlaps:
            stores.refuse_lost_gradient(elements, "shares memory with another")
            apply(ops.fence)
            self._note_change_of_all()
        with trace.unchecked():
            memory.write(box, change(), elements)
        trace.store_count += 1

    def _note_change_of_all(self, is_watching: bool = False) -> None:
        """With `is_watching`, a change to an array that holds a gradient raises as it happens."""
        for box in self._trace.guards.stand_ins.values():
            if id(box) in self.memories and not (is_watching and self.memories[id(box)].holds_gradient):
                self._trace.aliases.note_write(box)

    def call_out(self) -> Callable[[Sequence[Any]], Callable[[], None]] | None:
        self._note_change_of_all(is_watching=True)
        tracked = [memory for memory in self.memories.values() if memory.holds_gradient]
        if not (tracked or self._trace.calls_out.fed):
            return None
        self._watched.append(positions := [self._trace.expose(memory.slot.value) for memory in tracked])
        return stores.watching(positions)

    def _watch_what_is_fed(self) -> None:
        """The program would read, as a constant, whatever a host call had made of a differentiated value."""
        loaded = [each.slot.value for each in self._outside_arrays() if each.is_loaded]
        for reached, is_changed in self._trace.calls_out.fed:
            memory = self.memories.get(id(reached._storage())) if isinstance(reached, NDArray) else None
            real: Any = memory.slot.value if memory else reached
            for array in loaded:
                if type(real) is not type(array) or dtype_kind(array.dtype) not in "fc" or not overlap(real, array):
                    continue
                if is_changed:
                    raise cuts.refusal("an array that `host_call` writes to", "Return the values from a custom op.")
                for positions in self._watched:
                    positions.append(self._trace.expose(array))

    def conclude(self, written: Sequence[NDArray], outputs: Outputs) -> None:
        self._watch_what_is_fed()
        guards, memories = self._trace.guards, self._outside_arrays()
        written = [*written, *(guards.stand_ins[id(each.slot.value)] for each in memories if each.is_written)]
        if written:
            with guards.failing_because("writes to an array that differs in being read-only or in overlapping another"):
                inputs.guard_writes(guards, written)
                guard_against_tensors(guards, written)
        with guards.failing_because("is called under another `np.errstate`"):
            inputs.guard_error_state(guards)

    def finish(self) -> None:
        may_all_change = self._trace.calls_out.has_begun or self.overlaps
        for memory in self._outside_arrays():
            if may_all_change or memory.is_written or memory.is_loaded:
                memory.lend(self._trace)

    def let_go(self) -> None:
        self.memories.clear()

    def _outside_arrays(self) -> Iterable[stores.Memory]:
        return {id(each): each for each in self.memories.values()}.values()
