"""How Python values are arranged around a program's inputs or outputs, as tagged tuples.

    ("tensor", position)
    ("number", position)                  A Python bool, int or float, held as a scalar.
    ("constant", value)                   None, or a bool, int, float or str.
    ("tuple", children), ("list", children)
    ("dict", keys, children)              The keys are constants.
    ("record", name, fields, children)    A named tuple.
    ("object", name, fields, children)    A dataclass or a namespace. It comes back as a namespace.
    ("choice", position, children)        The child whose index the int64 scalar at `position` holds.
    ("items", position, children)         Only in a list: as many items as that scalar says. The one child
                                          describes an item; an IR list in it stands for the item's element.
    ("call", name, children)              Text that one of `TEXT_FUNCTIONS` makes from the children.

The children are always last.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
import string
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError
from dy2static.ir.ops.effects import filled_in
from dy2static.ir.program import Var
from dy2static.ir.types import ALL_DTYPES, INT64, DType, ListType, TensorType, Type

from ..core.box import Box
from ..core.number import KINDS, Number
from ..core.structures import is_plain_tuple
from ..runtime.evaluation import usable
from ..runtime.merging import schemas, widening
from ..runtime.objects.journal import Attribute, plain_copy
from ..runtime.objects.kinds import attribute_names
from ..runtime.objects.values import MISSING, Choice, Deferred, OptionalEntry
from ..runtime.python import operators
from ..runtime.trace import current

Nesting: TypeAlias = tuple[Any, ...]

CONSTANTS = (type(None), bool, int, float, str)
DEEPEST = 32
CONTAINERS = ("tuple", "list", "dict", "record", "object")
ARGUMENT_NODES = ("tensor", "constant", *CONTAINERS)
MESSAGE_NODES = (*ARGUMENT_NODES, "number", "choice", "call")
RESULT_NODES = (*MESSAGE_NODES, "items")


class _PlainFormatter(string.Formatter):
    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if "." in field_name or "[" in field_name:  # A file must not walk through Python's objects.
            raise ValueError(f"a saved model cannot format the field {field_name!r}")
        return super().get_field(field_name, args, kwargs)


TEXT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (str, repr, ascii, format, round)},
    **{function.__name__: function for function in (operator.add, operator.mul, operator.mod)},
    "filled_in": filled_in,
    "field": operators._format,
    "concatenate": operators._concatenate,
    "str.format": lambda template, args, kwargs: _PlainFormatter().vformat(template, args, kwargs),
    "str.join": lambda separator, args, kwargs: str.join(separator, *args),
}


def children(nesting: Nesting) -> Sequence[Nesting]:
    return () if nesting[0] in ("tensor", "number", "constant") else nesting[-1]


def walk(nesting: Nesting) -> Iterator[Nesting]:
    yield nesting
    for child in children(nesting):
        yield from walk(child)


def keyed(nesting: Nesting) -> list[tuple[Any, Nesting]]:
    """A container's children, each with its index, key or field. Those of a dict are sorted by key."""
    kind = nesting[0]
    keys = range(len(nesting[-1])) if kind in ("tuple", "list") else nesting[-2]
    pairs = list(zip(keys, nesting[-1], strict=True))
    if kind == "dict":
        pairs.sort(key=lambda pair: (1, str(pair[0])) if isinstance(pair[0], (str, type(None))) else (0, pair[0]))
    return pairs


@functools.cache
def _record_class(name: str, fields: tuple[str, ...]) -> type:
    """`namedtuple` compiles the names that it is given, so it gets none from a file."""
    base = collections.namedtuple("Record", [f"f{i}" for i in range(len(fields))])  # type: ignore[misc]

    def shown(self: Iterable[Any]) -> str:
        return f"{name}({', '.join(f'{field}={item!r}' for field, item in zip(fields, self, strict=True))})"

    getters = {field: property(operator.itemgetter(i)) for i, field in enumerate(fields)}
    return type(name, (base,), {**getters, "__slots__": (), "_fields": fields, "__repr__": shown})


