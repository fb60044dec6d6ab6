"""Costs that must stay small: a write to one element of a huge array.

    python benchmarks/small_costs.py

Each figure is the least time of many calls, which take turns with those of the peer.
"""

import time

import numpy as np

import dy2static as ds


def least_times(calls, repeats=200, rounds=30):
    """For each `(function, arguments)`, in microseconds."""
    times = [float("inf")] * len(calls)
    for _ in range(rounds):
        for i, (function, arguments) in enumerate(calls):
            start = time.perf_counter()
            for _ in range(repeats):
                function(*arguments)
            times[i] = min(times[i], (time.perf_counter() - start) / repeats * 1e6)
    return times


def report(what, subject, peer):
    ours, theirs = least_times([subject, peer])
    print(f"{what:58} {ours:9.2f} us {theirs:9.2f} us   ratio {ours / theirs:.2f}")


def bump(a, i):
    a[i[0]] += 1


def main():
    for name, step in (("dense", 1), ("strided", 2)):
        huge, small = ((ds.to_static(bump), (np.zeros(size)[::step], np.array([3]))) for size in (2**27, 16))
        report(f"One element of a {name} 1 GiB array, beside a small one", huge, small)


if __name__ == "__main__":
    main()
