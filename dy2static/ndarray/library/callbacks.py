"""A function that the user gives to a solver. It is traced into a program of its own, which the solver then calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static import executor
from dy2static.backward.append import prepare, propagate
from dy2static.backward.gradient import Gradient
from dy2static.backward.inlining import inline
from dy2static.ir import ops, prim
from dy2static.ir.builder import Builder, current_builder
from dy2static.ir.dispatch import Value, apply, grad_enabled, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.lib.arranging import flat
from dy2static.ir.ops.effects import error_class
from dy2static.ir.program import Block, Program, Var
from dy2static.ir.types import FLOAT64, Array, DType, ListType, TensorType, is_differentiable

from ...core.box import clock
from ...core.number import Number
from ...runtime.control import branches
from ...runtime.evaluation import call
from ...runtime.merging import widening
from ...runtime.objects.values import Choice, Unreachable
from ...runtime.trace import current
from ..box import NDArray, Scalar
from ..operands import array_of
from .arguments import Filler, Packed
from .calling import Errors

# Besides these and the ops that only move elements, any may have a jump or a kink.
_SMOOTH = """add subtract multiply divide neg pow exp expm1 log log1p sqrt square_root sin cos sinh cosh tanh sigmoid
    erf matmul reduce_sum cumsum real imag complex identity detach"""


class Compiled:
    """A block without free variables, as a function on arrays. It is compiled when it is first called."""

    def __init__(self, block: Block) -> None:
        self.block = block

    @classmethod
    def of(cls, function: Callable[..., Sequence[Value]], like: Sequence[Value | TensorType]) -> Compiled:
        types = [each.type if isinstance(each, Value) else each for each in like]
        block = Block(Var(type_, is_differentiable(type_)) for type_ in types)
        with Builder(block).active() as builder, setting(grad_enabled, True):
            builder.finish(function(*block.params))
        return cls(block)

    @functools.cached_property
    def _run(self) -> executor.Executable:
        program = Program(self.block).clone()
        return executor.with_fallback(
            lambda name: executor.prepare(program, "native" if name == "cupy" else name), None
        )

    def __call__(self, *given: Array) -> Sequence[Array]:
        return self._run(given, None, False)[:-1]


def _refusal(problem: str) -> ConversionError:
    return ConversionError(
        f"The function that a solver calls {problem}.",
        why="It is compiled by itself, and the solver decides how often it runs.",
        fix="Let it only compute its result.",
    )


Parameter = tuple[type, TensorType]  # The class that the solver passes it as, and its type.


class Callback(Packed):
    """`function(*parameters, *args)`, whose `operands` are the traced values that it reads."""

    def __init__(
        self, function: Any, parameters: Sequence[Parameter], args: Sequence[Any] = (), dtype: DType = FLOAT64
    ) -> None:
        trace = current()
        self.function, self.parameters, self.args, self.dtype = function, parameters, args, dtype
        self.attributes: dict[str, Any] = {}
        block, count = trace.new_block(), trace.store_count
        with trace.inside(block), trace.journal.tentatively(start := next(clock)) as writes, trace.unchecked():
            own = [block.add_param(type_, grad_enabled.get()) for _, type_ in parameters]
            try:
                block.yields = [trace.as_var(each) for each in self.traced(*own)]
            except Unreachable:
                raise _refusal("always raises") from None
            is_writing = any(trace.is_older(location.owner, start) for location in writes.before)
        if is_writing or trace.store_count != count:
            raise _refusal("writes to something that it did not make")
        for operation in block.walk_executed():
            if operation.op in (ops.host, ops.is_due):
                raise _refusal("prints, draws, raises or calls Python")._restated(operation.location)
        for inner in Program(block).blocks:  # The arrays that it loads cannot change while the solver runs.
            for operation in [each for each in inner.ops if each.op in (ops.load, ops.load_copy)]:
                inner.ops.remove(operation)
                trace.append(operation)
        self.operands = block.free_vars()
        if any(isinstance(each.type, ListType) for each in self.operands):
            raise _refusal("reads a list whose length depends on an input")
        self.block = Block([*own, *self.operands], block.ops, block.yields).copy({})
        self.raises: Errors = tuple(dict.fromkeys(_errors(self.block)))
        self.compiled = Compiled(self.block)

    def traced(self, *values: Value) -> list[Value]:
        """Call the function again, in the block that is being traced."""
        boxes = [
            Number(x) if kind is float else (NDArray if kind is np.ndarray else Scalar)._of(x)
            for (kind, _), x in zip(self.parameters, values, strict=True)
        ]
        found = call(self.function)(*boxes, *self.args)
        if any(isinstance(box, NDArray) and box._read() is not x for box, x in zip(boxes, values, strict=True)):
            raise _refusal("writes to its argument")
        return [branches.on_each_path(self._as_result, widening.widened(found))._read()]

    def _as_result(self, found: Any) -> NDArray:
        items = isinstance(found, (list, tuple)) and any(isinstance(each, Choice) for each in found)
        if items:
            found = [
                branches.on_each_path(
                    lambda each: Scalar._of(array_of(each)._as(self.dtype)) if not array_of(each).ndim else each,
                    widening.widened(item),
                )
                for item in found
            ]
        return NDArray._of(array_of(found)._as(self.dtype))

    def real(self, given: Sequence[Array]) -> Callable[..., Any]:
        run, dtypes = self.compiled._run, [type_.dtype for _, type_ in self.parameters]
        shapes = [type_.shape for _, type_ in self.parameters]

        def function(*passed: float | np.ndarray) -> Array:
            own = list(map(np.asarray, passed, dtypes))
            if any(
                len(shape) != x.ndim or (isinstance(shape[0], int) and shape[0] != len(x))
                for shape, x in zip(shapes, own, strict=True)
                if shape or x.ndim
            ):
                raise TypeError("a solver has called its function on an array of another shape than its start's")
            found = run([*own, *given], None, False)[0]
            return found.copy() if found.ndim else found[()]

        vars(function).update(self.attributes)
        return function

    def example(self, size: int, filler: Filler) -> Any:
        raise AssertionError("a solver's results are known without trying it")

    def inlined(self, *values: Value) -> Value:
        """Its ops, on the parameters and then the operands."""
        return inline(self.block, values).yields[0]

    def may_jump(self, moving: Sequence[int]) -> bool:
        """Whether it, or its slope, may as those of its parameters, or its tracked operands, change."""
        count = len(self.parameters)
        changing = {var for i, var in enumerate(self.block.params) if i in moving or (i >= count and var.requires_grad)}
        return not _is_smooth(self.block, changing)


def _is_smooth(block: Block, changing: set[Var]) -> bool:
    for operation in (each for each in block.ops if not changing.isdisjoint(each.reads())):
        op = operation.op
        changing.update(param for inner in operation.blocks for param in inner.params if is_differentiable(param.type))
        is_widened = op is ops.convert and is_differentiable(operation.result.type)
        computes = op.computes or op.rule or op.calls_python or op is ops.argsort or op is ops.argmax
        if computes and not is_widened and op.name not in _SMOOTH.split():
            return False
        if not all(_is_smooth(inner, changing) for inner in operation.blocks):
            return False
        changing.update(operation.results if op is not ops.dim else ())
    return True


def _errors(block: Block) -> list[type[Exception]]:
    found: list[type[Exception]] = []
    for operation in block.walk_executed():
        if operation.op is ops.check:
            found.append(error_class(operation.attributes["error"]))
        elif operation.op is ops.library_call:
            found += operation.attributes["callback"].raises
        elif operation.op is ops.check_index or operation.checked:
            found += [IndexError] if operation.op is ops.check_index else [np.linalg.LinAlgError, ValueError]
    return found


def in_order(*errors: type[Exception]) -> Errors:
    """Each before its bases."""
    return tuple(sorted(dict.fromkeys(errors), key=lambda kind: -len(kind.__mro__)))


def pulled_back(function: Callable[..., Value], at: Sequence[Value], seed: Value) -> list[Value]:
    """The VJP of a function on values, in the block that is being built. It can be differentiated in its turn."""
    builder, block = current_builder(), Block()
    with Builder(block).active() as inner, setting(grad_enabled, True):
        sources = [inner.as_var(ops.identity(each) if each.requires_grad else ops.watch(each)) for each in at]
        apply(prim.track_discards)
        result = inner.as_var(function(*sources))
        start = Gradient(ops.reshape(seed, result.sizes))
    prepare([block])
    found = propagate([block], [(result, start)], sources, create_graph=True)
    for operation in block.ops:
        builder.append(operation)
    return [ops.reshape(found[var].cleaned(), var.sizes) if var in found else ops.zeros_like(var) for var in sources]


def packed(values: Sequence[Value]) -> Value:
    """As one vector of float64."""
    reals = [part for each in values for part in (ops.parts(each) if ops.is_complex(each) else [each])]
    return ops.concat([ops.full([0], 0, FLOAT64), *(flat(ops.cast(each, FLOAT64)) for each in reals)], 0)


def unpacked(vector: Value, like: Sequence[Value]) -> list[Value]:
    start: Any = 0

    def take(model: Value) -> Value:
        nonlocal start
        count = ops.size_product(model.sizes)
        part, start = ops.reshape(ops.narrow(vector, 0, start, count), model.sizes), start + count
        return part

    return [
        ops.cast(ops.from_parts(take(each), take(each)) if ops.is_complex(each) else take(each), each.dtype)
        for each in like
    ]


def with_tracked(operands: Sequence[Value], is_tracked: Sequence[bool], vector: Value) -> list[Value]:
    """The operands, with those that are tracked taken from the vector."""
    new = iter(unpacked(vector, [each for each, flag in zip(operands, is_tracked, strict=True) if flag]))
    return [next(new) if flag else each for each, flag in zip(operands, is_tracked, strict=True)]


def agrees_with_differences(function: Callable[[Array], Array], at: Array, weights: Array, gradient: Array) -> bool:
    """A sensitivity knows nothing of a jump that moves. So where there may be one, it is tried along one direction."""
    step = np.where(at == 0, 1, np.abs(at)) * 1e-5 * np.random.default_rng(0).uniform(0.5, 1, len(at))
    above, below = function(at + step), function(at - step)
    noise = 1e-10 * (np.abs(weights) @ (np.abs(above) + np.abs(below)))
    return bool(abs(weights @ (above - below) / 2 - gradient @ step) <= 1e-3 * (np.abs(gradient) @ step) + noise)
