"""A model as plain data, with no reference to the Python objects that it was traced from.

The parameters of `program` are the `inputs` and then the `state`, by name. It yields the outputs, which
`result` arranges, and then one value for each of `updates`. It is the forward program, unlowered, and
holds no `host` op: a `raise`, an `assert` or a `print` is an op of `messages.py`, or a `check`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from dy2static.ir.errors import Span
from dy2static.ir.program import Block, Program, Var
from dy2static.ir.types import Array

from ..nn.parameter import ParamAttr
from .nesting import Nesting

StateKind: TypeAlias = Literal["parameter", "buffer", "constant", "number", "random_key", "random_counter"]
RANDOM_KINDS = ("random_key", "random_counter")


class Argument(NamedTuple):
    """A parameter of the function. The positions in `nesting` are those of `Model.inputs`."""

    name: str
    nesting: Nesting


class State(NamedTuple):
    """A value that the program reads from outside, as it was when the model was traced.

    A parameter or a buffer is named as in `state_dict`. A constant is any other tensor, and a number is
    a Python int or float that the model changes, such as a step count; either may be updated too. The
    random key and counter are the int64 scalars of the global generator.
    """

    name: str
    kind: StateKind
    array: Array  # Not a copy: do not write to it.
    attr: ParamAttr | None = None  # Of a parameter.


class Update(NamedTuple):
    """What a call leaves behind: a new value for the program's parameter number `target`, an input or state.

    Unless it is `in_place`, the model bound a new tensor to an attribute. That one may differ in size, and
    the parameter's type then has a symbol there.
    """

    target: int
    in_place: bool


class Change(NamedTuple):
    name: str
    value: Var
    feeds_back: bool  # Whether it is state that the next call reads.


@dataclass
class Model:
    name: str
    program: Program
    arguments: list[Argument]
    inputs: list[str]  # Distinct names: that of the `InputSpec`, else `x`, `pair.0` or `batch.image`.
    state: list[State]
    result: Nesting
    updates: list[Update]
    at: Span | None = None  # Where the function is defined, for errors about the model as a whole.
    read_attributes: frozenset[str] = frozenset()  # Of layers: those whose value from before the call it depends on.
    untracked_attributes: frozenset[str] = frozenset()  # Those whose change no other program could see.
    aliased_attributes: frozenset[str] = frozenset()  # Those that it leaves holding a tensor that another holds too.

    @property
    def input_vars(self) -> list[Var]:
        return self.program.body.params[: len(self.inputs)]

    @property
    def state_vars(self) -> list[Var]:
        return self.program.body.params[len(self.inputs) :]

    @property
    def output_vars(self) -> list[Var]:
        """The positions in `result` are those of this list. Under an "items" node, some are IR lists."""
        yields = self.program.body.yields
        return yields[: len(yields) - len(self.updates)]

    @property
    def update_vars(self) -> list[Var]:
        return self.program.body.yields[len(self.output_vars) :]

    @property
    def writes_state_in_place(self) -> bool:
        written = [target - len(self.inputs) for target, in_place in self.updates if in_place]
        return any(position >= 0 and self.state[position].kind not in RANDOM_KINDS for position in written)

    @property
    def changes(self) -> list[Change]:
        """The updates, but for those of the random generator."""
        body, count = self.program.body, len(self.inputs)
        read = set(Block((), body.ops, body.yields).free_vars())
        return [
            Change(body.params[target].name, value, target >= count and body.params[target] in read)
            for (target, _), value in zip(self.updates, self.update_vars, strict=True)
            if target < count or self.state[target - count].kind not in RANDOM_KINDS
        ]


def distinct(name: str, taken: Iterable[str]) -> str:
    names, unique, count = set(taken), name, 1
    while unique in names:
        unique = f"{name}_{(count := count + 1)}"
    return unique
