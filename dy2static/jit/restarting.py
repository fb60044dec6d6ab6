"""Whether a call whose program has failed is made again in Python.

That gives the library's own error, and gets past the limits of a traced number. It is right only while the call has
done nothing observable.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.errors import ConversionError, is_library_module
from dy2static.ir.program import Block, Operation
from dy2static.ir.types import Array

from ..core.number import LIMITS, limit_behind
from ..core.speculation import PROMOTE_LISTS, PROMOTE_NUMBERS, PROMOTE_SIZES, ROLL_LOOPS, TABULATE
from ..ndarray.front import NumPyFront
from ..runtime.control.effects import Call
from ..runtime.trace import Trace


class Restart:
    def __init__(self, trace: Trace, has_writes: bool) -> None:
        self.handles_errors = trace.handles_errors
        self.library_raises = any(front.reruns_on_error for front in trace.fronts.values() if front.is_used)
        # Python's arithmetic on a number that we chose to trace may pass the limits of a traced one.
        may_overflow = not trace.guards.relied_on.isdisjoint(
            (PROMOTE_LISTS, PROMOTE_NUMBERS, PROMOTE_SIZES, ROLL_LOOPS, TABULATE)
        )
        self.is_wanted = self.handles_errors or self.library_raises or has_writes or may_overflow
        self.is_wanted |= trace.raises_tracked  # In Python, an error's tensors are on the tape.
        self.is_wanted |= trace.relies_on_restart and trace.has_deferred_writes  # Even one that is later undone.
        front = trace.fronts[NumPyFront.name]
        assert isinstance(front, NumPyFront)
        written = [memory.slot.value for memory in front.memories.values() if memory.is_written]
        # Not `bool(written)`: a handler that is left to Python has been traced, but is not in the program.
        self.stores = any(each.op.stores for each in trace.root.walk_executed())
        self.stops_late = any(map(_is_limit, _after_a_store(trace.root)))
        limits = {each.attributes["message"] for each in trace.root.walk_executed() if _is_limit(each)}
        self.takes_back = bool(limits - {LIMITS.counter})
        self.backed_up = list(map(trace.expose, written)) if self.takes_back and self.stops_late else []

    def backups(self, objects: Sequence[Any]) -> dict[int, Callable[[], object]] | None:
        """Python's integers have no limit. So if one may grow without bound, draws and stores can be taken back."""
        if not self.takes_back:
            return None
        return {i: functools.partial(_restore, objects[i], objects[i].copy()) for i in self.backed_up}

    def after(self, error: BaseException, call: Call | None) -> str | None:
        """None if the error stands. Otherwise, what to say should the library not raise it."""
        has_acted = call is not None and call.has_acted
        undo = list(call.undo.values()) if call and call.undo else []
        is_ours = (call is not None and error is call.raised) or _is_from_an_op(error)
        if is_ours and (limit := limit_behind(error)) is not None:
            if has_acted or (self.stops_late and not self.backed_up):
                raise ConversionError(
                    f"The program stopped where Python does not: {limit}.",
                    why="It has had effects by now, so the call cannot be made again eagerly.",
                    fix="Compute this number as a float, or outside the converted function.",
                    at=getattr(error, "_location", None),
                ) from error
            for action in undo:
                action()
        elif not (is_ours and self.is_wanted) or has_acted or undo or self.stores:
            return None
        if isinstance(error, MemoryError) and not self.handles_errors:
            return None  # Eager mode would only run out of memory again, and its BLAS may then end the process.
        return f"{type(error).__name__}: {error}" if self.library_raises and not self.handles_errors else ""


def _is_from_an_op(error: BaseException) -> bool:
    """A signal handler's error has that handler's frame."""
    traceback = error.__traceback__
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    home = traceback.tb_frame.f_globals.get("__name__", "") if traceback else ""
    is_ours = is_library_module(home) or home.partition(".")[0] in ("numpy", "scipy", "cupy", "torch", "random")
    return is_ours and isinstance(error, Exception) and not isinstance(error, ConversionError)


def _is_limit(operation: Operation) -> bool:
    return operation.op is ops.check and operation.attributes["message"] in LIMITS


def _after_a_store(block: Block) -> Iterator[Operation]:
    """The ops that may run after one."""
    for position, operation in enumerate(block.ops):
        if any(each.op.stores for each in Block((), [operation]).walk_executed()):
            yield from Block((), block.ops[position:]).walk_executed()
            return


def _restore(array: Array, copy: Array) -> None:
    if isinstance(array, np.ndarray):
        bits = f"u{array.itemsize}"
        np.copyto(array, copy, where=array.view(bits) != copy.view(bits))
    else:
        array[...] = copy
