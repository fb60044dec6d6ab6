"""Running a saved model through Paddle's interface for deployment. In new code, call what `jit.load` gives."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from .autograd import no_grad
from .export.saving import load
from .files import PathLike
from .tensor.box import Tensor
from .tensor.creation import to_tensor
from .tensor.typing import NumPyArray
from .utils import flatten

__all__ = ["Config", "Predictor", "create_predictor", "get_trt_compile_version"]

_PADDLE_SUFFIXES = (".pdmodel", ".json", ".pdiparams")


def _prefix(path: PathLike) -> str:
    stem, suffix = os.path.splitext(os.fsdecode(path))
    return stem if suffix in _PADDLE_SUFFIXES else stem + suffix


class Config:
    """Names a model and its device. The path is what `jit.save` was given, and may end as Paddle's files do."""

    def __init__(self, model_file: PathLike, params_file: PathLike | None = None) -> None:
        self._path, self._device = _prefix(model_file), "cpu"
        if params_file is not None and _prefix(params_file) != self._path:
            raise ValueError("a saved model holds its own weights, so `params_file` cannot name others")

    def enable_use_gpu(self, memory_pool_init_size_mb: int = 0, device_id: int = 0) -> None:
        """Run on a GPU. Its pool of memory grows as it is needed."""
        self._device = f"gpu:{device_id}"

    def disable_gpu(self) -> None:
        """Run on the CPU, which is the default."""
        self._device = "cpu"


class Handle:
    """One input or output of a `Predictor`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._array: NumPyArray | None = None

    def copy_from_cpu(self, data: NumPyArray) -> None:
        self._array = np.array(data)

    def copy_to_cpu(self) -> NumPyArray:
        if self._array is None:
            raise RuntimeError(f"`{self._name}` has no value yet")
        return self._array.copy()


class Predictor:
    """A loaded model, whose tensors come and go in flat lists or through handles."""

    def __init__(self, config: Config) -> None:
        self._device, self._layer = config._device, load(config._path).to(config._device)
        self._inputs = {name: Handle(name) for name in self._layer._inputs()}
        self._outputs: dict[str, Handle] = {}

    def get_input_names(self) -> list[str]:
        """In the order in which `run` takes them."""
        return list(self._inputs)

    def get_input_handle(self, name: str) -> Handle:
        """Its `copy_from_cpu(array)` sets that input."""
        return self._inputs[name]

    def get_output_names(self) -> list[str]:
        """Those of the last `run`: how many there are may depend on the inputs."""
        if not self._outputs:
            raise RuntimeError("the outputs are known only after `run`")
        return list(self._outputs)

    def get_output_handle(self, name: str) -> Handle:
        """Its `copy_to_cpu()` gives that output of the latest `run`."""
        return self._outputs[name]

    def run(self, inputs: Sequence[Tensor] | None = None) -> list[Tensor]:
        """The outputs for these inputs, or else for those in the handles."""
        given: Sequence[Any] = [each.copy_to_cpu() for each in self._inputs.values()] if inputs is None else inputs
        if len(given) != len(self._inputs):
            raise ValueError(f"the model takes {list(self._inputs)}, but got {len(given)} inputs")
        named = {name: to_tensor(each, place=self._device) for name, each in zip(self._inputs, given, strict=True)}
        with no_grad():
            results = [to_tensor(each) for each in flatten(self._layer._call_by_name(named)) if each is not None]
        for number, result in enumerate(results):
            self._outputs.setdefault(f"fetch_name_{number}", Handle(f"output {number}")).copy_from_cpu(result.numpy())
        self._outputs = dict(list(self._outputs.items())[: len(results)])
        return results


def create_predictor(config: Config) -> Predictor:
    """Load the model that `config` names."""
    return Predictor(config)


def get_trt_compile_version() -> tuple[int, int, int]:
    """Zeros, as in any build of Paddle without TensorRT."""
    return 0, 0, 0
