"""Fits a predator-prey model to noisy counts, through an adaptive solver written in plain NumPy. Needs SciPy.

python examples/fit_predators.py [--noise 0.05] [--seed 0]
"""

import argparse
import time

import numpy as np
import scipy.optimize

import dy2static as ds

TRUE_RATES = np.array([1.1, 0.4, 0.1, 0.4])  # Births of prey, kills, births of predators, and their deaths.


def growth(state, rates):
    prey, predators = state
    return np.array([prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])])


def simulate(rates, start, times, tolerance=1e-8):
    """The populations at each time, by the Bogacki-Shampine method, whose step follows its own error."""
    path = np.empty((len(times), 2))
    state, now, step = start.copy(), 0.0, 0.1
    for i, until in enumerate(times):
        while now < until:
            h = min(step, until - now)
            k1 = growth(state, rates)
            k2 = growth(state + 0.5 * h * k1, rates)
            k3 = growth(state + 0.75 * h * k2, rates)
            proposal = state + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
            error = np.linalg.norm(h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * growth(proposal, rates)) / 72)
            if error < tolerance:
                state, now = proposal, now + h
            step = h * np.clip(0.9 * (tolerance / (error + 1e-30)) ** (1 / 3), 0.2, 5)
        path[i] = state
    return path


def misfit(log_rates, start, times, counts):
    return np.mean(np.log(simulate(np.exp(log_rates), start, times) / counts) ** 2)


def fit(noise, seed):
    start, times = np.array([10.0, 5.0]), np.linspace(0.5, 12, 24)
    counts = ds.to_static(simulate)(TRUE_RATES, start, times)
    counts *= np.exp(noise * np.random.default_rng(seed).standard_normal(counts.shape))
    guess = np.log([0.8, 0.3, 0.15, 0.5])
    bounds = [(each - 2, each + 2) for each in guess]
    return scipy.optimize.minimize(ds.value_and_grad(misfit), guess, (start, times, counts), jac=True, bounds=bounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--noise", type=float, default=0.05, help="of the counts, relative to their size")
    parser.add_argument("--seed", type=int, default=0)
    options, began = parser.parse_args(), time.perf_counter()
    result = fit(options.noise, options.seed)
    print(f"true rates    {TRUE_RATES}\nfitted rates  {np.exp(result.x).round(3)}")
    print(f"{result.nfev} gradients in {time.perf_counter() - began:.1f} s, compilation included")


if __name__ == "__main__":
    main()
