"""From a program to numbers: choosing an executor, and preparing a program for it."""

from __future__ import annotations

import importlib
import os
import warnings
from collections.abc import Callable
from typing import TypeVar

from dy2static.ir.program import Program

from .base import Executable, ExecutorError
from .cpu import NativeProgram, load_runtime
from .fusion import fused
from .interpreter import Interpreter

__all__ = ["EXECUTORS", "Executable", "ExecutorError", "check_name", "choose", "fused", "prepare", "with_fallback"]

T = TypeVar("T")

EXECUTORS = ("native", "numpy", "cupy")

_fallback: list[str] = []  # The default, once the native executor has turned out not to work here.


def check_name(name: str, origin: str) -> str:
    if name not in EXECUTORS:
        raise ValueError(f"{origin} must be one of {', '.join(EXECUTORS)}, but is {name!r}")
    return name


def choose(requested: str | None = None) -> str:
    """An executor that is asked for by name never falls back to another."""
    if requested:
        return requested
    if named := os.environ.get("DY2STATIC_EXECUTOR"):
        return check_name(named, "DY2STATIC_EXECUTOR")
    if not _fallback:
        try:
            load_runtime()
            return "native"
        except ExecutorError as error:
            warnings.warn(f"{error}\nConverted functions will run on the slower NumPy interpreter.", stacklevel=2)
            _fallback.append("numpy")
    return _fallback[0]


def with_fallback(build: Callable[[str], T], requested: str | None) -> T:
    """`build(executor)`. If the default executor cannot compile this program, the interpreter takes it."""
    name = choose(requested)
    try:
        return build(name)
    except ExecutorError as error:
        if requested or os.environ.get("DY2STATIC_EXECUTOR"):
            raise
        warnings.warn(f"{error}\nThis program will run on the slower NumPy interpreter.", stacklevel=2)
        return build("numpy")


def prepare(program: Program, executor: str, kept: int = 0) -> Executable:
    if executor == "native":
        return NativeProgram(program, kept).run
    if executor == "numpy":
        return Interpreter(program, kept)
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise ExecutorError("the cupy executor needs CuPy: install the cuda12 or cuda13 extra") from error
    if not cupy.is_available():
        raise ExecutorError("the cupy executor needs a CUDA device, and CuPy finds none")
    return Interpreter(program, kept, cupy)
