"""Calls whose answer is kept outside the function, such as in a cache. The guard asks again on every call."""

from __future__ import annotations

import decimal
import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, ParamSpec

from dy2static import transformers
from dy2static.ir.dispatch import setting

from ...core.box import Box
from ...core.speculation import Retrace
from ..evaluation import call
from ..objects.kinds import is_constant
from ..objects.purity import description, owner_of, untraceable
from ..trace import current
from . import printing, untransformed

P = ParamSpec("P")


def _guarded(answer: Any, callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    trace = current()
    guards = trace.guards

    def source(value: Any) -> str:
        return guards.pin(value).name if trace.is_outside(value) else guards.constant(value)

    owner = owner_of(callee)
    function = source(callee) if owner is None else guards.attribute(guards.pin(owner), callee.__name__)
    named = [f"**{{{guards.constant(key)}: {source(value)}}}" for key, value in kwargs.items()]
    return guards.watch(answer, f"{function}({', '.join([*map(source, args), *named])})", callee.__name__)


def ask(callee: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
    """For a function that has no effects."""
    return _guarded(callee(*args, **kwargs), callee, args, kwargs)


def _decimal_settings() -> tuple[object, ...]:
    context = decimal.getcontext()
    return (
        context.prec,
        context.rounding,
        context.Emin,
        context.Emax,
        context.capitals,
        context.clamp,
        {**context.traps},
    )


def guard_decimal_context() -> None:
    """With that, what is computed from constant decimals is a constant."""
    guards = current().guards
    with guards.failing_because("is called under another decimal context"):
        guards.require(f"{guards.constant(_decimal_settings)}() == {guards.constant(_decimal_settings())}")


def _outlives_the_call(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return is_constant(value) or isinstance(value, type) or current().is_outside(value)


def call_cached(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function under `functools.lru_cache`. It really runs between two traces, once it is seen to have no effects.

    One that only prints or logs, as a `warn_once` does, is called when the program reaches it.
    """
    trace, given = current(), [*args, *kwargs.values()]
    if any(isinstance(each, Box) and not trace.is_outside(each) for each in given):
        return call(callee.__wrapped__)(*args, **kwargs)  # No earlier call can have had this tensor.
    refusal = untraceable(f"{description(callee)}, which is cached,", "Call it outside, and pass its result in.")
    is_made_here = isinstance(wrapped := callee.__wrapped__, FunctionType) and transformers.is_converted(
        wrapped.__code__
    )
    if is_made_here or not all(map(_outlives_the_call, given)):
        raise refusal
    untransformed.refuse_stale_reads(callee.__wrapped__)
    answers = trace.history.answers
    key = (callee, *kwargs, *((type(each), id(each) if isinstance(each, Box) else each) for each in given))
    if key in answers:
        return _guarded(answers[key], callee, args, kwargs)
    block, gained = trace.new_block(), sum(len(items) for _, items in trace.appended.values())
    outputs: list[object] = []
    with trace.inside(block), trace.journal.tentatively() as transaction, setting(printing.withheld, outputs):
        answer = call(callee.__wrapped__)(*args, **kwargs)
        appends = sum(len(items) for _, items in trace.appended.values()) != gained
    writes = any(trace.is_outside(location.owner) for location in transaction.before)
    if appends or writes or any(operation.op.volatile and operation.op.effect for operation in block.walk_executed()):
        raise refusal
    if outputs:
        if answer is not None:
            raise refusal
        return printing.when_reached(callee, *args, **kwargs)
    question = functools.partial(callee, *args, **kwargs)
    raise Retrace(correction=lambda: answers.setdefault(key, question()))
