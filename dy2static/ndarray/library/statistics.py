"""The distributions of `scipy.stats`, frozen or not. One that densities.py lacks has values, but no derivatives."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.library import LINEAR_ALGEBRA, pointwise_call
from dy2static.ir.lib.linalg import hermitian
from dy2static.ir.prim.elementary import is_finite
from dy2static.ir.prim.library import Slope
from dy2static.ir.types import FLOAT64

from ...runtime.evaluation import new
from ...runtime.objects.values import Poison
from ...runtime.python import accesses
from ..box import NDArray, result
from ..operands import array_of, known_value, unsupported
from ..registry import real_function, routine
from ..typing import ArrayLike
from .arguments import Arguments
from .calling import (
    NoDerivative,
    bound_arguments,
    called,
    differentiated,
    only_for_derivatives,
    value,
    with_derivatives,
    without_gradient,
)
from .densities import CONTINUOUS, DISCRETE, Density
from .held import Held, snapshot

_COMMON = ("cdf", "logcdf", "sf", "logsf", "ppf", "isf")
_SUMMARIES = ("mean", "median", "var", "std", "entropy", "interval", "support", "moment", "stats")


class _Distribution(Protocol):
    """An `rv_continuous` or an `rv_discrete`."""

    name: str
    shapes: str | None
    a: float  # The ends of its support.
    b: float


class _Standard:
    """A distribution's functions at `loc` 0 and `scale` 1, on values."""

    def __init__(self, name: str, density: Density) -> None:
        self.name, self.density, self.is_discrete = name, density, name in DISCRETE
        self.shapes = _shape_names(real_function(f"scipy.stats.{name}"))

    def _library(self, method: str, operands: Sequence[Value], slopes: Sequence[Slope | None] = ()) -> Value:
        name = f"scipy.stats.{self.name}.{method}"
        named = dict(zip(["x", *self.shapes], slopes or [None] * len(operands), strict=True))
        given = operands if slopes else [*map(ops.detach, operands)]
        return pointwise_call(
            name, lambda *arrays: np.asarray(real_function(name)(*arrays), FLOAT64), given, FLOAT64, named
        )

    def log_density(self, x: Value, *shapes: Value) -> Value:
        """Outside the support it is flat."""
        exact = self._library("logpmf" if self.is_discrete else "logpdf", [x, *shapes])
        formula = self.density.logarithm(ops.detach(x) if self.is_discrete else x, *shapes)
        return ops.where(exact.equals(-math.inf), exact, ops.valued(formula + ops.zeros_like(exact), exact))

    def density_at(self, x: Value, *shapes: Value) -> Value:
        logarithm = self.log_density(x, *shapes)
        if not self.is_discrete:
            return ops.exp(logarithm)
        # At the edge of its range, a parameter has a slope that the logarithm cannot show.
        last = shapes[-1]
        nudged = self._library("logpmf", [x, *shapes[:-1], ops.where(last.equals(0) | last.equals(1), 0.5, last)])
        is_hidden = logarithm.equals(-math.inf) & is_finite(nudged)
        return ops.exp(logarithm) + last * ops.where(is_hidden, last.like(math.nan), 0)

    def cumulative(self, method: str, x: Value, *shapes: Value) -> Value:
        sign, is_log = -1 if "sf" in method else 1, method.startswith("log")
        if self.is_discrete:
            return self._library(method, [x, *shapes], self._discrete_slopes(sign, is_log))

        def scaled(out: Value, x: Value, *shapes: Value) -> Value:
            logarithm = self.log_density(x, *shapes)
            return ops.where(logarithm.equals(-math.inf), 0, ops.exp(logarithm - out if is_log else logarithm))

        def by_shape(ratio: Callable[..., Value], out: Value, x: Value, *shapes: Value) -> Value:
            slope = scaled(out, x, *shapes)
            return ops.where(slope.equals(0), 0, slope * ratio(x, *shapes)) * sign

        return self._library(method, [x, *shapes], [lambda *given: scaled(*given) * sign, *self._for_shapes(by_shape)])

    def _for_shapes(self, slope: Slope) -> list[Slope | None]:
        return [each and functools.partial(slope, each) for each in self.density.slopes]

    def _discrete_slopes(self, sign: int, is_log: bool) -> list[Slope | None]:
        def by_shape(slope: Callable[..., Value], out: Value, x: Value, *shapes: Value) -> Value:
            is_inside = (x >= int(self.name == "geom")) & is_finite(x)
            found = ops.where(is_inside, slope(ops.floor(x), *shapes) * sign, 0)
            return ops.where(found.equals(0), found, found * ops.exp(-out)) if is_log else found

        return [lambda out, *_: ops.zeros_like(out), *self._for_shapes(by_shape)]

    def quantile(self, method: str, q: Value, *shapes: Value) -> Value:
        if self.is_discrete:
            return self._library(method, [q, *shapes])

        def by_level(out: Value, q: Value, *shapes: Value) -> Value:
            return ops.exp(-self.log_density(out, *shapes)) * (1 if method == "ppf" else -1)

        def by_shape(ratio: Callable[..., Value], out: Value, q: Value, *shapes: Value) -> Value:
            return -ratio(out, *shapes)

        return self._library(method, [q, *shapes], [by_level, *self._for_shapes(by_shape)])

    def formula(self, method: str, x: Value, shapes: Sequence[Value], loc: Value, scale: Value) -> Value:
        if method in ("ppf", "isf"):
            return self.quantile(method, x, *shapes) * scale + loc
        z = (x - loc) / scale
        if method in ("logpdf", "logpmf"):
            found = self.log_density(z, *shapes)
            return ops.where(found.equals(-math.inf), found, found - ops.log(scale))
        return self.density_at(z, *shapes) / scale if method in ("pdf", "pmf") else self.cumulative(method, z, *shapes)


