"""Splines and `interp1d`. Each is a polynomial between its breakpoints, which is how it gets its derivatives."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.lib.library import LINEAR_ALGEBRA, library_call
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.prim.elementary import is_finite
from dy2static.ir.types import FLOAT64, INT64, Array, DType

from ..box import NDArray, with_unknown_strides
from ..operands import array_of, known_value, unsupported
from ..registry import real_function, routine
from ..typing import ArrayLike, Integer
from .arguments import Arguments, NoExample, quiet
from .callbacks import packed
from .calling import Errors, bound_arguments, in_doubt, only_for_derivatives, value, with_derivatives, without_gradient
from .held import Held, snapshot

_HOME = "scipy.interpolate"
_LINEAR = ("CubicSpline", "make_interp_spline", "interp1d")  # In `y`.
Step = Callable[[Any], Any]  # From a spline to another, such as its derivative.


def _is_interp1d(spline: Any) -> bool:
    return type(spline).__name__ == "interp1d"


def _degree(spline: Any) -> int:
    if _is_interp1d(spline):
        return int(spline._spline.k if hasattr(spline, "_spline") else spline._kind == "linear")
    return int(
        spline.k if hasattr(spline, "k") else spline._data[5] if hasattr(spline, "get_knots") else len(spline.c) - 1
    )


def _breakpoints(spline: Any) -> Array:
    if _is_interp1d(spline) and hasattr(spline, "_spline"):
        return _breakpoints(spline._spline)
    if hasattr(spline, "get_knots") or hasattr(spline, "t"):
        return np.unique(
            spline.get_knots() if hasattr(spline, "get_knots") else spline.t[spline.k : len(spline.t) - spline.k]
        )
    return np.sort(spline.x).astype(FLOAT64)


def _evaluated(spline: Any, x: Array, order: int = 0) -> Array:
    """With the axes of `x` first."""
    if _is_interp1d(spline):
        if hasattr(spline, "_spline"):
            return spline._spline(x, order).reshape(*x.shape, *spline._y_extra_shape)
        if order:
            return (np.diff(spline._y, axis=0) / np.diff(spline.x)[:, None]).reshape(len(x), *spline._y_extra_shape)
        return np.moveaxis(spline(x), spline.axis, 0)
    return np.moveaxis(spline(x, order), getattr(spline, "axis", 0), 0)


def _coefficients(spline: Any, degree: int) -> Array:
    """Of each piece's Taylor series about its middle: [piece, power, *the other axes of y]."""
    edges = _breakpoints(spline)
    return np.stack(
        [
            _evaluated(spline, (edges[1:] + edges[:-1]) / 2, order) / math.factorial(order)
            for order in range(degree + 1)
        ],
        1,
    )


def _homogeneous(conditions: Any, count: int) -> Any:
    """Boundary conditions of the same kinds, whose values are all zero."""
    if isinstance(conditions, (tuple, list)):
        is_pair = len(conditions) == 2 and isinstance(conditions[0], (int, np.integer))
        return (
            (conditions[0], np.zeros(count))
            if is_pair
            else type(conditions)(_homogeneous(each, count) for each in conditions)
        )
    return conditions


