"""Reading again, while the program runs, the numbers that Python may have changed meanwhile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir.errors import ConversionError
from dy2static.ir.types import BOOL, FLOAT64, INDEX, INT64, Array, TensorType

from ...core.number import Number, number_dtype
from ..objects.journal import Location
from ..objects.values import Choice
from ..trace import Trace, current
from . import effects


def is_number(value: object) -> bool:
    alternatives = value.alternatives if isinstance(value, Choice) else [value]
    return all((dtype := number_dtype(each)) is not None and dtype.kind != "c" for each in alternatives)


def read_again(trace: Trace, locations: Sequence[Location]) -> None:
    """They have been flushed."""
    for location in locations:
        trace.observe(location)
        if is_number(location.visible()):
            _read_again(trace, location)


def _read_again(trace: Trace, location: Location) -> None:
    index, kind, key = trace.expose(location.owner), type(location), location.key

    def read(_: None) -> object:
        call = effects.running.get()
        value = call.stored[index, key] = kind(call.objects[index], key).visible()
        return value

    with trace.unchecked():
        trace.write(location, number_from(read, None, location.visible(), location.label))
    trace.flushed.add(location)


def number_from(read: Callable[[Any], object], given: object, example: object, label: str) -> Number | Choice:
    """`read(given)`, when the program gets here. A bool stays one; an int and a float may take each other's place."""
    dtypes, at = [BOOL] if number_dtype(example) == BOOL else [INT64, FLOAT64], current().here()

    def numbers(made: object) -> list[Array]:
        value: Any = read(made)
        dtype = number_dtype(value)
        if dtype is None or dtype not in dtypes or (type(value) is int and abs(value) >= 2**63):
            raise ConversionError(
                f"{label} has become `{type(value).__name__}` while the program ran, which it cannot follow.",
                fix="Keep it a bool, or a Python number.",
                at=at,
            )
        return [np.int64(dtype == FLOAT64), *(np.array(value if dtype == each else 0, each) for each in dtypes)]

    tag, *found = effects.on_host(numbers, given, [INDEX, *(TensorType((), each) for each in dtypes)], can_repeat=True)
    return Choice(tag, list(map(Number, found)), label) if len(found) > 1 else Number(found[0])
