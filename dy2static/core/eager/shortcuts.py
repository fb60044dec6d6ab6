"""Rules that eager mode keeps running on small tensors of the same types, as plain lists of NumPy calls.

A composite or a VJP spends most of its time deciding which ops to apply, and decides the same for the same types.
The list has the same kernels in the same order, so taking it changes no bit of a result.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir import dims, ops, passes, prim
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import Value, as_tuple, grad_enabled, setting
from dy2static.ir.ops import half
from dy2static.ir.program import Block, Operation, Var
from dy2static.ir.types import Array, TensorType

from .large_ops import LARGE
from .values import quietly, silent

USES_BEFORE_LISTING = 16  # Making a list takes about as long as this many uses save.
_LARGEST_CONSTANT = 256  # Elements.

# From the operands to the results, or None for some.
Spelling: TypeAlias = Callable[[Sequence[Value]], Sequence[Any]]


def exact(attributes: Iterable[Any]) -> list[str]:
    """What tells apart the attributes that compare equal, as 0.0 and -0.0 do."""
    return [repr(each) for each in attributes if isinstance(each, (float, np.floating))]


class Shortcuts:
    """Those of one op on one set of types. A key stands for everything else that the rule depends on."""

    __slots__ = ("known",)

    def __init__(self) -> None:
        self.known: dict[Hashable, _Calls | int | None] = {}  # Until there is a list, the count of uses.

    def run(self, key: Hashable, arrays: list[Array], spell: Callable[..., Any], *context: Any) -> Any:
        """The arrays that `spell(values, *context)` gives, or None if the caller has to run the rule itself."""
        calls = self.known.get(key, 0)
        if type(calls) is int:
            is_due = calls >= USES_BEFORE_LISTING
            calls = self.known[key] = _listed(arrays, lambda values: spell(values, *context)) if is_due else calls + 1
        if type(calls) is not _Calls:
            return None
        try:
            return silent.copy().run(calls.run, arrays)
        except Exception:  # The rule will raise it again, and say where.
            return None


class _Calls:
    """Values are numbered: None, the constants, the operands, then the result of each call."""

    __slots__ = ("calls", "constants", "results")

    def __init__(self, block: Block, results: Sequence[Var | None]) -> None:
        known: dict[Var | None, Any] = {None: None}
        remaining = []
        for each in block.ops:
            is_tiny = each.results and dims.static_size(each.result.shape) <= _LARGEST_CONSTANT
            if is_tiny and all(var in known for var in each.inputs):
                known[each.result] = quietly(_kernel(each), *[known[var] for var in each.inputs])
            else:
                remaining.append(each)
        computed = [each.result if each.results else object() for each in remaining]
        numbers = {var: i for i, var in enumerate([*known, *block.params, *computed])}
        self.constants = list(known.values())
        self.calls = [(_kernel(each), _picker([numbers[var] for var in each.inputs])) for each in remaining]
        self.results = _picker([numbers[var] for var in results])

    def run(self, arrays: list[Array]) -> Any:
        values = self.constants + arrays
        for kernel, operands in self.calls:
            values.append(kernel(*operands(values)))
        return self.results(values)


def _picker(numbers: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(numbers) > 1:
        return operator.itemgetter(*numbers)
    return operator.itemgetter(slice(numbers[0], numbers[0] + 1) if numbers else slice(0))


def _kernel(operation: Operation) -> Any:
    op, attributes = operation.op, operation.attributes
    assert op.kernel is not None
    return (not attributes and getattr(op, "ufunc", None)) or functools.partial(op.kernel, np, **attributes)


def _listed(arrays: Sequence[Array], spell: Spelling) -> _Calls | None:
    block = Block()
    operands = [block.add_param(TensorType(array.shape, array.dtype)) for array in arrays]
    try:
        with Builder(block).active(), setting(grad_enabled, False):
            results = as_tuple(spell(operands))
        block.yields = [each for each in results if each is not None]
        if not block.yields or not all(isinstance(each, Var) for each in block.yields):
            return None
        block.ops = prim.lower(block.ops, lambda each: each.op.routine is None)  # The rule would round otherwise.
        passes.remove_dead_code(block)
        return _Calls(block, results) if all(map(_is_plain, block.ops)) else None
    except Exception:
        return None


def _is_plain(operation: Operation) -> bool:
    """Whether eager mode would just call its kernel. A list holds all its values to the end, so they must be small."""
    op, values = operation.op, [*operation.inputs, *operation.results]
    if operation.blocks or op.kernel is None or (op is not ops.check and (op.effect or len(operation.results) != 1)):
        return False
    is_small = all(dims.is_static(var.shape) and dims.static_size(var.shape) < LARGE for var in values)
    return is_small and not half.must_widen(op, operation.inputs, operation.attributes)
