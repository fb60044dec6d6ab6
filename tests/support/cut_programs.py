"""Generated NumPy programs with calls that cannot be traced at random places, so that they run as pieces."""

import ast
import random
import warnings
import zlib
from unittest import mock

import dy2static as ds
from dy2static.jit import worth

from . import numpy_programs, plain
from .program_check import Verdict


class _Spoiling(ast.NodeTransformer):
    """Puts a foreign call beside some statements, and into others, which Python then runs itself."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.share = self.random.choice([0.1, 0.3, 0.9])

    def visit(self, node):
        self.generic_visit(node)
        if not isinstance(node, ast.stmt) or isinstance(node, ast.FunctionDef) or self.random.random() > self.share:
            return node
        field = next((name for name in ("value", "test", "iter") if getattr(node, name, None)), None)
        if field is None or self.random.random() < 0.4:
            return [ast.parse("crc32(b'')").body[0], node]
        setattr(node, field, ast.parse(f"(crc32(b''), {ast.unparse(getattr(node, field))})[1]").body[0].value)
        return node


def program_from(seed):
    tree = _Spoiling(seed).visit(ast.parse(numpy_programs.program_from(seed)))
    tree.body[0].body.insert(2, ast.parse("crc32(b'')").body[0])
    return ast.unparse(tree) + "\n"


def check(source, executor):
    with warnings.catch_warnings(action="ignore"), mock.patch.object(worth, "pays", return_value=True):
        try:
            function = plain.function_from(source, "main", crc32=zlib.crc32)
            numpy_programs.compare(function, ds.to_static(function, backend=executor), len(source), executor)
        except ds.ConversionError as error:
            is_expected = "would have to pass through" in error.problem
            return Verdict("refused" if is_expected else "different", error.problem if is_expected else str(error))
        except AssertionError as difference:
            return Verdict("different", str(difference))
    return Verdict("equal")
