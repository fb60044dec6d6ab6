"""Runs Paddle's own converter tests on dy2static, with Paddle as the control.

    python benchmarks/paddle_suite/converter_tests.py PADDLE/test/dygraph_to_static [test_loop ...]

A test is left out if it fails both here and on Paddle, uses a module in `internals.py`, or is in `left_out.txt`.
One in `differences.txt` counts as a failure. Any other assertion that fails is taken for a wrong value.
"""

import collections
import fnmatch
import json
import sys
import tempfile
from pathlib import Path

import confinement
from one_file import WHOLE_FILE

GOAL = 0.9


def run_file(side, file, given, passed_over=()):
    """Each test's outcome. After a crash or a timeout, a new process goes on with the next test."""
    outcomes, logs = {}, []
    while True:
        with tempfile.NamedTemporaryFile("r") as record:
            arguments = [side, file.resolve(), record.name, *passed_over, *outcomes]
            site = given.paddle_site if side == "control" else None
            status, log = confinement.run("one_file.py", arguments, given.seconds, site)
            found = dict(map(json.loads, record))
        if not found:
            sys.exit(f"The runner could not start on {side}:\n{log}")
        logs.append(log)
        ending = ["error", "out of time" if status is None else f"exit status {status}"]
        outcomes |= {name: outcome or ending for name, outcome in found.items()}
        if all(found.values()) or not found[WHOLE_FILE]:
            (given.results / f"{file.stem}.{side}.log").write_text("".join(logs))
            return outcomes


def control(file, given):
    kept = given.results / f"{file.stem}.control.json"
    if not kept.exists():
        kept.write_text(json.dumps(run_file("control", file, given)))
    return json.loads(kept.read_text())


def reason_in(list_name, test):
    """In a list, a reason is followed by the indented patterns that it applies to."""
    reason = None
    for line in Path(__file__).with_name(list_name).read_text().splitlines():
        if not line.startswith(" "):
            reason = line
        elif fnmatch.fnmatchcase(test, line.strip()):
            return reason
    return None


def judge(file, given):
    """The kind of each test's outcome, and its detail."""
    theirs, verdicts = control(file, given), {}
    for name, (kind, detail) in theirs.items():
        reason = detail if kind == "internal" else reason_in("left_out.txt", f"{file.stem}.{name}")
        if reason and name != WHOLE_FILE:
            verdicts[name] = ("internal", reason)
    if theirs[WHOLE_FILE][0] != "passed":
        kind, detail = theirs[WHOLE_FILE]
        return {WHOLE_FILE: ("internal" if kind == "internal" else "fails on Paddle", detail)}
    wanted = [name for name in theirs if name not in verdicts and name != WHOLE_FILE]
    ours = run_file("ours", file, given, list(verdicts)) if wanted else {}
    for name in wanted:
        kind, detail = verdicts[name] = ours.get(name, ours[WHOLE_FILE])
        if theirs[name][0] != "passed" and kind != "internal":
            both = f"{theirs[name][1]} | here: {detail}"
            verdicts[name] = ("passed only here", theirs[name][1]) if kind == "passed" else ("fails on Paddle", both)
        elif kind in ("wrong", "error") and (reason := reason_in("differences.txt", f"{file.stem}.{name}")):
            verdicts[name] = ("differs", reason)
    return verdicts


def main():
    given = confinement.options(__doc__, seconds=120)
    files = [given.folder / f"{name}.py" for name in given.only] or sorted(given.folder.glob("test_*.py"))
    counts = collections.Counter()
    for file in files:
        for name, (kind, detail) in judge(file, given).items():
            counts[kind] += 1
            if kind != "passed":
                print(f"{kind:16} {file.stem}.{name}: {detail}", flush=True)
    counted, only_here = counts.total() - counts["internal"] - counts["fails on Paddle"], counts["passed only here"]
    passed = counts["passed"] + only_here
    print(f"{passed} of {counted} pass, and {counts['passed']} of the {counted - only_here} that pass on Paddle.")
    print(f"In all: {dict(counts)}")
    return not counted or counts["wrong"] > 0 or passed < GOAL * counted


if __name__ == "__main__":
    sys.exit(main())
