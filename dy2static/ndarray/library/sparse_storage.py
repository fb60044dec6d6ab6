"""Sparse matrices in a trace. Each is an object of SciPy's own class, whose arrays are traced."""

from __future__ import annotations

import abc
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np

from dy2static.ir import dims, ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.lib.library import library_call
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.types import BOOL, FLOAT64, INT64, Array, DType

from ...core.indexing import as_size
from ...core.number import LIMITS, Int, python_size
from ...runtime.evaluation import new, usable
from ...runtime.python import accesses
from ...runtime.trace import current
from ..box import NDArray
from ..operands import array_of, unsupported
from ..state import arrays
from .arguments import PACKERS, Filler, Packed
from .results import FORMS, Form, Sharing, form_of

M = TypeVar("M", bound="SparseMatrix")

_COMPRESSED = ("data", "indices", "indptr")
_ARRAYS = {
    "csr": _COMPRESSED,
    "csc": _COMPRESSED,
    "bsr": _COMPRESSED,
    "coo": ("data", "row", "col"),
    "dia": ("data", "offsets"),
}
_SHOWING_ZEROS = ("data", "indices", "indptr", "coords", "row", "col", "nnz", "size", "getnnz")


class SparseMatrix(abc.ABC):
    """For `isinstance` and for annotations, without importing SciPy."""

    _format: ClassVar[str]
    format: str
    data: np.ndarray  # Of a real one. In a trace, `stored` reads it.
    has_canonical_format: bool
    ndim: int
    shape: tuple[int, ...]

    if TYPE_CHECKING:

        @property
        def T(self) -> SparseMatrix: ...
        def conj(self) -> SparseMatrix: ...
        def copy(self) -> Self: ...
        def sum_duplicates(self) -> None: ...

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        return kind.__module__.startswith("scipy.sparse.") and hasattr(kind, "nnz")


def _format(matrix: SparseMatrix) -> str:
    return str(type(matrix)._format)


def _assembled(kind: type[SparseMatrix], parts: Sequence[np.ndarray | NDArray], shape: tuple[Int, ...]) -> SparseMatrix:
    """Without the checks of its constructor, which take longer than a small product."""
    matrix = kind.__new__(kind)
    names = ("data", "coords") if kind._format == "coo" else _ARRAYS[kind._format]
    stored = (parts[0], tuple(parts[1:])) if kind._format == "coo" else parts
    vars(matrix).update(zip(names, stored, strict=True), _shape=shape, maxprint=50)
    if kind._format == "coo":
        matrix.has_canonical_format = False
    return matrix


def stored(matrix: SparseMatrix, name: str) -> Any:
    return accesses.plain_attribute(usable(matrix), name)


class Sparse(Packed):
    """What a matrix holds now. A function that `may_write` to it, as by sorting its indices, is given a copy."""

    def __init__(self, matrix: SparseMatrix, data: Value | None = None, may_write: bool = True) -> None:
        self.source, self.kind, self.may_write = matrix, type(matrix), may_write
        shape = stored(matrix, "_shape")
        if _format(matrix) not in _ARRAYS or len(shape) != 2:
            raise unsupported(f"A `{self.kind.__name__}`" if len(shape) == 2 else "A sparse array that is no matrix")
        is_coo = _format(matrix) == "coo"
        parts = (
            [stored(matrix, "data"), *stored(matrix, "coords")]
            if is_coo
            else [stored(matrix, name) for name in _ARRAYS[_format(matrix)]]
        )
        self.boxes = [array_of(each) for each in parts]
        self.sizes: list[Size] = [as_size(each) for each in shape]
        self.shape = tuple(size if isinstance(size, int) else dims.ANY for size in self.sizes)
        self.data = self.boxes[0]._read() if data is None else data
        self.dtype: DType = self.boxes[0].dtype if data is None else data.dtype
        self.operands = [self.data, *(box._read() for box in self.boxes[1:]), *map(ops.as_index, self.sizes)]

    def with_data(self, data: Value) -> Sparse:
        """The same pattern."""
        twin = object.__new__(Sparse)
        vars(twin).update(vars(self), data=data, dtype=data.dtype, operands=[data, *self.operands[1:]], source=None)
        return twin

    def with_operands(self, operands: Sequence[Value]) -> Sparse:
        """As a VJP has them."""
        twin = self.with_data(operands[0])
        twin.operands = list(operands)
        twin.sizes = [
            size if isinstance(size, int) else own for size, own in zip(self.sizes, operands[-2:], strict=True)
        ]
        return twin

    def pattern(self) -> Sparse:
        return self.with_data(ops.full(self.data.sizes, 1, FLOAT64))

    def real(self, given: Sequence[Array]) -> SparseMatrix:
        data, *indices, rows, columns = given
        parts = [
            data.astype(self.dtype, copy=self.may_write),
            *(each.copy() if self.may_write else each for each in indices),
        ]
        return _assembled(self.kind, parts, (int(rows), int(columns)))

    def example(self, size: int, filler: Filler) -> SparseMatrix:
        model = arrays().sparse_examples.get(id(self.source), (None, None))[1]
        if (
            model is None
            and self.source is not None
            and not any(isinstance(each, NDArray) for each in vars(self.source).values())
        ):
            model = (
                self.source if type(vars(self.source)["data"]) is np.ndarray and dims.is_static(self.shape) else None
            )
        if model is None or not dims.is_static(self.shape):
            shape = [dim if isinstance(dim, int) else size for dim in self.shape]
            model = sys.modules["scipy.sparse"].eye(*shape, format="csr")
            blocks = self.data.shape[1:] if self.kind._format == "bsr" and dims.is_static(self.data.shape[1:]) else None
            model = model.tobsr(blocks) if blocks else model.asformat(self.kind._format)
        parts = [getattr(model, name) for name in _ARRAYS[self.kind._format]]
        typed = [
            each.astype(dtype)
            for each, dtype in zip(parts, [self.dtype, *(box.dtype for box in self.boxes[1:])], strict=True)
        ]
        return _assembled(self.kind, typed, model.shape)

    def boxes_in(self, example: SparseMatrix) -> list[tuple[NDArray, Array]]:
        parts = [getattr(example, name) for name in _ARRAYS[self.kind._format]]
        return list(zip(self.boxes, parts, strict=True)) if self.source is not None else []


