"""Programs that lie, in files whose checksums are right. Each must be refused, at load or when it gets there."""

import numpy as np
import pytest

from dy2static import files
from dy2static.executor.cpu import toolchain
from support.saved_files import description_of, index, load_description, load_program

HEAD = "program (%0: float32[s0], %1: int64[], %2: int64[]) {"
GEOMETRY = "stride=(1, 1), padding=(0, 0), dilation=(1, 1)"
ONES = "%3: float32[1, s1, s2, 3] = fill_constant(%1, %2, shape=(1, None, None, 3), value=1, dtype=float32)"
SQUARE = "%4: float32[1, 1, 2, 2] = reshape(%0, shape=(1, 1, 2, 2))"


def program(*lines):
    return "\n".join([HEAD, *lines, "yield %9", "}"])


REFUSED_AT_LOAD = {
    "an op of an executor": ("%9: float32[s0] = copy(%0)", "cannot hold this op"),
    "a host call": ("%9: float32[s0] = host(%0, callback=None, results=())", "cannot hold this op"),
    "a fusion group": ("%9: float32[s0] = fusion_group() () { yield %0 }", "cannot hold this op"),
    "an unknown op": ("%9: float32[s0] = system(%0)", "expected an op"),
    "a wrong dtype": ("%9: float64[s0] = neg(%0)", "declared as float64"),
    "a negative axis": ("%9: float32[s0] = cumsum(%0, axis=-1)", "not a valid axis"),
    "a large axis": ("%9: int64[s0] = argsort(%0, axis=1, descending=True)", "not a valid axis"),
    "text for C": ('%9: float32[] = fill_constant(shape=(), value="0); abort(", dtype=float32)', "valid number"),
    "a missing attribute": ("%9: float32[s0] = cumsum(%0)", "expected the attributes"),
    "a surplus operand": ("%9: float32[s0] = reshape(%0, %1, %2, shape=(None,))", "expected 2 operands"),
    "a negative size": ("%9: int64[1] = iota(shape=(-1,), dtype=int64)", "not a valid sizes"),
    "too many elements": (f"%9: float32[1, 1] = reshape(%0, shape=({2**32}, {2**32}))", "too large"),
    "a zero step": ("%9: float32[1] = slice(%0, starts=(0,), shape=(1,), steps=(0,))", "not a valid steps"),
    "a fixed window outside": (
        "%3: int64[4] = iota(shape=(4,), dtype=int64) %9: int64[2] = slice(%3, starts=(3,), shape=(2,), steps=(1,))",
        "lies outside",
    ),
    "a list for a tensor": ("%3: list<bool[]> = list_new(element=type(bool[])) %9: bool[] = abs(%3)", "cannot be list"),
    "a variable out of scope": (
        "%3: bool[] = equal(%1, %2) if(%3) () { %9: float32[s0] = neg(%0) yield } () { yield }",
        "not defined",
    ),
    "an exception that is no exception": ('%9: bool[] = equal(%1, %2) check(%9, error="exec", message="")', "built-in"),
    "a function that makes no text": (
        '%9: bool[] = equal(%1, %2) print(content=("call", "eval", (("constant", "1"),)), channel="stdout")',
        "nesting",
    ),
    "a count that is a tensor": ("%9: float32[s0] = for(%0, %0) (%3: int64[], %4: float32[s0]) { yield %4 }", "int64"),
    "a for without a count": ("%9: float32[s0] = for() (%3: int64[]) { yield %0 }", "int64"),
    "a for without a block": ("%9: float32[s0] = for(%1, %0)", "expected 1 blocks"),
    "a for without an index": ("%9: float32[s0] = for(%1, %0) (%4: float32[s0]) { yield %4 }", "the index"),
    "a for that drops its state": (
        "%9: float32[s0] = for(%1, %0) (%3: int64[], %4: float32[s0]) { yield }",
        "`for` is not valid",
    ),
    "a for that changes a dtype": (
        "%9: float32[s0] = for(%1, %0) (%3: int64[], %4: float32[s0]) { yield %3 }",
        "declared as float32",
    ),
    "an index out of scope": ("for(%1) (%9: int64[]) { yield }", "not defined"),
    "deep blocks": ("%9: bool[] = equal(%1, %2)" + " if(%9) () {" * 101 + " yield } () { yield }" * 101, "100 deep"),
    "deeper text": ("%9: bool[] = equal(%1, %2, x=" + "(" * 100_000, "less nesting"),
}


@pytest.mark.parametrize("fault", REFUSED_AT_LOAD)
def test_refused_at_load(tmp_path, fault):
    line, message = REFUSED_AT_LOAD[fault]
    with pytest.raises(files.FileFormatError, match=message):
        load_program(tmp_path, program(line))