class Spline(Held):
    methods = ("derivative", "antiderivative", "integrate")

    def __init__(
        self, function: str, make: Callable[..., Any], given: dict[str, Any], steps: Sequence[Step] = ()
    ) -> None:
        self.function, self.build, self.steps = function, make, steps
        self.given = {key: each._frozen() if isinstance(each, NDArray) else each for key, each in given.items()}
        super().__init__(f"{_HOME}.{function}", self._after_steps, Arguments([], self.given), LINEAR_ALGEBRA)
        try:
            self.model = self.example(0, np.ones)
        except NoExample:
            raise unsupported(f"This call of `{self.name}`") from None
        self.kind = type(self.model)
        self.note_sharing(given)

    def _after_steps(self, **given: Any) -> Any:
        return functools.reduce(lambda spline, step: step(spline), self.steps, self.build(**given))

    def _then(self, method: str, *args: Integer, **kwargs: Integer) -> Spline:
        step = operator.methodcaller(
            method, *known_value(list(args)), **{key: known_value(each) for key, each in kwargs.items()}
        )
        step(self.model)  # It raises if there is no such method.
        following = Spline(self.function, self.build, self.given, [*self.steps, step])
        following._shared = self._shared
        return following

    def derivative(self, *args: Integer, **kwargs: Integer) -> Spline:
        return self._then("derivative", *args, **kwargs)

    def antiderivative(self, *args: Integer, **kwargs: Integer) -> Spline:
        return self._then("antiderivative", *args, **kwargs)

    def _call(
        self,
        function: Callable[..., Array],
        operands: Sequence[Value],
        sizes: Sequence[Size | None],
        dtype: DType,
        raises: Errors = (),
    ) -> Value:
        count = len(operands)

        def computed(*given: Array) -> Array:
            return np.asarray(function(self.real(given[count:]), *(each.copy() for each in given[:count])), dtype)

        return library_call(self.name, computed, [*operands, *self.operands], [(sizes, dtype)], None, raises)[0]

    @property
    def _others(self) -> tuple[list[Size], int, DType]:
        """The sizes of a value, the place among them of the axes of the points, and its dtype."""
        with quiet():
            sample = _evaluated(self.model, _breakpoints(self.model)[:1])
        axis, sizes = getattr(self.model, "axis", 0), list(sample.shape[1:])
        if sizes and "y" in self.given:
            sizes = [size for i, size in enumerate(array_of(self.given["y"])._sizes) if i != axis]
        return sizes, axis, sample.dtype

    def integrate(self, a: ArrayLike, b: ArrayLike) -> NDArray:
        sizes, _, dtype = self._others
        found = NDArray._of(
            self._call(lambda spline, *ends: spline.integrate(*map(float, ends)), [value(a), value(b)], sizes, dtype)
        )
        if not Arguments([self, a, b]).is_tracked:
            return found
        if getattr(self.model, "extrapolate", True) is not True:
            return without_gradient(found, [self, a, b], "the integral of a spline that does not extrapolate")
        with only_for_derivatives():
            whole = self.antiderivative()
            return with_derivatives(found, whole(b) - whole(a))

    def __call__(self, x: ArrayLike, *args: Any, **kwargs: Any) -> NDArray:
        self.require_unchanged()
        (sizes, axis, _), points = self._others, array_of(x)
        options = (
            dict(zip(("nu", "ext" if hasattr(self.model, "get_knots") else "extrapolate"), args, strict=False)) | kwargs
        )
        options = {key: known_value(each) for key, each in options.items()}
        with quiet():
            dtype = self.model(
                _breakpoints(self.model)[:1].astype(points.dtype if points.dtype.kind == "f" else FLOAT64), **options
            ).dtype
        shape = [*sizes[:axis], *points._sizes, *sizes[axis:]]
        found = self._call(lambda spline, at: spline(at, **options), [points._read()], shape, dtype, (ValueError,))
        box = with_unknown_strides(NDArray._of(found))
        if not Arguments([self, points]).is_tracked:
            return box
        if (
            options.get("nu")
            and hasattr(self.model, "get_knots")
            and options.get("ext", self.model.ext) in (3, "const")
        ):
            return without_gradient(box, [self, points], "the derivative of a spline that is constant beyond its ends")
        with only_for_derivatives():
            formula = self._formula(value(points), options)
            rank = points.ndim
            formula = ops.transpose(
                formula, [*range(rank, rank + axis), *range(rank), *range(rank + axis, formula.rank)]
            )
        box = with_derivatives(box, formula)
        data = packed([value(self.given[key]) for key in "xy" if key in self.given])
        box = in_doubt(
            box, packed([data, value(points)]), ~ops.reduce_min.over(is_finite(data))
        )  # SciPy may not check.
        covered = ("y",) * (self.function in _LINEAR) + ("x",) * self._is_piecewise_linear
        for key in self.given.keys() - covered:
            box = without_gradient(box, self.given[key], f"the argument `{key}` of `{self.name}`")
        return box

    @property
    def _is_piecewise_linear(self) -> bool:
        return self.function == "interp1d" and _degree(self.model) == 1 and "x" in self.given

    def _samples(self) -> Value:
        """`y`, with its axis first."""
        y = value(self.given["y"])
        return ops.move_axis(y, getattr(self.model, "axis", 0), 0)

    def _pieces(self) -> tuple[Value, Value]:
        """The breakpoints, and the coefficients."""
        degree, (sizes, _, dtype) = _degree(self.model), self._others
        if self._is_piecewise_linear:
            order = ops.argsort(knots := value(self.given["x"]), axis=0, descending=False)
            edges, y = ops.take(knots, order, axis=0), ops.take(self._samples(), order, axis=0)
            count = with_symbol(edges.size(0) - 1)
            (left, right), (low, high) = ([ops.narrow(each, 0, i, count) for i in (0, 1)] for each in (edges, y))
            widths = ops.cast(ops.unsqueeze(right - left, range(1, y.rank)), y.dtype)
            return edges, ops.concat(
                [ops.unsqueeze(each, [1]) for each in ((low + high) * 0.5, (high - low) / widths)], 1
            )
        edges = self._call(_breakpoints, [], [None], FLOAT64)
        shape, dtype = [with_symbol(edges.size(0) - 1), degree + 1], np.promote_types(dtype, FLOAT64)
        coefficients = self._call(lambda spline: _coefficients(spline, degree), [], [*shape, *sizes], dtype)
        if self.function not in _LINEAR or not (y := self._samples()).requires_grad:
            return edges, coefficients
        weights = self._of_identity(lambda spline: _coefficients(spline, degree), [], [*shape, y.size(0)])
        return edges, ops.valued(ops.reshape(_combined(weights, y), coefficients.sizes), coefficients)

    def _of_identity(self, function: Callable[..., Array], operands: Sequence[Value], sizes: Sequence[Size]) -> Value:
        """For the splines through each unit vector, which every other is a sum of."""
        arguments = Arguments([], self.given)

        def on_units(**given: Any) -> Any:
            units = np.eye(count := len(given["x"]))
            if given.get("bc_type") == "periodic":  # Its two ends are one value.
                units[-1] = units[0]
            changes = {"y": units, "axis": 0}
            if "bc_type" in given:
                changes["bc_type"] = _homogeneous(given["bc_type"], count)
            if self.function == "interp1d":
                changes |= {"bounds_error": False, "fill_value": "extrapolate"}
            return self._after_steps(**given | changes)

        def computed(*given: Array) -> Array:
            return function(
                arguments.call(on_units, [each.copy() for each in given[len(operands) :]]), *given[: len(operands)]
            )

        return library_call(self.name, computed, [*operands, *arguments.operands], [(sizes, FLOAT64)])[0]

    def _formula(self, x: Value, options: dict[str, Any]) -> Value:
        if _is_interp1d(self.model) and not _degree(self.model):
            return self._masked(self._steps(x), x, self._call(_breakpoints, [], [None], FLOAT64), options)
        edges, coefficients = self._pieces()
        first, last = (ops.reshape(ops.narrow(edges, 0, i, 1), []) for i in (0, edges.size(0) - 1))
        extrapolate = (
            getattr(self.model, "extrapolate", None) if options.get("extrapolate") is None else options["extrapolate"]
        )
        if extrapolate == "periodic":
            x = first + (x - first) % (last - first)
        piece = prim.count_below(ops.detach(edges), ops.detach(x), inclusive=True) - 1
        piece = ops.minimum(ops.maximum(piece, piece.like(0)), ops.as_index(edges.size(0) - 2))
        offset = x - (ops.take(edges, piece, axis=0) + ops.take(edges, piece + 1, axis=0)) * 0.5
        own, order = ops.take(coefficients, piece, axis=0), options.get("nu", 0)
        offset = ops.cast(ops.unsqueeze(offset, range(x.rank, own.rank - 1)), own.dtype)
        terms = [
            ops.squeeze(ops.narrow(own, x.rank, power, 1), [x.rank]) * math.perm(power, order)
            for power in range(order, _degree(self.model) + 1)
        ]
        total = functools.reduce(
            lambda total, term: total * offset + term,
            terms[::-1],
            ops.zeros_like(ops.squeeze(ops.narrow(own, x.rank, 0, 1), [x.rank])),
        )
        return self._masked(total, x, edges, options)

    def _steps(self, x: Value) -> Value:
        """Each value is one of the samples."""
        if "y" not in self.given:
            return ops.full([*x.sizes, *self._others[0]], 0, FLOAT64)
        arguments, y = Arguments([], self.given), self._samples()

        def numbered(**given: Any) -> Any:
            return self.build(
                **given
                | {"y": np.arange(len(given["x"])), "axis": 0, "bounds_error": False, "fill_value": "extrapolate"}
            )

        def positions(at: Array, *given: Array) -> Array:
            return np.nan_to_num(arguments.call(numbered, given)(at)).astype(INT64)

        return ops.take(y, library_call(self.name, positions, [x, *arguments.operands], [(x.sizes, INT64)])[0], axis=0)

    def _masked(self, total: Value, x: Value, edges: Value, options: dict[str, Any]) -> Value:
        """Beyond its ends, one that does not extrapolate is constant."""
        if _is_interp1d(self.model):
            extrapolates = self.model._extrapolate
        elif hasattr(self.model, "get_knots"):
            extrapolates = (self.model.ext if options.get("ext") is None else options["ext"]) in (0, "extrapolate")
        else:
            extrapolates = self.model.extrapolate if options.get("extrapolate") is None else options["extrapolate"]
        is_inside = (x >= ops.reduce_min.over(edges)) & (x <= ops.reduce_max.over(edges))
        return total if extrapolates else ops.where(ops.unsqueeze(is_inside, range(x.rank, total.rank)), total, 0)


