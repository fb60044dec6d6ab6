"""Eager ops on large tensors that NumPy would do in many passes, or on one core, run as compiled programs.

Whether an op is compiled follows from its sizes alone, so a run always rounds alike. Its program is
compiled for unknown sizes, and so once for each pattern of equal ones.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dy2static import executor
from dy2static.backward.registry import Vjp
from dy2static.ir import dims, ops, prim
from dy2static.ir.builder import Builder
from dy2static.ir.dims import Dim
from dy2static.ir.dispatch import Attributes, Op, Value, as_tuple, grad_enabled, setting
from dy2static.ir.prim import convolution, pooling, statistics
from dy2static.ir.program import Program
from dy2static.ir.types import Array, DType, TensorType

from .values import EagerValue

LARGE = 1 << 14  # Elements.

_WITH_GRADIENTS = {
    *(ops.matmul, prim.gelu, prim.relu, prim.leaky_relu, prim.sigmoid, prim.silu, prim.softmax, prim.log_softmax),
    *(prim.logsumexp, prim.softmax_cross_entropy, *statistics.NORMALIZATIONS),
}
_OPS = {*_WITH_GRADIENTS, *convolution.CONVOLUTIONS, ops.erf, ops.tanh, pooling.max_pool2d, pooling.avg_pool2d}
_MOST_PROGRAMS = 1024
_programs: dict[Hashable, tuple[executor.Executable, list[bool]]] = {}

Shapes = Sequence[tuple[Dim, ...]]


def is_large(op: Op, arrays: Sequence[Array], attributes: Attributes) -> bool:
    if op is ops.random_bits:
        return bool((attributes["shape"][0] or 0) >= 8 * LARGE)
    return op in _OPS and max(array.size for array in arrays) >= LARGE


def is_available() -> bool:
    return executor.choose() == "native"


def _pattern(shapes: Shapes, fixed: Sequence[int] = ()) -> tuple[tuple[int, ...], ...]:
    """Each size but 1 and the `fixed` ones becomes a negative number, the same for equal sizes."""
    numbers: dict[Dim, int] = {size: size for size in (1, *fixed)}
    return tuple(tuple([numbers.setdefault(size, -len(numbers)) for size in shape]) for shape in shapes)


def _run(key: Hashable, arrays: Sequence[Array], pattern: Shapes, spell: Callable[..., Any]) -> list[Array | None]:
    """`spell(values, shapes)` gives the results, or None for some. `pattern` starts with the shapes of `arrays`."""
    dtypes = tuple([array.dtype for array in arrays])
    found = _programs.get(key := (key, pattern, dtypes))
    if found is None:
        if len(_programs) >= _MOST_PROGRAMS:
            _programs.clear()
        found = _programs[key] = _compile(pattern, dtypes, spell)
    outputs = iter(found[0](arrays, None, False))
    return [next(outputs) if is_present else None for is_present in found[1]]


def _compile(
    pattern: Shapes, dtypes: Sequence[DType], spell: Callable[..., Any]
) -> tuple[executor.Executable, list[bool]]:
    symbols, program = collections.defaultdict[Dim, Dim](dims.fresh), Program()
    shapes = [
        tuple(size if isinstance(size, int) and size >= 0 else symbols[size] for size in shape) for shape in pattern
    ]
    values = [program.body.add_param(TensorType(*pair)) for pair in zip(shapes, dtypes, strict=False)]
    with Builder(program.body).active() as builder, setting(grad_enabled, False):
        results = as_tuple(spell(values, shapes[len(values) :]))
        builder.finish([result for result in results if result is not None])
    run = executor.with_fallback(functools.partial(executor.prepare, program), None)
    return run, [result is not None for result in results]


def run_op(op: Op, arrays: Sequence[Array], attributes: Attributes) -> tuple[Array, ...]:
    if op is ops.random_bits:  # Its length becomes an operand, so that one program serves all.
        arrays, attributes = [*arrays, np.array(attributes["shape"][0])], {"shape": (None,)}
    window = arrays[1].shape[2:] if op in (convolution.conv2d, convolution.conv2d_input_gradient) else ()
    pattern = _pattern([array.shape for array in arrays], window)
    return tuple(_run((op, *attributes.items()), arrays, pattern, lambda values, _: op(*values, **attributes)))


def has_gradient(op: Op) -> bool:
    return op in _WITH_GRADIENTS


def run_vjp(
    rule: Vjp, grad: Any, arguments: dict[str, Any], shapes: Shapes, needs: Sequence[bool]
) -> list[Value | None]:
    """As `rule([grad], arguments, shapes, needs)`, but nothing is recorded."""
    saved = [name for name, _ in rule.values]
    arrays = [value.array for value in (grad, *[arguments[name] for name in saved])]

    def spell(values: Sequence[Value], operand_shapes: Shapes) -> Any:
        return rule(values[:1], arguments | dict(zip(saved, values[1:], strict=True)), operand_shapes, needs)

    key = (rule, *needs, *[arguments[name] for name in rule.attributes])
    found = _run(key, arrays, _pattern([*(array.shape for array in arrays), *shapes]), spell)
    return [None if array is None else EagerValue(array) for array in found]
