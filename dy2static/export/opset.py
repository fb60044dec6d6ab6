"""The ops that a saved program may hold, and the values that their attributes may take.

Files name these ops and attributes, so an entry never changes. An op that is renamed keeps its old
name here, and a composite that is not listed is saved as the ops of its rule.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dy2static.ir import types
from dy2static.ir.prim.complex import FORMULAS
from dy2static.ir.program import FOR, Operation
from dy2static.ir.types import ListType, TensorType, Type

from . import messages, nesting

LARGEST_SIZE = 2**48  # Of a tensor, in elements. Sizes then stay exact as floats, and bytes cannot overflow.
LARGEST_STEP = 2**24  # Of a window's side, stride, padding or dilation.
HIGHEST_RANK = 32
DEEPEST_LIST = 8
HIGHEST_ORDER = 16  # Of a special function's derivative.

# The type of the first operand of each. They have no attributes.
CONTROL_FLOW = {"if": types.FLAG, "while": types.FLAG, "for": types.INDEX}
# Operands, then attributes with their kinds. An operand that ends in "?" may be a list.
_VERSION_1 = {
    "x y": """add subtract multiply divide floor_divide remainder pow maximum minimum equal not_equal less_than
        less_equal bitwise_and bitwise_or bitwise_xor atan2 matmul copysign hypot xlogy xlog1py rel_entr
        absorbing_multiply complex""",
    "x": """neg abs sign floor round square_root exp log tanh erf sin cos bitwise_not barrier as_size sqrt relu
        sigmoid silu expm1 log1p log2 log10 tan asin acos atan sinh cosh cbrt asinh acosh gamma gammaln digamma erfc
        erfcx ndtr log_ndtr erfinv erfcinv ndtri reciprocal_erfcx careful_log""",
    "z": "real imag",
    "z w": "complex_power",
    "z; function:function": "complex_function",
    "x?": "identity detach watch",
    "x; dtype:dtype": "cast",
    "condition x y": "where",
    "present x": "gate",
    "x data": "replace_data",
    "index size; wrap:bool": "check_index",
    "x index; axis:axis": "take",
    "x index update; axis:axis accumulate:bool": "put",
    "mask": "nonzero",
    "; element:type": "list_new",
    "items? index": "list_get list_clear list_has",
    "items? index x?": "list_set",
    "items?; element:type": "list_retype",
    "items?": "list_extent",
    "*sizes; shape:sizes value:number dtype:dtype": "fill_constant",
    "; array:array": "constant",
    "*sizes; shape:sizes dtype:dtype": "iota",
    "; type:type": "undefined",
    "x; axis:axis": "dim cumsum softmax log_softmax",
    "x *sizes; shape:sizes": "reshape broadcast_to expand",
    "x; perm:axes": "transpose",
    "x *sizes; starts:starts shape:sizes steps:steps": "slice",
    "x update *sizes; starts:starts steps:steps accumulate:bool": "update_slice",
    "*parts; axis:axis": "concat",
    "x; size:pair stride:pair padding:margins dilation:pair": "unfold",
    "patches *sizes; shape:sizes stride:pair padding:margins dilation:pair": "fold",
    "key counter *sizes; shape:sizes": "random_bits",
    "x; axes:axes keepdim:bool": "reduce_sum reduce_max reduce_min reduce_mean",
    "x; axis:axis largest:bool": "argmax",
    "x; axis:axis descending:bool": "argsort",
    "x; axes:axes": "logsumexp",
    "x scale shift; axes:axes epsilon:number": "layer_norm batch_norm instance_norm group_norm",
    "x; slope:number": "leaky_relu",
    "x; approximate:bool": "gelu",
    "x; value:number": "fill_any_like",
    "x *sizes; lengths:sizes axis:axis": "split",
    "x; times:counts": "tile",
    "index table": "embedding",
    "x keep; scale:number": "dropout",
    "probabilities label": "cross_entropy2",
    "logits label": "softmax_cross_entropy",
    "x weight; stride:pair padding:margins dilation:pair groups:count": "conv2d",
    "grad weight *sizes; shape:sizes stride:pair padding:margins dilation:pair groups:count": "conv2d_input_gradient",
    "x grad; size:pair stride:pair padding:margins dilation:pair groups:count": "conv2d_weight_gradient",
    "x weight; stride:pair padding:margins output_padding:margins dilation:pair groups:count": "conv2d_transpose",
    "x; size:pair stride:pair padding:sides": "max_pool2d",
    "x; size:pair stride:pair padding:sides exclusive:bool": "avg_pool2d",
    "x earlier; combine:combiner axis:axis": "scan",
    "a": "cholesky cholesky_fails singular_values svd det slogdet cofactors",
    "a direction": "cofactors_change",
    "a b": "solve solve_fails beta betaln",
    "x; order:order": "sinc polygamma erfcx_derivative",
    "x step; order:order": "polygamma_change",
    "x; p:number axes:axes": "vector_norm",
    "": "track_discards",
    "factor x": "times_sign",
    "incoming product; signed:bool": "unless_zero",
    "a b; upper:bool unit:bool": "triangular_solve triangular_solve_fails",
    "ok *details; error:exception message:text": "check",
    "*values; content:content channel:channel": "print",
    "*values; content:content error:exception": "raise",
    "*operands?; count:count": "custom_gradient",
}


class Signature(NamedTuple):
    operands: tuple[str, ...]
    attributes: dict[str, str]


def _signature(text: str) -> Signature:
    operands, _, attributes = text.partition(";")
    return Signature(tuple(operands.split()), dict(each.split(":") for each in attributes.split()))


SIGNATURES = {name: _signature(text) for text, names in _VERSION_1.items() for name in names.split()}


Validator: TypeAlias = Callable[[Any], bool]  # Of an attribute, which a file may have set to anything.


def _integer(low: int, high: int) -> Validator:
    return lambda value: type(value) is int and low <= value <= high


def _tuple_of(fits: Validator, length: int | None = None) -> Validator:
    return lambda value: type(value) is tuple and length in (None, len(value)) and all(map(fits, value))


_size, _offset = _integer(0, LARGEST_SIZE), _integer(-LARGEST_SIZE, LARGEST_SIZE)
_KINDS: dict[str, Validator] = {
    "bool": lambda value: type(value) is bool,
    "number": lambda value: type(value) in (bool, float) or _integer(-(2**127), 2**127)(value),
    "text": lambda value: type(value) is str,
    "dtype": lambda value: isinstance(value, np.dtype),
    "array": lambda value: isinstance(value, np.ndarray) and value.dtype in types.ALL_DTYPES,
    "type": lambda value: isinstance(value, (TensorType, ListType)) and is_within_limits(value),
    "count": _integer(1, LARGEST_STEP),
    "order": _integer(0, HIGHEST_ORDER),
    "counts": _tuple_of(_size),
    "sizes": _tuple_of(lambda entry: entry is None or _size(entry)),
    "starts": _tuple_of(lambda entry: entry is None or _offset(entry)),
    "steps": _tuple_of(lambda entry: _offset(entry) and entry != 0),
    "pair": _tuple_of(_integer(1, LARGEST_STEP), 2),
    "margins": _tuple_of(_integer(0, LARGEST_STEP), 2),
    "sides": _tuple_of(_integer(0, LARGEST_STEP), 4),
    "exception": lambda value: type(value) is str and bool(messages.exception_class(value)),
    "combiner": lambda value: type(value) is str and value in ("multiply", "maximum", "minimum"),
    "function": lambda value: type(value) is str and value in FORMULAS,
    "channel": lambda value: type(value) is str and value in messages.CHANNELS,
}


def is_within_limits(type_: Type) -> bool:
    """An empty tensor's other sizes count too, since strides are made of them."""
    for _ in range(DEEPEST_LIST):
        type_ = type_.element if isinstance(type_, ListType) else type_
    if isinstance(type_, ListType) or len(type_.shape) > HIGHEST_RANK:
        return False
    count = 1
    for dim in type_.shape:
        count *= max(dim, 1) if isinstance(dim, int) else 1
    return count <= LARGEST_SIZE and all(dim >= 0 for dim in type_.shape if isinstance(dim, int))


