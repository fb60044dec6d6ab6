"""Ops that compute each element of the result from the same element of their operands."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence

import numpy as np

from .. import dims
from ..dims import Dim, Shape
from ..dispatch import Op, Operand, Value
from ..types import BOOL, INT32, INT64, WIDENED, Array, ArrayModule, DType, TensorType, Type, dtype_kind
from .error_function import erf_kernel

_KIND_NAMES = {"c": "complex", "bfiu": "real", "f": "floating-point", "fiu": "numeric", "biu": "bool or integer"}


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Only a dimension known to be 1 is repeated. Unknown ones must turn out equal; see `broadcast_together`."""
    result = max(shapes, key=len)
    for shape in shapes:
        if shape and shape != result:
            merged = list(result)
            for axis, dim in enumerate(shape, len(result) - len(shape)):
                if merged[axis] == 1:
                    merged[axis] = dim
                elif dim != 1:
                    if not dims.can_equal(merged[axis], dim):
                        listed = " and ".join(str(list(each)) for each in shapes)
                        raise ValueError(f"shapes {listed} cannot be broadcast together")
                    merged[axis] = dims.most_specific(merged[axis], dim)
            result = tuple(merged)
    return result


def common_dtype(operands: Sequence[TensorType], kinds: str = "bfiuc") -> DType:
    dtype = operands[0].dtype
    for operand in operands:
        if operand.dtype != dtype:
            raise TypeError(f"the operands must have one dtype, but got {dtype} and {operand.dtype}")
    if dtype_kind(dtype) not in kinds:
        raise TypeError(f"expected {_KIND_NAMES[kinds]} data, but got {dtype}")
    return dtype


class Elementwise(Op):
    """`c_expr` is the op in C and CUDA: `{0}`, `{1}`, ... are its operands and `{t}` names their dtype."""

    def __init__(
        self,
        name: str,
        kernel: str | Callable[..., Array],
        c_expr: str,
        kinds: str = "bfiu",
        *,
        cost: int = 1,
        result: DType | None = None,
        on_sizes: Callable[[Dim, Dim], Dim] | None = None,
        infer: Callable[..., TensorType] | None = None,
    ) -> None:
        names = "xy" if "{1}" in c_expr else "x"

        def same_dtype(*operands: TensorType) -> TensorType:
            if len(operands) != len(names):
                raise TypeError(f"expected {len(names)} operands, but got {len(operands)}")
            dtype = common_dtype(operands, kinds)
            type_ = TensorType(broadcast_shapes(*[x.shape for x in operands]), dtype if result is None else result)
            if on_sizes and dtype == INT64 and operands[0].value is not None and operands[1].value is not None:
                type_.value = on_sizes(operands[0].value, operands[1].value)
            return type_

        def named_kernel(xp: ArrayModule, *arrays: Array) -> Array:
            return getattr(xp, str(kernel))(*arrays)

        if infer is None:
            parameters = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_ONLY) for each in names]
            same_dtype.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        super().__init__(
            name,
            infer or same_dtype,
            named_kernel if isinstance(kernel, str) else kernel,
            pointwise=True,
            computes=True,
        )
        self.ufunc = getattr(np, kernel) if isinstance(kernel, str) else None  # Its kernel on NumPy, less a call.
        self.c_expr = c_expr
        self.cost = cost  # Roughly, in additions. Guides what is recomputed and what is worth a thread.


def _pow_kernel(xp: ArrayModule, x: Array, y: Array) -> Array:
    if dtype_kind(x.dtype) == "f" and xp is np and (y == 0.5 if y.ndim == 0 else (y == 0.5).any()):
        # NumPy may take a square root instead, which differs from C's `pow` at -0.0 and at minus infinity.
        return xp.power(xp.where((y == 0.5) & ((x == 0) | (x == -np.inf)), xp.abs(x), x), y)
    if x.dtype.kind != "i":
        return xp.power(x, y)
    # A negative power truncates toward zero, where NumPy would raise.
    return xp.where(y < 0, xp.where(xp.abs(x) == 1, xp.power(x, y & 1), 0), xp.power(x, xp.maximum(y, 0)))


def _careful_log_kernel(xp: ArrayModule, x: Array) -> Array:
    return np.array(math.log(x), x.dtype) if xp is np and not x.shape and x > 0 else xp.log(x)


def _cast_type(x: TensorType, *, dtype: DType) -> TensorType:
    return TensorType(x.shape, dtype)


def _cast_kernel(xp: ArrayModule, x: Array, *, dtype: DType) -> Array:
    if dtype_kind(x.dtype) != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    x = x.astype(WIDENED[x.dtype]) if x.dtype in WIDENED else x
    # C leaves a float that is out of range undefined. Every executor gives what NumPy does on x86.
    through, limit = (INT64, 2.0**63) if dtype == INT64 else (INT32, 2.0**31)
    return xp.where(xp.abs(x) < limit, x, -limit).astype(through).astype(dtype)


