"""The throughput of one-thread MPI ranks that train a transformer, against that of one. Needs the `mpi` extra.

python benchmarks/data_parallel.py [--ranks 2] [--steps 30] [--rounds 3]

Every rank takes a batch of 8 sequences of 128 tokens through a whole compiled step with AdamW.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import dy2static as ds
from dy2static import nn
from dy2static.nn import functional as F

BATCH, LENGTH, WIDTH, HEADS, LAYERS, WORDS = 8, 128, 128, 4, 4, 1000


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.spread, self.mix = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        parts = ds.split(self.spread(self.norm(x)).reshape([BATCH, LENGTH, 3 * HEADS, -1]), 3, axis=2)
        x = x + self.mix(F.scaled_dot_product_attention(*parts, is_causal=True).reshape(x.shape))
        return x + self.feed(x)


def measure(steps):
    ds.distributed.init_parallel_env()
    ds.seed(ds.distributed.get_rank())
    blocks = [Block() for _ in range(LAYERS)]
    model = ds.DataParallel(nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS)))
    optimizer = ds.optimizer.AdamW(parameters=model.parameters())

    @ds.to_static(full_graph=True)
    def step(tokens):
        F.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:]).backward()
        optimizer.step()
        optimizer.clear_grad()

    tokens = ds.randint(0, WORDS, [BATCH, LENGTH + 1])
    for _ in range(3):
        step(tokens)
    ds.distributed.barrier()
    start = time.perf_counter()
    for _ in range(steps):
        step(tokens)
    ds.distributed.barrier()
    if ds.distributed.get_rank() == 0:
        print(ds.distributed.get_world_size() * steps * BATCH * LENGTH / (time.perf_counter() - start))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(options.steps)
        return
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if mpiexec is None:
        sys.exit("error: there is no mpiexec; install the mpi extra")
    best = dict.fromkeys((1, options.ranks), 0.0)
    for ranks in list(best) * options.rounds:
        command = [mpiexec, "-n", str(ranks), sys.executable, __file__, "--measure", "--steps", str(options.steps)]
        output = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
        best[ranks] = max(best[ranks], float(output))
    for ranks, tokens in best.items():
        print(f"{ranks} of one thread: {tokens:,.0f} tokens a second, {tokens / best[1]:.2f} times one rank")


if __name__ == "__main__":
    main()
