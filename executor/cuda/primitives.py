"""Each primitive on a GPU, one at a time: its array kernel on CuPy, unless CuPy's result would not be NumPy's.

A scalar may be on the host or on the device. It stays on the host for as long as all that it is computed
from is there, so sizes, counters and Python numbers cost no launch and no wait.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import OPS, Attributes, Op, as_tuple
from dy2static.ir.errors import Span
from dy2static.ir.ops.layout import write_window
from dy2static.ir.ops.lists import Datum
from dy2static.ir.ops.sizes import fill_numbers
from dy2static.ir.types import INT32, INT64, Array, DType, TensorType, c_name, dtype_kind

from ..plan.kernel import op_expression
from .buffers import as_array
from .device import Gpu, is_on_host
from .index_checks import index_check
from .launch import from_file, team_for
from .library import call_on_gpu
from .planners import is_planned, run_planned, tensor_count

Primitive: TypeAlias = Callable[..., Array]
_OWN: dict[Op, Primitive] = {}

# These never look at a tensor's elements, wherever they are.
BOOKKEEPING = {
    *(op for op in OPS.values() if op.marker or op.moves_items),
    *(ops.dim, ops.replace_data, ops.as_size, ops.check, ops.fence, ops.lend, ops.elementwise.barrier),
    *(ops.list_new, ops.list_has, ops.list_extent),
}
# CuPy's ufuncs for these take a NumPy scalar beside an array.
_MIXING = {
    *(ops.add, ops.subtract, ops.multiply, ops.divide, ops.maximum, ops.minimum, ops.equal, ops.not_equal),
    *(ops.less_than, ops.less_equal, ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor),
}
_SPELLED_IN_C = {
    ops.floor_divide,
    ops.remainder,
    ops.power,
    ops.convert,
    ops.erf,
    ops.real_part,
    ops.imaginary_part,
    ops.from_parts,
}


def run(
    gpu: Gpu, op: Op, operands: Sequence[Datum], attributes: Attributes, at: Span | None, in_place: bool = False
) -> tuple[Datum, ...]:
    """With `in_place`, an op that writes may overwrite its first operand."""
    if is_planned(op, operands):
        count = tensor_count(op, operands)
        sizes = [each if is_on_host(each) else gpu.download(each) for each in list[Array](operands[count:])]
        return (run_planned(gpu, op, [*operands[:count], *sizes], attributes),)
    assert op.kernel is not None
    if op is ops.library_call:
        return tuple(call_on_gpu(gpu, operands, **attributes))
    if op.stores or op is ops.nonzero:  # What the caller's array gets has left us, and so has a size.
        gpu.settle()
    first = operands[0] if op.stores or op is ops.load_copy else None
    if isinstance(first, np.ndarray) and (first.ndim or op.stores):  # A write must reach the caller's own array.
        on_host = [each if is_on_host(each) else gpu.download(each) for each in list[Array](operands)]
        return tuple(map(gpu.upload, as_tuple(op.kernel(np, *on_host, **attributes))))
    arrays, known = list[Array](operands), op.host_operands or slice(0)
    arrays[known] = [array if is_on_host(array) else gpu.download(array) for array in arrays[known]]
    if op in BOOKKEEPING or (all(map(is_on_host, arrays)) and _gives_scalar(op, attributes)):
        with np.errstate(all="ignore"):
            return as_tuple(op.kernel(np, *arrays, **attributes))
    for i in set(range(len(arrays))).difference(range(len(arrays))[known]):
        if is_on_host(arrays[i]):
            arrays[i] = arrays[i][()] if op in _MIXING else gpu.upload(arrays[i])
    if op.writes and not in_place:
        arrays[0] = arrays[0].copy()
    if op in _SPELLED_IN_C:
        assert op.infer is not None
        result = op.infer(*(TensorType((), array.dtype) for array in arrays), **attributes)
        return (_from_expression(gpu, op, arrays, result.dtype),)
    if op is ops.check_index:
        index, check = dense(arrays[0]), index_check(gpu, arrays[0].shape, int(arrays[1]), attributes["wrap"], at)
        return (as_array(gpu.cupy, *check(index.data.ptr)),)
    return as_tuple(_OWN[op](gpu, *arrays, **attributes) if op in _OWN else op.kernel(gpu.cupy, *arrays, **attributes))


def _gives_scalar(op: Op, attributes: Attributes) -> bool:
    """Of an op whose operands are all scalars."""
    if op is ops.constant:
        return not attributes["array"].shape
    if op is ops.undefined:
        return not getattr(attributes["type"], "shape", ())
    return op is not ops.nonzero and not attributes.get("shape")


def dense(array: Array) -> Array:
    return array if array.flags.c_contiguous else array.copy()


def _own(op: Op) -> Callable[[Primitive], Primitive]:
    return functools.partial(_OWN.setdefault, op)


def _typed(dtype: DType) -> str:
    return f"typedef {c_name(dtype)} T;\n"


def _from_expression(gpu: Gpu, op: Op, arrays: Sequence[Array], dtype: DType) -> Array:
    assert isinstance(op, ops.Elementwise)
    result = gpu.cupy.empty(np.broadcast_shapes(*(array.shape for array in arrays)), dtype)
    walks = [(x, 0) if x.size == 1 else (dense(gpu.cupy.broadcast_to(x, result.shape)), 1) for x in arrays]
    text = op_expression(op, ["x", "y"], arrays[0].dtype, dtype)
    definitions = f"{_typed(arrays[0].dtype)}typedef {c_name(dtype)} R;\n#define COMPUTE(x, y) ({text})\n"
    from_file(gpu, "elementwise", definitions)(result.size, result, result.size, *walks[0], *walks[-1])
    return result


@_own(ops.update_slice_op)
def _update_slice(gpu: Gpu, *arrays: Array, **attributes: Any) -> Array:
    return write_window(*arrays, **attributes)


@_own(ops.put)
def _put(gpu: Gpu, x: Array, index: Array, update: Array, *, axis: int, accumulate: bool) -> Array:
    flat = dense(index).reshape(index.size)
    order = gpu.cupy.argsort(flat) if flat.size > 1 else gpu.cupy.zeros(flat.size, INT64)
    around = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    plus = op_expression(ops.add, ["x", "y"], x.dtype, x.dtype)
    kernel = from_file(gpu, "put", f"{_typed(x.dtype)}#define PLUS(x, y) ({plus})\n")
    kernel(update.size, x, dense(update), flat, order, flat.size, *around, bool(accumulate))
    return x


@_own(ops.store_at)
def _store_at(gpu: Gpu, array: Array, update: Array, positions: Array, *, accumulate: bool, stored: DType) -> tuple[()]:
    elements = array if stored is None else array.astype(update.dtype, order="C")
    _put(gpu, elements.reshape(array.size), positions, update, axis=0, accumulate=accumulate)
    if elements is not array:
        array[...] = elements.astype(stored)
    return ()


@_own(ops.store_where)
def _store_where(gpu: Gpu, array: Array, update: Array, mask: Array) -> tuple[()]:
    array[...] = gpu.cupy.where(mask, update, array)
    return ()


@_own(ops.argmax)
def _argmax(gpu: Gpu, x: Array, *, axis: int, largest: bool) -> Array:
    result, along = gpu.cupy.empty(x.shape[:axis] + x.shape[axis + 1 :], INT64), x.shape[axis]
    if not along:
        raise ValueError(f"attempt to get {'argmax' if largest else 'argmin'} of an empty sequence")
    team = team_for(along)
    extreme = op_expression(ops.maximum if largest else ops.minimum, ["x", "y"], x.dtype, x.dtype)
    kernel = from_file(
        gpu, "argmax", f"{_typed(x.dtype)}enum {{ TEAM = {team} }};\n#define EXTREME(x, y) ({extreme})\n"
    )
    kernel(result.size * team, result, dense(x), math.prod(x.shape[:axis]), along, math.prod(x.shape[axis + 1 :]))
    return result


@_own(ops.argsort)
def _argsort(gpu: Gpu, x: Array, **attributes: int) -> Array:
    assert ops.argsort.kernel is not None
    # CuPy sorts these by their bits, so a NaN with a sign would come first.
    if x.ndim == 1 and dtype_kind(x.dtype) == "f":
        x = gpu.cupy.where(gpu.cupy.equal(x, x), x, x.dtype.type(np.nan))
    return ops.argsort.kernel(gpu.cupy, x, **attributes)


@_own(ops.fill_constant)
def _fill(gpu: Gpu, *sizes: Array, shape: tuple[int | None, ...], value: float, dtype: DType) -> Array:
    """NumPy rounds the number: CuPy would take it through int64 or float32 on the way."""
    with np.errstate(all="ignore"):
        return gpu.cupy.full(fill_numbers(shape, sizes), np.full((), value, dtype)[()], dtype)


@_own(ops.random_bits)
def _random_bits(gpu: Gpu, key: Array, counter: Array, *sizes: Array, shape: tuple[int | None]) -> Array:
    result = gpu.cupy.empty(fill_numbers(shape, sizes), INT32)
    from_file(gpu, "random_bits")(-(-result.size // 4), result, result.size, int(key), int(counter))
    return result
