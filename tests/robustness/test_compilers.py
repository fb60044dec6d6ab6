"""Real compilations in awkward places, and machines whose compiler is missing or broken."""

import ctypes
import multiprocessing
import os
import resource
import shlex
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import dy2static as ds
from dy2static import executor
from dy2static.executor import cache
from dy2static.executor.cpu import toolchain
from support.processes import PATIENCE, Child, in_child, limited


def halve(x):
    while x > 1:
        x = x / 2
    return x


def converted_result(backend=None):
    return float(ds.to_static(halve, backend=backend, full_graph=True)(ds.to_tensor(12.0)))


def answer(number):
    unit = toolchain.Unit(f"int answer(void) {{ return {number}; }}", ())
    return ctypes.CDLL(toolchain.library("test", [unit])).answer()


@pytest.fixture
def use_compiler(monkeypatch):
    """Changes CC, which is otherwise read once. The runtime has been loaded by then."""
    toolchain.load_runtime()

    def forget():
        toolchain.compiler.cache_clear()
        toolchain._fingerprint.cache_clear()

    def use(command):
        monkeypatch.setenv("CC", str(command))
        forget()

    yield use
    forget()


@pytest.fixture
def script(tmp_path):
    """Makes a compiler of shell commands, in which `real` is the real one."""
    real = shlex.join(toolchain.compiler())

    def make(text):
        path = tmp_path / "my tools" / "c compiler"
        path.parent.mkdir()
        path.write_text(f'#!/bin/sh\nreal() {{ {real} "$@"; }}\n{text}\n')
        path.chmod(0o700)
        return path

    return make


def test_a_library_is_compiled_once_per_source(folder):
    def compiled(number):
        path = Path(toolchain.library("test", [toolchain.Unit(f"int answer = {number};", ())]))
        return path, path.stat().st_ino

    assert compiled(1) == compiled(1) != compiled(2)
    assert sorted(path.suffix for path in folder.iterdir()) == [".sha256", ".sha256", ".so", ".so"]


def at_once(function):
    start = multiprocessing.get_context("fork").Barrier(8)
    children = [Child(lambda: function() if start.wait(PATIENCE) >= 0 else None) for _ in range(8)]
    return [child.result() for child in children]


def test_eight_processes_fill_an_empty_cache_and_compile_once(use_compiler, script, folder, tmp_path):
    use_compiler(script(f'case "$*" in *-shared*) echo linked >> {shlex.quote(str(tmp_path))}/log;; esac; real "$@"'))
    assert at_once(lambda: converted_result("native")) == [0.75] * 8
    assert (tmp_path / "log").read_text() == "linked\n"
    assert sorted(path.suffix for path in folder.iterdir()) == [".sha256", ".so"]


def test_eight_processes_evict_each_others_entries(folder, monkeypatch):
    monkeypatch.setenv("DY2STATIC_CACHE_MB", "0")

    def churn():
        def build(scratch):
            (scratch / "made").write_text("content")
            return scratch / "made"

        with warnings.catch_warnings(action="error"):
            return {cache.fetch(f"test-{cache.digest(str(number % 3))}.so", build).parent for number in range(30)}

    assert at_once(churn) == [{folder}] * 8
    cache.clear()
    assert not list(folder.iterdir())


def test_a_library_that_is_evicted_before_it_is_loaded_is_built_again(use_compiler, folder, monkeypatch):
    fetch, freed = cache.fetch, []

    def fetch_and_lose(*args):
        path = fetch(*args)
        if not freed:
            freed.append(cache.clear().entries)
        return path

    monkeypatch.setattr(cache, "fetch", fetch_and_lose)
    assert (converted_result("native"), freed) == (0.75, [1])


