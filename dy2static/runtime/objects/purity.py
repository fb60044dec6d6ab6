"""Which functions that are not written in Python may run while tracing."""

from __future__ import annotations

import builtins
import enum
import re
import types
from collections.abc import ItemsView, KeysView
from decimal import Decimal
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from dy2static.ir.errors import ConversionError

from ...core.speculation import Untraceable
from .journal import CONTAINERS
from .kinds import FROZEN_DICTS, is_constant, is_python_class

NUMPY_MUTATORS = {"fill", "sort", "put", "resize", "partition", "itemset", "setfield", "__setitem__"}
CONTAINER_READERS = {
    "get", "keys", "values", "items", "copy", "index", "count", "union", "intersection", "difference", "issubset",
    "issuperset", "isdisjoint", "symmetric_difference", "fromkeys", "__getitem__", "__len__", "__contains__",
    "__iter__", "__repr__",
}  # fmt: skip
_PURE_PACKAGES = (
    "builtins", "math", "cmath", "_operator", "operator", "itertools", "_functools", "functools", "collections",
    "_abc", "fractions", "decimal", "typing", "types", "unicodedata", "re", "_bisect",
)  # fmt: skip
_IMPURE_NAMES = {
    "open", "input", "eval", "exec", "compile", "globals", "locals", "breakpoint", "__import__", "print", "setattr",
    "delattr", "exit", "quit", "help", "getcontext", "setcontext", "localcontext", "insort_left", "insort_right",
}  # fmt: skip
NUMERIC_PACKAGES = ("numpy", "scipy")
# Their modules that compute. A function of these that draws is stopped as it runs: see folding.py.
_COMPUTING = re.compile(
    r"numpy\.(linalg|fft|polynomial|ma|rec|char|strings|dtypes|testing|matrixlib|_core\.getlimits)\b"
    r"|numpy\.lib\.(stride_tricks|scimath|array_utils|_(index_tricks|polynomial|function_base)_impl)\b"
    r"|scipy\.(special|linalg|fft|fftpack|signal|ndimage|interpolate|integrate|differentiate|optimize|sparse|spatial"
    r"|cluster|constants|stats|_lib\._(util|bunch|sparse))\b"
)
# What `numpy` itself has besides ufuncs, scalar types and the functions that dispatch on arrays.
_MAKERS = """arange array asanyarray asarray asarray_chkfinite ascontiguousarray asfortranarray asmatrix bartlett
    base_repr binary_repr blackman bmat broadcast broadcast_shapes diag_indices dtype empty errstate eye finfo
    format_float_positional format_float_scientific from_dlpack frombuffer fromfunction fromiter frompyfunc fromstring
    full hamming hanning identity iinfo indices isdtype isfortran isscalar issubdtype iterable kaiser mask_indices
    matrix mintypecode ndarray ndenumerate ndindex nditer ones poly1d promote_types recarray require row_stack tri
    tril_indices triu_indices typename vectorize zeros""".split()  # noqa: SIM905
# Among those, the ones that write to an argument, or use files, settings or the clock.
_STATEFUL = re.compile(
    r"save|load|fromfile|[gs]eterr|[gs]et_(?!window)|register|show|copyto|put|place|fill_diagonal|datetime64"
    r"|array2string|array_str|array_repr"
)
# The methods that only compute, of SciPy's distributions, interpolants, rotations and sparse matrices.
_QUERIES = re.compile(
    r"(i?log|i)?(pdf|pmf|c?cdf|sf|ppf|entropy)|mean|median|mode|var|variance|std|standard_deviation|cov|skewness|kurtosis"
    r"|moment|stats|expect|interval|support|fit|nnlf|freeze|evaluate|confidence_interval|__call__"
    r"|(anti)?derivatives?|integra(l|te\w*)|roots|as_\w+|apply|inv|magnitude|to(array|dense|csr|csc|coo)|diagonal"
)
_VALUES = (
    tuple, slice, re.Pattern, re.Match, BaseException, MappingProxyType, KeysView, ItemsView, Decimal, *FROZEN_DICTS
)  # fmt: skip
_CLASS_ROUTINES = ("__new__", "mro", "fromkeys", "__class_getitem__", "__subclasscheck__", "__instancecheck__")


def package_of(callee: Any) -> str:
    return str(getattr(callee, "__module__", None) or type(callee).__module__).partition(".")[0]


def owner_of(callee: Any) -> Any:
    """The object that a method is bound to."""
    return None if isinstance(callee, type) else getattr(callee, "__self__", None)


def is_numeric(callee: Any) -> bool:
    """Whether it is NumPy's or SciPy's."""
    return package_of(callee) in NUMERIC_PACKAGES or isinstance(owner_of(callee), (np.ufunc, np.ndarray))


def is_scipy_object(value: object) -> bool:
    """Whether it is such as a distribution or a spline, of a class that is SciPy's own and is written in Python."""
    kind = type(value)
    is_theirs = (
        is_python_class(kind) and kind.__module__.startswith("scipy.") and not issubclass(kind, (type, *CONTAINERS))
    )
    return is_theirs and bool(_COMPUTING.match(kind.__module__))


def is_pure(callee: Any) -> bool:
    """Whether calling it changes nothing but arrays that it is given, and its result depends only on its arguments."""
    owner, name = owner_of(callee), getattr(callee, "__name__", "")
    if isinstance(owner, np.ndarray):
        return name not in (*NUMPY_MUTATORS, "tofile", "dump")
    if isinstance(owner, CONTAINERS):
        return name in CONTAINER_READERS
    if isinstance(owner, FunctionType):
        return name == "__get__"
    if isinstance(owner, type):
        return name in _CLASS_ROUTINES or package_of(owner) in _PURE_PACKAGES
    if is_scipy_object(owner):
        return bool(_QUERIES.fullmatch(name))
    if owner is not None and not isinstance(owner, ModuleType):
        return is_constant(owner) or isinstance(owner, _VALUES) or (isinstance(owner, np.ufunc) and name != "at")
    if isinstance(callee, type) and issubclass(callee, (tuple, BaseException, enum.Enum)):
        return True
    if hasattr(callee, "__objclass__"):  # An unbound method.
        return callee.__objclass__ in (str, int, float, bytes, tuple, object)
    if (package := package_of(callee)) in NUMERIC_PACKAGES:
        return _computes(callee, name) and not _STATEFUL.match(name)
    if package == "builtins" and isinstance(callee, type):  # Also the module of an extension's class that names none.
        return any(callee is each for module in (builtins, types) for each in vars(module).values())
    if package == "sys":
        return name in ("exc_info", "exception", "intern", "exit")
    return package in _PURE_PACKAGES and (name not in _IMPURE_NAMES or package == "re")


def _computes(callee: Any, name: str) -> bool:
    if isinstance(callee, (np.ufunc, type(np.sum))) or (isinstance(callee, type) and issubclass(callee, np.generic)):
        return True
    module = str(getattr(callee, "__module__", ""))
    return name in _MAKERS if callee is vars(np).get(name) else bool(_COMPUTING.match(module))


def description(callee: Any) -> str:
    owner, name = owner_of(callee), getattr(callee, "__name__", type(callee).__name__)
    prefix = getattr(owner, "__name__", type(owner).__name__) if owner is not None else package_of(callee)
    return f"The call to `{prefix}.{name}`"


def untraceable(
    what: str, fix: str = "Move it out of the converted function, or wrap it in ds.jit.host_call."
) -> ConversionError:
    return Untraceable(
        f"{what} cannot be traced.",
        why="It would happen once, while tracing, rather than on every call.",
        fix=fix,
    )