def build(nesting: Nesting, special: Callable[[Nesting], Any], made: Callable[[Any], Any] = lambda value: value) -> Any:
    """The Python value. `special` gives each node that is no constant or container; `made` sees each mutable one."""
    kind = nesting[0]
    if kind == "constant":
        return nesting[1]
    if kind not in CONTAINERS:
        return special(nesting)
    items: list[Any] = []
    for child in nesting[-1]:
        items += special(child) if child[0] == "items" else [build(child, special, made)]
    if kind in ("tuple", "record"):
        return tuple(items) if kind == "tuple" else _record_class(*nesting[1:3])(*items)
    if kind == "list":
        return made(items)
    named = dict(zip(nesting[-2], items, strict=True))
    return made(named if kind == "dict" else SimpleNamespace(**named))


def describe(
    value: Any, special: Callable[[Any, int], Nesting], depth: int = 0, check: Callable[[Any], object] = id
) -> Nesting:
    """The inverse of `build`. `special` takes what is neither a constant nor a container, and its depth.

    `check` sees every value first.
    """
    check(value)
    if depth > DEEPEST:
        raise ConversionError(f"A value is nested more than {DEEPEST} deep, or contains itself, and cannot be saved.")

    def each(items: Iterable[Any]) -> tuple[Nesting, ...]:
        return tuple(describe(item, special, depth + 1, check) for item in items)

    kind = type(value)
    if kind in CONSTANTS:
        return ("constant", value)
    if is_plain_tuple(kind) and (fields := getattr(kind, "_fields", getattr(kind, "__match_args__", None))) is not None:
        return ("record", kind.__name__, tuple(fields), each(value))
    if issubclass(kind, (tuple, list)):
        return ("list" if issubclass(kind, list) else "tuple", each(value))
    if issubclass(kind, dict) and all(type(key) in CONSTANTS for key in value):
        contents = plain_copy(value)
        return ("dict", tuple(contents), each(contents.values()))
    if kind is SimpleNamespace or dataclasses.is_dataclass(kind):
        names = tuple(name for name in attribute_names(value) if not name.startswith("_"))
        return ("object", kind.__name__, names, each(Attribute(value, name).visible() for name in names))
    return special(value, depth)


