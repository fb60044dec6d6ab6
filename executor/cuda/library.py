"""A library's routine on a GPU. NumPy hands a call on CuPy's arrays to CuPy, which has cuFFT and cuSOLVER."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

import numpy as np

from dy2static.ir import types
from dy2static.ir.dispatch import as_tuple
from dy2static.ir.errors import ConversionError, locate
from dy2static.ir.ops.library import LibraryCall, call_library
from dy2static.ir.types import Array, TensorType, Type, innermost

from .device import Gpu, is_on_host


def call_on_gpu(gpu: Gpu, arrays: Sequence[Array], *, callback: LibraryCall, results: tuple[Type, ...]) -> list[Array]:
    """CuPy never turns its array into NumPy's unasked, so what it lacks fails, and cannot run on the host unseen."""
    if not any(each.shape for each in arrays):
        scalars = [each if is_on_host(each) else gpu.download(each) for each in arrays]
        found = call_library(np, *scalars, callback=callback, results=results)
        return [gpu.upload(each) if each.shape else each for each in found]
    try:
        with importlib.import_module("cupyx").errstate(linalg="raise"):
            found = as_tuple(callback.function(*arrays))
    except np.linalg.LinAlgError as error:
        gpu.settle()  # A bad index may be the cause.
        raise locate(np.linalg.LinAlgError(callback.problem or str(error)), "", callback.location) from None
    except (TypeError, AttributeError, NotImplementedError, ImportError) as error:
        raise ConversionError(
            f"`{callback.name}` cannot run on a GPU.",
            why=f"CuPy does not have all that it needs ({error}).",
            fix="Move its operands to the CPU first.",
            at=callback.location,
        ) from None
    # A copy, since the program may write to it, and it may be one of the operands.
    made = [each if isinstance(each, gpu.cupy.ndarray) else gpu.upload(np.asarray(each)) for each in found]
    made = [each.astype(innermost(type_).dtype, order="C") for each, type_ in zip(made, results, strict=True)]
    if not all(
        types.covers(type_, TensorType(each.shape, each.dtype)) for each, type_ in zip(made, results, strict=True)
    ):
        raise TypeError(f"`{callback.name}` has results of other shapes in CuPy than in NumPy")
    return made
