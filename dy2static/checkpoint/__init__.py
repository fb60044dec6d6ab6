"""Saving and loading nested state."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import Any

from dy2static.ir.types import BFLOAT16, DTYPES, FLOAT32

from ..core.eager.values import EagerValue
from ..core.tracer import is_tracing
from ..files import FileFormatError, PathLike
from ..runtime.objects.purity import untraceable
from ..tensor.box import Tensor
from ..tensor.devices import placed
from ..tensor.typing import NumPyArray
from . import format, pickles

__all__ = ["load", "save"]


def _check_call(name: str, path: PathLike, unsupported: Collection[str]) -> None:
    if is_tracing():
        raise untraceable(f"`ds.{name}`", "Move it out of the converted function.")
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"the path must be text or a Path, but got {type(path).__name__}")
    if not os.path.basename(path):
        raise ValueError(f"the path must name a file, but got {os.fspath(path)!r}")
    if unsupported:
        raise TypeError(f"{name} does not support {', '.join(unsupported)}")


def save(obj: Any, path: PathLike, protocol: int = 4, **configs: Any) -> None:
    """Write tensors, arrays, numbers and text, nested in dicts, lists and tuples, to one safetensors file.

    Whatever happens meanwhile, `path` holds either the old file or the whole new one.
    """
    _check_call("save", path, configs)
    if protocol != 4:
        raise ValueError("save writes no pickle, so `protocol` cannot be chosen")
    format.write(path, obj)


def load(path: PathLike, *, return_numpy: bool = False, **configs: Any) -> Any:
    """Read what `save` or `paddle.save` wrote, or a plain safetensors file as a dict. No code in the file runs.

    Tensors come on the default device, or with `return_numpy` as arrays. bfloat16 becomes float32, unless `save`
    wrote it; a pickle holds it as uint16, which `return_numpy` leaves as it is.
    A damaged or foreign file raises `ValueError`.
    """
    _check_call("load", path, configs)
    is_pickle = pickles.is_pickle(path)

    def as_tensor(array: NumPyArray) -> Tensor | NumPyArray:
        if return_numpy:
            return array
        if is_pickle and array.dtype.name == "uint16":  # Paddle has no such tensors, and stores bfloat16 so.
            array = array.view(BFLOAT16).astype(FLOAT32)
        if array.dtype.name not in DTYPES:
            raise FileFormatError(f"{os.fspath(path)} holds {array.dtype}, which no tensor can; pass return_numpy=True")
        return Tensor._of(placed(EagerValue(array), None))

    return (pickles.read if is_pickle else format.read)(path, as_tensor)
