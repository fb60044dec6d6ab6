"""Running a function that was refused: Python runs its skeleton, which calls compiled pieces and callees.

See transformers/cutting.py. Cuts are found one at a time, as the pieces are reached and refused. A piece that would
be slower than Python is put to sleep. The skeletons are then made again, without the hooks that are no longer needed.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from dy2static import transformers
from dy2static.ir.errors import ConversionError, Span, is_library_module

from ..core.tracer import is_tracing
from ..nn.layer import Layer
from ..runtime.objects.callees import is_converted_module, is_left_alone
from ..runtime.objects.values import as_unbound
from ..transformers.cutting import Outline, Run
from ..transformers.hooks import WrapCallees, dotted_name, timed
from ..transformers.syntax import RUNTIME, Node
from . import watching, worth
from .names import function_name
from .parts import Budget, Cut, Part, State, converting
from .pieces import Piece
from .program_cache import ProgramCache
from .shortcuts import MISS

_VISITS_BETWEEN_LOOKS = 64  # To a call, to see whether its callees have anything compiled.
LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "cupy", "pandas", "matplotlib", "torch", "jax", "tqdm"}
SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Fallback:
    """All that one converted function runs in place of its program."""

    def __init__(self, backend: str | None, is_timed: bool = False) -> None:
        self.backend, self.is_timed, self.budget = backend, is_timed, Budget()
        self.skeletons: dict[tuple[CodeType, str], Skeleton] = {}
        self._callees: dict[tuple[CodeType, str, type | None], Part] = {}
        self._refusals: dict[tuple[Span | None, str], Cut | None] = {}
        self._calls = self._scale = 0
        self.latest: tuple[Any, Any] = None, None  # The outermost, and its skeleton.

    def like(self, is_timed: bool = False, copied: Callable[[Any], Any] = lambda each: each) -> Fallback:
        """One that has yet to find its cuts. It holds what `copied` gives for any object of the user's."""
        return Fallback(self.backend, is_timed)

    def skeleton_of(self, function: FunctionType) -> Skeleton:
        code = function.__code__
        if (found := self.skeletons.get(key := (code, code.co_filename))) is None:
            with converting():
                found = self.skeletons.setdefault(key, self.new_skeleton(function))
        return found

    def new_skeleton(self, function: FunctionType) -> Skeleton:
        return Skeleton(self, function)

    def new_part(self, name: str, at: Span) -> Part:
        return Part(name, at, ProgramCache(self.backend, has_fallback=True), self.budget)

    def parts(self) -> Iterator[Part]:
        yield from list(self._callees.values())
        for skeleton in list(self.skeletons.values()):
            yield from (piece.part for piece in list(skeleton.pieces.values()))

    def cut(self, target: object, error: ConversionError) -> Cut | None:
        """The whole of that function or method has been refused."""
        function = function_of(target)
        return self.skeleton_of(function).cut(None, error) if isinstance(function, FunctionType) else None

    def cut_once(self, target: object, error: ConversionError) -> Cut | None:
        if (key := (error.at, error.problem)) not in self._refusals:
            self._refusals[key] = self.cut(target, error)
        return self._refusals[key]

    def run(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call of the outermost function."""
        self._calls = calls = self._calls + 1
        if calls < _VISITS_BETWEEN_LOOKS or not calls & (calls - 1):
            self._wake_if_larger(worth.scale(args, kwargs))
        if type(target) is MethodType:
            target, args = target.__func__, (target.__self__, *args)
        original, made = self.latest
        if original is not target or made.__defaults__ is not target.__defaults__:
            made = self._remembered(target)
        result = made(*args, **kwargs)
        if self.budget.spent:  # So that the next call has nothing left to do.
            self.budget.spent = 0
            self._remembered(target)
        return result

    def _remembered(self, target: Any) -> Any:
        made = self.bound(target)
        self.latest = (target, made) if type(target) is FunctionType else (None, None)
        return made

    def bound(self, target: Any) -> Any:
        """What to call for a function or a method that has been refused."""
        if isinstance(target, MethodType):
            return MethodType(self.bound(target.__func__), target.__self__)
        return self.skeleton_of(target).bound(target) if isinstance(target, FunctionType) else target

    def _wake_if_larger(self, scale: int) -> None:
        """What was too small to pay may do so now."""
        if scale > worth.GROWTH * self._scale:
            self._scale = scale
            for part in self.parts():
                part.wake()
            for skeleton in list(self.skeletons.values()):
                skeleton.switch_all_on()

    def part_for(self, target: Any) -> Part:
        code, owner = function_of(target).__code__, type(target.__self__) if isinstance(target, MethodType) else None
        if (part := self._callees.get(key := (code, code.co_filename, owner))) is None:
            at = Span(code.co_filename, code.co_firstlineno, code.co_name)
            part = self._callees[key] = self.new_part(function_name(target), at)
        return part

    def call(self, part: Part, target: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A call of a callee."""
        if (result := part.run(target, args, kwargs)) is not MISS:
            return result
        if (error := part.take_refusal()) is not None:
            report(part, error, self.cut(target, error))
        return self.in_python(part, target)(*args, **kwargs)

    def in_python(self, part: Part, target: Any) -> Any:
        return self.bound(target) if part.state is State.CUT else target


def report(part: Part, error: ConversionError, cut: Cut | None) -> None:
    if (watcher := watching.current.get()) and (cut or error.trail):
        watcher.refused(part.name.partition(",")[0], error, cut)


def function_of(target: Any) -> Any:
    return target.__func__ if isinstance(target, MethodType) else target


def users_function(callee: Any) -> Any:
    """The function or method that calling this comes to, if it is the user's, or a layer's."""
    target = MethodType(type(callee).__call__, callee) if isinstance(callee, Layer) else callee
    if not isinstance(function := function_of(target), FunctionType) or is_left_alone(function):
        return None
    home = str(function.__globals__.get("__name__", ""))
    if is_library_module(home):
        return target if is_converted_module(home) and function.__name__ in ("__call__", "forward") else None
    is_theirs = home.partition(".")[0] in LIBRARIES and home != "__main__"
    return None if is_theirs or RUNTIME in function.__code__.co_freevars else target


class _Site:
    """One call in a skeleton, and the key of each callee's own."""

    def __init__(self) -> None:
        self.visits, self.callees = 0, dict[Part, tuple[CodeType, str]]()


class Skeleton:
    """One function's. It is the `Plan` for that code, and its `_d2s`."""

    def __init__(self, family: Fallback, function: FunctionType) -> None:
        self.family, self._names, self._cell = family, function.__globals__, CellType(self)
        try:
            self.outline = Outline.of(function)
        except ConversionError:
            self.outline = None
        self.on: list[bool] = []  # By the number of each piece and each call.
        self.pieces: dict[int, Piece] = {}
        self.cuts: dict[int, Cut] = {}  # By line.
        self._sites: dict[int, _Site] = {}
        self._numbers: dict[object, int] = {}
        self._codes: dict[Run | None, CodeType | None] = {}  # None if there is nothing to add to the original.

    def cut(self, run: Run | None, error: ConversionError) -> Cut | None:
        if (outline := self.outline) is None:
            return None
        code = outline.code
        with converting():
            trail = [lines for file, lines in error.trail if file == code.co_filename]
            statement = outline.cut(run or outline.whole, trail)
            self._forget_codes()
        if statement is None:
            return None
        loops = [each.lineno for each in outline.loops_around(statement)]
        return self.cuts.setdefault(
            statement.lineno, Cut(Span(code.co_filename, statement.lineno, code.co_name), loops)
        )

    def _forget_codes(self) -> None:
        self._codes, self.family.latest = {}, (None, None)

    def switch_all_on(self) -> None:
        if not all(self.on):
            self.on[:] = [True] * len(self.on)
            self._forget_codes()

    def _switch_off(self, number: int) -> None:
        self.on[number] = False
        self._forget_codes()

    def _code(self, run: Run | None) -> CodeType | None:
        if run not in (codes := self._codes):
            with converting():
                code = self.outline and self.outline.skeleton(run, self)
            codes[run] = code if code and (run or RUNTIME in code.co_freevars) else None
        return codes[run]

    def bound(self, function: FunctionType) -> FunctionType:
        return function if (code := self._code(None)) is None else transformers.bound(code, function, self)

    def _has_programs(self, seen: set[Skeleton]) -> bool:
        """Whether running it has led to any compiled code."""
        if self in seen:
            return False
        seen.add(self)
        is_compiled = any(each.part.has_programs for each in list(self.pieces.values()))
        return is_compiled or any(self._leads_to_programs(site, seen) for site in list(self._sites.values()))

    def _leads_to_programs(self, site: _Site, seen: set[Skeleton]) -> bool:
        skeletons = self.family.skeletons
        return any(
            key in skeletons and skeletons[key]._has_programs(seen) if part.state is State.CUT else part.has_programs
            for part, key in list(site.callees.items())
        )

    # The plan

    def number_of(self, key: object) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self.on)
            self.on.append(True)
        return self._numbers[key]

    def switch_for(self, run: Run, side_exits: Run = ()) -> int | None:
        assert self.outline is not None
        if (number := self.number_of((run, side_exits))) not in self.pieces:
            self.pieces[number] = Piece(self.outline, run, side_exits, self.family.new_part)
        return number if self.on[number] else None

    def instrumented(self, node: Node) -> Node:
        return WrapCallees(self._switch_for_call).visit(node)

    def around_cut(self, statement: Node) -> Node:
        return timed(statement) if self.family.is_timed and statement.lineno in self.cuts else statement

    def _switch_for_call(self, call: Node) -> int | None:
        """None where the callee is now a global that cannot be compiled, as most are."""
        assert self.outline is not None
        first, *rest = dotted_name(call.func) or [""]
        if first and first not in self.outline.variables:
            found = self._names.get(first)
            while rest and isinstance(found, ModuleType):
                found = vars(found).get(rest.pop(0))
            if not rest and users_function(found) is None:
                return None
        number = self.number_of((call.lineno, call.col_offset, call.end_lineno, call.end_col_offset))
        self._sites.setdefault(number, _Site())
        return number if self.on[number] else None

    # The hooks

    def piece(self, number: int, variables: FunctionType) -> tuple[int, Any] | None:
        """None leaves the statements to the code that asks."""
        ending: tuple[int, Any] | None
        piece, cells, names = self.pieces[number], variables.__closure__ or (), variables.__globals__
        part = piece.part
        if part.state is State.AWAKE and not is_tracing() and (ending := piece(cells, names)):
            return ending
        self._settle(number)
        if part.state is not State.CUT or (code := self._code(piece.run)) is None:
            return None
        named = dict(zip(piece.outline.variables, cells, strict=True), **{RUNTIME: self._cell})
        try:
            run = FunctionType(code, names, None, None, tuple(named[name] for name in code.co_freevars))
            outcome: tuple[int, Any] | None = run()
            return outcome
        except NameError as error:
            if as_unbound(error) is error or error.name in piece.outline.code.co_freevars:
                raise
            raise as_unbound(error) from None

    def loop(self, number: int, variables: FunctionType, items: object) -> tuple[int, Any, object] | None:
        ending = (
            None
            if is_tracing()
            else self.pieces[number].resume(variables.__closure__ or (), variables.__globals__, items)
        )
        if ending is None:
            self._settle(number)
        return ending

    def _settle(self, number: int) -> None:
        piece = self.pieces[number]
        if (error := piece.part.take_refusal()) is not None:
            report(piece.part, error, self.cut(piece.run, error))
        if piece.part.state is State.ASLEEP or (piece.exits and piece.part.state is State.CUT):
            self._switch_off(number)

    def callee(self, number: int, callee: Any) -> Any:
        site, family = self._sites[number], self.family
        site.visits += 1
        if not site.visits % _VISITS_BETWEEN_LOOKS and self.on[number] and not self._leads_to_programs(site, set()):
            self._switch_off(number)
        target = users_function(callee) if self.on[number] and not is_tracing() else None
        if target is None or (code := function_of(target).__code__).co_flags & SUSPENDS:
            return callee
        site.callees[part := family.part_for(target)] = code, code.co_filename
        # Once it is refused, no frame of ours comes between, so that a recursion can go as deep as it did.
        return (
            functools.partial(family.call, part, target)
            if part.state is State.AWAKE
            else family.in_python(part, target)
        )
