"""`grad` and `backward` inside a converted function, where they append gradient ops to its program."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dy2static.backward import propagate
from dy2static.backward.append import prepare
from dy2static.backward.data_flow import DataFlow
from dy2static.backward.gradient import Gradient, add
from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value, apply, grad_enabled, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Var

from ...core.box import Box, eager_value, is_in_scope
from ...core.eager import cuts
from ...runtime.control import branches
from ...runtime.evaluation import call
from ...runtime.objects.reach import Reach
from ...runtime.python.calling_out import call_out
from ...runtime.trace import Trace
from ...tensor.box import Tensor
from ..backward_end import BackwardEnd, finish_order
from . import grad_slots, hooks, late_reads
from .tape import tape_of

Seeds = Sequence[tuple[Value, Value]]


def _propagate(trace: Trace, seeds: Seeds, groups: Sequence[list[Var]], create_graph: bool) -> list[Gradient | None]:
    """For each group of variables, the sum of their gradients."""
    blocks = trace.open_blocks()
    (log := tape_of(trace).late_reads).takes_gradients = True
    hooks.install(trace, [trace.as_var(value) for value, _ in seeds])
    groups = [[log.hooked.get(var, var) for var in group] for group in groups]
    sources = list(dict.fromkeys(var for group in groups for var in group))
    if refusal := late_reads.change_before(trace, log, [trace.as_var(value) for value, _ in seeds]):
        raise refusal
    prepare(blocks)
    with setting(grad_enabled, create_graph):
        starts = [(trace.as_var(value), Gradient(ops.identity(seed))) for value, seed in seeds]
    with _around_python(trace, log.foreign):
        found = propagate(blocks, starts, sources, create_graph)
    for depth, block in enumerate(blocks[1:], 1):
        older = any(source.scope in blocks[:depth] for source in sources)
        if older and any(param in found and param not in sources for param in block.params):
            raise ConversionError(
                "This gradient would have to pass through earlier iterations of the loop that it is in.",
                fix="Take it after the loop, or detach what the loop carries.",
            )
    _refuse_hooks(trace, [source for source in sources if source in found])
    parts = [[found[var] for var in group if var in found] for group in groups]
    with setting(grad_enabled, create_graph):
        return [functools.reduce(add, each) if each else None for each in parts]


@contextlib.contextmanager
def _around_python(trace: Trace, functions: Sequence[Callable[..., Any]]) -> Iterator[None]:
    """For a sweep that calls these in Python. They see every earlier write, and the program sees their writes."""
    if functions:
        trace.act()
        trace.flush()
    yield
    for function in dict.fromkeys(functions):
        if (reach := Reach(function, ())).assigned or reach.mutated:
            call_out(lambda *_: (), function, (), ())


def _refuse_hooks(trace: Trace, reached: Sequence[Var]) -> None:
    variables = set(reached)
    for name, _, box in list(trace.guards.slots.values()):
        if id(box) not in trace.guards.box_values or not isinstance(box, Tensor):
            continue
        values = [trace.guards.box_values[id(box)], *tape_of(trace).versions.known(box)]
        if not variables.isdisjoint(values) and (origin := eager_value(box).origin):
            trace.guards.require(f"bool({name}_.origin[0].hooks) is {bool(origin[0].hooks)}")
            if origin[0].hooks:
                raise ConversionError(
                    "A gradient that is taken inside the converted function reaches a tensor with a `register_hook`.",
                    fix="Take the gradient outside, or change `.grad` after `backward` instead.",
                )


def _refuse_partial(trace: Trace, seeds: Seeds, sources: Sequence[Var]) -> None:
    """A tensor that has come through a branch, a loop or a list has several variables, and a source is only one."""
    merged = [var for var in sources if var.scope is None or var not in var.scope.params]
    flow = DataFlow(trace.open_blocks() if merged else [], lambda var: var.requires_grad)
    if any(target in flow.bypassing(var) for var in merged for target, _ in seeds):
        raise ConversionError(
            "This gradient is for a tensor from a branch, loop or list, which may also be used in or before it.",
            why="The gradient would miss that use.",
            fix="Take it for a `clone()` that is made afterwards, and compute the output from that.",
        )


def _if_present(gradient: Gradient, then: Callable[[], Box | None]) -> Any:
    return then() if gradient.present is True else branches.branch(gradient.flag(), then, branches.nothing)


def gradients(
    trace: Trace,
    seeds: Seeds,
    sources: Sequence[Value],
    create_graph: bool,
    allow_unused: bool,
    box: Callable[[Value], Box] = Tensor._of,
    error: type[Exception] = ValueError,
) -> list[Any]:
    """`error` is raised for a source that no gradient reaches."""
    versions, variables = tape_of(trace).versions, list(map(trace.as_var, sources))
    owners = {trace.guards.box_values.get(id(each), each._value): each for each in versions.overwritten()}
    groups = [versions.sources(owners[var], var) if var in owners else [var] for var in variables]
    _refuse_partial(trace, seeds, [var for var in variables if var not in owners])
    is_cut = not create_graph and cuts.is_marking()
    found = _propagate(trace, seeds, groups, create_graph or is_cut)

    def result(position: int, gradient: Gradient | None) -> Any:
        if not allow_unused:
            ops.require(gradient is not None and gradient.present, error, unused_input_message(position))
        if gradient is None:
            return None
        value = cuts.off_tape(gradient.value) if is_cut else gradient.value
        return _if_present(gradient, lambda: box(value)) if allow_unused else box(value)

    return [result(position, gradient) for position, gradient in enumerate(found)]


def pulled_back(trace: Trace, seeds: Seeds, sources: Sequence[Var], create_graph: bool) -> list[Value]:
    """A source that no gradient reaches gets zeros."""
    apply(prim.track_discards)
    seeds = [(target, seed) for target, seed in seeds if target.requires_grad]
    prepare(trace.open_blocks())  # A custom op may have cuts of its own.
    with cuts.crossed(trace.open_blocks()):
        found = _propagate(trace, seeds, [[source] for source in sources], create_graph)
    with setting(grad_enabled, create_graph):
        return [
            ops.zeros_like(source) if gradient is None else ops.identity(gradient.cleaned())
            for source, gradient in zip(sources, found, strict=True)
        ]


def accumulate_gradients(trace: Trace, seeds: Seeds) -> None:
    tape, sources = tape_of(trace), dict[Tensor, list[Var]]()
    outside = [slot.value for slot in list(trace.guards.slots.values()) if isinstance(slot.value, Tensor)]
    for box in {id(box): box for box in (*outside, *tape.leaves.values())}.values():
        if id(box) not in trace.aliases.stale:
            is_live = is_in_scope(value := box._read()) and value.requires_grad
            live = tape.versions.sources(box, trace.as_var(value)) if is_live else []
            sources[box] = [*tape.versions.retired(box), *live]
    found = _propagate(trace, seeds, list(sources.values()), create_graph=cuts.is_marking())
    reached = [(box, gradient) for box, gradient in zip(sources, found, strict=True) if gradient is not None]
    for box, gradient in sorted(reached, key=lambda pair: finish_order(pair[0])):
        if isinstance(box, BackwardEnd):
            _if_present(gradient, call(box.finish))
            continue
        if not (tape.versions.retired(box) or tape.is_tracked_leaf(box)):
            raise ConversionError(
                "`backward` reaches a tensor that was computed outside the converted function.",
                fix="Call `backward` outside too, or pass the tensor detached.",
            )
        if gradient.present is not True:
            grad_slots.prepare_for_branch(trace, box)
        _if_present(gradient, functools.partial(grad_slots.add_to_grad, trace, box, gradient.value))


def unused_input_message(position: int) -> str:
    return f"input {position} of grad does not affect the outputs; pass allow_unused=True to get None for it"
