"""Other people's functions, with only the decorator added: are they right, compiled whole, faster, differentiable?

    python benchmarks/survey.py FOLDER [--only WORD ...] [--quick] [--seconds 60]

FOLDER holds a checkout, named OWNER+NAME, of each repository in survey_cases.py, at the commit given there.
Their code is run, so read it first. Needs SciPy and Pillow, and a system with `fork`.
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import resource
import signal
import statistics
import tempfile
import time

from survey_cases import CASES
from survey_checkouts import checkout, load
from survey_trials import run_trials

import dy2static as ds

MEMORY_BYTES = 6 << 30
PROCESSES = multiprocessing.get_context("fork")


def build_runtime():
    ds.to_static(lambda x: x + 1)(ds.ones([2]))


def work(case, options, pipe):
    os.setpgrp()  # So that its compiler ends with it.
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    with contextlib.redirect_stdout(io.StringIO()):
        run_trials(case, load(options.folder, case), options.quick, pipe.send)
    pipe.send({"running": None})


def measure(case, options):
    """The fields of a case's row. "running" names the trial, if any, in which it ran out of time or died."""
    ours, theirs = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=work, args=(case, options, theirs))
    process.start()
    theirs.close()
    row, deadline = {"running": "import"}, time.monotonic() + options.seconds
    try:
        while row["running"] and ours.poll(max(0, deadline - time.monotonic())):
            row |= ours.recv()
    except EOFError:
        row["wrong"] = "The process died."
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.join()
    return row


def cells(case, row, timed):
    notes = [row.get("wrong"), row.get("refusal"), row["running"] and f"Stopped in `{row['running']}`."]
    if row.get("gradient_error") not in (None, row.get("refusal")):
        notes.append(f"Gradient: {row['gradient_error']}")
    result = "WRONG" if "wrong" in row else "right" if "right" in row else "?"
    whole = {True: "yes", False: "no", None: "?"}[row.get("whole")]
    times = [f"{row[name]:.{digits}f}" if name in row else "?" for name, digits in (("first", 1), ("speed", 2))]
    gradient = row.get("gradient", "?") if case.wrt else ""
    return [case.title, result, whole, *(times if timed else []), gradient, " ".join(filter(None, notes))]


def summary(rows, timed):
    def count(test):
        return sum(bool(test(row)) for row in rows.values())

    def goal(text, misses):
        print(f"- {text}: {'NOT met' if misses else 'met'}.", "; ".join(misses))

    def missing(test):
        return [case.title for case, row in rows.items() if not test(case, row)]

    print(f"\nOf {len(rows)} functions, {count(lambda row: row.get('whole'))} compile whole.\n")
    goal("None is wrong", missing(lambda _, row: "right" in row and "wrong" not in row))
    refused = missing(lambda _, row: row.get("whole"))
    goal("Nine in ten compile whole", refused if len(refused) > len(rows) / 10 else [])
    smooth = missing(lambda case, row: not case.wrt or row.get("gradient") in ("right", "refused"))
    right, refusals = (count(lambda row, word=word: row.get("gradient") == word) for word in ("right", "refused"))
    goal(f"Each gradient is right ({right}) or an error that names the line ({refusals})", smooth)
    if timed:
        slow = missing(lambda _, row: row.get("speed", 0) >= 0.8 or row.get("plain", 1) < 2e-6)
        goal("None runs at less than 0.8 of its speed", slow)
        goal("No first call takes more than 15 s", missing(lambda _, row: row.get("first", 16) <= 15))
        if speeds := [row["speed"] for row in rows.values() if row.get("whole") and "speed" in row]:
            print(f"\nThe median speed-up of those that compile whole is {statistics.median(speeds):.1f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--only", nargs="+", default=[""], help="only functions whose title contains one of these")
    parser.add_argument("--quick", action="store_true", help="on the interpreter, and with no timing")
    parser.add_argument("--seconds", type=float, default=60, help="the most that one function's trials may take")
    options = parser.parse_args()
    cases = [case for case in CASES if any(word in case.title for word in options.only)]
    if absent := {case.repository[:2] for case in cases if not (checkout(options.folder, case) / case.path).exists()}:
        parser.error("these checkouts are missing: " + ", ".join(" at ".join(each) for each in sorted(absent)))
    timed = not options.quick
    columns = ["Function", "Result", "Whole", *(["First call (s)", "Speed-up"] if timed else []), "Gradient", "Notes"]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|", flush=True)
    rows = {}
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(DY2STATIC_CACHE_DIR=cache, DY2STATIC_EXECUTOR="native" if timed else "numpy")
        builder = PROCESSES.Process(target=build_runtime)
        builder.start()
        builder.join()
        for case in cases:
            rows[case] = measure(case, options)
            print("| " + " | ".join(cells(case, rows[case], timed)) + " |", flush=True)
    summary(rows, timed)


if __name__ == "__main__":
    main()
