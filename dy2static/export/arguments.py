"""Matching a call's arguments with those that a model was saved for."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2static.ir import ops
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.types import Array

from ..core.box import Box
from ..core.number import Number
from ..core.stand_ins import Opaque
from ..core.tracer import is_tracing
from ..ndarray.inputs import obstacle
from ..runtime.control import lists
from ..runtime.evaluation import usable
from ..runtime.objects.kinds import same_constant
from ..runtime.objects.values import MISSING
from ..runtime.python import accesses
from ..runtime.trace import current
from ..static.input_spec import InputSpec
from ..tensor.box import Tensor
from ..tensor.creation import to_tensor
from . import nesting
from .model import Argument
from .nesting import Nesting


class Bound(NamedTuple):
    given: object
    tensor: Tensor  # A copy, if what was given is NumPy's.


def bind(
    arguments: Sequence[Argument], specs: Sequence[InputSpec], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Bound]:
    """One for each of `specs`. An argument that holds no tensor may be left out. Errors name the argument."""
    names = [argument.name for argument in arguments]
    if len(args) > len(names):
        raise user_error(TypeError, f"the model takes {len(names)} arguments, {names}, but got {len(args)}")
    given = dict(zip(names, args, strict=False))
    for name, value in kwargs.items():
        if name in given or name not in names:
            problem = "is given twice" if name in given else f"is not one of the model's, which are {names}"
            raise user_error(TypeError, f"argument `{name}` {problem}")
        given[name] = value
    found: dict[int, Bound] = {}
    for name, tree in arguments:
        if name in given:
            _match(tree, given[name], name, specs, found)
        elif any(node[0] == "tensor" for node in nesting.walk(tree)):
            raise user_error(TypeError, f"argument `{name}` is missing")
    return [found[position] for position in range(len(specs))]


def _match(tree: Nesting, value: Any, label: str, specs: Sequence[InputSpec], found: dict[int, Bound]) -> None:
    kind = tree[0]
    if kind == "tensor":
        found[tree[1]] = Bound(value, _tensor(value, label, specs[tree[1]]))
        return
    if is_tracing():
        _open(value)
    if kind == "constant":
        if not same_constant(value, tree[1]):
            raise user_error(ValueError, f"argument `{label}` was fixed at {tree[1]!r} when the model was saved")
        return
    if kind in ("tuple", "list", "record"):
        if not isinstance(value, (tuple, list)) or len(value) != len(tree[-1]):
            raise user_error(TypeError, f"argument `{label}` must be a tuple or list of {len(tree[-1])} items")
        parts = [(f"{label}[{i}]", item) for i, item in enumerate(value)]
    elif kind == "dict":
        if not isinstance(value, dict) or value.keys() != set(tree[1]):
            raise user_error(TypeError, f"argument `{label}` must be a dict with the keys {list(tree[1])}")
        parts = [(f"{label}[{key!r}]", value[key]) for key in tree[1]]
    else:
        if any(getattr(value, field, MISSING) is MISSING for field in tree[2]):
            raise user_error(TypeError, f"argument `{label}` must have the attributes {list(tree[2])}")
        attribute: Any = accesses.get_attribute if is_tracing() else getattr
        parts = [(f"{label}.{field}", attribute(value, field)) for field in tree[2]]
    for child, (name, item) in zip(tree[-1], parts, strict=True):
        _match(child, item, name, specs, found)


def written_arrays(inputs: Sequence[Bound], names: Sequence[str], written: Collection[int]) -> dict[int, Array]:
    """The NumPy arrays among the inputs at the positions `written`. The caller has to copy their tensors back."""
    arrays = {i: each.given for i, each in enumerate(inputs) if isinstance(each.given, np.ndarray)}
    for position in arrays.keys() & written:
        if is_tracing():
            raise ConversionError(
                f"A loaded model writes to `{names[position]}`, which is a NumPy array.",
                why="To converted code on tensors, an array is a constant.",
                fix="Pass a tensor.",
            )
        if problem := obstacle([arrays[position]], [array for i, array in arrays.items() if i != position]):
            raise user_error(ValueError, f"the model writes to `{names[position]}`, which {problem}")
    return {i: array for i, array in arrays.items() if i in written}


def _open(value: Any) -> None:
    if isinstance(usable(value), Opaque):
        raise value.refusal()
    if isinstance(value, Number):
        value._refuse()
    if lists.has_segment(value):
        raise lists.as_segment(value).refusal()
    current().inspect(value)


def _tensor(value: Any, label: str, spec: InputSpec) -> Tensor:
    if isinstance(value, Opaque):
        raise value.refusal()
    if not isinstance(value, (Box, np.ndarray, np.generic)):
        raise user_error(TypeError, f"argument `{label}` must be a tensor, but got {type(value).__name__}")
    given = value._read() if isinstance(value, Box) else value
    shape, wanted = given.shape, spec.shape
    if given.dtype == spec.dtype and len(shape) == len(wanted):
        wrong = [axis for axis, size in enumerate(wanted) if size >= 0 and size != shape[axis]]
        if not any(isinstance(shape[axis], int) for axis in wrong):
            tensor: Any = value if isinstance(value, Box) else to_tensor(np.asarray(value))
            for axis in wrong:  # Inside a converted function, a size may not be known yet.
                size, message = tensor._read().size(axis), f"argument `{label}` has size {{}} on axis {axis}, not {{}}"
                ops.require(ops.same_size(size, wanted[axis]), ValueError, message, size, wanted[axis])
            return tensor  # type: ignore[no-any-return]
    expected = f"{spec.dtype}[{', '.join('?' if size < 0 else str(size) for size in wanted)}]"
    raise user_error(ValueError, f"argument `{label}` is {given.dtype}{list(shape)}, but the model takes {expected}")
