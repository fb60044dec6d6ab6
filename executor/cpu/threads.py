"""How many threads this process should use."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# How the launchers of MPICH and Intel MPI, Open MPI, and MVAPICH count the ranks on this host.
_LOCAL_SIZES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE")


def thread_count(root: Path = Path("/")) -> int:
    """The least of the affinity mask, the cgroups' quotas, and OMP_NUM_THREADS or else this rank's share of the host.

    `root` is where /proc and /sys are.
    """
    own, quotas = _cores(0), list(_quotas(root))
    wanted = _setting("OMP_NUM_THREADS")
    if wanted is None and (ranks := next(filter(None, map(_setting, _LOCAL_SIZES)), 1)) > 1:
        # A launcher that binds its ranks has more cores than any of them, and has done the sharing already.
        wanted = min([len(own | _cores(os.getppid())), *quotas]) // ranks
    return max(1, min([len(own), *quotas, *([] if wanted is None else [wanted])]))


def _setting(name: str) -> int | None:
    with contextlib.suppress(ValueError):
        if (count := int(os.environ.get(name, "").split(",")[0])) > 0:
            return count
    return None


def _cores(pid: int) -> set[int]:
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    try:
        return os.sched_getaffinity(pid)
    except OSError:
        return set()


def _quotas(root: Path) -> Iterator[int]:
    """In cores, for the process's cgroup and those above it. In a container, its own is often mounted as the top."""
    groups = {PurePosixPath("/")}
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                groups |= {PurePosixPath(path), *PurePosixPath(path).parents}
    version_1, version_2 = ("cpu.cfs_quota_us", "cpu.cfs_period_us"), ("cpu.max",)
    for group in groups:
        for mount, names in (("", version_2), ("cpu", version_1), ("cpu,cpuacct", version_1)):
            folder = root / "sys/fs/cgroup" / mount / str(group).lstrip("/")
            with contextlib.suppress(OSError, ValueError):  # No limit is written as "max", or as -1.
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0 and period > 0:
                    yield math.ceil(quota / period)