class Collector:
    """Describes traced values, and gathers in `values` the variables that their positions refer to."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.values: dict[Var, int] = {}
        self._lists: dict[Value, Value] = {}  # The list that each stand-in for an element is drawn from.

    def describe(self, value: Any, depth: int = 0) -> Nesting:
        return describe(value, self._special, depth, self._check)

    def _check(self, value: Any) -> None:
        """Refuse a container that a branch could not merge, or that has attributes which a nesting cannot hold."""
        kind = type(usable(value))
        if issubclass(kind, (list, dict)):
            current().inspect(value)
        lost = []
        if issubclass(kind, (tuple, list, dict)):
            lost = [name for name in getattr(value, "__dict__", ()) if not (issubclass(kind, dict) and name in value)]
        elif kind is SimpleNamespace or dataclasses.is_dataclass(kind):
            lost = [name for name in attribute_names(value) if name.startswith("_")]
        if lost:
            raise ConversionError(
                f"{self.what} holds a {kind.__name__} with the attribute `{lost[0]}`, which cannot be exported.",
                why="Only a container's items, and an object's public fields, can be made again without the class.",
                fix="Put it in a dict, or in a public field of a dataclass.",
            )

    def _position(self, value: Value) -> int:
        return self.values.setdefault(current().as_var(self._lists.get(value, value)), len(self.values))

    def _special(self, value: Any, depth: int) -> Nesting:
        def each(items: Iterable[Any]) -> tuple[Nesting, ...]:
            return tuple(self.describe(item, depth + 1) for item in items)

        if isinstance(value, Choice) and value.tag in self._lists and getattr(current(), "standalone", False):
            value = widening.for_export(value, is_item=True)
        if isinstance(value, Box):
            if value.dtype != value._read().dtype:
                raise ConversionError(
                    f"{self.what} is {value.dtype}, which no exported model has.", fix="Use `astype`."
                )
            return ("tensor", self._position(value._read()))
        if isinstance(value, OptionalEntry):
            raise value.refusal()
        if isinstance(value, Number):
            return ("number", self._position(value.value))
        if isinstance(value, Choice):
            return ("choice", self._position(value.tag), each(value.alternatives))
        if isinstance(value, Deferred) and (call := _text_call(value)):
            return ("call", call[0], each(call[1]))
        if isinstance(value, schemas.Segment) and not any(map(_is_list_of_lists, value.lists)):
            value = value.aligned()
            elements = [Var(each.type.element) for each in value.lists if isinstance(each.type, ListType)]
            self._lists.update(zip(elements, value.lists, strict=True))
            origin = schemas.Segment(value.element, (), value.length)
            item = schemas.rebuild(value.element, iter(elements), "An item of a list", (origin,))
            return ("items", self._position(value.length), each([item]))
        if isinstance(value, np.generic) and type(value.item()) in CONSTANTS:
            return ("constant", value.item())
        if isinstance(value, np.ndarray) and value.dtype in ALL_DTYPES:
            return ("tensor", self._position(ops.constant(array=value.copy())))
        names = {schemas.Segment: "list of lists", Deferred: "string", type(MISSING): "field that only some paths set"}
        name = f"{value.dtype} array" if isinstance(value, np.ndarray) else names.get(type(value), type(value).__name__)
        raise ConversionError(
            f"{self.what} holds a {name}, which cannot be exported.",
            why="A model that runs without its source has only tensors, numbers, text and plain containers.",
            fix="Use the tensors and numbers that it holds instead.",
        )


def _is_list_of_lists(items: Value) -> bool:
    return isinstance(items.type, ListType) and isinstance(items.type.element, ListType)


def _text_call(text: Deferred) -> tuple[str, Sequence[Any]] | None:
    function = text.function
    if (name := next((name for name, known in TEXT_FUNCTIONS.items() if known is function), None)) is not None:
        return name, text.arguments
    for cell in getattr(function, "__closure__", None) or ():  # A bound method of str, behind an adapter.
        owner = getattr(cell.cell_contents, "__self__", None)
        if type(owner) is str and (method := f"str.{cell.cell_contents.__name__}") in TEXT_FUNCTIONS:
            return method, [owner, *text.arguments]
    return None


def validate(
    nesting: Any, operands: Sequence[Type], kinds: Collection[str], depth: int = 0, is_item: bool = False
) -> Nesting:
    """Raise `ValueError` unless `nesting`, which comes from a file, is well formed and fits these types."""

    def is_operand(position: Any, *scalars: DType) -> bool:
        if type(position) is not int or not 0 <= position < len(operands):
            return False
        type_ = operands[position]
        type_ = type_.element if is_item and isinstance(type_, ListType) else type_
        return isinstance(type_, TensorType) and (not scalars or (not type_.shape and type_.dtype in scalars))

    def is_field(name: Any) -> bool:
        return type(name) is str and name.isidentifier() and not name.startswith("_")

    match nesting if type(nesting) is tuple and depth <= DEEPEST else None:
        case ("constant", value):
            fits = type(value) in CONSTANTS
        case ("tensor" | "number" as kind, position):
            fits = is_operand(position, *(KINDS if kind == "number" else ()))
        case ("tuple" | "list", tuple()):
            fits = True
        case ("dict", tuple(keys), tuple(parts)):
            fits = all(type(key) in CONSTANTS for key in keys) and len(set(keys)) == len(keys) == len(parts)
        case ("record" | "object", str(name), tuple(keys), tuple(parts)):
            fits = name.isprintable() and all(map(is_field, keys)) and len(set(keys)) == len(keys) == len(parts)
        case ("choice", position, tuple(parts)):
            fits = is_operand(position, INT64) and bool(parts)
        case ("items", position, (_,)):
            fits = is_operand(position, INT64) and depth > 0 and not is_item
        case ("call", str(name), tuple(parts)):
            fits = name in TEXT_FUNCTIONS and bool(parts)
        case _:
            fits = False
    if not fits or nesting[0] not in kinds:
        raise ValueError("the nesting of an argument, a result or a message is not valid")
    for child in children(nesting):
        validate(child, operands, kinds, depth + 1, is_item or nesting[0] == "items")
        if child[0] == "items" and nesting[0] != "list":
            raise ValueError("a run of items is outside a list")
    return nesting  # type: ignore[no-any-return]
