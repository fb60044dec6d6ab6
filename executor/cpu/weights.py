"""Packing a weight once for many calls. The program takes the panels as one more input."""

from __future__ import annotations

import collections
import ctypes
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from dy2static.ir import dims, ops
from dy2static.ir.program import Block, Operation, Var
from dy2static.ir.types import Array, TensorType, c_name

from . import toolchain
from .packing import is_packable, packed_type, read_from_panels, streams

_FEWEST_BYTES = 1 << 15  # A smaller matrix is read where it lies; see matmul.h.
MOST_BYTES = 1 << 30  # Of one program's panels, since each is a second copy of its weight.
_ALIGNMENT = 64


class PackedWeight(NamedTuple):
    position: int  # Among the program's inputs.
    is_transposed: bool


def take_packed_weights(root: Block, steady: Collection[int]) -> list[PackedWeight]:
    """`steady` are the inputs that seldom change between calls. Returns what the added inputs are made from."""
    origins = {root.params[position]: PackedWeight(position, False) for position in steady}
    products = collections.defaultdict[PackedWeight, list[Operation]](list)
    for operation in root.walk():
        if operation.op is ops.transpose_op and operation.inputs[0] in origins:
            if tuple(operation.attributes["perm"]) == (1, 0):
                position, is_transposed = origins[operation.inputs[0]]
                origins[operation.result] = PackedWeight(position, not is_transposed)
        elif operation.op is ops.matmul and operation.inputs[1] in origins and is_packable(operation.inputs[1]):
            products[origins[operation.inputs[1]]].append(operation)
    packed, room = [], MOST_BYTES
    for weight, readers in products.items():
        matrix = readers[0].inputs[1]
        byte_count = dims.static_size(matrix.shape) * matrix.dtype.itemsize
        if _FEWEST_BYTES < byte_count <= room and not all(map(streams, readers)):
            room -= byte_count
            packed.append(weight)
            panels = Var(packed_type(matrix.tensor_type))
            root.params.append(panels)
            for product in readers:
                read_from_panels(product, panels)
    return packed


def panels_of(weight: Array, is_transposed: bool) -> Array:
    matrix = np.ascontiguousarray(weight).T if is_transposed else np.ascontiguousarray(weight)
    count, size = dims.static_size(packed_type(TensorType(matrix.shape, matrix.dtype)).shape), matrix.itemsize
    memory = np.empty(count + _ALIGNMENT // size, matrix.dtype)
    panels = memory[-memory.ctypes.data % _ALIGNMENT // size :][:count]
    pack = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 4)
    pack((f"d2s_pack_{c_name(matrix.dtype)}", toolchain.load_runtime()))(
        panels.ctypes.data, matrix.ctypes.data, *matrix.shape, *(stride // size for stride in matrix.strides)
    )
    return panels
