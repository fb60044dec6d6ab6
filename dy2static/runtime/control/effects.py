"""Calling Python when the program gets there: for output, exceptions, draws and host calls."""

from __future__ import annotations

import contextlib
import copy
import functools
import weakref
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value, apply
from dy2static.ir.errors import ConversionError, Span
from dy2static.ir.types import INDEX, Array, Type, innermost

from ...core.box import Box
from ...core.eager import cuts
from ...core.eager.tape import Origin
from ...core.eager.values import EagerValue
from ...core.number import Number
from ...core.precision import PrecisionMode, precision
from ...core.stand_ins import StandIn
from ..objects.callees import origin
from ..objects.calls_out import Handover
from ..objects.kinds import is_constant
from ..objects.lineages import Site
from ..objects.purity import untraceable
from ..objects.signals import HeldSignals
from ..objects.values import Caught, Deferred
from ..trace import Trace, current
from . import identities, recipes
from .identities import Lineage, Objects


class Lock(Protocol):
    def acquire(self) -> object: ...
    def release(self) -> None: ...


@dataclass
class Call:
    """The call of a program that is under way."""

    objects: Sequence[Any]
    origins: Sequence[Origin] = ()  # Of its inputs that are on the tape.
    has_acted: bool = False  # Whether it has done anything that must not happen twice.
    raised: BaseException | None = None  # By a `raise` of the function's.
    errors: list[BaseException] = field(default_factory=list)  # From Python, for the program's handlers.
    stored: dict[object, Any] = field(default_factory=dict)  # What each outside location was last known to hold.
    published: dict[int, Any] = field(default_factory=dict)  # The memo of the recipes of the latest flush.
    # The arrays that host calls have been given and still hold: see python/kept_arrays.py.
    kept: MutableMapping[Lineage, Any] = field(default_factory=weakref.WeakValueDictionary)
    handed: dict[Handover, weakref.ref[Any]] = field(default_factory=dict)
    refreshed: set[int] = field(default_factory=set)  # The identities of those that the latest recipes have made.
    streams: list[Any] = field(default_factory=list)  # The random generators that it has made.
    locks: list[Lock] = field(default_factory=list)  # Those that compiled code relies on, in the order of their ids.
    _held: list[Lock] = field(default_factory=list)
    signals: HeldSignals | None = None
    undo: dict[int, Callable[[], object]] | None = None  # If its draws and stores may have to be taken back.
    # If a gradient may follow, what each host call returned. A run that repeats this one takes them as its `earlier`.
    answers: dict[object, list[Any]] | None = None
    earlier: dict[object, Iterator[Any]] | None = None
    foreign_results: list[Any] = field(default_factory=list)  # See autograd/result_types.py.

    def repeated(self) -> Call:
        earlier = {key: iter(each) for key, each in (self.answers or {}).items()}
        return Call(self.objects, errors=self.errors, answers={}, earlier=earlier)

    def midway(self, arrays: Sequence[Array], tracked: Sequence[bool]) -> list[EagerValue]:
        """Values that leave before the program ends. Only its end puts it on the tape."""
        if not (self.origins and any(tracked)):
            return [EagerValue(array) for array in arrays]
        error = cuts.refusal(
            "a tensor that left a converted function in mid-call, or with an error",
            "Return the tensor, and raise or use it afterwards.",
        )
        barrier = cuts.Barrier(self.origins, error)
        return [EagerValue(array, (barrier, i) if tracked[i] else None) for i, array in enumerate(arrays)]

    def release_locks(self) -> None:
        while self._held:
            self._held.pop().release()

    @contextlib.contextmanager
    def unlocked(self, takes_signals: bool = False) -> Iterator[None]:
        """For Python that may wait for another thread. With `takes_signals`, their handlers run meanwhile."""
        self.release_locks()
        was_held = self.signals is not None and self.signals.is_active
        try:
            if takes_signals and self.signals:
                self.signals.is_active = False
                self.signals.deliver()
            yield
        finally:
            if self.signals:
                self.signals.is_active = was_held
            for lock in self.locks:
                lock.acquire()
                self._held.append(lock)


running: ContextVar[Call] = ContextVar("running")


