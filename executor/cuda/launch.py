"""Compiling kernels, and the one place from which they are launched."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from dy2static.ir.types import ALL_DTYPES, Array, DType, c_name, dtype_kind

from ..base import ExecutorError
from .device import Gpu

Argument: TypeAlias = Array | np.generic | float

THREADS = 256  # As in prelude.cuh.
BLOCK, WARP = (THREADS,), 32
_MOST_BLOCKS = 4096  # Enough to fill a GPU several times; threads stride over what is left.
# Without fused multiply-adds, a value that another kernel computes again has the same bits.
_OPTIONS = ("--fmad=false", "--disable-warnings")

_KERNELS = Path(__file__).parent / "kernels"
_HEADERS = Path(__file__).parents[1] / "cpu" / "runtime"  # Of the functions that expressions call.
_DTYPES = {c_name(dtype): dtype for dtype in ALL_DTYPES} | {"u64": np.dtype("uint64")}


def team_for(length: int) -> int:
    """How many threads reduce so many elements together: one, a warp or a block."""
    return 1 if length <= 8 else WARP if length <= 8 * WARP else THREADS


def grid_for(threads: int) -> tuple[int]:
    return (min(-(-threads // THREADS), _MOST_BLOCKS),)


class CompileError(ExecutorError):
    """NVRTC rejected a kernel."""


class _Parameter(NamedTuple):
    name: str
    dtype: DType
    is_pointer: bool


@functools.cache
def _prelude() -> str:
    """One text, since CuPy's disk cache would not notice a change in an included file."""
    shared = [_HEADERS / name for name in ("scalar_ops.h", "half.h", "philox.h")]
    texts = (
        path.read_text()
        for path in (_HEADERS / "dtypes.h", _KERNELS / "prelude.cuh", *shared, _KERNELS / "patches.cuh")
    )
    return "typedef long long i64;\ntypedef unsigned long long u64;\n" + "".join(texts)


class Kernel:
    """CuPy hands a kernel whatever bytes it is given, so each argument is checked against the kernel's own text.

    A pointer takes an array of its dtype on the kernel's device, which must be dense. A plan, which has
    made both the text and the arguments, calls `function` itself.
    """

    def __init__(self, gpu: Gpu, text: str) -> None:
        heading = re.search(r"__global__ void (\w+)\(([^)]*)\)", text)
        assert heading is not None
        aliases = {alias: name for name, alias in re.findall(r"^typedef (\w+) (\w+);", text, re.MULTILINE)}
        self.gpu, self.name = gpu, heading[1]
        self.parameters = [
            _Parameter(name, _DTYPES[aliases.get(type_, type_)], bool(star))
            for type_, star, name in re.findall(r"(\w+) (\*?)(?:__restrict__ )?(\w+)\s*(?:,|$)", heading[2])
        ]
        try:
            self.function = gpu.cupy.RawKernel(_prelude() + text, self.name, _OPTIONS).kernel
        except gpu.cupy.cuda.compiler.CompileException as error:
            raise CompileError(f"NVRTC could not compile a kernel:\n{str(error)[:2000]}") from None

    def __call__(self, threads: int, *arguments: Argument) -> None:
        if len(arguments) != len(self.parameters):
            raise TypeError(f"the kernel {self.name} takes {len(self.parameters)} arguments, not {len(arguments)}")
        checked = tuple(map(self._checked, self.parameters, arguments))
        if threads:  # CuPy would run an empty grid as one block.
            self.function(grid_for(threads), BLOCK, checked)

    def _checked(self, parameter: _Parameter, given: Argument) -> Array:
        _, dtype, is_pointer = parameter
        if not is_pointer:
            if isinstance(given, np.generic) and given.dtype == dtype:  # int64 has two scalar types.
                return given
            if type(given) is {"b": bool, "f": float, "c": complex}.get(dtype_kind(dtype), int):
                return dtype.type(given)
        elif isinstance(given, self.gpu.cupy.ndarray):
            fits = given.dtype == dtype and given.flags.c_contiguous
            if fits and (given.data.device_id == self.gpu.index or not given.size):
                return given
        wanted = f"a dense {dtype} array on gpu:{self.gpu.index}" if is_pointer else f"a {dtype} number"
        found = f"{type(given).__name__} of {getattr(given, 'dtype', 'no dtype')}"
        raise TypeError(f"the kernel {self.name} takes {wanted} as `{parameter.name}`, but got {found}")


@functools.cache
def compiled(gpu: Gpu, text: str) -> Kernel:
    """The code pool: one kernel per device and text."""
    return Kernel(gpu, text)


@functools.cache
def from_file(gpu: Gpu, name: str, definitions: str = "") -> Kernel:
    return compiled(gpu, definitions + (_KERNELS / f"{name}.cu").read_text())
