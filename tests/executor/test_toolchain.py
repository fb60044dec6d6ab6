"""The disk cache, and machines whose compiler is missing or broken."""

import subprocess
import sys
from pathlib import Path

import pytest

import dy2static
from dy2static import executor
from dy2static.executor import cache
from dy2static.executor.cpu import toolchain


class Counting:
    def __init__(self):
        self.builds = 0

    def __call__(self, folder):
        self.builds += 1
        (folder / "made").write_text("content")
        return folder / "made"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DY2STATIC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_library_is_compiled_once_per_source(folder):
    def compiled(number):
        path = Path(toolchain.library("test", [toolchain.Unit(f"int answer = {number};", ())]))
        return path, path.stat().st_ino

    assert compiled(1) == compiled(1) != compiled(2)
    assert sorted(path.suffix for path in folder.iterdir()) == [".sha256", ".sha256", ".so", ".so"]


@pytest.mark.parametrize("name", ["entry", "entry.sha256"])
@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_bytes(b"\xff")], ids=["missing", "overwritten"]
)
def test_a_damaged_entry_is_built_again(folder, name, damage):
    build = Counting()
    cache.fetch("entry", build)
    damage(folder / name)
    assert [cache.fetch("entry", build).read_text() for _ in range(2)] == ["content"] * 2
    assert build.builds == 2


def test_a_folder_that_others_can_write_to_is_not_used(folder):
    folder.mkdir()
    folder.chmod(0o777)
    with pytest.warns(UserWarning, match="other users can write"):
        assert cache.fetch("entry", Counting()).read_text() == "content"
    assert not list(folder.iterdir())


def test_a_failed_compilation_says_why_and_leaves_nothing(folder):
    with pytest.raises(executor.ExecutorError, match="on purpose"):
        toolchain.library("test", [toolchain.Unit("#error on purpose", ())])
    assert not list(folder.iterdir())


WITHOUT_A_COMPILER = """
import warnings
from dy2static.executor import ExecutorError, choose, prepare
from dy2static.ir import Program

with warnings.catch_warnings(record=True, action="always") as caught:
    print(choose(), choose(), len(caught))
try:
    prepare(Program(), choose("native"))
except ExecutorError as error:
    print(error)
"""


@pytest.mark.parametrize(("compiler", "reason"), [("no-such-compiler", "is not a program"), ("false", "failed")])
def test_without_a_compiler_only_the_default_falls_back(folder, monkeypatch, compiler, reason):
    monkeypatch.delenv("DY2STATIC_EXECUTOR", raising=False)
    monkeypatch.setenv("CC", compiler)
    root = Path(dy2static.__file__).parent.parent
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_A_COMPILER], cwd=root, capture_output=True, text=True, check=True
    )
    choices, error = done.stdout.splitlines()
    assert choices == "numpy numpy 1"
    assert reason in error


def test_the_environment_chooses_unless_the_caller_does(monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    assert (executor.choose(), executor.choose("native")) == ("numpy", "native")
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "fortran")
    with pytest.raises(ValueError, match="DY2STATIC_EXECUTOR must be one of"):
        executor.choose()
