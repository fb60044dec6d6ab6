"""Eager mode: ops run at once, and those that a gradient may pass through are recorded."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dy2static.backward import VJPS, Patch
from dy2static.executor import places
from dy2static.ir import ops
from dy2static.ir.builder import MISUSE
from dy2static.ir.dispatch import Attributes, Op, Value, apply, as_tuple, default_handler, grad_enabled, setting
from dy2static.ir.errors import locate, user_error, user_location
from dy2static.ir.ops import half
from dy2static.ir.types import FLOAT16, Array

from . import placement
from .values import EagerValue as EagerValue

# Where a value came from: a node, and which of its results.
Origin: TypeAlias = tuple["Node", int]

_serials = itertools.count()


class Node:
    """A step on the tape. `inputs` has an origin for each operand that wants a gradient."""

    __slots__ = ("hooks", "inputs", "serial")

    def __init__(self, inputs: Sequence[Origin | None]) -> None:
        self.inputs, self.serial = inputs, next(_serials)
        self.hooks: dict[object, tuple[int, Callable[[Value], Value]]] | None = None  # Each with its result's index.

    def require_whole(self, index: int, grads: dict[int, Value]) -> None:
        """Raise if part of that result's gradient passes inside this node, where nothing can see it."""

    def run_hooks(self, grads: dict[int, Value]) -> None:
        for index, hook in list((self.hooks or {}).values()):
            self.require_whole(index, grads)
            if index in grads:
                grads[index] = hook(grads[index])

    def backward(self, grads: dict[int, Value], retain: bool) -> Sequence[Value | Patch | None]:
        """From the gradients of the results that have one, those of the inputs."""
        raise NotImplementedError


class Leaf(Node):
    """Where gradients end up. `receive` takes them."""

    __slots__ = ("receive",)

    def __init__(self, receive: Callable[[Value], None]) -> None:
        super().__init__(())
        self.receive = receive


class GradientHookHandle:
    """Returned by `Tensor.register_hook`."""

    def __init__(self, origin: Origin, hook: Callable[[Value], Value]) -> None:
        node, index = origin
        if node.hooks is None:
            node.hooks = {}
        self._hooks, self._key = node.hooks, object()
        node.hooks[self._key] = (index, hook)

    def remove(self) -> bool:
        """Whether the hook was still registered."""
        return self._hooks.pop(self._key, None) is not None


def released_error() -> Exception:
    return user_error(
        RuntimeError, "backward has already run through this graph; pass retain_graph=True the first time"
    )


class _OwnResult(NamedTuple):
    """Saved without its origin, which would make a reference cycle."""

    array: Array


class _OpNode(Node):
    __slots__ = ("arguments", "operand_types", "result_types", "rule")

    def __init__(self, op: Op, inputs: Sequence[EagerValue], arrays: Sequence[Array], attributes: Attributes) -> None:
        super().__init__([value.origin for value in inputs])
        self.rule = VJPS[op]
        self.operand_types = [value.type for value in inputs]
        self.result_types = [(array.shape, array.dtype) for array in arrays]
        needs = [origin is not None for origin in self.inputs]
        self.arguments: dict[str, Any] | None = self.rule.arguments(
            inputs, [_OwnResult(array) for array in arrays], attributes, needs, lambda v: v, lambda v: v.array.shape
        )

    def backward(self, grads: dict[int, Value], retain: bool) -> Sequence[Value | Patch | None]:
        if self.arguments is None:
            raise released_error()
        arguments = dict(self.arguments)
        for name, index in (("out", 0), ("last_out", len(self.result_types) - 1)):
            if name in arguments:
                arguments[name] = EagerValue(arguments[name].array, (self, index))
        if not retain and self.rule.values:
            self.arguments = None
        complete = [
            grads[i] if i in grads else ops.full(shape, 0, dtype) for i, (shape, dtype) in enumerate(self.result_types)
        ]
        needs = [origin is not None for origin in self.inputs]
        found = self.rule(complete, arguments, [type_.shape for type_ in self.operand_types], needs)
        return [
            ops.cast(g, t.dtype) if isinstance(g, Value) else g for g, t in zip(found, self.operand_types, strict=True)
        ]


