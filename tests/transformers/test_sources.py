"""Finding a function's source wherever it lives, and never taking another's."""

import importlib.util
import linecache
import subprocess
import sys
from pathlib import Path

import pytest

import dy2static as ds
from support.eager import compare, on_every_input, strict, tensor

FOLD = "def fold(x):\n    return x * 2 if x.sum() > 0 else -x\n"
SCRIPT = f"""import dy2static as ds
@ds.to_static(full_graph=True, backend="numpy")
{FOLD}print([fold(ds.to_tensor(v)).item() for v in (1.0, -3.0)])
"""


def load(path, text):
    path.write_text(text, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def python(*arguments):
    root = Path(ds.__file__).parent.parent
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True, cwd=root).stdout


def test_a_command_line():
    assert python("-c", SCRIPT) == "[2.0, 3.0]\n"


def test_an_ipython_cell(tmp_path, monkeypatch):
    pytest.importorskip("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cell = "%pwd\n" + SCRIPT
    assert "[2.0, 3.0]" in python("-c", f"import IPython; IPython.InteractiveShell().run_cell({cell!r})")


def test_a_cell_that_only_linecache_knows(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell-1>", (len(FOLD), None, FOLD.splitlines(True), "<cell-1>"))
    names = {}
    exec(compile(FOLD, "<cell-1>", "exec"), names)
    compare(on_every_input(names["fold"]))


def test_two_lambdas_on_a_line():
    for function in (lambda x: x * 2 if x[0] > 0 else -x, lambda x: x * 3 if x[0] > 0 else -x):
        compare(on_every_input(function))


@pytest.mark.parametrize("edit", [("* 2", "* 3"), ("> 0", "< 0"), ("-x", "x"), ("def", "\n\ndef"), (":", "")])
def test_a_file_that_is_edited_after_import(tmp_path, edit):
    module = load(tmp_path / "edited.py", FOLD)
    (tmp_path / "edited.py").write_text(FOLD.replace(*edit))
    with pytest.raises(ds.ConversionError, match="no source"):
        strict(module.fold)(tensor())


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("        x = x + 1\n    x = x * 2\n", "        x = x + 1\n        x = x * 2\n"),
        ("        x = x * 2\n", "        x = x * 2.0\n"),
    ],
)
def test_an_edit_that_changes_little(tmp_path, before, after):
    text = "def step(x, on=False):\n    if on:\n{}    return x\n"
    module = load(tmp_path / "indented.py", text.format(before))
    (tmp_path / "indented.py").write_text(text.format(after))
    compare(on_every_input(module.step))
    with pytest.raises(OSError, match="cannot be found"):
        _ = strict(module.step).code


def test_a_reloaded_module(tmp_path):
    for text in (FOLD, FOLD.replace("* 2", "* 30")):
        compare(on_every_input(load(tmp_path / "reloaded.py", text).fold))


def test_text_that_is_not_ascii(tmp_path):
    text = 'def größe(x):\n    note = """a\nß"""\n    return x * len(note) if x.sum() > 0 else x\n'
    compare(on_every_input(load(tmp_path / "unicode.py", text).größe))


def test_without_source_a_function_is_traced_and_guarded():
    names = {"GAIN": 2, "CALLS": []}
    exec("def scale(x):\n    CALLS.append(GAIN)\n    return x * GAIN\n" + FOLD, names)
    scale = strict(names["scale"])
    assert scale(tensor()).tolist() == [2, 4, 6]
    names["GAIN"] = 3
    assert scale(tensor()).tolist() == [3, 6, 9]
    assert names["CALLS"] == [2, 3]
    with pytest.raises(ds.ConversionError, match="no source"):
        strict(names["fold"])(tensor())


def test_without_source_a_promoted_number_keeps_its_type():
    scale = strict(eval("lambda x, k: x * k if isinstance(k, int) else x"))
    assert [scale(ds.ones([]), k).item() for k in range(2, 7)] == [2, 3, 4, 5, 6]
