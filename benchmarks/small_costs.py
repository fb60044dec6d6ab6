"""Costs that must stay small: a call on small arrays, and a write to one element of a huge one. Needs numba.

    python benchmarks/small_costs.py

Each figure is the least time of many calls, which take turns with those of the peer.
"""

import time

import numba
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


def axpy(a, x, y):
    return a * x + y


def add_into(x, y):
    x += y


def pendulum(t, state, stiffness, damping):
    angle, speed = state
    return [speed, -stiffness * angle - damping * speed]


def doubled(arrays):
    for each in arrays:
        each += 1
    return [each * 2 for each in arrays]


def main():
    x, y = np.ones((2, 4)).copy()
    for what, function, arguments in (("a * x + y", axpy, (2.0, x, y)), ("x += y", add_into, (x, y))):
        ours, theirs = ds.to_static(function), numba.njit(function)
        report(f"`{what}` on four elements, beside Numba", (ours, arguments), (theirs, arguments))
    ours = ds.to_static(pendulum)
    for t in (0.1, 0.2, 0.3):  # As a solver calls it, so that the time is an input.
        ours(*(arguments := (t, np.array([0.3, 0.0]), 9.8, 0.1)))
    report("A two-line right-hand side, beside itself undecorated", (ours, arguments), (pendulum, arguments))
    many, few = ((ds.to_static(doubled), ([np.ones(4) for _ in range(count)],)) for count in (300, 30))
    report("300 arrays that are written and returned, beside 30", many, few)
    for name, step in (("dense", 1), ("strided", 2)):
        huge, small = ((ds.to_static(bump), (np.zeros(size)[::step], np.array([3]))) for size in (2**27, 16))
        report(f"One element of a {name} 1 GiB array, beside a small one", huge, small)


if __name__ == "__main__":
    main()
