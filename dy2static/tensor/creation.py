"""Making tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.core.structures import flattened
from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.introspection import signature_of
from dy2static.ir.types import BOOL, FLOAT32, FLOAT64, INT64, WIDENED, DType, complex_dtype, dtype_kind

from ..core.box import Box, class_of, is_stand_in
from ..core.eager.cuts import off_tape
from ..core.eager.values import Unplaced
from ..core.indexing import as_length, as_size
from ..core.number import Number
from ..core.stand_ins import Opaque
from ..core.tracer import is_building_by_hand
from .arguments import as_shape, fill_value, from_array, is_array
from .box import Tensor, read, wrap
from .devices import beside, from_gpu_array, is_gpu_array, placed
from .dtypes import as_dtype, get_default
from .signatures import F, flexible, resolved, separate_sizes, standing_for
from .typing import DeviceLike, DTypeLike, Integer, Operand, Real, ShapeLike, TensorLike
from .writing import delivered, replace

_OPTIONS = {"out": None, "device": None, "requires_grad": False, "pin_memory": False}
_gather_shape = separate_sizes(0)


def maker(*lacking: str, **aliases: str) -> Callable[[F], F]:
    """Give a function that makes a tensor these aliases, and those of the `_OPTIONS` that it is not `lacking`.

    The wrapper is in this module so that `placement` sees the user calling a maker.
    """
    defaults = {option: default for option, default in _OPTIONS.items() if option not in lacking}

    def decorate(function: F) -> F:
        takes_only_sizes = list(signature_of(function).parameters) == ["shape", "dtype", "name"]

        def call(*args: Any, **kwargs: Any) -> Any:
            if takes_only_sizes:
                args, kwargs = _gather_shape(args, kwargs)
            options = {option: kwargs.pop(option) for option in defaults if option in kwargs}
            if options.get("pin_memory"):
                raise user_error(NotImplementedError, "pin_memory=True is not supported")
            tensor = function(*args, **resolved(kwargs, aliases))
            if options.get("device") is not None:
                tensor = wrap(placed(read(tensor), options["device"]))
            tensor = delivered(tensor, options.get("out"))
            if options.get("requires_grad"):
                tensor.stop_gradient = False
            return tensor

        wrapper: F = standing_for(call, function, **defaults)
        return wrapper

    return decorate


@flexible(obj="x")
def is_tensor(x: Any) -> bool:
    """Whether `x` is a tensor."""
    return isinstance(x, Tensor)


def _is_plain(data: TensorLike) -> bool:
    if not isinstance(data, (list, tuple)):
        return not isinstance(data, (Box, Number, Opaque))
    return set(map(type, data)) <= {bool, int, float} or all(map(_is_plain, data))


def _gathered(data: Any, dtype: DType) -> Value:
    """Nested lists that hold tensors or traced numbers, as one value."""
    if isinstance(data, (list, tuple)):
        return ops.concat([ops.unsqueeze(_gathered(item, dtype), [0]) for item in data], 0)
    if type(data) is Number:  # As in NumPy, one that does not fit wraps round.
        return off_tape(ops.cast(data.value, dtype))
    if isinstance(data, np.ndarray):
        return read(to_tensor(data, dtype))
    return off_tape(data._as(dtype) if isinstance(data, Box) else fill_value(data, dtype))


def _natural_dtype(leaf: TensorLike) -> DType:
    if hasattr(leaf, "dtype"):
        return as_dtype(leaf.dtype)
    kind = leaf.kind if type(leaf) is Number else type(leaf)
    if kind is complex:
        return complex_dtype(get_default())
    return BOOL if kind is bool else INT64 if issubclass(kind, int) else get_default()


def _numpy_dtype(data: TensorLike) -> DType | None:
    """That of `np.array(data)`, for data with traced parts. None if it holds a tensor."""
    leaves = flattened(data)
    if any(isinstance(leaf, Box) and not is_stand_in(leaf) for leaf in leaves):
        return None
    return np.result_type(*[leaf.dtype if hasattr(leaf, "dtype") else _python_dtype(leaf) for leaf in leaves])


def _python_dtype(number: TensorLike) -> DType:
    return np.promote_types(dtype, FLOAT64) if dtype_kind(dtype := _natural_dtype(number)) in "fc" else dtype


def dtype_for(data: TensorLike, found: DType, wanted: DTypeLike) -> DType:
    """The dtype of a tensor of data that NumPy takes as `found`. Only NumPy's own floats keep their precision."""
    follows_default = dtype_kind(found) in "fc" and not issubclass(class_of(data), (np.ndarray, np.generic))
    if follows_default and wanted is None and found.kind == "c":
        return complex_dtype(get_default())
    return as_dtype(wanted if wanted is not None or follows_default else found)