# Each: ops that make %9, two integers that are fine with x = [0, 1, 2, 3], the sum then, and pairs that are not fine.
CHECKED = {
    "slice": (
        "%9: float32[s1] = slice(%0, %1, %2, starts=(None,), shape=(None,), steps=(2,))",
        (1, 2, 4),
        [(2, 2), (-1, 1), (10**9, 1), (0, -1), (0, 2**63 - 1)],
    ),
    "update_slice": (
        "%9: float32[s0] = update_slice(%0, %0, %1, starts=(None,), steps=(-1,), accumulate=False)",
        (3, 0, 6),
        [(2, 0), (4, 0), (-(2**63), 0)],
    ),
    "split": (
        "%8: float32[s1], %9: float32[s2] = split(%0, %1, %2, lengths=(None, None), axis=0)",
        (1, 3, 6),
        [(2, 3)],
    ),
    "take": ("%9: float32[] = take(%0, %1, axis=0)", (2, 0, 2), [(4, 0), (-(10**9), 0)]),
    "reshape": ("%9: float32[s1, s2] = reshape(%0, %1, %2, shape=(None, None))", (2, 2, 6), [(-2, -2), (4, 2**62 + 1)]),
    "an overflow that a formula hides": (
        f"%3: int64[]<s1> = as_size(%1) %4: int64[] = fill_constant(shape=(), value={2**62}, dtype=int64) "
        "%5: int64[] = multiply(%3, %4) %6: int64[] = floor_divide(%5, %4) "
        "%7: float32[s1] = fill_constant(%3, shape=(None,), value=1, dtype=float32) "
        "%8: float32[s1] = slice(%0, %6, starts=(0,), shape=(None,), steps=(1,)) %9: float32[s1] = add(%7, %8)",
        (1, 0, 1),
        [(4, 0)],
    ),
    "a size claimed by a result": (
        "%3: float32[s0] = fill_constant(%1, shape=(None,), value=1, dtype=float32) %9: float32[s0] = add(%0, %3)",
        (4, 0, 10),
        [(2, 0)],
    ),
    "a size claimed by a branch": (
        "%3: bool[] = equal(%1, %2) %4: float32[s0] = if(%3) () { yield %0 } () { "
        "%5: float32[s0] = fill_constant(%1, shape=(None,), value=1, dtype=float32) yield %5 } "
        "%9: float32[s0] = add(%0, %4)",
        (1, 1, 12),
        [(2, 0)],
    ),
    "a size claimed by a loop": (
        "%3: bool[] = equal(%1, %1) %9: float32[s0] = while(%3, %0) (%4: float32[s0]) { %6: bool[] = bitwise_not(%3) "
        "%5: float32[s0] = fill_constant(%1, shape=(None,), value=1, dtype=float32) yield %6, %5 }",
        (4, 0, 4),
        [(1, 0)],
    ),
    "a size claimed by a counted loop": (
        "%9: float32[s0] = for(%2, %0) (%3: int64[]<s0>, %4: float32[s0]) { "
        "%5: float32[s0] = fill_constant(%3, shape=(None,), value=1, dtype=float32) yield %5 }",
        (0, -1, 6),
        [(0, 1)],
    ),
    "a window at a loop's index": (
        "%9: float32[1] = fill_constant(shape=(1,), value=1, dtype=float32) for(%1) (%3: int64[]) { "
        "%4: float32[1] = slice(%0, %3, starts=(None,), shape=(1,), steps=(1,)) yield }",
        (4, 0, 1),
        [(5, 0)],
    ),
    "a size claimed by a list": (
        "%3: list<float32[?]> = list_new(element=type(float32[?])) %4: list<float32[?]> = list_set(%3, %2, %0) "
        "%5: float32[s1] = fill_constant(%1, shape=(None,), value=1, dtype=float32) "
        "%6: list<float32[s1]> = list_retype(%4, element=type(float32[s1])) %7: float32[s1] = list_get(%6, %2) "
        "%9: float32[s1] = add(%5, %7)",
        (4, 0, 10),
        [(1000, 0), (4, 2**61), (4, -1)],
    ),
    "argmax of nothing": (
        "%3: int64[s1] = iota(%1, shape=(None,), dtype=int64) %9: int64[] = argmax(%3, axis=0, largest=True)",
        (3, 0, 2),
        [(0, 0)],
    ),
    "fold": (
        "%3: float32[1, 1, 1, 1, 2, 2] = reshape(%0, shape=(1, 1, 1, 1, 2, 2)) "
        f"%9: float32[1, 1, s1, s2] = fold(%3, %1, %2, shape=(None, None), {GEOMETRY})",
        (2, 2, 6),
        [(1, 2), (50, 50)],
    ),
    "conv2d": (
        f"{ONES} %4: float32[2, 1, 2, 2] = fill_constant(shape=(2, 1, 2, 2), value=1, dtype=float32) "
        f"%9: float32[1, 2, s3, 2] = conv2d(%3, %4, {GEOMETRY}, groups=1)",
        (1, 3, 32),
        [(2, 3), (0, 3), (1, 1), (1, 0)],
    ),
    "conv2d_input_gradient": (
        f"{SQUARE} %9: float32[1, 1, s1, s2] = conv2d_input_gradient(%4, %4, %1, %2, shape=(None, None), "
        f"{GEOMETRY}, groups=1)",
        (3, 3, 36),
        [(2, 3), (3, 50), (-3, 3), (3, 2**63 - 1), (-(2**63), 3)],
    ),
    "conv2d_weight_gradient": (
        f"{ONES} {SQUARE} %9: float32[1, s1, 2, 2] = conv2d_weight_gradient(%3, %4, size=(2, 2), {GEOMETRY}, groups=1)",
        (2, 3, 48),
        [(2, 2), (2, 50), (2, 0)],
    ),
    "undefined": ("%9: float32[s0, 1000] = undefined(type=type(float32[s0, 1000]))", (0, 0, 0), []),
}


