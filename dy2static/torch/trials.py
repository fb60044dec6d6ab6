"""Running an op once on made-up elements. That gives PyTorch's own strides and dtypes, and its errors for misuse."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from dy2static.ir import dims
from dy2static.ir.dims import Dim
from dy2static.ir.dispatch import grad_enabled
from dy2static.ir.types import BOOL, UINT8, is_differentiable

from ..core import memory
from ..core.memory import Order
from ..core.number import Number
from ..core.structures import flattened
from . import modes
from .box import TorchBox
from .dtypes import THEIRS

META = torch.device("meta")
_HINTS = (12, 64, 1)  # What is tried for every unknown size at once.
_MOST_GUESSED = 1 << 24  # Elements of a tensor whose sizes are hints.


class Call(NamedTuple):
    """An ATen op with its arguments, among which are boxes and traced numbers."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def mapped(self, change: Callable[[Any], Any]) -> Call:
        def each(given: Any) -> Any:
            return [*map(each, given)] if isinstance(given, (list, tuple)) else change(given)

        return Call(self.op, tuple(map(each, self.args)), {name: each(given) for name, given in self.kwargs.items()})

    def leaves(self) -> list[Any]:
        return flattened([*self.args, *self.kwargs.values()])

    def boxes(self) -> list[TorchBox]:
        return [each for each in self.leaves() if isinstance(each, TorchBox)]

    def named(self) -> dict[str, Any]:
        """All the arguments, with the defaults of those that were left out."""
        schema = self.op._schema.arguments
        given = dict(zip((each.name for each in schema), self.args, strict=False)) | self.kwargs
        return {each.name: given.get(each.name, each.default_value) for each in schema}

    def written(self) -> list[Any]:
        """The tensors that the op writes to."""
        names = [each.name for each in self.op._schema.arguments if each.alias_info and each.alias_info.is_write]
        named = self.named()
        if self.updates_statistics:
            names = [*dict.fromkeys([*names, "running_mean", "running_var"])]  # Which the schema may not admit.
        return [each for name in names for each in flattened(named[name]) if each is not None]

    @property
    def updates_statistics(self) -> bool:
        named = self.named()
        return "running_mean" in named and bool(
            named.get("training", named.get("use_input_stats", "train" not in named))
        )

    @property
    def draws(self) -> bool:
        if torch.Tag.nondeterministic_seeded not in self.op.tags:
            return False
        named = self.named()
        return all(named.get(name, True) not in (0, False) for name in ("train", "training", "dropout", "dropout_p"))

    @property
    def is_shaped_by_data(self) -> bool:
        is_indexing = self.op.overloadpacket is torch.ops.aten.index
        has_masks = any(box.dtype in (BOOL, UINT8) for box in self.boxes()[1:])
        return torch.Tag.dynamic_output_shape in self.op.tags and (has_masks or not is_indexing)

    @property
    def is_tracked(self) -> bool:
        return grad_enabled.get() and any(box._read().requires_grad for box in self.boxes())

    def run(self) -> Any:
        return self.op(*self.args, **self.kwargs)


class Example(NamedTuple):
    """A tensor, but for its elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool

    @property
    def order(self) -> Order | None:
        return memory.order_of(self.shape, self.strides)


class Trial(NamedTuple):
    """`result` is the op's, with an `Example` for each tensor."""

    result: Any
    has_sizes: bool  # If not, those were hints.
    has_strides: bool
    orders: list[Order | None]  # Of the tensors in it.

    @property
    def examples(self) -> list[Example]:
        return _examples(self.result)


def _examples(result: Any) -> list[Example]:
    if isinstance(result, (list, tuple)) and not isinstance(result, Example):
        return [each for item in result for each in _examples(item)]
    return [result] if isinstance(result, Example) else []


def _evaluated(formulas: Iterable[Dim], hint: int) -> tuple[int, ...]:
    return tuple(dims.evaluate(dim, dict.fromkeys(dims.leaves(dim), hint)) for dim in formulas)


