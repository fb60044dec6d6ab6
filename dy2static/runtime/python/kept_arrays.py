"""An array that the function has made may be kept by the Python that it is given to.

That array stays the same object, and is brought up to date whenever it leaves the program again. But the program
writes to its own elements, so it is an error if Python still holds one that may have missed a write.
"""

from __future__ import annotations

import gc
import traceback
import weakref
from collections.abc import Container, Sequence
from typing import Any

from dy2static.ir.errors import ConversionError, Span

from ...core.box import Box
from ...core.speculation import SEPARATE_RESULTS, Retrace
from ..control.effects import Call
from ..objects.calls_out import Handover
from ..trace import Trace


def refusal(at: Span | None) -> ConversionError:
    return ConversionError(
        "A host call may keep an array that the converted function goes on to write in place.",
        why="The kept array would miss those writes.",
        fix="Pass it a copy.",
        at=at,
    )


def own_among(trace: Trace, made: Sequence[object]) -> list[Box]:
    """The arrays among the objects that a host call gets anew."""
    boxes = [each for each in made if isinstance(each, Box) and not each._is_scalar and each._root is None]
    arrays = [each for each in boxes if trace.fronts[each._front].stores_at_once and not trace.is_outside(each)]
    if arrays and not trace.lineages.are_carried:
        raise Retrace(SEPARATE_RESULTS)
    return arrays


def hand_over(trace: Trace, arrays: Sequence[Box], seems_to_keep: bool) -> list[Handover]:
    found, at = [], trace.here()
    for position, array in enumerate(arrays):
        # One record serves every pass over a loop, since a write may come in the next iteration.
        handover = trace.calls_out.handovers.setdefault((at, position), Handover(at))
        handover.seems_kept |= seems_to_keep
        trace.calls_out.handed.setdefault(id(array), (array, []))[1].append(handover)
        found.append(handover)
    return found


def conclude(trace: Trace) -> None:
    """Where the source shows that an array may be kept, Python had better make that call itself."""
    for each in trace.calls_out.handovers.values():
        if each.seems_kept and each.is_written_later and trace.policy.has_fallback:
            raise refusal(each.at)


def note(call: Call, arrays: Sequence[Any], handovers: Sequence[Handover]) -> None:
    for array, handover in zip(arrays, handovers, strict=True):
        is_outside = any(each is array or each is array.base for each in (*call.objects, *call.published.values()))
        if not is_outside:
            call.handed[handover] = weakref.ref(array)


def still_held(call: Call, refreshed: Container[int]) -> list[Any]:
    """The arrays that Python has kept, from the latest call at each place. Raises if one may be out of date."""

    def outdated() -> list[Handover]:
        held = [each for each, array in call.handed.items() if array() is not None and id(array()) not in refreshed]
        return [each for each in held if each.is_written_later]

    if outdated():  # It may only be in a cycle, or among the variables of a call that has raised.
        for error in call.errors:
            traceback.clear_frames(error.__traceback__)
        gc.collect()
        for each in outdated():
            raise refusal(each.at)
    return [array for each in call.handed.values() if (array := each()) is not None]
