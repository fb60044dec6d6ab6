"""A model's inputs from `.npy` and `.npz` files, and its outputs to them. Nothing is unpickled."""

from __future__ import annotations

import os
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from dy2static.ir.types import BFLOAT16, FLOAT32, Array

from .. import files
from ..core.structures import entries
from ..export.model import distinct
from ..static import InputSpec
from ..tensor.box import Tensor


def _read(path: str) -> dict[str | None, Array]:
    """The arrays of an archive by name, or the one array under None."""
    with open(path, "rb") as stream:
        if not stream.read(6).startswith((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")):
            raise ValueError(f"{path} is not a .npy or .npz file; write one with numpy.save or numpy.savez")
        stream.seek(0)
        try:
            found = np.load(stream, allow_pickle=False)
            arrays = {None: found} if isinstance(found, np.ndarray) else dict(found)
        except Exception as error:  # NumPy, zipfile and zlib each have errors of their own for a damaged file.
            raise ValueError(f"{path} cannot be read: {error}") from None
    if not all(isinstance(array, np.ndarray) and array.dtype.kind in "biufc" for array in arrays.values()):
        raise ValueError(f"{path} holds something other than arrays of real numbers")
    return arrays


def read_inputs(given: Sequence[str], specs: Sequence[InputSpec], cast: bool) -> list[Array]:
    """An array for each of `specs`. Those without a name fill the inputs that are left, in order."""
    names, named, unnamed = [str(spec.name) for spec in specs], dict[str, Array](), list[Array]()
    for argument in given:
        name, _, path = ("", "", argument) if os.path.exists(argument) else argument.partition("=")
        name, path = (name, path) if path else ("", argument)
        arrays = _read(path)
        if name and len(arrays) != 1:
            raise ValueError(f"{path} holds {len(arrays)} arrays, but `{name}` is one")
        for key, array in arrays.items():
            key = name or key
            if key is None or (key not in names and re.fullmatch(r"arr_\d+", key)):
                unnamed.append(array)
            elif key not in names or key in named:
                problem = "is given twice" if key in named else f"is not one of the model's, which are {names}"
                raise ValueError(f"input `{key}` {problem}")
            else:
                named[key] = array
    left = [name for name in names if name not in named]
    if len(unnamed) > len(left):
        raise ValueError(f"the model has {len(names)} inputs, {names}, but got {len(named) + len(unnamed)}")
    if len(unnamed) < len(left):
        raise ValueError(f"input `{left[len(unnamed)]}` is missing; the model's inputs are {names}")
    named.update(zip(left, unnamed, strict=True))
    return [_converted(named[name], spec, cast) for name, spec in zip(names, specs, strict=True)]


def _converted(array: Array, spec: InputSpec, cast: bool) -> Array:
    with warnings.catch_warnings(action="ignore"):
        converted = array.astype(spec.dtype, order="C")
        is_exact = np.array_equal(converted.astype(array.dtype), array, equal_nan=True)
    if not (cast or (is_exact and np.array_equal(converted < 0, array < 0))):
        raise ValueError(
            f"input `{spec.name}` is {array.dtype.name}, and {spec.dtype} cannot hold its values exactly; "
            "pass --cast to convert it all the same"
        )
    return converted


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Array]]:
    if isinstance(value, (tuple, list, dict, SimpleNamespace)):
        value = vars(value) if isinstance(value, SimpleNamespace) else value
        for key, item in zip(value._fields, value, strict=True) if hasattr(value, "_fields") else entries(value):
            yield from _leaves(item, f"{name}.{key}")
    elif value is not None:
        yield name, value.numpy() if isinstance(value, Tensor) else np.asarray(value)


def named_outputs(result: Any) -> dict[str, Array]:
    """Each tensor or number under its path: `output`, `output.0` or `output.logits`."""
    outputs: dict[str, Array] = {}
    for name, array in _leaves(result, "output"):
        outputs[distinct(name, outputs) if name in outputs else name] = array
    return outputs


def write_outputs(path: str, outputs: dict[str, Array]) -> None:
    if path.endswith(".npy") and len(outputs) != 1:
        raise ValueError(f"the model gave {len(outputs)} outputs, and a .npy file holds one; write a .npz")
    # NumPy's files cannot name bfloat16. float32 holds it exactly.
    outputs = {name: array.astype(FLOAT32) if array.dtype == BFLOAT16 else array for name, array in outputs.items()}
    with files.replacing(path) as stream:
        if path.endswith(".npy"):
            np.save(stream, next(iter(outputs.values())), allow_pickle=False)
            return
        with zipfile.ZipFile(stream, "w") as archive:
            for name, array in outputs.items():
                key = re.sub(r"[/\\\0]", "_", name)
                key = key if key == name else distinct(key, [*outputs, *(each[:-4] for each in archive.namelist())])
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
