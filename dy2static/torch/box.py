"""What stands for a `torch.Tensor` while a function is traced."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NoReturn, Self, cast

import torch

from dy2static.ir import dims, ops
from dy2static.ir.dispatch import Value, grad_enabled
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.types import DType

from ..core import memory
from ..core.box import Box, BoxType
from ..core.eager.cuts import off_tape
from ..core.memory import Order, Strides
from ..core.number import as_number, python_size, unknown_value_error
from ..core.stand_ins import StandIn
from ..core.structures import flattened
from ..core.views import Detach, Step
from ..runtime.objects.journal import Entry
from ..runtime.trace import current
from .dtypes import THEIRS
from .memory import CPU
from .state import NAME, tensors


class Shape(tuple[Any, ...], StandIn):
    """Stands for a `torch.Size`, which cannot hold a traced number."""

    kind, _fields = torch.Size, None

    def numel(self) -> Any:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        return shape_of(tuple(self)[index]) if type(index) is slice else tuple(self)[index]

    def __add__(self, other: Any) -> Any:
        return shape_of([*self, *other]) if isinstance(other, tuple) else NotImplemented


def shape_of(sizes: Any) -> tuple[Any, ...]:
    return torch.Size(sizes) if all(type(size) is int for size in sizes) else Shape(sizes)


class TorchBox(Box):
    """Users' code sees only the attributes that members.py gives, and its operators come from there too."""

    __slots__ = ("_device", "_has_views", "_is_data", "_order", "_real", "_strides")
    _front, _noun = NAME, "tensor"

    _parent: TorchBox
    _device: torch.device
    _strides: Strides
    _order: Order | None  # It may be known where the strides are not.
    _real: torch.Tensor | None  # The tensor from outside that it stands for.
    _is_data: bool  # Whether it has come through `.data`, so that PyTorch does not count writes to it.
    _has_views: bool

    @classmethod
    def _of(cls, value: Value, device: torch.device | None = None) -> Self:
        (front := tensors()).use()
        box = super()._of(value)
        box._device, box._real, box._is_data, box._has_views = device or front.device, None, False, False
        box._lay_out(tuple(range(value.rank)))
        return box

    def _lay_out(self, order: Order | None) -> None:
        """Densely, in that order."""
        shape = self._value.shape
        self._order = tuple(range(len(shape))) if sum(size != 1 for size in shape) < 2 else order
        self._strides = None if self._order is None else memory.dense(shape, self._order)

    def _set_strides(self, strides: Strides) -> None:
        self._strides, self._order = strides, memory.order_of(self._value.shape, strides)

    def _box_type(self) -> TorchType:
        shape = self._read().shape
        is_dense = self._order is not None and memory.is_dense(shape, self._strides, self._order)
        order = tuple(range(len(shape))) if memory.is_dense(shape, self._strides) else self._order
        return TorchType(TorchBox, self.dtype, self._device, order, is_dense)

    def _view(self, step: Step, strides: Strides = None, value: Value | None = None) -> TorchBox:
        """`value` is what the step reads, if that has been computed in a better way."""
        parent, self._has_views = self._read(), True
        if parent.requires_grad and not grad_enabled.get():
            step = Detach(step)
        value = step.read(parent) if value is None else value
        view = TorchBox._of(ops.identity(value) if value is parent else value, self._device)
        view._parent, view._step, view._root, view._is_data = self, step, self._storage(), self._is_data
        view._root_value = view._root._read()
        view._set_strides(strides)
        return view

    def _write(self, value: Value) -> None:
        front, root = tensors(), cast(TorchBox, self._storage())
        box: Any = self
        is_detached = False
        while box is not root:
            is_detached, box = is_detached or isinstance(box._step, Detach), box._parent
        if (
            grad_enabled.get()
            and self._read().requires_grad
            and (self._is_leaf() or (not is_detached and box._is_leaf()))
        ):
            raise user_error(RuntimeError, "a leaf Variable that requires grad is being used in an in-place operation.")
        if is_detached and value.requires_grad:
            raise ConversionError(
                "This writes a value that wants a gradient into a detached view.", fix="Write it into a `clone()`."
            )
        if any(size != 1 and stride == 0 for size, stride in zip(self._value.shape, self._strides or (), strict=False)):
            raise ConversionError("This writes to a tensor whose elements are repeated.", fix="Write to a `clone()`.")
        front.effect_count += root._born < front.call_start
        front.outside_writes += root._real is not None
        for is_counted in {False, not self._is_data} if current().is_outside(root) else ():
            current().journal.log(flag := Entry(front.writes, (id(root), is_counted)))
            flag.set(True)
        super()._write(value)

    def _is_leaf(self) -> bool:
        """Whether a gradient ends here, if it has one."""
        if self._real is None or id(self) in tensors().leaves:
            return id(self) in tensors().leaves
        guards = current().guards
        guards.require(f"{guards.slots[id(self)].name}.is_leaf is {self._real.is_leaf}")
        return self._real.is_leaf and self._real.requires_grad

    @property
    def _stands_for(self) -> type:
        return torch.Tensor if self._real is None else type(self._real)

    def _is_instance(self, kinds: Any) -> bool | None:
        typed = [each for each in flattened(kinds) if type(each) is type(torch.FloatTensor)]
        is_cuda = self._device != CPU
        return any((each.dtype, each.is_cuda) == (THEIRS[self.dtype], is_cuda) for each in typed) or None

    @property
    def shape(self) -> tuple[Any, ...]:
        return shape_of([*map(python_size, self._read().sizes)])

    def item(self) -> Any:
        value = self._read()
        count = ops.size_product(value.sizes)
        message = "a Tensor with {} elements cannot be converted to Scalar"
        ops.require(ops.same_size(count, 1), RuntimeError, message, count)
        return as_number(ops.reshape(off_tape(value), []))

    def _item_for(self, dtype: DType) -> Any:
        if dtype.kind != "b":
            is_one = ops.same_size(ops.size_product(self._read().sizes), 1)
            ops.require(is_one, ValueError, "only one element tensors can be converted to Python scalars")
        return self.item()

    def __hash__(self) -> int:
        """A dict from outside may have the real tensor as a key. Comparing the two is then refused, not missed."""
        return id(self if self._real is None else self._real)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise unknown_value_error("NumPy needs the elements of a tensor")

    def __repr__(self) -> str:
        raise unknown_value_error("Formatting needs the elements of a tensor")

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __reduce__(self) -> NoReturn:
        raise unknown_value_error("Pickling needs the elements of a tensor")


@dataclass(frozen=True)
class TorchType(BoxType):
    device: torch.device
    order: Order | None
    is_dense: bool

    def joined(self, other: BoxType) -> TorchType | None:
        if not isinstance(other, TorchType) or (self.dtype, self.device) != (other.dtype, other.device):
            return None
        order = self.order if self.order == other.order else None
        return TorchType(
            self.kind, self.dtype, self.device, order, self.is_dense and other.is_dense and bool(order is not None)
        )

    def box(self, value: Value) -> TorchBox:
        box = TorchBox._of(value, self.device)
        box._lay_out(self.order)
        if not self.is_dense and dims.static_size(value.shape) > 1:
            box._strides = None
        return box


def perhaps_sharing(box: TorchBox, other: TorchBox) -> TorchBox:
    """A new tensor that PyTorch may have made a view of `other`. After a write to one, the other is refused."""
    current().aliases.link_view(box, other)
    return box
