"""From a function's source to code that calls the runtime wherever a tensor could make a difference."""

from __future__ import annotations

import ast
import dis
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType
from typing import Any

import gast

from .accesses import WrapAccesses
from .calls import WrapCalls
from .chains import SplitChains
from .class_context import ExpandSuper
from .control_flow import LowerControlFlow
from .depth import room_for
from .expressions import LowerExpressions
from .jumps import LowerJumps
from .names import parameter_names
from .protection import InlineYields, SplitProtected
from .source import compile_function, find_definition
from .statements import SimplifyStatements
from .syntax import PREFIX, RUNTIME, Node, Transformer
from .temporaries import MarkTemporaries
from .variables import ExposeVariables

__all__ = [
    "RUNTIME",
    "YIELD",
    "Converted",
    "as_written",
    "bound",
    "convert",
    "convert_inlining",
    "convert_tree",
    "is_converted",
]

YIELD = f"{PREFIX}yield"
_MARK = "converted by dy2static"


@dataclass
class Converted:
    tree: Node
    code: CodeType

    def bind(self, original: FunctionType, runtime: object) -> FunctionType:
        return bound(self.code, original, runtime)

    def source(self) -> str:
        """The tree as text, for people. astor wraps long lines but does not know the newer syntax."""
        with room_for(self.tree, self.code, is_converted=True):
            return self._text()

    def _text(self) -> str:
        import astor

        tree = ast.fix_missing_locations(gast.gast_to_ast(self.tree))
        plain = ast.unparse(tree) + "\n"
        try:
            wrapped: str = astor.to_source(tree)
            return wrapped if ast.dump(ast.parse(wrapped)) == ast.dump(ast.parse(plain)) else plain
        except (AttributeError, AssertionError, SyntaxError, ValueError):
            return plain


def bound(code: CodeType, original: FunctionType, runtime: object) -> FunctionType:
    """A function with the new code, and the original's globals, defaults and closure cells."""
    cells = dict(zip(original.__code__.co_freevars, original.__closure__ or (), strict=True))
    closure = tuple(CellType(runtime) if name == RUNTIME else cells[name] for name in code.co_freevars)
    made = FunctionType(code, original.__globals__, original.__name__, original.__defaults__, closure)
    made.__kwdefaults__, made.__qualname__ = original.__kwdefaults__, original.__qualname__
    return made


def _passes(code: CodeType, tree: Node, free_names: Sequence[str]) -> list[Transformer]:
    receiver = parameter_names(tree)[:1] if "__class__" in free_names else []
    return [
        *map(ExpandSuper, receiver),
        SimplifyStatements(),
        SplitChains(),
        LowerJumps(code.co_filename),
        SplitProtected(),
        MarkTemporaries(),
        ExposeVariables(set(free_names), code.co_filename),
        LowerControlFlow(),
        LowerExpressions(),
        WrapCalls(),
        WrapAccesses(),
    ]


def convert(original: FunctionType) -> Converted | None:
    """None if the function's source cannot be found."""
    return _converted(original, [])


def convert_inlining(original: FunctionType) -> Converted | None:
    """A generator as a plain function, which calls its keyword argument `YIELD` wherever it would yield."""
    if is_converted(original.__code__):
        return None
    found = _converted(original, [InlineYields(YIELD)])
    return found if found and not found.code.co_flags & inspect.CO_GENERATOR else None


def _converted(original: FunctionType, first: Sequence[Transformer]) -> Converted | None:
    code = original.__code__
    tree = find_definition(original)
    return None if tree is None else convert_tree(tree, code.co_freevars, code, first)


def convert_tree(tree: Node, free_names: Sequence[str], code: CodeType, first: Sequence[Transformer] = ()) -> Converted:
    """`tree` is the function that has this code, or is made of its statements."""
    with room_for(tree, code):
        for each in (*first, *_passes(code, tree, free_names)):
            tree = each.visit(tree)
        compiled = compile_function(tree, (RUNTIME, *free_names), code).replace(co_name=code.co_name)
        return Converted(tree, _finished(compiled, code.co_name, _inner_functions(code)))


def _signature(code: CodeType) -> tuple[Any, ...]:
    return code.co_name, code.co_firstlineno, code.co_varnames[: code.co_argcount]


def _inner_functions(code: CodeType) -> list[CodeType]:
    return [inner for each in code.co_consts if isinstance(each, CodeType) for inner in (each, *_inner_functions(each))]


def _finished(code: CodeType, owner: str, originals: list[CodeType]) -> CodeType:
    """Blocks that became functions take the name of the function that they were in, for tracebacks."""
    name = owner if code.co_name.startswith(PREFIX) or code.co_name == "<lambda>" else code.co_name
    is_class_body = not code.co_flags & 0x1  # CO_OPTIMIZED
    if is_class_body:
        return code
    constants: list[Any] = [
        _finished(each, name, originals) if isinstance(each, CodeType) else each for each in code.co_consts
    ]
    written = tuple(each for each in originals if _signature(each) == _signature(code))
    return code.replace(co_name=name, co_consts=(*constants, written, _MARK))


def as_written(function: FunctionType) -> CodeType | None:
    """The unconverted code of a function that converted code has defined, unless it may assign a nonlocal."""
    if not is_converted(function.__code__) or len(found := function.__code__.co_consts[-2]) != 1:
        return None
    code: CodeType = found[0]
    steps = [step for each in (code, *_inner_functions(code)) for step in dis.get_instructions(each)]
    assigns = any(step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in code.co_freevars for step in steps)
    return None if assigns or not set(code.co_freevars) <= set(function.__code__.co_freevars) else code


def is_converted(code: CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is _MARK
