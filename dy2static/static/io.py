"""A saved model as a program."""

from __future__ import annotations

from typing import Any

from ..autograd import no_grad
from ..core.tracer import at_once
from ..files import PathLike
from ..tensor.box import Tensor
from ..utils import flatten
from .executor import Executor
from .program import Program, data, program_guard

__all__ = ["load_inference_model"]


def load_inference_model(path_prefix: PathLike, executor: Executor) -> list[Any]:
    """What `jit.save` wrote, in eval mode, as a program, the names of its inputs, and its outputs, flattened."""
    from ..export.saving import load

    with at_once():
        layer = load(path_prefix)
        layer.to(executor.place)
    with program_guard(program := Program()), no_grad():
        feeds: dict[str, Tensor] = {name: data(name, spec.shape, spec.dtype) for name, spec in layer._inputs().items()}
        return [program, list(feeds), [each for each in flatten(layer._call_by_name(feeds)) if each is not None]]
