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
OUT_OF_TIME = "out of time"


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
        ending = ["error", OUT_OF_TIME if status is None else f"exit status {status}"]
        outcomes |= {name: outcome or ending for name, outcome in found.items()}
        if all(found.values()) or not found[WHOLE_FILE]:
            (given.results / f"{file.stem}.{side}.log").write_text("".join(logs))
            return outcomes


def control(file, given, ours):
    """Paddle's outcomes, which are kept. It need not run the tests that have used an internal here."""
    kept = given.results / f"{file.stem}.control.json"
    theirs = json.loads(kept.read_text()) if kept.exists() else {}
    internal = [name for name, (kind, _) in ours.items() if kind == "internal"]
    needed = set(ours) - {WHOLE_FILE} or {WHOLE_FILE}
    if needed - {*theirs, *internal}:
        theirs = run_file("control", file, given, internal)
        kept.write_text(json.dumps(theirs))
    return theirs


def reason_in(list_name, test):
    """In a list, a reason is followed by the indented patterns that it applies to."""
    reason = None
    for line in Path(__file__).with_name(list_name).read_text().splitlines():
        if not line.startswith(" "):
            reason = line
        elif fnmatch.fnmatchcase(test, line.strip()):
            return reason
    return None


def verdict(test, ours, theirs):
    """The kind of a test's outcome, and its detail. Running out of time on Paddle is no failure there."""
    for kind, detail in (ours, theirs):
        if kind == "internal":
            return kind, detail
    if reason := reason_in("left_out.txt", test):
        return "internal", reason
    if theirs[0] != "passed" and theirs[1] != OUT_OF_TIME:
        if ours[0] == "passed":
            return "passed only here", theirs[1]
        return "fails on both", f"{ours[1]} | on Paddle: {theirs[1]}"
    if ours[0] in ("wrong", "error") and (reason := reason_in("differences.txt", test)):
        return "differs", reason
    return ours


def judge(file, given):
    """Each test's verdict. A file that cannot be imported on one side gives all its tests that outcome there."""
    ours = run_file("ours", file, given)
    theirs = control(file, given, ours)
    whole = [side.get(WHOLE_FILE, ("passed", "")) for side in (ours, theirs)]
    names = [name for name in ours | theirs if name != WHOLE_FILE]
    if not names and any(kind != "passed" for kind, _ in whole):
        names = [WHOLE_FILE]
    return {
        name: verdict(f"{file.stem}.{name}", ours.get(name, whole[0]), theirs.get(name, whole[1])) for name in names
    }


def main():
    given = confinement.options(__doc__, seconds=120)
    files = [given.folder / f"{name}.py" for name in given.only] or sorted(given.folder.glob("test_*.py"))
    counts = collections.Counter()
    for file in files:
        for name, (kind, detail) in judge(file, given).items():
            counts[kind] += 1
            if kind != "passed":
                print(f"{kind:16} {file.stem}.{name}: {detail}", flush=True)
    counted, only_here = counts.total() - counts["internal"] - counts["fails on both"], counts["passed only here"]
    passed = counts["passed"] + only_here
    print(
        f"{passed} of {counted} pass, and {counts['passed']} of the {counted - only_here} that do not fail on Paddle."
    )
    print(f"In all: {dict(counts)}")
    return not counted or counts["wrong"] > 0 or passed < GOAL * counted


if __name__ == "__main__":
    sys.exit(main())
