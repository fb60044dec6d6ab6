"""From a program to numbers: choosing an executor, and preparing a program for it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from dy2static.ir.program import Program
from dy2static.ir.types import Array

from . import places
from .base import Executable, ExecutorError
from .cpu import NativeProgram, load_runtime
from .cpu.metered import MeteredNativeProgram
from .cpu.weights import PackedWeight
from .cuda.program import CudaProgram
from .interpreter import Interpreter
from .meter import Metered, MeteredInterpreter, Watchable
from .notice import compiling
from .places import Place
from .plan.fusion import fused

__all__ = [
    "EXECUTORS",
    "Executable",
    "ExecutorError",
    "check_name",
    "choose",
    "fused",
    "prepare",
    "prepare_with_weights",
    "with_fallback",
]

T = TypeVar("T")

EXECUTORS = ("native", "numpy", "cupy")

_fallback: list[str] = []  # The default, once the native executor has turned out not to work here.


def check_name(name: str, origin: str) -> str:
    if name not in EXECUTORS:
        raise ValueError(f"{origin} must be one of {', '.join(EXECUTORS)}, but is {name!r}")
    return name


def choose(requested: str | None = None, place: Place | None = None) -> str:
    """The executor for tensors on `place`, or on the default device. One that is named never falls back to another."""
    if requested:
        return requested
    if named := os.environ.get("DY2STATIC_EXECUTOR"):
        return check_name(named, "DY2STATIC_EXECUTOR")
    if (place or places.default()).is_gpu_place():
        return "cupy"
    if not _fallback:
        try:
            load_runtime()
            return "native"
        except ExecutorError as error:
            warnings.warn(f"{error}\nConverted functions will run on the slower NumPy interpreter.", stacklevel=2)
            _fallback.append("numpy")
    return _fallback[0]


def with_fallback(build: Callable[[str], T], requested: str | None, place: Place | None = None) -> T:
    """`build(executor)`. If the default executor cannot compile this program, the interpreter takes it."""
    if isinstance(requested, Metered):
        return with_fallback(
            lambda name: build(Metered(name, requested.report, requested.weighs)), str(requested), place
        )
    with compiling():
        name = choose(requested, place)
        try:
            return build(name)
        except ExecutorError as error:
            if requested or os.environ.get("DY2STATIC_EXECUTOR"):
                raise
            warnings.warn(f"{error}\nThis program will run on the slower NumPy interpreter.", stacklevel=2)
            return build("numpy")


def prepare(program: Program, executor: str, kept: int = 0, place: Place = places.CPU) -> Executable:
    """The result takes and gives arrays on `place`, wherever the executor itself runs."""
    with compiling():
        run = _executable(program, executor, kept, place)
    if (executor == "cupy") == place.is_gpu_place():
        return run

    def elsewhere(arrays: Sequence[Array], bundle: Any, keep_bundle: bool, /) -> Sequence[Any]:
        *outputs, saved = run([*map(places.to_host, arrays)], bundle, keep_bundle)
        return [*(places.moved(array, place) for array in outputs), saved]

    return elsewhere


def prepare_with_weights(
    program: Program, executor: str, steady: Collection[int], place: Place
) -> tuple[Executable, Sequence[PackedWeight]]:
    """As `prepare`, given the inputs that seldom change. The listed weights' panels come after the other inputs."""
    if executor != "native" or isinstance(executor, Metered) or place.is_gpu_place():
        return prepare(program, executor, 0, place), ()
    with compiling():
        native = NativeProgram(program, 0, steady)
    return native.run, native.packed_weights


def _executable(program: Program, executor: str, kept: int, place: Place) -> Executable:
    request = executor if isinstance(executor, Metered) else None
    if executor == "native":
        return MeteredNativeProgram(program, kept, request) if request is not None else NativeProgram(program, kept).run
    run: Watchable
    run = CudaProgram(program, kept, place.gpu_device_id()) if executor == "cupy" else Interpreter(program, kept)
    return MeteredInterpreter(run, request) if request is not None else run
