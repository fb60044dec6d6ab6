"""Calls to NumPy, CuPy and SciPy in a function whose arrays are traced."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import math
import sys
from collections import deque
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from dy2static.core.structures import flattened
from dy2static.ir.errors import ConversionError

from ..core.number import KINDS, Number, python_size
from ..core.stand_ins import Opaque, StandIn
from ..runtime.control import effects, iteration
from ..runtime.evaluation import call, noting_birth, usable
from ..runtime.merging import widening
from ..runtime.objects.kinds import is_python_class
from ..runtime.objects.opacity import is_array_like
from ..runtime.objects.purity import is_pure, is_scipy_object, owner_of, package_of
from ..runtime.objects.values import TracedRange
from ..runtime.python import accesses, native_calls, opaque_objects, untransformed
from ..runtime.python.calls import converted_function
from ..runtime.python.native_calls import call_library
from ..runtime.trace import current
from ..transformers import is_converted
from . import distributions, draws, joining, methods, prelude, registry, views
from .box import NDArray, perhaps_sharing
from .dtypes import STORAGE
from .library.held import Held
from .library.sparse import METHODS
from .library.sparse_solvers import solve_with
from .library.sparse_storage import SparseMatrix
from .library.special import other_ufunc
from .operands import array_of, constant, holds_traced, known_value, shape_of, unsupported
from .registry import CHEAP_TO_MAKE, FUNCTIONS, ROUTINES
from .state import arrays
from .typing import ArrayLike, Index
from .ufuncs import UFUNCS

P = ParamSpec("P")
T = TypeVar("T")

_OF_SCIPY = (
    "fft", "integrate", "interpolate", "linalg", "ndimage", "optimize", "signal", "sparse", "sparse.linalg",
    "spatial.distance", "stats",
)  # fmt: skip
# Where each library keeps the functions whose names have no prefix, or one of these.
_MODULES = {
    "numpy": ("numpy", ["", "numpy."]), "cupy": ("cupy", [""]),
    "scipy.special": ("numpy", ["special.", "scipy.special."]), "cupyx.scipy.special": ("cupy", ["special."]),
    "numpy.lib.stride_tricks": ("numpy", ["lib.stride_tricks."]),
    **{
        f"{each}.{name}": (each, [f"{name}.", f"numpy.{name}."])
        for each in ("numpy", "cupy") for name in ("linalg", "fft")
    },
    **{name: ("numpy", [f"{name}."]) for name in ("numpy.polynomial", *(f"scipy.{each}" for each in _OF_SCIPY))},
}  # fmt: skip
_PLAIN_RESULTS = (
    "array", "asarray", "ascontiguousarray", "asfortranarray", "copy", "broadcast_to", "zeros", "ones",
    "empty", "lib.stride_tricks.sliding_window_view", "lib.stride_tricks.as_strided",
)  # fmt: skip
_ASSERTIONS = [
    f"assert_{name}"
    for name in ("allclose", "almost_equal", "approx_equal", "array_almost_equal", "array_equal", "array_less", "equal")
]
_UFUNC_METHODS = ("outer", "reduce", "accumulate", "at")


@functools.lru_cache(maxsize=1)
def _names(loaded: tuple[tuple[str, ModuleType, int], ...]) -> dict[int, tuple[str, str, Any]]:
    """By the identity of a real function: our name for it, its library, and itself."""
    table: dict[int, tuple[str, str, Any]] = {}
    for module_name, module, _ in loaded:
        library, prefixes = _MODULES[module_name]
        for name, prefix in itertools.product(FUNCTIONS, prefixes):
            if name.startswith(prefix) and (real := _member(module, name.removeprefix(prefix))) is not None:
                table.setdefault(id(real), (name, library, real))
        for alias, namesake in vars(np).items() if module_name == "cupy" else ():  # Such as `abs`.
            if id(namesake) in table and alias in vars(module):
                table.setdefault(id(vars(module)[alias]), (table[id(namesake)][0], library, vars(module)[alias]))
    return table


def _member(module: ModuleType, path: str) -> Any:
    """It imports nothing."""
    first, *rest = path.split(".")
    found = vars(module).get(first)
    if isinstance(found, ModuleType) and found.__name__ in _MODULES:  # It has an entry of its own.
        return None
    for name in rest:
        found = vars(found).get(name) if isinstance(found, ModuleType) else getattr(found, name, None)
    return found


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
    name = callee.__name__ if isinstance(callee, np.ufunc) else ""
    if name and getattr(sys.modules.get("scipy.special"), name, None) is callee:
        return f"special.{name}", "numpy", other_ufunc(name)
    return None


def overload_of(callee: Any) -> Callable[..., Any] | None:
    owner = owner_of(callee)
    if id(callee) in _SPECIAL:
        return _SPECIAL[id(callee)]
    if type(owner) in draws.GENERATORS:
        return functools.partial(call_library, draws.draw, owner, callee.__name__)
    if isinstance(callee, FunctionType) and callee.__name__ in _ASSERTIONS and package_of(callee) == "numpy":
        return functools.partial(_asserted, callee)
    if distributions.is_sampler(callee):
        return functools.partial(call_library, functools.partial(distributions.sample, owner))
    if isinstance(callee, Held) and callable(callee):
        return functools.partial(call_library, callee)
    if type(owner).__name__ == "SuperLU" and callee.__name__ == "solve":
        return functools.partial(call_library, functools.partial(solve_with, owner))
    if isinstance(callee, MethodType) and (_lookup(callee.__func__) or isinstance(owner, SparseMatrix)):
        return functools.partial(call(callee.__func__), owner)
    if callee is np.ndarray.__new__:
        return _new_array
    if isinstance(callee, np.vectorize):
        return functools.partial(_vectorized, callee)
    if isinstance(box := adopted(owner), NDArray) and box is not owner:
        current().guards.pin(owner)
        return call(methods.attribute(box, callee.__name__))
    package = package_of(callee)
    if isinstance(callee, FunctionType) and (
        is_converted(callee.__code__)
        or is_polynomial_helper(callee)
        or (package == "numpy" and callee.__qualname__.count(".") == 1)
    ):
        return converted_function(callee)  # A method of such as a `poly1d`, whose state is guarded only that way.
    is_theirs = package in ("numpy", "scipy", "cupy", "cupyx") or isinstance(owner, (np.ufunc, np.generic))
    if (is_theirs and not is_python_class(type(callee))) or _lookup(callee):
        return functools.partial(_call_decided, callee)
    return None


def is_polynomial_helper(function: FunctionType) -> bool:
    """One that the converted functions of `numpy.polynomial` call."""
    return (
        str(function.__module__).startswith("numpy.polynomial.")
        and function.__name__.startswith("_")
        and function.__name__[1] != "_"
    )


def _new_array(*args: Any, **kwargs: Any) -> Any:
    if holds_traced([args, kwargs]):
        raise unsupported("Making an array of a subclass of `ndarray`")
    return native_calls.call_native(np.ndarray.__new__, *args, **kwargs)


def _asserted(assertion: Callable[P, None], /, *args: P.args, **kwargs: P.kwargs) -> None:
    """A check of `numpy.testing` is made when the program reaches it."""
    if holds_traced([args, kwargs]):
        effects.on_host(lambda given: assertion(*given[0], **given[1]), (args, kwargs), is_output=True)
    else:
        _call_decided(assertion, *args, **kwargs)


def _call_decided(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_operator = getattr(callee, "__name__", "").startswith("__")
    if not is_operator and opaque_objects.holds_array_like([*args, *kwargs.values()]):
        return opaque_objects.call_numpy(callee, args, kwargs)
    args = tuple(list(usable(each)) if type(each) is deque else each for each in args)
    given = _widened(args, flattened([args, *kwargs.values()]))
    return call_library(lambda *args, **kwargs: call_traced(callee, args, kwargs), *given, **kwargs)


def call_traced(callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Traced if we have the function. If not, and if its arguments are constants, NumPy computes it now."""
    arrays().calls_library = True
    args = [_prepared(argument) for argument in args]
    found, is_traced = _lookup(callee) or _sparse_method(callee, args), _holds_traced([args, kwargs])
    if found is None:
        return _in_numpy(callee, args, kwargs, unsupported(f"`{_public_name(callee)}`"))
    name, library, function = found
    has_array = any(type(each) is NDArray for each in flattened([args, *kwargs.values()]))
    is_routine = name in ROUTINES and library == "numpy"
    is_method = name.startswith("scipy.sparse.") and name not in FUNCTIONS  # Nothing says that those are pure.
    if name not in CHEAP_TO_MAKE and not is_method and (not is_traced or (is_routine and _is_constant([args, kwargs]))):
        if library == "numpy":
            return _in_numpy(callee, args, kwargs, None)
        arrays().use_library(library)
    elif library == "cupy":
        arrays().use_library(library)
    try:
        made = registry.call(registry.public_name(name), function, *args, **kwargs)
    except ConversionError as error:
        if library != "numpy":
            raise
        return _in_numpy(callee, args, kwargs, error)
    if not has_array and any(type(each) is NDArray and each.ndim for each in flattened(made)):
        arrays().use_library(library)
    return _with_class(made, name, args, kwargs) if type(made) is NDArray and args else made


