"""Collectives on tensors. Every rank must call the same ones in the same order. No gradient passes through them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence

from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import user_error
from dy2static.ir.types import FLAG, Array, Type, dtype_kind

from ..core.eager.values import EagerValue
from ..core.number import Number
from ..core.tracer import is_tracing
from ..runtime.control import effects
from ..runtime.objects.journal import Contents
from ..runtime.trace import current
from ..tensor.box import Tensor, read
from . import exchange
from .exchange import Setting
from .world import World, resolved


class ReduceOp(enum.IntEnum):
    """How `all_reduce` combines the ranks' tensors."""

    SUM, MAX, MIN, PROD, AVG = range(5)


class Task:
    """What a collective returns. It has always finished by then, whatever `sync_op` says."""

    def wait(self) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


_DONE = Task()


def _exchanged(
    function: Callable[..., list[Array]], tensors: Sequence[Tensor | None], results: Sequence[Type], *settings: Setting
) -> Sequence[Value]:
    """`function` on the tensors' arrays: now, or when the program gets here."""

    def act(given: tuple[Sequence[Tensor | None], Sequence[Setting]]) -> list[Array]:
        arrays = [None if tensor is None else tensor._eager("").array for tensor in given[0]]
        return function(arrays, *given[1])

    given = tuple(tensors), settings
    return effects.on_host(act, given, results) if is_tracing() else [EagerValue(array) for array in act(given)]


def _replace(function: Callable[..., list[Array]], tensors: Sequence[Tensor], *settings: Setting) -> None:
    results = _exchanged(function, tensors, [_type_of(tensor) for tensor in tensors], *settings)
    with setting(grad_enabled, False):
        for tensor, result in zip(tensors, results, strict=True):
            tensor._write(result)


def _type_of(tensor: Tensor) -> Type:
    value = tensor._read()
    return value.tensor_type.with_shape(value.shape)


def all_reduce(tensor: Tensor, op: int = ReduceOp.SUM, group: World | None = None, sync_op: bool = True) -> Task:
    """Combine the ranks' tensors, and leave the result in each."""
    dtype = read(tensor, "tensor").dtype
    if op not in list(ReduceOp):
        raise user_error(ValueError, f"op must be a ReduceOp, but got {op!r}")
    if op == ReduceOp.AVG and dtype_kind(dtype) != "f":
        raise user_error(TypeError, f"an average cannot be stored in a tensor of {dtype}")
    if resolved(group).nranks > 1:
        _replace(exchange.all_reduce, [tensor], ReduceOp(op).name)
    return _DONE


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: World | None = None, sync_op: bool = True) -> Task:
    """Make `tensor_list` hold each rank's tensor, in the order of the ranks."""
    value, count = read(tensor, "tensor"), resolved(group).nranks
    if not isinstance(tensor_list, list):
        raise user_error(TypeError, f"tensor_list must be a list, but got {type(tensor_list).__name__}")
    if count > 1:
        gathered = [Tensor._of(each) for each in _exchanged(exchange.all_gather, [tensor], [_type_of(tensor)] * count)]
    else:
        gathered = [Tensor._of(value).detach().clone()]
    if is_tracing():
        current().mutate(Contents(tensor_list))
    tensor_list[:] = gathered
    return _DONE


def broadcast(tensor: Tensor, src: int, group: World | None = None, sync_op: bool = True) -> Task:
    """Copy the tensor of rank `src` into every other rank's."""
    read(tensor, "tensor")
    count = resolved(group).nranks
    if not 0 <= (source := src.__index__()) < count:
        raise user_error(ValueError, f"src must be a rank, from 0 to {count - 1}, but got {src}")
    if count > 1:
        _replace(exchange.broadcast, [tensor], source)
    return _DONE


def barrier(group: World | None = None) -> None:
    """Wait until every rank has come here."""
    if resolved(group).nranks > 1:
        _exchanged(exchange.barrier, [], [])


def copy_from_first_rank(tensors: Sequence[Tensor]) -> None:
    _replace(exchange.broadcast, tensors, 0)


def mean_gradients(pairs: Sequence[tuple[Tensor, Tensor | None]], *limits: float) -> list[tuple[Tensor, bool | Number]]:
    """For each (parameter, gradient or None): the mean over the ranks, and whether any of them had a gradient."""
    parameters, grads = [each for each, _ in pairs], [grad for _, grad in pairs]
    results = [*map(_type_of, parameters), *[FLAG] * len(pairs)]
    # Only the shape of a parameter is needed, and its gradient tells that without making it leave the program.
    like = [grad if isinstance(grad, Tensor) else each for each, grad in pairs]
    found = _exchanged(exchange.average_gradients, [*like, *grads], results, *limits)
    flags = [Number(flag) if is_tracing() else Tensor._of(flag).item() for flag in found[len(pairs) :]]
    return [
        (Tensor._of(mean), isinstance(grad, Tensor) or flag)
        for mean, grad, flag in zip(found, grads, flags, strict=False)
    ]
