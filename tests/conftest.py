"""Settings and fixtures that every test shares."""

import os
import shutil
import tempfile

import pytest
from hypothesis import settings

# The same examples on every run. Compiling makes the first one slow, so there is no deadline.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_configure(config):
    os.environ["DY2STATIC_VERIFY"] = "1"
    # Workers inherit the controller's environment, so the C runtime is built for the run, not for each of them.
    if not hasattr(config, "workerinput"):
        cache = os.environ["DY2STATIC_CACHE_DIR"] = tempfile.mkdtemp(prefix="dy2static-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


@pytest.fixture(params=["numpy", "native"])
def executor(request, monkeypatch):
    """Runs the test once on each executor that needs no GPU."""
    monkeypatch.setenv("DY2STATIC_EXECUTOR", request.param)
    return request.param
