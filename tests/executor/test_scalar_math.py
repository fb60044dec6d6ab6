"""The vectorised functions are within 4 units in the last place."""

import math

import numpy as np
import pytest

from dy2static.ir import dims, ops
from support.programs import assert_same, build, native, reference, tensor

EXACT = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "erf": np.vectorize(math.erf)}


@pytest.fixture(scope="module")
def compiled():
    run = native(build(lambda x: [getattr(ops, name)(x) for name in EXACT], tensor(dims.fresh())))
    return lambda name, x: run(x)[list(EXACT).index(name)]


def ulps_off(found, exact):
    """Measured where the exact result is finite in `found`'s precision; elsewhere the two must be equal."""
    with np.errstate(over="ignore"):
        rounded = exact.astype(found.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    return np.abs(found[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))


@pytest.mark.parametrize("name", EXACT)
def test_within_four_ulp(compiled, name):
    every_binade = np.arange(0, 2**32, 20011, dtype=np.uint32).view(np.float32)
    spans = [(-105, 90), (-4.5, 4.5), (0.5, 2)]
    x = np.concatenate([every_binade, *(np.linspace(*span, 200_001, dtype=np.float32) for span in spans)])
    with np.errstate(all="ignore"):
        exact = EXACT[name](x.astype(np.float64))
    assert ulps_off(compiled(name, x), exact).max() <= 4


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("exp", [1, 1, np.inf, 0, np.nan]),
        ("log", [-np.inf, -np.inf, np.inf, np.nan, np.nan]),
        ("tanh", [0.0, -0.0, 1, -1, np.nan]),
        ("erf", [0.0, -0.0, 1, -1, np.nan]),
    ],
)
def test_special_values(compiled, name, expected):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan], np.float32)
    assert_same(compiled(name, x), np.array(expected, np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_array_kernel_of_erf(dtype):
    x = np.concatenate([np.linspace(-7, 7, 20001), np.logspace(-30, 0, 500)]).astype(dtype)
    (found,) = reference(build(lambda x: [ops.erf(x)], tensor(len(x), dtype=dtype)))(x)
    assert ulps_off(found, EXACT["erf"](x.astype(np.float64))).max() <= 4


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="needs a wider float for reference")
def test_float64_is_within_four_ulp():
    names, exponents = ("exp", "log", "tanh"), (4, -1, -2, 0.5, -0.5, 1.5, -1.5)
    run = native(
        build(
            lambda x: [*(getattr(ops, name)(x) for name in names), *(x**each for each in exponents)],
            tensor(dims.fresh(), dtype=np.float64),
        )
    )
    every_binade = np.random.default_rng(0).integers(0, 2**64, 100_000, np.uint64).view(np.float64)
    spans = [(-750, 712), (-21, 21), (-0.7, 0.7), (0.5, 2), (0, 1e-307)]
    x = np.concatenate([every_binade, *(np.linspace(*span, 30_001) for span in spans), [0.0, -0.0, np.inf, -np.inf]])
    with np.errstate(all="ignore"):
        wide = x.astype(np.longdouble)
        exact = [
            *(EXACT[name](wide) for name in names),
            *(np.power(wide, np.full_like(wide, each)) for each in exponents),
        ]
    for found, expected in zip(run(x), exact, strict=True):
        assert ulps_off(found, expected).max() <= 4
        np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="needs a wider float for reference")
@pytest.mark.parametrize(("dtype", "limit"), [(np.float32, 2), (np.float64, 1)])
def test_sines_near_their_zeros_and_far_out(dtype, limit):
    run = native(build(lambda x: [ops.sin(x), ops.cos(x)], tensor(dims.fresh(), dtype=dtype)))
    generator = np.random.default_rng(0)
    every_binade = np.frombuffer(generator.bytes(400_000), dtype)
    quarter_turns = np.floor(2 ** generator.uniform(0, 28, 50_000)) * 2 * np.arctan(np.longdouble(1))
    parts = [[0.0, -0.0, np.inf], every_binade, quarter_turns, generator.uniform(-10, 10, 50_000)]
    x = np.concatenate([np.asarray(each, dtype) for each in parts])
    found = run(x)
    with np.errstate(all="ignore"):
        for result, function in zip(found, (np.sin, np.cos), strict=True):
            assert ulps_off(result, function(x.astype(np.longdouble))).max() <= limit
    assert np.signbit(found[0][:2]).tolist() == [False, True]
    alone = [run(each)[0][0] for each in x[-100:, None]]  # Not in a vector.
    np.testing.assert_array_equal(alone, found[0][-100:])
