"""Reading the pickles that `paddle.save` writes, admitting only arrays of numbers and plain containers.

A pickle names the functions that rebuild its objects. Even NumPy's are unsafe on crafted arguments,
so each admitted name gets a stand-in that only records its arguments, and the arrays are built from those.
"""

from __future__ import annotations

import collections
import os
import pickle
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dy2static.ir.types import Array, DType

from ..files import FileFormatError, PathLike
from .format import AsTensor

_NAME_TABLE, _SPLIT_TABLE = "StructuredToParameterName@@", "UnpackBigParamInfor@@"
_TORCH_MAGIC = b"\x8a\x0a\x6c\xfc"


class _Refused(Exception):
    pass


@dataclass(eq=False)
class _Dtype:
    code: str
    order: str = "<"

    def __setstate__(self, state: Any) -> None:
        self.order = state[1]

    def real(self) -> DType:
        if not re.fullmatch(r"[<>|=](b1|[iu][1248]|f[248])", name := self.order + self.code):
            raise _Refused(f"an array of dtype {name[:20]!r}")
        return np.dtype(name)


@dataclass(eq=False)
class _Array:
    data: Any = None
    dtype: Any = None
    shape: Any = None
    order: Literal["C", "F"] = "C"
    is_scalar: bool = False

    def __setstate__(self, state: tuple[int, tuple[int, ...], _Dtype, bool, bytes]) -> None:
        _, self.shape, self.dtype, is_fortran, self.data = state
        self.order = "F" if is_fortran else "C"

    def real(self) -> Array:
        dtype, data, self.data = _Dtype.real(self.dtype), self.data, None
        array = np.frombuffer(data, dtype).reshape(self.shape, order=self.order)
        return np.array(array.view(np.uint8) != 0 if dtype.kind == "b" else array, dtype.name, order="C")


def _named_tensor(pair: Any) -> Any:
    """Outside a flat state_dict, Paddle writes a tensor as `tuple((name, array))`."""
    return pair[1] if len(pair) == 2 and isinstance(pair[1], _Array) else tuple(pair)


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.dtype": lambda code, *_: _Dtype(code),
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.multiarray.scalar": lambda dtype, data: _Array(data, dtype, (), is_scalar=True),
    "numpy.core.numeric._frombuffer": _Array,
    "collections.OrderedDict": collections.OrderedDict,
    "builtins.tuple": _named_tensor,
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # Protocol 2 has no bytes.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Callable[..., Any]:
        known = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        if known not in _STAND_INS:
            raise _Refused(repr(f"{module}.{name}"[:100]))
        return lambda *args: _STAND_INS[known](*args)  # A new function each time, as a pickle may set its attributes.


def is_pickle(path: PathLike) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as stream:
        head = stream.read(9)
    is_safetensors = head[4:] == b"\0\0\0\0{"  # Its first bytes are a length, and so may be anything.
    return head[:1] == b"\x80" and b"\2" <= head[1:2] <= b"\5" and not is_safetensors and head[2:6] != _TORCH_MAGIC


def _rebuilt(value: Any, leaf: AsTensor, done: dict[int, Any]) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float, str, bytes):
        return value
    if id(value) not in done:
        if kind is _Array:
            done[id(value)] = value.real()[()] if value.is_scalar else leaf(value.real())
        elif kind in (list, tuple):
            done[id(value)] = kind(_rebuilt(item, leaf, done) for item in value)
        elif kind in (dict, collections.OrderedDict):
            pairs = ((_rebuilt(key, leaf, done), _rebuilt(item, leaf, done)) for key, item in kind.items(value))
            done[id(value)] = kind(pairs)
        else:
            raise _Refused(f"a {kind.__name__}")
    return done[id(value)]


def _tidy(state: dict[Any, Any]) -> None:
    """Drop Paddle's own tables, and join the arrays that it split for an old protocol's limit on size."""
    state.pop(_NAME_TABLE, None)
    for name, entry in state.pop(_SPLIT_TABLE, {}).items():
        parts = [state.pop(part) for part in entry["slices"]]
        state[name] = _Array(b"".join(part.data for part in parts), parts[0].dtype, entry["OriginShape"])


def read(path: PathLike, as_tensor: AsTensor) -> Any:
    with open(path, "rb") as stream:
        try:
            state = _Unpickler(stream).load()
            if type(state) in (dict, collections.OrderedDict):
                _tidy(state)
            return _rebuilt(state, as_tensor, {})
        except _Refused as refusal:
            problem = f"is a pickle that holds {refusal}, and only arrays of numbers and plain containers are read"
        except (FileFormatError, OSError):
            raise
        except MemoryError:
            problem = "is corrupted, or needs more memory than there is"
        except Exception as error:  # A damaged pickle can raise nearly anything.
            problem = f"is truncated or corrupted ({error!r:.200})"
    raise FileFormatError(f"{os.fspath(path)} {problem}")
