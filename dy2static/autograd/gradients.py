"""`grad` and `backward`, on the tape or inside the function being converted."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from dy2static.executor import places
from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.types import DType

from ..core.eager.cuts import without_derivative
from ..core.eager.tape import backpropagate, gradients_at
from ..core.eager.values import EagerValue
from ..core.number import Number
from ..core.structures import as_sequence
from ..core.tracer import is_building_by_hand, is_tracing, tracer
from ..runtime.trace import current
from ..tensor.box import Tensor, wrap
from ..tensor.devices import beside, synchronize
from .traced import gradients as traced
from .traced.gradients import unused_input_message

_origin = operator.attrgetter("origin")
_NO_DUMP = "dump_backward_graph_path is not supported"


def _tensors(given: Tensor | Sequence[Tensor], name: str) -> Sequence[Tensor]:
    listed: Sequence[Any] = given if isinstance(given, (list, tuple)) else [given]
    for each in listed:
        if not isinstance(each, Tensor):
            raise user_error(
                TypeError, f"`{name}` must be a tensor or a list of tensors, but holds {type(each).__name__}"
            )
    return listed


def checked_seed(seed: Tensor, value: Value) -> Value:
    """A gradient that the user supplies for `value`."""
    start = _tensors(seed, "grad_outputs")[0]._read()
    if start.rank != value.rank:
        raise user_error(
            ValueError, f"the gradient has shape {list(start.shape)}, but its tensor has {list(value.shape)}"
        )
    for pair in zip(start.sizes, value.sizes, strict=True):
        ops.require(ops.same_size(*pair), ValueError, "the gradient has size {} where its tensor has {}", *pair)
    return ops.cast(start, value.dtype)


@functools.cache
def _one(dtype: DType, place: places.Place) -> EagerValue:
    one = EagerValue(places.moved(np.ones((), dtype), place))
    synchronize(place)  # Any stream may read it.
    return one


def _seeds(outputs: Sequence[Tensor], given: Tensor | Sequence[Tensor | None] | None) -> list[tuple[Any, Value]]:
    """For each output that has a gradient: its origin, or under tracing its value, and its seed."""
    if given is None and len(outputs) == 1:  # A loss, by far the commonest case.
        loss = outputs[0]._read()
        if type(loss) is EagerValue and loss.origin and not loss.array.ndim:
            return [(loss.origin, _one(loss.array.dtype, places.place_of(loss.array)))]
    supplied: Sequence[Tensor | None] = [None] * len(outputs) if given is None else as_sequence(given)
    if len(supplied) != len(outputs):
        raise user_error(ValueError, f"there are {len(outputs)} outputs but {len(supplied)} gradients for them")
    seeds = []
    for output, seed in zip(outputs, supplied, strict=True):
        value: Any = output._read()
        is_eager = isinstance(value, EagerValue)
        if seed is not None:
            start = checked_seed(seed, value)
        elif is_eager:
            array = value.array
            if array.ndim:
                start = beside(EagerValue(np.ones(array.shape, array.dtype)), value)
            else:
                start = _one(array.dtype, places.place_of(array))
        else:
            start = ops.full(value.sizes, 1, value.dtype)
        if value.requires_grad:
            seeds.append((value.origin if is_eager else value, start))
    return seeds


def mark_update(parameter: Tensor, *sources: Tensor | Number | float | None) -> None:
    """Tell `value_and_grad` that an optimizer, under its own `no_grad`, has moved the parameter by these."""
    values = [
        each.value if isinstance(each, Number) else each._read()
        for each in sources
        if isinstance(each, (Number, Tensor))
    ]
    fix, root = "Write the update as arithmetic on the result of `ds.grad`.", parameter._storage()
    tracer().write_box(root, *without_derivative([root._read()], values, "an optimizer's step", fix))


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensor | Collection[Tensor] | None = None,
    *,
    dump_backward_graph_path: str | None = None,
) -> list[Any]:
    """The gradient of the sum of `outputs` for each of `inputs`. With `create_graph` it is differentiable too."""
    if not only_inputs:
        raise user_error(NotImplementedError, "grad supports only only_inputs=True")
    if no_grad_vars is not None and (isinstance(no_grad_vars, Tensor) or len(no_grad_vars)):
        raise user_error(NotImplementedError, "no_grad_vars is not supported; detach those tensors where they are used")
    if dump_backward_graph_path is not None:
        raise user_error(NotImplementedError, _NO_DUMP)
    seeds = _seeds(_tensors(outputs, "outputs"), grad_outputs)
    sources: list[Value] = [tensor._read() for tensor in _tensors(inputs, "inputs")]
    if is_tracing():
        return traced.gradients(current(), seeds, sources, create_graph, allow_unused)
    retain = create_graph if retain_graph is None else retain_graph
    totals: list[Value | None] = gradients_at(seeds, [*map(_origin, sources)], retain, create_graph)
    if None in totals and not allow_unused:
        raise user_error(ValueError, unused_input_message(totals.index(None)))
    if not places.state.is_simple:
        totals = [None if total is None else beside(total, each) for total, each in zip(totals, sources, strict=True)]
    return [None if total is None else wrap(total) for total in totals]


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool = False,
    *,
    dump_backward_graph_path: str | None = None,
) -> None:
    """Add the gradient of the sum of `tensors` to the `.grad` of every leaf that it reaches."""
    if dump_backward_graph_path is not None:
        raise user_error(NotImplementedError, _NO_DUMP)
    seeds = _seeds(_tensors(tensors, "tensors"), grad_tensors)
    if not is_tracing():
        backpropagate(seeds, None, retain_graph, False)
    elif is_building_by_hand():
        raise user_error(
            RuntimeError, "a static program has no `.grad`; use static.append_backward or static.gradients"
        )
    else:
        traced.accumulate_gradients(current(), seeds)
