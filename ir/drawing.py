"""A program as a picture, laid out by Graphviz."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import subprocess
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from . import labels, ops
from .program import FUSION_GROUP, IF, Block, Operation, Program, Role, Var

_PICTURES, _SOURCES = ("svg", "png", "pdf"), ("dot", "gv")
_LARGE = 400  # Nodes. Beyond that, Graphviz is asked for a quick layout rather than a tidy one.
_LONGEST_LINE = 44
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

    def __init__(self, program: Program) -> None:
        self.source = _Graph(program.body).source()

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
    if shutil.which("dot") is None or sum(1 for _ in program.body.walk()) > _LARGE:
        return None
    return Drawing(program)._repr_svg_()


def _quoted(*lines: str) -> str:
    """Graphviz gives a meaning to backslashes and to HTML entities, even between quotes."""
    shown = (labels.printable(line).replace("\n", "\\n") for line in lines if line)
    short = (line if len(line) <= _LONGEST_LINE else f"...{line[3 - _LONGEST_LINE :]}" for line in shown)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in short)
    return '"' + "\\n".join(escaped) + '"'


def _regions(block: Block) -> dict[Operation, str]:
    """Of each op, and of each member of a kernel. A kernel that mixes regions lies in the latest of them."""
    regions: dict[Operation, str] = {}
    from_gradients: set[Var] = set()
    for operation in block.ops:
        is_kernel = operation.op is FUSION_GROUP
        members = operation.blocks[0].ops if is_kernel else [operation]
        for each in members:
            if Role.BACKWARD in each.role:
                regions[each] = "seed" if Role.LOSS in each.role else "backward"
            else:
                regions[each] = "forward" if from_gradients.isdisjoint(each.reads()) else "after backward"
            if regions[each] != "forward":
                from_gradients.update(each.results)
        if is_kernel:
            regions[operation] = max((regions[each] for each in members), key=list(_REGIONS).index)
            results = zip(operation.results, operation.blocks[0].yields, strict=True)
            from_gradients.update([outer for outer, inner in results if inner in from_gradients])
    return regions


def _numbers(body: Block) -> Iterator[tuple[Var, str]]:
    """A constant scalar has no node. It is written into the ops that read it."""
    for each in body.walk():
        if each.op is ops.fill_constant and not each.result.shape and Role.LOSS not in each.role:
            value = each.attributes["value"]
            yield each.result, f"{value:.4g}" if isinstance(value, float) else str(value)


class _Graph:
    def __init__(self, body: Block) -> None:
        self.lines: list[str] = []
        self.reads: list[tuple[Var, str]] = []  # Edges come last, since naming a node in a cluster would move it there.
        self.control: list[str] = []
        self.homes: dict[str, str] = {}  # Each node's colour, which tells its region.
        self.nodes: dict[Var, str] = {}
        self.numbers = dict(_numbers(body))
        self.count, self.colour = itertools.count(), "white"
        read = {*body.yields, *(var for operation in body.ops for var in operation.reads())}
        for position, param in enumerate(body.params):
            if param in read:
                self.nodes[param] = self._node([param.name or f"input {position}", str(param.type)], shape="ellipse")
        self.regions = _regions(body)
        for name, (background, _) in _REGIONS.items():
            if operations := [each for each in body.ops if self.regions[each] == name]:
                style = f'style="filled,rounded" fillcolor="{background}" color="#c8c8c8" fontsize=14'
                with self._cluster(name, style):
                    self._operations(operations)
        self.colour = "white"
        constants: dict[str, list[str]] = {}  # As the flags of most gradients are.
        for position, var in enumerate(body.yields):
            if var in self.numbers:
                constants.setdefault(self.numbers[var], []).append(str(position))
            else:
                self._node([f"output {position}", str(var.type)], [var], "ellipse", "peripheries=2")
        for number, positions in constants.items():
            listed = textwrap.wrap(f"output {', '.join(positions)}", _LONGEST_LINE)
            self._node([*listed, f"= {number}"], (), "ellipse", "peripheries=2")

    def source(self) -> str:
        quick = "nslimit=1 nslimit1=1 mclimit=0.2 splines=line" if next(self.count) > _LARGE else ""
        heading = [
            f'graph [fontname="Helvetica" labeljust=l newrank=true ranksep=0.28 nodesep=0.2 {quick}]',
            'node [fontname="Helvetica" fontsize=10 style="filled,rounded" color="#707070" margin=0.08 height=0.3]',
            'edge [fontname="Helvetica" fontsize=9 color="#707070" arrowsize=0.6]',
        ]
        pairs = dict.fromkeys((self.nodes[var], reader) for var, reader in self.reads if var in self.nodes)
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
        if any(var in self.numbers for var in inputs) and len(inputs) <= 4:
            text = [f"{text[0]}({', '.join(self.numbers.get(var, '_') for var in inputs)})", *text[1:]]
        self.lines.append(f'{name} [label={_quoted(*text)} shape={shape} fillcolor="{self.colour}" {more}]')
        self.reads += [(var, name) for var in inputs]
        self.homes[name] = self.colour
        return name

    def _operations(self, operations: Sequence[Operation]) -> None:
        for operation in operations:
            if operation in self.regions:
                self.colour = _REGIONS[self.regions[operation]][1]
            if operation.op is FUSION_GROUP:
                self._kernel(operation)
            elif operation.op is IF:
                self._branch(operation)
            elif operation.blocks:
                self._loop(operation)
            elif not any(var in self.numbers for var in operation.results):
                types = ", ".join(str(var.type) for var in operation.results)
                text = [operation.type, _settings(operation), types, labels.place(operation.location)]
                self.nodes.update(dict.fromkeys(operation.results, self._node(text, operation.inputs)))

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
        with self._cluster(f"while, {labels.place(operation.location)}".strip(", "), _BLOCK):
            head = self._node(["while"], operation.inputs, "hexagon", "style=filled")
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
