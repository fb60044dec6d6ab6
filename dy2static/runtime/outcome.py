"""Tracing a function once: its program, its guard, and how to finish a call from the program's outputs."""

from __future__ import annotations

import collections
import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dy2static.executor import places
from dy2static.ir import ops
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError, Location, user_location
from dy2static.ir.program import Block, Program, Var

from ..autograd.values import EagerValue
from ..ndarray.box import NDArray
from ..tensor import dtypes
from ..tensor.box import Tensor, overwritten
from . import array_results, branches, calls, effects, stand_ins
from .aliases import Staleness
from .export import Exporter, Recipe
from .guards import eager_value
from .habits import Habits
from .journal import Attribute, Contents, Elements, Entry, Place, Region, Variable
from .trace import Trace
from .values import Unreachable


def _nothing(*_: object) -> None:
    return None


@dataclass
class Write:
    """A write to an outside object, made again after every run."""

    owner: Recipe
    value: Recipe
    store: Callable[[Any, Any], None]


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
            with setting(grad_enabled, True):
                conclude(returned, region)
                _close_generators(trace)
    except RecursionError as cause:
        error = branches.recursion_error(effects.origin(cause.__traceback__))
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


def trace_call(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], habits: Habits, open_sizes: dict[int, tuple[int, ...]]
) -> Outcome:
    """Leaves the user's objects as they were, whether or not it succeeds."""
    trace = Trace(habits, open_sizes)
    guards, exporter = trace.guards, Exporter(trace)
    result: Recipe = _nothing
    writes: list[Write] = []
    steady: list[int] = []

    def conclude(returned: Any, region: Region) -> None:
        nonlocal result, writes
        result, writes = exporter.recipe(returned), _writes(trace, region, exporter)
        _refuse_escaping_leaves(trace, exporter)
        steady.extend(i for i, box in guards.parameters.items() if guards.box_values[id(box)] is trace.root.params[i])
        if trace.arrays.is_used:
            with guards.failing_because("is called under another `np.errstate`"):
                stand_ins.guard_error_state(guards)
        trace.finish(list(exporter.outputs))

    error = run_trace(trace, function, args, kwargs, conclude)
    habit_flags = guards.promoted_numbers, guards.promoted_sizes, trace.rolled_by_choice
    arrays = trace.arrays
    facts: dict[str, Any] = {
        "rolled_early": trace.rolled_early,
        "has_arrays": arrays.is_used,
        "has_tensors": guards.has_tensors,
    }
    if error is not None:
        guards.inputs.clear()
        return Outcome(guards.compile([]), *habit_flags, error, **facts)
    # Python's arithmetic on a number that we chose to trace may pass the limits of a traced one.
    may_overflow = any(habit_flags) and not trace.calls_host
    # NumPy has the last word on what is an error, and raises its own.
    asks_numpy = arrays.is_used and not trace.has_lasting_effects
    return Outcome(
        guards.compile(list(trace.exposed)),
        *habit_flags,
        program=Program(trace.root),
        result=result,
        writes=writes,
        calls_host=trace.calls_host,
        reruns_on_error=trace.handles_errors or bool(writes) or may_overflow or asks_numpy,
        steady=steady,
        handles_errors=trace.handles_errors,
        place=arrays.program_place(),
        **facts,
    )


def _pointing_into(function: Any, error: ConversionError) -> ConversionError:
    """A refusal points neither into the standard library nor, once the function has returned, at its caller."""
    if error.at and effects.is_standard(error.at.file):
        return ConversionError(error.problem, error.why, error.fix, effects.origin(error.__traceback__) or error.at)
    caller, code = user_location(), getattr(inspect.unwrap(function), "__code__", None)
    if error.at is None or caller is None or error.at[:3] != caller[:3] or code is None:
        return error
    at = error.origin or Location(code.co_filename, code.co_firstlineno, code.co_name)
    return ConversionError(error.problem, error.why, error.fix, at)


def derived_from(var: Var, block: Block) -> set[Var]:
    """The values whose gradients may reach `var`."""
    derived = {var}
    for operation in block.ops:
        if not derived.isdisjoint(operation.reads()):
            derived.update(result for result in operation.results if result.requires_grad)
    return derived


def _refuse_escaping_leaves(trace: Trace, exporter: Exporter) -> None:
    """A leaf that a call makes again is new to the tape, so no gradient from the program would reach it."""
    for leaf in trace.leaves.values():
        if trace.is_outside(leaf) or not exporter.has_made(leaf) or leaf.stop_gradient:
            continue
        is_used = not derived_from(trace.as_var(leaf._read()), trace.root).isdisjoint(exporter.outputs)
        if is_used or leaf._grad is not None or leaf._storage() is not leaf:
            raise ConversionError(
                "A parameter, or another tensor that collects a gradient, is made inside and outlives the call.",
                fix="Create it before the call, or return its `.grad` instead.",
            )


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


