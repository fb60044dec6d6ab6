"""Compiled matrix products beside NumPy's (OpenBLAS), over many shapes. Above 1, we are faster.

The two take turns on each shape, and the best time counts. Small products are timed as one call of the
compiled program, without the guards of `to_static`.
"""

import argparse
import functools
import itertools
import os
import statistics
import time

# OpenBLAS's idle threads then spin about as long as ours, rather than through our whole turn.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "20"

import numpy as np

from dy2static import executor
from dy2static.ir import Program, dims, ops
from dy2static.ir.builder import Builder
from dy2static.ir.types import TensorType

SQUARES = [(side,) * 3 for side in (1, 2, 3, 7, 16, 31, 64, 100, 129, 256, 511, 1024, 2048)]
OBLONG = [
    (1, 2048, 2048),
    (3, 1024, 1000),
    (20, 400, 800),
    (1, 1, 2048),
    (17, 33, 2047),
    (64, 2048, 64),
    (1024, 128, 384),
]
SHAPES = list(dict.fromkeys([*SQUARES, *(turned for shape in OBLONG for turned in itertools.permutations(shape))]))
BATCHED = [(32, 128, 32, 128), (32, 128, 128, 32), (256, 9, 17, 5), (4, 255, 257, 129), (1000, 4, 4, 4)]
LAYOUTS = ["nn", "nt", "tn", "tt"]  # "t" is an operand that is transposed in memory.
CASES = [(dtype, layout, shape) for dtype in ("float32", "float64") for layout in LAYOUTS for shape in SHAPES + BATCHED]


@functools.cache
def compiled_product(dtype, layout, rank):
    program, (*batch, rows, depth, columns) = Program(), (dims.fresh() for _ in range(rank + 1))
    with Builder(program.body).active() as builder:
        operands = []
        for shape, letter in zip([(rows, depth), (depth, columns)], layout, strict=True):
            stored = program.body.add_param(
                TensorType((*batch, *shape[:: -1 if letter == "t" else 1]), np.dtype(dtype))
            )
            operands.append(ops.swap_last(stored) if letter == "t" else stored)
        builder.finish([ops.matmul(*operands)])
    return executor.prepare(program, "native")


def least_seconds(call, *arguments):
    best, repeats, deadline = float("inf"), 1, time.perf_counter() + 0.005
    for round_ in itertools.count():
        start = time.perf_counter()
        for _ in range(repeats):
            call(*arguments)
        now = time.perf_counter()
        best, repeats = min(best, (now - start) / repeats), repeats * (2 if now - start < 5e-4 else 1)
        if now > deadline and round_:
            return best


def measure(case, rounds):
    """NumPy's time, and ours."""
    dtype, layout, (*batch, rows, depth, columns) = case
    shapes = zip([(rows, depth), (depth, columns)], layout, strict=True)
    stored = [np.ones((*batch, *shape[:: -1 if letter == "t" else 1]), dtype) for shape, letter in shapes]
    operands = [x.mT if letter == "t" else x for x, letter in zip(stored, layout, strict=True)]
    ours = compiled_product(dtype, layout, len(batch) + 2)
    turns = [(least_seconds(np.matmul, *operands), least_seconds(ours, stored, None, False)) for _ in range(rounds)]
    return np.min(turns, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--show", type=int, default=10, help="how many of the worst")
    parser.add_argument("-k", default="", help="only the cases whose description contains this")
    options = parser.parse_args()
    cases = [case for case in CASES if options.k in str(case)]
    theirs, ours = np.transpose([measure(case, options.rounds) for case in cases])
    ratios = theirs / ours
    for i in np.argsort(ratios)[: options.show]:
        print(f"{ratios[i]:5.2f}  {cases[i]}  NumPy {theirs[i] * 1e6:.1f} us, ours {ours[i] * 1e6:.1f} us")
    print(f"{len(cases)} products, {(ratios < 0.85).sum()} below 0.85; mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
