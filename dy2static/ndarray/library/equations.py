"""The root finders of `scipy.optimize`. A root has derivatives by the implicit function theorem."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import dims, ops
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.decompositions import inverse_or_nan
from dy2static.ir.lib.library import implicit, library_call
from dy2static.ir.types import FLOAT64, Array, TensorType

from ...core.number import Number
from ..box import NDArray
from ..operands import array_of, known_value, unsupported
from ..registry import converts, real_function, routine
from ..typing import ArrayLike
from .arguments import Arguments, quiet
from .callbacks import Callback, Compiled, Parameter, in_order, packed, pulled_back
from .calling import bound_arguments, called, only_for_derivatives, value, with_derivatives, without_gradient

_HOME = "scipy.optimize"
_SCALAR = TensorType((), FLOAT64)
_FUNCTIONS = ("f", "func", "fun", "fprime", "fprime2", "jac")


def extra_arguments(bound: inspect.BoundArguments) -> Sequence[Any]:
    """Those for the callback, which the solver then need not pass."""
    args, bound.arguments["args"] = bound.arguments.get("args"), ()
    return () if args is None else args if isinstance(args, tuple) else (args,)


def solved(
    name: str,
    bound: inspect.BoundArguments,
    example: Any,
    is_sized: bool = False,
    adjusted: Callable[[Any], Any] = lambda found: found,
) -> Any:
    """The solver's results. Its callbacks are among the arguments, as `Callback`s."""
    given = Arguments(bound.args, bound.kwargs)
    if given.is_constant:
        raise unsupported("Solving, when the program runs, a problem that never changes")  # It is solved now instead.
    errors = [each for leaf in given.leaves if isinstance(leaf, Callback) for each in leaf.raises]

    def solver(*args: Any, **kwargs: Any) -> Any:
        return adjusted(real_function(name)(*args, **kwargs))

    return called(
        name, solver, given, is_sized=is_sized, raises=in_order(ValueError, RuntimeError, *errors), example=example
    )


def _jacobian(function: Callback, root: Value, is_diagonal: bool) -> Value:
    """As a constant: one VJP for each row. Of a function that works element by element, one gives the diagonal."""

    def row(x: Value, seed: Value, *operands: Value) -> list[Value]:
        return pulled_back(lambda x: function.inlined(x, *operands), [x], seed)

    count = dims.static_size(root.shape)
    compiled = Compiled.of(row, [root, TensorType((count,), FLOAT64), *function.block.params[1:]])

    def computed(x: Array, *operands: Array) -> Array:
        seeds = np.ones((1, count)) if is_diagonal else np.eye(count)
        return np.array([compiled(x, each, *operands)[0].ravel() for each in seeds])

    results = [([1 if is_diagonal else count, count], FLOAT64)]
    return library_call(f"{_HOME}.root", computed, [root, *function.operands], results)[0]


def _with_derivatives(name: str, function: Callback, root: NDArray | Number, is_diagonal: bool) -> NDArray | Number:
    """They are NaN unless it is a root, which a solver that has given up, or has closed in on a jump, has not found."""
    if not any(each.requires_grad for each in function.operands):
        return root
    with only_for_derivatives():
        x = ops.detach(value(root))
        jacobian = _jacobian(function, x, is_diagonal)
        inverse = ops.swap_last(1 / jacobian) if is_diagonal else inverse_or_nan(jacobian, 1e14)

        def residual(x: Value) -> Value:
            return ops.reshape(function.inlined(x, *function.operands), [jacobian.size(1), 1])

        def correction(change: Value) -> Value:
            return ops.reshape(inverse * change if is_diagonal else ops.matmul(inverse, change), x.sizes)

        size = ops.absolute(x) if is_diagonal else ops.reduce_max.over(ops.absolute(x))
        is_near = ops.absolute(correction(ops.detach(residual(x)))) <= size * 1e-2 + 1e-5
        doubt = ops.where(is_near if is_diagonal else ops.reduce_min.over(is_near), x.like(0), np.nan)
        sources = ops.reduce_sum.over(packed([each for each in function.operands if each.requires_grad]))
        formula = implicit(x, residual, correction, f"the root from `{name}`") + doubt * sources
    return with_derivatives(root, formula)


def _finished(name: str, function: Callback, found: Any, is_diagonal: bool) -> Any:
    """`found` is the root, a report that holds it, or both."""
    root, *rest = found if isinstance(found, tuple) else (found,)
    report = root if isinstance(root, dict) else rest[0] if rest else {}
    key = "x" if "x" in report else "root"
    root = _with_derivatives(name, function, report[key] if report is root else root, is_diagonal)
    sources = [NDArray._of(each) for each in function.operands]
    for each in report:
        report[each] = root if each == key else without_gradient(report[each], sources, f"`{each}` from `{name}`")
    return found if isinstance(found, dict) else (root, *rest) if rest else root


