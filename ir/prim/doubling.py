"""Running products and binary search, each in a number of whole-tensor steps that is logarithmic in the length."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .. import ops
from ..builder import for_loop
from ..dispatch import OPS, Op, Size, Value
from ..ops.library import Routine
from ..types import INT64, Array
from .composite import composite
from .structure import take_along_axis


def _for_powers_of_two(limit: Size, state: Value, step: Callable[[Size, Value], Value], falling: bool) -> Value:
    """Run `state = step(power, state)` for each power of two up to `limit`."""
    if isinstance(limit, int):
        for exponent in range(max(limit, 0).bit_length())[:: -1 if falling else 1]:
            state = step(2**exponent, state)
        return state
    two = ops.as_index(2)
    count = ops.reduce_sum.over(ops.cast(two ** ops.arange(48) <= limit, INT64))
    return for_loop(count, [state], lambda i, last: [step(two ** (count - 1 - i if falling else i), last[0])])[0]


@composite
def scan(x: Value, earlier: Value, *, combine: str, axis: int) -> Value:
    """Each element along the axis, combined with as many before it as the vector `earlier` says.

    `combine` is "multiply", "maximum" or "minimum". Nothing is divided, so zeros have exact gradients.
    """
    positions, reach = ops.arange(x.size(axis)), ops.unsqueeze(earlier, range(1, x.rank - axis))

    def step(distance: Size, partial: Value) -> Value:
        behind = ops.take(partial, ops.maximum(positions - distance, positions.like(0)), axis=axis)
        neutral = 1 if combine == "multiply" else partial
        return ops.reshape(OPS[combine](partial, ops.where(reach >= distance, behind, neutral)), x.sizes)

    return ops.identity(_for_powers_of_two(x.size(axis) - 1, x, step, falling=False))


def count_below(rows: Value, wanted: Value, inclusive: bool) -> Value:
    """How many elements of an ascending vector, or of its own row, lie below each of `wanted`. NaN is above all."""
    rows, wanted, length = ops.detach(rows), ops.detach(wanted), rows.size(-1)

    def step(stride: Size, count: Value) -> Value:
        further = count + stride
        last = ops.minimum(further, ops.as_index(length)) - 1
        met = ops.take(rows, last, axis=0) if rows.rank == 1 else take_along_axis(rows, last, rows.rank - 1)
        is_below = met <= wanted if inclusive else met < wanted
        is_below = is_below | (wanted.differs(wanted) if inclusive else wanted.differs(wanted) & met.equals(met))
        return ops.where(is_below & (further <= length), further, count)

    return _for_powers_of_two(length, ops.full(wanted.sizes, 0, INT64), step, falling=True)


def _search_by_numpy(wanted: Array, rows: Array, *, inclusive: bool) -> Array:
    return np.searchsorted(rows, wanted, "right" if inclusive else "left")


# In a vector that is not quite ascending, what NumPy finds depends on the key before, so only its routine is the same.
search_sorted = Op(
    "search_sorted",
    rule=lambda wanted, rows, *, inclusive: count_below(rows, wanted, inclusive),
    routine=Routine(_search_by_numpy, counts=(2, 2**62)),
    differentiable=False,
)
