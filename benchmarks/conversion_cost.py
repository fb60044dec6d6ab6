"""How the time to a first result grows with the size of a function.

    python benchmarks/conversion_cost.py [--executor numpy|native]

Each figure is the first call: transforming, tracing, building backward, compiling and running
forward. On the interpreter, the default, that is our own work alone, with no C compiler in it.
"""

import argparse
import linecache
import os
import tempfile
import time

import dy2static as ds


def early_returns(count):
    checks = [f"    if ds.sum(x) > {1000 + i}:\n        return x * {i}\n    x = x + 0.5\n" for i in range(count)]
    return f"def f(x, n):\n{''.join(checks)}    return x\n"


def nested_loops(depth):
    lines = ["def f(x, n):"]
    for level in range(1, depth + 1):
        lines += [f"{'    ' * level}for i{level} in range(n):", f"{'    ' * (level + 1)}x = ds.tanh(x) + i{level}"]
    return "\n".join([*lines, "    return x\n"])


def python_loop(steps):
    return f"def f(x, n):\n    for i in range({steps}):\n        x = ds.tanh(x) + 0.001 * i\n    return x\n"


def first_call_seconds(source, executor):
    filename, namespace = f"<benchmark {hash(source)}>", {"ds": ds}
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    arguments = ds.to_tensor([0.5, 1.0], stop_gradient=False), ds.to_tensor(1)
    start = time.perf_counter()
    result = ds.to_static(namespace["f"], backend=executor, full_graph=True)(*arguments)
    seconds = time.perf_counter() - start
    assert abs(result - namespace["f"](*arguments)).max() < 1e-3
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--executor", default="numpy", choices=["numpy", "native"])
    executor = parser.parse_args().executor
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["DY2STATIC_CACHE_DIR"] = empty_cache
        first_call_seconds(python_loop(2), executor)  # Imports, and the once-per-machine runtime.
        for make, small, large in ((early_returns, 50, 500), (nested_loops, 2, 8)):
            a, b = (first_call_seconds(make(size), executor) for size in (small, large))
            print(
                f"{make.__name__}: {small} in {a:.3f} s, {large} in {b:.3f} s: {b / a:.1f} times for {large // small}"
            )
        print(f"python_loop: 10000 steps in {first_call_seconds(python_loop(10_000), executor):.3f} s")


if __name__ == "__main__":
    main()