@maker(*_OPTIONS, device="place")
def to_tensor(
    data: TensorLike, dtype: DTypeLike = None, place: DeviceLike | None = None, stop_gradient: bool = True
) -> Tensor:
    """A new tensor with a copy of `data`: a number, nested lists, a NumPy array or a tensor.

    An array that is on a GPU already, such as CuPy's, is shared and not copied.
    """
    if is_gpu_array(data):
        shared: Tensor = from_gpu_array(data).to(device=place, dtype=dtype)
        shared.stop_gradient = stop_gradient
        return shared
    if _is_plain(data):
        try:
            array = np.array(data, order="C")
        except ValueError as error:
            raise user_error(ValueError, f"the data is not rectangular: {error}") from None
        if dtype_kind(array.dtype) not in "biufc":
            raise user_error(TypeError, f"a tensor holds numbers, but the data is of type {array.dtype}")
        value = from_array(array.astype(dtype_for(data, array.dtype, dtype), copy=False))
        value = value if place is None and type(value) is Unplaced else placed(value, place)
    else:
        if (found := _numpy_dtype(data)) is not None:
            dtype = dtype_for(data, found, dtype)
        elif dtype is None:
            dtypes = list(map(_natural_dtype, flattened(data)))
            dtype = max(dtypes, key=lambda each: ("buifc".index(dtype_kind(each)), each.itemsize))
            dtype = FLOAT32 if dtype in WIDENED and WIDENED.keys() <= set(dtypes) else dtype
        value = _gathered(data, as_dtype(dtype))
        value = value if place is None else placed(value, place)
    tensor = wrap(value)
    if not stop_gradient:
        tensor.stop_gradient = False
    return tensor