def _sparse_method(callee: Any, args: Sequence[Any]) -> tuple[str, str, Callable[..., Any]] | None:
    name = getattr(callee, "__name__", "")
    is_method = args and isinstance(args[0], SparseMatrix) and "." in getattr(callee, "__qualname__", "")
    return (f"scipy.sparse.{name}", "numpy", METHODS[name]) if is_method and name in METHODS else None


def _holds_traced(given: Any) -> bool:
    """Also within those of SciPy's objects that may."""
    leaves = _leaves(given)
    objects = [each for each in leaves if is_scipy_object(each)]
    return (
        holds_traced(given)
        or any(isinstance(each, Held) for each in leaves)
        or any(isinstance(each, SparseMatrix) and current().is_outside(each) for each in objects)
        or any(map(_has_boxes, objects))
    )


def _leaves(given: Any) -> list[Any]:
    return [leaf for each in flattened(given) for leaf in (_leaves([*each.values()]) if type(each) is dict else [each])]


def _has_boxes(instance: object) -> bool:
    return isinstance(instance, Held) or (is_scipy_object(instance) and holds_traced(getattr(instance, "__dict__", {})))


def _is_constant(given: Any) -> bool:
    """Whether no input has a say in these arguments, although some are boxes."""
    for leaf in _leaves(given):
        if isinstance(leaf, (NDArray, Number)):
            if arrays().known(leaf._read() if isinstance(leaf, NDArray) else leaf.value, at_any_cost=True) is None:
                return False
        elif _holds_traced(leaf) or (isinstance(leaf, dict) and holds_traced(leaf)):
            return False
    return True


