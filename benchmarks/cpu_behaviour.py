"""What the shared training steps cost besides their steady speed: python cpu_behaviour.py [PART ...]

first: the first call, with an empty and with a warm cache, beside JAX's.   symbolic: an unknown batch size.
sharing: two processes on the same cores.   idle: a pool without work.   memory: growth over 10,000 steps.
"""

import importlib
import json
import os
import sys
import tempfile
import time

import numpy as np
from shared_bench import WORKLOADS, compare, median_seconds, result_of, start_measuring


def first_call(runner, workload):
    step, start = compare.build_step(runner, workload, 1.0), time.perf_counter()
    step()
    return time.perf_counter() - start


def build_runtime():
    from dy2static.executor.cpu import load_runtime

    start = time.perf_counter()
    load_runtime()
    return time.perf_counter() - start


def step_time(workload, seconds="1"):
    return median_seconds(compare.build_step("ds-static", workload, 1.0), float(seconds))


def fixed_and_symbolic(workload):
    """The size that the batch has is declared unknown, in every tensor of data that has it."""
    import dy2static as ds

    loss, parameters, data = importlib.import_module("workloads").WORKLOADS[workload](np.random.RandomState(0), 1.0)
    axis = int(workload == "padding_rnn")  # Its first axis is time.
    batch = data[0].shape[axis]

    def spec(array, is_batched):
        return ds.static.InputSpec(
            [None if is_batched and i == axis else n for i, n in enumerate(array.shape)], array.dtype
        )

    specs = [None, *(spec(x, x.ndim > axis and x.shape[axis] == batch) for x in data)]
    parameters = {name: ds.to_tensor(array, stop_gradient=False) for name, array in parameters.items()}
    arguments, sources = [parameters, *map(ds.to_tensor, data)], list(parameters.values())
    functions = [ds.to_static(loss, input_spec, full_graph=True) for input_spec in (None, specs)]
    rounds = [[median_seconds(lambda f=f: ds.grad([f(*arguments)], sources), 0.4) for f in functions] for _ in range(3)]
    return np.min(rounds, axis=0).tolist()


def idle_share():
    compare.build_step("ds-static", "norm_gelu", 1.0)()
    time.sleep(0.2)
    start = time.process_time()
    time.sleep(1)
    return time.process_time() - start


def memory_growth(workload):
    step = compare.build_step("ds-static", workload, 0.25)
    for _ in range(100):
        step()
    before = compare.memory_mb("VmRSS")
    for _ in range(10_000):
        step()
    return compare.memory_mb("VmRSS") - before


def measured(function, *arguments, **options):
    return result_of(start_measuring(function.__name__, *arguments, **options))


def first():
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "DY2STATIC_CACHE_DIR": folder}
        print(f"The runtime builds in {measured(build_runtime, env=environment):.1f} s")
        for workload in WORKLOADS:
            jax, cold, warm = (
                measured(first_call, runner, workload, env=environment)
                for runner in ("jax-static", "ds-static", "ds-static")
            )
            print(
                f"{workload:13} JAX starts in {jax:.2f} s; we take {cold / jax:.2f} of that, {warm / jax:.2f} if cached"
            )


def symbolic():
    for workload in WORKLOADS:
        fixed, unknown = measured(fixed_and_symbolic, workload)
        print(f"{workload:13} an unknown batch size takes {unknown / fixed:.2f} times as long")


def sharing():
    for workload in WORKLOADS:
        alone, pair = measured(step_time, workload), [start_measuring("step_time", workload, "3") for _ in range(2)]
        print(f"{workload:13} beside another process it takes {max(map(result_of, pair)) / alone:.2f} times as long")


def idle():
    print(f"An idle process uses {measured(idle_share):.2%} of a core")


def memory():
    for workload in WORKLOADS:
        print(f"{workload:13} grows by {measured(memory_growth, workload):.1f} MB over 10,000 steps at scale 0.25")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (first, symbolic, sharing, idle, memory)}
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(globals()[sys.argv[2]](*sys.argv[3:])))
    elif parts.keys() >= set(sys.argv[1:]):
        for name in sys.argv[1:] or parts:
            parts[name]()
    else:
        sys.exit(__doc__)
