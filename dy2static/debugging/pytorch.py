"""Copying, recording, putting back and differentiating PyTorch's tensors. Import it only once the user has PyTorch.

Nothing can undo what a call does to a tensor's place in the graph. So the tools call a copy, whose graph is theirs.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dy2static.executor.places import to_host
from dy2static.ir.errors import user_error
from dy2static.ir.types import Array

from ..torch import front as _front  # noqa: F401  # It makes constants of dtypes and devices.
from ..torch import memory
from ..torch.dtypes import OURS
from ..torch.inputs import is_plain
from .records import Outline, TorchValue, has_same_bits

_HOOKS = {"_backward_hooks": "register_hook", "_post_accumulate_grad_hooks": "register_post_accumulate_grad_hook"}


def default_generators() -> dict[str, torch.Generator]:
    on_gpus = {f"torch.cuda.default_generators[{i}]": each for i, each in enumerate(torch.cuda.default_generators)}
    return {"torch.default_generator": torch.default_generator} | on_gpus


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


@contextlib.contextmanager
def modes_kept(with_dtype: bool) -> Iterator[None]:
    """The default dtype is that of all threads."""
    dtype = torch.get_default_dtype()
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            yield
    finally:
        if with_dtype:
            torch.set_default_dtype(dtype)


@contextlib.contextmanager
def _recording(is_inference: bool = False) -> Iterator[None]:
    with torch.inference_mode(is_inference), torch.set_grad_enabled(not is_inference):
        yield


def grad_of(tensor: torch.Tensor) -> Any:
    """Without PyTorch's warning for one that is no leaf."""
    return tensor.grad if tensor.is_leaf or tensor.retains_grad else None


# Records


def recorded(tensor: torch.Tensor, earlier: TorchValue | None = None) -> TorchValue:
    """It shares its elements with the `earlier` record, if they are the same."""
    if torch.nn.parameter.is_lazy(tensor):
        raise user_error(RuntimeError, "a lazy module cannot be put back once it has its parameters: call it first")
    traits = [f"a torch.{type(tensor).__name__}", f"{str(tensor.dtype).removeprefix('torch.')}{_shape(tensor)}"]
    traits += [f"on {tensor.device}"] * (not tensor.is_cpu) + ["with requires_grad"] * tensor.requires_grad
    array = to_host(memory.array_of(_dense(tensor.detach())))
    if earlier is not None and has_same_bits(array, earlier.array):
        return TorchValue(earlier.array, traits)
    return TorchValue(array.copy(), traits)


def _shape(tensor: torch.Tensor) -> list[Any]:
    return [list(each.shape) for each in tensor.unbind()] if tensor.is_nested else list(tensor.shape)


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    if is_plain(tensor):
        return tensor
    if tensor.is_meta:
        return torch.empty(0)
    if tensor.is_nested:
        tensor = torch.cat([each.reshape(-1) for each in tensor.unbind()])
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    dtype = tensor.dtype if tensor.dtype in OURS else torch.complex128 if tensor.is_complex() else torch.float64
    return tensor.to("cpu", dtype)


def like(original: torch.Tensor, elements: Array) -> torch.Tensor:
    return memory.on_device(elements, original.device)


