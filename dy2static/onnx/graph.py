"""Building an ONNX graph: nodes, constants, branches, loops, and checks that fail a run."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dy2static.ir.dims import Shape
from dy2static.ir.types import BOOL, FLOAT32, INT32, INT64, Array, DType

# Protobuf parses 100 levels of messages, and a graph inside a graph takes three.
MAX_NESTING = 30

# Runtimes have kernels for these ops in the common dtypes only, so narrower data is widened around them.
_NEED_WIDE_INTEGERS = {
    *("Abs", "Add", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Sign", "Sub", "Where"),
    *("Equal", "Less", "LessOrEqual", "MatMul"),
}
_COMPARISONS = {"Equal", "IsNaN", "Less", "LessOrEqual"}


class Inexpressible(Exception):
    """The op being translated has no ONNX form. The arguments are why, and a fix."""


@dataclass(eq=False)
class Wire:
    """A tensor or a sequence of tensors. `shape` is None where nothing needs to know it."""

    name: str
    dtype: DType
    shape: Shape | None = None
    is_sequence: bool = False
    array: Array | None = None  # Of a constant.
    is_fixed: bool = False  # Computed from constants alone, so a runtime folds it.


Operand: TypeAlias = Wire | float
Sizes: TypeAlias = Sequence[Wire | int]


class Node(NamedTuple):
    kind: str
    inputs: Sequence[Wire | None]
    outputs: Sequence[Wire]
    attributes: dict[str, Any]
    name: str = ""


@dataclass(eq=False)
class Scope:
    """One graph: the model's own, an arm of an `If`, or the body of a `Loop`."""

    inputs: list[Wire] = field(default_factory=list)
    outputs: list[Wire] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    constants: list[Wire] = field(default_factory=list)
    known: dict[Hashable, Wire] = field(default_factory=dict)
    # `[True]`, computed through every check so far. What must wait for those checks reads it.
    passed: Wire | None = None


def wide(dtype: DType) -> DType:
    """The dtype that runtimes can compute on in place of `dtype`."""
    return dtype if dtype.itemsize >= 4 else FLOAT32 if dtype.kind == "f" else INT32


def _may_be_negative_zero(x: Wire) -> bool:
    return x.dtype.kind == "f" and (x.array is None or bool(np.signbit(x.array[x.array == 0]).any()))