def _combined(weights: Value, y: Value) -> Value:
    rows = ops.reshape(weights, [ops.size_product(weights.sizes[:-1]), y.size(0)])
    return ops.by_parts(lambda part: ops.matmul(rows, part), ops.reshape(y, [y.size(0), ops.size_product(y.sizes[1:])]))


def _make(function: str, /, *args: Any, **kwargs: Any) -> Spline:
    name = f"{_HOME}.{function}"
    return Spline(function, real_function(name), dict(bound_arguments(name, args, kwargs).arguments))


def _of_constant(method: str, spline: Any, /, *args: Any, **kwargs: Any) -> Any:
    """One that was made outside the function, or of constants."""
    if type(spline).__name__ not in _CLASSES or not type(spline).__module__.startswith(_HOME):
        raise unsupported(f"`{type(spline).__name__}`")
    return getattr(Spline(type(spline).__name__ + ".__call__", snapshot(spline), {}), method)(*args, **kwargs)


_MAKERS = (
    *_LINEAR,
    "PchipInterpolator",
    "Akima1DInterpolator",
    "CubicHermiteSpline",
    "InterpolatedUnivariateSpline",
    "UnivariateSpline",
)
_CLASSES = (*_MAKERS, "PPoly", "BSpline")
for _name in _MAKERS:
    routine(f"{_HOME}.{_name}", by=["y", "the points"] if _name in _LINEAR else ["the points"])(
        functools.partial(_make, _name)
    )
for _name in (
    "PPoly.__call__",
    "PPoly.integrate",
    "BSpline.__call__",
    "BSpline.integrate",
    "UnivariateSpline.__call__",
    "interp1d.__call__",
):
    routine(f"{_HOME}.{_name}")(functools.partial(_of_constant, _name.partition(".")[2]))
