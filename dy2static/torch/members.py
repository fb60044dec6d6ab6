"""The attributes, methods and operators of a traced tensor."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import GetSetDescriptorType
from typing import Any

import numpy as np
import torch

from dy2static.ir import dims, ops
from dy2static.ir.errors import ConversionError, user_error

from ..core.box import Box
from ..core.eager.cuts import without_derivative
from ..core.number import python_size, unknown_value_error
from ..core.speculation import UnknownNumber
from ..runtime.evaluation import call
from ..runtime.objects.purity import untraceable
from ..runtime.python import accesses
from ..runtime.trace import current
from . import calls, dtypes, gradients, indexing, prelude
from .box import TorchBox
from .calls import on_proxies
from .memory import CPU
from .rules import views
from .rules.registry import axis_of
from .state import tensors

_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
_OPERATORS = [f"__{prefix}{name}__" for name in _BINARY for prefix in ("", "r", "i")]
_OPERATORS += [
    f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", "reversed")
]
_COMPUTED = ("T", "mT", "H", "mH", "real", "imag", "itemsize", "layout", "names")
_FALSE = (
    "is_sparse",
    "is_sparse_csr",
    "is_quantized",
    "is_meta",
    "is_nested",
    "is_mkldnn",
    "is_mps",
    "is_xpu",
    "is_xla",
)


def _data(box: TorchBox) -> TorchBox:
    view: TorchBox = calls.traced(torch.Tensor.detach)(box)
    view._is_data = True
    return view


def _grad(box: TorchBox) -> Any:
    if box._real is None or not box._real.is_leaf:
        return None if box._real is None else _refuse("grad")
    guards = current().guards
    slot = guards.slots[id(box)]
    return guards.watch(box._real.grad, f"{slot.name}.grad", f"{slot.path}.grad", promotable=True)


def _refuse(name: str) -> Any:
    raise untraceable(f"`Tensor.{name}`", "Use it outside the converted function.")


_PROPERTIES: dict[str, Callable[[TorchBox], Any]] = {
    "shape": lambda box: box.shape,
    "ndim": lambda box: box.ndim,
    "dtype": lambda box: dtypes.THEIRS[box.dtype],
    "device": lambda box: box._device,
    "is_cpu": lambda box: box._device == CPU,
    "is_cuda": lambda box: box._device != CPU,
    "nbytes": lambda box: _numel(box) * box.dtype.itemsize,
    "requires_grad": gradients.requires_grad,
    "is_leaf": lambda box: box._is_leaf() or gradients.requires_grad(box) ^ True,
    "grad_fn": lambda box: None if box._is_leaf() or not box._read().requires_grad else _refuse("grad_fn"),
    "grad": _grad,
    "data": _data,
    **{name: calls.traced(operator.attrgetter(name)) for name in _COMPUTED},
    **dict.fromkeys(_FALSE, lambda _: False),
}


def attribute(box: TorchBox, name: str) -> Any:
    if name in _PROPERTIES:
        return _PROPERTIES[name](box)
    member = current().member(box._stands_for.__mro__, name)
    if isinstance(member, (GetSetDescriptorType, property)):
        _refuse(name)
    if callable(member):
        return functools.partial(call(member), box)
    if box._real is None:
        raise AttributeError(f"'Tensor' object has no attribute '{name}'")
    return accesses.plain_attribute(box._real, name)


def set_attribute(box: TorchBox, name: str, value: Any) -> None:
    if name != "requires_grad":
        raise untraceable(f"Setting `Tensor.{name}`", "Do it outside the converted function.")
    gradients.set_requires_grad(box, value)


def _numel(box: TorchBox) -> Any:
    return python_size(ops.size_product(box._read().sizes))


def _size(box: TorchBox, dim: int | None = None) -> Any:
    if dim is not None and not box.ndim:
        raise user_error(IndexError, f"Dimension specified as {dim} but tensor has no dimensions")
    return box.shape if dim is None else python_size(box._read().size(axis_of(dim, box.ndim)))


def _unknown_layout() -> ConversionError:
    return unknown_value_error("This needs the strides of a tensor", UnknownNumber)


def _stride(box: TorchBox, dim: int | None = None) -> Any:
    if box._strides is None or not dims.is_static(box._strides):
        raise _unknown_layout()
    return tuple(box._strides) if dim is None else box._strides[axis_of(dim, box.ndim)]


def _is_contiguous(box: TorchBox, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
    if (found := views.is_laid_out(box, memory_format)) is None:
        raise _unknown_layout()
    return found


def _tolist(box: TorchBox) -> Any:
    return call(prelude.rows_as_lists)(box) if box.ndim else box.item()


def _numpy(box: TorchBox, *, force: bool = False) -> Any:
    """It shares the tensor's elements, so after a write to one the other is refused."""
    value = box._read()
    if value.requires_grad and not force:
        raise user_error(
            RuntimeError, "Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead."
        )
    if box._device != CPU or box.dtype.kind == "V":
        _refuse("numpy")
    (elements,) = without_derivative([ops.detach(value)], [value], "`.numpy()`", "Compute it with PyTorch's functions.")
    for front in current().fronts.values():
        if (array := front.receive(np.ndarray, ops.identity(elements))) is not None:
            array._strides = box._strides
            return current().aliases.note_view(array, _real_array, box)
    raise unknown_value_error("`.numpy()` needs the elements of a tensor")


