"""`profile`: where the time of a call goes."""

from __future__ import annotations

import collections
import itertools
import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dy2static.executor.meter import MOST_LAPS, MeteredProgram, Run, now
from dy2static.ir import labels
from dy2static.ir.errors import Span, user_error

from .. import device, files
from ..core.structures import Invocation
from ..jit.tracebacks import hiding_our_frames
from .dry_run import DryRun, dry_running, seeds_for
from .kernels import Kernel, Shares, described
from .observer import Fallback, MeteringObserver, Observer
from .reach import has_torch
from .state import State
from .tables import counted, duration, source, table

_MOST_REPEATS, _LEAST_REPEATS, _BUDGET = 50, 3, 10**9  # Nanoseconds, for each of the two kinds of call.
_MOST_ROWS = 15

Event = Mapping[str, str | float | Mapping[str, str | list[str]]]  # Of a Chrome trace.


@dataclass(frozen=True)
class KernelTime:
    """Per call, for all the kernels that are alike. `runs` counts every iteration of the loops around them."""

    kernel: Kernel
    runs: int
    seconds: float


@dataclass(frozen=True)
class LineTime:
    """Seconds per call. A kernel that was fused from several lines is shared by an estimate of their ops' cost."""

    at: Span | None
    forward: float
    backward: float

    @property
    def seconds(self) -> float:
        return self.forward + self.backward


class _Timing(NamedTuple):
    """One call, in nanoseconds. The profiler's own work lies between the two spans."""

    spans: dict[str, tuple[int, int]]
    runs: list[tuple[str, Run]]
    busy: int

    @property
    def total(self) -> int:
        return sum(end - start for start, end in self.spans.values())


@dataclass(frozen=True, repr=False)
class Profile:
    """`seconds` is the median of ordinary calls. The rest are medians of calls that time each step, slowest first."""

    function: str
    executor: str
    repeat: int
    seconds: float
    python_seconds: float
    kernels: list[KernelTime]
    lines: list[LineTime]
    fallbacks: list[Fallback]
    _events: list[Event] = field(compare=False)

    @property
    def forward_seconds(self) -> float:
        return sum(line.forward for line in self.lines)

    @property
    def backward_seconds(self) -> float:
        return sum(line.backward for line in self.lines)

    def save_trace(self, path: files.PathLike) -> None:
        """Write one call as a Chrome trace, for Perfetto or chrome://tracing."""
        with files.replacing(path) as stream:
            stream.write(json.dumps({"traceEvents": self._events, "displayTimeUnit": "ns"}).encode())

    def table(self, rows: int | None = _MOST_ROWS) -> str:
        """The slowest `rows` kernels and lines, or with None all of them."""
        _require_count("rows", rows)
        whole = self.forward_seconds + self.backward_seconds + self.python_seconds
        parts = {"forward": self.forward_seconds, "backward": self.backward_seconds, "Python": self.python_seconds}
        where = f"on the {self.executor} executor" if self.executor else "eagerly"
        text = [
            f"`{self.function}` takes {duration(self.seconds)} {where} (median of {counted(self.repeat, 'call')}).",
            f"Timed step by step: {', '.join(f'{name} {duration(each)}' for name, each in parts.items() if each)}.",
        ]
        for fallback in self.fallbacks:
            text.append(f"`{fallback.function}` runs eagerly, which counts as Python: {fallback.error.problem}")
        if whole - self.python_seconds > 2 * self.seconds:
            text.append("The steps are so short that timing them slows them, so the shares are rough.")
        by_kernel = [
            (duration(each.seconds), f"{each.seconds / whole:.1%}", f"{each.runs:,}", *_cells(each.kernel))
            for each in self.kernels
        ]
        by_line = [
            (
                f"{each.seconds / whole:.1%}",
                *(duration(part) if part else "" for part in (each.forward, each.backward)),
                labels.place(each.at),
                source(each.at),
            )
            for each in self.lines
        ]
        text += table("By kernel", ">time|>share|>runs|phase|line|ops|shape", by_kernel, rows, "kernels")
        return "\n".join(text + table("By line", ">share|>forward|>backward|line|code", by_line, rows, "lines"))

    def __repr__(self) -> str:
        return self.table()


def _require_count(name: str, given: object) -> None:
    if given is not None and (type(given) is not int or given < 1):
        raise user_error(ValueError, f"`{name}` must be a positive integer or None, but is {given!r}")


def _cells(kernel: Kernel) -> tuple[str, ...]:
    return kernel.phase, kernel.where, kernel.name, kernel.shape


