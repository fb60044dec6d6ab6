"""The differentiable steps that sparse functions are made of. Gradients reach the stored values; none is made dense."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.arranging import flat
from dy2static.ir.lib.library import dense, library_call
from dy2static.ir.ops.library import Gradients
from dy2static.ir.types import INT64, Array

from ..registry import real_function
from .calling import Errors
from .sparse_storage import Sparse

_NAME = "scipy.sparse"


class Entries(NamedTuple):
    """Several at one place add up."""

    rows: Value
    columns: Value
    values: Value

    def transposed(self) -> Entries:
        return Entries(self.columns, self.rows, self.values)


def _places(matrix: Any) -> tuple[Array, Array, Array]:
    """The row and the column of each stored value, and its position in `data`."""
    if matrix.format in ("csr", "csc"):
        major = np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr))
        minor, positions = matrix.indices[: len(major)].astype(INT64), np.arange(len(major))
        return (major, minor, positions) if matrix.format == "csr" else (minor, major, positions)
    matrix.data = np.arange(1, matrix.data.size + 1).reshape(matrix.data.shape)
    listed = matrix.tocoo()
    return listed.row.astype(INT64), listed.col.astype(INT64), listed.data - 1


def places(matrix: Sparse) -> list[Value]:
    pattern = matrix.pattern()
    rows, *rest = library_call(
        _NAME, lambda *given: _places(pattern.real(given)), pattern.operands, [([None], INT64)] * 3
    )
    return [rows, *(ops.reshape(each, rows.sizes) for each in rest)]


def entries(matrix: Sparse) -> Entries:
    rows, columns, positions = places(matrix)
    return Entries(rows, columns, ops.take(flat(matrix.data), positions, axis=0))


def _found_among(matrix: Sparse, rows: Value, columns: Value) -> Value:
    """The position in `data` of the first value at each of these places, or the size of `data` if there is none."""
    pattern = matrix.pattern()

    def positions(wanted_rows: Array, wanted_columns: Array, *given: Array) -> Array:
        own_rows, own_columns, own = _places(real := pattern.real(given))
        height, width = real.shape
        steps = (1, height) if real.format == "csc" else (width, 1)  # So that they are mostly in order already.
        keys, wanted = own_rows * steps[0] + own_columns * steps[1], wanted_rows * steps[0] + wanted_columns * steps[1]
        order = np.argsort(keys, kind="stable")
        keys, own = np.append(keys[order], -1), np.append(own[order], real.data.size)
        nearest = np.searchsorted(keys[:-1], wanted)
        return np.where(keys[nearest] == wanted, own[nearest], real.data.size)

    return library_call(_NAME, positions, [rows, columns, *pattern.operands], [(rows.sizes, INT64)])[0]


def gathered(matrix: Sparse, given: Entries) -> Value:
    """The entries as `data` for this pattern. Those outside it are left out."""
    count = ops.size_product(matrix.data.sizes)
    empty = ops.full([count + 1], 0, given.values.dtype)
    total = ops.put(empty, _found_among(matrix, given.rows, given.columns), given.values, axis=0, accumulate=True)
    return ops.reshape(ops.narrow(total, 0, 0, count), matrix.data.sizes)


def sampled(matrix: Sparse, rows: Value, columns: Value) -> Value:
    """The elements at these places."""
    summed = flat(gathered(matrix, entries(matrix)))
    return ops.take(
        ops.concat([summed, ops.full([1], 0, summed.dtype)], 0), _found_among(matrix, rows, columns), axis=0
    )


def _as_data(matrix: Sparse, positions: Value, values: Value) -> Value:
    empty = ops.full([ops.size_product(matrix.data.sizes)], 0, values.dtype)
    return ops.reshape(ops.put(empty, positions, values, axis=0, accumulate=True), matrix.data.sizes)


def _outer(matrix: Sparse, left: Value, right: Value) -> Value:
    """`left @ right.H`, at the places of the matrix alone."""
    rows, columns, positions = places(matrix)
    terms = ops.take(left, rows, axis=0) * ops.conj(ops.take(right, columns, axis=0))
    return _as_data(matrix, positions, ops.reduce_sum.over(terms, range(1, terms.rank)))


# From the matrix, the right-hand side, whether the adjoint is meant, and any other operands.
Action = Callable[..., Array]


def multiplied(matrix: Any, x: Array, is_adjoint: bool) -> Array:
    return (matrix.T @ x.conj()).conj() if is_adjoint else matrix @ x


def applied(
    name: str,
    action: Action,
    matrix: Sparse,
    x: Value,
    is_adjoint: bool = False,
    extras: Sequence[Value] = (),
    raises: Errors = (),
) -> Value:
    """The product of a matrix, or its adjoint, with a dense `x`; or, for any other `action`, that of its inverse."""
    count, dtype = len(matrix.operands), np.result_type(matrix.data.dtype, x.dtype)

    def function(*given: Array) -> Array:
        found = action(matrix.real(given[:count]), given[count], is_adjoint, *given[count + 1 :])
        return found.astype(dtype, copy=False).reshape(len(found), *given[count].shape[1:])

    def vjp(grads: Gradients, operands: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        own, grad = matrix.with_operands(operands[:count]), dense(grads[0], outs[0])
        by_x = applied(name, action, own, grad, not is_adjoint, operands[count + 1 :])
        if not needs[0]:
            return [*[None] * count, by_x]
        pair = (grad, ops.cast(operands[count], dtype)) if action is multiplied else (-by_x, outs[0])
        return [_outer(own, *(pair[::-1] if is_adjoint else pair)), *[None] * (count - 1), by_x]

    rows = matrix.sizes[int(is_adjoint == (action is multiplied))]
    operands = [*matrix.operands, x, *map(ops.detach, extras)]
    return library_call(name, function, operands, [([rows, *x.sizes[1:]], dtype)], vjp, raises)[0]


def product_at(left: Entries, right: Entries, rows: Value, columns: Value, size: Value) -> Value:
    """The elements of `left @ right` at these places. No side is longer than `size`."""
    dtype = np.result_type(left.values.dtype, right.values.dtype)

    def function(*given: Array) -> Array:
        build, shape = real_function("scipy.sparse.csr_array"), (int(given[-1]),) * 2
        first, second = (build((given[i + 2], given[i : i + 2]), shape=shape) for i in (0, 3))
        return np.asarray((first @ second)[given[6], given[7]], dtype) if len(given[6]) else np.zeros(0, dtype)

    def vjp(grads: Gradients, given: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        grad = Entries(given[6], given[7], dense(grads[0], outs[0]))
        first, second = (Entries(given[i + 1], given[i], ops.conj(given[i + 2])) for i in (0, 3))
        by_left = product_at(grad, second, given[0], given[1], given[8]) if needs[2] else None
        return [
            None,
            None,
            by_left,
            None,
            None,
            product_at(first, grad, given[3], given[4], given[8]) if needs[5] else None,
        ]

    return library_call(_NAME, function, [*left, *right, rows, columns, size], [(rows.sizes, dtype)], vjp)[0]
