"""Scientific kernels in plain NumPy, as people write them. `KERNELS` pairs each with what makes its arguments."""

import numpy as np

KERNELS = {}


def kernel(make_arguments):
    def register(function):
        KERNELS[function.__name__] = function, make_arguments
        return function

    return register


def positive_definite(rng, n):
    a = rng.random((n, n))
    return a @ a.T + n * np.eye(n)


def sparse_matrix(rng, n, most_per_row):
    starts = np.concatenate([[0], np.cumsum(rng.integers(1, most_per_row, n))])
    return starts, rng.integers(0, n, starts[-1]), rng.random(starts[-1]), rng.random(n)


# Stencils


@kernel(lambda rng, scale: (rng.random((n := int(400 * scale), n)), rng.random((n, n)), 60))
def jacobi_2d(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.2 * (b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])


@kernel(lambda rng, scale: (rng.random((int(50 * scale),) * 3), 50))
def heat_3d(u, steps):
    u, following = u.copy(), u.copy()
    for _ in range(steps):
        middle = u[1:-1, 1:-1, 1:-1]
        around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        following[1:-1, 1:-1, 1:-1] = middle + 0.1 * (around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * middle)
        u, following = following, u
    return u


@kernel(lambda rng, scale: (np.zeros((n := int(64 * scale), n)), rng.random((n - 2, n - 2)), 1e-2))
def relaxation(u, source, tolerance):
    u = u.copy()
    while True:
        change = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] + source) - u[1:-1, 1:-1]
        u[1:-1, 1:-1] += change
        if np.abs(change).max() < tolerance:
            return u


@kernel(lambda rng, scale: (rng.random((int(150 * scale),) * 2), 20))
def gauss_seidel(u, sweeps):
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1])


# Factorisations


@kernel(lambda rng, scale: (positive_definite(rng, int(300 * scale)),))
def cholesky(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))


@kernel(lambda rng, scale: (positive_definite(rng, int(120 * scale)),))
def lu_by_elements(a):
    n = len(a)
    for k in range(n):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]


@kernel(lambda rng, scale: (rng.random((int(200 * scale), int(150 * scale))),))
def gram_schmidt(a):
    q, r = np.zeros_like(a), np.zeros((a.shape[1], a.shape[1]))
    for k in range(a.shape[1]):
        r[k, k] = np.sqrt(np.sum(a[:, k] * a[:, k]))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = np.sum(q[:, k] * a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


# Dynamic programming


@kernel(lambda rng, scale: (rng.integers(0, 4, int(600 * scale)), rng.integers(0, 4, int(700 * scale))))
def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    table[:, 0] = np.arange(len(a) + 1)
    table[0] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


@kernel(lambda rng, scale: (rng.integers(1, 60, n := int(200 * scale)), rng.random(n), int(3000 * scale)))
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for item in range(len(weights)):
        for room in range(capacity, weights[item] - 1, -1):
            best[room] = max(best[room], best[room - weights[item]] + values[item])
    return best[capacity]


@kernel(lambda rng, scale: (rng.random((int(250 * scale),) * 2),))
def floyd_warshall(path):
    for k in range(len(path)):
        path[:] = np.minimum(path, path[:, k : k + 1] + path[k : k + 1, :])


# N bodies


@kernel(lambda rng, scale: (rng.random((n := int(200 * scale), 3)), np.zeros((n, 3)), rng.random(n), 15))
def n_body(position, velocity, mass, steps):
    for _ in range(steps):
        dx = position[:, 0:1].T - position[:, 0:1]
        dy = position[:, 1:2].T - position[:, 1:2]
        dz = position[:, 2:3].T - position[:, 2:3]
        pull = (dx**2 + dy**2 + dz**2 + 0.01) ** -1.5 * mass
        velocity[:, 0] += 1e-3 * (dx * pull).sum(axis=1)
        velocity[:, 1] += 1e-3 * (dy * pull).sum(axis=1)
        velocity[:, 2] += 1e-3 * (dz * pull).sum(axis=1)
        position += 1e-3 * velocity


@kernel(lambda rng, scale: (rng.random((int(400 * scale), 3)) * 20,))
def lennard_jones(position):
    force, energy = np.zeros_like(position), 0.0
    for i in range(len(position)):
        for j in range(i):
            apart = position[i] - position[j]
            inverse = 1 / (apart @ apart + 0.5)
            energy += 4 * (inverse**6 - inverse**3)
            push = 24 * (2 * inverse**7 - inverse**4) * apart
            force[i] += push
            force[j] -= push
    return energy, force


# Sparse matrices


@kernel(lambda rng, scale: sparse_matrix(rng, int(30_000 * scale), 40))
def sparse_by_rows(starts, columns, values, x):
    y = np.empty(len(x))
    for row in range(len(x)):
        y[row] = values[starts[row] : starts[row + 1]] @ x[columns[starts[row] : starts[row + 1]]]
    return y


@kernel(lambda rng, scale: sparse_matrix(rng, int(30_000 * scale), 40))
def sparse_by_elements(starts, columns, values, x):
    y = np.zeros(len(x))
    for row in range(len(x)):
        for k in range(starts[row], starts[row + 1]):
            y[row] += values[k] * x[columns[k]]
    return y


# Monte Carlo


@kernel(lambda rng, scale: (np.full(int(20_000 * scale), 100.0), 0.03, 0.2, 50))
def asian_option(price, rate, volatility, steps):
    np.random.seed(0)
    price, total = price.copy(), np.zeros_like(price)
    for _ in range(steps):
        shock = np.random.standard_normal(len(price))
        price *= np.exp((rate - 0.5 * volatility**2) / steps + volatility * np.sqrt(1 / steps) * shock)
        total += price
    return np.exp(-rate) * np.maximum(total / steps - 100, 0).mean()


@kernel(lambda rng, scale: (rng.choice([-1, 1], (n := int(64 * scale), n)), rng.random((40, n, n)), 0.4))
def ising(spins, chances, beta):
    n = len(spins)
    for sweep in range(len(chances)):
        for i in range(n):
            for j in range(n):
                around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
                cost = 2 * spins[i, j] * around
                if cost <= 0 or chances[sweep, i, j] < np.exp(-beta * cost):
                    spins[i, j] = -spins[i, j]
    return spins.mean()
