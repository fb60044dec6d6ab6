"""Small pieces of C syntax."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dy2static.ir.dims import Dim, Symbol

_CALLS = {"//": "floor_divide_i64", "max": "larger", "min": "smaller"}


def size_text(dim: Dim, name: Callable[[Symbol], str]) -> str:
    """`dim` as a 64-bit expression, with `name` giving the variable of each leaf."""
    if isinstance(dim, int):
        return f"{dim}LL" if abs(dim) > 999 else str(dim)
    if dim.operator == "leaf":
        return name(dim)
    operands = [size_text(operand, name) for operand in dim.operands if (dim.operator, operand) != ("*", 1)]
    if dim.operator in _CALLS:
        return f"{_CALLS[dim.operator]}({', '.join(operands)})"
    return f"({f' {dim.operator} '.join(operands)})"


class Lines:
    def __init__(self, depth: int = 0) -> None:
        self.lines: list[str] = []
        self.depth = depth

    def add(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    @contextmanager
    def braces(self, heading: str = "") -> Iterator[None]:
        self.add(f"{heading} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self.add("}")

    def text(self) -> str:
        return "\n".join(line for line in self.lines if line.strip()) + "\n"