def _described(given: Any, hint: int, is_reversed: bool, is_tracked: bool) -> Any:
    """Something that can be a key, which 1 and 1.0 cannot."""
    if isinstance(given, (list, tuple)):
        return list, tuple(_described(each, hint, is_reversed, is_tracked) for each in given)
    if type(given) is Number:
        dim = given.value.tensor_type.value
        given = _evaluated([dim], hint)[0] if dim is not None else given.kind(1)
    if not isinstance(given, TorchBox):
        return type(given), given
    value = given._read()
    shape = tuple(max(size, 0) for size in _evaluated(value.shape, hint))
    order = given._order or range(value.rank)[:: -1 if is_reversed else 1]
    strides = _evaluated(memory.dense(shape, order) if given._strides is None else given._strides, hint)
    if not dims.is_static(value.shape) and math.prod(shape) > _MOST_GUESSED:
        raise MemoryError
    requires_grad = is_tracked and value.requires_grad and is_differentiable(value.type)
    return Example, Example(shape, tuple(map(abs, strides)), THEIRS[value.dtype], given._device, requires_grad)


def _made(described: Any, filler: int | None, is_meta: bool) -> Any:
    kind, given = described
    if kind is list:
        return [_made(each, filler, is_meta) for each in given]
    if kind is not Example:
        return META if is_meta and kind is torch.device else given
    tensor = torch.empty_strided(
        given.shape, given.strides, dtype=given.dtype, device=META if is_meta else given.device
    )
    if filler is not None and not is_meta:
        tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1]).fill_(filler)
    return tensor.requires_grad_(given.requires_grad)


def _shown(result: Any) -> Any:
    if isinstance(result, (list, tuple)):
        return [*map(_shown, result)]
    if not isinstance(result, torch.Tensor):
        return result
    if result.layout is not torch.strided or result.is_quantized or result.is_nested:
        return Example((), (), torch.qint8, result.device, False)  # Which no program holds.
    return Example(tuple(result.shape), result.stride(), result.dtype, result.device, result.requires_grad)


@functools.lru_cache(maxsize=4096)
def _outcome(op: Any, args: Any, named: Any, is_meta: bool, _: torch.dtype) -> Any:
    """The result, or the error. Zeros are good indices, and ones good divisors."""
    fillers: Sequence[int | None] = (None,) if is_meta or op.is_view else (0, 1)
    for filler in fillers:
        try:
            with modes.dispatching(with_autograd=True), warnings.catch_warnings(action="ignore"):
                kwargs = {name: _made(each, filler, is_meta) for name, each in named}
                if is_meta and any(each.name == "device" and each.kwarg_only for each in op._schema.arguments):
                    kwargs["device"] = META
                return _shown(op(*_made(args, filler, is_meta), **kwargs))
        except Exception as error:
            failure = type(error), error.args
    return failure


def _attempt(call: Call, hint: int, is_reversed: bool, is_meta: bool) -> Any:
    is_tracked = grad_enabled.get() and (call.updates_statistics or not call.op._schema.is_mutable)
    try:
        args = _described(call.args, hint, is_reversed, is_tracked)
        named = tuple((name, _described(each, hint, is_reversed, is_tracked)) for name, each in call.kwargs.items())
    except MemoryError:
        return MemoryError, ()
    return _outcome(call.op, args, named, is_meta, torch.get_default_dtype())


def _has_failed(outcome: Any) -> bool:
    return type(outcome) is tuple


def has_sizes(call: Call) -> bool:
    """Whether every size and number of the call is known."""
    return not any(type(each) is Number for each in call.leaves()) and all(
        dims.is_static(box._read().shape) for box in call.boxes()
    )


def tried(call: Call, is_meta: bool = False) -> Trial | Exception:
    """A draw is only ever tried on the meta device, which leaves the generator alone."""
    boxes, is_static, is_meta = call.boxes(), has_sizes(call), is_meta or call.draws
    for hint in _HINTS[:1] if is_static else _HINTS:
        if not _has_failed(outcome := _attempt(call, hint, False, is_meta)):
            break
    else:
        error: Exception = outcome[0](*outcome[1])
        return error
    orders = [each.order for each in _examples(outcome)]
    if any(box._order is None for box in boxes):
        other = _attempt(call, hint, True, is_meta)
        others = [] if _has_failed(other) else [each.order for each in _examples(other)]
        orders = [order if others[i : i + 1] == [order] else None for i, order in enumerate(orders)]
    return Trial(outcome, is_static, is_static and all(box._strides is not None for box in boxes), orders)
