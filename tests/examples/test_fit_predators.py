"""The example that fits a simulation with SciPy."""

import runpy
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.cpu_only
def test_exact_counts_give_back_the_true_rates():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/fit_predators.py"))
    np.testing.assert_allclose(np.exp(example["fit"](noise=0, seed=0).x), example["TRUE_RATES"], rtol=2e-3)
