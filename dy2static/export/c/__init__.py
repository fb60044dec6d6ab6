"""Export to C: a folder of source, weights and a Makefile, which needs no Python."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dy2static.executor import ExecutorError
from dy2static.executor.cpu.source import NativeSource
from dy2static.ir import ops
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.program import Operation

from ...files import replacing
from ...jit.specs import Spec
from ..flat import at_line, flattened
from ..targets import in_mode
from ..tracing import trace_model
from . import sources
from .weights import Weights

__all__ = ["export_c"]

_SHOWN, _SKIPPED = "\x01", "\x02"  # In a message, model_run.c prints a detail for the one, and drops one for the other.


def export_c(
    layer: Any, folder: str | os.PathLike[str], input_spec: Sequence[Spec] | None = None, *, training: bool = False
) -> None:
    """Write a `Layer` or a function to `folder` as C: `model.h`, the source, `model.weights` and a `Makefile`.

    `input_spec` has an `InputSpec`, an example tensor or a constant for each argument. An earlier export
    in the folder is replaced; no other file is. A layer is exported in eval mode, unless `training` is set,
    and keeps its own mode.
    """
    with in_mode(layer, training):
        root, model = Path(os.fsdecode(folder)), trace_model(layer, input_spec)
    program, outputs = flattened(model, "C")
    # The caller's inputs are only read, so a write to one is among the outputs instead.
    changes = zip((update.target - len(model.inputs) for update in model.updates), model.update_vars, strict=True)
    updates = {position: value for position, value in changes if position >= 0}
    lengths = [output.length for output in outputs if output.length is not None]
    program.body.yields = [*(output.value for output in outputs), *updates.values(), *lengths]
    try:
        source = NativeSource(program, has_python=False)
    except ExecutorError as error:
        raise ConversionError(f"This cannot be exported to C: {error}.", at=model.at) from None

    names = [*model.inputs, *(output.name for output in outputs)]
    messages = [_failure_message(*failure) for failure in source.driver.failures]
    weights = Weights([*(state.array for state in model.state), *source.constants], [*names, *messages])
    files, fingerprint = sources.folder_text(model, source, len(outputs), list(updates), weights)
    _refuse_foreign_files(root, [*files, sources.WEIGHTS])
    # Nothing is renamed until everything is written. An unchanged file keeps its date, which spares `make`.
    with contextlib.ExitStack() as writing:
        for name, text in files.items():
            if not ((root / name).is_file() and (root / name).read_bytes() == text.encode()):
                writing.enter_context(replacing(root / name)).write(text.encode())
        weights.write(writing.enter_context(replacing(root / sources.WEIGHTS)), fingerprint)


def _refuse_foreign_files(root: Path, names: Sequence[str]) -> None:
    makefile = root / "Makefile"
    is_ours = makefile.is_file() and makefile.read_bytes().startswith(sources.MAKEFILE_HEADING.encode())
    if not is_ours and (taken := [name for name in names if (root / name).exists()]):
        raise user_error(FileExistsError, f"{root / taken[0]} is not from an earlier export; choose another folder")


def _failure_message(operation: Operation, checks_sizes: bool) -> str:
    if checks_sizes:  # The details are each operand's sizes, and then its value.
        shapes = [f"[{', '.join(_SHOWN * var.rank)}]{_SKIPPED}" for var in operation.inputs]
        name = (operation.location and operation.location.api) or operation.type
        text = f"ValueError: {name}: the sizes do not agree: {', '.join(shapes)}"
    elif operation.op is ops.check:
        plain = re.sub(f"[{_SHOWN}{_SKIPPED}]", "?", operation.attributes["message"])
        text = f"{operation.attributes['error']}: {plain.replace('{}', _SHOWN, len(operation.inputs) - 1)}"
    else:
        text = f"IndexError: index {_SHOWN} is out of range for a dimension of size {_SHOWN}"
    return at_line(text, operation)
