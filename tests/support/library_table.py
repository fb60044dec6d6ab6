"""Uses of the library's routines, and of complex numbers. Each line of the tables is one expression on `ARRAYS`.

A line may end in `# values`, if it has no gradient, or in `# first`, if its second derivative may be NaN.
"""

import ast
import cmath  # noqa: F401
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import fft, integrate, interpolate, linalg, ndimage, optimize, signal, sparse, special, stats  # noqa: F401
from scipy.sparse import linalg as splinalg
from scipy.spatial import distance  # noqa: F401

import dy2static as ds

from .numpy_table import ARRAYS
from .plain import function_from


def herm(x):
    return x + x.conj().T


def spd(x):
    return x @ x.conj().T + np.eye(len(x))


def projectors(vectors):
    """Each column times its own adjoint, which does not depend on its phase."""
    return vectors[..., :, None, :] * vectors[..., None, :, :].conj()


def tridiagonal(x, format="csc"):
    return sparse.diags([x[1:], 4 + x * x, x[:-1] * 0.5], [-1, 0, 1], format=format)


def triplets(x, kind=sparse.csr_matrix):
    """Of seven values, two of which are for one place."""
    return kind((x, (np.array([0, 1, 3, 2, 1, 0, 3]), np.array([0, 1, 3, 2, 3, 0, 1]))), shape=(4, 4))


NAMES = {name: each for name, each in vars().items() if name.islower() and not name.startswith("_")}
NAMES |= {
    "P": np.polynomial,
    "KNOTS": np.array([-3.0, -1.2, 0.1, 0.9, 1.4, 2.2, 3.5]),
    "OPERATOR": sparse.csr_array(np.array([[4.0, 1, 0, 0], [2, 5, 0, 1], [0, 0, 3, 1], [1, 0, 1, 6]])),
    "GAMMA": stats.gamma(2.5, loc=-4, scale=1.5),
    "NORMAL": stats.multivariate_normal([0.5, 0, 1, -1], np.eye(4) + 0.25),
}
NAMES["SPLINE"] = interpolate.CubicSpline(NAMES["KNOTS"], np.cos(NAMES["KNOTS"]))
NAMES["BSPLINE"] = interpolate.make_interp_spline(NAMES["KNOTS"], np.sin(NAMES["KNOTS"]))
NAMES["SMOOTH"] = interpolate.UnivariateSpline(NAMES["KNOTS"], np.sin(NAMES["KNOTS"]), s=0)
NAMES["LOOKUP"] = interpolate.interp1d(NAMES["KNOTS"], np.sin(NAMES["KNOTS"]))
NAMES["FACTORS"] = splinalg.splu(NAMES["OPERATOR"].tocsc())


class Line(NamedTuple):
    family: str
    text: str
    orders: str

    @property
    def names(self):
        used = {node.id for node in ast.walk(ast.parse(self.text)) if isinstance(node, ast.Name)}
        return sorted(used & set(ARRAYS))

    def function(self):
        return function_from(f"def line({', '.join(self.names)}):\n    return ({self.text})\n", "line", **NAMES)


_BASES = {
    "polynomial": "poly",
    "chebyshev": "cheb",
    "legendre": "leg",
    "laguerre": "lag",
    "hermite": "herm",
    "hermite_e": "herme",
}
_ON_POLYNOMIALS = (
    "@val(a, v), @val2d(v, v * 2, a), @val3d(v, v, v, c), @grid2d(v, v[:2], a), @grid3d(v[:2], v[1:], v[:1], c)",
    "@vander(v, 3), @vander2d(v, v * v, [1, 2]), @vander3d(v, v * v, -v, [1, 1, 1])",
    "@der(w, 2), @int(v, lbnd=0.5), @add(v, w), @sub(v, w), @mul(v[:2], w[:3]), @mulx(v)",
    "@fit(KNOTS, w, 2), @fit(w, KNOTS, 1)",
)


def _lines():
    for (module, prefix), text in itertools.product(_BASES.items(), _ON_POLYNOMIALS):
        yield Line("polynomials", text.replace("@", f"P.{module}.{prefix}"), "")
    for path in sorted(Path(__file__).with_name("library").glob("*.txt")):
        for line in filter(None, path.read_text().splitlines()):
            text, _, orders = line.partition("  # ")
            yield Line(path.stem, text, orders)


LINES = list(_lines())


def reals(value):
    """All the floats in a result, as vectors."""
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in reals(item)]
    if sparse.issparse(value):
        return reals(value.toarray())
    if isinstance(value, ds.Tensor):
        parts = [ds.real(value), ds.imag(value)] if ds.is_complex(value) else [value]
        return [part.flatten().astype("float64") for part in parts if part.dtype.kind == "f"]
    if not isinstance(value, (float, complex, np.ndarray, np.inexact)) or np.asarray(value).dtype.kind not in "fc":
        return []
    parts = [np.real(value), np.imag(value)] if np.iscomplexobj(value) else [value]
    return [np.ravel(part).astype("float64") for part in parts]
