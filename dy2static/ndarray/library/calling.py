"""Calling a library's function with the user's own arguments, and giving its results the derivatives of a formula."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError
from dy2static.ir.introspection import signature_of
from dy2static.ir.lib.library import LINEAR_ALGEBRA, library_call, limited
from dy2static.ir.program import Block
from dy2static.ir.types import BOOL, Array

from ...core.number import LIMITS, Number
from ...core.speculation import REAL_OR_COMPLEX
from ...core.structures import entries, flattened
from ...runtime.control import branches
from ...runtime.objects.values import Unreachable
from ...runtime.trace import current
from ..box import NDArray, Scalar
from ..operands import MatrixResult, array_of, unsupported
from ..registry import F, real_function, routine
from ..state import arrays
from ..typing import ArrayLike
from .arguments import Arguments, NoExample
from .results import form_of

T = TypeVar("T")
Errors = tuple[type[Exception], ...]


class NoDerivative(Exception):
    """A formula has none for the options that its message names."""


def called(
    name: str,
    function: Callable[..., Any],
    given: Arguments,
    *,
    is_sized: bool | None = None,
    raises: Errors = LINEAR_ALGEBRA,
    example: object = None,
) -> Any:
    """The function's results, which are constants to a gradient. Their form is that of `example`, or of a probe's.

    `is_sized` says whether their sizes are always the example's. By default they are if the arguments' are.
    """
    arrays().use_library(arrays().library or "numpy")
    try:
        example, examples = given.probe(function) if example is None else (example, [])
    except NoExample as error:
        assert isinstance(error.__cause__, Exception)
        _fail(name, function, given, type(error.__cause__))
        raise Unreachable from None
    for leaf, instance in examples:
        if instance is example and not isinstance(example, (np.generic, int, float, complex)):
            return leaf.source

    def sharing(array: Array) -> list[NDArray]:
        pairs = [pair for leaf, instance in examples for pair in leaf.boxes_in(instance)]
        return [box for box, real in pairs if np.may_share_memory(array, real)]

    form = form_of(example, given.is_sized if is_sized is None else is_sized, sharing)
    values = library_call(
        name, lambda *real: form.arrays(given.call(function, real)), given.operands, form.results, None, raises
    )
    return form.traced(iter(values))


def _fail(name: str, function: Callable[..., Any], given: Arguments, error: type[Exception]) -> None:
    """The arguments seem to be bad. The program makes the call, so that the error is the library's own."""
    if not given.is_sized:
        raise unsupported(f"This call of `{name}`, with sizes that only the running program knows,")
    known = next(each for each in error.__mro__ if each.__module__ in ("builtins", "numpy.linalg"))
    library_call(name, lambda *real: [given.call(function, real)][:0], given.operands, [], None, (known,))
    ops.require(ops.scalar(False, BOOL), ValueError, LIMITS.example)


def real_or_complex(is_real: Value, found: Any) -> Any:
    """For a function whose complex results are real ones if they can be."""

    def real(each: Any) -> Any:
        return (
            tuple.__new__(type(each), map(real, each))
            if isinstance(each, tuple)
            else NDArray._of(ops.real(each._read()))
        )

    if current().guards.speculates(REAL_OR_COMPLEX):
        return branches.branch(is_real, lambda: real(found), lambda: found)
    ops.require(is_real, ValueError, LIMITS.real)
    return real(found)


@contextlib.contextmanager
def only_for_derivatives() -> Iterator[None]:
    """The library has checked the arguments, so nothing built here stays for the sake of its errors."""
    trace = current()
    block, start = trace.block, len(trace.block.ops)
    with trace.unchecked():
        yield
    for operation in Block((), block.ops[start:]).walk_executed():
        operation.checked = (
            operation.checked
            and not operation.op.calls_python
            and operation.op.rule is None
            and operation.op is not ops.reshape_op
        )


def change_each(found: Any, other: Any, change: Callable[[Value, Any], Value]) -> Any:
    """`found` with `change` of each float in it, which is also given the part of `other` that has the same place."""
    if isinstance(found, (tuple, list, dict)):
        parts = (
            dict(entries(other))
            if isinstance(other, (tuple, list, dict))
            else dict.fromkeys(dict(entries(found)), other)
        )
        items = {key: change_each(each, parts.get(key), change) for key, each in entries(found)}
        if isinstance(found, tuple):
            return tuple.__new__(type(found), items.values())
        for key, item in items.items():
            found[key] = item
    elif isinstance(found, Number) and found.value.dtype.kind in "fc":
        return Number(change(found.value, other))
    elif isinstance(found, NDArray) and found.dtype.kind in "fc":
        found._value = change(found._read(), other)  # It is new, so this is no write.
    elif isinstance(found, MatrixResult):
        change_each((found.A, found.A1), (other, other), change)
    elif hasattr(type(found), "nnz"):
        change_each(vars(found)["data"], other, change)
    return found


