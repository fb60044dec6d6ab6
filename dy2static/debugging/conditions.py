"""What became of each condition and loop, from a trace's record and its program."""

from __future__ import annotations

import itertools
import linecache
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import NamedTuple

from dy2static.ir.errors import Span
from dy2static.ir.program import IF, Program

from ..runtime.objects.decisions import Decisions, LoopRun
from .tables import counted, source

_LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass(frozen=True)
class Condition:
    """`kind` is "python" if it was decided while tracing, and "graph" if the program decides it each time it runs."""

    at: Span
    code: str
    kind: str
    outcome: str


class _SourceRange(NamedTuple):
    at: Span
    start: tuple[int, int]
    end: tuple[int, int]

    def text(self) -> str:
        lines = [linecache.getline(self.at.file, line).encode() for line in range(self.start[0], self.end[0] + 1)]
        lines[-1] = lines[-1][: self.end[1]]
        return " ".join(b"".join(lines)[self.start[1] :].decode(errors="replace").split())


def conditions_of(decisions: Decisions, program: Program) -> list[Condition]:
    loops: dict[Span, list[LoopRun]] = {}
    for (body, file), runs in decisions.loops.items():
        if not file.startswith(_LIBRARY):
            loops.setdefault(Span(file, body.co_firstlineno, body.co_name), []).extend(runs)
    operations = [each for each in program.body.walk_executed() if each.executed_blocks]
    own_loops = {at[:2]: each.type for each in operations if each.op.loops and (at := each.location) and not at.api}
    found = [_loop(at, runs, own_loops.get(at[:2], "while")) for at, runs in loops.items()]
    found += [each for each in _tests(decisions) if not (each.at in loops and source(each.at).startswith("while"))]
    # The rest are made by what a line calls, such as `max` or a recurrent layer, and by `and` and `or` as values.
    known = {each.at[:2] for each in found if each.kind == "graph"}
    for operation in operations:
        if (at := operation.location) and at[:2] not in known:
            outcome = "an `if` op" if operation.op is IF else f"a `{operation.type}` op"
            found.append(Condition(at._replace(api=""), source(at), "graph", f"{outcome}, from inside this line"))
    return list(dict.fromkeys(found))


def _loop(at: Span, runs: Sequence[LoopRun], op_name: str) -> Condition:
    rolled = [run for run in runs if run.is_rolled]
    unrolled = max(run.unrolled for run in rolled or runs)
    if not rolled:
        most = "up to " * any(run.unrolled != unrolled for run in runs)
        return Condition(at, source(at), "python", f"unrolled: {most}{counted(unrolled, 'iteration')}")
    why = " (too long to unroll)" * all(run.is_long for run in rolled)
    after = f", after {unrolled} unrolled" * bool(unrolled)
    return Condition(at, source(at), "graph", f"a `{op_name}` op{why}{after}")


def _tests(decisions: Decisions) -> Iterator[Condition]:
    spans: dict[_SourceRange, set[bool | None]] = {}
    for (code, _, offset), answers in decisions.conditions.items():
        spans.setdefault(_span(code, offset), set()).update(answers)
    negations = [span for span in spans if span.text().startswith(("not ", "not("))]
    for span in sorted(spans):
        answers = spans[span]
        line = source(span.at)
        if span.start != span.end:
            if not any(_is_inside(span, outer) for outer in negations):
                yield _condition(span.at, span.text(), answers)
        # The rest have no text of their own, since the transformers wrote them.
        elif line.startswith("case "):
            yield _condition(span.at, line, answers)
        elif None in answers and not line.startswith("assert"):
            yield Condition(span.at, line, "graph", "in an `if` op, as a break, continue or return may skip it")


def _condition(at: Span, code: str, answers: set[bool | None]) -> Condition:
    decided = " or ".join(str(answer) for answer in (True, False) if answer in answers)
    if None not in answers:
        return Condition(at, code, "python", decided)
    return Condition(at, code, "graph", "an `if` op" + f", or at times {decided} in Python" * bool(decided))


def _span(code: CodeType, offset: int) -> _SourceRange:
    line, end_line, column, end_column = next(itertools.islice(code.co_positions(), offset // 2, None))
    first = line or code.co_firstlineno
    end = (end_line or first, 2**16 if end_column is None else end_column)  # Python may be run without columns.
    return _SourceRange(Span(code.co_filename, first, code.co_name), (first, column or 0), end)


def _is_inside(span: _SourceRange, outer: _SourceRange) -> bool:
    return span != outer and span.at.file == outer.at.file and outer.start <= span.start and span.end <= outer.end
