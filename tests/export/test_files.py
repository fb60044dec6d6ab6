"""Writing so that a failure loses nothing, and safetensors files against the `safetensors` package."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import dy2static as ds
from dy2static import files
from support.saved_files import read_arrays

ARRAYS = {
    "turned": np.arange(6.0).reshape(2, 3).T,
    "flag": np.array(True),
    "empty": np.zeros((0, 2), "float16"),
    "größe": np.arange(3, dtype="int8"),
    "swapped": np.arange(3, dtype=">i4"),
}


def assert_same(found):
    assert found.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        assert (found[name].dtype, found[name].shape) == (np.dtype(array.dtype.name), array.shape)
        np.testing.assert_array_equal(found[name], array)


def test_files_agree_with_the_safetensors_package(tmp_path):
    files.write_arrays(tmp_path / "ours", ARRAYS, {"note": "é"})
    assert_same(safetensors.numpy.load_file(tmp_path / "ours"))
    dense = {name: np.array(array, array.dtype.name, order="C") for name, array in ARRAYS.items()}
    safetensors.numpy.save_file(dense, tmp_path / "theirs", {"note": "é"})
    for name in ("ours", "theirs"):
        found, metadata = read_arrays(tmp_path / name)
        assert_same(found)
        assert metadata == {"note": "é"}


def test_a_bool_is_zero_or_one(tmp_path):
    files.write_arrays(tmp_path / "file", {"mask": np.array([2], "uint8").view(bool)})
    assert read_arrays(tmp_path / "file")[0]["mask"].view("uint8").tolist() == [1]
    (tmp_path / "file").write_bytes((tmp_path / "file").read_bytes()[:-1] + b"\2")
    with pytest.raises(files.FileFormatError, match="neither 0 nor 1"):
        read_arrays(tmp_path / "file")


def test_a_save_that_fails_leaves_the_old_file_alone(tmp_path, monkeypatch):
    spec = [ds.static.InputSpec([2])]
    ds.jit.save(ds.nn.Linear(2, 2), tmp_path / "model", spec)
    before = (tmp_path / "model.d2s").read_bytes()

    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=r"No space left.*model\.d2s"):
        ds.jit.save(ds.nn.Linear(2, 3), tmp_path / "model", spec)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


def test_a_writer_that_is_killed_leaves_the_old_file_alone(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    script = f"""
import os, runpy
with runpy.run_path({files.__file__!r})["replacing"]("file") as stream:
    stream.write(b"new" * 10000)
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    assert (tmp_path / "file").read_bytes() == b"old"


def test_links_and_permissions_survive(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    (tmp_path / "file").chmod(0o640)
    (tmp_path / "link").symlink_to("file")
    with files.replacing(tmp_path / "link") as stream:
        stream.write(b"new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_bytes() == b"new"
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o640
    with pytest.raises(IsADirectoryError), files.replacing(tmp_path):
        pass
