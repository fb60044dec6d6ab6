"""What a library call returns, taken apart into arrays and put together again as traced values.

Its form comes from an example: what the library returned while the function was traced.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dy2static.ir.dispatch import Value
from dy2static.ir.lib.library import Result
from dy2static.ir.types import UINT8, Array

from ...core.number import DTYPE_OF, Number
from ...core.structures import entries
from ...runtime.evaluation import new
from ...runtime.objects.values import Deferred
from ..box import NDArray, Scalar, perhaps_sharing, with_unknown_strides
from ..dtypes import STORAGE, as_dtype
from ..operands import MatrixResult, unsupported


class Form:
    """Of a result, or of one part. This base is that of None."""

    results: Sequence[Result] = ()

    def arrays(self, found: Any) -> list[Array]:
        return []

    def traced(self, values: Iterator[Value]) -> Any:
        return None


class _Elements(Form):
    def __init__(self, example: Any, is_sized: bool, sharing: Sequence[NDArray]) -> None:
        self.kind, self.sharing = type(example), sharing
        self.dtype = DTYPE_OF.get(self.kind) or as_dtype(example.dtype)
        self.results = [([size if is_sized else None for size in np.shape(example)], STORAGE[self.dtype])]

    def arrays(self, found: Any) -> list[Array]:
        array = np.asarray(found)
        # The width of an integer may depend on its size. Any other change of dtype is an error.
        is_same = array.dtype == self.dtype or (array.dtype.kind in "iu" and self.dtype.kind in "iuf")
        return [array.astype(STORAGE[self.dtype], copy=False) if is_same else array]

    def traced(self, values: Iterator[Value]) -> Number | NDArray | MatrixResult:
        if self.kind in DTYPE_OF:
            return Number(next(values))
        if issubclass(self.kind, np.generic):
            return Scalar._of(next(values), self.dtype)
        box = with_unknown_strides(NDArray._of(next(values), self.dtype))
        for other in self.sharing:
            perhaps_sharing(box, other)
        return MatrixResult(box) if self.kind is np.matrix else box


def _decoded(letters: Array) -> str:
    return bytes(letters).decode()


class _Text(Form):
    results = (([None], UINT8),)

    def arrays(self, found: str) -> list[Array]:
        return [np.frombuffer(found.encode(), UINT8)]

    def traced(self, values: Iterator[Value]) -> Deferred:
        return Deferred(_decoded, [NDArray._of(next(values))])


class _Container(Form):
    def __init__(self, kind: Any, parts: dict[Any, Form]) -> None:
        self.kind, self.parts = kind, parts
        self.results = [result for part in parts.values() for result in part.results]

    def arrays(self, found: Any) -> list[Array]:
        return [array for key, part in self.parts.items() for array in part.arrays(found[key])]

    def traced(self, values: Iterator[Value]) -> Any:
        items = {key: part.traced(values) for key, part in self.parts.items()}
        if issubclass(self.kind, dict):
            dict.update(made := new(self.kind.__new__(self.kind)), items)
            return made
        return new(list(items.values())) if self.kind is list else tuple.__new__(self.kind, items.values())


Sharing = Callable[[Array], Sequence[NDArray]]  # The arguments whose memory an array of the example has.
FORMS: list[Callable[[Any, bool, Sharing], Form | None]] = []  # For the library's own objects.


def form_of(example: Any, is_sized: bool, sharing: Sharing) -> Form:
    if example is None:
        return Form()
    if isinstance(example, str):
        return _Text()
    if type(example) in (*DTYPE_OF, np.ndarray, np.matrix) or isinstance(example, np.generic):
        return _Elements(example, is_sized, sharing(example) if isinstance(example, np.ndarray) else ())
    if isinstance(example, (tuple, list, dict)):
        return _Container(type(example), {key: form_of(each, is_sized, sharing) for key, each in entries(example)})
    if (form := next(filter(None, (make(example, is_sized, sharing) for make in FORMS)), None)) is None:
        raise unsupported(f"A call that returns a `{type(example).__name__}`")
    return form
