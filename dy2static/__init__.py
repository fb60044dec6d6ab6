"""Turn eager model code into a static program: compiled, differentiable, and never silently different."""

import os

# In a checkout that is not installed, `ir`, `backward` and `executor` lie beside this package.
if not os.path.isdir(os.path.join(__path__[0], "ir")):
    __path__.append(os.path.dirname(__path__[0]))

from . import autograd, ir, jit, nn, optimizer, static
from .ir.types import ALL_DTYPES as _DTYPES
from .tensor import methods as _methods
from .tensor.box import Tensor
from .tensor.creation import (
    arange,
    clone,
    eye,
    full,
    full_like,
    is_tensor,
    ones,
    ones_like,
    to_tensor,
    zeros,
    zeros_like,
)
from .tensor.dtypes import get_default_dtype, set_default_dtype
from .tensor.elementwise import (
    abs,
    add,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    cast,
    ceil,
    clip,
    cos,
    divide,
    equal,
    erf,
    exp,
    floor,
    floor_divide,
    greater_equal,
    greater_than,
    isfinite,
    isinf,
    isnan,
    less_equal,
    less_than,
    log,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    mod,
    multiply,
    neg,
    not_equal,
    pow,
    reciprocal,
    remainder,
    round,
    rsqrt,
    sign,
    sin,
    sqrt,
    square,
    subtract,
    tanh,
    where,
)
from .tensor.linalg import dot, matmul
from .tensor.manipulation import (
    broadcast_to,
    concat,
    expand,
    flatten,
    flip,
    gather,
    nonzero,
    reshape,
    split,
    squeeze,
    stack,
    transpose,
    unsqueeze,
)
from .tensor.random import normal, rand, randint, randn, seed, uniform
from .tensor.reductions import (
    all,
    any,
    argmax,
    argmin,
    argsort,
    cumsum,
    logsumexp,
    max,
    mean,
    min,
    sort,
    std,
    sum,
    topk,
    var,
)
from .autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from .nn.parameter import ParamAttr, create_parameter
from .jit import to_static
from .ir.errors import ConversionError

bool, uint8, int8, int32, int64, float32, float64 = _DTYPES
_methods.install()

__all__ = [
    "ConversionError", "ParamAttr", "Tensor", "abs", "add", "all", "any", "arange", "argmax", "argmin", "argsort",
    "autograd", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "bool", "broadcast_to", "cast", "ceil",
    "clip", "clone", "concat", "cos", "create_parameter", "cumsum", "divide", "dot", "enable_grad", "equal", "erf",
    "exp", "expand", "eye", "flatten", "flip", "float32", "float64", "floor", "floor_divide", "full", "full_like",
    "gather", "get_default_dtype", "grad", "greater_equal", "greater_than", "int32", "int64", "int8", "ir",
    "is_grad_enabled", "is_tensor", "isfinite", "isinf", "isnan", "jit", "less_equal", "less_than", "log",
    "logical_and", "logical_not", "logical_or", "logical_xor", "logsumexp", "matmul", "max", "maximum", "mean",
    "min", "minimum", "mod", "multiply", "neg", "nn", "no_grad", "nonzero", "normal", "not_equal", "ones",
    "ones_like", "optimizer", "pow", "rand", "randint", "randn", "reciprocal", "remainder", "reshape", "round",
    "rsqrt", "seed", "set_default_dtype", "set_grad_enabled", "sign", "sin", "sort", "split", "sqrt", "square",
    "squeeze", "stack", "static", "std", "subtract", "sum", "tanh", "to_static", "to_tensor", "topk", "transpose",
    "uint8", "uniform", "unsqueeze", "var", "where", "zeros", "zeros_like",
]  # fmt: skip
