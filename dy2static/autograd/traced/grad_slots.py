"""`.grad` while tracing.

A training step finds each gradient None on its first call and zero on later ones. One program
serves both, and touches no zeros, because such a *blank* gradient becomes a tensor only if it is read.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.types import FLAG

from ...core.box import is_cleared
from ...core.eager.cuts import off_tape
from ...core.eager.values import Cleared, EagerValue
from ...core.number import Number
from ...core.speculation import Retrace, Speculation
from ...runtime.control import branches
from ...runtime.objects.journal import Attribute
from ...runtime.objects.values import Choice, Deferred
from ...runtime.trace import Trace
from ...tensor.box import Tensor
from ..cleared import cleared_gradient

CLEARED_GRADIENTS = Speculation("a cleared gradient stays zero")
_FLAGS = EagerValue(np.array(False)), EagerValue(np.array(True))

Stored: TypeAlias = Tensor | Deferred | None  # What `_grad` holds on one path. A `Deferred` is a blank gradient.


class _Blank(NamedTuple):
    """Zeros if `exists`, and otherwise None."""

    owner: Tensor
    exists: bool | Number

    def after_run(self) -> Tensor | None:
        return cleared_gradient(self.owner) if self.exists else None


def _blank(owner: Tensor, exists: bool | Number) -> Deferred:
    return Deferred(_Blank.after_run, [_Blank(owner, exists)], Tensor)


def _is_unseen(trace: Trace, box: Tensor) -> bool:
    return trace.is_outside(box) and Attribute(box, "_grad") not in trace.observed


def _arrives_blank(trace: Trace, box: Tensor) -> bool:
    """Whether the gradient is still as the caller left it, and that is None or cleared. If so, it is guarded."""
    if not _is_unseen(trace, box) or not trace.policy.allows(CLEARED_GRADIENTS):
        return False
    is_blank = box._grad is None or type(box._grad._value) is Cleared
    name, cleared = trace.guards.pin(box).name, trace.guards.constant(Cleared)
    trace.guards.require(f"((x := {name}._grad) is None or type(x._value) is {cleared}) is {is_blank}")
    return is_blank


def _existed(trace: Trace, box: Tensor) -> Number:
    """Whether the caller left a gradient, as an input of the program."""
    guards = trace.guards
    return Number(guards.add_input(f"{guards.constant(_FLAGS)}[{guards.pin(box).name}._grad is not None]", FLAG))


def guard_not_cleared(trace: Trace, written: Tensor) -> None:
    """A cleared gradient is taken to stay zero, which it would not if it were written to under another name."""
    if not trace.policy.allows(CLEARED_GRADIENTS):
        return
    if is_cleared(written):
        raise Retrace(CLEARED_GRADIENTS)
    guards = trace.guards
    name, cleared, ask = guards.pin(written).name, guards.constant(Cleared), guards.constant(is_cleared)
    guards.require(f"type({name}_) is not {cleared} if {name}._root is None else not {ask}({name})")


def prepare_for_branch(trace: Trace, box: Tensor) -> None:
    """The gradient may be kept on some path. If it is blank, act as if the function had started by writing that."""
    if _arrives_blank(trace, box):
        trace.observed.add(location := Attribute(box, "_grad"))
        trace.journal.transactions[0].before[location] = location.get()
        location.set(_blank(box, _existed(trace, box)))


def _stored(trace: Trace, box: Tensor) -> Any:
    trace.observe(location := Attribute(box, "_grad"))
    return location.get()


def read_grad(trace: Trace, box: Tensor) -> Any:
    def materialized(grad: Stored) -> Any:
        if not isinstance(grad, Deferred):
            return grad
        exists = grad.arguments[0].exists
        return branches.if_expression(exists, lambda: Tensor._of(ops.zeros_like(box._read())), branches.nothing)

    grad = _stored(trace, box)
    if any(isinstance(each, Deferred) for each in (grad.alternatives if isinstance(grad, Choice) else [grad])):
        trace.write(Attribute(box, "_grad"), grad := branches.on_each_path(materialized, grad))
    return grad


def write_grad(trace: Trace, box: Tensor, grad: object) -> None:
    trace.effect_count += 1
    trace.write(Attribute(box, "_grad"), grad)


def add_to_grad(trace: Trace, box: Tensor, more: Value) -> None:
    def added(total: Stored) -> Tensor:
        return Tensor._of(off_tape(more if total is None or isinstance(total, Deferred) else total._read() + more))

    if trace.is_conditional:
        prepare_for_branch(trace, box)
    write_grad(trace, box, branches.on_each_path(added, None if _arrives_blank(trace, box) else _stored(trace, box)))


def zero_grad(trace: Trace, box: Tensor) -> None:
    def exists(grad: Stored) -> bool | Number:
        return grad.arguments[0].exists if isinstance(grad, Deferred) else grad is not None

    if trace.is_conditional:
        prepare_for_branch(trace, box)
    existed = _existed(trace, box) if _is_unseen(trace, box) else branches.on_each_path(exists, _stored(trace, box))
    if existed is not False:
        write_grad(trace, box, _blank(box, existed))
        if not trace.is_outside(box):  # It may not outlive the call, and then could not be asked for its shape.
            read_grad(trace, box)
