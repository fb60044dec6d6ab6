"""Whether what eager mode and a converted function gave are the same, but for rounding."""

from __future__ import annotations

import decimal
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.executor.places import to_host
from dy2static.ir.types import Array, dtype_kind, float_info

from ..core.eager.values import EagerValue
from ..core.structures import entries
from ..runtime.objects.kinds import same_constant
from .records import Outline
from .snapshot import is_array
from .state import Recorded, shown

_RELATIVE = {7: 8e-2, 10: 1e-2, 23: 1e-4, 52: 1e-9}  # By the bits in a float's fraction.
_MOST_IN_DATA = 10  # Differences that are listed of one large container.
_DECIMAL = re.compile(r"([-+]?\d+(?:\.\d*(?:e[-+]?\d+)?|e[-+]?\d+))")


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `rtol` of its size, plus `atol`. None stands for the default."""

    rtol: float | None
    atol: float | None
    fraction_bits: int  # Of the narrowest float that the call reads, which limits the precision of everything.
    scale: float = 1.0  # Of the neighbouring values. Far below it, a value may be nothing but rounding.

    def allowed(self, eager: Array) -> Array:
        rtol = _RELATIVE[min(self.fraction_bits, fraction_bits([eager]))] if self.rtol is None else self.rtol
        atol = rtol * max(largest(eager) / 10, self.scale / 100) if self.atol is None else self.atol
        return atol + rtol * np.abs(_widened(eager))


def elements(value: Recorded) -> Array | None:
    """Of a tensor, an array or a number among `State.values`."""
    if isinstance(value, EagerValue) or is_array(value):
        return np.asarray(to_host(value.array if isinstance(value, EagerValue) else value))
    return np.asarray(value) if isinstance(value, (np.generic, float, complex)) else None


def fraction_bits(values: Iterable[Any]) -> int:
    dtypes = (value.dtype for value in values if isinstance(value, (EagerValue, np.generic)) or is_array(value))
    return min([52, *(float_info(dtype).nmant for dtype in dtypes if dtype_kind(dtype) in "fc")])


def largest(array: Array) -> float:
    return float(np.abs(_widened(array[np.isfinite(array)])).max(initial=0))


def _widened(array: Array) -> Array:
    return array.astype(np.promote_types(array.dtype, np.float64))


def mismatches(name: str, eager: Any, converted: Any, tolerance: Tolerance) -> Iterator[tuple[str, str, Any, Any]]:
    """Where two of `State.values` differ: the name, words that follow it, and what each has there."""
    if eager is converted:
        return
    kind = type(eager)
    if kind is not type(converted) or kind not in (list, tuple, dict):
        if text := _mismatch(eager, converted, tolerance):
            yield name, text, eager, converted
        elif kind is Outline:
            yield from itertools.islice(mismatches(name, eager.data, converted.data, tolerance), _MOST_IN_DATA)
    elif len(eager) != len(converted) or (kind is dict and list(eager) != list(converted)):
        yield name, "has other items when converted", eager, converted
    else:
        for (key, a), (_, b) in zip(entries(eager), entries(converted), strict=True):
            if a is not b:
                yield from mismatches(f"{name}[{key!r}]", a, b, tolerance)


def _mismatch(eager: Recorded, converted: Recorded, tolerance: Tolerance) -> str | None:
    a, b = elements(eager), elements(converted)
    if a is not None and b is not None:
        kinds = [EagerValue if isinstance(each, EagerValue) else type(each) for each in (eager, converted)]
        texts = [getattr(each, "text", None) for each in (eager, converted)]
        if kinds[0] is not kinds[1] or (a.shape, a.dtype, texts[0]) != (b.shape, b.dtype, texts[1]):
            return _both_shown(eager, converted)
        return _element_mismatch(a, b, tolerance)
    if isinstance(eager, Outline) and isinstance(converted, Outline) and eager.text == converted.text:
        if isinstance(eager.detail, list) and isinstance(converted.detail, list) and eager.detail != converted.detail:
            return f"has these attributes in only one mode: {', '.join(sorted({*eager.detail} ^ {*converted.detail}))}"
        return None if eager.detail == converted.detail else "is left in another state when converted"
    return None if same_constant(eager, converted) else _both_shown(eager, converted)


def _both_shown(eager: Recorded, converted: Recorded) -> str:
    return f"is {shown(eager)} in eager mode, but {shown(converted)} when converted"


def _element_mismatch(eager: Array, converted: Array, tolerance: Tolerance) -> str | None:
    if eager.tobytes() == converted.tobytes() or eager.dtype.hasobject:
        return None
    wrong, gaps = np.asarray(eager != converted), None
    if dtype_kind(eager.dtype) in "fc":
        with np.errstate(all="ignore"):
            gaps = np.abs(_widened(eager) - _widened(converted))
            is_close = np.isfinite(gaps) & (gaps <= tolerance.allowed(eager))
        wrong = np.asarray(wrong & ~is_close & ~(np.isnan(eager) & np.isnan(converted)))
    if not wrong.any():
        return None
    index = tuple(int(each) for each in np.unravel_index(wrong.argmax(), wrong.shape))
    values = f"is {eager[index]} in eager mode, but {converted[index]} when converted"
    if not eager.ndim:
        return values
    worst = "" if gaps is None else f", by up to {gaps[wrong].max():.3g}"
    return f"differs in {wrong.sum()} of {wrong.size} elements{worst}: the one at {list(index)} {values}"


def text_mismatch(eager: str, converted: str, tolerance: Tolerance) -> str | None:
    """Floats in the text may differ as other floats may, or in their last digit. So may the spaces that align them."""
    for number, (a, b) in enumerate(itertools.zip_longest(eager.splitlines(), converted.splitlines()), 1):
        if a is None or b is None or not _reads_alike(a, b, tolerance):
            first, second = ("nothing" if each is None else repr(each) for each in (a, b))
            return f"differs in line {number}, which is {first} in eager mode, but {second} when converted"
    return None


def _reads_alike(a: str, b: str, tolerance: Tolerance) -> bool:
    first, second = _DECIMAL.split(a), _DECIMAL.split(b)
    if [text.split() for text in first[::2]] != [text.split() for text in second[::2]]:
        return False
    for x, y in zip(first[1::2], second[1::2], strict=True):
        if x != y:
            last_digit = min(float(f"1.5e{decimal.Decimal(each).as_tuple().exponent}") for each in (x, y))
            is_rounded = not x.endswith((".", ".0")) or not y.endswith((".", ".0"))  # 1.0 and 1.1 may both be exact.
            if not abs(float(x) - float(y)) <= tolerance.allowed(np.array(float(x))) + last_digit * is_rounded:
                return False
    return True
