"""cuBLAS's general products, as its manual gives them: matrices lie column after column."""

import ctypes

import numpy as np

from . import memory
from .array import counts, current_device

TYPES = {"CUDA_R_32F": 0, "CUDA_R_64F": 1, "CUDA_R_16F": 2, "CUDA_R_16BF": 14}
CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F, CUBLAS_GEMM_DEFAULT = 0, 1, 68, 70, -1

_NAMES = {0: "float32", 1: "float64", 2: "float16", 14: "bfloat16"}
# The compute type, that of both factors, and that of the result.
_SUPPORTED = {(68, 0, 0), (68, 2, 2), (68, 2, 0), (68, 14, 14), (68, 14, 0), (70, 1, 1)}


def handle():
    return 1 + current_device()


def _matrices(address, kind, lead, stride, count, rows, columns, op=CUBLAS_OP_N):
    if op == CUBLAS_OP_T:
        return _matrices(address, kind, lead, stride, count, columns, rows).swapaxes(1, 2)
    assert op == CUBLAS_OP_N and max(rows, 1) <= lead < 2**31, "an invalid value"
    size = np.dtype(_NAMES[kind]).itemsize
    return memory.array_at(address, (count, rows, columns), _NAMES[kind], (stride * size, size, lead * size))


def gemmStridedBatchedEx(*arguments):
    own, op_a, op_b, m, n, k, alpha, a, a_type, lda, a_stride, b, b_type, ldb, b_stride, *rest = arguments
    beta, c, c_type, ldc, c_stride, count, compute, algorithm = rest
    assert own == handle() and algorithm == CUBLAS_GEMM_DEFAULT and a_type == b_type
    assert (compute, a_type, c_type) in _SUPPORTED and min(m, n, k, count) > 0
    number, wide = (ctypes.c_double, np.float64) if compute == CUBLAS_COMPUTE_64F else (ctypes.c_float, np.float32)
    left = _matrices(a, a_type, lda, a_stride, count, m, k, op_a).astype(wide)
    right = _matrices(b, b_type, ldb, b_stride, count, k, n, op_b).astype(wide)
    result, alpha, beta = _matrices(c, c_type, ldc, c_stride, count, m, n), *map(number.from_address, (alpha, beta))
    with np.errstate(all="ignore"):
        result[...] = alpha.value * (left @ right) + (beta.value * result.astype(wide) if beta.value else -0.0)
    counts.launches += 1


def gemmEx(*arguments):
    *head, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, compute, algorithm = arguments
    gemmStridedBatchedEx(*head, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute, algorithm)
