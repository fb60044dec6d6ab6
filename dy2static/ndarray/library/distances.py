"""`scipy.spatial.distance`, and NumPy's partial sorts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.types import FLOAT64, INT64

from .. import linalg, numerics, reductions
from ..box import NDArray, made
from ..choosing import where
from ..joining import concatenate
from ..operands import array_of, flat_or_along, known_value
from ..registry import FUNCTIONS, real_function
from ..typing import ArrayLike
from .arguments import Arguments
from .calling import NoDerivative, called, value, values_only, wraps
from .matrix_functions import Tags

_HOME = "scipy.spatial.distance"


def _total(terms: NDArray) -> NDArray:
    return reductions.sum_(terms, -1)


def _cosine(u: NDArray, v: NDArray, w: NDArray | float) -> NDArray:
    return 1 - _total(w * u * v) / (_total(w * u * u) * _total(w * v * v)) ** 0.5


def _centred(u: NDArray, w: NDArray | float) -> NDArray:
    return u - (_total(w * u) / _total(w + 0 * u))[..., None]


def _canberra(u: NDArray, v: NDArray, w: NDArray | float) -> NDArray:
    size = abs(u) + abs(v)
    return _total(w * abs(u - v) / where(size == 0, 1, size))


# From the two points and the weights.
_METRICS: dict[str, Callable[..., NDArray]] = {
    "euclidean": lambda u, v, w: linalg.norm((u - v) * w**0.5, axis=-1),
    "sqeuclidean": lambda u, v, w: _total(w * (u - v) ** 2),
    "cityblock": lambda u, v, w: _total(w * abs(u - v)),
    "chebyshev": lambda u, v, w: reductions.max_(abs(u - v) * (w > 0), -1),
    "cosine": _cosine,
    "correlation": lambda u, v, w: _cosine(_centred(u, w), _centred(v, w), w),
    "canberra": _canberra,
    "braycurtis": lambda u, v, w: _total(w * abs(u - v)) / _total(w * abs(u + v)),
}


def _distances(u: NDArray, v: NDArray, every: NDArray, metric: str, options: dict[str, Any]) -> NDArray:
    """Without `V` or `VI`, the spread is that of `every` point."""
    weights = 1.0 if options.get("w") is None else array_of(options["w"])
    if metric == "minkowski":
        if (p := known_value(options.get("p", 2))) == float("inf"):
            return _METRICS["chebyshev"](u, v, weights)
        return made(
            ops.squeeze(
                prim.vector_norm(terms := ((u - v) * weights ** (1 / p))._read(), p=float(p), axes=(terms.rank - 1,)),
                [terms.rank - 1],
            )
        )
    if metric == "seuclidean":
        return _METRICS["euclidean"](
            u, v, 1 / (reductions.var(every, 0, ddof=1) if options.get("V") is None else array_of(options["V"]))
        )
    if metric == "mahalanobis":
        inverse = (
            linalg.inv(FUNCTIONS["atleast_2d"](numerics.cov(every, rowvar=False)))
            if options.get("VI") is None
            else options["VI"]
        )
        return _total(FUNCTIONS["matmul"](u - v, inverse) * (u - v)) ** 0.5
    if metric not in _METRICS:
        raise NoDerivative(f"the metric {metric!r}")
    return _METRICS[metric](u, v, weights)


@wraps(f"{_HOME}.cdist", by="XA XB kwargs")
def _cdist(XA: ArrayLike, XB: ArrayLike, metric: str, kwargs: dict[str, Any]) -> NDArray:
    left, right = made(value(XA)), made(value(XB))
    return _distances(left[:, None], right[None], concatenate([left, right]), metric, kwargs)


@wraps(f"{_HOME}.pdist", by="X kwargs")
def _pdist(X: ArrayLike, metric: str, kwargs: dict[str, Any]) -> NDArray:
    points = made(value(X))
    rows, columns = FUNCTIONS["triu_indices"](points.shape[0], 1)
    return _distances(points[rows], points[columns], points, metric, kwargs)


@wraps(f"{_HOME}.squareform", by="X")
def _squareform(X: ArrayLike, force: str) -> Value:
    name, tags = f"{_HOME}.squareform", Tags()
    return tags.elements(called(name, real_function(name), Arguments([made(tags.of(value(X))), force, False]))._read())


@wraps("numpy.partition", by="a")
def _partition(found: NDArray, a: ArrayLike, kth: ArrayLike, axis: int | None) -> Value:
    """The same call on the ranks says where each element goes. If ties make it differ, the results' own ranks do."""
    x, along = flat_or_along(value(a), known_value(axis))
    ordered, results = prim.sort(x, axis=along), ops.reshape(value(found), x.sizes)

    def ranks(of: Value) -> Value:
        return ops.argsort(ops.argsort(of, axis=along, descending=False), axis=along, descending=False)

    moved = value(FUNCTIONS["numpy.partition"](made(ops.cast(ranks(x), FLOAT64)), kth, along))
    own = prim.take_along_axis(ordered, ops.cast(moved, INT64), along)
    is_same = ops.reduce_min.over(own.equals(results), [along], keepdim=True)
    return ops.where(is_same, own, prim.take_along_axis(ordered, ranks(results), along))


values_only("numpy.argpartition")
