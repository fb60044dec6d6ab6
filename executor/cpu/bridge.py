"""Compiling a program, and wrapping it as a Python function (see runtime/python.c)."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence

import numpy as np

from dy2static.ir import ops
from dy2static.ir.errors import locate
from dy2static.ir.ops.effects import failed_check
from dy2static.ir.ops.indexing import index_error
from dy2static.ir.program import Block, Operation, Program, Var
from dy2static.ir.types import Array, DType, innermost

from ..base import Executable
from ..plan.loads import lent_arrays
from ..plan.sizes import size_error
from . import toolchain
from .driver import Driver
from .source import NativeSource


class NativeProgram(NativeSource):
    """`run` is the function that runs the compiled program."""

    def __init__(self, program: Program, kept: int = 0, steady: Collection[int] = ()) -> None:
        super().__init__(program, steady)
        self.run = load(self.units, self.driver, self.program.body, kept, self.constants)


def _signature(variables: Sequence[Var], strided: Collection[int] = ()) -> tuple[tuple[DType | int, ...], ...]:
    """A `Spec` for each."""
    tensors = enumerate(innermost(var.type) for var in variables)
    return tuple((x.dtype, x.dtype.itemsize, len(x.shape), x.dtype.kind == "b", i in strided) for i, x in tensors)


def load(
    units: Sequence[toolchain.Unit], driver: Driver, body: Block, kept: int, constants: tuple[Array, ...]
) -> Executable:
    hosts = tuple(
        (_callable(each), _signature(each.inputs), _signature(each.results), each.op is ops.library_call)
        for each in driver.hosts
    )
    numpy_api = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    inputs = _signature(body.params, lent_arrays(body, only_strided=True))
    interface = inputs, _signature(body.yields), kept, driver.buffers.slot_count, constants
    return toolchain.load_program(units, (*interface, hosts, _raiser(driver.failures), _contiguous, numpy_api))


def _callable(host: Operation) -> Callable[..., Sequence[Array]]:
    callback: Callable[..., Sequence[Array]] = host.attributes["callback"]
    assert host.op.kernel is not None
    return callback if hasattr(callback, "is_trusted") else functools.partial(host.op.kernel, np, **host.attributes)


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
