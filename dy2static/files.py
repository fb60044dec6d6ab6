"""Files of named arrays, in the safetensors format, and writing any file so that a failure loses nothing."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dy2static.ir.types import BFLOAT16

PathLike: TypeAlias = str | os.PathLike[str]

_CODES = {"bool": "BOOL", BFLOAT16.name: "BF16"} | {
    f"{kind}{bits}": f"{kind[0].upper()}{bits}"
    for kind, widths in (("uint", (8, 16, 32, 64)), ("int", (8, 16, 32, 64)), ("float", (16, 32, 64)))
    for bits in widths
}
_DTYPES = {code: np.dtype(name) for name, code in _CODES.items()}
_METADATA = "__metadata__"
# The format has no complex128, so a complex array is stored as pairs along a last axis. This lists their names.
_COMPLEX_KEY = "dy2static.complex"
_LONGEST_HEADER = 100_000_000  # Bytes. The format's own limit.


class FileFormatError(ValueError):
    """A file is damaged, or is not of the kind that was asked for."""


def with_suffix(path: PathLike, suffix: str) -> str:
    """The name of a model's file, which a user may give with or without its suffix."""
    name = os.fsdecode(path)
    if os.path.basename(name) in ("", ".", ".."):
        raise ValueError(f"the path must end in a file name, as in 'folder/model', but is {name!r}")
    return name if name.endswith(suffix) else name + suffix


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A stream whose bytes replace the file at `path` when the block ends. Until then the old file is whole.

    Missing folders are made. A symbolic link is written through, and an existing file keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        kind = IsADirectoryError if target.is_dir() else OSError
        raise kind(f"cannot write {os.fspath(path)}: it exists, and is not a regular file")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise NotADirectoryError(f"cannot write {os.fspath(path)}: {error.filename} is not a folder") from None
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(temporary, "xb") as stream:
            if target.exists():
                os.chmod(temporary, stat.S_IMODE(target.stat().st_mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(temporary)):
            error.filename = os.fspath(path)
        raise
    with contextlib.suppress(OSError):  # Not every file system can sync a folder.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def bytes_of(array: NDArray[np.generic]) -> memoryview:
    """The elements in row-major order, little-endian. No copy is made of an array that is already so."""
    if array.dtype == np.bool_ and array.view(np.uint8).max(initial=0) > 1:  # To NumPy, any other byte is true too.
        array = np.asarray(array.view(np.uint8) != 0)
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def _as_pairs(array: NDArray[np.generic]) -> NDArray[np.generic]:
    return np.ascontiguousarray(array).view(array.real.dtype).reshape(*array.shape, 2)


def write_arrays(
    path: PathLike, arrays: Mapping[str, NDArray[np.generic]], metadata: Mapping[str, str] | None = None
) -> None:
    """Write a safetensors file, by `replacing`. The arrays are streamed, so this needs no memory to speak of."""
    if paired := [name for name, array in arrays.items() if array.dtype.kind == "c"]:
        metadata = {**(metadata or {}), _COMPLEX_KEY: json.dumps(paired)}
        arrays = {**arrays, **{name: _as_pairs(arrays[name]) for name in paired}}
    header: dict[str, Any] = {_METADATA: dict(metadata)} if metadata else {}
    names, offset = sorted(arrays, key=lambda name: -arrays[name].itemsize), 0  # Widest first, so all are aligned.
    for name in names:
        array = arrays[name]
        if name == _METADATA or array.dtype.name not in _CODES:
            raise ValueError(f"a safetensors file cannot hold an array of {array.dtype} named {name!r}")
        span = [offset, offset := offset + array.nbytes]
        header[name] = {"dtype": _CODES[array.dtype.name], "shape": array.shape, "data_offsets": span}
    encoded = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    encoded += b" " * (-len(encoded) % 8)
    if len(encoded) > _LONGEST_HEADER:
        raise ValueError(f"a safetensors header holds {_LONGEST_HEADER:,} bytes, and this needs {len(encoded):,}")
    with replacing(path) as stream:
        stream.write(len(encoded).to_bytes(8, "little") + encoded)
        for name in names:
            stream.write(bytes_of(arrays[name]))


class ArrayFile:
    """An open safetensors file. `what` says, for errors, what it was expected to be.

    The `safetensors` package validates the header. It would read through a memory map, which doubles the
    memory in use and crashes if the file shrinks meanwhile, so each array is read straight into its buffer.
    """

    def __init__(self, path: PathLike, what: str = "a safetensors file") -> None:
        self.path = os.fspath(path)
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise FileFormatError(f"{self.path} is not {what}: it is not a regular file")
        self._stream = open(path, "rb")  # noqa: SIM115
        try:
            self._entries = self._header(what)
        except BaseException:
            self._stream.close()
            raise
        self._start = self._stream.tell()
        self.metadata: dict[str, str] = self._entries.pop(_METADATA, None) or {}
        self._paired = self.metadata.pop(_COMPLEX_KEY, "[]")

    def __enter__(self) -> ArrayFile:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    def read(self, name: str) -> NDArray[np.generic]:
        entry = self._entries[name]
        if entry["dtype"] not in _DTYPES:
            raise FileFormatError(f"{self.path} holds {name!r} as {entry['dtype']}, which NumPy has no dtype for")
        try:
            array = np.empty(entry["shape"], _DTYPES[entry["dtype"]].newbyteorder("<"))
        except ValueError:
            raise FileFormatError(f"{self.path} is corrupted: {name!r} has an impossible shape") from None
        self._stream.seek(self._start + entry["data_offsets"][0])
        if self._stream.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
            raise FileFormatError(f"{self.path} is truncated: it ends inside {name!r}")
        if array.dtype == np.bool_ and array.view(np.uint8).max(initial=0) > 1:
            raise FileFormatError(f"{self.path} is corrupted: {name!r} holds a bool that is neither 0 nor 1")
        array = array.astype(_DTYPES[entry["dtype"]], copy=False).view(_DTYPES[entry["dtype"]])
        return self._unpaired(name, array)

    def _unpaired(self, name: str, array: NDArray[np.generic]) -> NDArray[np.generic]:
        try:
            if name not in json.loads(self._paired):
                return array
            return array.view({"F32": "c8", "F64": "c16"}[self._entries[name]["dtype"]]).reshape(array.shape[:-1])
        except (ValueError, TypeError, KeyError, RecursionError):
            raise FileFormatError(
                f"{self.path} is corrupted: {name!r} is not the complex array that it lists"
            ) from None

    def _header(self, what: str) -> dict[str, Any]:
        import safetensors

        size, head = os.fstat(self._stream.fileno()).st_size, self._stream.read(4096)
        length = int.from_bytes(head[:8], "little")
        if head[8:9] != b"{" or length > _LONGEST_HEADER:
            raise FileFormatError(f"{self.path} is not {what}: {_identify(self.path, head)}")
        if 8 + length > size:
            raise FileFormatError(f"{self.path} is truncated: it ends inside its header, after {size:,} bytes")
        self._stream.seek(8)
        try:
            header: dict[str, Any] = json.loads(self._stream.read(length))
            ends = [entry["data_offsets"][1] for name, entry in header.items() if name != _METADATA]
            wanted = 8 + length + max(ends, default=0)
            if size >= wanted:
                with safetensors.safe_open(self.path, "numpy"):
                    return header
        except (ValueError, LookupError, TypeError, RecursionError, safetensors.SafetensorError) as error:
            raise FileFormatError(f"{self.path} is corrupted: its header is not valid ({str(error)[:200]})") from None
        raise FileFormatError(f"{self.path} is truncated: it has {size:,} bytes of {wanted:,}")


def _identify(path: str, head: bytes) -> str:
    """What a file that is not ours looks like. Nothing in it is unpickled."""
    if len(head) < 9:
        return "it is too short, and may be truncated" if head else "it is empty"
    if head.startswith(b"PK\x03\x04"):
        import zipfile

        with contextlib.suppress(Exception), zipfile.ZipFile(path) as archive:
            head += " ".join(archive.namelist()).encode(errors="replace")
        if b"data.pkl" in head or b"archive_format" in head:
            return "it is a PyTorch file"
        return "it is a NumPy .npz archive" if b".npy" in head else "it is a zip archive"
    is_pickle = head[0] == 0x80 and head[1] in range(2, 6)
    if is_pickle and (head[2:6] == b"\x8a\x0a\x6c\xfc" or b"torch" in head):
        return "it is a PyTorch file"
    if is_pickle:
        is_paddle = path.endswith((".pdparams", ".pdopt")) or b"numpy" in head or b"paddle" in head
        return "it is a Python pickle" + ", such as PaddlePaddle's `paddle.save` writes" * is_paddle
    if path.endswith((".pdmodel", ".pdiparams")) or (head.startswith(b'{"base_code"') and b'"pir"' in head):
        return "it is a PaddlePaddle model"
    if path.endswith(".onnx") or (head[0] == 0x08 and head[2] in (0x12, 0x3A)):
        return "it looks like an ONNX model"
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; fetch the real file with `git lfs pull`"
    known = {b"\x93NUMPY": "a NumPy .npy array", b"\x1f\x8b": "gzip-compressed", b"\x89HDF": "an HDF5 file"}
    found = next((kind for magic, kind in known.items() if head.startswith(magic)), None)
    return f"it is {found}" if found else "it does not start as one"
