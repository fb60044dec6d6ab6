"""`dy2static doctor` and `dy2static cache clear`."""

import os
import re
import subprocess
import sys

import pytest

import dy2static as ds
from dy2static.cli import main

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
