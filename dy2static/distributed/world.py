"""The ranks of this job: joining them, keeping them in step, and ending them all when one fails."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import importlib
import os
import signal
import sys
import time
import traceback
import zlib
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeAlias

import numpy as np

from dy2static.executor import places
from dy2static.executor.cpu.threads import thread_count
from dy2static.executor.cuda import device
from dy2static.ir.errors import user_error

from .nccl import Ring, ring_of

_ExceptHook: TypeAlias = Callable[[type[BaseException], BaseException, TracebackType | None], None]

_LAUNCHER_RANKS = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_LAUNCHER_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_EXIT = "the end of the script"
_LABEL_BYTES = 120
_OUTPUT_GRACE = 0.2  # Seconds for the launcher to pass on what we wrote, before it kills the job.
_SPIN_SECONDS, _LONGEST_SLEEP = 0.005, 0.01


def _wait(request: Any) -> None:
    """MPI would spin, on a core that a rank which is still compiling could use. Sleeping adds 2% to a long wait."""
    start = time.monotonic()
    try:
        while not request.Test():
            if (waited := time.monotonic() - start) < _SPIN_SECONDS:
                os.sched_yield()
            else:
                time.sleep(min(waited / 50, _LONGEST_SLEEP))
    finally:
        request.Wait()  # Even after Ctrl-C, its buffers must last until it is done.


class World:
    """All the ranks. `rank` is this one's number, and `nranks` or `world_size` how many there are."""

    def __init__(self, mpi: Any = None) -> None:
        self._mpi = mpi
        self._comm = mpi and mpi.COMM_WORLD.Dup()  # So that our messages never meet the user's own.
        self.rank: int = self._comm.rank if mpi else 0
        self.nranks: int = self._comm.size if mpi else 1
        self.world_size = self.nranks
        self._ring: Ring | None = None

    @functools.cached_property
    def _takes_gpu_buffers(self) -> bool:
        with contextlib.suppress(OSError, AttributeError):
            return bool(ctypes.CDLL(self._mpi.__file__).MPIX_Query_cuda_support())
        return False

    def _labels(self, what: str) -> list[str]:
        """What each rank is about to do."""
        text = what.encode()
        if len(text) > _LABEL_BYTES:
            text = text[: _LABEL_BYTES - 12] + b"... %08x" % zlib.crc32(text)
        labels = np.empty(self.nranks, f"S{_LABEL_BYTES}")
        _wait(self._comm.Iallgather(np.array([text], labels.dtype).view(np.uint8), labels.view(np.uint8)))
        return [label.decode(errors="replace") for label in labels]

    def _agree(self, what: str) -> None:
        """Wait for every rank. MPI itself would hang, or mix up data, if they had come to do different things."""
        labels = self._labels(what)
        for other, label in enumerate(labels):
            if label != labels[self.rank]:
                raise user_error(
                    RuntimeError,
                    f"the ranks are out of step: rank {self.rank} is at {labels[self.rank]}, "
                    f"but rank {other} is at {label}",
                )

    def _leave(self, pid: int) -> None:
        while os.getpid() == pid and not self._mpi.Is_finalized() and set(self._labels(_EXIT)) != {_EXIT}:
            pass

    def _share_host(self) -> None:
        """Take this rank's part of the cores and the GPUs. The native executor counts its own threads."""
        neighbours = self._comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        if places.default().gpu == 0:
            places.set_default(places.Place(neighbours.rank % device.gpu_count()))
        is_own = len(set(neighbours.allgather(places.default().gpu))) == neighbours.size
        self._ring = ring_of(self._comm, places.default().gpu if is_own else None)
        neighbours.Free()
        with contextlib.suppress(ImportError):
            importlib.import_module("threadpoolctl").threadpool_limits(thread_count(), "blas")


def _end_job(
    report: _ExceptHook, kind: type[BaseException], error: BaseException, frames: TracebackType | None
) -> None:
    """In place of `sys.excepthook`: a rank that merely exited would leave the others waiting for it."""
    try:
        sys.stdout.flush()
        heading = f"Rank {_launcher_variable(_LAUNCHER_RANKS)} failed:\n"
        if report is sys.__excepthook__:  # In one piece, as several ranks may be writing.
            sys.stderr.write(heading + "".join(traceback.format_exception(kind, error, frames)))
        else:
            sys.stderr.write(heading)
            report(kind, error, frames)
        sys.stderr.flush()
        time.sleep(_OUTPUT_GRACE)
    finally:
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi is None or not mpi.Is_initialized():
            os.kill(os.getpid(), signal.SIGKILL)  # The launcher takes this as a failure, even before MPI has started.
        elif not mpi.Is_finalized():
            mpi.COMM_WORLD.Abort(1)


def _catch_failures() -> None:
    if getattr(sys.excepthook, "func", None) is not _end_job:
        sys.excepthook = functools.partial(_end_job, sys.excepthook)


def _launcher_variable(names: tuple[str, ...]) -> str | None:
    return next((os.environ[name] for name in names if name in os.environ), None)


_HAS_OTHER_RANKS = _launcher_variable(_LAUNCHER_SIZES) not in (None, "1")
if _HAS_OTHER_RANKS:
    _catch_failures()


@functools.cache
def joined() -> World:
    """MPI is loaded only if a launcher started this process."""
    if _launcher_variable(_LAUNCHER_RANKS) is None:
        return World()
    try:
        mpi = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise ImportError(f"running under mpiexec needs mpi4py and an MPI: install the mpi extra ({error})") from None
    world = World(mpi)
    if _HAS_OTHER_RANKS and world.nranks == 1:
        raise RuntimeError(
            "mpiexec started several ranks, but MPI sees one; use the mpiexec of the MPI that mpi4py loads"
        )
    if world.nranks > 1:
        _catch_failures()
        atexit.register(world._leave, os.getpid())
        world._share_host()
    return world


def resolved(group: World | None) -> World:
    if group is not None and group is not joined():
        raise user_error(NotImplementedError, "the only group is that of all ranks; leave `group` out")
    return joined()


def init_parallel_env(nccl_config: None = None) -> World:
    """Join the other ranks, and take a share of the host. Any other function here does so too when first called."""
    if nccl_config is not None:
        raise user_error(NotImplementedError, "nccl_config is not supported: NCCL runs with its defaults")
    return joined()


def get_rank(group: World | None = None) -> int:
    """This process's number, from 0."""
    return resolved(group).rank


def get_world_size(group: World | None = None) -> int:
    """How many ranks there are."""
    return resolved(group).nranks
