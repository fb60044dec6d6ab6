"""`dy2static doctor` and `dy2static cache clear`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dy2static as ds
from dy2static.cli import doctor, main

pytestmark = pytest.mark.cpu_only


def topics(report):
    return dict(re.findall(r"^(\S.*?)  +(.*(?:\n  .*)*)", report, re.MULTILINE))


def test_a_healthy_machine(capsys):
    assert main(["doctor"]) == 0
    found = topics(capsys.readouterr().out)
    compiler = found["Compiler"].split()[0]
    assert subprocess.check_output([compiler, "--version"], text=True).splitlines()[0] in found["Compiler"]
    # The compiler has its own way to find what the CPU has.
    macros = subprocess.run(
        [compiler, "-march=native", "-dM", "-E", "-"], input="", capture_output=True, text=True, check=False
    ).stdout
    for feature in ("avx2", "avx512f") if macros and sys.platform == "linux" else ():
        assert (feature in found["CPU"].split()) == (f"__{feature.upper()}__ " in macros)
    assert found["Native code"] == "a test program compiles and runs"
    assert found["Cache"].startswith(os.environ["DY2STATIC_CACHE_DIR"])
    assert ("gpu:0" in found["GPU"]) == bool(ds.device.cuda.device_count())


def test_a_missing_compiler_is_a_problem_that_hides_nothing_else(tmp_path):
    settings = {"CC": str(tmp_path / "no-cc"), "DY2STATIC_CACHE_DIR": str(tmp_path / "cache"), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "dy2static", "doctor"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    found = topics(done.stdout)
    assert done.returncode == 1 and "Compiler" in done.stderr and "Traceback" not in done.stderr
    assert found["Compiler"].startswith("PROBLEM") and "no-cc" in found["Compiler"]
    assert "slower NumPy interpreter" in found["Native code"]
    assert found["Threads"].startswith("1, ") and "OMP_NUM_THREADS=1" in found["Settings"]


def test_clearing_removes_compiled_code_and_nothing_else(tmp_path, monkeypatch, capsys):
    ds.executor.choose()  # The runtime is loaded from the cache that other tests share.
    folder = tmp_path / "my cache"
    monkeypatch.setenv("DY2STATIC_CACHE_DIR", str(folder))
    assert main(["cache", "clear"]) == 0 and "Removed 0 entries" in capsys.readouterr().out
    assert not folder.exists()

    f = ds.to_static(lambda x: x * 0.918273, backend="native")
    expected = f(ds.ones([2])).tolist()
    assert [path for path in folder.rglob("*") if path.is_file()]
    (folder / "notes.txt").write_text("mine")
    assert main(["cache", "clear"]) == 0 and "Removed 1 entry" in capsys.readouterr().out
    assert [path.name for path in folder.rglob("*") if path.is_file()] == ["notes.txt"]
    assert f(ds.ones([2])).tolist() == expected


def test_cache_needs_an_action(capsys):
    with pytest.raises(SystemExit):
        main(["cache"])
    assert "ACTION" in capsys.readouterr().err


def test_only_a_setting_that_nothing_reads_is_pointed_out(monkeypatch):
    root = Path(__file__).parents[2]
    sources = [path for folder in ("dy2static", "ir", "backward", "executor") for path in (root / folder).rglob("*.py")]
    read = {name for path in sources for name in re.findall(r'"(DY2STATIC_[A-Z_]+)"', path.read_text())}
    assert read == set(re.findall(r"^\| `(DY2STATIC_\w+)`", (root / "docs/running.md").read_text(), re.MULTILINE))
    for name in (*read, "DY2STATIC_CACHE_DR"):
        monkeypatch.setenv(name, "1")
    assert [line for line in doctor._settings().splitlines() if "nothing reads" in line] == [
        "DY2STATIC_CACHE_DR=1  (nothing reads this; did you mean DY2STATIC_CACHE_DIR?)"
    ]


def test_version(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["--version"])
    assert stop.value.code == 0 and f"NumPy {np.__version__}" in " ".join(capsys.readouterr().out.split())
