"""Calls to NumPy, CuPy and SciPy in a function whose arrays are traced."""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir.errors import ConversionError

from ..ndarray import joining, methods, registry
from ..ndarray.box import NDArray, perhaps_sharing
from ..ndarray.dtypes import STORAGE
from ..ndarray.operands import array_of, constant, holds_traced, known_value, shape_of, unsupported
from ..ndarray.registry import CHEAP_TO_MAKE, FUNCTIONS
from ..ndarray.ufuncs import UFUNCS
from ..tensor.number import python_size
from . import accesses, calls, draws, iteration, native_calls, numpy_prelude, widening
from .kinds import is_python_class
from .purity import is_pure, owner_of, package_of
from .trace import current
from .values import Opaque

# Where each library keeps the functions whose names have no prefix, or one of these.
_MODULES = {
    "numpy": ("numpy", ""), "numpy.linalg": ("numpy", "linalg."), "scipy.special": ("numpy", "special."),
    "numpy.lib.stride_tricks": ("numpy", "lib.stride_tricks."),
    "cupy": ("cupy", ""), "cupy.linalg": ("cupy", "linalg."), "cupyx.scipy.special": ("cupy", "special."),
}  # fmt: skip
_UFUNC_METHODS = ("outer", "reduce", "accumulate", "at")
_IN_PYTHON = {id(np.fromiter): "fromiter", id(np.apply_along_axis): "apply_along_axis"}


@functools.lru_cache(maxsize=1)
def _names(loaded: tuple[tuple[str, Any, int], ...]) -> dict[int, tuple[str, str, Any]]:
    """By the identity of a real function: our name for it, its library, and itself."""
    table: dict[int, tuple[str, str, Any]] = {}
    for module_name, module, _ in loaded:
        library, prefix = _MODULES[module_name]
        for name in FUNCTIONS:
            own = name.removeprefix(prefix)
            if name.startswith(prefix) and (real := vars(module).get(own)) is not None:
                table.setdefault(id(real), (name, library, real))
        for alias, namesake in vars(np).items() if module_name == "cupy" else ():  # Such as `abs`.
            if id(namesake) in table and alias in vars(module):
                table.setdefault(id(vars(module)[alias]), (table[id(namesake)][0], library, vars(module)[alias]))
    return table


def _lookup(callee: Any) -> tuple[str, str, Callable[..., Any]] | None:
    # A module that is still being imported has yet to gain some of its names.
    table = _names(tuple((name, module, len(vars(module))) for name in _MODULES if (module := sys.modules.get(name))))
    if id(callee) in table:
        name, library, _ = table[id(callee)]
        return name, library, FUNCTIONS[name]
    if getattr(callee, "__name__", None) in _UFUNC_METHODS and id(owner_of(callee)) in table:
        name, library, _ = table[id(callee.__self__)]
        if name in UFUNCS:
            return f"{name}.{callee.__name__}", library, getattr(UFUNCS[name], callee.__name__)
    return None


def overload_of(callee: Any) -> Callable[..., Any] | None:
    if not current().arrays.is_traced or not callable(callee):
        return None
    if (draw := draws.overload_of(callee)) is not None:
        return functools.partial(calls.call_library, draw)
    if callee is np.ndindex or callee is np.ndenumerate:
        return _positions if callee is np.ndindex else _positions_and_elements
    if id(callee) in _IN_PYTHON:
        return functools.partial(_in_python, callee)
    if callee is np.errstate:
        return _ErrorState
    if callee is np.vectorize:
        return functools.partial(calls.noting_birth, callee)
    if isinstance(callee, np.vectorize):
        return functools.partial(_vectorized, callee)
    is_theirs = package_of(callee) in ("numpy", "scipy", "cupy", "cupyx") or isinstance(
        owner_of(callee), (np.ufunc, np.generic)
    )
    if type(owner := owner_of(callee)) is np.ndarray and isinstance(box := unowned(owner), NDArray):
        current().guards.pin(owner)
        return calls.call(methods.attribute(box, callee.__name__))
    if (is_theirs and not is_python_class(type(callee))) or _lookup(callee):
        return functools.partial(_call_decided, callee)
    return None


