"""Recovers the start of a wave under Burgers' equation from a later look, through a spectral solver in plain NumPy.

python examples/recover_initial_wave.py [--noise 0.005] [--plot wave.png]
"""

import argparse

import matplotlib.figure
import numpy as np
import scipy.optimize

import dy2static as ds

X = np.linspace(0, 2 * np.pi, 128, endpoint=False)
TRUE_START = np.sin(X) + 0.6 * np.exp(-6 * (X - 4.5) ** 2)


def evolve(u, viscosity=0.03, duration=0.8, steps=200):
    """u_t + u u_x = viscosity u_xx on a ring, by the midpoint rule. The diffusion is exact."""
    k, dt = np.fft.rfftfreq(len(u), 1 / len(u)), duration / steps
    decay, is_kept = np.exp(-viscosity * k**2 * dt / 2), k < len(u) / 3

    def advection(spectrum):
        return -0.5j * k * is_kept * np.fft.rfft(np.fft.irfft(spectrum) ** 2)

    spectrum = np.fft.rfft(u)
    for _ in range(steps):
        middle = decay * (spectrum + dt / 2 * advection(spectrum))
        spectrum = decay * (decay * spectrum + dt * advection(middle))
    return np.fft.irfft(spectrum)


def misfit(start, seen):
    roughness = np.roll(start, 1) - 2 * start + np.roll(start, -1)
    return np.sum((evolve(start) - seen) ** 2) + 0.05 * np.sum(roughness**2)


def recover(noise):
    seen = evolve(TRUE_START) + noise * np.random.default_rng(0).standard_normal(len(X))
    return seen, scipy.optimize.minimize(ds.value_and_grad(misfit), seen, (seen,), "L-BFGS-B", jac=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--noise", type=float, default=0.005, help="of the observed wave")
    parser.add_argument("--plot", default="wave.png", help="the picture to write")
    options = parser.parse_args(arguments)
    seen, result = recover(options.noise)
    error = np.abs(result.x - TRUE_START).max()
    print(f"largest error {error:.3f} after {result.nfev} gradients; see {options.plot}")

    figure = matplotlib.figure.Figure((7, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(X, seen, ".", color="gray", label="seen at t = 0.8")
    axes.plot(X, TRUE_START, color="black", label="true start")
    axes.plot(X, result.x, "--", color="tab:orange", label="recovered start")
    axes.set(xlabel="x", ylabel="u")
    axes.legend()
    figure.savefig(options.plot)
    return error


if __name__ == "__main__":
    main()
