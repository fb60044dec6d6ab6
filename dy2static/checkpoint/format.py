"""The checkpoint format, which docs/training.md specifies: arrays in a safetensors file, and their nesting as JSON."""

from __future__ import annotations

import collections
import json
import math
import zlib
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir.types import BFLOAT16, FLOAT32, Array, dtype_kind

from ..core.structures import SEQUENCES
from ..files import ArrayFile, FileFormatError, PathLike, bytes_of, write_arrays
from ..tensor.box import Tensor
from ..tensor.typing import NumPyArray

VERSION = 1
_VERSION_KEY, _TREE_KEY, _CHECKSUM_KEY = _KEYS = ("checkpoint_version", "checkpoint_tree", "checkpoint_crc32")
_MAPPINGS = {"dict": dict, "ordered_dict": collections.OrderedDict}
_DEEPEST = 100

AsTensor: TypeAlias = Callable[[Array], Tensor | NumPyArray]
_Path: TypeAlias = tuple[Hashable, ...]  # The keys and positions that lead to a value.


class _Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._names: dict[int, str] = {}  # A tensor that is reached twice, such as a tied weight, is stored once.

    def encode(self, value: Any, path: _Path) -> Any:
        kind = type(value)
        if len(path) > _DEEPEST:
            raise ValueError(f"cannot save {_describe(path[:4])}...: it contains itself, or is nested too deeply")
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind in SEQUENCES:
            items = [self.encode(item, (*path, i)) for i, item in enumerate(value)]
            return {"tuple": items} if kind is tuple else items
        for tag, mapping in _MAPPINGS.items():
            if kind is mapping:
                return {tag: [[self.encode(key, path), self.encode(item, (*path, key))] for key, item in value.items()]}
        if isinstance(value, Tensor):
            return {"tensor": self._store(value, value._array("Saving"), path)}
        if kind is bytes:
            return {"bytes": self._store(value, np.frombuffer(value, np.uint8), path)}
        if (kind is np.ndarray or isinstance(value, np.generic)) and dtype_kind(value.dtype) in "buifc":
            return {"array" if kind is np.ndarray else "scalar": self._store(value, value, path)}
        fix = "save its state_dict()" if hasattr(value, "state_dict") else "use tensors, numbers, text and containers"
        what = f"an array of {value.dtype}" if kind is np.ndarray else f"a {kind.__name__}"
        raise TypeError(f"cannot save {_describe(path)}, which is {what}; {fix}")

    def _store(self, owner: Tensor | NumPyArray | np.generic | bytes, array: Array, path: _Path) -> str:
        """Names follow the keys, so that other tools find a flat state_dict as they expect it."""
        if id(owner) not in self._names:
            name = ".".join(map(str, path)).encode(errors="replace").decode() or "value"
            while name in self.arrays or name == "__metadata__":
                name += f"#{len(self.arrays)}"
            self._names[id(owner)], self.arrays[name] = name, np.asarray(array)
        return self._names[id(owner)]


def _describe(path: _Path) -> str:
    return "obj" + "".join(f"[{key!r}]" for key in path)


def _checksum(tree: str, arrays: Mapping[str, Array]) -> str:
    total = zlib.crc32(tree.encode(errors="replace"))
    for name, array in sorted(arrays.items()):
        heading = f"{name} {array.dtype.name} {' '.join(map(str, array.shape))}\n"
        total = zlib.crc32(bytes_of(array), zlib.crc32(heading.encode(errors="replace"), total))
    return f"{total:08x}"


def write(path: PathLike, state: Any) -> None:
    encoder = _Encoder()
    tree = json.dumps(encoder.encode(state, ()), separators=(",", ":"))
    metadata = {_VERSION_KEY: str(VERSION), _TREE_KEY: tree, _CHECKSUM_KEY: _checksum(tree, encoder.arrays)}
    write_arrays(path, encoder.arrays, metadata)


def _widened(array: Array) -> Array:
    """Other programs' bfloat16 weights load into a float32 model."""
    return array.astype(FLOAT32) if array.dtype == BFLOAT16 else array


def read(path: PathLike, as_tensor: AsTensor) -> Any:
    with ArrayFile(path, "a checkpoint") as file:
        version, tree, checksum = map(file.metadata.get, _KEYS)
        if version is not None and version.isdecimal() and len(version) < 9 and int(version) > VERSION:
            raise FileFormatError(
                f"{file.path} is a checkpoint of version {version}, and this reads up to {VERSION}; upgrade dy2static"
            )
        if version is tree is checksum is None:
            return {name: as_tensor(_widened(file.read(name))) for name in file.names}
        arrays = {name: file.read(name) for name in file.names}
    if version != str(VERSION) or tree is None or checksum != _checksum(tree, arrays):
        raise FileFormatError(f"{file.path} is corrupted: its contents do not match its version and checksum")
    try:
        return _Decoder(arrays, as_tensor).decode(json.loads(tree))
    except FileFormatError:
        raise
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise FileFormatError(f"{file.path} is corrupted: its structure is not valid ({error!r:.200})") from None


class _Decoder:
    def __init__(self, arrays: Mapping[str, Array], as_tensor: AsTensor) -> None:
        self._arrays, self._made = arrays, dict[tuple[str, str], Any]()
        self._leaves: dict[str, Callable[[Array], Any]] = {
            "tensor": as_tensor,
            "array": np.asarray,
            "scalar": lambda array: array[()],
            "bytes": np.ndarray.tobytes,
        }

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](self.decode(content))
        if tag in ("tuple", "float"):
            return tuple(self.decode(content)) if tag == "tuple" else float(content)
        if (tag, content) not in self._made:
            self._made[tag, content] = self._leaves[tag](self._arrays[content])
        return self._made[tag, content]
