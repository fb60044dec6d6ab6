"""Recovers a plate's conductivity from its temperatures, through finite elements in plain NumPy and SciPy.

python examples/recover_conductivity.py [--cells 24] [--noise 0.001] [--plot conductivity.png]
"""

import argparse

import matplotlib.figure
import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg

import dy2static as ds


class Plate:
    """The unit square in linear triangles, with its edge held at 0, under three patterns of heating."""

    def __init__(self, cells):
        self.x, self.y = (each.ravel() for each in np.meshgrid(*[np.linspace(0, 1, cells + 1)] * 2))
        corner = np.arange(len(self.x)).reshape(cells + 1, -1)[:-1, :-1].reshape(-1, 1)
        self.triangles = np.vstack([corner + np.array([0, side, cells + 2]) for side in (1, cells + 1)])
        self.inner = np.flatnonzero((self.x % 1 > 0) & (self.y % 1 > 0))
        corners = np.stack([np.ones_like(self.x), self.x, self.y], 1)[self.triangles]
        slopes = np.linalg.inv(corners)[:, 1:]
        self.unit_stiffness = slopes.transpose(0, 2, 1) @ slopes / (2 * cells**2)
        self.loads = np.stack([np.ones_like(self.x), 4 * self.x - 2, 4 * self.y - 2], 1)[self.inner] * 20 / cells**2

    def stiffness(self, conductivity):
        local = conductivity[self.triangles].mean(1)[:, None, None] * self.unit_stiffness
        rows, columns = np.repeat(self.triangles, 3, 1).ravel(), np.tile(self.triangles, 3).ravel()
        return scipy.sparse.csr_array((local.ravel(), (rows, columns)), shape=(len(self.x), len(self.x)))

    def temperatures(self, conductivity):
        return scipy.sparse.linalg.spsolve(self.stiffness(conductivity)[self.inner][:, self.inner], self.loads)


def misfit(log_conductivity, plate, seen):
    roughness = log_conductivity @ (plate.stiffness(np.ones(len(plate.x))) @ log_conductivity)
    return np.sum((plate.temperatures(np.exp(log_conductivity)) - seen) ** 2) + 1e-4 * roughness


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cells", type=int, default=24, help="along each side")
    parser.add_argument("--noise", type=float, default=0.001, help="of the temperatures")
    parser.add_argument("--plot", default="conductivity.png", help="the picture to write")
    options = parser.parse_args(arguments)
    plate = Plate(options.cells)
    truth = 1 + 2 * np.exp(-40 * ((plate.x - 0.35) ** 2 + (plate.y - 0.65) ** 2))
    truth -= 0.6 * np.exp(-40 * ((plate.x - 0.7) ** 2 + (plate.y - 0.3) ** 2))
    seen = plate.temperatures(truth) + options.noise * np.random.default_rng(0).standard_normal(plate.loads.shape)
    result = scipy.optimize.minimize(ds.value_and_grad(misfit), 0 * truth, (plate, seen), "L-BFGS-B", jac=True)
    error = np.abs(np.exp(result.x) / truth - 1).mean()
    print(f"mean error {error:.1%} after {result.nfev} gradients; see {options.plot}")

    figure = matplotlib.figure.Figure((7.5, 3.3), layout="constrained")
    for axes, values, title in zip(
        figure.subplots(1, 2), (truth, np.exp(result.x)), ("true", "recovered"), strict=True
    ):
        colours = axes.tripcolor(plate.x, plate.y, plate.triangles, values, shading="gouraud", clim=(0.4, 3))
        axes.set(title=title, aspect=1)
    figure.colorbar(colours, label="conductivity")
    figure.savefig(options.plot)
    return error


if __name__ == "__main__":
    main()
