"""`jvp`, `vjp`, `jacobian` and `hessian`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.backward.inlining import inline
from dy2static.backward.modes import Mode, suitable_mode
from dy2static.ir import ops, types
from dy2static.ir.builder import cond
from dy2static.ir.dispatch import Size, Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.lib.arranging import require_same_sizes
from dy2static.ir.types import FLOAT64

from ..autograd.traced.custom_gradients import gradient_params
from ..autograd.traced.tape import tape_of
from ..core.box import Box, is_in_scope
from ..core.eager import cuts
from ..core.stand_ins import Opaque, StandIn
from ..core.structures import Invocation
from ..core.tracer import is_tracing
from ..ndarray.box import NDArray, Scalar
from ..ndarray.operands import array_of
from ..runtime.control import branches
from ..runtime.evaluation import usable
from ..runtime.merging import widening
from ..runtime.objects.values import Choice
from ..runtime.trace import current
from . import trees
from .differentiation import Derivative, Positions, gradients_in_trace
from .recording import Floats, NoDerivative, Recording, Source, recording
from .taping.gradients import TapedCall
from .taping.steps import TapedFallback
from .trees import is_inexact

Function = Callable[..., Any]


def _outputs(returned: object) -> list[Floats | None]:
    """One for each leaf. One that is no float has no derivative."""

    def output(leaf: object) -> Floats | None:
        if isinstance(leaf := widening.widened(usable(leaf)), Choice) and widening.is_number(leaf):
            leaf = branches.decide(lambda each: Scalar._of(array_of(each)._as(FLOAT64)), leaf)
        if isinstance(leaf, Opaque) and leaf.kind is not str:
            raise leaf.refusal()
        return Floats(leaf) if is_inexact(leaf) else None

    return [*map(output, trees.leaves(returned))]


def _for_outputs(returned: object, outputs: Sequence[Floats | None], found: Sequence[object]) -> Any:
    remaining = iter(found)
    return trees.with_leaves(returned, [each and next(remaining) for each in outputs])


def _direction(given: Any, primal: Value, what: str) -> Value | None:
    """A tangent or a cotangent has its primal's shape. None is zeros."""
    if (given := widening.widened(usable(given))) is None:
        return None
    value = (given if isinstance(given, Box) else array_of(given))._read()
    if value.rank != primal.rank or (ops.is_complex(value) and not ops.is_complex(primal)):
        expected, found = (f"{each.dtype}{list(each.shape)}" for each in (primal, value))
        raise user_error(ValueError, f"a {what} must be like its value, which is {expected}, not {found}")
    require_same_sizes(value.sizes, primal.sizes, f"a {what} has size {{}} where its value has {{}}")
    return ops.cast(ops.reshape(value, primal.sizes), primal.dtype)


def jvp(function: Function) -> Function:
    """A function of `(primals, tangents)`. It returns `function(*primals)`, and its change along the tangents.

    Both are tuples, with one item for each argument. An argument whose tangent is None is held constant.
    """

    def traced(primals: Sequence[object], tangents: Sequence[object], **kwargs: object) -> tuple[Any, Any]:
        if not all(isinstance(each, (tuple, list)) for each in (primals, tangents)):
            raise user_error(TypeError, "`primals` and `tangents` must be tuples, with one item for each argument")
        args, changes = (list((trees.children(each) or {}).values()) for each in (primals, tangents))
        if len(args) != len(changes):
            raise user_error(ValueError, f"there are {len(args)} primals, but {len(changes)} tangents")
        positions = [i for i, each in enumerate(changes) if each is not None]
        # They are read before the call, which may write to them.
        seeds = [
            _direction(tangent, Floats(leaf).value, "tangent")
            for i in positions
            for given, tangent in zip(
                trees.leaves(args[i]), trees.aligned(args[i], changes[i], "a tangent"), strict=True
            )
            if is_inexact(leaf := widening.widened(given))
        ]
        with recording(Invocation(function, tuple(args), kwargs), positions) as recorded:
            floats = [*filter(None, outputs := _outputs(recorded.returned))]
            found = recorded.pushed_forward([each.value for each in floats], seeds)
        return recorded.returned, _for_outputs(recorded.returned, outputs, [*map(Floats.like, floats, found)])

    def plainly(primals: Sequence[object], tangents: Sequence[object], **kwargs: object) -> object:
        for primal, tangent in zip(trees.leaves(primals), trees.aligned(primals, tangents, "a tangent"), strict=True):
            shapes = [list(getattr(each, "shape", ())) for each in (tangent, primal)]
            if is_inexact(primal) and hasattr(tangent, "shape") and shapes[0] != shapes[1]:
                raise user_error(ValueError, "a tangent has the shape {} where its value has {}".format(*shapes))
        return function(*primals, **kwargs)

    return Derivative(function, traced, [0, 1], plainly)


