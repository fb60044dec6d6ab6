"""Room on the stack for a deep syntax tree, such as that of a sum of thousands of terms.

Python's parser and compiler recurse on the depth of an expression, as do gast and the visitors of `ast`.
"""

from __future__ import annotations

import ast
import contextlib
import sys
from collections.abc import Iterator
from types import CodeType

from dy2static.executor import locks
from dy2static.ir.errors import ConversionError, Span

from .syntax import Node

DEEPEST = 5_000  # Python itself stops at about 3,000. Far more could overflow the C stack.
_FRAMES_PER_LEVEL = 16  # The passes make up to four levels of one, and a visitor takes up to four frames for each.
_SHALLOW = 12

_lock = locks.awaited_by_fork()  # The limit is the whole process's.


def depth_of(tree: Node) -> int:
    depth, level = 0, [tree]
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


@contextlib.contextmanager
def more_frames(count: int) -> Iterator[None]:
    with _lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + count)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


@contextlib.contextmanager
def room_for(tree: Node, code: CodeType, is_converted: bool = False) -> Iterator[None]:
    depth = depth_of(tree)
    refusal = ConversionError(
        "An expression or a chain of statements in this function is nested too deep to convert.",
        fix="Give some of its parts to variables.",
        at=Span(code.co_filename, code.co_firstlineno, code.co_name),
    )
    if depth > DEEPEST and not is_converted:
        raise refusal
    try:
        with more_frames(depth * _FRAMES_PER_LEVEL) if depth > _SHALLOW else contextlib.nullcontext():
            yield
    except RecursionError:
        if depth <= _SHALLOW:  # It is the calls that lead here that are too deep.
            raise
        raise refusal from None
