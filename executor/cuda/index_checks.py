"""Checking indices without a wait. The host raises the fault at its next one, or before a value leaves."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from dy2static.ir.errors import Span
from dy2static.ir.types import INT64, Array

from .buffers import Buffer
from .device import Gpu
from .plan import Plan, Sizes


@functools.lru_cache(maxsize=1024)
def index_check(
    gpu: Gpu, shape: Sizes, size: int, wraps: bool, at: Span | None
) -> Callable[[int], list[Array | Buffer]]:
    """A function from the address of the indices to them, counted from the front. 0 stands in for a bad one."""
    plan, count = Plan(), math.prod(shape)
    index, checked, stage = plan.operand(INT64, shape), plan.new(shape, INT64), plan.stage("check", count)
    numbers = map(stage.number, (count, size, -size if wraps else 0, gpu.fault_address, gpu.site(at)))
    stage.code.add(f"check_indices({stage.pointer(checked, True)}, {stage.pointer(index)}, {', '.join(numbers)});")
    plan.results = [checked]
    has_no_stand_in = bool(count and not size)
    return functools.partial(gpu.checking, plan.replay(gpu), waits=has_no_stand_in)
