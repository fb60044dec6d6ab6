"""`if`, and the operators that branch. A Python condition stays Python; a traced one becomes an op."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError, Span
from dy2static.ir.program import Block
from dy2static.ir.types import BOOL

from ..tensor.box import Tensor, clock
from ..tensor.number import Number
from ..transformers.chains import LONGEST_CHAIN
from . import calls, effects, flattening, layouts, lists, snapshots, widening
from .aliases import Staleness
from .journal import Contents, Place, Region, Variable
from .layouts import Broken, Layout, Same, Union
from .trace import Trace, current
from .values import MISSING, SIGNALS, Choice, Unreachable, Unusable

_DEEPEST_RECURSION = 32
_UNDECIDED = object()


def variables(cells: FunctionType) -> list[Variable]:
    """The variables in the closure of a lambda that the transformers made to name them."""
    return [
        Variable(cell, name) for name, cell in zip(cells.__code__.co_freevars, cells.__closure__ or (), strict=True)
    ]


def enter(cells: FunctionType) -> None:
    """A converted function starts: its variables, and its `**kwargs`, are new."""
    journal, code = current().journal, sys._getframe(1).f_code
    has_keywords = code.co_flags & 0x08  # CO_VARKEYWORDS
    keywords = (
        code.co_varnames[code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & 0x04)]
        if has_keywords
        else None
    )
    for variable in variables(cells):
        journal.note_birth(variable.owner)
        if variable.key == keywords:
            journal.note_birth(variable.get())


def truth(value: Any) -> Any:
    """`bool(value)`: a Python bool, or a traced one."""
    if value is True or value is False:
        return value
    if isinstance(value := widening.for_float(value), Choice):
        return decide(truth, value)
    if isinstance(value, Tensor):
        value = value.item()
    if isinstance(value, Number):
        return Number(ops.cast(value.value, BOOL))
    if isinstance(value, list):
        return lists.length(value) > 0
    for name in ("__bool__", "__len__"):
        if (method := calls.user_method(value, name)) is not None:
            return truth(method())
    current().aliases.check(value)
    return bool(value)


def decided(value: Any) -> bool:
    """The condition of a block that yields."""
    condition = truth(value)
    if isinstance(condition, Number):
        raise ConversionError(
            "A `yield` is under a condition that depends on a tensor.",
            why="A generator cannot be suspended in the middle of a branch or loop of the program.",
            fix="Append the values to a list, and return that.",
        )
    return bool(condition)


def not_(condition: Any) -> Any:
    return Number(~condition.value) if isinstance(condition, Number) else not condition


def and_(first: Any, *rest: Callable[[], Any]) -> Any:
    first, rest = _left_half(and_, first, rest)
    return if_expression(truth(first), lambda: and_(rest[0](), *rest[1:]), lambda: first) if rest else first


def or_(first: Any, *rest: Callable[[], Any]) -> Any:
    first, rest = _left_half(or_, first, rest)
    return if_expression(truth(first), lambda: first, lambda: or_(rest[0](), *rest[1:])) if rest else first


def _left_half(
    combine: Callable[..., Any], first: Any, rest: tuple[Callable[[], Any], ...]
) -> tuple[Any, tuple[Callable[[], Any], ...]]:
    """A long chain is grouped in halves, so that its branches nest only to the logarithm of its length."""
    half = len(rest) // 2
    return (combine(first, *rest[:half]), rest[half:]) if len(rest) > LONGEST_CHAIN else (first, rest)


def first_case(otherwise: Callable[[], Any], *cases: tuple[Callable[[], Any], Callable[[], Any]]) -> Any:
    """A chain of conditional expressions, grouped in halves. Each case is its condition and its value."""
    if len(cases) == 1:
        return if_expression(cases[0][0](), cases[0][1], otherwise)
    half = len(cases) // 2
    found = first_case(lambda: _UNDECIDED, *cases[:half])

    def completed(value: Any) -> Any:
        return first_case(otherwise, *cases[half:]) if value is _UNDECIDED else value

    return decide(completed, found) if isinstance(found, Choice) else completed(found)


def if_expression(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if isinstance(condition, Number):
        return branch(condition.value, then, otherwise)
    return then() if condition else otherwise()


def nothing() -> None:
    return None


def if_statement(condition: Any, then: Any, otherwise: Any, cells: FunctionType) -> None:
    if isinstance(condition, Number):
        branch(condition.value, then, otherwise or nothing, variables(cells))
    elif arm := then if condition else otherwise:
        arm()


def decide(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`, branching on the first operand that is a `Choice`."""
    position = next(i for i, operand in enumerate(operands) if isinstance(operand, Choice))
    choice = operands[position]

    def with_alternative(value: Any) -> Any:
        if value is MISSING:
            raise UnboundLocalError(f"{choice.label} has no value on this path")
        return function(*operands[:position], value, *operands[position + 1 :])

    return select(choice.tag, choice.alternatives, with_alternative)


def select(tag: Value, options: Sequence[Any], function: Callable[[Any], Any], first: int = 0) -> Any:
    """`function(options[tag - first])`."""
    if len(options) == 1:
        return function(options[0])
    half = len(options) // 2
    return branch(
        tag < first + half,
        lambda: select(tag, options[:half], function, first),
        lambda: select(tag, options[half:], function, first + half),
    )


