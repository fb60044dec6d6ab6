"""Reading the arguments that the functions share: options, data formats, windows and padding."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Sequence
from typing import Any, SupportsIndex, TypeVar

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.prim.padding import Margin
from dy2static.ir.types import FLOAT32, dtype_kind

from ...tensor.arguments import as_list
from ...tensor.box import Tensor, read, wrap
from ...tensor.typing import Operand, Real
from .typing import Padding

T = TypeVar("T")

_FORMATS = {3: ("NCL", "NLC", "NCW", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


def floating(x: Tensor, name: str = "x") -> Value:
    value = read(x, name)
    if dtype_kind(value.dtype) != "f":
        raise user_error(TypeError, f"`{name}` must be a floating-point tensor, but got {value.dtype}")
    return value


def choice(given: T, name: str, options: Collection[T]) -> T:
    if given not in options:
        raise user_error(ValueError, f"`{name}` must be one of {', '.join(map(str, options))}, but got {given!r}")
    return given


def unsupported(what: str) -> Exception:
    return user_error(NotImplementedError, f"{what} is not supported")


def require_sizes(found: Sequence[Size], expected: Sequence[Size], message: str) -> None:
    """Raise `ValueError` unless the sizes are equal in pairs. `message` has a `{}` for each of a pair."""
    for both in zip(found, expected, strict=True):
        ops.require(ops.same_size(*both), ValueError, message, *both)


def written_to(result: Tensor, out: Tensor | None) -> Tensor:
    """`result`, written into `out` if there is one."""
    if out is None:
        return result
    if (out.ndim, out.dtype) != (result.ndim, result.dtype):
        raise user_error(ValueError, f"`out` must be {result.dtype} of rank {result.ndim}, like the result")
    require_sizes(read(out).sizes, read(result).sizes, "`out` has size {} where the result has {}")
    out[...] = result
    return out


def channel_axis(data_format: str, rank: int) -> int:
    """For functions that treat all other axes alike, and so take the format of any rank."""
    choice(data_format, "data_format", ["NC", *(name for names in _FORMATS.values() for name in names)])
    return 1 if data_format[1] == "C" else rank - 1


def per_channel(vector: Tensor, name: str, x: Value, axis: int) -> Value:
    """One number for each channel of `x`, shaped to broadcast against it."""
    value, channels = read(vector, name), x.size(axis)
    require_sizes([ops.size_product(value.sizes)], [channels], f"`{name}` has {{}} elements for {{}} channels")
    return ops.reshape(value, [channels, *[1] * (x.rank - axis - 1)])


def widened(value: Value) -> Value:
    """float16 holds neither a sum of squares nor the small numbers that guard a division."""
    return ops.cast(value, FLOAT32) if value.dtype.itemsize < 4 else value


class Layout:
    """Where the channels of a batch are. The functions compute with them second, as in [N, C, H, W]."""

    def __init__(self, data_format: str | None, rank: int) -> None:
        if rank not in _FORMATS:
            raise user_error(ValueError, f"expected a tensor of 3, 4 or 5 dimensions, but got {rank}")
        self.rank = rank
        self.name = _FORMATS[rank][0] if data_format is None else data_format.upper()
        self.channels_last = choice(self.name, "data_format", _FORMATS[rank]).endswith("C")

    def read(self, x: Tensor) -> Value:
        value = floating(x)
        if value.rank != self.rank:
            raise user_error(ValueError, f"expected a tensor of format {self.name}, but got shape {list(value.shape)}")
        return ops.move_axis(value, self.rank - 1, 1) if self.channels_last else value

    def wrap(self, value: Value) -> Tensor:
        return wrap(ops.move_axis(value, 1, self.rank - 1) if self.channels_last else value)


def per_axis(given: Any, count: int, name: str, least: int = 1) -> tuple[int, ...]:
    """One integer for each of `count` axes, from one for all or one for each."""
    entries = list(given) if isinstance(given, (list, tuple)) else [given]
    if len(entries) not in (1, count) or not all(_is_at_least(entry, least) for entry in entries):
        raise user_error(ValueError, f"`{name}` must be 1 or {count} integers of at least {least}, but got {given!r}")
    return tuple(map(int, entries * (count // len(entries))))


def for_each_axis(given: Operand | Sequence[Real | None] | None, count: int, name: str) -> list[Any]:
    """Like `per_axis`, for entries that may be traced or not be integers."""
    entries = as_list(given)
    if len(entries) not in (1, count):
        raise user_error(ValueError, f"`{name}` needs 1 or {count} entries, but has {len(entries)}")
    return entries * (count // len(entries))


def clamped(index: Value, extent: Size) -> Value:
    return ops.minimum(ops.maximum(index, index.like(0)), ops.as_index(extent - 1))


def _is_at_least(entry: SupportsIndex, least: int) -> bool:
    if hasattr(type(entry), "__index__") and not isinstance(entry, numbers.Integral):
        entry = entry.__index__()  # A traced size raises here, and says why.
    return isinstance(entry, numbers.Integral) and int(entry) >= least


def is_same(padding: Padding) -> bool:
    return isinstance(padding, str) and padding.upper() == "SAME"


def margins_of(
    padding: Padding, layout: Layout, extents: Sequence[Size], window: Sequence[int], stride: Sequence[int]
) -> list[Margin]:
    """What goes before and after each spatial axis, from any of the ways to write padding."""
    count = len(extents)
    if is_same(padding):
        totals = [
            k - 1 if s == 1 else ops.larger((n - 1) // s * s + k - n, 0)
            for n, k, s in zip(extents, window, stride, strict=True)
        ]
        return [(total // 2, total - total // 2) for total in totals]
    if isinstance(padding, str):
        choice(padding.upper(), "padding", ("SAME", "VALID"))
        return [(0, 0)] * count
    entries: list[Any] = list(padding) if isinstance(padding, (list, tuple)) else [padding]
    if len(entries) == count + 2 and all(isinstance(entry, (list, tuple)) for entry in entries):
        others = [*entries.pop(-1 if layout.channels_last else 1), *entries.pop(0)]
        if any(others):
            raise user_error(ValueError, f"the batch and the channels cannot be padded, but got {padding!r}")
        entries = [width for pair in entries for width in pair]
    if len(entries) == 2 * count:
        widths = per_axis(entries, 2 * count, "padding", 0)
        return list(zip(widths[::2], widths[1::2], strict=True))
    return [(width, width) for width in per_axis(padding, count, "padding", 0)]


def as_image(value: Value) -> Value:
    """Sequences [N, C, L] as images of one row, so that one op serves both."""
    return value if value.rank == 4 else ops.unsqueeze(value, [2])


def from_image(value: Value, layout: Layout) -> Tensor:
    return layout.wrap(value if layout.rank == 4 else ops.squeeze(value, [2]))


def with_rows(entries: Sequence[T], neutral: T) -> tuple[T, T]:
    """The settings of a sequence's axis, or an image's two, as those of an image."""
    *_, rows, columns = neutral, *entries
    return rows, columns
