"""Every layer, exported once for unknown sizes, against eager mode."""

import numpy as np
import pytest

import dy2static as ds
from dy2static.static import InputSpec
from support import nn_cases
from support.onnx_models import exported

# With max_norm, an embedding rewrites its table, which ONNX cannot keep.
CASES = [case for case in nn_cases.CASES if "max_norm" not in case.name]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_layers(case):
    ds.seed(0)
    layer, function = case.build(ds)

    def seeded(*inputs):
        ds.seed(1)
        return function(*inputs)

    seeded(*map(ds.to_tensor, case.arrays(nn_cases.SIZES[0])))  # The first call may change the layer's mode.
    shapes = [([int(axis) if axis.isdigit() else None for axis in axes], dtype) for _, axes, dtype in case.specs()]
    if case.name.startswith("BatchNorm") and layer.training and not layer._use_global_stats:
        with pytest.raises(ds.ConversionError, match="changes from one call to the next"):
            exported(seeded, [InputSpec(*each) for each in shapes])
        layer.eval()
    model = exported(seeded, [InputSpec(*each) for each in shapes])
    for sizes in nn_cases.SIZES:
        arrays = case.arrays(sizes)
        expected = nn_cases.leaves(seeded(*map(ds.to_tensor, arrays)))
        found = dict(enumerate(model(*map(np.asarray, arrays))))
        nn_cases.assert_same(found, {i: each.numpy() for i, each in enumerate(expected)})
