"""`solve_ivp` and `odeint`. The derivatives are those of the ODE's solution at the times that the solver reports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import dims, ops
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.arranging import flat
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.types import FLOAT64, DType, TensorType

from ...core.structures import as_sequence
from ...runtime.control import branches
from ...runtime.evaluation import call
from ..box import NDArray, made, with_unknown_strides
from ..operands import known_value, unsupported
from ..registry import real_function, routine
from ..typing import ArrayLike
from .arguments import Arguments, quiet
from .callbacks import Callback, Parameter, packed, unpacked, with_tracked
from .calling import bound_arguments, boxed, only_for_derivatives, value, with_derivatives, without_gradient
from .equations import extra_arguments, solved
from .flows import Field, flow

_SCALAR = TensorType((), FLOAT64)
_STIFF = ("Radau", "BDF", "LSODA")


def _solution(
    name: str, function: Callback, method: str, start: Value, times: Value, states: Value, settings: Sequence[Any]
) -> Value:
    """`states` has a row for each time but the first. It is given the derivatives of a flow from each to the next."""
    is_tracked, is_time_first = [each.requires_grad for each in function.operands], not function.parameters[0][1].shape
    moves = times.requires_grad

    def slope(s: Value, y: Value, parameters: Value, model: Value, ends: Value, *constants: Value) -> Value:
        ends = ops.narrow(parameters, 0, parameters.size(0) - 2, 2) if moves else ends
        first, last = (ops.reshape(ops.narrow(ends, 0, i, 1), []) for i in (0, 1))
        pair = [first + s * (last - first), *unpacked(y, [model])]
        found = function.inlined(
            *(pair if is_time_first else pair[::-1]), *with_tracked(constants[:-1], is_tracked, parameters)
        )
        return ops.reshape(packed([ops.broadcast_to(flat(found), model.sizes)]), y.sizes) * (last - first)

    field = Field(name, slope, method, function.may_jump([0, 1] if moves else [int(is_time_first)]))
    rtol, atol, longest = (ops.detach(ops.reduce_min.over(value(each))) for each in settings)
    tracked, constants = (
        [each for each in function.operands if each.requires_grad],
        [*map(ops.detach, function.operands)],
    )

    def step(i: Value, state: Sequence[Value]) -> list[Value]:
        ends, known = ops.narrow(times, 0, i, 2), ops.reshape(ops.narrow(states, 0, i, 1), start.sizes)
        length = ops.absolute(ops.reduce_sum.over(ops.detach(ends) * ops.constant(array=np.array([-1.0, 1.0]))))
        tolerances = [
            ops.maximum(ops.minimum(rtol * 0.01, rtol.like(1e-8)), rtol.like(1e-12)),
            ops.maximum(atol * 0.01, atol.like(1e-300)),
            longest / length,
        ]
        operands = [
            packed([state[0]]),
            packed([*tracked, *[ends] * moves]),
            ops.detach(start),
            ops.detach(ends),
            *constants,
            packed(tolerances),
        ]
        following = ops.valued(unpacked(flow(field, operands), [start])[0], known)
        return [following, ops.update_slice(state[1], ops.unsqueeze(following, [0]), [i, 0])]

    return for_loop(states.size(0), [start, ops.zeros_like(states)], step)[1]


def _start(name: str, given: ArrayLike) -> Value:
    start = value(given)
    if not dims.is_static(start.shape):
        raise unsupported(f"`{name}` with a state of an unknown size")
    return start


def _event(function: Any, parameters: Sequence[Parameter], args: Sequence[Any]) -> Callback:
    event = Callback(function, parameters, args)
    event.attributes = {key: known_value(call(getattr)(function, key, 0)) for key in ("terminal", "direction")}
    return event


@routine("scipy.integrate.solve_ivp", has_callback=True)
def solve_ivp(*args: Any, **kwargs: Any) -> Any:
    bound = bound_arguments(name := "scipy.integrate.solve_ivp", args, kwargs)
    given, extras = bound.arguments, tuple(bound.arguments.pop("args", None) or ())
    options, method, start = given.get("options", {}), given.get("method", "RK45"), _start(name, given["y0"])
    if given.get("dense_output") or given.get("vectorized") or not isinstance(method, str) or start.rank != 1:
        raise unsupported(f"`{name}` with `dense_output`, `vectorized`, or a solver of the user's,")
    parameters = [(np.float64, _SCALAR), (np.ndarray, start.tensor_type)]
    function = given["fun"] = Callback(given["fun"], parameters, extras, start.dtype)
    if callable(options.get("jac")):
        options["jac"] = Callback(options["jac"], parameters, extras, start.dtype)
    if (events := given.get("events")) is not None:
        events = given["events"] = [_event(each, parameters, extras) for each in as_sequence(events)]
    with quiet():
        easy = events and [lambda t, y: t - 0.5] * len(events)
        example = real_function(name)(lambda t, y: y * 0, (0, 1), np.ones(1, start.dtype), events=easy)
    found = solved(
        name, bound, example, adjusted=lambda report: _as_arrays(report, dims.static_size(start.shape), start.dtype)
    )
    count = found["t"]._sizes[0]
    found["y"] = with_unknown_strides(made(ops.reshape(found["y"]._read(), [start.size(0), count])))
    sources = [function, given["y0"], given["t_span"], given.get("t_eval")]
    if events:
        found = without_gradient(found, [sources, events], f"`{name}` with `events`")
        found["y_events"][:] = map(_flat_if_empty, found["y_events"])
    if events or not Arguments(sources).is_tracked:
        return found
    with only_for_derivatives():
        span, times = value(given["t_span"]), ops.detach(found["t"]._read())
        first, last = (ops.narrow(span, 0, i, 1) for i in (0, 1))
        if given.get("t_eval") is not None:
            times = ops.narrow(value(given["t_eval"]), 0, 0, count)
        elif span.requires_grad:  # The steps are taken to stretch with the span.
            times = ops.valued(first + (last - first) * ops.detach((times - first) / (last - first)), times)
        settings = options.get("rtol", 1e-3), options.get("atol", 1e-6), options.get("max_step", np.inf)
        states = ops.swap_last(ops.detach(found["y"]._read()))
        formula = _solution(
            name,
            function,
            "LSODA" if method in _STIFF else "DOP853",
            start,
            ops.concat([first, times], 0),
            states,
            settings,
        )
    return with_derivatives(found, {"y": ops.swap_last(formula), "t": times})


def _flat_if_empty(states: NDArray) -> object:
    return branches.branch(ops.as_index(states._sizes[0]) > 0, lambda: states, lambda: made(ops.full([0], 0, FLOAT64)))


def _as_arrays(report: Any, size: int, dtype: DType) -> Any:
    """Where nothing has happened, SciPy leaves an empty list or vector."""
    report.t, report.y = np.asarray(report.t, FLOAT64), np.asarray(report.y, dtype).reshape(size, -1)
    report.y_events = report.y_events and [np.asarray(each, dtype).reshape(-1, size) for each in report.y_events]
    return report


@routine("scipy.integrate.odeint", has_callback=True)
def odeint(*args: Any, **kwargs: Any) -> Any:
    bound = bound_arguments(name := "scipy.integrate.odeint", args, kwargs)
    given, extras = bound.arguments, extra_arguments(bound)
    start, times = _start(name, given["y0"]), value(given["t"])
    if known_value(given.get("full_output", 0)) or ops.is_complex(start) or start.rank > 1 or times.rank != 1:
        raise unsupported(f"This call of `{name}`")
    start = flat(start)
    parameters = [(np.ndarray, start.tensor_type), (float, _SCALAR)][
        :: -1 if known_value(given.get("tfirst", False)) else 1
    ]
    function = given["func"] = Callback(given["func"], parameters, extras)
    if given.get("Dfun") is not None:
        given["Dfun"] = Callback(given["Dfun"], parameters, extras)
    found = made(ops.reshape(solved(name, bound, np.zeros((1, 1)))._read(), [times.size(0), start.size(0)]))
    if not Arguments([function, given["y0"], given["t"]]).is_tracked:
        return found
    with only_for_derivatives():
        settings = [1.49012e-8 if given.get(key) is None else given[key] for key in ("rtol", "atol")]
        longest = value(given.get("hmax", 0.0))
        later = ops.narrow(ops.detach(found._read()), 0, 1, with_symbol(times.size(0) - 1))
        rest = _solution(
            name, function, "LSODA", start, times, later, [*settings, boxed(ops.where(longest > 0, longest, np.inf))]
        )
        formula = ops.concat([ops.unsqueeze(start, [0]), rest], 0)
    return with_derivatives(found, formula)