class Graph:
    """Appends nodes to the innermost open scope."""

    def __init__(self, opset: int, reserved_names: Sequence[str]) -> None:
        self.opset, self.root = opset, Scope()
        self._scopes, self._names, self._serials = [self.root], set(reserved_names), itertools.count()
        self.root.passed = self.constant([True], BOOL)
        self.masks_lists = False  # Whether lists may have empty slots; see rules/lists.py.

    @property
    def scope(self) -> Scope:
        return self._scopes[-1]

    @property
    def passed(self) -> Wire:
        assert self.scope.passed is not None
        return self.scope.passed

    def require_opset(self, version: int) -> None:
        if self.opset < version:
            raise Inexpressible(f"Opset {self.opset} lacks an op that it needs.", f"Pass opset_version={version}.")

    def unique(self, stem: str) -> str:
        name = stem
        while name in self._names:
            name = f"{stem}.{next(self._serials)}"
        self._names.add(name)
        return name

    def add_output(self, name: str, wire: Wire, shape: Shape | None) -> None:
        self.root.outputs.append(Wire(name, wire.dtype, shape, wire.is_sequence))
        self._identity(wire if wire.is_sequence else self.after_checks(wire), self.root.outputs[-1])

    # Constants

    def weight(self, name: str, array: Array) -> Wire:
        wire = Wire(self.unique(name), array.dtype, array.shape, array=array, is_fixed=True)
        self.root.constants.append(wire)
        return wire

    def constant(self, values: Any, dtype: DType = INT64) -> Wire:
        """A small constant. Each scope holds its own, as shape inference does not see an outer scope's."""
        with np.errstate(over="ignore"):
            array = np.array(values).astype(dtype)
        key = (dtype, array.shape, array.tobytes())
        if key not in self.scope.known:
            self.scope.known[key] = Wire(self.unique("constant"), dtype, array.shape, array=array, is_fixed=True)
            self.scope.constants.append(self.scope.known[key])
        return self.scope.known[key]

    def vector(self, sizes: Sizes) -> Wire:
        """Numbers and int64 scalars, as the vector that ONNX takes for a shape."""
        parts = []
        for is_number, run in itertools.groupby(sizes, lambda size: isinstance(size, int)):
            group = list(run)
            parts += [self.constant(group)] if is_number else [self.unsqueeze(size, 0) for size in group]
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0] if parts else self.constant([])

    # Nodes

    def node(self, kind: str, inputs: Sequence[Wire | None], outputs: Sequence[Wire], **attributes: Any) -> None:
        self.scope.nodes.append(Node(kind, inputs, outputs, attributes))

    def op(self, kind: str, *operands: Operand, dtype: DType | None = None, **attributes: Any) -> Wire:
        """A node with one result, by default of the operands' dtype. A number takes that dtype too."""
        first = 1 if kind == "Where" else 0
        given = next((each.dtype for each in operands[first:] if isinstance(each, Wire)), INT64)
        working = wide(given) if kind in _NEED_WIDE_INTEGERS and given.kind != "f" else given
        inputs = [each if isinstance(each, Wire) else self.constant(each, working) for each in operands]
        if working != given:
            inputs[first:] = [self.cast(each, working) for each in inputs[first:]]
            result = self.op(kind, *inputs)
            return result if kind in _COMPARISONS else self.cast(result, given)
        if kind == "Not":  # onnxruntime would fold a `Not` into a `Where`, by swapping its arms.
            return self.op("Xor", *inputs, True)
        if kind == "Where" and _may_be_negative_zero(inputs[1]):
            return self._signed_where(*inputs)
        key = (kind, *inputs, repr(attributes), dtype)
        for scope in self._scopes:
            if key in scope.known:
                return scope.known[key]
        result = Wire(self.unique(kind), BOOL if kind in _COMPARISONS else given if dtype is None else dtype)
        result.is_sequence = kind in ("SequenceEmpty", "SequenceErase", "SequenceInsert")
        result.is_fixed = bool(inputs) and all(each.is_fixed for each in inputs)
        self.node(kind, inputs, [result], **attributes)
        self.scope.known[key] = result
        return result

    def _signed_where(self, condition: Wire, x: Wire, y: Wire) -> Wire:
        """onnxruntime turns -0.0 into 0.0 in the first arm of a `Where`, so this uses only second arms."""
        opposite = self.op("Not", condition)
        if not _may_be_negative_zero(y):
            return self.op("Where", opposite, y, x)
        return self.op("Mul", self.op("Where", opposite, 1, x), self.op("Where", condition, 1, y))

    def cast(self, x: Wire, dtype: DType) -> Wire:
        return x if x.dtype == dtype else self.op("Cast", x, dtype=dtype, to=dtype)

    def widen(self, x: Wire) -> Wire:
        return self.cast(x, wide(x.dtype))

    def unsqueeze(self, x: Operand, *axes: int) -> Wire:
        return self.op("Unsqueeze", x, self.constant(axes)) if axes else self.wire(x)

    def wire(self, size: Operand) -> Wire:
        return size if isinstance(size, Wire) else self.constant(size)

    def shape(self, x: Wire) -> Wire:
        return self.op("Shape", x, dtype=INT64)

    def size(self, x: Wire, axis: int) -> Wire | int:
        known = None if x.shape is None else x.shape[axis]
        return known if isinstance(known, int) else self.op("Gather", self.shape(x), self.constant(axis))

    def reshape(self, x: Wire, shape: Wire) -> Wire:
        if shape.array is not None and shape.array.all():
            return self.op("Reshape", x, shape)
        self.require_opset(14)
        return self.op("Reshape", x, shape, allowzero=1)

    def full(self, shape: Wire, value: float, dtype: DType) -> Wire:
        with np.errstate(over="ignore"):
            return self.op("ConstantOfShape", shape, dtype=dtype, value=np.array([value]).astype(dtype))

    def reduce(self, kind: str, x: Wire, axes: Sequence[int], keepdim: bool = False) -> Wire:
        if self.opset >= 18 or kind == "ReduceSum":
            return self.op(kind, x, self.constant(axes), keepdims=int(keepdim))
        return self.op(kind, x, axes=list(axes), keepdims=int(keepdim))

    # Checks

    def check(self, ok: Wire, message: str) -> None:
        """ONNX has no exceptions, so a `Gather` goes out of range. Runtimes report the node's name."""
        index = self.op("Where", ok, self.constant([0]), self.constant([1]))
        passed = Wire(self.unique("passed"), BOOL, (1,))
        self.scope.nodes.append(Node("Gather", [self.passed, index], [passed], {}, self.unique(message)))
        self.scope.passed = passed

    def after_checks(self, x: Wire) -> Wire:
        """`x`, made to depend on the checks so far, so that a runtime can neither drop nor postpone them."""
        if self.passed.array is not None:
            return x
        shape = self.shape(x)
        return self.op("Reshape", x, self.op("Where", self.passed, shape, shape))

    # Control flow

    def _nested(self, scope: Scope, build: Callable[[], Sequence[Wire]]) -> Scope:
        if len(self._scopes) > MAX_NESTING:
            raise Inexpressible(
                f"An ONNX file can nest branches and loops only {MAX_NESTING} deep, and each `elif` is one level.",
                "Flatten the code, for example by indexing a tensor.",
            )
        self._scopes.append(scope)
        outputs = build()
        produced = {wire for node in scope.nodes for wire in node.outputs}
        for wire in outputs:
            # Each output must be a result of the scope's own, and a different one.
            is_own = wire in produced and wire not in scope.outputs
            scope.outputs.append(wire if is_own else self._identity(wire, *self._results("Identity", [wire])))
        return self._scopes.pop()

    def _identity(self, wire: Wire, result: Wire) -> Wire:
        self.node("Identity", [wire], [result])
        return result

    def _results(self, kind: str, models: Sequence[Wire]) -> list[Wire]:
        return [Wire(self.unique(kind), each.dtype, is_sequence=each.is_sequence) for each in models]

    def branch(self, condition: Wire, *arms: Callable[[], Sequence[Wire]], checks: bool = False) -> list[Wire]:
        """An `If`. With `checks`, its arms may call `check`."""
        # Reading the condition keeps a check that always fails from being folded, and so failing, at load time.
        passed = self.op("Or", self.passed, condition) if checks else self.passed

        def build(arm: Callable[[], Sequence[Wire]]) -> Scope:
            return self._nested(Scope(passed=passed), lambda: [*arm(), *([self.passed] if checks else [])])

        then, otherwise = map(build, arms)
        results = self._results("If", then.outputs)
        self.node("If", [condition], results, then_branch=then, else_branch=otherwise)
        if checks:
            self.scope.passed = results[-1]
        return results[: len(results) - checks]

    def loop(
        self,
        condition: Wire,
        initial: Sequence[Wire],
        step: Callable[[Wire, Sequence[Wire]], Sequence[Wire]],
        count: Wire | None = None,
        checks: bool = False,
    ) -> list[Wire]:
        """A `Loop`: `condition, *state = step(iteration, state)`, at most `count` times."""
        carried = [*initial, *([self.passed] if checks else [])]
        iteration, running = Wire(self.unique("iteration"), INT64, ()), Wire(self.unique("running"), BOOL, ())
        params = self._results("state", carried)
        body = Scope([iteration, running, *params], passed=params[-1] if checks else self.constant([True], BOOL))
        self._nested(body, lambda: [*step(iteration, params[: len(initial)]), *([self.passed] if checks else [])])
        results = self._results("Loop", carried)
        self.node("Loop", [count, condition, *carried], results, body=body)
        if checks:
            self.scope.passed = results[-1]
        return results[: len(initial)]

    def repeat(
        self, count: Wire, initial: Sequence[Wire], step: Callable[[Wire, Sequence[Wire]], Sequence[Wire]]
    ) -> list[Wire]:
        def counted(iteration: Wire, state: Sequence[Wire]) -> list[Wire]:
            return [self.constant(True, BOOL), *step(iteration, state)]

        return self.loop(self.constant(True, BOOL), initial, counted, count)
