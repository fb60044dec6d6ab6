"""Real MPI ranks, running on_each_rank.py."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dy2static as ds
from dy2static.distributed.exchange import _Buffer, buckets
from dy2static.executor.cpu.threads import thread_count
from support import cuda

MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
CHECKS = ["collectives", "training", "idle_rank", "waiting", "new_parameter", "handled_error", "threads"]


@pytest.fixture
def run(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("THREADS_OF_ONE_PROCESS", str(thread_count()))
    monkeypatch.setenv("MPIEXEC_TIMEOUT", "200")  # A deadlock must not leave ranks behind.

    monkeypatch.setenv(
        "PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep if "PYTHONPATH" in os.environ else None
    )
    python = [sys.executable, *["-m", "support.cuda"] * (cuda.DEVICE == "double")]

    def run(ranks, *names):
        assert MPIEXEC, "these tests need the mpi extra"
        command = [*python, Path(__file__).parent / "on_each_rank.py", *names]
        done = subprocess.run(
            [MPIEXEC, "-n", str(ranks), *command] if ranks else command, capture_output=True, text=True
        )
        assert "timed out" not in (done.stdout + done.stderr).lower()
        return done

    return run


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.heavy
def test_ranks_reach_the_weights_of_one_process(run, ranks):
    done = run(ranks, *CHECKS)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == [f"done {rank} of {ranks}, with MPI" for rank in range(ranks)]


def test_without_mpiexec_the_script_is_one_rank(run):
    done = run(None, *CHECKS)
    assert (done.returncode, done.stdout) == (0, "done 0 of 1, without MPI\n"), done.stderr


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("raising", ["Rank 1 failed", "in raising", "KeyError: 'lost on one rank'"]),
        ("raising_after_a_compiled_collective", ["Rank 1 failed", "return x[index]", "IndexError"]),
        ("raising_early", ["Rank 1 failed", "FileNotFoundError: before joining"]),
        ("exiting", ["rank 0 is at barrier(), but rank 1 is at the end of the script"]),
        ("killed", []),
    ],
)
@pytest.mark.heavy
def test_a_failing_rank_ends_the_job(run, name, words):
    done = run(2, name)
    assert done.returncode != 0
    assert "done" not in done.stdout
    assert all(each in done.stderr for each in words), done.stderr


def test_buckets_hold_one_dtype_and_keep_to_their_size():
    sizes = [(2, "f4"), (1, "f4"), (1, "f8"), (3, "f4"), (9, "f4"), (0, "f4"), (1, "f8")]
    assert buckets([np.empty(*each) for each in sizes], 8, 16) == [[0], [1, 3], [2, 6], [4], [5]]


def test_misuse_is_named_on_one_rank_too():
    with pytest.raises(ValueError, match="src must be a rank, from 0 to 0"):
        ds.distributed.broadcast(ds.ones([1]), 1)
    with pytest.raises(TypeError, match="average cannot be stored"):
        ds.distributed.all_reduce(ds.arange(2), ds.distributed.ReduceOp.AVG)
    with pytest.raises(NotImplementedError, match="the only group"):
        ds.distributed.barrier(group=[0])


@pytest.mark.skipif(cuda.DEVICE != "double", reason="needs two GPUs, with and without NCCL")
@pytest.mark.parametrize("has_nccl", ["", "1"])
def test_gradients_on_gpus_go_by_nccl_or_by_a_call_that_takes_them(run, monkeypatch, has_nccl):
    monkeypatch.setenv("DY2STATIC_TEST_NCCL", has_nccl)
    done = run(2, "gradients_on_gpus")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(not cuda.DEVICE, reason="needs a GPU, or its double")
@pytest.mark.parametrize("is_cuda_aware", [False, True])
def test_a_gpu_buffer_goes_through_the_host_unless_mpi_can_take_it(monkeypatch, is_cuda_aware):
    monkeypatch.setitem(vars(ds.distributed.init_parallel_env()), "_takes_gpu_buffers", is_cuda_aware)
    array = ds.to_tensor([2.0, 4.0], "float16")._read().array
    buffer = _Buffer([array, None], [array, array], ds.float32)
    assert isinstance(buffer.data, np.ndarray) != is_cuda_aware
    assert [(each.get().tolist(), each.dtype) for each in buffer.unpacked(2)] == [
        ([1, 2], ds.float16),
        ([0, 0], ds.float16),
    ]
