"""The API reference is current, and no public name is missing from it or undescribed."""

import importlib
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).resolve().parents[1]
OWED = ROOT.parent / "shared" / "api.txt"
maker = SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "make_reference.py")))


def test_the_page_is_current():
    is_current = maker.PAGE.read_text(encoding="utf-8") == maker.reference()
    assert is_current, "run `python docs/make_reference.py`"


def test_every_public_name_has_a_docstring():
    names = [(module, name) for module in maker.public_modules() for name in module.__all__]
    assert [f"{module.__name__}.{name}" for module, name in names if not maker.docstring(getattr(module, name))] == []


@pytest.mark.skipif(not OWED.exists(), reason="the list of names is kept beside the repository")
def test_no_name_that_we_owe_is_missing():
    described = {f"{module.__name__}.{name}" for module in maker.public_modules() for name in module.__all__}
    sections = re.findall(r"^\[(.*)\]\n([^[]*)", OWED.read_text(), re.MULTILINE)
    owed = [f"{f'dy2static.{path}'.rstrip('.')}.{name}" for path, names in sections for name in names.split()]
    assert owed
    assert [name for name in owed if name not in described] == []
    for path, _ in sections:
        importlib.import_module(f"dy2static.{path}".rstrip("."))
