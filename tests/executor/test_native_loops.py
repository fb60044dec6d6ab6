"""What the native executor spares: temporaries, index checks and passes over memory. NumPy is the reference."""

import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import dy2static as ds
from dy2static.executor.cpu.source import NativeSource
from dy2static.ir import ops


def random_arrays(*shapes, dtype=float):
    generator = np.random.default_rng(0)
    return [generator.normal(size=shape).astype(dtype) for shape in shapes]


def outcome(function, arrays):
    """The results or the error, and the arguments afterwards."""
    own = [each.copy() for each in arrays]
    try:
        results = function(*own)
    except IndexError as error:
        return str(error), own
    return None, [*(results if isinstance(results, tuple) else [] if results is None else [results]), *own]


def same_as_numpy(function, *calls, tolerance=1e-11):
    """Returns the source of the last program."""
    converted = ds.to_static(function, backend="native", full_graph=True)
    for arrays in calls:
        (error, found), (wanted_error, expected) = outcome(converted, arrays), outcome(function, arrays)
        assert (error is None) == (wanted_error is None)
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_allclose(a, b, tolerance, tolerance, strict=True)
    return NativeSource(converted.main_program)


def count(source, op):
    return sum(each.op is op for each in source.program.body.walk())


# Kernels that write to windows


def test_a_stencil_needs_no_temporary():
    def relax(a, b):
        for _ in range(20):
            b[1:-1, 1:-1] = 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
            a[1:-1, ::2] += 0.5 * b[1:-1, ::2]

    assert "d2s_allocate" not in same_as_numpy(relax, random_arrays((600, 700), (600, 700))).driver.code.text()


def test_a_write_is_made_before_a_later_index_fails():
    def function(a, b, x, at):
        first, second = np.sin(x), np.cos(x)
        a[0] = first
        b[at[0]] = second

    same_as_numpy(function, *([*random_arrays((3, 5), (3, 5), 5), np.array([at])] for at in (1, 7)))


def window_program(seed):
    """Writes and additions to windows of arguments and of local arrays, which may overlap what they read."""
    choice = random.Random(seed).choice
    windows = [["i, 1:", "i, :-1", "i - 1, 1:", "1:, i", ":0:-1, i", "0, 1:"], ["i:, :2", "i:, -2:", ":n - i, 1:4:2"]]
    lines = ["def program(a, b, index):", "    c, d, n = a * 2, b + 1, len(a)", "    for i in range(1, n):"]
    for _ in range(6):
        group = choice(windows)
        target, x, y = (f"{choice('abcd')}[{choice(group)}]" for _ in range(3))
        y = choice([y, y, f"{choice('abcd')}[i][index[1:]]"]) if group is windows[0] else y
        value = choice([f"np.sin({x})", f"0.3 * {x} - 0.2 * {y}", f"{x} / (1 + abs({y}).max())", f"0.5 * {target}"])
        lines.append(f"        {target} {choice(['=', '+='])} {value}")
    return "\n".join([*lines, "    return (c * c).sum() + (a * d).sum() + np.sin(b).sum()\n"])


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(3, 12))])
def test_generated_writes_to_windows(seed, tmp_path):
    (path := tmp_path / "windows.py").write_text(window_program(seed))
    exec(compile(path.read_text(), path, "exec"), names := {"np": np})
    a, b = random_arrays((21, 21), (21, 21))
    program, index = names["program"], np.random.default_rng(seed).integers(-21, 21, 21)
    same_as_numpy(program, [a, b, index])
    _, gradients = ds.value_and_grad(program, (0, 1))(a.copy(), b.copy(), index)
    ahead, behind = (program(a + step * b.T, b + step * a.T, index) for step in (1e-7, -1e-7))
    assert (gradients[0] * b.T + gradients[1] * a.T).sum() == pytest.approx((ahead - behind) / 2e-7, rel=1e-5)


# Indices


def test_indices_that_leave_or_wrap_within_a_stretch():
    def function(x, y, settings):
        start, count = int(settings[0]), int(settings[1])
        for i in range(count):
            y[i % 7] += x[start + 2 * i] - x[start - i]

    x, y = random_arrays(30_000, 7)
    pairs = [(10_000, 9000), (5000, 9000), (-1, 9000), (20_000, 5000), (20_000, 5001), (2**62, 3), (0, 0)]
    source = same_as_numpy(function, *([x, y, np.array(pair)] for pair in pairs))
    assert "__builtin_expect((u64)" in source.driver.code.text()


def test_a_gather_is_part_of_its_kernel():
    def function(x, values, columns):
        return values @ x[columns]

    x, values = random_arrays(50, 300_000)
    columns = np.random.default_rng(0).integers(-50, 50, len(values))
    spoilt = [np.where(np.arange(len(values)) == 70_001, bad, columns) for bad in (50, -51)]
    source = same_as_numpy(function, *([x, values, each] for each in (*spoilt, columns)))
    assert "d2s_allocate" not in source.driver.code.text()


def test_a_gather_does_not_overwrite_its_own_table():
    def function(x, order):
        y = np.cumsum(x)
        x[:] = x + x[order]
        x[1:] = 2 * x[order[1:]]
        z = y * 2
        return z + z[order], y + y[order]

    same_as_numpy(function, [*random_arrays(5000), np.random.default_rng(0).permutation(5000)])


