"""`Tensor`: a mutable box around an immutable value, or a view of another box."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from dy2static.executor import places
from dy2static.ir import ops
from dy2static.ir.dispatch import Value, default_handler, grad_enabled, handler, setting
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.types import DIFFERENTIABLE, Array, DType

from ..autograd import eager as _eager  # noqa: F401 (It installs the eager handler.)
from ..autograd.cuts import is_marking, off_tape
from ..autograd.tape import GradientHookHandle, Leaf
from ..autograd.values import EagerValue
from .number import as_number, python_size, unknown_value_error
from .size import Size
from .views import Detach, Step, with_data

T = TypeVar("T", bound="Tensor")

# Orders the births of objects and the starts of traced blocks.
clock = itertools.count()
# Where an eager write leaves the value that it replaced, for `recompute` to start from again.
overwritten: ContextVar[dict[Tensor, Value] | None] = ContextVar("overwritten", default=None)


def is_tracing() -> bool:
    return handler.get() is not default_handler


class Tensor:
    """An n-dimensional array that takes part in automatic differentiation.

    Basic indexing, `reshape`, `transpose` and `detach` give views: a write to one is seen by all.
    """

    # For a view, `_value` is a cache, valid while the root of `_parent`s still holds `_root_value`.
    __slots__ = ("__weakref__", "_born", "_grad", "_parent", "_root", "_root_value", "_step", "_value", "_views")
    __array_ufunc__ = None  # So that `ndarray + tensor` comes here.
    _is_parameter = False

    _value: Value
    _root_value: Value
    _parent: Tensor
    _step: Step
    _root: Tensor | None
    _grad: Tensor | None
    _born: int
    _views: list[weakref.ref[Tensor]]  # Unset until there is one.

    def __init__(self, data: Any) -> None:
        from .creation import to_tensor

        self._value, self._root, self._grad, self._born = to_tensor(data)._read(), None, None, next(clock)

    @classmethod
    def _of(cls, value: Value) -> Self:
        box = object.__new__(cls)
        box._value, box._root, box._grad, box._born = value, None, None, next(clock)
        return box

    def _frozen(self) -> Tensor:
        """As it is now, whatever is written to it later."""
        return Tensor._of(self._read())

    def _view(self, step: Step) -> Tensor:
        parent = self._read()
        if parent.requires_grad and not grad_enabled.get():
            step = Detach(step)
        value = step.read(parent)
        view = Tensor._of(ops.identity(value) if value is parent and value.requires_grad else value)
        view._parent, view._step, view._root = self, step, self._storage()
        view._root_value = view._root._read()
        self._note_view(view)
        return view

    def _note_view(self, view: Tensor) -> None:
        # No callback removes the dead: Python code that runs at any moment would be taken for the user's.
        views = self._views = getattr(self, "_views", [])
        views.append(weakref.ref(view))
        if len(views) >= 16 and len(views).bit_count() == 1:
            views[:] = [each for each in views if each() is not None]

    def _storage(self) -> Tensor:
        """The box that holds this tensor's elements. To a trace, a tensor from outside is its own."""
        if self._root is None or (is_tracing() and handler.get().is_outside(self)):
            return self
        return self._root

    def _read(self) -> Value:
        trace = handler.get()
        if trace is default_handler:
            return self._value if self._root is None else self._refreshed(self._root, self._root._value)
        root = self._storage()
        value: Value = trace.read_box(root)
        return value if root is self else self._refreshed(root, value)

    def _refreshed(self, root: Tensor, root_value: Value) -> Value:
        stale, box = [], self
        while box is not root and (box._root_value is not root_value or not is_in_scope(box._value)):
            stale.append(box)
            box = box._parent
        value = root_value if box is root else box._value
        if stale:
            with setting(grad_enabled, True):
                for box in reversed(stale):
                    value = box._value = box._step.read(value)
                    box._root_value = root_value
        return value

    def _write(self, value: Value) -> None:
        """Replace the elements, which keep their shape and dtype."""
        root = self._storage()
        if grad_enabled.get() and root._is_tracked_leaf() and self._read().requires_grad:
            raise user_error(
                ValueError, "a leaf tensor that wants a gradient can be written in place only under no_grad"
            )
        value = value if root is self else self._in_storage(value)
        if not grad_enabled.get():
            with setting(grad_enabled, True):
                value = with_data(root._read(), value)
        if is_tracing():
            handler.get().write_box(root, value)
        else:
            if (log := overwritten.get()) is not None:
                log.setdefault(root, root._value)
            root._value = value

    def _in_storage(self, value: Value) -> Value:
        """What the storage would hold if this tensor's elements were `value`."""
        box, root = self, self._storage()
        while box is not root:
            value, box = box._step.write(box._parent._read(), value), box._parent
        return value

    def _is_tracked_leaf(self) -> bool:
        if is_tracing():
            return bool(handler.get().is_tracked_leaf(self))
        value = self._read()
        return isinstance(value, EagerValue) and value.origin is not None and isinstance(value.origin[0], Leaf)

    def _eager(self, reader: str) -> EagerValue:
        value = self._read()
        if not isinstance(value, EagerValue):
            raise unknown_value_error(f"{reader} needs the elements of a tensor")
        return value

    def _array(self, reader: str) -> Array:
        """The elements, on the CPU."""
        return places.to_host(self._eager(reader).array)

    # What it is

    @property
    def shape(self) -> Size:
        value = self._read()
        return Size(value.shape if isinstance(value, EagerValue) else map(python_size, value.sizes))

    @property
    def dtype(self) -> DType:
        return self._read().dtype

    @property
    def ndim(self) -> int:
        return self._read().rank

    @property
    def size(self) -> Any:
        """The number of elements."""
        return python_size(ops.size_product(self._read().sizes))

    def dim(self) -> int:
        return self.ndim

    # Gradients

    def _is_on_tape(self) -> bool:
        """A traced bool if that depends on the path."""
        value = self._read()
        if value.requires_grad and is_tracing() and (ask := getattr(handler.get(), "is_on_tape", None)):
            return ask(value)  # type: ignore[no-any-return]
        return value.requires_grad

    @property
    def stop_gradient(self) -> bool:
        return self._is_on_tape() ^ True  # Unlike `not`, this works on a traced bool.

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if self.dtype not in DIFFERENTIABLE:
            return
        if bool(stop) != self._read().requires_grad:
            if not stop and is_marking():
                handler.get().make_leaf(self)
        elif is_tracing():
            handler.get().set_stop_gradient(self, bool(stop))
        else:
            self._cut(Detach(None, not stop, None if stop else Leaf(_receiver(self))))

    def _cut(self, cut: Detach) -> None:
        self._value = cut.read(self._read())
        if self._root is not None:
            step = self._step.before if isinstance(self._step, Detach) else self._step
            self._step = Detach(step, cut.is_leaf, cut.leaf)

    @property
    def is_leaf(self) -> bool:
        return self.stop_gradient or self._is_tracked_leaf()

    @property
    def grad(self) -> Any:
        """The gradient that `backward` has accumulated, or None."""
        return handler.get().read_grad(self) if is_tracing() else self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if is_tracing():
            handler.get().write_grad(self, grad)
        else:
            self._grad = grad

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        """Zero the gradient if there is one, or else drop it."""
        if not set_to_zero:
            self.grad = None
        elif is_tracing():
            handler.get().zero_grad(self)
        elif self._grad is not None:
            self._grad = Tensor._of(ops.zeros_like(self._grad._read()))
            if not places.state.is_simple:
                self._grad._move(self.place)

    clear_grad = clear_gradient

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> GradientHookHandle:
        """Call `hook(grad)` with each gradient of this tensor; what it returns, unless None, replaces the gradient."""
        value = self._read()
        if not isinstance(value, EagerValue) or is_tracing():
            raise ConversionError(
                "`Tensor.register_hook` cannot be traced.",
                why="A compiled backward program cannot stop to run the hook.",
                fix="Register it outside, on an argument, a parameter or a result of the converted function.",
            )
        if value.origin is None:
            raise user_error(RuntimeError, "cannot register a hook on a tensor whose stop_gradient is True")

        def replace(grad: Value) -> Value:
            given = Tensor._of(grad)
            result = hook(given)
            new = read(given if result is None else result, "the result of a hook")
            if (new.shape, new.dtype) != (grad.shape, grad.dtype):
                found, wanted = (f"{each.dtype}{list(each.shape)}" for each in (new, grad))
                raise user_error(ValueError, f"a hook returned {found} for a gradient that is {wanted}")
            return new

        return GradientHookHandle(value.origin, replace)

    def detach(self) -> Tensor:
        """A view that no gradient passes through."""
        return self._view(Detach())

    # To Python

    def numpy(self) -> Array:
        """A copy of the elements."""
        return np.array(self._array("`.numpy()`"))

    def tolist(self) -> Any:
        if is_tracing():
            return [row.tolist() for row in self] if self.ndim else self.item()
        return self._array("`.tolist()`").tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        value = self._read()
        count = ops.size_product(value.sizes)
        ops.require(
            ops.same_size(count, 1), ValueError, "only a tensor of one element is a number, but this has {}", count
        )
        if isinstance(value, EagerValue):
            return places.to_host(value.array).item()
        return as_number(ops.reshape(off_tape(value), []))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.dtype.kind == "f":
            raise user_error(TypeError, f"a {self.dtype} tensor cannot be used as an integer")
        return int(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array("NumPy"), dtype)

    def __len__(self) -> int:
        if not self.ndim:
            raise user_error(TypeError, "a tensor without dimensions has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if not self.ndim else format(str(self), specification)

    def __repr__(self) -> str:
        elements = np.array2string(self._array("Formatting"), separator=", ", prefix=" " * 7)
        where = f" place={self.place}," if self.place.is_gpu_place() else ""
        facts = f"shape={self.shape}, dtype={self.dtype},{where} stop_gradient={self.stop_gradient}"
        return f"Tensor({facts},\n       {elements})"

    def __hash__(self) -> int:
        return id(self)

    def __reduce__(self) -> tuple[Any, ...]:
        state = getattr(self, "__dict__", None)
        return _restore, (type(self), self._array("Copying or pickling"), self.stop_gradient, self.place.name), state

    if TYPE_CHECKING:  # methods.py adds the operators, and the functions that are also methods.

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> Tensor: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __add__(self, other: Any) -> Tensor: ...
        def __sub__(self, other: Any) -> Tensor: ...
        def __mul__(self, other: Any) -> Tensor: ...
        def __truediv__(self, other: Any) -> Tensor: ...
        def __radd__(self, other: Any) -> Tensor: ...
        def __rsub__(self, other: Any) -> Tensor: ...
        def __rmul__(self, other: Any) -> Tensor: ...
        def __rtruediv__(self, other: Any) -> Tensor: ...
        def __neg__(self) -> Tensor: ...


def is_in_scope(value: Value) -> bool:
    scope = getattr(value, "scope", None)
    return scope is None or bool(scope.is_open)


def _receiver(tensor: Tensor) -> Any:
    reference = weakref.ref(tensor)  # A strong one would make a cycle of every parameter.

    def receive(grad: Value) -> None:
        owner = reference()
        if owner is not None:
            owner._grad = Tensor._of(ops.detach(grad if owner._grad is None else owner._grad._read() + grad))
            if not places.state.is_simple:
                owner._grad._move(owner.place)

    return receive


def _restore(cls: type[Tensor], array: Array, stop_gradient: bool, device: str) -> Tensor:
    tensor = cls._of(EagerValue(places.moved(array, places.as_place(device))))
    tensor.stop_gradient = stop_gradient
    return tensor


def is_building_by_hand() -> bool:
    return bool(getattr(handler.get(), "is_static", False))


def lasting(make: Callable[..., T], *args: Any) -> T:
    """`make(*args)`, as a real tensor even under `program_guard`, so that it keeps its value between runs."""
    with setting(handler, default_handler):
        tensor = make(*args)
    tensor._born = -1
    return tensor


def read(x: Any, name: str = "x") -> Value:
    """The value of an argument that must be a tensor."""
    if isinstance(x, Tensor):
        return x._read()
    if hasattr(type(x), "refusal"):
        raise x.refusal()
    raise user_error(TypeError, f"`{name}` must be a tensor, but got {type(x).__name__}")


wrap = Tensor._of
