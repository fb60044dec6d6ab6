"""Settings and fixtures that every test shares."""

import collections
import gc
import os
import random
import shutil
import sys
import tempfile

import pytest
from hypothesis import settings

import dy2static as ds
from support import cuda

# The same examples on every run. Compiling makes the first one slow, so there is no deadline.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# Whole files that are `cpu_only`.
_ABOUT_THE_CPU = [
    "export_c/*",
    "executor/test_native_*",
    "executor/test_scalar_math.py",
    "executor/test_thread_count.py",
    "robustness/*",
]


class _SkippingOnnxRuntime:
    """The importer of last resort, on a Python that onnxruntime has no release for."""

    @staticmethod
    def find_spec(name, path, target=None):
        if name == "onnxruntime":
            pytest.skip("onnxruntime is not installed", allow_module_level=True)


def pytest_configure(config):
    if sys.version_info >= (3, 15):
        sys.meta_path.append(_SkippingOnnxRuntime)
    config.addinivalue_line(
        "markers", "heavy: takes many seconds or gigabytes, and runs only if DY2STATIC_TEST_HEAVY is set"
    )
    os.environ["DY2STATIC_VERIFY"] = "1"
    if cuda.DEVICE == "double":
        cuda.install()
    elif not cuda.DEVICE:
        ds.set_device("cpu")
    # Workers inherit the controller's environment, so the C runtime is built for the run, not for each of them.
    if not hasattr(config, "workerinput") and not os.environ.get("DY2STATIC_TEST_KEEP_CACHE"):
        cache = os.environ["DY2STATIC_CACHE_DIR"] = tempfile.mkdtemp(prefix="dy2static-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """In a run of the whole suite, a test with many cases keeps a seeded quarter of them. The rest are heavy."""
    if config.args_source != config.ArgsSource.TESTPATHS or config.option.keyword or cuda.DEVICE:
        return
    cases = collections.defaultdict(list)
    for item in items:
        if not item.get_closest_marker("heavy"):
            cases[item.nodeid.partition("[")[0]].append(item)
    for name, found in cases.items():
        for item in random.Random(name).sample(found, len(found))[max(2, len(found) // 4) :]:
            item.add_marker(pytest.mark.heavy)


def pytest_collection_finish():
    """Every full collection of garbage would otherwise walk the modules and the thousands of tests."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("heavy") and not os.environ.get("DY2STATIC_TEST_HEAVY"):
        pytest.skip("set DY2STATIC_TEST_HEAVY to run it")
    if cuda.DEVICE and (item.get_closest_marker("cpu_only") or any(map(item.path.match, _ABOUT_THE_CPU))):
        pytest.skip("about the CPU")


@pytest.fixture(autouse=bool(cuda.DEVICE))
def _late_errors():
    """A bad index that nothing has waited for fails the test that made it, and not the next one."""
    yield
    ds.device.synchronize("gpu:0")


def pytest_ignore_collect(collection_path):
    return (collection_path.name == "cuda" and not cuda.DEVICE) or None


@pytest.fixture
def interpreter(monkeypatch):
    """For a test that is not about the executors, and so need not wait for the C compiler."""
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "cupy" if cuda.DEVICE else "numpy")


@pytest.fixture(params=["cupy"] if cuda.DEVICE else ["numpy", "native"])
def executor(request, monkeypatch):
    """Runs the test once on each executor of the device under test."""
    monkeypatch.setenv("DY2STATIC_EXECUTOR", request.param)
    return request.param
