"""The message of each point at which a program can fail. model_run.c fills in the details."""

from __future__ import annotations

import re

from dy2static.ir import ops
from dy2static.ir.program import Operation

from ..flat import at_line

_SHOWN, _SKIPPED = "\x01", "\x02"


def failure_message(operation: Operation, checks_sizes: bool) -> str:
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
