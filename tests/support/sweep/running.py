"""Running one case in every way, and collecting what differs."""

import contextlib
import functools
import itertools
from unittest import mock

import numpy as np

import dy2static as ds
from dy2static.ir.ops.library import Routine
from dy2static.static import InputSpec

from ..library_table import reals
from ..numpy_table import ARRAYS
from . import derivatives, inputs, values

_TAME = ("ordinary", "some zeros", "zeros", "ties", "equal elements", "singular", "rank one", "tails")


@contextlib.contextmanager
def running_on(backend):
    """ "rules" is the interpreter without LAPACK and SciPy: what a GPU or an export computes."""
    with mock.patch.object(Routine, "load", lambda self: None) if backend == "rules" else contextlib.nullcontext():
        yield "native" if backend == "native" else "numpy"


def _unknown_sizes(arrays):
    return [InputSpec([None] * x.ndim, x.dtype) if x.dtype in ds.ir.types.ALL_DTYPES else None for x in arrays]


def _converted(function, backend, spec=None):
    return ds.to_static(function, spec, backend=backend, full_graph=True)


def _with_other_elements(case, arrays, seed):
    return [pair for pair in inputs.with_other_elements(arrays, seed) if pair[0] in _TAME or not case.may_never_end]


def value_faults(case, backend, seed):
    arrays, function = [ARRAYS[name] for name in case.names], case.function()
    library = function if case.on_tensors else values.with_stable_sorts(function)
    reference = functools.partial(values.outcome, library, on_tensors=case.on_tensors)
    other_elements, other_sizes = _with_other_elements(case, arrays, seed), list(inputs.with_other_sizes(arrays))
    # SciPy's own beta function has only eleven digits for large arguments. mpmath checks our rules more closely.
    tolerance = {"places": 2**16} if backend == "rules" else {}
    with running_on(backend) as executor:
        fixed, unknown = _converted(function, executor), _converted(function, executor, _unknown_sizes(arrays))
        for sizes, converted, rows in (
            ("fixed", fixed, other_elements),
            ("unknown", unknown, other_elements + other_sizes),
        ):
            for label, row in rows:
                if backend == "rules" and "linalg" in case.text and not all(np.isfinite(x).all() for x in row):
                    continue  # What elimination leaves of a matrix that is not finite is up to each implementation.
                try:
                    found = values.outcome(converted, row, case.on_tensors)
                except ds.ConversionError:
                    if sizes == "fixed":
                        raise
                    break  # It needs to know its sizes, and says so.
                for fault in values.differences(found, reference, row, case, **tolerance):
                    yield f"{label}, {sizes} sizes: {fault}"
    if case.in_numpy:
        reference = functools.partial(values.outcome, case.function(case.in_numpy))
        for label, row in other_elements:
            found = values.outcome(function, row, on_tensors=True)
            if not (isinstance(found, Exception) and isinstance(reference(row), Exception)):
                yield from (
                    f"{label}, eager against NumPy: {each}" for each in values.differences(found, reference, row, case)
                )


def _weighted_sum(function, xp):
    """Of the results, and of the arguments after the call. A result with the weight 0 is discarded."""

    def total(arrays, weights):
        copies = [x.clone() if xp is ds else x.copy("K") for x in arrays]
        results = xp.concat(reals([function(*copies), copies]))
        return xp.where(weights != 0, results * weights, xp.zeros_like(weights)).sum()

    return total


def _by_value_and_grad(case, order, executor, is_float):
    total = _weighted_sum(case.function(), ds if case.on_tensors else np)

    def first(floats, others, weights, directions):
        floats, others = iter(floats), iter(others)
        return total([next(floats) if flag else next(others) for flag in is_float], weights)

    def second(floats, others, weights, directions):
        gradients = ds.value_and_grad(first)(floats, others, weights, directions)[1]
        where = ds.where if case.on_tensors else np.where
        return sum([where(d != 0, g * d, d).sum() for g, d in zip(gradients, directions, strict=True)])

    differentiated = ds.value_and_grad(first if order == 1 else second)
    differentiated._cache.backend = executor

    def derivative(arrays, weights, direction):
        given = ds.to_tensor if case.on_tensors else np.asarray
        floats, others = (
            [given(x) for x, flag in zip(arrays, is_float, strict=True) if flag is wanted] for wanted in (True, False)
        )
        found = differentiated(floats, others, given(weights), [given(d) for d in direction if d is not None])[1]
        remaining = iter(values.leaves(found))
        return [next(remaining) if flag else None for flag in is_float]

    return derivative


