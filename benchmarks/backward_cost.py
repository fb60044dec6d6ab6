"""Whether backward's costs grow linearly: with the size of a program, and with the steps of a loop.

python benchmarks/backward_cost.py
"""

import argparse
import gc
import time

import dy2static as ds
from dy2static import static
from dy2static.executor.cpu import load_runtime
from dy2static.ir import passes

F = ds.nn.functional


def seconds(action):
    """Processor time. The collector is held off, since its passes cost more the larger the heap is."""
    gc.collect()
    gc.disable()
    start = time.process_time()
    action()
    elapsed = time.process_time() - start
    gc.enable()
    return elapsed


def pass_times(op_count):
    with static.program_guard(program := static.Program()):
        y = x = static.data("x", [4])
        x.stop_gradient = False
        while len(program.body.ops) < op_count:
            y, _ = F.sigmoid(y) * x + ds.tanh(y), ds.cos(y)
        loss, grads = ds.sum(y), []
        backward = seconds(lambda: grads.extend(static.append_backward(loss, [x])))
        program.body.yields = [grads[0][1]._read()]
    pruning = seconds(lambda: passes.remove_dead_code(program.body))
    return {"append_backward": backward, "pruning": pruning, "to_prim": seconds(lambda: ds.ir.to_prim(program.body))}


@ds.to_static(backend="native", full_graph=True)
def drift(x, end):
    clock = ds.zeros([], "float64")
    while clock < end:
        x, clock = x + 1e-5 * ds.tanh(x), clock + 1
    return ds.sum(x)


def loop_costs(steps):
    live_bytes = load_runtime().d2s_live_bytes
    x, end = ds.to_tensor([0.5] * 16, stop_gradient=False), ds.to_tensor(steps, "float64")
    best = min(seconds(lambda: drift(x, end).backward()) for _ in range(7))
    before, result = live_bytes(), drift(x, end)
    saved = live_bytes() - before
    result.backward()
    return best, saved


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    small, large = ([pass_times(count) for _ in range(2)] for count in (10_000, 100_000))
    for name in small[0]:
        a, b = (min(run[name] for run in runs) for runs in (small, large))
        print(f"{name}: 10,000 ops in {a:.3f} s, 100,000 in {b:.3f} s: {b / a:.1f} times")
    (a, a_bytes), (b, b_bytes) = loop_costs(10_000), loop_costs(100_000)
    print(f"loop and its gradient: 10,000 steps in {a * 1e3:.1f} ms, 100,000 in {b * 1e3:.1f} ms: {b / a:.1f} times")
    print(f"tensors saved by the loop: {a_bytes:,} and {b_bytes:,} bytes: {b_bytes / a_bytes:.1f} times")


if __name__ == "__main__":
    main()
