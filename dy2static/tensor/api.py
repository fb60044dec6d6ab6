"""The tensor functions that the package offers at its top level."""

# Every name imported here is exported.
# mypy: implicit-reexport
# ruff: noqa: F401

from .. import fft, linalg
from .arrays import array_length, array_read, array_write, create_array
from .complex import angle, as_complex, as_real, complex, conj, imag, is_complex, polar, real
from .creation import (
    arange,
    assign,
    clone,
    empty,
    empty_like,
    eye,
    fill_constant,
    full,
    full_like,
    in_dynamic_mode,
    is_tensor,
    linspace,
    ones,
    ones_like,
    to_tensor,
    tolist,
    zeros,
    zeros_like,
)
from .dtypes import dtype, finfo, get_default_dtype, iinfo, set_default_dtype
from .elementwise import (
    abs,
    add,
    atan2,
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
    expm1,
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
    log1p,
    log2,
    log10,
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
    trunc,
    where,
)
from .formulas import (
    acos,
    add_n,
    allclose,
    asin,
    atan,
    cosh,
    equal_all,
    fmax,
    fmin,
    isclose,
    lerp,
    nan_to_num,
    scale,
    sinh,
    tan,
)
from .gathering import gather, gather_nd, index_sample, index_select, masked_fill, masked_select, take_along_axis
from .in_place import in_place_functions as _in_place_functions
from .in_place import increment
from .linalg import bmm, dot, einsum, inverse, matmul, mm, outer
from .manipulation import (
    broadcast_to,
    cat,
    concat,
    expand,
    flatten,
    flip,
    nonzero,
    reshape,
    split,
    squeeze,
    stack,
    tile,
    transpose,
    unsqueeze,
)
from .matrices import diag, diagonal, meshgrid, t, trace, tril, triu
from .norms import norm
from .random import (
    bernoulli,
    get_rng_state,
    multinomial,
    normal,
    rand,
    randint,
    randint_like,
    randn,
    randperm,
    seed,
    set_rng_state,
    standard_normal,
    uniform,
)
from .rearranging import (
    chunk,
    expand_as,
    moveaxis,
    numel,
    repeat_interleave,
    roll,
    shape,
    slice,
    strided_slice,
    unbind,
    unstack,
)
from .reductions import (
    all,
    amax,
    amin,
    any,
    argmax,
    argmin,
    argsort,
    count_nonzero,
    cumprod,
    cumsum,
    logsumexp,
    max,
    mean,
    min,
    prod,
    sort,
    std,
    sum,
    topk,
    var,
)
from .scattering import index_add, put_along_axis, scatter, scatter_nd_add
from .searching import bincount, searchsorted, unique
from .signatures import make_castable as _make_castable

_make_castable(globals(), [name for name in globals() if not name.startswith("_")])
globals().update(_in_place_functions(globals()))
# Not `__all__`: if that is computed, a type checker takes it to be empty.
_NAMES = [name for name in globals() if not name.startswith("_")]
