"""Compiling a program, and wrapping it as a Python function (see runtime/python.c)."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops, passes
from dy2static.ir.errors import locate
from dy2static.ir.ops.effects import call_host, failed_check
from dy2static.ir.ops.indexing import index_error
from dy2static.ir.program import Operation, Program, Var
from dy2static.ir.types import Array, innermost

from ..base import Executable, ExecutorError
from ..fusion import fuse
from ..lowering import lowered
from ..rearrangements import rearrange
from ..sizes import size_error
from ..strides import Layouts
from . import toolchain
from .addends import add_in_products
from .driver import Driver
from .packing import pack_reused_operands
from .statements import is_direct_convolution
from .threads import thread_count

_MAX_RANK = 12  # As in dy2static.h.
_LONG_DRIVER = 1500  # Lines. Optimising more takes the compiler longer than it saves.


class NativeSource:
    """A program as C, in `units`. `program` is its fused form, which takes `constants` as its last inputs."""

    def __init__(self, program: Program) -> None:
        self.program = program = lowered(program, runs_whole=is_direct_convolution)
        body = program.body
        rearrange(program)
        variables = [*body.params, *(var for operation in body.walk() for var in operation.results)]
        if any(len(innermost(var.type).shape) > _MAX_RANK for var in variables):
            raise ExecutorError(f"the native executor takes tensors of at most {_MAX_RANK} dimensions")
        pack_reused_operands(body)
        add_in_products(program)
        self.constants = _constants_as_inputs(program)
        layouts = Layouts(body, merges_sizes=True)
        fuse(body, layouts)
        passes.checkpoint(program)
        self.driver = Driver(body, layouts)
        self.units = _units(self.driver)


class NativeProgram(NativeSource):
    """`run` is the function that runs the compiled program."""

    def __init__(self, program: Program, kept: int = 0) -> None:
        super().__init__(program)
        body = self.program.body
        self.run = _load(self.units, self.driver, body.params, body.yields, kept, self.constants)


def _constants_as_inputs(program: Program) -> tuple[Array, ...]:
    """Arrays stay out of the C text: they become the last inputs."""
    arrays = []
    for block in program.blocks:
        for operation in block.ops:
            if operation.op is ops.constant:
                arrays.append(operation.attributes["array"])
                program.body.params.append(operation.result)
        block.ops = [operation for operation in block.ops if operation.op is not ops.constant]
    return tuple(arrays)


def _units(driver: Driver) -> list[toolchain.Unit]:
    kernels = sorted((text.replace("@", name) for text, name in driver.kernels.items()), key=len, reverse=True)
    parts = ['#include "dy2static.h"\n'] * min(len(kernels), thread_count())
    for kernel in kernels:
        parts[min(range(len(parts)), key=lambda i: len(parts[i]))] += kernel
    level = "-O1" if len(driver.code.lines) < _LONG_DRIVER else "-O0"
    return [*(toolchain.Unit(part, ("-O2",)) for part in parts), toolchain.Unit(driver.source(), (level,))]


def _signature(variables: Sequence[Var]) -> tuple[tuple[Any, int, int], ...]:
    tensors = [innermost(var.type) for var in variables]
    return tuple((type_.dtype, type_.dtype.itemsize, len(type_.shape)) for type_ in tensors)


def _load(
    units: Sequence[toolchain.Unit],
    driver: Driver,
    inputs: Sequence[Var],
    outputs: Sequence[Var],
    kept: int,
    constants: tuple[Array, ...],
) -> Executable:
    wrap = toolchain.load_runtime().d2s_wrap_program
    wrap.argtypes, wrap.restype = [ctypes.c_void_p, ctypes.py_object], ctypes.py_object
    function = ctypes.CDLL(toolchain.library("program", units)).d2s_program
    hosts = tuple(
        (functools.partial(call_host, np, **each.attributes), _signature(each.inputs), _signature(each.results))
        for each in driver.hosts
    )
    numpy_api = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    description = (
        _signature(inputs),
        _signature(outputs),
        kept,
        len(driver.numbers),
        constants,
        hosts,
        _raiser(driver.failures),
        _contiguous,
        numpy_api,
    )
    executable: Executable = wrap(ctypes.cast(function, ctypes.c_void_p), description)
    return executable


def _contiguous(array: Array) -> Array:
    return np.array(array, order="C")


def _raiser(failures: Sequence[tuple[Operation, bool]]) -> Callable[[int, tuple[int, ...]], None]:
    """C reports only a number and some integers; the message is made here."""

    def fail(number: int, details: tuple[int, ...]) -> None:
        operation, checks_sizes = failures[number]
        if checks_sizes:
            error = size_error(operation, details)
        elif operation.op is ops.check:
            error = failed_check(operation.attributes["error"], operation.attributes["message"], details)
        else:
            error = index_error(*details)
        raise locate(error, "" if operation.op is ops.check else operation.type, operation.location)

    return fail
