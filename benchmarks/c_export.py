"""The time of one call in the C export, against the same function converted in Python, and on onnxruntime.

python benchmarks/c_export.py [--width 512] [--calls 200]
"""

import argparse
import runpy
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import dy2static as ds
from dy2static import nn
from dy2static.executor.cpu.threads import thread_count

HERE = Path(__file__).resolve().parent


def workloads(width):
    """Each one's name, function, and the shape of its one input."""
    demo = runpy.run_path(str(HERE.parent / "examples/language_model.py"))
    writer = demo["PaddingRNN"](20 * width, width // 2)
    layers = [nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.LayerNorm(width)]
    block = nn.Sequential(*layers)

    def decode(temperature):
        ds.seed(0)  # So that every route writes the same sentence.
        return demo["write_sentence"](writer, temperature[0, 0])[0]

    def feed_forward(x):
        return block(x)

    return [
        ("decoding loop", decode, (1, 1)),
        ("feed-forward, 1 row", feed_forward, (1, width)),
        ("feed-forward, 256 rows", feed_forward, (256, width)),
    ]


def median_seconds(call, count):
    times = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median_high(times)


def measure(function, shape, calls, folder):
    spec, x = [ds.static.InputSpec(shape, name="x")], np.full(shape, 0.5, np.float32)
    ds.jit.export_c(function, folder, spec)
    shutil.copy(HERE / "c_export.c", folder)
    subprocess.run(["make", "-s", f"-j{thread_count()}", "c_export"], cwd=folder, check=True)
    in_c = float(subprocess.check_output(["./c_export", *map(str, (*shape, calls))], cwd=folder))

    converted, tensor = ds.jit.to_static(function, backend="native", full_graph=True), ds.to_tensor(x)
    with ds.no_grad():
        in_python = median_seconds(lambda: converted(tensor), calls)

    ds.onnx.export(function, f"{folder}/model", spec)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
    return in_python, in_c, median_seconds(lambda: session.run(None, {"x": x}), calls)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--calls", type=int, default=200)
    options = parser.parse_args()
    print(f"{'Median ms per call':<24}{'Python':>10}{'C':>10}{'ONNX':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for name, function, shape in workloads(options.width):
            times = measure(function, shape, options.calls, folder)
            print(f"{name:<24}{''.join(f'{seconds * 1000:>10.3f}' for seconds in times)}", flush=True)


if __name__ == "__main__":
    main()
