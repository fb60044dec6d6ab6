"""`numpy.polynomial`, and NumPy's older polynomials. They are Python code on arrays, which converts as it is."""

from __future__ import annotations

from ..registry import converts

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
