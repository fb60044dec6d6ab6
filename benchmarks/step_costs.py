"""Does a step of a loop cost what it touches? Each statement is timed on arrays of two sizes, and so is its gradient.

    python benchmarks/step_costs.py [-k WORD]

A figure is the time of one step on arrays ten times as long, over that on the short ones. It should be near 1.
"""

import argparse
import importlib.util
import tempfile
import time
from pathlib import Path

import numpy as np

import dy2static as ds

SIZES, MOST = (3_000, 30_000), 4
# `a` has rows of four, `v` is a vector, `items` is a list of its numbers, and `k` holds three indices.
STATEMENTS = """
total += v[i] * v[i - 1]
total += a[i] @ a[i + 1]
total += a[i][1:][::-1][0] ** 2
total += a.T[1, i] * a.T[2][i]
total += a.reshape(-1)[i] * a.ravel()[i + 1]
total += a.reshape(-1, 2, 2)[i, 1].prod()
total += np.sin(v[i : i + 3]).sum()
total += np.sin(v[::-1][i]) + np.flip(a, 0)[i, 0]
total += np.sin(v[i:][:2]).sum()
total += np.sin(v[k + i]).sum()
total += np.sin(a[k + i]).sum()
total += np.sin(a[k + i, k]).sum()
total += np.sin(a[i, k]).sum()
total += np.sin(np.take(v, k + i)).sum()
total += np.sin(a[:, None][i, 0]).sum()
total += np.broadcast_to(v, (2, len(v)))[1, i] ** 2
total += np.swapaxes(a, 0, 1)[:, i].var()
total += np.diagonal(a[i : i + 4]).prod()
total += a.flat[i] ** 2
total += np.lib.stride_tricks.sliding_window_view(v, 3)[i].prod()
total += a[i][a[i] > 0.5].sum()
v[i] = np.sin(v[i - 1])
v[i : i + 2] *= np.cos(v[i + 3])
v[i], v[i + 1] = v[i + 1], v[i] * v[i + 2]
v[::-1][i] = np.sin(v[i])
v[k + i] = np.sin(v[k + i + 1])
v[k + i] += 0.1 * v[i]
np.add.at(v, k + i, 0.1 * v[i])
a[i] = np.sin(a[i - 1])
a[i, k] = np.sin(a[i - 1, :3])
a[k + i, k] = np.sin(a[i, :3])
a[k + i] = np.sin(a[k + i + 1])
a[[i, i + 1]] = a[[i + 1, i]]
a.T[1, i] = np.sin(a[i, 0])
a.reshape(-1)[i] = np.sin(a[i, 0])
a.flat[i] = np.sin(a[i, 0])
a[i][a[i] > 0.5] *= 0.5
a[i].fill(np.sin(v[i]))
np.sin(a[i - 1], out=a[i])
v[i] = np.sin(v[i]) if v[i] > 0.5 else v[i - 1]
total += items[i] * items[i - 1]
items[i] = np.sin(items[i - 1])
items.append(np.sin(items[-1]))
items.append(np.sin(items.pop()))
""".strip().splitlines()

FUNCTION = """
import numpy as np
def function(a, v, k, count):
    a, v, total, items = a.copy(), v.copy(), 0.0, {items}
    for i in range(count):
        {statement}
    return total + a.sum() + v.sum() + sum(items)
"""


def function_of(statement, path):
    path.write_text(FUNCTION.format(statement=statement, items="[x for x in v]" if "items" in statement else "[]"))
    module = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location(path.stem, path))
    spec.loader.exec_module(module)
    return module.function


def seconds_per_step(converted, size):
    """With the noise in that. The difference between two counts leaves out what a call costs once."""
    generator = np.random.default_rng(0)
    arrays = generator.random((size, 4)), generator.random(size), np.array([2, 0, 1])

    def timed(count):
        start = time.perf_counter()
        converted(*arrays, np.array(count))
        return time.perf_counter() - start

    few, many = 10, SIZES[0] - 10
    timed(few)
    times = [(timed(few), timed(many)) for _ in range(2 if timed(many) > 0.05 else 12)]
    once, both = np.min(times, axis=0)
    return (both - once) / (many - few), once / (many - few) / 2  # Less than that is lost in the noise.


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", default="", help="only statements that contain this")
    wanted, misses = parser.parse_args().k, 0
    with tempfile.TemporaryDirectory() as folder:
        for number, statement in enumerate(each for each in STATEMENTS if wanted in each):
            function, ratios = function_of(statement, Path(folder, f"step{number}.py")), []
            for converted in ds.to_static(function, full_graph=True), ds.value_and_grad(function, (0, 1)):
                (short, _), (long, noise) = (seconds_per_step(converted, size) for size in SIZES)
                ratios.append(max(long, noise) / max(short, noise))
            misses += max(ratios) > MOST
            print(
                f"{ratios[0]:5.1f}  gradient {ratios[1]:5.1f} {'!' if max(ratios) > MOST else ' '} {statement}",
                flush=True,
            )
    raise SystemExit(f"{misses} grow more than {MOST} times" if misses else 0)


if __name__ == "__main__":
    main()
