"""`rvs` of the distributions that `scipy.stats` names. Like any draw, it is a call to the real one."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir.dispatch import Size
from dy2static.ir.types import FLOAT64, INT64

from ..core.number import Number
from ..runtime.objects.purity import owner_of
from ..runtime.trace import current
from . import draws
from .box import NDArray, Scalar
from .operands import array_of, shape_of, unsupported
from .state import arrays


def is_sampler(callee: object) -> bool:
    stats, owner = sys.modules.get("scipy.stats"), owner_of(callee)
    if stats is None or owner is None or getattr(callee, "__name__", None) != "rvs":
        return False
    is_univariate = isinstance(owner, (stats.rv_continuous, stats.rv_discrete))
    return owner is (vars(stats).get(owner.name) if is_univariate else stats.multivariate_normal)


def sample(distribution: Any, /, *args: Any, **kwargs: Any) -> NDArray | Number:
    stats = sys.modules["scipy.stats"]
    is_discrete, is_vector = isinstance(distribution, stats.rv_discrete), distribution is stats.multivariate_normal
    names = ["mean", "cov"] if is_vector else [*(distribution.shapes or "").replace(",", " ").split(), "loc"]
    names += ["size"] if is_vector or is_discrete else ["scale", "size"]
    if len(args) > len(names) or not kwargs.keys().isdisjoint(names[: len(args)]):
        raise unsupported("This call of `rvs`")
    given = dict(zip(names, args, strict=False)) | kwargs
    generator = _generator(distribution, given.pop("random_state", None))
    given = {name: np.asarray(each) if isinstance(each, np.matrix) else each for name, each in given.items()}
    sizes, dtype = _vector_sizes(given) if is_vector else _sizes(given), INT64 if is_discrete else FLOAT64

    def action(real: draws.Generator, **parameters: Any) -> Any:
        return distribution.rvs(**parameters, random_state=None if real is distribution.random_state else real)

    value = draws.sampled(generator, action, (), given, sizes, dtype)
    if sizes:
        arrays().use_library("numpy")
    return NDArray._of(value) if sizes else Number(value) if is_discrete else Scalar._of(value)


def _generator(distribution: Any, given: Any) -> draws.Generator | draws.Stream:
    if type(given) in (int, Number):
        return draws.make_generator(np.random.RandomState, given)
    if given is None:
        guards, given = current().guards, distribution.random_state
        guards.require(f"{guards.constant(distribution)}.random_state is {guards.constant(given)}")
    if not isinstance(given, (np.random.Generator, np.random.RandomState, draws.Stream)):
        raise unsupported("This `random_state`")
    return given


def _sizes(given: dict[str, Any]) -> Sequence[Size]:
    """SciPy makes a number of an array of one element, so the rank must not depend on an unknown size."""
    if given.get("size") is not None:
        return shape_of(given["size"])
    if any(array_of(each).ndim for each in given.values() if each is not None):
        raise unsupported("`rvs` with an array for a parameter, and no `size`,")
    return []


def _vector_sizes(given: dict[str, Any]) -> Sequence[Size]:
    """SciPy drops each axis of size 1."""
    if given.get("mean") is None or given.get("size", 1) is None:
        raise unsupported("This call of `rvs`")
    sizes = [*shape_of(given.get("size", 1)), *array_of(given["mean"])._sizes]
    if not all(isinstance(size, int) for size in sizes):
        raise unsupported("`multivariate_normal.rvs` of an unknown size")
    return [size for size in sizes if size != 1]