class _PullBack(StandIn):
    """The reverse pass is built at once, into a block that each call copies."""

    def __init__(self, recorded: Recording) -> None:
        trace, self.outputs = current(), _outputs(recorded.returned)
        self.form, self.recorded = trees.mapped(lambda _: 0, recorded.returned), recorded
        self.block, targets = trace.new_block(), [each.value for each in self.outputs if each]
        recorded.keeps_graph = True  # Whoever calls it may differentiate it.
        with trace.inside(self.block):
            trace.finish(recorded.pulled_back(targets, gradient_params(self.block, targets)))

    def __call__(self, cotangent: object) -> tuple[Any, ...]:
        if not all(map(is_in_scope, self.block.free_vars())):
            raise ConversionError("This `pull_back` is called outside the branch or the loop that made it.")
        pairs = zip(self.outputs, trees.aligned(self.form, cotangent, "the cotangent"), strict=True)
        seeds = [(each.value, _direction(given, each.value, "cotangent")) for each, given in pairs if each]
        found = inline(self.block, [ops.zeros_like(value) if seed is None else seed for value, seed in seeds]).yields
        trace = current()
        is_tracked = cuts.are_marked.get() or tape_of(trace).leaves or any(x.requires_grad for x in trace.root.params)
        values = map(ops.identity if is_tracked else ops.detach, found)
        return tuple(self.recorded.for_arguments([*map(Source.like, self.recorded.sources, values)]))


def vjp(function: Function) -> Function:
    """A function that returns `function`'s result, and `pull_back`.

    That takes a cotangent with the form of the result, and gives a tuple with a gradient for each argument, or None for
    one that holds no floats. It may be called many times, and never runs `function` again.
    """
    if not callable(function):
        raise TypeError(f"`vjp` takes a function, not {function!r}")
    fallback, is_outside = TapedFallback(None), not is_tracing()

    def with_pull_back(*args: object, **kwargs: object) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
        positions = [i for i, each in enumerate(args) if any(map(is_inexact, map(_widened, trees.leaves(each))))]
        pull_back: Callable[[Any], Sequence[Any]]
        if is_tracing():
            if is_outside:
                current().guards.pin(function, "function")
            is_nested = cuts.are_marked.get()
            with recording(Invocation(function, args, kwargs), positions) as recorded:
                returned, pull_back = recorded.returned, (traced := _PullBack(recorded))
            cuts.erase([] if is_nested else [traced.block])
        else:
            taped = TapedCall(fallback, Invocation(function, args, kwargs), positions)
            pull_back, returned = taped.pulling_back(), taped.result()
        return returned, _ForEachArgument(pull_back, positions, len(args), is_tracing())

    return functools.update_wrapper(with_pull_back, function, ("__name__", "__qualname__", "__doc__"), ())


def _widened(leaf: object) -> object:
    return widening.widened(leaf) if is_tracing() else leaf


class _ForEachArgument:
    def __init__(
        self, pull_back: Callable[[Any], Sequence[Any]], positions: Sequence[int], count: int, is_traced: bool
    ) -> None:
        self._pull_back, self._positions, self._count, self._is_traced = pull_back, positions, count, is_traced

    def __call__(self, cotangent: object) -> tuple[Any, ...]:
        if is_tracing() != self._is_traced:
            raise ConversionError("A `pull_back` is called on the other side of a `to_static` from its `vjp`.")
        found = dict(zip(self._positions, self._pull_back(cotangent), strict=True))
        return tuple(map(found.get, range(self._count)))


def _count(values: Sequence[Value]) -> Size:
    total: Size = 0
    for each in values:
        total = total + ops.size_product(each.sizes)
    return total


def _parts(rows: Value, like: Sequence[Value], axis: int) -> list[Value]:
    """That axis, cut into one part for each value, and given its shape."""
    counts = [ops.size_product(each.sizes) for each in like]
    return [
        ops.reshape(ops.narrow(rows, axis, start, count), [*rows.sizes[:axis], *each.sizes, *rows.sizes[axis + 1 :]])
        for each, start, count in zip(like, ops.offsets(counts), counts, strict=True)
    ]