def _shape_names(distribution: _Distribution) -> list[str]:
    return str(distribution.shapes or "").replace(",", " ").split()


def _named(distribution: _Distribution) -> Any:
    """The one that `scipy.stats` has under its name. A frozen distribution holds a copy."""
    original: Any = vars(sys.modules["scipy.stats"]).get(distribution.name)
    is_same = type(original) is type(distribution) and (original.a, original.b) == (distribution.a, distribution.b)
    if not is_same:
        raise unsupported("A distribution that `scipy.stats` does not name")
    return original


def _normal(method: str, x: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> NDArray:
    """The commonest one fuses. These are SciPy's own expressions."""
    at, centre, width = ops.broadcast_together(*map(value, (x, loc, scale)))
    z, constant = (at - centre) / width, math.sqrt(2 * math.pi)
    formulas = {
        "pdf": lambda: ops.exp(-(z * z) / 2) / constant / width,
        "logpdf": lambda: -(z * z) / 2 - math.log(constant) - ops.log(width),
        "cdf": lambda: prim.ndtr(z),
        "sf": lambda: prim.ndtr(-z),
        "logcdf": lambda: prim.log_ndtr(z),
        "logsf": lambda: prim.log_ndtr(-z),
    }
    return result(formulas[method]() * ops.where(width > 0, width.like(1), math.nan))


def _evaluated(method: str, distribution: _Distribution, /, *args: Any, **kwargs: Any) -> Any:
    distribution = _named(distribution)
    name, shapes = f"scipy.stats.{distribution.name}.{method}", _shape_names(distribution)
    names = ["x", *shapes, "loc", *([] if hasattr(distribution, "pmf") else ["scale"])]
    given = dict(zip(names, args, strict=False)) | {
        "x" if key in "kq" and key not in shapes else key: each for key, each in kwargs.items()
    }
    is_valid = len(given) == len(args) + len(kwargs) and {"x", *shapes} <= given.keys() <= {*names}
    is_usual = is_valid and method not in _SUMMARIES
    if is_usual and distribution.name == "norm" and method not in ("ppf", "isf"):
        parts = [given["x"], given.get("loc", 0), given.get("scale", 1)]
        if all(array_of(each).dtype.kind in "iu" or array_of(each).dtype == FLOAT64 for each in parts):
            return _normal(method, *parts)
    arguments = Arguments(args, kwargs)
    found = called(name, getattr(distribution, method), arguments, raises=(ValueError,))
    if not arguments.is_tracked:
        return found
    if not is_usual or (density := (CONTINUOUS | DISCRETE).get(distribution.name)) is None:
        return without_gradient(found, [args, kwargs], f"`{name}`")
    with only_for_derivatives():
        x, loc, scale, *values = ops.broadcast_together(
            *(value(given.get(key, int(key == "scale"))) for key in ("x", "loc", "scale", *shapes))
        )
        formula = _Standard(distribution.name, density).formula(method, x, values, loc, scale)
    return with_derivatives(found, formula)


def _of_frozen(method: str, frozen: Any, /, *args: Any, **kwargs: Any) -> Any:
    distribution, given, named = (accesses.get_attribute(frozen, name) for name in ("dist", "args", "kwds"))
    if method == "stats":
        return _evaluated(method, distribution, *given, **named, **dict(zip(["moments"], args, strict=False)), **kwargs)
    return _evaluated(method, distribution, *args, *kwargs.values(), *given, **named)


def _freeze(distribution: _Distribution, /, *args: ArrayLike, **kwargs: ArrayLike) -> Any:
    """A real frozen distribution, whose parameters are traced."""
    example = _named(distribution)(*[1] * len(args), **dict.fromkeys(kwargs, 1))
    frozen = new(object.__new__(type(example)))
    support = Poison(unsupported("The support of a distribution whose parameters only the running program knows"))
    vars(frozen).update(args=args, kwds=new(kwargs), dist=_named(distribution), a=support, b=support)
    return frozen


for _method in (*_COMMON, *_SUMMARIES, "pdf", "logpdf", "pmf", "logpmf"):
    _by = () if _method in _SUMMARIES else None
    for _kind in ["continuous"] * ("pmf" not in _method) + ["discrete"] * ("pdf" not in _method):
        routine(f"scipy.stats.rv_{_kind}.{_method}", by=_by)(functools.partial(_evaluated, _method))
        _frozen = f"scipy.stats._distn_infrastructure.rv_{_kind}_frozen.{_method}"
        routine(_frozen, by=_by)(functools.partial(_of_frozen, _method))
routine("scipy.stats.rv_continuous.__call__", "scipy.stats.rv_continuous.freeze")(_freeze)


def _multivariate_log_density(x: ArrayLike, mean: ArrayLike | None, cov: ArrayLike, allow_singular: bool) -> Value:
    """SciPy reads the lower triangle. It makes the dimension fit whichever of the mean and the covariance has one."""
    if known_value(allow_singular):
        raise NoDerivative("`allow_singular`")
    points, spread = value(x), value(cov)
    centre = ops.full(spread.sizes[:1] or [1], 0, FLOAT64) if mean is None else value(mean)
    centre = ops.reshape(centre, [size := ops.size_product(centre.sizes)])
    identity = prim.identity_like(ops.full([size, size], 0, FLOAT64))
    factor = prim.cholesky(hermitian(spread, lower=True) if spread.rank == 2 else identity * spread)
    deviations = ops.reshape(points, [ops.size_product(points.sizes) // size, size]) - centre
    whitened = prim.triangular_solve(factor, ops.swap_last(deviations), upper=False, unit=False)
    volume = ops.reduce_sum.over(ops.log(ops.reduce_sum.over(factor * identity, [1])) + 0.5 * math.log(2 * math.pi))
    return ops.reduce_sum.over(whitened * whitened, [0]) * -0.5 - volume


def _multivariate(method: str, _: object, /, *args: ArrayLike | None, **kwargs: ArrayLike | None) -> Any:
    name = f"scipy.stats.multivariate_normal.{method}"
    bound = bound_arguments(name, args, kwargs)
    if not (given := Arguments(bound.args, bound.kwargs)).is_sized:  # It drops each axis of size 1.
        raise unsupported(f"`{name}` of an unknown size")
    found = called(name, real_function(name), given)

    def formula(options: dict[str, Any]) -> Value:
        logarithm = _multivariate_log_density(**options)
        return ops.exp(logarithm) if method == "pdf" else logarithm

    return differentiated(name, found, bound, ["x", "mean", "cov"], formula)


class _MultivariateNormal(Held):
    """The frozen one. It factorises its covariance once."""

    def __init__(
        self, _: object, /, mean: ArrayLike | None = None, cov: ArrayLike = 1, allow_singular: bool = False
    ) -> None:
        name = "scipy.stats.multivariate_normal"
        self.parameters = [
            each._frozen() if isinstance(each, NDArray) else each for each in (mean, cov, allow_singular)
        ]
        super().__init__(name, real_function(name), Arguments(self.parameters), LINEAR_ALGEBRA)
        self.kind = type(real_function(name)())
        self.note_sharing([mean, cov, allow_singular])

    def attribute(self, name: str) -> Any:
        return (
            functools.partial(_of_frozen_multivariate, name, self)
            if name in ("pdf", "logpdf")
            else super().attribute(name)
        )


def _of_frozen_multivariate(method: str, frozen: Any, x: ArrayLike) -> Any:
    name = f"scipy.stats.multivariate_normal.{method}"
    if not isinstance(frozen, _MultivariateNormal):
        real, frozen = frozen, Held(name, snapshot(frozen), Arguments([]), ())
        parameters = [real.mean, real.cov, real.cov_object.rank < real.dim]
    else:
        frozen.require_unchanged()
        parameters = frozen.parameters
    if not (given := Arguments([frozen, x])).is_sized:
        raise unsupported(f"`{name}` of an unknown size")
    found = called(name, lambda held, points: getattr(held, method)(points), given)
    if not given.is_tracked:
        return found
    try:
        with only_for_derivatives():
            logarithm = _multivariate_log_density(x, *parameters)
    except NoDerivative as error:
        return without_gradient(found, [frozen, x], f"`{name}` with {error}")
    return with_derivatives(found, ops.exp(logarithm) if method == "pdf" else logarithm)


_HOME = "scipy.stats._multivariate.multivariate_normal"
for _method in ("pdf", "logpdf"):
    routine(f"{_HOME}_gen.{_method}")(functools.partial(_multivariate, _method))
    routine(f"{_HOME}_frozen.{_method}")(functools.partial(_of_frozen_multivariate, _method))
routine(f"{_HOME}_gen.__call__")(_MultivariateNormal)
