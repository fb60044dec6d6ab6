"""Whether PyTorch records gradients. A trace keeps that to itself, and never changes PyTorch's own setting."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from dy2static.ir.errors import ConversionError

from ..core.eager import cuts
from ..runtime.evaluation import call
from ..runtime.trace import current
from . import prelude

_KEYS = torch._C.DispatchKey


class Mode(NamedTuple):
    records: bool
    is_inference: bool


chosen: ContextVar[Mode | None] = ContextVar("chosen", default=None)  # None until the function itself has set it.


def now() -> Mode:
    """A derivative is taken, and a model exported, whatever the mode outside is."""
    if (mode := chosen.get()) is not None:
        return mode
    if cuts.are_marked.get() or current().is_detached:
        return Mode(True, False)
    return Mode(torch.is_grad_enabled(), torch.is_inference_mode_enabled())


def is_recording() -> bool:
    return now() == (True, False)


def environment() -> tuple[Any, ...]:
    """What every op's meaning depends on. The first entry is false unless the ops are not PyTorch's plain ones."""
    return (
        torch._C._len_torch_function_stack()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_any_autocast_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
        or torch.autograd.forward_ad._current_level >= 0,
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.get_default_dtype(),
    )


def unusual_environment() -> ConversionError:
    return ConversionError(
        "This call is under `torch.autocast`, a checkpoint, a `torch.func` transform or another mode of PyTorch's.",
        why="That changes what each op means.",
        fix="Call it outside that mode, and convert the tensors' dtypes and devices yourself.",
    )


class Manager:
    """Stands for `no_grad`, `enable_grad` and `inference_mode`."""

    def __init__(self, records: bool, is_inference: bool | None = None) -> None:
        self.records, self.is_inference = records, is_inference
        self.outer: list[Mode | None] = []

    def __enter__(self) -> None:
        self.outer.append(chosen.get())
        chosen.set(Mode(self.records, now().is_inference if self.is_inference is None else self.is_inference))

    def __exit__(self, *_: object) -> None:
        chosen.set(self.outer.pop())

    def __call__(self, function: Callable[..., Any]) -> Any:
        if self.outer:
            self.__exit__()
        return call(prelude.within)(Manager(self.records, self.is_inference), function)


class Switch(Manager):
    """Stands for `set_grad_enabled`, which is in force from the moment it is made."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        if not self.outer:
            super().__enter__()


def _keys(*names: str) -> Any:
    found = torch._C.DispatchKeySet(getattr(_KEYS, names[0]))
    for name in names[1:]:
        found = found | torch._C.DispatchKeySet(getattr(_KEYS, name))
    return found


_USUAL = _keys("BackendSelect", "ADInplaceOrView")
_AUTOCAST = _keys("AutocastCPU", "AutocastCUDA")
_AUTOGRAD = _keys("AutogradFunctionality", "AutogradOther", "AutogradNestedTensor", "ADInplaceOrView")


@contextlib.contextmanager
def dispatching(with_autograd: bool) -> Iterator[None]:
    """PyTorch's dispatcher in a known state. Without autograd, a composite op reaches a dispatch mode whole."""
    excluded = _AUTOCAST if with_autograd else _AUTOCAST | _AUTOGRAD
    outer = chosen.set(now())
    try:
        with torch.inference_mode(False), torch._C._ForceDispatchKeyGuard(_USUAL, excluded):
            yield
    finally:
        chosen.reset(outer)
