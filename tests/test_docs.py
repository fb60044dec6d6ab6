"""Runs the examples of the README and the manual. One that starts with `# Refused:` must be refused."""

import linecache
import re
from pathlib import Path

import numpy as np
import pytest

import dy2static as ds

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFUSED = "# Refused: "


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(source, namespace):
    filename = f"<example {hash(source)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    return filename


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run_in_order_and_print_what_follows_them(page, capsys):
    namespace, text = {"__name__": "example"}, page.read_text()
    for source in examples(page):
        if not source.startswith(REFUSED):
            run(source, namespace)
            if printed := capsys.readouterr().out:
                assert f"{source}```\n\n```text\n{printed}```" in text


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
