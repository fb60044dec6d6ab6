"""Gives `Tensor` its operators, its in-place methods, and the functions that are also methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import grad_enabled, setting
from dy2static.ir.errors import user_error

from ..autograd.gradients import backward
from . import creation, elementwise, indexing, linalg, manipulation, reductions
from .arguments import as_axis, fill_value, is_operand
from .box import Tensor, read
from .dtypes import as_dtype

_METHODS = {
    elementwise: """add subtract multiply divide floor_divide remainder mod pow maximum minimum equal not_equal
        less_than less_equal greater_than greater_equal logical_and logical_or logical_xor logical_not bitwise_and
        bitwise_or bitwise_xor bitwise_not neg abs sign square floor ceil round exp log sqrt rsqrt reciprocal sin cos
        tanh erf isnan isinf isfinite cast where clip""",
    reductions: "sum mean var std max min all any logsumexp cumsum argmax argmin argsort sort topk",
    manipulation: "flatten unsqueeze squeeze flip expand broadcast_to tile split gather nonzero",
    linalg: "matmul dot",
    creation: "clone",
}
_OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "pow", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
}  # fmt: skip
_COMPARISONS = {
    "eq": "equal", "ne": "not_equal", "lt": "less_than", "le": "less_equal",
    "gt": "greater_than", "ge": "greater_equal",
}  # fmt: skip
_IN_PLACE = "add subtract multiply divide pow clip exp sqrt tanh"


def _operator(function: Callable[[Any, Any], Tensor], reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    def _method(self: Tensor, other: Any) -> Any:
        if not is_operand(other):
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return _method


def _overwrite(tensor: Tensor, result: Tensor) -> Tensor:
    old, new = tensor._read(), result._read()
    if new.dtype != old.dtype and not new.dtype.kind == old.dtype.kind == "f":
        raise user_error(TypeError, f"a {new.dtype} result cannot be written into a {old.dtype} tensor")
    if new.rank != old.rank:
        raise user_error(
            ValueError, f"shape {list(new.shape)} cannot be written into a tensor of shape {list(old.shape)}"
        )
    for pair in zip(new.sizes, old.sizes, strict=True):
        ops.require(ops.same_size(*pair), ValueError, "the new value has size {} where the tensor has {}", *pair)
    tensor._write(ops.cast(ops.reshape(new, old.sizes), old.dtype))
    return tensor


def _in_place(function: Callable[..., Tensor]) -> Any:
    def _method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return _overwrite(self, function(self, *args, **kwargs))

    return elementwise.named(_method, f"{function.__name__}_", f"`{function.__name__}`, written into this tensor.")


def set_value(self: Tensor, value: Any) -> None:
    """Replace the elements by those of a tensor or array of the same shape and dtype. No gradient follows."""
    new = value if isinstance(value, Tensor) else creation.to_tensor(value)
    if new.dtype != self.dtype:
        raise user_error(TypeError, f"the new value is {new.dtype}, but the tensor is {self.dtype}")
    with setting(grad_enabled, False):
        _overwrite(self, new)


def fill_(self: Tensor, value: Any) -> Tensor:
    """Set every element to `value`."""
    self._write(ops.broadcast_to(fill_value(value, self.dtype), read(self).sizes))
    return self


def _backward(self: Tensor, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
    """Add this tensor's gradient to the `.grad` of every leaf that it depends on."""
    backward([self], [grad_tensor], retain_graph)


def _as_one_argument(entries: tuple[Any, ...]) -> tuple[Any, ...]:
    """A method also takes a list's entries as separate arguments."""
    return entries if not entries or isinstance(entries[0], (list, tuple)) or len(entries) == 1 else (entries,)


def reshape(self: Tensor, *shape: Any, **keywords: Any) -> Tensor:
    """A view of another shape."""
    return manipulation.reshape(self, *_as_one_argument(shape), **keywords)


def transpose(self: Tensor, *perm: Any, **keywords: Any) -> Tensor:
    """A view with the axes in another order. Two separate integers name two axes to swap."""
    if len(perm) == 2 and not isinstance(perm[0], (list, tuple)):
        first, second = (as_axis(axis, self.ndim) for axis in perm)
        perm = ([{first: second, second: first}.get(axis, axis) for axis in range(self.ndim)],)
    return manipulation.transpose(self, *_as_one_argument(perm), **keywords)


def astype(self: Tensor, dtype: Any) -> Tensor:
    """This tensor in another dtype; unlike `cast`, the tensor itself if it has that one."""
    return self if self.dtype == as_dtype(dtype) else elementwise.cast(self, dtype)


def _matmul(x: Any, y: Any) -> Tensor:
    left, right = (creation.to_tensor(each) if isinstance(each, np.ndarray) else each for each in (x, y))
    return linalg.matmul(left, right)


def install() -> None:
    members: dict[str, Any] = {
        name: getattr(module, name) for module, names in _METHODS.items() for name in names.split()
    }
    members |= {f"{name}_": _in_place(members[name]) for name in _IN_PLACE.split()}
    for name, function in (_OPERATORS | _COMPARISONS).items():
        members[f"__{name}__"] = _operator(members[function])
    for name, function in _OPERATORS.items():
        members[f"__r{name}__"] = _operator(members[function], reflected=True)
    members |= {
        "__matmul__": _matmul,
        "__rmatmul__": _operator(_matmul, reflected=True),
        "__neg__": elementwise.neg,
        "__pos__": creation.clone,
        "__abs__": elementwise.abs,
        "__invert__": elementwise.bitwise_not,
        "__getitem__": indexing.getitem,
        "__setitem__": indexing.setitem,
        "T": property(lambda self: manipulation.transpose(self, range(self.ndim)[::-1])),
        "astype": astype,
        "backward": _backward,
        "fill_": fill_,
        "reshape": reshape,
        "set_value": set_value,
        "transpose": transpose,
        "zero_": lambda self: fill_(self, 0),
    }
    for name, member in members.items():
        setattr(Tensor, name, member)
