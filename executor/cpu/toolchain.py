"""Compiling C with the machine's compiler, and loading the result."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from .. import cache
from ..base import ExecutorError
from .threads import thread_count

RUNTIME = Path(__file__).parent / "runtime"

# No -ffast-math: NaN, infinity and signed zero keep their meaning. Contraction is off so that a
# value recomputed by another kernel has the same bits; code that wants an FMA asks for one.
COMMON_FLAGS = (
    "-std=gnu11",
    "-fPIC",
    "-fwrapv",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=off",
    "-fopenmp-simd",
    "-w",
)
TARGET_FLAGS = {"x86_64": ("-march=native", "-mprefer-vector-width=512"), "aarch64": ("-mcpu=native",)}
RUNTIME_FLAGS = ("-O2", "-ffp-contract=fast")
_LINK = ("-shared", "-pthread", "-lm", *(("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()))


class Unit(NamedTuple):
    source: str
    flags: tuple[str, ...]


@functools.cache
def _compiler() -> list[str]:
    named = shlex.split(os.environ.get("CC", ""))
    for command in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(command[0]):
            # The user's own flags come last, so that they can override the target.
            return [path, *COMMON_FLAGS, *TARGET_FLAGS.get(platform.machine(), ()), *command[1:]]
    raise ExecutorError(
        f"no C compiler: {f'CC={named[0]} is not a program' if named else 'install gcc or clang, or set CC'}"
    )


@functools.cache
def _fingerprint() -> str:
    """Everything but the program that compiled code depends on."""
    binary = Path(_compiler()[0]).resolve()
    try:
        with open("/proc/cpuinfo") as lines:
            features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except OSError:
        features = platform.processor()
    sources = [path.read_text() for path in sorted(RUNTIME.glob("*.[ch]"))]
    return cache.digest(*_compiler(), str(binary), str(binary.stat().st_mtime), features, *sources)


def _run(*arguments: str | Path) -> None:
    try:
        done = subprocess.run([*_compiler(), *arguments], capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise ExecutorError(f"the C compiler could not be started: {error}") from error
    if done.returncode:
        raise ExecutorError(f"the C compiler ({_compiler()[0]}) failed:\n{done.stderr[:2000]}".rstrip())


def library(label: str, units: Sequence[Unit]) -> str:
    """The path of a shared library of `units`, compiled in parallel unless it is cached."""

    def build(folder: Path) -> Path:
        def compile_unit(number: int) -> Path:
            source = folder / f"unit{number}.c"
            source.write_text(units[number].source)
            _run(*units[number].flags, f"-I{RUNTIME}", "-c", source, "-o", source.with_suffix(".o"))
            return source.with_suffix(".o")

        with ThreadPoolExecutor(thread_count()) as pool:
            objects = list(pool.map(compile_unit, range(len(units))))
        _run(*objects, "-o", folder / "library.so", *_LINK)
        return folder / "library.so"

    key = cache.digest(_fingerprint(), *(part for unit in units for part in (unit.source, *unit.flags)))
    return str(cache.fetch(f"{label}-{key}.so", build))


@functools.cache
def load_runtime() -> ctypes.PyDLL:
    """The library that every compiled program calls into, built once per machine."""
    units = [Unit(f'#include "{path.name}"\n', RUNTIME_FLAGS) for path in sorted(RUNTIME.glob("*.c"))]
    try:
        runtime = ctypes.PyDLL(library("runtime", units), mode=ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise ExecutorError(f"the native runtime could not be loaded: {error}") from error
    runtime.d2s_set_threads(thread_count())
    return runtime
