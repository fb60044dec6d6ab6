"""Runs other people's code in a process of its own: with a cap on memory, a scratch home, and no network."""

import argparse
import os
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GIGABYTES = 6


def options(description, seconds):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("only", nargs="*")
    parser.add_argument("--paddle-site", type=Path, help="where Paddle is, if it is not in this environment")
    parser.add_argument(
        "--results", type=Path, default=ROOT / "build/paddle_suite", help="for logs, and to keep Paddle's"
    )
    parser.add_argument("--seconds", type=float, default=seconds, help="the limit for one process")
    given = parser.parse_args()
    given.results.mkdir(parents=True, exist_ok=True)
    return given


def run(script, arguments, seconds, paddle_site=None):
    """Its exit status, or None if it ran out of time, and what it printed. `paddle_site` is where Paddle is."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+", errors="replace") as log:
        variables = {"HOME": scratch, "TMPDIR": scratch, "PYTHONPATH": str(paddle_site or ROOT)}
        variables["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name(script), *map(str, arguments)],
            cwd=scratch,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        log.seek(0)
        return status, log.read()


def confine():
    """The child calls this first."""

    def refuse_network(event, _):
        if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
            raise ConnectionError("this needs a download")

    resource.setrlimit(resource.RLIMIT_DATA, (GIGABYTES << 30, GIGABYTES << 30))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.addaudithook(refuse_network)
