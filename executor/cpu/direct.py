"""Calling a native program on the user's own arrays and numbers (see runtime/python_direct.c)."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2static.ir import dims
from dy2static.ir.program import Block
from dy2static.ir.types import TensorType

from ..base import Executable
from .toolchain import load_runtime

_MAX_RANK = 12  # As in dy2static.h.
_BRIEF = 10_000  # Elements, over all of a program's ops. Giving up the GIL for fewer costs more than it gains.

Form = enum.IntEnum("Form", "ARRAY FLOAT INT NUMPY_SCALAR BOOL COMPLEX", start=0)
_FORMS = {np.ndarray: Form.ARRAY, float: Form.FLOAT, int: Form.INT, bool: Form.BOOL, complex: Form.COMPLEX}


class Operand(NamedTuple):
    """An object of exactly this class. An array must be dense, and if it is written, share memory with no other."""

    kind: type
    is_written: bool = False


def is_native(run: Executable) -> bool:
    return getattr(run, "__name__", "") == "compiled_program"


def direct_call(
    run: Any, body: Block, operands: Sequence[Operand], results: Sequence[tuple[int, type]]
) -> Callable[..., tuple[Any, ...] | None]:
    """The function checks its operands against the types of `body`'s parameters, and gives None if one differs.

    Otherwise it makes a new object for each of the `results`: the position of an output, and the class for it.
    """
    firsts: dict[dims.Dim, int] = {}

    def wanted(size: dims.Dim, place: int) -> int:
        return size if isinstance(size, int) else -1 if firsts.setdefault(size, place) == place else -2 - firsts[size]

    described = []
    for i, (param, (kind, is_written)) in enumerate(zip(body.params, operands, strict=True)):
        sizes = [wanted(size, i * _MAX_RANK + axis) for axis, size in enumerate(param.shape)]
        described.append((kind, _form(kind), is_written, *sizes))
    _, (_, _, _, _, constants, *_) = program = run.__self__  # As bridge.py describes it.
    described += [(type(each), _form(type(each)), False, *each.shape) for each in constants]
    make = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 5)(("d2s_direct_call", load_runtime()))
    forms = tuple((position, _form(kind)) for position, kind in results)
    call: Callable[..., Any] = make(program, tuple(described), forms, (object.__basicsize__, _is_brief(body)))
    return call


def _form(kind: type) -> int:
    return _FORMS.get(kind, Form.NUMPY_SCALAR)


def _is_brief(body: Block) -> bool:
    operations = list(body.walk())
    types = [var.type for each in operations for var in (*each.inputs, *each.results)]
    if any(each.op.loops or each.op.calls_python for each in operations):
        return False
    shapes = [each.shape if isinstance(each, TensorType) else (dims.ANY,) for each in types]
    return all(map(dims.is_static, shapes)) and sum(map(dims.static_size, shapes)) < _BRIEF
