"""Files that are cut short, corrupted, foreign or too new."""

import io
import os
import pickle
import zipfile

import numpy as np
import pytest

import dy2static as ds
from dy2static import files


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "model.d2s"
    ds.jit.save(ds.nn.Linear(2, 2), path, [ds.static.InputSpec([None, 2])])
    return path.read_bytes()


def load(folder, data, name="model.d2s"):
    (folder / name).write_bytes(data)
    return ds.jit.load(folder / name)


def test_a_truncation_is_named(tmp_path, whole):
    for length in [*range(1, len(whole), 7), len(whole) - 1]:
        with pytest.raises(files.FileFormatError, match="truncated"):
            load(tmp_path, whole[:length])


def test_a_changed_byte_is_noticed(tmp_path, whole):
    for position in range(0, len(whole), 3):
        with pytest.raises(files.FileFormatError):
            load(tmp_path, whole[:position] + bytes([whole[position] ^ 2]) + whole[position + 1 :])
    with pytest.raises(files.FileFormatError, match="corrupted: its contents do not match its checksum"):
        load(tmp_path, whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(files.FileFormatError, match="corrupted"):
        load(tmp_path, whole + b"\n")


def test_a_newer_version(tmp_path, whole):
    with pytest.raises(files.FileFormatError, match="format version 2, from a newer dy2static"):
        load(tmp_path, whole.replace(b'"dy2static.version":"1"', b'"dy2static.version":"2"'))


class Harmful:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


def zipped(name):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, pickle.dumps(Harmful()))
    return stream.getvalue()


FOREIGN = {
    "empty.d2s": (b"", "it is empty"),
    "model.pt": (zipped("model/data.pkl"), "it is a PyTorch file"),
    "legacy.pth": (pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(Harmful()), "it is a PyTorch file"),
    "model.pdparams": (pickle.dumps({"weight": np.zeros(2), "other": Harmful()}), "PaddlePaddle's `paddle.save`"),
    "model.json": (b'{"base_code":{"magic":"pir","trainable":true}}', "it is a PaddlePaddle model"),
    "arrays.npz": (zipped("x.npy"), "NumPy .npz archive"),
    "pointer.d2s": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "notes.txt": (b"Some notes about the model.", "is not a saved model"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_a_foreign_file_is_recognised(tmp_path, name):
    data, message = FOREIGN[name]
    with pytest.raises(files.FileFormatError, match=message):
        load(tmp_path, data, name)


def test_other_things_that_a_path_may_lead_to(tmp_path):
    files.write_arrays(tmp_path / "weights.safetensors", {"weight": np.zeros(2)})
    with pytest.raises(files.FileFormatError, match="tensors but no program"):
        ds.jit.load(tmp_path / "weights.safetensors")
    (tmp_path / "prefix.pdiparams").write_bytes(bytes(40))
    with pytest.raises(files.FileFormatError, match="PaddlePaddle model"):
        ds.jit.load(tmp_path / "prefix")
    os.mkfifo(tmp_path / "pipe.d2s")
    with pytest.raises(files.FileFormatError, match="not a regular file"):
        ds.jit.load(tmp_path / "pipe")
    with pytest.raises(FileNotFoundError, match=r"absent\.d2s"):
        ds.jit.load(tmp_path / "absent")
