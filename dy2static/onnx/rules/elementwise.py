"""Elementwise ops. Where ONNX leaves a case undefined or differs from NumPy, the rule spells ours out."""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir import ops
from dy2static.ir.dispatch import Op
from dy2static.ir.program import Operation
from dy2static.ir.types import BOOL, INT64, DType

from ..graph import Graph, Wire
from .registry import rule, same_as

_SAME: dict[Op, str] = {
    ops.add: "Add",
    ops.multiply: "Mul",
    ops.divide: "Div",
    ops.maximum: "Max",
    ops.minimum: "Min",
    ops.neg: "Neg",
    ops.absolute: "Abs",
    ops.floor: "Floor",
    ops.rint: "Round",
    ops.sqrt: "Sqrt",
    ops.exp: "Exp",
    ops.log: "Log",
    ops.careful_log: "Log",
    ops.tanh: "Tanh",
    ops.equal: "Equal",
    ops.less_than: "Less",
    ops.less_equal: "LessOrEqual",
    ops.select: "Where",
}
_LOGICAL: dict[Op, str] = {ops.bitwise_and: "And", ops.bitwise_or: "Or", ops.bitwise_xor: "Xor", ops.bitwise_not: "Not"}


for _op, _kind in _SAME.items():
    rule(_op)(same_as(_kind))


@rule(ops.identity, ops.detach, ops.watch, ops.replace_data, ops.as_size, ops.elementwise.barrier)
def _pass_on(g: Graph, operation: Operation, *operands: Wire) -> Wire:
    return operands[-1]


@rule(*_LOGICAL)
def _bitwise(g: Graph, operation: Operation, *operands: Wire) -> Wire:
    if operands[0].dtype == BOOL:
        return g.op(_LOGICAL[operation.op], *operands)
    g.require_opset(18)
    return g.op(f"Bitwise{_LOGICAL[operation.op]}", *operands)


@rule(ops.subtract)
def _subtract(g: Graph, operation: Operation, x: Wire, y: Wire) -> Wire:
    # Runtimes fold the addition of a constant into a convolution, but not its subtraction.
    return g.op("Add", x, g.op("Neg", y)) if y.is_fixed and y.shape and y.dtype.kind == "f" else g.op("Sub", x, y)


@rule(ops.not_equal)
def _not_equal(g: Graph, operation: Operation, x: Wire, y: Wire) -> Wire:
    return g.op("Not", g.op("Equal", x, y))


@rule(ops.gate)
def _gate(g: Graph, operation: Operation, present: Wire, x: Wire) -> Wire:
    return g.op("Where", present, x, 0)


@rule(ops.sign)
def _sign(g: Graph, operation: Operation, x: Wire) -> Wire:
    return g.op("Where", g.op("IsNaN", x), x, g.op("Sign", x)) if x.dtype.kind == "f" else g.op("Sign", x)


@rule(ops.convert)
def _cast(g: Graph, operation: Operation, x: Wire, *, dtype: DType) -> Wire:
    if x.dtype.kind == "f" and dtype.kind in "iu":
        x, limit = g.widen(x), 2.0**63 if dtype == INT64 else 2.0**31
        x = g.cast(g.op("Where", g.op("Less", g.op("Abs", x), limit), x, -limit), INT64)
        if dtype != INT64:  # Runtimes would merge two casts in a row, and the value would not wrap round.
            x = g.op("Max", x, -(2**63))
    return g.cast(x, dtype)


def _is_positive_constant(x: Wire) -> bool:
    return x.array is not None and bool((x.array > 0).all())


def _rounds_up(g: Graph, rest: Wire, y: Wire) -> Wire:
    """Whether the quotient that was truncated, leaving `rest`, lies above the floor."""
    if _is_positive_constant(y):
        return g.op("Less", rest, 0)
    return g.op("And", g.op("Not", g.op("Equal", rest, 0)), g.op("Xor", g.op("Less", rest, 0), g.op("Less", y, 0)))


