"""Tracing a layer or a function, for an `input_spec`, into a `Model`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from dy2static.ir.dispatch import grad_enabled, setting
from dy2static.ir.errors import ConversionError, user_location

from ..core.front import registered
from ..core.speculation import PROMOTE_NUMBERS, PROMOTE_SIZES, ROLL_EARLY, ROLL_LOOPS, Retrace
from ..core.tracer import is_tracing
from ..jit import specs
from ..jit.modules import TORCH, is_torch_module, is_torch_tensor
from ..jit.specs import Spec
from ..jit.tracebacks import without_our_frames
from ..ndarray.box import NDArray
from ..ndarray.front import NumPyFront
from ..ndarray.state import MIX_FRONTS, TRACE_ARRAYS
from ..runtime.capture.driver import capture, tracing_lock
from ..runtime.control.recipes import RecipeBuilder
from ..runtime.control.writes import result_and_writes
from ..runtime.objects.journal import Transaction
from ..runtime.objects.policy import History, Policy
from ..tensor.front import TensorFront
from . import messages
from .assembly import assemble
from .carried import SharedState, StateTrace, carried_values
from .examples import Examples
from .model import Model
from .nesting import Collector
from .overflow import always_overflows
from .targets import Target


def trace_model(
    layer: Any, input_spec: Sequence[Spec] | None = None, *, standalone: bool = True, shared: SharedState | None = None
) -> Model:
    """Describe a `Layer`, in the mode that it is in, or a function. It may have been through `to_static`.

    `input_spec` has an entry per argument: an `InputSpec`, an example tensor, a constant, or a container
    of these. Without it, the one given to `to_static` is used, or else the arguments of the latest trace.

    A `standalone` model will run without Python and without gradients. Every `raise` is then a `check`,
    and no op is left that only steers gradients. `messages.print_op` may remain, for the caller to drop
    or to refuse. What cannot be described raises `ConversionError`, with the user's line.

    What the trace finds out about the model's state is added to `shared`.
    """
    target = Target(layer)
    if is_tracing():
        raise ConversionError("A model cannot be exported while a program is being built.")
    entries, shared = target.input_spec(input_spec), shared or SharedState()
    with tracing_lock, setting(grad_enabled, True):

        def attempt(front: str) -> tuple[ExportTrace, Exception | None]:
            return _traced(target, Examples(target, entries, not standalone, front), standalone, shared)

        fronts, attempts = _likely_fronts(target, entries, input_spec), list[tuple[ExportTrace, Exception]]()
        if fronts[0] == TensorFront.name and _may_be_for_torch(target, entries) and _is_for_torch(target, attempt):
            fronts = [TORCH]
        for front in fronts:
            trace, error = attempt(front)
            if front == TORCH and attempts and not trace.fronts[TORCH].calls_library:
                break
            if front != TORCH and attempts and not _had_wrong_front(*attempts[0], trace):
                continue
            if error is None:
                return assemble(trace, target, trace.result, trace.carried)
            attempts.append((trace, error))
    # Report the error of the attempt that most likely had the right front.
    refusals = [each for each in attempts if isinstance(each[1], ConversionError)]
    errors = [error for trace, error in refusals if trace.has_returned]
    errors += [error for trace, error in refusals if trace.examples.as_arrays]
    errors += [error for trace, error in attempts if trace.examples.front == TORCH]
    error = cause = errors[0] if errors else next(error for trace, error in attempts if not trace.examples.as_arrays)
    if isinstance(error, ConversionError) and error.at == user_location():  # It came after the function had returned.
        error = error._restated(error.origin or target.definition())
    raise error.with_traceback(without_our_frames(cause.__traceback__))


def _had_wrong_front(first: ExportTrace, first_error: Exception, second: ExportTrace) -> bool:
    """Whether the first attempt failed by taking tensors for arrays, or the reverse.

    Code that suits both means something else to each, as `x += 1` does, so switching is no way round a refusal.
    """
    if not isinstance(first_error, ConversionError):
        return True
    if not second.examples.as_arrays:
        return not first.has_returned
    outside = [box for key, box in second.guards.stand_ins.items() if key not in second.examples.open_sizes]
    numpy = second.fronts[NumPyFront.name]
    assert isinstance(numpy, NumPyFront)
    return numpy.calls_library or any(isinstance(box, NDArray) for box in outside)


def _leaves(input_spec: Sequence[Spec] | None) -> list[specs.Leaf]:
    leaves: list[specs.Leaf] = []
    specs.map_leaves(list(input_spec or ()), leaves.append)
    return leaves


def _may_be_for_torch(target: Target, entries: Sequence[Spec]) -> bool:
    """Whether nothing has said whose tensors a function takes, and its file imports PyTorch."""
    if target.owner is not None or getattr(getattr(target.function, "_cache", None), "latest", None):
        return False
    if TORCH not in registered() or not all(getattr(each, "_library", None) == "builtins" for each in _leaves(entries)):
        return False
    names = getattr(inspect.unwrap(target.function), "__globals__", {})
    return any(type(each) is ModuleType and each.__name__.partition(".")[0] == "torch" for each in names.values())


def _is_for_torch(target: Target, attempt: Callable[[str], tuple[ExportTrace, Exception | None]]) -> bool:
    """Code that only calls methods may suit both libraries, and mean something else to each, as `x.max(1)` does."""
    theirs, error = attempt(TORCH)
    if theirs.fronts[TORCH].calls_library:
        return True
    if error is not None or any(front.is_used for name, front in theirs.fronts.items() if name != TORCH):
        return False
    ours, error = attempt(TensorFront.name)
    if error is not None:
        return True
    if len({str(assemble(each, target, each.result, each.carried).program) for each in (theirs, ours)}) > 1:
        raise ConversionError(
            "This function could take PyTorch's tensors or ours, which may give it different meanings.",
            fix="Give each `InputSpec` a dtype of that library's, `torch.float32` or `ds.float32`, or pass examples.",
            at=target.definition(),
        )
    return False


def _likely_fronts(target: Target, entries: Sequence[Spec], input_spec: Sequence[Spec] | None) -> list[str]:
    """Whose tensors the function takes, going by its module, its examples, or else its latest call."""
    leaves = _leaves(input_spec)
    latest = getattr(getattr(target.function, "_cache", None), "latest", None)
    used = set() if latest is None else latest.fronts
    if (
        is_torch_module(target.owner)
        or any(is_torch_tensor(each) or getattr(each, "_library", None) == TORCH for each in _leaves(entries))
        or (TORCH in used and TensorFront.name not in used)
    ):
        return [TORCH]
    is_on_arrays = used == {NumPyFront.name} if input_spec is None else any(isinstance(x, np.ndarray) for x in leaves)
    others = [TORCH] * (TORCH in registered())
    return [NumPyFront.name, TensorFront.name] if is_on_arrays else [TensorFront.name, NumPyFront.name, *others]


def _traced(
    target: Target, examples: Examples, standalone: bool, shared: SharedState
) -> tuple[ExportTrace, Exception | None]:
    # A model has no guards, so each size is as declared, and a number that changes has to be part of its state.
    ruled_out = frozenset([PROMOTE_SIZES, MIX_FRONTS, *([] if examples.as_arrays else [TRACE_ARRAYS])])
    required = frozenset([PROMOTE_NUMBERS, TRACE_ARRAYS])
    policy = Policy(ruled_out, required, examples.open_sizes, tracks_inputs=not standalone)
    history = History(varying_numbers=shared.numbers, paths=shared.paths)
    begin = functools.partial(ExportTrace, history=history, examples=examples, standalone=standalone, shared=shared)
    found = capture(target.given, examples.args, {}, policy, begin)
    used = {name for name, front in found.trace.fronts.items() if front.is_used}
    if examples.front != TORCH and TORCH in used and found.error:
        return found.trace, TypeError("this is a function on PyTorch's tensors")
    is_mistaken = examples.as_arrays and not used <= {NumPyFront.name}
    return found.trace, TypeError("this is a function on tensors") if is_mistaken else found.error


class ExportTrace(StateTrace):
    has_returned = False
    record_output, record_error = staticmethod(messages.record_output), staticmethod(messages.record_error)

    def conclude(self, returned: Any, transaction: Transaction) -> None:
        self.has_returned, collector = True, Collector("The result")
        self.result = collector.describe(returned)
        carried = self.carried = carried_values(self, transaction)
        self.finish([*collector.values, *(each.value for each in carried)])
        with self.inside(self.new_block()):  # For its refusals; its ops are not needed.
            result_and_writes(RecipeBuilder(self), returned, transaction)
        # Python's integers have no limit, so a loop in which ours are sure to overflow is unrolled.
        rolled = [each for each in (ROLL_EARLY, ROLL_LOOPS) if each in self.guards.relied_on]
        if rolled and always_overflows(self.root):
            raise Retrace(rolled[0])
