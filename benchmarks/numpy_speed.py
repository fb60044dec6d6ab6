"""Plain NumPy kernels: as they are, under `to_static`, and under `numba.njit`. Needs numba.

    python benchmarks/numpy_speed.py [-k WORD] [--scale 1.0] [--rounds 7]

Each figure is the median of calls that take turns, each on fresh arguments. Results are first compared with NumPy's.
"""

import argparse
import copy
import statistics
import time
import warnings

import numba
import numpy as np
from numpy_kernels import KERNELS

import dy2static as ds


def timed(function, arguments):
    """The seconds that one call takes, and what it returns and leaves in its arguments."""
    arguments = copy.deepcopy(arguments)
    start = time.perf_counter()
    result = function(*arguments)
    seconds = time.perf_counter() - start
    return seconds, [*(() if result is None else result if isinstance(result, tuple) else [result]), *arguments]


def measure(function, arguments, rounds):
    runners = {"ours": ds.to_static(function, full_graph=True), "numba": numba.njit(function)}
    plain_seconds, expected = timed(function, arguments)
    first = {}
    for name, runner in runners.items():
        first[name], found = timed(runner, arguments)
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-7, atol=1e-9, err_msg=name)
    times = {name: [] for name in runners} | {"numpy": [plain_seconds]}
    for _ in range(rounds):
        for name, runner in (runners | ({"numpy": function} if plain_seconds < 0.2 else {})).items():
            times[name].append(timed(runner, arguments)[0])
    return {name: statistics.median(each) for name, each in times.items()}, first


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", default="", help="only kernels whose name contains this")
    parser.add_argument("--scale", type=float, default=1.0, help="of the arrays' sides")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
    print(f"{'kernel':<20}{'ours ms':>9}{'x NumPy':>9}{'x Numba':>9}   first call, s: ours, Numba")
    ratios = []
    for name, (function, make_arguments) in KERNELS.items():
        if options.k in name:
            times, first = measure(function, make_arguments(np.random.default_rng(0), options.scale), options.rounds)
            ratios.append([times[peer] / times["ours"] for peer in ("numpy", "numba")])
            figures = f"{times['ours'] * 1e3:>9.2f}{ratios[-1][0]:>9.2f}{ratios[-1][1]:>9.2f}"
            print(f"{name:<20}{figures}   {first['ours']:.2f}, {first['numba']:.2f}", flush=True)
    means = [statistics.geometric_mean(column) for column in zip(*ratios, strict=True)]
    print(f"{'geometric mean':<29}{means[0]:>9.2f}{means[1]:>9.2f}")


if __name__ == "__main__":
    main()
