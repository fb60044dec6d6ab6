"""List the kernels of each shared training step with their grids, on the tests' stand-in for CuPy. Needs g++.

Products that go to cuBLAS are only counted. A line has the kernel, its blocks of 256 threads, and how often it runs.
"""

import collections
import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "tests"))

from shared_bench import WORKLOADS, compare

from support import cuda


def main():
    cuda.install()
    for workload in sys.argv[1:] or WORKLOADS:
        step, grids = compare.build_step("ds-static", workload, 1.0), collections.Counter()
        step()
        cuda.double.machine.on_launch = lambda *launch, grids=grids: grids.update([launch])
        before = dict(vars(cuda.array.counts))
        step()
        launches, waits = (getattr(cuda.array.counts, name) - before[name] for name in ("launches", "synchronisations"))
        print(f"{workload}: {launches} launches, of which {launches - grids.total()} are the libraries'; {waits} waits")
        for (name, blocks), count in sorted(grids.items()):
            print(f"    {name:13} {blocks:5} x {count}")


if __name__ == "__main__":
    main()
