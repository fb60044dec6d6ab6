"""One trace of one call."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

from dy2static.ir.dispatch import Attributes, Op, Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError, Span, user_location
from dy2static.ir.program import Block, Var

from ...core.precision import precision
from ..control import branches, failures, list_inputs, writes
from ..objects.callees import is_standard, origin, trail_of
from ..objects.journal import Transaction
from ..objects.overlay import Overlay
from ..objects.purity import untraceable
from ..objects.signals import HeldSignals, isolated
from ..objects.values import SIGNALS, Interrupted, Unreachable
from ..python import calling_out, calls
from ..trace import Trace


class FunctionTrace(Trace):
    """A trace that can run Python. A subclass says in `conclude` what the program's outputs are."""

    def call(self, callee: object) -> Callable[..., Any]:
        return calls.call(callee)

    def special_method(self, value: object, name: str) -> Callable[..., Any] | None:
        return calls.special_method(value, name)

    def raise_if(self, condition: Value, error: Callable[[], BaseException]) -> None:
        failures.raise_if(self, condition, error)

    def flush(self) -> list[Any]:
        return writes.flush(self)

    def apply(self, op: Op, inputs: Sequence[Value], attributes: Attributes) -> Sequence[Var]:
        count, results = self.op_count, super().apply(op, inputs, attributes)
        if self.op_count != count and failures.may_fail(self.block.ops[-1]) and self.must_see_errors():
            operation = self.block.ops.pop()
            scopes = [var.scope for var in operation.results]
            for var in operation.results:  # A handler must not find them in any cache.
                var.scope = Block()
            failures.anticipate(self, operation)
            for var, scope in zip(operation.results, scopes, strict=True):
                var.scope = scope
            self.block.ops.append(operation)
        return results

    def conclude(self, returned: object, transaction: Transaction) -> None:
        """The function has returned, and its writes are still in force."""
        raise NotImplementedError

    @isolated
    def run(
        self, function: Callable[..., Any], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Exception | None:
        """Returns what went wrong, if anything. Either way the user's objects are left as they were."""
        guards = self.guards
        overlay = self.overlay = guards.overlay = Overlay(guards.slots)
        guards.take_list = list_inputs.take
        keywords = f"list(kwargs) == {guards.constant(list(kwargs))}" if kwargs else "not kwargs"
        guards.require(f"len(args) == {len(args)} and {keywords}")
        guards.require(f"{guards.constant(grad_enabled.get)}() is {grad_enabled.get()}")
        try:
            with _Interrupts(), self.active(), self.keeping_modes(), self.journal.tentatively(self.start) as whole:
                guards.watch(function, "function", "function")
                given = [guards.watch(value, f"args[{i}]", f"arg{i}", promotable=True) for i, value in enumerate(args)]
                named = {
                    key: guards.watch(value, f"kwargs[{guards.constant(key)}]", key, promotable=True)
                    for key, value in kwargs.items()
                }
                try:
                    returned = calls.call(function)(*given, **named)
                    if self.context:
                        raise untraceable("Leaving a `ContextVar` set", "Reset it before the function returns.")
                except Unreachable:
                    returned = None
                except BaseException as error:
                    _discard_generators(self)
                    if not isinstance(error, SIGNALS):  # It may come of a value that a host call would have changed.
                        calling_out.conclude(self)
                    raise
                with setting(grad_enabled, True):
                    self.conclude(returned, whole)
                    _close_generators(self)
        except RecursionError as cause:
            return _pointing_into(function, branches.recursion_error(origin(cause.__traceback__)), cause)
        except ConversionError as cause:
            return _pointing_into(function, cause, cause)
        except Exception as cause:
            return cause
        except (SystemExit, KeyboardInterrupt) as cause:  # Like any error, it is left to eager mode to raise.
            return RuntimeError(cause)
        except Interrupted as signal:
            raise signal.args[0] from None
        finally:
            overlay.restore()
        return None


class _Interrupts(HeldSignals):
    """A signal handler is no part of the function, and what it raises comes before the call."""

    raised: BaseException | None = None

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        raised, self.raised = self.raised, None
        if raised is not None:  # Python ignores it if it has come in a finalizer, or in a weak reference's callback.
            raise Interrupted(raised) from None

    def run(self, number: int, frame: FrameType | None) -> None:
        try:
            self.handlers[number](number, frame)
        except BaseException as error:
            self.raised = error
            raise Interrupted(error) from None


def _pointing_into(function: Callable[..., Any], error: ConversionError, cause: Exception) -> ConversionError:
    """A refusal points neither into the standard library nor, once the function has returned, at its caller."""
    began = [(error.origin.file, [error.origin.line])] if error.origin else []
    error.trail = [*error.trail, *(trail_of(cause.__traceback__) or began)]
    if error.at and is_standard(error.at.file):
        return error._restated(origin(error.__traceback__) or error.at)
    caller, code = user_location(), getattr(inspect.unwrap(function), "__code__", None)
    if error.at is None or caller is None or error.at[:3] != caller[:3] or code is None:
        return error
    at = error.origin or Span(code.co_filename, code.co_firstlineno, code.co_name)
    return error._restated(at)


def _close_generators(trace: Trace) -> None:
    """Python would have closed an unfinished generator when it was dropped, and the trace cannot tell when that was."""
    for generator in trace.generators:
        counts = trace.effect_count, trace.op_count, grad_enabled.get(), precision.get()
        generator.close()
        if counts != (trace.effect_count, trace.op_count, grad_enabled.get(), precision.get()):
            raise ConversionError(
                f"The generator `{generator.__name__}` is left unfinished inside a `try` or `with` that has ",
                fix="Run it to its end, or call its `close()`.",
            )


def _discard_generators(trace: Trace) -> None:
    """Their `finally` blocks are converted code, which cannot run once the trace is over."""
    for generator in trace.generators:
        with contextlib.suppress(Exception, *SIGNALS):
            generator.close()
