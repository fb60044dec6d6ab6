"""A model as the formats without Python see it: named outputs in a row, and nothing printed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from dy2static.ir import dims, ops, types
from dy2static.ir.builder import Builder, cond, for_loop
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError, Span
from dy2static.ir.prim.library import library_ufunc
from dy2static.ir.program import Block, Operation, Program, Var
from dy2static.ir.types import COMPLEX, DType, ListType, TensorType, innermost

from ..core.number import DTYPE_OF
from . import nesting
from .messages import print_op
from .model import Model, distinct
from .nesting import Nesting
from .portable import library_refusal

Path: TypeAlias = tuple[object, ...]


class Output(NamedTuple):
    name: str
    value: Var
    length: Var | None = None  # Of a list, which may hold stale items beyond it.


def _complex_refusal(format_name: str, at: Span | None) -> ConversionError:
    problem = f"Complex numbers cannot be exported to {format_name}."
    return ConversionError(problem, fix="Use their real and imaginary parts, or `ds.jit.save`.", at=at)


def flattened(model: Model, format_name: str) -> tuple[Program, list[Output]]:
    """A program that can compute the outputs; the caller chooses what it yields. `None` is left out.

    The new value of each input that it writes is an output too, as is that of state that it only writes.
    `format_name` names the format in errors.
    """
    body = model.program.body
    for operation in body.walk_executed():
        if operation.op is print_op:
            raise ConversionError(
                f"`print`, logging and warnings cannot be exported to {format_name}.",
                why="They need Python to format and to write their text.",
                fix="Remove the call, or put it behind a Python flag that is off while you export.",
                at=operation.location,
            )
        if operation.op in (ops.library_call, library_ufunc):
            raise library_refusal(operation, format_name)
        if any(innermost(var.type).dtype in COMPLEX for var in (*operation.inputs, *operation.results)):
            raise _complex_refusal(format_name, operation.location)
        if operation.op is ops.host:
            raise ConversionError(
                f"This line needs a call back into Python (the op `host`), which cannot be exported to {format_name}.",
                fix="Remove it from the exported code.",
                at=operation.location,
            )
    if any(innermost(var.type).dtype in COMPLEX for var in body.params):
        raise _complex_refusal(format_name, model.at)

    outputs: list[Output] = []
    updated = [_Leaf(("updated", name), value) for name, value, feeds_back in model.changes if not feeds_back]
    with Builder(Block(body.params, body.ops), location=model.at).active() as builder:
        for path, value, length in [*_Flattener(model, format_name, builder).walk(model.result, ("output",)), *updated]:
            taken = [*model.inputs, *(each.name for each in outputs)]
            outputs.append(Output(distinct(_dotted(path), taken), value, length))
    return Program(builder.block), outputs


class _Leaf(NamedTuple):
    path: Path
    value: Var
    length: Var | None = None


class _Flattener:
    def __init__(self, model: Model, format_name: str, builder: Builder) -> None:
        self.outputs, self.at, self.format_name, self.builder = model.output_vars, model.at, format_name, builder

    def walk(self, node: Nesting, path: Path, is_item: bool = False) -> Iterator[_Leaf]:
        kind = node[0]
        if kind in ("tensor", "number"):
            yield _Leaf(path, self.outputs[node[1]])
        elif kind == "constant" and not isinstance(node[1], str):
            if node[1] is not None:
                yield _Leaf(path, self.builder.as_var(ops.scalar(node[1], DTYPE_OF[type(node[1])])))
        elif kind == "choice" and not is_item and self._rank(node) is not None:
            yield _Leaf(path, self._widest(node, path))
        elif kind == "choice" and not is_item and (which := _tensor_among_numbers(node)) is not None:
            # A sum that starts at `0.0` is a tensor once its loop has run. A run in which it has not fails.
            message = f"`{_dotted(path)}` is a number on this path, but the exported model returns a tensor"
            ops.require(self.outputs[node[1]].equals(which), TypeError, message)
            yield from self.walk(node[2][which], path)
        elif kind == "list" and any(child[0] == "items" for child in node[1]):
            yield from self._sequences(node[1], path)
        elif kind in nesting.CONTAINERS:
            for key, child in nesting.keyed(node):
                yield from self.walk(child, (*path, key), is_item)
        else:
            what, fix = "text", "Return the numbers that the text is made from."
            if kind == "choice":
                what = "a value whose kind depends on a tensor"
                fix = "Return a tensor of one dtype and rank on every path."
            raise self._refusal(f"{'An item of ' * is_item}`{_dotted(path)}` is {what}", fix)

    def _rank(self, node: Nesting) -> int | None:
        """Of a number or a tensor, if it has the same one on every path."""
        if node[0] == "choice":
            ranks = set(map(self._rank, node[2]))
            return ranks.pop() if len(ranks) == 1 else None
        return 0 if _is_number(node) else len(self.outputs[node[1]].shape) if node[0] == "tensor" else None

    def _widest(self, choice: Nesting, path: Path) -> Var:
        """An output has one dtype: the widest, which a Python number widens only if it is of a higher kind."""
        tag, nodes = self.outputs[choice[1]], choice[2]
        values = [next(self.walk(node, path)).value for node in nodes]
        pairs = zip(nodes, values, strict=True)
        dtype = np.result_type(*(var.dtype.type().item() if _is_number(node) else var.dtype for node, var in pairs))

        def widened(value: Var) -> list[Value]:
            result = ops.cast(value, dtype)
            if value.dtype.kind == "i" and value.dtype != dtype:
                is_exact = ops.reduce_min.over(ops.cast(result, value.dtype).equals(value))
                ops.require(is_exact, OverflowError, f"`{_dotted(path)}` is an integer that {dtype} cannot hold")
            return [result]

        def from_alternative(which: int) -> Sequence[Value]:
            if which == len(values) - 1:
                return widened(values[which])
            return cond(tag.equals(which), lambda: widened(values[which]), lambda: from_alternative(which + 1))

        return self.builder.as_var(from_alternative(0)[0])

    def _refusal(self, problem: str, fix: str) -> ConversionError:
        return ConversionError(f"{problem}, which cannot be exported to {self.format_name}.", fix=fix, at=self.at)

    def _sequences(self, parts: Sequence[Nesting], path: Path) -> Iterator[_Leaf]:
        """A list whose length depends on a tensor: one list for each tensor that its items hold."""
        counts = [self.outputs[part[1]] if part[0] == "items" else None for part in parts]
        rows = [list(self.walk(part[2][0] if part[0] == "items" else part, path, True)) for part in parts]
        forms = {tuple((leaf.path, *_form(leaf.value)) for leaf in row) for row in rows}
        if len(forms) > 1 or any(leaf.length is not None for row in rows for leaf in row):
            raise self._refusal(
                f"`{_dotted(path)}` is a list whose length depends on a tensor and whose items differ in kind",
                "Give its items one dtype, rank and nesting, or return the odd ones beside it.",
            )
        for column in zip(*rows, strict=True):
            joined = _joined([leaf.value for leaf in column], counts)
            yield _Leaf(column[0].path, *map(self.builder.as_var, joined))


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _form(var: Var) -> tuple[DType, int]:
    element = types.innermost(var.type)
    return element.dtype, len(element.shape)


def _joined(parts: Sequence[Var], counts: Sequence[Var | None]) -> tuple[Value, Value]:
    """One list, and its length. A part without a count is an item; one with a count is a list, or an item to repeat."""
    if len(parts) == 1 and counts[0] is not None and isinstance(parts[0].type, ListType):
        return parts[0], counts[0]
    dtype, rank = _form(parts[0])
    items, length = ops.list_new(element=TensorType((dims.ANY,) * rank, dtype)), ops.as_index(0)
    for part, count in zip(parts, counts, strict=True):
        if count is None:
            items, length = ops.list_set(items, length, part), length + 1
        else:
            items, length = _extended(items, length, part, count), length + count
    return items, length


def _extended(items: Value, length: Value, part: Var, count: Var) -> Value:
    def copy(i: Value, state: Sequence[Value]) -> list[Value]:
        return [ops.list_set(state[0], length + i, ops.list_get(part, i) if isinstance(part.type, ListType) else part)]

    return for_loop(count, [items], copy)[0]


def _is_number(node: Nesting) -> bool:
    return bool(node[0] == "number" or (node[0] == "constant" and type(node[1]) in DTYPE_OF))


def _tensor_among_numbers(choice: Nesting) -> int | None:
    others = [i for i, node in enumerate(choice[2]) if not _is_number(node)]
    return others[0] if len(others) == 1 and choice[2][others[0]][0] == "tensor" else None


def at_line(message: str, operation: Operation) -> str:
    """For text that goes into the file, which should not tell where the source was kept."""
    at = operation.location
    return f"{message} (in {at.function}, line {at.line})" if at else message
