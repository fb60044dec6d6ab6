"""`scipy.integrate.quad`. Its gradient is the integral of its integrand's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.lib.arranging import flat
from dy2static.ir.lib.library import dense, library_call
from dy2static.ir.ops.library import Gradients
from dy2static.ir.types import BOOL, FLOAT64, Array, TensorType

from ..box import NDArray
from ..operands import known_value, unsupported
from ..registry import real_function, routine
from .arguments import Arguments
from .callbacks import Callback, Compiled, agrees_with_differences, packed, pulled_back, unpacked, with_tracked
from .calling import bound_arguments, only_for_derivatives, value, with_derivatives, without_gradient
from .equations import extra_arguments, solved

_NAME = "scipy.integrate.quad"
_SCALAR = TensorType((), FLOAT64)
# From the variable, a vector of parameters, and constants, to a vector.
Integrand = Callable[..., Value]


def _integrated(
    function: Callable[[Array], Array], a: Array, b: Array, points: Array, tolerance: float = 1e-10
) -> Array:
    """NaN if it does not converge."""
    if a == b:
        return np.zeros_like(function(a))
    breaks = points.tolist() or None
    found, error, report = real_function("scipy.integrate.quad_vec")(
        lambda x: function(np.float64(x)),
        float(a),
        float(b),
        1e-200,
        tolerance,
        "max",
        points=breaks,
        limit=2000,
        full_output=True,
    )
    return found if report.success or error <= 1e-6 * np.abs(found).max(initial=0) + 1e-13 else found * np.nan


def _integral(integrand: Integrand, operands: Sequence[Value], size: Size, may_jump: bool) -> Value:
    """The operands are the limits, the points to break at, the parameters and the constants."""
    compiled = Compiled.of(lambda *given: [integrand(*given)], [_SCALAR, *operands[3:]])

    def computed(a: Array, b: Array, points: Array, *rest: Array, tolerance: float = 1e-10) -> Array:
        return _integrated(lambda x: compiled(x, *rest)[0].copy(), a, b, points, tolerance)

    def is_sound(weights: Array, gradient: Array, a: Array, b: Array, points: Array, at: Array, *rest: Array) -> Array:
        def agrees(fraction: float) -> bool:
            """A rule cannot see a jump that is at the very end of an interval, so none may end at a likely place."""
            low, high = sorted([float(a), float(b)])
            start = low if np.isfinite(low) else min(high, 0) - 1
            width = high - start if np.isfinite(high - low) else 1.0
            breaks = np.r_[start + fraction * width, points - 1e-3 * fraction * width, points + 1e-3 * width]
            return agrees_with_differences(
                lambda x: computed(a, b, breaks, x, *rest, tolerance=1e-12), at, weights, gradient
            )

        return np.bool_(agrees(0.3819660113) and agrees(0.7071067812))

    def vjp(grads: Gradients, given: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        (a, b, points, parameters, *constants), grad = given, dense(grads[0], outs[0])
        by_a, by_b = (
            ops.reduce_sum.over(grad * ops.reshape(integrand(x, parameters, *constants), grad.sizes)) if need else None
            for x, need in zip((a, b), needs, strict=False)
        )
        if not needs[3]:
            return [None if by_a is None else -by_a, by_b]

        def derivative(x: Value, both: Value, first: Value, second: Value, *rest: Value) -> Value:
            at, seed = unpacked(both, [first, second])
            return pulled_back(lambda at: integrand(x, at, *rest), [at], seed)[0]

        inner = [a, b, points, packed([parameters, grad]), *map(ops.detach, (parameters, grad)), *constants]
        found = _integral(derivative, inner, parameters.size(0), may_jump)
        if may_jump:
            (is_right,) = library_call(_NAME, is_sound, [grad, found, *given], [((), BOOL)])
            found = found * ops.where(is_right, found.like(1), np.nan)
        return [None if by_a is None else -by_a, by_b, None, found]

    return library_call(_NAME, computed, operands, [([size], FLOAT64)], vjp)[0]


@routine(_NAME, has_callback=True)
def quad(*args: Any, **kwargs: Any) -> Any:
    bound = bound_arguments(_NAME, args, kwargs)
    given, extras = bound.arguments, extra_arguments(bound)
    if known_value(given.get("full_output", 0)) or known_value(given.get("complex_func", False)):
        raise unsupported(f"`{_NAME}` with `full_output` or `complex_func`")
    function = given["func"] = Callback(given["func"], [(float, _SCALAR)], extras)
    total, error = solved(_NAME, bound, (0.0, 0.0))
    sources = [[NDArray._of(each) for each in function.operands], given["a"], given["b"]]
    if not Arguments(sources).is_tracked and not Arguments([given.get("wvar")]).is_tracked:
        return total, error
    if given.get("weight") is not None:
        return without_gradient((total, error), [sources, given.get("wvar")], f"`{_NAME}` with a `weight`")
    is_tracked = [each.requires_grad for each in function.operands]

    def integrand(x: Value, parameters: Value, *constants: Value) -> Value:
        return ops.reshape(function.inlined(x, *with_tracked(constants, is_tracked, parameters)), [1])

    with only_for_derivatives():
        points = ops.detach(flat(value([] if given.get("points") is None else given["points"])))
        limits = [ops.reshape(value(given[key]), []) for key in "ab"]
        parameters = packed([each for each in function.operands if each.requires_grad])
        formula = _integral(
            integrand, [*limits, points, parameters, *map(ops.detach, function.operands)], 1, function.may_jump([])
        )
    return with_derivatives(total, formula), without_gradient(error, sources, f"the estimate of the error of `{_NAME}`")
