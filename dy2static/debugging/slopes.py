"""The gradients that `value_and_grad` gives, against finite differences. NumPy has no eager gradient."""

from __future__ import annotations

import functools
import operator
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dy2static.executor import places
from dy2static.ir.types import Array, float_info

from ..core.eager.values import EagerValue
from ..core.structures import Invocation, entries
from ..jit import names
from ..jit.differentiation import Differentiated
from ..jit.modules import is_torch_tensor
from ..tensor.box import Tensor
from .dry_run import DryRun
from .observer import Eager, Observer
from .snapshot import is_array

_ROUNDINGS = 8  # By which each value of the function may be off.


class Slopes(NamedTuple):
    """Along one random direction: what the function's values say, and what the gradient does."""

    measured: float
    claimed: float
    is_close: bool


Leaf: TypeAlias = Tensor | Array | float
Path: TypeAlias = tuple[Any, ...]  # Keys that lead from the tuple of arguments to one leaf.


def of_call(dry_run: DryRun, made: Differentiated, fraction_bits: int) -> Iterator[tuple[str, Slopes | None]]:
    """For each leaf of the arguments that have a gradient, by name."""
    _, args, kwargs = dry_run.call

    def value_at(path: Path, other: Leaf) -> float:
        with dry_run.from_the_start(Eager()), np.errstate(all="ignore"):
            result = made.function(*_replaced(args, path, other), **kwargs)
            result = result[0] if made.has_aux else result
            return float(result.detach() if is_torch_tensor(result) else result)

    with dry_run.from_the_start(Observer()):
        gradients = dry_run.call.run()[1]
    value, argument_names = value_at((), args), names.argument_names(Invocation(made.function, args, {}))
    pairs = [(made.argnums, gradients)] if isinstance(made.argnums, int) else zip(made.argnums, gradients, strict=True)
    for position, tree in pairs:
        for path, gradient in _leaves((position % len(args),), tree):
            dry_run.restore()
            name = argument_names[path[0]] + "".join(f"[{key!r}]" for key in path[1:])
            point = functools.reduce(operator.getitem, path, args)
            yield name, _slopes(name, point, gradient, functools.partial(value_at, path), value, fraction_bits)


def _leaves(path: Path, tree: Any) -> Iterator[tuple[Path, Leaf]]:
    if isinstance(tree, (list, tuple, dict)):
        for key, item in entries(tree):
            yield from _leaves((*path, key), item)
    else:
        yield path, tree


def _replaced(tree: Any, path: Path, leaf: Leaf) -> Any:
    if not path:
        return leaf
    items = dict(tree) if isinstance(tree, dict) else list(tree)
    items[path[0]] = _replaced(tree[path[0]], path[1:], leaf)
    return tuple.__new__(type(tree), items) if isinstance(tree, tuple) else items


def _slopes(
    name: str, point: Leaf, gradient: Leaf, function: Callable[[Leaf], float], value: float, fraction_bits: int
) -> Slopes | None:
    """`value` is `function(point)`. None if the function jumps nearby, or is not finite there.

    A slope between the two one-sided ones is accepted, which allows for curvature and for a kink.
    """
    start = _on_host(point)
    epsilon = 2.0 ** -min(fraction_bits, float_info(start.dtype).nmant)
    random = np.random.default_rng(zlib.crc32(ascii(name).encode()))
    direction = random.uniform(0.5, 1.5, start.shape) * random.choice([-1, 1], start.shape)
    step = epsilon ** (1 / 3) * direction * np.where(start == 0, 1, np.abs(start))  # No element changes its sign.
    before, after = (np.asarray(start + sign * step, start.dtype) for sign in (-1, 1))
    rises = value - function(_like(point, before.copy())), function(_like(point, after.copy())) - value
    if not np.isfinite(rises).all():
        return None
    parts = _on_host(gradient).astype(np.float64) * (after.astype(np.float64) - before) / 2
    claimed = float(parts.sum())
    slack = _ROUNDINGS * epsilon * abs(value) + epsilon ** (1 / 3) * float(np.linalg.norm(parts))
    length = float(np.linalg.norm(step)) or 1.0
    measured, is_close = sum(rises) / 2, min(rises) - slack <= claimed <= max(rises) + slack
    if not is_close and abs(measured) > abs(claimed):
        low, high = (function(_like(point, np.asarray(start + part * step, start.dtype))) for part in (-0.25, 0.25))
        if abs(high - low) > abs(measured):  # Over a quarter of the step, a slope would have given half of this.
            return None
    return Slopes(measured / length, claimed / length, is_close)


def _on_host(value: Leaf) -> Array:
    if isinstance(value, Tensor):
        return value.numpy()
    if is_torch_tensor(value):
        from . import pytorch

        return pytorch.recorded(value).array
    return np.asarray(places.to_host(value) if is_array(value) else value)


def _like(original: Leaf, elements: Array) -> Leaf:
    if isinstance(original, Tensor):
        return Tensor._of(EagerValue(places.moved(elements, original.place)))
    if is_torch_tensor(original):
        from . import pytorch

        return pytorch.like(original, elements)
    return places.moved(elements, places.place_of(original)) if is_array(original) else type(original)(elements)
