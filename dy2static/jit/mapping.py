"""`vmap`. It means a loop over the batch, and is one unless the batching pass can do all the items at once."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.backward import batching
from dy2static.ir import ops, types
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib.arranging import require_same_sizes

from ..core.box import Box, clock
from ..core.indexing import as_size
from ..core.number import Number
from ..core.stand_ins import Opaque
from ..core.tracer import is_tracing
from ..ndarray.box import NDArray
from ..ndarray.operands import array_of
from ..runtime.evaluation import call, prelude
from ..runtime.merging import widening
from ..runtime.objects.values import Unreachable
from ..runtime.trace import current
from ..tensor import api
from ..tensor.box import Tensor
from . import trees
from .modules import TORCH, is_torch_tensor
from .static_function import StaticFunction

_ARRAYS = (Box, np.ndarray)
_UNEQUAL = "the arguments of `vmap` have unequal lengths along their mapped axes: {} and {}"


def _called(function: Callable[..., Any]) -> Callable[..., Any]:
    return call(function) if is_tracing() else function


def _each(function: Callable[[Any], object], items: object) -> Any:
    return prelude("map_to_list")(function, items) if is_tracing() else [function(item) for item in items]  # type: ignore[attr-defined]


def _axis(leaf: object, axis: object, rank: int, name: str) -> int:
    if not isinstance(axis, (int, np.integer)) or not -rank <= axis < rank:
        raise user_error(ValueError, f"`{name}` has {axis!r} for a {type(leaf).__name__} with {rank} axes")
    return int(axis % rank)


def _mapped_axis(leaf: Any, axis: object) -> int | None:
    if axis is None:
        return None
    if isinstance(leaf, Opaque):
        raise leaf.refusal()
    return _axis(
        leaf,
        axis,
        leaf.ndim
        if isinstance(leaf, _ARRAYS) or is_torch_tensor(leaf) or hasattr(leaf, "__cuda_array_interface__")
        else 0,
        "in_axes",
    )


def _stacked(rows: Any, position: int, example: Any, axis: object) -> Any:
    if example is None:
        return None
    first = _called(operator.getitem)(rows, 0)[position] if isinstance(example, _ARRAYS) and example.ndim else None

    def part(row: Sequence[Any]) -> object:
        leaf = widening.widened(row[position]) if is_tracing() else row[position]
        if isinstance(first, _ARRAYS) and isinstance(leaf, _ARRAYS):
            wanted, found = ([*map(as_size, each.shape)] for each in (first, leaf))
            require_same_sizes(wanted, found, "the results of `vmap` have unequal sizes for different items: {} and {}")
        return leaf

    column, rank = _each(part, rows), example.ndim if isinstance(example, _ARRAYS) or is_torch_tensor(example) else 0
    if trees.children(example) is not None:
        raise user_error(ValueError, "the results of `vmap` have different forms for different items")
    place = _axis(example, axis, rank + 1, "out_axes")
    if isinstance(example, Tensor):
        return _called(api.stack)(column, place)
    if is_torch_tensor(example) or (isinstance(example, Box) and example._front == TORCH):
        return _called(sys.modules["torch"].stack)(column, place)
    return _called(np.copy)(_called(np.stack)(column, place), order="C")  # In C order, as the batching pass gives it.


def _part(leaf: Any, axis: int | None, index: object) -> object:
    return leaf if axis is None else leaf[(*[slice(None)] * axis, index)]


def _all_at_once(
    function: Callable[[Sequence[object]], object],
    given: Sequence[object],
    axes: Sequence[int | None],
    count: object,
    out_axes: object,
) -> object:
    """The results by the batching pass. None if the function does more than compute, and then it has left no trace."""
    trace, parts, batches = current(), list(given), list[Value]()
    block, stores = trace.new_block(), trace.store_count
    with trace.journal.tentatively(start := next(clock)) as writes:
        for i, (leaf, axis) in enumerate(zip(given, axes, strict=True)):
            if axis is not None:
                if not isinstance(leaf, Box):
                    return None
                with trace.unchecked():
                    first = _part(leaf, axis, 0)
                assert isinstance(first, Box)
                batches.append(ops.move_axis(leaf._read(), axis, 0))
                param = block.add_param(
                    types.map_symbols(first._read().type, lambda size: size), batches[-1].requires_grad
                )
                parts[i] = _like(first, param)
        with trace.inside(block):
            try:
                result = trees.mapped(widening.widened, function(parts))
            except (Exception, Unreachable):  # The loop raises it where it belongs.
                return None
            leaves = trees.leaves(result)
            if not all(each is None or isinstance(each, (Box, Number, int, float, np.generic)) for each in leaves):
                return None
            boxes = [each if isinstance(each, Box) else array_of(each) for each in leaves if each is not None]
            makers = [*map(_maker, boxes)]  # A view cannot be read once its block has ended.
            trace.finish([each._read() for each in boxes])
            own = [part for part, axis in zip(parts, axes, strict=True) if axis is not None and isinstance(part, Box)]
            is_writing = any(part._read() is not param for part, param in zip(own, block.params, strict=True))
        is_writing |= trace.store_count != stores or any(trace.is_older(each.owner, start) for each in writes.before)
        form, places = (
            trees.mapped(lambda leaf: leaf is not None or None, result),
            trees.aligned(result, out_axes, "`out_axes`", spreads=True),
        )
    if is_writing or (whole := batching.batched(block, batches, as_size(count))) is None:
        return None
    for operation in whole.ops:
        trace.append(operation)
    stacks = iter(zip(makers, whole.yields, strict=True))

    def stacked(leaf: object, axis: object) -> Box:
        make, value = next(stacks)
        return make(ops.identity(ops.move_axis(value, 0, _axis(leaf, axis, value.rank, "out_axes"))))

    return trees.with_leaves(
        form, [None if leaf is None else stacked(leaf, axis) for leaf, axis in zip(leaves, places, strict=True)]
    )


def _maker(box: Box) -> Callable[[Value], Box]:
    return functools.partial(NDArray._of, dtype=box.dtype) if isinstance(box, NDArray) else box._box_type().kind._of


def _like(item: Box, value: Value) -> Box:
    if not isinstance(item, NDArray):
        return item._box_type().box(value)
    twin = type(item)._of(value, item.dtype)
    twin._strides, twin._is_read_only = item._strides, item._is_read_only
    return twin


def vmap(function: Callable[..., Any], in_axes: object = 0, out_axes: object = 0) -> Callable[..., Any]:
    """A compiled function that calls `function` on each item of a batch, as a loop would, and stacks the results.

    `in_axes` is the axis of the batch: one for all the positional arguments, or a tuple with one for each. None passes
    an argument whole, as keywords are passed. `out_axes` is where the batch goes in the results.
    """
    if not callable(function):
        raise TypeError(f"`vmap` takes a function, not {function!r}")
    is_outside = not is_tracing()

    def over_a_batch(*args: object, **kwargs: object) -> Any:
        if is_outside and is_tracing():
            current().guards.pin(function, "function")
        specs = in_axes if isinstance(in_axes, (tuple, list)) else [in_axes] * len(args)
        if len(specs) != len(args):
            raise user_error(ValueError, f"`in_axes` has {len(specs)} items, but there are {len(args)} arguments")
        batched = tuple(each for each, spec in zip(args, specs, strict=True) if spec is not None)
        given = trees.leaves(batched)
        wanted = trees.aligned(batched, tuple(spec for spec in specs if spec is not None), "`in_axes`", spreads=True)
        axes = [*map(_mapped_axis, given, wanted)]
        count = _length([leaf.shape[axis] for leaf, axis in zip(given, axes, strict=True) if axis is not None])
        forms: list[object] = []

        examples: list[object] = []

        def on_parts(parts: Sequence[object]) -> object:
            own = iter(trees.with_leaves(batched, parts))
            arguments = [each if spec is None else next(own) for each, spec in zip(args, specs, strict=True)]
            return _called(function)(*arguments, **kwargs)

        def item(index: object) -> tuple[object, ...]:
            result = on_parts([_part(leaf, axis, index) for leaf, axis in zip(given, axes, strict=True)])
            forms.extend([] if forms else [trees.mapped(lambda leaf: leaf is not None or None, result)])
            found = tuple(trees.aligned(forms[0], result, "each item's result"))
            if [each is None for each in found] != [each is None for each in trees.leaves(forms[0])]:
                raise user_error(ValueError, "a result of `vmap` is None for some items, and not for others")
            examples[:] = found
            return found

        if is_tracing() and (at_once := _all_at_once(on_parts, given, axes, count, out_axes)) is not None:
            return at_once
        rows = _each(item, _called(range)(count))
        places = trees.aligned(forms[0], out_axes, "`out_axes`", spreads=True)
        return trees.with_leaves(forms[0], map(functools.partial(_stacked, rows), range(len(places)), examples, places))

    functools.update_wrapper(over_a_batch, function, ("__name__", "__qualname__", "__doc__"), ())
    converted = StaticFunction(over_a_batch, None, None, full_graph=False)
    converted._may_run_python = False
    return converted


def _length(lengths: Sequence[Any]) -> Any:
    if not lengths:
        raise user_error(ValueError, "`vmap` needs an array or a tensor to map over")
    first, *others = map(as_size, lengths)
    for other in others:
        ops.require(ops.same_size(first, other), ValueError, _UNEQUAL, first, other)
    ops.require(first > 0, ValueError, "`vmap` needs at least one item")
    return lengths[0]
