"""A program as a picture, laid out by Graphviz."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import shutil
import subprocess
import textwrap
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import numpy as np

from . import labels, ops
from .program import FUSION_GROUP, IF, Block, Operation, Program, Role, Var

_PICTURES, _SOURCES = ("svg", "png", "pdf"), ("dot", "gv")
_GRAINS = ("op", "call", "line")
_LEGIBLE = 250  # Nodes.
_LARGE, _MOST_LONG_EDGES = 400, 40  # Beyond so many nodes or edges, the layout is quick rather than tidy.
_LONGEST_LINE, _MOST_LINES = 44, 4
_BLOCK = 'style="filled,rounded" fillcolor="#ffffffb0" color="#404040" fontsize=11'
_NEAR, _FAR = "weight=8", 'color="#a8a8a8"'
# The colours of each region's background and of its ops.
_REGIONS = {
    "forward": ("#f3f8fd", "#d6e6f7"),
    "seed": ("#fffbea", "#fbe9a6"),
    "backward": ("#fef4f0", "#f9d9cb"),
    "after backward": ("#f3faf2", "#d5ecd0"),
}


class Drawing:
    """`source` is in Graphviz's DOT language. A notebook shows the picture."""

    def __init__(self, program: Program, by: str | None = None) -> None:
        if by is not None and by not in _GRAINS:
            raise ValueError(f"`by` must be one of {', '.join(_GRAINS)}, but is {by!r}")
        for self.by in [by] if by else _GRAINS:
            graph = _Graph(program.body, self.by)
            if len(graph.homes) <= _LEGIBLE:
                break
        self.source, self.node_count = graph.source(), len(graph.homes)

    def rendered(self, form: str = "svg") -> bytes:
        if (dot := shutil.which("dot")) is None:
            raise RuntimeError(
                "drawing needs Graphviz's `dot` program on the PATH: install it, as with `apt install graphviz` or "
                "`conda install graphviz`. A .dot file can be written without it."
            )
        done = subprocess.run([dot, f"-T{form}"], input=self.source.encode(), capture_output=True, check=False)
        if done.returncode:
            raise RuntimeError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()[:1000]}")
        return done.stdout

    def save(self, path: str | os.PathLike[str]) -> None:
        form = Path(path).suffix[1:].lower()
        if form not in (*_PICTURES, *_SOURCES):
            raise ValueError(f"a drawing's path must end in .svg, .png, .pdf or .dot, but is {os.fspath(path)!r}")
        Path(path).write_bytes(self.source.encode() if form in _SOURCES else self.rendered(form))

    def _repr_svg_(self) -> str:
        return self.rendered().decode()

    def __repr__(self) -> str:
        return "<a program's drawing: save(path) writes it, and a notebook shows it>"


def inline_svg(program: Program) -> str | None:
    """For a notebook that was not asked for a picture: None if it would be slow to make, or cannot be made."""
    if shutil.which("dot") is None or (drawing := Drawing(program)).node_count > _LARGE:
        return None
    return drawing._repr_svg_()


def _quoted(*lines: str) -> str:
    """Graphviz gives a meaning to backslashes and to HTML entities, even between quotes."""
    shown = (labels.printable(line).replace("\n", "\\n") for line in lines if line)
    short = (line if len(line) <= _LONGEST_LINE else f"...{line[3 - _LONGEST_LINE :]}" for line in shown)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in short)
    return '"' + "\\n".join(escaped) + '"'


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, _LONGEST_LINE, max_lines=_MOST_LINES, placeholder=" ...")


def _shortened(names: Sequence[str]) -> str:
    """As in "fc.weight, .bias"."""
    owners = [name.rpartition(".")[0] for name in names]
    return ", ".join(
        name.removeprefix(owner) if owner == before else name
        for name, owner, before in zip(names, owners, [None, *owners], strict=False)
    )


def _members(operation: Operation) -> list[Operation]:
    return operation.blocks[0].ops if operation.op is FUSION_GROUP else [operation]


def _seeds(block: Block) -> set[Operation]:
    """A gradient that is taken inside the traced function starts from an `identity` among the forward ops."""
    read_by_forward = {var for each in block.ops if Role.BACKWARD not in each.role for var in each.reads()}
    starts = (each for each in block.ops if each.op is ops.identity and Role.BACKWARD not in each.role)
    read_by_backward = {var for each in block.ops if Role.BACKWARD in each.role for var in each.reads()}
    return {each for each in starts if each.result in read_by_backward and each.result not in read_by_forward}


def _regions(block: Block) -> dict[Operation, str]:
    """Of each op, and of each member of a kernel. A kernel that mixes regions lies in the latest of them."""
    regions: dict[Operation, str] = {}
    seeds, from_gradients = _seeds(block), set[Var]()
    for operation in block.ops:
        members = _members(operation)
        for each in members:
            if Role.LOSS in each.role or each in seeds:
                regions[each] = "seed"
            elif Role.BACKWARD in each.role:
                regions[each] = "backward"
            else:
                regions[each] = "forward" if from_gradients.isdisjoint(each.reads()) else "after backward"
            if regions[each] != "forward":
                from_gradients.update(each.results)
        if operation.op is FUSION_GROUP:
            regions[operation] = max((regions[each] for each in members), key=list(_REGIONS).index)
            results = zip(operation.results, operation.blocks[0].yields, strict=True)
            from_gradients.update([outer for outer, inner in results if inner in from_gradients])
    return regions


