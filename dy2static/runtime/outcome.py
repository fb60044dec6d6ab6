"""Tracing a function once: its program, its guard, and how to finish a call from the program's outputs."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dy2static.executor import places
from dy2static.ir.dispatch import grad_enabled, setting
from dy2static.ir.errors import ConversionError, Span, user_location
from dy2static.ir.program import Block, Program, Var

from ..tensor import dtypes
from . import branches, calls, effects, late_reads, provenance, stand_ins
from .habits import Habits
from .journal import Region
from .late_reads import LateReads
from .recipes import Exporter, Recipe
from .trace import Trace
from .values import SIGNALS, Retrace, Unreachable
from .writes import Write, to_repeat


def _nothing(*_: object) -> None:
    return None


@dataclass
class Outcome:
    """With `error`, the function did not convert; the guard then says for which calls that holds."""

    guard: Callable[..., Any]
    promoted_numbers: bool
    promoted_sizes: bool
    rolled_by_choice: bool
    error: Exception | None = None
    program: Program = field(default_factory=Program)
    result: Recipe = field(default=_nothing)
    writes: list[Write] = field(default_factory=list)
    calls_host: bool = False
    # A run that fails has done nothing that eager mode would have done first, so the call is made again eagerly.
    reruns_on_error: bool = False
    steady: Sequence[int] = ()  # The inputs that are parameters, and that the function does not update.
    handles_errors: bool = False
    rolled_early: bool = False
    has_arrays: bool = False  # NumPy's or CuPy's, traced.
    has_tensors: bool = False
    place: places.Place | None = None  # Where it must run, whatever the default device.
    late_reads: LateReads = field(default_factory=LateReads)


def run_trace(
    trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], conclude: Callable[[Any, Region], None]
) -> Exception | None:
    """Call the function, then `conclude(result, writes)`, and undo the writes. Returns what went wrong, if anything."""
    guards = trace.guards
    error: Exception | None = None
    guards.require(
        f"len(args) == {len(args)} and "
        + (f"list(kwargs) == {guards.constant(list(kwargs))}" if kwargs else "not kwargs")
    )
    guards.require(f"{guards.constant(grad_enabled.get)}() is {grad_enabled.get()}")
    guards.require(f"{guards.constant(dtypes.defaults)}.dtype is {guards.constant(dtypes.defaults.dtype)}")
    try:
        with trace.active(), trace.keeping_grad_mode(), trace.journal.tentatively(trace.start) as region:
            guards.watch(function, "function", "function")
            given = [guards.watch(value, f"args[{i}]", f"arg{i}", promotable=True) for i, value in enumerate(args)]
            named = {
                key: guards.watch(value, f"kwargs[{guards.constant(key)}]", key, promotable=True)
                for key, value in kwargs.items()
            }
            try:
                returned = calls.call(function)(*given, **named)
            except Unreachable:
                returned = None
            except BaseException:
                _discard_generators(trace)
                raise
            with setting(grad_enabled, True):
                conclude(returned, region)
                _close_generators(trace)
    except RecursionError as cause:
        error = _pointing_into(function, branches.recursion_error(effects.origin(cause.__traceback__)))
    except ConversionError as cause:
        error = _pointing_into(function, cause)
    except Exception as cause:
        error = cause
    except SystemExit as cause:  # Like any error, it is left to eager mode to raise.
        error = RuntimeError(cause)
    finally:
        for place, value in guards.substituted.items():
            place.set(value)
    return error


def result_and_writes(exporter: Exporter, returned: Any, region: Region) -> tuple[Recipe, list[Write]]:
    """How a call is finished. Whatever this refuses, an export must refuse too."""
    trace = exporter.trace
    result, writes = exporter.recipe(returned), to_repeat(trace, region, exporter)
    _refuse_escaping_leaves(trace, exporter)
    _check_flags(trace)
    if trace.arrays.is_used:
        with trace.guards.failing_because("is called under another `np.errstate`"):
            stand_ins.guard_error_state(trace.guards)
    return result, writes


def trace_call(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], habits: Habits, open_sizes: dict[int, tuple[int, ...]]
) -> Outcome:
    """Leaves the user's objects as they were, whether or not it succeeds."""
    trace = Trace(habits, open_sizes)
    guards, exporter = trace.guards, Exporter(trace)
    result: Recipe = _nothing
    writes: list[Write] = []
    steady: list[int] = []
    late = LateReads()

    def conclude(returned: Any, region: Region) -> None:
        nonlocal result, writes, late
        result, writes = result_and_writes(exporter, returned, region)
        steady.extend(i for i, box in guards.parameters.items() if guards.box_values[id(box)] is trace.root.params[i])
        late = late_reads.conclude(trace, region, exporter)
        trace.finish(list(exporter.outputs))

    error = run_trace(trace, function, args, kwargs, conclude)
    if error is not None:
        guards.inputs.clear()
    else:
        late_reads.guard_custom_ops(trace, late)
    outcome = Outcome(
        guards.compile(list(trace.exposed) if error is None else []),
        promoted_numbers=guards.promoted_numbers,
        promoted_sizes=guards.promoted_sizes,
        rolled_by_choice=trace.rolled_by_choice,
        rolled_early=trace.rolled_early,
        has_arrays=trace.arrays.is_used,
        has_tensors=guards.has_tensors,
        error=error,
    )
    if error is not None:
        return outcome
    # Python's arithmetic on a number that we chose to trace may pass the limits of a traced one.
    chose_to_trace = guards.promoted_numbers or guards.promoted_sizes or trace.rolled_by_choice
    may_overflow = chose_to_trace and not trace.calls_host
    # NumPy has the last word on what is an error, and raises its own.
    asks_numpy = trace.arrays.is_used and not trace.has_lasting_effects
    return replace(
        outcome,
        program=Program(trace.root),
        result=result,
        writes=writes,
        calls_host=trace.calls_host,
        reruns_on_error=trace.handles_errors or bool(writes) or may_overflow or asks_numpy,
        steady=steady,
        handles_errors=trace.handles_errors,
        place=trace.arrays.program_place(),
        late_reads=late,
    )


