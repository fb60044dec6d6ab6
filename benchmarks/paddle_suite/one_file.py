"""Runs the tests of one file: `one_file.py SIDE FILE RECORD [TEST TO PASS OVER ...]`.

RECORD gains a line before and after each test, so that a crash can be laid at the right one.
"""

import importlib
import json
import os
import sys
import traceback
import unittest
from pathlib import Path

import confinement
import internals

WHOLE_FILE = "*"


def set_full_graph(side, is_on):
    if side == "ours":
        sys.modules["dy2static"].to_static.__kwdefaults__["full_graph"] = is_on
    else:
        os.environ["ENABLE_FALL_BACK"] = str(not is_on)


def tests_in(suite):
    for each in suite:
        yield from tests_in(each) if isinstance(each, unittest.TestSuite) else [each]


def verdict(error):
    if internals.used:
        return "internal", internals.used[0]
    print("".join(traceback.format_exception(error)))
    kind = {"AssertionError": "wrong", "ConversionError": "refused"}.get(type(error).__name__, "error")
    return kind, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


class Result(unittest.TestResult):
    outcome = ("passed", "")

    def addError(self, test, err):
        if self.outcome[0] == "passed":
            self.outcome = verdict(err[1])

    addFailure = addError

    def addSubTest(self, test, subtest, err):
        if err is not None:
            self.addError(test, err)

    def addSkip(self, test, reason):
        self.outcome = ("skipped", reason)


def main(side, file, record, *passed_over):
    def note(name, outcome):
        with open(record, "a") as lines:
            print(json.dumps([name, outcome]), file=lines)

    confinement.confine()
    if side == "ours":
        importlib.import_module("dy2static.paddle_alias").install()
        internals.install()
    else:
        internals.install_in_paddle(Path(file).parent)
    sys.modules["dygraph_to_static_utils"] = importlib.import_module("harness")
    sys.path.insert(0, str(Path(file).parent))
    sys.argv = [file]
    set_full_graph(side, True)
    for library in ("random", "numpy.random", "paddle"):  # Many tests draw their inputs without a seed.
        importlib.import_module(library).seed(0)
    note(WHOLE_FILE, None)
    try:
        module = importlib.import_module(Path(file).stem)
    except (Exception, internals.Used) as error:
        return note(WHOLE_FILE, verdict(error))
    note(WHOLE_FILE, ("passed", ""))
    for test in tests_in(unittest.defaultTestLoader.loadTestsFromModule(module)):
        home, _, name = test.id().partition(".")
        if home == module.__name__ and name not in passed_over:  # A class that is imported counts in its own file.
            print(f"--- {name}", flush=True)
            note(name, None)
            internals.used.clear()
            set_full_graph(side, not hasattr(getattr(test, name.partition(".")[2]), "may_fall_back"))
            unittest.TestSuite([test]).run(result := Result())
            note(name, result.outcome)
            sys.modules["paddle"].disable_static()


if __name__ == "__main__":
    main(*sys.argv[1:])
