"""Appending gradient ops to the program that is being built."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TypeVar

from dy2static.backward import propagate
from dy2static.backward.append import prepare
from dy2static.backward.gradient import Gradient
from dy2static.ir import ops, prim
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error, user_location
from dy2static.ir.program import Role, Var

from ..autograd.gradients import checked_seed
from ..autograd.traced.tape import tape_of
from ..core.number import Number
from ..optimizer.state import Selection
from ..tensor.box import Tensor, read
from .program import StaticTrace, building

T = TypeVar("T")


def variables(trace: StaticTrace, given: Collection[Tensor | Number | str], what: str) -> list[Var]:
    """Tensors, or the names of inputs."""
    if not isinstance(given, (set, frozenset, list, tuple)):
        raise user_error(TypeError, f"{what} must be a set, list or tuple, but got {type(given).__name__}")
    found = []
    for each in given:
        if isinstance(each, Number):
            found.append(trace.as_var(each.value))
        elif not isinstance(each, str):
            found.append(trace.as_var(read(each, f"an entry of {what}")))
        elif named := [var for var in (*trace.root.params, *trace.root.producers()) if var.name == each]:
            found.append(named[0])
        else:
            raise user_error(ValueError, f"{what} names {each!r}, which the program does not have")
    return found


def _listed(given: Tensor | Collection[T]) -> Collection[Tensor | T]:
    return [given] if isinstance(given, Tensor) else given


def _sources(trace: StaticTrace, given: Selection, what: str) -> list[Var]:
    """Where the gradient for each ends up. For an updated parameter, that is the value before the update."""
    return [
        tape_of(trace).versions.sources(each, var)[0] if isinstance(each, Tensor) and each._storage() is each else var
        for each, var in zip(given, variables(trace, given, what), strict=True)
    ]


def _differentiate(
    trace: StaticTrace, seeds: Sequence[tuple[Var, Value]], sources: Sequence[Var], blocked: Sequence[Var]
) -> list[Tensor | None]:
    starts = [(var, Gradient(seed)) for var, seed in seeds]
    totals = propagate([trace.root], starts, sources, True, {*blocked, *trace.stopped})
    found: list[Tensor | None] = []
    for source in sources:
        with Builder(trace.root, Role.BACKWARD, user_location()).active() as builder:
            grad = builder.as_var(ops.identity(totals[source].cleaned())) if source in totals else None
        if grad is not None and source.name:
            grad.name = f"{source.name}@GRAD"
        found.append(None if grad is None else Tensor._of(grad))
    return found


def append_backward(
    loss: Tensor, parameter_list: Selection | None = None, no_grad_set: Selection | None = None
) -> list[tuple[Tensor, Tensor]]:
    """Append the gradient of `loss`; return (parameter, gradient) for each parameter that it reaches.

    No gradient passes through the tensors of `no_grad_set`. One that is absent on the path taken is zero.
    """
    trace = building()
    target = trace.as_var(read(loss, "loss"))
    blocked = _sources(trace, () if no_grad_set is None else no_grad_set, "no_grad_set")
    if any(size != 1 for size in target.shape):
        raise user_error(ValueError, f"the loss must be one number, but has shape {list(target.shape)}")
    parameters = trace.trainable() if parameter_list is None else parameter_list
    sources = _sources(trace, parameters, "parameter_list")
    prepare([trace.root])
    with Builder(trace.root, Role.BACKWARD | Role.LOSS, user_location()).active():
        seed = ops.full(target.sizes, 1.0, target.dtype)
    grads = _differentiate(trace, [(target, seed)], sources, blocked)
    boxes = [Tensor._of(var) if isinstance(each, str) else each for each, var in zip(parameters, sources, strict=True)]
    return [(box, grad) for box, grad in zip(boxes, grads, strict=True) if grad is not None]


def gradients(
    targets: Tensor | Selection,
    inputs: Tensor | Selection,
    target_gradients: Tensor | Sequence[Tensor | None] | None = None,
    no_grad_set: Selection | None = None,
) -> list[Tensor | None]:
    """The gradient of the sum of `targets` for each of `inputs`, or None where there is none. It is differentiable."""
    trace = building()
    outputs = variables(trace, _listed(targets), "targets")
    sources = _sources(trace, _listed(inputs), "inputs")
    given = [None] * len(outputs) if target_gradients is None else _listed(target_gradients)
    if len(given) != len(outputs):
        raise user_error(ValueError, f"there are {len(outputs)} targets but {len(given)} gradients for them")
    blocked = _sources(trace, () if no_grad_set is None else no_grad_set, "no_grad_set")
    prepare([trace.root])
    seeds = []
    for target, seed in zip(outputs, given, strict=True):
        supplied = None if seed is None else checked_seed(seed, target)
        with Builder(trace.root, Role.BACKWARD, user_location()).active():
            seeds.append((target, prim.fill_any_like(target, value=1.0) if supplied is None else supplied))
    return _differentiate(trace, seeds, sources, blocked)