def _with_callbacks(bound: inspect.BoundArguments, parameter: Parameter) -> Callback:
    """Returns the function itself. The others are its derivatives."""
    args, arguments = extra_arguments(bound), bound.arguments
    if arguments.get("callback") is not None or any(arguments.get(key) is True for key in _FUNCTIONS):
        raise unsupported("A `callback`, or a function that also returns its derivative,")
    for key in _FUNCTIONS:
        if callable(arguments.get(key)):
            arguments[key] = Callback(arguments[key], [parameter], args)
    function = next(iter(arguments.values()))
    if not isinstance(function, Callback):
        raise TypeError(f"'{type(function).__name__}' object is not callable")
    return function


def _example(name: str, bound: inspect.BoundArguments, **starts: ArrayLike) -> Any:
    """From the same options on an easy problem."""
    options = {key: known_value(each) for key, each in bound.arguments.items() if key in ("full_output", "method")}
    slopes: dict[str, Callable[[Array], Array]] = {
        key: np.ones_like for key in ("fprime", "fprime2") if bound.arguments.get(key)
    }
    if name.endswith(("fsolve", "root")):
        slopes = {key: lambda x: np.eye(len(x)) for key in ("fprime", "jac") if bound.arguments.get(key)}
    with quiet():
        return real_function(name)(lambda x: x - np.float64(1), **options, **slopes, **starts)


def _bracketed(name: str, /, *args: Any, **kwargs: Any) -> Any:
    bound = bound_arguments(name, args, kwargs)
    function = _with_callbacks(bound, (float, _SCALAR))
    return _finished(name, function, solved(name, bound, _example(name, bound, a=0.0, b=3.0)), is_diagonal=True)


def _start(name: str, bound: inspect.BoundArguments) -> NDArray:
    start = array_of(bound.arguments["x0"])
    if start.dtype.kind == "c" or not dims.is_static(start._dims):
        raise unsupported(f"`{name}` from a start that is complex, or of an unknown size,")
    return start


@routine(f"{_HOME}.newton", has_callback=True)
def newton(*args: Any, **kwargs: Any) -> Any:
    bound = bound_arguments(name := f"{_HOME}.newton", args, kwargs)
    start = _start(name, bound)
    is_narrow = start.dtype.kind == "f" and start.dtype != FLOAT64
    if is_narrow or (start.ndim and (start.size == 1 or bound.arguments.get("full_output"))):
        raise unsupported(f"This call of `{name}`")
    function = _with_callbacks(bound, (np.ndarray if start.ndim else np.float64, TensorType(start._dims, FLOAT64)))
    found = solved(name, bound, _example(name, bound, x0=np.full(start.shape, 2.0)), is_sized=True)
    return _finished(name, function, found, is_diagonal=True)


@routine(f"{_HOME}.root_scalar", has_callback=True)
def root_scalar(*args: Any, **kwargs: Any) -> Any:
    bound = bound_arguments(name := f"{_HOME}.root_scalar", args, kwargs)
    easy: dict[str, ArrayLike] = {"bracket": (0.0, 3.0), "x0": 2.0, "x1": 3.0}
    starts = {key: each for key, each in easy.items() if bound.arguments.get(key) is not None}
    example = _example(name, bound, **starts)
    function = _with_callbacks(bound, (float if type(example.root) is float else np.float64, _SCALAR))
    return _finished(name, function, solved(name, bound, example), is_diagonal=True)


def _system(name: str, /, *args: Any, **kwargs: Any) -> Any:
    bound = bound_arguments(name, args, kwargs)
    start, method = _start(name, bound), bound.arguments.get("method", "hybr")
    if start.ndim != 1 and method not in ("hybr", "lm"):
        raise unsupported(f"This call of `{name}`")
    function = _with_callbacks(bound, (np.ndarray, TensorType((start.size,), FLOAT64)))
    if method == "lm" and dims.product(function.block.yields[0].shape) != start.size:
        raise unsupported("More equations than unknowns")
    found = solved(name, bound, _example(name, bound, x0=np.full(start.size, 2.0)), is_sized=True)
    return _finished(name, function, found, is_diagonal=False)


for _name in ("brentq", "brenth", "bisect", "ridder"):
    routine(f"{_HOME}.{_name}", has_callback=True)(functools.partial(_bracketed, f"{_HOME}.{_name}"))
for _name in ("fsolve", "root"):
    routine(f"{_HOME}.{_name}", has_callback=True)(functools.partial(_system, f"{_HOME}.{_name}"))
converts(f"{_HOME}.OptimizeResult.__getattr__")
