"""`print`, logging, warnings and `raise` as ops whose attributes are data.

Both ops are composites that lower to a `host` call of ours. Their operands are the tensors and numbers
that the text shows, and `content` is a nesting around those.
"""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.builder import Builder, current_builder
from dy2static.ir.dispatch import Op, Value, apply
from dy2static.ir.errors import ConversionError, Span
from dy2static.ir.ops.effects import error_class, filled_in
from dy2static.ir.program import Block, Var
from dy2static.ir.types import BOOL, INDEX, Array

from ..core.eager.values import EagerValue
from ..runtime.control import effects
from ..runtime.trace import current
from ..tensor.box import Tensor
from . import nesting
from .nesting import Collector, Nesting

LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40, "critical": 50}
CHANNELS = ("stdout", "stderr", "warning", "log")


def exception_class(name: str) -> type[Exception]:
    if not _takes_a_message(kind := error_class(name)):
        raise TypeError(f"{name!r} is not a built-in exception that takes a message")
    return kind


def _takes_a_message(kind: type) -> bool:
    return not issubclass(kind, (BaseExceptionGroup, UnicodeEncodeError, UnicodeDecodeError, UnicodeTranslateError))


def _builtin_base(kind: type) -> str:
    """The nearest class that exists without the user's source."""
    known = (base for base in kind.__mro__ if base.__module__ == "builtins" or base is np.linalg.LinAlgError)
    bases = (base for base in known if issubclass(base, Exception))
    return next((base.__name__ for base in bases if _takes_a_message(base)), "RuntimeError")


def _shown(content: Nesting, arrays: Sequence[Array]) -> Any:
    def special(node: Nesting) -> Any:
        if node[0] == "call":
            return nesting.TEXT_FUNCTIONS[node[1]](*(nesting.build(child, special) for child in node[2]))
        if node[0] == "tensor":
            return Tensor._of(EagerValue(arrays[node[1]]))
        number = arrays[node[1]].item()
        return number if node[0] == "number" else nesting.build(node[2][number], special)

    return nesting.build(content, special)


def _print(*values: Value, content: Nesting, channel: str) -> Sequence[Value]:
    """`content` is `(words, sep, end)` for a stream, `(message, category)` or `(logger, level, message, *args)`."""

    def write(first: Any, *rest: Any) -> None:
        if channel == "log":
            logging.getLogger(first).log(*rest)
        elif channel == "warning":
            category: Any = exception_class(rest[0])
            warnings.warn(str(first), category, stacklevel=1)
        else:
            print(*first, sep=rest[0], end=rest[1], file=sys.stderr if channel == "stderr" else sys.stdout)

    def callback(*arrays: Array) -> None:
        effects.note_action()
        write(*_shown(content, arrays))

    return apply(ops.host, *values, callback=callback, results=())


def _raise(*values: Value, content: Nesting, error: str) -> Sequence[Value]:
    """`content` is the tuple of the exception's arguments."""
    at = current_builder().here()

    def callback(*arrays: Array) -> None:
        exception = exception_class(error)(*_shown(content, arrays))
        if at:
            exception.add_note(f"Raised in a saved model, at\n{at.describe()}")
        raise exception

    return apply(ops.host, *values, callback=callback, results=())


print_op = Op("print", rule=_print, effect=True, differentiable=False)
raise_op = Op("raise", rule=_raise, effect=True, differentiable=False)


def _collected(value: Any, what: str) -> tuple[Nesting, list[Var]]:
    collector = Collector(what)
    content = collector.describe(value)
    if any(node[0] == "items" for node in nesting.walk(content)):
        raise ConversionError(
            f"{what} holds a list whose length depends on a tensor, which cannot be exported.",
            fix="Show `ds.stack` of it, or its length.",
        )
    return content, list(collector.values)


def record_output(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Append the `print` op for a call that `effects.when_reached` was given."""
    owner, name = getattr(function, "__self__", None), function.__name__
    stream = (kwargs.get("file") or current().stdout) if function is print else owner
    channel = "stderr" if stream is sys.stderr else "stdout" if stream is current().stdout else None
    given: Sequence[Any]
    if function is warnings.warn:
        message: Any
        message, category = (*args, kwargs.get("message"))[0], (*args[1:], kwargs.get("category"))[0]
        if issubclass(type(message), Warning):
            message, category = (*message.args, "")[0], type(message)
        channel, given = "warning", (message, _builtin_base(category or UserWarning))
    elif name in (*LEVELS, "log"):
        level = [LEVELS[name]] if name in LEVELS else []
        channel, given = "log", (getattr(owner, "name", None), *level, *args)
    elif channel is None:
        raise ConversionError("Output to a file cannot be exported.", fix="Print to sys.stdout or sys.stderr.")
    elif name == "flush":
        return
    else:
        given = (tuple(args), kwargs.get("sep"), kwargs.get("end") if function is print else "")
    content, values = _collected(tuple(given), "What is printed here")
    apply(print_op, *values, content=content, channel=channel)


def record_error(error: BaseException, at: Span | None) -> None:
    """Append the op that raises `error`, as the nearest built-in exception."""
    arguments = (vars(error)["_reason"],) if "_reason" in vars(error) else error.args
    try:
        content, values = _collected(arguments, "This exception")
    except ConversionError:  # That it raises matters more than how it reads.
        content, values = ("tuple", (("constant", f"{type(error).__name__} was raised"),)), []
    apply(raise_op, *values, content=content, error=_builtin_base(type(error)))
    current().block.ops[-1].location = at


def raise_by_checks(block: Block) -> None:
    """Replace each `raise` by a `check` that fails, for a program that will run without Python."""
    operations, block.ops = block.ops, []
    for operation in operations:
        for nested in operation.executed_blocks:
            raise_by_checks(nested)
        if operation.op is not raise_op:
            block.ops.append(operation)
            continue
        content, error, details = operation.attributes["content"], operation.attributes["error"], list[Var]()
        message = ", ".join(_outline(part, operation.inputs, details) for part in nesting.children(content))
        with Builder(block, operation.role, operation.location).active():
            apply(ops.check, ops.scalar(False, BOOL), *details, error=error, message=message)


def _outline(node: Nesting, values: Sequence[Var], details: list[Var]) -> str:
    """The text as a `check` can give it: an integer is a detail, and any other value is `?`."""
    if node[0] == "constant":
        return str(node[1])
    if node[0] in ("number", "tensor"):
        if values[node[1]].type != INDEX or len(details) == 8:
            return "?"
        details.append(values[node[1]])
        return "{}"
    parts = nesting.children(node)
    if node[0] == "call" and node[1] == "filled_in":
        return filled_in(*(_outline(part, values, details) for part in parts))
    if node[0] == "call" and node[1] in ("concatenate", "add"):
        return "".join(_outline(part, values, details) for part in parts)
    return _outline(parts[0], values, details) if node[0] == "call" and parts else "?"