def test_masks_of_every_length_and_density():
    generator = np.random.default_rng(0)
    masks = [generator.random(n) < p for n in (1, 63, 64, 65, 1000, 2**17, 300_001) for p in (0, 0.001, 0.5, 1)]
    masks.append(generator.integers(0, 256, 5000, np.uint8).view(bool))  # Any byte but zero is true.
    same_as_numpy(lambda mask: np.flatnonzero(mask), *([mask] for mask in masks))


def test_division_by_powers_of_two():
    x = np.array([np.iinfo(np.int64).min, -9, -8, -1, 0, 1, 7, 8, np.iinfo(np.int64).max])

    def function(x):
        found = np.zeros((len(x), 4), x.dtype)
        for i in range(len(x)):
            found[i, 0], found[i, 1], found[i, 2], found[i, 3] = x[i] // 8, x[i] % 8, x[i] // 1, x[i] >> 2
        return found

    np.testing.assert_array_equal(ds.to_static(function, backend="native", full_graph=True)(x), function(x))


def test_sliding_windows_are_a_view():
    def function(x):
        windows = sliding_window_view(x * 2, 5, axis=1)
        return windows[::2, ::7].max(axis=-1), windows[1] @ np.arange(5.0), sliding_window_view(x, (2, 3)).sum((2, 3))

    source = same_as_numpy(function, *(random_arrays(shape) for shape in [(4, 50), (3, 5), (6, 77), (5, 31)]))
    assert not count(source, ops.take)


# Products


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_with_vectors_share_a_pass(dtype):
    def function(a, x, y):
        y += a @ x
        return (a @ x) @ a, a.T @ (y - 1), (a * 0.5) @ x, a + y[:, None] @ x[None]

    arrays = [each / 20 for each in random_arrays((400, 500), 500, 400, dtype=dtype)]
    assert not count(same_as_numpy(function, arrays, tolerance=1e3 * np.finfo(dtype).eps), ops.matmul)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_matrix_times_its_own_transpose(dtype):
    calls = [[each / 10] for each in random_arrays((515, 70), (700, 530), (64, 513), (257, 300), dtype=dtype)]
    same_as_numpy(lambda a: (a @ a.T, a.T @ a, a[1:] @ a[:-1].T), *calls, tolerance=1e3 * np.finfo(dtype).eps)


def test_a_chain_of_products_makes_no_large_matrix():
    source = same_as_numpy(lambda x, a: np.linalg.multi_dot([x[:, None], x[None], a, x]), random_arrays(90, (90, 90)))
    products = [each.result.shape for each in source.program.body.walk() if each.op is ops.matmul]
    assert products and all(1 in shape for shape in products)


def test_short_sums_of_unknown_length():
    def function(x):
        found = np.zeros((len(x), 3))
        for i in range(1, len(x)):
            found[i, 0], found[i, 1], found[i, 2] = x[:i] @ x[-i:], x[:i].max(), x[i:].min()
        return found

    (x,) = random_arrays(70)
    same_as_numpy(function, [x], [np.where(np.arange(70) == 20, np.nan, x)])


def test_a_nest_of_short_loops_is_not_unrolled_whole(monkeypatch):
    monkeypatch.setattr("dy2static.runtime.control.loops._LARGE_STEP", 100)

    def function(x):
        for a in range(2):
            for b in range(2):
                for c in range(2):
                    for d in range(2):
                        for e in range(2):
                            for f in range(2):
                                for k in range(8):
                                    x[a + b + c + k] += np.sin(x[d + e + f + k]) * 0.1

    assert count(same_as_numpy(function, random_arrays(11)), ops.sin) < 2**6


# Small products, and gradients of writes


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_tiny_products_need_no_tile(dtype):
    def function(a, b, bias):
        total = a @ b + bias
        for _ in range(50):
            total += (a[:, ::-1] @ b[::-1]) @ (b.T @ b) / 50
        return total, a.T @ a[:, :1]

    arrays = [each * (1j if dtype is np.complex128 else 1) for each in random_arrays((3, 4), (4, 2), (2,), dtype=dtype)]
    source = same_as_numpy(function, arrays, tolerance=1e-5 if dtype is np.float32 else 1e-12)
    assert "d2s_matmul" not in source.driver.source()


@pytest.mark.parametrize("last", [np.sum, lambda x: np.sqrt(x[1:] ** 2).sum()])
def test_gradients_through_windows_that_are_added_to_and_replaced(last):
    def function(a, b):
        a, b = a.copy(), b.copy()
        for i in range(1, 30):
            a[i, :i] += b[i - 1, :i] * 0.5
            a[i, 1:] += a[i, :-1] * 0.1
            a[i - 1] = a[i - 1]
            b[i, ::2] = np.sin(a[i, 1::2] + b[i, ::2])
            b[i, :i] -= b[i, :i] * a[0, 0]
        return last(a) + last(b)

    (a, b), (da, db) = random_arrays((30, 30), (30, 30)), random_arrays((2, 30, 30))[0][::-1]
    _, gradients = ds.value_and_grad(function, (0, 1))(a, b)
    slope = (function(a + 1e-7 * da, b + 1e-7 * db) - function(a - 1e-7 * da, b - 1e-7 * db)) / 2e-7
    np.testing.assert_allclose(np.vdot(gradients, (da, db)), slope, 1e-5)
