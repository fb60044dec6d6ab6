"""NCCL, which reduces between GPUs in the order of a stream. MPI only introduces the ranks."""

from __future__ import annotations

import importlib
from typing import Any

from dy2static.executor.cuda import device
from dy2static.ir.types import Array, DType

_TYPES = ("int8", "uint8", "int32", "int64", "float32", "float64")


class Ring:
    def __init__(self, nccl: Any, gpu: device.Gpu, comm: Any) -> None:
        self._nccl, self.gpu = nccl, gpu
        name = comm.bcast(nccl.get_unique_id() if comm.rank == 0 else None)
        with gpu.active():
            self._communicator = nccl.NcclCommunicator(comm.size, name, comm.rank)

    def takes(self, dtype: DType) -> bool:
        return dtype.name in _TYPES

    def all_reduce(self, array: Array, op: str) -> None:
        """In place."""
        kind, how = (getattr(self._nccl, f"NCCL_{name}") for name in (array.dtype.name.upper(), op))
        with self.gpu.active():
            stream = self.gpu.cupy.cuda.get_current_stream().ptr
            self._communicator.allReduce(array.data.ptr, array.data.ptr, array.size, kind, how, stream)


def ring_of(comm: Any, own_gpu: int | None) -> Ring | None:
    """Every rank calls this. There is one only if each has NCCL, and a GPU that no other rank uses."""
    try:
        nccl = None if own_gpu is None else importlib.import_module("cupy.cuda.nccl")
    except ImportError:
        nccl = None
    if not all(comm.allgather(bool(nccl and nccl.available))):
        return None
    return Ring(nccl, device.open_gpu(own_gpu or 0), comm)
