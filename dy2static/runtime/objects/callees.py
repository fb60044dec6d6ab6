"""Whose code a function or a frame is: ours, the standard library's or the user's."""

from __future__ import annotations

import os
from types import CodeType, FunctionType, TracebackType
from typing import Any

from dy2static.ir.errors import Span, is_between, is_library_module

from ...core.front import FRONTS
from . import patterns, prelude

_PRELUDES = (prelude.__name__, patterns.__name__)
ignored_modules: set[str] = set()


def is_converted_module(name: str) -> bool:
    """Our own code is called as it is, except for what has branches to trace or state to guard."""
    return name.startswith(_PRELUDES) or any(name.startswith(each.converted_modules) for each in FRONTS.values())


def is_native(function: FunctionType) -> bool:
    home = function.__globals__.get("__name__", "")
    return is_library_module(home) and is_library_module(function.__module__) and not is_converted_module(home)


def is_static_function(value: Any) -> bool:
    return hasattr(type(value), "dygraph_function")


def is_left_alone(function: FunctionType) -> bool:
    """Whether the user has asked that it not be converted."""
    home = f"{function.__globals__.get('__name__')}."
    return "_not_to_static" in function.__dict__ or any(home.startswith(f"{name}.") for name in ignored_modules)


def origin(traceback: TracebackType | None) -> Span | None:
    """The innermost line that is neither ours nor the standard library's."""
    found = None
    while traceback is not None:
        frame = traceback.tb_frame
        home = frame.f_globals.get("__name__")
        if not (is_library_module(home) or is_between(home) or is_standard(frame.f_code.co_filename)):
            found = Span(frame.f_code.co_filename, traceback.tb_lineno, frame.f_code.co_name)
        traceback = traceback.tb_next
    return found


def is_standard(filename: str) -> bool:
    return filename.startswith(("<frozen ", os.path.dirname(os.__file__))) and "-packages" not in filename


def trail_of(traceback: TracebackType | None) -> list[tuple[str, list[int]]]:
    """See `ConversionError.trail`. A block of converted code is a function within the one that holds it."""
    trail: list[tuple[str, list[int]]] = []
    blocks: set[int] = set()
    while traceback is not None:
        code, home = traceback.tb_frame.f_code, traceback.tb_frame.f_globals.get("__name__", "")
        if not is_library_module(home) or is_converted_module(home):
            if id(code) not in blocks:
                trail.append((code.co_filename, []))
                blocks = set(map(id, _nested(code)))
            trail[-1][1].append(traceback.tb_lineno)
        traceback = traceback.tb_next
    return trail


def _nested(code: CodeType) -> list[CodeType]:
    return [inner for each in code.co_consts if isinstance(each, CodeType) for inner in (each, *_nested(each))]
