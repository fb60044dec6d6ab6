"""From an `input_spec` to the arguments that an export is traced with, and the names of its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.errors import user_error

from ..core.eager.values import EagerValue
from ..jit import specs
from ..jit.modules import TORCH, torch_example
from ..jit.specs import Spec
from ..ndarray.front import NumPyFront
from ..static.input_spec import InputSpec
from ..tensor import devices
from ..tensor.box import Tensor
from . import nesting
from .model import Argument, distinct
from .nesting import Nesting
from .targets import Target, named_tensors


class Examples:
    """Arguments to trace with. Their elements are never read, so they take no memory."""

    def __init__(self, target: Target, input_spec: Sequence[Spec], tracked: bool, front: str) -> None:
        self.tracked, self.front, self.as_arrays, self.owner = tracked, front, front == NumPyFront.name, target.owner
        self.place = next((each.place for each in named_tensors(target.function) if isinstance(each, Tensor)), None)
        self.specs: list[InputSpec] = []
        self.arguments = [
            Argument(name, nesting.describe(entry, self._leaf))
            for name, entry in zip(target.argument_names(input_spec), input_spec, strict=True)
        ]
        named = {argument.name for argument in self.arguments}
        self.arguments += [each for each in target.defaults(len(input_spec)) if each.name not in named]
        self.tensors = [self._tensor(spec) for spec in self.specs]
        self.open_sizes = {id(tensor): spec.shape for tensor, spec in zip(self.tensors, self.specs, strict=True)}
        remaining = iter(self.tensors)
        self.args = tuple(specs.map_leaves(entry, lambda _: next(remaining)) for entry in input_spec)
        self.containers: dict[int, str] = {}  # The path of each, by its identity.
        self._paths: dict[int, str] = {}  # That of each tensor, by its position.
        for (name, tree), value in zip(self.arguments, self.args, strict=False):
            self._note_paths(tree, value, name)
        given = [spec.name for spec in self.specs if spec.name]
        if len(set(given)) < len(given):
            raise user_error(ValueError, f"the names in input_spec must differ, but they are {given}")
        self.names: list[str] = []
        for position, spec in enumerate(self.specs):
            self.names.append(spec.name or distinct(self._paths[position], [*given, *self.names]))

    def _note_paths(self, tree: Nesting, value: Any, path: str) -> None:
        if tree[0] == "tensor":
            self._paths[tree[1]] = path
        elif tree[0] in nesting.CONTAINERS:
            self.containers[id(value)] = path
            for key, child in nesting.keyed(tree):
                item = getattr(value, key) if tree[0] in ("record", "object") else value[key]
                self._note_paths(child, item, f"{path}.{key}")

    def _leaf(self, entry: Spec, depth: int) -> Nesting:
        if not specs.is_leaf(entry):
            kinds = "InputSpecs, tensors, arrays, numbers, strings and None, in tuples, lists and dicts"
            raise user_error(TypeError, f"input_spec may hold {kinds}, but not a {type(entry).__name__}")
        self.specs.append(entry if isinstance(entry, InputSpec) else InputSpec(entry.shape, entry.dtype))
        return ("tensor", len(self.specs) - 1)

    def _tensor(self, spec: InputSpec) -> Any:
        if self.front == TORCH:
            return torch_example(spec, self.tracked, self.owner)
        if self.as_arrays:
            return np.zeros([abs(size) for size in spec.shape], spec.dtype)
        array = np.broadcast_to(np.zeros((), spec.dtype), [abs(size) for size in spec.shape])
        tensor = Tensor._of(devices.placed(EagerValue(array), self.place))
        tensor.stop_gradient = not self.tracked
        return Tensor._of(ops.identity(tensor._read()))  # Not a leaf, so the function may write to it.
