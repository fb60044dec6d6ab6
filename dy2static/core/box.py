"""A mutable box around an immutable value, or a view of another box. Every front's arrays are these."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeGuard

from dy2static.ir import ops
from dy2static.ir.dispatch import Value, default_handler, grad_enabled, handler, setting
from dy2static.ir.errors import user_error
from dy2static.ir.types import DType, dtype_kind

from .eager import handler as _eager  # noqa: F401 (It installs the eager handler.)
from .eager.sharing import Borrowed, Revision, kept
from .eager.values import Cleared, EagerValue
from .tracer import is_tracing, tracer
from .views import Step, with_data

# Orders the births of objects and the starts of traced blocks.
clock = itertools.count()
# Where an eager write leaves the value that it replaced, for `recompute` to start from again.
overwritten: ContextVar[dict[Box, Value] | None] = ContextVar("overwritten", default=None)


class Box:
    """A write replaces the value. A view is a parent, and a step that reads a value from it and writes one back."""

    # For a view, `_value` is a cache, valid while the root of `_parent`s still holds `_root_value`.
    __slots__ = ("__weakref__", "_born", "_parent", "_root", "_root_value", "_step", "_value")
    __array_ufunc__: Any = None  # So that `ndarray + box` comes here.

    _front: ClassVar[str]  # The name of its `Front`.
    _is_scalar: ClassVar[bool] = False  # Immutable, and used like a Python number.
    _is_routable: ClassVar[bool] = False  # Whether its views can be carried by `runtime.merging.routes`.
    _noun: ClassVar[str] = ""  # For messages, if not its class's name.
    _copier: ClassVar[str] = "clone"  # The method that messages recommend.

    _value: Value
    _root_value: Value
    _parent: Box
    _step: Step
    _root: Box | None
    _born: int

    @classmethod
    def _of(cls, value: Value) -> Self:
        box = object.__new__(cls)
        box._value, box._root, box._born = value, None, next(clock)
        return box

    # What a front defines

    @property
    def shape(self) -> Any:
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        return self._read().dtype

    @property
    def _stands_for(self) -> type:
        """The class that `type` gives in converted code."""
        return type(self)

    def _classes(self) -> tuple[type, ...]:
        """Those that it may have in eager mode, for `isinstance` and `type`."""
        return (self._stands_for,)

    def _is_instance(self, kinds: Any) -> bool | None:
        """`isinstance`, where that asks more than its class."""
        return None

    def item(self) -> Any:
        raise NotImplementedError

    def _item_for(self, dtype: DType) -> Any:
        """`item`, for `bool`, `int` or `float` to make a number of this dtype from."""
        return self.item()

    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError

    def __setitem__(self, index: Any, value: Any) -> None:
        raise NotImplementedError

    def _as(self, dtype: DType) -> Value:
        """Its elements, converted by its library's rules. Unlike `_read`, this suits any front."""
        return ops.cast(self._read(), dtype)

    def _box_type(self) -> BoxType:
        return BoxType(type(self), self.dtype)

    def _frozen(self) -> Box:
        """As it is now, whatever is written to it later."""
        return self._box_type().box(self._read())

    def _view(self, step: Step, *options: Any) -> Box:
        raise NotImplementedError

    def _view_options(self) -> tuple[Any, ...]:
        """Those with which `_view` makes it again."""
        return ()

    def _is_tracked_leaf(self) -> bool:
        return False

    def _facts(self) -> dict[str, Any]:
        """What its guard checks, for the message when that fails."""
        return {}

    # Reads and writes

    def _storage(self) -> Box:
        """The box that holds its elements. To a trace, a box from outside is its own."""
        if self._root is None or (is_tracing() and tracer().is_outside(self)):
            return self
        return self._root

    def _read(self) -> Value:
        if handler.get() is default_handler:
            return self._value if self._root is None else self._refreshed(self._root, self._root._value)
        root = self._storage()
        value = tracer().read_box(root)
        return value if root is self else self._refreshed(root, value)

    def _refreshed(self, root: Box, root_value: Value) -> Value:
        stale, box = [], self
        while box is not root and (box._root_value is not root_value or not is_in_scope(box._value)):
            stale.append(box)
            box = box._parent
        value = root_value if box is root else box._value
        if stale:
            with setting(grad_enabled, True):
                for box in reversed(stale):
                    value = box._value = stepped(box._step, value)
                    box._root_value = root_value
        return value

    def _write(self, value: Value) -> None:
        """Replace the elements, which keep their shape and dtype."""
        root = self._storage()
        if grad_enabled.get() and root._is_tracked_leaf() and self._read().requires_grad:
            raise user_error(
                ValueError, "a leaf tensor that wants a gradient can be written in place only under no_grad"
            )
        if type(root._value) is Borrowed and not is_tracing():
            return self._write_shared(root, root._value, value)
        if type(value) is Borrowed:
            value = value.kept()
        value = value if root is self else self._in_storage(value)
        if not grad_enabled.get():
            with setting(grad_enabled, True):
                value = with_data(root._read(), value)
        if is_tracing():
            tracer().write_box(root, value)
        else:
            if (log := overwritten.get()) is not None:
                log.setdefault(root, root._value)
            root._value = value

    def _write_shared(self, root: Box, whole: Borrowed, value: Value) -> None:
        own, origin = self._read(), whole.origin
        if value is own:
            return
        value = kept(value)
        assert isinstance(own, Borrowed) and isinstance(value, EagerValue)
        if grad_enabled.get() and (origin or value.origin):
            on_tape = self._in_storage(value)
            assert isinstance(on_tape, EagerValue)
            origin = on_tape.origin
        if (log := overwritten.get()) is not None and root not in log:
            log[root] = whole.kept()
        own.store(value)
        root._value = Borrowed(whole.memory, origin)

    def _edit(self, change: Callable[[Self], object]) -> None:
        """`change(self)`, which names only some elements, but writes the others again as it found them."""
        if type(value := self._read()) is not Borrowed:
            change(self)
        else:
            change(twin := self._of(before := value.kept()))
            self._write(Revision(twin._read(), before))

    def _in_storage(self, value: Value) -> Value:
        """What the storage would hold if its elements were `value`."""
        box, root = self, self._storage()
        while box is not root:
            value, box = box._step.write(box._parent._read(), value), box._parent
        return value

    # As a Python value

    @property
    def ndim(self) -> int:
        return self._read().rank

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if dtype_kind(self.dtype) in "fc":
            raise user_error(TypeError, f"a {self.dtype} tensor cannot be used as an integer")
        return int(self.item())

    def __len__(self) -> int:
        if not self.ndim:
            raise user_error(TypeError, "a tensor without dimensions has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __hash__(self) -> int:
        return id(self)


@dataclass(frozen=True)
class BoxType:
    """What a branch or a loop must remember about a box, besides its value, to make it again."""

    kind: type[Box]
    dtype: DType

    def joined(self, other: BoxType) -> BoxType | None:
        """The type that covers both, if there is one."""
        return self if self == other else None

    def box(self, value: Value) -> Box:
        return self.kind._of(value)


def stepped(step: Step, parent: Value) -> Value:
    return parent.through(step) if type(parent) is Borrowed else step.read(parent)


def is_in_scope(value: Value) -> bool:
    scope = getattr(value, "scope", None)
    return scope is None or bool(scope.is_open)


def eager_value(box: Box) -> Any:
    """What a box from outside really holds, whatever the trace has written to it."""
    return box._value if box._root is None else box._refreshed(box._root, box._root._value)


def is_cleared(box: Box) -> bool:
    """Whether it is a cleared gradient, or a view of one."""
    return type((box if box._root is None else box._root)._value) is Cleared


def is_scalar_box(value: object) -> TypeGuard[Box]:
    return isinstance(value, Box) and value._is_scalar


def class_of(x: object) -> type:
    """The class that it has in eager mode. While a function is traced, a box may stand for an array."""
    return x._stands_for if isinstance(x, Box) else type(x)


def is_stand_in(x: object) -> TypeGuard[Box]:
    """Whether it is a box for what is no box in eager mode, such as an array or a NumPy scalar."""
    return isinstance(x, Box) and not issubclass(x._stands_for, Box)
