"""One call of a function that has been cut, and the walk back from its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from dy2static.executor.places import to_host
from dy2static.ir import ops
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.types import Array, dtype_kind

from ...autograd.value_types import elements_of
from ...core.box import clock, eager_value
from ...core.eager import cuts
from ...core.eager.placement import overlaps_itself
from ...core.eager.tape import Leaf, Node, Origin
from ...core.eager.values import EagerValue, Unplaced
from ...core.structures import Invocation
from ...runtime.objects.kinds import distinguished, same_array
from ...runtime.objects.reach import Reach
from ...tensor.box import Tensor
from ...tensor.creation import to_tensor
from .. import trees
from ..argument_copies import ArgumentCopies
from ..modules import is_torch_tensor
from .shadow import Shadow, active
from .steps import TapedFallback

T = TypeVar("T")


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

    def view_like(self, view: Any) -> Any:
        """Of the argument, if that is a view of its copy."""
        given, copy = self.given, self.copy
        if isinstance(view, Tensor) and view._root is copy:
            parent = given if view._parent is copy else self.view_like(view._parent)
            return parent._view(view._step)
        is_array = isinstance(view, np.ndarray) and isinstance(given, np.ndarray) and given.strides == copy.strides
        if not (is_array and np.may_share_memory(view, copy)):
            return None
        address = view.ctypes.data - copy.ctypes.data + given.ctypes.data
        interface = view.__array_interface__ | {"data": (address, not view.flags.writeable)}
        return np.asarray(SimpleNamespace(owner=given, __array_interface__=interface))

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
    if any(size != 1 for size in value.shape) or dtype_kind(value.dtype) != "f":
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


def _refuse_pytorchs(tree: object) -> None:
    if any(is_torch_tensor(each) and (each.is_floating_point() or each.is_complex()) for each in trees.leaves(tree)):
        raise ConversionError(
            "The derivative of PyTorch's tensors is taken only inside a function that converts whole.",
            fix="Call it inside such a function, or use `torch.autograd` around the converted one.",
        )


class TapedCall:
    """The function has run, with the arguments at `positions` on the tape."""

    def __init__(self, fallback: TapedFallback, invocation: Invocation, positions: Sequence[int]) -> None:
        function, args, kwargs = invocation
        _refuse_pytorchs(args)
        self._start = next(clock)
        self.shadow, self.sources, given = Shadow(), list[_Source](), list(args)

        def source_of(leaf: object) -> _Source:
            if not trees.is_inexact(leaf):
                kind = getattr(leaf, "dtype", type(leaf).__name__)
                raise ConversionError(f"There is no gradient for an argument of the type `{kind}`.")
            self.sources.append(_Source(self.shadow, leaf))
            return self.sources[-1]

        def of_field(leaf: object) -> object:
            return source_of(leaf) if trees.is_inexact(leaf) else SimpleNamespace(copy=leaf)

        chosen = {
            index: trees.mapped(source_of, args[index], of_field) for index in {at % len(args) for at in positions}
        }
        self.arguments = [chosen[position % len(args)] for position in positions]
        for index, tree in chosen.items():
            given[index] = trees.mapped(lambda source: source.copy, tree)
        copies = self._copies = ArgumentCopies([args[index] for index in chosen], [given[index] for index in chosen])
        self._outer = [eager_value(each.given).origin for each in self.sources if isinstance(each.given, Tensor)]
        try:
            with setting(active, self.shadow), setting(distinguished, self.shadow.tracks), setting(grad_enabled, True):
                self.returned = fallback.call_taped(function, given, kwargs)
            _refuse_pytorchs(self.returned)
            copies.refuse_other_names(function, [*given, *kwargs.values()])
            self._refuse_missed_writes(function, [*given, *kwargs.values()])
        finally:
            for source in self.sources:
                source.write_back()
            copies.write_back(lambda leaf: self.off_the_tape(self._on_arguments(leaf)))

    def _refuse_missed_writes(self, function: object, given: Sequence[object]) -> None:
        """A write to an argument's copy has not reached its other names, nor one to those the copy."""
        arrays = [each for each in self.sources if isinstance(each.given, np.ndarray)]
        written = [each for each in arrays if not same_array(each.copy, each.before)]
        others = [each for each in Reach(function, given).objects() if isinstance(each, np.ndarray)] if written else []
        is_missed = any(not same_array(each.given, each.before) for each in arrays) or any(
            np.shares_memory(source.given, other)
            for source in written
            for other in (*others, *(each.given for each in arrays if each is not source))
        )
        if is_missed:
            raise ConversionError(
                "An argument that is being differentiated is written to, and the function has another name for it.",
                why="Only the argument itself has the gradient, so the two are kept apart.",
                fix="Pass a copy.",
            )

    def _on_arguments(self, leaf: Any) -> Any:
        return next((found for each in self.sources if (found := each.view_like(leaf)) is not None), leaf)

    def result(self) -> Any:
        """What the function has returned, for its caller."""
        return self.off_the_tape(self._copies.restored(self.returned, self._on_arguments))

    def note_results(self, origins: Sequence[Origin]) -> None:
        self._outer += _leaves_beyond([*origins, *self.shadow.written()], self.sources)

    def gradients(self, seeds: Sequence[tuple[Origin, Value]], retain: bool) -> list[Any]:
        """One for each source."""
        grads = self.shadow.gradients(seeds, [source.origin for source in self.sources], retain)
        return [*map(_Source.gradient, self.sources, grads)]

    def for_arguments(self, leaves: Sequence[object]) -> list[Any]:
        found = dict(zip(map(id, self.sources), leaves, strict=True))
        return self.off_the_tape([trees.mapped(lambda leaf: found.get(id(leaf)), tree) for tree in self.arguments])

    def off_the_tape(self, results: T) -> T:
        return _off_our_tape(results, [each for each in self._outer if each], self._start)

    def _outputs(self) -> list[tuple[Origin | None, Array] | None]:
        """For each leaf of the result that is a float, its place on the tape and an array of its type."""

        def output(leaf: Any) -> tuple[Origin | None, Array]:
            like = eager_value(leaf) if isinstance(leaf, Tensor) else np.asarray(leaf)
            return self.shadow.origin_of(leaf), np.broadcast_to(like.dtype.type(0), like.shape)

        outputs = [output(leaf) if trees.is_inexact(leaf) else None for leaf in trees.leaves(self.returned)]
        self.note_results([each[0] for each in outputs if each and each[0]])
        return outputs

    def pulling_back(self) -> Callable[[object], list[Any]]:
        form, outputs = trees.mapped(lambda _: 0, self.returned), self._outputs()

        def pull_back(cotangent: object) -> list[Any]:
            pairs = zip(outputs, trees.aligned(form, cotangent, "the cotangent"), strict=True)
            seeds = [(each[0], _cotangent(given, each[1])) for each, given in pairs if each and given is not None]
            return self.for_arguments(self.gradients([(origin, x) for origin, x in seeds if origin], retain=True))

        return pull_back

    def jacobian(self, chosen: Callable[[Sequence[object]], object]) -> Any:
        """By one walk back for each element of the result."""

        def block(rows: Sequence[object], like: Array, source: _Source) -> object:
            own = elements_of(source.given)
            if "c" in (like.dtype.kind, own.dtype.kind):
                raise ConversionError("There is no Jacobian of complex numbers.")
            found = np.array([*map(elements_of, rows)], np.promote_types(like.dtype, own.dtype)).reshape(
                like.shape + own.shape
            )
            return to_tensor(found) if isinstance(source.given, Tensor) else found[()]

        def blocks(origin: Origin | None, like: Array) -> object:
            units = (np.eye(1, like.size, i, like.dtype).reshape(like.shape) for i in range(like.size))
            rows = [self.gradients([(origin, Unplaced(unit))] if origin else [], retain=True) for unit in units]
            return chosen(
                self.for_arguments([block([row[i] for row in rows], like, x) for i, x in enumerate(self.sources)])
            )

        return trees.with_leaves(self.returned, [each and blocks(*each) for each in self._outputs()])


