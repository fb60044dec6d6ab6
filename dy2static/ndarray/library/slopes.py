"""The derivatives of the functions of `scipy.special`, where they have a closed form.

Each entry has a slope for every argument, in order, or None. A slope takes the result and then the arguments.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.library import pointwise_call
from dy2static.ir.prim.chain_rule import times_sign
from dy2static.ir.prim.library import Slope
from dy2static.ir.types import COMPLEX128, FLOAT64, Array

from ..registry import real_function

Slopes = dict[str, Slope | None]
_ROOT_PI, _DEGREE = math.sqrt(math.pi), math.pi / 180
_ON_COMPLEX = {
    "hyp0f1": 1,
    "hyp1f1": 1,
    "hyp2f1": 1,
    "xlogy": 2,
    "xlog1py": 2,
    "elliprc": 2,
    "elliprd": 3,
    "elliprf": 3,
}


def special(name: str, which: int | None = None) -> Callable[..., Value]:
    """The function on values, in double precision. `which` picks one of several results."""

    def function(*given: Value | float) -> Value:
        values = [each if isinstance(each, Value) else ops.scalar(each, FLOAT64) for each in given]
        reals = len(values) - _ON_COMPLEX.get(name, 1)  # An order or a degree comes first, and is never complex.
        values = [*map(ops.real, values[:reals]), *values[reals:]]
        dtype = COMPLEX128 if any(map(ops.is_complex, values)) or name.startswith("hankel") else FLOAT64

        def computed(first: Array, *rest: Array) -> Array:
            # For a whole degree, SciPy has a recurrence that keeps more digits.
            is_whole = name.startswith(("eval_", "spherical_", "polygamma")) and np.all(first == np.round(first))
            found = real_function(f"scipy.special.{name}")(first.astype(int) if is_whole else first, *rest)
            return np.asarray(found if which is None else found[which], dtype)

        is_plain = dtype == FLOAT64 and which is None and not name.startswith("eval_")
        return pointwise_call(
            f"scipy.special.{name}", computed, values, dtype, slopes_of(name, which, len(values)), name * is_plain
        )

    return function


def slopes_of(name: str, which: int | None, count: int) -> Slopes:
    listed = SLOPES.get(name if which is None else f"{name}[{which}]")
    return listed or dict.fromkeys(f"x{i + 1}" if count > 1 else "x" for i in range(count))


class _Functions:
    def __getattr__(self, name: str) -> Callable[..., Value]:
        return special(name)


s = _Functions()
exp, log, sqrt, sin, cos = ops.exp, ops.log, ops.sqrt, ops.sin, ops.cos


def _flat(out: Value, *_: Value) -> Value:
    return ops.zeros_like(out)


def _bessel(name: str, below: float, above: float, own: Callable[[Value], Value | complex] | None = None) -> Slopes:
    """From the neighbouring orders. A scaled function has a term of its `own`."""

    def slope(out: Value, v: Value, z: Value) -> Value:
        found = (special(name)(v - 1, z) * below + special(name)(v + 1, z) * above) * 0.5
        return found if own is None else found + out * own(z)

    return {"v": None, "z": slope}


def _only_on_reals(x: Value) -> Value:
    """For a scaling that is not analytic."""
    return x.like(math.nan if ops.is_complex(x) else 1)


def _spherical(name: str, below: float, above: float) -> Slopes:
    def slope(out: Value, n: Value, z: Value) -> Value:
        lower = n * special(name)(_lower(n), z)
        return (lower * below + (n + 1) * special(name)(n + 1, z) * above) / (2 * n + 1)

    return {"n": None, "z": slope}


def _lower(n: Value) -> Value:
    """The next degree down, which for a constant does not matter."""
    return ops.where(n.equals(0), n, n - 1)


def _polynomial(slope: Callable[..., Value], *parameters: str) -> Slopes:
    def guarded(out: Value, n: Value, *rest: Value) -> Value:
        return ops.where(ops.real(n) < 0, math.nan, ops.where(n.equals(0), 0, slope(n, _lower(n), *rest)))

    return {"n": None, **dict.fromkeys(parameters), "x": guarded}


def gamma_density(a: Value, x: Value) -> Value:
    return exp(prim.xlogy(a - 1, x) - x - prim.gammaln(a))


def beta_density(a: Value, b: Value, x: Value) -> Value:
    return exp(prim.xlogy(a - 1, x) + prim.xlog1py(b - 1, -x) - prim.betaln(a, b))


def t_log_density(df: Value, t: Value) -> Value:
    return -prim.betaln(df * 0.5, df.like(0.5)) - 0.5 * log(df) - (df + 1) * 0.5 * ops.log1p(t * t / df)


def _f_density(dfn: Value, dfd: Value, x: Value) -> Value:
    total = dfn * x + dfd
    return beta_density(dfn * 0.5, dfd * 0.5, dfn * x / total) * dfn * dfd / (total * total)


def _chi2_density(df: Value, x: Value) -> Value:
    return gamma_density(df * 0.5, x * 0.5) * 0.5


def _exprel_slope(x: Value) -> Value:
    """Far from 0, SciPy's series may never end."""
    is_near = ops.absolute(x) < 30
    far = ops.where(is_near, 30, x)
    return ops.where(
        is_near, s.hyp1f1(2, 3, ops.where(is_near, x, 0)) * 0.5, (exp(far) * (1 - 1 / far) + 1 / far) / far
    )


