"""A call's arguments as operands of the program, from which the running program makes the real ones again."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dy2static.ir import dims
from dy2static.ir.dispatch import Value
from dy2static.ir.types import Array

from ...core.number import Number
from ...core.stand_ins import Opaque
from ...core.structures import map_items
from ...runtime.control import lists
from ...runtime.evaluation import usable
from ...runtime.objects.kinds import is_constant
from ...runtime.trace import current
from ..box import NDArray, Scalar
from ..operands import array_of, known_value, unsupported
from ..state import arrays

Filler = Callable[[tuple[int, ...]], Array]


def _dominant(shape: tuple[int, ...]) -> Array:
    """A positive definite matrix, or an ascending vector."""
    if len(shape) < 2:
        return 1.0 + np.arange(shape[0]) if shape else np.ones(())
    rows, columns = np.ogrid[: shape[-2], : shape[-1]]
    return np.broadcast_to(0.25 ** np.minimum(abs(rows - columns), 9) * (abs(rows - columns) < 9), shape)


def _graded(order: int) -> Filler:
    """As a band, each row outweighs those on one side of it."""
    return lambda shape: (
        _dominant(shape) if len(shape) < 2 else np.ones(shape) * 10.0 ** np.c_[: shape[-2]].clip(0, 30)[::order]
    )


_FILLERS: Sequence[Filler] = (_dominant, np.ones, _graded(1), _graded(-1), lambda shape: np.full(shape, 30.0))
# One for the first argument, and one for the others.
_TRIALS = sorted(itertools.product(_FILLERS, repeat=2), key=lambda pair: pair[0] is not pair[1])


class Packed:
    """One argument that is not a constant."""

    operands: Sequence[Value] = ()
    shape: dims.Shape = ()  # What the sizes of a result may depend on.
    source: object = None

    def real(self, given: Sequence[Array]) -> Any:
        raise NotImplementedError

    def example(self, size: int, filler: Filler) -> Any:
        """One of the same type, with `size` for whatever is unknown."""
        raise NotImplementedError

    def boxes_in(self, example: Any) -> list[tuple[NDArray, Array]]:
        """Its arrays, each with the example's."""
        return [(self.source, example)] if type(self.source) is NDArray else []


class _Array(Packed):
    def __init__(self, box: NDArray) -> None:
        self.source, self.operands, self.dtype, self.is_scalar = box, [box._read()], box.dtype, isinstance(box, Scalar)
        self.known = arrays().known(self.operands[0])
        # A mask or a count decides sizes by its elements.
        decides = self.known is None and (box.dtype.kind == "b" or (box.dtype.kind in "iu" and not box.ndim))
        self.shape = (*box._dims, *[dims.ANY] * decides)

    def real(self, given: Sequence[Array]) -> Any:
        array = given[0].astype(self.dtype, copy=False)
        return array[()] if self.is_scalar else array

    def example(self, size: int, filler: Filler) -> Any:
        shape = tuple(dim if isinstance(dim, int) else size for dim in self.operands[0].shape)
        if self.known is not None:
            return self.real([self.known.copy()])
        is_position = self.dtype.kind in "iu" and filler is not np.ones
        return self.real([np.array(np.zeros(shape) if is_position else filler(shape), self.dtype)])


class _Number(Packed):
    def __init__(self, number: Number) -> None:
        self.source, self.operands = number, [number.value]
        self.shape = (dims.ANY,) if number.kind is int else ()

    def real(self, given: Sequence[Array]) -> Any:
        return given[0].item()

    def example(self, size: int, filler: Filler) -> Any:
        number: Any = self.source
        return size if number.is_dimension else number.kind(filler is np.ones or number.kind is not int)


PACKERS: list[Callable[[Any], Packed | None]] = []  # For the library's own objects.


class Arguments:
    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> None:
        self.leaves: list[Packed] = []
        self._tree = self._packed((tuple(args), dict(kwargs or {})))
        self.operands = [value for leaf in self.leaves for value in leaf.operands]
        self.is_sized = all(dims.is_static(leaf.shape) for leaf in self.leaves)
        self.is_tracked = any(value.requires_grad for value in self.operands)

    @property
    def is_constant(self) -> bool:
        return all(arrays().known(each, at_any_cost=True) is not None for each in self.operands)

    def _packed(self, given: Any) -> Any:
        if isinstance(usable(given), (list, dict)):
            current().inspect(given)
        if isinstance(given, (list, tuple, dict)) and not lists.has_segment(given):
            return map_items(self._packed, given)
        if isinstance(given, slice):
            return slice(*self._packed((given.start, given.stop, given.step)))
        if isinstance(given, Number) and (given.kind is bool or arrays().known(given.value) is not None):
            return known_value(given)  # A flag decides what is returned.
        if is_constant(given) or isinstance(given, type):
            return given
        if type(given) is np.ndarray:
            return given.copy()
        self.leaves.append(leaf := _leaf(given))
        return leaf

    def _filled(self, change: Callable[[Packed], Any], tree: Any) -> Any:
        if isinstance(tree, (list, tuple, dict)):
            return map_items(lambda item: self._filled(change, item), tree)
        if isinstance(tree, slice):
            return slice(*self._filled(change, (tree.start, tree.stop, tree.step)))
        return change(tree) if isinstance(tree, Packed) else tree.copy() if type(tree) is np.ndarray else tree

    def call(self, function: Callable[..., Any], given: Sequence[Array]) -> Any:
        remaining: Iterator[Array] = iter(given)
        args, kwargs = self._filled(lambda leaf: leaf.real([next(remaining) for _ in leaf.operands]), self._tree)
        return function(*args, **kwargs)

    def probe(self, function: Callable[..., Any]) -> tuple[Any, list[tuple[Packed, Any]]]:
        """What the function gives for some example that it takes; and each leaf with its part of that example."""
        static = dict.fromkeys(dim for leaf in self.leaves for dim in leaf.shape if isinstance(dim, int))
        errors: list[Exception] = []
        for fillers, size in itertools.product(_TRIALS, [0] if self.is_sized else [8, *static]):
            with quiet():
                try:
                    examples = {leaf: leaf.example(size, fillers[i > 0]) for i, leaf in enumerate(self.leaves)}
                    args, kwargs = self._filled(examples.__getitem__, self._tree)
                    return function(*args, **kwargs), list(examples.items())
                except Exception as error:
                    errors.append(error)
        raise NoExample from errors[0]


class NoExample(Exception):
    """The library has raised for every example. Its first error is the cause."""


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def _leaf(given: Any) -> Packed:
    if isinstance(given, Packed):
        return given
    if isinstance(given, Number):
        return _Number(given)
    if (found := next(filter(None, (pack(given) for pack in PACKERS)), None)) is not None:
        return found
    if issubclass(type(given), (NDArray, list, tuple, Opaque)):
        return _Array(array_of(given))
    raise unsupported(f"Giving this function a `{type(given).__name__}`")
