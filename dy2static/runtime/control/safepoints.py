"""Where a long loop gives Python a turn: its writes are stored, signal handlers run, and its flags are read again."""

from __future__ import annotations

import contextlib
import enum
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops, types
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import apply
from dy2static.ir.errors import ConversionError, is_library_module
from dy2static.ir.program import Block, Operation
from dy2static.ir.types import dtype_kind

from ...core.box import Box
from ...core.number import Condition, Number
from ..objects.journal import CONTAINERS, Binding, Contents, Item, Location, holds
from ..objects.kinds import is_constant, same_constant
from ..trace import Trace, current
from . import branches, effects, refreshing, writes


def _take_turn(*_: object) -> Sequence[np.generic]:
    if (call := effects.running.get(None)) is not None and call.earlier is None:
        with call.unlocked(takes_signals=True):
            time.sleep(1e-4 if call.locks else 0)  # Locks are not fair.
    return ()


def safepoint(trace: Trace) -> None:
    """At the start of an iteration."""
    if trace.is_detached or trace.is_unchecked:
        return
    if not (trace.handlers or trace.has_deferred_writes or trace.flags or trace.states or trace.holds_locks):
        return
    trace.holds_signals = True
    # Tensors, and their gradients, are stored only for a signal handler: a training step can then still start again.
    is_seen = bool(trace.appended or trace.stored_items) or any(
        not isinstance(each.owner, Box) for each in writes.changed_locations(trace)
    )
    if is_seen:
        trace.act()

    def turn() -> None:
        writes.flush(trace, None if is_seen else lambda call: call.signals and call.signals.waiting)
        effects.on_host(_take_turn, None, can_repeat=True, may_raise=bool(trace.handlers), is_signal=True)
        refreshing.read_again(trace, list(trace.flags))
        if trace.states:
            _compare_states(trace)

    branches.branch(ops.is_due(), turn, branches.nothing)


def complete(root: Block) -> None:
    """While signals are held, no loop may be without a safepoint. Those left have nothing to store or to handle."""
    for operation in list(root.walk_executed()):
        if operation.op.loops and not any(each.op is ops.is_due for each in operation.blocks[0].ops):
            with Builder(start := Block(), operation.role, operation.location).active() as builder:
                with builder.inside(turn := Block()):
                    apply(ops.host, callback=_take_turn, results=())
                builder.append_if(ops.is_due(), turn, Block())
            operation.blocks[0].ops[:0] = start.ops


def polling() -> tuple[list[Location] | None, int]:
    """A condition that may end a loop is about to be evaluated."""
    trace = current()
    outer, trace.locations_polled = trace.locations_polled, []
    return outer, trace.effect_count


def polled(before: tuple[list[Location] | None, int], condition: Condition) -> Condition:
    """A bool from outside that it has read is a flag, which another thread or a signal handler may set."""
    trace = current()
    read, (trace.locations_polled, effect_count) = trace.locations_polled or [], before
    if trace.loop_depth and not trace.is_detached and not is_library_module(sys._getframe(1).f_globals.get("__name__")):
        trace.flags |= dict.fromkeys(each for each in read if _is_flag(trace, each))
        _note_states(trace, read, condition)
        asks_python = trace.calls_host and trace.effect_count != effect_count
        trace.poll_count += asks_python or not trace.flags.keys().isdisjoint(read)
    return condition


def _note_states(trace: Trace, read: Sequence[Location], condition: Condition) -> None:
    """Text, None and the like may end a loop too. They are constants of the program, which can only see them change."""
    written = writes.changed_locations(trace)
    for location in read:
        is_item = isinstance(location, Item) and Contents(location.owner) not in written
        if location in written or not (is_item or location in trace.guarded):
            continue
        value = location.visible()
        is_switch = type(value) is int and value in (0, 1) and not isinstance(condition, Number)
        if isinstance(value, CONTAINERS) and trace.is_outside(value) and not value and Contents(value) not in written:
            trace.states[Contents(value)] = None
        elif is_switch or value is None or isinstance(value, (str, enum.Enum)):
            trace.states[location] = value


def _compare_states(trace: Trace) -> None:
    at, states = trace.here(), [(type(x), trace.expose(x.owner), x.key, old) for x, old in trace.states.items()]

    def compare(_: None) -> None:
        call = effects.running.get()
        for kind, index, key, old in states:
            if call.earlier is not None or any((index, each) in call.stored for each in (key, Contents, list)):
                continue  # The function has written it.
            location = kind(call.objects[index], key)
            if bool(location.owner) if kind is Contents else not same_constant(location.visible(), old):
                raise ConversionError(
                    f"{location.label} was changed by other code while this loop ran, and may end it.",
                    why="A loop reads only bools again.",
                    fix="Stop the loop with a bool, or with a `threading.Event`.",
                    at=at,
                )

    effects.on_host(compare, None, can_repeat=True, may_raise=False)


def note_item(owner: Any, key: object) -> None:
    """`owner[key]` is being read."""
    trace = current()
    if trace.locations_polled is not None and id(owner) in trace.guards.real and type(key) in (int, str):
        with contextlib.suppress(LookupError):
            trace.locations_polled += [Item(owner, key)] * (is_constant(owner[key]) or isinstance(owner[key], Number))


def _is_flag(trace: Trace, location: Location) -> bool:
    is_outside = trace.is_outside(location.owner) and not isinstance(location.owner, Box)
    return isinstance(location, (Binding, Item)) and type(location.visible()) is bool and is_outside


def after_waiting(trace: Trace, loop: Operation) -> None:
    """Whoever has ended the loop may have left something for the function to read next."""
    calls_out, at = trace.calls_out, trace.here()
    inner = list(loop.blocks[0].walk())
    results = [types.innermost(var.type) for each in inner for var in each.results]
    if not any(dtype_kind(each.dtype) in "fc" or each.shape for each in results):
        calls_out.only_waits_at = at

    def look(_: None = None) -> list[Any]:
        return [kind(effects.running.get().objects[index], key) for kind, index, key in calls_out.awaited]

    def remember(_: None) -> None:
        effects.running.get().stored[look] = [each.get() for each in look()]

    def compare(_: None) -> None:
        for location, old in zip(look(), effects.running.get().stored[look], strict=True):
            if not holds(location, old):
                raise ConversionError(
                    f"{location.label} was changed by other code while this loop ran, and is used afterwards.",
                    why="A program reads it when the call begins.",
                    fix="Do the waiting outside the converted function.",
                    at=at,
                )

    with trace.unchecked():
        with trace.inside(first := Block()):
            effects.on_host(remember, None, can_repeat=True)
        trace.root.ops[:0] = first.ops
        trace.let_python_write()
        effects.on_host(compare, None, can_repeat=True)
