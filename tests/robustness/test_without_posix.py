"""Windows lacks these modules and functions. With them hidden, the library must import and run on the interpreter."""

import subprocess
import sys

SCRIPT = """
import os, signal, sys, warnings
import numpy as np

sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
for name in "register_at_fork fork geteuid getuid statvfs killpg sched_getaffinity O_NOFOLLOW".split():
    delattr(os, name)
del signal.SIGKILL

import dy2static as ds
from dy2static.cli import main


def halve(x):
    while x.max() > 1:
        x = x / 2
    return x.sum()


with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    value, gradient = ds.value_and_grad(halve)(np.array([4.0, 2.0]))
assert (value, gradient.tolist()) == (1.5, [0.25, 0.25])
assert ["POSIX" in str(each.message) for each in caught] == [True]
ds.jit.save(halve, "model", [np.ones(2)])
assert ds.jit.load("model")(np.array([4.0, 2.0])).item() == 1.5
main(["doctor"])
"""


def test_a_program_runs_and_is_saved(tmp_path, monkeypatch):
    monkeypatch.delenv("DY2STATIC_EXECUTOR", raising=False)
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    assert "needs a POSIX system" in done.stdout  # The doctor's report, which comes last.
