"""A whole call of a program on arrays as one flat function: its guard, a direct call, and its results and writes.

It is only a quicker way to do what `ConcreteProgram` does. Whatever it does not expect, it leaves to that.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from dy2static.executor.base import Executable
from dy2static.executor.cpu.direct import Operand, direct_call
from dy2static.ir.program import Block

from ..core.eager.values import EagerValue
from ..core.front import Recipe
from ..core.structures import new_tuple
from ..runtime.control.writes import UNKNOWN, Write
from ..runtime.guards import Guards

Shortcut: TypeAlias = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]  # Takes what a guard does.

MISS: Any = object()  # What a shortcut gives for a call that is not its own.


class Entrance(NamedTuple):
    """What a shortcut needs of a trace's guards. It holds none of the user's arrays."""

    lines: list[str]
    constants: dict[str, object]
    arguments: list[str]
    operands: list[Operand]
    objects: list[str]

    @classmethod
    def of(cls, guards: Guards, exposed: Sequence[str]) -> Entrance:
        arguments, operands = [], []
        for position, expression in enumerate(guards.inputs):
            name, kind = guards.operands.get(position, (f"{guards.constant(_elements)}({expression})", np.ndarray))
            arguments.append(name)
            operands.append(Operand(kind, name in guards.written_operands))
        lines = guards.lines_beside_direct_call("return MISS")
        return cls(lines, dict(guards.constants), arguments, operands, list(exposed))


def _elements(value: EagerValue) -> object:
    return np.asarray(value.array)


class _Unspelled(Exception):
    pass


class _Speller:
    """Straight code for recipes. `o` holds the `results` of the direct call."""

    def __init__(self, objects: Sequence[str]) -> None:
        self.objects, self.lines, self.results = objects, list[str](), list[tuple[int, type]]()
        self.constants: dict[str, object] = {}
        self._names: dict[Recipe, str] = {}

    def constant(self, value: object) -> str:
        self.constants[name := f"k{len(self.constants)}"] = value
        return name

    def name(self, recipe: Recipe) -> str:
        if recipe not in self._names:
            text = self._expression(*vars(recipe).get("form", (None,)))
            if text[0] != "o" and not text.isidentifier():  # It may be needed again, as the same object.
                self.lines.append(f"r{len(self.lines)} = {text}")
                text = f"r{len(self.lines) - 1}"
            self._names[recipe] = text
        return self._names[recipe]

    def _items(self, listed: Recipe) -> list[str]:
        return list(map(self.name, vars(listed)["form"][1]))

    def _expression(self, form: str | None, *parts: Any) -> str:
        match form, parts:
            case "constant", (value,):
                return self.constant(value)
            case "object", (int(index),):
                return self.objects[index]
            case "output", (position, kind):
                self.results.append((position, kind))
                return f"o[{len(self.results) - 1}]"
            case "list", (items,):
                return f"[{', '.join(map(self.name, items))}]"
            case "tuple", (kind, items):
                text = f"({''.join(f'{each}, ' for each in self._items(items))})"
                return text if kind is tuple else f"{self.constant(new_tuple)}({self.constant(kind)}, {text})"
            case "dict", (keys, values):
                return f"{{{', '.join(map('{}: {}'.format, self._items(keys), self._items(values)))}}}"
            case "choice", (tag, options):
                return f"[{', '.join(map(self.name, options))}][{self._expression('output', tag, int)}]"
        raise _Unspelled

    def finish(self, result: Recipe, writes: Sequence[Write]) -> None:
        """As `commit` does it."""
        stores = [
            f"{self.constant(each.store)}({self.objects[each.index]}, {self.name(each.value)}, "
            f"{self.name(each.old) if each.old else self.constant(UNKNOWN)})"
            for each in writes
        ]
        returned = self.name(result)
        self.lines += [*stores, f"return {returned}"]


class Ending(NamedTuple):
    result: Recipe
    writes: Sequence[Write]
    finish: Callable[[Sequence[EagerValue], Sequence[Any]], Any]  # Does the work of those two, whatever they are.
    fail: Callable[[BaseException], NoReturn]


def shortcut(entrance: Entrance, run: Executable, body: Block, ending: Ending) -> Shortcut:
    speller = _Speller(entrance.objects)
    try:
        speller.finish(ending.result, ending.writes)
    except _Unspelled:
        speller.results = [(position, np.ndarray) for position in range(len(body.yields))]
        outputs = f"list(map({speller.constant(EagerValue)}, o))"
        speller.lines = [f"return {speller.constant(ending.finish)}({outputs}, [{', '.join(entrance.objects)}])"]
    taken = {f"t{i}": each for i, each in enumerate(entrance.arguments) if not each.isidentifier()}
    arguments = [each if each.isidentifier() else f"t{i}" for i, each in enumerate(entrance.arguments)]
    lines = [
        "try:",
        *(f"    {line}" for line in entrance.lines),
        *(f"    {name} = {expression}" for name, expression in taken.items()),
        "except Exception: return MISS",
        f"try: o = run({', '.join(arguments)})",
        "except BaseException as error: fail(error)",
        "if o is None: return MISS",
        *speller.lines,
    ]
    call = direct_call(run, body, entrance.operands, speller.results)
    namespace: dict[str, Any] = entrance.constants | speller.constants
    namespace.update(__name__=__name__, MISS=MISS, run=call, fail=ending.fail)
    source = "def shortcut(function, args, kwargs):" + "".join(f"\n    {line}" for line in lines)
    exec(compile(source, "<dy2static shortcut>", "exec"), namespace)
    made: Shortcut = namespace.pop("shortcut")
    return made
