"""The convolutions and recursive filters of `scipy.signal`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.lib.arranging import flat
from dy2static.ir.lib.fourier import resized
from dy2static.ir.lib.library import dense, library_call, like
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.ops.library import Gradients
from dy2static.ir.types import Array

from ..box import NDArray
from ..operands import axes_of, axis_of, known_value, unsupported
from ..registry import real_function
from ..typing import ArrayLike, Axes
from .calling import NoDerivative, value, wraps


def flipped(x: Value, axes: Sequence[int]) -> Value:
    starts = [size - 1 if axis in axes else 0 for axis, size in enumerate(x.sizes)]
    return ops.window(x, starts, x.sizes, [-1 if axis in axes else 1 for axis in range(x.rank)])


def convolved(x: Value, y: Value, axes: Sequence[int], is_full: bool = True) -> Value:
    """Along those axes; the others broadcast. Unless it `is_full`, only where `y` lies wholly within `x`."""

    def computed(a: Array, b: Array) -> Array:
        is_whole = all(a.shape[axis] == b.shape[axis] == 1 or axis in axes for axis in range(a.ndim))
        if is_whole or all(b.shape[axis] == 1 for axis in range(a.ndim) if axis not in axes):
            return real_function("scipy.signal.convolve")(a, b, "full" if is_full else "valid")
        return real_function("scipy.signal.fftconvolve")(a, b, "full" if is_full else "valid", axes)

    def vjp(grads: Gradients, given: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        grad, (a, b) = dense(grads[0], outs[0]), (flipped(ops.conj(each), axes) for each in given)
        by_x = convolved(grad, b, axes, not is_full) if needs[0] else None
        if not needs[1]:
            return [by_x]
        return [by_x, convolved(grad, a, axes, False) if is_full else convolved(a, grad, axes, False)]

    def size(axis: int) -> Size:
        a, b = x.size(axis), y.size(axis)
        return with_symbol(a + b - 1 if is_full else a - b + 1) if axis in axes else b if x.shape[axis] == 1 else a

    return library_call("scipy.signal.convolve", computed, [x, y], [([*map(size, range(x.rank))], x.dtype)], vjp)[0]


def extended(x: Value, axis: int, before: Size, after: Size, mode: str, fill: Value | None = None) -> Value:
    """Padded by one of the modes of `scipy.ndimage`."""
    size = x.size(axis)
    return taken(x, ops.arange(with_symbol(size + before + after)) - before, axis, mode, fill)


def within(positions: Value, size: Size, mode: str) -> Value:
    """The positions that stand for those beyond the ends."""
    count = ops.as_index(size)
    if mode in ("wrap", "grid-wrap"):
        return positions % count
    if mode in ("reflect", "grid-mirror"):
        return ops.minimum(turned := positions % (2 * count), 2 * count - 1 - turned)
    if mode == "mirror":
        return ops.minimum(
            turned := positions % ops.maximum(2 * count - 2, count.like(1)), ops.absolute(2 * count - 2 - turned)
        )
    return ops.minimum(ops.maximum(positions, count.like(0)), count - 1)


def taken(x: Value, positions: Value, axis: int, mode: str, fill: Value | None) -> Value:
    found = ops.take(x, own := within(positions, x.size(axis), mode), axis=axis)
    if mode not in ("constant", "grid-constant"):
        return found
    return ops.where(ops.unsqueeze(own.equals(positions), range(1, x.rank - axis)), found, 0 if fill is None else fill)


def _middle(full: Value, found: NDArray, axes: Sequence[int], is_late: bool = False) -> Value:
    """The part that a mode keeps. Where an odd number is left out, SciPy's functions differ in which end loses more."""
    starts = [
        (whole - kept + is_late) // 2 if axis in axes else 0
        for axis, (whole, kept) in enumerate(zip(full.sizes, found._sizes, strict=True))
    ]
    return ops.window(full, starts, found._sizes)


@wraps("scipy.signal.convolve", "scipy.signal.fftconvolve", "scipy.signal.oaconvolve", by="in1 in2")
def _convolve(found: NDArray, in1: ArrayLike, in2: ArrayLike, axes: Axes = None) -> Value:
    x, y = value(in1, in2), value(in2, in1)
    along = axes_of(known_value(axes), x.rank)
    if any(x.shape[axis] != found._dims[axis] != y.shape[axis] for axis in range(x.rank) if axis not in along):
        raise NoDerivative("`axes`, and a mode that crops the others")
    return _middle(convolved(x, y, along), found, range(x.rank))


@wraps("scipy.signal.correlate", by="in1 in2")
def _correlate(found: NDArray, in1: ArrayLike, in2: ArrayLike) -> Value:
    x, axes = value(in1, in2), range(found.ndim)
    return _middle(convolved(x, flipped(ops.conj(value(in2, in1)), axes), axes), found, axes)


