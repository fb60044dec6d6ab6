"""What all ufuncs share: promotion, broadcasting, `out` and `where`, and the methods `outer`, `reduce` and `at`."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Value, as_tuple
from dy2static.ir.errors import user_error
from dy2static.ir.lib.arranging import merged_in_front
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.types import BOOL, INT64, DType, compute_dtype

from . import dtypes, indexing, unsigned
from .box import NDArray, made, result
from .changes import selected
from .dtypes import UINT64, as_dtype, sum_dtype
from .operands import array_of, axes_of, axis_of, operand, unsupported, value_of, weak_kind
from .registry import FUNCTIONS, destination, public_name
from .state import arrays
from .typing import ArrayLike, Axes, Casting, DTypeLike, Index

UFUNCS: dict[str, Ufunc] = {}
_REDUCTIONS = {
    "add": ops.reduce_sum,
    "maximum": ops.reduce_max, "logical_or": ops.reduce_max,
    "minimum": ops.reduce_min, "logical_and": ops.reduce_min,
}  # fmt: skip
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
ABSENT: Any = vars(np)["_NoValue"]


class Ufunc:
    """`formula` takes and gives values. The real ufunc of the same name is asked for their dtypes.

    A uint64 comes as its bits, unless `unsigned.py` has a formula.
    With `sized`, the formula is also told the operands' dtype.
    """

    def __init__(self, name: str, formula: Callable[..., Any], sized: bool = False) -> None:
        self.name, self.formula, self.sized = name, formula, sized
        UFUNCS[name] = FUNCTIONS[name] = self

    @property
    def real(self) -> Any:
        module, _, name = public_name(self.name).rpartition(".")
        return getattr(importlib.import_module(module), name)

    def _resolved(self, operands: Sequence[Any], dtype: DTypeLike, casting: Casting) -> list[DType]:
        real = self.real
        given = [np.dtype(bool) if (kind := weak_kind(each)) is bool else kind or each.dtype for each in operands]
        if all(isinstance(each, type) for each in given) or (
            self.name in _COMPARISONS and int in map(weak_kind, operands)
        ):
            # Integers are compared exactly, even one that the array's dtype could not hold.
            given = [_exact(each, given) for each in given]
        fixed = {} if dtype is None else {"signature": (None,) * real.nin + (np.dtype(dtype),) * real.nout}
        found = real.resolve_dtypes((*given, *[None] * real.nout), casting=casting, **fixed)
        return list(map(as_dtype, found))

    def computed(self, values: Sequence[Value], found: Sequence[DType]) -> list[Value]:
        """From values in the storage of their dtypes, which `found` lists before those of the results."""
        if UINT64 in found[: len(values)] and self.name in _COMPARISONS:
            return [unsigned.compared(self.formula, ops.broadcast_together(*values), found)]
        if found[0] == UINT64 and self.name in unsigned.FORMULAS:
            return list(as_tuple(unsigned.FORMULAS[self.name](*ops.broadcast_together(*values))))
        values = ops.broadcast_together(*[ops.cast(each, compute_dtype(each.dtype)) for each in values])
        results = as_tuple(self.formula(*values, found[0]) if self.sized else self.formula(*values))
        return [dtypes.wrapped(value, dtype) for value, dtype in zip(results, found[len(values) :], strict=True)]

    def __call__(
        self,
        *args: ArrayLike,
        out: NDArray | tuple[NDArray | None, ...] | None = None,
        where: ArrayLike = True,
        dtype: DTypeLike = None,
        casting: Casting = "same_kind",
    ) -> NDArray | tuple[NDArray, ...]:
        count = self.real.nin
        if len(args) < count:
            raise user_error(TypeError, f"{self.name}() takes {count} operands")
        operands, outs = list(map(operand, args[:count])), args[count:] or as_tuple(out)
        found = self._resolved(operands, dtype, casting)
        values = self.computed([value_of(*pair) for pair in zip(operands, found, strict=False)], found)
        results = []
        for place, (value, own) in enumerate(zip(values, found[count:], strict=True)):
            if place < len(outs) and outs[place] is not None:
                results.append(self._stored(value, own, destination(outs[place]), where, casting))
            elif where is not True:
                raise unsupported(f"`where` without `out`, which leaves elements of `{self.name}` unset,")
            else:
                results.append(result(value, own, operands, keeps_order=True))
        return results[0] if len(results) == 1 else tuple(results)

    def apply(self, *operands: ArrayLike, dtype: DTypeLike = None) -> NDArray:
        """A call of a ufunc that has one result."""
        found = self(*operands, dtype=dtype)
        assert isinstance(found, NDArray)
        return found

    def _stored(self, value: Value, dtype: DType, out: NDArray, where: ArrayLike, casting: Casting) -> NDArray:
        if not np.can_cast(dtype, out.dtype, casting):
            problem = f"Cannot cast ufunc '{self.name}' output from {dtype} to {out.dtype}"
            raise user_error(TypeError, f"{problem} with casting rule '{casting}'")
        new = ops.broadcast_to(dtypes.converted(value, dtype, out.dtype), out._sizes)
        out._write_where(new, None if where is True else mask_of(where))
        return out

    def outer(self, A: ArrayLike, B: ArrayLike, /, *, dtype: DTypeLike = None) -> NDArray:
        left, right = array_of(A), array_of(B)
        column = made(ops.reshape(left._read(), [*left._sizes, *[1] * right.ndim]), left.dtype, [left])
        return self.apply(column, right, dtype=dtype)

    def _folding(self, x: NDArray, dtype: DTypeLike) -> DType:
        """The dtype that the running result has."""
        if dtype is not None:
            return as_dtype(dtype)
        if self.name in ("add", "multiply"):
            return sum_dtype(x.dtype)
        return BOOL if self.name.startswith("logical") else self._resolved([x, x], None, "unsafe")[-1]

    def _combined(self, a: Value, b: Value, dtype: DType) -> Value:
        return self.computed([a, b], [dtype] * 3)[0]

    def reduce(
        self,
        array: ArrayLike,
        axis: Axes = 0,
        dtype: DTypeLike = None,
        *,
        keepdims: bool = False,
        initial: ArrayLike = ABSENT,
        where: ArrayLike = True,
    ) -> NDArray:
        x = array_of(array)
        axes, dtype = sorted(axes_of(axis, x.ndim)) if x.ndim else [], self._folding(x, dtype)
        value, neutral = x._as(dtype), self.real.identity
        start = None if initial is ABSENT or initial is None else value_of(operand(initial), dtype)
        if neutral is not None:
            neutral = array_of(np.array(neutral).astype(dtype))._read()
        elif start is None:
            count = ops.size_product([value.size(each) for each in axes])
            ops.require(where is True, ValueError, f"`{self.name}` needs `initial` to use `where`")
            ops.require(
                count > 0, ValueError, f"zero-size array to reduction operation {self.name} which has no identity"
            )
        if where is not True:
            skipped: Any = start if neutral is None else neutral
            value = ops.select(ops.broadcast_to(mask_of(where), value.sizes), value, skipped)
        if self.name in _REDUCTIONS:
            reduction = ops.reduce_max if dtype == BOOL and self.name == "add" else _REDUCTIONS[self.name]
            if dtype == UINT64 and self.name in ("maximum", "minimum"):
                total = unsigned.flipped(reduction.over(unsigned.flipped(value), axes))
            else:
                total = dtypes.wrapped(reduction.over(value, axes), dtype)
            total = total if start is None else self._combined(start, total, dtype)
        else:
            firsts = [each for each in (start, neutral) if each is not None]
            total = self._last_of_running(value, axes, firsts[0] if firsts else None, dtype)
        return result(ops.unsqueeze(total, axes) if keepdims else total, dtype, [x])

    def _last_of_running(self, value: Value, axes: list[int], first: Value | None, dtype: DType) -> Value:
        count, *kept = (rows := merged_in_front(value, axes)).sizes
        if first is not None:
            rows, count = ops.concat([ops.broadcast_to(first, [1, *kept]), rows], 0), count + 1
        return ops.reshape(ops.narrow(self._running(rows, 0, dtype), 0, count - 1, 1), kept)

    def _running(self, value: Value, axis: int, dtype: DType) -> Value:
        if self.name == "add" and dtype != BOOL:
            return dtypes.wrapped(ops.cumsum(value, axis=axis), dtype)
        if self.name in ("maximum", "minimum", "multiply") and arrays().library == "cupy":  # A step is a launch there.
            earlier, order = ops.arange(value.size(axis)), INT64 if self.name == "multiply" else dtype
            running = prim.scan(dtypes.ordered(value, order), earlier, combine=self.name, axis=axis)
            return dtypes.wrapped(dtypes.ordered(running, order), dtype)

        def step(i: Value, state: Sequence[Value]) -> list[Value]:
            following = self._combined(state[1], ops.squeeze(ops.narrow(value, axis, i + 1, 1), [axis]), dtype)
            starts = [i + 1 if each == axis else 0 for each in range(value.rank)]
            return [ops.update_slice(state[0], ops.unsqueeze(following, [axis]), starts), following]

        # A row of zeros after the end gives an empty array a first row too.
        spare = ops.full([1 if each == axis else size for each, size in enumerate(value.sizes)], 0, value.dtype)
        head = ops.narrow(value, axis, 0, with_symbol(ops.smaller(value.size(axis), 1)))
        first = ops.squeeze(ops.narrow(ops.concat([head, spare], axis), axis, 0, 1), [axis])
        return for_loop(value.size(axis) - 1, [value, first], step)[0]

    def accumulate(self, array: ArrayLike, axis: int = 0, dtype: DTypeLike = None) -> NDArray:
        x = array_of(array)
        dtype = self._folding(x, dtype)
        return made(self._running(x._as(dtype), axis_of(axis, x.ndim), dtype), dtype, [x])

    def at(self, a: NDArray, indices: Index, b: ArrayLike | None = None, /) -> None:
        """Unlike `a[indices] += b`, a position that is repeated is updated each time."""
        target, entries = indexing.prepared(destination(a), indices)
        selection, value = indexing.select(target, entries), target._read()
        if not selection.positions:
            view = indexing.getitem(target, (*entries, *([] if any(each is ... for each in entries) else [...])))
            self(view, *([] if b is None else [b]), out=view, casting="unsafe")
            return
        if b is None:
            raise unsupported(f"`{self.name}.at` with an array of positions")
        found = self._resolved([target, other := array_of(b)], None, "unsafe")
        part, update = selection.window.read(value), other._as(found[1])
        if adds := self.name in ("add", "subtract") and found[2].kind == target.dtype.kind != "b":
            update = ops.cast(update if self.name == "add" else -update, value.dtype)
            new = selection.put(part, update, accumulate=True)
        else:

            def merged(old: Value, given: Value) -> Value:
                (total,) = self.computed([dtypes.converted(old, target.dtype, found[0]), given], found)
                return dtypes.converted(total, found[2], target.dtype)

            new = selection.fold(part, update, merged)
        new = dtypes.wrapped(new, target.dtype)
        whole = new if part is value else selection.window.write(value, new)
        target._write(whole, lambda: selected(selection, update, adds or None))


def _exact(own: DType | type, given: Sequence[DType | type]) -> DType | type:
    if isinstance(own, type):
        is_among_floats = any(not isinstance(each, type) and each.kind == "f" for each in given)
        return own if is_among_floats else np.dtype(own)
    return own


def mask_of(x: ArrayLike) -> Value:
    array = array_of(x)
    if array.dtype != BOOL:
        raise user_error(TypeError, f"a mask must be bool, but got {array.dtype}")
    return array._read()


def count_along(value: Value, axes: Sequence[int]) -> Value:
    return ops.as_index(ops.size_product([value.size(axis) for axis in axes])) if axes else ops.scalar(1, INT64)
