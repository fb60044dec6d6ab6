"""Export to ONNX. Needs the `onnx` package, which is imported on first use."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dy2static.ir.errors import user_error

from ..export.targets import in_mode
from ..export.tracing import trace_model
from ..files import PathLike, with_suffix
from ..jit.specs import Spec

__all__ = ["export"]


def export(
    layer: Any,
    path: PathLike,
    input_spec: Sequence[Spec] | None = None,
    opset_version: int = 20,
    *,
    training: bool = False,
) -> None:
    """Write a `Layer` or a function to `path` + ".onnx", with its branches, loops and unknown dimensions.

    `input_spec` has an `InputSpec`, an example tensor or a constant for each argument. `opset_version`
    is 13 or later. What ONNX cannot express raises `ConversionError`, and leaves an older file whole.
    A layer is exported in eval mode, unless `training` is set, and keeps its own mode.
    """
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError("ONNX export needs the onnx package: pip install 'dy2static[onnx]'", name="onnx")
    from .model import model_graph
    from .writing import OPSETS, write

    target = Path(with_suffix(path, ".onnx"))
    if type(opset_version) is not int or opset_version not in OPSETS:
        raise user_error(ValueError, f"opset_version must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset_version!r}")
    with in_mode(layer, training):
        graph = model_graph(trace_model(layer, input_spec), opset_version)
    write(graph, target)
