"""The shared training steps on a GPU, beside PyTorch and JAX on it. Each step is waited for."""

import argparse
import json
import math
import os
import sys

from shared_bench import WORKLOADS, compare, median_seconds, result_of, start_measuring

RUNNERS = ["torch-eager", "torch-static", "jax-static", "ds-eager", "ds-static"]
SECONDS_TO_COMPILE = 200


def measure(runner, workload, device, seconds):
    if runner.startswith("torch"):
        import torch

        torch.set_default_device("cuda" if device == "gpu" else "cpu")
        torch.backends.cudnn.allow_tf32 = False  # Everyone multiplies in full float32.
        wait = torch.cuda.synchronize if device == "gpu" else lambda: None
    elif runner.startswith("jax"):
        import jax

        jax.config.update("jax_default_device", jax.devices(device)[0])
        jax.config.update("jax_default_matmul_precision", "float32")
        wait = jax.effects_barrier
    else:
        import dy2static as ds

        ds.set_device(device)
        wait = ds.device.synchronize
    step = compare.build_step(runner, workload, 1.0)
    value, gradients = step()
    norm = math.sqrt(sum((g * g).sum().item() for g in gradients))
    taken = float(seconds) and median_seconds(lambda: (step(), wait()), float(seconds))
    return {"ms": taken * 1e3, "loss": value.item(), "norm": norm}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=lambda text: text.split(","), default=WORKLOADS)
    parser.add_argument("--device", default="gpu", choices=["gpu", "cpu"], help="cpu only tries the script out")
    parser.add_argument("--measure", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(*options.measure)))
        return
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # torch.compile takes longest, so it fills its cache for every workload at once before anything is timed.
    for process in [start_measuring("torch-static", workload, options.device, "0") for workload in options.only]:
        result_of(process, SECONDS_TO_COMPILE)
    has_failed = False
    for workload in options.only:
        rows = {runner: result_of(start_measuring(runner, workload, options.device, "0.5"), 30) for runner in RUNNERS}
        reference = next(filter(None, rows.values()), None)
        for runner, row in rows.items():
            agrees = row and all(math.isclose(row[key], reference[key], rel_tol=2e-3) for key in ("loss", "norm"))
            outcome = f"{row['ms']:9.3f} ms{'' if agrees else '  DISAGREES'}" if row else "fails"
            has_failed |= runner.startswith("ds") and not agrees
            print(f"{workload:13} {runner:13} {outcome}", flush=True)
        for peer in ("torch-static", "jax-static"):
            if rows["ds-static"] and rows[peer]:
                print(f"{workload:13} speed-up over {peer}: {rows[peer]['ms'] / rows['ds-static']['ms']:.2f}")
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
