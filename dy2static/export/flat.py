"""A model as the formats without Python see it: named outputs in a row, and nothing printed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from dy2static.ir import ops
from dy2static.ir.builder import Builder
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Block, Operation, Program, Var
from dy2static.ir.types import ListType

from ..tensor.number import DTYPE_OF
from . import nesting
from .messages import print_op
from .model import Model
from .nesting import Nesting
from .tracing import distinct

_UNFIT = {
    "choice": ("a value whose kind depends on a tensor", "Return a tensor of one dtype and rank on every path."),
    "items": ("a list whose length depends on a tensor", "Return `ds.stack` or `ds.concat` of it."),
}


class Output(NamedTuple):
    name: str
    value: Var
    length: Var | None = None  # Of a list, which may hold stale items beyond it.


def flattened(model: Model, route: str, *, lists: bool) -> tuple[Program, list[Output]]:
    """A program that can compute the outputs; the caller chooses what it yields. `None` is left out.

    `route` names the format in errors, and `lists` says whether it can return a list of tensors.
    """
    body = model.program.body
    for operation in body.walk():
        if operation.op is print_op:
            raise ConversionError(
                f"`print`, logging and warnings cannot be exported to {route}.",
                why="They need Python to format and to write their text.",
                fix="Remove the call, or put it behind a Python flag that is off while you export.",
                at=operation.location,
            )
        if operation.op is ops.host:
            raise ConversionError(
                f"This line needs a call back into Python (the op `host`), which cannot be exported to {route}.",
                fix="Remove it from the exported code.",
                at=operation.location,
            )

    def found(path: tuple[object, ...], node: Nesting) -> Iterator[Output]:
        name = ".".join(map(str, path))
        if node[0] in ("tensor", "number"):
            yield Output(name, model.output_vars[node[1]])
        elif node[0] == "constant" and not isinstance(node[1], str):
            if node[1] is not None:
                yield Output(name, builder.as_var(ops.scalar(node[1], DTYPE_OF[type(node[1])])))
        elif node[0] == "choice" and (which := _tensor_among_numbers(node)) is not None:
            # A sum that starts at `0.0` is a tensor once its loop has run. A run in which it has not fails.
            message = f"`{name}` is a number on this path, but the exported model returns a tensor"
            ops.require(model.output_vars[node[1]].equals(which), TypeError, message)
            yield from found(path, node[2][which])
        elif lists and node[0] == "items" and _holds_only_lists(model, node):
            for inner, leaf in nesting.leaves(node[2][0], path):
                yield Output(".".join(map(str, inner)), model.output_vars[leaf[1]], model.output_vars[node[1]])
        else:
            what, fix = _UNFIT.get(node[0], ("text", "Return the numbers that the text is made from."))
            raise ConversionError(f"`{name}` is {what}, which cannot be exported to {route}.", fix=fix, at=model.at)

    outputs: list[Output] = []
    with Builder(Block(body.params, body.ops), location=model.at).active() as builder:
        for path, node in nesting.leaves(model.result, ("output",)):
            for output in found(path, node):
                taken = [*model.inputs, *(each.name for each in outputs)]
                outputs.append(output._replace(name=distinct(output.name, taken)))
    return Program(builder.block), outputs


def _tensor_among_numbers(choice: Nesting) -> int | None:
    others = [
        i
        for i, node in enumerate(choice[2])
        if not (node[0] == "number" or (node[0] == "constant" and type(node[1]) in DTYPE_OF))
    ]
    return others[0] if len(others) == 1 and choice[2][others[0]][0] == "tensor" else None


def _holds_only_lists(model: Model, items: Nesting) -> bool:
    leaves = [leaf for _, leaf in nesting.leaves(items[2][0])]
    return all(
        leaf[0] in ("tensor", "number") and isinstance(model.output_vars[leaf[1]].type, ListType) for leaf in leaves
    )


def at_line(message: str, operation: Operation) -> str:
    """For text that goes into the file, which should not tell where the source was kept."""
    at = operation.location
    return f"{message} (in {at.function}, line {at.line})" if at else message
