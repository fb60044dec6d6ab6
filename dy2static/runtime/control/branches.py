"""`if`. A Python condition stays Python; a traced one becomes an op."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any, TypeVar

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError, Span
from dy2static.ir.program import Block
from dy2static.transformers import RUNTIME

from ...core.box import clock
from ...core.number import Condition, Number
from ..evaluation import usable
from ..merging import entries, flattening, schemas, snapshots
from ..merging.schemas import Poisoned, Schema, Union
from ..objects.aliases import Staleness
from ..objects.journal import Contents, Location, Transaction, variables
from ..objects.values import MISSING, SIGNALS, Choice, Poison, Unreachable, as_unbound
from ..trace import Trace, current
from .unwinding import unwind

T = TypeVar("T")

_DEEPEST_RECURSION, _DEEPEST_ON_A_BUDGET = 32, 6  # Each level may double the trace.


def if_expression(condition: Condition, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if isinstance(condition, Number):
        return branch(condition.value, then, otherwise)
    return then() if condition else otherwise()


def nothing() -> None:
    return None


def if_statement(
    condition: Condition, then: Callable[[], None], otherwise: Callable[[], None] | None, cells: FunctionType
) -> None:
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


def on_each_path(function: Callable[[Any], Any], value: object) -> Any:
    """`function(value)`, for a value whose kind may depend on the path taken."""
    return decide(function, value) if isinstance(value, Choice) else function(value)


def select(tag: Value, options: Sequence[T], function: Callable[[T], Any], first: int = 0) -> Any:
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
        self, trace: Trace, start: int, assigned: Iterable[Location], run: Callable[[], Any], block: Block
    ) -> None:
        self.block, self.result, self.raised = block, None, False
        self.transaction: Transaction
        with trace.inside(block), trace.journal.tentatively(start) as self.transaction:
            for location in assigned:
                trace.journal.log(location)
            try:
                with trace.keeping_modes():
                    self.result = run()
            except Unreachable:
                self.raised = True
            except SIGNALS:
                raise
            except BaseException as error:  # Eager mode would raise it only if it came this way.
                unwind(trace, as_unbound(error))
                self.raised = True

    @contextlib.contextmanager
    def resumed(self, trace: Trace) -> Iterator[None]:
        """Go back to the end of the block, with its writes in force."""
        with trace.inside(self.block), trace.journal.tentatively(self.transaction.start):
            trace.journal.redo(self.transaction)
            yield

    def snapshots(self, trace: Trace, locations: Iterable[Location]) -> list[Schema]:
        """What the locations, and then the result, hold at the end of the block."""
        with self.resumed(trace):
            return [
                *(snapshots.of_location(location, self.transaction.start) for location in locations),
                snapshots.describe(self.result, self.transaction.start),
            ]


def joined(location: Location, a: Schema, b: Schema) -> Schema:
    schema = snapshots.join(a, b, location.label)
    if isinstance(location, Contents) and isinstance(schema, Union) and _is_plain_dict(location.owner):
        schema = snapshots.join(*entries.aligned(a, b), location.label)
    if isinstance(location, Contents) and isinstance(schema, Union):
        return snapshots.poisoned(
            location.label, "has different keys or members", "Create every entry before the branch or loop."
        )
    return schema


def _is_plain_dict(owner: object) -> bool:
    """The methods of a subclass would find `OptionalEntry`s in it."""
    return type(owner) in (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)


def restore(trace: Trace, location: Location, schema: Schema, leaves: Iterator[Value]) -> None:
    """Write to the location what the program's values say that it holds."""
    if isinstance(location, Contents) and isinstance(schema, Poisoned):
        trace.aliases.poison(location.owner, schema.reason)
        return
    if isinstance(location, Contents) and isinstance(schema, (schemas.Struct, schemas.DynamicList)):
        schema = dataclasses.replace(schema, origins=())
    value = schemas.rebuild(schema, leaves, location.label)
    if isinstance(location, Staleness) and not isinstance(value, Poison):
        return
    trace.journal.log(location)
    location.set(value)


def branch(
    condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any], assigned: Sequence[Location] = ()
) -> Any:
    """Trace both arms, and merge what they wrote and returned into the results of an `if`."""
    trace, start = current(), next(clock)
    site = getattr(then, "__code__", None)
    if assigned and trace.open_branches.count(site) >= (_DEEPEST_ON_A_BUDGET if trace.budget else _DEEPEST_RECURSION):
        raise recursion_error()
    trace.open_branches.append(site)
    try:
        arms = [Arm(trace, start, assigned, run, trace.new_block()) for run in (then, otherwise)]
    finally:
        trace.open_branches.pop()
    if any(arm.raised for arm in arms):
        return _after_raise(trace, condition, arms)
    locations = list(dict.fromkeys(location for arm in arms for location in arm.transaction.before))
    sides = [arm.snapshots(trace, locations) for arm in arms]
    merged = [joined(location, a, b) for location, a, b in zip(locations, *sides, strict=False)]
    merged.append(snapshots.join(sides[0][-1], sides[1][-1], "The value of this expression"))
    for arm, side in zip(arms, sides, strict=True):
        with arm.resumed(trace):
            trace.finish(
                [leaf for snap, schema in zip(side, merged, strict=True) for leaf in flattening.flatten(snap, schema)]
            )
    results = iter(trace.append_if(condition, arms[0].block, arms[1].block))
    for location, schema in zip(locations, merged, strict=False):
        restore(trace, location, schema, results)
    return schemas.rebuild(merged[-1], results, "The value of this expression")


def _after_raise(trace: Trace, condition: Value, arms: Sequence[Arm]) -> Any:
    """Nothing needs merging: the arm that does not raise simply goes on after the `if`."""
    trace.append_if(condition, *(arm.block if arm.raised else Block() for arm in arms))
    survivor = next((arm for arm in arms if not arm.raised), None)
    if survivor is None:
        raise Unreachable
    for operation in survivor.block.ops:
        trace.append(operation)
    trace.journal.redo(survivor.transaction)
    return survivor.result


def recursion_error(at: Span | None = None) -> ConversionError:
    return ConversionError(
        "This recursion does not end while tracing.",
        why="Both sides of a condition on a tensor are traced, so such a condition cannot stop a recursion.",
        fix="Write it as a `while` loop, or bound the depth with a Python number.",
        at=at,
    )


def bound(value: Any, name: str) -> Any:
    """Read a variable that some path may have left unbound."""
    if not isinstance(value, Choice) or not any(each is MISSING for each in value.alternatives):
        return usable(value)
    message = f"cannot access local variable '{name}' where it is not associated with a value"
    return without(value, MISSING, UnboundLocalError, message)


def values_of(cells: FunctionType) -> tuple[Any, ...]:
    """What a piece leaves in these variables, which is `MISSING` where one is unbound."""
    return tuple(variable.get() for variable in variables(cells) if variable.key != RUNTIME)


def without(value: Any, unwanted: Any, error: type[Exception], message: str) -> Any:
    """`value` on the paths where it is not `unwanted`. On the others the program raises."""
    if not isinstance(value, Choice) or not any(each is unwanted for each in value.alternatives):
        return value
    position = next(i for i, each in enumerate(value.alternatives) if each is unwanted)
    ops.require(value.tag.differs(position), error, message)
    rest = [each for each in value.alternatives if each is not unwanted]
    tag = ops.where(value.tag > position, value.tag - 1, value.tag) if len(rest) > 1 else None
    return rest[0] if tag is None else Choice(tag, rest, value.label)