def _call_decided(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = widening.for_numpy(args, _leaves([args, list(kwargs.values())]))
    return calls.call_library(lambda *args, **kwargs: call(callee, args, kwargs), *given, **kwargs)


def call(callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Traced if we have the function. If not, and if no input has a say in its arguments, NumPy computes it now."""
    current().arrays.calls_library = True
    args = [_prepared(argument) for argument in args]
    found, is_traced = _lookup(callee), holds_traced([args, kwargs])
    if found is None:
        return _in_numpy(callee, args, kwargs, unsupported(f"`{_public_name(callee)}`"))
    name, library, function = found
    has_array = any(type(each) is NDArray for each in _leaves([args, list(kwargs.values())]))
    if not is_traced and name not in CHEAP_TO_MAKE:
        if library == "numpy":
            return _in_numpy(callee, args, kwargs, None)
        current().arrays.use(library)
    elif library == "cupy":
        current().arrays.use(library)
    try:
        made = registry.call(registry.public_name(name), function, *args, **kwargs)
    except ConversionError as error:
        if library != "numpy":
            raise
        return _in_numpy(callee, args, kwargs, error)
    if not has_array and any(type(each) is NDArray and each.ndim for each in _leaves(made)):
        current().arrays.use(library)
    return made


def _prepared(argument: Any) -> Any:
    if inspect.isfunction(argument) or inspect.ismethod(argument):
        return calls.call(argument)
    if isinstance(argument, iteration.TracedRange):
        return FUNCTIONS["arange"](argument.start, argument.stop, argument.step)
    if isinstance(argument, list):
        current().inspect(argument)
    return argument


def _leaves(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, (list, tuple)) else [value]


def _public_name(callee: Any) -> str:
    owner, name = owner_of(callee), getattr(callee, "__name__", type(callee).__name__)
    if owner is not None and not inspect.ismodule(owner):
        return f"{getattr(owner, '__name__', type(owner).__name__)}.{name}"
    module = getattr(callee, "__module__", None) or ("numpy" if hasattr(np, name) else "scipy.special")
    return f"{module.partition('._')[0]}.{name}"


def _in_numpy(callee: Any, args: Any, kwargs: dict[str, Any], refusal: ConversionError | None) -> Any:
    """`refusal` is raised if an argument is known only to the running program."""
    boxes = [leaf for leaf in _leaves([args, list(kwargs.values())]) if isinstance(leaf, (NDArray, Opaque))]
    for box in boxes:
        if isinstance(box, Opaque):
            raise box.refusal()
    try:
        real_args, real_kwargs = known_value(list(args)), {key: known_value(value) for key, value in kwargs.items()}
    except ConversionError:
        raise refusal or unsupported(f"`{_public_name(callee)}`") from None
    if refusal and (package_of(callee).startswith("cupy") or (boxes and ("out" in kwargs or not is_pure(callee)))):
        raise refusal
    given = [
        leaf for leaf in _leaves([real_args, list(real_kwargs.values())]) if isinstance(leaf, (np.ndarray, np.generic))
    ]
    originals = [
        leaf for leaf in _leaves([args, list(kwargs.values())]) if isinstance(leaf, (NDArray, np.ndarray, np.generic))
    ]
    made = native_calls.call_native(callee, *real_args, **real_kwargs)
    return lifted(made, [*zip(given, originals, strict=True), (owner_of(callee), owner_of(callee))])


def lifted(made: Any, sources: Any = ()) -> Any:
    """What NumPy has made, with a box for each array. `sources` pairs real arrays with what they stood for."""
    if isinstance(made, (list, tuple)) and any(isinstance(leaf, np.ndarray) for leaf in _leaves(made)):
        items = [lifted(item, sources) for item in made]
        return calls.noting_birth(list, items) if isinstance(made, list) else tuple.__new__(type(made), items)
    if type(made) is not np.ndarray or made.dtype not in STORAGE:
        return made
    current().arrays.use("numpy")
    box = constant(made)
    for real, source in sources:
        if isinstance(real, np.ndarray) and np.may_share_memory(made, real):
            if not isinstance(source, NDArray):
                return made
            box = perhaps_sharing(box, source)
    return box


def unowned(array: Any) -> Any:
    """A box for a real array that something else holds, such as a default value. No write could reach that."""
    if type(array) is not np.ndarray or array.dtype not in STORAGE or not current().arrays.is_traced:
        return array
    box = constant(array)
    box._is_read_only = True
    return box


def index_trick(trick: Any, key: Any) -> Any:
    """`np.r_[key]` and its kin."""
    current().arrays.calls_library = True
    if not holds_traced(key) or trick is np.s_ or trick is np.index_exp:
        return lifted(trick[key])
    parts = key if isinstance(key, tuple) else (key,)
    if (trick is not np.r_ and trick is not np.c_) or any(isinstance(part, (slice, str)) for part in parts):
        raise unsupported("A traced value in `mgrid`, in `ogrid`, or beside a slice in `r_` or `c_`,")
    return joining.side_by_side(parts, as_columns=trick is np.c_)


def is_index_trick(value: Any) -> bool:
    return current().arrays.is_traced and type(value).__module__ == type(np.r_).__module__


def _in_python(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    return calls.call(getattr(numpy_prelude, _IN_PYTHON[id(original)]))(*args, **kwargs)


def _vectorized(vectorize: Any, /, *args: Any, **kwargs: Any) -> Any:
    current().arrays.is_used = True
    function, types, excluded, signature = (
        accesses.get_attribute(vectorize, name) for name in ("pyfunc", "otypes", "excluded", "signature")
    )
    if kwargs or excluded or signature or len(types or "d") > 1:
        raise unsupported("`numpy.vectorize` with keywords, a signature or several results")
    return calls.call(numpy_prelude.vectorized)(function, types[0] if types else None, args)


def _positions(*shape: Any) -> iteration.Cursor:
    """`np.ndindex`, as something that a loop of the program can step through."""
    sizes = list(map(python_size, shape_of(widening.for_index(shape[0] if len(shape) == 1 else shape))))
    return iteration.Indexed(lambda: math.prod(sizes), lambda number: iteration.unraveled(number, sizes))


def _positions_and_elements(arr: Any) -> iteration.Cursor:
    array = array_of(arr)
    count, sizes = array.size, array.shape
    return iteration.Indexed(lambda: count, lambda number: (at := iteration.unraveled(number, sizes), array[at]))


class _ErrorState:
    """A program never warns, so all that is left of `np.errstate` is to refuse to raise."""

    def __init__(self, **handling: Any) -> None:
        if not {"ignore", "warn", "print", None}.issuperset(handling.values()):
            raise unsupported("An `np.errstate` that raises or calls")

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        return None
