"""Every layer, converted once for unknown sizes, against eager mode."""

import pytest

import dy2static as ds
from dy2static.static import InputSpec
from support import nn_cases


def assert_one_program_matches_eager(case, backend):
    built = []
    for _ in range(2):
        ds.seed(0)
        built.append(case.build(ds))
    (layer, function), (twin, eager) = built
    specs = [
        InputSpec([int(axis) if axis.isdigit() else None for axis in axes], dtype) for _, axes, dtype in case.specs()
    ]
    converted = ds.to_static(function, specs, backend=backend, full_graph=True)
    counts = []
    for sizes in (nn_cases.SIZES[0], *nn_cases.SIZES):  # The first call may change the layer's mode.
        arrays = case.arrays(sizes)
        nn_cases.assert_same(nn_cases.observe(ds, layer, converted, arrays), nn_cases.observe(ds, twin, eager, arrays))
        counts.append(converted.get_traced_count())
    assert counts[1] == counts[2]


@pytest.mark.parametrize("case", nn_cases.CASES, ids=lambda case: case.name)
def test_on_the_interpreter(case):
    assert_one_program_matches_eager(case, "numpy")