def test_a_truncated_library_is_never_loaded(use_compiler, folder):
    assert in_child(lambda: converted_result("native")) == 0.75
    (library,) = folder.glob("*.so")
    os.truncate(library, library.stat().st_size // 2)  # Loading this would end the process with SIGBUS.
    assert in_child(lambda: converted_result("native")) == 0.75


def test_paths_with_spaces_and_quotes(use_compiler, script, tmp_path, monkeypatch):
    odd = tmp_path / 'my "odd" folder\'s $HOME; é, -o'
    monkeypatch.setenv("DY2STATIC_CACHE_DIR", str(odd / "the cache"))
    monkeypatch.setattr(toolchain, "RUNTIME", shutil.copytree(toolchain.RUNTIME, odd / "site packages"))
    use_compiler(script('real "$@"'))
    assert converted_result("native") == 0.75
    assert cache.usage()[:2] == (odd / "the cache", 1)


def test_a_compiler_that_runs_out_of_room_tries_another_folder(use_compiler, script, folder):
    full = "echo 'Fatal error: cannot write unit0.o: No space left on device' >&2; exit 1"
    use_compiler(script(f'case "$*" in *{shlex.quote(str(folder))}*) {full};; esac; real "$@"'))
    with pytest.warns(UserWarning, match="No space left on device.*using a temporary folder"):
        assert answer(5) == 5
    assert not list(folder.iterdir())


def test_with_no_room_anywhere_the_interpreter_takes_over(use_compiler, folder, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "_spare_folders", lambda: [tmp_path / "spare"])

    def run():
        with limited(resource.RLIMIT_FSIZE, 2000), pytest.warns(UserWarning, match="(?s)Make room.*interpreter"):
            return converted_result()

    assert in_child(run) == 0.75
    assert not list(folder.iterdir())


_WRITE_RUBBISH = 'while [ "$1" != -o ]; do shift; done; echo rubbish > "$2"'
BROKEN = {
    "echo 'no licence' >&2; exit 1": "failed:\nno licence",
    "printf '\\377\\376' >&2; exit 1": "failed",
    "kill -9 $$": "ended by signal 9",
    "exit 0": "wrote no library",
    _WRITE_RUBBISH: "could not be loaded",
}


@pytest.mark.parametrize("commands", BROKEN, ids=["fails", "babbles", "is killed", "does nothing", "writes rubbish"])
def test_a_broken_compiler_is_named_and_only_the_default_falls_back(use_compiler, script, folder, commands):
    use_compiler(script(commands))
    with pytest.raises(executor.ExecutorError, match=BROKEN[commands]):
        converted_result("native")
    with pytest.warns(UserWarning, match="interpreter"):
        assert converted_result() == 0.75


@pytest.mark.parametrize(
    ("command", "reason"), [("no-such-compiler -O3", "is not a program"), ("gcc '-O3", "is not a command")]
)
def test_a_setting_that_names_no_compiler(use_compiler, command, reason):
    use_compiler(command)
    with pytest.raises(executor.ExecutorError, match=reason):
        converted_result("native")


def test_a_failed_compilation_says_why_and_leaves_nothing(folder):
    with pytest.raises(executor.ExecutorError, match="on purpose"):
        toolchain.library("test", [toolchain.Unit("int fine;", ()), toolchain.Unit("#error on purpose", ())])
    assert not list(folder.iterdir())


def test_control_c_during_a_compilation_ends_the_compiler(use_compiler, script, folder, tmp_path):
    use_compiler(script(f"echo $$ > {shlex.quote(str(tmp_path))}/pid; sleep 0.1; kill -INT $PPID; exec sleep 600"))

    def run():
        with pytest.raises(KeyboardInterrupt):
            converted_result("native")
        with pytest.raises(ProcessLookupError):
            os.kill(int((tmp_path / "pid").read_text()), 0)
        return converted_result("numpy")

    assert in_child(run) == 0.75
    assert not list(folder.iterdir())


SCRIPT = """
import threading, warnings
import dy2static as ds

def run():
    threading.main_thread().join()  # Python has now begun to exit.
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = [float(ds.to_static(function)(ds.ones([]))) for function in (lambda x: x + 1, lambda x: x + 2)]
    print(*results, ds.executor.choose(), *(warning.message for warning in caught), sep="|")

threading.Thread(target=run).start()
"""


def start_python():
    root = Path(ds.__file__).parent.parent
    return subprocess.Popen([sys.executable, "-c", SCRIPT], cwd=root, stdout=subprocess.PIPE, text=True)


def test_a_machine_without_a_compiler_warns_once(folder, monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    *results, warning = start_python().communicate(timeout=PATIENCE)[0].split("|")
    assert results == ["2.0", "3.0", "numpy"]
    assert "install gcc or clang" in warning


@pytest.mark.heavy
def test_eight_new_interpreters_build_the_runtime_in_an_empty_cache(folder):
    processes = [start_python() for _ in range(8)]
    assert [each.communicate(timeout=PATIENCE)[0] for each in processes] == ["2.0|3.0|native\n"] * 8
    assert len(list(folder.iterdir())) == 2 * cache.usage().entries == 6


def test_the_environment_chooses_unless_the_caller_does(monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    assert (executor.choose(), executor.choose("native")) == ("numpy", "native")
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "fortran")
    with pytest.raises(ValueError, match="DY2STATIC_EXECUTOR must be one of"):
        executor.choose()