def _apply(op: Op, inputs: Sequence[Any], attributes: Attributes) -> Sequence[Value]:
    kind = EagerValue
    try:
        recorded = op.differentiable and grad_enabled.get() and any(value.origin for value in inputs)
        if recorded and not places.state.is_simple:
            inputs = placement.kept(inputs)
        if op.rule is None:
            assert op.infer is not None and op.kernel is not None
            operand_types = [value.type for value in inputs]
            op.infer(*operand_types, **attributes)
            may_be_half = op is ops.iota or FLOAT16 in [type_.dtype for type_ in operand_types]
            if may_be_half and half.must_widen(op, inputs, attributes):
                return half.in_float32(functools.partial(apply, op), *inputs, **attributes)
            if places.state.is_simple:
                with np.errstate(all="ignore"):
                    arrays = as_tuple(op.kernel(np, *[value.array for value in inputs], **attributes))
            else:
                arrays, kind = placement.run(op, inputs, attributes)
        elif recorded and op in VJPS:
            with setting(grad_enabled, False):
                arrays = tuple(value.array for value in as_tuple(op.rule(*inputs, **attributes)))
        else:
            return as_tuple(op.rule(*inputs, **attributes))
    except (*MISUSE, ArithmeticError) as error:
        raise locate(error, "" if op is ops.check else op.name, user_location()) from None
    except AttributeError:
        if all(isinstance(value, EagerValue) for value in inputs):
            raise
        raise user_error(
            RuntimeError, "this tensor was made while a function was being converted, and has no data"
        ) from None
    if not recorded or arrays[0].dtype.kind != "f":
        return [kind(array) for array in arrays]
    node = _OpNode(op, inputs, arrays, attributes)
    return [EagerValue(array, (node, i)) for i, array in enumerate(arrays)]


default_handler.apply = _apply


def backpropagate(
    seeds: Sequence[tuple[Origin, Value]],
    targets: Collection[Origin] | None,
    retain: bool,
    create_graph: bool,
    stop_before: int = -1,
) -> dict[Node, dict[int, Value]]:
    """Return the gradients that reach the nodes of `targets`; with None, hand every leaf its own.

    Nodes older than the serial number `stop_before` are not run.
    """
    wanted = {node for node, _ in targets or ()}
    useful = None if targets is None else _leading_to(wanted, [node for (node, _), _ in seeds])
    totals: dict[Node, dict[int, Value]] = {}
    queue: list[tuple[int, Node]] = []

    def add(origin: Origin, grad: Value | Patch) -> None:
        node, index = origin
        found = totals.get(node)
        if found is None:
            found = totals[node] = {}
            if (useful is None or node in useful) and node.serial > stop_before:
                heapq.heappush(queue, (-node.serial, node))
        if isinstance(grad, Patch):
            found[index] = grad.added_to(found.get(index))
        else:
            found[index] = found[index] + grad if index in found else grad

    token = grad_enabled.set(create_graph)
    try:
        for origin, grad in seeds:
            add(origin, grad)
        while queue:  # A node is younger than its inputs, so its gradients are complete when it comes up.
            node = heapq.heappop(queue)[1]
            grads = totals[node] if node in wanted else totals.pop(node)
            if node.hooks:
                node.run_hooks(grads)
            if isinstance(node, Leaf):
                node.receive(grads[0])
                continue
            for source, contribution in zip(node.inputs, node.backward(grads, retain), strict=True):
                if source is not None and contribution is not None:
                    add(source, contribution)
        for node in (wanted & totals.keys()) - (useful or set()):
            node.run_hooks(totals[node])
        for node, index in targets or ():
            node.require_whole(index, totals.get(node, {}))
    finally:
        grad_enabled.reset(token)
    return totals


def _leading_to(wanted: set[Node], roots: Sequence[Node]) -> set[Node]:
    """The nodes whose backward has to run for a gradient to reach `wanted`."""
    oldest = min((node.serial for node in wanted), default=0)
    seen, pending = set(roots), list(roots)
    while pending:
        for origin in pending.pop().inputs:
            if origin is not None and origin[0].inputs and origin[0].serial > oldest and origin[0] not in seen:
                seen.add(origin[0])
                pending.append(origin[0])
    useful: set[Node] = set()
    for node in sorted(seen, key=lambda each: each.serial):
        if any(origin is not None and (origin[0] in wanted or origin[0] in useful) for origin in node.inputs):
            useful.add(node)
    return useful