def _pointing_into(function: Any, error: ConversionError) -> ConversionError:
    """A refusal points neither into the standard library nor, once the function has returned, at its caller."""
    if error.at and effects.is_standard(error.at.file):
        return ConversionError(error.problem, error.why, error.fix, effects.origin(error.__traceback__) or error.at)
    caller, code = user_location(), getattr(inspect.unwrap(function), "__code__", None)
    if error.at is None or caller is None or error.at[:3] != caller[:3] or code is None:
        return error
    at = error.origin or Span(code.co_filename, code.co_firstlineno, code.co_name)
    return ConversionError(error.problem, error.why, error.fix, at)


def _derived_from(var: Var, block: Block) -> set[Var]:
    """The values whose gradients may reach `var`."""
    derived = {var}
    for operation in block.ops:
        if not derived.isdisjoint(operation.reads()):
            derived.update(result for result in operation.results if result.requires_grad)
    return derived


def _refuse_escaping_leaves(trace: Trace, exporter: Exporter) -> None:
    """A leaf that a call makes again is new to the tape, so no gradient from the program would reach it."""
    for leaf in trace.leaves.values():
        if trace.is_outside(leaf) or not exporter.has_made(leaf) or not leaf._read().requires_grad:
            continue
        is_used = not _derived_from(trace.as_var(leaf._read()), trace.root).isdisjoint(exporter.outputs)
        if is_used or leaf._grad is not None or leaf._storage() is not leaf:
            raise ConversionError(
                "A parameter, or another tensor that collects a gradient, is made inside and outlives the call.",
                fix="Create it before the call, or return its `.grad` instead.",
            )


def _check_flags(trace: Trace) -> None:
    """If a `stop_gradient` that was read depends on the path, trace again and have the program compute it."""
    if trace.taken_as_tracked and provenance.not_always_tracked(trace.root, trace.taken_as_tracked):
        trace.guards.habits.traces_flags = True
        raise Retrace


def _close_generators(trace: Trace) -> None:
    """Python would have closed an unfinished generator when it was dropped, and the trace cannot tell when that was."""
    for generator in trace.generators:
        counts = trace.effect_count, trace.op_count, grad_enabled.get()
        generator.close()
        if counts != (trace.effect_count, trace.op_count, grad_enabled.get()):
            raise ConversionError(
                f"The generator `{generator.__name__}` is left unfinished inside a `try` or `with` that has effects.",
                fix="Run it to its end, or call its `close()`.",
            )


def _discard_generators(trace: Trace) -> None:
    """Their `finally` blocks are converted code, which cannot run once the trace is over."""
    for generator in trace.generators:
        with contextlib.suppress(Exception, *SIGNALS):
            generator.close()
