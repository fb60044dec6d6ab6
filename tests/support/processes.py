"""Running part of a test in another process, where it may hang, crash or lose its privileges; and measuring memory."""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import resource
import signal
import traceback
import warnings
from pathlib import Path

from dy2static.executor.cpu import load_runtime

PATIENCE = 120  # Seconds, after which a child is taken to hang.


class Child:
    """Calls `function()` in a forked process, which costs far less than a new interpreter."""

    def __init__(self, function):
        context = multiprocessing.get_context("fork")
        self.answers, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=_answer, args=(function, sender), daemon=True)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # About forking with threads.
            self.process.start()
        sender.close()

    def result(self, patience=PATIENCE):
        try:
            assert self.answers.poll(patience), "the child hangs"
            succeeded, value = self.answers.recv()
        except EOFError:
            self.process.join()
            raise AssertionError(f"the child crashed, with status {self.process.exitcode}") from None
        finally:
            self.process.kill()
            self.process.join()
            self.answers.close()
        assert succeeded, value
        return value


def _answer(function, sender):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts a background job with it ignored.
    gc.freeze()  # Collecting the parent's objects would copy all its pages.
    try:
        sender.send((True, function()))
    except BaseException:
        sender.send((False, traceback.format_exc()))


def in_child(function):
    return Child(function).result()


@contextlib.contextmanager
def limited(kind, most):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def _page_counts():
    return [int(pages) * os.sysconf("SC_PAGE_SIZE") for pages in Path("/proc/self/statm").read_text().split()]


def address_space():
    return _page_counts()[0]


def resident_bytes():
    return _page_counts()[1]


def live_bytes():
    """In the native runtime's buffers that are in use."""
    gc.collect()
    return ctypes.CFUNCTYPE(ctypes.c_int64)(("d2s_live_bytes", load_runtime()))()