def _writes(trace: Trace, region: Region, exporter: Exporter) -> list[Write]:
    writes = []
    for place, old in list(region.before.items()):
        if not trace.is_outside(place.owner):
            continue
        if isinstance(place, Staleness):
            branches.usable(place.owner)
        elif not _is_unchanged(trace, place, old):
            writes.append(_write(trace, place, exporter))
    for target, gained in trace.appended.values():
        writes.append(Write(exporter.recipe(target), exporter.recipe(gained), list.extend))
    written: list[Any] = [
        place.owner for place in region.before if isinstance(place, Elements) and trace.is_outside(place.owner)
    ]
    if written and trace.arrays.is_used:
        with trace.guards.failing_because(
            "writes to an array that differs in being read-only or in overlapping another"
        ):
            stand_ins.guard_writes(trace.guards, written)
    else:
        _guard_shared_storage(trace, written)
    return writes


def _is_unchanged(trace: Trace, place: Place, old: Any) -> bool:
    """Whether the place was read, and holds again what it held then."""
    new = place.get()
    if not isinstance(place, Contents):
        return new is old and (isinstance(place, Elements) or place in trace.guarded)
    if isinstance(new, set):
        return bool(new == old)
    pairs = ([*each, *each.values()] if isinstance(each, dict) else each for each in (new, old))
    return len(new) == len(old) and all(map(operator.is_, *pairs))


def _write(trace: Trace, place: Place, exporter: Exporter) -> Write:
    index, key = trace.expose(place.owner), place.key

    def owner(outputs: Sequence[Any], objects: Sequence[Any], memo: Any) -> Any:
        return objects[index]

    if isinstance(place, Contents):
        return Write(owner, exporter.contents(place.owner), lambda target, value: Contents(target).set(value))
    if isinstance(place, Elements) and isinstance(place.owner, NDArray):
        return Write(owner, array_results.elements(exporter, place.owner), array_results.store)
    if isinstance(place, Elements):
        value: Value = trace.read_box(place.owner)
        is_leaf = trace.is_tracked_leaf(place.owner)
        position = exporter.output(ops.detach(value) if is_leaf else value)
        return Write(owner, lambda outputs, *_: outputs[position], _store_data if is_leaf else _store_value)
    assert isinstance(place, (Attribute, Entry, Variable))
    kind = type(place)
    return Write(owner, exporter.recipe(place.get()), lambda target, value: kind(target, key).set(value))


def _store_data(tensor: Tensor, value: Any) -> None:
    if tensor._root is None and overwritten.get() is None:  # What `_write` comes to, for each parameter of each step.
        tensor._value = EagerValue(value.array, eager_value(tensor).origin)
        return
    with setting(grad_enabled, False):
        tensor._write(value)


def _store_value(tensor: Tensor, value: Any) -> None:
    if value.origin is None and eager_value(tensor).origin is None:
        return _store_data(tensor, value)
    with setting(
        grad_enabled, value.requires_grad or (grad_enabled.get() and not tensor._storage()._is_tracked_leaf())
    ):
        tensor._write(value)


def _guard_shared_storage(trace: Trace, written: list[Tensor]) -> None:
    """Each tensor from outside is a separate input, so one that is written must share its elements with no other."""
    if not written:
        return
    tensors = [slot for slot in trace.guards.slots.values() if isinstance(slot.value, Tensor)]
    check = trace.guards.constant(_is_shared)
    everything, changed = (
        ", ".join(slot.name for slot in tensors),
        ", ".join(trace.guards.pin(box).name for box in written),
    )
    shared = _is_shared(written, [slot.value for slot in tensors])
    trace.guards.require(f"{check}([{changed}], [{everything}]) is {shared}")
    if shared:
        raise ConversionError(
            "A tensor from outside is written in place, and shares its elements with another that is used.",
            fix="Pass the base tensor alone, and take the view inside the function.",
        )


def _is_shared(written: list[Tensor], tensors: list[Tensor]) -> bool:
    if all(tensor._root is None for tensor in tensors):
        return False
    users = collections.Counter(id(tensor if tensor._root is None else tensor._root) for tensor in tensors)
    return any(users[id(tensor if tensor._root is None else tensor._root)] > 1 for tensor in written)
