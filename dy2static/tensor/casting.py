"""What `amp.auto_cast` does to a call: the tables of functions, and the one place where operands are cast.

A public function counts as one op. Its operands are cast as it is entered, and nothing inside it is. The casts are
ordinary ops, so gradients, traces and executors know nothing of this.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from dy2static.ir import ops
from dy2static.ir.errors import user_error
from dy2static.ir.introspection import signature_of
from dy2static.ir.types import COMPLEX, FLOAT32, FLOAT64, WIDENED, DType

from ..core.precision import Precision, precision
from ..core.structures import SEQUENCES, flattened
from .box import Tensor, wrap


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WHITE = _names("matmul mm linear einsum multi_dot conv1d conv2d scaled_dot_product_attention")
_BLACK_AT_O2 = _names("embedding grid_sample interpolate upsample scatter")
_BLACK = _BLACK_AT_O2 | _names(
    """tan acos asin sinh cosh exp expm1 log log2 log10 reciprocal rsqrt pow square sum mean prod cumsum cumprod std var
    logsumexp norm vector_norm normalize cosine_similarity layer_norm group_norm softmax log_softmax softplus
    cross_entropy softmax_with_cross_entropy nll_loss binary_cross_entropy binary_cross_entropy_with_logits kl_div
    sigmoid_focal_loss pairwise_distance l1_loss mse_loss smooth_l1_loss square_error_cost"""
)
# These take no narrow float, whatever the lists say.
_ONLY_WIDE = _names(
    """cholesky cholesky_solve cond det eig eigh eigvals eigvalsh inv lstsq lu lu_solve lu_unpack matrix_exp matrix_norm
    matrix_power matrix_rank pinv qr slogdet solve svd svdvals triangular_solve"""
)
# These only widen operands that differ. Their lists may be a program's, whose items are out of reach.
_JOINING = _names("concat stack add_n")
# These take weights and running statistics in any dtype, so only their input is cast.
_NORMS = _names("batch_norm group_norm instance_norm layer_norm")
# Never cast: what makes a tensor, a view or a draw, or only moves elements.
_UNCAST_MODULES = _names(
    "arrays complex conveniences creation dtypes in_place manipulation matrices random rearranging"
)
_UNCAST = _names("inverse cast angle conj imag real one_hot sequence_mask")
_EXCEPTIONS = _JOINING | {"trace"}  # In those modules.
# Paddle's lists name its ops, some of which serve several functions.
_PADDLE_OPS = {
    "matmul matmul_v2 mul": "matmul mm linear multi_dot",
    "linear_v2 fused_gemm_epilogue": "linear",
    "conv1d conv2d": "conv1d conv2d",
    "conv1d_transpose conv2d_transpose": "conv1d_transpose conv2d_transpose",
    "flash_attn": "scaled_dot_product_attention",
    "lookup_table lookup_table_v2": "embedding",
    "elementwise_add": "add",
    "elementwise_sub": "subtract",
    "elementwise_mul": "multiply",
    "elementwise_div": "divide",
    "elementwise_pow": "pow",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    **{f"reduce_{name}": name for name in ("sum", "mean", "prod", "max", "min")},
    "p_norm pnorm frobenius_norm": "norm vector_norm normalize",
    "softmax_with_cross_entropy cross_entropy cross_entropy2": "cross_entropy softmax_with_cross_entropy",
    "sigmoid_cross_entropy_with_logits": "binary_cross_entropy_with_logits",
    "bce_loss": "binary_cross_entropy",
    "huber_loss": "smooth_l1_loss",
    "pool2d": """avg_pool1d avg_pool2d max_pool1d max_pool2d adaptive_avg_pool1d adaptive_avg_pool2d
        adaptive_max_pool1d adaptive_max_pool2d""",
    "max_pool2d_with_index": "max_pool1d max_pool2d",
    "interpolate upsample linear_interp_v2 nearest_interp_v2": "interpolate upsample",
    "bilinear_interp_v2 bicubic_interp_v2 trilinear_interp_v2": "interpolate upsample",
}
# What each name in a custom list stands for. Every `Caster` adds its own.
LISTABLE = {name: _names(functions) for names, functions in _PADDLE_OPS.items() for name in names.split()}


def _listed(names: Iterable[str]) -> frozenset[str]:
    return frozenset(function for name in names for function in LISTABLE[name])


@functools.cache
def precision_for(level: str, dtype: DType, white: frozenset[str], black: frozenset[str], promotes: bool) -> Precision:
    """`white` and `black` are the custom lists."""
    narrow, wide = _listed(white), _listed(black)
    if narrow & wide:
        raise user_error(ValueError, f"both custom lists name {', '.join(sorted(narrow & wide))}")
    usual = {"OD": frozenset[str](), "O1": _BLACK, "O2": _BLACK_AT_O2}[level]
    otherwise = FLOAT32 if level == "OD" else None if promotes else dtype
    lists = "".join(f", {label} list {sorted(each)}" for label, each in (("white", white), ("black", black)) if each)
    description = f"{level} in {dtype}{lists}{'' if promotes else ', without promotion'}"
    return Precision(description, dtype, (_WHITE | narrow) - wide, (usual | wide) - narrow, otherwise)


def is_cast(function: Callable[..., Any]) -> bool:
    name, module = function.__name__, function.__module__.removeprefix("dy2static.tensor.")
    return name in _EXCEPTIONS or not (name in _UNCAST or module in _UNCAST_MODULES)


def _cast(given: Any, dtype: DType) -> Any:
    """Each narrow or float32 tensor in an argument, in `dtype`."""
    if type(given) in SEQUENCES:
        items = [_cast(each, dtype) for each in given]
        return given if all(a is b for a, b in zip(items, given, strict=True)) else type(given)(items)
    if isinstance(given, Tensor) and given.dtype != dtype and (given.dtype == FLOAT32 or given.dtype in WIDENED):
        return wrap(ops.cast(given._read(), dtype))
    return given


class Caster:
    """Calls one function under `auto_cast`. `name` is the one that the lists know it by."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self.name = function, name
        parameters = list(signature_of(function).parameters)
        self.targets = [(parameters.index(each), each) for each in ("out", "inplace") if each in parameters]
        if name not in _JOINING | _ONLY_WIDE:
            LISTABLE.setdefault(name, frozenset([name]))

    def _dtype(self, mode: Precision, args: tuple[Any, ...], kwargs: dict[str, Any]) -> DType | None:
        """None if nothing is cast, as in a call that writes to an argument, or that has a float64 one."""
        for position, key in self.targets:
            target = args[position] if position < len(args) else kwargs.get(key)
            if isinstance(target, Tensor) or target:
                return None
        given = [*args[:1], kwargs.get("x")] if self.name in _NORMS else [*args, *kwargs.values()]
        dtypes = {each.dtype for each in flattened(given) if isinstance(each, Tensor)}
        if FLOAT64 in dtypes or not dtypes.isdisjoint(COMPLEX):
            return None
        if self.name in mode.white:
            return mode.dtype
        if self.name in mode.black or self.name in _ONLY_WIDE:
            return FLOAT32
        if mode.otherwise is not None and self.name not in _JOINING:
            return mode.otherwise
        return FLOAT32 if len(dtypes & {FLOAT32, *WIDENED}) > 1 else None

    def call(self, mode: Precision, args: tuple[Any, ...], kwargs: dict[str, Any], may_cast: bool = True) -> Any:
        token = precision.set(None)
        try:
            if not may_cast or (dtype := self._dtype(mode, args, kwargs)) is None:
                return self.function(*args, **kwargs)
            if self.name == "embedding":  # The rows that it reads, and not the whole table.
                return _cast(self.function(*args, **kwargs), dtype)
            count = 1 if self.name in _NORMS else len(args)
            named = {key: each for key, each in kwargs.items() if key == "x" or self.name not in _NORMS}
            kwargs = kwargs | {key: _cast(each, dtype) for key, each in named.items()}
            return self.function(*_cast(args[:count], dtype), *args[count:], **kwargs)
        finally:
            precision.reset(token)
