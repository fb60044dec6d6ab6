"""Finding a function's syntax tree, and making sure that it is that function's."""

from __future__ import annotations
import __future__

import ast
import bisect
import copy
import dis
import functools
import linecache
import symtable
import sys
import warnings
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

import gast

from .class_context import ManglePrivateNames
from .depth import DEEPEST, more_frames, room_for
from .syntax import PREFIX, Node, at, function, parameters

# These differ with how a module was compiled: a statement at a time, or with other imports in sight.
_INCIDENTAL = {"EXTENDED_ARG", "PUSH_NULL", "NOP", "PRECALL", "KW_NAMES"}


def find_definition(original: FunctionType) -> Node | None:
    """As a `def`, even for a lambda."""
    tree = find_tree(original.__code__, original.__globals__)
    if isinstance(tree, gast.Lambda):
        return at(tree, function(f"{PREFIX}lambda", tree.args, [at(tree.body, gast.Return(tree.body))]))
    return tree


def find_tree(code: CodeType, module_globals: dict[str, Any]) -> Node | None:
    """The `def` or lambda that compiles to `code`. None if there is no source, or it has been edited since."""
    for text in _texts(code.co_filename, module_globals):
        candidates = _functions_in(text).get((code.co_name, code.co_firstlineno), [])
        for original, class_name in candidates:
            with room_for(original, code):
                tree = gast.ast_to_gast(original)
                if isinstance(tree, gast.FunctionDef):
                    tree.decorator_list = []
                tree = ManglePrivateNames(class_name).visit(tree)
                try:
                    compiled = compile_function(tree, code.co_freevars, code)
                    if not _is_same_code(compiled, code):  # A long call on an imported name is compiled otherwise.
                        compiled = compile_function(tree, code.co_freevars, code, _imported(text))
                except SyntaxError:
                    continue
            if _is_same_code(compiled, code):
                return tree
    return None


def _texts(filename: str, module_globals: dict[str, Any]) -> Iterator[str]:
    yield "".join(linecache.getlines(filename, module_globals))
    if filename == "<string>":  # Perhaps `python -c`.
        yield from sys.orig_argv[1:]
    else:
        linecache.checkcache(filename)  # The module may have been reloaded.
        yield "".join(linecache.getlines(filename, module_globals))


def _imported(text: str) -> list[str]:
    with warnings.catch_warnings(action="ignore"), more_frames(DEEPEST):
        return [each.get_name() for each in symtable.symtable(text, "", "exec").get_symbols() if each.is_imported()]


def _parsed(text: str) -> ast.AST:
    try:
        return ast.parse(text)
    except RecursionError:
        with more_frames(DEEPEST):
            return ast.parse(text)


@functools.lru_cache(maxsize=32)
def _functions_in(text: str) -> dict[tuple[str, int], list[tuple[ast.AST, str]]]:
    """Each function by its name and first line, with the name of the class that it is written in."""
    found: dict[tuple[str, int], list[tuple[ast.AST, str]]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[tuple[ast.AST, str]] = [(_parsed(text), "")]
    except (SyntaxError, ValueError):
        return found
    while pending:
        node, class_name = pending.pop()
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append((node, class_name))
        elif isinstance(node, ast.FunctionDef):
            first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            found.setdefault((node.name, first_line), []).append((node, class_name))
        inner = node.name if isinstance(node, ast.ClassDef) else class_name
        pending += [(child, inner) for child in ast.iter_child_nodes(node)]
    return found


def compile_function(tree: Node, free_names: Sequence[str], like: CodeType, imported: Sequence[str] = ()) -> CodeType:
    """The code of a function that reads `free_names` from a closure. Defaults are not part of it."""
    tree = copy.copy(tree)
    tree.args = copy.copy(tree.args)
    tree.args.defaults, tree.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
    if isinstance(tree, gast.Lambda):
        body = [gast.Expr(tree)]
    else:
        tree.type_params = []
        body = [tree] if tree.name in free_names else [gast.Global([tree.name]), tree]
    enclosing = gast.copy_location(function("_d2s_enclosing", parameters(*free_names), body), tree)
    module = gast.gast_to_ast(gast.Module([enclosing], []))
    _fill_positions(module.body[0])
    module.body += ast.parse("\n".join(f"import {name}" for name in imported)).body
    with warnings.catch_warnings(action="ignore"):
        flags = like.co_flags & __future__.annotations.compiler_flag
        compiled = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    return _nested(_nested(compiled)[0])[-1]


def _fill_positions(root: Any) -> None:
    pending = [root]
    while pending:
        parent = pending.pop()
        children: list[Any] = list(ast.iter_child_nodes(parent))
        for node in children:
            if getattr(node, "lineno", None) is None or getattr(node, "end_lineno", None) is None:
                if not node._fields and not isinstance(node, ast.stmt):
                    continue  # Operators and contexts, which have no position.
                node.lineno, node.col_offset = parent.lineno, parent.col_offset
                node.end_lineno, node.end_col_offset = parent.lineno, parent.col_offset
                if parent.end_lineno == parent.lineno:
                    node.end_col_offset = parent.end_col_offset
            pending.append(node)


def _nested(code: CodeType) -> list[CodeType]:
    return [each for each in code.co_consts if isinstance(each, CodeType)]


def _instructions(code: CodeType) -> list[Any]:
    """What the code does. A jump or a handler gives its target as a count of the instructions that matter."""
    bytecode: Any = dis.Bytecode(code)
    kept = [step for step in bytecode if step.opname not in _INCIDENTAL]
    position = functools.partial(bisect.bisect_left, [step.offset for step in kept])
    handlers = {
        i: position(entry.target)
        for entry in bytecode.exception_entries
        for i in range(position(entry.start), position(entry.end))
    }
    steps: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], handlers]
    for step in kept:
        argument: Any = sorted(map(repr, step.argval)) if isinstance(step.argval, frozenset) else repr(step.argval)
        if isinstance(step.argval, CodeType):
            argument = _instructions(step.argval)
        elif step.opcode in dis.hasjrel:
            argument = position(step.argval)
        elif isinstance(step.argval, str) and "<locals>" in step.argval:
            argument = None
        steps.append((step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument))
    return steps


def _vocabulary(code: CodeType) -> set[str]:
    numbers = {repr(each) for each in code.co_consts if isinstance(each, (int, float))}
    return numbers.union(code.co_names, code.co_varnames, *map(_vocabulary, _nested(code)))


def _is_same_code(compiled: CodeType, actual: CodeType) -> bool:
    if "@pytest_ar" in _vocabulary(actual):  # pytest rewrote its asserts, which only adds to it.
        return _vocabulary(compiled) - {"AssertionError"} <= _vocabulary(actual)
    return _instructions(compiled) == _instructions(actual)