def _where_type(condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    if condition.dtype != BOOL:
        raise TypeError(f"the condition must be bool, but got {condition.dtype}")
    return TensorType(broadcast_shapes(condition.shape, x.shape, y.shape), common_dtype((x, y)))


def _gate_type(present: TensorType, x: TensorType) -> TensorType:
    return _where_type(present, x, x)


def _replace_data_type(x: TensorType, data: TensorType) -> TensorType:
    return data.with_shape(data.shape)


def _same_type(x: Type) -> Type:
    return x


add = Elementwise("add", "add", "{0} + {1}", on_sizes=dims.add)
subtract = Elementwise("subtract", "subtract", "{0} - {1}", "fiu", on_sizes=dims.subtract)
multiply = Elementwise("multiply", "multiply", "{0} * {1}", on_sizes=dims.multiply)
divide = Elementwise("divide", "divide", "{0} / {1}", "f", cost=4)
floor_divide = Elementwise(
    "floor_divide", "floor_divide", "floor_divide_{t}({0}, {1})", "fiu", cost=30, on_sizes=dims.floor_divide
)
remainder = Elementwise("remainder", "remainder", "remainder_{t}({0}, {1})", "fiu", cost=30)
power = Elementwise("pow", _pow_kernel, "pow_{t}({0}, {1})", "fiu", cost=100)
# fmax and fmin would discard a NaN that the array kernels propagate. gcc vectorises chains of this spelling.
maximum = Elementwise("maximum", "maximum", "!({0} <= {1}) & ({1} == {1}) ? {0} : {1}", on_sizes=dims.maximum)
minimum = Elementwise("minimum", "minimum", "!({0} >= {1}) & ({1} == {1}) ? {0} : {1}", on_sizes=dims.minimum)

neg = Elementwise("neg", "negative", "-{0}", "fiu")
absolute = Elementwise("abs", "abs", "abs_{t}({0})", "fiu")
sign = Elementwise("sign", "sign", "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}", "fiu")
copysign = Elementwise("copysign", "copysign", "copysign_{t}({0}, {1})", "f")
floor = Elementwise("floor", "floor", "floor_{t}({0})", "f")
rint = Elementwise("round", "rint", "rint_{t}({0})", "f")
sqrt = Elementwise("square_root", "sqrt", "sqrt_{t}({0})", "f", cost=5)
exp = Elementwise("exp", "exp", "exp_{t}({0})", "f", cost=12)
log = Elementwise("log", "log", "log_{t}({0})", "f", cost=16)
tanh = Elementwise("tanh", "tanh", "tanh_{t}({0})", "f", cost=20)
erf = Elementwise("erf", erf_kernel, "erf_{t}({0})", "f", cost=24)
sin = Elementwise("sin", "sin", "sin_{t}({0})", "f", cost=50)
cos = Elementwise("cos", "cos", "cos_{t}({0})", "f", cost=50)
expm1 = Elementwise("expm1", "expm1", "expm1_{t}({0})", "f", cost=100)
log1p = Elementwise("log1p", "log1p", "log1p_{t}({0})", "f", cost=100)
# Unlike a scaled `log`, these are exact at the powers of their base.
log2 = Elementwise("log2", "log2", "log2_{t}({0})", "f", cost=100)
log10 = Elementwise("log10", "log10", "log10_{t}({0})", "f", cost=100)
# The C library's, as in `math.log`: whether `log(x) / log(10)` reaches a whole number turns on the last bit.
careful_log = Elementwise("careful_log", _careful_log_kernel, "careful_log_{t}({0})", "f", cost=100)
atan2 = Elementwise("atan2", "arctan2", "atan2_{t}({0}, {1})", "f", cost=100)

equal = Elementwise("equal", "equal", "{0} == {1}", result=BOOL)
not_equal = Elementwise("not_equal", "not_equal", "{0} != {1}", result=BOOL)
less_than = Elementwise("less_than", "less", "{0} < {1}", result=BOOL)
less_equal = Elementwise("less_equal", "less_equal", "{0} <= {1}", result=BOOL)
bitwise_and = Elementwise("bitwise_and", "bitwise_and", "{0} & {1}", "biu")
bitwise_or = Elementwise("bitwise_or", "bitwise_or", "{0} | {1}", "biu")
bitwise_xor = Elementwise("bitwise_xor", "bitwise_xor", "{0} ^ {1}", "biu")
bitwise_not = Elementwise("bitwise_not", "invert", "not_{t}({0})", "biu")

convert = Elementwise("cast", _cast_kernel, "{0}", infer=_cast_type)
select = Elementwise("where", "where", "{0} ? {1} : {2}", infer=_where_type)
# A gradient that may be absent: `x` if `present`, else zeros. Unlike `where`, its own gradient is absent too.
gate = Elementwise(
    "gate", lambda xp, present, x: xp.where(present, x, x.dtype.type(0)), "{0} ? {1} : 0", infer=_gate_type
)

# The same value, which no pass knows to be the same: what is computed from it is computed again.
barrier = Elementwise("barrier", lambda xp, x: x, "{0}")

identity = Op("identity", _same_type, lambda xp, x: x, marker=True)
detach = Op("detach", _same_type, lambda xp, x: x, differentiable=False, marker=True)
# The same value as a new starting point for gradients.
watch = Op("watch", _same_type, lambda xp, x: x, differentiable=False, marker=True)
# The elements of `data`, standing in for `x` as far as gradients go: what a write under `no_grad` leaves.
replace_data = Op("replace_data", _replace_data_type, lambda xp, x, data: data)


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else convert(x, dtype=dtype)


def where(condition: Value, x: Operand, y: Operand) -> Value:
    reference = x if isinstance(x, Value) else y
    assert isinstance(reference, Value), "one side must give the dtype"
    return select(condition, reference.like(x), reference.like(y))


def signbit(x: Value) -> Value:
    """Whether `x` has a minus sign, as -0.0 and a NaN may."""
    return copysign(x.like(1), x) < 0


def valued(formula: Value, careful: Value) -> Value:
    """The elements of `careful`, with the derivatives of `formula`: the same function without its special cases."""
    return replace_data(formula, detach(careful)) if formula.requires_grad else careful
