"""Each optimizer for 20 steps, eagerly and converted, against the formulas of its paper in NumPy."""

import numpy as np
import pytest

import dy2static as ds

RATE, STEPS = 0.05, 20


def momentum(w, g, s, t, momentum=0.9, use_nesterov=False, weight_decay=0, rescale_grad=1):
    g = g * rescale_grad + weight_decay * w
    s["v"] = momentum * s.get("v", 0) + g
    return w - RATE * (g + momentum * s["v"] if use_nesterov else s["v"])


def adam(w, g, s, t, beta1=0.9, beta2=0.999, epsilon=1e-8, weight_decay=0, amsgrad=False):
    g = g + weight_decay * w
    s["m"], s["v"] = beta1 * s.get("m", 0) + (1 - beta1) * g, beta2 * s.get("v", 0) + (1 - beta2) * g**2
    s["top"] = np.maximum(s.get("top", 0), s["v"]) if amsgrad else s["v"]
    return w - RATE * (s["m"] / (1 - beta1**t)) / (np.sqrt(s["top"] / (1 - beta2**t)) + epsilon)


def adamw(w, g, s, t, weight_decay=0.01, **settings):
    return adam(w, g, s, t, **settings) - RATE * weight_decay * w


def rmsprop(w, g, s, t, rho=0.95, epsilon=1e-6, momentum=0, centered=False):
    s["square"], s["mean"] = rho * s.get("square", 0) + (1 - rho) * g**2, rho * s.get("mean", 0) + (1 - rho) * g
    s["v"] = momentum * s.get("v", 0) + RATE * g / np.sqrt(s["square"] - centered * s["mean"] ** 2 + epsilon)
    return w - s["v"]


def adagrad(w, g, s, t, initial_accumulator_value):
    s["sum"] = s.get("sum", initial_accumulator_value) + g**2
    return w - RATE * g / (np.sqrt(s["sum"]) + 1e-6)


def adadelta(w, g, s, t, rho, epsilon):
    s["square"] = rho * s.get("square", 0) + (1 - rho) * g**2
    move = g * np.sqrt((s.get("moves", 0) + epsilon) / (s["square"] + epsilon))
    s["moves"] = rho * s.get("moves", 0) + (1 - rho) * move**2
    return w - RATE * move


def adamax(w, g, s, t, epsilon):
    s["m"], s["top"] = 0.9 * s.get("m", 0) + 0.1 * g, np.maximum(abs(g), 0.999 * s.get("top", 0) + epsilon)
    return w - RATE / (1 - 0.9**t) * s["m"] / s["top"]


def lamb(w, g, s, t, lamb_weight_decay):
    move = w - adamw(w, g, s, t, lamb_weight_decay, epsilon=1e-6)
    return w - move * (RATE * np.linalg.norm(w) / np.linalg.norm(move) if lamb_weight_decay else 1)


CASES = [
    ("Adagrad", adagrad, {"initial_accumulator_value": 0.5}),
    ("Adadelta", adadelta, {"rho": 0.5, "epsilon": 0.1}),
    ("Adamax", adamax, {"epsilon": 0.1}),
    ("Lamb", lamb, {"lamb_weight_decay": 0.3}),
    ("Lamb", lamb, {"lamb_weight_decay": 0}),
    ("SGD", lambda *given, weight_decay: momentum(*given, 0, False, weight_decay), {"weight_decay": 0.1}),
    ("Momentum", momentum, {}),
    ("Momentum", momentum, {"momentum": 0.5, "use_nesterov": True, "weight_decay": 0.1, "rescale_grad": 0.5}),
    ("Adam", adam, {}),
    ("Adam", adam, {"beta1": 0.5, "beta2": 0.6, "epsilon": 0.1, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", adamw, {}),
    ("AdamW", adamw, {"weight_decay": 0.5, "beta2": 0.6, "amsgrad": True}),
    ("RMSProp", rmsprop, {}),
    ("RMSProp", rmsprop, {"rho": 0.5, "epsilon": 0.1, "momentum": 0.5, "centered": True}),
]


@pytest.mark.parametrize(
    ("backend", "dtype", "tolerance"),
    [(None, "float64", 1e-12), (None, "float32", 2e-5), ("numpy", "float64", 1e-12), ("native", "float32", 2e-5)],
)
def test_twenty_steps(backend, dtype, tolerance):
    random = np.random.default_rng(0)
    start = random.normal(size=(2, 3)).astype(dtype)
    weights = [ds.to_tensor(start, stop_gradient=False) for _ in CASES]
    optimizers = [
        getattr(ds.optimizer, name)(RATE, parameters=[weight], **settings)
        for (name, _, settings), weight in zip(CASES, weights, strict=True)
    ]

    def step(target):
        sum(((weight - target) ** 2).sum() for weight in weights).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.clear_grad()

    if backend:
        step = ds.to_static(step, backend=backend, full_graph=True)
    expected, states = [start.astype("float64")] * len(CASES), [{} for _ in CASES]
    for t in range(1, STEPS + 1):
        step(ds.to_tensor(target := random.normal(size=(2, 3)).astype(dtype)))
        expected = [
            rule(w, 2 * (w - target), state, t, **settings)
            for (_, rule, settings), w, state in zip(CASES, expected, states, strict=True)
        ]
    np.testing.assert_allclose([weight.numpy() for weight in weights], expected, rtol=0, atol=tolerance)
    assert all(weight.dtype == dtype and not weight.stop_gradient for weight in weights)
    assert not backend or step.get_traced_count() == 1