def _in_a_plane(is_correlation: bool) -> Callable[..., Value]:
    def formula(
        found: NDArray, in1: ArrayLike, in2: ArrayLike, mode: str, boundary: str, fillvalue: ArrayLike
    ) -> Value:
        x, y = value(in1, in2), value(in2, in1)
        y = flipped(ops.conj(y), (0, 1)) if is_correlation else y
        if mode == "valid":
            return _middle(convolved(x, y, (0, 1)), found, (0, 1))
        padding = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}.get(boundary, "reflect")
        for axis in (0, 1):
            x = extended(
                x, axis, y.size(axis) - 1, y.size(axis) - 1, padding, ops.reshape(value(fillvalue, in1, in2), [])
            )
        return _middle(convolved(x, y, (0, 1), is_full=False), found, (0, 1), is_late=is_correlation)

    return formula


wraps("scipy.signal.convolve2d", by="in1 in2 fillvalue")(_in_a_plane(is_correlation=False))
wraps("scipy.signal.correlate2d", by="in1 in2 fillvalue")(_in_a_plane(is_correlation=True))


def _filtered(b: Value, a: Value, x: Value) -> Value:
    """`lfilter` along the last axis, from rest."""
    last = x.rank - 1

    def vjp(grads: Gradients, given: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        (b, a, x), backwards = map(ops.conj, given), flipped(dense(grads[0], outs[0]), [last])
        by_x = flipped(_filtered(b, a, backwards), [last]) if needs[2] else None
        if not (needs[0] or needs[1]):
            return [None, None, by_x]
        drive = flipped(_filtered(ops.full([1], 1, a.dtype), a, backwards), [last])

        def lagged(signal: Value, count: Size) -> Value:
            """The sum of `drive[n] * signal[n - k]`, for each k."""
            padded = resized(drive, last, with_symbol(drive.size(last) + count - 1))
            return ops.reshape(convolved(padded, flipped(signal, range(x.rank)), range(x.rank), is_full=False), [count])

        return [
            lagged(x, b.size(0)) if needs[0] else None,
            -lagged(ops.conj(outs[0]), a.size(0)) if needs[1] else None,
            by_x,
        ]

    def computed(*given: Array) -> Array:
        return real_function("scipy.signal.lfilter")(*(each.copy() for each in given))

    return library_call("scipy.signal.lfilter", computed, [b, a, x], [like(x)], vjp)[0]


def _from_state(b: Value, a: Value, x: Value, state: Value | None) -> tuple[Value, Value | None]:
    """The result and the final state. A state is an input to the recursive part."""
    last, count = x.rank - 1, x.size(-1)
    y = _filtered(b, a, x)
    if state is None:
        return y, None
    lead, order = ops.narrow(a, 0, 0, 1), state.size(last)
    state = ops.broadcast_to(state, [*x.sizes[:-1], order])
    y = y + _filtered(lead, a, resized(state, last, count))

    def tail(signal: Value, taps: Value | None) -> Value:
        whole = signal if taps is None else convolved(signal, ops.unsqueeze(taps, range(last)), [last])
        return ops.narrow(resized(whole, last, with_symbol(count + order)), last, count, order)

    return y, (tail(x, b) - tail(y, a)) / lead + tail(state, None)


def _last(x: Value, axis: int) -> Value:
    return ops.move_axis(x, axis, x.rank - 1)


@wraps("scipy.signal.lfilter", by="b a x zi")
def _lfilter(
    found: NDArray | tuple[NDArray, NDArray], b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int, zi: ArrayLike | None
) -> Value | tuple[Value, ...]:
    beside = found[0] if isinstance(found, tuple) else found
    along = axis_of(known_value(axis), beside.ndim)
    state = None if zi is None else _last(value(zi, beside), along)
    results = _from_state(flat(value(b, beside)), flat(value(a, beside)), _last(value(x, beside), along), state)
    y, *final = (ops.move_axis(each, beside.ndim - 1, along) for each in results if each is not None)
    return (y, *final) if final else y


@wraps("scipy.signal.sosfilt", by="sos x zi")
def _sosfilt(
    found: NDArray | tuple[NDArray, NDArray], sos: ArrayLike, x: ArrayLike, axis: int, zi: ArrayLike | None
) -> Value | tuple[Value, ...]:
    beside = found[0] if isinstance(found, tuple) else found
    along, sections = axis_of(known_value(axis), beside.ndim), value(sos, beside)
    sections = ops.unsqueeze(sections, range(2 - sections.rank))
    if not isinstance(count := sections.shape[0], int):
        raise unsupported("An unknown number of sections")
    y, finals = _last(value(x, beside), along), []
    for i in range(count):
        b, a = (flat(ops.window(sections, [i, start], [1, 3])) for start in (0, 3))
        state = None if zi is None else _last(ops.squeeze(ops.narrow(value(zi, beside), 0, i, 1), [0]), along)
        y, final = _from_state(b, a, y, state)
        finals += [] if final is None else [ops.unsqueeze(ops.move_axis(final, y.rank - 1, along), [0])]
    y = ops.move_axis(y, y.rank - 1, along)
    return (y, ops.concat(finals, 0)) if finals else y