class _SparseForm(Form):
    def __init__(self, example: SparseMatrix, is_sized: bool, sharing: Sharing) -> None:
        self.example, self.kind, self.is_sized = example, type(example), is_sized
        if _format(example) not in _ARRAYS or example.ndim != 2:
            raise unsupported(
                f"Making a `{self.kind.__name__}`" if example.ndim == 2 else "A sparse array that is no matrix"
            )
        self.parts = {name: form_of(getattr(example, name), False, sharing) for name in _ARRAYS[_format(example)]}
        self.results = [*(part.results[0] for part in self.parts.values()), *[([], INT64)] * 2 * (not is_sized)]

    def arrays(self, found: SparseMatrix) -> list[Array]:
        if type(found) is not self.kind:
            raise TypeError(
                f"SciPy has made a `{type(found).__name__}`, where it made a `{self.kind.__name__}` of an example"
            )
        parts = [part.arrays(getattr(found, name))[0] for name, part in self.parts.items()]
        return [*parts, *([] if self.is_sized else map(np.int64, found.shape))]

    def traced(self, values: Iterator[Value]) -> SparseMatrix:
        parts = [part.traced(values) for part in self.parts.values()]
        sizes = self.example.shape if self.is_sized else [python_size(with_symbol(next(values))) for _ in range(2)]
        matrix = new(_assembled(self.kind, parts, tuple(sizes)))
        arrays().sparse_examples[id(matrix)] = matrix, self.example
        return matrix


def _require_tidy(matrix: SparseMatrix) -> None:
    own = Sparse(matrix)

    def is_tidy(*given: Array) -> Array:
        before, after = own.real(given), own.real(given)
        after.sum_duplicates()
        return np.bool_(all(np.array_equal(getattr(before, name), getattr(after, name)) for name in names))

    if (names := _ARRAYS[_format(matrix)][1:]) != ("offsets",):
        ops.require(
            library_call("scipy.sparse", is_tidy, own.operands, [((), BOOL)])[0], ValueError, LIMITS.sparse_order
        )


def tidied(matrix: M) -> M:
    """For a function that may sort its operand's indices and add up its duplicates, as ours does only to a copy."""
    if current().may_be_outside(matrix) and not any(each.requires_grad for each in current().root.params):
        _require_tidy(matrix)
    arrays().tidied[id(matrix)] = matrix
    return matrix


def check_attribute(matrix: SparseMatrix, name: str) -> None:
    """Under a gradient, a sum or a product keeps the zeros that SciPy drops. Nothing may then see them."""
    if name in _SHOWING_ZEROS and id(matrix) in arrays().tidied:
        _require_tidy(matrix)
    if (
        name in _SHOWING_ZEROS
        and arrays().keeps_sparse_zeros
        and not current().is_outside(matrix)
        and _format(matrix) != "dia"
    ):
        has_none = ops.reduce_min.over(array_of(stored(matrix, "data"))._read().differs(0))
        ops.require(has_none, ValueError, LIMITS.sparse_zeros)


PACKERS.append(lambda given: Sparse(given) if isinstance(given, SparseMatrix) else None)
FORMS.append(lambda example, *rest: _SparseForm(example, *rest) if isinstance(example, SparseMatrix) else None)
