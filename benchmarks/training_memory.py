"""Memory of a training step: PaddingRNN medium beside PyTorch eager, and a transformer with `recompute`.

    python benchmarks/training_memory.py      # Needs torch, and Linux.

The peak is how far resident memory rises from just after the imports, so it includes the parameters.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

VOCABULARY, WIDTH, STEPS, BATCH, DROPOUT, CLIP = 10_000, 650, 35, 20, 0.5, 5.0
LAYERS = [(2 * WIDTH, 4 * WIDTH), (4 * WIDTH,)] * 2
SHAPES = [(VOCABULARY, WIDTH), *LAYERS, (WIDTH, VOCABULARY), (VOCABULARY,)]


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def initial_values(shape):
    return np.random.default_rng(0).random(shape, "float32") * np.float32(0.1) - np.float32(0.05)


def language_model_loss(library, functional, quarters, parameters, words):
    """Written once, on the names that both libraries share."""
    table, *layers, out, out_bias = parameters
    embedded, outputs = functional.dropout(functional.embedding(words[:-1], table), DROPOUT), []
    states = [(library.zeros([BATCH, WIDTH]), library.zeros([BATCH, WIDTH]))] * 2
    for x in embedded:
        for layer in range(2):
            h, c = states[layer]
            i, j, f, o = quarters(library.concat([x, h], axis=1) @ layers[2 * layer] + layers[2 * layer + 1])
            c = c * functional.sigmoid(f) + functional.sigmoid(i) * library.tanh(j)
            states[layer] = library.tanh(c) * functional.sigmoid(o), c
            x = functional.dropout(states[layer][0], DROPOUT)
        outputs.append(x)
    return functional.cross_entropy(library.concat(outputs) @ out + out_bias, words[1:].reshape([-1])) * STEPS


def torch_step(words):
    import torch

    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()  # Its first use imports much more.
    yield
    parameters = [torch.tensor(initial_values(shape), requires_grad=True) for shape in SHAPES]
    optimizer = torch.optim.SGD(parameters, lr=1.0)
    while True:
        functional = torch.nn.functional
        language_model_loss(torch, functional, lambda x: x.chunk(4, 1), parameters, torch.tensor(words)).backward()
        torch.nn.utils.clip_grad_norm_(parameters, CLIP)
        optimizer.step()
        optimizer.zero_grad()
        yield


def converted_step(words):
    import dy2static as ds

    yield
    parameters = [ds.to_tensor(initial_values(shape), stop_gradient=False) for shape in SHAPES]
    optimizer = ds.optimizer.SGD(1.0, parameters, grad_clip=ds.nn.ClipGradByGlobalNorm(CLIP))
    loss = ds.to_static(language_model_loss, backend="native", full_graph=True)
    update = ds.to_static(optimizer.step, backend="native", full_graph=True)

    def quarters(x):
        return ds.split(x, 4, axis=1)

    while True:
        loss(ds, ds.nn.functional, quarters, parameters, ds.to_tensor(words)).backward()
        update()
        optimizer.clear_grad(set_to_zero=False)
        yield


def peak_of(steps):
    next(steps)
    start = megabytes("VmRSS")
    for _ in range(4):
        next(steps)
    return megabytes("VmHWM") - start


def saved_by_transformer(recompute, blocks=12, batch=8, length=128, width=128):
    import dy2static as ds
    from dy2static.executor.cpu import load_runtime

    functional = ds.nn.functional

    def block(x, qkv, out, up, down):
        heads = (functional.layer_norm(x, width) @ qkv).reshape([batch, length, 12, -1]).transpose([0, 2, 1, 3])
        q, k, v = ds.split(heads, 3, axis=1)
        mixed = functional.softmax(ds.matmul(q, k, transpose_y=True) * 0.125) @ v
        x = x + mixed.transpose([0, 2, 1, 3]).reshape(x.shape) @ out
        return x + functional.gelu(functional.layer_norm(x, width) @ up) @ down

    @ds.to_static(backend="native", full_graph=True)
    def loss(x, weights):
        for each in weights:
            x = ds.autograd.recompute(block, x, *each) if recompute else block(x, *each)
        return ds.mean(x * x)

    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    weights = [[ds.to_tensor(initial_values(shape), stop_gradient=False) for shape in shapes] for _ in range(blocks)]
    before = load_runtime().d2s_live_bytes()
    result = loss(ds.to_tensor(initial_values((batch, length, width))), weights)
    saved = load_runtime().d2s_live_bytes() - before
    return saved, ds.grad(result, weights[0])[0].numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--measure", choices=["torch", "converted"], help=argparse.SUPPRESS)
    if name := parser.parse_args().measure:
        words = np.random.default_rng(1).integers(0, VOCABULARY, (STEPS + 1, BATCH))
        print(peak_of((torch_step if name == "torch" else converted_step)(words)))
        return
    theirs, ours = (
        float(subprocess.check_output([sys.executable, __file__, "--measure", each])) for each in ("torch", "converted")
    )
    print(f"PaddingRNN medium: {ours:.0f} MB converted, {theirs:.0f} MB in PyTorch eager: {ours / theirs:.2f}")
    (plain, expected), (lean, grad) = saved_by_transformer(False), saved_by_transformer(True)
    np.testing.assert_allclose(grad, expected, rtol=1e-3, atol=1e-6)
    print(f"12 blocks save {lean / 2**20:.1f} MB with recompute, {plain / 2**20:.1f} MB without: {lean / plain:.3f}")


if __name__ == "__main__":
    main()