def _safe_divisor(g: Graph, y: Wire) -> tuple[Wire, Wire | None]:
    """Integer division by 0 or -1 can trap. Gives `y` with 1 in their place, and where that is."""
    if _is_positive_constant(y):
        return y, None
    traps = g.op("Or", g.op("Equal", y, 0), g.op("Equal", y, -1))
    return g.op("Where", traps, 1, y), traps


@rule(ops.remainder)
def _remainder(g: Graph, operation: Operation, x: Wire, y: Wire) -> Wire:
    x, y = g.widen(x), g.widen(y)
    if x.dtype.kind == "f":
        rest = g.op("Mod", x, y, fmod=1)
        result = g.op("Where", _rounds_up(g, rest, y), g.op("Add", rest, y), rest)
        result = g.op("Mul", g.op("Abs", result), g.op("Sign", y))  # A zero has the divisor's sign too.
    else:
        result = g.op("Mod", x, _safe_divisor(g, y)[0])
    return g.cast(result, operation.result.dtype)


@rule(ops.floor_divide)
def _floor_divide(g: Graph, operation: Operation, x: Wire, y: Wire) -> Wire:
    divide = _floor_divide_floats if x.dtype.kind == "f" else _floor_divide_integers
    return g.cast(divide(g, g.widen(x), g.widen(y)), operation.result.dtype)


def _floor_divide_integers(g: Graph, x: Wire, y: Wire) -> Wire:
    if y.shape == () and y.array == 1:  # As in every `range`.
        return x
    divisor, traps = _safe_divisor(g, y)
    truncated = g.op("Div", x, divisor)
    rest = g.op("Sub", x, g.op("Mul", truncated, divisor))
    floored = g.op("Sub", truncated, g.cast(_rounds_up(g, rest, divisor), x.dtype))
    return floored if traps is None else g.op("Where", traps, g.op("Mul", x, y), floored)


def _floor_divide_floats(g: Graph, x: Wire, y: Wire) -> Wire:
    """Not `floor(x / y)`, which is one too many where the division rounds up to a whole number."""
    rest = g.op("Mod", x, y, fmod=1)
    nearly_whole = g.op("Sub", g.op("Div", g.op("Sub", x, rest), y), g.cast(_rounds_up(g, rest, y), x.dtype))
    quotient, whole = g.op("Div", x, y), g.op("Round", nearly_whole)
    whole = g.op("Where", g.op("Equal", whole, 0), g.op("Mul", quotient, 0), whole)  # For the sign of the zero.
    return g.op("Where", g.op("Equal", y, 0), quotient, whole)


@rule(ops.power)
def _power(g: Graph, operation: Operation, x: Wire, y: Wire) -> Wire:
    if x.dtype.kind == "f":
        return g.op("Pow", x, y)
    # Runtimes raise integers through floats, which loses digits, so this squares and multiplies.
    x, y = g.widen(x), g.widen(y)
    is_negative, shape = g.op("Less", y, 0), g.shape(g.op("Add", x, y))

    def step(_: Wire, state: Sequence[Wire]) -> list[Wire]:
        product, base, exponent = state
        is_odd, half = g.op("Equal", g.op("Mod", exponent, 2), 1), g.op("Div", exponent, 2)
        product = g.op("Where", is_odd, g.op("Mul", product, base), product)
        return [any_of(g, g.op("Less", 0, half)), product, g.op("Mul", base, base), half]

    initial = [g.full(shape, 1, x.dtype), x, g.op("Where", is_negative, g.op("Mod", y, 2), y)]
    product = g.loop(g.constant(True, BOOL), initial, step)[0]
    vanishes = g.op("And", is_negative, g.op("Not", g.op("Equal", g.op("Abs", x), 1)))
    return g.cast(g.op("Where", vanishes, 0, product), operation.result.dtype)


def any_of(g: Graph, mask: Wire) -> Wire:
    return mask if mask.shape == () else g.cast(g.op("ReduceSum", g.cast(mask, INT64), keepdims=0), BOOL)
