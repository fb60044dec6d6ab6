"""`capture`: the one driver behind calls and exports."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from dy2static.executor import locks
from dy2static.ir.errors import ConversionError

from ...core.speculation import PROMOTE_NUMBERS, PROMOTE_SIZES, OverBudget, Refusal, Retrace, Speculation, Untraceable
from ..objects.policy import Policy
from .tracing import FunctionTrace

T = TypeVar("T", bound=FunctionTrace)

# Tracing writes to the user's objects before it undoes that, so one capture runs at a time.
tracing_lock = locks.awaited_by_fork()


@dataclass
class Capture(Generic[T]):
    trace: T  # The last one. Its guards hold even if it was refused: they then say which calls would be.
    error: Exception | None
    policy: Policy  # For the function's next capture.
    later_error: Exception | None = None  # That of the last attempt, which may have got further, if it was not kept.


def capture(
    function: Callable[..., Any],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    policy: Policy,
    begin: Callable[[Policy], T],
) -> Capture[T]:
    """Trace a call until no speculation is left to blame. `begin` makes each trace."""
    with tracing_lock:
        found = attempt = _retried(function, args, kwargs, policy, begin)
        while attempt.error and (claims := _claims(attempt)):
            name, claim = claims[0]
            attempt = _retried(function, args, kwargs, attempt.policy.without(claim), begin)
            # The failure may have come before the line which shows the function to be another front's.
            if _uses_another(attempt, name) and not (attempt.error and _uses_another(found, name)):
                found = attempt
    forgotten = [each for each in found.policy.ruled_out - policy.ruled_out if not each.is_remembered]
    later_error = None if attempt is found else attempt.error
    return Capture(found.trace, _public(found.error), found.policy.allowing(*forgotten), later_error)


def _claims(found: Capture[T]) -> list[tuple[str, Speculation]]:
    """Those that can be given up, each with the name of the front that made it."""
    claims = [(name, front.claim()) for name, front in found.trace.fronts.items()]
    return [(name, claim) for name, claim in claims if claim and _is_optional(claim, found.policy)]


def _uses_another(found: Capture[T], name: str) -> bool:
    return any(front.is_used and front.name != name for front in found.trace.fronts.values())


def _retried(
    function: Callable[..., Any],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    policy: Policy,
    begin: Callable[[Policy], T],
) -> Capture[T]:
    """On a refusal, retry with the speculation that it blames turned off."""
    suspects: list[Speculation] = []
    previous: tuple[T, Exception | None] | None = None
    while True:
        trace = begin(policy)
        try:
            error = trace.run(function, args, kwargs)
        except Retrace as signal:
            signal.correction()
            if signal.failed is None or _is_optional(signal.failed, policy):
                policy = policy.without(signal.failed) if signal.failed else policy
                continue
            error = ConversionError(f"This conversion assumes that {signal.failed.claim}, which does not hold.")
            break
        if isinstance(error, OverBudget) and previous:  # The retry was in vain.
            trace, error = previous
            break
        previous = trace, error
        blames = () if error is None else error.blames if isinstance(error, Refusal) else Refusal.blames
        if isinstance(error, Untraceable) and policy.has_fallback:  # Unrolling would take longer than it could gain.
            blames = (PROMOTE_NUMBERS, PROMOTE_SIZES)
        blamed = next((each for each in blames if each in trace.guards.relied_on and _is_optional(each, policy)), None)
        if blamed is None:
            break
        suspects.append(blamed)
        policy = policy.without(blamed)
    if error is None and len(suspects) > 1:  # The last is guilty, and may be the only one.
        trace, policy = _with_fewer(function, args, kwargs, policy.allowing(*suspects[:-1]), begin) or (trace, policy)
    trace.history.answers.clear()
    return Capture(trace, error, policy if error is None else policy.allowing(*suspects))  # Else they were innocent.


def _with_fewer(
    function: Callable[..., Any],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    policy: Policy,
    begin: Callable[[Policy], T],
) -> tuple[T, Policy] | None:
    """One trace with fewer speculations ruled out, if that succeeds."""
    try:
        return (trace, policy) if (trace := begin(policy)).run(function, args, kwargs) is None else None
    except Retrace:
        return None


def _is_optional(speculation: Speculation, policy: Policy) -> bool:
    return policy.allows(speculation) and speculation not in policy.required


def _public(error: Exception | None) -> Exception | None:
    """What kind of refusal it was is of no more use to anyone."""
    if not isinstance(error, Refusal):
        return error
    plain = ConversionError(error.problem, error.why, error.fix, error.at)
    plain.origin, plain.trail = error.origin, error.trail
    return plain.with_traceback(error.__traceback__)