@pytest.mark.parametrize("fault", CHECKED)
def test_checked_when_it_runs(tmp_path, fault, executor):
    line, (first, second, total), wrong = CHECKED[fault]
    loaded, x = load_program(tmp_path, program(line)), np.arange(4, dtype="float32")
    assert loaded(x, index(first), index(second))[0].sum().item() == total
    for pair in wrong:
        with pytest.raises((ValueError, IndexError)):
            loaded(x, *map(index, pair))


def test_formulas_for_sizes_cannot_grow_without_bound(tmp_path):
    lines = ["%10: int64[] = dim(%0, axis=0)", "%110: int64[] = dim(%0, axis=0)"]
    for start in (10, 110):
        lines += [f"%{n + 1}: int64[] = {'add' if n % 2 else 'multiply'}(%{n}, %{n})" for n in range(start, start + 90)]
    loaded = load_program(tmp_path, program(*lines, "%9: int64[] = subtract(%100, %200)"))
    assert len(loaded.program().body.ops) == 183


@pytest.mark.parametrize("name", ["__class__", "forward", "a..b", "_saved", "training.x"])
def test_a_tensor_cannot_replace_part_of_the_layer(tmp_path, name):
    description = description_of("program () { yield }", 0, 0)
    description["state"] = [{"name": name, "kind": "buffer", "trainable": False, "persistable": True}]
    with pytest.raises(files.FileFormatError, match="cannot be named"):
        load_description(tmp_path, description, {name: np.zeros(1)})


@pytest.mark.parametrize("target", ["missing", "second", "third", "key"])
def test_a_second_name_needs_an_earlier_tensor(tmp_path, target):
    description, flags = description_of("program () { yield }", 0, 0), {"trainable": False, "persistable": True}
    entries = [("key", "random_key", ""), ("second", "buffer", target), ("third", "buffer", "")]
    description["state"] = [{"name": name, "kind": kind, "same_as": to, **flags} for name, kind, to in entries]
    with pytest.raises(files.FileFormatError, match="another name for no earlier tensor"):
        load_description(tmp_path, description, {"third": np.zeros(1)})


def test_text_from_the_file_is_neither_compiled_nor_opened(tmp_path, monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "native")
    units, compile_units = [], toolchain.library
    monkeypatch.setattr(toolchain, "library", lambda name, given: units.extend(given) or compile_units(name, given))
    (tmp_path / "marker").write_text("a secret")
    text = program(
        '%9 "marker": bool[] = equal(%1, %2)',
        f'check(%9, error="KeyError", message="*/ marker") at ("{tmp_path}/marker", 1, "marker", "marker")',
    )
    with pytest.raises(KeyError, match="marker") as raised:
        load_program(tmp_path, text)(np.zeros(1, "float32"), index(0), index(1))
    assert "secret" not in str(raised.value)
    assert units and "marker" not in repr(units)


def test_a_format_string_cannot_reach_into_objects(tmp_path):
    field = '("call", "str.format", (("constant", "{0.__class__}"), ("tuple", (("constant", 1),)), ("dict", (), ())))'
    text = program("%9: bool[] = equal(%1, %2)", f'raise(content=("tuple", ({field},)), error="KeyError")')
    with pytest.raises(ValueError, match="cannot format the field"):
        load_program(tmp_path, text)(np.zeros(1, "float32"), index(0), index(1))