def _numbers(body: Block) -> Iterator[tuple[Var, str]]:
    """A constant scalar has no node. It is written into the ops that read it."""
    for each in body.walk_executed():
        if each.op is ops.fill_constant and not each.result.shape and Role.LOSS not in each.role:
            value = each.attributes["value"]
            yield each.result, f"{value:.4g}" if isinstance(value, float) else str(value)


class _Graph:
    def __init__(self, body: Block, by: str) -> None:
        self.by = by
        self.lines: list[str] = []
        self.reads: list[tuple[Var, str]] = []  # Edges come last, since naming a node in a cluster would move it there.
        self.control: list[str] = []
        self.homes: dict[str, str] = {}  # Each node's colour, which tells its region.
        self.nodes: dict[Var, str] = {}
        self.numbers = dict(_numbers(body))
        self.count, self.colour = itertools.count(), "white"
        self.weights: dict[Var, str] = {}  # Like constants, they have no node but in the finest picture.
        read = {*body.yields, *(var for operation in body.ops for var in operation.reads())}
        for position, param in enumerate(body.params):
            if by != "op" and "." in param.name:
                self.weights[param] = param.name.removeprefix("self.")
            elif param in read:
                self.nodes[param] = self._node([param.name or f"input {position}", str(param.type)], shape="ellipse")
        self.regions = _regions(body)
        for name, (background, _) in _REGIONS.items():
            if operations := [each for each in body.ops if self.regions[each] == name]:
                style = f'style="filled,rounded" fillcolor="{background}" color="#c8c8c8" fontsize=14'
                with self._cluster(name, style):
                    self._operations(operations)
        self.colour = "white"
        self._outputs(body.yields)

    def _outputs(self, outputs: Sequence[Var]) -> None:
        """Equal constants, as the flags of most gradients are, share a node. So do the outputs of a coarse box."""
        alike = collections.defaultdict[Hashable, list[int]](list)
        for position, var in enumerate(outputs):
            alike[self.numbers.get(var, position if self.by == "op" else self.nodes.get(var, position))].append(
                position
            )
        for positions in alike.values():
            var, text = outputs[positions[0]], _wrapped(f"output {', '.join(map(str, positions))}")
            if var in self.numbers:
                self._node([*text, f"= {self.numbers[var]}"], (), "ellipse", "peripheries=2")
            else:
                self._node([*text, str(var.type) * (len(positions) == 1)], [var], "ellipse", "peripheries=2")

    def source(self) -> str:
        pairs = [*dict.fromkeys((self.nodes[var], reader) for var, reader in self.reads if var in self.nodes)]
        sources, backward = ("white", _REGIONS["forward"][1]), _REGIONS["backward"][1]
        saving = {(a, b) for a, b in pairs if self.homes[a] in sources and self.homes[b] == backward}
        if self.by != "op":  # What backward reads of forward would hide all else.
            pairs, saving = [pair for pair in pairs if pair not in saving], set()
        is_large = len(self.homes) > _LARGE or len(saving) > _MOST_LONG_EDGES
        quick = "nslimit=1 nslimit1=1 mclimit=0.2 splines=line" * is_large
        heading = [
            f'graph [fontname="Helvetica" labeljust=l newrank=true ranksep=0.28 nodesep=0.2 {quick}]',
            'node [fontname="Helvetica" fontsize=10 style="filled,rounded" color="#707070" margin=0.08 height=0.3]',
            'edge [fontname="Helvetica" fontsize=9 color="#707070" arrowsize=0.6]',
        ]
        # An op stays close to its own region, and the long edges between regions recede.
        edges = [f"{a} -> {b} [{_NEAR if self.homes[a] == self.homes[b] else _FAR}]" for a, b in pairs]
        statements = [*heading, *self.lines, *edges, *dict.fromkeys(self.control)]
        return "digraph program {\n" + "".join(f"  {line}\n" for line in statements) + "}\n"

    @contextlib.contextmanager
    def _cluster(self, title: str, style: str) -> Iterator[None]:
        self.lines.append(f"subgraph cluster_{next(self.count)} {{ graph [label={_quoted(title)} {style}]")
        yield
        self.lines.append("}")

    def _node(self, text: Sequence[str], inputs: Sequence[Var] = (), shape: str = "box", more: str = "") -> str:
        name = f"n{next(self.count)}"
        if weights := [self.weights[var] for var in dict.fromkeys(inputs) if var in self.weights]:
            text = [*text, *_wrapped(f"reads {_shortened(weights)}")]
        if self.by == "op" and any(var in self.numbers for var in inputs) and len(inputs) <= 4:
            text = [f"{text[0]}({', '.join(self.numbers.get(var, '_') for var in inputs)})", *text[1:]]
        self.lines.append(f'{name} [label={_quoted(*text)} shape={shape} fillcolor="{self.colour}" {more}]')
        self.reads += [(var, name) for var in inputs]
        self.homes[name] = self.colour
        return name

    def _operations(self, operations: Sequence[Operation]) -> None:
        drawn = [each for each in operations if not any(var in self.numbers for var in each.results)]
        for _, neighbours in itertools.groupby(drawn, self._box_of):
            operation, *rest = neighbours
            if operation in self.regions:
                self.colour = _REGIONS[self.regions[operation]][1]
            if operation.op is IF:
                self._branch(operation)
            elif operation.op.loops:
                self._loop(operation)
            elif self.by != "op":
                self._summary([operation, *rest])
            elif operation.op is FUSION_GROUP:
                self._kernel(operation)
            else:
                types = ", ".join(str(var.type) for var in operation.results)
                text = [operation.type, _settings(operation), types, labels.place(operation.location)]
                self.nodes.update(dict.fromkeys(operation.results, self._node(text, operation.inputs)))

    def _box_of(self, operation: Operation) -> Hashable:
        """Neighbours for which this is equal share a box."""
        if self.by == "op" or (operation.executed_blocks and (self.by == "call" or operation.op is not FUSION_GROUP)):
            return operation
        at = _members(operation)[-1].location
        return at if self.by == "call" or at is None else at[:2]

    def _summary(self, operations: Sequence[Operation]) -> None:
        members = [each for operation in operations for each in _members(operation)]
        calls = [
            name
            for name, _ in itertools.groupby((each.location and each.location.api) or each.type for each in members)
        ]
        results = dict.fromkeys(var for each in operations for var in each.results)
        read = [var for each in operations for var in each.reads()]
        inputs, final = [var for var in read if var not in results], results.keys() - read
        largest = max(
            filter(final.__contains__, reversed(results)),
            key=lambda var: len(getattr(var.type, "shape", ())),
            default=None,
        )
        text = [
            *_wrapped(labels.tally(calls)),
            "" if largest is None else str(largest.type),
            labels.place(members[-1].location),
        ]
        self.nodes.update(dict.fromkeys(results, self._node(text, inputs)))

    def _kernel(self, operation: Operation) -> None:
        (body,) = operation.blocks
        with self._cluster("kernel", 'style="filled,rounded" fillcolor="#00000010" color="#909090" fontsize=10'):
            self._operations(body.ops)
        self.nodes.update(zip(operation.results, map(self.nodes.__getitem__, body.yields), strict=True))

    def _branch(self, operation: Operation) -> None:
        with self._cluster(f"if, {labels.place(operation.location)}".strip(", "), _BLOCK):
            test, ends = self._node(["if"], operation.inputs, "diamond", "style=filled"), []
            for title, block in zip(("then", "else"), operation.blocks, strict=True):
                with self._cluster(title, 'style="dashed,rounded" color="#909090" fontsize=10'):
                    start = self._node([""], shape="point", more="height=0.06")
                    self._operations(block.ops)
                    ends.append(self._node(["yield"], block.yields))
                self.control.append(f"{test} -> {start} [style=dashed arrowhead=none {_NEAR}]")
                self._keep_below(start, block, ends[-1])
            joined = self._node(["end if"])
        self.control += [f"{end} -> {joined} [{_NEAR}]" for end in ends]
        self.nodes.update(dict.fromkeys(operation.results, joined))

    def _loop(self, operation: Operation) -> None:
        (body,) = operation.blocks
        with self._cluster(f"{operation.type}, {labels.place(operation.location)}".strip(", "), _BLOCK):
            head = self._node([operation.type], operation.inputs, "hexagon", "style=filled")
            self.nodes.update(dict.fromkeys(body.params, head))
            self._operations(body.ops)
            end = self._node(["yield"], body.yields)
        self.control.append(f"{head} -> {end} [style=dashed dir=back]")
        self._keep_below(head, body, end)
        self.nodes.update(dict.fromkeys(operation.results, end))

    def _keep_below(self, start: str, block: Block, end: str) -> None:
        """What reads nothing from its own block would otherwise float up, to be near what it does read."""
        local = {var for var in (*block.params, *block.producers()) if var in self.nodes}
        loose = [var for each in block.ops if local.isdisjoint(each.reads()) for var in each.results if var in local]
        self.control += [f"{start} -> {node} [style=invis]" for node in [*map(self.nodes.get, loose), end]]


def _settings(operation: Operation) -> str:
    """The attributes that the result's type does not show already."""
    shown = [
        f"{name}={value}"
        for name, value in operation.attributes.items()
        if name not in ("shape", "dtype", "results", "message")
        and isinstance(value, (int, float, str, tuple, np.generic))
    ]
    text = " ".join(shown).replace(", ", ",")
    return text if len(text) <= _LONGEST_LINE else f"{text[: _LONGEST_LINE - 3]}..."
