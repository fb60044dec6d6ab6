"""The `name_` forms, which leave their result in their first argument."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import grad_enabled, setting
from dy2static.ir.errors import user_error
from dy2static.ir.introspection import signature_of

from ..core.eager import cuts
from ..core.precision import precision, without_casting
from ..core.structures import flattened
from ..core.tracer import at_once, is_setup, tracer
from . import creation, elementwise, random
from .arguments import fill_value
from .box import Tensor, read, wrap
from .devices import beside
from .signatures import named
from .typing import Operand, Real, TensorLike
from .writing import become, overwrite, replace

# By how the result gets there: with the same shape and dtype, perhaps with others, or as a view of the former tensor.
_FORMS = {
    overwrite: """add subtract multiply divide floor_divide remainder mod pow lerp scale clip neg abs exp expm1 log log2
        log10 log1p sqrt rsqrt square reciprocal sin cos tan asin acos atan sinh cosh tanh erf floor ceil round trunc
        nan_to_num bitwise_and bitwise_or bitwise_xor bitwise_not tril triu index_add put_along_axis scatter
        masked_fill""",
    replace: """equal not_equal less_than less_equal greater_than greater_equal logical_and logical_or logical_not
        logical_xor cumsum cumprod cast""",
    become: "reshape flatten squeeze unsqueeze transpose t",
}
_PARTIAL = ("tril", "triu", "index_add", "put_along_axis", "scatter", "masked_fill")  # They name only some elements.


def in_place(
    function: Callable[..., Tensor], write: Callable[[Tensor, Tensor], Tensor] = overwrite
) -> Callable[..., Tensor]:
    def changing(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if precision.get() is not None:  # The result must fit `x`.
            with without_casting():
                return changing(x, *args, **kwargs)
        if is_partial and isinstance(x, Tensor):
            x._edit(lambda own: write(own, function(own, *args, **kwargs)))
            return x
        return write(x, function(x, *args, **kwargs))

    signature, is_partial = signature_of(function), function.__name__ in _PARTIAL
    kept = [each for each in signature.parameters.values() if each.name != "out"]
    changing.__signature__ = signature.replace(parameters=kept)  # type: ignore[attr-defined]
    return named(changing, f"{function.__name__}_", f"`{function.__name__}`, in place.")


def where_(condition: Tensor, x: Any = None, y: Operand | None = None, name: str | None = None) -> Tensor:
    """`where`, written into `x`."""
    read(x)
    target: Tensor = x
    with without_casting():
        target._edit(lambda own: overwrite(own, elementwise.where(condition, own, y)))
    return target


def increment(x: Tensor, value: Real = 1.0, name: str | None = None) -> Tensor:
    """Add `value`, in the dtype of `x`, to a tensor of one element, in place."""
    count = ops.size_product(read(x).sizes)
    ops.require(ops.same_size(count, 1), ValueError, "only one element can be incremented, but there are {}", count)
    return overwrite(x, wrap(read(x) + fill_value(value, x.dtype)))


def normal_(x: Tensor, mean: Operand = 0.0, std: Operand = 1.0, name: str | None = None) -> Tensor:
    """Fill `x` with normal numbers."""
    with without_casting():
        return overwrite(x, random.randn(wrap(read(x)).shape, x.dtype) * std + mean)


def bernoulli_(x: Tensor, p: Operand = 0.5, name: str | None = None) -> Tensor:
    """Fill `x` with 1 at the probability `p`, else 0."""
    return overwrite(x, random.bernoulli(x, p))


def uniform_(x: Tensor, min: Real = 0, max: Real = 1.0, seed: int = 0, name: str | None = None) -> Tensor:
    """Fill `x` with numbers that are uniform on [min, max)."""
    return overwrite(x, random.uniform(x.shape, x.dtype, min, max, seed))


def fill_(x: Tensor, value: Operand) -> Tensor:
    """Set every element to `value`."""
    x._write(beside(ops.broadcast_to(fill_value(value, x.dtype), read(x).sizes), read(x)))
    return x


def zero_(x: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(x, 0)


def copy_(x: Tensor, other: Tensor, blocking: bool = True) -> Tensor:
    """Take on the elements of `other`, which is broadcast and cast to fit."""
    return fill_(x, wrap(read(other, "other")).to(device=x.place))


def set_value(self: Tensor, value: TensorLike) -> None:
    """Replace the elements by those of a tensor or array of the same shape and dtype. No gradient follows."""
    if is_setup(self) and is_setup(*(each for each in flattened(value) if isinstance(each, Tensor))):
        with at_once():
            return set_value(self, value)
    new = value if isinstance(value, Tensor) else creation.to_tensor(value)
    if new.dtype != self.dtype:
        raise user_error(TypeError, f"the new value is {new.dtype}, but the tensor is {self.dtype}")
    source = self._in_storage(read(new)) if cuts.is_marking() and new.ndim == self.ndim else None
    with setting(grad_enabled, False):
        overwrite(self, new)
    if source is not None:
        root = self._storage()
        tracer().write_box(root, cuts.copied_from(root._read(), source))


def in_place_functions(functions: Mapping[str, Callable[..., Tensor]]) -> dict[str, Callable[..., Tensor]]:
    """The in-place forms of the top-level `functions`, by name."""
    forms = {f"{name}_": in_place(functions[name], write) for write, names in _FORMS.items() for name in names.split()}
    return forms | {each.__name__: each for each in (where_, normal_, bernoulli_)}