def with_derivatives(found: T, formula: object) -> T:
    """Where `formula` has None, or nothing, the result stays a constant."""

    def joined(value: Value, part: Value | ArrayLike | None) -> Value:
        if part is None:
            return value
        own = part if isinstance(part, Value) else array_of(part)._read()
        own = ops.cast(own if ops.is_complex(value) else ops.real(own), value.dtype)
        return ops.valued(ops.reshape(own, value.sizes), value)

    with only_for_derivatives():
        changed: T = change_each(found, formula, joined)
    return changed


def without_gradient(found: T, source: object, what: str) -> T:
    """A gradient that would have to go from `found` to `source` is refused."""
    for operand in Arguments([source]).operands:
        found = change_each(found, None, lambda value, _, operand=operand: limited(value, operand, 0, what))  # type: ignore[misc]
    return found


def in_doubt(found: T, source: Value, where: Value | None = None) -> T:
    """With the derivative NaN for the elements of `source`, if the condition holds."""
    if not source.requires_grad:
        return found
    with only_for_derivatives():
        total = ops.reduce_sum.over(ops.real(source))
        doubt = total * (total.like(np.nan) if where is None else ops.where(where, total.like(np.nan), 0))
        changed: T = change_each(found, None, lambda x, _: ops.valued(x + ops.cast(doubt, x.dtype), x))
    return changed


def bound_arguments(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
    """The library is only lent the arrays, so it may neither overwrite them nor store its result in one."""
    bound = signature_of(real_function(name)).bind(*args, **kwargs)
    for key, value in bound.arguments.items():
        if key.startswith("overwrite"):
            bound.arguments[key] = False
        elif key in ("out", "output") and isinstance(value, (NDArray, np.ndarray)):
            raise unsupported(f"An array for the argument `{key}` of `{name}`")
    return bound


def differentiated(
    name: str, found: T, bound: inspect.BoundArguments, by: Sequence[str], formula: Callable[..., Any] | None
) -> T:
    """`formula` names what it needs: `found`, arguments, or `options` for them all. It covers those in `by`."""
    tracked = {key: value for key, value in bound.arguments.items() if Arguments([value]).is_tracked}
    if formula is not None and not tracked.keys().isdisjoint(by):
        bound.apply_defaults()
        available = {**bound.arguments, "found": found, "options": bound.arguments}
        wanted = signature_of(formula).parameters
        try:
            with only_for_derivatives():
                derivatives = formula(**{key: available[key] for key in wanted if key in available})
            found = with_derivatives(found, derivatives)
        except NoDerivative as error:
            return without_gradient(found, list(tracked.values()), f"`{name}` with {error}")
        except ConversionError:  # The formula may need the value of an argument that it does not cover.
            if not (uncovered := sorted(tracked.keys() - by)):
                raise
            return without_gradient(found, list(tracked.values()), f"the argument `{uncovered[0]}` of `{name}`")
    for key in tracked.keys() - by:
        found = without_gradient(found, tracked[key], f"the argument `{key}` of `{name}`")
    return found


def wraps(*names: str, by: str = "", varies: bool = False, raises: Errors = LINEAR_ALGEBRA) -> Callable[[F], F]:
    """Register the functions, whose derivatives `by` those arguments are the decorated formula's.

    With `varies`, the sizes of their results depend on the elements.
    """

    def function(name: str, formula: F | None, /, *args: Any, **kwargs: Any) -> Any:
        bound = bound_arguments(name, args, kwargs)
        given = Arguments(bound.args, bound.kwargs)
        found = called(name, real_function(name), given, is_sized=False if varies else None, raises=raises)
        return differentiated(name, found, bound, by.split(), formula) if given.is_tracked else found

    def register(formula: F) -> F:
        for name in names:
            routine(name, by=by.split())(functools.partial(function, name, formula if by else None))
        return formula

    return register


def values_only(*names: str, varies: bool = False) -> None:
    wraps(*names, varies=varies)(lambda: None)


def value(x: ArrayLike, *beside: ArrayLike | complex) -> Value:
    """An argument in double precision; and complex, if one of those `beside` it is."""
    boxes = [array_of(each) for each in (x, *flattened(beside))]
    return boxes[0]._as(np.result_type(np.float64, *(each.dtype for each in boxes)))


def boxed(x: Value) -> NDArray:
    return NDArray._of(x) if x.shape else Scalar._of(x)
