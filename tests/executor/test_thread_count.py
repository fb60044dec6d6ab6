"""How many threads a process takes."""

import os

import pytest

from dy2static.executor.cpu.threads import thread_count

V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("own", "settings", "cgroup", "files", "expected"),
    [
        (16, {}, "", {}, 16),
        (4, {}, "0::/", {"cpu.max": "max 100000"}, 4),
        (16, {}, "0::/", {"cpu.max": "250000 100000"}, 3),
        (16, {}, "0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000", "c/cpu.max": "1 1"}, 2),
        (16, {}, "4:cpu,cpuacct:/docker/x", {**V1, "cpu/cpu.cfs_quota_us": "500000\n"}, 5),
        (16, {}, "4:cpu:/", {**V1, "cpu/cpu.cfs_quota_us": "-1\n"}, 16),
        (16, {}, "4:cpu:/a", {"cpu/a/cpu.cfs_quota_us": "600", "cpu/a/cpu.cfs_period_us": "100"}, 6),
        (16, {}, "nonsense", {"cpu.max": "1 0"}, 16),
        (16, {"OMP_NUM_THREADS": "6,2"}, "", {}, 6),
        (4, {"OMP_NUM_THREADS": "6"}, "", {}, 4),
        (4, {"OMP_NUM_THREADS": "0"}, "", {}, 4),
        (16, {"MPI_LOCALNRANKS": "3"}, "", {}, 5),
        (16, {"MPI_LOCALNRANKS": "20"}, "", {}, 1),
        (16, {"MPI_LOCALNRANKS": "2"}, "", {"cpu.max": "400000 100000"}, 2),
        (16, {"MPI_LOCALNRANKS": "4", "OMP_NUM_THREADS": "8"}, "", {}, 8),
        (8, {"OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, "", {}, 8),  # The launcher has bound each rank to its half.
    ],
)
def test_limits(tmp_path, monkeypatch, own, settings, cgroup, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16 if pid else own)), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    for name, text in {"proc/self/cgroup": cgroup, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert thread_count(tmp_path) == expected