def _by_rows(
    along: Sequence[Value], across: Sequence[Value], derivative: Callable[[list[Value]], Sequence[Value]]
) -> list[Value]:
    """For each of `across`, a matrix with the derivative for one element of `along` in each row."""
    trace, count = current(), _count(along)
    initial = [ops.full([count, ops.size_product(each.sizes)], 0, each.dtype) for each in across]
    index = (body := trace.new_block()).add_param(types.INDEX)
    rows = [body.add_param(types.map_symbols(each.type, lambda symbol: symbol), grad_enabled.get()) for each in initial]
    with trace.inside(body):
        unit = ops.arange(count).equals(index)
        found = derivative(
            [ops.cast(part, each.dtype) for part, each in zip(_parts(unit, along, 0), along, strict=True)]
        )
        pairs = zip(rows, found, strict=True)
        trace.finish([ops.update_slice(old, ops.reshape(new, [1, old.size(1)]), [index, 0]) for old, new in pairs])
    return list(trace.append_for(count, initial, body))


def _blocks(recorded: Recording, floats: Sequence[Floats], preferred: Mode | None) -> Sequence[Value]:
    """The derivative of each result for each source."""
    targets, starts, operations = [each.value for each in floats], recorded.starts, recorded.operations()
    if any(map(ops.is_complex, [*targets, *starts])):
        raise NoDerivative("There is no Jacobian of complex numbers.", fix="Take their real and imaginary parts.")
    pairs = list(itertools.product(targets, starts))

    def shaped(blocks: Sequence[Value]) -> list[Value]:
        return [
            ops.cast(ops.reshape(block, [*y.sizes, *x.sizes]), np.promote_types(y.dtype, x.dtype))
            for block, (y, x) in zip(blocks, pairs, strict=True)
        ]

    def forward() -> list[Value]:
        found = _by_rows(starts, targets, lambda units: recorded.pushed_forward(targets, units, operations))
        return shaped([part for each in found for part in _parts(ops.swap_last(each), starts, 1)])

    def reverse() -> list[Value]:
        found = _by_rows(targets, starts, lambda units: recorded.pulled_back(targets, units))
        return shaped([part for row in zip(*(_parts(each, targets, 0) for each in found), strict=True) for part in row])

    mode = suitable_mode(operations, starts, targets, tape_of(current()).custom_jvps) or preferred
    inputs, outputs = _count(starts), _count(targets)
    if not pairs or mode or 1 in (inputs, outputs):
        is_forward = mode is Mode.FORWARD if mode else not (isinstance(outputs, int) and outputs == 1)
        return [] if not pairs else forward() if is_forward else reverse()
    return cond(inputs <= outputs, forward, reverse)


def _jacobian(invocation: Invocation, argnums: Positions, preferred: Mode | None = None) -> Any:
    with recording(invocation, argnums.listed) as recorded:
        floats = [*filter(None, outputs := _outputs(recorded.returned))]
        with setting(grad_enabled, recorded.keeps_graph):
            blocks = iter(_blocks(recorded, floats, preferred))

    def boxed(output: Floats, source: Source) -> Box:
        block, boxes = next(blocks), (output.original, source.original)
        tensor = next((each._box_type().kind for each in boxes if not isinstance(each, NDArray)), None)
        return (tensor or (NDArray if block.rank else Scalar))._of(block)

    rows = [recorded.for_arguments([boxed(each, source) for source in recorded.sources]) for each in floats]
    return _for_outputs(recorded.returned, outputs, [*map(argnums.chosen, rows)])


def jacobian(function: Function, argnums: int | Sequence[int] = 0) -> Function:
    """A compiled function that returns the derivative of each element of the result for each of the argument's.

    It has the result's shape followed by the argument's. Forward or reverse mode is chosen by their sizes.
    """
    positions, fallback = Positions.of(argnums), TapedFallback(None)

    def in_pieces(*args: object, **kwargs: object) -> Any:
        taped = TapedCall(fallback, Invocation(function, args, kwargs), positions.listed)
        return taped.jacobian(positions.chosen)

    def traced(*args: object, **kwargs: object) -> Any:
        return _jacobian(Invocation(function, args, kwargs), positions)

    return Derivative(function, traced, positions.listed, function, in_pieces)


def hessian(function: Function, argnums: int | Sequence[int] = 0) -> Function:
    """A compiled function that returns the second derivatives of `function`'s scalar result: forward over reverse."""
    positions = Positions.of(argnums)

    def gradient(*args: object, **kwargs: object) -> Any:
        return positions.chosen(gradients_in_trace(Invocation(function, args, kwargs), positions.listed, False)[1])

    def traced(*args: object, **kwargs: object) -> Any:
        return _jacobian(Invocation(gradient, args, kwargs), positions, Mode.FORWARD)

    return Derivative(function, traced, positions.listed, function)
