"""Matrix products: cuBLAS on the operands where they lie, or a kernel of our own where that would not pay."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.types import FLOAT64, DType, c_name, compute_dtype

from . import moves
from .device import Gpu
from .kernel_text import combined, converted
from .plan import Address, Plan, Ref, Sizes, merged_axes

_TYPES = {"float16": "CUDA_R_16F", "bfloat16": "CUDA_R_16BF", "float32": "CUDA_R_32F", "float64": "CUDA_R_64F"}
_SHALLOW = 64  # A thread can add so many terms in about the time of a launch.
_FEW_TERMS = 1 << 17  # In all. The call to cuBLAS would take the host longer than these take the device.
_MOST_INT = 2**31 - 1


def matmul(plan: Plan, x: Ref, y: Ref, *, result: Sizes) -> Ref:
    multiply(plan, product := plan.new(result, x.dtype), x, y)
    return product


def multiply(plan: Plan, result: Ref, x: Ref, y: Ref, accumulate: bool = False) -> None:
    """The rows of `result` are dense, and its batch can be walked as one axis."""
    *batch, rows, columns = result.shape
    depth = x.shape[-1]
    x, y = x.broadcast((*batch, rows, depth)), y.broadcast((*batch, depth, columns))
    is_slight = depth <= _SHALLOW and (min(rows, columns) <= 4 or result.size * depth <= _FEW_TERMS)
    is_huge = max(*result.shape, depth, *x.strides[-2:], *y.strides[-2:], math.prod(batch)) > _MOST_INT
    if plan.is_resident or x.dtype.name not in _TYPES or is_slight or is_huge or not depth * result.size:
        return _by_threads(plan, result, x, y, accumulate)
    stacked, (x_rows, result_rows) = merged_axes(x.shape[:-1], [x.strides[:-1], result.strides[:-1]])
    if not any(y.strides[:-2]) and len(stacked) == 1 and stacked[0] <= _MOST_INT:  # One tall product.
        x = x._replace(shape=(*stacked, depth), strides=(*x_rows, x.strides[-1]))
        result = result._replace(shape=(*stacked, columns), strides=(*result_rows, 1))
        y = y._replace(shape=y.shape[-2:], strides=y.strides[-2:])
    x, y = (each if _layout(each) else moves.dense_copy(plan, each) for each in (x, y))
    plan.actions.append(_Gemm(result, x, y, accumulate))


def _by_threads(plan: Plan, result: Ref, x: Ref, y: Ref, accumulate: bool) -> None:
    stage, wide = plan.stage("product", result.size), compute_dtype(x.dtype)
    walks = result.strides, (*x.strides[:-1], 0), (*y.strides[:-2], 0, y.strides[-1])
    with stage.code.braces(f"FOR_EACH({stage.position}, i, {stage.number(result.size)})"):
        to, row, column = stage.offsets("i", result.shape, *walks)
        element = f"{stage.pointer(result, writes=True)}[{to}]"
        stage.code.add(f"const i64 row = {row}, column = {column};")
        stage.code.add(f"{c_name(wide)} total = {converted(element, result.dtype, wide) if accumulate else 0};")
        left = converted(f"{stage.pointer(x)}[row + k * {stage.number(x.strides[-1])}]", x.dtype, wide)
        right = converted(f"{stage.pointer(y)}[column + k * {stage.number(y.strides[-2])}]", y.dtype, wide)
        total = combined(ops.add, "total", f"({combined(ops.multiply, left, right, wide)})", wide)
        stage.code.add(f"for (i64 k = 0; k < {stage.number(x.shape[-1])}; k++) total = {total};")
        stage.code.add(f"{element} = {converted('total', wide, result.dtype)};")


def _layout(x: Ref) -> tuple[bool, int, int] | None:
    """Whether it is transposed, its leading dimension and its batch's stride. None if cuBLAS cannot walk it."""
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    _, (batch,) = merged_axes(x.shape[:-2], [x.strides[:-2]])
    if len(batch) > 1 or min(batch, default=0) < 0:
        return None
    if (across == 1 or columns == 1) and (rows == 1 or down >= columns):
        return False, columns if rows == 1 else down, sum(batch)
    if (down == 1 or rows == 1) and (columns == 1 or across >= rows):
        return True, rows if columns == 1 else across, sum(batch)
    return None


@dataclass
class _Gemm:
    """cuBLAS counts down the columns, so it sees each matrix transposed, and is given `y` first."""

    result: Ref
    x: Ref
    y: Ref
    accumulate: bool

    @property
    def operands(self) -> list[Address]:
        return [Address(each.memory, each.offset) for each in (self.y, self.x, self.result)]

    def bound(self, gpu: Gpu) -> Callable[[tuple[Any, ...]], object]:
        cuda, (*batch, rows, columns), depth = gpu.cupy.cuda, self.result.shape, self.x.shape[-1]
        blas, handle, count = cuda.cublas, cuda.device.get_cublas_handle, math.prod(batch)
        layouts = [_layout(each) for each in (self.y, self.x, self.result)]
        (y_turned, y_lead, y_step), (x_turned, x_lead, x_step), (_, lead, step) = filter(None, layouts)
        y_op, x_op = (blas.CUBLAS_OP_T if each else blas.CUBLAS_OP_N for each in (y_turned, x_turned))
        given, made = (getattr(cuda.runtime, _TYPES[each.dtype.name]) for each in (self.x, self.result))
        wide: DType = compute_dtype(self.x.dtype)
        how = blas.CUBLAS_COMPUTE_64F if wide == FLOAT64 else blas.CUBLAS_COMPUTE_32F, blas.CUBLAS_GEMM_DEFAULT
        scales = np.array([1, self.accumulate], wide)
        head, beta = (y_op, x_op, columns, rows, depth, scales.ctypes.data), scales.ctypes.data + wide.itemsize
        single, batched = blas.gemmEx, blas.gemmStridedBatchedEx

        def launch(addresses: tuple[Any, ...], _kept: object = scales) -> None:
            y, x, z = addresses
            if count == 1:
                single(handle(), *head, y, given, y_lead, x, given, x_lead, beta, z, made, lead, *how)
            else:
                factors = y, given, y_lead, y_step, x, given, x_lead, x_step
                batched(handle(), *head, *factors, beta, z, made, lead, step, count, *how)

        return launch
