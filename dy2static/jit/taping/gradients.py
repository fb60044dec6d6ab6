"""One call of a function that has been cut, and the walk back from its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.executor.places import to_host
from dy2static.ir import ops
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import Array

from ...core.box import eager_value
from ...core.eager import cuts
from ...core.eager.placement import overlaps_itself
from ...core.eager.tape import Leaf, Node, Origin
from ...core.eager.values import EagerValue, Unplaced
from ...core.structures import Invocation, map_items
from ...runtime.objects.kinds import distinguished, same_array
from ...tensor.box import Tensor
from .shadow import Barrier, Shadow, active
from .steps import TapedFallback


def _mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    return (
        map_items(lambda item: _mapped(change, item), tree) if isinstance(tree, (list, dict, tuple)) else change(tree)
    )


def _with_its_strides(array: Array) -> Array:
    """A copy. Its strides decide where `reshape` gives a view."""
    if array.flags.forc or overlaps_itself(array):
        return array.copy("K")
    begin, end = np.lib.array_utils.byte_bounds(array)
    offset = array.__array_interface__["data"][0] - begin
    copy = np.ndarray(array.shape, array.dtype, np.empty(end - begin, np.uint8), offset, array.strides)
    copy[...] = array
    return copy


class _Source:
    """One argument. The function is given a copy, so that no other name for the argument shares its gradient."""

    def __init__(self, shadow: Shadow, given: Any) -> None:
        self.given = given
        self.origin: Origin = (Leaf(lambda _: None), 0)
        self.copy: Any
        if isinstance(given, Tensor):
            self.copy = Tensor._of(EagerValue(eager_value(given).array, self.origin))
            with setting(grad_enabled, True):
                self.copy = self.copy.clone()  # A leaf could not be written to.
            self.start = eager_value(self.copy)
            return
        self.copy = _with_its_strides(given) if isinstance(given, np.ndarray) else given * 1
        shadow.assign(self.copy, self.origin)
        if isinstance(given, np.ndarray):
            self.before, self.copy.flags.writeable = given.copy(), given.flags.writeable

    def write_back(self) -> None:
        if isinstance(self.given, np.ndarray) and not same_array(self.copy, self.before):
            bits = f"V{self.copy.itemsize}"
            np.copyto(self.given, self.copy, where=self.copy.view(bits) != self.before.view(bits))
        elif isinstance(self.given, Tensor) and eager_value(self.copy) is not self.start:
            with setting(grad_enabled, False):
                self.given._write(ops.detach(self.copy._read()))

    def gradient(self, grad: Any) -> Any:
        given = self.given
        if isinstance(given, Tensor):
            return Tensor._of(ops.zeros_like(ops.detach(given._read())) if grad is None else EagerValue(grad.array))
        array = np.zeros(np.shape(given)) if grad is None else to_host(grad.array)
        return np.array(array, given.dtype) if isinstance(given, np.ndarray) else type(given)(array)


def _seed(shadow: Shadow, result: Any) -> tuple[Origin, Value] | None:
    if not isinstance(result, (Tensor, float, np.generic, np.ndarray)):
        raise ConversionError(f"To have a gradient, the function must return a float, not `{type(result).__name__}`.")
    value = eager_value(result) if isinstance(result, Tensor) else np.asarray(result)
    if any(size != 1 for size in value.shape) or value.dtype.kind != "f":
        found = f"{value.dtype}{list(value.shape)}"
        raise ConversionError(f"To have a gradient, the function must return one float, not {found}.", fix="Sum it.")
    origin = shadow.origin_of(result)
    return origin and (origin, Unplaced(np.ones(value.shape, value.dtype)))


def _leaves_beyond(origins: Sequence[Origin], sources: Sequence[_Source]) -> list[Origin]:
    """The tensors besides the arguments that want gradients, and that the function has used."""
    seen, pending = {source.origin[0] for source in sources}, [origin[0] for origin in origins]
    leaves: list[Origin] = []
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            leaves += [(node, 0)] if isinstance(node, Leaf) else []
            pending += [each[0] for each in node.inputs if each]
    return leaves


def value_and_gradients(
    fallback: TapedFallback, invocation: Invocation, positions: Sequence[int], has_aux: bool
) -> tuple[Any, list[Any]]:
    function, args, kwargs = invocation
    shadow, given, sources = Shadow(), list(args), list[_Source]()

    def source_of(leaf: Any) -> _Source:
        sources.append(_Source(shadow, leaf))
        return sources[-1]

    trees = {index: _mapped(source_of, args[index]) for index in {each % len(args) for each in positions}}
    for index, tree in trees.items():
        given[index] = _mapped(lambda source: source.copy, tree)
    try:
        with setting(active, shadow), setting(distinguished, shadow.tracks), setting(grad_enabled, True):
            returned = fallback.call_taped(function, given, kwargs)
    finally:
        for source in sources:
            source.write_back()
    if has_aux and not (isinstance(returned, (tuple, list)) and len(returned) == 2):
        raise ConversionError("With `has_aux`, the function must return a pair.")
    seed = _seed(shadow, returned[0] if has_aux else returned)
    outer = [eager_value(each.given).origin for each in sources if isinstance(each.given, Tensor)]
    outer += _leaves_beyond([*(seed[:1] if seed else ()), *shadow.written()], sources)
    grads = shadow.gradients(seed, [source.origin for source in sources])
    found = {source: source.gradient(grad) for source, grad in zip(sources, grads, strict=True)}
    gradients = [_mapped(found.__getitem__, trees[each % len(args)]) for each in positions]
    return _off_our_tape((returned, gradients), [each for each in outer if each])  # type: ignore[no-any-return]


def _off_our_tape(results: Any, outer: Sequence[Origin]) -> Any:
    """Tensors cannot be differentiated again. If something around the call might try, that is an error and not zero."""
    error = cuts.refusal("`value_and_grad` of a function that has been cut", "Make the function convert whole.")
    barrier: Node | None = Barrier(outer, error) if outer and grad_enabled.get() else None

    def detached(each: Any) -> Any:
        if not isinstance(each, Tensor) or each.dtype.kind not in "fc":
            return each
        return Tensor._of(EagerValue(eager_value(each).array, (barrier, id(each)) if barrier else None))

    return (
        _mapped(detached, results) if outer or any(isinstance(each, Tensor) for each in _leaves(results)) else results
    )


def _leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, tree)
    return found
