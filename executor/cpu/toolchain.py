"""Compiling C with the machine's compiler, and loading the result."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from .. import cache
from ..base import Executable, ExecutorError
from ..privacy import has_owners
from .threads import thread_count

T = TypeVar("T")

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
def compiler() -> list[str]:
    """The command, with the flags that every compilation takes."""
    if not has_owners():
        raise ExecutorError("no C compiler: native code needs a POSIX system, such as Linux or WSL")
    setting = os.environ.get("CC", "")
    try:
        named = [setting] if shutil.which(setting) else shlex.split(setting)  # A path may have spaces in it.
    except ValueError as error:
        raise ExecutorError(f"no C compiler: CC={setting} is not a command ({error})") from error
    for command in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(command[0]):
            # The user's own flags come last, so that they can override the target.
            return [os.path.abspath(path), *COMMON_FLAGS, *TARGET_FLAGS.get(platform.machine(), ()), *command[1:]]
    raise ExecutorError(
        f"no C compiler: {f'CC={named[0]} is not a program' if named else 'install gcc or clang, or set CC'}"
    )


@functools.cache
def _fingerprint() -> str:
    """Everything but the program that compiled code depends on."""
    binary = Path(compiler()[0]).resolve()
    try:
        with open("/proc/cpuinfo") as lines:
            features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except OSError:
        features = platform.processor()
    sources = [path.read_text() for path in sorted(RUNTIME.glob("*.[ch]"))]
    return cache.digest(*compiler(), str(binary), str(binary.stat().st_mtime), features, *sources)


def _run(folder: Path, commands: Sequence[Sequence[str]]) -> None:
    """Run the compiler in `folder` with each list of arguments, on as many cores as there are.

    No threads or pipes: the first cannot be started while Python exits, and a fork would hold the second open.
    """
    waiting, running, most = list(enumerate(commands)), dict[subprocess.Popen[bytes], Path](), thread_count()
    try:
        while waiting or running:
            while waiting and len(running) < most:
                number, arguments = waiting.pop(0)
                log = folder / f"{number}.log"
                running[_start(arguments, log)] = log
            if len(running) == 1:
                next(iter(running)).wait()
            else:
                time.sleep(0.002)
            for process in [each for each in running if each.poll() is not None]:
                _check(process.returncode, running.pop(process))
    finally:
        for process in running:
            with contextlib.suppress(ProcessLookupError, PermissionError):  # It may just have ended.
                os.killpg(process.pid, signal.SIGKILL)  # With its own children, which would go on writing.
            process.wait()


def _start(arguments: Sequence[str], log: Path) -> subprocess.Popen[bytes]:
    environment = {**os.environ, "TMPDIR": str(log.parent), "LC_ALL": "C"}  # `_check` reads the messages.
    with log.open("wb") as output:
        try:
            return subprocess.Popen(
                [*compiler(), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                process_group=0,
            )
        except OSError as error:
            raise ExecutorError(f"the C compiler could not be started: {error}") from error


def _check(status: int, log: Path) -> None:
    if status == 0:
        return
    said = log.read_text(errors="replace")
    for number in (errno.ENOSPC, errno.EDQUOT):
        if os.strerror(number) in said:
            raise OSError(number, os.strerror(number))  # The cache will try another folder.
    log.write_bytes(bytes(1 << 16))  # Raises if the disk is too full for the compiler to have said so.
    ending = f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else "failed"
    raise ExecutorError(f"the C compiler ({compiler()[0]}) {ending}:\n{said[:2000]}".rstrip(":\n"))


def library(label: str, units: Sequence[Unit]) -> str:
    """The path of a shared library of `units`, compiled in parallel unless it is cached."""

    def build(folder: Path) -> Path:
        stems = [str(folder / f"unit{number}") for number in range(len(units))]
        commands = []
        for stem, unit in zip(stems, units, strict=True):
            Path(f"{stem}.c").write_text(unit.source)
            commands.append([*unit.flags, f"-I{RUNTIME}", "-c", f"{stem}.c", "-o", f"{stem}.o"])
        _run(folder, commands)
        _run(folder, [[*(f"{stem}.o" for stem in stems), "-o", str(built := folder / "library.so"), *_LINK]])
        if not built.is_file():
            raise ExecutorError(f"the C compiler ({compiler()[0]}) reported success, but wrote no library")
        return built

    key = cache.digest(_fingerprint(), *(part for unit in units for part in (unit.source, *unit.flags)))
    return str(cache.fetch(f"{label}-{key}.so", build))


def _load(label: str, units: Sequence[Unit], open_library: Callable[[str], T]) -> T:
    while True:
        path = library(label, units)
        try:
            return open_library(path)
        except OSError as error:
            if os.path.exists(path):  # Otherwise another process has just evicted it.
                raise ExecutorError(f"the compiled {label} could not be loaded: {error}") from error


def _length(source: Path) -> int:
    """With the headers that it includes, some of which it does once for each dtype."""
    text = source.read_text()
    return len(text) + sum((RUNTIME / name).stat().st_size for name in re.findall(r'#include "(.*)"', text))


@functools.cache
def load_runtime() -> ctypes.PyDLL:
    """The library that every compiled program calls into, built once per machine."""
    sources = sorted(sorted(RUNTIME.glob("*.c")), key=_length, reverse=True)  # So that no core is left with a long one.
    units = [Unit(f'#include "{path.name}"\n', RUNTIME_FLAGS) for path in sources]
    runtime = _load("runtime", units, functools.partial(ctypes.PyDLL, mode=ctypes.RTLD_GLOBAL))
    runtime.d2s_set_threads(thread_count())
    return runtime


def load_program(units: Sequence[Unit], description: tuple[Any, ...]) -> Executable:
    """A Python function that runs `d2s_program` (see runtime/python.c). The library is unloaded with it."""
    load = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.py_object)(("d2s_load_program", load_runtime()))
    return _load("program", units, lambda path: cast(Executable, load(os.fsencode(path), description)))
