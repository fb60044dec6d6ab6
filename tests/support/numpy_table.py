"""Uses of every NumPy function that can be traced. Each line is one expression, on the arrays of `ARRAYS`."""

import re
from pathlib import Path

import numpy as np

from .plain import function_from

_random = np.random.default_rng(0)
ARRAYS = {
    "a": _random.normal(size=(3, 4)),
    "b": _random.normal(size=(3, 4)),
    "c": _random.normal(size=(2, 3, 4)),
    "p": _random.uniform(0.1, 0.9, size=(3, 4)),
    "v": _random.normal(size=4),
    "w": _random.normal(size=7),
    "s": _random.normal(size=(4, 4)) + 4 * np.eye(4),
    "f": _random.normal(size=(3, 4)).astype(np.float32),
    "h": _random.normal(size=4).astype(np.float16),
    "t": np.asfortranarray(_random.normal(size=(3, 4))),
    "i": np.array([[5, -3, 0, 7], [2, 2, -8, 1], [9, 4, -1, 6]]),
    "j": np.array([2, 0, 1, 2], np.int32),
    "u": np.array([200, 3, 0, 255], np.uint8),
    "q": np.array([30000, -30000, 7, -1], np.int16),
    "r": np.array([4_000_000_000, 1, 77, 2**31], np.uint32),
    "g": np.array([2**64 - 3, 2**63, 12345, 1], np.uint64),
    "m": np.array([[True, False, True, True], [False, False, True, False], [True, True, False, False]]),
    "n": np.array([[1.5, np.nan, -2.0, 0.25], [np.nan, np.nan, 3.0, -1.0], [0.5, np.nan, 4.0, 2.0]]),
    "e": np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 1e-300, 1e300, -2.5, 2.5, 0.5, 30.0, -1e-9]),
    "z": np.zeros((0, 3)),
}
ARRAYS["d"] = ARRAYS["e"].copy()  # For a second operand, whose derivative is apart from that of the first.

_UNARY = """negative positive conjugate square reciprocal absolute fabs sign signbit floor ceil trunc rint modf sqrt
    cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh
    deg2rad radians rad2deg degrees isnan isinf isfinite logical_not fix isposinf isneginf nan_to_num sinc round"""
_BINARY = """add subtract multiply divide floor_divide remainder divmod fmod power float_power copysign heaviside
    maximum minimum fmax fmin equal not_equal less less_equal greater greater_equal hypot arctan2 logaddexp logaddexp2
    logical_and logical_or logical_xor isclose"""
_SPECIAL = """erf erfc erfcx erfinv erfcinv ndtr log_ndtr ndtri gamma gammaln psi expit logit log_expit entr expm1 log1p
    exp2 exp10"""
_REDUCING = "sum prod max min any all argmax argmin ptp count_nonzero mean var std median average"
_SKIPPING_NAN = "nansum nanprod nanmax nanmin nanmean nanvar nanstd"


def _lines():
    for name in _UNARY.split():
        yield f"np.{name}(e), np.{name}(p), np.{name}(f[0])"
    for name in _BINARY.split():
        yield f"np.{name}(e[:, None], d), np.{name}(p, v), np.{name}(j + 1, 2)"
    for name in _SPECIAL.split():
        yield f"special.{name}(e), special.{name}(p), special.{name}(a * 3)"
    for name in _REDUCING.split():
        yield f"np.{name}(c), np.{name}(a, 1), np.{name}(i, axis=0, keepdims=True)"
    for name in _SKIPPING_NAN.split():
        yield f"np.{name}(n), np.{name}(n, 0), np.{name}(n, axis=1, keepdims=True)"
    yield from Path(__file__).with_name("numpy_expressions.txt").read_text().splitlines()


LINES = list(_lines())


def function_for(lines):
    """A function that gives the values of the lines, and its arguments."""
    text = ", ".join(f"({line})" for line in lines)
    names = sorted(set(re.findall(r"""(?<![\w."'])[a-z](?![\w"'=])""", text)) & set(ARRAYS))
    function = function_from(f"def line({', '.join(names)}):\n    return [{text}]\n", "line")
    return function, [ARRAYS[name] for name in names]