def _with_class(made: NDArray, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> NDArray:
    """Some functions give a plain array even for a memory map."""
    if name not in _PLAIN_RESULTS or kwargs.get("subok") or len(args) > 2:
        return made
    if made is args[0] or made._root is not None:
        if made._storage()._classes() != (np.memmap,):
            return made
        made = made._view(views.Reshape(made._sizes), made._strides)  # No slice of it is merged into this step.
    made._class = (np.ndarray,)
    return made


def _prepared(argument: Any) -> Any:
    if isinstance(argument, TracedRange):
        return FUNCTIONS["arange"](argument.start, argument.stop, argument.step)
    if isinstance(argument, list):
        current().inspect(argument)
    return argument


def _public_name(callee: Any) -> str:
    owner, name = owner_of(callee), getattr(callee, "__name__", type(callee).__name__)
    if owner is not None and not inspect.ismodule(owner):
        return f"{getattr(owner, '__name__', type(owner).__name__)}.{name}"
    module = getattr(callee, "__module__", None) or ("numpy" if hasattr(np, name) else "scipy.special")
    return f"{module.partition('._')[0]}.{name}"


def _in_numpy(callee: Any, args: Sequence[Any], kwargs: dict[str, Any], refusal: ConversionError | None) -> Any:
    """`refusal` is raised if an argument is known only to the running program."""
    leaves = flattened([args, *kwargs.values()])
    boxes = [leaf for leaf in leaves if isinstance(leaf, (NDArray, Opaque))]
    for box in boxes:
        if isinstance(box, Opaque):
            raise box.refusal()
    if any(map(_has_boxes, [owner_of(callee), *_leaves([args, kwargs])])):
        raise refusal or unsupported(f"`{_public_name(callee)}`")
    try:
        real_args, real_kwargs = known_value(list(args)), {key: known_value(value) for key, value in kwargs.items()}
    except ConversionError:
        raise refusal or unsupported(f"`{_public_name(callee)}`") from None
    if refusal and (package_of(callee).startswith("cupy") or (boxes and ("out" in kwargs or not is_pure(callee)))):
        raise refusal
    given = [
        leaf for leaf in flattened([real_args, *real_kwargs.values()]) if isinstance(leaf, (np.ndarray, np.generic))
    ]
    originals = [leaf for leaf in leaves if isinstance(leaf, (NDArray, np.ndarray, np.generic))]
    made = native_calls.call_native(callee, *real_args, **real_kwargs)
    if (
        isinstance(made, np.ndarray)
        and made.flags.writeable
        and any(map(is_array_like, leaves))
        and made.base is not None
    ):
        raise unsupported("An array over a buffer that the function has made")
    return lifted(made, [*zip(given, originals, strict=True), (owner_of(callee), owner_of(callee))])


def lifted(made: Any, sources: Any = ()) -> Any:
    """What NumPy has made, with a box for each array. `sources` pairs real arrays with what they stood for."""
    if isinstance(made, (list, tuple)) and any(isinstance(leaf, np.ndarray) for leaf in flattened(made)):
        items = [lifted(item, sources) for item in made]
        return noting_birth(list, items) if isinstance(made, list) else tuple.__new__(type(made), items)
    if type(made) is not np.ndarray or made.dtype not in STORAGE:
        return made
    arrays().use_library("numpy")
    box = constant(made)
    for real, source in sources:
        if isinstance(real, np.ndarray) and np.may_share_memory(made, real):
            if not isinstance(source, NDArray):
                return made
            box = perhaps_sharing(box, source)
    return box


def adopted(array: Any) -> Any:
    """A box for a real array that something else holds, such as a default value. No write could reach that."""
    if type(array) is not np.ndarray or array.dtype not in STORAGE:
        return array
    box = constant(array)
    box._is_read_only = True
    return box


def index_trick(trick: Any, key: Index) -> Any:
    """`np.r_[key]` and its kin."""
    arrays().calls_library = True
    untransformed.expose_operands(key := opaque_objects.operand(key))
    if not holds_traced(key) or trick is np.s_ or trick is np.index_exp:
        return lifted(trick[key])
    parts = key if isinstance(key, tuple) else (key,)
    if (trick is not np.r_ and trick is not np.c_) or any(isinstance(part, (slice, str)) for part in parts):
        raise unsupported("A traced value in `mgrid`, in `ogrid`, or beside a slice in `r_` or `c_`,")
    return joining.side_by_side(parts, as_columns=trick is np.c_)


def _converted(function: Callable[P, T]) -> Callable[P, T]:
    return lambda *args, **kwargs: call(function)(*args, **kwargs)


def _vectorized(vectorize: np.vectorize, /, *args: ArrayLike, **kwargs: ArrayLike) -> Any:
    arrays().use()
    function, types, excluded, signature = (
        accesses.get_attribute(vectorize, name) for name in ("pyfunc", "otypes", "excluded", "signature")
    )
    if kwargs or excluded or signature or len(types or "d") > 1:
        raise unsupported("`numpy.vectorize` with keywords, a signature or several results")
    return call(prelude.vectorized)(function, types[0] if types else None, args)


def _positions(*shape: Any) -> iteration.Cursor:
    """`np.ndindex`, as something that a loop of the program can step through."""
    sizes = list(map(python_size, shape_of(widening.for_index(shape[0] if len(shape) == 1 else shape))))
    return iteration.Indexed(lambda: math.prod(sizes), lambda number: iteration.unraveled(number, sizes))


def _positions_and_elements(arr: ArrayLike) -> iteration.Cursor:
    array = array_of(arr)
    count, sizes = array.size, array.shape
    return iteration.Indexed(lambda: count, lambda number: (at := iteration.unraveled(number, sizes), array[at]))


class _ErrorState(StandIn):
    """A program never warns, so all that is left of `np.errstate` is to refuse to raise."""

    def __init__(self, **handling: str | None) -> None:
        if not {"ignore", "warn", "print", None}.issuperset(handling.values()):
            raise unsupported("An `np.errstate` that raises or calls")

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        return None


class _PrintOptions(StandIn):
    """Text is made under them, whenever that happens."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if current().is_detached or holds_traced([args, kwargs]) or kwargs.get("formatter"):
            raise unsupported("This use of `np.printoptions`")
        self.setting, self.stack = functools.partial(np.printoptions, *args, **kwargs), contextlib.ExitStack()

    def __enter__(self) -> None:
        self.stack.enter_context(self.setting())
        current().text_settings.append(self.setting)
        self.stack.callback(current().text_settings.pop)

    def __exit__(self, *_: object) -> None:
        self.stack.close()


def _widened(arguments: Sequence[Any], leaves: Sequence[Any]) -> list[Any]:
    """Among arrays of the default dtypes, NumPy takes a Python number for the scalar of its default dtype."""
    given = [each for leaf in leaves for each in widening.alternatives(leaf)]
    if any(isinstance(each, (type, str, np.dtype)) for each in given) or any(
        each.dtype not in KINDS for each in given if isinstance(each, (NDArray, np.ndarray, np.generic))
    ):
        return list(arguments)
    return [widening.widened(argument, lambda each, wide: widening.dtype_of(each) == wide) for argument in arguments]


_OVERLOADS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{maker: functools.partial(call_library, draws.make_generator, maker) for maker in draws.MAKERS},
    np.random.seed: functools.partial(call_library, draws.draw, owner_of(np.random.rand), "seed"),
    np.ndindex: _positions,
    np.ndenumerate: _positions_and_elements,
    np.fromiter: _converted(prelude.fromiter),
    np.apply_along_axis: _converted(prelude.apply_along_axis),
    np.errstate: _ErrorState,
    np.printoptions: _PrintOptions,
    np.vectorize: functools.partial(noting_birth, np.vectorize),
}
_SPECIAL = {id(original): ours for original, ours in _OVERLOADS.items()}  # Not every callee can be hashed.
