"""The runtime and generated code where Python cannot load them: under ThreadSanitizer, and on aarch64 in qemu."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import dy2static as ds
from dy2static.nn import functional as F
from dy2static.static import InputSpec
from support.c_driver import Driver

pytestmark = pytest.mark.skipif(not os.environ.get("DY2STATIC_TEST_MACHINES"), reason="run `make test-machines`")

# The compiler, its flags, and what starts the program.
MACHINES = {
    "threads": ("gcc", "-O1 -g -fsanitize=thread", []),
    "aarch64": ("aarch64-linux-gnu-gcc", "-O2 -static", ["qemu-aarch64"]),
}


def on_arrays(a, x, order):
    """Large enough for threads, in each kind of kernel and product."""
    u, v = a.copy(), np.zeros_like(a)
    for _ in range(3):
        v[1:-1, 1:-1] += 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u[1:-1] = np.tanh(v[1:-1])
    y = x.copy()
    for i in range(1, len(y)):
        y[i] += y[i - 1] / 2 + a[i, :i] @ x[order[:i]]
    for i in range(len(u)):  # Independent steps.
        u[i] = np.sin(np.sort(u[i]) * x)
    gram = (a.T @ a).sum(0)
    return np.exp(u).sum(0), y, (a @ x) @ a, gram, (a @ u.T).max(1), np.log(a[a > 0]).sum(), np.sort(x)


def on_tensors(images, weight):
    images, weight = images.detach(), weight.detach()
    images.stop_gradient = weight.stop_gradient = False
    maps = F.max_pool2d(F.gelu(F.conv2d(images, weight, padding=1)), 2).flatten(1)
    scores = F.log_softmax(maps @ maps.T / 100)
    return scores, *ds.grad((scores * scores).mean(), [images, weight])


def cases():
    normal = np.random.default_rng(0).normal
    order = np.random.default_rng(1).permutation(400)
    yield on_arrays, [normal(size=(400, 400)) / 20, normal(size=400), order], np.asarray, 1e-11
    shapes = (8, 16, 24, 24), (32, 16, 3, 3)
    yield on_tensors, [normal(size=shape).astype(np.float32) / 8 for shape in shapes], ds.to_tensor, 1e-4


@pytest.mark.parametrize("machine", MACHINES)
def test_exports_agree_with_eager_mode(machine, tmp_path):
    compiler, flags, launcher = MACHINES[machine]
    settings = [f"CC={compiler}", f"CFLAGS={flags}", *["TARGET=-march=armv8-a"] * bool(launcher)]
    for function, arrays, _, _ in cases():
        folder = tmp_path / function.__name__
        ds.jit.export_c(function, folder, [InputSpec(each.shape, each.dtype.name) for each in arrays])
        wanted = ["model.o", *["runtime.o"] * (function is on_arrays)]
        subprocess.run(["make", "-s", "-C", folder, *wanted, *settings], check=True)
    parts = [Path(__file__).with_name("driver.c"), "on_arrays/model.o", "on_tensors/model.o", "on_arrays/runtime.o"]
    link = [compiler, *flags.split(), *parts, "-Ion_arrays", "-o", "driver", "-lm", "-pthread"]
    subprocess.run(link, cwd=tmp_path, check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([*launcher, tmp_path / "driver"], **pipes) as process:
        driver = Driver(tmp_path, process)
        for function, arrays, convert, tolerance in cases():
            expected = [np.asarray(each) for each in function(*map(convert, arrays))]
            driver.open(function.__name__)
            for found in (
                *driver.run_on_threads(1, len(expected), *arrays),
                *driver.run_on_threads(3, len(expected), *arrays),
            ):
                for a, b in zip(found.values(), expected, strict=True):
                    np.testing.assert_allclose(a, b, tolerance, tolerance * np.abs(b).max(), strict=True)
    assert process.returncode == 0, "the sanitizer found a race"
