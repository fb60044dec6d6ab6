"""The expressions to try. A function joins by being registered: unless a table calls it, it is given matrices."""

import ast
import inspect
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

import dy2static as ds
from dy2static.ndarray.library.slopes import SLOPES
from dy2static.ndarray.registry import FUNCTIONS, ROUTINES
from dy2static.ndarray.special import FORMULAS
from dy2static.ndarray.ufuncs import UFUNCS
from dy2static.tensor import api

from .. import library_table
from ..numpy_table import ARRAYS, LINES
from ..plain import function_from


class Case(NamedTuple):
    text: str
    on_tensors: bool = False
    in_numpy: str = ""  # For one on tensors, an expression with the same values.
    family: str = ""  # Its table, if it is one of the library's.
    lacks_a_gradient: bool = False

    @property
    def names(self):
        used = {node.id for node in ast.walk(ast.parse(self.text)) if isinstance(node, ast.Name)}
        return sorted(used & set(ARRAYS))

    @property
    def picks_among_ties(self):
        """Then the library leaves open which of 0.0 and -0.0 it gives."""
        return bool(re.search(r"max|min|clip|sort|topk|unique|median|quantile|percentile|ptp", self.text))

    @property
    def sums_products(self):
        """Then the order of terms and fused multiplication decide the sign of a zero, and NaN or infinity."""
        return bool(
            self.family
            or re.search(r"@|dot|mm\(|matmul|inner|einsum|linalg|inverse|linear|conv|correlate|co(v|rrcoef)", self.text)
        )

    @property
    def may_never_end(self):
        """The library's own iteration may not, once it meets infinity or an enormous order."""
        has_order = any(map(_is_left_to_scipy, re.findall(r"(special\.\w+)\([^)]*,", self.text)))
        iterates = re.search(
            r"lstsq|fit\(|svd\(|pinv|polar|shift\(s|affine|map_coord|null_space|orth\(|logm|(binom|poisson|geom|bernoulli).*(ppf|isf|median)|_are",
            self.text,
        )
        return bool(has_order or iterates or self.family == "solvers")

    @property
    def is_a_routines(self):
        """Whether its values are the library's alone."""
        return bool(self.family or any(map(_is_left_to_scipy, re.findall(r"special\.\w+", self.text))))

    @property
    def calls_a_library(self):
        """For which we have a rule of our own too."""
        return not self.on_tensors and not self.is_a_routines and bool(re.search(r"special|linalg|sort", self.text))

    def function(self, text=None):
        source = f"def case({', '.join(self.names)}):\n    return ({text or self.text})\n"
        return function_from(source, "case", **library_table.NAMES, F=ds.nn.functional)


def _is_left_to_scipy(name):
    return name.startswith("special.") and name not in {f"special.{each}" for each in FORMULAS}


def _where_it_has_slopes(name, operands):
    """An argument that has no derivative, such as an order, is given integers."""
    short = name.removeprefix("special.")
    slopes = (SLOPES.get(short) or SLOPES.get(f"{short}[0]") or {}) if _is_left_to_scipy(name) else {}
    return (
        [each if slope else "j + 1" for each, slope in zip(operands, slopes.values(), strict=True)]
        if slopes
        else operands
    )


def _required(function):
    parameters = inspect.signature(function).parameters.values()
    return [each for each in parameters if each.default is each.empty and each.kind is not each.VAR_KEYWORD]


def _spelt(name):
    return name if name.startswith("special.") else f"np.{name}"


def _expressions(line):
    return [ast.unparse(each) for each in ast.parse(f"[{line}]", mode="eval").body.elts]


def _library_cases():
    for line in library_table.LINES:
        cases = (
            Case(text, line.family == "tensors", "", line.family, line.orders == "values")
            for text in _expressions(line.text)
        )
        yield from (case for case in cases if case.names)


def unlisted_routines():
    """No call of one of these can be made up, so each needs a line in the library's tables."""
    words = set(re.findall(r"\w+", " ".join(line.text for line in library_table.LINES)))
    return [name for name in ROUTINES if not (last := name.rpartition(".")[2]).startswith("__") and last not in words]


def numpy_texts():
    listed = [text for line in LINES for text in _expressions(line)]
    yield from listed
    for name, function in FUNCTIONS.items():
        if name in UFUNCS:
            real = function.real
            if any(loop.startswith("d" * real.nin) for loop in real.types):
                operands = [["e"], ["a"], ["p"], ["f"]] if real.nin == 1 else [["a", "b"], ["p", "abs(v)"]]
                operands += [["e[:, None]", "d"]] * (real.nin == 2 and not _is_left_to_scipy(name))
                operands = [[*each, "p[::-1] / 2", "1 - p"][: real.nin] for each in operands]
                operands = [_where_it_has_slopes(name, each) for each in operands]
                yield from (f"{_spelt(name)}({', '.join(each)})" for each in operands)
        elif (
            name not in ROUTINES
            and not name.startswith("scipy.")
            and not any(f"{_spelt(name)}(" in text or f"{_spelt(name)}_(" in text for text in listed)
        ):
            yield f"{_spelt(name)}({', '.join('abp'[: len(_required(function))])})"


def _tensor_functions():
    """Those that take a tensor. The others make one or change a setting, and are swept if a table calls them."""
    for prefix, module, names in (
        ("ds", ds, api._NAMES),
        ("ds.linalg", ds.linalg, ds.linalg.__all__),
        ("ds.fft", ds.fft, ds.fft.__all__),
        ("F", ds.nn.functional, ds.nn.functional.__all__),
    ):
        for name in names:
            function = getattr(module, name)
            required = _required(function) if inspect.isfunction(function) else []
            if required and (required[0].name in ("x", "input") or required[0].annotation == "Tensor"):
                yield f"{prefix}.{name}", len(required)


def _tensor_cases():
    lines = Path(__file__).with_name("tensor_calls.txt").read_text().splitlines()
    cases = [Case(line.partition("; ")[0], True, line.partition("; ")[2]) for line in lines if line[0] != "#"]
    functions = dict(_tensor_functions())
    for name, count in functions.items():
        if not name.endswith("_") and not any(f"{name}(" in case.text for case in cases):
            twin = name.replace("ds.", "np.") if name.startswith("ds.") and hasattr(np, name[3:]) else ""
            is_ufunc = isinstance(getattr(np, name[3:], None), np.ufunc) or name.startswith("F.")
            for operands in ["a, b"] if count > 1 else ["a", "e"] if is_ufunc else ["a"]:
                cases.append(Case(f"{name}({operands})", True, twin and f"{twin}({operands})"))
    yield from cases
    for name in functions:  # A form that writes in place is called as its pure form is, on a copy.
        call = re.compile(rf"\b{re.escape(name[:-1])}\((\w+)")
        if name.endswith("_") and (pure := next(case for case in cases if call.search(case.text))):
            yield Case(call.sub(rf"{name}(\1.clone()", pure.text), True)


CASES = [*map(Case, dict.fromkeys(numpy_texts())), *_tensor_cases(), *_library_cases()]
