"""`dy2static doctor`: what this machine offers, and what is wrong with it."""

from __future__ import annotations

import contextlib
import difflib
import importlib.metadata
import os
import platform
import shlex
import shutil
import subprocess
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dy2static import executor
from dy2static.executor import cache
from dy2static.executor.cpu import toolchain
from dy2static.executor.cpu.threads import thread_count
from dy2static.executor.cuda import device
from dy2static.ir.builder import Builder
from dy2static.ir.program import Program
from dy2static.ir.types import FLOAT32, TensorType

from ..debugging.tables import size

_VECTOR_FEATURES = ("sse4_2", "avx", "avx2", "fma", "f16c", "avx512f", "avx512bw", "asimd", "asimdhp", "sve", "sve2")
# After `DY2STATIC_`.
_OWN_SETTINGS = ("CACHE_DIR", "CACHE_MB", "CHECKPOINT_MB", "EXECUTOR", "FULL_TRACEBACK", "LOG", "VERIFY")
_OTHER_SETTINGS = ("CC", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES", "XDG_CACHE_HOME")


class _Problem(Exception):
    """Something keeps the library from working as it should."""


def versions() -> str:
    try:
        own = importlib.metadata.version("dy2static")
    except importlib.metadata.PackageNotFoundError:
        own = "run from a checkout"
    return f"{own}, with Python {platform.python_version()} and NumPy {np.__version__}, on {platform.system()}"


def _compiler() -> str:
    path, *flags = toolchain.compiler()
    own = [flag for flag in flags if flag not in toolchain.COMMON_FLAGS]
    said = subprocess.run(
        [*toolchain.compiler(), "--version"], capture_output=True, text=True, errors="replace", timeout=30, check=False
    )
    return "\n".join([shlex.join([path, *own]), *said.stdout.splitlines()[:1]])


def _native_code() -> str:
    program, given = Program(), np.arange(5, dtype=FLOAT32)
    x = program.body.add_param(TensorType(given.shape, FLOAT32))
    with Builder(program.body).active() as builder:
        builder.finish([x * x + x])
    try:
        result = executor.prepare(program, "native")([given], None, False)[0]
    except executor.ExecutorError as error:
        raise _Problem(f"{error}\nConverted functions run on the slower NumPy interpreter.") from None
    if not np.array_equal(result, given * given + given):
        raise _Problem("a compiled program gave a wrong result")
    return "a test program compiles and runs"


def _cpu() -> str:
    facts: dict[str, str] = {}
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            name, _, value = line.partition(":")
            facts.setdefault(name.strip(), value.strip())
    features = [each for each in _VECTOR_FEATURES if each in facts.get("flags", facts.get("Features", "")).split()]
    model = facts.get("model name") or platform.processor() or "unknown model"
    return f"{model} ({platform.machine()})\nvector features: {' '.join(features) or 'none known'}"


def _threads() -> str:
    return f"{thread_count()}, of {os.cpu_count()} cores on this machine"


def _gpu() -> str:
    try:
        cupy = device.open_gpu(0).cupy
    except executor.ExecutorError as error:
        return f"none: {error}"
    runtime = cupy.cuda.runtime
    cards = map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
    lines = [f"gpu:{i} is {card['name'].decode()}, with {size(card['totalGlobalMem'])}" for i, card in enumerate(cards)]
    return "\n".join([*lines, f"CuPy {cupy.__version__}"])


def _executor() -> str:
    with warnings.catch_warnings(action="ignore"):  # That native code does not work has been said.
        return executor.choose()


def _cache() -> str:
    usage = cache.usage()
    text = f"{usage.directory}\n{entries(usage)}, of at most {size(usage.limit)}"
    if obstacle := cache.obstacle():
        raise _Problem(f"{text}\nNew code cannot be kept there: {obstacle}")
    return text


def entries(usage: cache.Usage) -> str:
    return f"{usage.entries:,} {'entry' if usage.entries == 1 else 'entries'}, {size(usage.bytes)}"


def _settings() -> str:
    names = sorted(name for name in os.environ if name.startswith("DY2STATIC_") or name in _OTHER_SETTINGS)
    return "\n".join(f"{name}={os.environ[name]}{_if_unread(name)}" for name in names) or "none in the environment"


def _if_unread(name: str) -> str:
    own = name.removeprefix("DY2STATIC_")
    if name in _OTHER_SETTINGS or own in _OWN_SETTINGS or own.startswith("TEST_"):
        return ""
    guesses = [f"; did you mean DY2STATIC_{each}?" for each in difflib.get_close_matches(own, _OWN_SETTINGS, 1)]
    return f"  (nothing reads this{''.join(guesses)})"


_TOPICS: dict[str, Callable[[], str]] = {
    "dy2static": versions,
    "Compiler": _compiler,
    "Native code": _native_code,
    "CPU": _cpu,
    "Threads": _threads,
    "GPU": _gpu,
    "Executor": _executor,
    "Cache": _cache,
    "Graphviz": lambda: shutil.which("dot") or "not found; only `draw` needs it",
    "Settings": _settings,
}


def examination() -> tuple[str, list[str]]:
    """The report, and the topics that have a problem. One that fails does not hide the rest."""
    lines, problems, width = [], [], max(map(len, _TOPICS)) + 2
    for topic, examine in _TOPICS.items():
        try:
            text = examine()
        except Exception as error:
            text = f"PROBLEM: {error}"
            problems.append(topic)
        lines += [f"{topic * (i == 0):{width}}{line}" for i, line in enumerate(text.splitlines())]
    return "\n".join(lines), problems
