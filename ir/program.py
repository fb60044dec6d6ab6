"""Programs in single-assignment form, with structured control flow.

`if` owns two blocks without parameters. A loop owns one block:

    while(condition, *state)    (*state) -> (condition, *state, *collected)
    for(count, *state)          (index, *state) -> (*state, *collected)

Its results are the final state and, for each collected value, the list of what every iteration yielded.
`count` is an int64 scalar, read once; if it is not positive, no iteration runs. `fusion_group` owns one block
without parameters, which runs as one kernel. Blocks may read any variable of an enclosing block.

The block of a `deferred` op is the exception: it is isolated, and only reverse mode runs it. Copies of the op
share that block, so a pass that rewrites a program keeps to `executed_blocks` and `walk_executed`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntFlag
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from .dispatch import Attributes, Op, Value
from .errors import Span
from .types import Type

if TYPE_CHECKING:
    from .drawing import Drawing

IF, FUSION_GROUP = Op("if", regions=2), Op("fusion_group", regions=1)
WHILE, FOR = Op("while", regions=1, loops=True), Op("for", regions=1, loops=True)


class Role(IntFlag):
    FORWARD = 0
    BACKWARD = 1
    GRADIENT_PASS = 2  # Runs when the tape does; a `ds.grad` inside the function runs with forward.
    UNSPECIFIED = 4  # Of a kernel whose ops have different roles.
    LOSS = 256


class Var(Value):
    """A value in a program: a block's parameter or an operation's result. It is assigned once."""

    __slots__ = ("name", "requires_grad", "scope", "type")

    def __init__(self, type_: Type, requires_grad: bool = False, name: str = "") -> None:
        self.type, self.requires_grad, self.name = type_, requires_grad, name
        self.scope: Block | None = None  # Where it was built. Passes do not keep this current.

    def __repr__(self) -> str:
        return f"<{self.name or 'var'}: {self.type}>"

    def twin(self) -> Var:
        return Var(self.type, self.requires_grad, self.name)


class Operation:
    """One application of an op."""

    __slots__ = ("attributes", "blocks", "checked", "inputs", "location", "op", "results", "role")

    def __init__(
        self,
        op: Op,
        inputs: Iterable[Var],
        results: Iterable[Var],
        attributes: Attributes | None = None,
        blocks: Sequence[Block] = (),
        location: Span | None = None,
        role: Role = Role.FORWARD,
        checked: bool = False,
    ) -> None:
        self.op, self.inputs, self.results = op, list(inputs), list(results)
        self.attributes, self.blocks = attributes or {}, tuple(blocks)
        self.location, self.role = location, role
        self.checked = checked  # Whether it is valid is known only when it runs.

    @property
    def type(self) -> str:
        return self.op.name

    @property
    def result(self) -> Var:
        (result,) = self.results
        return result

    @property
    def executed_blocks(self) -> tuple[Block, ...]:
        """Those that may run when it does."""
        return () if self.op.deferred else self.blocks

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.inputs} -> {self.results}>"

    def reads(self) -> list[Var]:
        """Its operands, then the outer variables that its blocks read."""
        if not self.blocks or self.op.deferred:
            return self.inputs
        return list(dict.fromkeys([*self.inputs, *(var for block in self.blocks for var in block.free_vars())]))

    def controls(self) -> list[Var]:
        """The values that decide which of its blocks run, and how often."""
        return [*self.inputs[:1], *(self.blocks[0].yields[:1] if self.op is WHILE else ())]

    def edges(self) -> list[Edge]:
        """How values pass unchanged into, round and out of its executed blocks, or from a loop into its lists."""
        if self.op.loops:
            loop, body = Loop(self), self.blocks[0]
            return [
                *_edges(loop.next, loop.final, (body,), self),
                *_edges(loop.initial, loop.final, (), body),
                *_edges(loop.initial, loop.params, (body,), None),
                *_edges(loop.next, loop.params, (body, self), None),
                *_edges(loop.collected, loop.lists, (body,), None),
            ]
        others = self.blocks[::-1] if self.op is IF else [None]
        arms = zip(self.executed_blocks, others, strict=False)
        return [edge for arm, other in arms for edge in _edges(arm.yields, self.results, (arm,), other)]

    def has_effects(self) -> bool:
        """Whether dropping it could be noticed: it acts on the world, or it may raise."""
        if self.op.effect or (self.checked and not self.role):
            return True
        return any(operation.has_effects() for block in self.executed_blocks for operation in block.ops)

    def copy(self, renames: dict[Var, Var]) -> Operation:
        """A copy with new results, which are added to `renames`."""
        inputs = [renames.get(var, var) for var in self.inputs]
        blocks = self.blocks if self.op.deferred else [block.copy(renames) for block in self.blocks]
        results = [var.twin() for var in self.results]
        renames.update(zip(self.results, results, strict=True))
        return Operation(self.op, inputs, results, self.attributes, blocks, self.location, self.role, self.checked)


class Block:
    """Operations that run in order, from its parameters to the values that it yields."""

    __slots__ = ("is_open", "ops", "params", "yields")

    def __init__(self, params: Iterable[Var] = (), ops: Iterable[Operation] = (), yields: Iterable[Var] = ()) -> None:
        self.params, self.ops, self.yields = list(params), list(ops), list(yields)
        self.is_open = False

    def add_param(self, type_: Type, requires_grad: bool = False, name: str = "") -> Var:
        param = Var(type_, requires_grad, name)
        param.scope = self
        self.params.append(param)
        return param

    def walk(self) -> Iterator[Operation]:
        """Every op, nested ones after their owner."""
        for operation in self.ops:
            yield operation
            for block in operation.blocks:
                yield from block.walk()

    def walk_executed(self) -> Iterator[Operation]:
        """As `walk`, without the blocks of deferred ops."""
        for operation in self.ops:
            yield operation
            for block in operation.executed_blocks:
                yield from block.walk_executed()

    def producers(self) -> dict[Var, Operation]:
        return {var: operation for operation in self.ops for var in operation.results}

    def free_vars(self) -> list[Var]:
        defined, free = set(self.params), dict[Var, None]()
        for operation in self.ops:
            free.update((var, None) for var in operation.reads() if var not in defined)
            defined.update(operation.results)
        free.update((var, None) for var in self.yields if var not in defined)
        return list(free)

    def rename(self, renames: Mapping[Var, Var]) -> None:
        """Replace every read of a key of `renames`, in nested blocks too."""
        for operation in self.ops:
            operation.inputs = [renames.get(var, var) for var in operation.inputs]
            for block in operation.executed_blocks:
                block.rename(renames)
        self.yields = [renames.get(var, var) for var in self.yields]

    def copy(self, renames: dict[Var, Var]) -> Block:
        params = [param.twin() for param in self.params]
        renames.update(zip(self.params, params, strict=True))
        ops = [operation.copy(renames) for operation in self.ops]
        return Block(params, ops, [renames.get(var, var) for var in self.yields])


Step: TypeAlias = Block | Operation  # What a run may or may not do: enter a block, or go round a loop again.


class Edge(NamedTuple):
    source: Var
    target: Var
    taken: tuple[Step, ...]  # What a run has done if it uses this edge.
    skipped: Step | None  # What it has then not done.


def _edges(sources: list[Var], targets: list[Var], taken: tuple[Step, ...], skipped: Step | None) -> list[Edge]:
    return [Edge(source, target, taken, skipped) for source, target in zip(sources, targets, strict=False)]


class Loop:
    """The parts of a `while` or a `for`, by name. The lists are copies, which `store` writes back."""

    __slots__ = ("body", "collected", "final", "index", "initial", "lists", "next", "operation", "params")

    def __init__(self, operation: Operation) -> None:
        (body,), is_counted = operation.blocks, operation.op is FOR
        self.operation, self.body = operation, body
        self.index = body.params[0] if is_counted else None  # Only a `for` has one.
        self.initial, self.params = operation.inputs[1:], body.params[is_counted:]
        yields, size = body.yields[not is_counted :], len(self.params)
        self.next, self.collected = yields[:size], yields[size:]
        self.final, self.lists = operation.results[:size], operation.results[size:]

    @property
    def control(self) -> Var:
        """The count of a `for`, or the first condition of a `while`."""
        return self.operation.inputs[0]

    @property
    def condition(self) -> Var | None:
        """Whether a `while` goes round again."""
        return self.body.yields[0] if self.index is None else None

    def store(self) -> None:
        is_counted = self.index is not None
        self.operation.inputs[1:], self.operation.results = self.initial, self.final + self.lists
        self.body.params[is_counted:], self.body.yields[not is_counted :] = self.params, self.next + self.collected


class Program:
    """A root block, whose parameters are the inputs and whose yields are the outputs."""

    def __init__(self, body: Block | None = None) -> None:
        self.body = body or Block()

    def global_block(self) -> Block:
        return self.body

    @property
    def blocks(self) -> list[Block]:
        return [self.body, *(block for operation in self.body.walk_executed() for block in operation.executed_blocks)]

    @property
    def num_blocks(self) -> int:
        return len(self.blocks)

    def clone(self) -> Program:
        return Program(self.body.copy({}))

    def draw(self, path: str | os.PathLike[str] | None = None, by: str | None = None) -> Drawing:
        """A picture of the graph, which a notebook shows. `path` may end in .svg, .png, .pdf or .dot.

        There is a box for each "op", library "call" or source "line". By default, the finest that stays legible.
        """
        from .drawing import Drawing

        drawing = Drawing(self, by)
        if path is not None:
            drawing.save(path)
        return drawing

    def _repr_svg_(self) -> str | None:
        from .drawing import inline_svg

        return inline_svg(self)

    def __str__(self) -> str:
        from .text import to_text

        return to_text(self)
