"""A call that is traced so that it can be differentiated, in either direction."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dy2static.backward import forward
from dy2static.backward.append import prepare
from dy2static.backward.data_flow import DataFlow
from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value, apply, grad_enabled, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Operation, Var
from dy2static.ir.types import innermost

from ..autograd.traced import gradients
from ..autograd.traced.tape import tape_of
from ..core.box import Box
from ..core.eager import cuts
from ..core.number import Number
from ..core.structures import Invocation
from ..ndarray.box import NDArray, Scalar
from ..ndarray.operands import array_of
from ..ndarray.state import arrays
from ..runtime.evaluation import call, usable
from ..runtime.merging import widening
from ..runtime.objects.aliases import Staleness
from ..runtime.objects.values import MISSING
from ..runtime.trace import current
from . import trees
from .argument_copies import ArgumentCopies
from .trees import is_inexact


class NoDerivative(ConversionError):
    """Cutting the function would not help."""


@contextlib.contextmanager
def _final() -> Iterator[None]:
    try:
        yield
    except ConversionError as error:
        raise NoDerivative(error.problem, error.why, error.fix, error.at) from None


class Floats:
    """The elements that a leaf has now."""

    def __init__(self, leaf: Any) -> None:
        self.is_number = type(leaf) in (Number, float, complex)
        self.original: Box = leaf if isinstance(leaf, Box) else array_of(leaf)
        self.value = current().as_var(self.original._read())

    def like(self, value: Value) -> Box | Number:
        """A leaf of the same kind, or an array if the value has more axes than that may have."""
        if self.is_number and not value.rank:
            return Number(value)
        if not isinstance(self.original, NDArray):
            return self.original._box_type().kind._of(value)
        return (NDArray if value.rank else type(self.original))._of(value)


class Source(Floats):
    """One argument. The function is given a proxy, so that no other name for the argument shares its derivative."""

    def __init__(self, given: Any, is_recorded: bool) -> None:
        trace = current()
        if not is_inexact(usable(given)):
            is_numeric = isinstance(given, (Box, Number, np.generic, np.ndarray, int))
            kind = (given if isinstance(given, Box) else array_of(given)).dtype if is_numeric else type(given).__name__
            raise NoDerivative(
                f"There is no gradient for an argument of the type `{kind}`.",
                fix="Pass floats, or arrays of floats; several can go in a list, a tuple, a dict or a dataclass.",
            )
        super().__init__(given)
        is_tracked = self.value.requires_grad and is_recorded
        self.value = trace.as_var(ops.identity(self.value) if is_tracked else ops.watch(self.value))
        self.origin = trace.block.ops[-1]
        self.proxy = self.like(self.value)
        if not isinstance(self.proxy, (Number, Scalar)):
            trace.aliases.link(self.proxy, [self.original._storage()])
            trace.lineages.proxies[id(self.proxy)] = self.proxy, self.original
        if isinstance(self.proxy, NDArray) and isinstance(self.original, NDArray):
            self.proxy._strides, self.proxy._is_read_only = self.original._strides, isinstance(given, np.ndarray)
        self.memory = arrays().memories.get(id(self.original))
        if self.memory is not None:  # Its writes reach the caller's array at once.
            arrays().memories[id(self.proxy)], self.memory.holds_gradient = self.memory, True

    def write_back(self, is_nested: bool) -> None:
        """Copy the function's writes from the proxy to the caller's argument."""
        trace, proxy = current(), self.proxy
        if isinstance(proxy, Number) or id(proxy) in trace.aliases.stale or (value := proxy._value) is self.value:
            return
        trace.journal.log(location := Staleness(self.original._storage(), trace.aliases.stale))
        location.set(MISSING)
        trace.aliases.unlink(proxy)
        with setting(grad_enabled, isinstance(self.original, NDArray)):
            write = self.original._write if self.memory is None else functools.partial(Box._write, self.original)
            write(value if is_nested else ops.detach(value))


class _Setting:
    """A field of a dataclass that is no float."""

    def __init__(self, proxy: object) -> None:
        self.proxy = proxy


class Recording:
    """The call has been traced into the current block, with `sources` for the arguments at `positions`."""

    def __init__(self, invocation: Invocation, positions: Sequence[int], is_nested: bool, is_recorded: bool) -> None:
        function, args, kwargs = invocation
        self.trace, self.sources, given = current(), list[Source](), list(args)
        if not all(-len(args) <= position < len(args) for position in positions):
            raise NoDerivative(
                f"`argnums` is {list(positions)}, but the call's positional arguments number {len(args)}."
            )

        def source_of(leaf: object) -> Source:
            self.sources.append(Source(widening.widened(leaf), is_recorded))
            return self.sources[-1]

        def of_field(leaf: object) -> Source | _Setting:
            return source_of(leaf) if is_inexact(widening.widened(leaf)) else _Setting(leaf)

        chosen = {
            index: trees.mapped(source_of, args[index], of_field) for index in {at % len(args) for at in positions}
        }
        self.arguments = [chosen[position % len(args)] for position in positions]  # Trees of sources.
        for index, tree in chosen.items():
            given[index] = trees.mapped(lambda source: source.proxy, tree)
        self.copies = ArgumentCopies([args[index] for index in chosen], [given[index] for index in chosen])
        try:
            self.returned = call(function)(*given, **kwargs)
        finally:
            if self.copies.is_changed and (self.trace.has_observable_effects or self.trace.handlers):
                raise ConversionError(
                    "The function changes a container that is being differentiated, and has other effects too.",
                    why="The change is stored when the function returns, so an error would lose it.",
                    fix="Change a copy of the container.",
                )
        with _final():
            self.copies.refuse_other_names(function, [*given, *kwargs.values()])
        # A derivative may be differentiated in its turn, also for a parameter that is no argument.
        is_on_tape = bool(tape_of(self.trace).leaves) or any(param.requires_grad for param in self.trace.root.params)
        self.keeps_graph = is_recorded and (is_nested or is_on_tape)

    @property
    def starts(self) -> list[Var]:
        return [source.value for source in self.sources]

    def for_arguments(self, leaves: Sequence[object]) -> list[Any]:
        """A tree like each argument, of what there is for each source."""
        found = dict(zip(self.sources, leaves, strict=True))
        return [trees.mapped(found.get, tree) for tree in self.arguments]

    def pulled_back(self, targets: Sequence[Value], seeds: Sequence[Value]) -> list[Value]:
        """The sources' gradients, in the current block."""
        with _final():
            self._refuse_drawn_counts(targets)
            return gradients.pulled_back(
                self.trace, list(zip(targets, seeds, strict=True)), self.starts, self.keeps_graph
            )

    def operations(self) -> list[Operation]:
        """Those of the call, as they are to be differentiated."""
        apply(prim.track_discards)
        prepare(self.trace.open_blocks())
        return self.trace.block.ops[self.trace.block.ops.index(self.sources[-1].origin) + 1 :] if self.sources else []

    def pushed_forward(
        self, targets: Sequence[Var], seeds: Sequence[Value | None], again: Sequence[Operation] | None = None
    ) -> list[Value]:
        """The targets' tangents, beside the call's own ops; or, given those `again`, in the current block."""
        trace, custom = self.trace, tape_of(self.trace).custom_jvps
        given = {start: trace.as_var(seed) for start, seed in zip(self.starts, seeds, strict=True) if seed is not None}
        operations = self.operations() if again is None else again
        with _final(), cuts.crossed(trace.open_blocks()), setting(grad_enabled, self.keeps_graph):
            self._refuse_drawn_counts(targets)
            if again is not None:
                return forward.push_again(again, given, targets, custom)
            return forward.push_forward(trace.block, len(trace.block.ops) - len(operations), given, targets, custom)

    def _refuse_drawn_counts(self, targets: Sequence[Value]) -> None:
        """A count that is drawn at a rate depends on that rate, although no gradient reaches an integer."""
        if not any(parameters for parameters, _ in arrays().drawn_counts.values()):
            return
        flow = DataFlow(self.trace.open_blocks(), carries=lambda var: innermost(var.type).dtype.kind != "b")
        active = flow.derived_from(self.starts)
        for count, (parameters, refusal) in arrays().drawn_counts.items():
            if not active.isdisjoint(parameters) and not flow.derived_from([count]).isdisjoint(targets):
                raise refusal


@contextlib.contextmanager
def recording(invocation: Invocation, positions: Sequence[int]) -> Iterator[Recording]:
    """Its derivatives are to be taken within the context."""
    is_nested, is_recorded = cuts.are_marked.get(), grad_enabled.get()
    with setting(grad_enabled, True), setting(cuts.are_marked, True):
        yield (recorded := Recording(invocation, positions, is_nested, is_recorded))
        recorded.copies.write_back()
        for source in recorded.sources:
            source.write_back(is_nested)
            if source.origin.op is ops.watch:  # The tape has no such leaf.
                source.origin.op = ops.detach
    if not is_nested:
        cuts.erase(current().open_blocks())
