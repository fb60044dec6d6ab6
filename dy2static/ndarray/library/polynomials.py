"""`numpy.polynomial`, and NumPy's older polynomials. They are Python code on arrays, which converts as it is.

But that code drops a coefficient that is zero, whose gradient would then seem to be zero too. It is made NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import Value

from ...runtime.control import branches
from ..box import NDArray, perhaps_sharing
from ..operands import array_of
from ..registry import FUNCTIONS, converts
from ..typing import ArrayLike
from .calling import in_doubt

_FAMILIES = {
    "polynomial": "poly",
    "chebyshev": "cheb",
    "legendre": "leg",
    "laguerre": "lag",
    "hermite": "herm",
    "hermite_e": "herme",
}
_FUNCTIONS = "val val2d val3d grid2d grid3d vander vander2d vander3d der int fit add sub mul mulx"

converts(
    *(
        f"numpy.polynomial.{module}.{prefix}{name}"
        for module, prefix in _FAMILIES.items()
        for name in _FUNCTIONS.split()
    )
)
converts(
    *(f"numpy.polynomial.polyutils.{name}" for name in ("as_series", "mapdomain", "mapparms", "getdomain", "trimseq"))
)
converts(*(f"numpy.{name}" for name in ("polyfit", "polyder", "polyint", "polyadd", "polysub", "roots")))


def _doubting(name: str, is_dropped: Callable[[Value, NDArray], Value]) -> None:
    """`is_dropped` says so of each coefficient, from them all and the result."""

    def function(converted: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        found, given = converted(*args, **kwargs), array_of(args[0] if args else next(iter(kwargs.values())))
        if not (c := given._read()).requires_grad or not c.rank:
            return found

        def marked(own: ArrayLike) -> NDArray:
            twin = perhaps_sharing(FUNCTIONS["copy"](own), array_of(own))
            return in_doubt(twin, ops.where(dropped := is_dropped(c, twin), c, 0), ops.reduce_max.over(dropped))

        return branches.on_each_path(marked, found)

    FUNCTIONS[name] = functools.partial(function, FUNCTIONS[name])


def _is_only_a_zero(c: Value, _: NDArray) -> Value:
    return ops.reduce_min.over(c.equals(0)) & (ops.as_index(functools.reduce(ops.smaller, c.sizes)) < 2)


_doubting("numpy.polynomial.polyutils.trimseq", lambda c, found: ops.arange(c.size(0)) >= found._sizes[0])
_doubting(
    "numpy.roots", lambda c, _: c.equals(0) & ((at := ops.arange(c.size(0))).equals(0) | at.equals(c.size(0) - 1))
)
for _module, _prefix in _FAMILIES.items():
    _doubting(f"numpy.polynomial.{_module}.{_prefix}int", _is_only_a_zero)
    _doubting(f"numpy.polynomial.{_module}.{_prefix}mulx", lambda c, _: ops.reduce_min.over(c.equals(0)))
