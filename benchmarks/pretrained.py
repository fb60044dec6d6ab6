"""The pretrained examples beside their peers: transformers for generation, and onnxruntime for the others.

python benchmarks/pretrained.py [--only generation,embeddings,classification] [--threads N]

Needs the `pretrained` and `onnx` extras, and tests/pretrained/requirements.txt. Every measurement has a process
of its own and the same threads; runners alternate, and the best round's median counts. onnxruntime runs graphs
exported from transformers, both as they are and as its own optimizer fuses them, and the faster one counts.
A ratio above 1 means that dy2static is faster. Exits with 1 if results differ or a ratio is below its goal.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dy2static.executor.cpu.threads import thread_count

ROOT = Path(__file__).resolve().parent.parent
sys.path += [str(ROOT / "examples"), str(ROOT / "tests")]


class Row(NamedTuple):
    sizes: list[tuple[int, ...]]
    label: str
    peers: list[str]
    goal: float
    tolerance: float


ROWS = {
    "generation": Row([(8, 64), (128, 16)], "prompt {}, {} new", ["transformers"], 1.3, 0),
    "embeddings": Row([(1, 16), (8, 64), (32, 128)], "batch {}, length {}", ["ort", "ort-fused"], 1.0, 1e-4),
    "classification": Row([(1,), (16,)], "batch {}", ["ort"], 0.9, 1e-3),
}


def inputs(row, size):
    random = np.random.default_rng(0)
    if row == "generation":
        return {"prompt": random.integers(1000, 20_000, size[0]), "limit": np.array(size[1])}
    if row == "embeddings":
        lengths = np.linspace(size[1], size[1] // 2, size[0], dtype="int64")
        mask = (np.arange(size[1]) < lengths[:, None]).astype("int64")
        return {"tokens": random.integers(1000, 20_000, size) * mask, "mask": mask}
    return {"images": random.standard_normal((*size, 3, 224, 224), "float32")}


def on_dy2static(row):
    import image_classification
    import sentence_embeddings
    import text_generation

    import dy2static as ds

    if row == "generation":
        function, spec = text_generation.load().generate, text_generation.INPUT_SPEC
    elif row == "embeddings":
        function, spec = sentence_embeddings.load(), sentence_embeddings.INPUT_SPEC
    else:
        function, spec = (
            image_classification.fold_batch_norm(image_classification.load()),
            image_classification.INPUT_SPEC,
        )
    converted = ds.no_grad()(ds.jit.to_static(function, spec, full_graph=True))
    return lambda arrays: converted(*map(ds.to_tensor, arrays.values())).numpy()


def on_transformers(threads):
    import torch

    from support import torch_models

    torch.set_num_threads(threads)
    model = torch_models.gpt2()
    return lambda arrays: torch_models.greedy_tokens(model, arrays["prompt"].tolist(), int(arrays["limit"]))


def on_onnxruntime(graph, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return lambda arrays: session.run(None, arrays)[0]


def export(row, folder):
    """The peer's graphs. onnxruntime's optimizer recognises attention only when it is spelled out ("eager")."""
    import torch
    from onnxruntime.transformers.optimizer import optimize_model

    from support import torch_models

    model = torch_models.MiniLM(attn_implementation="eager") if row == "embeddings" else torch_models.ResNet18()
    example, path = inputs(row, ROWS[row].sizes[1]), f"{folder}/{row}-ort.onnx"
    axes = {name: dict(enumerate(["batch", "length"] if row == "embeddings" else ["batch"])) for name in example}
    with warnings.catch_warnings(action="ignore"):
        tensors = tuple(map(torch.from_numpy, example.values()))
        torch.onnx.export(
            model, tensors, path, input_names=[*example], dynamic_axes=axes, opset_version=17, dynamo=False
        )
    if "ort-fused" in ROWS[row].peers:
        fused = optimize_model(path, "bert", model.bert.config.num_attention_heads, model.bert.config.hidden_size)
        if not fused.is_fully_optimized():
            sys.exit("onnxruntime's optimizer did not fuse everything, so this would not be its best graph")
        fused.save_model_to_file(f"{folder}/{row}-ort-fused.onnx")


def measure(runner, row, folder, options):
    if runner == "dy2static":
        run = on_dy2static(row)
    elif runner == "transformers":
        run = on_transformers(options.threads)
    else:
        run = on_onnxruntime(f"{folder}/{row}-{runner}.onnx", options.threads)
    results, medians = [], []
    for size in ROWS[row].sizes[: options.sizes]:
        arrays = inputs(row, size)
        results.append(run(arrays))
        times, deadline = [], time.perf_counter() + options.seconds
        while len(times) < options.calls or time.perf_counter() < deadline:
            start = time.perf_counter()
            run(arrays)
            times.append(time.perf_counter() - start)
        medians.append(statistics.median(times))
    np.savez(f"{folder}/measured.npz", *results, seconds=medians)


def in_own_process(job, row, folder, options):
    threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(options.threads))
    command = [sys.executable, __file__, *sys.argv[1:], "--job", job, row, folder]
    done = subprocess.run(command, env=os.environ | threads, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr}\n{job} failed on {row}")


def report(row, folder, options):
    """Print the row's lines, and say whether it meets its goal."""
    sizes, label, peers, goal, tolerance = ROWS[row]
    if "ort" in peers:
        in_own_process("export", row, folder, options)
    seconds, results, met = {}, {}, True
    for runner in ["dy2static", *peers] * options.rounds:
        in_own_process(runner, row, folder, options)
        with np.load(f"{folder}/measured.npz") as measured:
            results[runner] = dict(measured)
        seconds[runner] = np.minimum(seconds.get(runner, np.inf), results[runner]["seconds"])
    for index, size in enumerate(sizes[: options.sizes]):
        ours, *theirs = (each[f"arr_{index}"] for each in results.values())
        agrees = all(ours.shape == other.shape and np.abs(ours - other).max() <= tolerance for other in theirs)
        ratio = min(seconds[peer][index] for peer in peers) / seconds["dy2static"][index]
        speeds = [
            f"{runner} {len(ours) / taken[index]:.1f} tokens/s"
            if row == "generation"
            else f"{runner} {taken[index] * 1e3:.2f} ms"
            for runner, taken in seconds.items()
        ]
        verdict = f"ratio {ratio:.2f} (goal {goal})" if agrees else "RESULTS DIFFER"
        print(f"{row:15} {label.format(*size):21} {verdict}  {', '.join(speeds)}", flush=True)
        met &= agrees and ratio >= goal
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(ROWS), metavar="ROW,...")
    parser.add_argument("--threads", type=int, default=thread_count(), help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1.0, help="the least that a measurement takes")
    parser.add_argument("--calls", type=int, default=3, help="the fewest calls in a measurement")
    parser.add_argument("--sizes", type=int, help="only so many of each row's sizes")
    parser.add_argument("--job", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not set(options.only) <= set(ROWS):
        parser.error(f"--only takes some of {','.join(ROWS)}")
    if options.job:
        job, row, folder = options.job
        return export(row, folder) if job == "export" else measure(job, row, folder, options)
    print(f"Threads: {options.threads}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        met = [report(row, folder, options) for row in options.only]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
