"""The seven training steps of ../shared/bench, for the benchmarks that measure more than their speed."""

import importlib
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "shared" / "bench"))
compare = importlib.import_module("compare")
WORKLOADS = compare.WORKLOADS


def median_seconds(step, seconds=1.0):
    for _ in range(3):
        step()
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def start_measuring(*arguments, **options):
    """Runs the main script again with `--measure`. It must print JSON as its last line."""
    command = [sys.executable, sys.argv[0], "--measure", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def result_of(process, timeout=None):
    """None if it failed or took too long."""
    try:
        output, _ = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        return None
    return None if process.returncode else json.loads(output.splitlines()[-1])
