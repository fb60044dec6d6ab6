"""What stands for an `ndarray`, and for a NumPy scalar, while a function is traced."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dims import Shape
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.types import Array, DType

from ..core import memory
from ..core.box import Box, BoxType
from ..core.memory import Strides
from ..core.number import LIMITS, as_number, python_size, unknown_value_error
from ..core.views import Step
from ..runtime.trace import current
from . import dtypes
from .changes import Change, Masked, Whole
from .state import NAME, arrays

if TYPE_CHECKING:
    from .typing import ArrayLike, DTypeLike, Index


class NDArray(Box):
    """A box that follows NumPy's API. Users' code sees only the attributes that methods.py lists."""

    __slots__ = ("_class", "_dtype", "_has_views", "_is_read_only", "_strides")
    _front, _is_routable, _noun, _copier = NAME, True, "array", "copy"

    _class: tuple[type, ...]  # If it does not follow from the parent's: see `_classes`.
    _dtype: DType
    _strides: Strides
    _is_read_only: bool
    _has_views: bool

    @classmethod
    def _of(cls, value: Value, dtype: DType | None = None) -> Self:
        arrays().use()
        if value.dtype not in dtypes.STORAGE:
            raise dtypes.unsupported_dtype(value.dtype)
        box = super()._of(value)
        box._class, box._dtype = (), value.dtype if dtype is None else dtype
        box._strides, box._is_read_only, box._has_views = memory.dense(value.shape), False, False
        return box

    def _frozen(self) -> Self:
        return self._of(self._read(), self._dtype)

    def _box_type(self) -> ArrayType:
        order = memory.order_of(self._dims, self._strides)
        if memory.is_dense(self._dims, self._strides):
            order = tuple(range(self.ndim))
        elif not memory.is_dense(self._dims, self._strides, order):
            order = None
        return ArrayType(Scalar if self._is_scalar else NDArray, self._dtype, order, self._is_read_only)

    def _view_options(self) -> tuple[Strides, bool]:
        return self._strides, self._is_read_only

    def _view(self, step: Step, strides: Strides = None, is_read_only: bool = False) -> NDArray:
        value, self._has_views = step.read(self._read()), True
        view = NDArray._of(value, self._dtype if self._dtype.kind != "c" else None)
        view._parent, view._step, view._root = self, step, self._storage()
        view._root_value = view._root._read()
        view._strides, view._is_read_only = strides, is_read_only or self._is_read_only
        return view

    def _write(self, value: Value, change: Callable[[], Change] | None = None) -> None:
        """`change` says which elements the write names, if not all."""
        if self._is_read_only:
            raise user_error(ValueError, "assignment destination is read-only")
        super()._write(value)
        arrays().store(self, change or (lambda: Whole(value)))

    def _write_where(self, new: Value, mask: Value | None) -> None:
        if mask is None:
            return self._write(new)
        spread = ops.broadcast_to(mask, self._sizes)
        self._write(ops.select(spread, new, self._read()), lambda: Masked(new, spread))

    def _array(self, reader: str) -> Array:
        known = arrays().known(self._read(), at_any_cost=True)
        if known is None:
            raise unknown_value_error(f"{reader} needs the elements of an array")
        return known.astype(self._dtype)

    def _as(self, dtype: DType) -> Value:
        return dtypes.converted(self._read(), self._dtype, dtype)

    @property
    def _dims(self) -> Shape:
        return self._read().shape

    @property
    def _sizes(self) -> tuple[Size, ...]:
        return self._read().sizes

    @property
    def _stands_for(self) -> type:
        """The class that it stands for."""
        return np.ndarray if arrays().library != "cupy" else sys.modules["cupy"].ndarray

    def _classes(self) -> tuple[type, ...]:
        """A view of a memory map is one too, unless it is empty. Of what is computed from one, only some are."""
        guards, plain = current().guards, self._stands_for
        names = {key: guards.slots[key].name for key in guards.stand_ins if type(guards.slots[key].value) is np.memmap}
        if self._class or not names or plain is not np.ndarray:
            return self._class or (plain,)
        if id(self) in guards.slots:
            return (np.memmap if guards.slots[id(self)].name in names.values() else plain,)
        if self._root is None:
            return plain, np.memmap
        if (inherited := self._parent._classes()) != (np.memmap,):
            return inherited
        name = guards.slots[id(self._root)].name
        has_file = next(guards.slots[key].value._mmap is not None for key in names if names[key] == name)
        guards.require(f"({name}._mmap is not None) is {has_file}")
        return inherited if has_file and all(type(size) is int and size for size in self._dims) else (plain, np.memmap)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(python_size, self._sizes))

    @property
    def size(self) -> Any:
        return python_size(ops.size_product(self._sizes))

    @property
    def dtype(self) -> DType:
        return self._dtype

    def item(self) -> Any:
        """Unlike a tensor's, the number keeps its gradient: NumPy code has no other way to say `float(x)`."""
        value = self._read()
        count = ops.size_product(value.sizes)
        ops.require(ops.same_size(count, 1), ValueError, "only an array of one element is a number, not of {}", count)
        if (known := arrays().known(value)) is not None:
            return known.astype(self._dtype).item()
        value = ops.reshape(value, [])
        if self._dtype == dtypes.UINT64:
            ops.require(value >= 0, OverflowError, LIMITS.integer)
        return as_number(value)

    def _item_for(self, dtype: DType) -> Any:
        if dtype.kind != "b":
            count = ops.size_product(self._sizes)
            ops.require(
                ops.same_size(count, 1), TypeError, "only an array of one element is a number, not of {}", count
            )
        return (
            NDArray._of(self._as(dtype), dtype) if self._dtype == dtypes.UINT64 and dtype.kind != "i" else self
        ).item()

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> Array:
        array = np.array(self._array("NumPy"), dtype)
        array.flags.writeable = False  # A write to it would not reach the box.
        return array

    def __repr__(self) -> str:
        raise unknown_value_error("Formatting needs the elements of an array")

    def __format__(self, specification: str) -> str:
        return repr(self)

    __hash__ = Box.__hash__

    def __reduce__(self) -> NoReturn:
        raise unknown_value_error("Pickling needs the elements of an array")

    if TYPE_CHECKING:  # methods.py adds the operators.

        def __getitem__(self, index: Index) -> NDArray: ...
        def __eq__(self, other: Any) -> Any: ...
        def __add__(self, other: ArrayLike) -> NDArray: ...
        def __neg__(self) -> NDArray: ...

        __sub__ = __mul__ = __truediv__ = __floordiv__ = __pow__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __add__
        __and__ = __or__ = __lt__ = __le__ = __gt__ = __ge__ = __add__
        __ne__, __abs__, __invert__ = __eq__, __neg__, __neg__


