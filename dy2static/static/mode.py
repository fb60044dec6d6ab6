"""Static mode: a `program_guard` for the default program, which lasts until it is turned off."""

from __future__ import annotations

import contextlib
import functools

from dy2static.ir.dispatch import handler
from dy2static.ir.errors import user_error

from ..core.tracer import is_building_by_hand, is_tracing, static_mode
from ..tensor.devices import set_device
from ..tensor.typing import DeviceLike
from .program import Program, StaticTrace, program_guard


@functools.cache
def _default(role: str) -> Program:
    return Program()


def default_main_program() -> Program:
    """The program that is being built: that of the innermost `program_guard`, or else the one of static mode."""
    return found.program if isinstance(found := handler.get(), StaticTrace) else _default("main")


def default_startup_program() -> Program:
    """An empty program, since parameters are filled when they are made."""
    return _default("startup")


def enable_static() -> None:
    """Until `disable_static`, append what this thread computes to `static.default_main_program()`."""
    if static_mode.get() is not None:
        return
    if is_tracing():
        raise user_error(RuntimeError, "static mode cannot be turned on inside program_guard or a converted function")
    guard = contextlib.ExitStack()
    guard.enter_context(program_guard(_default("main")))
    static_mode.set(guard)


def disable_static(place: DeviceLike | None = None) -> None:
    """Go back to eager mode, in which every process starts, and make `place` the device if it is given."""
    guard = static_mode.get()
    if is_building_by_hand():
        if guard is None or default_main_program() is not _default("main") or _default("main")._trace.depth > 1:
            raise user_error(
                RuntimeError, "eager mode cannot be turned on inside program_guard; leave the block instead"
            )
        guard.close()
        static_mode.set(None)
    if place is not None:
        set_device(place)
