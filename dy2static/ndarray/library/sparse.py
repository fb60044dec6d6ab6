"""The functions and methods of `scipy.sparse`, for CSR, CSC, COO, DIA and BSR.

SciPy makes every result. Under a gradient it makes the *pattern*, from matrices of ones, and the values are put there
by a formula: for SciPy drops a zero, but a zero has a gradient.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeGuard, TypeVar

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.arranging import flat
from dy2static.ir.types import FLOAT64, INT64

from ...core.number import Number
from ...core.structures import flattened, map_items
from ...runtime.objects.values import Poison
from ...runtime.python import accesses
from ...runtime.trace import current
from ..box import NDArray, made, perhaps_sharing, with_unknown_strides
from ..operands import MatrixResult, array_of, known_value, unsupported
from ..registry import FUNCTIONS, F, implements, real_function, routine
from ..state import arrays
from ..typing import ArrayLike, DTypeLike, Integer, ShapeLike
from .arguments import Arguments
from .calling import bound_arguments, boxed, called, only_for_derivatives, value, with_derivatives, without_gradient
from .matrix_functions import Tags
from .sparse_algebra import Entries, applied, entries, gathered, multiplied, places, product_at, sampled
from .sparse_storage import Sparse, SparseMatrix, stored, tidied

T = TypeVar("T")
MatrixLike: TypeAlias = SparseMatrix | ArrayLike
Matrix: TypeAlias = SparseMatrix | NDArray | MatrixResult  # What SciPy's arithmetic gives.

_ERRORS = (IndexError, ValueError)
_NUMBERS = (int, float, complex, np.generic, Number)
# Each takes the matrix first.
METHODS: dict[str, Callable[..., Any]] = {}


def _method(*names: str) -> Callable[[F], F]:
    """The function is told the name of the method, before its arguments."""

    def register(function: F) -> F:
        METHODS.update({name: functools.partial(function, name) for name in names})
        return function

    return register


def _calling(name: str) -> Callable[..., Any]:
    def method(matrix: SparseMatrix, /, *args: Any, **kwargs: Any) -> Any:
        member = getattr(matrix, name)
        return member(*args, **kwargs) if callable(member) else member

    return method


def _call(name: str, function: Callable[..., Any], *args: Any, is_sized: bool | None = None, **kwargs: Any) -> Any:
    for matrix in (each for each in args if isinstance(each, SparseMatrix) and name in _TIDYING):
        tidied(matrix)
    return called(f"scipy.sparse.{name}", function, Arguments(args, kwargs), is_sized=is_sized, raises=_ERRORS)


def _is_tracked(*given: Any) -> bool:
    return Arguments(given).is_tracked


def _is_scalar(given: Any) -> TypeGuard[ArrayLike]:
    return isinstance(given, _NUMBERS) or (isinstance(given, (NDArray, np.ndarray)) and not given.ndim)


def _with_data(pattern: SparseMatrix, data: Value, like: SparseMatrix) -> SparseMatrix:
    """`pattern` is new. It gets these values, in the dtype of SciPy's own result."""
    dtype = Sparse(like).dtype
    own = vars(pattern)["data"] = NDArray._of(ops.cast(data if dtype.kind == "c" else ops.real(data), dtype))
    for source in current().aliases.candidates.get(id(Sparse(like).boxes[0]), ()):
        perhaps_sharing(own, source)
    arrays().keeps_sparse_zeros = True
    return pattern


def _patterns(given: Any) -> Any:
    """With ones in place of the values, of dense arrays too."""
    if isinstance(given, (list, tuple)) and any(isinstance(each, SparseMatrix) for each in flattened(given)):
        return map_items(_patterns, given)
    if isinstance(given, SparseMatrix):
        return Sparse(given).pattern()
    return given if given is None or _is_scalar(given) else made(ops.full(array_of(given)._sizes, 1, FLOAT64))


