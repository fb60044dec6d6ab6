"""What a tangent costs, and Jacobians, Hessians and gradients for each example beside JAX's. Needs jax.

    python benchmarks/transformations.py [--memory]

Each figure is the least time of many calls, which take turns with those of the peer. `--memory` runs the gradient of a
long simulation instead, each time in a process of its own.
"""

import argparse
import os
import subprocess
import sys
import time

import numpy as np

import dy2static as ds

RANDOM = np.random.default_rng(0)


def least_times(calls, rounds=30):
    times = [float("inf")] * len(calls)
    for _ in range(rounds):
        for i, call in enumerate(calls):
            start = time.perf_counter()
            call()
            times[i] = min(times[i], time.perf_counter() - start)
    return times


def wave(speed, steps):
    u = before = np.sin(np.arange(len(speed)) / 50)
    for _ in range(steps):
        after = 2 * u - before
        after[1:-1] += speed[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2])
        before, u = u, after
    return np.sum(u**2)


def problems(xp):
    """In NumPy, or in JAX's version of it."""

    def residuals(p, t, seen):
        return (p[:4, None] * xp.exp(-p[4:8, None] * t) * xp.cos(p[8:, None] * t)).sum(0) - seen

    def energy(x):
        return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2) + xp.log(xp.sum(xp.exp(x)))

    def loss(weights, x, y):
        return xp.sum((xp.tanh(xp.tanh(x @ weights[0]) @ weights[1]) @ weights[2] - y) ** 2)

    return residuals, energy, loss


def beside_jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    (residuals, energy, loss), theirs = problems(np), problems(jax.numpy)
    fit, x = (RANDOM.random(12), np.linspace(0, 5, 2000), RANDOM.random(2000)), RANDOM.random(100)
    weights = [RANDOM.normal(size=shape) / 6 for shape in ((16, 32), (32, 32), (32, 4))]
    batch = (weights, RANDOM.normal(size=(128, 16)), RANDOM.normal(size=(128, 4)))
    axes = (None, 0, 0)
    for name, ours, peer, arguments in (
        ("Jacobian, 2,000 by 12", ds.jacobian(residuals), jax.jacfwd(theirs[0]), fit),
        ("Hessian of 100 variables", ds.hessian(energy), jax.hessian(theirs[1]), (x,)),
        (
            "Gradients of 128 examples",
            ds.vmap(ds.value_and_grad(loss), axes),
            jax.vmap(jax.value_and_grad(theirs[2]), axes),
            batch,
        ),
    ):
        jitted, given = jax.jit(peer), jax.device_put(arguments)
        for found, expected in zip(jax.tree.leaves(ours(*arguments)), jax.tree.leaves(jitted(*given)), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10)
        calls = [lambda f=ours, a=arguments: f(*a), lambda f=jitted, a=given: jax.block_until_ready(f(*a))]
        own, other = least_times(calls, 300)
        print(f"{name:28} {own * 1e6:8.0f} us, JAX {other * 1e6:8.0f} us: speed-up {other / own:.2f}")
    speed = np.full(20_000, 0.3)
    for name, function, arguments in (
        ("A wave, 200 steps", lambda speed: wave(speed, 200), (speed,)),
        ("The residuals", residuals, fit),
        ("The network", loss, (weights, RANDOM.normal(size=(4096, 16)), RANDOM.normal(size=(4096, 4)))),
    ):
        plain, pushed, tangents = (
            ds.to_static(function),
            ds.jvp(function),
            (arguments[0], *[None] * (len(arguments) - 1)),
        )
        forward, both = least_times(
            [lambda f=plain, a=arguments: f(*a), lambda f=pushed, a=arguments, t=tangents: f(a, t)]
        )
        print(f"{name:28} a JVP costs {both / forward:.2f} forward passes of {forward * 1e6:.0f} us")


def one_simulation(steps):
    gradient, speed = ds.value_and_grad(wave), np.full(20_000, 0.3)
    gradient(speed, np.array(2))
    start = time.perf_counter()
    gradient(speed, np.array(steps))
    with open("/proc/self/status") as status:
        peak = int(status.read().split("VmHWM:")[1].split()[0]) / 1024
    print(f"{time.perf_counter() - start:6.1f} s, {peak:5.0f} MB")


def memory():
    for steps, budget in ((20_000, "1e9"), (20_000, ""), (200_000, "")):
        print(f"{steps:7,} steps, {'without' if budget else 'with   '} checkpoints: ", end="", flush=True)
        command = [sys.executable, __file__, "--steps", str(steps)]
        subprocess.run(command, env=os.environ | {"DY2STATIC_CHECKPOINT_MB": budget}, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--steps", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    one_simulation(options.steps) if options.steps else memory() if options.memory else beside_jax()
