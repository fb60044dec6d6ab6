"""Reductions that fill the device, whatever their shape. Each adds in the same order on every run."""

from __future__ import annotations

import math
from collections.abc import Collection

from dy2static.ir import ops
from dy2static.ir.types import c_name

from ..plan.kernel import literal
from . import moves
from .kernel_text import combiner
from .launch import THREADS, WARP
from .plan import Plan, Ref, Sizes

_LEAST_SHARE, _MOST_SHARE = (
    4,
    32,
)  # Elements for each thread, below which no more join in; above which a second pass does.


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def reduce(plan: Plan, x: Ref, *, op: ops.Reduction, result: Sizes, axes: Collection[int], **_: object) -> Ref:
    """`x` is dense."""
    sizes = [1]  # Of runs of axes that are kept and reduced by turns.
    for axis, size in enumerate(x.shape):
        if size != 1:
            sizes += [1] * ((axis in axes) == len(sizes) % 2)
            sizes[-1] *= size
    while len(sizes) > 4:
        last = len(sizes) - 1 - len(sizes) % 2
        before, after = math.prod(sizes[:last]), math.prod(sizes[last + 1 :])
        x = _reduce(plan, x, op, (before, sizes[last], after, 1), (before * after,))
        sizes[last - 1 :] = [sizes[last - 1] * after]
    return _reduce(plan, x, op, (*sizes, 1, 1, 1)[:4], result)


def _reduce(plan: Plan, x: Ref, op: ops.Reduction, sizes: Sizes, shape: Sizes) -> Ref:
    """Over the second and the fourth of four axes. See `reduce` in prelude.cuh."""
    before, along, after, inner = sizes
    count = along * inner
    if not x.size:
        stage, found = plan.stage("fill", before * after), plan.new(shape, x.dtype)
        start = literal(op.start(x.dtype), x.dtype)
        stage.code.add(f"FOR_EACH(i64, i, {stage.number(found.size)}) {stage.pointer(found, True)}[i] = {start};")
        return found
    if count == 1:
        return moves.dense_copy(plan, x.reshaped(*shape))
    width = min(_power_of_two(after), WARP) if inner == 1 else 1
    height = min(THREADS // width, _power_of_two(-(-count // _LEAST_SHARE)))
    threads = before * -(-after // width) * width * height
    chunks = 1
    if count > _MOST_SHARE * height:
        chunks = max(min(plan.busy_threads // threads, count // (_LEAST_SHARE * height)), 1)
    found = plan.new(shape if chunks == 1 else (before, chunks, after), x.dtype)
    stage = plan.stage("reduction", threads * chunks)
    numbers = ", ".join(map(stage.number, (*sizes, chunks, width, height)))
    start = f"({c_name(x.dtype)}){literal(op.start(x.dtype), x.dtype)}"
    stage.code.add(
        f"reduce({stage.pointer(found, True)}, {stage.pointer(x)}, {numbers}, {start}, {combiner(op, x.dtype)});"
    )
    return found if chunks == 1 else _reduce(plan, found, op, (before, chunks, after, 1), shape)
