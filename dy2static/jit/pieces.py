"""One run of statements that a skeleton hands to a compiled program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import CellType, FunctionType
from typing import Any

from dy2static import runtime, transformers
from dy2static.ir.errors import ConversionError, Span

from ..runtime.objects.journal import Variable
from ..runtime.objects.policy import Sequel
from ..runtime.objects.values import MISSING
from ..transformers import sequels
from ..transformers.cutting import Exit, Outline, Run
from ..transformers.names import bound_names
from ..transformers.side_exits import BOUNDS, is_while
from .parts import Part, State, converting
from .shortcuts import MISS

_FIRST_SIDE_EXITS, _ITERATIONS_PER_EXIT = 32, 8  # A loop that leaves more often is better run by Python.


class Piece:
    """The skeleton's variables are cells, in the order of `Outline.variables`."""

    def __init__(self, outline: Outline, run: Run, exits: Run, new_part: Callable[[str, Span], Part]) -> None:
        self.outline, self.run, self.exits = outline, run, exits
        self.signature = signature = outline.signature(run, exits)
        code, first, last = outline.code, run[0].lineno, run[-1].end_lineno
        lines = f"lines {first} to {last}" if last > first else f"line {first}"
        self.part = new_part(f"{code.co_qualname}, {lines}", Span(code.co_filename, first, code.co_name))
        sequel = Sequel(
            sequels.writes_to_results(outline.tree, run, bool(outline.loops_around(run[0]))),
            sequels.count_of_sweeps(outline.tree) > 1,
        )
        self.part.cache.policy = replace(self.part.cache.policy, sequel=sequel)
        positions = functools.partial(map, outline.variables.index)
        self._names, self._parameters = tuple(signature.parameters), list(positions(signature.parameters))
        self._results = [list(positions(each)) for each in signature.results]
        self._dropped = [list(positions(each)) for each in signature.dropped]
        self._side_exits = self._iterations = 0
        self._functions: dict[tuple[str, ...], FunctionType] = {}  # By the parameters that are bound.

    def __call__(self, cells: Sequence[CellType], names: dict[str, Any], *bounds: int) -> tuple[int, Any] | None:
        """How the statements ended, and any value that they returned. None if they have not been run."""
        try:
            given, args = self._names, [cells[i].cell_contents for i in self._parameters]
        except ValueError:
            held = {self.outline.variables[i]: Variable(cells[i]).load() for i in self._parameters}
            given = tuple(name for name in held if held[name] is not MISSING)
            args = [held[name] for name in given]
        if (function := self._functions.get(given) or self._converted(given, names, bool(bounds))) is None:
            return None
        if self.signature.shared or function.__globals__ is not names:
            function = self._sharing(function, cells, names)
        if (found := self.part.run(function, (*args, *bounds), {})) is MISS:
            return None
        exit_, value, results = found
        for position, result in zip(self._results[exit_], results):  # noqa: B905 (`strict` takes longer than the rest.)
            cells[position].cell_contents = result
            if result is MISSING:
                del cells[position].cell_contents
        for position in self._dropped[exit_]:
            cells[position].cell_contents = None  # What it held may be waiting to be freed.
        return exit_, value

    def resume(self, cells: Sequence[CellType], names: dict[str, Any], items: object) -> tuple[int, Any, object] | None:
        """For a loop with side exits. It also gives the items that are left, which are None for a `while`."""
        bounds = (items.start, items.stop, items.step) if type(items) is range else ()
        is_rare = self._side_exits < _FIRST_SIDE_EXITS or self._iterations > _ITERATIONS_PER_EXIT * self._side_exits
        if not is_rare or not (bounds or is_while(self.run[0])):
            self.part.state = State.ASLEEP
        if self.part.state is not State.AWAKE or (ending := self(cells, names, *bounds)) is None:
            return None
        exit_, value = ending
        if exit_ < len(Exit):
            self._iterations += len(range(*bounds)) if bounds else _ITERATIONS_PER_EXIT
            return exit_, value, None
        self._side_exits += 1
        self._iterations += (value - bounds[0]) // bounds[2] + 1 if bounds else value
        return exit_, None, range(value + bounds[2], *bounds[1:]) if bounds else None

    def _sharing(self, function: FunctionType, cells: Sequence[CellType], names: dict[str, Any]) -> FunctionType:
        code, named = function.__code__, dict(zip(self.outline.variables, cells, strict=True))
        return FunctionType(
            code, names, None, None, tuple(map(named.get, code.co_freevars, function.__closure__ or ()))
        )

    def _converted(self, given: tuple[str, ...], names: dict[str, Any], has_bounds: bool) -> FunctionType | None:
        outline, signature = self.outline, self.signature
        try:
            with converting():
                tree = outline.piece(self.run, self.exits, signature, every := (*given, *BOUNDS * has_bounds))
                code = transformers.convert_tree(tree, signature.shared, outline.code).code
        except ConversionError as error:
            self.part.refuse(error)
            return None
        changing = outline.changing_around(self.run) | ({*BOUNDS[:2], *bound_names(self.run)} if self.exits else set())
        self.part.cache.history.varying_numbers.update(f"arg{i}" for i, name in enumerate(every) if name in changing)
        closure = tuple(CellType(runtime) for _ in code.co_freevars)
        function = self._functions[given] = FunctionType(code, names, None, None, closure)
        return function
