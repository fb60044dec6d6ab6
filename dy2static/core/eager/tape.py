"""The record of the eager ops that a gradient may pass through, and the walk back along it."""

from __future__ import annotations

import heapq
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeAlias

from dy2static.backward import Patch
from dy2static.ir.dispatch import Value, grad_enabled
from dy2static.ir.errors import user_error

# Where a value came from: a node, and which of its results.
Origin: TypeAlias = tuple["Node", int]

_serials = itertools.count()
_serial = operator.attrgetter("serial")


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


def backpropagate(
    seeds: Sequence[tuple[Origin, Value]],
    targets: Collection[Origin] | None,
    retain: bool,
    create_graph: bool,
    stop_before: int = -1,
) -> dict[Node, dict[int, Value]]:
    """Return the gradients that reach the nodes of `targets`; with None, hand every leaf its own.

    Nodes older than the serial number `stop_before` are not run, nor are their hooks: an enclosing walk comes to them.
    """
    # This is a good part of a small compiled step's time, so it is written for speed.
    wanted = {origin[0] for origin in targets or ()}
    useful = None if targets is None else _leading_to(wanted, seeds)
    totals: dict[Node, dict[int, Value]] = {}
    queue: list[tuple[int, Node]] = []
    arrivals: Iterable[tuple[Origin | None, Any]] = seeds
    token = grad_enabled.set(create_graph)
    try:
        while True:
            for origin, grad in arrivals:
                if origin is None or grad is None:
                    continue
                node, index = origin
                found = totals.get(node)
                if found is None:
                    found = totals[node] = {}
                    if (useful is None or node in useful) and node.serial > stop_before:
                        heapq.heappush(queue, (-node.serial, node))
                if type(grad) is Patch:
                    found[index] = grad.added_to(found.get(index))
                else:
                    found[index] = found[index] + grad if index in found else grad
            if not queue:
                break
            # A node is younger than its inputs, so its gradients are complete when it comes up.
            node = heapq.heappop(queue)[1]
            grads = totals[node] if node in wanted else totals.pop(node)
            if node.hooks:
                node.run_hooks(grads)
            if isinstance(node, Leaf):
                node.receive(grads[0])
                arrivals = ()
            else:
                arrivals = zip(node.inputs, node.backward(grads, retain), strict=True)
        for node in wanted:
            if node.hooks and node in totals and node not in (useful or ()) and node.serial > stop_before:
                node.run_hooks(totals[node])
        for node, index in targets or ():
            if node.inputs and node.serial > stop_before:
                node.require_whole(index, totals.get(node, {}))
    finally:
        grad_enabled.reset(token)
    return totals


def gradients_at(
    seeds: Sequence[tuple[Origin, Value]], targets: Sequence[Origin | None], retain: bool, create_graph: bool
) -> list[Value | None]:
    """The gradient that reaches each target, if one does."""
    if len(seeds) != 1 or not _is_one_step(seeds[0][0][0], targets):
        totals = backpropagate(seeds, [origin for origin in targets if origin], retain, create_graph)
        return [totals[origin[0]].get(origin[1]) if origin and origin[0] in totals else None for origin in targets]
    (node, index), start = seeds[0]
    token = grad_enabled.set(create_graph)
    try:
        found: dict[Any, Any] = dict(zip(node.inputs, node.backward({index: start}, retain), strict=True))
        return [grad.added_to(None) if type(grad) is Patch else grad for grad in map(found.__getitem__, targets)]
    finally:
        grad_enabled.reset(token)


def _is_one_step(node: Node, targets: Sequence[Origin | None]) -> bool:
    """Whether there is nothing to walk, add up or call back, as from a converted loss to its parameters."""
    inputs = node.inputs
    for origin in inputs:
        if origin is None or origin[0].inputs or origin[0].hooks:
            return False
    distinct = set(inputs)
    return bool(targets) and not node.hooks and len(distinct) == len(inputs) and distinct.issuperset(targets)


def _leading_to(wanted: set[Node], seeds: Sequence[tuple[Origin, Value]]) -> set[Node]:
    """The nodes whose backward has to run for a gradient to reach `wanted`."""
    nodes = [seed[0][0] for seed in seeds]
    seen, useful, oldest = set(nodes), set(), None
    for node in nodes:
        for origin in node.inputs:
            if origin is not None and origin[0].inputs and origin[0] not in seen:
                oldest = min(map(_serial, wanted), default=0) if oldest is None else oldest
                if origin[0].serial > oldest:
                    seen.add(origin[0])
                    nodes.append(origin[0])
    nodes.sort(key=_serial)
    for node in nodes:
        for origin in node.inputs:
            if origin is not None and (origin[0] in wanted or origin[0] in useful):
                useful.add(node)
                break
    return useful
