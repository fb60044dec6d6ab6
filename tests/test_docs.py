"""Runs the examples of the README and the manual. One that starts with `# Refused:` must be refused.

The shell commands of `dy2static` are run. The others install, download or train, so only their names are checked.
"""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import dy2static as ds
from dy2static.cli import main
from dy2static.executor.cpu import toolchain
from support.manual import PAGES, REFUSED, ROOT, examples, run, run_in_order, uses_torch


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run_in_order_and_print_what_follows_them(page, capsys):
    """Those for PyTorch are run in tests/pytorch."""
    run_in_order(page, [each for each in examples(page) if not uses_torch(each)], capsys)


REFUSALS = [source for page in PAGES for source in examples(page) if source.startswith(REFUSED)]


@pytest.mark.parametrize("source", REFUSALS, ids=lambda source: source.splitlines()[0].removeprefix(REFUSED))
def test_refusal_names_its_cause_and_line(source):
    namespace = {"__name__": "example", "ds": ds, "np": np}
    filename = run(source, namespace)
    converted = ds.to_static(namespace["f"], backend="numpy", full_graph=True)
    with pytest.raises(ds.ConversionError) as refusal:
        converted(ds.to_tensor([3.0, -1.0, 2.0], stop_gradient=False))
    assert source.splitlines()[0].removeprefix(REFUSED) in str(refusal.value)
    assert refusal.value.at.file in (filename, "<string>")
    assert "Fix:" in str(refusal.value)


def commands(page):
    lines = [line for block in examples(page, "sh") for line in block.splitlines()]
    return [words for line in lines if (words := shlex.split(line, comments=True))]


@pytest.mark.cpu_only
def test_the_commands_of_dy2static_run(tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    ds.jit.save(lambda x, mask: x * mask, "model", [ds.static.InputSpec([None])] * 2)
    x, mask = np.array([[1, 2, 3], [1, 0, 1]], "float32")
    np.save("x.npy", x)
    np.save("m.npy", mask)
    np.savez("inputs.npz", x=x, mask=mask)
    Path("train.py").write_text("import sys, paddle\npaddle.save(sys.argv[1:], 'arguments.ckpt')")
    for name, *arguments in (words for page in PAGES for words in commands(page)):
        if name == "dy2static" and arguments[0] == "paddle":  # It changes what `import paddle` gives, for good.
            subprocess.run([sys.executable, "-m", name, *arguments], check=True)
        elif name == "dy2static":
            assert main(arguments) == 0, arguments
    assert np.load("outputs.npz")["output"].tolist() == [1, 0, 3]
    assert ds.load("arguments.ckpt") == ["--epochs", "3"]
    assert Path("model.onnx").exists() and Path("library/model.h").exists()


def test_other_commands_name_scripts_options_extras_and_targets_that_exist():
    texts = [page.read_text() for page in PAGES]
    scripts = [
        found for text in texts for found in re.findall(r"python ((?:examples|benchmarks)/\S+\.py)([^`\n]*)", text)
    ]
    extras = {name for text in texts for names in re.findall(r'"\.\[(.*?)\]"', text) for name in names.split(",")}
    targets = {name for text in texts for name in re.findall(r"\bmake ((?:demo|test)[\w-]*)", text)}
    assert scripts and extras and targets
    for script, arguments in scripts:
        source = (ROOT / script).read_text()
        helpers = [(ROOT / script).with_name(f"{name}.py") for name in re.findall(r"^import (\w+)$", source, re.M)]
        source += "".join(helper.read_text() for helper in helpers if helper.exists())  # Scripts may share options.
        assert not [option for option in re.findall(r"--[\w-]+", arguments) if f'"{option}"' not in source], script
    assert extras <= set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"])
    assert targets <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))


@pytest.mark.cpu_only
def test_the_c_example_compiles_against_an_exported_header(tmp_path):
    (body,) = examples(ROOT / "docs/c.md", "c")
    ds.jit.export_c(lambda x: x + 1, tmp_path, [ds.static.InputSpec([None, 3])])
    (tmp_path / "main.c").write_text(f'#include <stdio.h>\n#include "model.h"\nint main(void) {{\n{body}}}\n')
    subprocess.run([toolchain.compiler()[0], "-fsyntax-only", "-Wall", "-Werror", tmp_path / "main.c"], check=True)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page))):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)
    homes = [ROOT, ROOT / "dy2static", ROOT / "executor", ROOT / "executor/cpu"]
    for path in re.findall(r"`(\w[\w/]*/\w+\.(?:py|txt|h|c))`", prose(page)):
        assert any((home / path).exists() for home in homes), path
    assert page.name == "README.md" or f"](docs/{page.name})" in PAGES[0].read_text()