def _real_array(tensor: torch.Tensor) -> Any:
    return tensor.detach().numpy()


def _new_tensor(box: TorchBox, data: Any, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    return calls.from_data(data, dtype or dtypes.THEIRS[box.dtype], device or box._device, **options)


def _reshaping(name: str) -> Callable[..., TorchBox]:
    def in_place(box: TorchBox, *args: Any, **kwargs: Any) -> TorchBox:
        """The box becomes a view of a twin, which takes over its elements."""
        trace = current()
        if (
            box._has_views
            or box._real is not None
            or not trace.journal.is_new(box)
            or trace.aliases.partners(box)
            or id(box) in tensors().leaves
        ):
            raise untraceable(f"`{name}_` on a tensor that has another name or a view", f"Use `{name}`.")
        twin = TorchBox._of(box._read())
        _become(twin, box)
        view = on_proxies(getattr(torch.Tensor, name), twin, *args, **kwargs)
        if not isinstance(view, TorchBox):
            raise unknown_value_error(f"`{name}_` needs a size", UnknownNumber)
        _become(box, view)
        return box

    return in_place


def _become(box: TorchBox, other: TorchBox) -> None:
    for name in (*Box.__slots__, *TorchBox.__slots__):
        if name not in ("__weakref__", "_born") and hasattr(other, name):
            setattr(box, name, getattr(other, name))


def _contains(box: TorchBox, item: Any) -> Any:
    return on_proxies(lambda x, y: (x == y).any(), box, item).item()


def _contiguous(box: TorchBox, memory_format: torch.memory_format = torch.contiguous_format) -> Any:
    return on_proxies(torch.ops.aten.contiguous.default, box, memory_format=memory_format)


# Those that PyTorch answers without its dispatcher, or that need more than an op.
METHODS: dict[str, Callable[..., Any]] = {
    "size": _size,
    "dim": lambda box: box.ndim,
    "ndimension": lambda box: box.ndim,
    "numel": _numel,
    "nelement": _numel,
    "item": TorchBox.item,
    "tolist": _tolist,
    "numpy": _numpy,
    "stride": _stride,
    "is_contiguous": _is_contiguous,
    "contiguous": _contiguous,
    "requires_grad_": gradients.set_requires_grad,
    "new_tensor": _new_tensor,
    "__getitem__": indexing.get_item,
    "__setitem__": indexing.set_item,
    "__contains__": _contains,
    **{f"{name}_": _reshaping(name) for name in ("squeeze", "unsqueeze", "transpose", "t")},
}


def _operator(name: str) -> Callable[..., Any]:
    function = calls.as_op(METHODS[name]) if name in METHODS else calls.traced(getattr(torch.Tensor, name))

    def method(box: TorchBox, *others: Any) -> Any:
        if name not in METHODS and any(each is None or isinstance(each, str) for each in others):
            return NotImplemented
        return function(box, *others)

    return method


for _name in (*_OPERATORS, "__getitem__", "__setitem__", "__contains__"):
    if hasattr(torch.Tensor, _name):
        setattr(TorchBox, _name, _operator(_name))