@hiding_our_frames
def profile(function: Any, /, *args: Any, repeat: int | None = None, **kwargs: Any) -> Profile:
    """Time `function(*args, **kwargs)` and its backward, by kernel and by line.

    Each of the `repeat` calls starts from the same state, and their effects are undone. By default there
    are up to 50, or as many as a second allows. `save_trace(path)` on the result writes a Chrome trace.
    """
    _require_count("repeat", repeat)
    observer = MeteringObserver(measures_memory=False)
    with dry_running("profile", Invocation(function, args, kwargs), repeat=repeat) as dry_run:
        ordinary = list(_timings(dry_run, Observer(), repeat))
        metered = list(_timings(dry_run, observer, repeat))
    steps = {run.program: described(run.program, run.is_backward) for _, run in metered[-1].runs}
    kernels, lines = _tallied(metered, steps)
    return Profile(
        dry_run.name,
        observer.executors(),
        len(ordinary),
        statistics.median(each.total for each in ordinary) / 1e9,
        max(0, statistics.median(each.total - each.busy for each in metered)) / 1e9,
        kernels,
        lines,
        list(observer.fallbacks.values()),
        list(_events(dry_run.name, metered[-1], steps)),
    )


def _timings(dry_run: DryRun, observer: Observer, repeat: int | None) -> Iterator[_Timing]:
    _timed(dry_run, observer)  # This one compiles.
    start = now()
    for count in range(repeat or _MOST_REPEATS):
        if repeat is None and count >= _LEAST_REPEATS and now() - start > _BUDGET:
            break
        yield _timed(dry_run, observer)


def _timed(dry_run: DryRun, observer: Observer) -> _Timing:
    observer.runs, observer.busy = [], 0
    with dry_run.from_the_start(observer):
        start = _synchronized_now()
        result = dry_run.call.run()
        spans = {"call": (start, _synchronized_now())}
        if not dry_run.has_trained() and any(seeds := seeds_for(State({"result": result}))):
            start = _synchronized_now()
            dry_run.gradients(seeds)
            spans["backward"] = start, _synchronized_now()
    return _Timing(spans, observer.runs, observer.busy)


def _synchronized_now() -> int:
    device.synchronize()
    if has_torch():
        from . import pytorch

        pytorch.synchronize()
    return now()


Steps = dict[MeteredProgram, list[tuple[Kernel, Shares]]]


def _tallied(timings: Sequence[_Timing], steps: Steps) -> tuple[list[KernelTime], list[LineTime]]:
    runs, seconds = collections.Counter[Kernel](), collections.defaultdict[Kernel, float](float)
    by_line = collections.defaultdict[Span | None, dict[str, float]](lambda: {"forward": 0.0, "backward": 0.0})
    for program, kernels in steps.items():
        calls = [own for each in timings if (own := [run for _, run in each.runs if run.program is program])]
        counts = np.sum([run.counts for run in calls[-1]], axis=0)
        times = np.median([sum(run.times - run.counts * run.lap_cost for run in call) for call in calls], axis=0)
        for (kernel, shares), count, time in zip(kernels, counts.tolist(), np.maximum(times, 0) / 1e9, strict=True):
            if count:
                runs[kernel] += count
                seconds[kernel] += float(time)
                for (phase, at), share in shares.items():
                    by_line[at][phase] += float(time) * share
    return (
        sorted((KernelTime(each, runs[each], seconds[each]) for each in runs), key=lambda each: -each.seconds),
        sorted((LineTime(at, **phases) for at, phases in by_line.items()), key=lambda each: -each.seconds),
    )


def _events(function: str, timing: _Timing, steps: Steps) -> Iterator[Event]:
    origin = timing.spans["call"][0]

    def event(name: str, category: str, start: int, end: int, **details: str | list[str]) -> Event:
        when = {"ts": (start - origin) / 1000, "dur": (end - start) / 1000}
        return {"name": name, "cat": category, "ph": "X", **when, "pid": 1, "tid": 1, "args": details}

    for name, span in timing.spans.items():
        yield event(f"{function}: {name}", "python", *span)
    for name, run in timing.runs:
        phase, laps = "backward" if run.is_backward else "forward", run.laps.tolist()
        cut = {"note": f"Only the first {MOST_LAPS:,} steps are shown."} if len(laps) <= run.counts.sum() else {}
        yield event(f"{name}: {phase} program", "program", run.start, run.end, **cut)
        shown = [(each, each.name, each.where, list(map(source, each.lines))) for each, _ in steps[run.program]]
        for (step, start), (_, end) in itertools.pairwise(laps):
            kernel, label, line, code = shown[step]
            yield event(label, kernel.phase, start, end, line=line, code=code, shape=kernel.shape)