def validate_blocks(operation: Operation) -> None:
    """Raise `ValueError` unless the op is known, and has the blocks that an analysis of its data flow will look for."""
    if operation.type not in SIGNATURES and operation.type not in CONTROL_FLOW:
        raise ValueError("a saved model cannot hold this op")
    if len(operation.blocks) != operation.op.regions:
        raise ValueError(f"expected {operation.op.regions} blocks, but got {len(operation.blocks)}")
    if control := CONTROL_FLOW.get(operation.type):
        if operation.attributes or [var.type for var in operation.inputs[:1]] != [control]:
            raise ValueError(f"expected a first operand of type {control}, and no attributes")
        if operation.op is FOR and [var.type for var in operation.blocks[0].params[:1]] != [types.INDEX]:
            raise ValueError("expected an int64 scalar as the index")


def validate(operation: Operation) -> None:
    """Raise `ValueError` unless the op's operands and attributes are of the kinds that its type rule takes on trust."""
    (names, kinds), attributes = SIGNATURES[operation.type], operation.attributes
    if attributes.keys() != kinds.keys():
        raise ValueError(f"expected the attributes {list(kinds)}, but got {list(attributes)}")
    operands = [var.type for var in operation.inputs]
    rank = len(types.innermost(operands[0]).shape) if operands else 0
    is_axis = _integer(0, rank - 1)
    fits: dict[str, Validator] = _KINDS | {
        "axis": is_axis,
        "axes": lambda value: _tuple_of(is_axis)(value) and len(set(value)) == len(value),
        "content": lambda value: bool(nesting.validate(value, operands, nesting.MESSAGE_NODES)),
    }
    for name, kind in kinds.items():
        if not fits[kind](attributes[name]):
            raise ValueError(f"the attribute {name} is not a valid {kind}")
    fixed = [name for name in names if name[0] != "*"]
    rest = len(operands) - len(fixed)
    unknown = sum(attributes[name].count(None) for name, kind in kinds.items() if kind in ("sizes", "starts"))
    if rest < 0 or (rest != unknown and (fixed == list(names) or "*sizes" in names)):
        raise ValueError(f"expected {len(fixed) + unknown} operands, but got {len(operands)}")
    for name, type_ in zip([*fixed, *names[-1:] * rest], operands, strict=True):
        if (isinstance(type_, ListType) and name[-1] != "?") or (name == "*sizes" and type_ != types.INDEX):
            raise ValueError(f"the operand {name.strip('*')} cannot be {type_}")