def _boxcox_by_power(logarithm: Value, power: Value) -> Value:
    return logarithm * logarithm * _exprel_slope(power * logarithm)


def _trigamma(z: Value) -> Value:
    """SciPy has none for complex numbers. This is Stirling's series, further right, and reflected on the left."""
    is_left = ops.real(z) < 0
    w = ops.where(is_left, 1 - z, z)
    total, t = w.like(0), 1 / (w + 16)
    for bernoulli in (-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        total = (total + bernoulli) * t * t
    total = t * (total + t * 0.5 + 1)
    for k in range(16):
        total = total + 1 / ((w + k) * (w + k))
    sine = sin(ops.where(is_left, z, 0.5) * math.pi)
    return ops.where(is_left, math.pi**2 / (sine * sine) - total, total)


def _faddeeva(out: Value, z: Value) -> Value:
    return -2 * z * out + 2j / _ROOT_PI


def _voigt(x: Value, sigma: Value, gamma: Value) -> tuple[Value, Value, Value]:
    z = ops.from_parts(x, gamma) / ops.cast(sigma * math.sqrt(2), COMPLEX128)
    slope, scale = _faddeeva(s.wofz(z), z), sigma * sigma * (2 * _ROOT_PI)
    by_sigma = -math.sqrt(2) * ops.real(s.wofz(z) + z * slope)
    return ops.real(slope) / scale, by_sigma / scale, -ops.imaginary_part(slope) / scale


def _delta(phi: Value, m: Value) -> Value:
    return sqrt(1 - m * sin(phi) * sin(phi))


def _incomplete_first_kind_by_parameter(phi: Value, m: Value) -> Value:
    """In Carlson's form, which has no pole at m = 0. That holds within a quarter turn; each half turn adds 2 K."""
    turns = ops.rint(ops.detach(phi) / math.pi)
    sine, cosine = sin(phi - turns * math.pi), cos(phi - turns * math.pi)
    whole = ops.where(turns.equals(0), 0, turns * s.elliprd(0, 1, 1 - m) * 2)
    return (sine * sine * sine * s.elliprd(cosine * cosine, 1, 1 - m * sine * sine) + whole) / 6


def _jacobi(which: int) -> Slopes:
    def through_amplitude(u: Value, m: Value) -> tuple[Value, Value, Value]:
        """The slope for the amplitude, and what is added to that for `m`; and the amplitude's slope for `u`."""
        sn, cn, dn = (special("ellipj", i)(u, m) for i in range(3))
        return (cn, -sn, -m * sn * cn / dn, u.like(1))[which], -sn * sn / (2 * dn) if which == 2 else u.like(0), dn

    def by_u(out: Value, u: Value, m: Value) -> Value:
        slope, _, dn = through_amplitude(u, m)
        return slope * dn

    def by_m(out: Value, u: Value, m: Value) -> Value:
        slope, direct, dn = through_amplitude(u, m)
        return direct - slope * dn * _incomplete_first_kind_by_parameter(special("ellipj", 3)(u, m), m)

    return {"u": by_u, "m": by_m}


def _rc_by_first(out: Value, x: Value, y: Value) -> Value:
    return s.hyp2f1(1.5, 1.5, 2.5, 1 - x / y) / (y * ops.sqrt(y) * -6)


def _rd_by_first(out: Value, x: Value, y: Value, z: Value) -> Value:
    return (s.elliprd(y, z, x) - out) / (2 * (x - z))


def _rd_by_last(out: Value, x: Value, y: Value, z: Value) -> Value:
    """It is homogeneous, of degree -3/2."""
    first = ops.where(x.equals(0), 0, x * _rd_by_first(out, x, y, z))
    return -(1.5 * out + first + ops.where(y.equals(0), 0, y * _rd_by_first(out, y, x, z))) / z


def _kelvin(other: str, sign: int) -> Slopes:
    return {"x": lambda f, x: special(other)(x) * sign - f / x}


def _struve(name: str, sign: int) -> Slopes:
    return {
        "v": None,
        "x": lambda f, v, x: (
            (special(name)(v - 1, x) + special(name)(v + 1, x) * sign + (x * 0.5) ** v * s.rgamma(v + 1.5) / _ROOT_PI)
            * 0.5
        ),
    }


def _airy(which: int, other: int) -> Slopes:
    return {"z": lambda f, z: special("airy", other)(z) * (z if which % 2 else 1)}


def _zeta_by_offset(f: Value, x: Value, q: Value) -> Value:
    return -x * s.zeta(x + 1, q)


SLOPES: dict[str, Slopes] = {
    # Bessel functions and their kin
    **{name: _bessel(name, 1, -1) for name in ("jv", "yv", "hankel1", "hankel2")},
    "yn": _bessel("yv", 1, -1),
    "iv": _bessel("iv", 1, 1),
    "kv": _bessel("kv", -1, -1),
    "kn": _bessel("kv", -1, -1),
    "kve": _bessel("kve", -1, -1, lambda z: 1),
    "ive": _bessel("ive", 1, 1, lambda z: -ops.sign(z) * _only_on_reals(z)),
    **{name: _bessel(name, 1, -1, lambda z: 0 * _only_on_reals(z)) for name in ("jve", "yve")},
    "hankel1e": _bessel("hankel1e", 1, -1, lambda z: -1j),
    "hankel2e": _bessel("hankel2e", 1, -1, lambda z: 1j),
    "j0": {"x": lambda f, x: -s.j1(x)},
    "j1": {"x": lambda f, x: (s.j0(x) - s.jv(2, x)) * 0.5},
    "y0": {"x": lambda f, x: -s.y1(x)},
    "y1": {"x": lambda f, x: s.y0(x) - f / x},
    "i0": {"x": lambda f, x: s.i1(x)},
    "i1": {"x": lambda f, x: (s.i0(x) + s.iv(2, x)) * 0.5},
    "k0": {"x": lambda f, x: -s.k1(x)},
    "k1": {"x": lambda f, x: -s.k0(x) - f / x},
    "i0e": {"x": lambda f, x: s.i1e(x) - times_sign(f, x)},
    "i1e": {"x": lambda f, x: (s.i0e(x) + s.ive(2, x)) * 0.5 - times_sign(f, x)},
    "k0e": {"x": lambda f, x: f - s.k1e(x)},
    "k1e": {"x": lambda f, x: f - s.k0e(x) - f / x},
    **{
        f"spherical_{name}": _spherical(f"spherical_{name}", *signs)
        for name, signs in (("jn", (1, -1)), ("yn", (1, -1)), ("in", (1, 1)), ("kn", (-1, -1)))
    },
    "itj0y0[0]": {"x": lambda f, x: s.j0(x)},
    "itj0y0[1]": {"x": lambda f, x: s.y0(x)},
    "iti0k0[0]": {"x": lambda f, x: s.i0(x)},
    "iti0k0[1]": {"x": lambda f, x: s.k0(x)},
    **{name: {"x": lambda f, x, name=name: special(f"{name}p")(x)} for name in ("ber", "bei", "ker", "kei")},
    "berp": _kelvin("bei", -1),
    "beip": _kelvin("ber", 1),
    "kerp": _kelvin("kei", -1),
    "keip": _kelvin("ker", 1),
    "struve": _struve("struve", -1),
    "modstruve": _struve("modstruve", 1),
    "itstruve0": {"x": lambda f, x: s.struve(0, x)},
    "itmodstruve0": {"x": lambda f, x: s.modstruve(0, x)},
    **{f"airy[{which}]": _airy(which, which ^ 1) for which in range(4)},
    "pbdv[0]": {"v": None, "x": lambda f, v, x: special("pbdv", 1)(v, x)},
    "pbdv[1]": {"v": None, "x": lambda f, v, x: (x * x * 0.25 - v - 0.5) * special("pbdv", 0)(v, x)},
    "wright_bessel": {"a": None, "b": None, "x": lambda f, a, b, x: s.wright_bessel(a, a + b, x)},
    # Gamma and beta functions
    "gamma": {"z": lambda f, z: f * s.psi(z)},
    "loggamma": {"z": lambda f, z: s.psi(z)},
    "rgamma": {"z": lambda f, z: -f * s.psi(z)},
    "psi": {"z": lambda f, z: _trigamma(z) if ops.is_complex(z) else s.polygamma(1, z)},
    "polygamma": {"n": None, "x": lambda f, n, x: s.polygamma(n + 1, x)},
    "gammasgn": {"x": _flat},
    "poch": {"z": lambda f, z, m: f * (s.psi(z + m) - s.psi(z)), "m": lambda f, z, m: f * s.psi(z + m)},
    "binom": {
        "x": lambda f, x, y: f * (s.psi(x + 1) - s.psi(x - y + 1)),
        "y": lambda f, x, y: f * (s.psi(x - y + 1) - s.psi(y + 1)),
    },
    "gammainc": {"a": None, "x": lambda f, a, x: gamma_density(a, x)},
    "gammaincc": {"a": None, "x": lambda f, a, x: -gamma_density(a, x)},
    "gammaincinv": {"a": None, "y": lambda f, a, y: 1 / gamma_density(a, f)},
    "gammainccinv": {"a": None, "y": lambda f, a, y: -1 / gamma_density(a, f)},
    "betainc": {"a": None, "b": None, "x": lambda f, a, b, x: beta_density(a, b, x)},
    "betaincc": {"a": None, "b": None, "x": lambda f, a, b, x: -beta_density(a, b, x)},
    "betaincinv": {"a": None, "b": None, "y": lambda f, a, b, y: 1 / beta_density(a, b, f)},
    "betainccinv": {"a": None, "b": None, "y": lambda f, a, b, y: -1 / beta_density(a, b, f)},
    "zeta": {"x": None, "q": _zeta_by_offset},
    # Error functions. On reals, the first few have ops of their own.
    "erf": {"z": lambda f, z: exp(-z * z) * (2 / _ROOT_PI)},
    "erfc": {"x": lambda f, x: exp(-x * x) * (-2 / _ROOT_PI)},
    "erfcx": {"x": lambda f, x: 2 * x * f - 2 / _ROOT_PI},
    "ndtr": {"x": lambda f, x: exp(x * x * -0.5) / math.sqrt(2 * math.pi)},
    "log_ndtr": {"x": lambda f, x: exp(x * x * -0.5 - f) / math.sqrt(2 * math.pi)},
    "erfi": {"z": lambda f, z: exp(z * z) * (2 / _ROOT_PI)},
    "dawsn": {"x": lambda f, x: 1 - 2 * x * f},
    "wofz": {"z": _faddeeva},
    "voigt_profile": {name: lambda f, *given, i=i: _voigt(*given)[i] for i, name in enumerate(("x", "sigma", "gamma"))},
    "fresnel[0]": {"z": lambda f, z: sin(z * z * (math.pi / 2))},
    "fresnel[1]": {"z": lambda f, z: cos(z * z * (math.pi / 2))},
    "ndtri_exp": {"y": lambda f, y: exp(y + f * f * 0.5) * math.sqrt(2 * math.pi)},
    "owens_t": {
        "h": lambda f, h, a: exp(h * h * -0.5) * ops.erf(a * h * math.sqrt(0.5)) / -math.sqrt(8 * math.pi),
        "a": lambda f, h, a: exp(h * h * (1 + a * a) * -0.5) / (2 * math.pi * (1 + a * a)),
    },
    # Exponential and trigonometric integrals
    "expi": {"x": lambda f, x: exp(x) / x},
    "exp1": {"z": lambda f, z: -exp(-z) / z},
    "expn": {"n": None, "x": lambda f, n, x: -ops.where(n.equals(0), f * (1 + 1 / x), s.expn(_lower(n), x))},
    "exprel": {"x": lambda f, x: _exprel_slope(x)},
    "sici[0]": {"x": lambda f, x: sin(x) / x if ops.is_complex(x) else prim.sinc(x, order=0)},
    "sici[1]": {"x": lambda f, x: cos(x) / x},
    "shichi[0]": {"x": lambda f, x: s.hyp0f1(1.5, x * x * 0.25)},
    "shichi[1]": {"x": lambda f, x: prim.cosh(x) / x},
    "spence": {"z": lambda f, z: ops.where(ops.real(z) < 0, log(z) / (1 - z), -s.hyp2f1(1, 1, 2, 1 - z))},
    "wrightomega": {"z": lambda f, z: f / (1 + f)},
    # Elliptic integrals and functions
    "ellipk": {"m": lambda f, m: s.hyp2f1(1.5, 1.5, 2, m) * (math.pi / 8)},
    "ellipe": {"m": lambda f, m: s.hyp2f1(0.5, 1.5, 2, m) * (-math.pi / 8)},
    "ellipkm1": {"p": lambda f, p: s.elliprd(0, 1, p) / -6},
    "ellipkinc": {
        "phi": lambda f, phi, m: 1 / _delta(phi, m),
        "m": lambda f, phi, m: _incomplete_first_kind_by_parameter(phi, m),
    },
    "ellipeinc": {"phi": lambda f, phi, m: _delta(phi, m), "m": lambda f, phi, m: (f - s.ellipkinc(phi, m)) / (2 * m)},
    **{f"ellipj[{which}]": _jacobi(which) for which in range(4)},
    "elliprf": {
        "x": lambda f, x, y, z: s.elliprd(y, z, x) / -6,
        "y": lambda f, x, y, z: s.elliprd(z, x, y) / -6,
        "z": lambda f, x, y, z: s.elliprd(x, y, z) / -6,
    },
    "elliprd": {"x": _rd_by_first, "y": lambda f, x, y, z: _rd_by_first(f, y, x, z), "z": _rd_by_last},
    "elliprc": {
        "x": _rc_by_first,
        "y": lambda f, x, y: -(f * 0.5 + ops.where(x.equals(0), 0, x * _rc_by_first(f, x, y))) / y,
    },
    "agm": {
        "a": lambda f, a, b: f * f * ops.absolute(a) * s.elliprd(0, b * b, a * a) * (2 / (3 * math.pi)),
        "b": lambda f, a, b: f * f * ops.absolute(b) * s.elliprd(0, a * a, b * b) * (2 / (3 * math.pi)),
    },
    # Hypergeometric functions and orthogonal polynomials
    "hyp0f1": {"v": None, "z": lambda f, v, z: s.hyp0f1(v + 1, z) / v},
    "hyp1f1": {"a": None, "b": None, "x": lambda f, a, b, x: a / b * s.hyp1f1(a + 1, b + 1, x)},
    "hyp2f1": {**dict.fromkeys("abc"), "z": lambda f, a, b, c, z: a * b / c * s.hyp2f1(a + 1, b + 1, c + 1, z)},
    "hyperu": {"a": None, "b": None, "x": lambda f, a, b, x: -a * s.hyperu(a + 1, b + 1, x)},
    "lpmv": {
        "m": None,
        "v": None,
        "x": lambda f, m, v, x: ((v + 1) * x * f - (v - m + 1) * s.lpmv(m, v + 1, x)) / (1 - x * x),
    },
    "eval_legendre": _polynomial(lambda n, below, x: s.eval_gegenbauer(below, 1.5, x)),
    "eval_sh_legendre": _polynomial(lambda n, below, x: 2 * s.eval_gegenbauer(below, 1.5, 2 * x - 1)),
    "eval_chebyt": _polynomial(lambda n, below, x: n * s.eval_chebyu(below, x)),
    "eval_sh_chebyt": _polynomial(lambda n, below, x: 2 * n * s.eval_sh_chebyu(below, x)),
    "eval_chebyc": _polynomial(lambda n, below, x: n * s.eval_chebys(below, x)),
    "eval_chebyu": _polynomial(lambda n, below, x: 2 * s.eval_gegenbauer(below, 2, x)),
    "eval_sh_chebyu": _polynomial(lambda n, below, x: 4 * s.eval_gegenbauer(below, 2, 2 * x - 1)),
    "eval_chebys": _polynomial(lambda n, below, x: s.eval_gegenbauer(below, 2, x * 0.5)),
    "eval_hermite": _polynomial(lambda n, below, x: 2 * n * s.eval_hermite(below, x)),
    "eval_hermitenorm": _polynomial(lambda n, below, x: n * s.eval_hermitenorm(below, x)),
    "eval_laguerre": _polynomial(lambda n, below, x: -s.eval_genlaguerre(below, 1, x)),
    "eval_genlaguerre": _polynomial(lambda n, below, a, x: -s.eval_genlaguerre(below, a + 1, x), "alpha"),
    "eval_gegenbauer": _polynomial(lambda n, below, a, x: 2 * a * s.eval_gegenbauer(below, a + 1, x), "alpha"),
    "eval_jacobi": _polynomial(
        lambda n, below, a, b, x: (n + a + b + 1) * 0.5 * s.eval_jacobi(below, a + 1, b + 1, x), "alpha", "beta"
    ),
    "eval_sh_jacobi": _polynomial(lambda n, below, p, q, x: n * s.eval_sh_jacobi(below, p + 2, q + 1, x), "p", "q"),
    # Distribution functions
    "stdtr": {"df": None, "t": lambda f, df, t: exp(t_log_density(df, t))},
    "stdtrit": {"df": None, "p": lambda f, df, p: exp(-t_log_density(df, f))},
    "chdtr": {"v": None, "x": lambda f, v, x: _chi2_density(v, x)},
    "chdtrc": {"v": None, "x": lambda f, v, x: -_chi2_density(v, x)},
    "chdtri": {"v": None, "p": lambda f, v, p: -1 / _chi2_density(v, f)},
    "fdtr": {"dfn": None, "dfd": None, "x": lambda f, *given: _f_density(*given)},
    "fdtrc": {"dfn": None, "dfd": None, "x": lambda f, *given: -_f_density(*given)},
    "fdtri": {"dfn": None, "dfd": None, "p": lambda f, dfn, dfd, p: 1 / _f_density(dfn, dfd, f)},
    "gdtr": {
        "a": lambda f, a, b, x: x * gamma_density(b, a * x),
        "b": None,
        "x": lambda f, a, b, x: a * gamma_density(b, a * x),
    },
    "gdtrc": {
        "a": lambda f, a, b, x: -x * gamma_density(b, a * x),
        "b": None,
        "x": lambda f, a, b, x: -a * gamma_density(b, a * x),
    },
    "pdtr": {"k": _flat, "m": lambda f, k, m: -gamma_density(ops.floor(k) + 1, m)},
    "pdtrc": {"k": _flat, "m": lambda f, k, m: gamma_density(ops.floor(k) + 1, m)},
    "bdtr": {"k": _flat, "n": None, "p": lambda f, k, n, p: -binomial_slope(k, n, p)},
    "bdtrc": {"k": _flat, "n": None, "p": lambda f, k, n, p: binomial_slope(k, n, p)},
    "nbdtr": {"k": None, "n": None, "p": lambda f, k, n, p: beta_density(n, k + 1, p)},
    "nbdtrc": {"k": None, "n": None, "p": lambda f, k, n, p: -beta_density(n, k + 1, p)},
    # Elementary functions
    "boxcox": {"x": lambda f, x, p: x ** (p - 1), "lmbda": lambda f, x, p: _boxcox_by_power(log(x), p)},
    "boxcox1p": {"x": lambda f, x, p: (1 + x) ** (p - 1), "lmbda": lambda f, x, p: _boxcox_by_power(ops.log1p(x), p)},
    "inv_boxcox": {
        "y": lambda f, y, p: f ** (1 - p),
        "lmbda": lambda f, y, p: -(f ** (1 - p)) * _boxcox_by_power(log(f), p),
    },
    "inv_boxcox1p": {
        "y": lambda f, y, p: (1 + f) ** (1 - p),
        "lmbda": lambda f, y, p: -((1 + f) ** (1 - p)) * _boxcox_by_power(ops.log1p(f), p),
    },
    "pseudo_huber": {
        "delta": lambda f, d, r: 2 * f / d - r * r / prim.hypot(d, r),
        "r": lambda f, d, r: d * r / prim.hypot(d, r),
    },
    "powm1": {"x": lambda f, x, y: y * x ** (y - 1), "y": lambda f, x, y: (f + 1) * log(x)},
    "cbrt": {"x": lambda f, x: 1 / (3 * f * f)},
    "cosm1": {"x": lambda f, x: -sin(x)},
    "sindg": {"x": lambda f, x: s.cosdg(x) * _DEGREE},
    "cosdg": {"x": lambda f, x: s.sindg(x) * -_DEGREE},
    "tandg": {"x": lambda f, x: (1 + f * f) * _DEGREE},
    "cotdg": {"x": lambda f, x: (1 + f * f) * -_DEGREE},
    "radian": {name: lambda f, *_, i=i: f.like(_DEGREE / 60**i) for i, name in enumerate("dms")},
    "round": {"x": _flat},
    "expm1": {"x": lambda f, x: exp(x)},
    "log1p": {"x": lambda f, x: 1 / (1 + x)},
    "xlogy": {"x": lambda f, x, y: log(y), "y": lambda f, x, y: x / y},
    "xlog1py": {"x": lambda f, x, y: ops.log1p(y), "y": lambda f, x, y: x / (1 + y)},
}


def _truncated(slope: Slope, positions: Sequence[int]) -> Slope:
    def whole(x: Value) -> Value:
        return ops.sign(x) * ops.floor(ops.absolute(x))

    return lambda f, *given: slope(f, *(whole(x) if i in positions else x for i, x in enumerate(given)))


# SciPy drops the fractions of these arguments.
for _name, _positions in {
    "yn": [0],
    "kn": [0],
    "expn": [0],
    "bdtr": [1],
    "bdtrc": [1],
    "nbdtr": [0, 1],
    "nbdtrc": [0, 1],
}.items():
    SLOPES[_name] = {key: slope and _truncated(slope, _positions) for key, slope in SLOPES[_name].items()}


def binomial_slope(k: Value, n: Value, p: Value) -> Value:
    """Of the probability of more than `k` successes."""
    whole = ops.floor(k)
    return ops.where((whole >= 0) & (whole < n), beta_density(whole + 1, n - whole, p), 0)
