"""This machine's peak arithmetic and bandwidth on all its cores, and the share of each that a training step reaches.

A step's arithmetic is that of its products and convolutions. Its traffic is what its other kernels read and write.
Both are counted by running its programs on the interpreter.
"""

import ctypes
import math
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from shared_bench import WORKLOADS, compare, median_seconds

from dy2static import executor
from dy2static.executor.cpu import toolchain
from dy2static.executor.cpu.threads import thread_count
from dy2static.executor.interpreter import Interpreter
from dy2static.executor.plan.buffers import Lifetimes
from dy2static.ir import ops


def best_rate(work):
    """`work(thread)` returns how much it did."""
    rates = []
    with ThreadPoolExecutor(thread_count()) as pool:
        for _ in range(7):
            start = time.perf_counter()
            rates.append(sum(pool.map(work, range(thread_count()))) / (time.perf_counter() - start))
    return max(rates)


def limits():
    source = Path(__file__).with_suffix(".c").read_text()
    library = ctypes.CDLL(toolchain.library("limits", [toolchain.Unit(source, toolchain.RUNTIME_FLAGS)]))
    library.multiply_add.argtypes = [ctypes.c_int64, ctypes.c_float]
    library.negate.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
    library.multiply_add.restype = library.negate.restype = ctypes.c_double

    def bandwidth(count, repeats):
        arrays = np.ones((thread_count(), 2, count), np.float32)
        return best_rate(lambda i: library.negate(arrays[i, 0].ctypes.data, arrays[i, 1].ctypes.data, count, repeats))

    return best_rate(lambda _: library.multiply_add(20_000_000, 0.5)), bandwidth(2**19, 200), bandwidth(2**25, 2)


class Counting(Interpreter):
    operations = moved_bytes = 0

    def __init__(self, program, kept):
        program = executor.fused(program)
        self._adopt(program, kept, Lifetimes(program.body))

    def _run_group(self, operation, values):
        read = [values[var] for var in operation.reads()]
        results = super()._run_group(operation, values)
        # An axis that is only repeated is read once.
        sizes = [zip(x.shape, x.strides, strict=True) for x in map(np.asarray, (*read, *results))]
        Counting.moved_bytes += 4 * sum(math.prod(size for size, stride in axes if stride) for axes in sizes)
        return results

    def _run_primitive(self, operation, values):
        results = super()._run_primitive(operation, values)
        if operation.op is ops.matmul:
            Counting.operations += 2 * results[0].size * values[operation.inputs[0]].shape[-1]
        return results


def work_of(workload):
    prepare, executor.prepare = executor.prepare, lambda program, _name, kept, _place: Counting(program, kept)
    Counting.operations = Counting.moved_bytes = 0
    try:
        compare.build_step("ds-static", workload, 1.0)()
    finally:
        executor.prepare = prepare
    return Counting.operations, Counting.moved_bytes


def main():
    peak, in_cache, in_memory = limits()
    print(f"Arithmetic on {thread_count()} threads: {peak / 1e9:.0f} GFLOP/s")
    print(f"Bandwidth: {in_cache / 1e9:.0f} GB/s in the last cache, {in_memory / 1e9:.0f} GB/s in memory")
    times = {workload: median_seconds(compare.build_step("ds-static", workload, 1.0)) for workload in WORKLOADS}
    for workload, seconds in times.items():
        operations, moved = work_of(workload)
        print(
            f"{workload:13} {seconds * 1e3:8.3f} ms  {operations / 1e9:6.3f} GFLOP,"
            f" {operations / seconds / peak:4.0%} of the peak;  {moved / 1e6:6.1f} MB,"
            f" {moved / seconds / in_cache:4.0%} of the cache's bandwidth"
        )


if __name__ == "__main__":
    main()