class Arm:
    """A block of the program, traced from a Python function, whose writes have been undone."""

    def __init__(
        self, trace: Trace, start: int, assigned: Iterable[Place], run: Callable[[], Any], block: Block
    ) -> None:
        self.block, self.result, self.raised = block, None, False
        self.region: Region
        with trace.inside(block), trace.journal.tentatively(start) as self.region:
            for place in assigned:
                trace.journal.log(place)
            try:
                with trace.keeping_grad_mode():
                    self.result = run()
            except Unreachable:
                self.raised = True
            except SIGNALS:
                raise
            except (Exception, SystemExit) as error:  # Eager mode would raise it only if it came this way.
                effects.raise_when_reached(error)
                self.raised = True

    @contextlib.contextmanager
    def resumed(self, trace: Trace) -> Iterator[None]:
        """Go back to the end of the block, with its writes in force."""
        with trace.inside(self.block), trace.journal.tentatively(self.region.start):
            trace.journal.redo(self.region)
            yield

    def snapshots(self, trace: Trace, places: Iterable[Place]) -> list[Layout]:
        """What the places, and then the result, hold at the end of the block."""
        with self.resumed(trace):
            return [
                *(snapshot(trace, place, self.region.start) for place in places),
                snapshots.describe(self.result, self.region.start),
            ]


def snapshot(trace: Trace, place: Place, start: int) -> Layout:
    value = place.visible()
    if isinstance(place, Contents):
        if isinstance(value, set):
            return Same(frozenset(value))
        trace.journal.note_birth(value)
    return snapshots.describe(value, start)


def joined(place: Place, a: Layout, b: Layout) -> Layout:
    layout = snapshots.join(a, b, place.label)
    if isinstance(place, Contents) and (
        isinstance(layout, Union) or (isinstance(layout, layouts.Sequenced) and not isinstance(place.owner, list))
    ):
        return snapshots.broken(
            place.label, "has different keys or members", "Create every entry before the branch or loop."
        )
    return layout


def restore(trace: Trace, place: Place, layout: Layout, leaves: Any) -> None:
    """Write to the place what the program's values say that it holds."""
    if isinstance(place, Contents) and isinstance(layout, Broken):
        trace.aliases.spoil(place.owner, layout.reason)
        return
    if isinstance(place, Contents):
        layout = (
            dataclasses.replace(layout, origins=())
            if isinstance(layout, (layouts.Struct, layouts.Sequenced))
            else layout
        )
    value = layouts.rebuild(layout, leaves, place.label)
    if isinstance(place, Staleness) and not isinstance(value, Unusable):
        return
    trace.journal.log(place)
    place.set(value)


def branch(
    condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any], assigned: Sequence[Place] = ()
) -> Any:
    """Trace both arms, and merge what they wrote and returned into the results of an `if`."""
    trace, start = current(), next(clock)
    site = getattr(then, "__code__", None)
    if assigned and trace.open_branches.count(site) >= _DEEPEST_RECURSION:
        raise recursion_error()
    trace.open_branches.append(site)
    try:
        arms = [Arm(trace, start, assigned, run, trace.new_block()) for run in (then, otherwise)]
    finally:
        trace.open_branches.pop()
    if any(arm.raised for arm in arms):
        return _after_raise(trace, condition, arms)
    places = list(dict.fromkeys(place for arm in arms for place in arm.region.before))
    sides = [arm.snapshots(trace, places) for arm in arms]
    merged = [joined(place, a, b) for place, a, b in zip(places, *sides, strict=False)]
    merged.append(snapshots.join(sides[0][-1], sides[1][-1], "The value of this expression"))
    for arm, side in zip(arms, sides, strict=True):
        with arm.resumed(trace):
            trace.finish(
                [leaf for snap, layout in zip(side, merged, strict=True) for leaf in flattening.flatten(snap, layout)]
            )
    results = iter(trace.append_if(condition, arms[0].block, arms[1].block))
    for place, layout in zip(places, merged, strict=False):
        restore(trace, place, layout, results)
    return layouts.rebuild(merged[-1], results, "The value of this expression")


def _after_raise(trace: Trace, condition: Value, arms: Sequence[Arm]) -> Any:
    """Nothing needs merging: the arm that does not raise simply goes on after the `if`."""
    trace.append_if(condition, *(arm.block if arm.raised else Block() for arm in arms))
    survivor = next((arm for arm in arms if not arm.raised), None)
    if survivor is None:
        raise Unreachable
    for operation in survivor.block.ops:
        trace.append(operation)
    trace.journal.redo(survivor.region)
    return survivor.result


def recursion_error(at: Span | None = None) -> ConversionError:
    return ConversionError(
        "This recursion does not end while tracing.",
        why="Both sides of a condition on a tensor are traced, so such a condition cannot stop a recursion.",
        fix="Write it as a `while` loop, or bound the depth with a Python number.",
        at=at,
    )


def usable(value: Any) -> Any:
    """Refuse a value that could not be merged, or that has gone stale."""
    if isinstance(value, Unusable):
        raise value.refusal()
    current().aliases.check(value)
    return value


def bound(value: Any, name: str) -> Any:
    """Read a variable that some path may have left unbound."""
    if not isinstance(value, Choice) or not any(each is MISSING for each in value.alternatives):
        return usable(value)
    message = f"cannot access local variable '{name}' where it is not associated with a value"
    return without(value, MISSING, UnboundLocalError, message)


def without(value: Any, unwanted: Any, error: type[Exception], message: str) -> Any:
    """`value` on the paths where it is not `unwanted`. On the others the program raises."""
    if not isinstance(value, Choice) or not any(each is unwanted for each in value.alternatives):
        return value
    place = next(i for i, each in enumerate(value.alternatives) if each is unwanted)
    ops.require(value.tag.differs(place), error, message)
    rest = [each for each in value.alternatives if each is not unwanted]
    return (
        rest[0] if len(rest) == 1 else Choice(ops.where(value.tag > place, value.tag - 1, value.tag), rest, value.label)
    )
