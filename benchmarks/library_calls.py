"""What a large call of NumPy's or SciPy's costs in a program, and what the gradient of a sparse solve does.

    python benchmarks/library_calls.py

Each figure is the least time of several calls, which take turns with the direct ones.
"""

import time

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
import scipy.special
import scipy.stats
from scipy.spatial.distance import cdist

import dy2static as ds

RANDOM = np.random.default_rng(0)
SIDE = 317  # Of a grid with 100,489 unknowns.


def least_times(functions, arguments, rounds=7):
    times = [float("inf")] * len(functions)
    for _ in range(rounds):
        for i, function in enumerate(functions):
            start = time.perf_counter()
            function(*arguments)
            times[i] = min(times[i], time.perf_counter() - start)
    return times


def laplacian():
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(SIDE, SIDE))
    return scipy.sparse.kronsum(line, line, "csc")


def calls():
    image, matrix, long = RANDOM.random((1500, 1500)), RANDOM.random((600, 600)), RANDOM.random(2**21)
    yield "numpy.fft.fft", lambda x: np.fft.fft(x), [long + 1j]
    yield "numpy.fft.rfft2", lambda x: np.fft.rfft2(x), [image]
    yield "scipy.fft.dctn", lambda x: scipy.fft.dctn(x), [image]
    yield "numpy.linalg.eigh", lambda x: np.linalg.eigh(x), [matrix]
    yield "numpy.linalg.svd", lambda x: np.linalg.svd(x), [matrix]
    yield "numpy.linalg.qr", lambda x: np.linalg.qr(x), [matrix]
    yield "numpy.linalg.solve, complex", lambda x: np.linalg.solve(x, x[0]), [matrix + 1j * matrix.T]
    yield "scipy.linalg.expm", lambda x: scipy.linalg.expm(x), [matrix / 100]
    yield "scipy.linalg.lu_factor", lambda x: scipy.linalg.lu_factor(x), [image]
    yield "scipy.special.j0", lambda x: scipy.special.j0(x), [long]
    yield "scipy.stats.gamma.cdf", lambda x: scipy.stats.gamma.cdf(x, 2.5), [long]
    yield "scipy.ndimage.gaussian_filter", lambda x: scipy.ndimage.gaussian_filter(x, 3), [image]
    yield "scipy.signal.fftconvolve", lambda x, y: scipy.signal.fftconvolve(x, y), [image, matrix]
    yield "scipy.signal.lfilter", lambda x: scipy.signal.lfilter([1, 2], [1, 0.5], x), [long]
    yield "scipy.spatial.distance.cdist", lambda x: cdist(x, x), [matrix]
    yield "A sparse product", lambda a, x: a @ x, [laplacian(), RANDOM.random((SIDE**2, 16))]
    yield "spsolve", lambda a, x: scipy.sparse.linalg.spsolve(a, x), [laplacian(), long[: SIDE**2].copy()]


def compliance(stiffness, pattern, load):
    matrix = scipy.sparse.csc_array((stiffness, pattern.indices, pattern.indptr), shape=pattern.shape)
    return np.sum(scipy.sparse.linalg.spsolve(matrix, load) ** 2)


def main():
    for name, function, arguments in calls():
        ours, direct = least_times([ds.to_static(function, full_graph=True), function], arguments)
        print(f"{name:32} {ours * 1e3:8.1f} ms, direct {direct * 1e3:8.1f} ms: {direct / ours:.2f} of its speed")
    pattern = laplacian()
    ours, direct = least_times(
        [ds.value_and_grad(compliance), compliance], [pattern.data.copy(), pattern, np.ones(SIDE**2)]
    )
    print(
        f"The value and gradient of a solve with {SIDE**2:,} unknowns cost {ours / direct:.2f} solves of {direct:.2f} s"
    )


if __name__ == "__main__":
    main()
