"""Data parallelism over MPI. Start a script with `mpiexec -n 2 python train.py`; without that, it is the only rank."""

from .collectives import ReduceOp, all_gather, all_reduce, barrier, broadcast
from .data_parallel import DataParallel
from .world import get_rank, get_world_size, init_parallel_env

__all__ = [
    "DataParallel",
    "ReduceOp",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
]
