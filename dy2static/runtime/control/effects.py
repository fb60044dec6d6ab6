"""What has to happen when the program runs, not while it is traced: output, exceptions, and host calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import Value, apply
from dy2static.ir.errors import ConversionError, Span
from dy2static.ir.types import Array, Type

from ...core.eager import cuts
from ...core.eager.values import EagerValue
from ..objects.callees import origin
from ..trace import Trace, current
from . import recipes


@dataclass
class Call:
    """The call of a program that is under way. If `postponed` is a list, output waits there until it has succeeded."""

    objects: Sequence[Any]
    postponed: list[Callable[[], Any]] | None
    has_acted: bool = False  # Whether it has done anything that must not happen twice.
    streams: list[Any] = field(default_factory=list)  # The random generators that it has made.
    locks: list[Any] = field(default_factory=list)  # To be released when it ends.
    undo: dict[int, Callable[[], Any]] = field(default_factory=dict)  # What puts back those that it has drawn from.
    # If a gradient may follow, what each host call returned. A run that repeats this one takes them as its `earlier`.
    answers: dict[object, list[Any]] | None = None
    earlier: dict[object, Iterator[Any]] = field(default_factory=dict)

    def repeated(self) -> Call:
        return Call(
            self.objects, None, answers={}, earlier={key: iter(each) for key, each in (self.answers or {}).items()}
        )


running: ContextVar[Call] = ContextVar("running")


class DetachedTrace(Trace):
    """A trace whose program will run without the user's objects, so that its effects must be data."""

    def record_output(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        raise NotImplementedError

    def record_error(self, error: BaseException, at: Span | None) -> None:
        raise NotImplementedError


def now_or_on_success(action: Callable[[], Any]) -> None:
    """Write output from a running program, unless the call may yet be made again eagerly."""
    call = running.get(None)
    if call is None or call.postponed is None:
        action()
        if call is not None:
            call.has_acted = True
    else:
        call.postponed.append(action)


def on_host(
    action: Callable[[Any], Any],
    value: Any,
    results: Sequence[Type] = (),
    can_repeat: bool = False,
    what: str = "a call to Python",
    fix: str = "Compute it with array or tensor functions, or detach what it is given.",
) -> Sequence[Value]:
    """Emit an op that makes `value` again, as it is at this point, and passes it to `action`.

    With `can_repeat`, no one could tell if the whole call were made a second time.
    `what` and `fix` are for the error if `value_and_grad` needs the derivative of the results.
    """
    trace = current()
    if isinstance(trace, DetachedTrace):
        raise ConversionError(
            "This line calls Python while the program runs, which an exported model cannot do.",
            fix="Compute it with tensor functions, or move it out of the model.",
        )
    builder = recipes.RecipeBuilder(trace, snapshot=True)
    recipe = builder.recipe(value)
    trace.calls_host = True
    trace.has_observable_effects |= not can_repeat
    trace.effect_count += 1

    site = object()

    def callback(*arrays: Array) -> Any:
        call = running.get()
        call.has_acted |= not can_repeat
        found = next(call.earlier[site], None) if site in call.earlier else None
        if found is None:
            found = action(recipe([EagerValue(array) for array in arrays], call.objects, {})) or ()
        if results and call.answers is not None:
            call.answers.setdefault(site, []).append([array.copy() for array in found])
        return found

    found = apply(ops.host, *builder.outputs, callback=callback, results=tuple(results))
    return cuts.without_derivative(found, builder.tracked, what, fix)


def raise_when_reached(error: BaseException) -> None:
    at = origin(error.__traceback__) or current().here()
    if isinstance(trace := current(), DetachedTrace):
        trace.effect_count += 1
        return trace.record_error(error, at)
    note = f"Raised in a converted function, at\n{at.describe()}" if at and "_reason" not in vars(error) else None

    def act(given: Any) -> None:
        again, again.__cause__ = given
        if note:
            again.add_note(note)
        raise again

    on_host(act, (error, error.__cause__), can_repeat=True)