class Held:
    """A tensor as it is now."""

    def __init__(self, tensor: torch.Tensor, earlier: Held | None) -> None:
        self.tensor = tensor
        self.value: TorchValue = recorded(tensor, earlier.value if earlier else None)
        self._alias = tensor.detach()  # It keeps the memory and the layout, should the tensor be given others.
        self._odd = None if is_plain(tensor) and not (tensor.is_conj() or tensor.is_neg()) else self._alias.clone()
        self._requires_grad, self._is_leaf, self._grad = tensor.requires_grad, tensor.is_leaf, grad_of(tensor)
        self._retains_grad, self._link = tensor.retains_grad, getattr(tensor.grad_fn, "link", None)
        self._hooks = {name: dict(getattr(tensor, name) or {}) for name in _HOOKS}
        self._versions = _version(tensor), _version(self._grad)
        self.edge = self._edge()

    def _edge(self) -> Any:
        """Where its gradient arrives, whatever the call then writes to it."""
        if not self._requires_grad or self.tensor.is_inference():
            return None
        with _recording():
            return torch.autograd.graph.get_gradient_edge(self.tensor)

    @property
    def is_trained(self) -> bool:
        grad = grad_of(self.tensor)
        is_same = grad is self._grad and (_version(self.tensor), _version(grad)) == self._versions
        return self._requires_grad and self._is_leaf and not is_same

    def restore(self) -> None:
        tensor = self.tensor
        with _recording(tensor.is_inference()):
            if (self._is_leaf or self._link) and not tensor.is_leaf and not tensor._is_view():
                tensor.detach_()
            self._restore_elements()
            if self._link:
                tensor._backward_hooks = None
                self._link.attach(tensor)
            elif tensor.is_leaf:
                tensor.requires_grad_(self._requires_grad)
            if self._retains_grad:
                tensor.retain_grad()
            if grad_of(tensor) is not self._grad:
                tensor.grad = self._grad
            for name, hooks in self._hooks.items():
                for key in (getattr(tensor, name) or {}).keys() - hooks.keys():
                    del getattr(tensor, name)[key]
            if _version(tensor) != self._versions[0]:
                torch._C._autograd._unsafe_set_version_counter((tensor,), (self._versions[0],))
        self.edge = self._edge()

    def _restore_elements(self) -> None:
        tensor, alias = self.tensor, self._alias
        if self._odd is not None:
            if not has_same_bits(recorded(tensor).array, self.value.array):
                tensor.data = self._odd.clone()
            return
        if (tensor.dtype, tensor.device) != (alias.dtype, alias.device) or not tensor.is_set_to(alias):
            tensor.data = alias
        if not has_same_bits(target := memory.array_of(alias), self.value.array):
            target[...] = memory.array_of(like(alias, self.value.array))