def _entries(given: MatrixLike) -> Entries:
    if isinstance(given, SparseMatrix):
        return entries(Sparse(given))
    matrix = value(given)
    matrix = ops.unsqueeze(matrix, range(2 - matrix.rank))
    positions = ops.arange(ops.size_product(matrix.sizes))
    return Entries(positions // matrix.size(1), positions % matrix.size(1), ops.reshape(matrix, positions.sizes))


def _joined(*parts: Entries) -> Entries:
    dtype = np.result_type(*(part.values.dtype for part in parts))
    rows = ops.concat([part.rows for part in parts], 0)
    others = [part.columns for part in parts], [ops.cast(part.values, dtype) for part in parts]
    return Entries(rows, *(ops.reshape(ops.concat(each, 0), rows.sizes) for each in others))


def _as_dense(given: Entries, matrix: Sparse) -> Value:
    empty = ops.full([ops.size_product(matrix.sizes)], 0, given.values.dtype)
    total = ops.put(empty, given.rows * matrix.sizes[1] + given.columns, given.values, axis=0, accumulate=True)
    return ops.reshape(total, matrix.sizes)


def _from_entries(found: T, pattern: Callable[[], SparseMatrix], listed: Callable[[], Entries]) -> T | SparseMatrix:
    """`found`, or the same matrix with room for its zeros, as a function of the entries."""
    if not isinstance(found, SparseMatrix) or Sparse(found).dtype.kind not in "fc":
        return found
    with only_for_derivatives():
        wider = pattern()
        return _with_data(wider, gathered(Sparse(wider), listed()), found)


# Making and converting


def _construct(
    name: str, arg1: Any, shape: ShapeLike | None = None, dtype: DTypeLike = None, copy: bool = False, **options: Any
) -> SparseMatrix:
    kind = functools.partial(
        real_function(f"scipy.sparse.{name}"), **{key: known_value(each) for key, each in options.items()}
    )
    is_parts = isinstance(arg1, tuple) and not _is_scalar(arg1[0])
    # Without a shape, the largest indices decide it.
    is_sized = Arguments([arg1[1:] if shape is None else shape]).is_constant if is_parts else None
    found: SparseMatrix = _call(name, kind, arg1, shape, dtype, copy, is_sized=is_sized)
    if not _is_tracked(arg1):
        return found
    if not is_parts:
        return _from_entries(found, lambda: _call(name, kind, _patterns(arg1), shape), lambda: _entries(arg1))
    if len(arg1) == 3 or name.startswith(("coo", "dia")):
        return with_derivatives(
            found, value(arg1[0]) if len(arg1) == 2 else _leading(value(arg1[0]), Sparse(found).data)
        )
    with only_for_derivatives():
        rows, columns = (ops.cast(array_of(each)._read(), INT64) for each in arg1[1])
        data = gathered(
            Sparse(found), Entries(rows, ops.reshape(columns, rows.sizes), ops.reshape(value(arg1[0]), rows.sizes))
        )
    return with_derivatives(found, data)


def _leading(given: Value, data: Value) -> Value:
    """SciPy drops what lies beyond the last pointer."""
    return ops.narrow(given, 0, 0, data.size(0))


for _name in [f"{each}_{family}" for each in ("csr", "csc", "coo", "dia", "bsr") for family in ("matrix", "array")]:
    routine(f"scipy.sparse.{_name}")(functools.partial(_construct, _name))


@_method("tocsr", "tocsc", "tocoo", "todia", "tobsr", "asformat", "copy", "astype", "transpose", "T", "sorted_indices")
def _converted(name: str, matrix: SparseMatrix, /, *args: Any, **kwargs: Any) -> SparseMatrix:
    found: SparseMatrix = _call(name, _calling(name), matrix, *args, **kwargs)
    if found is matrix or not _is_tracked(matrix):
        return found

    def pattern() -> Any:
        own = Sparse(matrix).pattern()
        return (
            _call("copy", _calling("copy"), own)
            if name == "astype"
            else _call(name, _calling(name), own, *args, **kwargs)
        )

    is_turned = name in ("transpose", "T")
    return _from_entries(found, pattern, lambda: _entries(matrix).transposed() if is_turned else _entries(matrix))


def _moving(
    name: str,
    function: Callable[..., Any],
    args: list[Any],
    kwargs: dict[str, Any],
    is_source: Callable[[int | str], bool],
) -> Any:
    """A function each of whose values is one of its arguments'. It is called again on their numbers."""
    found = _call(name, function, *args, **kwargs)
    if not _is_tracked(args, kwargs):
        return found
    tags = Tags()

    def tagged(position: int | str, given: Any) -> Any:
        if not is_source(position) or given is None:
            return given
        if isinstance(given, SparseMatrix):
            own = Sparse(given)
            return own.with_data(_first_only(own, tags.of(gathered(own, entries(own)))))
        is_array = not isinstance(given, (list, tuple))
        return boxed(tags.of(value(given))) if is_array else map_items(functools.partial(tagged, position), given)

    with only_for_derivatives():
        options = {key: tagged(key, each) for key, each in kwargs.items() if key != "dtype"}
        moved = _call(name, function, *map(tagged, range(len(args)), args), **options)
        if isinstance(found, SparseMatrix):
            return _with_data(moved, tags.elements(Sparse(moved).data), found)
        return with_derivatives(
            found, tags.elements(array_of(moved.A if isinstance(moved, MatrixResult) else moved)._read())
        )


def _first_only(matrix: Sparse, tags: Value) -> Value:
    """Where several values are stored for one place, the first stands for their sum, so that no tags are added up."""
    rows, columns, _ = places(matrix)
    counts = gathered(matrix, Entries(rows, columns, ops.full(rows.sizes, 1, FLOAT64)))
    return ops.where(counts > 0, tags, 0)


def _register_moving(name: str) -> None:
    def function(*args: Any, **kwargs: Any) -> Any:
        bound = bound_arguments(f"scipy.sparse.{name}", args, kwargs)
        first, *_ = given = list(bound.arguments)
        named = {key: bound.arguments[key] for key in given[1:]}
        return _moving(
            name, real_function(f"scipy.sparse.{name}"), [bound.arguments[first]], named, lambda key: key == 0
        )

    routine(f"scipy.sparse.{name}")(function)


for _name in "diags diags_array spdiags bmat block_array block_diag hstack vstack tril triu".split():  # noqa: SIM905
    _register_moving(_name)
for _name in ("eye", "eye_array", "identity"):
    routine(f"scipy.sparse.{_name}")(
        functools.partial(
            lambda name, *args, **kwargs: _call(name, real_function(f"scipy.sparse.{name}"), *args, **kwargs), _name
        )
    )
implements("scipy.sparse.issparse")(lambda x: isinstance(x, SparseMatrix))


@_method("__getitem__", "diagonal", "getrow", "getcol", "reshape")
def _part(name: str, matrix: SparseMatrix, /, *args: Any, **kwargs: Any) -> Any:
    return _moving(name, _calling(name), [matrix, *args], kwargs, lambda position: position == 0)


@_method("__setitem__", "setdiag", "sum_duplicates", "sort_indices", "eliminate_zeros")
def _changed(name: str, matrix: SparseMatrix, /, *args: Any, **kwargs: Any) -> None:
    """The matrix gets new arrays. So it must be the function's own, and must not share the old ones."""
    old = Sparse(matrix).boxes
    if current().may_be_outside(matrix) or any(
        current().may_be_outside(each) for box in old for each in current().aliases.origins(box).values()
    ):
        raise unsupported("Changing the entries of a sparse matrix from outside, or of one that shares its arrays,")

    def changed(own: SparseMatrix, /, *given: Any, **named: Any) -> SparseMatrix:
        getattr(own, name)(*given, **named)
        return own.copy()

    sources = (0, "values", 2 if name == "__setitem__" else 1)
    found = _moving(name, changed, [matrix, *args], kwargs, sources.__contains__)
    for box in old:
        current().aliases.note_write(box)
        current().aliases.poison(
            box, Poison(unsupported("An array of a sparse matrix whose entries have changed since"))
        )
    for key, part in vars(found).items():
        accesses.store_attribute(matrix, key, part)
    arrays().sparse_examples[id(matrix)] = matrix, arrays().sparse_examples[id(found)][1]


@_method("toarray", "todense")
def _dense(name: str, matrix: SparseMatrix, /, order: str | None = None) -> NDArray | MatrixResult:
    found: NDArray | MatrixResult = _call(name, _calling(name), matrix, order)
    return with_derivatives(found, _as_dense(_entries(matrix), Sparse(matrix))) if _is_tracked(matrix) else found


# Arithmetic


def _elementwise(
    name: str, matrix: SparseMatrix, formula: Callable[[NDArray], NDArray], *args: ArrayLike
) -> SparseMatrix:
    """A function of each element that keeps zeros, and with them the pattern."""
    found: SparseMatrix = _call(name, _calling(name), matrix, *args)
    if found is matrix or not _is_tracked(matrix, *args):
        return found
    with only_for_derivatives():
        data = formula(made(gathered(Sparse(found), _entries(matrix))))
    return with_derivatives(found, data)


_UNARY = {
    "__neg__": "negative",
    "__abs__": "absolute",
    "conj": "conjugate",
    "conjugate": "conjugate",
    "real": "real",
    "imag": "imag",
}
_UNARY |= {name: name for name in "arcsin arcsinh arctan arctanh expm1 log1p sin sinh sqrt tan tanh".split()}  # noqa: SIM905
_COMPARISONS = ("__lt__", "__gt__", "__le__", "__ge__", "__ne__", "__eq__")
_TIDYING = {*_UNARY, *_COMPARISONS, "power", "sum", "mean", "max", "min", "count_nonzero", "todia"}
_TIDYING -= {"__neg__", "conj", "conjugate", "real", "imag"}
_method(*_UNARY)(lambda name, matrix: _elementwise(name, matrix, FUNCTIONS[_UNARY[name]]))
_method("power")(lambda name, matrix, n: _elementwise(name, matrix, lambda data: data**n, n))


@_method("__truediv__")
def _divided(name: str, matrix: SparseMatrix, other: MatrixLike) -> Any:
    if _is_scalar(other):
        return _elementwise(name, matrix, lambda data: data / other, other)
    return without_gradient(
        _call(name, _calling(name), matrix, other), [matrix, other], "a sparse matrix over an array"
    )


@_method("__imul__", "__itruediv__", "__iadd__", "__isub__")
def _in_place(name: str, matrix: SparseMatrix, other: MatrixLike) -> Any:
    if name in ("__iadd__", "__isub__") or not _is_scalar(other):
        return NotImplemented
    data = stored(matrix, "data")
    if not isinstance(data, NDArray):
        accesses.store_attribute(matrix, "data", data := array_of(data))
    getattr(data, name)(other)
    return matrix


@_method("__add__", "__radd__", "__sub__", "__rsub__")
def _sum(name: str, matrix: SparseMatrix, other: MatrixLike) -> Matrix:
    found: Matrix = _call(name, _calling(name), matrix, other)
    if not _is_tracked(matrix, other):
        return found
    signs = {"__sub__": (1, -1), "__rsub__": (-1, 1)}.get(name, (1, 1))
    if not isinstance(other, SparseMatrix) and not _is_scalar(other):
        own = made(_as_dense(_entries(matrix), Sparse(matrix)))
        return with_derivatives(found, own * signs[0] + array_of(other) * signs[1])
    terms = [matrix] if _is_scalar(other) else [matrix, other]  # The only number that SciPy adds is zero.

    def listed() -> Entries:
        return _joined(
            *(each._replace(values=each.values * sign) for each, sign in zip(map(_entries, terms), signs, strict=False))
        )

    return _from_entries(found, lambda: _call("__add__", operator.add, _patterns(matrix), _patterns(other)), listed)


@_method("multiply")
def _multiply(name: str, matrix: SparseMatrix, other: MatrixLike) -> Matrix:
    if _is_scalar(other):
        return _elementwise(name, matrix, lambda data: data * other, other)
    found: Matrix = _call(name, _calling(name), matrix, other)
    if not _is_tracked(matrix, other):
        return found

    def factor(given: MatrixLike, rows: Value, columns: Value) -> NDArray:
        """Either may be a row or a column that is repeated."""
        if isinstance(given, SparseMatrix):
            return made(sampled(own := Sparse(given), rows % own.sizes[0], columns % own.sizes[1]))
        array = FUNCTIONS["atleast_2d"](given)
        return array_of(array[made(rows % array._sizes[0]), made(columns % array._sizes[1])])

    with only_for_derivatives():
        pattern = _call(name, lambda a, b: _summed(a.multiply(b)), _patterns(matrix), _patterns(other))
        rows, columns, _ = places(Sparse(pattern))
        values = (factor(matrix, rows, columns) * factor(other, rows, columns))._read()
    return _from_entries(found, lambda: pattern, lambda: Entries(rows, columns, values))


def _summed(matrix: SparseMatrix) -> SparseMatrix:
    if hasattr(matrix, "sum_duplicates"):
        matrix.sum_duplicates()
    return matrix


@_method("__matmul__", "__rmatmul__", "dot")
def _product(name: str, matrix: SparseMatrix, other: MatrixLike) -> Matrix:
    if name == "dot" and _is_scalar(other):
        return _multiply("multiply", matrix, other)
    if isinstance(other, SparseMatrix):
        return _sparse_product(other, matrix) if name == "__rmatmul__" else _sparse_product(matrix, other)
    own, x, is_left = Sparse(matrix, may_write=False), array_of(other), name == "__rmatmul__"
    dtype = np.result_type(own.dtype, x.dtype)
    if x.ndim not in (1, 2) or dtype.kind not in "fc" or dtype.itemsize < 4:
        theirs: Matrix = _call(name, _calling(name), matrix, other)
        return without_gradient(theirs, [matrix, other], f"this use of `{name}`")
    operand = ops.conj(ops.transpose(x._as(dtype), range(x.ndim)[::-1])) if is_left else x._as(dtype)
    ops.require(ops.same_size(own.sizes[not is_left], operand.size(0)), ValueError, "matmul: dimension mismatch")
    found = applied("scipy.sparse.matmul", multiplied, own, operand, is_left)
    found = ops.conj(ops.transpose(found, range(x.ndim)[::-1])) if is_left else found
    return with_unknown_strides(made(found))


def _sparse_product(left: SparseMatrix, right: SparseMatrix) -> SparseMatrix:
    found: SparseMatrix = _call("matmul", operator.matmul, left, right)
    if not _is_tracked(left, right):
        return found
    with only_for_derivatives():
        pattern = _call("matmul", operator.matmul, _patterns(left), _patterns(right))
        rows, columns, _ = places(Sparse(pattern))
        size = ops.as_index(functools.reduce(ops.larger, [*Sparse(left).sizes, *Sparse(right).sizes]))
        values = product_at(_entries(left), _entries(right), rows, columns, size)
    return _from_entries(found, lambda: pattern, lambda: Entries(rows, columns, values))


@_method("__mul__", "__rmul__")
def _times(name: str, matrix: SparseMatrix, other: MatrixLike) -> Matrix:
    """For the classes named `_matrix`, that is the matrix product."""
    if _is_scalar(other) or type(matrix).__name__.endswith("_array"):
        return _multiply("multiply", matrix, other)
    return _product(name.replace("mul", "matmul"), matrix, other)


@_method("__pow__")
def _power(name: str, matrix: SparseMatrix, n: Integer) -> Any:
    if type(matrix).__name__.endswith("_array"):
        return METHODS["power"](matrix, n)
    if not isinstance(count := known_value(n), int) or not 1 < count < 4:  # Beyond, SciPy's order of products differs.
        return without_gradient(_call(name, _calling(name), matrix, n), matrix, "this power of a sparse matrix")
    square = _sparse_product(matrix, matrix)
    return square if count == 2 else _sparse_product(matrix, square)


@routine("scipy.sparse.kron")
def kron(A: MatrixLike, B: MatrixLike, format: str | None = None) -> SparseMatrix:
    function = real_function("scipy.sparse.kron")
    found: SparseMatrix = _call("kron", function, A, B, format)

    def listed() -> Entries:
        outer, inner = _entries(A), _entries(B)
        sizes = Sparse(B).sizes if isinstance(B, SparseMatrix) else FUNCTIONS["atleast_2d"](B)._sizes
        dtype = np.result_type(outer.values.dtype, inner.values.dtype)
        rows, columns = (flat(ops.unsqueeze(outer[i], [1]) * sizes[i] + inner[i]) for i in (0, 1))
        values = ops.unsqueeze(ops.cast(outer.values, dtype), [1]) * ops.cast(inner.values, dtype)
        return Entries(rows, ops.reshape(columns, rows.sizes), ops.reshape(values, rows.sizes))

    def pattern() -> Any:
        """Without a format, how dense `B` is decides it."""
        stored_as = type(found)._format
        return _call("kron", lambda *both: function(*both, "coo").asformat(stored_as), _patterns(A), _patterns(B))

    return _from_entries(found, pattern, listed) if _is_tracked(A, B) else found


@_method("sum", "mean", "trace")
def _total(name: str, matrix: SparseMatrix, /, *args: Any, **kwargs: Any) -> Any:
    found = _call(name, _calling(name), matrix, *args, **kwargs)
    if not _is_tracked(matrix):
        return found
    first, sizes = (
        known_value(args[0] if args else kwargs.get("offset" if name == "trace" else "axis")),
        Sparse(matrix).sizes,
    )
    with only_for_derivatives():
        rows, columns, values = _entries(matrix)
        if name == "trace":
            total = ops.reduce_sum.over(ops.where((columns - rows).equals(first or 0), values, 0))
        elif first is None or (isinstance(first, tuple) and len(first) == 2):
            total, count = ops.reduce_sum.over(values), ops.size_product(sizes)
        else:
            axis = flattened(first)[0] % 2
            total, count = (
                ops.put(
                    ops.full([sizes[1 - axis]], 0, values.dtype), (columns, rows)[axis], values, axis=0, accumulate=True
                ),
                sizes[axis],
            )
        return with_derivatives(found, total / ops.cast(ops.as_index(count), total.dtype) if name == "mean" else total)


_method(*_COMPARISONS)(lambda name, *both: _call(name, _calling(name), *both))
QUERIES = ("max", "min", "nonzero", "count_nonzero", "getnnz", "nnz", "size")  # These have no derivatives.


@_method(*QUERIES)
def _query(name: str, matrix: SparseMatrix, /, *args: Any, **kwargs: Any) -> Any:
    found = _call(name, _calling(name), matrix, *args, is_sized=None if name != "nonzero" else False, **kwargs)
    return without_gradient(found, matrix, f"`{name}` of a sparse matrix")


METHODS |= {
    "shape": lambda matrix: stored(matrix, "_shape"),
    "get_shape": lambda matrix: stored(matrix, "_shape"),
    "ndim": lambda matrix: len(stored(matrix, "_shape")),
    "format": lambda matrix: type(matrix)._format,
    "dtype": lambda matrix: stored(matrix, "data").dtype,
    "row": lambda matrix: stored(matrix, "coords")[-2],
    "col": lambda matrix: stored(matrix, "coords")[-1],
}
