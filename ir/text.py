"""Programs as text, and back.

    program (%0 "x": float32[s0, 3] grad) {
      %1: float32[s0] grad = reduce_sum(%0, axes=(1,), keepdim=False) at ("model.py", 7, "loss", "sum")
      yield %1
    }

Python callbacks cannot be written down: they print as `@0`, `@1` and so on, and the parser takes
them from a list. Arrays may be kept apart in the same way. The block of a deferred op is written among its
arguments, as `block=block (...) {...}`, which is how saved files have it.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from . import dims
from .dims import Dim
from .dispatch import OPS
from .errors import Span
from .program import Block, Operation, Program, Role, Var
from .types import DTYPES, Array, ListType, TensorType, Type

T = TypeVar("T")


def to_text(
    program: Program, *, locations: bool = True, callbacks: list[Any] | None = None, arrays: list[Array] | None = None
) -> str:
    """Print `program`. Its Python callbacks are appended to `callbacks`, and its arrays to `arrays` if given."""
    return "program " + _Printer(locations, [] if callbacks is None else callbacks, arrays).block(program.body, "")


def parse(text: str, callbacks: Sequence[Any] = ()) -> Program:
    """The inverse of `to_text`. Raises `ValueError`, with the line, on anything else."""
    parser = _Parser(text, callbacks)
    parser.expect("program")
    try:
        program = Program(parser.block())
    except RecursionError:
        raise parser.fail("less nesting") from None
    parser.expect("")
    return program


def _contents(array: Array) -> Hashable:
    return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()


class _Printer:
    def __init__(self, locations: bool, callbacks: list[Any], arrays: list[Array] | None) -> None:
        self.locations, self.callbacks, self.arrays = locations, callbacks, arrays
        self.array_numbers = {_contents(array): number for number, array in enumerate(arrays or ())}
        self.numbers: dict[Var, int] = {}
        self.symbols: dict[Dim, int] = {}

    def var(self, var: Var) -> str:
        return f"%{self.numbers.setdefault(var, len(self.numbers))}"

    def dim(self, dim: Dim) -> str:
        if isinstance(dim, int):
            return str(dim)
        return "?" if dim is dims.ANY else f"s{self.symbols.setdefault(dim, len(self.symbols))}"

    def type(self, type_: Type) -> str:
        if isinstance(type_, ListType):
            return f"list<{self.type(type_.element)}>"
        value = f"<{self.dim(type_.value)}>" if isinstance(type_.value, dims.Symbol) else ""
        return f"{type_.dtype}[{', '.join(map(self.dim, type_.shape))}]{value}"

    def definitions(self, variables: Sequence[Var]) -> str:
        return ", ".join(
            f"{self.var(var)}{' ' + json.dumps(var.name) if var.name else ''}: {self.type(var.type)}"
            + " grad" * var.requires_grad
            for var in variables
        )

    def attribute(self, value: Any) -> str:
        if isinstance(value, (TensorType, ListType)):
            return f"type({self.type(value)})"
        if isinstance(value, tuple):
            return f"({', '.join(map(self.attribute, value))}{',' * (len(value) == 1)})"
        if isinstance(value, np.ndarray) and self.arrays is not None:
            number = self.array_numbers.setdefault(_contents(value), len(self.arrays))
            self.arrays += [value] * (number == len(self.arrays))
            return f"@{number}"
        if isinstance(value, np.ndarray):
            return f"array{self.attribute((value.dtype, value.shape, tuple(value.ravel().tolist())))}"
        if isinstance(value, np.generic):
            return self.attribute(value.item())
        if isinstance(value, str):
            return json.dumps(value)
        if value is None or isinstance(value, (int, float, np.dtype)):
            return str(value)
        self.callbacks.append(value)
        return f"@{len(self.callbacks) - 1}"

    def operation(self, operation: Operation, indent: str) -> str:
        arguments = [*map(self.var, operation.inputs)]
        arguments += [f"{name}={self.attribute(value)}" for name, value in operation.attributes.items()]
        if operation.op.deferred:  # A copy, since two ops may share the block.
            arguments += [f"block=block {self.block(block.copy({}), indent)}" for block in operation.blocks]
        words = [f"{self.definitions(operation.results)} ="] if operation.results else []
        words.append(f"{operation.type}({', '.join(arguments)})")
        words += ["checked"] * operation.checked + [f"role {int(operation.role)}"] * bool(operation.role)
        if self.locations and operation.location:
            words.append(f"at {self.attribute(tuple(operation.location))}")
        return indent + " ".join([*words, *(self.block(block, indent) for block in operation.executed_blocks)])

    def block(self, block: Block, indent: str) -> str:
        lines = [f"({self.definitions(block.params)}) {{"]
        lines += [self.operation(operation, indent + "  ") for operation in block.ops]
        lines.append(f"{indent}  yield {', '.join(map(self.var, block.yields))}".rstrip())
        return "\n".join([*lines, indent + "}"])


_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|[%@]\d+|-?(?:\d[\d.]*(?:e[-+]?\d+)?|inf\b)|\w+|\S')
_WORDS = {"True": True, "False": False, "None": None, **DTYPES}


def _quoted(token: str) -> str:
    return repr(token) if token else "the end"


class _Parser:
    def __init__(self, text: str, callbacks: Sequence[Any]) -> None:
        self.text, self.callbacks = text, callbacks
        self.tokens = _TOKEN.finditer(text)
        self.vars: dict[str, Var] = {}
        self.symbols: dict[str, Dim] = {"?": dims.ANY}
        self.token, self.offset = "", 0
        self.take()

    def take(self) -> str:
        taken, match = self.token, next(self.tokens, None)
        self.token, self.offset = (match[0], match.start()) if match else ("", len(self.text))
        return taken

    def fail(self, wanted: str, start: int | None = None) -> ValueError:
        """The error is about the current token, or about all that was read from `start` on."""
        found = self.token if start is None else self.text[start : self.offset].strip()[:80]
        line = self.text.count("\n", 0, self.offset if start is None else start) + 1
        return ValueError(f"line {line} of the program: expected {wanted}, found {_quoted(found)}")

    def accept(self, token: str) -> bool:
        found = self.token == token
        if found:
            self.take()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.fail(_quoted(token))

    def convert(self, wanted: str, read: Callable[[str], T]) -> T:
        try:
            value = read(self.token)
        except (LookupError, ValueError):
            raise self.fail(wanted) from None
        self.take()
        return value

    def items(self, item: Callable[[], T], end: str) -> list[T]:
        found = []
        while not self.accept(end):
            found.append(item())
            if self.token != end:
                self.expect(",")
        return found

    def dim(self) -> Dim:
        if re.fullmatch(r"s\d+|\?", self.token):
            return self.symbols.setdefault(self.take(), dims.fresh())
        if not self.token.isdigit():
            raise self.fail("a dimension")
        return self.convert("a dimension", int)

    def type(self) -> Type:
        if self.accept("list"):
            self.expect("<")
            element = self.type()
            self.expect(">")
            return ListType(element)
        dtype = self.convert("a dtype", DTYPES.__getitem__)
        self.expect("[")
        type_ = TensorType(tuple(self.items(self.dim, "]")), dtype)
        if self.accept("<"):
            type_.value = self.dim()
            self.expect(">")
        return type_

    def definition(self) -> Var:
        if not self.token.startswith("%") or self.token in self.vars:
            raise self.fail("a new variable")
        number = self.take()
        name = self.convert("a name", json.loads) if self.token.startswith('"') else ""
        self.expect(":")
        var = self.vars[number] = Var(self.type(), self.accept("grad"), name)
        return var

    def use(self) -> Var:
        return self.convert("a defined variable", self.vars.__getitem__)

    def attribute(self) -> Any:
        if self.accept("("):
            return tuple(self.items(self.attribute, ")"))
        if self.accept("type"):
            self.expect("(")
            type_ = self.type()
            self.expect(")")
            return type_
        if self.accept("array"):
            return self.array()
        if self.token.startswith("@"):
            return self.convert("a known callback", lambda token: self.callbacks[int(token[1:])])
        if self.token.startswith('"'):
            return self.convert("a string", json.loads)
        if self.token in _WORDS:
            return _WORDS[self.take()]
        return self.convert("a value", lambda token: int(token) if token.lstrip("-").isdigit() else float(token))

    def array(self) -> Array:
        start, fields = self.offset, self.attribute()
        try:
            dtype, shape, values = fields
            return np.array(values, DTYPES[str(dtype)]).reshape(shape)
        except (KeyError, OverflowError, TypeError, ValueError):
            raise self.fail("an array of (dtype, shape, elements)", start) from None

    def location(self) -> Span:
        start, fields = self.offset, self.attribute()
        if not isinstance(fields, tuple) or tuple(map(type, fields)) != (str, int, str, str):
            raise self.fail("a location of (file, line, function, API name)", start)
        return Span(*fields)

    def operation(self) -> Operation:
        results = self.items(self.definition, "=") if self.token.startswith("%") else []
        operation = Operation(self.convert("an op", OPS.__getitem__), [], results)

        def argument() -> None:
            if self.token.startswith("%"):
                operation.inputs.append(self.use())
            elif operation.op.deferred and self.accept("block"):
                self.expect("=")
                self.expect("block")
                operation.blocks += (self.block(),)
            else:
                name = self.take()
                self.expect("=")
                operation.attributes[name] = self.attribute()

        self.expect("(")
        self.items(argument, ")")
        operation.checked = self.accept("checked")
        if self.accept("role"):
            operation.role = Role(self.convert("a role", int))
        if self.accept("at"):
            operation.location = self.location()
        while self.token == "(":
            operation.blocks += (self.block(),)
        return operation

    def block(self) -> Block:
        self.expect("(")
        block = Block(self.items(self.definition, ")"))
        self.expect("{")
        while not self.accept("yield"):
            block.ops.append(self.operation())
        block.yields = self.items(self.use, "}")
        return block
