"""NCCL, for ranks on the double. It is present if DY2STATIC_TEST_NCCL is set."""

import os

import numpy as np

from . import memory
from .array import current_device

available = bool(os.environ.get("DY2STATIC_TEST_NCCL"))
NCCL_SUM, NCCL_PROD, NCCL_MAX, NCCL_MIN = "SUM", "PROD", "MAX", "MIN"
NCCL_INT8, NCCL_UINT8, NCCL_INT32, NCCL_INT64, NCCL_FLOAT32, NCCL_FLOAT64 = map(np.dtype, "bBilfd")
reductions = []


def get_unique_id():
    return os.urandom(128)


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        from mpi4py import MPI

        self.mpi, self.comm = MPI, MPI.COMM_WORLD.Dup()
        names, devices = zip(*self.comm.allgather((commId, current_device())), strict=True)
        assert (self.comm.size, self.comm.rank) == (ndev, rank) and len(set(names)) == 1
        assert len(set(devices)) == ndev, "two ranks have one GPU"

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        sent, received = (memory.array_at(each, (count,), datatype, None) for each in (sendbuf, recvbuf))
        self.comm.Allreduce(sent.copy(), received, getattr(self.mpi, op))
        reductions.append(count)