def _version(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None or tensor.is_inference() else int(tensor._version)


# Copies


def lent_array(tensor: torch.Tensor) -> Array | None:
    """Its elements, if an array may have them too."""
    is_lent = is_plain(tensor) and tensor.is_cpu and tensor.numel() and not tensor.untyped_storage().resizable()
    return memory.array_of(tensor) if is_lent else None


def parts(tensor: torch.Tensor) -> tuple[Any, ...]:
    """What a copy needs copies of. The hooks of one that is no leaf are in the graph."""
    hooks = {name: list((getattr(tensor, name) or {}).values()) for name in _HOOKS if tensor.is_leaf}
    return grad_of(tensor), tuple((name, hook) for name in hooks for hook in hooks[name]), tuple(vars(tensor).items())


class Copies:
    """Tensors that overlap as the originals do."""

    def __init__(self) -> None:
        self._storages: dict[int, Any] = {}
        self._twins: dict[int, torch.Tensor] = {}

    def of(self, tensor: torch.Tensor, lent: Array | None) -> torch.Tensor:
        """`lent` is the copy of its `lent_array`."""
        if torch.nn.parameter.is_lazy(tensor):
            return tensor
        with _recording(tensor.is_inference()):
            if lent is not None:
                twin = _on(memory.tensor_of(lent).untyped_storage(), 0, memory.tensor_of(lent))
            elif is_plain(tensor) and tensor.numel() and not (tensor.is_conj() or tensor.is_neg()):
                twin = _on(self._storage(tensor), tensor.storage_offset(), tensor)
            else:
                twin = tensor.detach().clone()
            if type(twin) is not type(tensor):
                twin = torch.Tensor._make_subclass(type(tensor), twin)
            self._twins[id(tensor)] = twin.requires_grad_(tensor.requires_grad and tensor.is_leaf)
        return twin

    def _storage(self, tensor: torch.Tensor) -> Any:
        """Only the tensor's stretch is filled, since it may be one batch of a whole data set."""
        storage = tensor.untyped_storage()
        if storage._cdata not in self._storages:
            self._storages[storage._cdata] = torch.UntypedStorage(storage.nbytes(), device=tensor.device)
        twin, (start, end) = self._storages[storage._cdata], (at - storage.data_ptr() for at in memory.extent(tensor))
        twin[start:end].copy_(storage[start:end])
        return twin

    def fill(self, tensor: torch.Tensor, copied_parts: tuple[Any, ...]) -> None:
        """Once all have their copies."""
        if (twin := self._twins.get(id(tensor))) is None:
            return
        grad, hooks, attributes = copied_parts
        if not tensor.is_leaf:
            leaves = [each for each in _leaves_behind(tensor) if id(each) in self._twins]
            _Link(tensor, leaves, [self._twins[id(each)] for each in leaves]).attach(twin)
            if tensor.retains_grad:
                twin.retain_grad()
        if grad is not None:
            twin.grad = grad
        for name, hook in hooks if twin.requires_grad else ():
            getattr(twin, _HOOKS[name])(hook)
        vars(twin).update(attributes)


def _on(storage: Any, offset: int, model: torch.Tensor) -> torch.Tensor:
    """It is no view, so it can be detached in place."""
    return torch.empty(0, dtype=model.dtype, device=model.device).set_(storage, offset, model.shape, model.stride())


def _leaves_behind(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    seen, pending = set(), [tensor.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [each for each, _ in node.next_functions]
            if type(node) is torch._C._functions.AccumulateGrad:
                yield node.variable


@dataclass(eq=False)
class _Link:
    """The caller's graph, from a tensor to its `leaves`. A `backward` in the call goes through it to their `twins`."""

    original: torch.Tensor
    leaves: Sequence[torch.Tensor]
    twins: Sequence[torch.Tensor]
    is_open: bool = True

    def attach(self, twin: torch.Tensor) -> None:
        with _recording():
            _Linked.apply(twin, self, torch.empty(0, requires_grad=True), *self.twins)

    def pulled_back(self, grad: torch.Tensor) -> Sequence[torch.Tensor | None]:
        if not (self.is_open and self.leaves):
            return [None] * len(self.leaves)
        original, kept = self.original, grad_of(self.original)
        try:
            return list(torch.autograd.grad(original, self.leaves, grad, retain_graph=True, allow_unused=True))
        finally:
            if original.retains_grad:
                original.grad = kept


class _Linked(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, twin: torch.Tensor, link: _Link, *_: torch.Tensor) -> torch.Tensor:
        ctx.link = link
        ctx.mark_dirty(twin)
        return twin

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, None, *ctx.link.pulled_back(grad)


# Gradients


def seeds(
    results: Mapping[str, Held], weights: Callable[[str, Sequence[int]], Array]
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    tracked = {name: each.tensor for name, each in results.items() if each.edge and not each.tensor.is_nested}
    with _recording():
        return [
            (tensor, torch.from_numpy(np.asarray(weights(name, tensor.shape))).to(tensor.device, tensor.dtype))
            for name, tensor in tracked.items()
        ]


def gradients(seeds: Iterable[tuple[torch.Tensor, torch.Tensor]], held: Mapping[str, Held]) -> dict[str, Any] | None:
    """As `DryRun.gradients`."""
    sources, pairs = {each: None for each in held.values() if each.edge}, list(seeds)
    links = [each._link for each in sources if each._link]
    try:
        for link in links:
            link.is_open = False
        if pairs and sources:
            (outputs, grads), edges = zip(*pairs, strict=True), [each.edge for each in sources]
            # A graph from before the call, which no copy stands for, has to last.
            retains = any(not (each._is_leaf or each._link) for each in sources)
            with _recording():
                found = torch.autograd.grad(outputs, edges, grads, retain_graph=retains, allow_unused=True)
            sources = dict(zip(sources, found, strict=True))
    except RuntimeError as error:
        is_spoilt = "modified by an inplace operation" in str(error)
        if "through the graph a second time" in str(error) or (is_spoilt and any(each.is_trained for each in sources)):
            return None
        if not is_spoilt:
            raise
        return {name: Outline("lost to a write in place") for name, each in held.items() if each in sources}
    finally:
        for link in links:
            link.is_open = True
    return {name: sources[each] for name, each in held.items() if each in sources}
