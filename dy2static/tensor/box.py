"""`Tensor`: a box that follows Paddle's API and takes part in automatic differentiation."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

import numpy as np

from dy2static.executor import places
from dy2static.ir import ops
from dy2static.ir.dispatch import Value, default_handler, grad_enabled, handler, setting
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.types import DIFFERENTIABLE, Array, DType

from ..core.box import Box, BoxType, class_of, clock, is_cleared, is_stand_in, stepped
from ..core.eager.cuts import is_marking, off_tape, without_derivative
from ..core.eager.sharing import Borrowed
from ..core.eager.tape import GradientHookHandle, Leaf
from ..core.eager.values import EagerValue
from ..core.number import Number, as_number, python_size, unknown_value_error
from ..core.precision import precision
from ..core.stand_ins import Opaque
from ..core.structures import Size
from ..core.tracer import at_once, is_setup, is_tracing, tracer
from ..core.views import Detach, Step
from .typing import Index, Operand, TensorLike

T = TypeVar("T", bound="Tensor")
NOT_ON_TAPE = "cannot register a hook on a tensor whose stop_gradient is True"


class TracedTensors(Protocol):
    """What a tensor asks of its front while a function is traced, in place of the tape."""

    def is_tracked_leaf(self, box: Tensor) -> bool: ...
    def is_on_tape(self, value: Value) -> bool | Number: ...
    def set_stop_gradient(self, box: Tensor, stop: bool) -> None: ...
    def make_leaf(self, box: Tensor) -> None: ...
    def read_grad(self, box: Tensor) -> Tensor | None: ...
    def write_grad(self, box: Tensor, grad: Tensor | None) -> None: ...
    def zero_grad(self, box: Tensor) -> None: ...
    def fixed_place(self) -> places.Place: ...


def traced() -> TracedTensors | None:
    """None in the rule of a custom op, which has no tape."""
    front: Any = tracer().fronts.get(Tensor._front)
    return front  # type: ignore[no-any-return]


def _tape() -> TracedTensors:
    if (front := traced()) is None:
        raise user_error(TypeError, "the rule of a custom op cannot use `.grad` or set `stop_gradient`")
    return front


class Tensor(Box):
    """An n-dimensional array that takes part in automatic differentiation.

    Basic indexing, `reshape`, `transpose` and `detach` give views: a write to one is seen by all.
    """

    __slots__ = ("_grad", "_views")
    _front, _is_parameter = "tensor", False

    _parent: Tensor
    _root: Tensor | None
    _grad: Tensor | None
    _views: list[weakref.ref[Tensor]]  # Unset until there is one.

    @classmethod
    def _of(cls, value: Value) -> Self:
        box = object.__new__(cls)
        if type(value) is Borrowed:
            value = value.kept()
        box._value, box._root, box._grad, box._born = value, None, None, next(clock)
        return box

    def _box_type(self) -> BoxType:
        return BoxType(Tensor, self.dtype)

    def _facts(self) -> dict[str, Any]:
        if not isinstance(held := self._value, EagerValue):
            return {}
        device = "the CPU" if isinstance(array := held.elements, (np.ndarray, np.generic)) else f"gpu:{array.device.id}"
        is_empty = self._grad is None or (type(self._grad) is Tensor and is_cleared(self._grad))
        facts = {"shape": list(held.shape), "dtype": held.dtype, "stop_gradient": not held.requires_grad}
        return facts | {"device": device, "gradient": "empty" if is_empty else "accumulated"}

    def _view(self, step: Step, *options: object) -> Tensor:
        parent = self._read()
        if parent.requires_grad and not grad_enabled.get():
            step = Detach(step)
        if type(parent) is Borrowed:
            view = on_memory(parent.through(step))
        else:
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

    def _live_views(self) -> list[Tensor]:
        views = (each() for each in getattr(self, "_views", ()))
        return [view for view in views if view is not None and view._parent is self]

    def _is_tracked_leaf(self) -> bool:
        if is_tracing():
            return (front := traced()) is not None and front.is_tracked_leaf(self)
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
    def size(self) -> Any:
        """The number of elements."""
        return python_size(ops.size_product(self._read().sizes))

    def dim(self) -> int:
        return self.ndim

    # Gradients

    def _is_on_tape(self) -> bool:
        """A traced bool if that depends on the path."""
        value = self._read()
        if value.requires_grad and is_tracing() and (front := traced()):
            return front.is_on_tape(value)  # type: ignore[return-value]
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
                _tape().make_leaf(self)
        elif is_tracing():
            _tape().set_stop_gradient(self, bool(stop))
        else:
            self._cut(Detach(None, not stop, None if stop else Leaf(_receiver(self))))

    def _cut(self, cut: Detach) -> None:
        self._value = stepped(cut, self._read())
        if self._root is not None:
            step = self._step.before if isinstance(self._step, Detach) else self._step
            self._step = Detach(step, cut.is_leaf, cut.leaf)

    @property
    def is_leaf(self) -> bool:
        return self.stop_gradient or self._is_tracked_leaf()

    @property
    def grad(self) -> Any:
        """The gradient that `backward` has accumulated, or None."""
        return _tape().read_grad(self) if is_tracing() else self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if is_tracing():
            _tape().write_grad(self, grad)
        else:
            self._grad = grad

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        """Zero the gradient if there is one, or else drop it."""
        if not set_to_zero:
            self.grad = None
        elif is_tracing():
            _tape().zero_grad(self)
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
                "`Tensor.register_hook` cannot be traced in code that is not converted.",
                fix="Register it outside, on an argument, a parameter or a result of the converted function.",
            )
        if value.origin is None:
            raise user_error(RuntimeError, NOT_ON_TAPE)

        casting = precision.get()

        def replace(grad: Value) -> Value:
            given = Tensor._of(grad)
            with setting(precision, casting):
                return hook_result(hook(given), given, grad)

        return GradientHookHandle(value.origin, replace)

    def detach(self) -> Tensor:
        """A view that no gradient passes through."""
        return self._view(Detach())

    # To Python

    def numpy(self) -> Array:
        """A copy of the elements."""
        if is_tracing():
            if is_setup(self):
                with at_once():
                    return self.numpy()
            value, fix = self._read(), "Compute it with tensor functions, or detach the tensor first."
            (elements,) = without_derivative([ops.detach(value)], [value], "`.numpy()`", fix)
            for front in tracer().fronts.values():
                if (array := front.receive(np.ndarray, elements)) is not None:
                    return array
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

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self._array("NumPy"), dtype)

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if not self.ndim else format(str(self), specification)

    def __repr__(self) -> str:
        elements = np.array2string(self._array("Formatting"), separator=", ", prefix=" " * 7)
        where = f" place={self.place}," if self.place.is_gpu_place() else ""
        facts = f"shape={self.shape}, dtype={self.dtype},{where} stop_gradient={self.stop_gradient}"
        return f"Tensor({facts},\n       {elements})"

    def __reduce__(self) -> tuple[Any, ...]:
        state = getattr(self, "__dict__", None)
        return _restore, (type(self), self._array("Copying or pickling"), self.stop_gradient, self.place.name), state

    if TYPE_CHECKING:  # methods.py adds the operators, and the functions that are also methods.

        def __init__(self, data: TensorLike) -> None: ...
        def _storage(self) -> Tensor: ...
        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Index) -> Tensor: ...
        def __setitem__(self, index: Index, value: TensorLike) -> None: ...
        def __neg__(self) -> Tensor: ...
        def __add__(self, other: Operand) -> Tensor: ...

        __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __add__


def hook_result(result: object, given: Tensor, grad: Value) -> Value:
    """The gradient that a hook leaves. It was `given` a tensor of `grad`, and may have written to that."""
    new = read(given if result is None else result, "the result of a hook")
    found, wanted = (f"{each.dtype}{list(each.shape)}" for each in (new, grad))
    message = f"a hook returned {found} for a gradient that is {wanted}"
    ops.require((new.rank, new.dtype) == (grad.rank, grad.dtype), ValueError, message)
    for pair in zip(new.sizes, grad.sizes, strict=True):
        ops.require(ops.same_size(*pair), ValueError, message)
    return new


def on_memory(value: Borrowed) -> Tensor:
    """A tensor that shares the memory, where `wrap` would copy it."""
    tensor = Tensor._of(EagerValue(value.memory))
    tensor._value = value
    return tensor


def _receiver(tensor: Tensor) -> Callable[[Value], None]:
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


def made_eagerly(make: Callable[..., T], *args: Any) -> T:
    """`make(*args)`, as a real tensor even under `program_guard`, so that it keeps its value between runs."""
    with setting(handler, default_handler):
        tensor = make(*args)
    tensor._born = -1
    return tensor


def read(x: Any, name: str = "x") -> Value:
    """The value of an argument that must be a tensor."""
    if isinstance(x, Tensor) or (isinstance(x, Box) and not is_stand_in(x)):
        return x._read()
    if isinstance(x, Opaque):
        raise x.refusal()
    raise user_error(TypeError, f"`{name}` must be a tensor, but got {class_of(x).__name__}")


wrap = Tensor._of
