"""A whole training step, compiled, against the same step in PyTorch's eager mode. Needs `torch`.

python benchmarks/training_step.py [--only language_model|mlp] [--rounds 3] [--seconds 2]

Each measurement has a process of its own. Both sides start from the same weights, and their
losses after a few updates must agree.
"""

import argparse
import json
import math
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import dy2static as ds

demo = runpy.run_path(str(Path(__file__).parents[1] / "examples/language_model.py"))
WORDS, HIDDEN = 10_000, 200
TARGETS = {"language_model": 1.6, "mlp": 5.0}


def torch_copies(model):
    import torch

    return {name: torch.tensor(each.numpy(), requires_grad=True) for name, each in model.named_parameters()}


def language_model(side):
    model = demo["PaddingRNN"](WORDS, HIDDEN)
    text = np.random.default_rng(0).integers(0, WORDS, (demo["UNROLL"] + 1, demo["BATCH"]))
    if side == "torch":
        return torch_language_model(torch_copies(model), text)
    update = demo["whole_step"](model, demo["make_optimizer"](model))
    update = ds.to_static(update, full_graph=True) if side == "compiled" else update
    words, targets, state = ds.to_tensor(text[:-1]), ds.to_tensor(text[1:]), list(model.initial_state(demo["BATCH"]))

    def step():
        loss, *state[:] = update(words, targets, *state)
        return loss

    return step


def torch_language_model(weights, text):
    import torch

    optimizer, text = torch.optim.SGD(weights.values(), 1.0), torch.tensor(text)
    state = [(torch.zeros(text.shape[1], HIDDEN),) * 2] * demo["LAYERS"]

    def step():
        outputs = []
        for x in torch.nn.functional.embedding(text[:-1], weights["embedding.weight"]):
            for n, (hidden, cell) in enumerate(state):
                gates = torch.addmm(weights[f"gates.{n}.bias"], torch.cat([x, hidden], 1), weights[f"gates.{n}.weight"])
                i, j, f, o = gates.chunk(4, 1)
                cell = cell * f.sigmoid() + i.sigmoid() * j.tanh()
                x = cell.tanh() * o.sigmoid()
                state[n] = x, cell
            outputs.append(x)
        scores = torch.addmm(weights["projection.bias"], torch.cat(outputs), weights["projection.weight"])
        loss = torch.nn.functional.cross_entropy(scores, text[1:].flatten()) * len(outputs)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 5.0)
        optimizer.step()
        optimizer.zero_grad()
        state[:] = [(hidden.detach(), cell.detach()) for hidden, cell in state]
        return loss

    return step


def mlp(side):
    def layers(nn):
        return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 10))

    model, x, labels = layers(ds.nn), ds.randn([32, 64]), ds.randint(0, 10, [32])
    if side == "torch":
        import torch

        weights, model = torch_copies(model), layers(torch.nn)
        model.load_state_dict({name: each.t() for name, each in weights.items()})
        optimizer, x, labels = (
            torch.optim.AdamW(model.parameters()),
            torch.tensor(x.numpy()),
            torch.tensor(labels.numpy()),
        )
        cross_entropy, clear = torch.nn.functional.cross_entropy, optimizer.zero_grad
    else:
        optimizer = ds.optimizer.AdamW(parameters=model.parameters())
        cross_entropy, clear = ds.nn.functional.cross_entropy, optimizer.clear_grad

    def step(x, labels):
        loss = cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        clear()
        return loss.detach()

    update = ds.to_static(step, full_graph=True) if side == "compiled" else step
    return lambda: update(x, labels)


def measure(workload, side, seconds):
    ds.seed(0)
    step = globals()[workload](side)
    loss = [step().item() for _ in range(3)][-1]
    times, deadline = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return {"loss": loss, "ms": statistics.median(times) * 1e3}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=TARGETS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2.0, help="timed in each measurement")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(*options.measure, options.seconds)))
        return
    for workload in [options.only] if options.only else TARGETS:
        best, losses = dict.fromkeys(("torch", "compiled", "eager"), math.inf), {}
        for side in list(best) * options.rounds:
            command = [sys.executable, __file__, "--measure", workload, side, "--seconds", str(options.seconds)]
            found = json.loads(subprocess.check_output(command))
            best[side], losses[side] = min(best[side], found["ms"]), found["loss"]
        if not all(math.isclose(loss, losses["torch"], rel_tol=1e-3) for loss in losses.values()):
            sys.exit(f"{workload}: the losses disagree: {losses}")
        print(
            f"{workload}: {', '.join(f'{side} {ms:.3f} ms' for side, ms in best.items())}; compiled is "
            f"{best['torch'] / best['compiled']:.2f} times as fast as PyTorch (target {TARGETS[workload]})"
        )


if __name__ == "__main__":
    main()
