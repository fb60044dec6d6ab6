"""Building a program by hand: under `program_guard`, tensor functions append ops instead of computing."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dy2static import ir
from dy2static.ir import dims
from dy2static.ir.dispatch import Value, default_handler, handler, setting
from dy2static.ir.errors import user_error
from dy2static.ir.program import Var
from dy2static.ir.types import FLOAT64, TensorType

from ..autograd.traced.grad_slots import CLEARED_GRADIENTS
from ..core.box import Box, clock
from ..core.number import Number
from ..core.speculation import PROMOTE_NUMBERS, PROMOTE_SIZES
from ..ndarray.state import MIX_FRONTS, TRACE_ARRAYS
from ..optimizer.state import Selection
from ..runtime.capture.tracing import FunctionTrace
from ..runtime.objects.journal import Transaction
from ..runtime.objects.policy import History, Policy
from ..tensor.box import Tensor
from ..tensor.front import TensorFront
from ..tensor.typing import DTypeLike
from .input_spec import InputSpec


class _StaticTensors(TensorFront):
    def set_stop_gradient(self, box: Tensor, stop: bool) -> None:
        trace = building()
        var = trace.as_var(box._read())
        if trace.is_conditional:
            super().set_stop_gradient(box, stop)
        elif trace.is_outside(box):
            with setting(handler, default_handler):
                box.stop_gradient = stop
            var.requires_grad = trace.state[box].requires_grad = not stop
        elif var in trace.feeds and box._storage() is box:
            var.requires_grad = not stop
        else:
            if stop:
                trace.stopped.add(var)
            super().set_stop_gradient(box, stop)


class StaticTrace(FunctionTrace):
    """A trace that stays open. Real tensors that it reads are the program's state."""

    is_static = True

    def __init__(self, program: Program) -> None:
        policy = Policy().without(PROMOTE_NUMBERS, PROMOTE_SIZES, TRACE_ARRAYS, MIX_FRONTS, CLEARED_GRADIENTS)
        super().__init__(policy, History(), [_StaticTensors])
        self.journal.transactions.append(Transaction(self.start))
        self.program = program
        self.depth = 0  # How many guards for it are open.
        self.feeds: dict[Var, InputSpec] = {}
        self.state: dict[Tensor, Var] = {}  # Each real tensor, and the input that brings its value.
        self.live_numbers: dict[Var, Callable[[], float]] = {}  # Inputs that are asked for at each run.
        self.stopped: set[Var] = set()  # Those given `stop_gradient`, which holds for their earlier readers too.
        self.edges: list[int] = []  # The times at which `program_guard` was entered and left, in turn.

    @contextlib.contextmanager
    def guarded_stretch(self) -> Iterator[None]:
        is_outermost = self.depth == 0
        self.edges += [next(clock)] * is_outermost
        self.depth += 1
        try:
            with self.active():
                yield
        finally:
            self.depth -= 1
            self.edges += [next(clock)] * is_outermost

    def is_outside(self, value: Any) -> bool:
        """A tensor is the program's own only if it was made under the program's guard."""
        if isinstance(value, Tensor):
            return bisect.bisect(self.edges, value._born) % 2 == 0
        return super().is_outside(value)

    def read_box(self, box: Box) -> Value:
        if self.is_outside(box) and isinstance(box._value, Var):
            raise user_error(ValueError, "this tensor belongs to another program")
        value = super().read_box(box)
        if isinstance(box, Tensor) and self.is_outside(box):
            self.state.setdefault(box, self.as_var(value))
        return value

    def trainable(self) -> list[Tensor]:
        return [box for box, var in self.state.items() if var.requires_grad]

    def live_number(self, ask: Callable[[], float]) -> Number:
        """A float that `ask` gives anew whenever the program runs."""
        self.live_numbers[var := self.root.add_param(TensorType((), FLOAT64))] = ask
        return Number(var)

    def append_backward(
        self, loss: Tensor, parameters: Selection | None, no_grad_set: Selection | None
    ) -> list[tuple[Tensor, Tensor]]:
        from .backward import append_backward

        return append_backward(loss, parameters, no_grad_set)

    def count_step(self) -> None:
        """A program built by hand may be as long as its author likes."""


class Program(ir.Program):
    """An empty program, to be filled under `program_guard` and run by an `Executor`."""

    def __init__(self) -> None:
        self._trace = StaticTrace(self)
        super().__init__(self._trace.root)

    def all_parameters(self) -> list[Tensor]:
        """The trainable tensors that the program reads."""
        return self._trace.trainable()


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Append what the block computes to `main_program`. Parameters are filled when made, so startup stays empty."""
    if not isinstance(main_program, Program):
        raise TypeError(f"program_guard takes a static.Program, but got {type(main_program).__name__}")
    with main_program._trace.guarded_stretch():
        yield


def building() -> StaticTrace:
    trace = handler.get()
    if not isinstance(trace, StaticTrace):
        raise user_error(RuntimeError, "this works only inside `with static.program_guard(...)`")
    return trace


def data(name: str, shape: Sequence[int | None], dtype: DTypeLike = None) -> Tensor:
    """An input, to be fed under `name`. A dimension of None or -1 may differ from run to run."""
    trace, spec = building(), InputSpec(shape, dtype, name)
    if any(other.name == name for other in trace.feeds.values()):
        raise user_error(ValueError, f"the program already has an input named {name!r}")
    type_ = TensorType(tuple(dims.fresh() if size < 0 else size for size in spec.shape), spec.dtype)
    trace.feeds[var := trace.root.add_param(type_, name=name)] = spec
    return Tensor._of(var)