def _by_the_tape(case, order, function):
    total = _weighted_sum(function, ds)

    def derivative(arrays, weights, direction):
        tensors = [ds.to_tensor(x, stop_gradient=d is None) for x, d in zip(arrays, direction, strict=True)]
        sources, found = [x for x in tensors if not x.stop_gradient], total(tensors, ds.to_tensor(weights))
        for remaining in reversed(range(order)):
            gradients = (
                [None] * len(sources)
                if found.stop_gradient
                else ds.grad(found, sources, create_graph=remaining > 0, allow_unused=True)
            )
            gradients = [ds.zeros_like(x) if g is None else g for g, x in zip(gradients, sources, strict=True)]
            found = sum(
                (g * ds.to_tensor(d)).sum()
                for g, d in zip(gradients, [d for d in direction if d is not None], strict=True)
            )
        remaining = iter(gradients)
        return [None if d is None else next(remaining).numpy() for d in direction]

    return derivative


def _moderate(x):
    """Differences cannot serve elements that are hundreds of orders of magnitude apart."""
    if x.dtype != float:
        return x
    x, is_extreme = x.copy("K"), np.isfinite(x) & (x != 0) & ((np.abs(x) < 1e-6) | (np.abs(x) > 1e6))
    x[is_extreme] = np.linspace(0.2, 3.3, is_extreme.sum())
    return x


def derivative_faults(case, backend, seed):
    arrays, function = [_moderate(ARRAYS[name]) for name in case.names], case.function()
    is_float = [bool(x.dtype == float) for x in arrays]
    if not any(is_float) or case.family == "solvers":  # A solver's steps are too rough for these differences.
        return
    library = function if case.on_tensors else values.with_stable_sorts(function)
    reference = functools.partial(values.outcome, library, on_tensors=case.on_tensors)
    if isinstance(reference(arrays), Exception):
        return
    # At the extreme scales, some of a library's results are noise, or stay scaled.
    beyond = ["far from zero", *["tiny", "huge"] * case.is_a_routines]
    rows = [(label, row) for label, row in _with_other_elements(case, arrays, seed) if label not in beyond]
    with running_on(backend) as executor, np.errstate(all="ignore"):
        is_smooth = bool(np.isfinite(derivatives.flat(reference(arrays))).all())  # Else the tape meets zero times NaN.
        varying = derivatives.varying(reference, arrays)
        for order in (1,) if backend == "native" else (1, 2):  # A higher order is the same ops again.
            ways = {"value_and_grad": _by_value_and_grad(case, order, executor, is_float)}
            if case.on_tensors and backend == "numpy":
                ways["the tape"] = _by_the_tape(case, order, function)
            for (way, derivative), (label, row) in itertools.product(ways.items(), rows):
                # A derivative is right or NaN. A first one is right, unless it comes of extreme or infinite elements.
                only = varying if label in ("tiny", "huge", "tails") else None
                is_finite = all(np.isfinite(x).all() for x in row)
                is_owed = only is None and (order == 1 if way != "the tape" else label == "ordinary" and is_smooth)
                is_owed = is_owed and (label == "ordinary" or not case.is_a_routines)  # Others may be degenerate.
                for may_be_nan in [False] * is_owed + [True] * (not is_owed or not is_finite):
                    random = np.random.default_rng(seed)
                    try:
                        check = functools.partial(derivatives.faults, reference, derivative, row, order, random)
                        # One plane of directions may miss a kink, so a fault has to stand up to many.
                        found = list(check(may_be_nan, only)) and list(check(may_be_nan, only, planes=8))
                    except ds.ConversionError:  # Such as for an integer beyond 64 bits.
                        if label == "ordinary" and not case.lacks_a_gradient:
                            raise
                        continue
                    yield from (f"{label}, by {way}: {fault}" for fault in found)
