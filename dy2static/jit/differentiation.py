"""`value_and_grad`: a function and its gradient, as one program."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2static.backward.data_flow import DataFlow
from dy2static.ir import ops
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Var
from dy2static.ir.types import FLOAT64, innermost

from ..autograd.traced import gradients
from ..autograd.traced.tape import tape_of
from ..core.box import Box
from ..core.eager import cuts
from ..core.number import Number
from ..core.structures import Invocation, flattened, map_items
from ..core.tracer import is_tracing
from ..ndarray.box import NDArray, Scalar
from ..ndarray.inputs import library_of
from ..ndarray.operands import array_of
from ..ndarray.state import arrays
from ..runtime.control import branches
from ..runtime.evaluation import call, new, usable
from ..runtime.merging import widening
from ..runtime.objects.aliases import Staleness
from ..runtime.objects.policy import Policy
from ..runtime.objects.values import MISSING, Choice
from ..runtime.trace import Trace, current
from ..tensor.box import Tensor
from . import watching
from .names import function_name
from .static_function import StaticFunction
from .taping.gradients import value_and_gradients
from .taping.steps import TapedFallback


class Differentiated(NamedTuple):
    function: Callable[..., Any]
    argnums: int | Sequence[int]
    has_aux: bool


class _NoGradient(ConversionError):
    """Cutting the function would not help."""


@contextlib.contextmanager
def _final() -> Iterator[None]:
    try:
        yield
    except ConversionError as error:
        raise _NoGradient(error.problem, error.why, error.fix, error.at) from None


class _Gradient(StaticFunction):
    """What is refused as a whole is differentiated piece by piece: see taping/."""

    _differentiated: Differentiated
    _fallback: _InPieces

    def _after_failure(self, refusal: ConversionError | None, reason: str, invocation: Invocation) -> Any:
        if refusal is not None:
            raise refusal
        return self._fallback.run(*invocation)

    def __reduce__(self) -> Any:
        return value_and_grad, tuple(self._differentiated)

    def _without_program(self, error: Exception, invocation: Invocation) -> Any:
        is_on_gpu = any(library_of(each) == "cupy" for each in flattened(invocation.args))
        if isinstance(error, ConversionError) and (isinstance(error, _NoGradient) or is_on_gpu):
            if watcher := watching.current.get():
                watcher.refused(function_name(self._function), error, None)
            raise ConversionError(error.problem, error.why, error.fix, error.at)
        if isinstance(error, ConversionError):
            return super()._without_program(error, invocation)
        return self._fallback.run(*invocation)


class _InPieces(TapedFallback):
    differentiated: Differentiated

    def like(self, is_timed: bool = False, copied: Callable[[Any], Any] = lambda each: each) -> _InPieces:
        (twin := _InPieces(self.backend, is_timed)).differentiated = copied(self.differentiated)
        return twin

    def cut_once(self, target: object, error: ConversionError) -> None:
        """The function is first tried as one piece, which finds the cut."""

    def run(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, argnums, has_aux = self.differentiated
        positions = [argnums] if isinstance(argnums, int) else list(argnums)
        value, found = value_and_gradients(self, Invocation(function, args, kwargs), positions, has_aux)
        return value, found[0] if isinstance(argnums, int) else tuple(found)


def differentiated_by(converted: StaticFunction) -> Differentiated | None:
    """What `value_and_grad` was given, if it made that function."""
    return vars(converted).get("_differentiated")


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A compiled function that returns `function`'s scalar result, and its gradient for the arguments at `argnums`.

    Such an argument is an array, a tensor or a float, or a list, tuple or dict of these; its gradient has
    the same form. With `has_aux`, `function` returns a pair, and the first of it is differentiated.
    Lines that cannot be converted run in Python. If the result depends on a call that has no derivative, that is a
    `ConversionError`.
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if not callable(function) or not positions or not all(type(position) is int for position in positions):
        raise TypeError("value_and_grad takes a function, and the position of an argument or a sequence of them")

    is_outside = not is_tracing()

    def traced(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if not is_tracing():
            raise ConversionError("`value_and_grad` needs conversion, which is switched off.")
        if is_outside:
            current().guards.pin(function, "function")
        value, found = _value_and_gradients(Invocation(function, args, kwargs), positions, has_aux)
        return value, found[0] if isinstance(argnums, int) else tuple(found)

    functools.update_wrapper(traced, function, ("__name__", "__qualname__", "__doc__"), ())
    converted = _Gradient(traced, None, None, full_graph=False)
    converted._cache.policy = Policy(differentiated=frozenset(f"arg{each}" for each in positions), has_fallback=True)
    converted._fallback, converted._may_run_python = _InPieces(None), False
    converted._differentiated = converted._fallback.differentiated = Differentiated(function, argnums, has_aux)
    return converted


class _Source:
    """One argument. The function is given a proxy, so that no other name for the argument shares its gradient."""

    def __init__(self, given: Any, is_recorded: bool) -> None:
        trace = current()
        is_numeric = isinstance(usable(given), (Box, Number, float, complex, np.generic, np.ndarray, int))
        self.is_number = type(given) in (Number, float, complex)
        self.original = given if isinstance(given, Box) or not is_numeric else array_of(given)
        if not is_numeric or self.original.dtype.kind not in "fc":
            kind = self.original.dtype if is_numeric else type(given).__name__
            raise _NoGradient(
                f"There is no gradient for an argument of the type `{kind}`.",
                fix="Pass floats, or arrays of floats; several can go in a list, a tuple or a dict.",
            )
        value = self.original._read()
        self.start = trace.as_var(ops.identity(value) if value.requires_grad and is_recorded else ops.watch(value))
        self.origin = trace.block.ops[-1]
        self.proxy = self.like(self.start)
        if not isinstance(self.proxy, (Number, Scalar)):
            trace.aliases.link(self.proxy, [self.original._storage()])
        if isinstance(self.proxy, NDArray):
            self.proxy._strides, self.proxy._is_read_only = self.original._strides, isinstance(given, np.ndarray)
        self.memory = arrays().memories.get(id(self.original))
        if self.memory is not None:  # Its writes reach the caller's array at once.
            arrays().memories[id(self.proxy)], self.memory.holds_gradient = self.memory, True

    def like(self, value: Value) -> Box | Number:
        kind = type(self.original) if isinstance(self.original, NDArray) else Tensor
        return Number(value) if self.is_number else kind._of(value)

    def write_back(self, is_nested: bool) -> None:
        """Copy the function's in-index writes from the proxy to the caller's argument."""
        trace, proxy = current(), self.proxy
        if isinstance(proxy, Number) or id(proxy) in trace.aliases.stale or (value := proxy._value) is self.start:
            return
        trace.journal.log(location := Staleness(self.original._storage(), trace.aliases.stale))
        location.set(MISSING)
        trace.aliases.unlink(proxy)
        with setting(grad_enabled, isinstance(self.original, NDArray)):
            write = self.original._write if self.memory is None else functools.partial(Box._write, self.original)
            write(value if is_nested else ops.detach(value))


def _mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, (list, dict)):
        current().inspect(tree)
        return new(map_items(lambda item: _mapped(change, item), tree))
    return map_items(lambda item: _mapped(change, item), tree) if isinstance(tree, tuple) else change(tree)


def _target(result: Any) -> Any:
    if isinstance(result := widening.widened(usable(result)), Choice):
        return branches.decide(
            lambda each: Scalar._of(ops.cast(ops.reshape(_target(each * 1.0)._read(), []), FLOAT64)), result
        )
    if not isinstance(result, (Box, Number, float, np.generic)):
        raise _NoGradient(f"To have a gradient, the function must return a float, not `{type(result).__name__}`.")
    box = result if isinstance(result, Box) else array_of(result)
    if any(size != 1 for size in box._read().shape) or box.dtype.kind != "f":
        found = f"{box.dtype}{list(box._read().shape)}"
        raise _NoGradient(f"To have a gradient, the function must return one float, not {found}.", fix="Sum it.")
    return box


def _refuse_drawn_counts(trace: Trace, target: Var, starts: Sequence[Var]) -> None:
    """A count that is drawn at a rate depends on that rate, although no gradient reaches an integer."""
    if not any(parameters for parameters, _ in arrays().drawn_counts.values()):
        return
    flow = DataFlow(trace.open_blocks(), carries=lambda var: innermost(var.type).dtype.kind != "b")
    active = flow.derived_from(starts)
    for count, (parameters, refusal) in arrays().drawn_counts.items():
        if not active.isdisjoint(parameters) and target in flow.derived_from([count]):
            raise refusal


def _value_and_gradients(invocation: Invocation, positions: Sequence[int], has_aux: bool) -> tuple[Any, list[Any]]:
    function, args, kwargs = invocation
    trace, given, sources = current(), list(args), list[_Source]()
    is_nested, is_recorded = cuts.are_marked.get(), grad_enabled.get()
    if not all(-len(args) <= position < len(args) for position in positions):
        raise _NoGradient(f"`argnums` is {list(positions)}, but the call's positional arguments number {len(args)}.")

    def source_of(leaf: Any) -> _Source:
        sources.append(_Source(widening.widened(leaf), is_recorded))
        return sources[-1]

    with setting(grad_enabled, True), setting(cuts.are_marked, True):
        trees = {index: _mapped(source_of, args[index]) for index in {each % len(args) for each in positions}}
        for index, tree in trees.items():
            given[index] = _mapped(lambda source: source.proxy, tree)
        returned = call(function)(*given, **kwargs)
        if has_aux and not (isinstance(returned, (tuple, list)) and len(returned) == 2):
            raise _NoGradient("With `has_aux`, the function must return a pair.")
        target = _target(returned[0] if has_aux else returned)._read()
        starts = [source.start for source in sources]
        # The gradient may be differentiated in its turn, also for a parameter that is no argument.
        is_on_tape = bool(tape_of(trace).leaves) or any(param.requires_grad for param in trace.root.params)
        keeps_graph = is_recorded and (is_nested or is_on_tape)
        with _final():
            _refuse_drawn_counts(trace, trace.as_var(target), starts)
            found = dict(zip(sources, gradients.of_scalar(trace, target, starts, keeps_graph), strict=True))
        for source in sources:
            source.write_back(is_nested)
            if source.origin.op is ops.watch:  # The tape has no such leaf.
                source.origin.op = ops.detach
    if not is_nested:
        cuts.erase(trace.open_blocks())
    return returned, [_mapped(lambda source: source.like(found[source]), trees[each % len(args)]) for each in positions]
