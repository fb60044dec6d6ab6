"""What the user calls a value that a guard knows by its path."""

from __future__ import annotations

import dis
import inspect
import re
from collections.abc import Callable
from types import CodeType, MethodType
from typing import Any

from dy2static.ir.errors import Span, is_library_module
from dy2static.ir.introspection import signature_of

from ..core.structures import Invocation
from ..nn.layer import Layer
from ..runtime.objects.reads import Reads
from ..tensor import random


def function_name(function: Callable[..., Any]) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, Layer):
        return f"{type(owner).__name__}.{function.__name__}"
    name = getattr(function, "__qualname__", None) or getattr(getattr(function, "func", None), "__name__", None)
    return str(name or type(function).__name__).rpartition("<locals>.")[2]


def argument_names(call: Invocation) -> list[str]:
    """The name of each positional argument."""
    names, count = list[str](), len(call.args)
    try:
        parameters = list(signature_of(call.function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    for each in parameters:
        if each.kind is each.VAR_POSITIONAL:
            names += [f"{each.name}[{i}]" for i in range(count - len(names))]
        elif each.kind < each.VAR_POSITIONAL:
            names.append(each.name)
    return names[:count] + [f"args[{i}]" for i in range(len(names), count)]


def receiver_name(function: Callable[..., Any]) -> str:
    code = _code(function)
    return code.co_varnames[0] if isinstance(function, MethodType) and code and code.co_argcount else "self"


def first_use(function: Callable[..., Any], name: str) -> Span | None:
    """The first line of the function that reads the variable at the start of `name`."""
    if (code := _code(function)) is None or is_library_module(getattr(function, "__module__", None)):
        return None
    variable = re.split(r"\W", name)[0]
    lines = [
        step.positions.lineno
        for step in dis.get_instructions(code)
        if "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF"
        if variable in (step.argval if isinstance(step.argval, tuple) else (step.argval,))
        if step.positions and step.positions.lineno
    ]
    return Span(code.co_filename, min(lines), code.co_name) if lines else None


def _code(function: Callable[..., Any]) -> CodeType | None:
    return getattr(inspect.unwrap(function), "__code__", None)


def indexed(path: str) -> str:
    """The members of a `Sequential` are attributes named by numbers, but are written as its items."""
    return re.sub(r"""('[^']*'|"[^"]*")|\.(\d+)\b(?![^\[]*\])""", lambda found: found[1] or f"[{found[2]}]", path)


class Names:
    def __init__(self, call: Invocation, reads: Reads) -> None:
        self._roots = {f"arg{i}": name for i, name in enumerate(argument_names(call))}
        self._roots["function"] = function_name(call.function) if inspect.isroutine(call.function) else "self"
        self._receiver = receiver_name(call.function)
        self._functions = {read.path for read in reads.by_line.values() if "name" in read.facts}
        for read in reads.by_line.values():
            if re.fullmatch(r"<\d+>", read.path):  # No recorded read leads to it, so it has no path.
                self._roots[read.path] = read.facts.get("name") or f"<{read.facts.get('type', 'a value')}>"
        self._roots |= {f"<{id(random._key)}>": "<random key>", f"<{id(random._counter)}>": "<random counter>"}

    def __call__(self, path: str) -> str:
        for cell in reversed(list(re.finditer(r"\.\d+\.", path))):
            if path[: cell.start()] in self._functions:  # A variable of its closure.
                return indexed(path[cell.end() :])
        root, rest = re.findall(r"^(function\.__self__|[^.\[]*)(.*)", path, re.DOTALL)[0]
        named = self._receiver if root == "function.__self__" else self._roots.get(root, root)
        return str(named) + indexed(rest.replace(".__func__", ""))