def _cotangent(given: object, like: Array) -> Value:
    found = elements_of(given)
    if found.shape != like.shape or not np.can_cast(found.dtype, like.dtype, "same_kind"):
        expected, actual = (f"{each.dtype}{list(each.shape)}" for each in (like, found))
        raise user_error(ValueError, f"a cotangent must be like its value, which is {expected}, not {actual}")
    return Unplaced(np.array(found, like.dtype, order="C"))


def value_and_gradients(
    fallback: TapedFallback, invocation: Invocation, positions: Sequence[int], has_aux: bool
) -> tuple[Any, list[Any]]:
    returned = (taped := TapedCall(fallback, invocation, positions)).returned
    if has_aux and not (isinstance(returned, (tuple, list)) and len(returned) == 2):
        raise ConversionError("With `has_aux`, the function must return a pair.")
    seeds = [seed] if (seed := _seed(taped.shadow, returned[0] if has_aux else returned)) else []
    taped.note_results([origin for origin, _ in seeds])
    gradients = taped.for_arguments(taped.gradients(seeds, retain=False))
    return taped.result(), gradients


def _off_our_tape(results: T, outer: Sequence[Origin], start: int) -> T:
    """Tensors cannot be differentiated again. If something around the call might try, that is an error and not zero."""
    error = cuts.refusal(
        "a derivative that was taken on the tape, as of a function that has been cut",
        "Make the function convert whole, and call `vjp` inside it.",
    )
    barrier: Node | None = cuts.Barrier(outer, error) if outer and grad_enabled.get() else None

    def detached(each: Any) -> Any:
        if not isinstance(each, Tensor) or dtype_kind(each.dtype) not in "fc" or each._storage()._born < start:
            return each
        return Tensor._of(EagerValue(eager_value(each).array, (barrier, id(each)) if barrier else None))

    has_tensors = any(isinstance(each, Tensor) for each in trees.leaves(results))
    changed: T = trees.mapped(detached, results) if has_tensors else results
    return changed