class Scalar(NDArray):
    """Such as an `np.float64`. Nothing writes to it, and it has no views."""

    __slots__ = ()
    _is_scalar, _is_routable = True, False

    @property
    def _stands_for(self) -> type:
        return self._dtype.type

    def _view(self, step: Step, strides: Strides = None, is_read_only: bool = False) -> NDArray:
        return NDArray._of(self._read(), self._dtype)._view(step, strides, is_read_only)

    def _write(self, value: Value, change: Callable[[], Change] | None = None) -> None:
        raise user_error(TypeError, f"a {self._dtype} scalar cannot be written to")

    def __hash__(self) -> int:
        return hash(self._array("A key")[()])


@dataclass(frozen=True)
class ArrayType(BoxType):
    kind: type[NDArray]
    order: memory.Order | None  # Of its axes in memory, if it is surely contiguous.
    is_read_only: bool

    @property
    def is_dense(self) -> bool:
        return self.order is not None and list(self.order) == sorted(self.order)

    def joined(self, other: BoxType) -> ArrayType | None:
        if not isinstance(other, ArrayType) or (self.kind, self.dtype) != (other.kind, other.dtype):
            return None
        order = self.order if self.order == other.order else None
        return ArrayType(self.kind, self.dtype, order, self.is_read_only or other.is_read_only)

    def box(self, value: Value) -> NDArray:
        box = self.kind._of(value, self.dtype)
        box._strides = None if self.order is None else memory.dense(value.shape, self.order)
        box._is_read_only = self.is_read_only
        return box


def made(value: Value, dtype: DType | None = None, like: Iterable[Index] = (), keeps_order: bool = False) -> NDArray:
    """A new array, with the strides that NumPy gives one that is computed from the arrays among `like`."""
    box = NDArray._of(value, dtype)
    if value.rank > 1:
        operands = [(each._dims, each._strides) for each in like if isinstance(each, NDArray)]
        box._strides = memory.following(value.shape, operands, keeps_order)
    return box


def result(value: Value, dtype: DType | None = None, like: Iterable[Index] = (), keeps_order: bool = False) -> NDArray:
    """As `made`; but where there are no dimensions NumPy, unlike CuPy, gives a scalar."""
    if value.shape or arrays().library == "cupy":
        return made(value, dtype, like, keeps_order)
    return Scalar._of(value, dtype)


def with_unknown_strides(box: NDArray) -> NDArray:
    if box.ndim > 1:
        box._strides = None
    return box


def perhaps_sharing(box: NDArray, other: NDArray, step: Step | None = None, strides: Strides = None) -> NDArray:
    """A new array that NumPy may have made a view of `other`. After a write to one, the other is refused.

    If both outlive the call, `step` lets NumPy decide.
    """
    box._strides, box._is_read_only = strides, other._is_read_only
    if step is not None:
        current().lineages.undecided[id(box)] = box, box._value, other, step
    current().aliases.link_view(box, other)
    return box