class DetachedTrace(Trace):
    """A trace whose program will run without the user's objects, so that its effects must be data."""

    is_detached = True

    def record_output(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        raise NotImplementedError

    def record_error(self, error: BaseException, at: Span | None) -> None:
        raise NotImplementedError


def note_action() -> None:
    if (call := running.get(None)) is not None:
        call.has_acted = True


def require_python() -> Trace:
    if (trace := current()).is_detached:
        raise ConversionError(
            "This line calls Python while the program runs, which an exported model cannot do.",
            fix="Compute it with tensor functions, or move it out of the model.",
        )
    trace.calls_host = True
    trace.effect_count += 1
    return trace


def on_host(
    action: Callable[[Any], Any],
    value: Any,
    results: Sequence[Type] = (),
    can_repeat: bool = False,
    what: str = "a call to Python",
    fix: str = "Compute it with array or tensor functions, or detach what it is given.",
    builder: recipes.RecipeBuilder | None = None,
    may_raise: bool = True,
    is_signal: bool = False,
    is_output: bool = False,
    published: Sequence[Any] | None = None,
) -> Sequence[Value]:
    """Emit an op that makes `value` again, as it is at this point, and passes it to `action`.

    With `can_repeat`, no one could tell if the whole call were made a second time.
    `what` and `fix` are for the error if `value_and_grad` needs the derivative of the results.
    With `is_signal`, only a signal handler can make it raise. With `is_output`, it needs no earlier write stored.
    `published` is what a flush has just returned: `value` then shares those objects with the outside world.
    """
    trace = require_python()
    builder = builder or recipes.RecipeBuilder(trace, snapshot=True)
    recipe, site, action = builder.recipe(value), object(), trace.with_text_settings(action)
    tracked, casting = [var.requires_grad for var in builder.outputs], precision.get()
    shares, sites = bool(published), trace.lineages.sites if builder.finds_by_lineage else None
    if not (is_output or can_repeat or all(map(is_constant, trace.context.values()))):
        raise untraceable("Calling Python while a `ContextVar` holds an object")
    if not can_repeat:
        trace.act()
        if not is_output and published is None:
            trace.flush()
    catches = may_raise and trace.must_see_errors(is_restartable=can_repeat and not is_signal)
    idle = [np.zeros([dim if isinstance(dim, int) else 0 for dim in x.shape], x.dtype) for x in map(innermost, results)]

    def run(call: Call, arrays: Sequence[Array]) -> Sequence[Array]:
        call.has_acted |= not can_repeat
        make = functools.partial(recipe, call.midway(arrays, tracked), call.objects)
        with found_by_lineage(call, sites, make, memo := dict(call.published) if shares else {}):
            given = make(memo)
        memo.clear()
        with call.unlocked(), PrecisionMode(casting):
            return action(given) or ()

    def run_catching(call: Call, arrays: Sequence[Array]) -> Sequence[Array]:
        try:
            return [*run(call, arrays), np.int64(-1)]
        except ConversionError:
            raise
        except BaseException as error:
            call.errors.append(error)
            return [*idle, np.int64(len(call.errors) - 1)]

    def callback(*arrays: Array) -> Sequence[Array]:
        call = running.get()
        found = next(call.earlier[site], None) if call.earlier and site in call.earlier else None
        if found is None:
            found = (run_catching if catches else run)(call, arrays)
        if (results or catches) and call.answers is not None:
            call.answers.setdefault(site, []).append(list(map(copy.copy, found)))
        return found

    found = apply(ops.host, *builder.outputs, callback=callback, results=(*results, *[INDEX] * catches))
    if catches:
        *found, number = found
        error = Deferred(_error_at, [Number(number)], BaseException)
        trace.raise_if(number >= 0, lambda: Caught(error, is_signal))
    return cuts.without_derivative(found, builder.tracked, what, fix)


def on_arrays(
    function: Callable[..., Sequence[Array]], operands: Sequence[Value], results: Sequence[Type]
) -> Sequence[Value]:
    """`on_host`, for an effect that needs nothing but the elements of these values."""
    builder, given = recipes.RecipeBuilder(current(), snapshot=True), StandIn()
    positions = [builder.output(ops.detach(each)) for each in operands]
    builder.define(given, lambda outputs, *_: [outputs[position].array for position in positions])
    return on_host(lambda arrays: function(*arrays), given, results, builder=builder, is_output=True)


@contextlib.contextmanager
def found_by_lineage(
    call: Call, sites: Sequence[Site] | None, make: Callable[[dict[int, Any]], object], memo: dict[int, Any]
) -> Iterator[None]:
    """Around the recipes that `make` runs in mid-call. An array that Python still holds is used again."""
    if sites is None:
        yield
        return
    (objects := Objects(sites, call.objects, call.kept)).join(make, memo)
    yield
    call.kept.update({key: each for key, each in objects.made.items() if not isinstance(each, Box)})
    call.refreshed = set(map(id, objects.made.values()))


def _error_at(number: int) -> BaseException:
    return running.get().errors[number]


def raise_when_reached(
    error: BaseException, handled: BaseException | None = None, published: Sequence[Any] = ()
) -> None:
    """The error leaves the program. It may come from a handler of the error `handled`. See `on_host`."""
    at = origin(error.__traceback__) or current().here()
    if isinstance(trace := current(), DetachedTrace):
        trace.effect_count += 1
        return trace.record_error(error, at)
    is_located = isinstance(error, Caught) or "_reason" in vars(error)
    note = f"Raised in a converted function, at\n{at.describe()}" if at and not is_located else None
    is_ours, hides_context = not isinstance(error, Caught), error.__suppress_context__

    def act(given: tuple[BaseException, BaseException | None, BaseException | None]) -> None:
        again = given[0]
        if is_ours:
            running.get().raised, again.__cause__, again.__context__ = given
            again.__suppress_context__ = hides_context
        if note:
            again.add_note(note)
        raise again

    builder = recipes.RecipeBuilder.for_host(trace)
    given = error, error.__cause__, handled if error.__context__ is handled else None
    builder.recipe(given)
    identities.require_lineages(trace, [*builder.made(), *published], builder.segments)
    trace.raises_tracked |= bool(builder.tracked)
    on_host(act, given, can_repeat=True, builder=builder, may_raise=False, published=published)
