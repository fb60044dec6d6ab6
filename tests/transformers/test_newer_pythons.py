"""Syntax that Python 3.11 cannot parse, and so is kept as text."""

import linecache
import sys

import numpy as np
import pytest

import dy2static as ds
from support.eager import compare, on_every_input, strict, tensor

CASES = {
    "type parameters": (12, """
def function[T](x: T):
    def double[U](a: U) -> U:
        return a * 2 if a.sum() > 0 else a
    type Items = list[T]
    return double(x)
"""),
    "nested quotes": (12, """
def function(x):
    print(f"{ {"a": 2}["a"] } {f"{1}"} {x.shape=}")
    return x
"""),
    "templates": (14, """
def function(x):
    width = 4
    (part,) = t"sum: {x.sum() * 2 if x[0] > 0 else x[1]!r:>{width + 1}}".interpolations
    return part.value, part.expression, part.conversion, part.format_spec
"""),
    "undefined annotations": (14, """
import dataclasses

@dataclasses.dataclass
class Box:
    value: OnlyForCheckers

def function(x: OnlyForCheckers) -> OnlyForCheckers:
    def inner(a: OnlyForCheckers):
        return a * 2 if a.sum() > 0 else a
    return inner(Box(x).value)
"""),
    "unpacking in comprehensions": (15, """
def function(x):
    rows = [[x, x * 2], (x + 1,)]
    kept = [*row for row in rows if row[0].sum() > 3]
    merged = {**part for part in ({"a": x, "b": x}, {"a": -x})}
    return sum(kept, x), sum(*row for row in rows), merged, len({*pair for pair in [(1, 2), (2, 3)]})
"""),
    "frozen dicts": (15, """
SETTINGS = frozendict(scales=[2.0], shift=1.0)

def function(x):
    made = frozendict(x=x * SETTINGS["scales"][0])
    return made["x"] + SETTINGS.get("shift") + {**SETTINGS}["scales"][-1]
"""),
    "lazy imports": (15, """
lazy from colorsys import ONE_THIRD

def function(x):
    return x * ONE_THIRD
"""),
}  # fmt: skip


def names_of(case):
    minor, text = CASES[case]
    if sys.version_info < (3, minor):
        pytest.skip(f"needs Python 3.{minor}")
    name, names = f"<{case}>", {"__name__": __name__}
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), names)
    return names


@pytest.mark.parametrize("case", CASES)
def test_it_converts_and_can_be_shown(case):
    compare(lambda jit: on_every_input(names_of(case)["function"])(jit))
    compile(strict(names_of(case)["function"]).code, "<shown>", "exec")


def test_what_a_frozen_dict_holds_is_guarded():
    names = names_of("frozen dicts")
    converted = strict(names["function"])
    for names["SETTINGS"]["scales"][0] in (3.0, 4.0, 5.0, 6.0):
        assert converted(tensor()).tolist() == names["function"](tensor()).tolist()


def test_undefined_annotations_with_an_input_spec_and_in_a_saved_model(tmp_path):
    function = strict(names_of("undefined annotations")["function"], input_spec=[ds.static.InputSpec([None])])
    ds.jit.save(function, str(tmp_path / "model"))
    np.testing.assert_array_equal(ds.jit.load(str(tmp_path / "model"))(tensor()).numpy(), function(tensor()).numpy())
