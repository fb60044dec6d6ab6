"""The derivatives of an ODE's solution, to any order.

A *flow* takes a state from s = 0 to s = 1. Its VJP integrates the adjoint equation backwards, along a dense solution.
The VJP of that is the VJP of another flow, which carries a tangent beside the state. So no cost grows with the
number of parameters.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.library import dense, library_call, like
from dy2static.ir.ops.library import Gradients
from dy2static.ir.types import FLOAT64, Array, TensorType

from ..registry import real_function
from .callbacks import Compiled, agrees_with_differences, packed, pulled_back, unpacked

_SCALAR = TensorType((), FLOAT64)


@dataclass(frozen=True)
class Field:
    """`slope(s, state, parameters, *constants)`. The state and the parameters are vectors of float64.

    The last constant holds the relative and the absolute tolerance, and the longest step.
    """

    name: str
    slope: Callable[..., Value]
    method: str
    may_jump: bool

    def with_tangent(self) -> Field:
        """Its state and its parameters are each followed by a change in them."""

        def slope(s: Value, states: Value, parameters: Value, state: Value, own: Value, *constants: Value) -> Value:
            (y, change), (at, move) = unpacked(states, [state, state]), unpacked(parameters, [own, own])

            def pulled(seed: Value) -> Value:
                return packed(pulled_back(lambda y, at: self.slope(s, y, at, *constants), [y, at], seed))

            # The transpose of the transpose.
            (tangent,) = pulled_back(pulled, [ops.zeros_like(y)], packed([change, move]))
            return packed([self.slope(s, y, at, *constants), tangent])

        return replace(self, slope=slope)

    def _solved(
        self, slope: Callable[..., Array], span: tuple[int, int], start: Array, settings: Array, **options: Any
    ) -> Any:
        rtol, atol, longest = settings
        solve = real_function("scipy.integrate.solve_ivp")
        if self.method != "LSODA":  # Often the span is one step of the user's solver.
            options["first_step"] = 1.0
        return solve(slope, span, start, self.method, rtol=rtol, atol=atol, max_step=longest, **options)


def flow(field: Field, operands: Sequence[Value]) -> Value:
    """The operands are the state, the parameters and the constants."""
    forward = Compiled.of(lambda *given: [field.slope(*given)], [_SCALAR, *operands])

    def vjp(grads: Gradients, given: Sequence[Value], outs: Sequence[Value], _: Sequence[bool]) -> Gradients:
        return _adjoint(field, dense(grads[0], outs[0]), given)

    return library_call(field.name, functools.partial(_advanced, field, forward), operands, [like(operands[0])], vjp)[0]


def _slope_of(forward: Compiled, rest: Sequence[Array]) -> Callable[..., Array]:
    return lambda s, y: forward(np.float64(s), y, *rest)[0].copy()


def _advanced(field: Field, forward: Compiled, state: Array, *rest: Array) -> Array:
    if not np.isfinite(state).all():
        return state * np.nan
    found = field._solved(_slope_of(forward, rest), (0, 1), state, rest[-1])
    return found.y[:, -1] if found.success else state * np.nan


def _adjoint(field: Field, grad: Value, operands: Sequence[Value]) -> list[Value]:
    """The gradients for the state and for the parameters."""
    forward = Compiled.of(lambda *given: [field.slope(*given)], [_SCALAR, *operands])

    def backwards(seed: Value, s: Value, y: Value, at: Value, *constants: Value) -> list[Value]:
        return [-packed(pulled_back(lambda y, at: field.slope(s, y, at, *constants), [y, at], seed))]

    backward = Compiled.of(backwards, [operands[0], _SCALAR, *operands])

    def computed(weights: Array, state: Array, at: Array, *constants: Array) -> list[Array]:
        count, scale, settings = len(state), np.abs(weights).max(initial=0), constants[-1]
        found = np.full(count + len(at), 0.0 if scale == 0 else np.nan)
        if scale and np.isfinite(scale) and np.isfinite(state).all():
            path = field._solved(_slope_of(forward, [at, *constants]), (0, 1), state, settings, dense_output=True)

            def slope(s: float, both: Array) -> Array:
                return backward(both[:count], np.float64(s), path.sol(s), at, *constants)[0].copy()

            end = np.concatenate([weights / scale, np.zeros(len(at))])
            if path.success and np.isfinite(slope(1.0, end)).all():
                back = field._solved(slope, (1, 0), end, np.array([settings[0], settings[0] * 1e-5, settings[2]]))
                found = back.y[:, -1] * scale if back.success else found
        if field.may_jump and scale:
            tight = *constants[:-1], np.array([1e-12, settings[1] * 1e-4, settings[2]])
            both = np.concatenate([state, at])
            if not agrees_with_differences(
                lambda x: _advanced(field, forward, x[:count], x[count:], *tight), both, weights, found
            ):
                found = found * np.nan
        return [found[:count], found[count:]]

    def vjp(grads: Gradients, given: Sequence[Value], outs: Sequence[Value], _: Sequence[bool]) -> Gradients:
        (weights, state, at, *constants), (change, move) = given, map(dense, grads, outs)
        wider = [packed([state, change]), packed([at, move]), ops.detach(state), ops.detach(at), *constants]
        tangent = unpacked(flow(field.with_tangent(), wider), [state, state])[1]
        if field.may_jump:  # Only the adjoint has been checked.
            tangent = tangent * ops.where(ops.reduce_max.over(outs[0].differs(outs[0])), tangent.like(np.nan), 1)
        by_states, by_parameters = _adjoint(
            field.with_tangent(), ops.reshape(packed([ops.zeros_like(state), weights]), wider[0].sizes), wider
        )
        return [tangent, unpacked(by_states, [state])[0], unpacked(by_parameters, [at])[0]]

    return library_call(field.name, computed, [grad, *operands], [like(operands[0]), like(operands[1])], vjp)
