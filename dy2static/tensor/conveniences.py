"""The members of `Tensor` that are not top-level functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.errors import user_error
from dy2static.ir.types import DTYPES, Array, DType, dtype_kind

from ..autograd.gradients import backward
from ..core.indexing import as_length, as_size
from ..core.number import python_size
from . import creation, elementwise, manipulation, rearranging
from .arguments import as_axis, as_list, operands
from .box import Tensor, read, wrap
from .devices import DeviceMembers
from .dtypes import as_dtype
from .in_place import set_value
from .signatures import castable, flexible, named, separate_sizes
from .typing import DeviceLike, DTypeLike, Integer, Operand, ShapeLike

_CASTS = {
    "byte": "uint8", "char": "int8", "int": "int32", "long": "int64",
    "half": "float16", "float": "float32", "double": "float64",
    **{name: name for name in DTYPES},
}  # fmt: skip
_only_item = Tensor.item


class _Members(Tensor):
    """Never instantiated: its members are copied into `Tensor`."""

    __slots__ = ()

    @property
    def T(self) -> Tensor:
        """A view with all the axes reversed."""
        return manipulation.transpose(self, range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        return rearranging.moveaxis(self, -1, -2)

    @property
    def data(self) -> Tensor:
        """The elements without their gradient, as by `detach`. Assigning to it is `set_value`."""
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        set_value(self, value)

    @property
    def requires_grad(self) -> bool:
        """The opposite of `stop_gradient`."""
        return self._is_on_tape()

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.stop_gradient = not wanted

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Set `requires_grad`, and return this tensor."""
        self.stop_gradient = not requires_grad
        return self

    def backward(
        self, grad_tensor: Tensor | None = None, retain_graph: bool = False, dump_backward_graph_path: str | None = None
    ) -> None:
        """Add this tensor's gradient to the `.grad` of every leaf that it depends on."""
        backward([self], [grad_tensor], retain_graph, dump_backward_graph_path=dump_backward_graph_path)

    def gradient(self) -> Array | None:
        """`.grad` as a NumPy array, or None."""
        return None if self.grad is None else self.grad.numpy()

    def item(self, *position: Integer) -> Any:
        """As a Python number: the only element, the one at a flat position, or the one at these coordinates."""
        return _only_item(self.flatten()[position] if len(position) == 1 else self[position] if position else self)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """This tensor in another dtype; unlike `cast`, the tensor itself if it has that one."""
        return self if self.dtype == as_dtype(dtype) else elementwise.cast(self, dtype)

    def type_as(self, other: Tensor) -> Tensor:
        """This tensor in the dtype of `other`."""
        return self.astype(read(other, "other").dtype)

    def is_floating_point(self) -> bool:
        """Whether the dtype is a floating-point one."""
        return dtype_kind(read(self).dtype) == "f"

    def element_size(self) -> int:
        """The bytes that one element takes."""
        return read(self).dtype.itemsize

    def ndimension(self) -> int:
        """The number of axes."""
        return read(self).rank

    def is_contiguous(self) -> bool:
        """True: `contiguous` has nothing to do."""
        return True

    def contiguous(self) -> Tensor:
        """This tensor itself: no function depends on how its elements are laid out."""
        return self

    @flexible(respell=separate_sizes(1), size="shape_or_dtype")
    def view(self, shape_or_dtype: ShapeLike | str | DType, name: str | None = None) -> Tensor:
        """A view of another shape, as by `reshape`."""
        if isinstance(shape_or_dtype, (str, np.dtype)):
            raise user_error(NotImplementedError, "a view in another dtype is not supported")
        return manipulation.reshape(self, shape_or_dtype)

    @flexible(respell=separate_sizes(1))
    def permute(self, dims: int | Sequence[int]) -> Tensor:
        """A view with the axes in this order."""
        return manipulation.transpose(self, as_list(dims))

    @flexible(respell=separate_sizes(1))
    def repeat(self, repeats: ShapeLike) -> Tensor:
        """This tensor repeated whole, as by `tile`."""
        return manipulation.tile(self, repeats)

    @flexible(sizes="shape")
    def unflatten(self, axis: int, shape: ShapeLike, name: str | None = None) -> Tensor:
        """A view with one axis made into several."""
        along = as_axis(axis, self.ndim)
        return manipulation.reshape(self, [*self.shape[:along], *as_list(shape), *self.shape[along + 1 :]])

    def narrow(self, dim: int, start: Integer, length: Integer) -> Tensor:
        """A view of `length` slices from `start` along an axis."""
        size = read(self).size(as_axis(dim, self.ndim))
        first, count = as_size(start), as_length(length)
        first = first + size * (first < 0) if isinstance(first, int) else ops.where(first < 0, first + size, first)
        ops.require(first >= 0, IndexError, "the start lies before a dimension of size {}", size)
        ops.require(first + count <= size, ValueError, "{} slices from {} do not fit", count, first)
        return rearranging.slice(self, [dim], [python_size(first)], [python_size(first + count)])

    @castable()
    def sigmoid(self, name: str | None = None) -> Tensor:
        """1 / (1 + exp(-x))."""
        return wrap(prim.sigmoid(operands(self, floating=True)[0]))

    @castable()
    def softmax(self, dim: int, dtype: DTypeLike = None) -> Tensor:
        """exp(x), scaled to add up to 1 along an axis."""
        value = read(self if dtype is None else self.astype(dtype))
        return wrap(prim.softmax(value, axis=as_axis(dim, value.rank)))

    def new_full(
        self,
        size: ShapeLike,
        fill_value: Operand,
        *,
        dtype: DTypeLike = None,
        device: DeviceLike | None = None,
        **options: Any,
    ) -> Tensor:
        """`full`, by default in this tensor's dtype and on its device."""
        make: Callable[..., Tensor] = creation.full
        return make(size, fill_value, self.dtype if dtype is None else dtype, device=device or self.place, **options)


def _caster(name: str, dtype: str) -> Callable[..., Tensor]:
    return named(lambda self: self.astype(dtype), name, f"This tensor as {dtype}.")


def _filler(name: str, number: int) -> Callable[..., Tensor]:
    def new(self: _Members, size: ShapeLike, **options: Any) -> Tensor:
        return self.new_full(size, number, **options)

    return flexible(respell=separate_sizes(1))(named(new, name, f"`new_full` with {number}."))


def members() -> dict[str, Any]:
    declared = vars(_Members) | vars(DeviceMembers)
    found = {name: member for name, member in declared.items() if callable(member) or isinstance(member, property)}
    found |= {name: _caster(name, dtype) for name, dtype in _CASTS.items()}
    return found | {name: _filler(name, n) for name, n in (("new_zeros", 0), ("new_ones", 1), ("new_empty", 0))}
