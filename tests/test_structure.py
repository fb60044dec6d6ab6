"""What import-linter does not check: how many files may import one another."""

import ast
from importlib.util import resolve_name
from pathlib import Path

from dy2static.ir.graphs import reachable

ROOT = Path(__file__).parent.parent
LARGEST_CYCLE = 3


def imports():
    """Each pair of modules, with the imports inside functions and those only for type checkers."""
    files = {
        ".".join(["dy2static", *path.relative_to(ROOT).with_suffix("").parts[folder == "dy2static" :]]): path
        for folder in ("dy2static", "ir", "backward", "executor")
        for path in (ROOT / folder).rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in files}
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                targets = [each if (each := f"{source}.{alias.name}") in modules else source for alias in node.names]
            else:
                targets = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            yield from ((name.removesuffix(".__init__"), target) for target in modules.intersection(targets))


def test_import_cycles_are_small():
    edges = set(imports())
    assert ("dy2static.runtime.trace", "dy2static.runtime.guards") in edges
    below = {module: reachable([module], edges) for module in {importer for importer, _ in edges}}
    cycles = {frozenset(other for other in found if module in below.get(other, ())) for module, found in below.items()}
    assert [sorted(cycle) for cycle in cycles if len(cycle) > LARGEST_CYCLE] == []
