"""The passes that take a program to C text."""

from __future__ import annotations

from collections.abc import Collection

from dy2static.ir import ops, passes
from dy2static.ir.program import Operation, Program
from dy2static.ir.types import Array, innermost

from ..base import ExecutorError
from ..library import call_libraries, has_routine
from ..plan.fusion import fuse
from ..plan.loads import isolate_loads
from ..plan.lowering import lowered
from ..plan.rearrangements import rearrange
from ..plan.strides import StridePlan
from . import toolchain
from .addends import add_in_products
from .destinations import store_from_kernels
from .driver import Driver
from .finishing import finish_in_convolutions
from .gathers import gather_in_kernels
from .in_place import keep_writes_in_place
from .independence import independent_loops
from .matvecs import fuse_matvecs
from .packing import pack_reused_operands
from .pooling import is_direct_pool, pool_directly
from .sliding import view_sliding_windows
from .special import native_library_call
from .statements import HEADERS, is_direct_convolution
from .stencils import add_windows_together
from .threads import thread_count
from .weights import take_packed_weights
from .windows import write_from_kernels

_MAX_RANK = 12  # As in dy2static.h.
_LONG_DRIVER = 1500  # Lines. Optimising more takes the compiler longer than it saves.
_UNIT_TEXT = 5000  # Characters. Less takes no longer to compile than another compiler takes to start.
# GCC's partial redundancy elimination turns a chain of selections into branches, and the loop is then not vectorised.
# The lanes of a reduction stay in registers only if their loops are unrolled, and none becomes a `memset`.
# Before GCC 12, the pragma would discard the other flags.
_KERNEL_HEADER = """#if __GNUC__ >= 12 && !defined(__clang__)
#pragma GCC optimize("no-tree-pre", "peel-loops", "no-tree-loop-distribute-patterns")
#endif
#include "dy2static.h"
"""


class NativeSource:
    """A program as C, in `units`. `program` is its fused form, which takes `constants` as its last inputs.

    Before those come the panels of `packed_weights`, which are some of the inputs that are `steady`.
    """

    def __init__(self, program: Program, steady: Collection[int] = (), has_python: bool = True) -> None:
        program = lowered(program, runs_whole=lambda each: _runs_whole(each) or (has_python and has_routine(each)))
        self.program = program
        if has_python:
            call_libraries(program, native_library_call)
        body = program.body
        pool_directly(program)
        rearrange(program)
        view_sliding_windows(program)
        variables = [*body.params, *(var for operation in body.walk() for var in operation.results)]
        if any(len(innermost(var.type).shape) > _MAX_RANK for var in variables):
            raise ExecutorError(f"the native executor takes tensors of at most {_MAX_RANK} dimensions")
        self.packed_weights = take_packed_weights(body, steady)
        fuse_matvecs(program)
        pack_reused_operands(body)
        add_in_products(program)
        finish_in_convolutions(program)
        add_windows_together(program)
        keep_writes_in_place(program)
        isolate_loads(program)
        gather_in_kernels(program)
        self.constants = _constants_as_inputs(program)
        independent = independent_loops(body)
        strides = StridePlan(body, merges_sizes=True)
        fuse(body, strides)
        store_from_kernels(body, strides)
        passes.verify_if_asked(program)
        write_from_kernels(body, strides)
        self.driver = Driver(body, strides, independent)
        self.units = _units(self.driver)


def _runs_whole(operation: Operation) -> bool:
    return is_direct_convolution(operation) or is_direct_pool(operation)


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
    parts = [_KERNEL_HEADER] * min(len(kernels), thread_count(), 1 + sum(map(len, kernels)) // _UNIT_TEXT)
    for kernel in kernels:
        parts[min(range(len(parts)), key=lambda i: len(parts[i]))] += kernel
    lines = len(driver.code.lines) + sum(each.count("\n") for each in driver.functions)
    level = "-O1" if lines < _LONG_DRIVER else "-O0"
    if driver.has_scalar_loop:  # Its time is in the driver itself.
        level = "-O2" if lines < 4 * _LONG_DRIVER else "-O1"
    text = HEADERS + driver.source()
    return [*(toolchain.Unit(part, ("-O2",)) for part in parts), toolchain.Unit(text, (level,))]