@maker(size="shape")
def full(shape: ShapeLike, fill_value: Operand, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """A tensor of one repeated value."""
    own = _natural_dtype(fill_value) if dtype is None else None
    return _filled(shape, fill_value, own if own is not None and own.kind in "bc" else as_dtype(dtype))


def fill_constant(
    shape: ShapeLike,
    dtype: DTypeLike,
    value: Operand,
    force_cpu: bool = False,
    out: Tensor | None = None,
    place: DeviceLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`full`, in its older spelling."""
    make: Callable[..., Tensor] = full
    filled = make(shape, value, dtype, device="cpu" if force_cpu else place)
    return filled if out is None else replace(out, filled)


def _filled(shape: ShapeLike, number: Operand, dtype: DType) -> Tensor:
    sizes, number = as_shape(shape), float(number) if isinstance(number, str) else number
    if type(number) is int or (type(number) is float and dtype_kind(dtype) == "f"):
        return wrap(ops.full(sizes, number, dtype))
    return wrap(ops.broadcast_to(ops.reshape(off_tape(fill_value(number, dtype)), []), sizes))


@maker(size="shape")
def zeros(shape: ShapeLike, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """A tensor of zeros."""
    return _filled(shape, 0, as_dtype(dtype))


@maker(size="shape")
def ones(shape: ShapeLike, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """A tensor of ones."""
    return _filled(shape, 1, as_dtype(dtype))


@maker(size="shape")
def empty(shape: ShapeLike, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """A tensor to be written into. It starts as zeros."""
    return _filled(shape, 0, as_dtype(dtype))


@maker("out", input="x")
def full_like(x: Tensor, fill_value: Operand, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """A tensor of one repeated value, with the shape and, by default, the dtype of `x`."""
    filled = _filled(wrap(read(x)).shape, fill_value, x.dtype if dtype is None else as_dtype(dtype))
    return wrap(beside(read(filled), read(x)))


@maker("out", input="x")
def zeros_like(x: Tensor, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """Zeros in the shape of `x`."""
    return full_like(x, 0, dtype)


@maker("out", input="x")
def ones_like(x: Tensor, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """Ones in the shape of `x`."""
    return full_like(x, 1, dtype)


@maker("out", input="x")
def empty_like(x: Tensor, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """A tensor to be written into, in the shape of `x`. It starts as zeros."""
    return full_like(x, 0, dtype)


@maker()
def arange(
    start: Real = 0, end: Real | None = None, step: Real = 1, dtype: DTypeLike = None, *, name: str | None = None
) -> Tensor:
    """Evenly spaced values from `start` up to, but without, `end`."""
    given = (0, start, step) if end is None else (start, end, step)
    numbers: list[Any] = [x.item() if isinstance(x, (Box, np.generic)) else x for x in given]
    first, last, stride = numbers
    floating = any(dtype_kind(_natural_dtype(x)) == "f" for x in (first, last, stride))
    nonzero = stride != 0
    ops.require(nonzero.value if type(nonzero) is Number else nonzero, ValueError, "the step cannot be zero")
    counts_up = type(first) is type(stride) is int and (first, stride) == (0, 1) and not floating
    count = last if counts_up else math.ceil((last - first) / stride) if floating else -((first - last) // stride)
    size = as_size(count)
    is_dimension = type(count) is Number and count.is_dimension
    exact = FLOAT64 if floating else INT64
    values = ops.cast(ops.arange(size if is_dimension else ops.larger(size, 0)), exact)
    if not counts_up:
        values = fill_value(first, exact) + values * fill_value(stride, exact)
    return wrap(ops.cast(values, as_dtype(dtype) if dtype is not None or floating else INT64))


@maker("pin_memory", end="stop", steps="num")
def linspace(start: Real, stop: Real, num: Integer, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included."""
    wanted, count = as_dtype(dtype), as_length(num)
    first, last = (ops.reshape(off_tape(fill_value(end, FLOAT64)), []) for end in (start, stop))
    if dtype_kind(wanted) != "f":
        first, last = (ops.cast(ops.cast(end, wanted), FLOAT64) for end in (first, last))
    steps, gaps = ops.arange(count, FLOAT64), ops.cast(ops.as_index(ops.larger(count - 1, 1)), FLOAT64)
    stride = (last - first) / gaps
    # Each half counts from its own end, so that both ends are exact.
    return wrap(ops.cast(ops.where(steps * 2 < gaps, first + steps * stride, last - (gaps - steps) * stride), wanted))


@maker(n="num_rows", m="num_columns")
def eye(
    num_rows: Integer, num_columns: Integer | None = None, dtype: DTypeLike = None, name: str | None = None
) -> Tensor:
    """Ones on the diagonal, zeros elsewhere."""
    rows, columns = as_shape([num_rows, num_rows if num_columns is None else num_columns])
    return wrap(ops.cast(ops.unsqueeze(ops.arange(rows), [1]).equals(ops.arange(columns)), as_dtype(dtype)))


def tolist(x: Tensor) -> Any:
    """The elements, as nested lists of Python numbers."""
    return x.tolist()


def clone(x: Tensor, name: str | None = None) -> Tensor:
    """A copy that gradients pass through."""
    return wrap(ops.identity(read(x)))


def assign(x: TensorLike, output: Tensor | None = None) -> Tensor:
    """A copy of a tensor, array, list or number; in `output` if that is given. Python floats give float64."""
    if isinstance(x, Box) and not is_stand_in(x):
        copy = wrap(ops.identity(x._read()))
    else:
        data = x if isinstance(x, (list, tuple)) or is_array(x) else [x]
        copy = to_tensor(np.array(data)) if _is_plain(data) else to_tensor(data, _numpy_dtype(data))
    return copy if output is None else replace(output, copy)


def in_dynamic_mode() -> bool:
    """False only while a program is built by hand. A converted function takes the same path as it does eagerly."""
    return not is_building_by_hand()
