"""A model whose gradients are averaged over the ranks."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

from dy2static.ir.types import dtype_kind

from ..autograd.backward_end import BackwardEnd
from ..autograd.grad_mode import is_grad_enabled
from ..nn.layer import Layer
from ..nn.layer_state import UnmatchedKeys
from ..nn.parameter import Parameter
from ..tensor.box import Tensor
from . import collectives
from .world import World, resolved

_MEGABYTE = 2**20


class _Reducer(BackwardEnd):
    """Reduces all gradients at once, so the ranks agree on the order whatever paths they took to compute them."""

    def __init__(self, layers: Layer, parameters: list[Parameter], limits: tuple[float, float]) -> None:
        super().__init__()
        self.layers, self.shared, self.limits = layers, parameters, limits

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reducer, (self.layers, self.shared, self.limits)

    def finish(self) -> None:
        pairs = [(each, each.grad) for each in self.layers.parameters() if not each.stop_gradient]
        if not set(self.shared).issuperset(each for each, _ in pairs):
            raise RuntimeError(
                "the model has gained a parameter since DataParallel made the ranks' weights equal; wrap it anew"
            )
        for (parameter, _), (mean, exists) in zip(pairs, collectives.mean_gradients(pairs, *self.limits), strict=True):
            if exists:
                parameter.grad = mean


def _mapped(function: Callable[[Tensor], Tensor | None], value: Any) -> Any:
    """`value`, with `function` applied to each floating-point tensor in it."""
    if isinstance(value, Tensor):
        return function(value) if dtype_kind(value.dtype) in "fc" else value
    if isinstance(value, (list, tuple)):
        items = [_mapped(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict):
        entries = copy.copy(value)
        for key, item in value.items():
            entries[key] = _mapped(function, item)
        return entries
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for name, item in vars(value).items():
            object.__setattr__(record, name, _mapped(function, item))
        return record
    return value


class _Unsynchronized:
    def __init__(self, model: DataParallel) -> None:
        self._model, self._before = model, model._synchronizes

    def __enter__(self) -> None:
        self._model._synchronizes = False

    def __exit__(self, *_: object) -> None:
        self._model._synchronizes = self._before


class DataParallel(Layer):
    """Runs `layers` on every rank, from the weights of rank 0. `backward` leaves the mean gradient in each `.grad`.

    Gradients travel in buckets of `comm_buffer_size` megabytes, and those of the first layers in one of
    `last_comm_buffer_size`. Unused parameters are always allowed for, whatever `find_unused_parameters` says.
    """

    def __init__(
        self,
        layers: Layer,
        strategy: None = None,
        comm_buffer_size: float = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: World | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(layers, Layer):
            raise TypeError(f"DataParallel takes a Layer, but got {type(layers).__name__}")
        if strategy is not None:
            raise NotImplementedError("strategy is not supported")
        if not (comm_buffer_size > 0 and last_comm_buffer_size > 0):
            raise ValueError(f"buffer sizes must be positive, but got {comm_buffer_size} and {last_comm_buffer_size}")
        self._layers, self._synchronizes = layers, True
        self._reducers: tuple[_Reducer, ...] = ()  # In a tuple, or it would count as a buffer.
        if resolved(group).nranks > 1:
            collectives.copy_from_first_rank([*layers.parameters(), *layers.buffers()])
            limits = last_comm_buffer_size * _MEGABYTE, comm_buffer_size * _MEGABYTE
            self._reducers = (_Reducer(layers, layers.parameters(), limits),)

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        output = self._layers(*inputs, **keywords)
        if not (self._reducers and self._synchronizes and is_grad_enabled()):
            return output
        reducer, tracked = self._reducers[0], []
        _mapped(lambda x: tracked.append(not x.stop_gradient), output)
        if not tracked:
            raise TypeError(
                f"DataParallel finds no floating-point tensor in the {type(output).__name__} that the model returns; "
                "return them in lists, tuples, dicts or dataclasses, or call it under no_grad"
            )
        # A rank that used no parameter has to take part too.
        return _mapped(lambda x: x if x.stop_gradient and any(tracked) else reducer.behind(x), output)

    def no_sync(self) -> _Unsynchronized:
        """A context. The gradients of calls made in it stay local until the next `backward` of a call outside it."""
        return _Unsynchronized(self)

    def state_dict(self, *args: Any, **keywords: Any) -> dict[str, Tensor]:
        """That of the model inside, so a checkpoint fits with or without `DataParallel`."""
        return self._layers.state_dict(*args, **keywords)

    def set_state_dict(self, *args: Any, **keywords: Any) -> UnmatchedKeys:
        """Load the model inside."""
        return self._layers.set_state_dict(*args, **keywords)

    set_dict = load_dict = set_state_dict
