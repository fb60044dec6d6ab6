"""A builder that adds a run-time check wherever an executor would trust whoever built the program.

The type rules make an op's operands agree. They assume that sizes are neither negative nor
overflowing, that a window lies inside its tensor, and a few things more. This checks those, so that
ops from a file cannot reach outside their buffers. A check that the sizes decide is not emitted.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from dy2static.ir import dims, ops, passes, types
from dy2static.ir.builder import Builder
from dy2static.ir.dims import Dim, Symbol
from dy2static.ir.dispatch import Attributes, Op, Size, Value, grad_enabled, setting
from dy2static.ir.ops.linalg import patch_counts
from dy2static.ir.program import Block, Operation, Role, Var
from dy2static.ir.types import FLOAT64, INDEX, TensorType, Type, dtype_kind

from .opset import LARGEST_SIZE, is_within_limits

LONGEST_LIST = 2**28
MOST_OPS = 1_000_000
_LONGEST_FORMULA = 64  # Of a size, in terms. Comparing two formulas takes time that grows with them.
_OPERATORS: dict[str, Callable[[Size, Size], Size]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "max": ops.larger,
    "min": ops.smaller,
}


class CheckingBuilder(Builder):
    """Without `checks`, only what is wrong for certain is refused. That is for a program that will be saved again."""

    def __init__(self, block: Block, checks: bool = True) -> None:
        super().__init__(block)
        self.checks, self.op_count = checks, 0
        self._sources: dict[Symbol, tuple[Var, int | None]] = {}  # A tensor's axis, or a scalar, that has this size.
        self._facts: dict[Hashable, Block] = {}  # Each holds while its block is open.
        self._added: set[Operation] = set()
        self._is_in_rule = self._is_adding = False

    def apply(self, op: Op, inputs: Sequence[Value], attributes: Attributes) -> Sequence[Var]:
        self.op_count += 1
        if self.op_count > MOST_OPS:
            raise ValueError(f"the program has more than {MOST_OPS:,} ops")
        if self._is_adding:
            return super().apply(op, inputs, attributes)
        operands = [self.as_var(value) for value in inputs]
        for var in operands:
            self.note(var)
        if op.rule is not None:
            self._check_rule(op, operands, attributes)
        else:
            self._check_operands(op, operands, attributes)
        results = super().apply(op, operands, attributes)
        for var in results:
            var.type = self._computable(var.type)
            if not is_within_limits(var.type):
                raise ValueError(f"a result of type {var.type} is too large")
        if op is ops.floor_divide:
            self._check_quotient(results[0])
        for var in results:
            self.note(var)
        return results

    # Sizes as values

    def note(self, var: Var) -> None:
        """Learn where the sizes of `var` can be read."""
        if not isinstance(var.type, TensorType):
            return
        for axis, dim in [*enumerate(var.shape), (None, var.type.value)]:
            # Inside a rule a formula is computed again, or a check would keep the rule's tensors alive.
            if isinstance(dim, Symbol) and not self._has_source(dim) and (not self._is_in_rule or _is_leaf(dim)):
                self._sources[dim] = (var, axis)
            # A formula's value is still checked if a tensor has it, since that tensor may be dead code.
            if isinstance(dim, Symbol) and axis is not None and _is_leaf(dim):
                self._is_new(("size", dim))

    def _has_source(self, symbol: Symbol) -> bool:
        scope = self._sources[symbol][0].scope if symbol in self._sources else Block()
        return scope is None or scope.is_open

    def _is_known(self, fact: Hashable) -> bool:
        return fact in self._facts and self._facts[fact].is_open

    def _is_new(self, fact: Hashable) -> bool:
        if self._is_known(fact):
            return False
        self._facts[fact] = self.block
        return True

    def _dim_of(self, scalar: Var) -> Dim:
        if scalar.tensor_type.value is not None:
            return scalar.tensor_type.value
        self._sources[symbol := dims.fresh()] = (scalar, None)
        return symbol

    def size_of(self, dim: Dim) -> Size:
        """The value of a dimension that some tensor or scalar in scope has."""
        if isinstance(dim, int):
            return dim
        with self._adding():
            if self._has_source(dim):
                var, axis = self._sources[dim]
                return var if axis is None else ops.dim(var, axis=axis)
            assert not _is_leaf(dim), "every size in scope has a source"
            terms: list[Size] = [
                ops.as_index(self.size_of(term)) for term in dim.operands if (dim.operator, term) != ("*", 1)
            ]
            return functools.reduce(_OPERATORS[dim.operator], terms)

    def _can_compute(self, dim: Dim) -> bool:
        leaves = _leaves(dim)
        return leaves is not None and (leaves == [dim] or all(map(self._has_source, leaves)))

    def _computable(self, type_: Type) -> Type:
        """Forget each formula that a check could not compute, such as one over a caller's sizes."""
        if not isinstance(type_, TensorType):
            return type_
        shape = tuple(dim if isinstance(dim, int) or self._can_compute(dim) else dims.fresh() for dim in type_.shape)
        is_kept = type_.value is not None and self._can_compute(type_.value)
        return TensorType(shape, type_.dtype, type_.value if is_kept else None)

    def admit(self, value: Value) -> Var:
        """A value from outside, under a type whose sizes can all be computed here."""
        var = self.as_var(value)
        computable = self._computable(var.type)
        if computable != var.type or types.innermost(computable).value != types.innermost(var.type).value:
            with setting(grad_enabled, True):
                return self.as_var(ops.identity(var))
        return var

    @contextlib.contextmanager
    def _adding(self) -> Iterator[None]:
        before, self._is_adding = self._is_adding, True
        try:
            yield
        finally:
            self._is_adding = before

    def require(
        self, holds: Callable[..., Value | bool], sizes: Sequence[Dim], message: str, key: Hashable = None
    ) -> None:
        """Check `holds(*sizes)`: on ints if all are static, or else in float64, where no value can wrap round."""
        if dims.is_static(sizes):
            if not holds(*sizes):
                raise ValueError(message.format(*sizes))
        elif self.checks and self._is_new(key or (message, *sizes)):
            with self._adding():
                values = [ops.as_index(self.size_of(size)) for size in sizes]
                ok = holds(*(ops.cast(value, FLOAT64) for value in values))
                ops.require(ok, ValueError, message, *values[: message.count("{}")])
            self._added.add(self.block.ops[-1])

    def conform(self, value: Value, shape: Sequence[Dim | None]) -> Var:
        """`value` as a tensor of `shape`, which is checked. None stands for any size."""
        self.note(var := self.as_var(value))
        wanted = [have if want is None else want for have, want in zip(var.shape, shape, strict=True)]
        if tuple(wanted) == var.shape:
            return var
        for have, want in zip(var.shape, wanted, strict=True):
            if have != want:
                self.require(_equal, [have, want], "a size is {}, where the saved model has {}")
        pattern, sizes = ops.split_sizes(map(self.size_of, wanted))
        with self._adding(), setting(grad_enabled, True):
            result = self.as_var(ops.reshape_op(var, *sizes, shape=pattern))
        result.type, self.block.ops[-1].checked = var.tensor_type.with_shape(wanted), False
        return result

    # What is trusted

    def _check_rule(self, op: Op, operands: Sequence[Var], attributes: Attributes) -> None:
        """A composite stays whole. Its rule is built in a scratch block, and only its checks are kept."""
        assert op.rule is not None
        count, was_in_rule, self._is_in_rule = len(self._added), self._is_in_rule, True
        try:
            with self.inside(Block()) as scratch:
                op.rule(*operands, **attributes)
        finally:
            self._is_in_rule = was_in_rule
        if len(self._added) == count:
            return
        for operation in scratch.walk():
            operation.role = Role.BACKWARD  # So that an op is not kept merely because it may fail.
        passes.remove_dead_code(scratch)
        for operation in scratch.walk():
            operation.role = Role.FORWARD
            for var in operation.results:
                var.requires_grad = False
        self.block.ops += scratch.ops

    def _check_operands(self, op: Op, operands: Sequence[Var], attributes: Attributes) -> None:
        patterns = [attributes[name] for name in ("starts", "shape") if name in attributes]
        unknown = iter(operands[len(operands) - sum(pattern.count(None) for pattern in patterns) :])
        filled = [[self._dim_of(next(unknown)) if entry is None else entry for entry in each] for each in patterns]
        if "shape" in attributes:
            self._check_shape([*operands[0].shape[:2], *filled[-1]] if op is ops.fold else filled[-1])
        if op in (ops.slice_op, ops.update_slice_op):
            lengths = filled[1] if op is ops.slice_op else operands[1].shape
            axes = zip(operands[0].shape, filled[0], lengths, attributes["steps"], strict=True)
            for extent, start, length, step in axes:
                if (start, length, step) != (0, extent, 1):
                    message = "a window from {} of length {} in steps of {} lies outside a dimension of size {}"
                    self.require(_is_inside, [start, length, step, extent], message)
        elif op is ops.argmax:
            self.require(lambda size: size > 0, [operands[0].shape[attributes["axis"]]], "there is no element to pick")
        elif op in (ops.list_set, ops.list_clear):
            index = self._dim_of(operands[1])
            self.require(lambda i: (i >= 0) & (i < LONGEST_LIST), [index], "a list cannot have the index {}")
        elif op is ops.as_size and operands[0].type != INDEX:
            raise TypeError(f"a size must be an int64 scalar, not {operands[0].type}")
        elif op is ops.replace_data:
            self._check_same_shape(operands[0], operands[1].tensor_type)
        elif op is ops.fold:
            self._check_patches(operands[0], filled[0], attributes)

    def _check_shape(self, shape: Sequence[Dim]) -> None:
        for dim in shape:
            number, symbols = dims.factors(dim)
            if number < 0 or not all(self._is_known(("size", symbol)) for symbol in symbols):
                self.require(lambda size: size >= 0, [dim], "a size cannot be {}", ("size", dim))
        number, symbols = dims.factors(dims.product(dim for dim in shape if dim != 0))
        if abs(number) > LARGEST_SIZE:
            raise ValueError("a tensor is too large")
        # One check serves every shape with these unknown sizes and no larger a known part.
        is_covered = any(self._is_known((symbols, bits)) for bits in range(abs(number).bit_length(), 50))
        if symbols and not is_covered:
            self._is_new((symbols, abs(number).bit_length()))
            self.require(_is_small, [number, *symbols], "a tensor is too large")

    def _check_quotient(self, quotient: Var) -> None:
        """`(6 * n) // 2` is taken to be `3 * n`, which it is not if the product has overflowed."""
        claim = quotient.tensor_type.value
        if isinstance(claim, Symbol) and claim.operator != "//" and (not _is_leaf(claim) or self._has_source(claim)):
            self._sources[actual := dims.fresh()] = (quotient, None)
            self.require(_equal, [actual, claim], "a size has overflowed")

    def _check_same_shape(self, x: Var, other: TensorType) -> None:
        if not types.compatible(x.type, other, lambda _a, _b: True):
            raise TypeError(f"expected {other}, but got {x.type}")
        for have, want in zip(x.shape, other.shape, strict=True):
            if have != want:
                self.require(_equal, [have, want], "the sizes {} and {} differ")

    def _check_patches(self, patches: Var, image: Sequence[Dim], attributes: Attributes) -> None:
        window: Any = patches.shape[2:4]
        if patches.rank != 6 or not dims.is_static(window) or 0 in window or dtype_kind(patches.dtype) != "f":
            raise TypeError(f"{patches.type} does not hold patches")
        geometry = [attributes[name] for name in ("stride", "padding", "dilation")]
        counts = patch_counts(tuple(image), window, *geometry)
        self._check_same_shape(patches, patches.tensor_type.with_shape([*patches.shape[:4], *counts]))


def _is_leaf(symbol: Symbol) -> bool:
    return symbol.operator not in _OPERATORS


def _equal(a: Value, b: Value) -> Value:
    return (a <= b) & (a >= b)


def _is_inside(start: Value, length: Value, step: Value, extent: Value) -> Value:
    last = start + (length - 1) * step
    return (length < 1) | ((start >= 0) & (start < extent) & (last >= 0) & (last < extent))


def _is_small(*factors: Size) -> Value | bool:
    sizes = [abs(x) if isinstance(x, int) else ops.maximum(ops.absolute(x), x.like(1)) for x in factors]
    return functools.reduce(operator.mul, sizes) <= LARGEST_SIZE


def _leaves(dim: Dim) -> list[Symbol] | None:
    """The symbols that a formula is made of. None if it is long, or has a number that C would wrap round."""
    pending, leaves = [dim], list[Symbol]()
    for _ in range(_LONGEST_FORMULA):
        if not pending:
            return leaves
        term = pending.pop()
        if isinstance(term, int):
            if not -(2**63) <= term < 2**63:
                return None
        elif _is_leaf(term):
            leaves.append(term)
        else:
            pending += term.operands
    return None
