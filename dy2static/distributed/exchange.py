"""Passing arrays between ranks. This is what runs when eager code, or a compiled program, reaches a collective."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2static.executor import places
from dy2static.executor.cuda import device
from dy2static.ir.types import INT32, Array, DType, compute_dtype

from .nccl import Ring
from .world import joined

Setting: TypeAlias = str | float  # Of a collective: its op, its source, or the size of its buckets.


def _described(arrays: Sequence[Array]) -> str:
    return ", ".join(f"{array.dtype.name}{list(array.shape)}" for array in arrays)


class _Buffer:
    """Arrays end to end, in memory that MPI can reach: the host's, unless it is CUDA-aware. None stands for zeros."""

    def __init__(
        self, arrays: Sequence[Array | None], like: Sequence[Array], dtype: DType, ring: Ring | None = None
    ) -> None:
        self._like, self._place = like, places.place_of(like[0])
        self._ring = ring
        stays = ring is not None or (self._place.gpu is not None and joined()._takes_gpu_buffers)
        self._gpu = device.open_gpu(self._place.gpu_device_id()) if stays else None
        self._xp = self._gpu.cupy if self._gpu else np
        with self._active():
            self.data = self._xp.empty(sum(each.size for each in like), dtype)
            home = self._place if stays else places.CPU
            for span, array in zip(self._spans(), arrays, strict=True):
                self.data[span] = 0 if array is None else places.moved(array, home).reshape(-1)
        if self._gpu:  # MPI knows nothing of CUDA's streams.
            self._gpu.settle() if ring else self._gpu.synchronize()

    def start_reducing(self, op: str) -> list[Any]:
        """Returns MPI's requests to wait for."""
        world = joined()
        if self._ring:
            self._ring.all_reduce(self.data, op)
        elif self._gpu:  # Open MPI's nonblocking reductions take no device buffers.
            world._comm.Allreduce(world._mpi.IN_PLACE, self.data, getattr(world._mpi, op))
        else:
            return [world._comm.Iallreduce(world._mpi.IN_PLACE, self.data, getattr(world._mpi, op))]
        return []

    def _active(self) -> contextlib.AbstractContextManager[None]:
        return self._gpu.active() if self._gpu else contextlib.nullcontext()

    def _spans(self) -> Iterator[slice]:
        start = 0
        for each in self._like:
            yield slice(start, start := start + each.size)

    def unpacked(self, divisor: int = 1) -> list[Array]:
        with self._active(), np.errstate(all="ignore"):
            data = self.data if divisor == 1 else self._xp.divide(self.data, self.data.dtype.type(divisor))
            data = data.astype(self._like[0].dtype, copy=False)
        data = places.moved(data, self._place)
        return [data[span].reshape(each.shape) for span, each in zip(self._spans(), self._like, strict=True)]


def _summable(dtype: DType) -> DType:
    """MPI has no float16, and no arithmetic on bools."""
    return INT32 if dtype.kind == "b" else compute_dtype(dtype)


def _ring_for(arrays: Sequence[Array]) -> Ring | None:
    ring = joined()._ring
    is_fit = ring and all(places.place_of(x).gpu == ring.gpu.index and ring.takes(_summable(x.dtype)) for x in arrays)
    return ring if is_fit else None


def all_reduce(arrays: Sequence[Array], op: str) -> list[Array]:
    world = joined()
    ring = _ring_for(arrays)
    world._agree(f"all_reduce({_described(arrays)}, {op}){' by NCCL' * bool(ring)}")
    buffer = _Buffer(arrays, arrays, _summable(arrays[0].dtype), ring)
    world._mpi.Request.Waitall(buffer.start_reducing("SUM" if op == "AVG" else op))
    return buffer.unpacked(world.nranks if op == "AVG" else 1)


def all_gather(arrays: Sequence[Array]) -> list[Array]:
    world, (own,) = joined(), arrays
    world._agree(f"all_gather({_described(arrays)})")
    parts = [own if rank == world.rank else None for rank in range(world.nranks)]
    buffer = _Buffer(parts, [own] * world.nranks, own.dtype)
    world._comm.Allgather(world._mpi.IN_PLACE, [buffer.data, world._mpi.BYTE])
    return buffer.unpacked()


def broadcast(arrays: Sequence[Array], source: int) -> list[Array]:
    world, results = joined(), []
    world._agree(f"broadcast({_described(arrays)}, src={source})")
    for array in arrays:
        buffer = _Buffer([array], [array], array.dtype)
        world._comm.Bcast([buffer.data, world._mpi.BYTE], source)
        results += buffer.unpacked()
    return results


def barrier(arrays: Sequence[Array]) -> list[Array]:
    joined()._agree("barrier()")
    return []


def buckets(arrays: Sequence[Array], first_limit: float, limit: float) -> list[list[int]]:
    """The positions of arrays that travel together: of one dtype and, but for a single array, within the bytes."""
    found: list[list[int]] = []
    filling: dict[DType, tuple[list[int], float]] = {}
    for position, array in enumerate(arrays):
        members, room = filling.get(array.dtype, ([], -math.inf))
        size = array.size * array.dtype.itemsize
        if size > room:
            members, room = [], limit if found else first_limit
            found.append(members)
        members.append(position)
        filling[array.dtype] = members, room - size
    return found


def average_gradients(arrays: Sequence[Array | None], first_limit: float, limit: float) -> list[Array]:
    """From the parameters and then their gradients: each mean gradient, and last whether any rank had each."""
    world, count = joined(), len(arrays) // 2
    parameters, grads, mpi = arrays[:count], arrays[count:], world._mpi
    ring = _ring_for(parameters)
    world._agree(f"the backward pass of DataParallel({_described(parameters)}){' by NCCL' * bool(ring)}")
    present = np.array([grad is not None for grad in grads], INT32)
    requests, filled = [world._comm.Iallreduce(mpi.IN_PLACE, present, mpi.MAX)], []
    for members in buckets(parameters, first_limit, limit):  # One is under way while the next is being filled.
        like: list[Array] = [parameters[i] for i in members]
        buffer = _Buffer([grads[i] for i in members], like, _summable(like[0].dtype), ring)
        requests += buffer.start_reducing("SUM")
        filled.append((members, buffer))
    mpi.Request.Waitall(requests)
    means = {
        i: mean for members, buffer in filled for i, mean in zip(members, buffer.unpacked(world.nranks), strict=True)
    }
    return [*(means[i] for i in range(count)), *(np.array(flag != 0) for flag in present)]
