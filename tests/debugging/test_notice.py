"""The notice of a long compilation, on a real terminal. The wait is a slow function of the test's own."""

import os
import select
import sys
import threading
import time

import pytest

import dy2static as ds
from dy2static.executor import notice
from support.eager import strict, tensor


@pytest.fixture
def terminal(monkeypatch):
    """Gives a function that connects standard error to it, and one that reads what is on the screen."""
    screen, line = os.openpty()
    monkeypatch.setattr(notice, "_wait", notice._Wait())
    with open(line, "w") as stream, monkeypatch.context() as patch:
        yield (
            lambda: patch.setattr(sys, "stderr", stream),
            lambda patience=0: os.read(screen, 4096).decode() if select.select([screen], [], [], patience)[0] else "",
        )
    os.close(screen)


def slow_to_compile(wait, monkeypatch):
    prepare = ds.executor._executable
    monkeypatch.setattr(ds.executor, "_executable", lambda *args: (wait(), prepare(*args))[1])

    def model(x):
        return (x * x).sum()

    return strict(model)


def test_it_comes_during_the_wait_and_only_once(terminal, monkeypatch):
    (connect, read), seen = terminal, []
    connect()
    monkeypatch.setattr(notice, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(notice, "_PAUSE_SECONDS", 60)
    f = slow_to_compile(lambda: seen.append(read(0.1 if seen else 30)), monkeypatch)
    f(tensor()).backward()
    f(tensor()).backward()
    forward, backward = seen
    assert forward.startswith("dy2static: compiling `model`") and not (backward + read()).strip()


def test_a_quick_compilation_is_silent_and_leaves_no_thread(terminal, monkeypatch):
    connect, read = terminal
    connect()
    monkeypatch.setattr(notice, "PATIENCE_SECONDS", 60)
    before = set(threading.enumerate())
    slow_to_compile(lambda: None, monkeypatch)(tensor())
    for thread in set(threading.enumerate()) - before:  # A timer ends a moment after it is cancelled.
        thread.join(10)
    assert not read() and set(threading.enumerate()) <= before


def test_a_file_or_a_pipe_gets_nothing(monkeypatch, capfd):
    monkeypatch.setattr(notice, "PATIENCE_SECONDS", 0)
    slow_to_compile(lambda: time.sleep(0.05), monkeypatch)(tensor())
    assert capfd.readouterr() == ("", "")
